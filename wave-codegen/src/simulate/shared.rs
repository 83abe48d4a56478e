//! A workgroup's shared memory, and the accesses that the computing waves make to it themselves.

use super::Cluster;
use super::global::{POISON, get, put};
use super::races::{Completion, Footprint, Touch};
use super::registers::{Held, Tile};
use crate::program::{Access, BufferId, Dim, Layout, Op, Point, Program, SharedLayout, Value};
use std::rc::Rc;
use wave_core::Result;

pub(super) struct SharedMemory<'p> {
    /// Up to the rings' barriers.
    pub bytes: Vec<u8>,
    /// The buffer as part of which each byte was last written.
    owners: Vec<u32>,
    /// The latest access of each operation, by each actor to each slot.
    pub touches: Vec<Touch<'p>>,
}

/// Where the elements that one wave holds lie in a slot.
pub(super) struct Addresses {
    held: Rc<Held>,
    offsets: Vec<u32>,
    /// Which elements take part. Of threads that hold the same one, only the first writes it.
    active: Vec<bool>,
    footprint: Footprint,
}

impl SharedMemory<'_> {
    pub fn new(program: &Program) -> Self {
        let room = program.rings.iter().map(|ring| ring.offset).fold(program.shared_bytes, u32::min) as usize;
        Self { bytes: vec![POISON; room], owners: vec![u32::MAX; room], touches: Vec::new() }
    }

    pub fn room(&self) -> u32 {
        self.bytes.len() as u32
    }

    /// Whether all that `touch` covers was last written as part of its buffer.
    pub fn holds(&self, touch: &Touch) -> bool {
        let strays = |owners: &[u32]| owners.iter().fold(0, |strays, owner| strays | (owner ^ touch.buffer.0 as u32));
        touch.ranges().all(|range| strays(&self.owners[range]) == 0)
    }

    pub fn claim(&mut self, touch: &Touch) {
        touch.ranges().filter(|_| touch.writes).for_each(|range| self.owners[range].fill(touch.buffer.0 as u32));
    }
}

/// What each index along `dim` adds to an element's offset before the swizzle.
pub(super) fn offsets_along(layout: &SharedLayout, dim: Dim) -> Vec<u32> {
    let extent = layout.dims.iter().find(|own| own.0 == dim).expect("the layout has the dim").1;
    (0..extent).map(|index| layout.offset(&Point::default().plus([(dim, index)]))).collect()
}

/// The offsets of `count` elements, given their indices along each of the layout's dims.
fn offsets(layout: &SharedLayout, count: usize, indices: impl IntoIterator<Item = Vec<i64>>) -> Vec<u32> {
    let mut offsets = vec![0; count];
    for (dim, indices) in layout.order().into_iter().zip(indices) {
        let along = offsets_along(layout, dim);
        offsets.iter_mut().zip(indices).for_each(|(offset, index)| *offset += along[index as usize]);
    }
    offsets.into_iter().map(|offset| layout.swizzle(offset)).collect()
}

impl Addresses {
    pub fn held(&self) -> &Held {
        &self.held
    }
}

