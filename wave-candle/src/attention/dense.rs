//! Attention over a batch of sequences of one length.

use super::kernels::{Keys, Variant, slopes_or_zeros};
use candle_core::{Result, Tensor};

/// `softmax(q · kᵀ × softmax_scale) · v`, in the layout of `q`.
///
/// `q` is `[batch, queries, heads, size]`, and `k` and `v` have keys and perhaps fewer heads in their places.
pub fn flash_attn(q: &Tensor, k: &Tensor, v: &Tensor, softmax_scale: f32, causal: bool) -> Result<Tensor> {
    flash_attn_windowed(q, k, v, softmax_scale, None, causal.then_some(0))
}

/// [`flash_attn`], where a query sees at most so many keys before its own and after it.
pub fn flash_attn_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    flash_attn_alibi_windowed_softcap(q, k, v, None, softmax_scale, window_size_left, window_size_right, 0.0)
}

/// [`flash_attn`], less each head's slope times the distance. The slopes are `f32`, as `[heads]` or `[batch, heads]`.
pub fn flash_attn_alibi(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: &Tensor,
    softmax_scale: f32,
    causal: bool,
) -> Result<Tensor> {
    flash_attn_alibi_windowed(q, k, v, alibi_slopes, softmax_scale, None, causal.then_some(0))
}

/// [`flash_attn_alibi`] with the window of [`flash_attn_windowed`].
pub fn flash_attn_alibi_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: &Tensor,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    flash_attn_alibi_windowed_softcap(
        q,
        k,
        v,
        Some(alibi_slopes),
        softmax_scale,
        window_size_left,
        window_size_right,
        0.0,
    )
}

/// [`flash_attn_alibi_windowed`], where a scaled product `s` becomes `softcap × tanh(s / softcap)`, unless `softcap` is 0.
#[expect(clippy::too_many_arguments, reason = "they are candle's")]
pub fn flash_attn_alibi_windowed_softcap(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: Option<&Tensor>,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
    softcap: f32,
) -> Result<Tensor> {
    let (batch, _, heads, _) = q.dims4()?;
    let slopes = slopes_or_zeros(alibi_slopes, (batch, heads), q.device())?;
    let variant = Variant::new(Keys::Dense, [window_size_left, window_size_right], softcap, alibi_slopes.is_some());
    variant.apply(&[q, k, v, &slopes], softmax_scale)
}
