//! Gives a ring to each tile that a loop's warpgroups compute together and then all multiply.
//!
//! Through a plain buffer, such a tile costs two barriers a step, which keep the warpgroups in step. In a ring each waits
//! only for what it needs, and the planner can leave the product for the next step, when the tile has long been whole.
//!
//! ```text
//! slot = Stage tile           free = RingAcquire 3
//! Product slot, ..            StoreShared tile, free
//!                             RingPublish 3
//!                             slot = RingWait 3
//!                             Product slot, ..
//! ```

use crate::program::{Block, Copier, Kind, Op, Program, Ring, RingId, Value, rewrite};
use std::collections::{HashMap, HashSet};
use wave_core::Result;
use wave_core::target::GROUP_WAVES;

pub(crate) fn hand_over(program: &mut Program) -> Result<()> {
    if program.rings.is_empty() || program.waves <= GROUP_WAVES {
        return Ok(());
    }
    let mut depths = HashMap::new();
    find(&program.body, 0, &mut depths);
    rewrite(program, |b, op| {
        let Some(&depth) = op.results.first().and_then(|slot| depths.get(slot)) else {
            b.keep(op);
            return Ok(());
        };
        let (ring, slot) = (RingId(b.program.rings.len()), op.result());
        let buffer = b.program.buffer(slot).expect("a slot has a buffer");
        b.program.rings.push(Ring { buffers: vec![buffer], ..Ring::new(Copier::Handover, depth, [0; 2]) });
        b.program.buffers[buffer].self_ordered = true;
        let free = b.program.add_like(slot);
        b.push(Kind::RingAcquire(ring), &[], &[free], vec![]);
        b.effect(Kind::StoreShared, &[op.operands[0], free]);
        b.effect(Kind::RingPublish(ring), &[]);
        b.push(Kind::RingWait(ring), &[], &[slot], vec![]);
        Ok(())
    })
}

/// Collects the slots to hand over, each with the number of loops around it.
fn find(block: &Block, depth: u32, found: &mut HashMap<Value, u32>) {
    for op in &block.ops {
        op.blocks.iter().for_each(|inner| find(inner, depth + u32::from(op.kind == Kind::Loop), found));
        let step = op.as_loop().map(|loop_| loop_.body()).filter(|step| step.ops.iter().all(|op| op.blocks.is_empty()));
        found.extend(step.into_iter().flat_map(staged_between_products).map(|slot| (slot, depth + 1)));
    }
}

/// The slots that `step` fills, if each gets its tile from a `wgmma` and is read only by such. Any other would need barriers,
/// which cost less than rings once they are there.
fn staged_between_products(step: &Block) -> Vec<Value> {
    let (mut after_product, mut slots) = (HashSet::new(), Vec::new());
    for op in &step.ops {
        let follows = op.operands.iter().any(|operand| after_product.contains(operand));
        if follows || op.is_asynchronous_product() {
            after_product.extend(op.results.iter().copied());
        }
        if let Kind::Stage(_) = op.kind {
            let mut users = step.ops.iter().filter(|user| user.operands.contains(&op.result()));
            if !follows || !users.all(Op::is_asynchronous_product) || step.yields.contains(&op.result()) {
                return vec![];
            }
            slots.push(op.result());
        }
    }
    slots
}
