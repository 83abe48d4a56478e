//! The language: the types and functions that a kernel's body is written in.
//!
//! Each function here adds to the kernel that is being traced, and means nothing outside one.

mod access;
mod atomics;
mod build_error;
mod control;
pub(crate) mod dim;
mod expansion;
mod gradient;
mod grid;
mod indices;
mod math;
mod memory;
mod mma;
mod operators;
mod packed;
mod phases;
mod philox;
mod reduce;
mod register;
mod scan;
mod shape;
mod sort;
pub(crate) mod state;

pub use crate::ir::{MemoryOrder, Precision};
pub use access::{Readable, Scratch, Writable, read, write};
pub use atomics::{
    atomic_add, atomic_and, atomic_compare_exchange, atomic_exchange, atomic_fetch_add, atomic_fetch_and,
    atomic_fetch_max, atomic_fetch_min, atomic_fetch_or, atomic_fetch_xor, atomic_max, atomic_min, atomic_or,
    atomic_xor,
};
pub use control::{Counted, Reduction, Steps, branch, fold, fold_and_merge, fold_while, range, reduction};
pub use dim::{Dim, assume, index, len, limit, set_len, tile_len, tile_size, tile_start};
pub use gradient::{stop_gradient, with_gradient};
pub use grid::{grid, program_id};
pub use indices::Indices;
pub use math::{
    abs, ceil, cos, erf, exp, exp2, fast_div, fast_log, fast_log2, fast_tanh, floor, log, log2, maximum, minimum,
    mul_high, reciprocal, round, rsqrt, select, sin, sqrt, tanh,
};
pub use memory::{Memory, Output, ReadOnly, ReadWrite};
pub use mma::{MmaChoice, dot, mma, mma_with};
pub use operators::Operand;
pub use packed::{from_e2m1, from_e8m0, from_int4};
pub use phases::{Temporary, phase};
pub use philox::Philox;
pub use reduce::{argmax, argmin, cumsum, max, max_from, min, sum, sum_from};
pub use register::{Register, Scalar, print};
pub use scan::{reduce_with, scan, scan_back};
pub use shape::{Axis, Combine, Has, Shape, Within};
pub use sort::{SortOrder, argsort, sort, top_k};
pub use state::State;

#[doc(hidden)]
pub mod __private {
    pub use super::expansion::*;
}

/// Keeps the traits of this module closed to other crates, so that they can grow.
mod sealed {
    pub trait Sealed {}
}
