//! What is worked out once for all calls that give the same names, in the same order, with the same element types.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use wave::{AnyKernel, AnyTensor, Argument, DType, Device, Error, Parameter, Result};
use wave_harness::recipe::Recipe;
use wave_kernels::registry::Built;

/// Where a kernel comes from.
pub(crate) enum Source {
    Library(Box<Recipe>),
    Bundled(AnyKernel),
}

/// A kernel, and the forms that it has been called in.
pub(crate) struct Forms {
    source: Source,
    scalars: Vec<String>,
    known: RwLock<Vec<Arc<Form>>>,
}

pub(crate) struct Form {
    /// A scalar has no type here.
    given: Vec<(String, Option<DType>)>,
    pub kernel: AnyKernel,
    pub parameters: Vec<Parameter>,
    /// One for each parameter.
    pub slots: Vec<Slot>,
    built: Option<Built>,
}

/// Where a parameter's value comes from.
pub(crate) enum Slot {
    Given(usize),
    /// An input whose axes of length 1 are broadcast.
    Repeated(usize),
    /// A scalar that the kernel's settings give.
    Default,
}

impl Source {
    fn declared(&self) -> Result<AnyKernel> {
        match self {
            Self::Library(recipe) => recipe.ahead_of_time(),
            Self::Bundled(kernel) => Ok(kernel.clone()),
        }
    }
}

impl Forms {
    pub fn new(source: Source) -> Result<Self> {
        let parameters = source.declared()?.parameters()?;
        let scalars = parameters.into_iter().filter(|it| it.dims.is_none()).map(|it| it.name).collect();
        Ok(Self { source, scalars, known: RwLock::default() })
    }

    /// The kernel, with the element types that its settings give.
    pub fn declared(&self) -> Result<AnyKernel> {
        self.source.declared()
    }

    pub fn output_shapes(
        &self,
        shapes: &HashMap<String, Vec<usize>>,
        scalars: &HashMap<String, f64>,
    ) -> Result<Vec<Vec<usize>>> {
        let (kernel, device) = (self.declared()?, Device::reference());
        let parameters = kernel.parameters()?;
        let stand_in = |it: &Parameter| {
            shapes.get(&it.name).map(|shape| AnyTensor::zeros(&device, it.dtype, &[])?.broadcast(shape))
        };
        let tensors = parameters.iter().map(|it| stand_in(it).transpose()).collect::<Result<Vec<_>>>()?;
        let number = |it: &Parameter| Argument::number(it.dtype, scalars.get(&it.name).copied().unwrap_or_default());
        let arguments = parameters
            .iter()
            .zip(&tensors)
            .map(|(it, tensor)| tensor.as_ref().map_or_else(|| number(it), Argument::from));
        let all = kernel.shapes(&Vec::from_iter(arguments))?;
        all.into_iter().zip(&parameters).filter(|(_, it)| it.output).map(|(shape, _)| shape).collect()
    }

    pub fn is_scalar(&self, name: &str) -> bool {
        self.scalars.iter().any(|scalar| scalar == name)
    }

    pub fn find(&self, names: &[&str], dtypes: &[Option<DType>]) -> Result<Arc<Form>> {
        let given = || names.iter().copied().zip(dtypes.iter().copied());
        let fits = |form: &&Arc<Form>| form.given.iter().map(|(name, dtype)| (&**name, *dtype)).eq(given());
        if let Some(form) = self.known.read().unwrap_or_else(PoisonError::into_inner).iter().find(fits) {
            return Ok(form.clone());
        }
        let form = Arc::new(Form::new(&self.source, given().map(|(name, dtype)| (name.into(), dtype)).collect())?);
        self.known.write().unwrap_or_else(PoisonError::into_inner).push(form.clone());
        Ok(form)
    }
}

impl Form {
    fn new(source: &Source, given: Vec<(String, Option<DType>)>) -> Result<Self> {
        let place = |name: &str| given.iter().position(|entry| entry.0 == name);
        let (kernel, built, optional) = match source {
            Source::Library(recipe) => {
                let job = recipe.job(|name| given[place(name)?].1)?;
                (job.kernel.clone(), job.built().cloned(), job.optional)
            }
            Source::Bundled(kernel) => (kernel.clone(), None, &[][..]),
        };
        let parameters = kernel.parameters()?;
        let wrong = |message: String| {
            let names: Vec<_> = parameters.iter().map(|parameter| &*parameter.name).collect();
            Error::new(message).help(format!("`{}` takes {}", kernel.name(), names.join(", ")))
        };
        if let Some((name, _)) = given.iter().find(|entry| parameters.iter().all(|it| it.name != entry.0)) {
            return Err(wrong(format!("there is no argument `{name}`")));
        }
        let slot = |Parameter { name, dims, output, .. }: &Parameter| match (place(name), dims) {
            (Some(i), _) if optional.contains(&&**name) => Ok(Slot::Repeated(i)),
            (Some(i), _) => Ok(Slot::Given(i)),
            (None, None) if built.is_some() => Ok(Slot::Default),
            (None, None) => Err(wrong(format!("the scalar `{name}` is missing"))),
            (None, _) => Err(wrong(format!("the {} `{name}` is missing", if *output { "output" } else { "input" }))),
        };
        let slots = parameters.iter().map(slot).collect::<Result<_>>()?;
        Ok(Self { given, kernel, parameters, slots, built })
    }

    /// The value of a scalar whose slot is [`Slot::Default`].
    pub fn default(&self, name: &str, len: impl Fn(&str) -> usize) -> f64 {
        self.built.as_ref().and_then(|built| built.scalar(name, |dim| Some(len(dim)))).unwrap_or_default()
    }

    /// Refuses offsets and page numbers that point outside the tensors.
    pub fn check<'a>(&self, tensor: impl Fn(&str) -> Option<&'a AnyTensor>) -> Result<()> {
        self.built.as_ref().map_or(Ok(()), |built| built.check(tensor))
    }
}
