//! What one workgroup of a kernel does, in a form from which the cost model prices any tiling.

use super::Product;
use crate::ir::{
    Access, Block, Dim, Kernel, Loop, MapOp, MmaOptions, Op, OpKind, Param, Precision, Range, Type, Value,
};
use crate::target::{Description, Instruction, Issue, SCALE_BLOCK};
use crate::{DType, MmaInstruction, merges};

/// How many operations deep two indices are compared.
const ALIKE_DEPTH: u32 = 6;
/// The steps of a counted loop whose ends only the device knows.
const UNKNOWN_STEPS: u32 = 8;
/// The instructions that combine a row's elements across the lanes that hold them.
const ACROSS_LANES: u32 = 8;

#[derive(Default)]
pub(super) struct Work {
    pub products: Vec<Multiply>,
    pub reads: Vec<Traffic>,
    pub writes: Vec<Traffic>,
    pub vector: Vec<VectorWork>,
    /// Of each cut into segments: the dim that counts them, the dim along one, and the dim that is cut.
    pub segments: Vec<[Dim; 3]>,
    pub splittable: Option<Splittable>,
}

/// A loop whose parts could be merged.
pub(super) struct Splittable {
    pub dim: Dim,
    pub carried: Vec<Type>,
    /// Whether the parts are plain sums, so that their merge has tiles of its own.
    pub only_adds: bool,
}

/// A tile's dims, and the loops in each of whose steps it is made anew.
#[derive(Clone, PartialEq)]
pub(super) struct Repeated {
    pub dims: Vec<Dim>,
    pub loops: Vec<Steps>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Steps {
    Tiles(Dim),
    /// Up to a dim's length, with this step.
    UpTo(Dim, u32),
    Fixed(u32),
}

pub(super) struct Multiply {
    pub tile: Repeated,
    /// The dims of its left input's rows and of its right input's columns, as the compiler will most likely have them.
    pub sides: [Vec<Dim>; 2],
    pub depth: Vec<Dim>,
    pub batch: Vec<Dim>,
    /// The best instruction for one wave, and for a warpgroup.
    pub by_wave: Instruction,
    pub by_group: Option<Instruction>,
    pub left: Origin,
    /// The number of products that its inputs come through.
    pub link: u32,
    /// Whether it takes or feeds another product, so that its sides cannot change places.
    pub chained: bool,
    /// How many tiles of sums it adds to those that are live.
    pub new_sums: u32,
    /// Whether it sums each step apart, in registers that an earlier product's sums have left.
    pub reuses_sums: bool,
    /// Whether each step's sums go to memory.
    pub leaves_at_once: bool,
}

/// Where an input of a product comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Memory,
    /// From memory, through vector work.
    Changed,
    Product,
}

pub(super) struct Traffic {
    pub tile: Repeated,
    pub param: Param,
    pub bytes: u32,
    /// The dim that its last axis is indexed along, if that is one dim.
    pub along: Option<Dim>,
    /// How many neighbours along that dim read the same element, as packed weights and their scales do.
    pub sharers: Count,
    /// The dims along which neighbours read the same element, on any axis.
    pub grouped: Vec<Dim>,
    /// The index of each axis, unless it only counts along a dim.
    pub indices: Vec<Option<Value>>,
    /// Whether a table gives each of its rows, so that they form no box.
    pub is_gathered: bool,
    /// The contracted dims of each product that takes the tile as it is read.
    pub depths: Vec<Vec<Dim>>,
}

#[derive(Clone, Copy)]
pub(super) enum Count {
    Fixed(u32),
    Len(Dim),
}

impl Count {
    pub fn given(self, lengths: &[u32]) -> u32 {
        match self {
            Self::Fixed(count) => count,
            Self::Len(dim) => lengths[dim.index()].max(1),
        }
    }
}

pub(super) struct VectorWork {
    pub tile: Repeated,
    /// The instructions for each element.
    pub weight: u32,
    /// Whether it follows a product.
    pub dependent: bool,
    /// Whether it widens or scales packed numbers, of which an instruction takes several.
    pub packed: bool,
}

/// What the survey knows of a value.
#[derive(Clone, Copy, Default)]
struct Trace<'k> {
    maker: Option<&'k OpKind>,
    /// How many of the loops around it, from the outermost, it cannot be moved out of.
    depth: usize,
    /// The number of products that it comes through.
    link: u32,
    /// Whether it is a product's sums, perhaps scaled or carried.
    is_sums: bool,
    /// Whether it comes from a read in which neighbours share an element.
    is_packed: bool,
    /// Whether it comes from a read of more than a byte for each element, and from one of a byte for each block.
    is_wide: bool,
    has_block_scales: bool,
    /// The place among the reads, if it is one.
    read: Option<usize>,
}

