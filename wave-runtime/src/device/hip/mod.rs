//! AMD GPUs, through HIP's module API. The library is loaded at run time.

pub mod api;
mod library;
mod module;

use super::gpu::{CAPTURES, Gpu, Info, Module, RawEvent, RawGraph, Stream};
use api::check;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use wave_core::compiled::Variant;
use wave_core::{Error, Result, Target};

pub(super) struct Hip {
    number: i32,
    info: Info,
}

/// How many GPUs there are, or why HIP does not start.
pub(super) fn count() -> Result<u32> {
    api::load()?;
    let mut count = 0;
    // SAFETY: the call writes only to `count`.
    check(unsafe { api::hipGetDeviceCount(&mut count) }, "counting the GPUs").map(|()| count as u32)
}

/// Opens a GPU, or says why not.
pub(super) fn open(number: u32) -> Result<Hip> {
    let count = count()?;
    if number >= count {
        return Err(Error::new(format!("HIP sees {count} GPUs")));
    }
    // SAFETY: the call writes only to the properties, which are plain data.
    let properties = unsafe {
        let mut properties: api::hipDeviceProp_tR0600 = std::mem::zeroed();
        check(api::hipGetDevicePropertiesR0600(&mut properties, number as i32), "asking about the GPU")?;
        properties
    };
    // The architecture is followed by its features, as in `gfx942:sramecc+:xnack-`.
    let (model, architecture) = (text(&properties.name), text(&properties.gcnArchName));
    let architecture = architecture.split(':').next().unwrap_or_default();
    let target: Target = architecture
        .parse()
        .map_err(|_| Error::new(format!("{model} is a {architecture}, which wave does not compile for")))?;
    let info = Info { model, targets: vec![target], compute_units: properties.multiProcessorCount as u32 };
    Ok(Hip { number: number as i32, info })
}

fn text(characters: &[c_char]) -> String {
    characters.iter().map(|&c| char::from(c as u8)).take_while(|&c| c != '\0').collect()
}

/// Puts the thread's own device back when dropped.
struct Current {
    previous: Option<i32>,
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: the call takes no pointer.
            unsafe { api::hipSetDevice(previous) };
        }
    }
}

impl Hip {
    fn enter(&self) -> Result<Current> {
        let mut current = 0;
        // SAFETY: the first call writes only to `current`.
        unsafe {
            check(api::hipGetDevice(&mut current), "finding the current GPU")?;
            if current != self.number {
                check(api::hipSetDevice(self.number), "choosing the GPU")?;
            }
        }
        Ok(Current { previous: (current != self.number).then_some(current) })
    }

    /// Runs `release` once the GPU is idle. After a fault it never is, and the process keeps the resource.
    fn when_idle(&self, release: impl FnOnce() -> api::hipError_t) -> Result<()> {
        let (_no_capture, _current) = (CAPTURES.read(), self.enter()?);
        // SAFETY: the call takes no pointer.
        check(unsafe { api::hipDeviceSynchronize() }, "running the queued work")?;
        check(release(), "releasing a resource")
    }
}

impl Gpu for Hip {
    fn info(&self) -> &Info {
        &self.info
    }

    fn entered(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _current = self.enter()?;
        calls()
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let (_current, mut address) = (self.enter()?, null_mut());
        // SAFETY: the call writes only to `address`.
        check(unsafe { api::hipMalloc(&mut address, bytes) }, format_args!("allocating {bytes} bytes"))?;
        Ok(address as u64)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: by the caller's promise.
        _ = self.when_idle(|| unsafe { api::hipFree(address as *mut c_void) });
    }

    fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let (_current, mut status) = (self.enter()?, api::hipStreamCaptureStatusNone);
        // SAFETY: the stream is vouched for in `Device::on_stream`, and the call writes only to `status`.
        check(unsafe { api::hipStreamIsCapturing(stream.raw(), &mut status) }, "asking about the stream")?;
        Ok(status != api::hipStreamCaptureStatusNone)
    }

    fn allocate_in_order(&self, bytes: usize, stream: Stream) -> Result<u64> {
        let (_current, mut address) = (self.enter()?, null_mut());
        // SAFETY: the stream is vouched for in `Device::on_stream`, and the call writes only to `address`.
        let status = unsafe { api::hipMallocAsync(&mut address, bytes, stream.raw()) };
        check(status, format_args!("allocating {bytes} bytes")).map(|()| address as u64)
    }

    unsafe fn free_in_order(&self, address: u64, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { api::hipFreeAsync(address as *mut c_void, stream.raw()) }, "freeing memory")
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let (_current, mut start) = (self.enter()?, null_mut());
        // SAFETY: the call writes only to `start`.
        let status = unsafe { api::hipHostMalloc(&mut start, bytes, 0) };
        check(status, format_args!("pinning {bytes} bytes of the host's memory")).map(|()| start.cast())
    }

    unsafe fn free_pinned(&self, start: *mut u8) {
        // SAFETY: by the caller's promise.
        _ = self.when_idle(|| unsafe { api::hipHostFree(start.cast()) });
    }

    unsafe fn start_upload(&self, address: u64, from: *const u8, bytes: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(
            unsafe { api::hipMemcpyAsync(address as _, from.cast(), bytes, api::hipMemcpyHostToDevice, stream.raw()) },
            "copying to the GPU",
        )
    }

    unsafe fn start_download(&self, address: u64, to: *mut u8, bytes: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(
            unsafe { api::hipMemcpyAsync(to.cast(), address as _, bytes, api::hipMemcpyDeviceToHost, stream.raw()) },
            "copying from the GPU",
        )
    }

    unsafe fn zero(&self, address: u64, bytes: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { api::hipMemsetAsync(address as *mut c_void, 0, bytes, stream.raw()) }, "clearing memory")
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is the default one, or vouched for in `Device::on_stream`.
        check(unsafe { api::hipStreamSynchronize(stream.raw()) }, "running the queued work")
    }

    fn create_stream(&self) -> Result<Stream> {
        let (_current, mut stream) = (self.enter()?, null_mut());
        // SAFETY: the call writes only to `stream`.
        check(unsafe { api::hipStreamCreateWithFlags(&mut stream, api::hipStreamNonBlocking) }, "making a stream")?;
        Ok(Stream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: Stream) {
        // SAFETY: by the caller's promise.
        _ = self.when_idle(|| unsafe { api::hipStreamDestroy(stream.raw()) });
    }

    fn create_event(&self) -> Result<RawEvent> {
        let (_current, mut event) = (self.enter()?, null_mut());
        // SAFETY: the call writes only to `event`.
        check(unsafe { api::hipEventCreate(&mut event) }, "making an event").map(|()| RawEvent(event as usize))
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        let Ok(_current) = self.enter() else { return };
        // SAFETY: by the caller's promise.
        _ = check(unsafe { api::hipEventDestroy(event.0 as _) }, "releasing an event");
    }

    fn record(&self, event: RawEvent, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both handles are live.
        check(unsafe { api::hipEventRecord(event.0 as _, stream.raw()) }, "recording an event")
    }

    fn wait_for(&self, event: RawEvent, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both handles are live.
        check(unsafe { api::hipStreamWaitEvent(stream.raw(), event.0 as _, 0) }, "ordering two streams")
    }

    fn is_reached(&self, event: RawEvent) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the event is live.
        match unsafe { api::hipEventQuery(event.0 as _) } {
            // `check` also takes the status off the thread.
            status @ api::hipErrorNotReady => Ok(check(status, "asking about an event").is_ok()),
            status => check(status, "running the queued work").map(|()| true),
        }
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the event is live.
        check(unsafe { api::hipEventSynchronize(event.0 as _) }, "running the queued work")
    }

    fn milliseconds_between(&self, start: RawEvent, end: RawEvent) -> Result<f32> {
        let (_current, mut time) = (self.enter()?, 0.0);
        // SAFETY: the events are live, and the call writes only to `time`.
        check(unsafe { api::hipEventElapsedTime(&mut time, start.0 as _, end.0 as _) }, "reading the time")
            .map(|()| time)
    }

    fn capture(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<RawGraph> {
        let (_alone, _current) = (CAPTURES.write(), self.enter()?);
        let (mut graph, mut ready) = (null_mut(), null_mut());
        // SAFETY: the stream is live, each call writes only to the variable that it is given, and `ready` does not need `graph`.
        unsafe {
            check(
                api::hipStreamBeginCapture(stream.raw(), api::hipStreamCaptureModeThreadLocal),
                "starting a capture",
            )?;
            let (queued, ended) =
                (work(), check(api::hipStreamEndCapture(stream.raw(), &mut graph), "ending a capture"));
            let build = |()| check(api::hipGraphInstantiateWithFlags(&mut ready, graph, 0), "building a graph");
            let built = queued.and(ended).and_then(build);
            if !graph.is_null() {
                _ = check(api::hipGraphDestroy(graph), "releasing a graph");
            }
            built.map(|()| RawGraph(ready as usize))
        }
    }

    unsafe fn launch_graph(&self, graph: RawGraph, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: by the caller's promise.
        check(unsafe { api::hipGraphLaunch(graph.0 as _, stream.raw()) }, "launching a graph")
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) {
        // SAFETY: by the caller's promise.
        _ = self.when_idle(|| unsafe { api::hipGraphExecDestroy(graph.0 as _) });
    }

    fn load(self: Arc<Self>, variant: &Variant) -> Result<Box<dyn Module>> {
        Ok(Box::new(module::Loaded::new(self, variant)?))
    }
}
