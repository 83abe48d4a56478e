//! The rings that the producer fills, and TMA's loads and stores.
//!
//! A box moves as its tensor map says, and not as the buffer's layout does, so the two must agree for a right result.

use super::Cluster;
use super::barriers::{Counter, Signal, Wait};
use super::global::{get, put, updated};
use super::races::{Completion, Footprint, Touch};
use crate::program::{Access, BufferId, Copier, Digit, Layout, Op, Point, RingId, SharedLayout, Value};
use crate::schedule::tensor_map;
use wave_core::Result;
use wave_core::compiled::{Mapped, TensorMap};
use wave_core::ir::WriteMode;

/// What a box's place in shared memory, and its first element in the tensor, must be a multiple of.
const SHARED_ALIGNMENT: u32 = 128;
const GLOBAL_ALIGNMENT: i64 = 16;

/// One copy by the engine.
struct Transfer {
    /// Each element's address in shared memory, and its byte offset in the tensor unless it lies outside.
    elements: Vec<(usize, Option<usize>)>,
    size: usize,
    /// Whether the tensor's rows end within the box, and part of the way through 16 bytes.
    ends_ragged: bool,
    /// Whether the box starts before the tensor does, along some axis.
    starts_before: bool,
}

impl Transfer {
    fn bytes(&self) -> u32 {
        (self.elements.len() * self.size) as u32
    }
}

