//! A kernel with its arguments, and the ways to get and to judge its gradients.

use crate::{Outcome, ensure};
use libtest_mimic::Failed;
use std::collections::BTreeMap;
use wave::{AnyGradient, AnyKernel, AnyTensor, Argument, DType, Device, Parameter};
use wave_harness::host::{HostTensor, Tensors};

/// The step of a finite difference, and how far that may then be from the gradient, as a share of its size.
const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-6;
/// An input with more elements than this is moved in as many random directions, and a smaller one element by element.
const DIRECTIONS: usize = 6;
const FEW_ELEMENTS: usize = 48;

/// The arguments by name, with a scalar as a tensor with no axes, and the outputs' gradients as `grad_NAME`.
#[derive(Clone)]
pub struct Problem(pub Tensors);

impl Problem {
    /// Normal inputs and gradients, and outputs of zeros. `lengths` is as in `M=3 N=5`.
    pub fn random(kernel: &AnyKernel, lengths: &str) -> Outcome<Self> {
        let pairs = lengths.split_whitespace().filter_map(|pair| pair.split_once('='));
        let lengths: BTreeMap<_, usize> = pairs.map(|(dim, n)| Ok((dim, n.parse()?))).collect::<Outcome<_>>()?;
        let mut tensors = Tensors::new();
        for (seed, Parameter { name, dtype, dims, output, .. }) in (0..).zip(kernel.parameters()?) {
            let shape = dims.iter().flatten().map(|dim| lengths.get(&**dim).copied().ok_or(format!("no {dim}")));
            let shape = shape.collect::<Result<Vec<_>, _>>()?;
            let random = HostTensor::random(dtype, &shape, seed)?;
            if output {
                tensors.insert(format!("grad_{name}"), random);
                tensors.insert(name, HostTensor::from_values(dtype, &shape, [0.0])?);
            } else {
                tensors.insert(name, random);
            }
        }
        Ok(Self(tensors))
    }

    /// With `values` for an argument, repeated as often as it needs.
    pub fn with(mut self, name: &str, values: impl IntoIterator<Item = impl Into<f64>>) -> Outcome<Self> {
        let HostTensor { dtype, shape, .. } = self.0.get(name).ok_or(format!("no {name}"))?;
        let tensor = HostTensor::from_values(*dtype, shape, values.into_iter().map(Into::into))?;
        self.0.insert(name.into(), tensor);
        Ok(self)
    }

    /// With `change` applied to each element of an argument, given with its place in the tensor.
    pub fn changed(self, name: &str, change: impl Fn(usize, f64) -> f64) -> Outcome<Self> {
        let values = self.0[name].values(&[]);
        self.with(name, values.into_iter().enumerate().map(|(i, x)| change(i, x)))
    }

    /// The gradients that `device` gives, by the names of the inputs.
    pub fn gradients(&self, device: &Device, gradient: &AnyGradient) -> Outcome<Tensors> {
        let mut parameters = gradient.forward_kernel().parameters()?;
        parameters.retain(|parameter| self.0.contains_key(&parameter.name));
        let mut tensors = self.upload(device, &parameters)?;
        let arguments = self.arguments(&parameters, &mut tensors);
        let saved = gradient.forward(device, &arguments)?;

        let mut all = self.clone();
        for Parameter { name, dtype, .. } in gradient.gradients().iter().filter(|it| it.output) {
            all.0.insert(name.clone(), HostTensor::poison(*dtype, &self.0[&name["grad_".len()..]].shape)?);
        }
        let mut gradients = all.upload(device, gradient.gradients())?;
        gradient.backward(device, &arguments, &saved, &all.arguments(gradient.gradients(), &mut gradients))?;
        let given = gradient.gradients().iter().zip(&gradients).filter(|(it, _)| it.output);
        given.map(|(it, tensor)| Ok((it.name["grad_".len()..].to_owned(), HostTensor::download(tensor)?))).collect()
    }