struct Survey<'k> {
    kernel: &'k Kernel,
    target: &'k Description,
    named: Option<MmaInstruction>,
    traces: Vec<Trace<'k>>,
    loops: Vec<Steps>,
    /// The contracted dims of each product that is still to come, less those that workgroups share.
    contracted: Vec<Vec<Dim>>,
    /// The dims that some reduction is along.
    reduced: Vec<Dim>,
    /// See [`Kernel::partial_sums`].
    partial_sums: Vec<Value>,
    work: Work,
}

impl Work {
    /// `named` is the `mma` constraint.
    pub fn of(kernel: &Kernel, products: &[Product], target: &Description, named: Option<MmaInstruction>) -> Self {
        let traces = vec![Trace::default(); kernel.values.len()];
        let mut contracted: Vec<_> = products.iter().map(|product| product.contracted.clone()).collect();
        let mut partial_sums = kernel.partial_sums();
        partial_sums.retain(|_, shared| !shared.is_empty());
        let shared: Vec<_> = partial_sums.values().flatten().collect();
        contracted.iter_mut().for_each(|dims| dims.retain(|dim| !shared.contains(&dim)));
        let mut reduced = Vec::new();
        kernel.body.walk(&mut |op| {
            if let OpKind::Reduce { dim, .. } | OpKind::Cumsum { dim, .. } = op.kind {
                reduced.push(dim);
            }
        });
        let (partial_sums, work) = (partial_sums.into_keys().collect(), Self::default());
        let mut survey =
            Survey { kernel, target, named, traces, loops: vec![], contracted, reduced, partial_sums, work };
        survey.block(&kernel.body);
        survey.work.splittable = products.last().and_then(|last| splittable(kernel, last));
        survey.work
    }
}

fn splittable(kernel: &Kernel, last: &Product) -> Option<Splittable> {
    let is_of_product = |dim: &Dim| last.sides.iter().chain([&last.contracted]).any(|dims| dims.contains(dim));
    let (dim, loop_) = kernel.body.ops.iter().find_map(|op| match &op.kind {
        OpKind::Loop(loop_) => loop_.range.dim().filter(is_of_product).map(|dim| (dim, loop_)),
        _ => None,
    })?;
    let carried = loop_.inits.iter().map(|init| kernel.ty(*init).clone());
    let only_adds = loop_.merge.is_none() && loop_.only_accumulates();
    merges::can_split(kernel, loop_).then(|| Splittable { dim, carried: carried.collect(), only_adds })
}

impl<'k> Survey<'k> {
    fn block(&mut self, block: &'k Block) {
        for op in &block.ops {
            let trace = self.trace(op);
            op.results.iter().for_each(|result| self.traces[result.index()] = trace);
            let result = op.results.first().map(|result| self.kernel.ty(*result));
            match (&op.kind, result) {
                (OpKind::Loop(loop_), _) => self.loop_(op, loop_),
                (OpKind::If { then, otherwise, .. }, _) => {
                    [then, otherwise].into_iter().for_each(|arm| self.block(arm))
                }
                (&OpKind::Mma { a, b, acc, options }, _) => self.product(op, [a, b], acc, options),
                (OpKind::Read { access, .. }, Some(ty)) => {
                    let read = self.traffic(access, &ty.dims, trace.depth);
                    let is_same =
                        |old: &Traffic| (old.param, &old.tile, &old.indices) == (read.param, &read.tile, &read.indices);
                    let place = self.work.reads.iter().position(is_same).unwrap_or(self.work.reads.len());
                    let trace = &mut self.traces[op.results[0].index()];
                    (trace.read, trace.is_packed) = (Some(place), !matches!(read.sharers, Count::Fixed(1)));
                    trace.is_wide =
                        read.bytes > 1 && matches!(read.sharers, Count::Fixed(1) | Count::Fixed(SCALE_BLOCK..));
                    trace.has_block_scales = matches!(read.sharers, Count::Len(_) | Count::Fixed(SCALE_BLOCK..));
                    if place == self.work.reads.len() {
                        self.work.reads.push(read);
                    }
                }
                (OpKind::Write { access, value, .. }, _) => {
                    let write = self.traffic(access, &self.kernel.ty(*value).dims, self.loops.len());
                    self.work.writes.push(write);
                }
                (&OpKind::Segment { outer, inner, total, .. }, _) => self.work.segments.push([outer, inner, total]),
                (OpKind::Map(MapOp::Div, pair), Some(ty)) if self.is_above_exponential(pair[1]) => {
                    self.vector(&ty.dims, trace, weight(MapOp::Reciprocal, ty.dtype))
                }
                (OpKind::Map(function, _), Some(ty)) => self.vector(&ty.dims, trace, weight(*function, ty.dtype)),
                (OpKind::Reduce { input, .. } | OpKind::Cumsum { input, .. }, _) => {
                    self.vector(&self.kernel.ty(*input).dims, self.traces[input.index()], 1);
                    self.vector(result.map_or(&[], |ty| &ty.dims), self.traces[input.index()], ACROSS_LANES);
                }
                _ => {}
            }
        }
    }

