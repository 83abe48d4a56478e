//! What the launcher needs from a vendor's driver.

use parking_lot::RwLock;
use std::ffi::CString;
use std::fmt;
use std::sync::Arc;
use wave_core::compiled::{Dispatch, Variant};
use wave_core::{DType, Error, Result, Target};

/// A wait for a whole GPU breaks a capture on it. So a capture holds this alone, and such a wait shares it.
pub(super) static CAPTURES: RwLock<()> = RwLock::new(());

/// A `CUevent` or a `hipEvent_t`.
#[derive(Clone, Copy)]
pub(crate) struct RawEvent(pub usize);

/// A `CUgraphExec` or a `hipGraphExec_t`.
#[derive(Clone, Copy)]
pub(crate) struct RawGraph(pub usize);

/// A `CUstream` or a `hipStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Stream(pub usize);

impl Stream {
    pub const DEFAULT: Self = Self(0);
    /// With both vendors, this handle stands for another stream in each thread.
    pub const PER_THREAD: Self = Self(2);

    pub fn raw<T>(self) -> *mut T {
        self.0 as *mut T
    }
}

pub(crate) struct Info {
    pub model: String,
    /// What it runs, the best first. There is at least one.
    pub targets: Vec<Target>,
    pub compute_units: u32,
}

/// One GPU. Any thread may call it, and finds its own current device unchanged afterwards.
///
/// The unsafe methods need their range of addresses to lie in a live allocation. A handle is one that this GPU has made
/// and not destroyed, or a stream that `Device::on_stream` vouches for.
pub(crate) trait Gpu: Send + Sync {
    fn info(&self) -> &Info;
    /// Runs `calls` with this as the thread's GPU, so that each of them need not make it so.
    fn entered(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<()>;
    fn allocate(&self, bytes: usize) -> Result<u64>;
    /// Waits for all work on the GPU first.
    unsafe fn free(&self, address: u64);
    /// Whether work for `stream` goes into a graph, in place of running.
    fn is_capturing(&self, stream: Stream) -> Result<bool>;
    /// Memory for the work that `stream` gets between this and [`free_in_order`](Self::free_in_order).
    fn allocate_in_order(&self, bytes: usize, stream: Stream) -> Result<u64>;
    unsafe fn free_in_order(&self, address: u64, stream: Stream) -> Result<()>;
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8>;
    /// Waits for all work on the GPU first.
    unsafe fn free_pinned(&self, start: *mut u8);
    /// The host's bytes must last, unchanged, until the stream has done the copy.
    unsafe fn start_upload(&self, address: u64, from: *const u8, bytes: usize, stream: Stream) -> Result<()>;
    /// The host's bytes must last, unused, until the stream has done the copy.
    unsafe fn start_download(&self, address: u64, to: *mut u8, bytes: usize, stream: Stream) -> Result<()>;
    /// Returns when `bytes` has been written.
    unsafe fn download(&self, address: u64, bytes: &mut [u8], stream: Stream) -> Result<()> {
        // So a fault in earlier work is not put down to the copy.
        self.synchronize(stream)?;
        // SAFETY: by the caller's promise; `bytes` outlives the wait.
        unsafe { self.start_download(address, bytes.as_mut_ptr(), bytes.len(), stream) }?;
        self.synchronize(stream)
    }
    unsafe fn zero(&self, address: u64, bytes: usize, stream: Stream) -> Result<()>;

    /// One that does not wait for the default stream.
    fn create_stream(&self) -> Result<Stream>;
    /// Waits for all work on the GPU first.
    unsafe fn destroy_stream(&self, stream: Stream);
    fn synchronize(&self, stream: Stream) -> Result<()>;

    fn create_event(&self) -> Result<RawEvent>;
    /// Work that waits for it still does so.
    unsafe fn destroy_event(&self, event: RawEvent);
    fn record(&self, event: RawEvent, stream: Stream) -> Result<()>;
    fn wait_for(&self, event: RawEvent, stream: Stream) -> Result<()>;
    fn is_reached(&self, event: RawEvent) -> Result<bool>;
    fn synchronize_event(&self, event: RawEvent) -> Result<()>;
    fn milliseconds_between(&self, start: RawEvent, end: RawEvent) -> Result<f32>;

    /// What `work` queues on `stream`, which does not run it. `work` may not allocate, free or wait.
    fn capture(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<RawGraph>;
    /// All the memory and the code that it uses must be live.
    unsafe fn launch_graph(&self, graph: RawGraph, stream: Stream) -> Result<()>;
    /// Waits for all work on the GPU first.
    unsafe fn destroy_graph(&self, graph: RawGraph);

    fn load(self: Arc<Self>, variant: &Variant) -> Result<Box<dyn Module>>;
}

/// A variant's code on a GPU. Dropping it waits for the GPU. Entries are numbered as the variant's dispatches are.
pub(crate) trait Module: Send + Sync {
    /// How many workgroups of an entry the GPU runs at once.
    fn resident(&self, entry: usize) -> u32;

    fn encode(&self, _map: &MapDescription, _address: u64) -> Result<[u8; 128]> {
        Err(Error::new("the kernel needs a tensor map, and this GPU has none"))
    }

    /// # Safety
    /// The call is what the variant's plan gives for live tensors that its facts describe.
    unsafe fn launch(&self, call: &Call, stream: Stream) -> Result<()>;
}

/// One dispatch, with every number known.
pub(crate) struct Call<'a> {
    pub entry: usize,
    pub dispatch: &'a Dispatch,
    pub workgroups: u32,
    /// The arguments as the entry point reads them, and where each starts.
    pub arguments: &'a [u8],
    pub offsets: &'a [usize],
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` as {} workgroups of {} threads", self.dispatch.entry, self.workgroups, self.dispatch.threads)
    }
}

/// The name by which a driver finds a dispatch's entry point.
pub(super) fn entry_name(dispatch: &Dispatch) -> Result<CString> {
    CString::new(&*dispatch.entry).map_err(|_| Error::new("an entry point's name holds a NUL"))
}

/// All of a tensor map but the tensor's address. The first axis has a stride of 1.
pub(crate) struct MapDescription {
    pub dtype: DType,
    pub lengths: Vec<u64>,
    /// In bytes, for each axis but the first.
    pub strides: Vec<u64>,
    pub boxes: Vec<u32>,
    pub swizzle: u32,
}