    /// Compares the gradients that `device` gives with finite differences of `kernel`, on the reference device.
    pub fn check(&self, device: &Device, kernel: &AnyKernel, gradient: &AnyGradient) -> Outcome {
        let outputs: Vec<_> = gradient.gradients().iter().filter(|it| !it.output).map(|it| &*it.name).collect();
        let loss_size = self.loss(kernel, &outputs, f64::abs)?;
        for (name, found) in self.gradients(device, gradient)? {
            let found = found.values(&[]);
            let size = found.iter().fold(loss_size / 100.0, |size, x| x.abs().max(size));
            for (i, direction) in directions(found.len()).enumerate() {
                let loss = |step: f64| {
                    self.clone().changed(&name, |at, x| x + step * direction[at])?.loss(kernel, &outputs, |x| x)
                };
                let difference = |step: f64| Ok::<_, Failed>((loss(step)? - loss(-step)?) / (2.0 * step));
                let actual: f64 = found.iter().zip(&direction).map(|(x, along)| x * along).sum();
                let length = direction.iter().map(|x| x * x).sum::<f64>().sqrt();
                let is_near = |expected: f64| (actual - expected).abs() <= TOLERANCE * size * length + 1e-9;
                let mut expected = difference(STEP)?;
                if !is_near(expected) {
                    // Richardson's extrapolation, for a function that bends too sharply.
                    expected = (4.0 * difference(STEP / 2.0)? - expected) / 3.0;
                }
                ensure!(
                    is_near(expected),
                    "the gradient of `{name}` is {actual} in direction {i}, and the difference {expected}"
                );
            }
        }
        Ok(())
    }

    /// The sum of `term` of each output's elements times their gradients.
    fn loss(&self, kernel: &AnyKernel, gradients: &[&str], term: fn(f64) -> f64) -> Outcome<f64> {
        let (device, parameters) = (Device::reference(), kernel.parameters()?);
        let mut tensors = self.upload(&device, &parameters)?;
        kernel.launch(&device, &self.arguments(&parameters, &mut tensors))?;
        let mut loss = 0.0;
        for (parameter, tensor) in parameters.iter().zip(&tensors) {
            if let Some(gradient) = gradients.iter().find(|name| name["grad_".len()..] == parameter.name) {
                let pairs = HostTensor::download(tensor)?.values(&[]).into_iter().zip(self.0[*gradient].values(&[]));
                loss += pairs
                    .filter(|(x, weight)| !x.is_infinite() && !weight.is_nan())
                    .map(|(x, weight)| term(x * weight))
                    .sum::<f64>();
            }
        }
        Ok(loss)
    }

    /// A tensor for each of `parameters`, in its type.
    pub fn upload(&self, device: &Device, parameters: &[Parameter]) -> Outcome<Vec<AnyTensor>> {
        let upload = |Parameter { name, dtype, .. }: &Parameter| {
            let tensor = &self.0[name];
            Ok(HostTensor::from_values(*dtype, &tensor.shape, tensor.values(&[]))?.upload(device)?)
        };
        parameters.iter().map(upload).collect()
    }

    pub fn arguments<'a>(&self, parameters: &[Parameter], tensors: &'a mut [AnyTensor]) -> Vec<Argument<'a>> {
        let argument = |(parameter, tensor): (&Parameter, &'a mut AnyTensor)| match parameter {
            Parameter { dims: None, name, dtype, .. } => Argument::number(*dtype, self.0[name].values(&[])[0]),
            Parameter { output: true, .. } => tensor.into(),
            _ => (&*tensor).into(),
        };
        parameters.iter().zip(tensors).map(argument).collect()
    }
}

fn directions(elements: usize) -> impl Iterator<Item = Vec<f64>> {
    let direction = move |i: usize| match elements {
        ..=FEW_ELEMENTS => (0..elements).map(|at| f64::from(u8::from(at == i))).collect(),
        _ => HostTensor::random(DType::F64, &[elements], 100 + i as u64).expect("it is small").values(&[]),
    };
    (0..if elements <= FEW_ELEMENTS { elements } else { DIRECTIONS }).map(direction)
}
