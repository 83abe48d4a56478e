//! The table of kernels, and how each is made from its settings.

use super::{Entry, Given, Gradient, Setting, Takes};
use crate::attention::{Causal, Options};
use wave::{AnyKernel, DType, Element, Error, Float, Number, Result};

/// Evaluates `$body` with `$T` as the type that the setting `$name` gives, or returns an error.
macro_rules! with_type {
    ($T:ident: Float = $($rest:tt)*) => {
        with_type!([] "a floating-point", $T = $($rest)*)
    };
    ($T:ident: Number = $($rest:tt)*) => {
        with_type!([I8 i8, I16 i16, I32 i32, I64 i64,] "a number", $T = $($rest)*)
    };
    ($T:ident: Wide = $($rest:tt)*) => {
        with_type!(@match [F16 wave::f16, BF16 wave::bf16, F32 f32] "the f16, bf16 or f32", $T = $($rest)*)
    };
    ($T:ident: Fp8 = $($rest:tt)*) => {
        with_type!(@match [
            F8E4M3 wave::f8E4M3, F8E5M2 wave::f8E5M2, F8E4M3Fnuz wave::f8E4M3FNUZ, F8E5M2Fnuz wave::f8E5M2FNUZ
        ] "an fp8", $T = $($rest)*)
    };
    ([$($more:tt)*] $($rest:tt)*) => {
        with_type!(@match [
            $($more)* F8E4M3 wave::f8E4M3, F8E5M2 wave::f8E5M2, F8E4M3Fnuz wave::f8E4M3FNUZ,
            F8E5M2Fnuz wave::f8E5M2FNUZ, F16 wave::f16, BF16 wave::bf16, F32 f32, F64 f64
        ] $($rest)*)
    };
    (@match [$($dtype:ident $ty:ty),*] $class:literal,
        $T:ident = $given:ident[$name:literal] or $default:expr, $body:expr) => {
        match $given.dtype($name, $default)? {
            $(DType::$dtype => {
                type $T = $ty;
                $body
            })*
            other => return Err(Error::new(format!("`{}` must be {} type here, not `{other}`", $name, $class))),
        }
    };
}

/// Makes a kernel that takes one floating-point type, and perhaps the options that a function reads.
macro_rules! of_floats {
    ($kernel:ident $(, $options:ident)?) => {
        |given: &Given| Ok(with_type!(T: Float = given["dtype"] or DType::F16, crate::$kernel::<T>($($options(given)?)?).erased()))
    };
}

/// Makes a kernel that takes the type of its inputs and that of its output.
macro_rules! of_products {
    ($kernel:ident) => {
        |given| {
            fn from<T: Number>(given: &Given) -> Result<AnyKernel> {
                let usual = T::Accumulator::DTYPE;
                Ok(with_type!(Out: Number = given["out_dtype"] or usual, crate::$kernel::<T, Out>().erased()))
            }
            with_type!(T: Number = given["dtype"] or DType::F16, from::<T>(given))
        }
    };
}

