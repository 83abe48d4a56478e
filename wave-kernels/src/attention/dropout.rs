//! Attention that drops weights at random. The seed is in a tensor, so that a graph can replay it with new draws.

use super::{Attention, B, D, DV, G, H, HKV, M, N, Options};
use wave::prelude::*;

/// [`attention`](super::attention) with [dropout](Attention::dropout) of the share `dropout` of its weights.
#[wave]
pub fn dropout_attention<T: Float<Accumulator: Float>>(
    #[config] options: Options,
    q: &Memory<(B, H, M, D), T>,
    k: &Memory<(B, HKV, N, D), T>,
    v: &Memory<(B, HKV, N, DV), T>,
    seed: &Memory<(), i64>,
    scale: T::Accumulator,
    dropout: f32,
    out: &mut Memory<(B, H, M, DV), T>,
    lse: &mut Memory<(B, H, M), f32>,
) {
    Attention::new(options, scale).dropout(dropout, read(seed).cast()).over(q, k, v).write(out, lse);
}

/// [`dropout_attention`] with `bias` added to the scores, as in [`attention_with_bias`](super::attention_with_bias).
#[wave]
pub fn dropout_attention_with_bias<T: Float<Accumulator: Float>, Bias: Float>(
    #[config] options: Options,
    q: &Memory<(B, H, M, D), T>,
    k: &Memory<(B, HKV, N, D), T>,
    v: &Memory<(B, HKV, N, DV), T>,
    seed: &Memory<(), i64>,
    bias: &Memory<(B, H, M, N), Bias>,
    scale: T::Accumulator,
    dropout: f32,
    out: &mut Memory<(B, H, M, DV), T>,
    lse: &mut Memory<(B, H, M), f32>,
) {
    let biased = Attention::new(options, scale).score(|score, _| score + read(bias.split(H, (HKV, G))).cast());
    biased.dropout(dropout, read(seed).cast()).over(q, k, v).write(out, lse);
}
