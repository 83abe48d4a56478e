//! Kernels, ready to launch.

use crate::args::Kinds;
use crate::report::Report;
use crate::source::quote_source;
use crate::{
    Argument, Compiled, Constraints, DType, Device, Error, Result, Search, Target, Tuning, compiler, warnings,
};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use wave_core::Definition;
use wave_runtime::{Launcher, Reach};

/// What a `#[wave]` function returns. `A` lists its arguments, as in `(In<f16>, Scalar<f32>, Out<f32>)`.
///
/// Keep it to launch it again: it remembers the work of earlier launches, and so do its clones. A mistake in its body
/// or its constraints is reported by the first call that can fail.
pub struct Kernel<A> {
    any: AnyKernel,
    arguments: PhantomData<fn(A)>,
}

/// A [`Kernel`] whose arguments are checked at run time.
#[derive(Clone)]
pub struct AnyKernel {
    name: Arc<str>,
    /// Code that was compiled earlier has none.
    source: Option<(Definition, Arc<Constraints>)>,
    launcher: Result<Arc<Launcher>>,
}

/// What a kernel takes as one of its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the kernel's function.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// The dim of each axis of a tensor, or `None` for a scalar.
    pub dims: Option<Vec<String>>,
    /// Whether the kernel may write it.
    pub output: bool,
}

impl Parameter {
    /// As in `In<f16>`.
    pub(crate) fn kind(&self) -> String {
        let kind = if self.output { "Out" } else { self.dims.as_ref().map_or("Scalar", |_| "In") };
        format!("{kind}<{}>", self.dtype)
    }
}

impl<A> Kernel<A> {
    #[doc(hidden)]
    pub fn from_definition(definition: Definition) -> Self {
        Self { any: AnyKernel::new(definition, Constraints::new()), arguments: PhantomData }
    }

    /// This kernel, with `constraints` in place of any that say the same thing.
    #[must_use]
    pub fn with(&self, constraints: Constraints) -> Self {
        Self { any: self.any.with(constraints), arguments: PhantomData }
    }

