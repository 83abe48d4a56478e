//! How a kernel is made from its settings.

use super::Given;
use crate::attention::{Causal, Options};
use wave::{AnyKernel, DType, Element, Error, Float, Result};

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

/// Makes a kernel that takes one of the types `f16`, `bf16` and `f32`.
macro_rules! of_wide_floats {
    ($kernel:ident) => {
        |given| Ok(with_type!(T: Wide = given["dtype"] or DType::F16, crate::$kernel::<T>().erased()))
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

pub(super) fn paged_attention(given: &Given) -> Result<AnyKernel> {
    let dtype = given.dtype("dtype", DType::F16)?;
    let is_plain =
        given.dtype("cache_dtype", dtype)? == dtype && given.text("k_scale").or(given.text("v_scale")).is_none();
    match is_plain {
        true => (of_floats!(paged_attention, decoding_options))(given),
        false => with_cache!(given, scaled_paged_attention(decoding_options(given)?)),
    }
}

pub(super) fn gated_delta_rule(given: &Given) -> Result<AnyKernel> {
    Ok(with_type!(T: Wide = given["dtype"] or DType::F16, match given.text("initial") {
        None => crate::gated_delta_rule::<T>().erased(),
        Some("f32") => crate::gated_delta_rule_from::<T>().erased(),
        Some(other) => return Err(Error::new(format!("`initial` must be `f32`, not `{other}`"))),
    }))
}

pub(super) fn int4_gemm(given: &Given) -> Result<AnyKernel> {
    Ok(with_type!(T: Wide = given["dtype"] or DType::F16, match given.text("zeros") {
        None => crate::int4_gemm::<T>().erased(),
        Some("u8") => crate::int4_gemm_with_zeros::<T>().erased(),
        Some(other) => return Err(Error::new(format!("`zeros` must be `u8`, not `{other}`"))),
    }))
}

pub(super) fn block_fp8_gemm(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float>(given: &Given) -> Result<AnyKernel> {
        Ok(with_type!(Out: Wide = given["out_dtype"] or DType::BF16, crate::block_fp8_gemm::<T, Out>().erased()))
    }
    with_type!(T: Fp8 = given["dtype"] or DType::F8E4M3, of::<T>(given))
}

pub(super) fn attention(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float<Accumulator: Float>>(given: &Given, options: Options) -> Result<AnyKernel> {
        if given.text("bias").is_none() {
            return Ok(crate::attention::<T>(options).erased());
        }
        Ok(with_type!(Bias: Float = given["bias"] or T::DTYPE, crate::attention_with_bias::<T, Bias>(options).erased()))
    }
    with_type!(T: Float = given["dtype"] or DType::F16, of::<T>(given, options(given)?))
}

pub(super) fn dropout_attention(given: &Given) -> Result<AnyKernel> {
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

pub(super) fn fp8_attention(given: &Given) -> Result<AnyKernel> {
    fn of<T: Float>(given: &Given, options: Options) -> Result<AnyKernel> {
        Ok(with_type!(Out: Float = given["out_dtype"] or DType::BF16, crate::fp8_attention::<T, Out>(options).erased()))
    }
    with_type!(T: Fp8 = given["dtype"] or DType::F8E4M3, of::<T>(given, options(given)?))
}

pub(super) fn options(given: &Given) -> Result<Options> {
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
