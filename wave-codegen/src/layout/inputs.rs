//! Turns each `mma` into a product: picks its instruction, the side of each input, and where each input is kept.
//!
//! ```text
//! x = Load                    x = Load
//! w = Cast (Load i8)          w = Cast (Load i8)
//! acc = Mma x, w, acc         slot = Stage x
//!                             acc = Product w, slot, acc
//! ```
//!
//! Only the left input of a `wgmma` can be in registers. So an input that comes from another product, or that changes
//! after its load, takes that side, even if the transpose is then computed.

use super::depth_order::{keep_in_place, load_in_order, order_for};
use super::placement::{check_names, placed_tiles};
use super::product::Sides;
use super::repack::{in_type_of, is_halved, repacked};
use super::scaled::both_scaled;
use super::waves::Waves;
use crate::Request;
use crate::passes::Attempt;
use crate::program::{
    Builder, Dim, Kind, Layout, Op, Place, Placement, ProductPlan, Program, SharedLayout, TransposingRead, Value,
    rewrite,
};
use crate::schedule::can_stream;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use wave_core::ir::{MmaOptions, Precision};
use wave_core::target::{Instruction, Issue};
use wave_core::tiling::{Product, RESIDENT_REGISTERS};
use wave_core::{DType, Error, MmaInstruction, Result};

/// A loop's state that feeds a product has no layout yet when that product is planned. So the program is planned again with the
/// layouts that such state ended in, and that plan is kept if fewer tiles then pass through shared memory.
pub(crate) fn plan_products(program: &mut Program, attempt: &Attempt) -> Result<()> {
    let feeding = state_that_feeds(program);
    let mut again = (!feeding.is_empty()).then(|| program.clone());
    let made_by = plan_all(program, attempt, HashMap::new())?;
    let known = feeding.iter().filter_map(|(carried, result)| Some((*carried, made_by.get(result)?.clone()))).collect();
    let stages = |program: &Program| {
        let mut count = 0;
        program.body.walk(&mut |op| count += usize::from(matches!(op.kind, Kind::Stage(_))));
        count
    };
    if let Some(again) = &mut again
        && plan_all(again, attempt, known).is_ok()
        && stages(again) < stages(program)
    {
        std::mem::swap(program, again);
    }
    Ok(())
}

/// Each tile that a loop carries and that an `mma` takes as an input, element by element, with the loop's result for it.
fn state_that_feeds(program: &Program) -> Vec<(Value, Value)> {
    let (mut origins, mut found) = (HashMap::new(), Vec::new());
    program.body.walk(&mut |op| match (&op.kind, op.as_loop()) {
        (_, Some(loop_)) => {
            origins.extend(loop_.carried().iter().zip(&op.results).map(|(it, result)| (*it, (*it, *result))))
        }
        (Kind::Map(_) | Kind::Repeat(_), _) => {
            let is_alike = |x: &&Value| program.shape(**x).len() == program.shape(op.result()).len();
            let origin = op.operands.iter().filter(is_alike).find_map(|x| origins.get(x)).copied();
            origins.extend(origin.map(|origin| (op.result(), origin)));
        }
        (Kind::Mma(_), _) => found.extend(op.operands[..2].iter().filter_map(|input| origins.get(input))),
        _ => {}
    });
    found
}

/// Plans every product. It takes the layouts of some tiles, and gives those of all that come from products.
fn plan_all(
    program: &mut Program,
    attempt: &Attempt,
    made_by: HashMap<Value, Layout>,
) -> Result<HashMap<Value, Layout>> {
    let (request, settings) = (&attempt.request, attempt.request.settings);
    let waves = &Waves::choose(program, request)?;
    program.waves = waves.count;
    check_names(request)?;
    let mut planner = Planner {
        request,
        waves,
        contracted: vec![],
        reduced: vec![],
        stored_along: vec![],
        made_by,
        default_suits: None,
        has_producer: attempt.allows_producer(program) && !attempt.frugal,
    };
    program.body.walk(&mut |op| match &op.kind {
        Kind::Mma(_) => {
            let is_whole = |dim: &Dim| !request.tiling.grid.contains(dim);
            planner.contracted.push(dims_of(program, op).contracted.into_iter().filter(is_whole).collect());
        }
        Kind::Reduce(_, dim) | Kind::Scan(dim) => planner.reduced.push(*dim),
        Kind::Store(access, _) => planner.stored_along.extend(access.contiguous),
        _ => {}
    });
    rewrite(program, |b, op| {
        match op.kind {
            Kind::Mma(options) => planner.plan(b, &op, options).map_err(|error| error.at(op.location))?,
            _ => {
                planner.follow(b.program, &op);
                b.keep(op);
            }
        }
        Ok(())
    })?;
    match (settings.mma, planner.default_suits) {
        (Some(name), Some(false)) => Err(unsuitable(name).at(program.location)),
        _ => Ok(planner.made_by),
    }
}

