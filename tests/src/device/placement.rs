//! Ways to lay a tensor out in a device's memory, with poison in all that is not the tensor's.

use crate::{Outcome, ensure};
use wave::{AnyTensor, Device};
use wave_harness::host::HostTensor;

/// Poison before and after a tensor, in elements. It keeps the tensor aligned.
const MARGIN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Contiguous,
    /// The last two axes change places in memory.
    Transposed,
    /// Rows are aligned, with gaps between them.
    Padded,
    /// Rows are an odd number of elements apart.
    OddRows,
    /// Every other element of a row is a gap.
    Spread,
    /// The first element is one past an aligned address.
    Misaligned,
    /// The first axis has a stride of 2³⁰ bytes. The gaps hold zeros, which cost no memory on the host.
    Huge,
}

/// A tensor, and the memory around it.
pub struct Placed {
    pub view: AnyTensor,
    surroundings: Option<Surroundings>,
}

struct Surroundings {
    memory: AnyTensor,
    offset: usize,
    strides: Vec<usize>,
}

impl Placement {
    pub fn place(self, tensor: &HostTensor, device: &Device) -> Outcome<Placed> {
        let (HostTensor { dtype, shape, bytes }, rank) = (tensor, tensor.shape.len());
        let mut order: Vec<_> = (0..rank).rev().collect();
        if self == Self::Transposed && rank > 1 {
            order.swap(0, 1);
        }
        let (mut strides, mut span) = (vec![0; rank], if self == Self::Spread { 2 } else { 1 });
        for axis in order {
            strides[axis] = if self == Self::Huge && axis == 0 { (1 << 30) / dtype.bytes() as usize } else { span };
            span = strides[axis] * shape[axis].max(1);
            span = match self {
                Self::Padded => (span + 1).next_multiple_of(16),
                Self::OddRows => (span + 1) | 1,
                _ => span,
            };
        }
        let offset = MARGIN + usize::from(self == Self::Misaligned);
        let whole = [offset + span + MARGIN];
        if self == Self::Huge {
            let mut view = AnyTensor::zeros(device, *dtype, &whole)?.strided(offset, shape, &strides)?;
            view.copy_from_bytes(bytes)?;
            return Ok(Placed { view, surroundings: None });
        }
        // It is laid out on the host, because a GPU would take a copy for each run between two gaps.
        let image = HostTensor::poison(*dtype, &whole)?.upload(&Device::reference())?;
        image.strided(offset, shape, &strides)?.copy_from_bytes(bytes)?;
        let memory = HostTensor::download(&image)?.upload(device)?;
        let view = memory.strided(offset, shape, &strides)?;
        Ok(Placed { view, surroundings: Some(Surroundings { memory, offset, strides }) })
    }
}

impl Placed {
    /// The tensor's elements, if all around them is still poison.
    pub fn take(self) -> Outcome<HostTensor> {
        let tensor = HostTensor::download(&self.view)?;
        let Some(Surroundings { memory, offset, strides }) = self.surroundings else { return Ok(tensor) };
        let memory = HostTensor::download(&memory)?.upload(&Device::reference())?;
        let poison = HostTensor::poison(tensor.dtype, memory.shape())?;
        memory.strided(offset, &tensor.shape, &strides)?.copy_from_bytes(&poison.bytes[..tensor.bytes.len()])?;
        let stray = memory.to_bytes()?.iter().zip(&poison.bytes).position(|(a, b)| a != b);
        ensure!(stray.is_none(), "the kernel wrote outside {:?}, at byte {stray:?} of the memory around it", self.view);
        Ok(tensor)
    }
}
