//! Attention, with the signatures of `candle-flash-attn`.
//!
//! Masks and ALiBi line the last query up with the last key. The type is `f16`, `bf16` or `f32`.

mod dense;
mod kernels;
mod packed;

pub use dense::*;
pub use packed::*;
