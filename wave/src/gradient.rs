//! A kernel's gradient: a forward kernel that saves what is needed, and a backward kernel.

use crate::args::Kinds;
use crate::source::quote_source;
use crate::{AnyKernel, AnyTensor, Argument, Constraints, Device, Error, Kernel, Parameter, Result, Wrt};
use std::fmt;
use std::marker::PhantomData;
use wave_core::gradient::{GRADIENT_PREFIX, SAVED_PREFIX};

/// The gradient of a [`Kernel<A>`]. `G` lists the outputs' gradients and then the inputs', as in
/// `(In<f16>, Out<f16>, Out<f16>)`.
pub struct Gradient<A, G> {
    any: AnyGradient,
    arguments: PhantomData<fn(A, G)>,
}

/// A [`Gradient`] whose arguments are checked at run time.
#[derive(Clone, Debug)]
pub struct AnyGradient {
    forward: AnyKernel,
    backward: AnyKernel,
    /// The forward kernel's arguments, of which the saved tensors are the last.
    arguments: Vec<Parameter>,
    saved: usize,
    /// The backward kernel's arguments that are gradients.
    gradients: Vec<Parameter>,
    /// Where each of the backward kernel's arguments comes from.
    sources: Vec<Source>,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Argument(usize),
    Saved(usize),
    Gradient(usize),
}

/// What a forward pass leaves for its backward pass, beside its own arguments.
#[derive(Debug)]
pub struct Saved(Vec<AnyTensor>);

impl<A> Kernel<A> {
    /// The gradient that `wrt` describes: see [`AnyKernel::gradient`].
    pub fn gradient<G: Kinds>(&self, wrt: &Wrt) -> Result<Gradient<A, G>>
    where
        A: Kinds,
    {
        self.as_ref().gradient(wrt)?.typed()
    }
}

impl AnyKernel {
    /// Derives the gradient that `wrt` describes, or gives an error on the line that has none.
    ///
    /// The forward kernel keeps this kernel's constraints, and the backward kernel those on lengths.
    pub fn gradient(&self, wrt: &Wrt) -> Result<AnyGradient> {
        let (definition, overrides) = self.source()?;
        let [forward, backward] = definition.gradient(wrt).map_err(quote_source)?;
        AnyGradient::from_kernels(Self::new(forward, overrides.clone()), Self::new(backward, overrides.on_lengths()))
    }
}

impl AnyGradient {
    /// Pairs two kernels by the names of their arguments, so that `backward` can be written by hand.
    ///
    /// It may take any argument of `forward`, as an input. It takes `grad_NAME` as an input for an output `NAME`, and as
    /// an output for an input `NAME`.
    pub fn from_kernels(forward: impl AsRef<AnyKernel>, backward: impl AsRef<AnyKernel>) -> Result<Self> {
        let (forward, backward) = (forward.as_ref().clone(), backward.as_ref().clone());
        let arguments = forward.parameters()?;
        let saved = arguments.iter().filter(|argument| argument.name.starts_with(SAVED_PREFIX)).count();
        let (mut gradients, mut sources) = (Vec::new(), Vec::new());
        for wanted in backward.parameters()? {
            let find = |name: &str| arguments.iter().position(|argument| argument.name == name);
            let differentiated = wanted.name.strip_prefix(GRADIENT_PREFIX).and_then(find);
            let (expected, source) = match (find(&wanted.name), differentiated) {
                (Some(i), _) => {
                    let source = i.checked_sub(arguments.len() - saved).map_or(Source::Argument(i), Source::Saved);
                    (Parameter { output: false, ..arguments[i].clone() }, source)
                }
                (None, Some(i)) => {
                    gradients.push(wanted.clone());
                    let Parameter { dims, output, .. } = arguments[i].clone();
                    let gradient =
                        Parameter { dims: Some(dims.unwrap_or_default()), output: !output, ..arguments[i].clone() };
                    (gradient, Source::Gradient(gradients.len() - 1))
                }
                (None, None) => {
                    let (name, backward, forward) = (wanted.name, backward.name(), forward.name());
                    let message = format!("`{backward}` takes `{name}`, which `{forward}` does not have");
                    return Err(Error::new(message).help("give it the name of an argument, or that name after `grad_`"));
                }
            };
            let rank = |parameter: &Parameter| parameter.dims.as_ref().map_or(0, Vec::len);
            if (wanted.kind(), rank(&wanted)) != (expected.kind(), rank(&expected)) {
                let [is, must] = [&wanted, &expected].map(|it| format!("`{}` with {} dims", it.kind(), rank(it)));
                return Err(Error::new(format!(
                    "`{}` of `{}` must be {must}, and it is {is}",
                    wanted.name,
                    backward.name()
                )));
            }
            sources.push(source);
        }
        if [false, true].iter().any(|output| gradients.iter().all(|gradient| gradient.output != *output)) {
            let message =
                format!("`{}` must take the gradient of an output, and give that of an input", backward.name());
            return Err(Error::new(message).help("name them `grad_` and then the name of the argument"));
        }
        Ok(Self { forward, backward, arguments, saved, gradients, sources })
    }

    /// The kernel that [`forward`](Self::forward) launches. After the original's arguments it takes the tensors that it
    /// saves, which may differ between releases.
    pub fn forward_kernel(&self) -> &AnyKernel {
        &self.forward
    }

    /// The kernel that [`backward`](Self::backward) launches. Which forward arguments a derived one takes may differ
    /// between releases, so have [`backward_arguments`](Self::backward_arguments) put them in order.
    pub fn backward_kernel(&self) -> &AnyKernel {
        &self.backward
    }

