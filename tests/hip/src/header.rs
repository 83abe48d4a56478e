//! What the stand-in takes from `hip_runtime_api.h`. It shares none of this with wave's own table, which it judges.

#![allow(non_camel_case_types, non_upper_case_globals)]

pub type hipError_t = u32;

macro_rules! numbers {
    ($($name:ident: $ty:ty = $value:literal $(as $expression:literal)?;)*) => {
        $(pub const $name: $ty = $value;)*

        /// Each number that the stand-in counts on, after the C++ that must give it.
        pub const NUMBERS: &[(&str, usize)] = &[$((numbers!(@spelling $name $($expression)?), $value)),*];
    };
    (@spelling $name:ident) => { stringify!($name) };
    (@spelling $name:ident $expression:literal) => { $expression };
}

numbers! {
    hipSuccess: hipError_t = 0;
    hipErrorInvalidValue: hipError_t = 1;
    hipErrorOutOfMemory: hipError_t = 2;
    hipErrorInvalidDevice: hipError_t = 101;
    hipErrorInvalidImage: hipError_t = 200;
    hipErrorInvalidHandle: hipError_t = 400;
    hipErrorNotFound: hipError_t = 500;
    hipErrorNotReady: hipError_t = 600;
    hipErrorIllegalAddress: hipError_t = 700;
    hipErrorLaunchFailure: hipError_t = 719;
    hipErrorStreamCaptureUnsupported: hipError_t = 900;

    hipStreamCaptureModeThreadLocal: u32 = 1;
    hipMemcpyHostToDevice: u32 = 1;
    hipMemcpyDeviceToHost: u32 = 2;

    HIP_LAUNCH_PARAM_BUFFER_POINTER: usize = 1;
    HIP_LAUNCH_PARAM_BUFFER_SIZE: usize = 2;
    HIP_LAUNCH_PARAM_END: usize = 3;

    PROPERTIES_BYTES: usize = 1472 as "sizeof(hipDeviceProp_tR0600)";
    NAME_OFFSET: usize = 0 as "offsetof(hipDeviceProp_tR0600, name)";
    COMPUTE_UNITS_OFFSET: usize = 388 as "offsetof(hipDeviceProp_tR0600, multiProcessorCount)";
    ARCHITECTURE_OFFSET: usize = 1160 as "offsetof(hipDeviceProp_tR0600, gcnArchName)";
}
