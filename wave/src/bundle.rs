//! Compiled kernels in one file, for programs that have no compiler.

use crate::source::quote_source;
use crate::{AnyGradient, AnyKernel, Constraints, Error, Result, Target, compiler, warnings};
use rayon::prelude::*;
use std::fmt;
use std::path::Path;
use wave_core::Definition;
use wave_core::compiled::Variant;
use wave_runtime::store::{self, Bundled, Contents};
use wave_runtime::{Launcher, Reach, Specialised, limits};

/// Kernels that are compiled for several targets, by name. Making one needs the feature `jit`; launching from one does
/// not. A bundle's file opens in every later release.
///
/// A bundled kernel takes tensors of any strides and alignment, and of any lengths that its `size` constraints allow.
#[derive(Clone, Default)]
pub struct Bundle(Contents);

/// Embeds a [`Bundle`]'s file in the program, and gives a `Result<Bundle>`. It takes what [`include_bytes!`] takes.
///
/// The file is trusted as a library that the program links is.
#[macro_export]
macro_rules! include_bundle {
    ($path:expr $(,)?) => {{
        let bytes = ::core::include_bytes!($path);
        // SAFETY: the file is a part of the program's build.
        unsafe { $crate::Bundle::from_bytes(bytes) }
    }};
}

impl Bundle {
    /// One with no kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles `kernel` for each target, in parallel, and keeps it as `name`. `size` constraints give the dims'
    /// lengths, and a dim with none is dynamic.
    ///
    /// To have code for several sizes, add the kernel once for each, under one name. A launch takes the code with the
    /// most sizes that fit.
    pub fn add(&mut self, name: &str, kernel: impl AsRef<AnyKernel>, targets: &[Target]) -> Result<()> {
        if targets.is_empty() {
            return Err(Error::new(format!("`{name}` has no target to be compiled for")));
        }
        let (definition, overrides) = kernel.as_ref().source()?;
        let ir = definition.trace().map_err(quote_source)?;
        let compile = |&target: &Target| Ok((target, variants(definition, overrides, target).map_err(quote_source)?));
        let bundled = Bundled::new(&ir, in_order(targets.par_iter().map(compile))?);
        self.0.merge(Contents { kernels: [(name.into(), bundled)].into() })
    }

    /// [Adds](Self::add) the two kernels of `gradient`, as `NAME_forward` and `NAME_backward`. If the second can
    /// meet the constraint `deterministic`, that form of it is added too, as `NAME_backward_deterministic`.
    pub fn add_gradient(&mut self, name: &str, gradient: impl AsRef<AnyGradient>, targets: &[Target]) -> Result<()> {
        let mut both = Self::new();
        both.add(&format!("{name}_forward"), gradient.as_ref().forward_kernel(), targets)?;
        both.add(&format!("{name}_backward"), gradient.as_ref().backward_kernel(), targets)?;
        let in_order = gradient.as_ref().backward_kernel().with(Constraints::new().deterministic(true));
        // It is absent where the gradient needs atomics, and whoever asks for it is told so.
        if in_order.source()?.0.can_be_deterministic() {
            both.add(&format!("{name}_backward_deterministic"), in_order, targets)?;
        }
        self.merge(both)
    }

    /// Takes in the kernels of `other`, as if they were [added](Self::add).
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.0.merge(other.0)
    }

    /// The names of its kernels, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.kernels.keys().map(String::as_str)
    }

    /// What the kernel called `name` is compiled for.
    pub fn targets(&self, name: &str) -> Result<Vec<Target>> {
        Ok(self.find(name)?.targets.iter().map(|entry| entry.0).collect())
    }

    /// The kernel called `name`. Keep it to launch it again; [`AnyKernel::typed`] gives it its arguments' types.
    pub fn kernel(&self, name: &str) -> Result<AnyKernel> {
        // SAFETY: the compiler made it, or whoever read it vouched for it.
        Ok(AnyKernel::precompiled(unsafe { Launcher::bundled(self.find(name)?.clone()) }))
    }

    /// The gradient that was [added](Self::add_gradient) as `name`.
    pub fn gradient(&self, name: &str) -> Result<AnyGradient> {
        AnyGradient::from_kernels(self.kernel(&format!("{name}_forward"))?, self.kernel(&format!("{name}_backward"))?)
    }

    /// The contents of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// Writes its file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes();
        limits::BUNDLE.check("the bundle", bytes.len() as u64)?;
        store::replace(&[(path.as_ref(), &bytes)])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. Bytes that are damaged, or from a later release, are an error.
    ///
    /// # Safety
    ///
    /// A bundle is machine code, so it must be trusted as a shared library is. Its checksum finds accidents, but code
    /// that someone has forged can reach any of a GPU's memory.
    pub unsafe fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Contents::from_bytes("the bundle", bytes).map(Self)
    }

    /// Reads a bundle's file. One that is damaged, from a later release, or over 4 GiB is an error.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Contents::from_bytes(&path.display().to_string(), &store::read(path, limits::BUNDLE)?).map(Self)
    }

    fn find(&self, name: &str) -> Result<&Bundled> {
        self.0.kernels.get(name).ok_or_else(|| {
            let names = self.names().collect::<Vec<_>>().join(", ");
            Error::new(format!("the bundle has no kernel called `{name}`"))
                .help(format!("it has {}", if names.is_empty() { "none" } else { &names }))
        })
    }
}

/// The kernel's variants for one target, from the fastest to one that takes any launch.
fn variants(definition: &Definition, overrides: &Constraints, target: Target) -> Result<Vec<Variant>> {
    let request = |overrides: &Constraints, reach| Launcher::ahead_of_time(definition, overrides, target, reach);
    let mut requests = Vec::<(Reach, Specialised)>::new();
    for reach in Reach::ALL {
        let new = request(overrides, reach)?;
        if requests.iter().all(|(_, old)| old.facts != new.facts) {
            requests.push((reach, new));
        }
    }
    // Constraints that were tuned for aligned tensors may not fit others, which then get the kernel's own. Those that say
    // what the code must do, and not how, still hold.
    let mut binding = Constraints::new();
    for (name, value) in overrides.entries() {
        if name == "dynamic" || name == "deterministic" || name.starts_with("size.") {
            binding.set(&name, &value)?;
        }
    }
    let variants = in_order(requests.par_iter().map(|(reach, wanted)| {
        compiler::on_demand(wanted).or_else(|why| match *reach {
            Reach::USUAL => Err(why),
            _ if why.is_shortage() => Err(why),
            _ => request(&binding, *reach).and_then(|plain| compiler::on_demand(&plain)).map_err(|_| why),
        })
    }))?;
    warnings::judge(&requests[0].1, &variants[0], true);
    Ok(variants)
}

/// The results, or the error that comes first in their order.
fn in_order<T: Send>(results: impl ParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bundle").field(&self.0.kernels.keys()).finish()
    }
}
