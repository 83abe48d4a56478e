//! Launches a kernel on candle's memory and stream.

use crate::operation::{Input, Value};
use candle_core::backend::BackendDevice;
use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Device, Error, Layout, Result, Shape, Storage, Tensor, bail};
use std::collections::HashMap;
use std::sync::LazyLock;
use wave::{AnyKernel, AnyTensor, Argument, Parameter};

/// Arguments by name.
pub(crate) type Inputs = HashMap<String, Input>;

/// What a launch has written.
pub(crate) struct Output {
    pub name: String,
    pub storage: Storage,
    pub shape: Shape,
}

const DTYPES: [(DType, wave::DType); 10] = [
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

impl Output {
    pub fn into_tensor(self) -> Tensor {
        Tensor::from_storage(self.storage, self.shape, BackpropOp::none(), false)
    }
}

pub(crate) fn zeros(device: &Device, dtype: DType, shape: &Shape) -> Result<Storage> {
    match device {
        Device::Cpu => candle_core::cpu_backend::CpuDevice.zeros_impl(shape, dtype).map(Storage::Cpu),
        Device::Cuda(gpu) => gpu.zeros_impl(shape, dtype).map(Storage::Cuda),
        Device::Metal(_) => bail!("wave does not run on Metal"),
    }
}

/// Makes the kernel's outputs, and launches it. `known` has the shapes of those that need not follow from the inputs.
pub(crate) fn launch(
    kernel: &AnyKernel,
    device: &Device,
    inputs: &Inputs,
    known: impl Fn(&str) -> Option<Shape>,
) -> Result<Vec<Output>> {
    let (parameters, place) = (kernel.parameters().map_err(Error::wrap)?, Place::of(device)?);
    let tensor = |parameter: &Parameter| match inputs.get(&parameter.name).filter(|_| !parameter.output) {
        Some(Input(Value::Tensor(tensor))) if tensor.device().same_device(device) => {
            Ok(Some(tensor.storage_and_layout()))
        }
        Some(Input(Value::Tensor(_))) => bail!("`{}` is not on the device of the first tensor", parameter.name),
        _ => Ok(None),
    };
    // These keep candle from changing or freeing the inputs until the launch is queued.
    let held = parameters.iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let (mut views, mut outputs, mut uses) = (Vec::new(), Vec::new(), Vec::new());
    for (parameter, held) in parameters.iter().zip(&held) {
        let view = held.as_ref().map(|(storage, layout)| {
            let address = place.to_read(storage, &mut uses)?;
            // SAFETY: the layout is that of this storage, which is held.
            unsafe { place.view(address, storage.dtype(), layout, parameter) }
        });
        views.push(view.transpose()?);
    }

    let shapes = kernel.shapes(&arguments(&parameters, inputs, &mut views)).map_err(Error::wrap)?;
    for (parameter, shape) in parameters.iter().zip(shapes).filter(|(parameter, _)| parameter.output) {
        let shape = known(&parameter.name).map_or_else(|| shape.map(Shape::from).map_err(Error::wrap), Ok)?;
        let Some(&(dtype, _)) = DTYPES.iter().find(|it| it.1 == parameter.dtype) else {
            bail!("candle has no tensors of {}, which `{}` holds", parameter.dtype, parameter.name)
        };
        outputs.push(Output { name: parameter.name.clone(), storage: zeros(device, dtype, &shape)?, shape });
    }
    let written = parameters.iter().zip(&mut views).filter(|(parameter, _)| parameter.output);
    for ((parameter, view), Output { storage, shape, .. }) in written.zip(&mut outputs) {
        let dtype = storage.dtype();
        let address = place.to_write(storage, &mut uses)?;
        // SAFETY: the storage is new, has this shape, and outlives the view.
        *view = Some(unsafe { place.view(address, dtype, &Layout::contiguous(&*shape), parameter) }?);
    }
    kernel.launch(&place.device, &arguments(&parameters, inputs, &mut views)).map_err(Error::wrap)?;
    drop(uses);
    Ok(outputs)
}

/// A scalar stands for an output that has no view yet.
fn arguments<'a>(parameters: &[Parameter], inputs: &Inputs, views: &'a mut [Option<AnyTensor>]) -> Vec<Argument<'a>> {
    let argument =
        |(parameter, view): (&Parameter, &'a mut Option<AnyTensor>)| match (view, inputs.get(&parameter.name)) {
            (Some(view), _) => match parameter.output {
                true => view.into(),
                false => (&*view).into(),
            },
            (None, Some(Input(Value::Number(number)))) => Argument::number(parameter.dtype, *number),
            (None, _) => Argument::scalar(0),
        };
    parameters.iter().zip(views).map(argument).collect()
}

/// One of candle's devices, as wave has it.
struct Place {
    device: wave::Device,
    #[cfg(feature = "cuda")]
    stream: Option<std::sync::Arc<cuda::CudaStream>>,
}

/// When it is dropped, it tells candle that the work queued so far uses some memory.
type Use<'a> = Box<dyn Dropped + 'a>;
trait Dropped {}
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
    fn of(device: &Device) -> Result<Self> {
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

    fn to_read<'a>(&'a self, storage: &'a Storage, uses: &mut Vec<Use<'a>>) -> Result<u64> {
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

    fn to_write<'a>(&'a self, storage: &'a mut Storage, uses: &mut Vec<Use<'a>>) -> Result<u64> {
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
    unsafe fn view(&self, address: u64, dtype: DType, layout: &Layout, parameter: &Parameter) -> Result<AnyTensor> {
        let own = DTYPES.iter().find(|it| it.0 == dtype).expect("only these have an address").1;
        // candle keeps indices as `u32`.
        let own = if (own, parameter.dtype) == (wave::DType::U32, wave::DType::I32) { parameter.dtype } else { own };
        let first = address + (layout.start_offset() * dtype.size_in_bytes()) as u64;
        // SAFETY: by the caller's promise.
        unsafe { AnyTensor::from_raw(&self.device, own, first, layout.dims(), layout.stride()) }.map_err(Error::wrap)
    }
}
