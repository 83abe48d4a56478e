//! Builds the stages of a plan. Each is the slice of the kernel that its sweeps and writes need.

use super::{Plan, Stage};
use crate::constraints::Settings;
use crate::ir::{
    Access, Block, Dim, Expr, Kernel, Loop, MapOp, Op, OpKind, Param, ParamInfo, Range, ReduceOp, Type, Value,
    WriteMode,
};
use crate::tiling::{DimTiling, Role, Tiling, Usage};
use crate::{DType, Literal, Location, Result, Target};
use std::collections::{HashMap, HashSet};

/// The most partial results that a sweep's workgroup holds at once while it merges them.
const MERGED_AT_ONCE: u64 = 1024;

pub(super) fn in_one_workgroup(plan: &Plan, tiling: &Tiling) -> Stage {
    let mut builder = Builder::new(plan, plan.kernel, None);
    builder.copy_prefix();
    plan.sweeps.iter().for_each(|sweep| builder.sweep(sweep));
    builder.last_writes(None);
    Stage { kernel: builder.finish(), tiling: Tiling { split: None, ..tiling.clone() }, part_of: None }
}

pub(super) fn in_parts(
    plan: &Plan,
    settings: &Settings,
    tiling: &Tiling,
    target: Target,
    count: u32,
) -> Result<Vec<Stage>> {
    let mut kernel = plan.kernel.clone();
    let parts = Parts::declare(&mut kernel, plan, count);
    let mut stages = Vec::new();
    for (number, sweep) in plan.sweeps.iter().enumerate() {
        let mut builder = Builder::new(plan, &kernel, Some(&parts));
        builder.kernel.grid.push(parts.own);
        builder.sweep(sweep);
        if number + 1 == plan.sweeps.len() && !plan.has_merge {
            let (own, zero) = (builder.own_part(), builder.constant(DType::I32, 0.0));
            let is_first = builder.map(MapOp::Eq, DType::Bool, &[own, zero]);
            builder.last_writes(Some(is_first));
        }
        let tiling = parts.added_to(tiling, &kernel);
        stages.push(Stage { kernel: builder.finish(), tiling, part_of: Some([plan.dim, parts.own]) });
    }
    if plan.has_merge {
        let mut builder = Builder::new(plan, &kernel, Some(&parts));
        builder.last_writes(None);
        let kernel = builder.finish();
        let tiling = merge_tiling(&kernel, &parts, settings, tiling, target)?;
        stages.push(Stage { kernel, tiling, part_of: None });
    }
    Ok(stages)
}

/// The merge has far less to do than the sweeps, and on other shapes, so its tiles are chosen afresh.
fn merge_tiling(kernel: &Kernel, parts: &Parts, settings: &Settings, main: &Tiling, target: Target) -> Result<Tiling> {
    let unsplit = vec![(kernel.dim_name(parts.all).to_owned(), 1)];
    let settings = Settings { waves: settings.waves.clone(), split: unsplit, ..Settings::default() };
    let lengths: Vec<_> = main.dims.iter().map(|cut| cut.size).chain([Some(parts.count); 2]).collect();
    let mut tiling = Tiling::choose(kernel, &settings, target, &lengths)?;
    let usage = Usage::of(kernel);
    for (dim, main) in (0..).map(Dim).zip(&main.dims).filter(|(dim, _)| !usage.has_tiles(*dim)) {
        // The constraints on waves are checked against every dim's tile, used or not.
        tiling.dims[dim.index()] = DimTiling { role: Role::Loop, ..*main };
    }
    Ok(tiling)
}

/// What a split adds to a kernel's signature.
struct Parts {
    count: u32,
    /// The axis of the grid that gives a workgroup its part.
    own: Dim,
    /// The dim along which the parts are merged.
    all: Dim,
    /// For the result of each reduction and running sum, the tensor with each part's totals.
    totals: HashMap<Value, Param>,
}

impl Parts {
    fn declare(kernel: &mut Kernel, plan: &Plan, count: u32) -> Self {
        let (order, signature) = (Usage::of(kernel).parallel_order(kernel), &mut kernel.signature);
        let [own, all] = ["part#0", "parts#0"].map(|name| {
            let dim = Dim(signature.dims.len() as u32);
            signature.dims.push(name.into());
            signature.equations.push((dim, Expr::int(count.into())));
            dim
        });
        let mut totals = HashMap::new();
        for total in plan.members().flat_map(|op| &op.results) {
            let ty = plan.kernel.ty(*total);
            let others = order.iter().rev().copied().filter(|dim| ty.dims.contains(dim) && *dim != plan.dim);
            signature.params.push(ParamInfo {
                name: format!("part{}", totals.len()),
                dtype: ty.dtype.summed_as(),
                axes: Some([all].into_iter().chain(others).collect()),
                output: false,
            });
            totals.insert(*total, Param(signature.params.len() as u32 - 1));
        }
        Self { count, own, all, totals }
    }