    /// Runs the kernel, or on a GPU queues it. The dims' lengths come from the tensors.
    pub fn launch(&self, device: &Device, arguments: A::Values<'_>) -> Result<()>
    where
        A: Kinds,
    {
        A::erase(arguments, |arguments| self.any.launch(device, arguments))
    }

    /// Compiles and loads what [`launch`](Self::launch) would, and runs nothing.
    pub fn prepare(&self, device: &Device, arguments: A::Values<'_>) -> Result<()>
    where
        A: Kinds,
    {
        A::erase(arguments, |arguments| self.any.prepare(device, arguments))
    }

    /// Finds the best constraints for launches like this one: see [`AnyKernel::tune`].
    pub fn tune(&self, device: &Device, search: &Search, arguments: A::Values<'_>) -> Result<Tuning>
    where
        A: Kinds,
    {
        A::erase(arguments, |arguments| self.any.tune(device, search, arguments))
    }

    /// How a launch with these arguments is compiled: see [`AnyKernel::report`].
    pub fn report(&self, device: &Device, arguments: A::Values<'_>) -> Result<Report>
    where
        A: Kinds,
    {
        A::erase(arguments, |arguments| self.any.report(device, arguments))
    }

    /// Compiles the kernel with no device: see [`AnyKernel::compile`].
    pub fn compile(&self, target: Target) -> Result<Compiled> {
        self.any.compile(target)
    }

    /// The IR, as text for reading.
    pub fn ir(&self) -> Result<String> {
        self.any.ir()
    }

    /// The same kernel, without its arguments' types.
    pub fn erased(self) -> AnyKernel {
        self.any
    }
}

impl AnyKernel {
    pub(crate) fn new(definition: Definition, overrides: Constraints) -> Self {
        // SAFETY: the code is the compiler's.
        let launcher =
            unsafe { Launcher::new(definition.clone(), overrides.clone(), compiler::on_demand, compiler::SIMULATOR) };
        let launcher = launcher.map(|launcher| Arc::new(launcher.advised_by(warnings::judge)));
        Self { name: definition.name().into(), source: Some((definition, Arc::new(overrides))), launcher }
    }

    pub(crate) fn precompiled(launcher: Launcher) -> Self {
        Self { name: launcher.signature().name.as_str().into(), source: None, launcher: Ok(Arc::new(launcher)) }
    }

    /// The name of the kernel's function.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it takes, in order.
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        let signature = self.launcher()?.signature();
        let parameters = signature.params.iter().map(|param| Parameter {
            name: param.name.clone(),
            dtype: param.dtype,
            dims: param.axes.as_ref().map(|axes| axes.iter().map(|dim| signature.dims[dim.index()].clone()).collect()),
            output: param.output,
        });
        Ok(parameters.collect())
    }

    /// This kernel, with `constraints` in place of any that say the same thing.
    #[must_use]
    pub fn with(&self, constraints: Constraints) -> Self {
        match self.source() {
            Ok((definition, earlier)) => Self::new(definition.clone(), earlier.clone().overridden_by(&constraints)),
            Err(error) => Self { launcher: Err(error), ..self.clone() },
        }
    }

    /// Runs the kernel, or on a GPU queues it. The dims' lengths come from the tensors.
    pub fn launch(&self, device: &Device, arguments: &[Argument]) -> Result<()> {
        self.launcher()?.launch(device, arguments).map_err(quote_source)
    }

    /// Compiles and loads what [`launch`](Self::launch) would, and runs nothing. Many threads can do so at once.
    pub fn prepare(&self, device: &Device, arguments: &[Argument]) -> Result<()> {
        self.launcher()?.prepare(device, arguments).map_err(quote_source)
    }

    /// Finds the best constraints of `search` for launches like this one. It launches nothing on the outputs, which do
    /// not change: each candidate writes copies, is compared with the default, and is then timed. The emulator ranks by
    /// estimated time, or by counts where it has no estimate.
    ///
    /// The winner is stored. This kernel's later launches with such shapes on such a device use it, and so do those
    /// of the same kernel when it is made again, in any process.
    pub fn tune(&self, device: &Device, search: &Search, arguments: &[Argument]) -> Result<Tuning> {
        self.launcher()?.tune(device, search, arguments).map_err(quote_source)
    }

    /// Compiles the kernel with no device, for tensors that are contiguous, with rows aligned to 16 bytes.
    ///
    /// `size` constraints give the dims' lengths. A dim with none is dynamic. For code that takes any tensors, and
    /// that can be stored, see [`Bundle`](crate::Bundle).
    pub fn compile(&self, target: Target) -> Result<Compiled> {
        let (definition, overrides) = self.source()?;
        let request = Launcher::ahead_of_time(definition, overrides, target, Reach::USUAL).map_err(quote_source)?;
        let compiled = Compiled::new(&request).map_err(quote_source)?;
        warnings::say(&request, || compiled.report().remarks.iter().filter(|it| it.is_warning()).cloned().collect());
        Ok(compiled)
    }

    /// How a launch with these arguments is compiled, and what would make it faster. It compiles anew, and runs nothing.
    ///
    /// With no device, [`compile`](Self::compile) the kernel and take [its report](Compiled::report).
    pub fn report(&self, device: &Device, arguments: &[Argument]) -> Result<Report> {
        self.source()?;
        let compiled = self.launcher()?.specialised(device, arguments).and_then(|request| Compiled::new(&request));
        Ok(compiled.map_err(quote_source)?.report().clone())
    }

    /// The same kernel as a [`Kernel`], or an error if `A` does not list its arguments.
    pub fn typed<A: Kinds>(self) -> Result<Kernel<A>> {
        let actual: Vec<_> = self.parameters()?.iter().map(Parameter::kind).collect();
        if actual != A::names() {
            let (name, actual, asked) = (&self.name, actual.join(", "), A::names().join(", "));
            return Err(Error::new(format!("`{name}` takes ({actual}), and not ({asked})")));
        }
        Ok(Kernel { any: self, arguments: PhantomData })
    }

    /// The IR, as text for reading.
    pub fn ir(&self) -> Result<String> {
        Ok(self.traced()?.to_string())
    }

    /// The shape of each argument, as far as the first ones decide it. A scalar may stand for a tensor among those.
    #[doc(hidden)]
    pub fn shapes(&self, first: &[Argument]) -> Result<Vec<Result<Vec<usize>>>> {
        self.launcher()?.shapes(first).map_err(quote_source)
    }

    /// The IR.
    #[doc(hidden)]
    pub fn traced(&self) -> Result<Arc<wave_core::ir::Kernel>> {
        self.source()?.0.trace().map_err(quote_source)
    }

    /// The body with its own constraints.
    #[doc(hidden)]
    pub fn definition(&self) -> Result<Definition> {
        Ok(self.source()?.0.clone())
    }

    /// What `wave inspect` shows of the steps that [`compile`](Self::compile) takes.
    #[cfg(feature = "jit")]
    #[doc(hidden)]
    pub fn explain(&self, target: Target) -> Result<wave_codegen::Explanation> {
        let (definition, overrides) = self.source()?;
        Launcher::ahead_of_time(definition, overrides, target, Reach::USUAL)
            .and_then(compiler::explain)
            .map_err(quote_source)
    }

    fn launcher(&self) -> Result<&Launcher> {
        self.launcher.as_deref().map_err(|error| quote_source(error.clone()))
    }

    pub(crate) fn source(&self) -> Result<(&Definition, &Constraints)> {
        let compiled = || Error::new(format!("`{}` is compiled already, and has no IR to change or show", self.name));
        self.source.as_ref().map(|(definition, overrides)| (definition, &**overrides)).ok_or_else(compiled)
    }
}

impl AsRef<AnyKernel> for AnyKernel {
    fn as_ref(&self) -> &AnyKernel {
        self
    }
}

impl<A> AsRef<AnyKernel> for Kernel<A> {
    fn as_ref(&self) -> &AnyKernel {
        &self.any
    }
}

impl<A> Clone for Kernel<A> {
    fn clone(&self) -> Self {
        Self { any: self.any.clone(), arguments: PhantomData }
    }
}

impl fmt::Debug for AnyKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name).finish()
    }
}

impl<A> fmt::Debug for Kernel<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.any.fmt(f)
    }
}
