//! wave's kernel library. Each kernel uses the public API alone, so any of them can be copied and changed.
//!
//! Each module has its kernels and the dims that their constraints name.

pub mod attention;
pub mod cross_entropy;
pub mod delta_rule;
mod fp8_weights;
pub mod gemm;
pub mod moe;
pub mod norm;
pub mod quantised;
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
pub use attention::{mla_decode, paged_prefill, scaled_paged_attention};
pub use cross_entropy::linear_cross_entropy;
pub use delta_rule::{gated_delta_rule, gated_delta_rule_from};
pub use gemm::{batched_gemm, gemm, gemm_with};
pub use moe::{moe, moe_backward, mxfp4_moe};
pub use norm::{layer_norm, rms_norm};
pub use quantised::{block_fp8_gemm, int4_gemm, int4_gemm_with_zeros, mxfp4_gemm};
pub use rotary::rotary;
pub use sampling::{sample, top_k};
pub use softmax::softmax;
pub use sources::source;
pub use swiglu::swiglu;
pub use vanilla_attention::vanilla_attention;