impl<'p> Cluster<'p, '_, '_, '_> {
    pub(super) fn slot(&self, buffer: BufferId, index: u32) -> Tile {
        Tile::uniform(self.program.slot_offset(buffer, index))
    }

    /// The buffer and address of a tile in shared memory.
    fn locate(&self, slot: Value) -> (BufferId, u32) {
        (self.program.buffer(slot).expect("the tile is in shared memory"), self.tile(slot).bits[0] as u32)
    }

    /// The addresses in a slot of `buffer` of a tile in `layout`. With `elect`, each element appears only once.
    pub(super) fn addresses(&mut self, op: &Op, buffer: BufferId, layout: &Layout, elect: bool) -> Rc<Addresses> {
        let (program, wave, shared) = (self.program, self.me().wave, &self.program.buffers[buffer].layout);
        let new = || {
            let held = Rc::new(Held::new(program, layout.clone(), &shared.dims));
            let indices = shared.dims.iter().map(|(dim, _)| held.weighted(wave, &[(*dim, 1)]));
            let offsets = offsets(shared, held.count(), indices);
            let active = if elect { held.elected(wave) } else { vec![true; held.count()] };
            let touched = offsets.iter().zip(&active).filter(|(_, active)| **active).map(|(offset, _)| *offset);
            let footprint = Footprint::of(touched, shared.element_bytes, shared.slot_bytes());
            Rc::new(Addresses { held, offsets, active, footprint })
        };
        self.tables.addresses.entry((op.id, wave)).or_insert_with(new).clone()
    }

    pub(super) fn read_slot(
        &mut self,
        op: &'p Op,
        slot: Value,
        offsets: &[u32],
        footprint: &Footprint,
        done: Completion,
    ) -> Result<Vec<u64>> {
        let ((buffer, start), rank, actor) = (self.locate(slot), self.me().rank, self.running);
        let buffer = self.program.owner(buffer);
        self.touch(rank, Touch { op, actor, writes: false, buffer, start, footprint: footprint.clone(), done })?;
        let (bytes, size) = (&self.memories[rank as usize].bytes, self.program.dtype(slot).bytes() as usize);
        Ok(offsets.iter().map(|offset| get(bytes, (start + offset) as usize, size)).collect())
    }

    pub(super) fn write_slot(
        &mut self,
        op: &'p Op,
        (buffer, start): (BufferId, u32),
        addresses: &Addresses,
        tile: &Tile,
        done: Completion,
    ) -> Result<()> {
        let (rank, actor, footprint) = (self.me().rank, self.running, addresses.footprint.clone());
        self.touch(rank, Touch { op, actor, writes: true, buffer, start, footprint, done })?;
        let (bytes, size) =
            (&mut self.memories[rank as usize].bytes, self.program.buffers[buffer].layout.element_bytes);
        for ((offset, bits), _) in addresses.offsets.iter().zip(&*tile.bits).zip(&addresses.active).filter(|e| *e.1) {
            put(bytes, (start + offset) as usize, size as usize, *bits);
        }
        Ok(())
    }

    pub(super) fn load_shared(&mut self, op: &'p Op) -> Result<Tile> {
        let (slot, held) = (op.operands[0], self.held(op.result()));
        let addresses = self.addresses(op, self.locate(slot).0, &held.layout, false);
        Ok(self.read_slot(op, slot, &addresses.offsets, &addresses.footprint, Completion::at(self.now()))?.into())
    }

    pub(super) fn store_shared(&mut self, op: &'p Op) -> Result<()> {
        let (slot, held) = (self.locate(op.operands[1]), self.held(op.operands[0]));
        let addresses = self.addresses(op, slot.0, &held.layout, true);
        let tile = self.spread(op.operands[0], &addresses.held);
        self.write_slot(op, slot, &addresses, &tile, Completion::at(self.now()))
    }

    pub(super) fn draw(&mut self, op: &'p Op) -> Result<()> {
        let (program, (buffer, start)) = (self.program, self.locate(op.operands[0]));
        if self.me().wave != if program.producer_waves() > 0 { program.waves } else { 0 } {
            return Ok(());
        }
        let counter = self.launch.bytes_mut(&program.tensors[program.grid.queue.expect("there is a queue")].pointer);
        let (ticket, size) = (get(counter, 0, counter.len()), counter.len());
        put(counter, 0, size, ticket + 1);
        let (rank, footprint) = (self.me().rank, Footprint::solid(program.buffers[buffer].layout.bytes()));
        let done = Completion::at(self.now());
        self.touch(rank, Touch { op, actor: self.running, writes: true, buffer, start, footprint, done })?;
        put(&mut self.memories[rank as usize].bytes, start as usize, size, ticket);
        Ok(())
    }

    pub(super) fn gather(&mut self, op: &'p Op, gathered: &[Dim]) -> Result<Tile> {
        let (slot, held, mut indices) = (op.operands[0], self.held(op.result()), Vec::new());
        let layout = &self.program.buffers[self.locate(slot).0].layout;
        for &(dim, extent) in &layout.dims {
            let along = match gathered.iter().position(|other| *other == dim) {
                Some(i) => {
                    self.spread(op.operands[1 + i], &held).bits.iter().map(|bits| (*bits as i32).into()).collect()
                }
                None => held.weighted(self.me().wave, &[(dim, 1)]),
            };
            if let Some(index) = along.iter().find(|index| !(0..extent.into()).contains(*index)) {
                let what =
                    format!("gathers index {index} along `{}` from a tile of {extent}", self.program.names(&[dim]));
                return Err(self.blame("an access out of bounds", op, what));
            }
            indices.push(along);
        }
        // Other indices would read other bytes, so the whole tile counts as read.
        let (offsets, footprint) = (offsets(layout, held.count(), indices), Footprint::solid(layout.bytes()));
        Ok(self.read_slot(op, slot, &offsets, &footprint, Completion::at(self.now()))?.into())
    }

    pub(super) fn copy_async(&mut self, op: &'p Op, access: &Access, layout: &Layout) -> Result<()> {
        let (slot, operands) = op.operands.split_last().expect("a copy has a slot");
        let slot = self.locate(*slot);
        let addresses = self.addresses(op, slot.0, layout, true);
        let tile = self.load(op, access, operands, &addresses.held)?;
        self.write_slot(op, slot, &addresses, &tile, self.me().open_copies.clone())
    }

    pub(super) fn copy_commit(&mut self) {
        let actor = self.me_mut();
        actor.copies.push_back(std::mem::take(&mut actor.open_copies));
    }

    pub(super) fn copy_wait(&mut self, pending: u32) {
        let now = self.now();
        Completion::finish_all_but(pending, &mut self.me_mut().copies, now);
    }
}