/// Makes a kernel that takes the type of its queries, and that of its cache: the same, or fp8.
macro_rules! with_cache {
    ($given:ident, $kernel:ident($($config:expr)?)) => {
        Ok(with_type!(T: Wide = $given["dtype"] or DType::F16, match $given.dtype("cache_dtype", T::DTYPE)? == T::DTYPE {
            true => crate::$kernel::<T, T>($($config)?).erased(),
            false => with_type!(C: Fp8 = $given["cache_dtype"] or T::DTYPE, crate::$kernel::<T, C>($($config)?).erased()),
        }))
    };
}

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
        make: int4_gemm,
        ..FOR_INFERENCE
    },
    Entry {
        name: "mxfp4_gemm",
        summary: "gemm where b holds two e2m1 weights in a byte, with an e8m0 scale for each 32",
        make: |given| Ok(with_type!(T: Wide = given["dtype"] or DType::F16, crate::mxfp4_gemm::<T>().erased())),
        ..FOR_INFERENCE
    },
    Entry {
        name: "block_fp8_gemm",
        summary: "gemm on fp8 inputs, with a scale for each 1 x 128 of a and each 128 x 128 of b",
        settings: &[Setting { default: "f8E4M3", ..DTYPE }, Setting { default: "bf16", ..OUT_DTYPE }],
        make: block_fp8_gemm,
        ..FOR_INFERENCE
    },
    Entry { name: "softmax", summary: "the softmax of each row", make: of_floats!(softmax), ..USUAL },
    Entry {
        name: "attention",
        summary: "attention with grouped heads, as PyTorch and FlashAttention define it",
        settings: &[DTYPE, SCALE, CAUSAL, WINDOW, SOFTCAP, BIAS],
        optional: &["bias"],
        make: attention,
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
        make: dropout_attention,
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
        make: fp8_attention,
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
        make: paged_attention,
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
        make: gated_delta_rule,
        ..FOR_INFERENCE
    },
    Entry {
        name: "moe",
        summary: "the sum of share * down(silu(gate.x) * (up.x)) over each token's experts",
        make: |given| Ok(with_type!(T: Wide = given["dtype"] or DType::F16, crate::moe::<T>().erased())),
        gradient: Gradient::ByHand(|given| {
            Ok(with_type!(T: Wide = given["dtype"] or DType::F16, crate::moe_backward::<T>().erased()))
        }),
        ..USUAL
    },
    Entry {
        name: "mxfp4_moe",
        summary: "moe with weights and scales as mxfp4_gemm takes them",
        make: |given| Ok(with_type!(T: Wide = given["dtype"] or DType::F16, crate::mxfp4_moe::<T>().erased())),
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

fn paged_attention(given: &Given) -> Result<AnyKernel> {
    let dtype = given.dtype("dtype", DType::F16)?;
    let is_plain =
        given.dtype("cache_dtype", dtype)? == dtype && given.text("k_scale").or(given.text("v_scale")).is_none();
    match is_plain {
        true => (of_floats!(paged_attention, decoding_options))(given),
        false => with_cache!(given, scaled_paged_attention(decoding_options(given)?)),
    }
}

fn gated_delta_rule(given: &Given) -> Result<AnyKernel> {
    Ok(with_type!(T: Wide = given["dtype"] or DType::F16, match given.text("initial") {
        None => crate::gated_delta_rule::<T>().erased(),
        Some("f32") => crate::gated_delta_rule_from::<T>().erased(),
        Some(other) => return Err(Error::new(format!("`initial` must be `f32`, not `{other}`"))),
    }))
}

fn int4_gemm(given: &Given) -> Result<AnyKernel> {
    Ok(with_type!(T: Wide = given["dtype"] or DType::F16, match given.text("zeros") {
        None => crate::int4_gemm::<T>().erased(),
        Some("u8") => crate::int4_gemm_with_zeros::<T>().erased(),
        Some(other) => return Err(Error::new(format!("`zeros` must be `u8`, not `{other}`"))),
    }))
}

fn block_fp8_gemm(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float>(given: &Given) -> Result<AnyKernel> {
        Ok(with_type!(Out: Wide = given["out_dtype"] or DType::BF16, crate::block_fp8_gemm::<T, Out>().erased()))
    }
    with_type!(T: Fp8 = given["dtype"] or DType::F8E4M3, of::<T>(given))
}

fn attention(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float<Accumulator: Float>>(given: &Given, options: Options) -> Result<AnyKernel> {
        if given.text("bias").is_none() {
            return Ok(crate::attention::<T>(options).erased());
        }
        Ok(with_type!(Bias: Float = given["bias"] or T::DTYPE, crate::attention_with_bias::<T, Bias>(options).erased()))
    }
    with_type!(T: Float = given["dtype"] or DType::F16, of::<T>(given, options(given)?))
}

fn dropout_attention(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float<Accumulator: Float>>(given: &Given, options: Options) -> Result<AnyKernel> {
        if given.text("bias").is_none() {
            return Ok(crate::dropout_attention::<T>(options).erased());
        }
        Ok(
            with_type!(Bias: Float = given["bias"] or T::DTYPE, crate::dropout_attention_with_bias::<T, Bias>(options).erased()),
        )
    }
    with_type!(T: Float = given["dtype"] or DType::F16, of::<T>(given, options(given)?))
}

fn fp8_attention(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float>(given: &Given, options: Options) -> Result<AnyKernel> {
        Ok(with_type!(Out: Float = given["out_dtype"] or DType::BF16, crate::fp8_attention::<T, Out>(options).erased()))
    }
    with_type!(T: Fp8 = given["dtype"] or DType::F8E4M3, of::<T>(given, options(given)?))
}

fn options(given: &Given) -> Result<Options> {
    match given.text("causal") {
        None => aligned_options(given, None),
        Some("top_left") => aligned_options(given, Some(Causal::TopLeft)),
        Some("bottom_right") => aligned_options(given, Some(Causal::BottomRight)),
        Some(other) => Err(Error::new(format!("`causal` takes `top_left` or `bottom_right`, not `{other}`"))),
    }
}

pub(super) fn decoding_options(given: &Given) -> Result<Options> {
    aligned_options(given, Some(Causal::BottomRight))
}

fn aligned_options(given: &Given, alignment: Option<Causal>) -> Result<Options> {
    let options = match (alignment, given.number("window", "a whole number from 1 to 4294967295", |keys| *keys > 0)?) {
        (None, None) => Options::default(),
        (Some(alignment), None) => Options::default().causal(alignment),
        (Some(alignment), Some(keys)) => Options::default().window(alignment, keys),
        (None, Some(_)) => {
            return Err(Error::new("`window` needs `causal`").help("set `causal` to `top_left` or `bottom_right`"));
        }
    };
    Ok(options.softcap(given.not_negative("softcap")?.unwrap_or(0.0)))
}
