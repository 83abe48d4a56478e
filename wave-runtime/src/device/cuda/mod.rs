//! NVIDIA GPUs, through the driver API. The library is loaded at run time, and the driver compiles the PTX.

mod driver;
mod module;

use super::gpu::{CAPTURES, Gpu, Info, Module, RawEvent, RawGraph, Stream};
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use driver::{Status, check};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;
use wave_core::compiled::Variant;
use wave_core::{Error, Result, Target};

/// The oldest driver that takes the PTX for `sm_90a`.
const OLDEST_DRIVER_FOR_HOPPER: i32 = 12_030;

pub(super) struct Cuda {
    /// The device's primary context, which other libraries in the process use too. It is never released.
    context: sys::CUcontext,
    info: Info,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for Cuda {}
// SAFETY: as above.
unsafe impl Sync for Cuda {}

/// How many GPUs there are, or why the driver does not start.
pub(super) fn count() -> Result<u32> {
    driver::load()?;
    let mut count = 0;
    // SAFETY: the second call writes only to `count`.
    unsafe {
        check(driver::cuInit(0), "starting the driver")?;
        check(driver::cuDeviceGetCount(&mut count), "counting the GPUs").map(|()| count as u32)
    }
}

/// Opens a GPU, or says why not.
pub(super) fn open(number: u32) -> Result<Cuda> {
    let (count, mut version, mut device, mut context, mut name) = (count()?, 0, 0, null_mut(), [0u8; 256]);
    if number >= count {
        return Err(Error::new(format!("the driver sees {count} GPUs")));
    }
    // SAFETY: each call writes only to the variable that it is given.
    unsafe {
        check(driver::cuDriverGetVersion(&mut version), "reading the driver's version")?;
        check(driver::cuDeviceGet(&mut device, number as i32), "opening the GPU")?;
        check(driver::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device), "reading the GPU's name")?;
        let attribute = |attribute| {
            let mut value = 0;
            check(driver::cuDeviceGetAttribute(&mut value, attribute, device), "asking about the GPU").map(|()| value)
        };
        let model = text(&name);
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let targets = match (major, attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) {
            (9, 0) if version >= OLDEST_DRIVER_FOR_HOPPER => vec![Target::Sm90a, Target::Sm80],
            (8.., _) => vec![Target::Sm80],
            (_, minor) => {
                return Err(Error::new(format!("{model} has compute capability {major}.{minor}, and wave needs 8.0")));
            }
        };
        let compute_units = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
        check(driver::cuDevicePrimaryCtxRetain(&mut context, device), "making a context")?;
        Ok(Cuda { context, info: Info { model, targets, compute_units } })
    }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).map(|text| text.to_string_lossy().trim().to_owned()).unwrap_or_default()
}

/// Puts the thread's own context back when dropped.
struct Current {
    pushed: bool,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: `enter` pushed a context on this thread.
            _ = unsafe { driver::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

impl Cuda {
    fn enter(&self) -> Result<Current> {
        let mut current = null_mut();
        // SAFETY: the context is never released.
        unsafe {
            check(driver::cuCtxGetCurrent(&mut current), "finding the current context")?;
            if current != self.context {
                check(driver::cuCtxPushCurrent_v2(self.context), "entering the GPU's context")?;
            }
        }
        Ok(Current { pushed: current != self.context })
    }

    /// Runs `release` once the GPU is idle. After a fault it never is, and the process keeps the resource.
    fn when_idle(&self, release: impl FnOnce() -> Status) {
        let (_no_capture, Ok(_current)) = (CAPTURES.read(), self.enter()) else { return };
        // SAFETY: the context is current.
        if unsafe { driver::cuCtxSynchronize() } == 0 {
            _ = release();
        }
    }
}

impl Gpu for Cuda {
    fn info(&self) -> &Info {
        &self.info
    }

    fn entered(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _current = self.enter()?;
        calls()
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let (_current, mut address) = (self.enter()?, 0);
        // SAFETY: the call writes only to `address`.
        check(unsafe { driver::cuMemAlloc_v2(&mut address, bytes) }, format_args!("allocating {bytes} bytes"))?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: by the caller's promise.
        self.when_idle(|| unsafe { driver::cuMemFree_v2(address) });
    }

    fn is_capturing(&self, stream: Stream) -> Result<bool> {
        const NONE: sys::CUstreamCaptureStatus = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (_current, mut status) = (self.enter()?, NONE);
        // SAFETY: the stream is vouched for in `Device::on_stream`, and the call writes only to `status`.
        check(unsafe { driver::cuStreamIsCapturing(stream.raw(), &mut status) }, "asking about the stream")?;
        Ok(status != NONE)
    }

    fn allocate_in_order(&self, bytes: usize, stream: Stream) -> Result<u64> {
        let (_current, mut address) = (self.enter()?, 0);
        // SAFETY: the stream is vouched for in `Device::on_stream`, and the call writes only to `address`.
        let status = unsafe { driver::cuMemAllocAsync(&mut address, bytes, stream.raw()) };
        check(status, format_args!("allocating {bytes} bytes")).map(|()| address)
    }

    unsafe fn free_in_order(&self, address: u64, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { driver::cuMemFreeAsync(address, stream.raw()) }, "freeing memory")
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let (_current, mut start) = (self.enter()?, null_mut());
        // SAFETY: the call writes only to `start`.
        let status = unsafe { driver::cuMemHostAlloc(&mut start, bytes, 0) };
        check(status, format_args!("pinning {bytes} bytes of the host's memory")).map(|()| start.cast())
    }

    unsafe fn free_pinned(&self, start: *mut u8) {
        // SAFETY: by the caller's promise.
        self.when_idle(|| unsafe { driver::cuMemFreeHost(start.cast()) });
    }

    unsafe fn start_upload(&self, address: u64, from: *const u8, bytes: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { driver::cuMemcpyHtoDAsync_v2(address, from.cast(), bytes, stream.raw()) }, "copying to the GPU")
    }

