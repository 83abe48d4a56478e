//! A launch's arguments, and the checks that make them safe to hand to a kernel.

use crate::memory::Allocation;
use crate::order::Use;
use crate::{AnyTensor, Device, Tensor};
use smallvec::SmallVec;
use std::sync::Arc;
use wave_core::ir::{ParamInfo, Signature};
use wave_core::{DType, Element, Error, Literal, Result};

/// One argument of a kernel whose types are checked at run time: `(&input).into()`, `(&mut output).into()` or a scalar.
#[derive(Debug)]
pub struct Argument<'a>(Kind<'a>);

#[derive(Clone, Copy, Debug)]
enum Kind<'a> {
    Input(&'a AnyTensor),
    Output(&'a AnyTensor),
    Scalar(Literal),
}

impl<'a> Argument<'a> {
    /// A scalar.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self(Kind::Scalar(value.to_literal()))
    }

    /// A scalar of type `dtype`, rounded as a cast in a kernel rounds.
    pub fn number(dtype: DType, value: f64) -> Self {
        Self(Kind::Scalar(Literal::from_f64(dtype, value)))
    }

    /// A scalar of any type.
    #[doc(hidden)]
    pub fn from_literal(value: Literal) -> Self {
        Self(Kind::Scalar(value))
    }

    /// The same argument, for as long as this one is borrowed.
    #[doc(hidden)]
    pub fn lent(&self) -> Argument<'_> {
        Argument(self.0)
    }

    /// As [`lent`](Self::lent), with an output as an input.
    #[doc(hidden)]
    pub fn as_input(&self) -> Argument<'_> {
        Argument(self.tensor().map_or(self.0, Kind::Input))
    }

    pub(crate) fn tensor(&self) -> Option<&'a AnyTensor> {
        match self.0 {
            Kind::Input(tensor) | Kind::Output(tensor) => Some(tensor),
            Kind::Scalar(_) => None,
        }
    }

    /// The value of an argument that is a scalar.
    pub(crate) fn literal(&self) -> Literal {
        if let Kind::Scalar(value) = self.0 { value } else { unreachable!("only scalars are asked for their value") }
    }

    pub(crate) fn is_output(&self) -> bool {
        matches!(self.0, Kind::Output(_))
    }

    pub(crate) fn memory_use(&self) -> Option<Use<'a>> {
        Some((&self.tensor()?.memory, self.is_output()))
    }

    /// The same argument, or if it is an output, the tensor that `other` gives.
    pub(super) fn with_output(&self, other: impl FnOnce() -> &'a AnyTensor) -> Self {
        Self(if self.is_output() { Kind::Output(other()) } else { self.0 })
    }
}

/// An argument that outlives its call, in a graph.
pub(super) enum Kept {
    Tensor { view: AnyTensor, is_output: bool },
    Scalar(Literal),
}

impl Kept {
    pub fn of(argument: &Argument) -> Self {
        match argument.tensor() {
            Some(tensor) => Self::Tensor { view: tensor.same_view(), is_output: argument.is_output() },
            None => Self::Scalar(argument.literal()),
        }
    }

    pub fn lend(all: &[Self]) -> Vec<Argument<'_>> {
        let kinds = all.iter().map(|kept| match kept {
            Self::Tensor { view, is_output: true } => Kind::Output(view),
            Self::Tensor { view, .. } => Kind::Input(view),
            Self::Scalar(value) => Kind::Scalar(*value),
        });
        kinds.map(Argument).collect()
    }

    /// A tensor's memory, and whether the launch writes it.
    pub fn memory(&self) -> Option<(Arc<Allocation>, bool)> {
        if let Self::Tensor { view, is_output } = self { Some((view.memory.clone(), *is_output)) } else { None }
    }
}

impl<'a> From<&'a AnyTensor> for Argument<'a> {
    fn from(tensor: &'a AnyTensor) -> Self {
        Self(Kind::Input(tensor))
    }
}

impl<'a> From<&'a mut AnyTensor> for Argument<'a> {
    fn from(tensor: &'a mut AnyTensor) -> Self {
        Self(Kind::Output(tensor))
    }
}

