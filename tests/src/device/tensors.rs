//! Tensors, their views, and copies to and from them.

use crate::{Case, Outcome, cases, ensure, refused};
use wave::{AnyTensor, DType, Device, Tensor};

pub fn all() -> Vec<Case> {
    cases![
        views_read_their_elements,
        writes_leave_the_gaps,
        rows_far_apart,
        empty,
        bad_views,
        out_of_memory,
        a_view_outlives_its_tensor
    ]
}

fn counting(device: &Device, shape: &[usize]) -> wave::Result<Tensor<i32>> {
    Tensor::from_slice(device, shape, &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

fn holds(tensor: wave::Result<Tensor<i32>>, expected: &[i32]) -> Outcome {
    let tensor = tensor?;
    let actual = tensor.to_vec()?;
    ensure!(actual == expected, "{tensor:?} holds {actual:?}, and not {expected:?}");
    Ok(())
}

fn views_read_their_elements(device: &Device) -> Outcome {
    let x = counting(device, &[2, 3])?;
    holds(x.transpose(0, 1), &[0, 3, 1, 4, 2, 5])?;
    holds(x.slice(1, 1..3), &[1, 2, 4, 5])?;
    holds(x.select(1, 2), &[2, 5])?;
    holds(x.select(0, 1)?.broadcast(&[2, 3]), &[3, 4, 5, 3, 4, 5])?;
    holds(x.slice(1, 0..1)?.broadcast(&[2, 2]), &[0, 0, 3, 3])?;
    holds(x.reshape(&[3, 2])?.select(0, 1), &[2, 3])?;
    holds(x.select(0, 1)?.select(0, 1), &[4])?;
    holds(x.strided(1, &[2, 2], &[1, 3]), &[1, 4, 2, 5])
}

fn writes_leave_the_gaps(device: &Device) -> Outcome {
    let x = counting(device, &[3, 4])?;
    x.slice(1, 1..3)?.transpose(0, 1)?.copy_from_slice(&[-1, -2, -3, -4, -5, -6])?;
    x.select(1, 3)?.broadcast(&[1 << 40, 3])?.clear()?;
    holds(Ok(x), &[0, -1, -4, 0, 4, -2, -5, 0, 8, -3, -6, 0])
}

fn rows_far_apart(device: &Device) -> Outcome {
    let mut rows = Tensor::<i32>::zeros(device, &[(4 << 28) + 2])?.strided(0, &[5, 2], &[1 << 28, 1])?;
    let values: Vec<_> = (1..=10).collect();
    rows.copy_from_slice(&values)?;
    holds(Ok(rows), &values)
}

fn empty(device: &Device) -> Outcome {
    let x = counting(device, &[0, 3])?;
    ensure!(x.address() != 0, "an empty tensor has no address");
    holds(x.slice(1, 3..3), &[])?;
    holds(counting(device, &[2, 3])?.slice(0, 2..2)?.slice(1, 2..3), &[])
}

fn bad_views(device: &Device) -> Outcome {
    let x = counting(device, &[2, 3])?;
    refused(x.slice(1, 2..4), &["2..4", "3 elements"])?;
    refused(x.transpose(0, 2), &["no axis 2"])?;
    refused(x.select(0, usize::MAX), &["axis 0"])?;
    refused(x.broadcast(&[4, 3]), &["[2, 3]", "[4, 3]"])?;
    refused(x.transpose(0, 1)?.reshape(&[6]), &["contiguous"])?;
    refused(x.strided(1, &[2, 3], &[3, 1]), &["needs 7 elements", "has 6"])?;
    refused(x.strided(0, &[3], &[usize::MAX / 2 + 1]), &["too large"])?;
    refused(Tensor::from_slice(device, &[2, 2], &[1, 2, 3]), &["4 elements", "3 were given"])?;
    refused(Tensor::<f64>::zeros(device, &[1 << 40, 1 << 40]), &["too large"])?;
    refused(AnyTensor::zeros(device, DType::F16, &[1])?.typed::<f32>(), &["f16", "f32"])
}

/// A refusal leaves the device and its tensors as they were.
fn out_of_memory(device: &Device) -> Outcome {
    let x = counting(device, &[3]);
    refused(Tensor::<i8>::zeros(device, &[1 << 58]), &["allocat", "288230376151711744 bytes", "memory"])?;
    refused(counting(device, &[1])?.broadcast(&[1 << 58])?.to_vec(), &["the host cannot hold"])?;
    holds(x, &[0, 1, 2]).and(holds(counting(device, &[2]), &[0, 1]))
}

fn a_view_outlives_its_tensor(device: &Device) -> Outcome {
    let view = counting(device, &[2, 3])?.select(0, 1);
    let _other = Tensor::<i32>::zeros(device, &[2, 3])?;
    holds(view, &[3, 4, 5])
}
