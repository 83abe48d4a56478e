//! Tensors: a device's memory, seen with an element type, a shape and strides.

mod asynchronous;
mod layout;
mod transfer;

pub use asynchronous::Download;
pub(crate) use layout::Layout;

use crate::Device;
use crate::launch::{is_capturing, record_clear};
use crate::memory::Allocation;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use wave_core::{DType, Element, Error, Literal, Result};

/// Elements of type `T` on a device.
///
/// A view, such as [`slice`](Self::slice) makes, shares the memory of the tensor that it came from and keeps it alive.
/// Any of them may be dropped while launches use it.
pub struct Tensor<T> {
    any: AnyTensor,
    element: PhantomData<T>,
}

/// A [`Tensor`] whose element type is known only at run time.
pub struct AnyTensor {
    pub(crate) memory: Arc<Allocation>,
    pub(crate) layout: Layout,
    dtype: DType,
}

impl<T: Element> Tensor<T> {
    /// A contiguous tensor of zeros.
    pub fn zeros(device: &Device, shape: &[usize]) -> Result<Self> {
        AnyTensor::zeros(device, T::DTYPE, shape)?.typed()
    }

    /// A contiguous tensor that holds `elements`, with the last axis varying fastest.
    pub fn from_slice(device: &Device, shape: &[usize], elements: &[T]) -> Result<Self> {
        AnyTensor::from_bytes(device, T::DTYPE, shape, bytemuck::cast_slice(elements))?.typed()
    }

    /// Copies the elements to the host, with the last axis varying fastest. This waits for the device.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        elements_of(&self.any.to_bytes()?, format_args!("a copy of {:?}", self.any))
    }

    /// Overwrites the elements, given with the last axis varying fastest.
    pub fn copy_from_slice(&mut self, elements: &[T]) -> Result<()> {
        self.any.copy_from_bytes(bytemuck::cast_slice(elements))
    }

    /// Sets every element to zero. This does not wait for the device.
    pub fn clear(&mut self) -> Result<()> {
        self.any.clear()
    }

    /// The same tensor, with its element type as a value.
    pub fn erased(self) -> AnyTensor {
        self.any
    }

    pub(crate) fn any(&self) -> &AnyTensor {
        &self.any
    }

    fn view(&self, layout: Layout) -> Result<Self> {
        Ok(Self { any: self.any.view(layout)?, element: PhantomData })
    }
}

/// The elements that little-endian `bytes` hold. `what` names them if the host has no room.
fn elements_of<T: Element>(bytes: &[u8], what: impl fmt::Display) -> Result<Vec<T>> {
    let element = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        T::from_literal(Literal { dtype: T::DTYPE, bits })
    };
    let mut elements = crate::limits::room_for(what, bytes.len() / size_of::<T>())?;
    elements.extend(bytes.chunks_exact(size_of::<T>()).map(element));
    Ok(elements)
}

