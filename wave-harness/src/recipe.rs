//! From a kernel's name and settings as text, to a [`Job`].

use crate::catalog::Registered;
use crate::job::{Job, Scalars, describe};
use crate::names::{Names, spelled};
use crate::pass::Pass;
use std::collections::BTreeMap;
use std::sync::Arc;
use wave::{AnyKernel, Constraints, DType, Error, Parameter, Result};
use wave_core::Literal;
use wave_kernels::registry::{self, Entry};

/// A kernel with its settings, sizes and constraints.
#[derive(Clone)]
pub struct Recipe {
    source: Source,
    /// The dims of its tensors.
    dims: Vec<String>,
    /// A kernel that is compiled already has none, and takes no constraint.
    names: Result<Arc<Names>>,
    /// Those of a registered kernel are its scalars.
    settings: Vec<(String, String)>,
    sizes: BTreeMap<String, u32>,
    /// Sizes that shape tensors, and that the code does not depend on.
    usual_sizes: BTreeMap<String, u32>,
    constraints: Constraints,
    pass: Option<Pass>,
}

#[derive(Clone)]
enum Source {
    Library(&'static Entry),
    Own(Arc<Registered>),
}

impl Recipe {
    /// Sorts `pairs` into the settings, sizes and constraints of a kernel of the library. Letter case is free, and a
    /// later pair wins.
    pub fn new(kernel: &str, pairs: &[(String, String)]) -> Result<Self> {
        let entry = registry::find(kernel)?;
        let settings: Vec<_> = entry.settings.iter().map(|setting| setting.name.to_owned()).collect();
        Self::bare(Source::Library(entry), &entry.with_defaults()?)?.with_pairs(&settings, pairs)
    }

    /// As [`new`](Self::new), for one of a program's own kernels.
    pub fn of_registered(registered: Arc<Registered>, pairs: &[(String, String)]) -> Result<Self> {
        let parameters = registered.kernel.parameters()?;
        let scalars = parameters.iter().filter(|parameter| parameter.dims.is_none());
        let scalars: Vec<_> = scalars.map(|scalar| scalar.name.clone()).collect();
        let usual =
            Self::bare(Source::Own(registered.clone()), &registered.kernel)?.with_usual(&scalars, &registered.usual);
        let usual = usual.map_err(|why| {
            let error = Error::new(format!("in the usual values of `{}`: {}", registered.name, why.message()));
            why.advice().into_iter().fold(error, Error::help)
        })?;
        usual.with_pairs(&scalars, pairs)
    }

    fn bare(source: Source, kernel: &AnyKernel) -> Result<Self> {
        let names = Names::of(kernel, matches!(source, Source::Library(_))).map(Arc::new);
        let mut dims: Vec<_> =
            kernel.parameters()?.into_iter().filter_map(|parameter| parameter.dims).flatten().collect();
        dims.sort();
        dims.dedup();
        let (settings, sizes, usual_sizes, constraints, pass) = Default::default();
        Ok(Self { source, dims, names, settings, sizes, usual_sizes, constraints, pass })
    }

    fn with_usual(self, scalars: &[String], text: &str) -> Result<Self> {
        let pair = |word: &str| {
            let pair = word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
            pair.ok_or_else(|| Error::new(format!("`{word}` does not have the form NAME=VALUE")))
        };
        let usual = self.with_pairs(scalars, &text.split_whitespace().map(pair).collect::<Result<Vec<_>>>()?)?;
        if usual.constraints != Constraints::new() {
            return Err(Error::new(format!("`{}` is neither a size nor a scalar", usual.constraints))
                .help("give the kernel its constraints in `#[wave(..)]` or by `with`"));
        }
        usual.ahead_of_time().map(|_| usual.without_sizes())
    }

    fn with_pairs(mut self, settings: &[String], pairs: &[(String, String)]) -> Result<Self> {
        for (name, value) in pairs {
            // A scalar `m` and a dim `M` are told apart by their case.
            let setting = spelled(name, settings).filter(|_| !self.dims.contains(name));
            if let Some(setting) = setting {
                self.settings.push((setting.into(), value.clone()));
            } else if let Some(dim) = spelled(name, &self.dims) {
                self.sizes.insert(dim.into(), parse_size(dim, value)?);
            } else if let Some(pass) = Pass::read(name, value) {
                self.pass = Some(pass?);
            } else if Constraints::knows(name) {
                let constraint = self.constraint(name, value)?;
                self.constraints = self.constraints.overridden_by(&constraint);
            } else {
                let settings: String = settings.iter().map(|setting| format!("{setting}, ")).collect();
                let dims = self.dims.join(", ");
                return Err(Error::new(format!("`{name}` is not a setting of `{}`", self.name())).help(format!(
                    "it takes {settings}the sizes {dims}, and constraints such as `stages` or `workgroup.DIM`"
                )));
            }
        }
        Ok(self)
    }

    /// A constraint of this kernel, from text in any letter case.
    pub fn constraint(&self, name: &str, value: &str) -> Result<Constraints> {
        self.names.as_ref().map_err(Error::clone)?.constraint(name, value)
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        match &self.source {
            Source::Library(entry) => entry.name,
            Source::Own(registered) => &registered.name,
        }
    }

    /// Whether the kernel is one of the library's.
    pub fn is_of_library(&self) -> bool {
        matches!(self.source, Source::Library(_))
    }

