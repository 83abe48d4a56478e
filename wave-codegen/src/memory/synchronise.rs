//! Derives every barrier from the accesses: one goes between two that touch the same memory, unless both only read.
//!
//! That covers a write after a read around a loop's back edge, buffers that share bytes, and a tensor that the
//! workgroup both writes and reads.
//!
//! ```text
//! loop:                       loop:
//!                               Barrier        the step before may still be reading the slot
//!   StoreShared x, slot         StoreShared x, slot
//!                               Barrier        other waves read what this one wrote
//!   Product slot, ..            Product slot, ..
//! ```

use crate::program::{Block, BufferId, Dim, Kind, Op, Program, TensorId, Value};
use std::collections::{BTreeSet, HashMap};
use wave_core::Result;
use wave_core::ir::WriteMode;

/// Of a kernel's argument.
const MOST_AXES: usize = 8;

pub(crate) fn synchronise(program: &mut Program) -> Result<()> {
    let mut body = std::mem::take(&mut program.body);
    let mut ages = HashMap::new();
    body.walk(&mut |op| {
        if let Kind::Slot(age) = op.kind {
            ages.insert(op.result(), age);
        }
    });
    Synchroniser { program, ages }.block(&mut body, &mut Pending::new());
    program.body = body;
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Touch {
    /// With the slot, counted from that of the present step, if that is known.
    Shared {
        buffer: BufferId,
        age: Option<u32>,
        writes: bool,
    },
    Global {
        tensor: TensorId,
        how: Update,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Update {
    Read,
    /// A store whose tiles are aligned, so that running it again gives each element to the same thread. It is
    /// told from others by the value that it stores, and by the dim along each axis.
    Tiled(Value, [Option<Dim>; MOST_AXES]),
    Store,
    /// One that commutes with itself.
    Atomic(WriteMode),
}

/// What has been touched since the last barrier.
type Pending = BTreeSet<Touch>;

struct Synchroniser<'a> {
    program: &'a Program,
    ages: HashMap<Value, Option<u32>>,
}

impl Synchroniser<'_> {
    fn touches(&self, op: &Op) -> Vec<Touch> {
        let writes = op.kind.writes_shared();
        let slots = op.operands.iter().filter_map(|slot| Some((self.program.buffer(*slot)?, *self.ages.get(slot)?)));
        let global = match &op.kind {
            Kind::Load(access) if self.program.tensors[access.tensor].written => Some((access.tensor, Update::Read)),
            Kind::Atomic(access, ..) | Kind::Store(access, WriteMode::Exchange) => Some((access.tensor, Update::Store)),
            Kind::Store(access, WriteMode::Store) => {
                let aligned = access.axes.iter().zip(&op.operands).all(|(dim, start)| {
                    let multiple = self.program.values[start.index()].known.multiple();
                    self.program.shape(*start).is_empty()
                        && dim.is_none_or(|dim| multiple.is_multiple_of(self.program.extent(dim)))
                });
                let axes = std::array::from_fn(|axis| access.axes.get(axis).copied().flatten());
                let tiled = Update::Tiled(op.operands[op.operands.len() - 1], axes);
                Some((access.tensor, if aligned { tiled } else { Update::Store }))
            }
            Kind::Store(access, mode) => Some((access.tensor, Update::Atomic(*mode))),
            _ => None,
        };
        let shared = slots.map(|(buffer, age)| Touch::Shared { buffer, age, writes });
        shared.chain(global.map(|(tensor, how)| Touch::Global { tensor, how })).collect()
    }

    fn conflict(&self, a: Touch, b: Touch) -> bool {
        match (a, b) {
            (
                Touch::Shared { buffer: x, age: x_age, writes: x_writes },
                Touch::Shared { buffer: y, age: y_age, writes: y_writes },
            ) => {
                let [first, second] = [x, y].map(|buffer| &self.program.buffers[buffer]);
                let overlap =
                    first.offset < second.offset + second.bytes() && second.offset < first.offset + first.bytes();
                let other_slots = x == y && x_age.zip(y_age).is_some_and(|(x, y)| x != y);
                (x_writes || y_writes) && overlap && !other_slots
            }
            (Touch::Global { tensor: x, how }, Touch::Global { tensor: y, how: other }) => {
                x == y && (how != other || how == Update::Store)
            }
            _ => false,
        }
    }

    /// The barrier that must come between `pending` and `touches`, if any.
    fn barrier_between(&self, pending: &Pending, touches: &[Touch]) -> Option<Kind> {
        let conflicting =
            || touches.iter().filter(|touch| pending.iter().any(|earlier| self.conflict(*earlier, **touch)));
        conflicting()
            .next()
            .map(|_| Kind::Barrier { global: conflicting().any(|touch| matches!(touch, Touch::Global { .. })) })
    }

    /// Adds the barriers that `block` needs after `pending`, leaves in that what is pending at its end, and counts them.
    fn block(&self, block: &mut Block, pending: &mut Pending) -> usize {
        let mut added = 0;
        for mut op in std::mem::take(&mut block.ops) {
            let touches = self.touches(&op);
            let barrier = match op.kind {
                Kind::Loop => {
                    added += self.settle_loop(&mut op.blocks[0]);
                    *pending = self.after(pending, |_, _| None);
                    let needed = self.block(&mut op.blocks[0].clone(), &mut pending.clone()) > 0;
                    needed.then(|| Kind::Barrier {
                        global: pending.iter().any(|touch| matches!(touch, Touch::Global { .. })),
                    })
                }
                // A copy writes at some time between its start, where it is checked, and its wait, where it is noted.
                Kind::CopyWait(_) => None,
                _ => self.barrier_between(pending, &touches),
            };
            for kind in barrier.iter().chain([&op.kind]) {
                if let Kind::Barrier { global } = *kind {
                    pending.retain(|touch| !global && matches!(touch, Touch::Global { .. }));
                }
            }
            added += usize::from(barrier.is_some());
            if let Some(kind) = barrier {
                let place = self.place_for_barrier(&block.ops);
                block.ops.insert(place, Op::new(kind, vec![], vec![], vec![], op.location));
            }
            pending.extend(touches.into_iter().filter(|_| !matches!(op.kind, Kind::CopyAsync(..))));

            let before = pending.clone();
            if op.kind == Kind::If {
                pending.clear();
            }
            for inner in &mut op.blocks {
                let mut inside = before.clone();
                added += self.block(inner, &mut inside);
                pending.extend(if op.kind == Kind::Loop { self.after(&inside, |_, _| None) } else { inside });
            }
            block.ops.push(op);
        }
        added
    }

    /// The end of `ops`, or before the turn that they have just taken: the warpgroups that wait for theirs would never come.
    fn place_for_barrier(&self, ops: &[Op]) -> usize {
        let is_passed = |op: &&Op| op.blocks.is_empty() && op.kind != Kind::TurnPass && self.touches(op).is_empty();
        let turn = ops.iter().rev().take_while(is_passed).position(|op| op.kind == Kind::TurnWait);
        ops.len() - turn.map_or(0, |behind| behind + 1)
    }

    /// Adds the barriers that a loop's steps need among themselves, and counts them.
    fn settle_loop(&self, body: &mut Block) -> usize {
        let (mut entry, mut added) = (Pending::new(), 0);
        loop {
            let (mut exit, known) = (entry.clone(), entry.len());
            added += self.block(body, &mut exit);
            entry.extend(self.after(&exit, |age, slots| Some((age + slots - 1) % slots)));
            if entry.len() == known {
                return added;
            }
        }
    }

    /// `pending` with each known slot renumbered, from its number and its buffer's count of slots.
    fn after(&self, pending: &Pending, renumber: impl Fn(u32, u32) -> Option<u32>) -> Pending {
        let aged = pending.iter().map(|touch| match *touch {
            Touch::Shared { buffer, age: Some(age), writes } => {
                Touch::Shared { buffer, age: renumber(age, self.program.buffers[buffer].slots), writes }
            }
            touch => touch,
        });
        aged.collect()
    }
}
