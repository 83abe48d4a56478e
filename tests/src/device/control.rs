//! Loops and branches, and shared memory that is used again across them.

use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases};
use wave::prelude::*;

dims!(B, M, N, K, L);

pub fn all() -> Vec<Case> {
    let mut all = cases![counted_loops, branches_and_scratch, lengths_from_memory, a_long_explicit_grid, a_split_loop];
    all.extend(cases![tiles_far_from_the_first_are_skipped].into_iter().map(Case::compiled_only));
    for (name, form) in
        [("two_loops", Form::InARow), ("loop_under_if", Form::UnderIf), ("loop_in_a_loop", Form::Repeated)]
    {
        for stages in [1, 3] {
            all.push(Case::new(format!("{name}::stages={stages}"), move |device| staged_loops(device, form, stages)));
        }
    }
    all
}

/// Bounds are known only at run time, and the inner one depends on the outer counter.
fn counted_loops(device: &Device) -> Outcome {
    #[wave]
    fn triangle(start: i32, end: i32, out: &mut Memory<(M,), i32>) {
        let (mut total, mut other) = (Register::<(M,), i32>::zeros(), index(M));
        for i in range(start, end).step_by(3) {
            for j in range(0, i) {
                total += index(M) * j;
            }
            (total, other) = (other, total);
        }
        write(total * 2 + other, out);
    }
    let (kernel, mut out) = (triangle(), poisoned(device, &[70])?);
    for (start, end) in [(0, 0), (5, 2), (4, 5), (-4, 12)] {
        kernel.launch(device, (start, end, &mut out))?;
        let step = |m: i32| move |(total, other), i| (other, total + m * (0..i).sum::<i32>());
        let states = (0..70).map(|m| (start..end).step_by(3).fold((0, m), step(m)));
        expect(&format!("{start}..{end}"), &out, states.map(|(total, other)| f64::from(total * 2 + other)))?;
    }
    Ok(())
}

/// Each workgroup takes its own way, and the output is read and written again on every step.
fn branches_and_scratch(device: &Device) -> Outcome {
    #[wave(tiling(K = 32))]
    fn steps(x: &Memory<(B, M, K), f32>, flip: &Memory<(B,), bool>, out: &mut Memory<(B, M), f32>) {
        let total = Scratch::<(B, M), f32>::zeros();
        for step in reduction(K) {
            if step.eq(0) {
                write(10.0, total);
                write(0.0, out);
            }
            let part = sum(read(x), K);
            let part = if read(flip).scalar() { -part } else { part };
            write(read(total) + part, total);
            write(read(out) + read(total), out);
        }
    }
    let (x, mut out) = (small(3 * 20 * 70, 1), poisoned(device, &[3, 20])?);
    let flip = Tensor::from_slice(device, &[3], &[false, true, false])?;
    steps().launch(device, (&tensor(device, &[3, 20, 70], &x)?, &flip, &mut out))?;
    let total = |row: usize, end: usize| {
        10.0 + x[row * 70..][..end].iter().sum::<f64>() * if row / 20 == 1 { -1.0 } else { 1.0 }
    };
    expect("out", &out, (0..60).map(|row| [32, 64, 70].iter().map(|&end| total(row, end)).sum()))
}

/// What lies past a length is NaN, and must reach nothing.
fn lengths_from_memory(device: &Device) -> Outcome {
    #[wave(tiling(K = 32))]
    fn limited(
        a: &Memory<(B, M, K), f16>,
        b: &Memory<(B, N, K), f16>,
        lengths: &Memory<(B,), i32>,
        c: &mut Memory<(B, M, N), f32>,
    ) {
        limit(K, read(lengths).scalar());
        let mut acc = Register::<(B, M, N), f32>::zeros();
        for _ in reduction(K) {
            acc = mma(read(a), read(b), acc);
        }
        write(acc, c);
    }
    let (lengths, rows, depth) = ([0, 1, 37, 64, 500, -2], 24, 104);
    let real = |row: usize| lengths[row / rows].clamp(0, depth as i32) as usize;
    let [a, b] = [1, 2].map(|seed| {
        let values = small(6 * rows * depth, seed).into_iter().enumerate();
        values.map(|(i, value)| if i % depth < real(i / depth) { value } else { f64::NAN }).collect::<Vec<_>>()
    });
    let (shape, mut c) = ([6, rows, depth], poisoned(device, &[6, rows, rows])?);
    let lengths = Tensor::from_slice(device, &[6], &lengths)?;
    limited().launch(device, (&tensor(device, &shape, &a)?, &tensor(device, &shape, &b)?, &lengths, &mut c))?;
    let product =
        |m: usize, n: usize| (0..real(m)).map(|k| a[m * depth + k] * b[(m / rows * rows + n) * depth + k]).sum();
    expect("c", &c, cells(6 * rows, rows).map(|(m, n)| product(m, n)))
}