    fn trace(&self, op: &'k Op) -> Trace<'k> {
        let operands = op.kind.operands();
        let inputs = || operands.iter().map(|operand| self.traces[operand.index()]);
        let dims = op.results.first().map_or(&[][..], |result| &self.kernel.ty(*result).dims);
        let stepped = self.loops.iter().rposition(|steps| matches!(steps, Steps::Tiles(dim) if dims.contains(dim)));
        let depth = inputs().map(|input| input.depth).chain(stepped.map(|at| at + 1)).max().unwrap_or(0);
        let keeps_sums =
            |operand: &Value| self.traces[operand.index()].is_sums && self.kernel.ty(*operand).dims == dims;
        Trace {
            maker: Some(&op.kind),
            depth: depth.min(self.loops.len()),
            link: inputs().map(|input| input.link).max().unwrap_or(0),
            is_sums: operands.iter().any(keeps_sums),
            is_packed: inputs().any(|input| input.is_packed),
            is_wide: inputs().any(|input| input.is_wide),
            has_block_scales: inputs().any(|input| input.has_block_scales),
            read: None,
        }
    }

    /// Whether `value` is the divisor of a sigmoid, which most often takes the hardware's reciprocal.
    fn is_above_exponential(&self, value: Value) -> bool {
        let maker = |value: &Value| self.traces[value.index()].maker;
        let is_exponential = |term| matches!(maker(term), Some(OpKind::Map(MapOp::Exp | MapOp::Exp2, _)));
        matches!(maker(&value), Some(OpKind::Map(MapOp::Add, terms)) if terms.iter().any(is_exponential))
    }

    fn repeated(&self, dims: &[Dim], depth: usize) -> Repeated {
        Repeated { dims: dims.to_vec(), loops: self.loops[..depth.min(self.loops.len())].to_vec() }
    }

    fn vector(&mut self, dims: &[Dim], trace: Trace, weight: u32) {
        let (tile, dependent) = (self.repeated(dims, trace.depth), trace.link > 0);
        self.work.vector.push(VectorWork { tile, weight, dependent, packed: trace.is_packed && !dependent });
    }

    fn traffic(&self, access: &Access, dims: &[Dim], depth: usize) -> Traffic {
        let is_plain = |index: &Value| matches!(self.traces[index.index()].maker, Some(OpKind::Index(_)));
        let divisor_of = |index: &Value| match self.traces[index.index()].maker? {
            OpKind::Map(MapOp::Div, operands) if is_plain(&operands[0]) => self.traces[operands[1].index()].maker,
            _ => None,
        };
        let divisor = access.indices.last().and_then(divisor_of);
        let quotients = access.indices.iter().filter(|index| divisor_of(index).is_some());
        let is_listed = |index: &Value| {
            let Trace { read, is_packed, .. } = self.traces[index.index()];
            read.is_some() && !is_packed
        };
        Traffic {
            grouped: quotients.flat_map(|index| self.kernel.ty(*index).dims.clone()).collect(),
            is_gathered: access.indices.iter().any(is_listed),
            sharers: match divisor {
                Some(OpKind::Const(count)) => Count::Fixed(count.to_i64().clamp(1, i32::MAX.into()) as u32),
                Some(OpKind::Len(dim)) => Count::Len(*dim),
                _ => Count::Fixed(1),
            },
            tile: self.repeated(dims, depth),
            param: access.param,
            along: access
                .indices
                .last()
                .and_then(|index| <[Dim; 1]>::try_from(&self.kernel.ty(*index).dims[..]).ok())
                .map(|[dim]| dim),
            bytes: self.kernel.param(access.param).dtype.bytes(),
            indices: access.indices.iter().map(|index| (!is_plain(index)).then(|| self.first_like(*index))).collect(),
            depths: Vec::new(),
        }
    }

    /// The index of an earlier read that is computed just as `index` is, or else `index`.
    fn first_like(&self, index: Value) -> Value {
        let mut earlier = self.work.reads.iter().flat_map(|read| read.indices.iter().flatten().copied());
        earlier.find(|other| self.is_like(*other, index, ALIKE_DEPTH)).unwrap_or(index)
    }

    fn is_like(&self, a: Value, b: Value, depth: u32) -> bool {
        let all = |a: &[Value], b: &[Value]| depth > 0 && a.iter().zip(b).all(|(a, b)| self.is_like(*a, *b, depth - 1));
        match (self.traces[a.index()].maker, self.traces[b.index()].maker) {
            (Some(OpKind::Map(f, a)), Some(OpKind::Map(g, b))) if f == g => all(a, b),
            (Some(OpKind::Read { access: a, .. }), Some(OpKind::Read { access: b, .. })) => {
                a.param == b.param && all(&a.indices, &b.indices)
            }
            (Some(OpKind::Index(a)), Some(OpKind::Index(b))) | (Some(OpKind::Len(a)), Some(OpKind::Len(b))) => a == b,
            _ => a == b,
        }
    }

    fn loop_(&mut self, op: &Op, loop_: &'k Loop) {
        self.loops.push(match loop_.range {
            Range::Tiles { dim, .. } => Steps::Tiles(dim),
            Range::Tile { .. } => Steps::Fixed(1),
            Range::While => Steps::Fixed(UNKNOWN_STEPS),
            Range::Counted { end, step, .. } => match self.traces[end.index()].maker {
                Some(OpKind::Len(dim)) => Steps::UpTo(*dim, step),
                Some(OpKind::Const(end)) => {
                    Steps::Fixed((end.to_i64().clamp(1, i32::MAX.into()) as u32).div_ceil(step))
                }
                _ => Steps::Fixed(UNKNOWN_STEPS),
            },
        });
        let inits = [None].into_iter().chain(loop_.inits.iter().map(Some));
        for (arg, init) in loop_.body.args.iter().zip(inits) {
            let is_sums = init.is_some_and(|init| self.traces[init.index()].is_sums);
            self.traces[arg.index()] = Trace { depth: self.loops.len(), is_sums, ..Trace::default() };
        }
        let first_product = self.work.products.len();
        self.block(&loop_.body);
        self.loops.pop();
        for (result, yielded) in op.results.iter().zip(&loop_.body.yields) {
            self.traces[result.index()] =
                Trace { maker: None, depth: self.loops.len(), ..self.traces[yielded.index()] };
        }
        // A carried tile that a product is added to by vector work is live beside that product's sums.
        for yielded in &loop_.body.yields {
            let Trace { maker: Some(OpKind::Map(..)), is_sums: true, .. } = self.traces[yielded.index()] else {
                continue;
            };
            let has_its_dims = |product: &&mut Multiply| {
                self.kernel.ty(*yielded).dims.iter().all(|dim| product.tile.dims.contains(dim))
            };
            if let Some(product) = self.work.products[first_product..].iter_mut().rfind(has_its_dims) {
                product.new_sums += 1;
            }
        }
    }

    /// The instruction that takes scales, if the compiler will most likely find that both `inputs` suit it.
    fn scaled_instruction(&self, inputs: [Value; 2], acc: DType) -> Option<Instruction> {
        let traces = inputs.map(|input| self.traces[input.index()]);
        let are_small = traces.iter().all(|trace| !trace.is_wide && trace.link == 0);
        let may_overflow = inputs.iter().any(|input| self.kernel.ty(*input).dtype == DType::F16);
        let suits = are_small && !may_overflow && self.named.is_none() && traces.iter().any(|it| it.has_block_scales);
        self.target.instructions.iter().copied().find(|it| suits && it.takes_scales() && it.acc == acc)
    }

    fn product(&mut self, op: &Op, inputs: [Value; 2], acc: Value, options: MmaOptions) {
        self.contracted.remove(0);
        let [a, b, sums] = [inputs[0], inputs[1], acc].map(|value| self.kernel.ty(value));
        let Product { batch, mut sides, contracted } = Product::new(&a.dims, &b.dims, &sums.dims);
        let wide = DType::of_products([a.dtype, b.dtype, sums.dtype]);
        let lossy = options.allows_lossy(self.named);
        let instructions = self.target.instructions_for([a.dtype, b.dtype], wide, lossy);
        let best = |issue| instructions.iter().copied().find(|instruction| instruction.issue == issue);
        let by_wave = self.scaled_instruction(inputs, wide).or(best(Issue::Wave)).unwrap_or(self.target.fma(wide));
        let by_group = best(Issue::Group);

        for read in inputs.iter().filter_map(|input| self.traces[input.index()].read) {
            self.work.reads[read].depths.push(contracted.clone());
        }
        let unspread = |input: Value| match self.traces[input.index()].maker {
            Some(OpKind::Broadcast(source)) => *source,
            _ => input,
        };
        let origins = inputs.map(|input| match self.traces[unspread(input).index()] {
            Trace { link: 1.., .. } => Origin::Product,
            Trace { maker: Some(OpKind::Read { .. }), .. }
                if self.kernel.ty(input).dtype == by_group.unwrap_or(by_wave).input =>
            {
                Origin::Memory
            }
            _ => Origin::Changed,
        });
        let feeds = sides.each_ref().map(|side| self.contracted.iter().flatten().any(|dim| side.contains(dim)));
        let is_stored_along = |side: &[Dim]| {
            let outputs = self.kernel.signature.params.iter().filter(|param| param.output);
            outputs.filter_map(|param| param.axes.as_ref()?.last()).any(|dim| side.contains(dim))
        };
        let is_reduced = |side: &[Dim]| side.iter().any(|dim| self.reduced.contains(dim));
        let merit = |left: usize| {
            let only_columns_feed = feeds[1 - left] && !feeds[left];
            let reduces_columns = is_reduced(&sides[1 - left]) && !is_reduced(&sides[left]);
            let is_stored_along = is_stored_along(&sides[1 - left]);
            (origins[left] == Origin::Product, only_columns_feed, origins[left], reduces_columns, is_stored_along)
        };
        let left = usize::from(merit(1) > merit(0));
        sides.rotate_left(left);

        let link = inputs.iter().map(|input| self.traces[input.index()].link).max().unwrap_or(0);
        let from_zero = matches!(self.traces[acc.index()].maker, Some(OpKind::Const(_) | OpKind::Broadcast(_)));
        let promotes =
            by_group.is_some_and(|instruction| instruction.input.is_fp8()) && options.precision == Precision::Full;
        let is_halved = [a, b].iter().any(|it| it.dtype == DType::F8E4M3) && by_wave.input == DType::F8E4M3Fnuz;
        // A lone loop makes up for the halving after its last step.
        let promotes = promotes || is_halved && (link > 0 || self.loops.len() > 1);
        // Later in a chain, the second set of sums takes the registers of the first product's.
        let (promotes, reuses_sums) = (promotes && link == 0, promotes && link > 0);
        // Sums that leave at once take the registers of the first product's too.
        let leaves_at_once = link > 0 && self.partial_sums.contains(&op.results[0]);
        let is_new = !self.traces[acc.index()].is_sums && !leaves_at_once;
        let result = &mut self.traces[op.results[0].index()];
        (result.link, result.is_sums) = (result.link.max(link + 1), true);
        let depth = result.depth;
        self.work.products.push(Multiply {
            tile: self.repeated(&[sums.dims.as_slice(), &contracted].concat(), depth),
            sides,
            depth: contracted,
            batch,
            by_wave,
            by_group,
            left: origins[left],
            link,
            reuses_sums,
            leaves_at_once,
            chained: feeds[1 - left] || origins[left] == Origin::Product,
            new_sums: u32::from(is_new) + u32::from(promotes && !(from_zero && depth > 0)),
        });
    }
}

/// About how many instructions `function` takes for each element.
fn weight(function: MapOp, dtype: DType) -> u32 {
    use MapOp::*;
    match function {
        Bitcast => 0,
        Exp2 | Reciprocal | Rsqrt | FastDiv | FastLog | FastLog2 | FastTanh => 3,
        Exp | Sqrt => 5,
        Div | Rem if dtype.is_float() => 10,
        Div | Rem => 3,
        Log | Log2 | Tanh | Erf | Sin | Cos => 20,
        _ => 1,
    }
}
