//! Runs a kernel's subkernels one after another, with their temporary tensors.

use super::{Argument, Strided};
use crate::ir::{Kernel, ParamInfo};
use crate::tiling::Tiling;
use crate::{Error, Result, limits};

/// A temporary tensor starts as this byte, which makes a NaN of any float.
const POISON: u8 = 0xff;

struct Temporary {
    bytes: Vec<u8>,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub(super) fn run(
    kernel: &Kernel,
    tiling: &Tiling,
    lengths: &[u32],
    arguments: &mut [Argument],
    print: &mut dyn FnMut(&str),
) -> Result<()> {
    let declared = &kernel.subkernels[0].signature.params[arguments.len()..];
    let temporaries =
        declared.iter().map(|tensor| Temporary::new(tensor, lengths).map_err(|why| why.at(kernel.location)));
    let mut temporaries = temporaries.collect::<Result<Vec<_>>>()?;
    for (subkernel, tiling) in kernel.subkernels.iter().zip(&tiling.subkernels) {
        let given = arguments.iter_mut().map(|argument| match argument {
            Argument::Scalar(value) => Argument::Scalar(*value),
            Argument::Input(tensor) => Argument::Input(Strided { ..*tensor }),
            Argument::Output(Strided { bytes, shape, strides }) => Argument::Output(Strided { bytes, shape, strides }),
        });
        let own = temporaries
            .iter_mut()
            .map(|Temporary { bytes, shape, strides }| Argument::Output(Strided { bytes, shape, strides }));
        super::run(subkernel, tiling, lengths, &mut Vec::from_iter(given.chain(own)), print)?;
    }
    Ok(())
}

impl Temporary {
    fn new(tensor: &ParamInfo, lengths: &[u32]) -> Result<Self> {
        let shape: Vec<_> = tensor.axes.iter().flatten().map(|dim| lengths[dim.index()] as usize).collect();
        let count = |axes: &[usize]| axes.iter().copied().fold(1, usize::saturating_mul);
        if count(&shape) > limits::REFERENCE_ELEMENTS {
            let most = limits::REFERENCE_ELEMENTS;
            let message =
                format!("a temporary tensor has the shape {shape:?}, and the reference device holds {most} elements");
            return Err(Error::new(message).help("use a smaller problem"));
        }
        let strides = (1..=shape.len()).map(|axis| count(&shape[axis..])).collect();
        Ok(Self { bytes: vec![POISON; count(&shape) * tensor.dtype.bytes() as usize], shape, strides })
    }
}
