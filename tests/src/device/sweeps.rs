//! Reductions that workgroups share, and that share their passes with each other and with writes.

use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;

dims!(R, C, K);

pub fn all() -> Vec<Case> {
    let mut all = cases![long_dims_are_split, in_place, of_a_product, norm_backward, carried_columns_stay_whole];
    all.extend(cases![obstacles].into_iter().map(Case::compiled_only));
    for words in ["tiling.R=4", "workgroup.R=4", "tiling.R=2 split.R=5", "tiling.R=4 tiling.C=32 split.R=3"] {
        all.push(Case::new(format!("writes_and_reduces::{words}"), move |device| writes_and_reduces(device, words)));
    }
    for words in ["tiling.C=32 split.C=1", "tiling.C=32 split.C=3", "tiling.C=64 split.C=8 dynamic=C"] {
        all.push(Case::new(format!("exponentials::{words}"), move |device| exponentials(device, words)));
    }
    all
}

fn column_sums(x: &[f64], columns: usize) -> impl Iterator<Item = f64> {
    (0..columns).map(move |column| x.iter().skip(column).step_by(columns).sum())
}

/// The outline of a norm's backward pass, in whole numbers.
fn writes_and_reduces(device: &Device, words: &str) -> Outcome {
    #[wave]
    fn both(x: &Memory<(R, C), f32>, scaled: &mut Memory<(R, C), f32>, sums: &mut Memory<(C,), f32>) {
        let x = read(x);
        let product = x * sum(x, C);
        write(product, scaled);
        write(sum(product, R), sums);
    }
    let (x, mut scaled, mut sums) = (small(19 * 70, 1), poisoned(device, &[19, 70])?, poisoned(device, &[70])?);
    both().with(constraints(words)?).launch(device, (&tensor(device, &[19, 70], &x)?, &mut scaled, &mut sums))?;
    let product: Vec<_> = cells(19, 70).map(|(r, c)| x[r * 70 + c] * x[r * 70..][..70].iter().sum::<f64>()).collect();
    expect("sums", &sums, column_sums(&product, 70))?;
    expect("scaled", &scaled, product)
}

fn norm_backward(device: &Device) -> Outcome {
    let (rows, columns) = (150, 1000);
    let [x, weight, dy] = [(rows, 1), (1, 2), (rows, 3)].map(|(rows, seed)| small(rows * columns, seed));
    let (mut dx, mut dweight) = (poisoned::<bf16>(device, &[rows, columns])?, poisoned(device, &[columns])?);
    let [x_in, dy_in] = [&x, &dy].map(|values| tensor(device, &[rows, columns], values));
    let arguments = (&x_in?, &tensor(device, &[columns], &weight)?, &dy_in?, &mut dx, &mut dweight);
    user_kernels::rms_norm_backward().launch(device, arguments)?;

    let (dx, mut expected) = (dx.to_vec()?, vec![0.0; columns]);
    for (row, (x, dy)) in x.chunks(columns).zip(dy.chunks(columns)).enumerate() {
        let mean = |term: &dyn Fn(usize) -> f64| (0..columns).map(term).sum::<f64>() / columns as f64;
        let scale = (mean(&|c| x[c] * x[c]) + 1e-5).sqrt().recip();
        let along = mean(&|c| dy[c] * weight[c] * x[c] * scale);
        for c in 0..columns {
            let (found, exact) = (dx[row * columns + c].to_f64(), (dy[c] * weight[c] - x[c] * scale * along) * scale);
            ensure!((found - exact).abs() <= exact.abs() / 256.0 + 1e-6, "dx[{row}, {c}] is {found} for {exact}");
            expected[c] += dy[c] * x[c] * scale;
        }
    }
    let is_close = |(found, exact): (&f32, &f64)| (f64::from(*found) - exact).abs() < 1e-4;
    ensure!(dweight.to_vec()?.iter().zip(&expected).all(is_close), "dweight is wrong");
    Ok(())
}

