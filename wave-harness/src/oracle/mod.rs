//! What the library's kernels should give, a row at a time, in plain float64 that shares nothing with them.

mod layers;

pub use layers::probed_state;

use crate::host::{HostTensor, Tensors};
use std::ops::Range;
use wave::DType;
use wave_core::Literal;

/// The options of the attention kernels.
#[derive(Clone, Copy, Debug, Default)]
struct Scoring {
    scale: Option<f64>,
    softcap: Option<f64>,
    causal: Option<Causal>,
    window: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Causal {
    TopLeft,
    BottomRight,
}

/// Whether [`row`] has a formula for this kernel of the library.
pub fn has_formula(kernel: &str) -> bool {
    !["dropout_attention", "linear_cross_entropy", "top_k", "sample"].contains(&kernel)
}

/// The row of `kernel`'s first output at `index`, which has every axis but the last. `None` if there is no formula
/// here for that kernel.
pub fn row(kernel: &str, settings: &[(String, String)], inputs: &Tensors, index: &[usize]) -> Option<Vec<f64>> {
    let values = |name: &str, index: &[usize]| inputs[name].values(index);
    let len = |name: &str, axis: usize| inputs[name].shape[axis];
    Some(match (kernel, index) {
        ("gemm", &[m]) => {
            let a = values("a", &[m]);
            (0..len("b", 0)).map(|n| dot(&a, &values("b", &[n]))).collect()
        }
        ("softmax", &[r]) => softmax(values("x", &[r])),
        ("vanilla_attention", &[b, m]) => {
            let q = values("q", &[b, m]);
            let scores = (0..len("k", 1)).map(|key| dot(&q, &values("k", &[b, key])) * std::f64::consts::LN_2);
            let weights = softmax(scores.collect());
            (0..len("v", 1)).map(|n| dot(&weights, &values("v", &[b, n]))).collect()
        }
        ("batched_gemm", &[b, m]) => {
            let a = values("a", &[b, m]);
            (0..len("b", 1)).map(|n| dot(&a, &values("b", &[b, n]))).collect()
        }
        ("attention" | "fp8_attention" | "alibi_attention" | "document_attention", &[b, h, m]) => {
            let scoring = Scoring::read(settings);
            let (group, queries, keys) = (h / (len("q", 1) / len("k", 1)), len("q", 2), len("k", 2));
            let scaled = |name: &str, index: &[usize]| {
                let scale = inputs.get(&format!("{name}_scale")).map_or(1.0, |scale| scale.values(&[b, group])[0]);
                values(name, index).iter().map(|value| value * scale).collect::<Vec<_>>()
            };
            let starts = inputs.get("starts").map(|starts| starts.values(&[b])).unwrap_or_default();
            let document = |token: usize| starts.iter().filter(|start| **start <= token as f64).count();
            let shift = if let Some(Causal::BottomRight) = scoring.causal { keys as f64 - queries as f64 } else { 0.0 };
            let (q, slope) =
                (scaled("q", &[b, h, m]), inputs.get("slopes").map_or(0.0, |slopes| slopes.values(&[h])[0]));
            let seen = scoring.visible(m, queries, keys).filter(|n| document(*n) == document(m)).map(|n| {
                let bias = inputs.get("bias").map_or(0.0, |bias| bias.values(&[b, h, m, n])[0]);
                let score = scoring.score(&q, &scaled("k", &[b, group, n])) + bias;
                (score - slope * (m as f64 + shift - n as f64).abs(), scaled("v", &[b, group, n]))
            });
            weighted_mean(seen, len("v", 3))
        }
        ("varlen_attention", &[token, h]) => {
            let (scoring, q, group) = (Scoring::read(settings), values("q", index), h / (len("q", 1) / len("k", 1)));
            let span = |name, i| values(name, &[i])[0] as usize..values(name, &[i + 1])[0] as usize;
            let sequence = (0..len("cu_seqlens_q", 0) - 1).find(|i| span("cu_seqlens_q", *i).contains(&token))?;
            let (queries, keys) = (span("cu_seqlens_q", sequence), span("cu_seqlens_k", sequence));
            let seen =
                scoring.visible(token - queries.start, queries.len(), keys.len()).map(|n| [keys.start + n, group]);
            weighted_mean(seen.map(|at| (scoring.score(&q, &values("k", &at)), values("v", &at))), len("v", 2))
        }
        ("paged_attention" | "mla_decode", &[s, _]) => paged_row(settings, inputs, index, s, [0, 1]),
        ("paged_prefill", &[token, _]) => {
            let offsets: Vec<_> = values("cu_seqlens_q", &[]).into_iter().map(|offset| offset as usize).collect();
            let s = offsets.windows(2).position(|ends| (ends[0]..ends[1]).contains(&token))?;
            paged_row(settings, inputs, index, s, [token - offsets[s], offsets[s + 1] - offsets[s]])
        }
        ("int4_gemm" | "mxfp4_gemm" | "block_fp8_gemm", &[m]) => layers::quantised_row(kernel, inputs, m),
        ("moe" | "mxfp4_moe", &[token]) => layers::experts_row(inputs, token),
        ("gated_delta_rule", &[b, t, h]) => {
            let scale = number(settings, "scale").unwrap_or((len("q", 3) as f64).sqrt().recip());
            probed_state(inputs, [b, t + 1, h], values("q", index).iter().map(|q| q * scale).collect())
        }
        ("rms_norm" | "layer_norm", &[r]) => {
            let (x, count) = (values("x", &[r]), len("x", 1) as f64);
            let mean = if kernel == "layer_norm" { x.iter().sum::<f64>() / count } else { 0.0 };
            let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
            let deviation = (variance + number(settings, "epsilon").unwrap_or(1e-5)).sqrt();
            let (weight, bias) = (values("weight", &[]), inputs.get("bias").map(|bias| bias.values(&[])));
            (0..x.len()).map(|c| (x[c] - mean) / deviation * weight[c] + bias.as_ref().map_or(0.0, |b| b[c])).collect()
        }
        ("rotary", &[s, _]) => {
            let (x, half, position) = (values("x", index), len("x", 2) / 2, values("positions", &[s])[0]);
            let turn = |d: usize| {
                let angle = position * number(settings, "base").unwrap_or(1e4).powf(-((d % half) as f64) / half as f64);
                x[d] * angle.cos() + if d < half { -x[d + half] } else { x[d - half] } * angle.sin()
            };
            (0..2 * half).map(turn).collect()
        }
        ("swiglu", &[_]) => {
            let pairs = values("gate", index).into_iter().zip(values("up", index));
            pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
        }
        _ => return None,
    })
}

/// [`row`], for an output whose rows have this `width`, which no input of `mla_decode` gives.
pub fn row_of_width(
    kernel: &str,
    settings: &[(String, String)],
    inputs: &Tensors,
    index: &[usize],
    width: usize,
) -> Option<Vec<f64>> {
    let mut row = row(kernel, settings, inputs, index)?;
    row.truncate(if kernel == "mla_decode" { width } else { usize::MAX });
    Some(row)
}

/// Attention over pages for the query at `index`, which is this one of so many last tokens of sequence `s`. With one cache,
/// the values are whole keys.
fn paged_row(
    settings: &[(String, String)],
    inputs: &Tensors,
    index: &[usize],
    s: usize,
    [query, queries]: [usize; 2],
) -> Vec<f64> {
    let scoring = Scoring { causal: Some(Causal::BottomRight), ..Scoring::read(settings) };
    let (q, pages) = (inputs["q"].values(index), inputs["block_table"].values(&[s]));
    let [keys, values] = [("k_cache", "k_scale"), ("v_cache", "v_scale")].map(|(name, scale)| {
        let (cache, scale) = inputs.get(name).map_or_else(|| (&inputs["cache"], "k_scale"), |cache| (cache, scale));
        (cache, number(settings, scale).unwrap_or(1.0))
    });
    let token = |(cache, scale): (&HostTensor, f64), n: usize| {
        let head = (cache.shape.len() == 4).then(|| index[1] / (inputs["q"].shape[1] / cache.shape[2]));
        let at = [pages[n / cache.shape[1]] as usize, n % cache.shape[1]].into_iter().chain(head);
        cache.values(&Vec::from_iter(at)).iter().map(|x| x * scale).collect::<Vec<_>>()
    };
    let seen = scoring.visible(query, queries, inputs["seq_lens"].values(&[s])[0] as usize);
    weighted_mean(
        seen.map(|n| (scoring.score(&q, &token(keys, n)), token(values, n))),
        values.0.shape[values.0.shape.len() - 1],
    )
}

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

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// A row with nothing above −∞ gives zeros.
fn softmax(mut row: Vec<f64>) -> Vec<f64> {
    let top = row.iter().copied().fold(f64::MIN, f64::max);
    row.iter_mut().for_each(|x| *x = (*x - top).exp());
    let total: f64 = row.iter().sum();
    row.iter().map(|x| if total == 0.0 { 0.0 } else { x / total }).collect()
}

/// The mean of some values of this width, weighted by the softmax of their scores.
fn weighted_mean(scored: impl Iterator<Item = (f64, Vec<f64>)>, width: usize) -> Vec<f64> {
    let ((scores, values), mut mean): ((_, Vec<_>), _) = (scored.unzip(), vec![0.0; width]);
    for (weight, value) in softmax(scores).into_iter().zip(values) {
        mean.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
    }
    mean
}

fn number(settings: &[(String, String)], name: &str) -> Option<f64> {
    settings.iter().rfind(|setting| setting.0 == name)?.1.trim().parse().ok()
}

impl Scoring {
    /// The library has refused any setting that is not well formed.
    fn read(settings: &[(String, String)]) -> Self {
        let text =
            |name: &str| settings.iter().rfind(|setting| setting.0 == name).map(|setting| setting.1.to_lowercase());
        let causal = match text("causal").as_deref() {
            Some("top_left") => Some(Causal::TopLeft),
            Some("bottom_right") => Some(Causal::BottomRight),
            _ => None,
        };
        let number = |name| number(settings, name);
        Self {
            scale: number("scale"),
            softcap: number("softcap").filter(|cap| *cap != 0.0),
            causal,
            window: number("window").map(|n| n as usize),
        }
    }

