//! wave's kernel library. Each kernel uses the public API alone, so any of them can be copied and changed.
//!
//! Each module has its kernels and the dims that their constraints name.

pub mod attention;
pub mod cross_entropy;
mod fp8_weights;
pub mod gemm;
pub mod norm;
#[doc(hidden)]
pub mod registry;
pub mod rotary;
pub mod sampling;
pub mod softmax;
mod sources;
pub mod swiglu;
pub mod vanilla_attention;

pub use attention::{alibi_attention, document_attention, paged_attention, varlen_attention};
pub use attention::{attention, attention_with, attention_with_bias, fp8_attention};
pub use attention::{dropout_attention, dropout_attention_with_bias};
pub use cross_entropy::linear_cross_entropy;
pub use gemm::{batched_gemm, gemm, gemm_with};
pub use norm::{layer_norm, rms_norm};
pub use rotary::rotary;
pub use sampling::{sample, top_k};
pub use softmax::softmax;
pub use sources::source;
pub use swiglu::swiglu;
pub use vanilla_attention::vanilla_attention;
