//! Keeps a part of a `wgmma`'s left input in the registers that a loop has to spare.
//!
//! A `wgmma` with few columns takes longer to read its left input from shared memory than to multiply: 24 clocks against 16,
//! with 32 columns. If that input is the same in every step, as attention's queries are, its first fragments are read once.

use super::Emitter;
use super::product::{depth_steps, fragment_points};
use crate::program::{Kind, Layout, Loop, Point};

/// With as many columns as this, the multiplying takes as long as the reading.
const BALANCED_COLUMNS: u32 = 64;
/// What the planner's estimate of registers may miss.
const MARGIN: u32 = 12;
const FRAGMENT_REGISTERS: u32 = 4;

impl<'p> Emitter<'_, 'p> {
    /// Reads the fragments that the products of `loop_` will find in `held`.
    pub(super) fn hold_fragments(&mut self, loop_: Loop<'p>) {
        let (program, inner) = (self.program, loop_.body().definitions());
        let used = program.loops.iter().map(|summary| summary.registers).max().filter(|_| loop_.is_innermost());
        let mut room =
            used.map_or(0, |used| program.thread_registers().saturating_sub(used + MARGIN) / FRAGMENT_REGISTERS);
        for op in loop_.body().ops.iter().filter(|op| op.is_asynchronous_product()) {
            let (Kind::Product(plan), left) = (&op.kind, op.operands[0]) else { continue };
            let column = plan.columns[0].expect("a group has columns").0;
            let columns = Layout { lanes: vec![], ..plan.acc.clone() }.run(column, program.extent(column));
            // One instruction's sums, so that each fragment serves one instruction.
            let is_narrow = columns < BALANCED_COLUMNS && self.registers(op.result()).count() == columns as usize / 2;
            let stays = !inner.contains_key(&left) && !loop_.carried().contains(&left);
            if !is_narrow || !stays || program.buffer(left).is_none() {
                continue;
            }
            let (steps, fragment) = (depth_steps(self, plan), plan.instruction.left);
            let mut reader = self.fragment_reader(left, &plan.left, plan, fragment, &steps[0]);
            let fragments = steps.iter().take(room as usize).map(|depth| {
                let points = fragment_points(plan, fragment, &Point::default(), depth);
                let items: Vec<_> = points.iter().map(|point| self.read(&mut reader, point)).collect();
                self.code.words(&items, plan.instruction.input)
            });
            let fragments: Vec<_> = fragments.collect();
            room -= fragments.len() as u32;
            self.held.insert(op.id, fragments);
        }
    }
}
