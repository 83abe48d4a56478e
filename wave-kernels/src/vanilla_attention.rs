//! Flash attention at its plainest.

use crate::fp8_weights::weights;
use wave::prelude::*;

dims! {
    /// The batch and the heads.
    pub B,
    /// The queries.
    pub M,
    /// The width of a value.
    pub N,
    /// The width of a query and of a key.
    pub K1,
    /// The keys.
    pub K2,
}

/// `c = softmax₂(q · kᵀ) · vᵀ`: the softmax is in base 2, and there is no scale. With no keys, `c` is zero.
#[wave(shared(k, v))]
pub fn vanilla_attention<T: Float>(
    q: &Memory<(B, M, K1), T>,
    k: &Memory<(B, K2, K1), T>,
    v: &Memory<(B, N, K2), T>,
    c: &mut Memory<(B, M, N), f32>,
) {
    let mut top = Register::<(B, M), f32>::splat(f32::MIN);
    let mut total = Register::<(B, M), f32>::zeros();
    let mut acc = Register::<(B, M, N), f32>::zeros();
    for _ in reduction(K2) {
        let scores = mma(read(q), read(k), Register::<(B, M, K2), f32>::zeros());
        let new_top = max_from(top, scores, K2);
        let (rescale, weights) = (exp2(top - new_top), weights::<T, _, _>(scores - new_top));
        total = sum_from(total * rescale, weights, K2);
        acc = mma(weights.cast::<T>(), read(v), acc * rescale);
        top = new_top;
    }
    write(acc * select(total.eq(0.0), 0.0, reciprocal(total)), c);
}
