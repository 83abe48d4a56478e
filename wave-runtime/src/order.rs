//! Orders the work that different streams do on the same memory.

use crate::Device;
use crate::device::Resources;
use crate::device::events::Mark;
use crate::device::gpu::Stream;
use crate::memory::Allocation;
use parking_lot::MutexGuard;
use smallvec::SmallVec;
use wave_core::Result;

/// The streams that may still have work on some memory.
#[derive(Default)]
pub(crate) struct Users {
    writer: Option<Stream>,
    /// Those that have read it since. Each is behind the writer.
    readers: SmallVec<[Stream; 2]>,
}

/// Some memory, and whether it is written.
pub(crate) type Use<'a> = (&'a Allocation, bool);

impl Users {
    /// The other streams that new work on `stream` must wait for.
    pub fn conflicts(&self, stream: Stream, writes: bool) -> impl Iterator<Item = Stream> {
        let writer = self.writer.filter(|_| !self.readers.contains(&stream));
        let readers = self.readers.iter().copied().filter(move |_| writes);
        writer.into_iter().chain(readers).filter(move |other| *other != stream)
    }

    fn add(&mut self, stream: Stream, writes: bool) {
        if writes {
            *self = Self { writer: Some(stream), readers: SmallVec::new() };
        } else if !self.readers.contains(&stream) {
            self.readers.push(stream);
        }
    }
}

/// Keeps the later work of `stream` behind all that the `earlier` ones have so far.
pub(crate) fn follow(resources: &Resources, earlier: impl Iterator<Item = Stream>, stream: Stream) -> Result<()> {
    let mut earlier: SmallVec<[Stream; 4]> = earlier.collect();
    earlier.sort();
    earlier.dedup();
    earlier.into_iter().try_for_each(|other| Mark::new(&resources.gpu, other)?.precede(stream))
}

/// Locks each memory once, in the same order in every thread, and says whether any of its uses writes it.
pub(crate) fn lock_all<'a>(uses: impl IntoIterator<Item = Use<'a>>) -> SmallVec<[(MutexGuard<'a, Users>, bool); 8]> {
    let mut uses: SmallVec<[Use; 8]> = uses.into_iter().collect();
    uses.sort_unstable_by_key(|(memory, writes)| (std::ptr::from_ref(*memory), !writes));
    uses.dedup_by_key(|(memory, _)| std::ptr::from_ref(*memory));
    uses.into_iter().map(|(memory, writes)| (memory.lock(), writes)).collect()
}

/// Calls `work` once the stream of `device` is behind all that conflicts with `uses`. Meanwhile no other thread starts
/// work on that memory. On a stream of the caller's, the order is the caller's to keep.
pub(crate) fn in_order<'a, T>(
    device: &Device,
    uses: impl IntoIterator<Item = Use<'a>>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if device.has_foreign_stream() {
        uses.into_iter().for_each(|(memory, _)| memory.expose());
        return work();
    }
    let mut locked = lock_all(uses);
    if let Some(resources) = device.resources() {
        let stream = device.stream();
        follow(resources, locked.iter().flat_map(|(users, writes)| users.conflicts(stream, *writes)), stream)?;
        locked.iter_mut().for_each(|(users, writes)| users.add(stream, *writes));
    }
    work()
}
