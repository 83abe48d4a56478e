//! What every other part of wave shares: the typed front end, the IR that it builds, constraints, the reference
//! interpreter and the compiled-kernel format. This crate does no I/O.
//!
//! Programs use it through the `wave` crate. What that crate does not re-export may change in any release.

pub mod compiled;
pub mod constraints;
mod definition;
mod dtype;
mod element;
mod error;
pub mod facts;
mod fp8;
pub mod gradient;
pub mod interpret;
pub mod ir;
pub mod lang;
pub mod limits;
mod literal;
pub mod merges;
mod polynomial;
pub mod print;
pub mod report;
pub mod shifts;
pub mod sweeps;
pub mod target;
pub mod tiling;
mod trace;

pub use constraints::Constraints;
pub use definition::{Definition, Problem};
pub use dtype::DType;
pub use element::{Bits, Element, Float, Int, Number};
pub use error::{Error, Location, Result};
pub use fp8::{f8E4M3, f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ};
pub use half::{bf16, f16};
pub use literal::Literal;
pub use target::{MmaInstruction, Target};