/// With no constraints, each of these gets several workgroups.
fn long_dims_are_split(device: &Device) -> Outcome {
    #[wave]
    fn by_a_loop(x: &Memory<(R, C), bf16>, out: &mut Memory<(C,), f32>) {
        let mut sums = Register::<(C,), f32>::zeros();
        for _ in reduction(R) {
            sums += sum(read(x).cast::<f32>(), R);
        }
        write(sums, out);
    }
    let (rows, columns) = (3001, 40);
    let values = small(rows * columns, 2);
    let (x, mut total) = (tensor(device, &[rows, columns], &values)?, poisoned(device, &[])?);
    let mut reports = vec![];
    user_kernels::total().launch(device, (&x, &mut total))?;
    expect("the total", &total, [values.iter().sum()])?;
    reports.push(user_kernels::total().report(device, (&x, &mut total))?);
    for kernel in [user_kernels::column_sums(), by_a_loop()] {
        let mut sums = poisoned(device, &[columns])?;
        kernel.launch(device, (&x, &mut sums))?;
        expect("the sums", &sums, column_sums(&values, columns))?;
        reports.push(kernel.report(device, (&x, &mut sums))?);
    }
    let (line, mut running) = (tensor(device, &[1, values.len()], &values)?, poisoned(device, &[1, values.len()])?);
    user_kernels::running_sum().launch(device, (&line, &mut running))?;
    expect("the running sum", &running, values.iter().scan(0.0, |sum, x| Some(std::mem::replace(sum, *sum + x) + x)))?;
    reports.push(user_kernels::running_sum().report(device, (&line, &mut running))?);
    let alone = reports.iter().find(|report| report.dispatches[0].workgroups < Some(8));
    alone.map_or(Ok(()), |report| Err(format!("too few workgroups:\n{report}").into()))
}

/// Every pass must see the old elements, and the totals of other launches must stay.
fn in_place(device: &Device) -> Outcome {
    #[wave(tiling(C = 32))]
    fn update(x: &mut Memory<(R, C), f32>, peaks: &mut Memory<(R,), f32>) {
        let old = read(x);
        write(cumsum(old, C) + read(peaks), x);
        write(read(peaks) + sum(old - max(old, C), C), peaks);
    }
    for words in ["", "split.C=3"] {
        let old = small(3 * 150, 3);
        let (mut x, mut peaks) = (tensor(device, &[3, 150], &old)?, tensor(device, &[3], &[5.0; 3])?);
        update().with(constraints(words)?).launch(device, (&mut x, &mut peaks))?;
        expect("x", &x, cells(3, 150).map(|(r, c)| old[r * 150..][..=c].iter().sum::<f64>() + 5.0))?;
        let lowered = |row: &[f64]| row.iter().sum::<f64>() - 150.0 * row.iter().copied().fold(-3.0, f64::max);
        expect("peaks", &peaks, old.chunks(150).map(|row| 5.0 + lowered(row)))?;
    }
    Ok(())
}

fn of_a_product(device: &Device) -> Outcome {
    #[wave(workgroup(R = 64, C = 32), tiling(K = 32))]
    fn summed(a: &Memory<(R, K), f16>, b: &Memory<(C, K), f16>, out: &mut Memory<(C,), f32>) {
        write(sum(mma(read(a), read(b), Register::<(R, C), f32>::zeros()), R), out);
    }
    let (a, b, mut out) = (small(200 * 48, 4), small(40 * 48, 5), poisoned(device, &[40])?);
    summed().launch(device, (&tensor(device, &[200, 48], &a)?, &tensor(device, &[40, 48], &b)?, &mut out))?;
    let product: Vec<_> = cells(200, 40).map(|(r, c)| (0..48).map(|k| a[r * 48 + k] * b[c * 48 + k]).sum()).collect();
    expect("out", &out, column_sums(&product, 40))
}

/// A dim that cannot be shared goes to one workgroup with a remark, unless `split` demands it.
fn obstacles(device: &Device) -> Outcome {
    #[wave]
    fn shortened(x: &Memory<(C,), f32>, count: i32, out: &mut Memory<(), f32>) {
        limit(C, count);
        write(sum(read(x), C), out);
    }
    let (values, mut out) = (small(100, 6), poisoned(device, &[])?);
    let (x, kernel) = (tensor(device, &[100], &values)?, shortened().with(constraints("workgroup.C=16")?));
    kernel.launch(device, (&x, 70, &mut out))?;
    expect("out", &out, [values[..70].iter().sum()])?;
    let report = kernel.report(device, (&x, 70, &mut out))?.to_string();
    ensure!(report.contains("one workgroup takes all of `C`") && report.contains("a dim is limited"), "{report}");
    let launch = shortened().with(constraints("split.C=2")?).launch(device, (&x, 70, &mut out));
    refused(launch, &["`split(C = 2)` cannot be met: a dim is limited", "sweeps.rs:"])
}

