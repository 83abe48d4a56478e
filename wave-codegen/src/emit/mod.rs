//! The emit stage: a program as the MLIR that one thread runs. Tiles become their registers, unrolled.
//!
//! This is the only stage that knows MLIR, and the only one that knows a vendor: see [`vendor::Vendor`].

mod amd;
mod atomics;
mod casts;
mod code;
mod direct;
mod division;
mod global;
mod head_start;
mod held;
mod hopper;
mod interleave;
mod lanes;
mod maps;
mod masks;
mod nvidia;
mod product;
mod rescale;
mod rings;
mod rounding;
mod shared;
mod vendor;
mod words;

use crate::program::{Block, Digit, Dim, Kind, Layout, Loop, Op, OpId, Point, Program, Registers, RingId, Value};
use code::{Code, V, element};
use melior::Context;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationBuilder;
use melior::ir::{BlockLike, Identifier, Location, Module, Region, RegionLike, ValueLike};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::HashMap;
use vendor::Vendor;
use wave_core::DType;
use wave_core::compiled::{Arg, Dispatch};
use wave_core::constraints::Settings;
use wave_core::ir::{Expr, WriteMode};
use words::Element;

/// Adds `program` to `module` as the function `entry`.
pub(crate) fn emit<'c>(
    context: &'c Context,
    module: &Module<'c>,
    program: &Program,
    settings: &Settings,
    entry: String,
) -> Dispatch {
    let shared_bytes = program.shared_bytes;
    let vendor: &dyn Vendor = if program.target.target.is_amd() { &amd::Amd } else { &nvidia::Nvidia };
    let (region, location) = (Region::new(), locate(context, program.location));
    let mut code = Code::new(context, region.append_block(melior::ir::Block::new(&[])), location);
    let (memory_name, dynamic) = (format!("{entry}_shared"), vendor.has_dynamic_shared_memory());
    let (array, linkage) = if dynamic { (0, "external") } else { (shared_bytes, "internal") };
    let attributes = [
        ("sym_name", &*format!("\"{memory_name}\"")),
        ("global_type", &format!("!llvm.array<{array} x i8>")),
        ("linkage", &format!("#llvm.linkage<{linkage}>")),
        ("addr_space", "3 : i32"),
        ("alignment", "1024 : i64"),
    ];
    let global = code.builder("llvm.mlir.global", &attributes).add_regions([Region::new()]);
    let memory = code.op("llvm.mlir.addressof", &[], "!llvm.ptr<3>", &[("global_name", &format!("@{memory_name}"))]);

    let thread = vendor.thread(&mut code);
    let lane = code.with("arith.remui", thread, program.target.wave_size);
    let wave = code.with("arith.divui", thread, program.target.wave_size);
    let wave = vendor.uniform(&mut code, wave);
    let (tiles, args, cursors, quiet, shadowed, held) = Default::default();
    let mut emitter = Emitter {
        code,
        program,
        settings,
        vendor,
        memory,
        lane,
        late_lane: None,
        is_lone_producer: false,
        wave,
        tiles,
        args,
        cursors,
        quiet,
        rounded: maps::rounded(program),
        rescaled: rescale::rescaled_sums(program),
        shadowed,
        head_start: None,
        held,
        joined: vec![],
        loads_directly: direct::loads_directly(program),
        definitions: program.body.definitions(),
    };
    emitter.start_cursors();
    if !program.body.any(|op| op.kind == Kind::Roles) {
        emitter.await_earlier_dispatches();
    }
    emitter.block(&program.body, &[]);
    emitter.finish_bulk_stores();
    emitter.code.effect("llvm.return", &[], &[]);

    let threads = program.launched_waves() * program.target.wave_size;
    let function = emitter.function(&entry, threads, location).add_regions([region]);
    for builder in [global, function] {
        module.body().append_operation(builder.build().expect("result types are given"));
    }
    Dispatch {
        entry,
        workgroups: program.grid.workgroups.clone(),
        persistent: program.grid.persistent,
        starts_early: program.target.early_starts,
        cluster: program.grid.cluster,
        threads,
        shared_bytes: if dynamic { shared_bytes } else { 0 },
        args: emitter.args.into_iter().map(|arg| arg.0).collect(),
        log: program.log.clone().map(|(_, log)| log),
    }
}

