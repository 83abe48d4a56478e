//! The table of kernels, with their settings.

use super::make::{self, decoding_options, options};
use super::{Entry, Given, Gradient, Setting, Takes};
use wave::{AnyKernel, DType, Element, Error, Number, Result};

const DTYPE: Setting =
    Setting { name: "dtype", takes: Takes::InputType, default: "f16", help: "the inputs' element type" };
const OUT_DTYPE: Setting = Setting {
    name: "out_dtype",
    takes: Takes::OutputType,
    default: "f32; i32 from i8, f64 from f64",
    help: "the output's element type",
};
const MMA: Setting = Setting {
    name: "mma",
    takes: Takes::Instruction,
    default: "the compiler's choice",
    help: "the matrix instruction",
};
const SCALE: Setting = Setting { name: "scale", takes: Takes::Real, default: "1/sqrt(D)", help: "multiplies each q.k" };
const CAUSAL: Setting =
    Setting { name: "causal", takes: Takes::Word, default: "none", help: "hides later keys: top_left or bottom_right" };
const WINDOW: Setting =
    Setting { name: "window", takes: Takes::Whole, default: "none", help: "with causal, how many keys a query sees" };
const SOFTCAP: Setting = Setting {
    name: "softcap",
    takes: Takes::Real,
    default: "none",
    help: "a score s becomes softcap * tanh(s / softcap)",
};
const BIAS: Setting = Setting {
    name: "bias",
    takes: Takes::OptionalInput(DType::F16),
    default: "none",
    help: "the element type of the input bias, if there is one",
};
const EPSILON: Setting = Setting {
    name: "epsilon",
    takes: Takes::RealOr(super::EPSILON),
    default: "1e-5",
    help: "is added under the square root",
};
const CACHE_DTYPE: Setting = Setting {
    name: "cache_dtype",
    takes: Takes::InputType,
    default: "dtype",
    help: "the cache's element type, which may be fp8",
};
const K_SCALE: Setting =
    Setting { name: "k_scale", takes: Takes::Real, default: "1", help: "k_cache stands for itself times this" };
const PAGED: &[Setting] = &[
    DTYPE,
    SCALE,
    Setting { help: "how many of the last keys a query sees", ..WINDOW },
    SOFTCAP,
    CACHE_DTYPE,
    K_SCALE,
    Setting { name: "v_scale", takes: Takes::Real, default: "1", help: "v_cache stands for itself times this" },
];
const ATTENTION: &[Setting] = &[DTYPE, SCALE, CAUSAL, WINDOW, SOFTCAP];

/// What an entry has unless it says otherwise.
const USUAL: Entry = Entry {
    name: "",
    summary: "",
    settings: &[DTYPE],
    optional: &[],
    gradient: Gradient::Derived,
    skips_rows: false,
    make: |_| unreachable!("each entry has its own"),
};
const FOR_INFERENCE: Entry = Entry { gradient: Gradient::None, ..USUAL };

