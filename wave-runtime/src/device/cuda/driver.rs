//! The functions of NVIDIA's driver that wave calls, found at run time.
//!
//! The types are cudarc's. Its own functions give their status as a Rust enum, which may not hold a code that a later
//! driver has added, and they would take a toolkit's stub `libcuda.so` in place of the driver.

#![allow(non_snake_case, clippy::too_many_arguments)]

use cudarc::driver::sys::{self, *};
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use wave_core::{Error, Result};

/// A `CUresult`.
pub(super) type Status = u32;

pub(super) const NOT_READY: Status = CUresult::CUDA_ERROR_NOT_READY as Status;
const OUT_OF_MEMORY: Status = CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status;

/// After these, `cuda.h` says, all further work of the process gives the same error.
const FATAL: [Status; 10] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719];

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// Loads the driver, unless that has been done. No other function here may be called unless this has succeeded.
pub(super) fn load() -> Result<()> {
    if DRIVER.get().is_none() {
        // SAFETY: loading the driver runs only its own initialisers.
        let library = unsafe { Library::new("libcuda.so.1").or_else(|why| Library::new("libcuda.so").or(Err(why))) };
        let library = library.map_err(|why| Error::new(format!("NVIDIA's driver is not installed ({why})")))?;
        // Of two threads that come here at once, either one's table will do.
        _ = DRIVER.set(Driver::new(library)?);
    }
    Ok(())
}

pub(super) fn check(status: Status, doing: impl std::fmt::Display) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let mut cause = std::ptr::null();
    // SAFETY: the driver gives a static string, or null for a code that it does not know.
    let cause = unsafe {
        (driver().error_string)(status, &mut cause);
        if cause.is_null() { c"unknown error" } else { CStr::from_ptr(cause) }
    };
    let error = Error::new(format!("CUDA failed while {doing}: {} (error {status})", cause.to_string_lossy()));
    Err(match FATAL.contains(&status) {
        true => error.help("earlier work on this GPU has faulted, and it runs nothing more until the process restarts"),
        false if status == OUT_OF_MEMORY => error.shortage(),
        false => error,
    })
}

fn driver() -> &'static Driver {
    DRIVER.get().expect("a GPU is opened only once its driver has loaded")
}

/// # Safety
/// `Function` is the type of `name`, and is not called once `library` has gone.
unsafe fn find<Function: Copy>(library: &Library, name: &str) -> Result<Function> {
    // SAFETY: by the caller's promise.
    let function = unsafe { library.get(name.as_bytes()) }.map(|symbol| *symbol);
    function.map_err(|_| Error::new(format!("the driver has no `{name}`, and wave needs one for CUDA 12.0 or later")))
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {
        struct Driver {
            $($name: unsafe extern "C" fn($($ty),*) -> Status,)*
            error_string: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
            _library: Library,
        }

        impl Driver {
            fn new(library: Library) -> Result<Self> {
                // SAFETY: the library is kept, and the arguments are held to cudarc's below.
                unsafe {
                    let error_string = find(&library, "cuGetErrorString")?;
                    Ok(Self { $($name: find(&library, stringify!($name))?,)* error_string, _library: library })
                }
            }
        }

        $(
            const _: unsafe fn($($ty),*) -> CUresult = sys::$name;

            pub(super) unsafe fn $name($($argument: $ty),*) -> Status {
                // SAFETY: the caller keeps to the function's documentation.
                unsafe { (driver().$name)($($argument),*) }
            }
        )*
    };
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut CUdevice, number: i32);
    cuDeviceGetName(name: *mut c_char, length: i32, device: CUdevice);
    cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);

    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();
    cuStreamCreate(stream: *mut CUstream, flags: u32);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    cuStreamSynchronize(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);

    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiateWithFlags(ready: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphDestroy(graph: CUgraph);
    cuGraphLaunch(graph: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(graph: CUgraphExec);

    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemAllocAsync(address: *mut CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFreeHost(start: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: u32, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: i32);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(count: *mut i32, function: CUfunction, threads: i32, shared: usize);
    cuOccupancyMaxActiveClusters(count: *mut i32, function: CUfunction, config: *const CUlaunchConfig);
    cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, dtype: CUtensorMapDataType, rank: u32, address: *mut c_void, lengths: *const u64,
        strides: *const u64, boxes: *const u32, steps: *const u32, interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
    );
}
