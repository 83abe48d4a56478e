//! A variant's PTX on an NVIDIA GPU: loading it, its tensor maps, and launching it.

use super::driver::{self, check};
use super::{Cuda, text};
use crate::device::gpu::{Call, MapDescription, Module, Stream, entry_name};
use cudarc::driver::sys::{self, CUfunction_attribute as FunctionAttribute};
use smallvec::SmallVec;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use wave_core::compiled::{Dispatch, Variant};
use wave_core::{DType, Error, Result};

/// A larger cluster must be asked for.
const PORTABLE_CLUSTER: u32 = 8;

pub(super) struct Loaded {
    gpu: Arc<Cuda>,
    module: sys::CUmodule,
    /// Each entry point, with the number of its workgroups that run at once.
    entries: Vec<(sys::CUfunction, u32)>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the module.
        self.gpu.when_idle(|| unsafe { driver::cuModuleUnload(self.module) });
    }
}

impl Loaded {
    pub fn new(gpu: Arc<Cuda>, variant: &Variant) -> Result<Self> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        let _current = gpu.enter()?;
        let ptx = CString::new(&*variant.code).map_err(|_| Error::new("the kernel's code is not PTX"))?;
        let (mut module, mut log) = (null_mut(), vec![0u8; 16 << 10]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        // SAFETY: the text ends in NUL, and the log is as long as the options say.
        let status = unsafe {
            driver::cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        check(status, "compiling the PTX").map_err(|error| Error::new(format!("{error}\n{}", text(&log))))?;
        let mut loaded = Self { gpu, module, entries: Vec::new() };
        for dispatch in &variant.dispatches {
            loaded.entries.push(loaded.entry(dispatch)?);
        }
        Ok(loaded)
    }

    fn entry(&self, dispatch: &Dispatch) -> Result<(sys::CUfunction, u32)> {
        let &Dispatch { ref entry, threads, shared_bytes, cluster, .. } = dispatch;
        let name = entry_name(dispatch)?;
        let (mut function, mut count) = (null_mut(), 0);
        // SAFETY: the module is live and its context current; each call writes only to the variable it is given.
        unsafe {
            check(
                driver::cuModuleGetFunction(&mut function, self.module, name.as_ptr()),
                format_args!("finding `{entry}`"),
            )?;
            let limit = FunctionAttribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let status = driver::cuFuncSetAttribute(function, limit, shared_bytes as i32);
            check(status, format_args!("giving `{entry}` {shared_bytes} bytes of shared memory"))?;
            if cluster > PORTABLE_CLUSTER {
                let allow = FunctionAttribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
                check(driver::cuFuncSetAttribute(function, allow, 1), format_args!("allowing clusters of {cluster}"))?;
            }
            if !dispatch.persistent {
                return Ok((function, u32::MAX));
            }
            if cluster <= 1 {
                let (threads, shared) = (threads as i32, shared_bytes as usize);
                let status = driver::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, function, threads, shared);
                check(status, "finding the occupancy")?;
                return Ok((function, count.max(1) as u32 * self.gpu.info.compute_units));
            }
            let mut size: sys::CUlaunchAttribute = std::mem::zeroed();
            size.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            (size.value.clusterDim.x, size.value.clusterDim.y, size.value.clusterDim.z) = (cluster, 1, 1);
            let config = launch_config(dispatch, cluster * self.gpu.info.compute_units, null_mut(), Some(&mut size));
            check(
                driver::cuOccupancyMaxActiveClusters(&mut count, function, &config),
                "counting the clusters that fit",
            )?;
            Ok((function, count.max(1) as u32 * cluster))
        }
    }
}

/// The result points at `attribute`.
fn launch_config(
    dispatch: &Dispatch,
    workgroups: u32,
    stream: sys::CUstream,
    attribute: Option<&mut sys::CUlaunchAttribute>,
) -> sys::CUlaunchConfig {
    sys::CUlaunchConfig {
        gridDimX: workgroups,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: dispatch.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: dispatch.shared_bytes,
        hStream: stream,
        numAttrs: attribute.is_some().into(),
        attrs: attribute.map_or(null_mut(), std::ptr::from_mut),
    }
}

impl Module for Loaded {
    fn resident(&self, entry: usize) -> u32 {
        self.entries[entry].1
    }

    fn encode(&self, map: &MapDescription, address: u64) -> Result<[u8; 128]> {
        use sys::{CUtensorMapDataType::*, CUtensorMapSwizzle::*};
        let dtype = match map.dtype.signed() {
            DType::F16 => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            DType::BF16 => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            DType::F32 => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            DType::F64 => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
            DType::I16 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            DType::I32 => CU_TENSOR_MAP_DATA_TYPE_INT32,
            DType::I64 => CU_TENSOR_MAP_DATA_TYPE_INT64,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        };
        let swizzle = match map.swizzle {
            32 => CU_TENSOR_MAP_SWIZZLE_32B,
            64 => CU_TENSOR_MAP_SWIZZLE_64B,
            128 => CU_TENSOR_MAP_SWIZZLE_128B,
            _ => CU_TENSOR_MAP_SWIZZLE_NONE,
        };
        let MapDescription { lengths, strides, boxes, .. } = map;
        let (_current, mut encoded) = (self.gpu.enter()?, sys::CUtensorMap { opaque: [0; 16] });
        let steps: SmallVec<[u32; 5]> = SmallVec::from_elem(1, lengths.len());
        // SAFETY: each array has an entry for each axis that the driver reads it for.
        let status = unsafe {
            driver::cuTensorMapEncodeTiled(
                &mut encoded,
                dtype,
                lengths.len() as u32,
                address as *mut c_void,
                lengths.as_ptr(),
                if strides.is_empty() { &0 } else { strides.as_ptr() },
                boxes.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        };
        check(
            status,
            format_args!("mapping a tensor of {lengths:?} with byte strides {strides:?} in boxes of {boxes:?}"),
        )?;
        Ok(bytemuck::cast(encoded.opaque))
    }

    unsafe fn launch(&self, call: &Call, stream: Stream) -> Result<()> {
        let _current = self.gpu.enter()?;
        let pointer = |&offset: &usize| call.arguments[offset..].as_ptr() as *mut c_void;
        let mut arguments: SmallVec<[_; 64]> = call.offsets.iter().map(pointer).collect();
        let (function, grid, arguments) = (self.entries[call.entry].0, call.workgroups, arguments.as_mut_ptr());
        // SAFETY: an attribute is plain data, and the one that zeros stand for is ignored.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let config = launch_config(call.dispatch, grid, stream.raw(), call.dispatch.starts_early.then_some(&mut early));
        // SAFETY: by the caller's promise. The driver copies the arguments before it returns.
        let status = unsafe { driver::cuLaunchKernelEx(&config, function, arguments, null_mut()) };
        check(status, format_args!("launching {call}"))
    }
}