/// Every kernel.
pub const ALL: &[Entry] = &[
    Entry {
        name: "vanilla_attention",
        summary: "flash attention with its softmax in base 2 and no scale",
        settings: &[DTYPE, Setting { default: "the 32 x 32 one", ..MMA }],
        make: of_floats!(vanilla_attention),
        ..USUAL
    },
    Entry {
        name: "gemm",
        summary: "the product of a and the transpose of b",
        settings: &[DTYPE, MMA, OUT_DTYPE],
        make: of_products!(gemm),
        ..USUAL
    },
    Entry {
        name: "batched_gemm",
        summary: "gemm for each matrix of a batch",
        settings: &[DTYPE, MMA, OUT_DTYPE],
        make: of_products!(batched_gemm),
        ..USUAL
    },
    Entry {
        name: "int4_gemm",
        summary: "gemm where b holds two weights in a byte, each (nibble - zero) * the scale of its group",
        settings: &[
            DTYPE,
            Setting {
                name: "zeros",
                takes: Takes::OptionalInput(DType::U8),
                default: "none, for 8",
                help: "u8 if there is an input zeros",
            },
        ],
        optional: &["zeros"],
        make: make::int4_gemm,
        ..FOR_INFERENCE
    },
    Entry {
        name: "mxfp4_gemm",
        summary: "gemm where b holds two e2m1 weights in a byte, with an e8m0 scale for each 32",
        make: of_wide_floats!(mxfp4_gemm),
        ..FOR_INFERENCE
    },
    Entry {
        name: "block_fp8_gemm",
        summary: "gemm on fp8 inputs, with a scale for each 1 x 128 of a and each 128 x 128 of b",
        settings: &[Setting { default: "f8E4M3", ..DTYPE }, Setting { default: "bf16", ..OUT_DTYPE }],
        make: make::block_fp8_gemm,
        ..FOR_INFERENCE
    },
    Entry { name: "softmax", summary: "the softmax of each row", make: of_floats!(softmax), ..USUAL },
    Entry {
        name: "attention",
        summary: "attention with grouped heads, as PyTorch and FlashAttention define it",
        settings: &[DTYPE, SCALE, CAUSAL, WINDOW, SOFTCAP, BIAS],
        optional: &["bias"],
        make: make::attention,
        ..USUAL
    },
    Entry {
        name: "dropout_attention",
        summary: "attention that drops weights at random, as the tensor seed decides",
        settings: &[
            DTYPE,
            SCALE,
            CAUSAL,
            WINDOW,
            SOFTCAP,
            BIAS,
            Setting {
                name: "dropout",
                takes: Takes::RealOr(super::DROPOUT),
                default: "0.1",
                help: "the probability that a weight is dropped",
            },
        ],
        optional: &["bias"],
        make: make::dropout_attention,
        ..USUAL
    },
    Entry {
        name: "fp8_attention",
        summary: "attention on fp8 inputs that stand for themselves times their scales",
        settings: &[
            Setting { default: "f8E4M3", ..DTYPE },
            Setting { default: "bf16", ..OUT_DTYPE },
            SCALE,
            CAUSAL,
            WINDOW,
            SOFTCAP,
        ],
        make: make::fp8_attention,
        ..FOR_INFERENCE
    },
    Entry {
        name: "alibi_attention",
        summary: "attention whose scores fall with distance, at a slope for each head",
        settings: ATTENTION,
        make: of_floats!(alibi_attention, options),
        ..USUAL
    },
    Entry {
        name: "document_attention",
        summary: "self-attention within each of the documents that begin at starts",
        settings: ATTENTION,
        make: of_floats!(document_attention, options),
        ..USUAL
    },
    Entry {
        name: "varlen_attention",
        summary: "attention within each of the sequences that are packed end to end",
        settings: ATTENTION,
        make: of_floats!(varlen_attention, options),
        skips_rows: true,
        ..USUAL
    },
    Entry {
        name: "paged_attention",
        summary: "attention for the last token of each sequence, over a cache in pages",
        settings: PAGED,
        make: make::paged_attention,
        ..FOR_INFERENCE
    },
    Entry {
        name: "paged_prefill",
        summary: "causal attention for the last tokens of each sequence, over a cache in pages",
        settings: PAGED,
        make: |given| with_cache!(given, paged_prefill(decoding_options(given)?)),
        skips_rows: true,
        ..FOR_INFERENCE
    },
    Entry {
        name: "mla_decode",
        summary: "paged_attention where all heads share one cache, and a value is the first DV elements of its key",
        settings: &[DTYPE, SCALE, CACHE_DTYPE, Setting { help: "the cache stands for itself times this", ..K_SCALE }],
        make: |given| with_cache!(given, mla_decode()),
        ..FOR_INFERENCE
    },
    Entry {
        name: "gated_delta_rule",
        summary: "linear attention whose state decays by exp(g), and moves a share beta of the way to each value",
        settings: &[
            DTYPE,
            Setting { help: "multiplies each output", ..SCALE },
            Setting {
                name: "initial",
                takes: Takes::OptionalInput(DType::F32),
                default: "none",
                help: "f32 if there is an input initial",
            },
        ],
        optional: &["initial"],
        make: make::gated_delta_rule,
        ..FOR_INFERENCE
    },
    Entry {
        name: "moe",
        summary: "the sum of share * down(silu(gate.x) * (up.x)) over each token's experts",
        make: of_wide_floats!(moe),
        gradient: Gradient::ByHand(of_wide_floats!(moe_backward)),
        ..USUAL
    },
    Entry {
        name: "mxfp4_moe",
        summary: "moe with weights and scales as mxfp4_gemm takes them",
        make: of_wide_floats!(mxfp4_moe),
        ..FOR_INFERENCE
    },
    Entry {
        name: "rms_norm",
        summary: "each row over its root mean square, times weight",
        settings: &[DTYPE, EPSILON],
        make: of_floats!(rms_norm),
        ..USUAL
    },
    Entry {
        name: "layer_norm",
        summary: "each row at mean 0 and variance 1, times weight, plus bias",
        settings: &[DTYPE, EPSILON],
        make: of_floats!(layer_norm),
        ..USUAL
    },
    Entry {
        name: "rotary",
        summary: "rotary position embedding, which pairs the two halves of each head",
        settings: &[
            DTYPE,
            Setting {
                name: "base",
                takes: Takes::RealOr(super::BASE),
                default: "10000",
                help: "pair i turns by position * base^(-2i / D)",
            },
        ],
        make: of_floats!(rotary),
        ..USUAL
    },
    Entry { name: "swiglu", summary: "gate * sigmoid(gate) * up", make: of_floats!(swiglu), ..USUAL },
    Entry {
        name: "linear_cross_entropy",
        summary: "the loss of each row's label, under the softmax of x times the transpose of weight",
        make: of_floats!(linear_cross_entropy),
        ..USUAL
    },
    Entry {
        name: "top_k",
        summary: "the K greatest of each row in falling order, and their indices",
        make: |given| Ok(with_type!(T: Number = given["dtype"] or DType::F16, crate::top_k::<T>().erased())),
        ..USUAL
    },
    Entry {
        name: "sample",
        summary: "a token for each row, drawn from the softmax of its logits",
        settings: &[
            DTYPE,
            Setting {
                name: "temperature",
                takes: Takes::Real,
                default: "1",
                help: "divides the logits; 0 takes the likeliest token",
            },
            Setting {
                name: "top_k",
                takes: Takes::Whole,
                default: "none",
                help: "only so many of the likeliest tokens count",
            },
            Setting {
                name: "top_p",
                takes: Takes::Real,
                default: "1",
                help: "only the fewest whose share reaches this count",
            },
            Setting { name: "seed", takes: Takes::Whole, default: "0", help: "decides the draws" },
        ],
        make: of_floats!(sample),
        ..FOR_INFERENCE
    },
];
