//! The fragments of a `wgmma`'s left input that stay in registers for a whole loop.
//!
//! Those are all of an input that is in registers anyway, and some of one in shared memory if the loop has registers to spare.
//! A `wgmma` with few columns takes longer to read its left input from there than to multiply: 24 clocks against 16, with 32
//! columns.

use super::Emitter;
use super::code::V;
use super::product::{depth_steps, fragment_points};
use crate::program::{Block, Kind, Loop, Op, Point, ProductPlan};

/// With as many columns as this, the multiplying takes as long as the reading.
const BALANCED_COLUMNS: u32 = 64;
/// What the planner's estimate of registers may miss.
const MARGIN: u32 = 12;
const FRAGMENT_REGISTERS: u32 = 4;

/// The words of each fragment.
type Fragments<'c> = Vec<Vec<V<'c>>>;

impl<'c, 'p> Emitter<'c, 'p> {
    /// Makes the fragments that the products of `loop_` will find in `held`, and gives them all.
    pub(super) fn hold_fragments(&mut self, loop_: Loop<'p>) -> Fragments<'c> {
        if !self.program.target.has_warpgroups() {
            return vec![];
        }
        let (program, inner, mut all) = (self.program, loop_.body().definitions(), Vec::new());
        let used = program.loops.iter().map(|summary| summary.registers).max().filter(|_| loop_.is_innermost());
        let mut room =
            used.map_or(0, |used| program.thread_registers().saturating_sub(used + MARGIN) / FRAGMENT_REGISTERS);
        for op in own_products(loop_.body()) {
            let (Kind::Product(plan), left) = (&op.kind, op.operands[0]) else { continue };
            if inner.contains_key(&left) || loop_.carried().contains(&left) {
                continue;
            }
            let fragments = match program.buffer(left) {
                Some(_) => self.read_narrow(op, plan, &mut room),
                None => self.left_fragments(op, plan),
            };
            all.extend(fragments.iter().cloned());
            self.held.insert(op.id, fragments);
        }
        all
    }

    /// The first fragments of a narrow product's input, as far as there is `room` for them.
    fn read_narrow(&mut self, op: &Op, plan: &ProductPlan, room: &mut u32) -> Fragments<'c> {
        let columns = plan.column_run(self.program);
        // One instruction's sums, so that each fragment serves one instruction.
        if columns >= BALANCED_COLUMNS || self.registers(op.result()).count() != columns as usize / 2 {
            return Vec::new();
        }
        let (steps, fragment) = (depth_steps(self, plan), plan.instruction.left);
        let mut reader = self.fragment_reader(op.operands[0], &plan.left, plan, fragment, &steps[0]);
        let fragments = steps.iter().take(*room as usize).map(|depth| {
            let points = fragment_points(plan, fragment, &Point::default(), depth);
            let items: Vec<_> = points.iter().map(|point| self.read(&mut reader, point)).collect();
            self.code.words(&items, plan.instruction.input)
        });
        let fragments: Vec<_> = fragments.collect();
        *room -= fragments.len() as u32;
        fragments
    }

    /// Comes after the loop. If only `wgmma` reads a register, ptxas 13.0 may give it to the step's next `wgmma`, though a later
    /// step still needs it. A store that never runs keeps it.
    pub(super) fn keep_until_here(&mut self, fragments: Fragments<'c>) {
        const NEVER_STORED: &str = "{ .reg .pred p; .reg .b32 units; mov.u32 units, %nsmid; setp.eq.u32 p, units, 0; \
            @p st.volatile.shared.v4.b32 [units], {$0, $1, $2, $3}; }";
        for words in fragments {
            self.code.asm(NEVER_STORED, "r,r,r,r", &words, 0, "");
        }
    }
}

/// The `wgmma` of a loop's body, but not those of a loop inside it.
fn own_products(body: &Block) -> Vec<&Op> {
    let outside_loops = body.ops.iter().filter(|op| op.kind != Kind::Loop);
    let nested = outside_loops.flat_map(|op| op.blocks.iter().flat_map(own_products));
    body.ops.iter().filter(|op| op.is_asynchronous_product()).chain(nested).collect()
}
