//! The kernels behind the `flash_attn` functions, each of which is a few lines around the library's [`Attention`].

use crate::{Input, Operation};
use candle_core::{DType, Device, Result, Tensor, bail};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use wave::AnyKernel;
use wave::prelude::{Float, Memory, Scalar, abs, bf16, f16, index, len, limit, read, select, wave, write};
use wave_kernels::attention::{Attention, Causal, Options};
use wave_kernels::attention::{B, D, DV, G, H, HKV, M, MAX, N, OFFSETS, P, PAGE, TK, TQ};

/// All that a kernel depends on but its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    keys: Keys,
    /// The most keys that a query sees before its own, and after it.
    window: [Option<i32>; 2],
    /// The bits of an `f32`, which is 0 for none.
    softcap: u32,
    has_slopes: bool,
}

/// How the keys are stored. Each way has the kernel of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Keys {
    Dense,
    Packed,
    Paged,
}

impl Variant {
    pub fn new(keys: Keys, window: [Option<usize>; 2], softcap: f32, has_slopes: bool) -> Self {
        // No sequence is as long as a window that is left out here.
        let window = window.map(|keys| keys.filter(|keys| *keys < 1 << 30).map(|keys| keys as i32));
        Self { keys, window, softcap: softcap.to_bits(), has_slopes }
    }

    /// Launches the kernel on its tensors, of which `q` is the first.
    pub fn apply(self, tensors: &[&Tensor], scale: f32) -> Result<Tensor> {
        type Known = HashMap<(Variant, DType), Arc<Operation>>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        let dtype = tensors[0].dtype();
        let kernel = match dtype {
            DType::F16 => Self::kernel::<f16>,
            DType::BF16 => Self::kernel::<bf16>,
            DType::F32 => Self::kernel::<f32>,
            _ => bail!("attention takes f16, bf16 or f32, and `q` holds {dtype:?}"),
        };
        let operation =
            KNOWN.lock().entry((self, dtype)).or_insert_with(|| Operation::new(kernel(self)).into()).clone();
        let inputs: Vec<_> = tensors.iter().copied().map(Input::from).chain([f64::from(scale).into()]).collect();
        Ok(operation.apply(&inputs)?.swap_remove(0))
    }

    fn kernel<T: Float<Accumulator = f32>>(self) -> AnyKernel {
        match self.keys {
            Keys::Dense => dense::<T>(self).erased(),
            Keys::Packed => packed::<T>(self).erased(),
            Keys::Paged => paged::<T>(self).erased(),
        }
    }

    /// Attention with the window and the cap.
    fn attention<'a>(self, scale: Scalar<f32>) -> Attention<'a, f32> {
        let options = Options::default().softcap(f32::from_bits(self.softcap).into());
        let [before, after] = match self.window {
            [None, Some(0)] => return Attention::new(options.causal(Causal::BottomRight), scale),
            [Some(before), Some(0)] => {
                return Attention::new(options.window(Causal::BottomRight, before as u32 + 1), scale);
            }
            // The library's options have only causal windows.
            window => window,
        };
        let (mut attention, shift) = (Attention::new(options, scale), len(N) - len(M));
        if let Some(keys) = before {
            attention = attention.mask(|at| at.key.ge(at.query + shift - keys));
        }
        if let Some(keys) = after {
            attention = attention.mask(|at| at.key.le(at.query + shift + keys));
        }
        attention
    }

    /// The same, with ALiBi if there are slopes. If not, `slopes` is not read.
    fn with_alibi<'a>(self, slopes: &Memory<(B, H), f32>, scale: Scalar<f32>) -> Attention<'a, f32> {
        if !self.has_slopes {
            return self.attention(scale);
        }
        let (slope, shift) = (read(slopes.split(H, (HKV, G))), len(N) - len(M));
        self.attention(scale).score(move |score, at| score - slope * abs((at.query + shift - at.key).cast::<f32>()))
    }
}