    /// The tiling of a sweep.
    fn added_to(&self, tiling: &Tiling, kernel: &Kernel) -> Tiling {
        let tile = |param: &Param| {
            let others = kernel.param(*param).axes.iter().flatten().skip(1);
            others.fold(1u64, |count, dim| count.saturating_mul(tiling.of(*dim).tile.into()))
        };
        let room = MERGED_AT_ONCE / self.totals.values().map(tile).max().unwrap_or(1);
        let (tile, size) = (self.count.next_power_of_two().min(1 << room.max(1).ilog2()), Some(self.count));
        let all = DimTiling { role: if tile >= self.count { Role::Whole } else { Role::Loop }, tile, size };
        Tiling {
            dims: [&tiling.dims[..], &[DimTiling { role: Role::Workgroup, tile: 1, size }, all]].concat(),
            grid: [&tiling.grid[..], &[self.own]].concat(),
            split: None,
            ..tiling.clone()
        }
    }
}

pub(super) struct Builder<'a> {
    plan: &'a Plan<'a>,
    parts: Option<&'a Parts>,
    /// The stage. Its table of types starts with that of the plan's kernel.
    kernel: Kernel,
    /// The operations of the body, and then those of the open loop.
    blocks: Vec<Vec<Op>>,
    /// The stage's value for each of the plan's kernel that it has. One with the dim is there only for one sweep.
    copies: HashMap<Value, Value>,
    /// The total that an unsplit sweep has left for each sum of exponentials.
    unshifted: HashMap<Value, Value>,
    location: Location,
}

/// A value that a sweep carries from tile to tile.
struct Carried<'a> {
    op: &'a Op,
    init: Value,
    arg: Value,
    next: Option<Value>,
}

impl<'a> Builder<'a> {
    fn new(plan: &'a Plan, declared: &Kernel, parts: Option<&'a Parts>) -> Self {
        let kernel = Kernel { body: Block::default(), ..declared.clone() };
        let (copies, unshifted) = Default::default();
        Self { plan, parts, location: kernel.location, kernel, blocks: vec![vec![]], copies, unshifted }
    }

    fn finish(mut self) -> Kernel {
        self.kernel.body.ops = self.blocks.swap_remove(0);
        debug_assert!(self.kernel.verify().is_ok(), "{:?}", self.kernel.verify());
        self.kernel
    }

    fn copy_prefix(&mut self) {
        let plan = self.plan;
        plan.kernel.body.ops[..plan.prefix].iter().filter(|op| !plan.is_along(op)).for_each(|op| self.copy(op));
    }

