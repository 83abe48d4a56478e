//! Giving a tile another gradient than the derived one.

use super::{Register, Shape};
use crate::Float;

/// `tile`, as a constant that no gradient passes through.
#[track_caller]
pub fn stop_gradient<S: Shape, T: Float>(tile: Register<S, T>) -> Register<S, T> {
    with_gradient(tile, Register::zeros())
}

/// `tile`, with the gradient that `stand_in` would have in its place. Only a backward kernel computes any of `stand_in`.
///
/// `with_gradient(round(x), x)` passes the gradient straight through, and `with_gradient(y, x * stop_gradient(slope))`
/// gives `y` the derivative `slope`.
#[track_caller]
pub fn with_gradient<S: Shape, T: Float>(tile: Register<S, T>, stand_in: Register<S, T>) -> Register<S, T> {
    Register::make(|t| {
        let (tile, stand_in) = (tile.value(t), stand_in.value(t));
        t.with_gradient(tile, stand_in)
    })
}
