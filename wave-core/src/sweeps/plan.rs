//! Finds whether a kernel can be gathered into sweeps along a dim, and in which sweep each operation runs.

use super::exponentials::Exponentials;
use crate::Location;
use crate::ir::{Access, Atomic, Dim, Kernel, Op, OpKind, Range, Value, WriteMode};
use crate::tiling::{Product, Role, Tiling};
use std::collections::HashMap;

/// Why the work along a dim cannot be gathered or split.
#[derive(Clone, Copy, Debug)]
pub struct Obstacle {
    /// A clause that follows "because".
    pub why: &'static str,
    /// The operation that stands in the way.
    pub location: Location,
}

pub(crate) struct Plan<'k> {
    pub kernel: &'k Kernel,
    pub dim: Dim,
    /// The body's operations up to its last limit, which come before all else.
    pub(super) prefix: usize,
    /// What each sweep is for, as places in the body: reductions, writes, and the running sums whose totals later parts need.
    pub(super) sweeps: Vec<Vec<usize>>,
    /// The writes that lack the dim. They come last.
    pub(super) last_writes: Vec<usize>,
    /// Whether those must wait for the end of the last sweep.
    pub has_merge: bool,
    looped: Vec<Dim>,
    /// The sums that share the sweep of a maximum, by their results.
    exponentials: HashMap<Value, Exponentials<'k>>,
}

impl<'k> Plan<'k> {
    pub fn of(kernel: &'k Kernel, tiling: &Tiling, dim: Dim, is_split: bool) -> Result<Self, Obstacle> {
        let ops = &kernel.body.ops;
        let limits = |op: &Op| matches!(op.kind, OpKind::Limit { .. } | OpKind::Segment { .. });
        let mut plan = Self {
            kernel,
            dim,
            prefix: ops.iter().rposition(limits).map_or(0, |at| at + 1),
            sweeps: vec![],
            last_writes: vec![],
            has_merge: false,
            looped: (0..tiling.dims.len() as u32).map(Dim).filter(|dim| tiling.of(*dim).role == Role::Loop).collect(),
            exponentials: HashMap::new(),
        };
        let refuse = |why| Err(Obstacle { why, location: kernel.location });
        if !plan.looped.contains(&dim) || !tiling.barriers.is_empty() {
            return refuse(if plan.looped.contains(&dim) {
                "workgroups wait for each other"
            } else {
                "it has no loop"
            });
        }
        if is_split && !kernel.grid.is_empty() {
            return refuse("the kernel has a grid of its own");
        }
        for (at, statement) in ops.iter().enumerate() {
            let (mut obstacle, is_own_sweep) = (None, is_split && plan.is_summing_loop(statement));
            statement.walk(&mut |op| {
                let is_nested = !std::ptr::eq(op, statement);
                let why = if is_own_sweep { hinders_own_sweep(op) } else { plan.hinders(op, is_nested, at) };
                let why = why.or_else(|| hinders_parts(kernel, op).filter(|_| is_split));
                obstacle = obstacle.or(why.map(|why| Obstacle { why, location: op.location }));
            });
            obstacle.map_or(Ok(()), Err)?;
        }
        plan.check_outputs()?;
        for (at, op) in ops.iter().enumerate() {
            let sum = Exponentials::find(kernel, at, dim).filter(|_| !plan.is_too_wide(op));
            plan.exponentials.extend(sum.map(|sum| (op.results[0], sum)));
        }
        plan.deal_out(is_split);
        if plan.sweeps.is_empty() { refuse("nothing is reduced along it") } else { Ok(plan) }
    }

    /// The number of passes over the dim.
    pub fn passes(&self) -> usize {
        self.sweeps.len()
    }

