//! A stand-in for `libamdhip64` that runs kernels in the emulator, and is as strict as HIP's contract allows.
//!
//! - Work is queued, and runs only when the caller waits for it, or for work that does. A fault in it fails every later wait.
//! - Device addresses mean nothing on the host, and new memory holds no zeros.
//! - While a stream captures a graph, nothing may wait or allocate, or nothing on that thread if its mode says so.
//! - A thread keeps its last error, and must have read it when it ends.
//! - There are two GPUs, and each thread starts on GPU 1, which nothing may use and on which it must be left.
//!
//! A call that breaks the contract gives HIP's error code and prints a line that starts with [`BREACH`], since the
//! caller may ignore the code.

mod exports;
mod gpu;
mod header;

pub use header::NUMBERS;

/// What the report of a broken contract starts with.
pub const BREACH: &str = "HIP's contract was broken";

/// Says why a call fails, and gives its code.
fn breach(code: header::hipError_t, why: impl std::fmt::Display) -> header::hipError_t {
    eprintln!("{BREACH}: {why}");
    code
}
