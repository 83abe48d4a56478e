//! The loop over the keys that every attention kernel shares.

use super::{B, Causal, D, DV, G, H, HKV, M, N, Options};
use crate::fp8_weights::reference;
use std::f64::consts::{LN_2, LOG2_E};
use wave::DType;
use wave::prelude::*;

const SMALL_CAP: f64 = 128.0;

/// A value for each pair of a query and a key.
pub type Scores<A> = Register<(B, HKV, G, M, N), A>;
type Rows<A> = Register<(B, HKV, G, M), A>;
type Change<'a, A> = Box<dyn Fn(Scores<A>, Position) -> Scores<A> + 'a>;

/// Attention inside a kernel's body, with scores and sums of the type `A`.
#[must_use]
pub struct Attention<'a, A: Float> {
    options: Options,
    scale: Scalar<A>,
    changes: Vec<Change<'a, A>>,
    mask: Option<Scores<bool>>,
    /// The share of the weights that is dropped, and the seed.
    dropout: Option<(Scalar<f32>, Scalar<u64>)>,
}

/// Where each score is. A field costs only the dims that it varies along, so cast it before combining it with another.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Position {
    /// The index along [`B`].
    pub batch: Scores<i32>,
    /// The index along [`H`].
    pub head: Scores<i32>,
    /// The index along [`M`].
    pub query: Scores<i32>,
    /// The index along [`N`].
    pub key: Scores<i32>,
    /// The key of the query's own token: `query`, plus `N − M` under [`Causal::BottomRight`].
    pub own_key: Scores<i32>,
}

/// What [`Attention::over`] found.
#[derive(Clone, Copy)]
#[must_use]
pub struct Attended<A: Float> {
    sums: Partial<A>,
    /// What stands for a natural score of 1.
    unit: f64,
}

/// The softmax over some of the keys, not yet divided by its sum.
#[derive(Clone, Copy, State)]
struct Partial<A: Float> {
    /// The greatest score, or for fp8 a little less. It starts finite, so that hidden keys never make `∞ − ∞`.
    top: Rows<A>,
    total: Rows<A>,
    acc: Register<(B, HKV, G, M, DV), A>,
}

impl<'a, A: Float> Attention<'a, A> {
    /// Attention whose scores are `softcap(q · k × scale)`. It takes the lengths of [`M`] and [`N`], so any `limit`
    /// or `segments` comes first.
    pub fn new(options: Options, scale: Scalar<A>) -> Self {
        Self { options, scale, changes: Vec::new(), mask: causal_mask(options), dropout: None }
    }

    /// Changes each score, after the soft cap and any earlier change.
    pub fn score(mut self, change: impl Fn(Scores<A>, Position) -> Scores<A> + 'a) -> Self {
        self.changes.push(Box::new(change));
        self
    }

    /// Also hides each key for which `visible` is false.
    ///
    /// Tiles of keys are skipped by the parts of the mask that are joined with `&` and compare sums of indices and
    /// scalars.
    pub fn mask(self, visible: impl FnOnce(Position) -> Scores<bool>) -> Self {
        let visible = visible(Position::new(self.options));
        Self { mask: Some(self.mask.map_or(visible, |mask| mask & visible)), ..self }
    }

    /// Drops each weight with the probability `share`, after the softmax, and divides the others by `1 − share`.
    ///
    /// A weight is dropped where `Philox::new(seed).uniform((B, HKV, G, M, N))` is under `share`, so a backward pass drops
    /// the same ones.
    pub fn dropout(self, share: Scalar<f32>, seed: Scalar<u64>) -> Self {
        Self { dropout: Some((share, seed)), ..self }
    }

    /// Runs over all the keys. The constraint `split(N = ..)` shares them among workgroups.
    pub fn over<T: Float>(
        self,
        q: &Memory<(B, H, M, D), T>,
        k: &Memory<(B, HKV, N, D), T>,
        v: &Memory<(B, HKV, N, DV), T>,
    ) -> Attended<A> {
        let q = q.split(H, (HKV, G));
        self.over_products(|| mma(read(q), read(k), Scores::<A>::zeros()), || read(v))
    }

