//! Attention over sequences that are packed end to end, whose keys may be in pages.

#![expect(clippy::too_many_arguments, reason = "they are candle's")]

use super::kernels::{Keys, Variant, slopes_or_zeros};
use candle_core::{Result, Tensor, bail};

/// [`flash_attn`](crate::flash_attn) on sequences that are packed end to end, as `[tokens, heads, size]`.
///
/// Each `seqlens` has the first token of every sequence, and then their end. The longest lengths only size the grid of
/// FlashAttention, and ours needs none.
pub fn flash_attn_varlen(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    max_seqlen_q: usize,
    max_seqlen_k: usize,
    softmax_scale: f32,
    causal: bool,
) -> Result<Tensor> {
    flash_attn_varlen_windowed(
        q,
        k,
        v,
        seqlens_q,
        seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        None,
        causal.then_some(0),
    )
}

/// [`flash_attn_varlen`], where a query sees at most so many keys before its own and after it.
pub fn flash_attn_varlen_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    max_seqlen_q: usize,
    max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    flash_attn_varlen_alibi_windowed_softcap(
        q,
        k,
        v,
        None,
        seqlens_q,
        seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        window_size_left,
        window_size_right,
        0.0,
    )
}

/// [`flash_attn_varlen`], less each head's slope times the distance. The slopes are `f32`, as `[heads]` or `[sequences, heads]`.
pub fn flash_attn_varlen_alibi(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    max_seqlen_q: usize,
    max_seqlen_k: usize,
    softmax_scale: f32,
    causal: bool,
) -> Result<Tensor> {
    flash_attn_varlen_alibi_windowed(
        q,
        k,
        v,
        alibi_slopes,
        seqlens_q,
        seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        None,
        causal.then_some(0),
    )
}

/// [`flash_attn_varlen_alibi`] with the window of [`flash_attn_varlen_windowed`].
pub fn flash_attn_varlen_alibi_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    max_seqlen_q: usize,
    max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    flash_attn_varlen_alibi_windowed_softcap(
        q,
        k,
        v,
        Some(alibi_slopes),
        seqlens_q,
        seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        window_size_left,
        window_size_right,
        0.0,
    )
}

/// [`flash_attn_varlen_alibi_windowed`], where a scaled product `s` becomes `softcap × tanh(s / softcap)`, unless `softcap` is 0.
pub fn flash_attn_varlen_alibi_windowed_softcap(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: Option<&Tensor>,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    _max_seqlen_q: usize,
    _max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
    softcap: f32,
) -> Result<Tensor> {
    let (sequences, (_, heads, _)) = (seqlens_q.dims1()?.saturating_sub(1), q.dims3()?);
    let slopes = slopes_or_zeros(alibi_slopes, (sequences, heads), q.device())?;
    let variant = Variant::new(Keys::Packed, [window_size_left, window_size_right], softcap, alibi_slopes.is_some());
    variant.apply(&[q, k, v, seqlens_q, seqlens_k, &slopes], softmax_scale)
}

/// [`flash_attn_varlen_windowed`], where `k` and `v` are `[pages, page_block_size, heads, size]`. Key `n` of sequence `s` is in
/// the page `block_table[s, n / page_block_size]`, and `seqlens_k` gives only the sequences' lengths.
///
/// `mm_prefix_ranges` is not implemented, and is an error unless it is `None`.
pub fn flash_attn_varlen_paged_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    block_table: &Tensor,
    mm_prefix_ranges: Option<&Tensor>,
    _max_seqlen_q: usize,
    _max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
    page_block_size: usize,
    softcap: Option<f32>,
) -> Result<Tensor> {
    if mm_prefix_ranges.is_some() {
        bail!("`mm_prefix_ranges` is not implemented, so it must be `None`")
    }
    let (_, page, _, _) = k.dims4()?;
    if page != page_block_size {
        bail!("`page_block_size` is {page_block_size}, and a page of `k` has {page} tokens")
    }
    let variant = Variant::new(Keys::Paged, [window_size_left, window_size_right], softcap.unwrap_or(0.0), false);
    variant.apply(&[q, k, v, seqlens_q, seqlens_k, block_table], softmax_scale)
}
