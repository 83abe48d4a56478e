//! Times causal attention at 4 × 4096 × 16 × 128 in bf16 on a GPU, host included, beside candle's unfused operations.

use candle_core::{D, DType, Device, Result, Tensor, Var};
use std::time::Instant;

const SHAPE: (usize, usize, usize, usize) = (4, 4096, 16, 128);

fn main() -> Result<()> {
    let (device, scale) = (Device::new_cuda(0)?, (SHAPE.3 as f32).sqrt().recip());
    let random = || Var::from_tensor(&Tensor::randn(0f32, 1.0, SHAPE, &device)?.to_dtype(DType::BF16)?);
    let variables = [random()?, random()?, random()?];
    let mask = Tensor::tril2(SHAPE.1, DType::F32, &device)?.log()?.to_dtype(DType::BF16)?;
    let ours = |[q, k, v]: &[Tensor; 3]| wave_candle::flash_attn(q, k, v, scale, true);
    let unfused = |x: &[Tensor; 3]| {
        let [q, k, v] = x.each_ref().map(|it| it.transpose(1, 2)?.contiguous());
        let scores = (q?.matmul(&k?.t()?)? * f64::from(scale))?.broadcast_add(&mask)?;
        let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?.detach())?.exp()?;
        let total = weights.to_dtype(DType::F32)?.sum_keepdim(D::Minus1)?.to_dtype(DType::BF16)?;
        weights.matmul(&v?)?.broadcast_div(&total)?.transpose(1, 2)
    };
    let (plain, tracked) = (variables.each_ref().map(Var::as_detached_tensor), variables.map(Var::into_inner));
    let norm = |x: Tensor| x.to_dtype(DType::F32)?.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let difference = norm((ours(&plain)? - unfused(&plain)?)?)? / norm(unfused(&plain)?)?;
    if difference.is_nan() || difference > 2e-2 {
        candle_core::bail!("the results differ by {difference:.1e}")
    }
    for (name, attend) in [("wave", &ours as &dyn Fn(&_) -> _), ("unfused", &unfused)] {
        let forward = milliseconds(&device, || attend(&plain).map(drop))?;
        let both = milliseconds(&device, || attend(&tracked)?.backward().map(drop))?;
        println!("{name}: {forward:.3} ms forward, {both:.3} ms with the backward pass");
    }
    Ok(())
}

/// The mean of ten runs in a row, after two more.
fn milliseconds(device: &Device, work: impl Fn() -> Result<()>) -> Result<f64> {
    let timed = |runs: u32| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| work())?;
        device.synchronize().map(|()| start.elapsed().as_secs_f64() * 1e3 / f64::from(runs))
    };
    timed(2).and_then(|_| timed(10))
}