impl<'p> Cluster<'p, '_, '_, '_> {
    /// The slot and lap that come after `count` others.
    fn cursor(&self, ring: RingId, count: u32) -> (u32, u32) {
        let slots = self.program.rings[ring].slots;
        (count % slots, count / slots)
    }

    /// On the first lap every slot is free.
    pub(super) fn wait_for_free_slot(&self, ring: RingId) -> Wait {
        let (slot, lap) = self.cursor(ring, self.me().count(Counter::Fill(ring)));
        Wait { rank: self.me().rank, signal: Signal::Free(ring, slot), phases: lap }
    }

    pub(super) fn wait_for_full_slot(&self, ring: RingId) -> Wait {
        let (slot, lap) = self.cursor(ring, self.me().count(Counter::Wait(ring)));
        Wait { rank: self.me().rank, signal: Signal::Full(ring, slot), phases: lap + 1 }
    }

    fn next_slot(&mut self, ring: RingId, counter: fn(RingId) -> Counter) -> (u32, u32) {
        let count = self.me_mut().advance(counter(ring));
        self.cursor(ring, count)
    }

    /// The ranks of the whole cluster, or only the running actor's.
    fn ranks(&self, all: bool) -> std::ops::Range<u32> {
        if all { 0..self.program.grid.cluster } else { self.me().rank..self.me().rank + 1 }
    }

    pub(super) fn ring_fill(&mut self, op: &'p Op, ring: RingId, loads: &[(Access, bool)]) -> Result<()> {
        let (program, own_rank, (slot, lap)) = (self.program, self.me().rank, self.next_slot(ring, Counter::Fill));
        let buffers: Vec<_> = program.filled_buffers(ring).collect();
        let (full, mut corners) = (Signal::Full(ring, slot), &op.operands[..]);
        let expected = buffers.iter().map(|buffer| i64::from(program.buffers[*buffer].layout.bytes())).sum();
        self.signal(op, own_rank, full, lap, 1, expected)?;
        for ((access, shared), buffer) in loads.iter().zip(buffers) {
            let (layout, ranks) = (&program.buffers[buffer].layout, self.ranks(*shared));
            let corner = corners.split_off(..access.box_operands()).expect("each has a corner");
            // Each workgroup of the cluster fetches one slice of a shared tile, for all of them.
            let (parts, (minor, _), (slowest, rows)) =
                (ranks.len() as u32, layout.dims[0], layout.dims[layout.dims.len() - 1]);
            for panel in 0..layout.panels() {
                let moved = Point::default()
                    .plus([(minor, panel * layout.width), (slowest, own_rank % parts * (rows / parts))]);
                let start = self.slot(buffer, slot).bits[0] as u32 + layout.offset(&moved);
                let transfer = self.transfer(op, (access, layout, parts), corner, &moved, start)?;
                for rank in ranks.clone() {
                    let done = Completion::at(self.barriers.moment(Wait { rank, signal: full, phases: lap + 1 }));
                    let footprint = Footprint::solid(transfer.bytes());
                    self.touch(rank, Touch { op, actor: self.running, writes: true, buffer, start, footprint, done })?;
                    let from = self.launch.tensor(&program.tensors[access.tensor].pointer).bytes;
                    let (to, size) = (&mut self.memories[rank as usize].bytes, transfer.size);
                    for (address, offset) in &transfer.elements {
                        put(to, *address, size, offset.map_or(0, |offset| get(from, offset, size)));
                    }
                    self.signal(op, rank, full, lap, 0, -i64::from(transfer.bytes()))?;
                }
            }
        }
        Ok(())
    }

    /// A wave's stores count from its arrival. Its copies count only when the slot is full, and only if the ring's
    /// barrier follows them.
    pub(super) fn ring_publish(&mut self, op: &Op, ring: RingId) -> Result<()> {
        let (slot, lap) = self.next_slot(ring, Counter::Publish);
        let (rank, signal) = (self.me().rank, Signal::Full(ring, slot));
        if self.program.rings[ring].copier == Copier::CpAsync {
            let landed = self.barriers.moment(Wait { rank, signal, phases: lap + 1 });
            std::mem::take(&mut self.me_mut().open_copies).finish(landed);
        }
        self.signal(op, rank, signal, lap, 1, 0)
    }

    /// Gives `op` the next slot of each buffer.
    pub(super) fn take_slot(&mut self, op: &Op, ring: RingId, counter: fn(RingId) -> Counter) -> Result<()> {
        let slot = self.next_slot(ring, counter).0;
        let tiles: Vec<_> = self.program.rings[ring].buffers.iter().map(|buffer| self.slot(*buffer, slot)).collect();
        self.define(op, &op.results, tiles)
    }

    pub(super) fn ring_release(&mut self, op: &Op, ring: RingId) -> Result<()> {
        let (slot, lap) = self.next_slot(ring, Counter::Release);
        let mut writers = self.ranks(self.program.rings[ring].multicast);
        writers.try_for_each(|rank| self.signal(op, rank, Signal::Free(ring, slot), lap, 1, 0))
    }

    pub(super) fn store_bulk(&mut self, op: &'p Op, access: &Access, mode: WriteMode, buffer: BufferId) -> Result<()> {
        let (program, (&value, corner)) = (self.program, op.operands.split_last().expect("a store has a value"));
        let (piece, slots) =
            (&program.buffers[buffer].layout, (program.buffers[buffer].slots / program.waves) as usize);
        let (held, rank, wave) = (self.held(value), self.me().rank, self.me().wave);
        let in_wave = Layout { waves: vec![Digit::copies(program.waves)], ..held.layout.clone() };
        let (addresses, of_wave) =
            (self.addresses(op, buffer, &in_wave, false), held.layout.corner(wave * held.lanes as u32));
        let mut origins = held.points.clone();
        origins.retain(|point| piece.dims.iter().all(|(dim, extent)| point.get(*dim).is_multiple_of(*extent)));
        // With a slot for every piece they all go at once. Otherwise each waits only for the slot that it takes.
        let batch = if slots == origins.len() { slots } else { 1 };
        for (round, origins) in origins.chunks(batch).enumerate() {
            let (now, done) = (self.now(), Completion::default());
            let pending = if round == 0 && program.has_alias(buffer) { 0 } else { slots / batch - 1 };
            Completion::finish_all_but(pending as u32, &mut self.me_mut().stores, now);
            for (i, origin) in origins.iter().enumerate() {
                let start =
                    self.slot(buffer, (wave as usize * slots + (round * batch + i) % slots) as u32).bits[0] as u32;
                let points: Vec<_> = addresses.held().points.iter().map(|point| origin.plus(point.steps())).collect();
                let part = self.pick(value, &points, held.lanes);
                self.write_slot(op, (buffer, start), &addresses, &part, Completion::at(now))?;

                let transfer = self.transfer(op, (access, piece, 1), corner, &of_wave.plus(origin.steps()), start)?;
                if transfer.ends_ragged {
                    let what = "stores past the end of a row, since the engine writes whole 16 bytes";
                    return Err(self.blame("an access out of bounds", op, what));
                }
                if transfer.starts_before && transfer.elements.iter().any(|(_, offset)| offset.is_some()) {
                    let what = "stores a box that starts before its tensor, which the engine cannot do";
                    return Err(self.blame("an access out of bounds", op, what));
                }
                let (footprint, done) = (Footprint::solid(transfer.bytes()), done.clone());
                self.touch(rank, Touch { op, actor: self.running, writes: false, buffer, start, footprint, done })?;
                let to = self.launch.bytes_mut(&program.tensors[access.tensor].pointer);
                let (from, size) = (&self.memories[rank as usize].bytes, transfer.size);
                for (address, offset) in transfer.elements {
                    let Some(offset) = offset else { continue };
                    let bits = updated(mode, program.dtype(value), get(to, offset, size), get(from, address, size));
                    put(to, offset, size, bits);
                }
            }
            self.me_mut().stores.push_back(done);
        }
        Ok(())
    }

    /// The copy between the address `start` and the box that lies `moved` from a tile's `corner`. The box is a panel
    /// of the layout, or one of several parts of that.
    fn transfer(
        &self,
        op: &Op,
        (access, layout, parts): (&Access, &SharedLayout, u32),
        corner: &[Value],
        moved: &Point,
        start: u32,
    ) -> Result<Transfer> {
        if self.program.is_repacked(access.tensor) {
            let first = self.int(corner[0]) * i64::from(layout.bytes()) + i64::from(layout.offset(moved));
            return self.plain_transfer(op, access, layout, first as usize, start);
        }
        let map = tensor_map(self.program, access, layout, parts);
        let (mut tensor, size) = (self.launch.tensor(&map.tensor.pointer()), layout.element_bytes as usize);
        let own_layout = if let Mapped::Temporary(it) = &map.tensor { Some(it.layout(self.launch)) } else { None };
        if let Some((shape, strides)) = &own_layout {
            (tensor.shape, tensor.strides) = (shape, strides);
        }
        let first = |axis: usize| self.int(corner[axis]) + access.axes[axis].map_or(0, |dim| moved.get(dim).into());
        let column = first(map.axes[0].0 as usize);
        if !start.is_multiple_of(SHARED_ALIGNMENT) || column * size as i64 % GLOBAL_ALIGNMENT != 0 {
            let what = format!("copies a box between byte {start} of shared memory and column {column} of a tensor");
            return Err(self.blame("a misaligned access", op, what));
        }
        let mut offsets = vec![Some(0)];
        for (at, &(axis, length)) in (0..).zip(&map.axes) {
            let (mut first, mut end) = (first(axis as usize), tensor.shape[axis as usize] as i64);
            let (mut stride, mut origin) = ((tensor.strides[axis as usize] * size) as i64, 0);
            if let (true, &[count, steps]) = (map.cut == Some(at), &corner[access.axes.len()..]) {
                stride = if end == 1 { TensorMap::STEP.into() } else { stride };
                (first, end) = (first - self.int(corner[axis as usize]), self.int(count));
                origin = self.int(steps) * i64::from(TensorMap::STEP) - end * stride;
            }
            let mut grown = Vec::with_capacity(offsets.len() * length as usize);
            for index in first..first + i64::from(length) {
                let step = (0..end).contains(&index).then(|| (origin + index * stride) as usize);
                grown.extend(offsets.iter().map(|offset| Some(usize::wrapping_add((*offset)?, step?))));
            }
            offsets = grown;
        }
        if let Some(offset) = offsets.iter().flatten().find(|offset| **offset >= tensor.bytes.len()) {
            let what = format!("copies byte {} of a tensor that has {}", *offset as i64, tensor.bytes.len());
            return Err(self.blame("an access out of bounds", op, what));
        }
        // The engine XORs the number of an address's 128-byte line into the number of its 16-byte piece.
        let flips = map.swizzle.saturating_sub(16) as usize;
        let addresses = (start as usize..).step_by(size).map(|address| address ^ (address >> 3 & flips));
        let (row, width) = (tensor.shape[map.axes[0].0 as usize] as i64, i64::from(map.axes[0].1));
        let ends_ragged = (column..column + width).contains(&row) && row * size as i64 % GLOBAL_ALIGNMENT != 0;
        let starts_before = map.axes.iter().any(|(axis, _)| first(*axis as usize) < 0);
        Ok(Transfer { elements: addresses.zip(offsets).collect(), size, ends_ragged, starts_before })
    }

    /// The copy of a panel's bytes as they lie, from byte `first` of a temporary buffer.
    fn plain_transfer(
        &self,
        op: &Op,
        access: &Access,
        layout: &SharedLayout,
        first: usize,
        start: u32,
    ) -> Result<Transfer> {
        let length = self.launch.tensor(&self.program.tensors[access.tensor].pointer).bytes.len();
        let (size, bytes) = (layout.element_bytes as usize, layout.panel_bytes() as usize);
        if first.saturating_add(bytes) > length {
            let what = format!("copies from byte {} of a buffer that has {length}", first as i64);
            return Err(self.blame("an access out of bounds", op, what));
        }
        let elements = (0..bytes).step_by(size).map(|at| (start as usize + at, Some(first + at))).collect();
        Ok(Transfer { elements, size, ends_ragged: false, starts_before: false })
    }
}