impl AnyTensor {
    /// A contiguous tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(0, shape)?;
        let memory = Arc::new(Allocation::new(device, layout.span() * dtype.bytes() as usize)?);
        if device.is_gpu() {
            memory.zero(0, memory.bytes)?;
        }
        if is_capturing() {
            record_clear(&memory, 0, memory.bytes)?;
        }
        Ok(Self { memory, layout, dtype })
    }

    /// A contiguous tensor that holds `bytes`, given as [`to_bytes`](Self::to_bytes) gives them.
    pub fn from_bytes(device: &Device, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let mut tensor = Self::zeros(device, dtype, shape)?;
        tensor.copy_from_bytes(bytes)?;
        Ok(tensor)
    }

    /// Views memory that another library owns, with no copy. `address` is that of the first element, and `strides`
    /// count elements. The memory of the emulator and of the reference device is the host's.
    ///
    /// # Safety
    ///
    /// All bytes from the first element to the last belong to one allocation on `device`. It lives as long as this
    /// tensor, its views and the launches that use them. While one of those runs, nothing else writes it, and nothing
    /// else reads it if it is an output.
    pub unsafe fn from_raw(
        device: &Device,
        dtype: DType,
        address: u64,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let layout = Layout::new(0, shape, strides)?;
        if !address.is_multiple_of(dtype.bytes().into()) || address == 0 && layout.count() > 0 {
            return Err(Error::new(format!("{address:#x} cannot be the address of a tensor of {dtype}")));
        }
        // SAFETY: by the caller's promise.
        let memory = unsafe { Allocation::borrowed(device, address, layout.span() * dtype.bytes() as usize) };
        Ok(Self { memory: Arc::new(memory), layout, dtype })
    }

    /// The same tensor as a [`Tensor`], or an error if its elements are not of type `T`.
    pub fn typed<T: Element>(self) -> Result<Tensor<T>> {
        if self.dtype != T::DTYPE {
            return Err(Error::new(format!("the tensor holds {}, and not {}", self.dtype, T::DTYPE)));
        }
        Ok(Tensor { any: self, element: PhantomData })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn element_bytes(&self) -> usize {
        self.dtype.bytes() as usize
    }

    /// The address of the first element.
    pub(crate) fn start(&self) -> u64 {
        self.memory.address + (self.layout.offset * self.element_bytes()) as u64
    }

    pub(crate) fn same_view(&self) -> Self {
        Self { memory: self.memory.clone(), layout: self.layout.clone(), dtype: self.dtype }
    }

    /// The addresses from the first element to just past the last.
    pub(crate) fn extent(&self) -> Range<u64> {
        self.start()..self.start() + (self.layout.span() * self.element_bytes()) as u64
    }

    fn any(&self) -> &Self {
        self
    }

    fn view(&self, layout: Layout) -> Result<Self> {
        let (end, available) = (layout.offset + layout.span(), self.memory.bytes / self.element_bytes());
        if end > available {
            return Err(Error::new(format!("the view needs {end} elements, and the tensor's memory has {available}")));
        }
        Ok(Self { memory: self.memory.clone(), layout, dtype: self.dtype })
    }
}

macro_rules! shape_and_views {
    ($($header:tt)*) => {
        $($header)* {
            /// The device that holds the elements.
            pub fn device(&self) -> &Device {
                &self.any().memory.device
            }

            /// The length of each axis.
            pub fn shape(&self) -> &[usize] {
                &self.any().layout.shape
            }

            /// The distance between neighbours along each axis, in elements.
            pub fn strides(&self) -> &[usize] {
                &self.any().layout.strides
            }

            /// The address of the first element on the device. Since other work may then use the memory, dropping its last
            /// view waits for the whole GPU.
            pub fn address(&self) -> u64 {
                self.any().memory.expose();
                self.any().start()
            }

            /// A view of part of an axis.
            pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
                self.view(self.any().layout.slice(axis, range)?)
            }

            /// A view of one index of an axis, without that axis.
            pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
                self.view(self.any().layout.select(axis, index)?)
            }

            /// A view with two axes exchanged.
            pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
                self.view(self.any().layout.transpose(a, b)?)
            }

            /// A view that repeats the elements along new leading axes and along axes of length 1, with a stride of 0.
            pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
                self.view(self.any().layout.broadcast(shape)?)
            }

            /// A view of a contiguous tensor with another shape.
            pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
                self.view(self.any().layout.reshape(shape)?)
            }

            /// Any view within the tensor's memory. It starts `offset` elements after this tensor's first.
            pub fn strided(&self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
                self.view(Layout::new(self.any().layout.offset.saturating_add(offset), shape, strides)?)
            }
        }
    };
}
shape_and_views!(impl<T: Element> Tensor<T>);
shape_and_views!(impl AnyTensor);

impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with strides {:?} on {}", self.dtype, self.shape(), self.strides(), self.device().name())
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.any.fmt(f)
    }
}
