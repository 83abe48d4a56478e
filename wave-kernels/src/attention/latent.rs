//! Decoding with multi-head latent attention, where all heads share one cache and a key holds its value.

use super::paged::{MAX, P, PAGE, S, of_last_tokens};
use super::{Attention, B, D, DV, G, H, HKV, M, N, Options, Scores};
use wave::prelude::*;

dims! {
    /// The part of a key that is also its value.
    Latent = DV,
    /// The rest of a key.
    Rope,
}

/// Attention for the last token of each sequence, over pages as [`paged_attention`](super::paged_attention) has them. A value
/// is the first `DV` elements of its key. The cache stands for itself times `k_scale`, and is of the type `T` or of fp8.
#[wave]
pub fn mla_decode<T: Float<Accumulator: Float>, Cache: Float>(
    q: &Memory<(S, H, D), T>,
    cache: &Memory<(P, PAGE, D), Cache>,
    block_table: &Memory<(S, MAX), i32>,
    seq_lens: &Memory<(S,), i32>,
    scale: T::Accumulator,
    k_scale: T::Accumulator,
    out: &mut Memory<(S, H, DV), T>,
) {
    set_len(M, 1);
    set_len(HKV, 1);
    set_len(Rope, len(D) - len(DV));
    limit(N, read(seq_lens.rename(S, B)).scalar());
    let (latent, rope) = (index(Latent), index(Rope) + len(DV));
    let (q, page) = (q.rename(S, B), read(block_table.rename(S, B)));
    let q_latent = q.view((B, H, M, Latent), (B, H, latent)).split(H, (HKV, G));
    let q_rope = q.view((B, H, M, Rope), (B, H, rope)).split(H, (HKV, G));
    let values = cache.view((B, HKV, MAX, PAGE, Latent), (page, PAGE, latent)).join((MAX, PAGE), N);
    let k_rope = cache.view((B, HKV, MAX, PAGE, Rope), (page, PAGE, rope)).join((MAX, PAGE), N);
    // In two parts, the larger has a size that suits the tiles, and lies in shared memory once for both its uses.
    let products = || {
        let first = mma(read(q_latent), read(values).cast::<T>(), Scores::zeros());
        mma(read(q_rope), read(k_rope).cast::<T>(), first)
    };
    let attention = Attention::new(Options::default(), scale * k_scale);
    let output = attention.over_products(products, || read(values.rename(Latent, DV)).cast::<T>()).output() * k_scale;
    write(output.cast::<T>(), of_last_tokens(out));
}
