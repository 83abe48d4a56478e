//! How far a result is from the formula's, and how far it may be.

use super::dot;
use wave::DType;
use wave_core::Literal;

/// The largest [`error`] of a row that is right: what rounding the output, and the weights of attention, can cause.
pub fn tolerance(kernel: &str, input: DType, output: DType) -> f64 {
    match kernel {
        // Hopper sums a few fp8 products at a time with about 13 bits.
        "gemm" | "batched_gemm" | "block_fp8_gemm" if input.is_fp8() => rounding(output).max(1e-3),
        "gemm" | "batched_gemm" | "softmax" | "rms_norm" | "layer_norm" | "rotary" | "swiglu" => rounding(output),
        _ if input.is_fp8() => rounding(input).max(rounding(output)),
        _ => 3.0 * rounding(input).max(rounding(output)),
    }
}

/// A bound on the relative error of a result in `dtype`, within its normal range.
fn rounding(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        DType::F8E4M3 | DType::F8E4M3Fnuz => 7e-2,
        DType::F8E5M2 | DType::F8E5M2Fnuz => 1.3e-1,
        _ => 0.0,
    }
}

/// The cast that ends a kernel.
#[derive(Clone, Copy)]
pub struct Cast {
    /// The type of the kernel's inputs.
    pub input: DType,
    /// That of its output.
    pub output: DType,
    /// The largest [`error`] of a row before the cast.
    pub noise: f64,
}

impl Cast {
    /// The [`error`] of a row, given its `exact` values before the cast.
    ///
    /// Where a cast does more than round (it wraps, truncates, saturates, overflows or underflows), an element must be
    /// what the cast makes of the exact value, or of one that is within the noise of it.
    pub fn error(self, actual: &[f64], exact: &[f64]) -> f64 {
        /// One element's noise may be several times the mean of its row's.
        const OUTLIER: f64 = 8.0;
        let typical = (dot(exact, exact) / exact.len() as f64).sqrt();
        let slack = if self.input.is_float() { OUTLIER * self.noise * typical } else { 0.0 };
        let (mut actual, mut expected) = (actual.to_vec(), exact.to_vec());
        for (actual, expected) in actual.iter_mut().zip(&mut expected) {
            let (exact, cast) = (*expected, self.apply(*expected));
            let only_rounds = self.output.is_float() && (cast - exact).abs() <= rounding(self.output) * exact.abs();
            let is_possible = (self.apply(exact - slack)..=self.apply(exact + slack)).contains(actual);
            if is_possible && actual.is_infinite() {
                (*actual, *expected) = (0.0, 0.0);
            } else if !only_rounds {
                *expected = if is_possible { *actual } else { cast };
            }
        }
        error(&actual, &expected)
    }

    fn apply(self, exact: f64) -> f64 {
        let literal = match self.input {
            // These are summed in `i32`.
            DType::I8 | DType::I16 | DType::I32 => Literal::from_i64(self.output, (exact as i64 as i32).into()),
            DType::I64 => Literal::from_i64(self.output, exact as i64),
            _ => Literal::from_f64(self.output, exact),
        };
        literal.to_f64()
    }
}

/// ‖actual − expected‖ / ‖expected‖. It is infinite for a NaN, and for any difference from a row of zeros.
pub fn error(actual: &[f64], expected: &[f64]) -> f64 {
    let difference: Vec<_> = actual.iter().zip(expected).map(|(actual, expected)| actual - expected).collect();
    match dot(&difference, &difference) {
        distance if !distance.is_finite() || actual.len() != expected.len() => f64::INFINITY,
        0.0 => 0.0,
        distance => (distance / dot(expected, expected)).sqrt(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cast_allows_only_what_it_would_give() {
        const INFINITY: f64 = f64::INFINITY;
        for (input, output, exact, right, wrong) in [
            (DType::I8, DType::I8, 300.0, 44.0, [127.0, 45.0]),
            (DType::I8, DType::F16, 7e4, INFINITY, [65504.0, -INFINITY]),
            (DType::F16, DType::F16, 6e4, 6e4, [INFINITY, f64::NAN]),
            (DType::F16, DType::I8, 300.0, 127.0, [44.0, 126.0]),
            (DType::F16, DType::I32, -2.7, -2.0, [-3.0, -1.0]),
            (DType::F16, DType::I32, 3.000_001, 2.0, [1.0, 4.0]),
            (DType::F8E4M3, DType::F8E4M3, 1e3, 448.0, [384.0, f64::NAN]),
            (DType::F16, DType::F8E4M3, 1e-4, 0.0, [0.001_953_125, 1.0]),
        ] {
            let cast = Cast { input, output, noise: 1e-5 };
            let passes = |actual| cast.error(&[actual], &[exact]) <= tolerance("gemm", input, output);
            assert!(passes(right) && !wrong.into_iter().any(passes), "{exact} from {input} to {output}");
        }
    }
}
