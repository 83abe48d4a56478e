//! The part of HIP's interface that wave uses, found at run time. ROCm 6 and 7 agree on all of it.
//!
//! Every name is that of `hip_runtime_api.h`, which documents it. The test `rocm::headers` holds the types, the numbers
//! and [`DECLARATIONS`] to that header.

#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

use super::library;
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulonglong, c_void};
use std::sync::OnceLock;
use wave_core::{Error, Result};

// The enums are plain numbers here, since a later release may give a value that is not listed.
pub type hipError_t = c_uint;
pub type hipMemcpyKind = c_uint;
pub type hipStreamCaptureMode = c_uint;
pub type hipStreamCaptureStatus = c_uint;

pub type hipEvent_t = *mut c_void;
pub type hipFunction_t = *mut c_void;
pub type hipGraph_t = *mut c_void;
pub type hipGraphExec_t = *mut c_void;
pub type hipModule_t = *mut c_void;
pub type hipStream_t = *mut c_void;

pub const hipSuccess: hipError_t = 0;
pub const hipErrorOutOfMemory: hipError_t = 2;
pub const hipErrorNotReady: hipError_t = 600;
pub const hipStreamNonBlocking: c_uint = 1;
pub const hipStreamCaptureModeThreadLocal: hipStreamCaptureMode = 1;
pub const hipMemcpyHostToDevice: hipMemcpyKind = 1;
pub const hipMemcpyDeviceToHost: hipMemcpyKind = 2;
pub const hipStreamCaptureStatusNone: hipStreamCaptureStatus = 0;

// The markers of `hipModuleLaunchKernel`'s `extra` list.
pub const HIP_LAUNCH_PARAM_BUFFER_POINTER: *mut c_void = std::ptr::without_provenance_mut(1);
pub const HIP_LAUNCH_PARAM_BUFFER_SIZE: *mut c_void = std::ptr::without_provenance_mut(2);
pub const HIP_LAUNCH_PARAM_END: *mut c_void = std::ptr::without_provenance_mut(3);

/// The fields that wave reads, with the others as padding. The suffix names a layout, which never changes.
#[repr(C, align(8))]
pub struct hipDeviceProp_tR0600 {
    pub name: [c_char; 256],
    _sizes_and_clocks: [u8; 132],
    pub multiProcessorCount: c_int,
    _limits_and_features: [u8; 768],
    pub gcnArchName: [c_char; 256],
    _amd_only: [u8; 56],
}

static API: OnceLock<Api> = OnceLock::new();

/// Loads the library, unless that has been done. A failure is not kept, since the program may yet load a copy itself.
/// No function of the table may be called unless this has succeeded.
pub fn load() -> Result<&'static Library> {
    if API.get().is_none() {
        // Of two threads that come here at once, either one's table will do.
        _ = API.set(Api::new(library::load()?)?);
    }
    Ok(api().library)
}

fn api() -> &'static Api {
    API.get().expect("a GPU is opened only once its library has loaded")
}

pub(super) fn check(status: hipError_t, doing: impl std::fmt::Display) -> Result<()> {
    if status == hipSuccess {
        return Ok(());
    }
    // HIP keeps an error for the thread until it is read, and PyTorch would take it for one of its own launches.
    // SAFETY: the call takes no pointer.
    unsafe { hipGetLastError() };
    // SAFETY: HIP gives a static string for any code.
    let cause = unsafe { CStr::from_ptr(hipGetErrorString(status)) }.to_string_lossy();
    let error = Error::new(format!("HIP failed while {doing}: {cause} (error {status})"));
    Err(if status == hipErrorOutOfMemory { error.shortage() } else { error })
}

/// # Safety
/// `Function` is the type of `name`.
unsafe fn find<Function: Copy>(library: &'static Library, name: &str) -> Result<Function> {
    // SAFETY: by the caller's promise.
    let function = unsafe { library.get(name.as_bytes()) }.map(|symbol| *symbol);
    function.map_err(|_| Error::new(format!("the HIP library has no `{name}`, and wave needs ROCm 6 or later")))
}