fn unsuitable(name: MmaInstruction) -> Error {
    Error::new(format!("the matrix instruction {name} does not take inputs of this type"))
        .help("name one that does, or none")
}

/// Tells the user if the tiles do not suit the target's `best` instruction for a product.
fn explain_choice(b: &mut Builder, plan: &ProductPlan, best: &Instruction) {
    let (chosen, waves) = (&plan.instruction, b.program.waves);
    let (message, advice) = match (chosen.issue, best.issue) {
        (Issue::Vector, Issue::Vector) if chosen.acc == DType::F32 => (
            "the vector units do this product, because no matrix instruction multiplies `f32` exactly".into(),
            "give both inputs the same 16-bit type, or use `mma_with(Precision::Fast, ..)`",
        ),
        (Issue::Vector, Issue::Vector) => (
            "the vector units do this product, because no matrix instruction takes its types".into(),
            "cast both inputs to one type that the target multiplies",
        ),
        (Issue::Vector, _) => (
            format!("the vector units do this product, because {best} sums over more elements than the tile has"),
            "make the tile along the summed dim a multiple of 32 bytes",
        ),
        (Issue::Wave, Issue::Group) => (
            format!(
                "this product uses {chosen} and not `wgmma`, because its tile on {waves} waves has no 64 rows for a warpgroup"
            ),
            "give a dim that no later product sums over a tile of a multiple of 64, and use a multiple of 4 waves",
        ),
        _ => return,
    };
    b.program.remark(b.location, message, advice);
}

fn dims_of(program: &Program, mma: &Op) -> Product {
    let [a, b, acc] = [0, 1, 2].map(|i| program.shape(mma.operands[i]));
    Product::new(a, b, acc)
}

struct Planner<'a> {
    request: &'a Request<'a>,
    waves: &'a Waves,
    /// The contracted dims of each product that is still to plan, less those that workgroups share.
    contracted: Vec<Vec<Dim>>,
    /// The dims along which tiles are reduced. One wave holds whole rows, so those are best as columns.
    reduced: Vec<Dim>,
    /// The dims along which stores are contiguous.
    stored_along: Vec<Dim>,
    /// The layout of each tile that is computed, element by element, from a product.
    made_by: HashMap<Value, Layout>,
    /// Whether the `mma` constraint has suited a product, once one has consulted it.
    default_suits: Option<bool>,
    /// Whether a producer will bring loads of any kind to shared memory.
    has_producer: bool,
}

