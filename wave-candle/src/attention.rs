//! Attention, with the signatures of `candle-flash-attn`.
//!
//! `q` is `[batch, queries, heads, size]`, and `k` and `v` have keys and perhaps fewer heads in their places. Masks and ALiBi line
//! the last query up with the last key. The type is `f16`, `bf16` or `f32`.

use crate::{Input, Operation};
use candle_core::{DType, Result, Tensor, bail};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use wave::AnyKernel;
use wave::prelude::{Float, Memory, Scalar, abs, bf16, f16, len, read, wave, write};
use wave_kernels::attention::{Attention, B, Causal, D, DV, G, H, HKV, M, N, Options};

/// All that a kernel depends on but its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Variant {
    is_packed: bool,
    has_slopes: bool,
    /// The most keys that a query sees before its own, and after it.
    window: [Option<i32>; 2],
    /// The bits of an `f32`.
    softcap: Option<u32>,
}

/// With no ALiBi, `slopes` is not read.
#[wave]
fn dense<T: Float<Accumulator = f32>>(
    #[config] variant: Variant,
    q: &Memory<(B, M, H, D), T>,
    k: &Memory<(B, N, HKV, D), T>,
    v: &Memory<(B, N, HKV, DV), T>,
    slopes: &Memory<(B, H), f32>,
    scale: f32,
    out: &mut Memory<(B, M, H, DV), T>,
) {
    let attention = attention(variant, slopes, scale);
    let output =
        attention.over(&q.permute((B, H, M, D)), &k.permute((B, HKV, N, D)), &v.permute((B, HKV, N, DV))).output();
    write(output.cast::<T>(), out.permute((B, H, M, DV)).split(H, (HKV, G)));
}

fn attention<'a>(variant: Variant, slopes: &Memory<(B, H), f32>, scale: Scalar<f32>) -> Attention<'a, f32> {
    let (mut attention, shift) = (Attention::new(variant.options(), scale), len(N) - len(M));
    if variant.has_slopes {
        let slope = read(slopes.split(H, (HKV, G)));
        attention = attention.score(move |score, at| score - slope * abs((at.query + shift - at.key).cast::<f32>()));
    }
    let [before, after] = if variant.is_causal() { [None; 2] } else { variant.window };
    if let Some(keys) = before {
        attention = attention.mask(|at| at.key.ge(at.query + shift - keys));
    }
    if let Some(keys) = after {
        attention = attention.mask(|at| at.key.le(at.query + shift + keys));
    }
    attention
}

impl Variant {
    fn new(left: Option<usize>, right: Option<usize>) -> Self {
        // No sequence is as long as a window that is left out here.
        let window = [left, right].map(|keys| keys.filter(|keys| *keys < 1 << 30).map(|keys| keys as i32));
        Self { is_packed: false, has_slopes: false, window, softcap: None }
    }

    fn is_causal(self) -> bool {
        self.window[1] == Some(0)
    }

    /// As much of it as the library's options can say.
    fn options(self) -> Options {
        let options = match (self.is_causal(), self.window[0]) {
            (true, Some(before)) => Options::default().window(Causal::BottomRight, before as u32 + 1),
            (true, None) => Options::default().causal(Causal::BottomRight),
            (false, _) => Options::default(),
        };
        self.softcap.map_or(options, |cap| options.softcap(f32::from_bits(cap).into()))
    }

    fn kernel<T: Float<Accumulator = f32>>(self) -> AnyKernel {
        match self.is_packed {
            true => wave_kernels::varlen_attention::<T>(self.options()).erased(),
            false => dense::<T>(self).erased(),
        }
    }

    fn apply(self, dtype: DType, inputs: &[Input]) -> Result<Tensor> {
        type Known = HashMap<(Variant, DType), Arc<Operation>>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        let kernel = match dtype {
            DType::F16 => Self::kernel::<f16>,
            DType::BF16 => Self::kernel::<bf16>,
            DType::F32 => Self::kernel::<f32>,
            _ => bail!("attention takes f16, bf16 or f32, and `q` holds {dtype:?}"),
        };
        let operation =
            KNOWN.lock().entry((self, dtype)).or_insert_with(|| Operation::new(kernel(self)).into()).clone();
        Ok(operation.apply(inputs)?.swap_remove(0))
    }
}

/// `softmax(q · kᵀ × softmax_scale) · v`, in the layout of `q`.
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
    let slopes = alibi_slopes.map_or_else(|| Tensor::zeros((), DType::F32, q.device()), |slopes| Ok(slopes.clone()))?;
    let (has_slopes, softcap) = (alibi_slopes.is_some(), (softcap != 0.0).then_some(softcap.to_bits()));
    let variant = Variant { has_slopes, softcap, ..Variant::new(window_size_left, window_size_right) };
    let slopes = &slopes.broadcast_as((batch, heads))?;
    variant.apply(q.dtype(), &[q.into(), k.into(), v.into(), slopes.into(), f64::from(softmax_scale).into()])
}

/// [`flash_attn`] on sequences that are packed end to end, as `[tokens, heads, size]`. Each `seqlens` has the first token of
/// every sequence, and then their end. The longest lengths only size the grid of FlashAttention, and ours needs none.
#[expect(clippy::too_many_arguments, reason = "they are candle's")]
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

/// [`flash_attn_varlen`] with a window, which must be causal: `window_size_right` is 0 unless both are `None`.
#[expect(clippy::too_many_arguments, reason = "they are candle's")]
pub fn flash_attn_varlen_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    _max_seqlen_q: usize,
    _max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    let variant = Variant { is_packed: true, ..Variant::new(window_size_left, window_size_right) };
    if !variant.is_causal() && variant.window != [None; 2] {
        bail!("a window over packed sequences must be causal, and `window_size_right` is {window_size_right:?}")
    }
    let tensors = [q, k, v, seqlens_q, seqlens_k].map(Input::from);
    variant.apply(q.dtype(), &[&tensors[..], &[f64::from(softmax_scale).into()]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use wave::{Constraints, Target, Wrt};

    /// Here the heads lie within the tokens. What the backward pass keeps for itself must not follow that order.
    #[test]
    fn the_backward_pass_moves_its_own_tensors_by_tma() -> wave::Result<()> {
        let heads = Constraints::new().size(B, 4).size(H, 16).size(HKV, 16).size(D, 128).size(DV, 128);
        let kernel = Variant::new(None, Some(0)).kernel::<bf16>().with(heads.size(M, 4096).size(N, 4096));
        let backward = kernel.gradient(&Wrt::new(["q", "k", "v"]))?.backward_kernel().compile(Target::Sm90a)?;
        let report = backward.report().to_string();
        assert!(report.contains("saved#0: TMA") && !report.contains("atomic"), "{report}");
        Ok(())
    }
}
