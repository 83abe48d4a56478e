//! Sorting, the greatest few, scans with a closure, and tiles that are moved between threads.

use super::for_types;
use super::numbers::{cells, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;

dims!(R, C);

pub fn all() -> Vec<Case> {
    let others = cases![scans_keep_their_order, chains_of_held_tiles, chains_are_moved, too_long_to_sort];
    [for_types!(sorts: f32 bf16 i64), for_types!(greatest: f32 f16 i32)].into_iter().flatten().chain(others).collect()
}

/// Many equals, and for floats some NaNs and infinities.
fn awkward<T: Number>(count: usize) -> Vec<f64> {
    let special =
        |i: usize| [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].get(i % 13).filter(|_| T::DTYPE.is_float()).copied();
    small(count, 1).into_iter().enumerate().map(|(i, x)| special(i).unwrap_or(x)).collect()
}

/// The indices of `row` by rising `key`, with NaNs last and equals in their order.
fn ranked(row: &[f64], key: impl Fn(f64) -> f64) -> Vec<usize> {
    let mut order: Vec<_> = (0..row.len()).collect();
    let rank = |i: usize| if key(row[i]).is_nan() { (true, 0.0) } else { (false, key(row[i])) };
    order.sort_by(|a, b| rank(*a).partial_cmp(&rank(*b)).expect("no rank is NaN"));
    order
}

fn sorts<T: Number>(device: &Device) -> Outcome {
    #[wave(workgroup(R = 2))]
    fn both<T: Number>(x: &Memory<(R, C), T>, rising: &mut Memory<(R, C), T>, falling: &mut Memory<(R, C), i32>) {
        write(sort(read(x), C, SortOrder::Ascending), rising);
        write(argsort(read(x), C, SortOrder::Descending), falling);
    }
    for columns in [1, 201] {
        let x = awkward::<T>(3 * columns);
        let (mut rising, mut falling) = (poisoned(device, &[3, columns])?, poisoned(device, &[3, columns])?);
        both::<T>().launch(device, (&tensor(device, &[3, columns], &x)?, &mut rising, &mut falling))?;
        expect("sort", &rising, x.chunks(columns).flat_map(|row| ranked(row, |x| x).into_iter().map(|i| row[i])))?;
        expect("argsort", &falling, x.chunks(columns).flat_map(|row| ranked(row, |x| -x)).map(|i| i as f64))?;
    }
    Ok(())
}

fn greatest<T: Number>(device: &Device) -> Outcome {
    let kernel = wave_kernels::top_k::<T>();
    for (rows, columns, count) in [(3, 30, 30), (2, 17_000, 3)] {
        let x: Vec<_> = awkward::<T>(rows * columns);
        let (input, mut values, mut places) = (
            tensor(device, &[rows, columns], &x)?,
            poisoned(device, &[rows, count])?,
            poisoned(device, &[rows, count])?,
        );
        kernel.launch(device, (&input, &mut values, &mut places))?;
        let x: Vec<_> = x.iter().map(|x| x.max(f64::NEG_INFINITY)).collect();
        let top = |row: &[f64]| ranked(row, |x| -x).into_iter().take(count);
        expect("values", &values, x.chunks(columns).flat_map(|row| top(row).map(|i| row[i])))?;
        expect("indices", &places, x.chunks(columns).flat_map(top).map(|i| i as f64))?;
    }
    let (x, mut values, mut places) =
        (poisoned(device, &[1, 2])?, poisoned(device, &[1, 3])?, poisoned(device, &[1, 3])?);
    refused(kernel.launch(device, (&x, &mut values, &mut places)), &["assumes", "K"])
}

/// Each element is the map `h → factor × h + term`, and such maps do not commute.
fn scans_keep_their_order(device: &Device) -> Outcome {
    #[wave]
    fn recur(
        terms: &Memory<(R, C), i32>,
        forwards: &mut Memory<(R, C), i32>,
        backwards: &mut Memory<(R, C), i32>,
        last: &mut Memory<(R,), i32>,
    ) {
        type Map = (Register<(R, C), i32>, Register<(R, C), i32>);
        let (maps, compose) = ((read(terms) * 2 + 1, read(terms)), |a: Map, b: Map| (a.0 * b.0, a.1 * b.0 + b.1));
        write(scan(maps, C, compose).1, forwards);
        write(scan_back(maps, C, compose).1, backwards);
        write(reduce_with(maps, C, compose).1.at(C, 0), last);
    }
    let (x, mut last) = (small(5 * 77, 2), poisoned(device, &[5])?);
    let (mut forwards, mut backwards) = (poisoned(device, &[5, 77])?, poisoned(device, &[5, 77])?);
    recur().launch(device, (&tensor(device, &[5, 77], &x)?, &mut forwards, &mut backwards, &mut last))?;
    let apply = |h: i32, term: &f64| h.wrapping_mul(*term as i32 * 2 + 1).wrapping_add(*term as i32);
    expect("forwards", &forwards, cells(5, 77).map(|(r, c)| x[r * 77..][..=c].iter().fold(0, apply).into()))?;
    expect("backwards", &backwards, cells(5, 77).map(|(r, c)| x[r * 77..][c..77].iter().rev().fold(0, apply).into()))?;
    expect("last", &last, x.chunks(77).map(|row| row.iter().fold(0, apply).into()))
}

/// Computed again, twenty links would be a million reads.
fn chains_of_held_tiles(device: &Device) -> Outcome {
    #[wave]
    fn smooth(x: &Memory<(C,), i32>, out: &mut Memory<(C,), i32>) {
        write((0..20).fold(read(x), |x, _| x + x.held().gather((C,), (index(C) - 1,))), out);
    }
    let (mut x, mut out) = (small(100, 3), poisoned(device, &[100])?);
    smooth().launch(device, (&tensor(device, &[100], &x)?, &mut out))?;
    ensure!(smooth().ir()?.lines().count() < 400, "the IR is long");
    (0..20).for_each(|_| (1..100).rev().for_each(|i| x[i] += x[i - 1]));
    expect("out", &out, x)
}

/// A short row is moved, so its code grows linearly. A long one cannot be, and is computed again.
fn chains_are_moved(device: &Device) -> Outcome {
    #[wave]
    fn smooth(#[config] links: u32, x: &Memory<(C,), i32>, out: &mut Memory<(C,), i32>) {
        write((0..links).fold(read(x), |x, _| x + x.gather((C,), (index(C) - 1,))), out);
    }
    for (links, length) in [(8, 100), (20, 100), (5, 70_000)] {
        let (mut x, mut out) = (small(length, 3), poisoned(device, &[length])?);
        smooth(links).launch(device, (&tensor(device, &[length], &x)?, &mut out))?;
        (0..links).for_each(|_| (1..length).rev().for_each(|i| x[i] += x[i - 1]));
        expect("out", &out, x)?;
    }
    let size =
        |links| smooth(links).with(Constraints::new().size(C, 100)).compile(Target::Sm80).map(|it| it.code().len());
    let (eight, sixteen) = (size(8)?, size(16)?);
    ensure!(sixteen < 2 * eight, "8 links take {eight} bytes, and 16 take {sixteen}");
    Ok(())
}

fn too_long_to_sort(device: &Device) -> Outcome {
    #[wave]
    fn sorted(x: &mut Memory<(C,), f32>) {
        write(sort(read(x), C, SortOrder::Ascending), x);
    }
    refused(sorted().launch(device, (&mut poisoned(device, &[70_000])?,)), &["does not fit one tile", "sorting.rs:"])
}