impl Planner<'_> {
    fn follow(&mut self, program: &Program, op: &Op) {
        if let Kind::Repeat(it) = op.kind {
            let renamed = self.made_by.get(&op.operands[0]).and_then(|source| it.renamed_layout(source));
            self.made_by.extend(renamed.map(|layout| (op.result(), layout)));
        }
        let sources = if op.kind == Kind::Loop { &op.blocks[0].yields } else { &op.operands };
        for (i, &result) in op.results.iter().enumerate().filter(|_| matches!(op.kind, Kind::Map(_) | Kind::Loop)) {
            let sources = if op.kind == Kind::Loop { &sources[i..=i] } else { sources };
            let alike = sources.iter().filter(|source| program.shape(**source) == program.shape(result));
            if let Some(layout) = alike.filter_map(|source| self.made_by.get(source)).next() {
                self.made_by.insert(result, layout.clone());
            }
        }
    }

    fn plan(&mut self, b: &mut Builder, op: &Op, options: MmaOptions) -> Result<()> {
        self.contracted.remove(0);
        let (dims, acc) = (dims_of(b.program, op), op.operands[2]);
        let candidates = self.instructions(b.program, op, options)?;
        let changed = [0, 1].map(|i| self.changes_in_registers(b, op.operands[i], &dims, &candidates[0]));
        if options.instruction.or(self.request.settings.mma).is_none() && self.plan_scaled(b, op, &dims).is_some() {
            return Ok(());
        }
        let Some((first, mut plan)) = self.best_fit(b.program, op, &dims, &candidates, changed) else {
            let (names, depth) = (b.program.names(&dims.contracted), candidates[0].shape[2]);
            return Err(Error::new(format!("the tile along `{names}` does not suit the chosen matrix instruction"))
                .help(format!("it takes a multiple of {depth}")));
        };
        explain_choice(b, &plan, &candidates[0]);
        let is_chained = self.sides(b.program, op, &dims, first).chained;
        let (mut left, mut right) = (op.operands[first], op.operands[1 - first]);
        let mut placed = self.made_by.get(&left).cloned();
        let order = placed.as_ref().and_then(|layout| order_for(b, &plan, layout, right));
        right = match (repacked(b, self.request, &plan, right, order.as_deref()), &order) {
            (Some(copy), _) => copy,
            (None, Some(strides)) => load_in_order(b, right, plan.depth[0], strides),
            (None, None) => right,
        };
        if let (Some(made_in), Some(_)) = (&mut placed, order) {
            left = keep_in_place(b, &plan, made_in, left);
            made_in.clone_from(&plan.left);
        }
        // `wgmma` reads a left input from shared memory as well as it would after a conversion through there.
        let stays = placed.is_some_and(|layout| !plan.is_asynchronous() || layout.has_threads_of(&plan.left));
        let is_made_there = stays || changed[first] && plan.is_asynchronous();
        if !is_made_there {
            left = repacked(b, self.request, &plan, left, None).unwrap_or(left);
        }
        let inputs = [self.place_input(b, &plan, left, Some(is_made_there)), self.place_input(b, &plan, right, None)];
        // Hopper sums fp8 products with about 14 bits, so each tile's sum is added on in f32.
        let is_coarse =
            plan.is_asynchronous() && plan.instruction.input.is_fp8() && options.precision == Precision::Full;
        let halved = op.operands[..2].iter().filter(|input| is_halved(b.program.dtype(**input), &plan)).count() as i32;
        let sums_apart = (is_coarse || halved > 0) && b.constant(acc).is_none_or(|literal| literal.bits != 0);
        let (zero, shape) = (b.zero(b.program.dtype(acc)), b.program.shape(acc).to_vec());
        let start = if sums_apart { b.broadcast(zero, &shape) } else { acc };
        let starts_each_step = b.constant(start).is_some() && inputs.iter().any(|input| !b.is_outer(*input));
        plan.is_depth_first = b.program.is_interleaved && starts_each_step && !is_chained;
        self.add_product(b, op, plan, &[inputs[0], inputs[1], start], |b, mut sums| {
            if halved > 0 {
                let factor = b.float(DType::F32, 2f64.powi(halved));
                sums = b.mul(sums, factor);
            }
            if sums_apart { b.add(acc, sums) } else { sums }
        });
        Ok(())
    }

    /// The best of the `candidates` that can do the product, with the operand that is then its left input.
    fn best_fit(
        &self,
        program: &Program,
        op: &Op,
        dims: &Product,
        candidates: &[Instruction],
        changed: [bool; 2],
    ) -> Option<(usize, ProductPlan)> {
        let mut fits = Vec::new();
        for (preference, first) in self.orientations(program, op, dims, changed).into_iter().enumerate() {
            let sides = self.sides(program, op, dims, first);
            for (rank, instruction) in candidates.iter().enumerate() {
                // Only a group's speed is worth the worse orientation.
                let wanted = preference == 0 || instruction.issue == Issue::Group && !sides.chained;
                let plan = ProductPlan::fit(program, &sides, *instruction, self.waves).filter(|_| wanted);
                fits.extend(plan.map(|plan| {
                    let waste = if plan.is_dense() { 0 } else { instruction.shape[0] };
                    // AMD reports that under the power limit its smaller shape is the faster for a plain product.
                    let size = if sides.chained || instruction.issue != Issue::Wave { 0 } else { instruction.shape[1] };
                    let class =
                        (instruction.issue == Issue::Vector, waste, instruction.input.bytes(), !instruction.lossy);
                    let moves_sums = sides.sums_from.is_some_and(|sums| !sums.has_threads_of(&plan.acc));
                    ((class, moves_sums && !plan.is_asynchronous(), size, rank), first, plan)
                }));
            }
        }
        fits.into_iter().min_by_key(|fit| fit.0).map(|(_, first, plan)| (first, plan))
    }

    /// Plans the product for an instruction that takes scales, if its inputs suit one.
    fn plan_scaled(&mut self, b: &mut Builder, op: &Op, dims: &Product) -> Option<()> {
        let suits = |it: &Instruction| {
            it.takes_scales() && (it.input, it.acc) == (DType::F8E4M3, b.program.dtype(op.operands[2]))
        };
        let candidates: Vec<_> = b.program.target.instructions.iter().copied().filter(suits).collect();
        let (&[depth], &[x, y, acc]) = (&dims.contracted[..], &op.operands[..]) else { return None };
        // An input that comes from a product has an order of its own along the depth, which the blocks do not follow.
        let is_plain = [x, y].iter().all(|input| !self.made_by.contains_key(input));
        let shortest = candidates.iter().map(|it| it.shape[2]).min().filter(|_| is_plain)?;
        let mut inputs = both_scaled(b, [x, y], depth)?;
        let Some((first, plan)) = self.best_fit(b.program, op, dims, &candidates, [false; 2]) else {
            let message = format!(
                "this product widens and scales its inputs, because the MFMA that takes scales sums over {shortest} \
                 elements, and the tile has {}",
                b.program.extent(depth)
            );
            b.program.remark(b.location, message, "make the tile along the summed dim a multiple of 128");
            return None;
        };
        inputs.rotate_left(first);
        let [left, right] =
            [(0, Some(false)), (1, None)].map(|(i, side)| self.place_input(b, &plan, inputs[i].elements, side));
        self.add_product(b, op, plan, &[left, right, acc, inputs[0].scales, inputs[1].scales], |_, sums| sums);
        Some(())
    }

    /// Puts a product in the place of `op`, whose result is what `finish` makes of the sums.
    fn add_product(
        &mut self,
        b: &mut Builder,
        op: &Op,
        plan: ProductPlan,
        operands: &[Value],
        finish: impl FnOnce(&mut Builder, Value) -> Value,
    ) {
        let (layout, ty) = (plan.acc.clone(), b.program.ty(op.operands[2]).clone());
        let sums = b.placed(Kind::Product(Rc::new(plan)), operands, ty, Place::Anywhere);
        let result = finish(b, sums);
        self.made_by.insert(result, layout);
        b.program.pass_names_on(op.result(), result);
        b.replace(&op.results, &[result]);
    }

    /// The instructions that may do the product, best first.
    fn instructions(&mut self, program: &Program, op: &Op, options: MmaOptions) -> Result<Vec<Instruction>> {
        let [a, b, acc] = [0, 1, 2].map(|i| program.dtype(op.operands[i]));
        let named = options.instruction.or(self.request.settings.mma);
        let all = program.target.instructions_for([a, b], acc, options.allows_lossy(self.request.settings.mma));
        if let Some((name, model)) =
            named.and_then(|name| Some((name, program.target.instructions.iter().find(|i| i.name == Some(name))?)))
        {
            let narrowest = all.first().map(|i| i.input.bytes());
            let like = |i: &&Instruction| {
                (i.shape, i.input.bytes(), i.lossy, i.acc) == (model.shape, model.input.bytes(), model.lossy, model.acc)
            };
            let found = all.iter().find(like).filter(|i| Some(i.input.bytes()) == narrowest || a.is_fp8());
            if options.instruction.is_none() {
                self.default_suits = Some(found.is_some() || self.default_suits == Some(true));
            }
            match found {
                Some(instruction) => return Ok(vec![*instruction]),
                None if options.instruction.is_some() => return Err(unsuitable(name)),
                None => {}
            }
        }
        Ok([all, vec![program.target.fma(acc)]].concat())
    }

    /// Whether `input` is best read from shared memory as it was loaded, and made fit for a `wgmma` in registers.
    fn changes_in_registers(&self, b: &Builder, input: Value, dims: &Product, best: &Instruction) -> bool {
        if !self.has_producer || best.issue != Issue::Group || b.is_outer(input) {
            return false;
        }
        if let Some((Kind::Load(access), _)) = b.definition(input).filter(|_| b.program.dtype(input) == best.input) {
            // Reading it turns it, which `wgmma` cannot do for whole words.
            let is_turned = access.contiguous.is_some_and(|dim| !dims.contracted.contains(&dim));
            return is_turned && best.input.bytes() == 4 && can_stream(b.program, access);
        }
        let (mut open, mut seen, mut loads) = (vec![input], HashSet::new(), 0);
        while let Some(value) = open.pop() {
            match b.definition(value) {
                _ if b.program.shape(value) != b.program.shape(input) || !seen.insert(value) => {}
                Some((Kind::Load(access), _)) if can_stream(b.program, access) => loads += 1,
                Some((Kind::Repeat(_), &[short])) => {
                    let streams =
                        |(kind, _): (&Kind, _)| matches!(kind, Kind::Load(access) if can_stream(b.program, access));
                    loads += usize::from(b.definition(short).is_some_and(streams));
                }
                Some((Kind::Map(_) | Kind::Broadcast | Kind::Below(_), operands)) => open.extend(operands),
                _ => return false,
            }
        }
        loads > 0
    }

    /// Which operand to try as the left input, in order. `changed` says which would like to be in registers.
    fn orientations(&self, program: &Program, op: &Op, dims: &Product, changed: [bool; 2]) -> [usize; 2] {
        let sums_along = self.made_by.get(&op.operands[2]).and_then(|layout| layout.minor);
        let merit = |left: usize| {
            let (rows, columns) = (&dims.sides[left], &dims.sides[1 - left]);
            let any_in = |dims: &[Dim], set: &[Dim]| dims.iter().any(|dim| set.contains(dim));
            (
                self.made_by.contains_key(&op.operands[left]),
                any_in(columns, sums_along.as_slice()),
                any_in(columns, &self.contracted.concat()) && !any_in(rows, &self.contracted.concat()),
                changed[left],
                program.elements(rows) > 1,
                any_in(columns, &self.reduced) && !any_in(rows, &self.reduced),
                any_in(columns, &self.stored_along),
            )
        };
        if merit(1) > merit(0) { [1, 0] } else { [0, 1] }
    }

    fn sides(&self, program: &Program, op: &Op, dims: &Product, first: usize) -> Sides<'_> {
        let (left, sums) = (op.operands[first], op.operands[2]);
        let (rows, columns) = (dims.sides[first].clone(), dims.sides[1 - first].clone());
        let feeds = self.contracted.iter().flatten().any(|dim| columns.contains(dim));
        let left_from = self.made_by.get(&left);
        let chained = feeds || left_from.is_some();
        let elements = |tile| program.elements(program.shape(tile));
        let sums_from = self.made_by.get(&sums).filter(|_| !feeds && elements(sums) > elements(left));
        let (depth, batch) = (dims.contracted.clone(), dims.batch.clone());
        Sides { rows, columns, depth, batch, chained, feeds, left_from, sums_from }
    }

    /// The input in the instruction's type, moved to shared memory if that is where it should be read from. For the
    /// left input, `left` says whether it is computed in the registers where the instruction wants it.
    fn place_input(&self, b: &mut Builder, plan: &ProductPlan, input: Value, left: Option<bool>) -> Value {
        let (settings, dims) = (self.request.settings, b.program.shape(input).to_vec());
        let (is_left, is_made_there, invariant) = (left.is_some(), left == Some(true), b.is_outer(input));
        let (name, contiguous) = source(b, input).unzip();
        let names: Vec<_> = placed_tiles(b, input, settings).into_iter().chain(name).collect();
        let name = names.first().cloned();
        let is_named = |names: &[String]| name.as_ref().is_some_and(|name| names.contains(name));
        let input = in_type_of(b, plan, input);
        let input = b.broadcast(input, &dims);

        let (issue, bytes) = (plan.instruction.issue, plan.instruction.input.bytes());
        let loaded = matches!(b.definition(input), Some((Kind::Load(_), _)));
        let registers = plan.left.registers(&b.program.extents(&dims)).count() * bytes as usize / 4;
        let resident = invariant && registers <= RESIDENT_REGISTERS as usize && !(loaded && issue == Issue::Group);
        let in_registers = match issue {
            _ if is_named(&settings.shared) => false,
            Issue::Group if !is_left => false,
            _ if is_named(&settings.registers) => true,
            Issue::Vector => false,
            _ => is_left && (is_made_there || resident),
        };
        b.program.placements.extend(names.into_iter().map(|name| Placement { name, in_shared: !in_registers }));
        if in_registers && (is_made_there || !(loaded && issue == Issue::Group)) {
            return input;
        }

        let side = if is_left { &plan.rows } else { &plan.columns }.first().copied().flatten().map(|bit| bit.0);
        let depth = plan.depth[0];
        let transposable = |dim: Dim| match issue {
            Issue::Group => {
                let panel = SharedLayout::new(b.program.extents(&[dim]), bytes).width;
                let whole_panels =
                    plan.acc.waves.iter().skip(2).all(|digit| digit.dim != Some(dim) || digit.stride % panel == 0);
                bytes == 2 && Some(dim) == side && panel >= 16 && whole_panels
            }
            _ if bytes < 4 && b.program.target.transposing_reads && Some(dim) == side => {
                let order: Vec<_> =
                    [dim].into_iter().chain(dims.iter().copied().filter(|other| *other != dim)).collect();
                let shared = SharedLayout::new(b.program.extents(&order), bytes);
                TransposingRead::of(if is_left { &plan.left } else { &plan.right }, &shared).is_some()
            }
            _ => bytes >= 4 || bytes == 2 && b.program.target.matrix_loads && Some(dim) == side,
        };
        let minor = contiguous.flatten().filter(|dim| transposable(*dim)).unwrap_or(depth);
        let mut order = dims.clone();
        order.sort_by_key(|dim| (*dim != minor, *dim != depth && Some(*dim) != side, std::cmp::Reverse(*dim)));
        let staged = stage(b, input, &order, name.unwrap_or_else(|| "an input of `mma`".into()));
        if in_registers { b.hoisted(Kind::LoadShared, &[staged], b.program.ty(input).clone()) } else { staged }
    }
}

