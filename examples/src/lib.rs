//! Kernels written with wave. Each module has a kernel, and a `run` that launches it and checks it against float64.

pub mod check;
pub mod llama;

use wave::{Device, Result};

/// One example.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// The name of its module.
    pub name: &'static str,
    /// Gives the worst relative error of a row, or an error if that is too large.
    pub run: fn(&Device, Size) -> Result<f64>,
}

/// How much work an example does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// Little enough for the emulator, in sizes that the tiles do not divide.
    Small,
    /// Enough for a GPU.
    Full,
}

impl Size {
    /// The one of the two for this size.
    pub fn pick<T>(self, small: T, full: T) -> T {
        if self == Self::Small { small } else { full }
    }
}

pub mod attention_backward;
pub mod bias_attention;
pub mod block_attention;
pub mod causal_attention;
pub mod convolution;
pub mod cross_entropy;
pub mod embedding_gradient;
pub mod gemm;
pub mod gemm_bias_gelu;
pub mod gram;
pub mod grouped_gemm;
pub mod layer_norm;
pub mod rotary;
pub mod routing;
pub mod scaled_linear;
pub mod selective_scan;
pub mod split_k_gemm;
pub mod tiled_attention;
pub mod vanilla_attention;
pub mod work_queue;

macro_rules! examples {
    ($($name:ident),*) => { &[$(Example { name: stringify!($name), run: $name::run }),*] };
}

/// Every example.
pub const ALL: &[Example] = examples![
    vanilla_attention,
    block_attention,
    causal_attention,
    tiled_attention,
    bias_attention,
    gemm,
    layer_norm,
    rotary,
    gemm_bias_gelu,
    scaled_linear,
    split_k_gemm,
    gram,
    cross_entropy,
    convolution,
    grouped_gemm,
    attention_backward,
    embedding_gradient,
    work_queue,
    routing,
    selective_scan
];

/// The code in the docs, which runs as this crate's doctests.
#[cfg(doctest)]
mod docs {
    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;

    #[doc = include_str!("../../docs/language.md")]
    struct Language;

    #[doc = include_str!("../../docs/gradients.md")]
    struct Gradients;

    #[doc = include_str!("../../docs/devices.md")]
    struct Devices;

    #[doc = include_str!("../../docs/report.md")]
    struct Report;

    #[doc = include_str!("../../docs/kernels.md")]
    struct Kernels;

    #[doc = include_str!("../../docs/python.md")]
    struct Python;

    #[doc = include_str!("../../README.md")]
    struct Readme;
}
