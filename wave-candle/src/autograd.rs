//! Joins a launch's outputs to its inputs in candle's graph.
//!
//! An operation of candle's has one result and at most three inputs. So each output gets a chain of them, in which each link
//! takes the one before and some of the inputs. The last link launches the backward kernel, and leaves the others their part.

use crate::launch::{Inputs, Launcher, Output};
use crate::place::zeros;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, DType, Error, Layout, Result, Shape, Storage, Tensor, bail};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use wave::{AnyGradient, Parameter};

/// What the names of a backward kernel's gradients start with.
const GRADIENT: &str = "grad_";

/// The two kernels of a gradient.
#[derive(Debug)]
pub(crate) struct Gradient {
    pub forward: Launcher,
    backward: Launcher,
    /// The backward kernel's arguments that are gradients.
    gradients: Vec<Parameter>,
}

/// A forward launch, as its backward pass needs it.
pub(crate) struct Pass {
    gradient: wave::Result<Arc<Gradient>>,
    /// Its inputs, and its outputs without their place in the graph.
    values: Mutex<Inputs>,
}

/// The inputs' gradients that one thread's backward pass has yet to hand on.
type Pending = Mutex<HashMap<(ThreadId, String), Tensor>>;

struct Link {
    pass: Arc<Pass>,
    pending: Arc<Pending>,
    roles: [Role; 3],
    /// The name of the output, if this is the last.
    output: Option<String>,
    result: Mutex<Option<(Storage, Shape)>>,
}

#[derive(Clone)]
enum Role {
    Earlier,
    Input(String),
    Padding,
}

impl Gradient {
    pub fn new(gradient: &AnyGradient) -> wave::Result<Arc<Self>> {
        let (forward, backward) =
            (Launcher::new(gradient.forward_kernel())?, Launcher::new(gradient.backward_kernel())?);
        Ok(Arc::new(Self { forward, backward, gradients: gradient.gradients().into() }))
    }
}

impl Pass {
    /// The `outputs` as tensors that know the `tracked` inputs, of which there are some.
    pub fn track(
        gradient: wave::Result<Arc<Gradient>>,
        inputs: Inputs,
        tracked: &[(String, &Tensor)],
        outputs: Vec<Output>,
    ) -> Result<Vec<Tensor>> {
        let pass = Arc::new(Self { gradient, values: Mutex::new(inputs) });
        let track = |output: Output| {
            let name = output.name.clone();
            let has_gradient = pass.gradient.as_ref().map_or(output.storage.dtype().is_float(), |gradient| {
                gradient.gradients.iter().any(|it| it.name.strip_prefix(GRADIENT) == Some(&name))
            });
            let tensor = if has_gradient { pass.chain(tracked, output)? } else { output.into_tensor() };
            pass.values.lock().insert(name, (&tensor.detach()).into());
            Ok(tensor)
        };
        outputs.into_iter().map(track).collect()
    }

    fn chain(self: &Arc<Self>, tracked: &[(String, &Tensor)], output: Output) -> Result<Tensor> {
        let (pending, device) = (Arc::<Pending>::default(), tracked[0].1.device());
        let link = |mut taken: Vec<(Role, Tensor)>, output, result| {
            taken.resize(3, (Role::Padding, taken[0].1.clone()));
            let (roles, result) = ([0, 1, 2].map(|i| taken[i].0.clone()), Mutex::new(Some(result)));
            let link = Link { pass: self.clone(), pending: pending.clone(), roles, output, result };
            taken[0].1.apply_op3(&taken[1].1, &taken[2].1, link)
        };
        let mut taken = Vec::new();
        for (name, tensor) in tracked {
            if taken.len() == 3 {
                let scalar = Shape::from(());
                taken = vec![(Role::Earlier, link(taken, None, (zeros(device, DType::F32, &scalar)?, scalar))?)];
            }
            taken.push((Role::Input(name.clone()), (*tensor).clone()));
        }
        link(taken, Some(output.name), (output.storage, output.shape))
    }

    /// The inputs' gradients by their names, for that of one output.
    fn backward(&self, output: &str, given: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let (gradient, mut values) = (self.gradient.clone().map_err(Error::wrap)?, self.values.lock().clone());
        let tensors = values.clone();
        let tensor_of = |name: &str| tensors.get(name.strip_prefix(GRADIENT)?)?.tensor();
        for parameter in gradient.gradients.iter().filter(|it| !it.output) {
            let own = tensor_of(&parameter.name).expect("each output is kept");
            let value = if parameter.name[GRADIENT.len()..] == *output { given.clone() } else { own.zeros_like()? };
            values.insert(parameter.name.clone(), (&value).into());
        }
        let shape = |name: &str| tensor_of(name).map(|it| it.shape().clone());
        let results = gradient.backward.launch(given.device(), &values, shape)?;
        Ok(results.into_iter().map(|it| (it.name[GRADIENT.len()..].to_owned(), it.into_tensor())).collect())
    }
}

impl CustomOp3 for Link {
    fn name(&self) -> &'static str {
        "wave"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let Some((Storage::Cpu(storage), shape)) = self.result.lock().take() else {
            unreachable!("it is applied once")
        };
        Ok((storage, shape))
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let Some((Storage::Cuda(storage), shape)) = self.result.lock().take() else {
            unreachable!("it is applied once")
        };
        Ok((storage, shape))
    }

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        given: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let thread = thread::current().id();
        if let Some(output) = &self.output {
            let gradients = self.pass.backward(output, given)?;
            self.pending.lock().extend(gradients.into_iter().map(|(name, gradient)| ((thread, name), gradient)));
        }
        let [first, second, third] = self.roles.clone().map(|role| match role {
            Role::Earlier => Tensor::zeros((), DType::F32, given.device()).map(Some),
            Role::Input(name) => match self.pending.lock().remove(&(thread, name.clone())) {
                None => bail!("the backward kernel gives no gradient for `{name}`; detach that input"),
                gradient => Ok(gradient),
            },
            Role::Padding => Ok(None),
        });
        Ok((first?, second?, third?))
    }
}
