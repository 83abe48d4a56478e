//! Attention for the last tokens of each sequence, over a cache that is kept in pages.

use super::{Attention, B, Causal, D, DV, G, H, HKV, M, N, OFFSETS, Options, Scores, TQ};
use wave::prelude::*;
use wave::{Error, Result};

dims! {
    /// The sequences. Constraints call them [`B`].
    pub S,
    /// The pages of the cache.
    pub P,
    /// The tokens of a page.
    pub PAGE,
    /// The most pages that a sequence can have.
    pub MAX,
}

/// [`attention`](super::attention) for the last token of each sequence `s`, which has `seq_lens[s]` keys. Key `n` is
/// token `n % PAGE` of the page `block_table[s, n / PAGE]`. A window counts back from the last key, whatever its
/// alignment.
///
/// The heads that share a key head are the rows of one product, so the cache is read once. When there are too few
/// sequences to fill the device, the keys are split over workgroups, and `split(N = ..)` says into how many parts.
///
/// What lies before the window or past the length, in the cache or in the table, does not matter. Any other page out of
/// range reads as zeros, and a length is clamped to the table. [`check_visible_pages`] reports both.
#[wave]
pub fn paged_attention<T: Float<Accumulator: Float>>(
    #[config] options: Options,
    q: &Memory<(S, H, D), T>,
    k_cache: &Memory<(P, PAGE, HKV, D), T>,
    v_cache: &Memory<(P, PAGE, HKV, DV), T>,
    block_table: &Memory<(S, MAX), i32>,
    seq_lens: &Memory<(S,), i32>,
    scale: T::Accumulator,
    out: &mut Memory<(S, H, DV), T>,
) {
    let cache = Paged { keys: k_cache, values: v_cache, block_table, seq_lens };
    write(cache.decode(options, q, scale).cast::<T>(), of_last_tokens(out));
}

/// [`paged_attention`] over caches of fp8, which stand for themselves times their scales. They are widened to `T`.
#[wave]
#[allow(clippy::too_many_arguments)]
pub fn scaled_paged_attention<T: Float<Accumulator: Float>, Cache: Float>(
    #[config] options: Options,
    q: &Memory<(S, H, D), T>,
    k_cache: &Memory<(P, PAGE, HKV, D), Cache>,
    v_cache: &Memory<(P, PAGE, HKV, DV), Cache>,
    block_table: &Memory<(S, MAX), i32>,
    seq_lens: &Memory<(S,), i32>,
    scale: T::Accumulator,
    k_scale: T::Accumulator,
    v_scale: T::Accumulator,
    out: &mut Memory<(S, H, DV), T>,
) {
    let cache = Paged { keys: k_cache, values: v_cache, block_table, seq_lens };
    write((cache.decode(options, q, scale * k_scale) * v_scale).cast::<T>(), of_last_tokens(out));
}

/// Causal attention for the last tokens of each sequence `s`, whose queries are `cu_seqlens_q[s]..cu_seqlens_q[s + 1]`. The caches
/// are as [`scaled_paged_attention`] has them, of the type `T` or of fp8, and already hold those tokens. A query in no
/// sequence keeps the `out` that it had.
#[wave]
#[allow(clippy::too_many_arguments)]
pub fn paged_prefill<T: Float<Accumulator: Float>, Cache: Float>(
    #[config] options: Options,
    q: &Memory<(TQ, H, D), T>,
    k_cache: &Memory<(P, PAGE, HKV, D), Cache>,
    v_cache: &Memory<(P, PAGE, HKV, DV), Cache>,
    block_table: &Memory<(S, MAX), i32>,
    seq_lens: &Memory<(S,), i32>,
    cu_seqlens_q: &Memory<(OFFSETS,), i32>,
    scale: T::Accumulator,
    k_scale: T::Accumulator,
    v_scale: T::Accumulator,
    out: &mut Memory<(TQ, H, DV), T>,
) {
    let cache = Paged { keys: k_cache, values: v_cache, block_table, seq_lens };
    let q = q.segments(TQ, (B, M), cu_seqlens_q).permute((B, H, M, D));
    let output = cache.attend(Options { causal: Some(Causal::BottomRight), ..options }, &q, scale * k_scale) * v_scale;
    write(output.cast::<T>(), out.segments(TQ, (B, M), cu_seqlens_q).split(H, (HKV, G)));
}

