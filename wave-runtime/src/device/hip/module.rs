//! A variant's code object on an AMD GPU: loading it, and launching it.

use super::Hip;
use super::api::{self, check};
use crate::device::gpu::{Call, Module, Stream, entry_name};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use wave_core::Result;
use wave_core::compiled::{Dispatch, Variant};

pub(super) struct Loaded {
    gpu: Arc<Hip>,
    module: api::hipModule_t,
    /// HIP may read the file again as long as the module lives.
    code: Vec<u8>,
    /// Each entry point, with the number of its workgroups that run at once.
    entries: Vec<(api::hipFunction_t, u32)>,
}

// SAFETY: any thread may use HIP's handles.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the module.
        if self.gpu.when_idle(|| unsafe { api::hipModuleUnload(self.module) }).is_err() {
            std::mem::forget(std::mem::take(&mut self.code));
        }
    }
}

impl Loaded {
    pub fn new(gpu: Arc<Hip>, variant: &Variant) -> Result<Self> {
        let (_current, code, mut module) = (gpu.enter()?, variant.code.clone(), null_mut());
        // SAFETY: the code is a whole ELF file, which lives as long as the module.
        check(unsafe { api::hipModuleLoadData(&mut module, code.as_ptr().cast()) }, "loading the code object")?;
        let mut loaded = Self { gpu, module, code, entries: Vec::new() };
        for dispatch in &variant.dispatches {
            loaded.entries.push(loaded.entry(dispatch)?);
        }
        Ok(loaded)
    }

    fn entry(&self, dispatch: &Dispatch) -> Result<(api::hipFunction_t, u32)> {
        let (entry, threads, shared) = (&dispatch.entry, dispatch.threads as i32, dispatch.shared_bytes as usize);
        let name = entry_name(dispatch)?;
        let (mut function, mut count) = (null_mut(), 0);
        // SAFETY: the module is live, and each call writes only to the variable that it is given.
        unsafe {
            check(
                api::hipModuleGetFunction(&mut function, self.module, name.as_ptr()),
                format_args!("finding `{entry}`"),
            )?;
            if !dispatch.persistent {
                return Ok((function, u32::MAX));
            }
            let status = api::hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, function, threads, shared);
            check(status, "finding the occupancy")?;
        }
        Ok((function, count.max(1) as u32 * self.gpu.info.compute_units))
    }
}

impl Module for Loaded {
    fn resident(&self, entry: usize) -> u32 {
        self.entries[entry].1
    }

    unsafe fn launch(&self, call: &Call, stream: Stream) -> Result<()> {
        let _current = self.gpu.enter()?;
        let &Dispatch { threads, shared_bytes: shared, .. } = call.dispatch;
        let (function, grid, mut size) = (self.entries[call.entry].0, call.workgroups, call.arguments.len());
        let mut extra = [
            api::HIP_LAUNCH_PARAM_BUFFER_POINTER,
            call.arguments.as_ptr() as *mut c_void,
            api::HIP_LAUNCH_PARAM_BUFFER_SIZE,
            (&raw mut size).cast(),
            api::HIP_LAUNCH_PARAM_END,
        ];
        let extra = extra.as_mut_ptr();
        // SAFETY: by the caller's promise. HIP copies the arguments before it returns.
        let status = unsafe {
            api::hipModuleLaunchKernel(function, grid, 1, 1, threads, 1, 1, shared, stream.raw(), null_mut(), extra)
        };
        check(status, format_args!("launching {call}"))
    }
}