    /// The gradients that [`backward`](Self::backward) takes, in order. In a derived gradient those of the outputs come first.
    pub fn gradients(&self) -> &[Parameter] {
        &self.gradients
    }

    /// This gradient, with `constraints` on its backward kernel.
    #[must_use]
    pub fn with(&self, constraints: Constraints) -> Self {
        Self { backward: self.backward.with(constraints), ..self.clone() }
    }

    /// Launches the kernel on its usual arguments, and gives what the backward pass needs beside those.
    pub fn forward(&self, device: &Device, arguments: &[Argument]) -> Result<Saved> {
        self.check_count("arguments", arguments, self.usual_arguments())?;
        let mut saved = Vec::new();
        for (parameter, shape) in self.arguments.iter().zip(self.forward.shapes(arguments)?).skip(arguments.len()) {
            saved.push(AnyTensor::zeros(device, parameter.dtype, &shape?)?);
        }
        let all = arguments.iter().map(Argument::lent).chain(saved.iter_mut().map(Argument::from));
        self.forward.launch(device, &Vec::from_iter(all))?;
        Ok(Saved(saved))
    }

    /// Launches the backward kernel, which writes every element of the inputs' gradients. `arguments` are those of the
    /// forward pass, with the contents that it left.
    pub fn backward(
        &self,
        device: &Device,
        arguments: &[Argument],
        saved: &Saved,
        gradients: &[Argument],
    ) -> Result<()> {
        self.backward.launch(device, &self.backward_arguments(arguments, saved, gradients)?)
    }

    /// What [`backward`](Self::backward) passes to the backward kernel, for its `tune`, `report` or `prepare`.
    pub fn backward_arguments<'a>(
        &self,
        arguments: &'a [Argument],
        saved: &'a Saved,
        gradients: &'a [Argument],
    ) -> Result<Vec<Argument<'a>>> {
        self.check_count("arguments", arguments, self.usual_arguments())?;
        self.check_count("gradients", gradients, &self.gradients)?;
        if saved.0.len() != self.saved {
            return Err(Error::new(format!("this was not saved by the gradient of `{}`", self.forward.name())));
        }
        let argument = |source: &Source| match *source {
            Source::Argument(i) => arguments[i].as_input(),
            Source::Saved(i) => Argument::from(&saved.0[i]),
            Source::Gradient(i) => gradients[i].lent(),
        };
        Ok(self.sources.iter().map(argument).collect())
    }

    /// The same gradient as a [`Gradient`], or an error if `A` and `G` do not list its arguments and gradients.
    pub fn typed<A: Kinds, G: Kinds>(self) -> Result<Gradient<A, G>> {
        for (actual, asked) in [(self.usual_arguments(), A::names()), (&self.gradients, G::names())] {
            if !actual.iter().map(Parameter::kind).eq(asked.iter().cloned()) {
                let actual: Vec<_> = actual.iter().map(|it| format!("{}: {}", it.name, it.kind())).collect();
                let (name, actual, asked) = (self.forward.name(), actual.join(", "), asked.join(", "));
                return Err(Error::new(format!("the gradient of `{name}` takes ({actual}), and not ({asked})")));
            }
        }
        Ok(Gradient { any: self, arguments: PhantomData })
    }

    /// The forward kernel's arguments, less the saved tensors.
    fn usual_arguments(&self) -> &[Parameter] {
        &self.arguments[..self.arguments.len() - self.saved]
    }

    fn check_count(&self, what: &str, given: &[Argument], wanted: &[Parameter]) -> Result<()> {
        if given.len() == wanted.len() {
            return Ok(());
        }
        let (kernel, names) = (self.forward.name(), Vec::from_iter(wanted.iter().map(|it| &*it.name)));
        let message =
            format!("the gradient of `{kernel}` takes {} {what}, and {} were given", wanted.len(), given.len());
        Err(Error::new(message).help(format!("they are {}", names.join(", "))))
    }
}

impl<A: Kinds, G: Kinds> Gradient<A, G> {
    /// This gradient, with `constraints` on its backward kernel.
    #[must_use]
    pub fn with(&self, constraints: Constraints) -> Self {
        Self { any: self.any.with(constraints), arguments: PhantomData }
    }

    /// Launches the kernel on its usual arguments, and gives what the backward pass needs beside those.
    pub fn forward(&self, device: &Device, arguments: A::Values<'_>) -> Result<Saved> {
        A::erase(arguments, |arguments| self.any.forward(device, arguments))
    }

    /// Launches the backward kernel: see [`AnyGradient::backward`].
    pub fn backward(
        &self,
        device: &Device,
        arguments: A::Values<'_>,
        saved: &Saved,
        gradients: G::Values<'_>,
    ) -> Result<()> {
        A::erase(arguments, |arguments| {
            G::erase(gradients, |gradients| self.any.backward(device, arguments, saved, gradients))
        })
    }

    /// The same gradient, without its arguments' types.
    pub fn erased(self) -> AnyGradient {
        self.any
    }
}

impl AsRef<AnyGradient> for AnyGradient {
    fn as_ref(&self) -> &AnyGradient {
        self
    }
}

impl<A, G> AsRef<AnyGradient> for Gradient<A, G> {
    fn as_ref(&self) -> &AnyGradient {
        &self.any
    }
}

impl<A, G> Clone for Gradient<A, G> {
    fn clone(&self) -> Self {
        Self { any: self.any.clone(), arguments: PhantomData }
    }
}

impl<A, G> fmt::Debug for Gradient<A, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.any.fmt(f)
    }
}
