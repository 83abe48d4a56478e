//! What all the `Device`s of one GPU share: its spare memory and streams.

use super::Place;
use super::gpu::{Gpu, RawGraph, Stream};
use super::staging::Stages;
use super::workspace::Workspaces;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};
use wave_core::Result;

/// The most memory that dropped tensors keep for later ones.
const MOST_SPARE_BYTES: usize = 4 << 30;
const SMALLEST_BLOCK: usize = 512;
/// A block is less than this much larger than its tensor, and at most an eighth larger unless it is the smallest.
const COARSEST_STEP: usize = 2 << 20;

pub(crate) struct Resources {
    pub gpu: Arc<dyn Gpu>,
    pub workspaces: Workspaces,
    pub stages: Stages,
    spare: Mutex<Spare>,
    /// No stream is destroyed before all this is, so a handle always stands for one order of work.
    idle_streams: Mutex<Vec<Stream>>,
    /// It never runs work, so no other thread has cause to touch it while it captures.
    capturing_stream: Mutex<Option<Stream>>,
}

/// Blocks by their size and the stream that used them last. Its later work can use them again with no wait.
#[derive(Default)]
struct Spare {
    blocks: FxHashMap<(Stream, usize), Vec<u64>>,
    bytes: usize,
}

/// Memory from [`Resources::take`].
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub address: u64,
    bytes: usize,
}

/// A stream of wave's own, until it is dropped.
pub(crate) struct Lease {
    pub stream: Stream,
    resources: Arc<Resources>,
}

impl Resources {
    /// Those of `place`, which `gpu` is.
    pub fn of(place: Place, gpu: impl Gpu + 'static) -> Arc<Self> {
        static OPEN: Mutex<Vec<(Place, Weak<Resources>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        if let Some(resources) = open.iter().filter(|it| it.0 == place).find_map(|it| it.1.upgrade()) {
            return resources;
        }
        let (workspaces, stages, spare, idle_streams, capturing_stream) = Default::default();
        let resources =
            Arc::new(Self { gpu: Arc::new(gpu), workspaces, stages, spare, idle_streams, capturing_stream });
        open.retain(|it| it.0 != place);
        open.push((place, Arc::downgrade(&resources)));
        resources
    }

    pub fn lease_stream(self: &Arc<Self>) -> Result<Lease> {
        let idle = self.idle_streams.lock().pop();
        Ok(Lease { stream: idle.map_or_else(|| self.gpu.create_stream(), Ok)?, resources: self.clone() })
    }

    /// A graph of what `work` queues on the stream that it is given.
    pub fn capture(&self, mut work: impl FnMut(Stream) -> Result<()>) -> Result<RawGraph> {
        let mut kept = self.capturing_stream.lock();
        let stream = kept.map_or_else(|| self.gpu.create_stream(), Ok)?;
        *kept = Some(stream);
        self.gpu.capture(stream, &mut || work(stream))
    }

    /// New memory, for which the spare blocks make room if they must.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        self.gpu.allocate(bytes).or_else(|_| {
            self.free_spare();
            self.gpu.allocate(bytes)
        })
    }

    /// At least `bytes` for the later work of `stream`.
    pub fn take(&self, bytes: usize, stream: Stream) -> Result<Block> {
        let step = (bytes.next_power_of_two() / 16).clamp(SMALLEST_BLOCK, COARSEST_STEP);
        let rounded = bytes.next_multiple_of(step);
        let mut spare = self.spare.lock();
        if let Some(address) = spare.blocks.get_mut(&(stream, rounded)).and_then(Vec::pop) {
            spare.bytes -= rounded;
            return Ok(Block { address, bytes: rounded });
        }
        drop(spare);
        let with_room = self.gpu.allocate(rounded).map(|address| Block { address, bytes: rounded });
        with_room.or_else(|_| Ok(Block { address: self.allocate(bytes)?, bytes }))
    }

    /// # Safety
    /// `block` is from [`take`](Self::take), and only work that `stream` already has or waits for may still use it.
    pub unsafe fn give_back(&self, block: Block, stream: Stream) {
        let mut spare = self.spare.lock();
        spare.blocks.entry((stream, block.bytes)).or_default().push(block.address);
        spare.bytes += block.bytes;
        if spare.bytes > MOST_SPARE_BYTES {
            drop(spare);
            self.free_spare();
        }
    }

    /// This waits for the GPU.
    fn free_spare(&self) {
        let spare = std::mem::take(&mut *self.spare.lock());
        // SAFETY: each address is from `allocate`, and no new work can use it.
        spare.blocks.into_values().flatten().for_each(|address| unsafe { self.gpu.free(address) });
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        self.free_spare();
        let streams = self.idle_streams.get_mut().drain(..).chain(*self.capturing_stream.get_mut());
        // SAFETY: each lease keeps this alive, so all have ended.
        streams.for_each(|stream| unsafe { self.gpu.destroy_stream(stream) });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resources.idle_streams.lock().push(self.stream);
    }
}