/// A function of the table, with its types as they are spelt in Rust.
pub struct Declaration {
    pub name: &'static str,
    pub arguments: &'static [&'static str],
    pub result: &'static str,
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {
        pub const DECLARATIONS: &[Declaration] = &[$(
            Declaration { name: stringify!($name), arguments: &[$(stringify!($ty)),*], result: stringify!($result) }
        ),*];

        struct Api {
            $($name: unsafe extern "C" fn($($ty),*) -> $result,)*
            library: &'static Library,
        }

        impl Api {
            fn new(library: &'static Library) -> Result<Self> {
                // SAFETY: the types are the header's.
                unsafe { Ok(Self { $($name: find(library, stringify!($name))?,)* library }) }
            }
        }

        $(pub(super) unsafe fn $name($($argument: $ty),*) -> $result {
            // SAFETY: the caller keeps to the function's documentation.
            unsafe { (api().$name)($($argument),*) }
        })*
    };
}

functions! {
    // ROCm 5 lacks the first.
    hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int) -> hipError_t;
    hipGetDeviceCount(count: *mut c_int) -> hipError_t;
    hipGetDevice(device: *mut c_int) -> hipError_t;
    hipSetDevice(device: c_int) -> hipError_t;
    hipGetLastError() -> hipError_t;
    hipGetErrorString(status: hipError_t) -> *const c_char;

    hipDeviceSynchronize() -> hipError_t;
    hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: c_uint) -> hipError_t;
    hipStreamDestroy(stream: hipStream_t) -> hipError_t;
    hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint) -> hipError_t;
    hipStreamSynchronize(stream: hipStream_t) -> hipError_t;
    hipStreamIsCapturing(stream: hipStream_t, status: *mut hipStreamCaptureStatus) -> hipError_t;

    hipStreamBeginCapture(stream: hipStream_t, mode: hipStreamCaptureMode) -> hipError_t;
    hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t) -> hipError_t;
    hipGraphInstantiateWithFlags(ready: *mut hipGraphExec_t, graph: hipGraph_t, flags: c_ulonglong) -> hipError_t;
    hipGraphDestroy(graph: hipGraph_t) -> hipError_t;
    hipGraphLaunch(graph: hipGraphExec_t, stream: hipStream_t) -> hipError_t;
    hipGraphExecDestroy(graph: hipGraphExec_t) -> hipError_t;

    hipEventCreate(event: *mut hipEvent_t) -> hipError_t;
    hipEventDestroy(event: hipEvent_t) -> hipError_t;
    hipEventRecord(event: hipEvent_t, stream: hipStream_t) -> hipError_t;
    hipEventQuery(event: hipEvent_t) -> hipError_t;
    hipEventSynchronize(event: hipEvent_t) -> hipError_t;
    hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, end: hipEvent_t) -> hipError_t;

    hipMalloc(address: *mut *mut c_void, bytes: usize) -> hipError_t;
    hipFree(address: *mut c_void) -> hipError_t;
    hipMallocAsync(address: *mut *mut c_void, bytes: usize, stream: hipStream_t) -> hipError_t;
    hipFreeAsync(address: *mut c_void, stream: hipStream_t) -> hipError_t;
    hipHostMalloc(start: *mut *mut c_void, bytes: usize, flags: c_uint) -> hipError_t;
    hipHostFree(start: *mut c_void) -> hipError_t;
    hipMemcpyAsync(
        to: *mut c_void, from: *const c_void, bytes: usize, kind: hipMemcpyKind, stream: hipStream_t
    ) -> hipError_t;
    hipMemsetAsync(to: *mut c_void, value: c_int, bytes: usize, stream: hipStream_t) -> hipError_t;

    hipModuleLoadData(module: *mut hipModule_t, image: *const c_void) -> hipError_t;
    hipModuleUnload(module: hipModule_t) -> hipError_t;
    hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char) -> hipError_t;
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        count: *mut c_int, function: hipFunction_t, threads: c_int, shared: usize
    ) -> hipError_t;
    hipModuleLaunchKernel(
        function: hipFunction_t, x: c_uint, y: c_uint, z: c_uint, width: c_uint, height: c_uint, depth: c_uint,
        shared: c_uint, stream: hipStream_t, arguments: *mut *mut c_void, extra: *mut *mut c_void
    ) -> hipError_t;
}
