//! The work of a launch, from which its rate follows.

use super::scoring::Scoring;
use crate::host::Tensors;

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
