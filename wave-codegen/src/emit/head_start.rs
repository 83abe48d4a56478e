//! Reads the first fragments of a step's first product at the end of the step before, under its last MFMAs.
//!
//! ```text
//! loop:                              first = read
//!   first = read    all waves wait   loop, first:
//!   mfma first ..                      mfma first ..
//!   barrier; store; barrier            barrier; store; barrier
//!   mfma ..                            mfma ..; first = read
//! ```
//!
//! No barrier lies between the two places, so the same data is there.

use super::Emitter;
use super::code::V;
use super::product::Fragments;
use crate::program::{Kind, Loop, Op, Value};

impl<'c, 'p> Emitter<'c, 'p> {
    /// The product of `loop_` whose first fragments can be read a step early.
    pub(super) fn product_with_head_start(&self, loop_: Loop<'p>) -> Option<&'p Op> {
        let ops = &loop_.body().ops;
        let stands_between = |op: &Op| {
            !op.blocks.is_empty() || matches!(op.kind, Kind::Barrier { .. } | Kind::CopyWait(_) | Kind::Product(_))
        };
        let at = ops.iter().position(stands_between).filter(|_| self.program.has_head_start)?;
        let product = Some(&ops[at]).filter(|op| op.wave_instruction().is_some())?;
        let buffers: Vec<_> = product.operands.iter().filter_map(|input| self.program.buffer(*input)).collect();
        let is_stored =
            |op: &Op| op.operands.iter().filter_map(|it| self.program.buffer(*it)).any(|it| buffers.contains(&it));
        let definitions = loop_.body().definitions();
        let is_known_before = |slot: &Value| match definitions.get(slot) {
            Some(op) => {
                matches!(op.kind, Kind::Slot(_))
                    && !definitions.contains_key(&op.operands[0])
                    && op.operands[0] != loop_.counter()
            }
            None => !loop_.carried().contains(slot),
        };
        let mut slots = product.operands.iter().filter(|input| self.program.buffer(**input).is_some());
        (!buffers.is_empty() && !ops[..at].iter().any(is_stored) && slots.all(is_known_before)).then_some(product)
    }

    /// Reads the first fragments of `product` for the step of `loop_` that will find the values `carried`.
    pub(super) fn read_for_next_step(&mut self, loop_: Loop<'p>, product: &'p Op, carried: &[Value]) -> Fragments<'c> {
        for slot in loop_.body().ops.iter().filter(|op| op.results.iter().any(|it| product.operands[..2].contains(it)))
        {
            if let Some(buffer) = self.program.buffer(slot.result()) {
                let place = loop_.carried().iter().position(|value| *value == slot.operands[0]);
                let index = self.scalar(place.map_or(slot.operands[0], |place| carried[place]));
                let offset = self.slot(buffer, index);
                self.define(slot.result(), [offset]);
            }
        }
        self.first_fragments(product)
    }

    pub(super) fn carry_fragments(&mut self, product: &Op, fragments: &Fragments<'c>) -> Vec<V<'c>> {
        let each = fragments.iter().zip(&product.operands).map(|(input, operand)| {
            self.code.carry(&input.iter().flatten().copied().collect::<Vec<_>>(), self.program.dtype(*operand))
        });
        each.flatten().collect()
    }

    /// Has `product` take the `carried` words in place of the elements that `fragments` has.
    pub(super) fn receive_fragments(&mut self, product: &Op, mut fragments: Fragments<'c>, mut carried: &[V<'c>]) {
        for (input, operand) in fragments.iter_mut().zip(&product.operands) {
            let items = self.code.receive(&mut carried, input.iter().flatten().count(), self.program.dtype(*operand));
            input.iter_mut().flatten().zip(items).for_each(|(element, item)| *element = item);
        }
        self.head_start = Some(fragments);
    }
}