/// CUDA's grids end at 65,535 in y and z.
fn a_long_explicit_grid(device: &Device) -> Outcome {
    #[wave(waves_per_workgroup = 1)]
    fn number(out: &mut Memory<(M, N), i32>) {
        grid((len(N), len(M)));
        write(program_id(1) * 2 - program_id(0), out.at((program_id(1), program_id(0))));
    }
    let mut out = poisoned(device, &[66_000, 2])?;
    number().launch(device, (&mut out,))?;
    expect("out", &out, cells(66_000, 2).map(|(m, n)| 2.0 * m as f64 - n as f64))
}

/// The merge is not commutative, and some parts have no step.
fn a_split_loop(device: &Device) -> Outcome {
    #[wave(tiling(K = 32))]
    fn last_positive(x: &Memory<(M, K), i32>, out: &mut Memory<(M,), i32>) {
        let later_wins = |earlier: Register<(M,), i32>, later: Register<(M,), i32>| select(later.gt(0), later, earlier);
        let step = |found, _| later_wins(found, sum(read(x), K));
        write(fold_and_merge(reduction(K), Register::zeros(), step, later_wins), out);
    }
    let x = small(40 * 210, 1);
    for parts in [1, 3, 9] {
        let mut out = poisoned(device, &[40])?;
        last_positive()
            .with(constraints(&format!("split.K={parts}"))?)
            .launch(device, (&tensor(device, &[40, 210], &x)?, &mut out))?;
        let last =
            |row: &[f64]| row.chunks(32).map(|tile| tile.iter().sum::<f64>()).rfind(|sum| *sum > 0.0).unwrap_or(0.0);
        expect(&format!("{parts} parts"), &out, x.chunks(210).map(last))?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    InARow,
    UnderIf,
    Repeated,
}

/// A product over `K`, and then one over `L` that is taken `times` times, where the form allows.
#[wave(workgroup(M = 64, N = 64), tiling(K = 32, L = 32), shared(a, b, x, y))]
fn two_products(
    #[config] form: Form,
    a: &Memory<(M, K), f16>,
    b: &Memory<(N, K), f16>,
    x: &Memory<(M, L), f16>,
    y: &Memory<(N, L), f16>,
    times: i32,
    c: &mut Memory<(M, N), f32>,
) {
    let second = |acc| fold(reduction(L), acc, |acc, _| mma(read(x), read(y), acc));
    let acc = fold(reduction(K), Register::<(M, N), f32>::zeros(), |acc, _| mma(read(a), read(b), acc));
    let acc = match form {
        Form::InARow => second(acc),
        Form::UnderIf => branch(times.gt(0), || second(acc), || acc),
        Form::Repeated => fold(range(0, times), acc, |acc, _| second(acc)),
    };
    write(acc, c);
}

fn staged_loops(device: &Device, form: Form, stages: u32) -> Outcome {
    let (rows, k, l) = (100, 136, 72);
    let (a, b, x, y) = (small(rows * k, 1), small(rows * k, 2), small(rows * l, 3), small(rows * l, 4));
    let [a_there, b_there, x_there, y_there] =
        [&a, &b, &x, &y].map(|values| tensor(device, &[rows, values.len() / rows], values));
    let (a_there, b_there, x_there, y_there) = (a_there?, b_there?, x_there?, y_there?);
    let dot = |a: &[f64], b: &[f64], m: usize, n: usize, depth: usize| {
        (0..depth).map(|i| a[m * depth + i] * b[n * depth + i]).sum::<f64>()
    };
    let kernel = two_products(form).with(Constraints::new().stages(stages));
    let counts: &[i32] = match form {
        Form::InARow => &[1],
        Form::UnderIf => &[0, 1],
        Form::Repeated => &[0, 3],
    };
    for &times in counts {
        let mut c = poisoned(device, &[rows, rows])?;
        kernel.launch(device, (&a_there, &b_there, &x_there, &y_there, times, &mut c))?;
        let expected = cells(rows, rows).map(|(m, n)| dot(&a, &b, m, n, k) + f64::from(times) * dot(&x, &y, m, n, l));
        expect(&format!("{times} times"), &c, expected)?;
    }
    Ok(())
}

/// The mask is true all over the loop's first tile. The sum ignores it, so the NaN shows any hidden tile that is visited.
fn tiles_far_from_the_first_are_skipped(device: &Device) -> Outcome {
    #[wave]
    fn near(x: &Memory<(M, N), f32>, out: &mut Memory<(M,), f32>) {
        let mut total = Register::<(M,), f32>::zeros();
        for _ in reduction(N).visible(index(N).broadcast((M, N)).lt(index(M).broadcast((M, N)) + 49)) {
            total += sum(read(x), N);
        }
        write(total, out);
    }
    let x: Vec<_> = cells(16, 200).map(|(_, n)| if n < 64 { 1.0 } else { f64::NAN }).collect();
    let (x, mut out) = (tensor(device, &[16, 200], &x)?, poisoned(device, &[16])?);
    near().with(constraints("workgroup.M=16 tiling.N=16")?).launch(device, (&x, &mut out))?;
    expect("out", &out, [64.0; 16])
}
