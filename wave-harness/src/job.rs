//! A kernel that is launched with tensors by name.

use std::collections::BTreeMap;
use wave::{AnyKernel, AnyTensor, Argument, Device, Error, Parameter, Result};
use wave_core::Literal;
use wave_kernels::registry::Built;

/// Tensors on a device, by name.
pub type OnDevice = BTreeMap<String, AnyTensor>;

/// A [recipe's](crate::recipe::Recipe) kernel for inputs of some types.
pub struct Job {
    /// The kernel, with its constraints.
    pub kernel: AnyKernel,
    /// What it takes.
    pub parameters: Vec<Parameter>,
    pub(crate) scalars: Scalars,
    /// The inputs whose axes of length 1 are broadcast.
    pub optional: &'static [&'static str],
    /// For the dims that only outputs have.
    pub(crate) sizes: BTreeMap<String, u32>,
}

/// Where the scalar arguments come from.
pub(crate) enum Scalars {
    Library(Box<Built>),
    Given(BTreeMap<String, Literal>),
}

/// A tensor as in `a[M,K]`.
pub fn describe(tensor: &Parameter) -> String {
    format!("{}[{}]", tensor.name, tensor.dims.as_deref().unwrap_or_default().join(","))
}

impl Job {
    /// The tensors that the kernel reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.dims.is_some() && !parameter.output)
    }

    /// If the kernel is the library's, what knows its scalars and checks its indices.
    pub fn built(&self) -> Option<&Built> {
        if let Scalars::Library(built) = &self.scalars { Some(built) } else { None }
    }

    /// New outputs for `inputs`, in the kernel's order, filled with zeros.
    pub fn outputs(&self, device: &Device, inputs: &OnDevice) -> Result<Vec<(String, AnyTensor)>> {
        let outputs = self.parameters.iter().filter(|parameter| parameter.output);
        outputs.map(|output| Ok((output.name.clone(), self.output(output, device, inputs)?))).collect()
    }

    /// As [`outputs`](Self::outputs), but one that `tensors` has is taken from there, for the kernel to update.
    pub fn take_outputs(&self, device: &Device, tensors: &mut OnDevice) -> Result<Vec<(String, AnyTensor)>> {
        let outputs = || self.parameters.iter().filter(|parameter| parameter.output);
        for output in outputs() {
            if !tensors.contains_key(&output.name) {
                tensors.insert(output.name.clone(), self.output(output, device, tensors)?);
            }
        }
        Ok(outputs().filter_map(|output| tensors.remove_entry(&output.name)).collect())
    }

    fn output(&self, output: &Parameter, device: &Device, inputs: &OnDevice) -> Result<AnyTensor> {
        let is_open = |dim: &&String| {
            self.len(dim, inputs).is_none()
                && self.inputs().flat_map(|input| input.dims.iter().flatten()).all(|it| it != *dim)
        };
        if let Some(dim) = output.dims.iter().flatten().find(is_open) {
            return Err(Error::new(format!("no input gives the length of `{dim}` in `{}`", describe(output)))
                .help(format!("add `--set {dim}=..`")));
        }
        let tensor = AnyTensor::zeros(device, output.dtype, &self.shape(output, inputs));
        tensor.map_err(|why| Error::new(format!("cannot make the output `{}`: {why}", output.name)))
    }

    /// Refuses a library kernel's offsets and page numbers that point outside the tensors. On a GPU this waits for them.
    pub fn check(&self, inputs: &OnDevice) -> Result<()> {
        self.built().map_or(Ok(()), |built| built.check(|name| inputs.get(name)))
    }

    /// Lends `then` the kernel's arguments, given every input by name and every output in order. Inputs that are not
    /// on a GPU are [checked](Self::check) first.
    pub fn with_arguments<R>(
        &self,
        inputs: &OnDevice,
        outputs: &mut [(String, AnyTensor)],
        then: impl FnOnce(&[Argument]) -> Result<R>,
    ) -> Result<R> {
        if inputs.values().all(|input| !input.device().is_gpu()) {
            self.check(inputs)?;
        }
        let mut repeated = OnDevice::new();
        for input in self.inputs().filter(|input| self.optional.contains(&&*input.name)) {
            let view = inputs[&input.name].broadcast(&self.shape(input, inputs));
            repeated.insert(input.name.clone(), view.map_err(|why| Error::new(format!("{}: {why}", describe(input))))?);
        }
        let mut outputs = outputs.iter_mut();
        let arguments = self.parameters.iter().map(|parameter @ Parameter { name, dims, output, .. }| {
            let argument = match (dims, output) {
                (None, _) => return self.scalar(parameter, inputs),
                (_, true) => outputs.next().map(|output| (&mut output.1).into()),
                (_, false) => repeated.get(name).or(inputs.get(name)).map(Argument::from),
            };
            argument.ok_or_else(|| Error::new(format!("`{name}` is missing")))
        });
        then(&arguments.collect::<Result<Vec<_>>>()?)
    }

    fn scalar(&self, Parameter { name, dtype, .. }: &Parameter, inputs: &OnDevice) -> Result<Argument<'static>> {
        match &self.scalars {
            Scalars::Library(built) => {
                // An input of the wrong rank gives no length, and the launch then says so.
                let value = built.scalar(name, |dim| self.len(dim, inputs).or(Some(1)));
                Ok(Argument::number(*dtype, value.unwrap_or_default()))
            }
            Scalars::Given(values) => values.get(name).map(|value| Argument::from_literal(*value)).ok_or_else(|| {
                Error::new(format!("the scalar `{name}` has no value")).help(format!("add `--set {name}=..`"))
            }),
        }
    }

    fn shape(&self, tensor: &Parameter, inputs: &OnDevice) -> Vec<usize> {
        tensor.dims.iter().flatten().map(|dim| self.len(dim, inputs).unwrap_or(0)).collect()
    }

    /// A dim's length in the first of the tensors that has it, or else its size.
    fn len(&self, dim: &str, tensors: &OnDevice) -> Option<usize> {
        let in_a_tensor = self.parameters.iter().find_map(|parameter| {
            let (dims, shape) = (parameter.dims.as_ref()?, tensors.get(&parameter.name)?.shape());
            shape.get(dims.iter().position(|name| name == dim)?).copied().filter(|_| shape.len() == dims.len())
        });
        in_a_tensor.or(self.sizes.get(dim).map(|&size| size as usize))
    }
}