pub(crate) fn locate(context: &Context, location: wave_core::Location) -> Location<'_> {
    Location::new(context, location.file(), location.line() as usize, location.column() as usize)
}

struct Emitter<'c, 'p> {
    code: Code<'c>,
    program: &'p Program,
    settings: &'p Settings,
    vendor: &'p dyn Vendor,
    /// The start of shared memory.
    memory: V<'c>,
    lane: V<'c>,
    /// The lane's number as read just now, while it is set. Addresses made from it cannot move above a loop, where they
    /// would only take registers.
    late_lane: Option<V<'c>>,
    /// Whether the code at hand is that of a producer which is one thread.
    is_lone_producer: bool,
    wave: V<'c>,
    /// This thread's elements of each value. A tile in shared memory has one: its offset.
    tiles: FxHashMap<Value, Vec<Element<'c>>>,
    /// The function's arguments, made as they are first needed.
    args: Vec<(Arg, V<'c>)>,
    cursors: FxHashMap<(RingId, rings::Side), rings::Cursor<'c>>,
    /// The values that arithmetic made, so that any NaN in them is quiet.
    quiet: FxHashSet<Value>,
    /// See [`maps::rounded`].
    rounded: FxHashSet<Value>,
    /// See [`rescale::rescaled_sums`].
    rescaled: FxHashSet<Value>,
    /// The elements that masks had before an open block computed them again.
    shadowed: Vec<(Value, Vec<Element<'c>>)>,
    /// What the step before has read for the next product.
    head_start: Option<product::Fragments<'c>>,
    /// For some `wgmma` of a loop, the words of its first fragments: see [`held`].
    held: FxHashMap<OpId, Vec<Vec<V<'c>>>>,
    /// The products that wait to share a `wgmma` with the next.
    joined: Vec<&'p Op>,
    /// Whether its copies are AMD's loads straight into shared memory.
    loads_directly: bool,
    definitions: HashMap<Value, &'p Op>,
}

impl<'c, 'p> Emitter<'c, 'p> {
    fn function(&mut self, entry: &str, threads: u32, location: Location<'c>) -> OperationBuilder<'c> {
        let types: Vec<_> = self.args.iter().map(|(_, value)| value.r#type()).collect();
        let ty = melior::dialect::llvm::r#type::function(self.code.ty("!llvm.void"), &types, false);
        let by_value = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}";
        let each: Vec<_> =
            self.args.iter().map(|(arg, _)| if let Arg::TensorMap(_) = arg { by_value } else { "{}" }).collect();
        let mut attributes = self.vendor.kernel_attributes(self.program, self.settings, threads);
        attributes.push(("arg_attrs", format!("[{}]", each.join(", "))));
        self.code.location = location;
        let builder = self
            .code
            .builder("llvm.func", &attributes.iter().map(|(name, text)| (*name, text.as_str())).collect::<Vec<_>>());
        let named = [("sym_name", self.code.text(entry)), ("function_type", TypeAttribute::new(ty).into())];
        builder.add_attributes(&named.map(|(name, value)| (Identifier::new(self.code.context, name), value)))
    }

    fn arg(&mut self, arg: Arg) -> V<'c> {
        if let Some((_, value)) = self.args.iter().find(|(known, _)| *known == arg) {
            return *value;
        }
        let value = self.code.add_argument(match &arg {
            Arg::Pointer(_) | Arg::Workspace(_) => "!llvm.ptr<1>",
            Arg::Scalar(dtype, _) => element(*dtype),
            Arg::TensorMap(_) => "!llvm.ptr",
        });
        self.args.push((arg, value));
        value
    }

    /// A scalar from the launcher.
    fn host(&mut self, expr: &Expr, dtype: DType) -> V<'c> {
        match expr {
            Expr::Const(literal) if dtype.is_int() => self.code.int_of(dtype, literal.to_i64()),
            _ if dtype == DType::Bool => {
                let byte = self.arg(Arg::Scalar(DType::I8, expr.clone()));
                self.code.pure("arith.trunci", &[byte], "i1", &[])
            }
            _ => self.arg(Arg::Scalar(dtype, expr.clone())),
        }
    }

    /// The layout of `value`. That of a scalar has copies in every thread.
    fn layout(&self, value: Value) -> Layout {
        self.program.layout(value).cloned().unwrap_or_else(|| Layout {
            lanes: vec![Digit::copies(self.program.target.wave_size)],
            waves: vec![Digit::copies(self.program.waves)],
            minor: None,
        })
    }

    fn registers(&self, value: Value) -> Registers {
        self.layout(value).registers(&self.program.extents(self.program.shape(value)))
    }

    /// This thread's elements of `value` at `points`, which may have more dims.
    fn elements_at(&self, value: Value, points: &[Point]) -> Vec<Element<'c>> {
        let (registers, tile) = (self.registers(value), &self.tiles[&value]);
        points.iter().map(|point| tile[registers.find(point)]).collect()
    }

