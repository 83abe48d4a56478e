//! The functions of HIP that wave and its tests call, with the checks of their arguments.

#![allow(non_snake_case, non_upper_case_globals)]

use crate::breach;
use crate::gpu::{Capture, Event, Gpu, Host, Object, Status, Work};
use crate::header::*;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use wave_emulator::{CodeObject, Processor};

const EXTRA_MARKERS: [usize; 3] = [HIP_LAUNCH_PARAM_BUFFER_POINTER, HIP_LAUNCH_PARAM_BUFFER_SIZE, HIP_LAUNCH_PARAM_END];

const ARCHITECTURES: [&str; 2] = ["gfx942:sramecc+:xnack-", "gfx1100"];
/// So few that small problems take a persistent kernel round its loop.
const COMPUTE_UNITS: c_int = 3;
const LDS_BYTES: usize = 64 << 10;
const INVALID: hipError_t = hipErrorInvalidValue;

static GPU: Mutex<Gpu> = Mutex::new(Gpu::new());

struct Current(Cell<c_int>);

impl Drop for Current {
    fn drop(&mut self) {
        if self.0.get() != 1 {
            breach(INVALID, "a thread's current GPU was changed for good");
        }
    }
}

/// The thread's last error, until it is read.
struct Unread(Cell<hipError_t>);

impl Drop for Unread {
    fn drop(&mut self) {
        if self.0.get() != hipSuccess {
            breach(INVALID, "an error was left for the thread's next caller of `hipGetLastError`");
        }
    }
}

thread_local! {
    static CURRENT: Current = const { Current(Cell::new(1)) };
    static UNREAD: Unread = const { Unread(Cell::new(hipSuccess)) };
}

/// Lends GPU 0, if it is current.
fn gpu<T>(work: impl FnOnce(&mut Gpu) -> Status<T>) -> Status<T> {
    match CURRENT.with(|current| current.0.get()) {
        0 => any_gpu(work),
        _ => Err(breach(hipErrorInvalidDevice, "the work went to another GPU")),
    }
}

/// Lends GPU 0 for a call whose handle says which GPU it is for.
fn any_gpu<T>(work: impl FnOnce(&mut Gpu) -> Status<T>) -> Status<T> {
    work(&mut GPU.lock().expect("a panic ends the process"))
}

/// Lends the GPU of `stream`. The default stream is that of the current GPU.
fn on<T>(stream: u64, work: impl FnOnce(&mut Gpu) -> Status<T>) -> Status<T> {
    if stream == 0 {
        return gpu(work);
    }
    any_gpu(|gpu| {
        require(matches!(gpu.objects.get(&stream), Some(Object::Stream)), "there is no such stream")?;
        work(gpu)
    })
}

fn require(holds: bool, otherwise: &str) -> Status {
    if holds { Ok(()) } else { Err(breach(INVALID, otherwise)) }
}

fn give<T>(place: Option<&mut T>, value: T) -> Status {
    place.map(|place| *place = value).ok_or_else(|| breach(INVALID, "the pointer for a result is null"))
}

fn architecture(device: c_int) -> Status<&'static str> {
    ARCHITECTURES.get(device as usize).copied().ok_or(hipErrorInvalidDevice)
}

fn work_of(gpu: &Gpu, graph: u64) -> Status<Vec<Work>> {
    match gpu.objects.get(&graph) {
        Some(Object::Graph(work)) => Ok(work.clone()),
        _ => Err(breach(INVALID, "there is no such graph")),
    }
}

fn destroy_graph(graph: u64) -> Status {
    gpu(|gpu| require(matches!(gpu.objects.remove(&graph), Some(Object::Graph(_))), "there is no such graph"))
}

/// Handles and device addresses are `u64`, and each body gives a [`Status`].
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> hipError_t {
            let call = || -> Status { $body };
            call().err().inspect(|&code| UNREAD.with(|unread| unread.0.set(code))).unwrap_or(hipSuccess)
        }
    )*};
}

