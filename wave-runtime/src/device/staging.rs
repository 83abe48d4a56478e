//! Pinned memory of the host's, through which a copy goes if the host is not to wait for it.

use super::events::Mark;
use super::gpu::{Gpu, Stream};
use parking_lot::Mutex;
use std::sync::Arc;
use wave_core::Result;

const SMALLEST_STAGE: usize = 4096;

/// Those that no caller holds. Their last copies may still be on their way.
#[derive(Default)]
pub(crate) struct Stages(Mutex<Vec<Stage>>);

pub(crate) struct Stage {
    gpu: Arc<dyn Gpu>,
    start: *mut u8,
    room: usize,
    /// The end of its last copy.
    busy_until: Option<Mark>,
}

// SAFETY: the memory is this value's alone, and only `&mut self` reaches it.
unsafe impl Send for Stage {}
// SAFETY: as above.
unsafe impl Sync for Stage {}

impl Stages {
    /// One with room for `bytes`, which no copy uses.
    pub fn take(&self, gpu: &Arc<dyn Gpu>, bytes: usize) -> Result<Stage> {
        let (mut all, room) = (self.0.lock(), bytes.next_power_of_two().max(SMALLEST_STAGE));
        match all.iter().position(|stage| stage.room == room && stage.is_idle().unwrap_or(false)) {
            Some(at) => Ok(all.remove(at)),
            None => Ok(Stage { gpu: gpu.clone(), start: gpu.allocate_pinned(room)?, room, busy_until: None }),
        }
    }

    pub fn give_back(&self, stage: Stage) {
        self.0.lock().push(stage);
    }
}

impl Stage {
    pub fn is_idle(&self) -> Result<bool> {
        self.busy_until.as_ref().map_or(Ok(true), Mark::is_reached)
    }

    /// # Safety
    /// The stage is idle, and `bytes` fit both it and the allocation at `address`. If this fails, it is dropped unused.
    pub unsafe fn start_upload(&mut self, address: u64, bytes: &[u8], stream: Stream) -> Result<()> {
        // SAFETY: by the caller's promise. Dropping a stage waits for the GPU.
        unsafe {
            self.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            self.gpu.start_upload(address, self.start, bytes.len(), stream)?;
        }
        Mark::new(&self.gpu, stream).map(|mark| self.busy_until = Some(mark))
    }

    /// # Safety
    /// As for [`start_upload`](Self::start_upload).
    pub unsafe fn start_download(&mut self, address: u64, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.gpu.start_download(address, self.start, bytes, stream) }?;
        Mark::new(&self.gpu, stream).map(|mark| self.busy_until = Some(mark))
    }

    /// Waits for the last copy, and gives its bytes.
    ///
    /// # Safety
    /// That copy had as many.
    pub unsafe fn finish(&mut self, bytes: usize) -> Result<&[u8]> {
        self.busy_until.as_ref().map_or(Ok(()), Mark::synchronize)?;
        // SAFETY: the copy has filled them, and has ended.
        Ok(unsafe { std::slice::from_raw_parts(self.start, bytes) })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // SAFETY: `allocate_pinned` gave this address.
        unsafe { self.gpu.free_pinned(self.start) }
    }
}