    fn scalars_at(&mut self, value: Value, points: &[Point]) -> Vec<V<'c>> {
        self.code.scalars(&self.elements_at(value, points), self.program.dtype(value))
    }

    /// A scalar, or the offset of a tile in shared memory.
    fn scalar(&mut self, value: Value) -> V<'c> {
        self.code.scalar(self.tiles[&value][0], self.program.dtype(value))
    }

    fn define(&mut self, value: Value, scalars: impl IntoIterator<Item = V<'c>>) {
        self.tiles.insert(value, scalars.into_iter().map(Element::from).collect());
    }

    /// Each digit of `layout` that passes `wanted`, with this thread's value of it.
    fn own_digits(&mut self, layout: &Layout, wanted: impl Fn(&Digit) -> bool) -> Vec<(Digit, V<'c>)> {
        let mut found = Vec::new();
        for (digits, number) in [(&layout.lanes, self.late_lane.unwrap_or(self.lane)), (&layout.waves, self.wave)] {
            let mut weight = 1;
            for digit in Digit::merged(digits) {
                if wanted(&digit) && digit.size > 1 {
                    let take = |code: &mut Code<'c>| code.digit(number, weight, digit.size);
                    let is_late = Some(number) == self.late_lane;
                    found.push((digit, if is_late { take(&mut self.code) } else { self.code.at_entry(take) }));
                }
                weight *= digit.size;
            }
        }
        found
    }

    /// The index along `dim` of this thread's first element.
    fn corner(&mut self, layout: &Layout, dim: Dim) -> V<'c> {
        let (zero, digits) = (self.code.int(0), self.own_digits(layout, |digit| digit.dim == Some(dim)));
        digits.into_iter().fold(zero, |sum, (digit, value)| {
            let term = self.code.times(value, digit.stride);
            self.code.add(sum, term)
        })
    }

    /// Whether this thread is the first of those that hold the same elements.
    fn elected(&mut self, layout: &Layout) -> V<'c> {
        let (all, copies) = (self.code.truth(), self.own_digits(layout, |digit| digit.dim.is_none()));
        copies.into_iter().fold(all, |all, (_, value)| {
            let first = self.code.equals(value, 0);
            self.code.and(all, first)
        })
    }

    /// Runs `then` where `condition` holds, and gives its values, or `otherwise` elsewhere.
    fn when(
        &mut self,
        condition: V<'c>,
        otherwise: &[V<'c>],
        then: impl FnOnce(&mut Self) -> Vec<V<'c>>,
    ) -> Vec<V<'c>> {
        match self.code.integer(condition) {
            Some(0) => otherwise.to_vec(),
            Some(_) => then(self),
            None => self.branch(condition, then, |_| otherwise.to_vec()),
        }
    }

    fn only_when(&mut self, condition: V<'c>, then: impl FnOnce(&mut Self)) {
        self.when(condition, &[], |emitter| {
            then(emitter);
            vec![]
        });
    }

    fn branch(
        &mut self,
        condition: V<'c>,
        then: impl FnOnce(&mut Self) -> Vec<V<'c>>,
        otherwise: impl FnOnce(&mut Self) -> Vec<V<'c>>,
    ) -> Vec<V<'c>> {
        let first = self.code.open(&[]).0;
        let yields = then(self);
        self.code.close(&yields);
        let second = self.code.open(&[]).0;
        let yields = otherwise(self);
        self.code.close(&yields);
        self.code.nest("scf.if", &[condition], &yields, vec![first, second])
    }

    fn carry(&mut self, values: &[Value]) -> Vec<V<'c>> {
        values.iter().flat_map(|value| self.code.carry(&self.tiles[value], self.program.dtype(*value))).collect()
    }

    fn receive(&mut self, values: &[Value], mut carried: &[V<'c>]) {
        for value in values {
            let count = if self.program.buffer(*value).is_some() { 1 } else { self.registers(*value).count() };
            let tile = self.code.receive(&mut carried, count, self.program.dtype(*value));
            self.tiles.insert(*value, tile);
        }
    }

    fn block(&mut self, block: &'p Block, args: &[V<'c>]) -> Vec<V<'c>> {
        let outer = self.shadowed.len();
        self.receive(&block.args, args);
        for op in &block.ops {
            self.code.location = locate(self.code.context, op.location);
            self.op(op);
            self.note_quiet(op);
        }
        let has_mfmas = |op: &Op| op.as_loop().is_some_and(|it| it.body().any(|op| op.wave_instruction().is_some()));
        if self.program.target.hints && block.ops.iter().rfind(|op| op.kind == Kind::Loop).is_some_and(has_mfmas) {
            self.order_epilogue();
        }
        let yields = self.carry(&block.yields);
        self.tiles.extend(self.shadowed.drain(outer..).rev());
        yields
    }

    fn counted(&mut self, op: &'p Op, loop_: Loop<'p>) {
        let mut operands = self.carry(&op.operands);
        let (own, product) = (operands.len(), self.product_with_head_start(loop_));
        let first = product.map(|product| (product, self.read_for_next_step(loop_, product, loop_.inits())));
        operands.extend(first.iter().flat_map(|(product, fragments)| self.carry_fragments(product, fragments)));

        // The counter takes the place of the start, the end and the step.
        let (region, args) = self.code.open(&operands[2..]);
        if let Some((product, fragments)) = first {
            self.receive_fragments(product, fragments, &args[own - 2..]);
        }
        let mut yields = self.block(loop_.body(), &args);
        if let Some(product) = product {
            let next = self.read_for_next_step(loop_, product, loop_.yields());
            yields.extend(self.carry_fragments(product, &next));
        }
        self.interleave(loop_.body(), [&args[1..], &yields]);
        self.code.close(&yields);
        let results = self.code.nest("scf.for", &operands, &yields, vec![region]);
        self.receive(&op.results, &results);
        if product.is_some() {
            // The last step has read for one that never comes, which the schedule's barriers know nothing of.
            self.vendor.barrier(&mut self.code, self.program, false);
        }
    }

    fn op(&mut self, op: &'p Op) {
        let scalar = match &op.kind {
            Kind::Const(literal) => self.code.literal(*literal),
            Kind::Host(expr) => self.host(expr, self.program.dtype(op.result())),
            Kind::WorkgroupId => self.vendor.workgroup(&mut self.code),
            Kind::WorkgroupCount => self.vendor.workgroup_count(&mut self.code),
            Kind::ClusterRank => self.cluster_rank(),
            Kind::Slot(_) => {
                let index = self.scalar(op.operands[0]);
                self.slot(self.program.buffer(op.result()).expect("a slot has a buffer"), index)
            }
            _ => return self.tile_op(op),
        };
        self.define(op.result(), [scalar]);
    }

    fn tile_op(&mut self, op: &'p Op) {
        match &op.kind {
            Kind::Iota(dim) => self.iota(op.result(), *dim),
            Kind::Below(coefficients) => self.below(op, coefficients, false),
            Kind::Map(_) if self.rescaled.contains(&op.result()) => self.rescale(op),
            Kind::Map(function) => self.map(op, *function),
            Kind::Broadcast => drop(
                self.tiles.insert(op.result(), self.elements_at(op.operands[0], &self.registers(op.result()).points())),
            ),
            Kind::Repeat(repetition) => {
                let points = self.registers(op.result()).points();
                let sources: Vec<_> = points.iter().map(|point| repetition.source(point)).collect();
                self.tiles.insert(op.result(), self.elements_at(op.operands[0], &sources));
            }
            Kind::Retag => drop(self.tiles.insert(op.result(), self.tiles[&op.operands[0]].clone())),
            Kind::Fold(combine, _) => self.fold(op, *combine),
            Kind::Shuffle(combine, bits) => self.shuffle(op, *combine, *bits),
            Kind::Scan(dim) => self.scan(op, *dim),
            Kind::Load(access) => self.load(op, access),
            Kind::Store(access, WriteMode::Store) => self.store(op, access),
            Kind::Store(access, mode) => self.update(op, access, *mode),
            Kind::Atomic(_, mode, compares) => self.fetch_and_update(op, *mode, *compares),
            Kind::Fence(releases) => self.fence(*releases),
            Kind::Leave { .. } => {}
            Kind::CopyAsync(access, layout) => self.copy_async(op, access, layout),
            Kind::CopyCommit if self.loads_directly => {}
            Kind::CopyWait(_) if self.loads_directly => self.wait_for_direct_loads(),
            Kind::CopyCommit => self.code.effect("nvvm.cp.async.commit.group", &[], &[]),
            Kind::CopyWait(pending) => {
                self.code.effect("nvvm.cp.async.wait.group", &[], &[("n", &format!("{pending} : i32"))])
            }
            Kind::LoadShared => self.load_shared(op),
            Kind::StoreShared => self.store_shared(op),
            Kind::Draw => self.draw(op),
            Kind::Gather(dims) => self.gather(op, dims),
            Kind::Product(plan) if plan.is_asynchronous() => self.group_product(op, plan),
            Kind::Product(plan) => self.product(op, plan),
            Kind::ProductWait(pending) => self.product_wait(op, *pending),
            Kind::Roles => self.roles(op),
            Kind::RingFill(ring, loads) => self.ring_fill(op, *ring, loads),
            Kind::RingAcquire(ring) => self.ring_acquire(op, *ring),
            Kind::RingPublish(ring) => self.ring_publish(*ring),
            Kind::RingWait(ring) => self.ring_wait(op, *ring),
            Kind::RingRelease(ring) => self.ring_release(*ring),
            Kind::StoreBulk(access, mode, buffer) => self.store_bulk(op, access, *mode, *buffer),
            Kind::TurnWait => self.turn(true),
            Kind::TurnPass => self.turn(false),
            Kind::Hint(hint) => self.vendor.hint(&mut self.code, *hint),
            Kind::Barrier { global } => self.vendor.barrier(&mut self.code, self.program, *global),
            Kind::Loop => {
                let loop_ = op.as_loop().expect("it is a loop");
                let held = self.hold_fragments(loop_);
                match loop_.goes_on_while() {
                    Some(condition) => self.repeat(loop_, condition),
                    None => self.counted(op, loop_),
                }
                self.keep_until_here(held);
            }
            Kind::If => {
                let condition = self.scalar(op.operands[0]);
                let results = self.branch(condition, |e| e.block(&op.blocks[0], &[]), |e| e.block(&op.blocks[1], &[]));
                self.receive(&op.results, &results);
            }
            kind => unreachable!("an earlier stage removes {kind:?}"),
        }
    }
}
