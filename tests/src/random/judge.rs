//! Runs a sample on a device and on the reference interpreter, and compares every element that they leave.

use super::generate::{Data, Family, Sample};
use crate::Outcome;
use crate::device::Placed;
use serde::{Deserialize, Serialize};
use wave::{AnyKernel, Argument, Device, Error};
use wave_core::interpret::{self, Strided};
use wave_core::ir::ParamInfo;
use wave_core::tiling::{DimTiling, Role, Tiling};
use wave_core::{Definition, Literal};
use wave_harness::host::HostTensor;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Agrees,
    /// The compiler said that it cannot do this, and what would work.
    Refused(String),
    /// It was still being compiled when its time ran out.
    Slow,
    Failed(String),
}

impl Verdict {
    /// The start of what it says, less names and numbers, which is the same for faults of one kind.
    pub fn kind(&self) -> String {
        let (Self::Refused(text) | Self::Failed(text)) = self else { return String::new() };
        let unquoted: String = text.split('`').step_by(2).collect::<Vec<_>>().join("_");
        let words = unquoted
            .split_whitespace()
            .map(|word| if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word });
        words.take_while(|word| !matches!(*word, "at" | "-->")).take(12).collect::<Vec<_>>().join(" ")
    }
}

/// Calls `compiled` before it runs anything.
pub fn judge(sample: &Sample, device: &Device, compiled: &dyn Fn()) -> Verdict {
    let traced = sample.kernel.verify().map(|()| sample.kernel.clone());
    let definition = Definition::new("random", traced, |_| wave::Constraints::new());
    let kernel = wave::Kernel::<()>::from_definition(definition).with(sample.constraints.clone()).erased();
    let compare = || -> Outcome<Verdict> {
        kernel.ir()?;
        let actual = match launch(&kernel, sample, device, compiled)? {
            Err(error) if is_refusal(&error) => return Ok(Verdict::Refused(error.message().to_owned())),
            actual => actual?,
        };
        let expected = match sample.family {
            Family::InPlace => on_whole_tensors(sample)?,
            _ => launch(&kernel, sample, &Device::open(&format!("reference:{}", device.target()))?, &|| ())??,
        };
        let mut outputs =
            sample.kernel.signature.params.iter().filter(|param| param.output).zip(actual.iter().zip(&expected));
        let wrong = outputs.find_map(|(param, (actual, expected))| difference(&param.name, actual, expected));
        Ok(wrong.map_or(Verdict::Agrees, Verdict::Failed))
    };
    compare().unwrap_or_else(|failure| Verdict::Failed(failure.message().unwrap_or_default().to_owned()))
}

/// A refusal points at a line and says what would work. The checker, the drivers and a fault in wave do not.
pub fn is_refusal(error: &Error) -> bool {
    error.location().is_some() && error.advice().is_some_and(|advice| !advice.contains("fault in wave"))
}

/// The outputs, or the error of the launch.
fn launch(
    kernel: &AnyKernel,
    sample: &Sample,
    device: &Device,
    compiled: &dyn Fn(),
) -> Outcome<wave::Result<Vec<HostTensor>>> {
    let (params, mut tensors) = (&sample.kernel.signature.params, Vec::<Option<Placed>>::new());
    for (param, data) in params.iter().zip(&sample.arguments) {
        let Data::Tensor(tensor) = data else {
            tensors.push(None);
            continue;
        };
        let shape: Vec<_> = param.axes.iter().flatten().map(|dim| sample.lengths[dim.index()] as usize).collect();
        let mut placed = tensor.placement.place(&tensor.make(param.dtype), device)?;
        if shape != tensor.shape {
            placed.view = placed.view.broadcast(&shape)?;
        }
        tensors.push(Some(placed));
    }
    let arguments = tensors.iter_mut().zip(params.iter().zip(&sample.arguments)).map(|each| match each {
        (Some(Placed { view, .. }), (param, _)) => {
            if param.output {
                view.into()
            } else {
                (&*view).into()
            }
        }
        (None, (_, Data::Scalar(value))) => Argument::number(value.dtype, value.to_f64()),
        (None, _) => unreachable!("each tensor was placed"),
    });
    let arguments: Vec<_> = arguments.collect();
    let prepared = kernel.prepare(device, &arguments).inspect(|()| compiled());
    if let Err(error) = prepared.and_then(|()| kernel.launch(device, &arguments)) {
        return Ok(Err(error));
    }
    let outputs = tensors.into_iter().zip(params).filter(|(_, param)| param.output).filter_map(|(placed, _)| placed);
    outputs.map(Placed::take).collect::<Outcome<_>>().map(Ok)
}