    /// The operations of all sweeps.
    pub fn members(&self) -> impl Iterator<Item = &'k Op> {
        self.sweeps.iter().flatten().map(|at| &self.kernel.body.ops[*at])
    }

    pub(super) fn exponentials(&self, op: &Op) -> Option<Exponentials<'k>> {
        self.exponentials.get(op.results.first()?).copied()
    }

    /// The values that `op` needs in its sweep.
    pub(super) fn inputs(&self, op: &Op) -> Vec<Value> {
        self.exponentials(op).map_or_else(|| op.uses(), |sum| vec![sum.x])
    }

    /// The values that the reduction `op` needs only after its sweep.
    pub(super) fn late_inputs(&self, op: &Op) -> Vec<Value> {
        match &op.kind {
            OpKind::Loop(l) => l.inits.clone(),
            _ => self.exponentials(op).map_or(vec![], |sum| vec![sum.maximum.results[0], sum.shift]),
        }
    }

    pub(super) fn has_running_sum(&self) -> bool {
        self.kernel.body.ops.iter().any(|op| self.is_running_sum(op))
    }

    pub(super) fn shares_a_sweep(&self) -> bool {
        let in_loop = |at: &&usize| !self.is_too_wide(&self.kernel.body.ops[**at]);
        self.sweeps.iter().any(|sweep| sweep.iter().filter(in_loop).count() > 1)
    }

    pub(super) fn is_reduction(&self, op: &Op) -> bool {
        matches!(op.kind, OpKind::Reduce { dim, .. } if dim == self.dim) || self.is_summing_loop(op)
    }

    /// Whether `op` is a loop of the author's over the dim that only adds, and whose sums each fit one tile.
    pub(super) fn is_summing_loop(&self, op: &Op) -> bool {
        let OpKind::Loop(l) = &op.kind else { return false };
        let mut carried = l.inits.iter().flat_map(|init| &self.kernel.ty(*init).dims);
        matches!(l.range, Range::Tiles { dim, .. } if dim == self.dim)
            && l.merge.is_none()
            && carried.all(|dim| !self.looped.contains(dim))
            && l.only_accumulates()
    }

    pub(super) fn is_running_sum(&self, op: &Op) -> bool {
        matches!(op.kind, OpKind::Cumsum { dim, .. } if dim == self.dim)
    }

    /// Whether `op` gives or writes something that has the dim.
    pub(super) fn is_along(&self, op: &Op) -> bool {
        let values = if op.results.is_empty() { op.kind.operands() } else { op.results.clone() };
        values.iter().any(|value| self.has_dim(*value))
    }

    /// Whether the totals of `op` span the tiles of another dim, so that no loop can carry them.
    pub(super) fn is_too_wide(&self, op: &Op) -> bool {
        let mut dims = op.results.iter().flat_map(|result| &self.kernel.ty(*result).dims);
        (self.is_reduction(op) || self.is_running_sum(op))
            && dims.any(|dim| *dim != self.dim && self.looped.contains(dim))
    }

    fn has_dim(&self, value: Value) -> bool {
        self.kernel.ty(value).dims.contains(&self.dim)
    }

    /// Why `op`, which is or is nested in the body's operation `at`, would not mean the same in a sweep.
    fn hinders(&self, op: &Op, is_nested: bool, at: usize) -> Option<&'static str> {
        let dims = |value: Value| &self.kernel.ty(value).dims;
        let crosses = self.is_reduction(op) || self.is_running_sum(op);
        let touches = op.uses().iter().chain(&op.results).any(|value| self.has_dim(*value));
        Some(match &op.kind {
            OpKind::Write { .. } | OpKind::Limit { .. } | OpKind::Segment { .. } if is_nested => {
                "a loop or `if` writes, or limits a dim"
            }
            OpKind::Print { .. } if is_nested || at < self.prefix => "it prints",
            OpKind::Write { atomic, .. } if op.fetches() || *atomic != Atomic::default() => {
                "an atomic gives old values, or has an order"
            }
            OpKind::Loop(l) if l.range.dim() == Some(self.dim) => "a loop steps over it",
            OpKind::TileStart(dim) | OpKind::TileLen(dim) if *dim == self.dim => "the kernel looks at its tiles",
            OpKind::Uniform(_) if touches => "a scalar is taken from its tiles",
            OpKind::Mma { a, b, acc, .. }
                if Product::new(dims(*a), dims(*b), dims(*acc)).contracted.contains(&self.dim) =>
            {
                "an `mma` sums over it"
            }
            _ if is_nested => return crosses.then_some("it is reduced inside a loop or `if`"),
            OpKind::Index(_) | OpKind::Read { .. } | OpKind::Map(..) | OpKind::Broadcast(_) => return None,
            kind if at < self.prefix && (touches || matches!(kind, OpKind::Write { .. })) => {
                "a dim is limited after the work has begun"
            }
            _ if self.is_too_wide(op) && self.has_running_sum() => "a running sum spans the tiles of two dims",
            _ if self.is_along(op) && !op.results.iter().all(|result| self.has_dim(*result)) => {
                "a loop or `if` carries all of it"
            }
            _ => return None,
        })
    }

    /// Sweeps change the order of the accesses. That is harmless where they commute, or update each element in place.
    fn check_outputs(&self) -> Result<(), Obstacle> {
        let (mut indices, mut accesses) = (HashMap::new(), Vec::<(&Access, Option<WriteMode>, Location)>::new());
        self.kernel.body.walk(&mut |op| match &op.kind {
            OpKind::Index(dim) => drop(indices.insert(op.results[0], *dim)),
            OpKind::Read { access, .. } if self.kernel.param(access.param).output => {
                accesses.push((access, None, op.location))
            }
            OpKind::Write { access, mode, .. } => accesses.push((access, Some(*mode), op.location)),
            _ => {}
        });
        let axes = |access: &Access| access.indices.iter().map(|index| indices.get(index)).collect::<Option<Vec<_>>>();
        for (i, &(second, mode, location)) in accesses.iter().enumerate() {
            let is_harmless = |&(first, first_mode, _): &(&Access, Option<WriteMode>, Location)| match first_mode {
                _ if first.param != second.param => true,
                None => mode.is_none() || axes(first).is_some() && axes(first) == axes(second),
                Some(first_mode) => Some(first_mode) == mode && first_mode.function().is_some(),
            };
            if !accesses[..i].iter().all(is_harmless) {
                return Err(Obstacle { why: "the order of the accesses to an output matters", location });
            }
        }
        Ok(())
    }

    /// Puts each operation in the first sweep that can have it, and an update in place after every read.
    fn deal_out(&mut self, is_split: bool) {
        let kernel = self.kernel;
        // For each value, the number of sweeps that it waits for.
        let mut waits = vec![0; kernel.values.len()];
        let (mut in_place, mut last_wait) = (Vec::new(), 0);
        let is_read = |param| {
            let reads = |kind: &OpKind| matches!(kind, OpKind::Read { access, .. } if access.param == param);
            kernel.body.ops.iter().any(|op| op.contains(reads))
        };
        for (at, op) in kernel.body.ops.iter().enumerate() {
            let longest = |values: Vec<Value>| values.iter().map(|value| waits[value.index()]).max().unwrap_or(0);
            let (wait, late_wait) = (longest(self.inputs(op)), longest(self.late_inputs(op)));
            let is_total = self.is_reduction(op) || is_split && self.is_running_sum(op);
            op.results.iter().for_each(|result| waits[result.index()] = late_wait.max(wait + usize::from(is_total)));
            match &op.kind {
                OpKind::Write { access, .. } if !self.is_along(op) => {
                    self.last_writes.push(at);
                    last_wait = if is_read(access.param) { usize::MAX } else { last_wait.max(wait) };
                }
                OpKind::Write { access, .. } if is_read(access.param) => in_place.push((at, wait)),
                OpKind::Print { .. } if !self.is_along(op) => self.last_writes.push(at),
                OpKind::Write { .. } | OpKind::Print { .. } => self.add(at, wait),
                _ if is_total => self.add(at, wait),
                _ => {}
            }
        }
        let last = in_place.iter().map(|(_, wait)| *wait).fold(self.sweeps.len().saturating_sub(1), usize::max);
        in_place.into_iter().for_each(|(at, _)| self.add(at, last));
        self.has_merge = !self.last_writes.is_empty() && last_wait >= self.sweeps.len();
    }

    fn add(&mut self, at: usize, sweep: usize) {
        self.sweeps.resize(self.sweeps.len().max(sweep + 1), vec![]);
        self.sweeps[sweep].push(at);
    }
}

/// Why `op`, in a loop of the author's, keeps that from being a sweep.
fn hinders_own_sweep(op: &Op) -> Option<&'static str> {
    matches!(op.kind, OpKind::Write { .. }).then_some("a loop or `if` writes")
}

/// Why `op` keeps a kernel from being split. A total would differ between workgroups in a way that its type does not show.
fn hinders_parts(kernel: &Kernel, op: &Op) -> Option<&'static str> {
    match op.kind {
        OpKind::Limit { .. } | OpKind::Segment { .. } => Some("a dim is limited or cut into segments"),
        OpKind::Print { .. } => Some("it prints"),
        OpKind::Uniform(tile) if !kernel.ty(tile).dims.is_empty() => Some("a scalar is taken from a tile"),
        OpKind::TileSize(_) | OpKind::TileStart(_) | OpKind::TileLen(_) => Some("the kernel looks at its tiles"),
        _ => None,
    }
}
