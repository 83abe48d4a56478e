//! A kernel as an operation on candle's tensors.

use crate::autograd::{Gradient, Pass};
use crate::launch::{Inputs, Launcher, Output};
use candle_core::{Error, Result, Tensor, bail};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use wave::{AnyGradient, AnyKernel, Wrt};

/// One input of an [`Operation`]: `(&tensor).into()`, or a number, which is cast to the type of its scalar.
#[derive(Clone, Debug)]
pub struct Input(pub(crate) Value);

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Tensor(Tensor),
    Number(f64),
}

impl Input {
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Value::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }
}

impl From<&Tensor> for Input {
    fn from(tensor: &Tensor) -> Self {
        Self(Value::Tensor(tensor.clone()))
    }
}

impl From<f64> for Input {
    fn from(number: f64) -> Self {
        Self(Value::Number(number))
    }
}

/// A kernel that takes and gives candle's tensors. Keep it, since it remembers the work of earlier calls.
#[derive(Debug)]
pub struct Operation {
    launcher: wave::Result<Launcher>,
    by_hand: Option<wave::Result<Arc<Gradient>>>,
    /// By the inputs that they are for.
    derived: Mutex<HashMap<Vec<String>, wave::Result<Arc<Gradient>>>>,
}

impl Operation {
    /// Its gradient is derived when first needed. If it has none, the error comes from `backward`.
    pub fn new(kernel: impl AsRef<AnyKernel>) -> Self {
        Self { launcher: Launcher::new(kernel.as_ref()), by_hand: None, derived: Mutex::default() }
    }

    /// The operation with this gradient in place of a derived one.
    #[must_use]
    pub fn with_gradient(self, gradient: impl AsRef<AnyGradient>) -> Self {
        Self { by_hand: Some(Gradient::new(gradient.as_ref())), ..self }
    }

    /// Takes the kernel's inputs in their order, with any strides, and gives its outputs, which start as zeros.
    ///
    /// A tensor of `u32` also serves for one of `i32`. A length that only outputs have needs a `size` constraint.
    pub fn apply(&self, inputs: &[Input]) -> Result<Vec<Tensor>> {
        let launcher = self.launcher.as_ref().map_err(|why| Error::wrap(why.clone()))?;
        let kernel = launcher.kernel.name();
        let names: Vec<_> = launcher.parameters.iter().filter(|it| !it.output).map(|it| it.name.clone()).collect();
        if names.len() != inputs.len() {
            bail!("`{kernel}` takes the inputs {}, and {} were given", names.join(", "), inputs.len())
        }
        let tensors = names.iter().zip(inputs).filter_map(|(name, input)| Some((name.clone(), input.tensor()?)));
        let Some((_, first)) = tensors.clone().next() else {
            bail!("`{kernel}` has no tensor to take its device from")
        };
        let tracked: Vec<_> = tensors.filter(|(_, it)| it.track_op() && it.dtype().is_float()).collect();
        let inputs: Inputs = names.iter().cloned().zip(inputs.iter().cloned()).collect();
        if tracked.is_empty() {
            let outputs = launcher.launch(first.device(), &inputs, |_| None)?;
            return Ok(outputs.into_iter().map(Output::into_tensor).collect());
        }
        let gradient = self.gradient(&launcher.kernel, tracked.iter().map(|it| it.0.clone()).collect());
        let forward = gradient.as_ref().map_or(launcher, |gradient| &gradient.forward);
        let outputs = forward.launch(first.device(), &inputs, |_| None)?;
        let mut outputs = Pass::track(gradient, inputs, &tracked, outputs)?;
        // The rest are saved for the backward pass.
        outputs.truncate(launcher.parameters.len() - names.len());
        Ok(outputs)
    }

    fn gradient(&self, kernel: &AnyKernel, inputs: Vec<String>) -> wave::Result<Arc<Gradient>> {
        if let Some(gradient) = &self.by_hand {
            return gradient.clone();
        }
        let derive = |inputs: &Vec<String>| Gradient::new(&kernel.gradient(&Wrt::new(inputs))?);
        self.derived.lock().entry(inputs).or_insert_with_key(derive).clone()
    }
}
