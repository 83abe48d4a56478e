//! Shares out shared memory: how many slots each ring has, and how many pieces of a store can be on their way.
//!
//! Each further slot hides less latency than the one before. So the pass goes down a list of improvements, the most
//! valuable first, and keeps each that still fits. A GEMM with steps of 48 KiB ends with four slots, and two pieces for
//! each wave's stores.

use crate::memory::bytes_needed;
use crate::passes::Attempt;
use crate::program::{Block, BufferId, Copier, Kind, Op, Program, RingId};
use wave_core::Result;
use wave_core::target::GROUP_WAVES;

/// Deeper rings hide no more latency. The rings of a chain of products share this count.
const DEEPEST_DEFAULT: u32 = 8;
/// What a workgroup that waits only for memory should have on its way. More makes the workgroups end less evenly.
const STREAMED_BYTES: u32 = 112 << 10;
/// A product with a side as short as this takes far less time than reading its other side.
const THIN_SIDE: u32 = 16;

pub(crate) fn share_out_memory(program: &mut Program, attempt: &Attempt) -> Result<()> {
    let stages = attempt.request.settings.stages;
    let (inner, outer) = looped_rings(program);
    let mut links: Vec<_> = inner.iter().map(|ring| program.rings[*ring].span[0]).collect();
    links.sort();
    links.dedup();
    let step_bytes: u32 = inner
        .iter()
        .flat_map(|ring| program.filled_buffers(*ring))
        .map(|buffer| program.buffers[buffer].layout.slot_bytes())
        .sum();
    let streaming = if only_streams(program) { STREAMED_BYTES / step_bytes.max(1) } else { u32::MAX };
    let deepest = (DEEPEST_DEFAULT / links.len().max(1) as u32).min(streaming).max(3);
    let is_once_a_tile = program.rings.iter().all(|ring| ring.depth <= u32::from(program.grid.persistent));
    // A lone warpgroup that works on tiles of its own gains more from neighbours on its compute unit than from slots.
    if stages.is_none() && program.waves <= GROUP_WAVES && is_once_a_tile && program.body.any(multiplies_without_rings)
    {
        set_staging(program, 1);
        return Ok(());
    }
    // A tile that the first and the last product both read is held for two steps, so a third is on its way.
    let spans = |ring: &RingId| program.rings[*ring].span[0] < program.rings[*ring].span[1];
    let is_held_long = inner.iter().any(spans);

    set_staging(program, 1);
    match stages {
        Some(stages) => set_rings(program, &inner, stages),
        None => try_to(program, |program| set_rings(program, &inner, 2)),
    }
    for ring in (0..program.rings.len()).map(RingId) {
        if program.rings[ring].copier == Copier::Handover {
            try_to(program, |program| set_rings(program, &[ring], 2));
        }
    }
    if stores_in_steps(program) {
        try_to(program, |program| set_staging(program, 2));
    }
    if is_held_long && stages.is_none() {
        try_to(program, |program| set_rings(program, &inner, 3));
    }
    try_to(program, |program| set_staging(program, 2));
    try_to(program, |program| set_rings(program, &outer, 2));
    for slots in (3..=deepest).filter(|_| stages.is_none()) {
        try_to(program, |program| set_rings(program, &inner, slots));
    }
    for pieces in [4, 8, 16] {
        try_to(program, |program| set_staging(program, pieces));
    }
    Ok(())
}

/// Whether an innermost loop stores in every step, and not only once it has ended.
fn stores_in_steps(program: &Program) -> bool {
    let stores = |step: &Block| step.any(|op| matches!(op.kind, Kind::StoreBulk(..)));
    program.body.any(|op| op.as_loop().is_some_and(|it| it.is_innermost() && stores(it.body())))
}

/// Whether `op` is an innermost loop that has products, and takes nothing from the producer.
fn multiplies_without_rings(op: &Op) -> bool {
    let step = op.as_loop().filter(|it| it.is_innermost()).map(|it| it.body());
    step.is_some_and(|step| {
        step.any(Op::is_asynchronous_product) && !step.any(|op| matches!(op.kind, Kind::RingWait(_)))
    })
}

fn only_streams(program: &Program) -> bool {
    let is_wide = |sums| program.shape(sums).iter().all(|dim| program.extent(*dim) > THIN_SIDE);
    !program.body.any(|op| matches!(op.kind, Kind::Product(_)) && is_wide(op.result()))
}

/// The producer's rings in the innermost loops, and those of the loops around them.
fn looped_rings(program: &Program) -> (Vec<RingId>, Vec<RingId>) {
    let is_looped = |ring: &RingId| {
        program.rings[*ring].depth > 0 && !matches!(program.rings[*ring].copier, Copier::Handover | Copier::Queue)
    };
    let rings = (0..program.rings.len()).map(RingId).filter(is_looped);
    let innermost = rings.clone().map(|ring| program.rings[ring].depth).max().unwrap_or(0);
    rings.partition(|ring| program.rings[*ring].depth == innermost)
}

/// Whether shared memory has room for the rings of the innermost loops to have this many slots.
pub(super) fn has_room_for(program: &Program, slots: u32) -> bool {
    let mut trial = program.clone();
    set_staging(&mut trial, 1);
    set_rings(&mut trial, &looped_rings(program).0, slots);
    bytes_needed(&trial) <= program.target.shared_bytes
}

/// Makes a change, unless the buffers would then not fit.
fn try_to(program: &mut Program, change: impl FnOnce(&mut Program)) {
    let before = (program.buffers.clone(), program.rings.clone());
    change(program);
    if bytes_needed(program) > program.target.shared_bytes {
        (program.buffers, program.rings) = before;
    }
}

fn set_rings(program: &mut Program, rings: &[RingId], slots: u32) {
    for &ring in rings {
        program.rings[ring].slots = slots;
        program.rings[ring].buffers.iter().for_each(|buffer| program.buffers[*buffer].slots = slots);
    }
}

/// Gives each wave up to `most` slots for the pieces of its stores, and a number that divides each store's pieces. Stores
/// whose pieces are of one size share their slots.
fn set_staging(program: &mut Program, most: u32) {
    let mut stores = Vec::new();
    program.body.walk(&mut |op| {
        if let (Kind::StoreBulk(_, _, buffer), Some(tile)) = (&op.kind, op.operands.last()) {
            let piece = program.buffers[*buffer].layout.dims.iter().map(|dim| u64::from(dim.1)).product::<u64>();
            stores.push((*buffer, (program.elements(program.shape(*tile)) / piece) as u32 / program.waves));
        }
    });
    let size = |program: &Program, buffer: BufferId| {
        let layout = &program.buffers[buffer].layout;
        (layout.slot_bytes(), layout.alignment())
    };
    for &(buffer, _) in &stores {
        let alike: Vec<_> = stores.iter().filter(|other| size(program, other.0) == size(program, buffer)).collect();
        let each = (1..=most).rev().find(|count| alike.iter().all(|(_, pieces)| pieces.is_multiple_of(*count)));
        program.buffers[buffer].slots = program.waves * each.unwrap_or(1);
        program.buffers[buffer].alias_of = Some(alike[0].0).filter(|first| *first != buffer);
    }
}