/// `tile` in shared memory, with its dims in this order.
fn stage(b: &mut Builder, tile: Value, order: &[Dim], name: String) -> Value {
    let layout = SharedLayout::new(b.program.extents(order), b.program.dtype(tile).bytes());
    let staged = b.hoisted(Kind::Stage(layout.clone()), &[tile], b.program.ty(tile).clone());
    if b.program.buffer(staged).is_none() {
        let buffer = b.program.add_buffer(name, b.location, layout);
        b.program.values[staged.index()].place = Place::Shared(buffer);
    }
    staged
}

/// The tensor that `value` is made from element by element, and the dim along which that is contiguous.
fn source(b: &Builder, mut value: Value) -> Option<(String, Option<Dim>)> {
    loop {
        match b.definition(value)? {
            (Kind::Load(access), _) => return Some((b.program.tensors[access.tensor].name.clone(), access.contiguous)),
            (Kind::Repeat(it), &[short]) => {
                return source(b, short).map(|(name, along)| (name, along.map(|dim| it.lengthened(dim))));
            }
            (Kind::Map(_), operands) => {
                let alike = |operand: &&Value| b.program.shape(**operand) == b.program.shape(value);
                value =
                    *operands.iter().filter(alike).min_by_key(|operand| b.program.dtype(**operand) == DType::Bool)?;
            }
            _ => return None,
        }
    }
}
