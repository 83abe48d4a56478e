//! What the `wave` command, the Python package, the tests and the fuzzers share: kernels by name with their settings as
//! text, tensors on the host and in files, and float64 formulas for the library. It links no LLVM.
//!
//! Nothing here is a stable API.

pub mod catalog;
pub mod files;
pub mod host;
pub mod job;
pub mod launch_file;
mod names;
pub mod oracle;
mod pass;
pub mod recipe;
pub mod shapes;
pub mod sheet;
pub mod tensor_file;
