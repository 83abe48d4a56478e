//! GPU kernels written as Rust functions, compiled for AMD and NVIDIA.
//!
//! A kernel says what to compute, on tensors with named dims. [`Constraints`] say how. A [`Kernel`] is launched on a
//! [`Device`] with [`Tensor`]s, and is compiled when first needed.
//!
//! The feature `jit`, on by default, brings in the compiler and with it LLVM. Without it, a program launches
//! the code of a [`Bundle`], and other kernels run only on [`Device::reference`].
//!
//! What these pages show stays as it is in later releases. Items that they hide serve the macros and the command, and
//! may change, as may all text that is meant for reading.

pub mod args;
mod bundle;
mod compiled;
#[cfg_attr(not(feature = "jit"), path = "no_compiler.rs")]
mod compiler;
mod gradient;
mod kernel;
mod source;
mod warnings;

pub use bundle::Bundle;
pub use compiled::Compiled;
pub use gradient::{AnyGradient, Gradient, Saved};
pub use kernel::{AnyKernel, Kernel, Parameter};
#[doc(hidden)]
pub use source::read_source;
pub use warnings::set_warnings;
pub use wave_core::gradient::Wrt;
pub use wave_core::{Bits, DType, Element, Float, Int, Number};
pub use wave_core::{Constraints, Error, MmaInstruction, Problem, Result, Target};
pub use wave_core::{bf16, f8E4M3, f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ, f16};
pub use wave_core::{lang, report};
pub use wave_emulator::{Activity, Counters, Estimate, HotLoop, InstructionCounts, LineEstimate, Span, WaveTimeline};
pub use wave_macros::{State, dims, wave};
pub use wave_runtime::store::{Trial, Tuning, Verdict};
pub use wave_runtime::{AnyTensor, Argument, Device, Download, Emulation, Event, Graph, Search, Tensor};

/// What a file of kernels, and the code that launches them, usually needs.
pub mod prelude {
    pub use crate::lang::*;
    pub use crate::{Bits, Element, Float, Int, Number};
    pub use crate::{Constraints, Device, MmaInstruction, Problem, Target, Tensor};
    pub use crate::{State, dims, wave};
    pub use crate::{bf16, f8E4M3, f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ, f16};
}
