//! The running maximum of a softmax may lag on Hopper, but only where no result can tell.

use super::numbers::{cells, poisoned, small, tensor};
use crate::{Case, Outcome, ensure};
use wave::prelude::*;

dims!(M, N, D, DV);

const SIZES: [usize; 3] = [70, 330, 32];

/// What the kernel writes beside its weighted means, or does on the way to them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    LogSumExp,
    GuardsInfinity,
    Maximum,
    Total,
    LargeWeights,
}

pub fn all() -> Vec<Case> {
    let forms = [Form::LogSumExp, Form::GuardsInfinity, Form::Maximum, Form::Total, Form::LargeWeights];
    forms.map(|form| Case::new(format!("{form:?}"), move |device| check(device, form))).into()
}

#[wave(tiling(N = 64), size(D = 32, DV = 32))]
fn softmax(
    #[config] form: Form,
    q: &Memory<(M, D), f16>,
    k: &Memory<(N, D), f16>,
    v: &Memory<(N, DV), f16>,
    out: &mut Memory<(M, DV), f32>,
    beside: &mut Memory<(M,), f32>,
) {
    let (mut top, mut total) = (Register::<(M,), f32>::splat(f32::NEG_INFINITY), Register::<(M,), f32>::zeros());
    let mut acc = Register::<(M, DV), f32>::zeros();
    for _ in reduction(N) {
        let scores = mma(read(q), read(k), Register::<(M, N), f32>::zeros());
        let new_top = max_from(top, scores, N);
        let shift =
            if form == Form::GuardsInfinity { select(new_top.eq(f32::NEG_INFINITY), 0.0, new_top) } else { new_top };
        let (rescale, weights) = (exp(top - shift), exp(scores - shift));
        let weights = if form == Form::LargeWeights { weights * 32768.0 } else { weights };
        total = sum_from(total * rescale, weights, N);
        acc = mma(weights.cast::<f16>(), read(v), acc * rescale);
        top = new_top;
    }
    write(acc / total, out);
    match form {
        Form::LogSumExp | Form::GuardsInfinity => write(top + log(total), beside),
        Form::Maximum => write(top, beside),
        Form::Total => write(total, beside),
        Form::LargeWeights => write(top + log(total / 32768.0), beside),
    }
}

/// The scores of row `m` rise by `m / 8 − 1` in each step, so that some rows stay within any slack and others leave it.
fn check(device: &Device, form: Form) -> Outcome {
    let [rows, keys, width] = SIZES;
    let (slope, place) = (|m: usize| m as f64 / 8.0 - 1.0, |n: usize| n as f64 / 64.0);
    let column = |count, first: &dyn Fn(usize) -> f64| {
        let values: Vec<_> = cells(count, width).map(|(i, d)| if d == 0 { first(i) } else { 0.0 }).collect();
        tensor(device, &[count, width], &values)
    };
    let (v, mut out, mut beside) =
        (small(keys * width, 1), poisoned(device, &[rows, width])?, poisoned(device, &[rows])?);
    let inputs = (column(rows, &slope)?, column(keys, &place)?, tensor(device, &[keys, width], &v)?);
    softmax(form).launch(device, (&inputs.0, &inputs.1, &inputs.2, &mut out, &mut beside))?;

    let (out, beside) = (out.to_vec()?, beside.to_vec()?);
    for m in 0..rows {
        let top = (slope(m) * place(keys - 1)).max(0.0);
        let weights: Vec<_> = (0..keys).map(|n| (slope(m) * place(n) - top).exp()).collect();
        let total: f64 = weights.iter().sum();
        let exact = match form {
            Form::Maximum => top,
            Form::Total => total,
            _ => top + total.ln(),
        };
        ensure!((f64::from(beside[m]) - exact).abs() <= 2e-6 * exact, "row {m} has {} for {exact}", beside[m]);
        for d in 0..width {
            let (found, exact) =
                (out[m * width + d], (0..keys).map(|n| weights[n] * v[n * width + d]).sum::<f64>() / total);
            // Each weight is rounded to 11 bits, and no value is above 3.
            ensure!((f64::from(found) - exact).abs() < 3.0 / 2048.0, "out[{m}, {d}] is {found} for {exact}");
        }
    }
    Ok(())
}

/// Only the first two forms let the maximum lag.
pub fn lags_where_it_may() -> Outcome {
    for form in [Form::LogSumExp, Form::GuardsInfinity, Form::Maximum, Form::Total, Form::LargeWeights] {
        let compiled = softmax(form).compile(Target::Sm90a)?;
        let slack = format!("Const {}", f64::from((6.0 * std::f64::consts::LN_2) as f32));
        let lags = compiled.stages().any(|(stage, text)| stage == "tile" && text.contains(&slack));
        ensure!(lags == matches!(form, Form::LogSumExp | Form::GuardsInfinity), "whether {form:?} lags: {lags}");
        ensure!(String::from_utf8_lossy(compiled.code()).contains("vote.sync.any"), "{form:?} always rescales");
    }
    Ok(())
}