exports! {
    fn hipGetDeviceCount(count: Option<&mut c_int>) { give(count, ARCHITECTURES.len() as c_int) }
    fn hipGetDevice(device: Option<&mut c_int>) { give(device, CURRENT.with(|current| current.0.get())) }
    fn hipSetDevice(device: c_int) { architecture(device).map(|_| CURRENT.with(|current| current.0.set(device))) }
    fn hipDeviceSynchronize() { gpu(Gpu::finish) }
    fn hipStreamSynchronize(stream: u64) {
        on(stream, |gpu| {
            let end = gpu.end_of(stream);
            gpu.reach(end)
        })
    }
    fn hipMalloc(address: Option<&mut u64>, size: usize) {
        give(address, gpu(|gpu| gpu.outside_capture("allocating").and_then(|()| gpu.allocate(size)))?)
    }
    fn hipFree(address: u64) { gpu(|gpu| gpu.free(address)) }

    fn hipGetDevicePropertiesR0600(place: Option<&mut [u8; PROPERTIES_BYTES]>, device: c_int) {
        let mut properties = [0; PROPERTIES_BYTES];
        let mut put = |offset: usize, bytes: &[u8]| properties[offset..][..bytes.len()].copy_from_slice(bytes);
        put(NAME_OFFSET, b"a stand-in");
        put(ARCHITECTURE_OFFSET, architecture(device)?.as_bytes());
        put(COMPUTE_UNITS_OFFSET, &COMPUTE_UNITS.to_ne_bytes());
        give(place, properties)
    }

    fn hipMemcpyAsync(to: *mut u8, from: *mut u8, size: usize, kind: u32, stream: u64) {
        let work = match kind {
            _ if size == 0 => return Ok(()),
            hipMemcpyHostToDevice => Work::Upload { to: to as u64, from: Host(from), size },
            hipMemcpyDeviceToHost => Work::Download { to: Host(to), from: from as u64, size },
            _ => return Err(breach(INVALID, "the stand-in copies only to and from the host")),
        };
        on(stream, |gpu| gpu.queue(stream, work))
    }

    fn hipMemsetAsync(to: u64, value: c_int, size: usize, stream: u64) {
        on(stream, |gpu| if size == 0 { Ok(()) } else { gpu.queue(stream, Work::Fill { to, value: value as u8, size }) })
    }

    fn hipHostMalloc(start: Option<&mut u64>, size: usize, _flags: u32) {
        let mut bytes = vec![0xff; size];
        let address = bytes.as_mut_ptr() as u64;
        gpu(|gpu| gpu.outside_capture("allocating").map(|()| gpu.objects.insert(address, Object::Pinned { _bytes: bytes })))?;
        give(start, address)
    }

    fn hipHostFree(start: u64) {
        gpu(|gpu| {
            gpu.finish()?;
            require(matches!(gpu.objects.remove(&start), Some(Object::Pinned { .. })), "what is freed was not pinned")
        })
    }

    fn hipEventCreate(event: Option<&mut u64>) { give(event, gpu(|gpu| Ok(gpu.add(Object::Event(Event::default()))))?) }
    fn hipEventQuery(event: u64) { gpu(|gpu| gpu.event(event)?.time.map(drop).ok_or(hipErrorNotReady)) }
    fn hipEventSynchronize(event: u64) { gpu(|gpu| gpu.event(event)?.point.map_or(Ok(()), |point| gpu.reach(point))) }

    fn hipEventRecord(event: u64, stream: u64) {
        on(stream, |gpu| {
            require(!gpu.is_capturing(stream), "the stand-in's graphs hold no events")?;
            gpu.queue(stream, Work::Record(event))?;
            *gpu.event(event)? = Event { point: Some(gpu.end_of(stream)), time: None };
            Ok(())
        })
    }

    fn hipStreamWaitEvent(stream: u64, event: u64, _flags: u32) {
        on(stream, |gpu| gpu.event(event)?.point.map_or(Ok(()), |point| gpu.queue(stream, Work::Wait(point))))
    }

    fn hipEventDestroy(event: u64) {
        gpu(|gpu| require(matches!(gpu.objects.remove(&event), Some(Object::Event(_))), "there is no such event"))
    }

    fn hipEventElapsedTime(milliseconds: Option<&mut f32>, start: u64, end: u64) {
        let times = gpu(|gpu| Ok(gpu.event(start)?.time.zip(gpu.event(end)?.time)))?;
        let (start, end) = times.ok_or(hipErrorNotReady)?;
        give(milliseconds, (end - start).as_secs_f32() * 1e3)
    }

    fn hipStreamCreateWithFlags(stream: Option<&mut u64>, _flags: u32) {
        give(stream, gpu(|gpu| Ok(gpu.add(Object::Stream)))?)
    }

    fn hipStreamDestroy(stream: u64) { on(stream, |gpu| require(gpu.objects.remove(&stream).is_some(), "the default stream stays")) }

    fn hipStreamIsCapturing(stream: u64, status: Option<&mut u32>) {
        give(status, on(stream, |gpu| Ok(gpu.is_capturing(stream).into()))?)
    }

    fn hipStreamBeginCapture(stream: u64, mode: u32) {
        require(stream != 0, "the default stream cannot capture")?;
        let only = (mode == hipStreamCaptureModeThreadLocal).then(|| std::thread::current().id());
        let capture = Capture { stream, only, graph: Vec::new() };
        on(stream, |gpu| require(gpu.capture.replace(capture).is_none(), "the stand-in has one capture at a time"))
    }

    fn hipStreamEndCapture(stream: u64, graph: Option<&mut u64>) {
        on(stream, |gpu| match gpu.capture.take_if(|capture| capture.stream == stream) {
            Some(capture) => give(graph, gpu.add(Object::Graph(capture.graph))),
            None => require(false, "the stream is not capturing"),
        })
    }

    fn hipGraphInstantiateWithFlags(ready: Option<&mut u64>, graph: u64, _flags: u64) {
        give(ready, any_gpu(|gpu| work_of(gpu, graph).map(|work| gpu.add(Object::Graph(work))))?)
    }

    fn hipGraphLaunch(graph: u64, stream: u64) {
        on(stream, |gpu| work_of(gpu, graph)?.into_iter().try_for_each(|work| gpu.queue(stream, work)))
    }

    fn hipGraphDestroy(graph: u64) { destroy_graph(graph) }
    fn hipGraphExecDestroy(graph: u64) { destroy_graph(graph) }

    fn hipMallocAsync(address: Option<&mut u64>, size: usize, stream: u64) {
        on(stream, |gpu| {
            require(gpu.is_capturing(stream), "the stand-in allocates in order only for a graph")?;
            give(address, gpu.allocate(size)?)
        })
    }

    fn hipFreeAsync(address: u64, stream: u64) { on(stream, |gpu| gpu.discard(stream, address)) }

    fn hipModuleLoadData(module: Option<&mut u64>, image: *const u8) {
        // SAFETY: the caller gives a whole ELF file. HIP too takes its size from where the section headers end.
        let file = unsafe {
            let field = |at: usize| usize::from(image.add(at).cast::<u16>().read_unaligned());
            std::slice::from_raw_parts(image, image.add(40).cast::<usize>().read_unaligned() + field(58) * field(60))
        };
        let code = CodeObject::load(file).map_err(|why| breach(hipErrorInvalidImage, why))?;
        if code.processor() != Processor::Gfx942 {
            return Err(breach(hipErrorInvalidImage, format_args!("the code is for {}", code.processor())));
        }
        give(module, gpu(|gpu| Ok(gpu.add(Object::Module(code))))?)
    }

    fn hipModuleUnload(module: u64) {
        gpu(|gpu| require(matches!(gpu.objects.remove(&module), Some(Object::Module(_))), "there is no such module"))
    }

    fn hipModuleGetFunction(function: Option<&mut u64>, module: u64, name: *const c_char) {
        // SAFETY: the caller gives a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        gpu(|gpu| {
            let Some(Object::Module(code)) = gpu.objects.get(&module) else {
                return require(false, "there is no such module");
            };
            let kernel = code.kernel(&name).map_err(|why| breach(hipErrorNotFound, why))?;
            give(function, gpu.add(Object::Function { module, kernel: Box::new(kernel.clone()) }))
        })
    }

    fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(count: Option<&mut c_int>, function: u64, threads: c_int, shared: usize) {
        require(threads > 0 && shared <= LDS_BYTES, "no workgroup has this size")?;
        gpu(|gpu| gpu.kernel(function).map(drop)).and_then(|()| give(count, 1))
    }

    fn hipModuleLaunchKernel(
        function: u64, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32, shared: u32, stream: u64,
        listed: *mut *mut c_void, extra: Option<&[usize; 5]>
    ) {
        let (grid, block) = ([x, y, z], [width, height, depth]);
        require(!grid.contains(&0) && x <= i32::MAX as u32 && y.max(z) <= 1 << 16, "the grid is empty or too large")?;
        require(listed.is_null(), "the stand-in takes the arguments only through `extra`")?;
        let Some(&[_, start, _, size, _]) = extra.filter(|extra| [extra[0], extra[2], extra[4]] == EXTRA_MARKERS) else {
            return require(false, "`extra` is not a pointer, a size and an end");
        };
        // So that another thread comes between two launches, unless the caller keeps it out.
        std::thread::sleep(std::time::Duration::from_millis(1));
        require(start.is_multiple_of(size_of::<u64>()), "the arguments are not aligned")?;
        // SAFETY: the markers say what the two pointers are.
        let arguments = unsafe { std::slice::from_raw_parts(start as *const u8, *(size as *const usize)) }.to_vec();
        on(stream, |gpu| {
            let ends = gpu.kernel(function)?.metadata().parameters.iter().map(|each| each.offset + each.size);
            require(ends.max().unwrap_or(0) as usize == arguments.len(), "the arguments have the wrong size")?;
            // The emulator checks the block, the count of threads and the LDS.
            gpu.queue(stream, Work::Launch { function, grid, block, shared, arguments })
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> hipError_t {
    UNREAD.with(|unread| unread.0.replace(hipSuccess))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: hipError_t) -> *const c_char {
    match code {
        hipErrorOutOfMemory => c"out of memory".as_ptr(),
        hipErrorIllegalAddress => c"an illegal memory access was encountered".as_ptr(),
        _ => c"unknown error".as_ptr(),
    }
}
