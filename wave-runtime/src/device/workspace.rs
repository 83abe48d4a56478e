//! Temporary memory for launches on a GPU.

use super::Resources;
use super::gpu::{Gpu, Stream};
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use wave_core::Result;

/// A stream runs one launch at a time, so all of its launches share one buffer.
#[derive(Default)]
pub(crate) struct Workspaces(Mutex<Vec<Workspace>>);

struct Workspace {
    gpu: Arc<dyn Gpu>,
    user: (Stream, Option<ThreadId>),
    address: u64,
    bytes: usize,
}

impl Resources {
    /// Lends `queue` the address of `bytes` bytes. No other launch that needs them comes between what it queues.
    pub fn lend_workspace(&self, stream: Stream, bytes: usize, queue: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        let user = (stream, (stream == Stream::PER_THREAD).then(|| thread::current().id()));
        let mut all = self.workspaces.0.lock();
        // One that is outgrown is kept, since freeing it would wait for the GPU.
        if let Some(found) = all.iter().find(|space| space.user == user && space.bytes >= bytes) {
            return queue(found.address);
        }
        let allocate = |bytes| self.allocate(bytes).map(|address| (address, bytes));
        // Room to grow is not worth running out of memory for.
        let (address, bytes) = allocate(bytes.next_power_of_two().max(1 << 20)).or_else(|_| allocate(bytes.max(1)))?;
        all.push(Workspace { gpu: self.gpu.clone(), user, address, bytes });
        queue(address)
    }
}

/// Lends `queue` memory that belongs to the graph which a caller's `stream` is capturing. A graph may run on any stream and
/// outlive the device, so it cannot use a stream's buffer.
pub(crate) fn lend_in_graph(
    gpu: &dyn Gpu,
    stream: Stream,
    bytes: usize,
    queue: impl FnOnce(u64) -> Result<()>,
) -> Result<()> {
    let address = gpu.allocate_in_order(bytes.max(1), stream)?;
    let queued = queue(address);
    // SAFETY: `allocate_in_order` gave this address, and only what has been queued uses it.
    queued.and(unsafe { gpu.free_in_order(address, stream) })
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // SAFETY: `allocate` gave this address, and no new launch can use it.
        unsafe { self.gpu.free(self.address) }
    }
}
