//! Devices, their tensors, and the path from a launch's arguments to a running kernel. This crate knows nothing of
//! the compiler: whoever makes a [`Launcher`] lends it one.
//!
//! Programs use it through the `wave` crate. What that crate does not re-export may change in any release.

mod device;
pub mod environment;
mod launch;
pub mod limits;
mod memory;
mod order;
pub mod store;
mod tensor;
mod turn;

pub use device::hip::api as hip;
pub use device::{Device, Emulation, Event, Simulator};
pub use launch::{Adviser, Argument, Compiler, Graph, Launcher, Reach, Search, Specialised, agreement, median_time};
pub use tensor::{AnyTensor, Download, Tensor};
pub use turn::Turn;