    /// The keys that a query sees.
    fn visible(&self, query: usize, queries: usize, keys: usize) -> Range<usize> {
        let end = match self.causal {
            None => return 0..keys,
            Some(Causal::TopLeft) => query + 1,
            Some(Causal::BottomRight) => (query + 1 + keys).saturating_sub(queries),
        };
        self.window.map_or(0, |window| end.saturating_sub(window))..end.min(keys)
    }

    fn pairs(&self, queries: usize, keys: usize) -> usize {
        (0..queries).map(|query| self.visible(query, queries, keys).len()).sum()
    }

    fn score(&self, q: &[f64], k: &[f64]) -> f64 {
        let score = dot(q, k) * self.scale.unwrap_or((q.len() as f64).sqrt().recip());
        self.softcap.map_or(score, |cap| cap * (score / cap).tanh())
    }
}

/// The floating-point operations that a launch needs, where its speed is counted in those and not in bytes.
pub fn operations(kernel: &str, settings: &[(String, String)], inputs: &Tensors) -> Option<f64> {
    let shape = |name: &str| inputs[name].shape.iter().map(|&len| len as f64).collect::<Vec<_>>();
    match kernel {
        "moe" | "mxfp4_moe" => {
            Some(3.0 * shape("x").iter().product::<f64>() * shape("experts")[1] * shape("gate_up")[1])
        }
        "gemm" | "int4_gemm" | "mxfp4_gemm" | "block_fp8_gemm" => {
            Some(2.0 * shape("a").iter().product::<f64>() * shape("b")[0])
        }
        "vanilla_attention" => {
            let (q, v) = (shape("q"), shape("v"));
            Some(2.0 * q[0] * q[1] * v[2] * (q[2] + v[1]))
        }
        "batched_gemm" => Some(2.0 * shape("a").iter().product::<f64>() * shape("b")[1]),
        "varlen_attention" => {
            let lengths =
                |name: &str| inputs[name].values(&[]).windows(2).map(|w| (w[1] - w[0]) as usize).collect::<Vec<_>>();
            let (scoring, q, v) = (Scoring::read(settings), shape("q"), shape("v"));
            let sequences = lengths("cu_seqlens_q").into_iter().zip(lengths("cu_seqlens_k"));
            let pairs: usize = sequences.map(|(queries, keys)| scoring.pairs(queries, keys)).sum();
            Some(2.0 * q[1] * pairs as f64 * (q[2] + v[2]))
        }
        "attention" | "fp8_attention" | "alibi_attention" => {
            let (scoring, q, v) = (Scoring::read(settings), shape("q"), shape("v"));
            let pairs = scoring.pairs(q[2] as usize, v[2] as usize);
            Some(2.0 * q[0] * q[1] * pairs as f64 * (q[3] + v[3]))
        }
        _ => None,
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
