//! candle's devices and storages, as wave's devices and tensors.

use candle_core::backend::BackendDevice;
use candle_core::{CpuStorage, DType, Device, Error, Layout, Result, Shape, Storage, bail};
use std::sync::LazyLock;
use wave::{AnyTensor, Parameter};

pub(crate) const DTYPES: [(DType, wave::DType); 10] = [
    (DType::U8, wave::DType::U8),
    (DType::U32, wave::DType::U32),
    (DType::I16, wave::DType::I16),
    (DType::I32, wave::DType::I32),
    (DType::I64, wave::DType::I64),
    (DType::F8E4M3, wave::DType::F8E4M3),
    (DType::BF16, wave::DType::BF16),
    (DType::F16, wave::DType::F16),
    (DType::F32, wave::DType::F32),
    (DType::F64, wave::DType::F64),
];

/// Evaluates `$then` on the elements of a storage, whichever of [`DTYPES`] they have.
macro_rules! on_elements {
    ($kind:ident, $storage:expr, |$elements:ident| $then:expr) => {
        on_elements!($kind, $storage, |$elements| $then, U8 U32 I16 I32 I64 F8E4M3 BF16 F16 F32 F64)
    };
    ($kind:ident, $storage:expr, |$elements:ident| $then:expr, $($dtype:ident)*) => {
        match $storage {
            $($kind::$dtype($elements) => $then,)*
            _ => bail!("no kernel takes candle's types of less than a byte, or its scales"),
        }
    };
}

pub(crate) fn zeros(device: &Device, dtype: DType, shape: &Shape) -> Result<Storage> {
    match device {
        Device::Cpu => candle_core::cpu_backend::CpuDevice.zeros_impl(shape, dtype).map(Storage::Cpu),
        Device::Cuda(gpu) => gpu.zeros_impl(shape, dtype).map(Storage::Cuda),
        Device::Metal(_) => bail!("wave does not run on Metal"),
    }
}

/// One of candle's devices, as wave has it.
pub(crate) struct Place {
    pub device: wave::Device,
    #[cfg(feature = "cuda")]
    stream: Option<std::sync::Arc<cuda::CudaStream>>,
}

/// When it is dropped, it tells candle that the work queued so far uses some memory.
pub(crate) type Use<'a> = Box<dyn Dropped + 'a>;
pub(crate) trait Dropped {}
impl<T> Dropped for T {}

#[cfg(feature = "cuda")]
mod cuda {
    pub use candle_core::cuda::CudaStorageSlice;
    pub use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
    use candle_core::{Error, Result};
    use parking_lot::Mutex;
    use std::collections::btree_map::{BTreeMap, Entry};

    /// The GPU of `stream`, with its work queued there.
    ///
    /// # Safety
    /// The stream outlives the result.
    pub unsafe fn device_on(stream: &CudaStream) -> Result<wave::Device> {
        static OPEN: Mutex<BTreeMap<usize, wave::Device>> = Mutex::new(BTreeMap::new());
        let (mut open, number) = (OPEN.lock(), stream.context().ordinal());
        let device = match open.entry(number) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(wave::Device::open(&format!("cuda:{number}")).map_err(Error::wrap)?),
        };
        // SAFETY: candle uses the GPU's primary context, and orders its streams by what each `Use` tells it.
        Ok(unsafe { device.on_stream(stream.cu_stream().cast()) })
    }
}

#[cfg_attr(not(feature = "cuda"), expect(unused_variables, clippy::ptr_arg, reason = "only a GPU has uses"))]
impl Place {
    pub fn of(device: &Device) -> Result<Self> {
        static EMULATOR: LazyLock<wave::Device> = LazyLock::new(|| wave::Device::emulator(wave::Emulation::default()));
        match device {
            Device::Cpu => Ok(Self {
                device: EMULATOR.clone(),
                #[cfg(feature = "cuda")]
                stream: None,
            }),
            #[cfg(feature = "cuda")]
            Device::Cuda(gpu) => {
                let stream = gpu.cuda_stream();
                // SAFETY: the stream is kept beside the device.
                Ok(Self { device: unsafe { cuda::device_on(&stream) }?, stream: Some(stream) })
            }
            _ => bail!("wave-candle runs on the CPU, and with its feature `cuda` on NVIDIA's GPUs"),
        }
    }

    pub fn to_read<'a>(&'a self, storage: &'a Storage, uses: &mut Vec<Use<'a>>) -> Result<u64> {
        #[cfg(feature = "cuda")]
        if let (Storage::Cuda(storage), Some(stream)) = (storage, &self.stream) {
            use cuda::{CudaStorageSlice, DevicePtr};
            let (address, used) = on_elements!(CudaStorageSlice, &storage.slice, |it| it.device_ptr(stream));
            uses.push(Box::new(used));
            return Ok(address);
        }
        let Storage::Cpu(storage) = storage else { unreachable!("the tensor is on this device") };
        Ok(on_elements!(CpuStorage, storage, |it| it.as_ptr() as u64))
    }

    pub fn to_write<'a>(&'a self, storage: &'a mut Storage, uses: &mut Vec<Use<'a>>) -> Result<u64> {
        match storage {
            Storage::Cpu(storage) => Ok(on_elements!(CpuStorage, storage, |it| it.as_mut_ptr() as u64)),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => {
                use cuda::{CudaStorageSlice, DevicePtrMut};
                let stream = self.stream.as_ref().expect("the tensor is on this device");
                let (address, used) =
                    on_elements!(CudaStorageSlice, &mut storage.slice, |it| it.device_ptr_mut(stream));
                uses.push(Box::new(used));
                Ok(address)
            }
            _ => unreachable!("the tensor is on this device"),
        }
    }

    /// # Safety
    /// `layout` lies within the storage at `address`, which outlives the view and is ordered against its launch.
    pub unsafe fn view(&self, address: u64, dtype: DType, layout: &Layout, parameter: &Parameter) -> Result<AnyTensor> {
        let own = DTYPES.iter().find(|it| it.0 == dtype).expect("only these have an address").1;
        // candle keeps indices as `u32`.
        let own = if (own, parameter.dtype) == (wave::DType::U32, wave::DType::I32) { parameter.dtype } else { own };
        let first = address + (layout.start_offset() * dtype.size_in_bytes()) as u64;
        // SAFETY: by the caller's promise.
        unsafe { AnyTensor::from_raw(&self.device, own, first, layout.dims(), layout.stride()) }.map_err(Error::wrap)
    }
}
