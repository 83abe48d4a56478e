//! Copies that the host does not wait for.

use super::{AnyTensor, Tensor, elements_of};
use crate::Device;
use crate::device::Resources;
use crate::device::staging::Stage;
use crate::launch::refuse_in_capture;
use crate::order::in_order;
use std::fmt;
use std::sync::Arc;
use wave_core::{Element, Error, Result};

/// A tensor's elements on their way to the host, from [`Tensor::start_download`].
#[must_use]
pub struct Download<T> {
    /// From the CPU's devices they are there at once.
    elements: Vec<T>,
    staged: Option<Staged>,
}

struct Staged {
    resources: Arc<Resources>,
    stage: Stage,
    bytes: usize,
}

impl<T: Element> Tensor<T> {
    /// Queues a copy of `elements` to this contiguous tensor on the stream of `device`, and does not wait for it.
    pub fn start_upload(&mut self, device: &Device, elements: &[T]) -> Result<()> {
        let (any, bytes) = (&self.any, bytemuck::cast_slice(elements));
        any.check_queued_copy(device)?;
        any.check_length(bytes)?;
        let Some(resources) = device.resources().filter(|_| !bytes.is_empty()) else {
            return self.copy_from_slice(elements);
        };
        let mut stage = resources.stages.take(&resources.gpu, bytes.len())?;
        // SAFETY: the stage is idle and has room, and the tensor has as many bytes in a row.
        let upload = || unsafe { stage.start_upload(any.start(), bytes, device.stream()) };
        in_order(device, [(&*any.memory, true)], upload)?;
        resources.stages.give_back(stage);
        Ok(())
    }

    /// Queues a copy of this contiguous tensor to the host on the stream of `device`, and does not wait for it. Later work
    /// may change the tensor.
    pub fn start_download(&self, device: &Device) -> Result<Download<T>> {
        let (any, bytes) = (&self.any, self.any.layout.count() * size_of::<T>());
        any.check_queued_copy(device)?;
        let Some(resources) = device.resources().filter(|_| bytes > 0).cloned() else {
            return Ok(Download { elements: self.to_vec()?, staged: None });
        };
        let mut stage = resources.stages.take(&resources.gpu, bytes)?;
        // SAFETY: as in `start_upload`.
        let download = || unsafe { stage.start_download(any.start(), bytes, device.stream()) };
        in_order(device, [(&*any.memory, false)], download)?;
        Ok(Download { elements: Vec::new(), staged: Some(Staged { resources, stage, bytes }) })
    }
}

impl AnyTensor {
    fn check_queued_copy(&self, device: &Device) -> Result<()> {
        refuse_in_capture("copy between a tensor and the host")?;
        if self.device().place() != device.place() {
            return Err(Error::new(format!("{} cannot copy {self:?}", device.name())));
        }
        if !self.layout.is_contiguous() {
            return Err(Error::new(format!("a queued copy needs a contiguous tensor, and this is {self:?}"))
                .help("`to_vec` and `copy_from_slice` take any, and wait"));
        }
        Ok(())
    }
}

impl<T: Element> Download<T> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.staged.as_ref().map_or(Ok(true), |staged| staged.stage.is_idle())
    }

    /// Waits for the copy, though not for any later work, and gives the elements.
    pub fn wait(mut self) -> Result<Vec<T>> {
        match &mut self.staged {
            // SAFETY: the download had so many bytes.
            Some(Staged { stage, bytes, .. }) => elements_of(unsafe { stage.finish(*bytes) }?, "a download"),
            None => Ok(std::mem::take(&mut self.elements)),
        }
    }
}

impl<T> Drop for Download<T> {
    fn drop(&mut self) {
        if let Some(Staged { resources, stage, .. }) = self.staged.take() {
            resources.stages.give_back(stage);
        }
    }
}

impl<T> fmt::Debug for Download<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").finish_non_exhaustive()
    }
}