/// The outputs of the body run once, with every dim in one tile. No choice of the compiler's has a part in it.
fn on_whole_tensors(sample: &Sample) -> wave::Result<Vec<HostTensor>> {
    let params = &sample.kernel.signature.params;
    let place = |(param, data): (&ParamInfo, &Data)| {
        let Data::Tensor(recipe) = data else { return None };
        let shape: Vec<_> = param.axes.iter().flatten().map(|dim| sample.lengths[dim.index()] as usize).collect();
        let stride = |axis: usize| if recipe.shape[axis] == 1 { 0 } else { recipe.shape[axis + 1..].iter().product() };
        Some((recipe.make(param.dtype), (0..shape.len()).map(stride).collect::<Vec<usize>>(), shape))
    };
    let mut tensors: Vec<_> = params.iter().zip(&sample.arguments).map(place).collect();
    let lent = tensors.iter_mut().zip(params.iter().zip(&sample.arguments)).map(|each| match each {
        (Some((tensor, strides, shape)), (ParamInfo { output: true, .. }, _)) => {
            interpret::Argument::Output(Strided { bytes: &mut tensor.bytes, shape, strides })
        }
        (Some((tensor, strides, shape)), _) => {
            interpret::Argument::Input(Strided { bytes: &tensor.bytes, shape, strides })
        }
        (None, (_, Data::Scalar(value))) => interpret::Argument::Scalar(*value),
        (None, _) => unreachable!("each tensor was made"),
    });
    let dims = sample.lengths.iter().map(|len| DimTiling { role: Role::Whole, tile: (*len).max(1), size: None });
    let whole = Tiling { dims: dims.collect(), ..Tiling::default() };
    interpret::run(&sample.kernel, &whole, &sample.lengths, &mut lent.collect::<Vec<_>>(), &mut |_| ())?;
    let outputs = tensors.into_iter().zip(params).filter(|(_, param)| param.output);
    Ok(outputs.filter_map(|(placed, _)| Some(placed?.0)).collect())
}

/// All NaNs count as equal, and so do the two zeros. Nothing else does.
fn difference(name: &str, actual: &HostTensor, expected: &HostTensor) -> Option<String> {
    let size = actual.dtype.bytes() as usize;
    let element = |bytes: &[u8]| {
        Literal::from_bits(actual.dtype, bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
    };
    let pairs = actual.bytes.chunks(size).map(element).zip(expected.bytes.chunks(size).map(element));
    let same = |a: Literal, b: Literal| {
        let (x, y) = (a.to_f64(), b.to_f64());
        a == b || a.dtype.is_float() && (x == y || x.is_nan() && y.is_nan())
    };
    let wrong: Vec<_> = pairs.enumerate().filter(|(_, (a, b))| !same(*a, *b)).collect();
    let &(mut offset, (got, wanted)) = wrong.first()?;
    let mut index = actual.shape.clone();
    index.iter_mut().rev().for_each(|len| (*len, offset) = (offset % *len, offset / *len));
    let (count, shape) = (wrong.len(), &actual.shape);
    Some(format!("a wrong result at {index:?} of `{name}` {shape:?}: {got}, not {wanted}; {count} elements differ"))
}
