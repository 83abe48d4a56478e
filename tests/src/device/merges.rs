//! An online softmax with no merge step is split all the same, but only where its parts can be merged.

use super::numbers::{cells, constraints, poisoned, small, tensor};
use crate::{Case, Outcome, ensure, refused};
use wave::prelude::*;

dims!(M, N, D, DV);

/// The keys that are masked with −∞. They cover whole parts, and the start of one more.
const HIDDEN: std::ops::Range<i32> = 10..400;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Plain,
    GuardsInfinity,
    /// Each step shrinks the sums a little more than the maximum asks for.
    Decays,
    /// The maximum is multiplied before it is subtracted.
    ScalesMaximum,
    /// A step does something else while it has seen nothing.
    AsksIfFirst,
}

pub fn all() -> Vec<Case> {
    let merged =
        [Form::Plain, Form::GuardsInfinity].map(|form| Case::new(format!("{form:?}"), move |it| check(it, form)));
    let whole = [Form::Decays, Form::ScalesMaximum, Form::AsksIfFirst].map(|form| {
        let is_refused = move |device: &Device| refused(run(device, form, 5), &["does more than add", "merges.rs"]);
        Case::new(format!("{form:?}"), is_refused).compiled_only()
    });
    merged.into_iter().chain(whole).collect()
}

#[wave(tiling(N = 64), size(D = 32, DV = 32))]
fn softmax(
    #[config] form: Form,
    q: &Memory<(M, D), f16>,
    k: &Memory<(N, D), f16>,
    v: &Memory<(N, DV), f16>,
    out: &mut Memory<(M, DV), f32>,
    lse: &mut Memory<(M,), f32>,
) {
    let (mut top, mut total) = (Register::<(M,), f32>::splat(f32::NEG_INFINITY), Register::<(M,), f32>::zeros());
    let mut acc = Register::<(M, DV), f32>::zeros();
    for _ in reduction(N) {
        let is_seen = (index(N).lt(HIDDEN.start) | index(N).ge(HIDDEN.end)).broadcast((M, N));
        let scores = mma(read(q), read(k), Register::<(M, N), f32>::zeros()) * 0.125;
        let scores = select(is_seen, scores, f32::NEG_INFINITY);
        let new_top = max_from(top, scores, N);
        let shift =
            if form == Form::GuardsInfinity { select(new_top.eq(f32::NEG_INFINITY), 0.0, new_top) } else { new_top };
        let (rescale, weights) = (exp(top - shift), exp(scores - shift));
        let (rescale, weights) = match form {
            Form::Decays => (rescale * 0.5, weights),
            Form::ScalesMaximum => (exp(top * 2.0 - shift * 2.0), exp(scores * 2.0 - shift * 2.0)),
            Form::AsksIfFirst => {
                (rescale, weights * select(top.eq(f32::NEG_INFINITY), Register::<(M,), f32>::splat(2.0), 1.0))
            }
            _ => (rescale, weights),
        };
        total = sum_from(total * rescale, weights, N);
        acc = mma(weights.cast::<f16>(), read(v), acc * rescale);
        top = new_top;
    }
    write(acc / total, out);
    write(top * if form == Form::ScalesMaximum { 2.0 } else { 1.0 } + log(total), lse);
}

const SIZES: [usize; 3] = [21, 650, 32];

fn inputs() -> [Vec<f64>; 3] {
    let [rows, keys, width] = SIZES;
    [small(rows * width, 1), small(keys * width, 2), small(keys * width, 3)]
}

fn run(device: &Device, form: Form, parts: u32) -> wave::Result<[Vec<f32>; 2]> {
    let ([rows, keys, width], [q, k, v]) = (SIZES, inputs());
    let (q, k, v) =
        (tensor(device, &[rows, width], &q)?, tensor(device, &[keys, width], &k)?, tensor(device, &[keys, width], &v)?);
    let (mut out, mut lse) = (poisoned(device, &[rows, width])?, poisoned(device, &[rows])?);
    let kernel = softmax(form).with(constraints(&format!("split.N={parts}"))?);
    kernel.launch(device, (&q, &k, &v, &mut out, &mut lse))?;
    Ok([out.to_vec()?, lse.to_vec()?])
}

fn check(device: &Device, form: Form) -> Outcome {
    let ([rows, keys, width], [q, k, v]) = (SIZES, inputs());
    let seen = || (0..keys).filter(|n| !HIDDEN.contains(&(*n as i32)));
    let weight =
        |m: usize, n: usize| ((0..width).map(|d| q[m * width + d] * k[n * width + d]).sum::<f64>() / 8.0).exp();
    // With 13 parts, some have no step.
    for parts in [5, 13] {
        let [out, lse] = run(device, form, parts)?;
        for (m, d) in cells(rows, width) {
            let total: f64 = seen().map(|n| weight(m, n)).sum();
            let (found, exact) =
                (out[m * width + d], seen().map(|n| weight(m, n) * v[n * width + d]).sum::<f64>() / total);
            // Each weight is rounded to 11 bits, and no value is above 3.
            ensure!((f64::from(found) - exact).abs() < 3.0 / 2048.0, "out[{m}, {d}] is {found} for {exact}");
            ensure!((f64::from(lse[m]) / total.ln() - 1.0).abs() <= 2e-6, "row {m} has {} for {}", lse[m], total.ln());
        }
    }
    Ok(())
}
