//! Buffers in shared memory, the rings that they form, and the producer that fills those.

use super::{BufferId, Kind, Op, Program, RingId, SharedLayout};
use wave_core::Location;
use wave_core::target::{GROUP_WAVES, widest_wgmma};

/// What a producer keeps whose threads hold a tile on its way.
const TURNING_REGISTERS: u32 = 88;

/// Shared memory for some number of tiles.
#[derive(Clone)]
pub(crate) struct Buffer {
    pub name: String,
    pub location: Location,
    pub layout: SharedLayout,
    pub slots: u32,
    /// Whether something other than the workgroup's barrier orders the accesses. It then keeps its memory for the
    /// whole dispatch.
    pub self_ordered: bool,
    /// The buffer whose bytes this one has: under other names of its dims, or for the pieces of another store.
    pub alias_of: Option<BufferId>,
    /// Set by the allocator.
    pub offset: u32,
}

/// Buffers that the producer fills and the computing waves drain, slot by slot, with a pair of `mbarrier`s a slot.
#[derive(Clone)]
pub(crate) struct Ring {
    pub buffers: Vec<BufferId>,
    pub copier: Copier,
    /// The number of loops around its use.
    pub depth: u32,
    /// The first and the last link of a step's chain of products that uses it.
    pub span: [u32; 2],
    pub slots: u32,
    /// Whether workgroups of the cluster write into each other's slots.
    pub multicast: bool,
    /// Of the barriers. Set by the allocator.
    pub offset: u32,
}

/// Who fills a ring, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Copier {
    /// The computing waves do, with a tile of their own. All the others are the producer's.
    Handover,
    /// One thread draws a ticket, which the producer reads too.
    Queue,
    Tma,
    CpAsync,
    Registers,
}

impl Buffer {
    pub fn bytes(&self) -> u32 {
        self.layout.slot_bytes().saturating_mul(self.slots)
    }
}

impl Ring {
    /// A ring of one slot, with no buffer yet.
    pub fn new(copier: Copier, depth: u32, span: [u32; 2]) -> Self {
        Self { buffers: vec![], copier, depth, span, slots: 1, multicast: false, offset: 0 }
    }
}

impl Program {
    /// A buffer with one slot.
    pub fn add_buffer(&mut self, name: String, location: Location, layout: SharedLayout) -> BufferId {
        self.buffers.push(Buffer { name, location, layout, slots: 1, self_ordered: false, alias_of: None, offset: 0 });
        BufferId(self.buffers.len() - 1)
    }

    /// The buffer that owns the bytes of `buffer`.
    pub fn owner(&self, buffer: BufferId) -> BufferId {
        self.buffers[buffer].alias_of.unwrap_or(buffer)
    }

    /// The buffers whose slots lie side by side with those of `buffer`, in their order and with itself.
    pub fn beside(&self, buffer: BufferId) -> Vec<BufferId> {
        self.group_of(buffer).map_or_else(|| vec![buffer], <[_]>::to_vec)
    }

    fn group_of(&self, buffer: BufferId) -> Option<&[BufferId]> {
        self.side_by_side.iter().map(Vec::as_slice).find(|group| group.contains(&buffer))
    }

    /// The bytes from one slot of `buffer` to the next.
    pub fn slot_pitch(&self, buffer: BufferId) -> u32 {
        self.buffers[buffer].layout.slot_bytes() * self.group_of(buffer).map_or(1, <[_]>::len) as u32
    }

    /// Where a slot of `buffer` starts in shared memory.
    pub fn slot_offset(&self, buffer: BufferId, slot: u32) -> u32 {
        self.buffers[buffer].offset + slot * self.slot_pitch(buffer)
    }

    pub fn ring_of(&self, buffer: BufferId) -> Option<RingId> {
        self.rings.iter().position(|ring| ring.buffers.contains(&buffer)).map(RingId)
    }

    /// The buffers of `ring` that are no aliases.
    pub fn filled_buffers(&self, ring: RingId) -> impl Iterator<Item = BufferId> {
        self.rings[ring].buffers.iter().copied().filter(|buffer| self.buffers[*buffer].alias_of.is_none())
    }

    /// The waves that signal a full slot of `ring`.
    pub fn filling_waves(&self, ring: RingId) -> u32 {
        match self.rings[ring].copier {
            Copier::Handover => self.waves,
            Copier::Tma => 1,
            Copier::Queue | Copier::CpAsync | Copier::Registers => self.producer_waves(),
        }
    }

    /// The waves that signal a free slot of `ring`.
    pub fn draining_waves(&self, ring: RingId) -> u32 {
        match self.rings[ring] {
            Ring { copier: Copier::Queue, .. } => self.waves + self.producer_waves(),
            Ring { multicast: true, .. } => self.waves * self.grid.cluster,
            _ => self.waves,
        }
    }

    /// Whether anything but `wgmma` reads the slots of `ring`.
    pub fn is_read_by_threads(&self, ring: RingId) -> bool {
        self.body.any(|op| {
            let reads = matches!(op.kind, Kind::LoadShared | Kind::Gather(_) | Kind::Product(_));
            reads && !op.is_asynchronous_product() && self.takes_slot_of(op, ring)
        })
    }

    pub fn is_read_by_wgmma(&self, ring: RingId) -> bool {
        self.body.any(|op| op.is_asynchronous_product() && self.takes_slot_of(op, ring))
    }

    fn takes_slot_of(&self, op: &Op, ring: RingId) -> bool {
        op.operands.iter().filter_map(|slot| self.buffer(*slot)).any(|buffer| self.ring_of(buffer) == Some(ring))
    }

    /// Whether another buffer has the same bytes as `buffer`.
    pub fn has_alias(&self, buffer: BufferId) -> bool {
        self.buffers.iter().any(|other| other.alias_of == Some(self.owner(buffer)))
    }

    /// The waves that run the producer's part. One thread can do all that TMA needs.
    pub fn producer_waves(&self) -> u32 {
        match self.rings.iter().map(|ring| ring.copier).max() {
            None | Some(Copier::Handover) => 0,
            Some(Copier::Queue | Copier::Tma) => 1,
            Some(Copier::CpAsync | Copier::Registers) => GROUP_WAVES,
        }
    }

    /// The registers that each thread of the producer keeps, if it is launched as a whole warpgroup that gives the
    /// rest to the computing waves.
    pub fn producer_registers(&self) -> Option<u32> {
        let copier = self.rings.iter().map(|ring| ring.copier).max().filter(|_| matches!(self.waves, 8 | 12 | 16))?;
        Some(match copier {
            Copier::Handover | Copier::Queue | Copier::Tma => self.target.least_registers(),
            Copier::CpAsync => self.target.copying_registers(self.waves),
            Copier::Registers => TURNING_REGISTERS,
        })
    }

    /// All the waves of a workgroup.
    pub fn launched_waves(&self) -> u32 {
        self.waves + self.producer_registers().map_or(self.producer_waves(), |_| GROUP_WAVES)
    }

    /// The most columns of one `wgmma`.
    pub fn widest_wgmma(&self) -> u32 {
        widest_wgmma(self.target.registers_of(self.launched_waves()))
    }

    /// The registers that each computing thread can have.
    pub fn thread_registers(&self) -> u32 {
        match self.producer_registers() {
            Some(kept) => self.target.registers_beside_producer(self.waves, kept),
            None => self.target.registers_of(self.launched_waves()),
        }
    }
}