struct Paged<'a, Cache: Float> {
    keys: &'a Memory<(P, PAGE, HKV, D), Cache>,
    values: &'a Memory<(P, PAGE, HKV, DV), Cache>,
    block_table: &'a Memory<(S, MAX), i32>,
    seq_lens: &'a Memory<(S,), i32>,
}

type Outputs<A> = Register<(B, HKV, G, M, DV), A>;

impl<Cache: Float> Paged<'_, Cache> {
    fn decode<T: Float, A: Float>(&self, options: Options, q: &Memory<(S, H, D), T>, scale: Scalar<A>) -> Outputs<A> {
        set_len(M, 1);
        let options = Options { causal: options.window.map(|_| Causal::BottomRight), ..options };
        self.attend(options, &q.rename(S, B).view((B, H, M, D), (B, H, D)), scale)
    }

    fn attend<T: Float, A: Float>(
        &self,
        options: Options,
        q: &Memory<(B, H, M, D), T>,
        scale: Scalar<A>,
    ) -> Outputs<A> {
        limit(N, read(self.seq_lens.rename(S, B)).scalar());
        let mut page = read(self.block_table.rename(S, B)).broadcast((B, MAX, PAGE));
        if let Some(keys) = options.finite_window() {
            // A hidden key's weight is zero, but zero times a NaN is not. So one that no query sees gets a page of zeros.
            let key = (index(MAX) * len(PAGE)).broadcast((B, MAX, PAGE)) + index(PAGE).broadcast((B, MAX, PAGE));
            page = select(key.gt(len(N) - len(M) - keys), page, -1);
        }
        let k = self.keys.view((B, HKV, MAX, PAGE, D), (page, PAGE, HKV, D)).join((MAX, PAGE), N);
        let v = self.values.view((B, HKV, MAX, PAGE, DV), (page, PAGE, HKV, DV)).join((MAX, PAGE), N);
        let q = q.split(H, (HKV, G));
        let products = || mma(read(q), read(k).cast::<T>(), Scores::zeros());
        Attention::new(options, scale).over_products(products, || read(v).cast::<T>()).output()
    }
}

pub(super) fn of_last_tokens<T: Float>(out: Output<(S, H, DV), T>) -> Output<(B, HKV, G, M, DV), T> {
    out.rename(S, B).view((B, H, M, DV), (B, H, DV)).split(H, (HKV, G))
}

/// Refuses a length that its row of `block_table` cannot hold, and a page in use that is not one of the cache's
/// `pages`, each of `page_size` tokens. The entries past a sequence's last page may hold anything.
pub fn check_pages(block_table: &[i32], seq_lens: &[i32], pages: usize, page_size: usize) -> Result<()> {
    check_visible_pages(Options::default(), block_table, seq_lens, pages, page_size)
}

/// [`check_pages`] for a kernel with these options. The entries before a sequence's window may hold anything too.
pub fn check_visible_pages(
    options: Options,
    block_table: &[i32],
    seq_lens: &[i32],
    pages: usize,
    page_size: usize,
) -> Result<()> {
    let width = block_table.len().checked_div(seq_lens.len()).unwrap_or(0);
    for (s, &length) in seq_lens.iter().enumerate() {
        let room = width.saturating_mul(page_size);
        let Some(keys) = usize::try_from(length).ok().filter(|keys| *keys <= room) else {
            return Err(Error::new(format!("`seq_lens[{s}]` is {length}, and a sequence has 0 to {room} keys"))
                .help(format!("a row of `block_table` holds {width} pages of {page_size}")));
        };
        let used = &block_table[s * width..][..keys.div_ceil(page_size.max(1))];
        let first_key = options.finite_window().map_or(0, |window| keys.saturating_sub(window as usize));
        let mut visible = (first_key / page_size.max(1)..used.len()).filter(|_| first_key < keys);
        if let Some(i) = visible.find(|&i| !usize::try_from(used[i]).is_ok_and(|page| page < pages)) {
            return Err(Error::new(format!("`block_table[{s}, {i}]` is {}, and the cache has {pages} pages", used[i]))
                .help(format!("pages count from 0, and the {keys} keys of this sequence need {}", used.len())));
        }
    }
    Ok(())
}
