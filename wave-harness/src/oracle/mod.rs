//! What the library's kernels should give, a row at a time, in plain float64 that shares nothing with them.

mod accuracy;
mod layers;
mod operations;
mod scoring;

pub use accuracy::{Cast, error, tolerance};
pub use layers::probed_state;
pub use operations::operations;

use crate::host::{HostTensor, Tensors};
use scoring::{Causal, Scoring};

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
