//! Finds accesses to shared memory that nothing orders, to the byte and the wave.

use super::barriers::Moment;
use super::shared::SharedMemory;
use super::{Cluster, actor};
use crate::program::{BufferId, Kind, Op};
use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use wave_core::Result;

/// When an access is sure to be over. An asynchronous one has no such moment until a wait gives it one.
#[derive(Clone, Default)]
pub(super) struct Completion(Rc<Cell<Option<Moment>>>);

/// Ranges of bytes, in order.
#[derive(Clone)]
pub(super) struct Footprint(Rc<[Range<u32>]>);

/// One actor's access to a buffer.
pub(super) struct Touch<'p> {
    pub op: &'p Op,
    pub actor: usize,
    pub writes: bool,
    pub buffer: BufferId,
    /// The address from which `footprint` counts.
    pub start: u32,
    pub footprint: Footprint,
    pub done: Completion,
}

impl Completion {
    pub fn at(moment: Moment) -> Self {
        Self(Rc::new(Cell::new(Some(moment))))
    }

    pub fn finish(&self, now: Moment) {
        self.0.set(Some(now));
    }

    pub fn is_finished(&self) -> bool {
        self.0.get().is_some()
    }

    /// Finishes the oldest of `queue`, until `pending` are left.
    pub fn finish_all_but(pending: u32, queue: &mut VecDeque<Self>, now: Moment) {
        queue.drain(..queue.len().saturating_sub(pending as usize)).for_each(|done| done.finish(now));
    }
}

impl Footprint {
    /// The first `bytes` bytes.
    pub fn solid(bytes: u32) -> Self {
        Self(std::iter::once(0..bytes).collect())
    }

    /// The elements of `size` bytes at `offsets`, all of which lie within `bytes`.
    pub fn of(offsets: impl IntoIterator<Item = u32>, size: u32, bytes: u32) -> Self {
        let (mut touched, mut ranges) = (vec![false; (bytes / size) as usize], Vec::<Range<u32>>::new());
        offsets.into_iter().for_each(|offset| touched[(offset / size) as usize] = true);
        for start in (0..bytes / size).filter(|i| touched[*i as usize]).map(|i| i * size) {
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end += size,
                _ => ranges.push(start..start + size),
            }
        }
        Self(ranges.into())
    }
}

impl Touch<'_> {
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.footprint.0.iter().map(|range| (self.start + range.start) as usize..(self.start + range.end) as usize)
    }

    fn end(&self) -> u32 {
        self.start + self.footprint.0.last().map_or(0, |range| range.end)
    }

    /// The first byte that both touch.
    fn meets(&self, other: &Self) -> Option<usize> {
        if self.end() <= other.start || other.end() <= self.start {
            return None;
        }
        let mut theirs = other.ranges().peekable();
        self.ranges().find_map(|own| {
            while theirs.next_if(|range| range.end <= own.start).is_some() {}
            theirs.peek().filter(|range| range.start < own.end).map(|range| range.start.max(own.start))
        })
    }
}

impl<'p> SharedMemory<'p> {
    /// An access of `actor` for which it has not waited.
    pub(super) fn unfinished(&self, actor: usize) -> Option<&'p Op> {
        self.touches.iter().find(|touch| touch.actor == actor && !touch.done.is_finished()).map(|touch| touch.op)
    }
}

impl<'p> Cluster<'p, '_, '_, '_> {
    /// Checks and notes an access by the running actor to the memory of the workgroup `rank`.
    pub(super) fn touch(&mut self, rank: u32, new: Touch<'p>) -> Result<()> {
        let (memory, buffer) = (&self.memories[rank as usize], &self.program.buffers[new.buffer]);
        let verb = if new.writes { "fills" } else { "reads" };
        let last_slot = self.program.slot_offset(new.buffer, buffer.slots - 1);
        if new.start < buffer.offset || new.end() > memory.room().min(last_slot + buffer.layout.slot_bytes()) {
            let what = format!("{verb} bytes {}..{}, outside the room for `{}`", new.start, new.end(), buffer.name);
            return Err(self.blame("an access out of bounds", new.op, what));
        }
        let is_ordered = |old: &Touch| old.done.0.get().is_some_and(|moment| self.me().clock.is_past(moment));
        let mut rivals = memory.touches.iter().filter(|old| (old.writes || new.writes) && !is_ordered(old));
        if let Some((old, byte)) = rivals.find_map(|old| Some((old, old.meets(&new)?))) {
            let (whose, doing) = (self.author(old), if old.writes { "filling" } else { "reading" });
            let what = format!("{verb} {} while {whose} may still be {doing} {}", self.place(&new), self.place(old));
            let label = format!("both touch byte {byte} of shared memory; the other access is at {}", old.op.location);
            return Err(self.blame("a race", new.op, what).label(label));
        }
        if !new.writes && !memory.holds(&new) {
            return Err(self.blame("a race", new.op, format!("reads {} before it is filled", self.place(&new))));
        }
        // Whatever comes after an access also comes after the same access of an earlier step.
        let same = |old: &Touch| {
            old.op.id == new.op.id
                && (old.actor, old.start, old.writes) == (new.actor, new.start, new.writes)
                && old.footprint.0 == new.footprint.0
        };
        let memory = &mut self.memories[rank as usize];
        memory.touches.retain(|old| !same(old));
        memory.claim(&new);
        memory.touches.push(new);
        Ok(())
    }

    /// Shared memory must outlast the engine's copies into it, so a wave must have waited for each.
    pub(super) fn check_fills_have_landed(&self) -> Result<()> {
        for (rank, memory) in (0..).zip(&self.memories) {
            let is_seen = |moment| self.actors.iter().any(|actor| actor.rank == rank && actor.clock.is_past(moment));
            if let Some(fill) = memory.touches.iter().find(|touch| !touch.done.0.get().is_some_and(is_seen)) {
                let what = format!("{} may still be filling {} at the end", self.author(fill), self.place(fill));
                return Err(self.fault("a missing wait", fill.op.location, what));
            }
        }
        Ok(())
    }

    fn author(&self, touch: &Touch) -> String {
        let means = match touch.op.kind {
            Kind::RingFill(..) | Kind::CopyAsync(..) => "a copy by ",
            Kind::StoreBulk(..) => "a bulk store by ",
            Kind::Product(_) => "a product by ",
            _ => "",
        };
        format!("{means}{}", actor::names(&[&self.actors[touch.actor]]))
    }

    fn place(&self, touch: &Touch) -> String {
        let buffer = &self.program.buffers[touch.buffer];
        format!("slot {} of `{}`", (touch.start - buffer.offset) / self.program.slot_pitch(touch.buffer), buffer.name)
    }
}