/// Wider tiles along `C` would suit memory, and would cut `R`, which this loop cannot have.
fn carried_columns_stay_whole(device: &Device) -> Outcome {
    #[wave]
    fn lower(x: &Memory<(R, C), f32>, out: &mut Memory<(C,), f32>) {
        write(sum(fold(range(0, 2), read(x), |x, _| x - max(x, R).broadcast((R, C))), R), out);
    }
    let (x, mut out) = (small(300 * 70, 7), poisoned(device, &[70])?);
    lower().launch(device, (&tensor(device, &[300, 70], &x)?, &mut out))?;
    // Every column has a 3.
    expect("out", &out, column_sums(&x, 70).map(|sum| sum - 900.0))
}

/// Sums of exponentials share the pass of their maximum, and still give what the formula does at ∞ and NaN.
fn exponentials(device: &Device, words: &str) -> Outcome {
    #[wave]
    fn sums(x: &Memory<(R, C), f32>, plain: &mut Memory<(R,), f32>, guarded: &mut Memory<(R, C), f32>) {
        let x = read(x);
        let top = max(x, C);
        write(sum(exp(x - top), C), plain);
        let weights = exp2((x - select(top.eq(f32::NEG_INFINITY), 0.0, top)) * 0.5);
        write(weights + sum(weights, C), guarded);
    }
    const COLUMNS: usize = 300;
    let inf = f64::INFINITY;
    let rows: [&dyn Fn(f64) -> f64; 9] = [
        &|c| c / 4.0,
        &|c| -c,
        &|c| (c * 37.0) % 11.0 - 1e4,
        &|c| if c < 200.0 { -inf } else { c % 3.0 },
        &|c| if c == 150.0 { 3e38 } else { -3e38 },
        &|_| f32::MIN.into(),
        &|_| -inf,
        &|c| if c == 100.0 { inf } else { c },
        &|c| if c == 100.0 { f64::NAN } else { c },
    ];
    let x: Vec<f64> = cells(9, COLUMNS).map(|(r, c)| (rows[r](c as f64) as f32).into()).collect();
    let (mut plain, mut guarded) = (poisoned::<f32>(device, &[9])?, poisoned::<f32>(device, &[9, COLUMNS])?);
    sums().with(constraints(words)?).launch(device, (&tensor(device, &[9, COLUMNS], &x)?, &mut plain, &mut guarded))?;

    let (plain, guarded) = (plain.to_vec()?, guarded.to_vec()?);
    let is_close = |found: f32, exact: f64| {
        (f64::from(found) / exact - 1.0).abs() < 2e-6
            || f64::from(found).total_cmp(&exact).is_eq()
            || found.is_nan() && exact.is_nan()
    };
    for (r, row) in x.chunks(COLUMNS).enumerate() {
        let top = row.iter().copied().fold(-inf, f64::max);
        let exact = row.iter().map(|x| (x - top).exp()).sum();
        ensure!(is_close(plain[r], exact), "plain[{r}] is {} for {exact}", plain[r]);
        let weights: Vec<_> = row.iter().map(|x| ((x - if top == -inf { 0.0 } else { top }) * 0.5).exp2()).collect();
        let total: f64 = weights.iter().sum();
        for (c, (found, weight)) in guarded[r * COLUMNS..].iter().zip(weights).enumerate() {
            ensure!(is_close(*found, weight + total), "guarded[{r}, {c}] is {found} for {}", weight + total);
        }
    }
    let mut empty = poisoned(device, &[9, 0])?;
    let (nothing, mut plain) = (tensor(device, &[9, 0], &[])?, poisoned(device, &[9])?);
    sums().with(constraints(words)?).launch(device, (&nothing, &mut plain, &mut empty))?;
    expect("sums of nothing", &plain, [0.0; 9])
}
