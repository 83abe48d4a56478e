//! Keeps in memory the values that cannot be computed again where they are used, because they come from an output.
//!
//! That happens across a barrier of the grid, where one dispatch ends and the next begins:
//!
//! ```text
//! let old = read(x.view((T,), (index(T) + 1,)));        dispatch 0:  kept0[workgroup] = load x[t + 1]
//! write(old * read(w), x);                              dispatch 1:  x[t] = load kept0[workgroup] * load w[t]
//! ```
//!
//! It also happens within a workgroup, when a deferred read is overwritten before its use. Each tile then has a slot.

use super::Tiler;
use super::grid::{ceil_div, product};
use super::slots::Temporary;
use crate::Request;
use crate::program::{Dim, Value};
use std::collections::HashSet;
use std::ops::Range;
use wave_core::Result;
use wave_core::ir::{self, Expr, MapOp, OpKind};

/// What each dispatch runs, and what is kept.
pub(super) struct Plan {
    pub passages: Vec<Passage>,
    pub kept: Vec<ir::Value>,
}

/// The operations of the kernel's body between two barriers.
pub(super) struct Passage {
    pub own: Range<usize>,
    /// For each operation up to the last of those, what the passage does about it.
    needs: Vec<Need>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    Run,
    /// It takes the results from memory.
    Load,
}

/// A kept value.
#[derive(Clone)]
pub(super) struct Stored {
    buffer: Temporary,
    /// The dims along which it has a slot for each tile.
    spanned: Vec<Dim>,
}

impl Plan {
    pub fn new(request: &Request) -> Self {
        let mut plan = Self { passages: vec![], kept: vec![] };
        for own in request.tiling.passages(request.kernel).into_iter().rev() {
            let needs = plan.needs(request.kernel, &own);
            plan.passages.insert(0, Passage { own, needs });
        }
        plan
    }

    pub fn keep(&mut self, values: impl IntoIterator<Item = ir::Value>) {
        self.kept.extend(values);
        self.kept.sort();
        self.kept.dedup();
    }

    /// Also keeps what the passage over `own` needs from earlier ones.
    fn needs(&mut self, kernel: &ir::Kernel, own: &Range<usize>) -> Vec<Need> {
        let results = kernel.body.ops[own.clone()].iter().flat_map(|op| &op.results);
        let mut used: HashSet<_> = results.copied().filter(|result| self.kept.contains(result)).collect();
        let mut needs = vec![Need::Nothing; own.end];
        for (at, op) in kernel.body.ops[..own.end].iter().enumerate().rev() {
            let writes = op.contains(|kind| matches!(kind, OpKind::Write { .. }));
            let prints = op.contains(|kind| matches!(kind, OpKind::Print { .. }));
            let reads =
                op.contains(|kind| matches!(kind, OpKind::Read { access, .. } if kernel.param(access.param).output));
            let limits = matches!(op.kind, OpKind::Limit { .. } | OpKind::Segment { .. });
            let is_used = op.results.iter().any(|result| used.contains(result));
            if is_used && at < own.start && (reads || writes) {
                needs[at] = Need::Load;
                self.keep(op.results.iter().copied());
            } else if is_used || limits || (writes || prints) && at >= own.start {
                needs[at] = Need::Run;
                used.extend(op.uses());
            }
        }
        needs
    }
}

impl<'a> Tiler<'a, '_> {
    /// Tiles what this passage needs of the operations at these places in the kernel's body.
    pub(super) fn statements(&mut self, places: Range<usize>) -> Result<()> {
        for at in places {
            let op = &self.kernel.body.ops[at];
            match self.passage.needs[at] {
                Need::Nothing => {}
                Need::Run => self.statement(op)?,
                Need::Load => {
                    for value in &op.results {
                        let stored = self.declare_kept(*value, false).expect("the plan keeps what a passage loads");
                        if stored.spanned.is_empty() {
                            let tile = self.load_kept(&stored)?;
                            self.values.insert(*value, tile);
                        } else {
                            self.stored.insert(*value, stored);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Stores those results of `op` that are kept. Where one spans several tiles, its uses then load it.
    pub(super) fn store_kept(&mut self, op: &ir::Op) -> Result<()> {
        for value in &op.results {
            let Some(stored) = self.declare_kept(*value, true) else { continue };
            self.stored.remove(value);
            let outer = std::mem::replace(&mut self.b.location, op.location);
            self.across(&stored.spanned, &[], &mut |tiler, _| {
                let (tile, place) = (tiler.get(*value)?, tiler.place(&stored));
                tiler.store_tile(&stored.buffer, place, tile);
                Ok(vec![])
            })?;
            self.b.location = outer;
            self.stored.extend((!stored.spanned.is_empty()).then_some((*value, stored)));
        }
        Ok(())
    }

    /// The present tile of a kept value.
    pub(super) fn load_kept(&mut self, stored: &Stored) -> Result<Value> {
        self.check_open(&stored.spanned)?;
        let place = self.place(stored);
        Ok(self.load_tile(&stored.buffer, place))
    }

    fn declare_kept(&mut self, value: ir::Value, written: bool) -> Option<Stored> {
        let (number, ty) = (self.kept.binary_search(&value).ok()?, self.kernel.ty(value));
        let (spanned, shape) = (self.closed(&ty.dims), self.shape(&ty.dims));
        let (workgroups, slots) = (self.position.clone()?.1, product(spanned.iter().map(|dim| self.slots(*dim))));
        let buffer =
            self.temporary(number, format!("kept{number}"), (&shape, ty.dtype), [&workgroups, &slots], written);
        Some(Stored { buffer, spanned })
    }

    fn slots(&self, dim: Dim) -> Expr {
        ceil_div(self.len_expr(dim), self.extent(dim)).with(MapOp::Max, Expr::int(1))
    }

    /// The workgroup's position, and the slot of the present tile.
    fn place(&mut self, stored: &Stored) -> [Value; 2] {
        let mut slot = self.b.int(0);
        for &dim in &stored.spanned {
            let (count, start, size) = (self.b.count(self.slots(dim)), self.start(dim), self.b.int(self.extent(dim)));
            let (before, number) = (self.b.mul(slot, count), self.b.div(start, size));
            slot = self.b.add(before, number);
        }
        [self.position.as_ref().expect("the body has begun").0, slot]
    }
}
