//! Whether a candidate's result differs from the default's by no more than rounding.

use rayon::prelude::*;
use wave_core::ir::{Kernel, MapOp, OpKind, ParamInfo, Precision};
use wave_core::{DType, Error, Literal, Result};

/// How many neighbours are compared at a time: enough that one sum which cancels is no fault, and few enough that one
/// wrong element is.
const RUN: usize = 64;

/// The relative error that another order of the kernel's operations may cause, by the coarsest type it rounds to.
pub fn tolerance(kernel: &Kernel) -> f64 {
    let of = |dtype: DType| match dtype {
        DType::F32 => 1e-3,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ if dtype.is_fp8() => 0.25,
        _ => 1e-10,
    };
    let outputs = kernel.signature.params.iter().filter(|param| param.output);
    let mut worst = outputs.map(|param| of(param.dtype)).fold(0.0, f64::max);
    worst = kernel.subkernels.iter().map(tolerance).fold(worst, f64::max);
    kernel.body.walk(&mut |op| match op.kind {
        OpKind::Map(MapOp::Select | MapOp::Bitcast, _) => {}
        // Its inputs may be cut to the mantissa of `f16`.
        OpKind::Mma { options, .. } if options.precision == Precision::Fast => worst = worst.max(of(DType::F16)),
        OpKind::Map(..) | OpKind::Reduce { .. } | OpKind::Cumsum { .. } | OpKind::Mma { .. } => {
            worst = worst.max(of(kernel.ty(op.results[0]).dtype));
        }
        _ => {}
    });
    worst
}

/// Integers, infinities and the places of NaNs must be the same.
pub(super) fn check(output: &ParamInfo, actual: &[u8], expected: &[u8], tolerance: f64) -> Result<()> {
    let ParamInfo { name, dtype, .. } = output;
    let how = match worst_error(*dtype, actual, expected) {
        error if error <= tolerance => return Ok(()),
        f64::INFINITY => "by more than rounding can".into(),
        error => format!("by {error:.1e}, and rounding explains {tolerance:.0e}"),
    };
    Err(Error::new(format!("`{name}` differs from the default's {how}")))
}

/// The greatest relative difference of a run of neighbours. It is infinite where no rounding explains it.
pub fn worst_error(dtype: DType, actual: &[u8], expected: &[u8]) -> f64 {
    let run = RUN * dtype.bytes() as usize;
    let runs = actual.par_chunks(run).zip(expected.par_chunks(run)).filter(|(actual, expected)| actual != expected);
    runs.map(|(actual, expected)| error(dtype, actual, expected)).reduce(|| 0.0, f64::max)
}

/// The length of the difference of two runs that are not equal, over that of `expected`.
fn error(dtype: DType, actual: &[u8], expected: &[u8]) -> f64 {
    let value = |bytes: &[u8]| {
        Literal::from_bits(dtype, bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))).to_f64()
    };
    let (size, mut difference, mut length) = (dtype.bytes() as usize, 0.0f64, 0.0f64);
    for (actual, expected) in actual.chunks(size).map(value).zip(expected.chunks(size).map(value)) {
        if dtype.is_float() && actual.is_finite() && expected.is_finite() {
            (difference, length) = (difference.hypot(actual - expected), length.hypot(expected));
        } else if !dtype.is_float() || actual != expected && !(actual.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    if difference == 0.0 { 0.0 } else { difference / length }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_passes() {
        let (nan, infinity) = (f32::NAN, f32::INFINITY);
        for (dtype, actual, expected, agrees) in [
            (DType::F32, [100.01, 1e-4], [100.0, -1e-4], true),
            (DType::F32, [100.0, 1.0], [100.0, 0.0], false),
            (DType::F32, [-nan, -0.0], [nan, 0.0], true),
            (DType::F32, [infinity, 1.0001], [infinity, 1.0], true),
            (DType::F32, [infinity, 2.0], [infinity, 1.0], false),
            (DType::F32, [nan, 1.0], [0.0, 1.0], false),
            (DType::F32, [0.0, 1.0], [nan, 1.0], false),
            (DType::F32, [1e-30, 0.0], [0.0, 0.0], false),
            (DType::I32, [100.01, 1.0], [100.0, 1.0], false),
        ] {
            let output = ParamInfo { name: "out".into(), dtype, axes: None, output: true };
            let outcome = check(&output, bytemuck::cast_slice(&actual), bytemuck::cast_slice(&expected), 1e-3);
            assert_eq!(outcome.is_ok(), agrees, "{actual:?} for {expected:?}");
        }
    }
}
