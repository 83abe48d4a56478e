//! The language as a user meets it, on the reference device.

mod attribute;
mod control;
mod errors;
mod mistakes;
mod signatures;
mod views;

use wave::prelude::*;

/// A tensor on the reference device.
fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor<T> {
    Tensor::from_slice(&Device::reference(), shape, elements).unwrap()
}

/// A tensor that holds 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> Tensor<i32> {
    tensor(shape, &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

/// An output in which an element that is never written stays −1.
fn unwritten(shape: &[usize]) -> Tensor<i32> {
    tensor(shape, &vec![-1; shape.iter().product()])
}
