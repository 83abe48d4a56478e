//! Places buffers in shared memory. Two that are never in use together may share bytes.
//!
//! ```text
//! q:    16 KiB, in use before the loop       at 0
//! k, v: 16 KiB each, in use in the loop      at 0 and at 16 KiB
//! ```

use crate::program::{Block, BufferId, Kind, Program};
use wave_core::{Error, Result};

/// The size of an `mbarrier`. A ring has one for each full slot, then one for each free slot.
pub(crate) const BARRIER_BYTES: u32 = 8;

/// The first and the last operation that use a buffer, numbered in order.
type Lifetime = Option<(usize, usize)>;

/// Sets the offset of each buffer and ring, and the bytes that they need.
pub(crate) fn allocate(program: &mut Program) -> Result<()> {
    let limit = program.target.shared_bytes;
    // Bytes that two buffers of a loop share cost barriers. The rings have taken all that they can use, so any room
    // that is left goes to keeping those buffers apart.
    let apart = Some(place(program, true))
        .filter(|(_, end)| !program.rings.is_empty() && with_barriers(program, *end) <= limit);
    let (offsets, mut end) = apart.unwrap_or_else(|| place(program, false));
    let needed = with_barriers(program, end);
    if needed > limit {
        return Err(too_large(program, &offsets, needed, limit));
    }
    program.buffers.iter_mut().zip(offsets).for_each(|(buffer, offset)| buffer.offset = offset.unwrap_or(0));
    for ring in &mut program.rings {
        ring.offset = end;
        end += 2 * ring.slots * BARRIER_BYTES;
    }
    for buffer in (0..program.buffers.len()).map(BufferId) {
        program.buffers[buffer].offset = program.buffers[program.owner(buffer)].offset;
    }
    program.shared_bytes = needed;
    Ok(())
}

pub(crate) fn bytes_needed(program: &Program) -> u32 {
    with_barriers(program, place(program, false).1)
}

fn with_barriers(program: &Program, bytes: u32) -> u32 {
    bytes.saturating_add(program.rings.iter().map(|ring| 2 * ring.slots * BARRIER_BYTES).sum())
}

/// The offset of each buffer that is used, largest first at the lowest free place, and where they end. With `apart`,
/// a buffer keeps its bytes all through each loop that uses it.
fn place(program: &Program, apart: bool) -> (Vec<Option<u32>>, u32) {
    let mut lifetimes = vec![None; program.buffers.len()];
    let mut loops = Vec::new();
    number(program, &program.body, &mut 0, &mut lifetimes, &mut loops);
    for (buffer, lifetime) in program.buffers.iter().zip(&mut lifetimes) {
        let Some((first, last)) = lifetime else { continue };
        // What is in use on entering or leaving a loop is in use all through it.
        for &(start, end) in &loops {
            if (apart || *first < start || *last > end || buffer.slots > 1) && *first <= end && start <= *last {
                (*first, *last) = (start.min(*first), end.max(*last));
            }
        }
        if buffer.self_ordered {
            (*first, *last) = (0, usize::MAX);
        }
    }
    // The first of those that lie side by side takes the room for all. They are of one ring, and so in use throughout.
    let firsts = (0..lifetimes.len()).filter(|i| program.beside(BufferId(*i))[0].0 == *i);
    let room = |i: usize| program.slot_pitch(BufferId(i)).saturating_mul(program.buffers[i].slots);
    let mut order: Vec<_> = firsts.filter_map(|i| Some((i, lifetimes[i]?))).collect();
    order.sort_by_key(|(i, _)| std::cmp::Reverse(room(*i)));
    let (mut offsets, mut end) = (vec![None; lifetimes.len()], 0);
    for (n, &(i, (first, last))) in order.iter().enumerate() {
        let together = order[..n].iter().filter(|(_, other)| other.0 <= last && first <= other.1);
        let mut taken: Vec<(u32, u32)> = together.filter_map(|(j, _)| Some((offsets[*j]?, room(*j)))).collect();
        taken.sort();
        let (bytes, alignment) = (room(i), program.buffers[i].layout.alignment());
        let offset =
            taken.into_iter().fold(0u32, |offset, (start, length)| match offset.saturating_add(bytes) <= start {
                true => offset,
                false => offset.max(start.saturating_add(length).min(1 << 31).next_multiple_of(alignment)),
            });
        for (place, buffer) in (0..).zip(program.beside(BufferId(i))) {
            offsets[buffer.0] = Some(offset.saturating_add(place * program.buffers[i].layout.slot_bytes()));
        }
        end = offset.saturating_add(bytes).max(end);
    }
    (offsets, end)
}

fn number(
    program: &Program,
    block: &Block,
    next: &mut usize,
    lifetimes: &mut [Lifetime],
    loops: &mut Vec<(usize, usize)>,
) {
    for op in &block.ops {
        let start = *next;
        *next += 1;
        let staging = if let Kind::StoreBulk(_, _, buffer) = op.kind { Some(buffer) } else { None };
        for buffer in op.operands.iter().chain(&op.results).filter_map(|value| program.buffer(*value)).chain(staging) {
            let lifetime = &mut lifetimes[program.owner(buffer).0];
            *lifetime = Some((lifetime.map_or(start, |(first, _)| first), start));
        }
        op.blocks.iter().for_each(|block| number(program, block, next, lifetimes, loops));
        loops.extend((op.kind == Kind::Loop).then_some((start, *next - 1)));
    }
}

fn too_large(program: &Program, offsets: &[Option<u32>], needed: u32, limit: u32) -> Error {
    let used = || program.buffers.iter().zip(offsets).filter(|(_, offset)| offset.is_some()).map(|(buffer, _)| buffer);
    let largest = used().max_by_key(|buffer| buffer.bytes()).expect("something takes the memory");
    let kib = |bytes: u32| bytes.div_ceil(1024);
    let sizes: Vec<_> =
        largest.layout.dims.iter().rev().map(|(dim, extent)| format!("{}={extent}", program.names(&[*dim]))).collect();
    let stages = if largest.slots > 1 { format!("{} stages of ", largest.slots) } else { String::new() };
    let (name, target) = (&program.name, program.target.name);
    Error::new(format!(
        "the tiles of `{name}` need {} KiB of shared memory, and {target} has {} KiB",
        kib(needed),
        kib(limit)
    ))
    .at(largest.location)
    .label(format!("{} KiB for {}: {stages}{}", kib(largest.bytes()), largest.name, sizes.join(" × ")))
    .too_large()
}
