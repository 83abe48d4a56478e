//! What `#[wave]` makes of a function: its IR, and its default constraints.

use crate::constraints::{Constraints, Settings};
use crate::gradient::{self, Backward, Wrt};
use crate::ir::{Kernel, Signature};
use crate::lang::Dim;
use crate::{Error, Result, Target};
use std::sync::Arc;

/// A kernel before it is compiled. Clones share everything.
#[derive(Clone)]
pub struct Definition {
    name: Arc<str>,
    traced: Result<Arc<Kernel>>,
    /// What a backward kernel is made from.
    backward: Option<Arc<Backward>>,
    defaults: Arc<dyn Fn(&Problem) -> Constraints + Send + Sync>,
}

impl Definition {
    /// The body is traced beforehand, so that its compile-time arguments may borrow and need not be `Send`.
    pub fn new(
        name: &'static str,
        traced: Result<Kernel>,
        defaults: impl Fn(&Problem) -> Constraints + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), traced: traced.map(Arc::new), backward: None, defaults: Arc::new(defaults) }
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The verified IR, or the first mistake in the body. This is cheap.
    pub fn trace(&self) -> Result<Arc<Kernel>> {
        self.traced.clone()
    }

    /// The IR to compile under `settings`, for `target` and the `lengths` that are known. Only a backward kernel's depends on those.
    pub fn arranged(&self, settings: &Settings, target: Target, lengths: &[Option<u32>]) -> Result<Arc<Kernel>> {
        if let Some(backward) = &self.backward {
            return backward.fastest(settings, target, lengths).map(Arc::new);
        }
        let kernel = self.trace()?;
        match kernel.unordered_atomic().filter(|_| settings.deterministic == Some(true)) {
            Some(location) => {
                Err(Error::new("`deterministic` cannot be met: what this gives depends on the order of workgroups")
                    .at(location)
                    .help("reduce with `sum`, or leave `deterministic` out"))
            }
            None => Ok(kernel),
        }
    }

    /// Whether it has a form that meets the constraint `deterministic`.
    pub fn can_be_deterministic(&self) -> bool {
        match &self.backward {
            Some(backward) => backward.can_be_deterministic(),
            None => self.trace().is_ok_and(|kernel| kernel.unordered_atomic().is_none()),
        }
    }

    /// The kernel that also saves what its backward kernel needs, and that backward kernel. Of the attribute's constraints,
    /// the second keeps those on lengths.
    pub fn gradient(&self, wrt: &Wrt) -> Result<[Self; 2]> {
        let (forward, backward) = gradient::derive(&*self.trace()?, wrt)?;
        let (kernel, defaults) = (backward.for_any_lengths()?, self.defaults.clone());
        let backward = Self {
            name: kernel.signature.name.as_str().into(),
            traced: Ok(Arc::new(kernel)),
            backward: Some(Arc::new(backward)),
            defaults: Arc::new(move |problem| defaults(problem).on_lengths()),
        };
        Ok([Self { traced: Ok(Arc::new(forward)), ..self.clone() }, backward])
    }

    /// The constraints that the attribute gives for `problem`.
    pub fn constraints(&self, problem: &Problem) -> Constraints {
        (self.defaults)(problem)
    }
}

/// What a kernel is about to be compiled for. A `constraints = ..` function chooses by it.
#[derive(Clone, Debug)]
pub struct Problem {
    target: Target,
    lengths: Vec<(String, u32)>,
    compute_units: Option<u32>,
}

impl Problem {
    /// `lengths` has one entry for each dim of `signature`.
    #[doc(hidden)]
    pub fn new(target: Target, signature: &Signature, lengths: &[Option<u32>], compute_units: Option<u32>) -> Self {
        let known = signature.dims.iter().zip(lengths).filter_map(|(name, length)| Some((name.clone(), (*length)?)));
        Self { target, lengths: known.collect(), compute_units }
    }

    /// The GPU architecture.
    pub fn target(&self) -> Target {
        self.target
    }

    /// A dim's length. It is known at a launch, and ahead of time only where it was given.
    pub fn len<D: Dim>(&self, _dim: D) -> Option<u32> {
        self.lengths.iter().find(|(name, _)| name == D::NAME).map(|entry| entry.1)
    }

    /// The number of compute units (SMs) of the device, if there is a device.
    pub fn compute_units(&self) -> Option<u32> {
        self.compute_units
    }
}
