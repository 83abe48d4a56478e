//! Copies of a launch's outputs, for candidates to write.

use crate::launch::Argument;
use crate::{AnyTensor, Device};
use wave_core::Result;

/// What every allocation is aligned to.
const ALIGNMENT: u64 = 256;

/// A tensor for each output, with its strides and alignment, and the elements that the output had.
pub(super) struct Scratch(Vec<(AnyTensor, Vec<u8>)>);

impl Scratch {
    pub fn new(device: &Device, arguments: &[Argument]) -> Result<Self> {
        device.synchronize()?;
        let copy = |output: &AnyTensor| {
            let offset = (output.start() % ALIGNMENT) as usize / output.element_bytes();
            let memory = AnyTensor::zeros(device, output.dtype(), &[offset + output.layout.span()])?;
            Ok((memory.strided(offset, output.shape(), output.strides())?, in_memory_order(output)?.to_bytes()?))
        };
        let outputs = arguments.iter().filter(|argument| argument.is_output()).filter_map(Argument::tensor);
        outputs.map(copy).collect::<Result<_>>().map(Self)
    }

    /// `arguments`, with these for their outputs.
    pub fn in_place_of<'a>(&'a self, arguments: &[Argument<'a>]) -> Vec<Argument<'a>> {
        let mut copies = self.0.iter().map(|copy| &copy.0);
        arguments.iter().map(|argument| argument.with_output(|| copies.next().expect("each has a copy"))).collect()
    }

    /// Gives each what its output holds, since a kernel may add to that or write only a part.
    pub fn reset(&self) -> Result<()> {
        self.0.iter().try_for_each(|(copy, first)| in_memory_order(copy)?.copy_from_bytes(first))
    }

    pub fn contents(&self) -> Result<Vec<Vec<u8>>> {
        self.0.iter().map(|(copy, _)| in_memory_order(copy)?.to_bytes()).collect()
    }
}

/// The same elements with the widest stride first, so that they move in long runs.
fn in_memory_order(tensor: &AnyTensor) -> Result<AnyTensor> {
    let mut axes: Vec<_> = tensor.shape().iter().copied().zip(tensor.strides().iter().copied()).collect();
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.1));
    let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
    tensor.strided(0, &shape, &strides)
}
