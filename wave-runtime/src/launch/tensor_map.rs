//! A plan's tensor map, worked out for one tensor's shape and strides.

use super::facts;
use super::values::Values;
use crate::device::gpu::MapDescription;
use wave_core::compiled::{Mapped, TensorMap};

/// `cuTensorMapEncodeTiled` takes strides that are multiples of 16 bytes, below 2⁴⁰.
const LARGEST_STRIDE: u64 = (1 << 40) - facts::ALIGNMENT as u64;

pub(super) fn describe(map: &TensorMap, values: &Values) -> MapDescription {
    let (dtype, (shape, steps)) = match &map.tensor {
        Mapped::Argument(param) => {
            let tensor = values.arguments[param.index()].tensor().expect("only tensors are mapped");
            (tensor.dtype(), (tensor.shape().to_vec(), tensor.strides().to_vec()))
        }
        Mapped::Temporary(temporary) => (temporary.dtype, temporary.layout(values)),
    };
    let size = u64::from(dtype.bytes());
    let (mut lengths, mut strides, mut reach) = (Vec::new(), Vec::new(), size);
    for &(axis, _) in &map.axes {
        let length = shape[axis as usize] as u64;
        let stride = match length {
            _ if lengths.is_empty() => size,
            // The tensor may have any stride here, so take the one that a packed tensor would have.
            1 => reach.min(LARGEST_STRIDE).next_multiple_of(facts::ALIGNMENT as u64),
            _ => (steps[axis as usize] as u64).saturating_mul(size),
        };
        strides.extend((!lengths.is_empty()).then_some(stride));
        lengths.push(length);
        reach = stride.saturating_mul(length);
    }
    let mut boxes: Vec<_> = map.axes.iter().map(|axis| axis.1).collect();
    if let Some(at) = map.cut.map(|at| at as usize) {
        let (far, step) = (u64::from(TensorMap::FAR), u64::from(TensorMap::STEP));
        let (wraps, stride) = (u64::MAX / far + 1, if lengths[at] == 1 { step } else { strides[at - 1] });
        (lengths[at], strides[at - 1]) = (far, stride);
        lengths.extend([far, far + 1]);
        strides.extend([step, wraps - stride % wraps]);
        boxes.extend([1, 1]);
    }
    MapDescription { dtype, lengths, strides, boxes, swizzle: map.swizzle }
}
