//! Kernels of wave as operations of candle, on candle's own memory and stream.
//!
//! An [`Operation`] wraps any kernel, with its gradient. The `flash_attn` functions have the signatures of those in
//! `candle-flash-attn`, and also have a backward pass. Tensors on the CPU run in wave's emulator, and those on a GPU need the
//! feature `cuda`.
//!
//! ```
//! use candle_core::{Device, Tensor, Var};
//! use wave::prelude::{Memory, dims, read, wave, write};
//!
//! dims!(N);
//!
//! #[wave]
//! fn scaled_square(x: &Memory<(N,), f32>, by: f32, out: &mut Memory<(N,), f32>) {
//!     write(read(x) * read(x) * by, out);
//! }
//!
//! let operation = wave_candle::Operation::new(scaled_square());
//! let x = Var::new(&[1f32, 2.0, 3.0], &Device::Cpu)?;
//! let outputs = operation.apply(&[x.as_tensor().into(), 0.5.into()])?;
//! let gradients = outputs[0].sum_all()?.backward()?;
//! assert_eq!(gradients.get(&x).map(Tensor::to_vec1::<f32>).transpose()?, Some(vec![1.0, 2.0, 3.0]));
//! # Ok::<(), candle_core::Error>(())
//! ```

mod attention;
mod autograd;
mod launch;
mod operation;
mod place;

pub use attention::*;
pub use operation::{Input, Operation};