    /// The same, for products of queries and keys and for values that are computed in any way, such as from a quantised cache.
    pub(super) fn over_products<T: Float>(
        self,
        products: impl Fn() -> Scores<A>,
        values: impl Fn() -> Register<(B, HKV, N, DV), T>,
    ) -> Attended<A> {
        let Self { options, scale, changes, mask, dropout } = self;
        // Scores are in base 2, which `exp2` wants, unless a closure sees them: one near `f32::MIN` would overflow.
        let unit = if changes.is_empty() { LOG2_E } else { 1.0 };
        let step = |Partial::<A> { top, total, acc }, _| {
            let products = products();
            let mut scores = match options.softcap {
                // tanh(x) = 1 − 2 / (e²ˣ + 1) is off by 2⁻²³ of the cap, which is far less than rounding the weights costs.
                Some(cap) if T::DTYPE.bytes() <= 2 && cap.abs() <= SMALL_CAP => {
                    let share = reciprocal(exp2(products * (scale * (2.0 * LOG2_E / cap))) + 1.0);
                    share * (-2.0 * cap * unit) + cap * unit
                }
                Some(cap) => tanh(products * (scale / cap)) * (cap * unit),
                None => products * (scale * unit),
            };
            for change in &changes {
                scores = change(scores, Position::new(options));
            }
            if let Some(mask) = mask {
                scores = select(mask, scores, f32::NEG_INFINITY);
            }
            let new_top = match T::DTYPE.bytes() {
                1 => maximum(top, reference::<T, _, _>(max(scores, N), unit)),
                _ => max_from(top, scores, N),
            };
            let rescale = exp2(base_2(top - new_top, unit));
            let weights = exp2(base_2(scores - new_top, unit));
            let total = sum_from(total * rescale, weights, N);
            let weights = dropout.map_or(weights, |(share, seed)| dropped(weights, share, seed));
            Partial { top: new_top, total, acc: mma(weights.cast::<T>(), values(), acc * rescale) }
        };
        let merge = |earlier: Partial<A>, later: Partial<A>| {
            let top = maximum(earlier.top, later.top);
            let (a, b) = (exp2(base_2(earlier.top - top, unit)), exp2(base_2(later.top - top, unit)));
            Partial { top, total: earlier.total * a + later.total * b, acc: earlier.acc * a + later.acc * b }
        };

        let keys = mask.map_or(reduction(N), |mask| reduction(N).visible(mask));
        let empty = Partial { top: Register::splat(least::<A>()), total: Register::zeros(), acc: Register::zeros() };
        Attended { sums: fold_and_merge(keys, empty, step, merge), unit }
    }
}

impl<A: Float> Attended<A> {
    /// The weighted mean of the values, or zeros for a query that sees no key.
    pub fn output(self) -> Register<(B, HKV, G, M, DV), A> {
        let Partial { total, acc, .. } = self.sums;
        acc * select(total.eq(0.0), 0.0, fast_div(1.0, total))
    }

    /// The natural logarithm of each softmax's sum.
    pub fn lse(self) -> Register<(B, HKV, G, M), f32> {
        // Stored files know a kernel by its operations, and those of release 0.1.0 have this subtraction.
        let log_total = fast_log2(self.sums.total) - 0f32;
        (self.sums.top * self.unit.recip() + log_total * LN_2).cast()
    }

    /// Writes both.
    pub fn write<Out: Float>(self, out: Output<(B, H, M, DV), Out>, lse: Output<(B, H, M), f32>) {
        write(self.output().cast::<Out>(), out.split(H, (HKV, G)));
        write(self.lse(), lse.split(H, (HKV, G)));
    }
}

impl Position {
    fn new(options: Options) -> Self {
        let shape = (B, HKV, G, M, N);
        Self {
            batch: index(B).broadcast(shape),
            head: (index(HKV) * len(G)).broadcast(shape) + index(G).broadcast(shape),
            query: index(M).broadcast(shape),
            key: index(N).broadcast(shape),
            own_key: own_key(options.causal.unwrap_or(Causal::TopLeft)).broadcast(shape),
        }
    }
}

fn dropped<A: Float>(weights: Scores<A>, share: Scalar<f32>, seed: Scalar<u64>) -> Scores<A> {
    let is_kept = Philox::new(seed).uniform((B, HKV, G, M, N)).ge(share);
    select(is_kept, weights * reciprocal(1.0 - share.cast::<A>()), 0.0)
}

fn own_key(alignment: Causal) -> Register<(M,), i32> {
    match alignment {
        Causal::TopLeft => index(M),
        Causal::BottomRight => index(M) + (len(N) - len(M)),
    }
}

/// Which keys each query sees, unless it is all of them.
fn causal_mask(options: Options) -> Option<Scores<bool>> {
    let (own, key) = (own_key(options.causal?), index(N).broadcast((M, N)));
    let recent = options.finite_window().map(|keys| key.gt(own - keys));
    Some(recent.map_or(key.le(own), |recent| key.le(own) & recent).broadcast((B, HKV, G, M, N)))
}

/// The least finite value of `A`. A cast to fp8 saturates.
fn least<A: Float>() -> f64 {
    match A::DTYPE {
        DType::F64 => f64::MIN,
        DType::F16 => f16::MIN.into(),
        DType::BF16 => bf16::MIN.into(),
        _ => f32::MIN.into(),
    }
}

/// A difference of scores in base 2, where `unit` stands for a natural score of 1.
fn base_2<S: Shape, A: Float>(difference: Register<S, A>, unit: f64) -> Register<S, A> {
    if unit == LOG2_E { difference } else { difference * (LOG2_E / unit) }
}