/// The argument `slopes` of a kernel, for so many sequences and heads.
pub(super) fn slopes_or_zeros(slopes: Option<&Tensor>, shape: (usize, usize), device: &Device) -> Result<Tensor> {
    match slopes {
        Some(slopes) => slopes.broadcast_as(shape),
        None => Tensor::zeros((), DType::F32, device)?.broadcast_as(shape),
    }
}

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
    let (q, k, v) = (q.permute((B, H, M, D)), k.permute((B, HKV, N, D)), v.permute((B, HKV, N, DV)));
    let output = variant.with_alibi(slopes, scale).over(&q, &k, &v).output();
    write(output.cast::<T>(), out.permute((B, H, M, DV)).split(H, (HKV, G)));
}

#[wave]
#[allow(clippy::too_many_arguments)]
fn packed<T: Float<Accumulator = f32>>(
    #[config] variant: Variant,
    q: &Memory<(TQ, H, D), T>,
    k: &Memory<(TK, HKV, D), T>,
    v: &Memory<(TK, HKV, DV), T>,
    seqlens_q: &Memory<(OFFSETS,), i32>,
    seqlens_k: &Memory<(OFFSETS,), i32>,
    slopes: &Memory<(B, H), f32>,
    scale: f32,
    out: &mut Memory<(TQ, H, DV), T>,
) {
    let q = q.segments(TQ, (B, M), seqlens_q).permute((B, H, M, D));
    let k = k.segments(TK, (B, N), seqlens_k).permute((B, HKV, N, D));
    let v = v.segments(TK, (B, N), seqlens_k).permute((B, HKV, N, DV));
    let output = variant.with_alibi(slopes, scale).over(&q, &k, &v).output();
    write(output.cast::<T>(), out.segments(TQ, (B, M), seqlens_q).split(H, (HKV, G)));
}

#[wave]
#[allow(clippy::too_many_arguments)]
fn paged<T: Float<Accumulator = f32>>(
    #[config] variant: Variant,
    q: &Memory<(TQ, H, D), T>,
    k: &Memory<(P, PAGE, HKV, D), T>,
    v: &Memory<(P, PAGE, HKV, DV), T>,
    seqlens_q: &Memory<(OFFSETS,), i32>,
    seqlens_k: &Memory<(OFFSETS,), i32>,
    block_table: &Memory<(B, MAX), i32>,
    scale: f32,
    out: &mut Memory<(TQ, H, DV), T>,
) {
    let q = q.segments(TQ, (B, M), seqlens_q).permute((B, H, M, D));
    let [start, end] = [index(B), index(B) + 1].map(|fence| read(seqlens_k.view((B,), (fence,))).scalar());
    limit(N, end - start);
    let mut page = read(block_table).broadcast((B, MAX, PAGE));
    if let Some(before) = variant.window[0] {
        // A hidden key's weight is zero, but zero times a NaN is not. So one that no query sees gets a page of zeros.
        let key = (index(MAX) * len(PAGE)).broadcast((B, MAX, PAGE)) + index(PAGE).broadcast((B, MAX, PAGE));
        page = select(key.ge(len(N) - len(M) - before), page, -1);
    }
    let k = k.view((B, HKV, MAX, PAGE, D), (page, PAGE, HKV, D)).join((MAX, PAGE), N);
    let v = v.view((B, HKV, MAX, PAGE, DV), (page, PAGE, HKV, DV)).join((MAX, PAGE), N);
    let output = variant.attention(scale).over(&q, &k, &v).output();
    write(output.cast::<T>(), out.segments(TQ, (B, M), seqlens_q).split(H, (HKV, G)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use wave::{Constraints, Target, Wrt};

    /// Here the heads lie within the tokens. What the backward pass keeps for itself must not follow that order.
    #[test]
    fn the_backward_pass_moves_its_own_tensors_by_tma() -> wave::Result<()> {
        let heads = Constraints::new().size(B, 4).size(H, 16).size(HKV, 16).size(D, 128).size(DV, 128);
        let kernel = Variant::new(Keys::Dense, [None, Some(0)], 0.0, false)
            .kernel::<bf16>()
            .with(heads.size(M, 4096).size(N, 4096));
        let backward = kernel.gradient(&Wrt::new(["q", "k", "v"]))?.backward_kernel().compile(Target::Sm90a)?;
        let report = backward.report().to_string();
        assert!(report.contains("saved#0: TMA") && !report.contains("atomic"), "{report}");
        Ok(())
    }
}