impl<'a, T: Element> From<&'a Tensor<T>> for Argument<'a> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        Self(Kind::Input(tensor.any()))
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for Argument<'a> {
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        Self(Kind::Output(tensor.any()))
    }
}

/// Checks what may differ between launches of one plan: kinds, types, ranks, devices, and that no output shares
/// memory with another tensor.
pub(super) fn check(signature: &Signature, device: &Device, arguments: &[Argument]) -> Result<()> {
    let params = &signature.params;
    if arguments.len() != params.len() {
        let names: Vec<_> = params.iter().map(|param| &*param.name).collect();
        let (kernel, wanted, given) = (&signature.name, params.len(), arguments.len());
        return Err(Error::new(format!("`{kernel}` takes {wanted} arguments, and {given} were given"))
            .help(format!("they are {}", names.join(", "))));
    }
    params.iter().zip(arguments).try_for_each(|(param, argument)| check_one(signature, param, device, argument))?;
    let extents: SmallVec<[_; 8]> = arguments.iter().map(|a| a.tensor().map_or(0..0, AnyTensor::extent)).collect();
    for (i, output) in extents.iter().enumerate().filter(|(i, _)| params[*i].output) {
        let meets = |j: &usize| *j != i && output.start.max(extents[*j].start) < output.end.min(extents[*j].end);
        if let Some(j) = (0..extents.len()).find(meets) {
            return Err(Error::new(format!("the output `{}` overlaps `{}`", params[i].name, params[j].name))
                .help("no other tensor of a launch may lie between an output's first element and its last"));
        }
    }
    Ok(())
}

/// Checks the first arguments as far as solving for lengths needs. A scalar may stand for a tensor.
pub(super) fn check_ranks(signature: &Signature, first: &[Argument]) -> Result<()> {
    for (param, argument) in signature.params.iter().zip(first) {
        if let Some(tensor) = argument.tensor() {
            let same_kind = Argument(if param.output { Kind::Output(tensor) } else { Kind::Input(tensor) });
            check_one(signature, param, tensor.device(), &same_kind)?;
        }
    }
    Ok(())
}

fn check_one(signature: &Signature, param: &ParamInfo, device: &Device, argument: &Argument) -> Result<()> {
    let (kernel, name) = (&signature.name, &param.name);
    let refuse = |wanted: &dyn std::fmt::Display, given: &dyn std::fmt::Display| {
        Err(Error::new(format!("`{name}` of `{kernel}` must be {wanted}, and it is {given}")))
    };
    let dtype = match (&argument.0, &param.axes) {
        (Kind::Scalar(value), None) => value.dtype,
        (Kind::Scalar(_), Some(_)) => return refuse(&"a tensor", &"a scalar"),
        (_, None) => return refuse(&"a scalar", &"a tensor"),
        (Kind::Input(_), _) if param.output => return refuse(&"an output (`&mut`)", &"an input"),
        (Kind::Output(_), _) if !param.output => return refuse(&"an input (`&`)", &"an output"),
        (Kind::Input(tensor) | Kind::Output(tensor), Some(axes)) => {
            if tensor.device().place() != device.place() {
                return refuse(&format_args!("on {}", device.name()), &format_args!("on {}", tensor.device().name()));
            }
            if tensor.shape().len() != axes.len() {
                let dims: Vec<_> = axes.iter().map(|dim| &*signature.dims[dim.index()]).collect();
                return refuse(&format_args!("of shape [{}]", dims.join(", ")), &format_args!("{:?}", tensor.shape()));
            }
            tensor.dtype()
        }
    };
    if dtype == param.dtype { Ok(()) } else { refuse(&param.dtype, &dtype) }
}

/// Checks that no two elements of an output share a place.
pub(super) fn check_outputs(signature: &Signature, arguments: &[Argument]) -> Result<()> {
    for (param, argument) in signature.params.iter().zip(arguments) {
        if let Some(tensor) = argument.tensor().filter(|tensor| param.output && !tensor.layout.is_nested()) {
            let (name, shape, strides) = (&param.name, tensor.shape(), tensor.strides());
            return Err(Error::new(format!(
                "the output `{name}` overlaps itself: shape {shape:?}, strides {strides:?}"
            ))
            .help("each stride must step over all that the smaller strides reach"));
        }
    }
    Ok(())
}