    /// The operations that `users` need and the stage lacks, in order. Those along the dim come second.
    fn slice(&self, users: &[&'a Op]) -> [Vec<&'a Op>; 2] {
        let mut needed: HashSet<_> = users.iter().flat_map(|op| self.plan.inputs(op)).collect();
        let mut slice = [vec![], vec![]];
        for op in self.plan.kernel.body.ops.iter().rev() {
            if op.results.iter().any(|result| needed.contains(result) && !self.copies.contains_key(result)) {
                needed.extend(if self.plan.is_reduction(op) { self.plan.late_inputs(op) } else { op.uses() });
                slice[usize::from(self.plan.is_along(op))].push(op);
            }
        }
        slice.iter_mut().for_each(|ops| ops.reverse());
        slice
    }

    /// Appends the operations that lack the dim. A reduction among them was begun by an earlier sweep.
    fn prepare(&mut self, ops: &[&'a Op]) {
        for op in ops {
            self.location = op.location;
            if self.plan.is_summing_loop(op) {
                for (result, init) in op.results.iter().zip(self.plan.late_inputs(op)) {
                    let partial = self.read_totals(*result);
                    let total = self.reduce(ReduceOp::Sum, partial, self.parts().all);
                    let init = self.map(MapOp::Cast, self.dtype(total), &[self.own(init)]);
                    let total = self.map(MapOp::Add, self.dtype(total), &[init, total]);
                    self.define_result(*result, total);
                }
            } else if self.plan.is_reduction(op) {
                let total = self.complete(op);
                self.define_result(op.results[0], total);
            } else {
                self.copy(op);
            }
        }
    }

    /// The result of a reduction, from what its sweep has left.
    fn complete(&mut self, op: &Op) -> Value {
        let Some(sum) = self.plan.exponentials(op) else {
            let partial = self.read_totals(op.results[0]);
            return self.reduce(combination(op), partial, self.parts().all);
        };
        let total = match self.parts {
            Some(parts) => {
                let partial = [op, sum.maximum].map(|op| self.read_totals(op.results[0]));
                self.merge_exponentials(sum, partial, parts.all)
            }
            None => self.unshifted[&op.results[0]],
        };
        self.finish_exponentials(sum, total)
    }

    fn last_writes(&mut self, only_if: Option<Value>) {
        let writes: Vec<_> = self.plan.last_writes.iter().map(|at| &self.plan.kernel.body.ops[*at]).collect();
        let [apart, _] = self.slice(&writes);
        self.prepare(&apart);
        for write in writes {
            let mut write = self.renamed(write);
            if let (OpKind::Write { access, .. }, Some(condition)) = (&mut write.kind, only_if) {
                let both = access.mask.map(|mask| self.map(MapOp::And, DType::Bool, &[mask, condition]));
                access.mask = both.or(only_if);
            }
            self.push(write);
        }
    }

    fn sweep(&mut self, places: &[usize]) {
        let plan = self.plan;
        let members = places.iter().map(|at| &plan.kernel.body.ops[*at]);
        let (loops, members): (Vec<_>, Vec<_>) = members.partition(|op| plan.is_summing_loop(op));
        loops.into_iter().for_each(|op| self.summing_loop(op));
        let (too_wide, members): (Vec<_>, Vec<_>) = members.into_iter().partition(|op| plan.is_too_wide(op));
        // These keep the loops that the tile stage gives them. They come first, as the sweep may overwrite their input.
        for op in too_wide {
            let [apart, along] = self.slice(&[op]);
            self.prepare(&apart);
            along.iter().for_each(|op| self.copy(op));
            let total = self.reduce_input(op);
            self.hand_on(op, total);
            self.forget(&along);
        }
        if !members.is_empty() {
            self.sweep_loop(&members);
        }
    }

    /// Runs this part's steps of a loop of the author's, from zero.
    fn summing_loop(&mut self, op: &'a Op) {
        let [apart, along] = self.slice(&[op]);
        self.prepare(&apart);
        along.iter().for_each(|op| self.copy(op));
        self.location = op.location;
        let mut own = self.renamed(op);
        let OpKind::Loop(l) = &mut own.kind else { unreachable!("it is a loop") };
        for init in &mut l.inits {
            let zero = self.constant(self.dtype(*init), 0.0);
            *init = self.emit(OpKind::Broadcast(zero), self.kernel.ty(*init).clone());
        }
        self.push(own);
        for result in &op.results {
            let total = self.map(MapOp::Cast, self.dtype(*result).summed_as(), &[self.own(*result)]);
            self.write_total(self.parts().totals[result], total);
        }
        self.forget(&[&along[..], &[op]].concat());
    }

    fn sweep_loop(&mut self, members: &[&'a Op]) {
        let (plan, [apart, along]) = (self.plan, self.slice(members));
        self.prepare(&apart);
        let running = along.iter().filter(|op| plan.is_running_sum(op)).map(|op| (*op, true));
        let totals = members.iter().filter(|op| !op.results.is_empty()).map(|op| (*op, false));
        let mut carried: Vec<_> = running.chain(totals).map(|(op, is_running)| self.carry(op, is_running)).collect();

        self.blocks.push(vec![]);
        let mut running = 0;
        for op in &along {
            if plan.is_running_sum(op) {
                self.running_sum(&mut carried[running]);
                running += 1;
            } else {
                self.copy(op);
            }
        }
        for at in running..carried.len() {
            let (earlier, later) = carried.split_at_mut(at);
            self.accumulate(&mut later[0], earlier);
        }
        members.iter().filter(|op| op.results.is_empty()).for_each(|write| self.copy(write));
        let ops = self.blocks.pop().expect("it was opened above");
        self.forget(&along);

        let counter = self.kernel.define(Type { dims: vec![], dtype: DType::I32 });
        let args = [counter].into_iter().chain(carried.iter().map(|value| value.arg)).collect();
        let body = Block { args, ops, yields: carried.iter().flat_map(|value| value.next).collect() };
        let inits: Vec<_> = carried.iter().map(|value| value.init).collect();
        let results: Vec<_> = inits.iter().map(|init| self.kernel.define(self.kernel.ty(*init).clone())).collect();
        let l = Loop { range: Range::Tiles { dim: plan.dim, visible: None }, inits, body, merge: None };
        self.push(Op { kind: OpKind::Loop(Box::new(l)), results: results.clone(), location: members[0].location });
        for (value, total) in carried.iter().zip(results).skip(running) {
            self.hand_on(value.op, total);
        }
    }

    /// Declares the totals of `op`. Those that a running sum goes on from start with the totals of the earlier parts.
    fn carry(&mut self, op: &'a Op, is_running: bool) -> Carried<'a> {
        self.location = op.location;
        let Type { mut dims, dtype } = self.kernel.ty(op.results[0]).clone();
        dims.retain(|dim| *dim != self.plan.dim);
        let ty = Type { dims, dtype: dtype.summed_as() };
        let identity = self.constant(dtype, combination(op).identity());
        let identity = self.map(MapOp::Cast, ty.dtype, &[identity]);
        let init = match self.parts.filter(|_| is_running) {
            Some(parts) => {
                let (partial, number, own) = (self.read_totals(op.results[0]), self.index(parts.all), self.own_part());
                let is_earlier = self.map(MapOp::Lt, DType::Bool, &[number, own]);
                let earlier = self.map(MapOp::Select, ty.dtype, &[is_earlier, partial, identity]);
                self.reduce(ReduceOp::Sum, earlier, parts.all)
            }
            None => self.emit(OpKind::Broadcast(identity), ty.clone()),
        };
        Carried { op, init, arg: self.kernel.define(ty), next: None }
    }

    /// Adds one tile to `total`. The `earlier` totals of the sweep have had theirs.
    fn accumulate(&mut self, total: &mut Carried, earlier: &[Carried]) {
        if let Some(sum) = self.plan.exponentials(total.op) {
            let maximum = earlier.iter().find(|it| std::ptr::eq(it.op, sum.maximum)).expect("it has the same input");
            self.location = total.op.location;
            total.next = maximum.next.map(|next| self.add_exponentials(sum, total.arg, [maximum.arg, next]));
            return;
        }
        let of_tile = self.reduce_input(total.op);
        total.next = Some(self.map(combination(total.op).into(), self.kernel.ty(of_tile).dtype, &[total.arg, of_tile]));
    }

    fn running_sum(&mut self, before: &mut Carried) {
        let input = self.wide_input(before.op);
        let ty = self.kernel.ty(input).clone();
        let of_tile = self.emit(OpKind::Cumsum { input, dim: self.plan.dim }, ty.clone());
        let sums = self.map(MapOp::Add, ty.dtype, &[of_tile, before.arg]);
        self.define_result(before.op.results[0], sums);
        self.accumulate(before, &[]);
    }

    /// The operand of a reduction or a running sum, in the type that it is combined in.
    fn wide_input(&mut self, op: &Op) -> Value {
        self.location = op.location;
        let input = self.copies[&op.kind.operands()[0]];
        self.map(MapOp::Cast, self.kernel.ty(input).dtype.summed_as(), &[input])
    }

    fn reduce_input(&mut self, op: &Op) -> Value {
        let input = self.wide_input(op);
        self.reduce(combination(op), input, self.plan.dim)
    }

    /// Makes `wide`, in its own type, the stage's `result`.
    fn define_result(&mut self, result: Value, wide: Value) {
        let own = self.map(MapOp::Cast, self.dtype(result), &[wide]);
        self.stand_for(result, own);
    }

    /// Leaves this workgroup's `total` of `op` where the later sweeps find it.
    fn hand_on(&mut self, op: &Op, total: Value) {
        self.location = op.location;
        let Some(parts) = self.parts else {
            return match self.plan.exponentials(op) {
                Some(_) => drop(self.unshifted.insert(op.results[0], total)),
                None => self.define_result(op.results[0], total),
            };
        };
        self.write_total(parts.totals[&op.results[0]], total);
    }

    fn write_total(&mut self, param: Param, total: Value) {
        let own = self.own_part();
        self.kernel.signature.params[param.index()].output = true;
        let access = self.access(param, own);
        let kind =
            OpKind::Write { access, value: total, mode: WriteMode::Store, each: vec![], atomic: Default::default() };
        self.push(Op { kind, results: vec![], location: self.location });
    }

    /// Every part's totals for `result`.
    fn read_totals(&mut self, result: Value) -> Value {
        let (param, part) = (self.parts().totals[&result], self.index(self.parts().all));
        let (access, dtype) = (self.access(param, part), self.kernel.param(param).dtype);
        let dims = self.dims_of(&access.indices);
        self.emit(OpKind::Read { access, fill: Literal { dtype, bits: 0 } }, Type { dims, dtype })
    }

    fn access(&mut self, totals: Param, part: Value) -> Access {
        let others = self.kernel.param(totals).axes.clone().into_iter().flatten().skip(1);
        let indices = [part].into_iter().chain(others.map(|dim| self.index(dim))).collect();
        Access { param: totals, indices, mask: None, elements_per_thread: None }
    }

    fn parts(&self) -> &'a Parts {
        self.parts.expect("only a split kernel has several stages")
    }

    pub(super) fn dim(&self) -> Dim {
        self.plan.dim
    }

    pub(super) fn length(&mut self) -> Value {
        self.emit(OpKind::Len(self.plan.dim), Type { dims: vec![], dtype: DType::I32 })
    }

    /// The stage's copy of a value of the plan's kernel.
    pub(super) fn own(&self, value: Value) -> Value {
        self.copies[&value]
    }

    pub(super) fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).dtype
    }

    fn own_part(&mut self) -> Value {
        self.emit(OpKind::TileStart(self.parts().own), Type { dims: vec![], dtype: DType::I32 })
    }

    fn copy(&mut self, op: &Op) {
        let copy = self.renamed(op);
        self.push(copy);
    }

    /// `op` on the stage's values, with new ones for all that it defines.
    fn renamed(&mut self, op: &Op) -> Op {
        let mut defined = Vec::<Value>::new();
        op.walk(&mut |op| {
            defined.extend(op.results.iter().chain(op.kind.blocks().iter().flat_map(|block| &block.args)))
        });
        for old in defined {
            let new = self.kernel.define(self.kernel.ty(old).clone());
            self.stand_for(old, new);
        }
        let mut block = Block { ops: vec![op.clone()], ..Block::default() };
        block.rename(&mut |value| self.copies[&value]);
        block.ops.remove(0)
    }

    fn stand_for(&mut self, old: Value, new: Value) {
        self.copies.insert(old, new);
        let names = self.kernel.names.iter_mut().filter(|name| name.values.contains(&old));
        names.for_each(|name| name.values.push(new));
    }

    fn forget(&mut self, ops: &[&Op]) {
        for result in ops.iter().flat_map(|op| &op.results) {
            self.copies.remove(result);
        }
    }

    fn push(&mut self, op: Op) {
        self.blocks.last_mut().expect("the body stays open").push(op);
    }

    fn emit(&mut self, kind: OpKind, ty: Type) -> Value {
        let result = self.kernel.define(ty);
        self.push(Op { kind, results: vec![result], location: self.location });
        result
    }

    fn dims_of(&self, values: &[Value]) -> Vec<Dim> {
        let mut dims: Vec<_> = values.iter().flat_map(|value| &self.kernel.ty(*value).dims).copied().collect();
        dims.sort();
        dims.dedup();
        dims
    }

    pub(super) fn constant(&mut self, dtype: DType, number: f64) -> Value {
        self.emit(OpKind::Const(Literal::from_f64(dtype, number)), Type { dims: vec![], dtype })
    }

    fn index(&mut self, dim: Dim) -> Value {
        self.emit(OpKind::Index(dim), Type { dims: vec![dim], dtype: DType::I32 })
    }

    pub(super) fn map(&mut self, function: MapOp, dtype: DType, operands: &[Value]) -> Value {
        if function == MapOp::Cast && self.kernel.ty(operands[0]).dtype == dtype {
            return operands[0];
        }
        self.emit(OpKind::Map(function, operands.to_vec()), Type { dims: self.dims_of(operands), dtype })
    }

    pub(super) fn reduce(&mut self, op: ReduceOp, input: Value, dim: Dim) -> Value {
        let mut ty = self.kernel.ty(input).clone();
        ty.dims.retain(|other| *other != dim);
        self.emit(OpKind::Reduce { op, input, dim }, ty)
    }
}

/// How a reduction or a running sum combines its elements.
fn combination(op: &Op) -> ReduceOp {
    if let OpKind::Reduce { op, .. } = op.kind { op } else { ReduceOp::Sum }
}