    /// Whether it is the backward kernel of the one that it names.
    pub fn is_backward(&self) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.is_backward)
    }

    /// The kernel's own settings.
    pub fn settings(&self) -> &[(String, String)] {
        &self.settings
    }

    /// The size that was given for a dim, or else its usual one.
    pub(crate) fn size(&self, dim: &str) -> Option<usize> {
        self.sizes.get(dim).or(self.usual_sizes.get(dim)).map(|&size| size as usize)
    }

    /// The same recipe, with the code no more tied to its sizes than a launch would tie it.
    pub fn without_sizes(&self) -> Self {
        Self { sizes: BTreeMap::new(), usual_sizes: self.all_sizes(), ..self.clone() }
    }

    /// The same recipe, with the code tied to the usual sizes too.
    pub fn with_usual_sizes(&self) -> Self {
        Self { sizes: self.all_sizes(), ..self.clone() }
    }

    fn all_sizes(&self) -> BTreeMap<String, u32> {
        self.usual_sizes.clone().into_iter().chain(self.sizes.clone()).collect()
    }

    /// The kernel, with the element types that the settings give.
    pub fn ahead_of_time(&self) -> Result<AnyKernel> {
        Ok(self.build(&self.settings)?.kernel)
    }

    /// The kernel for some tensors. `dtype_of` gives the type of each that is present, which a setting overrides.
    pub fn job(&self, dtype_of: impl Fn(&str) -> Option<DType>) -> Result<Job> {
        let mut settings = match self.source {
            Source::Library(entry) => type_settings(entry, &dtype_of)?,
            Source::Own(_) => Vec::new(),
        };
        settings.extend(self.settings.iter().cloned());
        let job = self.build(&settings)?;
        if let Some(absent) = job.inputs().find(|input| dtype_of(&input.name).is_none()) {
            let (name, all) = (self.name(), job.inputs().map(describe).collect::<Vec<_>>().join(" "));
            let error = Error::new(format!("the input `{}` is missing", absent.name));
            return Err(error.help(format!("`{name}` takes {all}")));
        }
        Ok(job)
    }

    fn build(&self, settings: &[(String, String)]) -> Result<Job> {
        let (kernel, scalars, optional) = match &self.source {
            Source::Library(entry) => {
                let built = entry.build(settings)?;
                (built.kernel.clone(), Scalars::Library(built.into()), entry.optional)
            }
            Source::Own(registered) => {
                let kernel = registered.kernel.clone();
                let values = scalar_values(&kernel.parameters()?, settings)?;
                (kernel, Scalars::Given(values), &[][..])
            }
        };
        let mut sizes = Constraints::new();
        self.sizes.iter().try_for_each(|(dim, size)| sizes.set(&format!("size.{dim}"), &size.to_string()))?;
        let kernel = match &self.pass {
            Some(pass) => {
                let by_hand =
                    if let Source::Library(entry) = self.source { entry.backward_by_hand(settings)? } else { None };
                let by_hand = by_hand.map(|backward| backward.with(sizes.clone()));
                pass.of(&kernel.with(sizes), by_hand, self.constraints.clone())?
            }
            None => kernel.with(sizes.overridden_by(&self.constraints)),
        };
        Ok(Job { parameters: kernel.parameters()?, kernel, scalars, optional, sizes: self.all_sizes() })
    }
}

/// The settings of a library kernel that follow from the types of its tensors.
fn type_settings(entry: &Entry, dtype_of: impl Fn(&str) -> Option<DType>) -> Result<Vec<(String, String)>> {
    // A backward kernel may take only a tensor's gradient.
    let dtype_of = |tensor: &str| dtype_of(tensor).or_else(|| dtype_of(&format!("grad_{tensor}")));
    let sources = entry.type_settings()?.into_iter();
    Ok(sources.filter_map(|(setting, tensor)| Some((setting.to_owned(), dtype_of(&tensor)?.to_string()))).collect())
}

fn scalar_values(parameters: &[Parameter], settings: &[(String, String)]) -> Result<BTreeMap<String, Literal>> {
    let value = |scalar: &Parameter| {
        let (name, text) = settings.iter().rfind(|setting| setting.0 == scalar.name)?;
        let wrong = || Error::new(format!("`{name}` takes a value of type {}, not `{text}`", scalar.dtype));
        Some(parse_scalar(scalar.dtype, text.trim()).map(|value| (name.clone(), value)).ok_or_else(wrong))
    };
    parameters.iter().filter_map(value).collect()
}

/// A number that the type holds, perhaps after rounding.
fn parse_scalar(dtype: DType, text: &str) -> Option<Literal> {
    if dtype == DType::Bool {
        return text.to_lowercase().parse::<bool>().ok().map(|truth| Literal::from_i64(dtype, truth.into()));
    }
    if dtype.is_float() {
        let number: f64 = text.parse().ok()?;
        return Some(Literal::from_f64(dtype, number)).filter(|value| value.to_f64().is_finite() == number.is_finite());
    }
    let number: i128 = text.parse().ok()?;
    Some(Literal::from_i128(dtype, number)).filter(|value| value.to_i128() == number)
}

fn parse_size(dim: &str, text: &str) -> Result<u32> {
    const LONGEST: u32 = i32::MAX as u32;
    if text.parse::<f64>().is_ok_and(|number| number < 0.0 || number > LONGEST.into()) {
        return Err(
            Error::new(format!("the size `{dim}` cannot be {text}")).help(format!("a dim has 0 to {LONGEST} elements"))
        );
    }
    text.parse().map_err(|_| {
        Error::new(format!("the size `{dim}` takes a whole number, not `{text}`"))
            .help("write it in plain digits, as in 4096, or leave it out to make it dynamic")
    })
}