    unsafe fn start_download(&self, address: u64, to: *mut u8, bytes: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { driver::cuMemcpyDtoHAsync_v2(to.cast(), address, bytes, stream.raw()) }, "copying from the GPU")
    }

    unsafe fn zero(&self, address: u64, bytes: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { driver::cuMemsetD8Async(address, 0, bytes, stream.raw()) }, "clearing memory")
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is the default one, or vouched for in `Device::on_stream`.
        check(unsafe { driver::cuStreamSynchronize(stream.raw()) }, "running the queued work")
    }

    fn create_stream(&self) -> Result<Stream> {
        let (_current, mut stream) = (self.enter()?, null_mut());
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes only to `stream`.
        check(unsafe { driver::cuStreamCreate(&mut stream, flags) }, "making a stream")?;
        Ok(Stream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: Stream) {
        // SAFETY: by the caller's promise.
        self.when_idle(|| unsafe { driver::cuStreamDestroy_v2(stream.raw()) });
    }

    fn create_event(&self) -> Result<RawEvent> {
        let (_current, mut event) = (self.enter()?, null_mut());
        // SAFETY: the call writes only to `event`.
        check(unsafe { driver::cuEventCreate(&mut event, 0) }, "making an event").map(|()| RawEvent(event as usize))
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        let Ok(_current) = self.enter() else { return };
        // SAFETY: by the caller's promise.
        _ = check(unsafe { driver::cuEventDestroy_v2(event.0 as _) }, "releasing an event");
    }

    fn record(&self, event: RawEvent, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both handles are live.
        check(unsafe { driver::cuEventRecord(event.0 as _, stream.raw()) }, "recording an event")
    }

    fn wait_for(&self, event: RawEvent, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both handles are live.
        check(unsafe { driver::cuStreamWaitEvent(stream.raw(), event.0 as _, 0) }, "ordering two streams")
    }

    fn is_reached(&self, event: RawEvent) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the event is live.
        match unsafe { driver::cuEventQuery(event.0 as _) } {
            driver::NOT_READY => Ok(false),
            status => check(status, "running the queued work").map(|()| true),
        }
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the event is live.
        check(unsafe { driver::cuEventSynchronize(event.0 as _) }, "running the queued work")
    }

    fn milliseconds_between(&self, start: RawEvent, end: RawEvent) -> Result<f32> {
        let (_current, mut time) = (self.enter()?, 0.0);
        // SAFETY: the events are live, and the call writes only to `time`.
        check(unsafe { driver::cuEventElapsedTime(&mut time, start.0 as _, end.0 as _) }, "reading the time")
            .map(|()| time)
    }

    fn capture(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<RawGraph> {
        let (_alone, _current) = (CAPTURES.write(), self.enter()?);
        let (mut graph, mut ready) = (null_mut(), null_mut());
        // SAFETY: the stream is live, each call writes only to the variable that it is given, and `ready` does not need `graph`.
        unsafe {
            check(
                driver::cuStreamBeginCapture_v2(stream.raw(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                "starting a capture",
            )?;
            let (queued, ended) =
                (work(), check(driver::cuStreamEndCapture(stream.raw(), &mut graph), "ending a capture"));
            let build = |()| check(driver::cuGraphInstantiateWithFlags(&mut ready, graph, 0), "building a graph");
            let built = queued.and(ended).and_then(build);
            if !graph.is_null() {
                _ = check(driver::cuGraphDestroy(graph), "releasing a graph");
            }
            built.map(|()| RawGraph(ready as usize))
        }
    }

    unsafe fn launch_graph(&self, graph: RawGraph, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { driver::cuGraphLaunch(graph.0 as _, stream.raw()) }, "launching a graph")
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) {
        // SAFETY: by the caller's promise.
        self.when_idle(|| unsafe { driver::cuGraphExecDestroy(graph.0 as _) });
    }

    fn load(self: Arc<Self>, variant: &Variant) -> Result<Box<dyn Module>> {
        Ok(Box::new(module::Loaded::new(self, variant)?))
    }
}
