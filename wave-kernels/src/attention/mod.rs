//! Attention as PyTorch and FlashAttention define it. Every kernel here is a few lines around [`Attention`].

mod dropout;
mod latent;
mod online_softmax;
mod paged;
mod variants;
mod varlen;

pub use dropout::{dropout_attention, dropout_attention_with_bias};
pub use latent::mla_decode;
pub use online_softmax::{Attended, Attention, Position, Scores};
pub use paged::{
    MAX, P, PAGE, S, check_pages, check_visible_pages, paged_attention, paged_prefill, scaled_paged_attention,
};
pub use variants::{DOCS, alibi_attention, document_attention};
pub use varlen::{OFFSETS, TK, TQ, check_offsets, varlen_attention};

use wave::prelude::*;

dims! {
    /// The batch, or the sequences.
    pub B,
    /// The query heads.
    pub H,
    /// The key and value heads.
    pub HKV,
    /// The query heads that share one key head. Constraints name this and [`HKV`], and not [`H`].
    pub G,
    /// The queries.
    pub M,
    /// The keys.
    pub N,
    /// The width of a query and of a key.
    pub D,
    /// The width of a value.
    pub DV,
}

/// Which query is the first to see which key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Causal {
    /// The first query sees only the first key.
    TopLeft,
    /// The last query sees every key, as in decoding.
    BottomRight,
}

/// What an attention kernel is compiled with. The default is plain attention over all keys.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Options {
    causal: Option<Causal>,
    window: Option<u32>,
    softcap: Option<f64>,
}

impl Options {
    /// Hides the keys after each query's own, and no others: it replaces a window.
    pub fn causal(self, alignment: Causal) -> Self {
        Self { causal: Some(alignment), window: None, ..self }
    }

    /// Shows each query only its last `keys` keys, its own included.
    pub fn window(self, alignment: Causal, keys: u32) -> Self {
        Self { causal: Some(alignment), window: Some(keys), ..self }
    }

    /// Replaces each scaled score `s` by `cap × tanh(s / cap)`. A cap of zero or of ∞ means none.
    pub fn softcap(self, cap: f64) -> Self {
        Self { softcap: (cap != 0.0 && !cap.is_infinite()).then_some(cap), ..self }
    }

    /// The window, unless it is so wide that it hides nothing and sums with it could overflow.
    fn finite_window(self) -> Option<u32> {
        self.window.filter(|keys| *keys < 1 << 30)
    }
}

/// `out = softmax(softcap(q · kᵀ × scale)) · v`, and in `lse` the natural logarithm of each softmax's sum.
///
/// `H` is a multiple of `HKV`. A query that sees no key gets zeros, and an `lse` of −∞. The scale, the scores and
/// the sums are `f32`, or `f64` if `T` is.
#[wave]
pub fn attention<T: Float<Accumulator: Float>>(
    #[config] options: Options,
    q: &Memory<(B, H, M, D), T>,
    k: &Memory<(B, HKV, N, D), T>,
    v: &Memory<(B, HKV, N, DV), T>,
    scale: T::Accumulator,
    out: &mut Memory<(B, H, M, DV), T>,
    lse: &mut Memory<(B, H, M), f32>,
) {
    Attention::new(options, scale).over(q, k, v).write(out, lse);
}

/// [`attention`] with `bias` added to the scores last of all. Broadcast a bias that lacks a dim.
#[wave]
pub fn attention_with_bias<T: Float<Accumulator: Float>, Bias: Float>(
    #[config] options: Options,
    q: &Memory<(B, H, M, D), T>,
    k: &Memory<(B, HKV, N, D), T>,
    v: &Memory<(B, HKV, N, DV), T>,
    bias: &Memory<(B, H, M, N), Bias>,
    scale: T::Accumulator,
    out: &mut Memory<(B, H, M, DV), T>,
    lse: &mut Memory<(B, H, M), f32>,
) {
    let biased = Attention::new(options, scale).score(|score, _| score + read(bias.split(H, (HKV, G))).cast());
    biased.over(q, k, v).write(out, lse);
}

/// [`attention`] with closures, as [`Attention::score`] and [`Attention::mask`] take them. For a closure that reads a
/// tensor, write a kernel like [`alibi_attention`].
#[wave]
pub fn attention_with<T: Float<Accumulator: Float>>(
    #[config] options: Options,
    #[config] score: impl Fn(Scores<T::Accumulator>, Position) -> Scores<T::Accumulator>,
    #[config] mask: impl FnOnce(Position) -> Scores<bool>,
    q: &Memory<(B, H, M, D), T>,
    k: &Memory<(B, HKV, N, D), T>,
    v: &Memory<(B, HKV, N, DV), T>,
    scale: T::Accumulator,
    out: &mut Memory<(B, H, M, DV), T>,
    lse: &mut Memory<(B, H, M), f32>,
) {
    Attention::new(options, scale).score(score).mask(mask).over(q, k, v).write(out, lse);
}

/// [`attention`] on quantised inputs, which stand for themselves times their scales. Each key head has its own three.
#[wave]
pub fn fp8_attention<T: Float, Out: Float>(
    #[config] options: Options,
    q: &Memory<(B, H, M, D), T>,
    k: &Memory<(B, HKV, N, D), T>,
    v: &Memory<(B, HKV, N, DV), T>,
    q_scale: &Memory<(B, HKV), f32>,
    k_scale: &Memory<(B, HKV), f32>,
    v_scale: &Memory<(B, HKV), f32>,
    scale: f32,
    out: &mut Memory<(B, H, M, DV), Out>,
    lse: &mut Memory<(B, H, M), f32>,
) {
    let attended = Attention::new(options, scale * read(q_scale).scalar() * read(k_scale).scalar()).over(q, k, v);
    write((attended.output() * read(v_scale)).cast::<Out>(), out.split(H, (HKV, G)));
    write(attended.lse(), lse.split(H, (HKV, G)));
}
