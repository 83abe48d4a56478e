//! Attention whose backward pass is derived. `bench/hopper/gradients.py` times it.

use crate::dims::*;
use std::f32::consts::LOG2_E;
use wave::prelude::*;

type Scores = Register<(B, H, M, N), f32>;
type Queries = Memory<(B, H, M, D), bf16>;
type Keys = Memory<(B, H, N, D), bf16>;

/// The tutorial's causal attention. `bias` gives what is added to the scores, from each key's distance.
#[wave(helper)]
fn attend(
    (q, k, v): (&Queries, &Keys, &Keys),
    scale: Scalar<f32>,
    bias: impl Fn(Register<(B, H, M, N), i32>) -> Scores,
) -> Register<(B, H, M, D), bf16> {
    let distance = index(M).broadcast((B, H, M, N)) - index(N).broadcast((B, H, M, N));
    let seen = distance.ge(0);

    let mut top = Register::<(B, H, M), f32>::splat(f32::MIN);
    let mut total = Register::<(B, H, M), f32>::zeros();
    let mut acc = Register::<(B, H, M, D), f32>::zeros();
    for _ in reduction(N).visible(seen) {
        let scores = mma(read(q), read(k), Scores::zeros()) * (scale * LOG2_E) + bias(distance) * LOG2_E;
        let scores = select(seen, scores, f32::NEG_INFINITY);
        let new_top = maximum(top, max(scores, N));
        let (rescale, weights) = (exp2(top - new_top), exp2(scores - new_top));
        total = total * rescale + sum(weights, N);
        acc = mma(weights.cast::<bf16>(), read(v), acc * rescale);
        top = new_top;
    }
    (acc / total).cast()
}

/// With no bias.
#[wave]
pub fn tutorial_attention(q: &Queries, k: &Keys, v: &Keys, scale: f32, out: &mut Queries) {
    write(attend((q, k, v), scale, |_| Scores::zeros()), out);
}

/// With a learned bias for each head and distance.
#[wave]
pub fn relative_attention(q: &Queries, k: &Keys, v: &Keys, table: &Memory<(H, R), f32>, scale: f32, out: &mut Queries) {
    write(attend((q, k, v), scale, |distance| read(table.view((B, H, M, N), (H, distance)))), out);
}
