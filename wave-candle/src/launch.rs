//! Launches a kernel on candle's memory and stream.

use crate::operation::{Input, Value};
use crate::place::{DTYPES, Place, zeros};
use candle_core::op::BackpropOp;
use candle_core::{Device, Error, Layout, Result, Shape, Storage, Tensor, bail};
use std::collections::HashMap;
use wave::{AnyKernel, AnyTensor, Argument, Parameter};

/// Arguments by name.
pub(crate) type Inputs = HashMap<String, Input>;

/// A kernel, with what it takes.
#[derive(Debug)]
pub(crate) struct Launcher {
    pub kernel: AnyKernel,
    pub parameters: Vec<Parameter>,
}

/// What a launch has written.
pub(crate) struct Output {
    pub name: String,
    pub storage: Storage,
    pub shape: Shape,
}

impl Output {
    pub fn into_tensor(self) -> Tensor {
        Tensor::from_storage(self.storage, self.shape, BackpropOp::none(), false)
    }
}

impl Launcher {
    pub fn new(kernel: &AnyKernel) -> wave::Result<Self> {
        Ok(Self { kernel: kernel.clone(), parameters: kernel.parameters()? })
    }

    /// Makes the kernel's outputs, and launches it. `known` has the shapes of those that need not follow from the inputs.
    pub fn launch(
        &self,
        device: &Device,
        inputs: &Inputs,
        known: impl Fn(&str) -> Option<Shape>,
    ) -> Result<Vec<Output>> {
        let (Self { kernel, parameters }, place) = (self, Place::of(device)?);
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

        let shapes = kernel.shapes(&arguments(parameters, inputs, &mut views)).map_err(Error::wrap)?;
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
        kernel.launch(&place.device, &arguments(parameters, inputs, &mut views)).map_err(Error::wrap)?;
        drop(uses);
        Ok(outputs)
    }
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
