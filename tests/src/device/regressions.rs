//! The faults that random kernels and reviews have found, each made small.

use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;

dims!(M, N, K, PLANE, ROW, COLUMN);

pub fn all() -> Vec<Case> {
    let mut all = cases![
        a_loop_that_carries_a_tiled_dim_sees_all_of_it,
        a_scalar_of_no_element_is_zero,
        a_mask_is_used_inside_a_loop_and_after_it,
        an_empty_dim_keeps_the_writes_that_lack_it,
        nothing_is_left_to_run,
        a_dim_that_no_tile_has_is_seen_whole,
        a_tile_is_written_and_then_its_transpose,
        a_product_is_rounded_before_it_is_added_to,
        a_product_is_stored_over_the_edges_of_a_tensor,
        a_product_is_fed_over_the_edges_of_a_tensor,
        a_tile_is_staged_before_warpgroups_take_turns,
    ];
    let compiled = cases![
        a_loop_reduces_the_tiled_dim_that_it_carries,
        splits_that_would_change_the_result,
        long_code_that_spills
    ];
    all.extend(compiled.into_iter().map(Case::compiled_only));
    all
}

fn a_loop_that_carries_a_tiled_dim_sees_all_of_it(device: &Device) -> Outcome {
    #[wave(tiling(K = 16))]
    fn kernel(x: &Memory<(K,), i32>, out: &mut Memory<(K,), i32>) {
        let mut y = read(x);
        for _ in range(tile_start(K), 2) {
            y += sum(read(x), K) + tile_len(K);
        }
        write(y, out);
    }
    let (x, mut out) = (small(40, 1), poisoned(device, &[40])?);
    kernel().launch(device, (&tensor(device, &[40], &x)?, &mut out))?;
    expect("out", &out, x.iter().map(|own| own + 2.0 * (x.iter().sum::<f64>() + 40.0)))
}

fn a_loop_reduces_the_tiled_dim_that_it_carries(device: &Device) -> Outcome {
    #[wave(tiling(K = 16))]
    fn kernel(out: &mut Memory<(K,), i32>) {
        write(fold(range(0, 2), index(K), |y, _| y + sum(y, K)), out);
    }
    refused(kernel().launch(device, (&mut poisoned(device, &[40])?,)), &["carries all of `K`", "regressions.rs"])
}

fn a_scalar_of_no_element_is_zero(device: &Device) -> Outcome {
    #[wave]
    fn kernel(out: &mut Memory<(M,), i32>) {
        let mut own = Scalar::<i32>::splat(-1);
        if len(M).gt(2) {
            limit(M, 2);
            own = (index(M) + 100).scalar();
        }
        write(own, out);
    }
    let mut out = poisoned(device, &[4])?;
    kernel().launch(device, (&mut out,))?;
    expect("out", &out, [100.0, 101.0, 0.0, 0.0])
}

fn splits_that_would_change_the_result(device: &Device) -> Outcome {
    #[wave(tiling(K = 16, N = 16), split(K = 2))]
    fn kernel(#[config] form: u32, x: &Memory<(K,), i32>, out: &mut Memory<(K,), i32>, wide: &mut Memory<(N,), i32>) {
        match form {
            0 => fold(reduction(K), (), |(), _| write(read(out.view((K,), (index(K) - 1,))) + 1, out)),
            1 => {
                let first = read(out.at((0,)));
                fold(reduction(K), (), |(), _| write(read(x) + first, out));
            }
            _ => write(fold(reduction(K), index(N), |total, _| total + sum(read(x), K)), wide),
        }
    }
    let (x, mut out, mut wide) = (poisoned(device, &[64])?, poisoned(device, &[64])?, poisoned(device, &[40])?);
    for (form, why) in [(0, "the same elements"), (1, "the same elements"), (2, "carries all of `N`")] {
        refused(kernel(form).launch(device, (&x, &mut out, &mut wide)), &["`split(K = 2)` cannot be met", why])?;
    }
    Ok(())
}

/// On AMD, a large mask is computed again at each use.
fn a_mask_is_used_inside_a_loop_and_after_it(device: &Device) -> Outcome {
    #[wave(workgroup(M = 32, N = 32), waves_per_workgroup = 1)]
    fn kernel(steps: i32, out: &mut Memory<(M, N), i32>) {
        let below = index(N).broadcast((M, N)).lt(index(M));
        let total = fold(range(0, steps), Register::<(M, N), i32>::zeros(), |total, i| total + select(below, i, total));
        write(total, out.masked(below));
    }
    let mut out = Tensor::zeros(device, &[32, 32])?;
    kernel().launch(device, (4, &mut out))?;
    expect("out", &out, cells(32, 32).map(|(m, n)| if n < m { 6.0 } else { 0.0 }))
}

fn an_empty_dim_keeps_the_writes_that_lack_it(device: &Device) -> Outcome {
    #[wave(workgroup(M = 16, N = 16))]
    fn kernel(x: &Memory<(M, N), f32>, copy: &mut Memory<(M, N), f32>, rows: &mut Memory<(M,), i32>) {
        write(read(x), copy);
        write(index(M) + len(N), rows);
    }
    for (words, columns) in [("", 0), ("dynamic=N", 0), ("workgroup.N=1", 0), ("", 32)] {
        let (x, mut rows) = (Tensor::zeros(device, &[20, columns])?, poisoned(device, &[20])?);
        kernel().with(constraints(words)?).launch(device, (&x, &mut poisoned(device, &[20, columns])?, &mut rows))?;
        expect(words, &rows, (0..20).map(|m| (m + columns) as f64))?;
    }
    Ok(())
}

fn nothing_is_left_to_run(device: &Device) -> Outcome {
    #[wave]
    fn kernel(out: &mut Memory<(M,), i32>) {
        if Scalar::<bool>::splat(false) {
            write(1, out);
        }
    }
    let mut out = Tensor::zeros(device, &[3])?;
    kernel().launch(device, (&mut out,))?;
    expect("out", &out, [0.0; 3])
}

fn a_tile_is_written_and_then_its_transpose(device: &Device) -> Outcome {
    #[wave(workgroup(M = 64, N = 64), waves_per_workgroup = 4)]
    fn kernel(a: &Memory<(M, K), f16>, b: &Memory<(N, K), f16>, out: &mut Memory<(M, N), f32>) {
        let product = mma(read(a), read(b), Register::<(M, N), f32>::zeros());
        write(product, out);
        write(product, out.view((M, N), (N, M)));
    }
    let (a, b, mut out) = (small(64 * 16, 1), small(64 * 16, 2), poisoned(device, &[64, 64])?);
    kernel().launch(device, (&tensor(device, &[64, 16], &a)?, &tensor(device, &[64, 16], &b)?, &mut out))?;
    expect("out", &out, cells(64, 64).map(|(m, n)| (0..16).map(|k| a[n * 16 + k] * b[m * 16 + k]).sum()))
}

fn a_dim_that_no_tile_has_is_seen_whole(device: &Device) -> Outcome {
    #[wave]
    fn kernel(_x: &Memory<(K,), i32>, out: &mut Memory<(M,), i32>) {
        write(tile_start(K) + tile_len(K), out);
    }
    let mut out = poisoned(device, &[1])?;
    for len in [0, 7] {
        kernel().launch(device, (&poisoned(device, &[len])?, &mut out))?;
        expect("out", &out, [len as f64])?;
    }
    Ok(())
}

/// 261 lies halfway between two `bf16`s and rounds to 260. Unrounded, the sum would be past halfway and give 262.
fn a_product_is_rounded_before_it_is_added_to(device: &Device) -> Outcome {
    #[wave]
    fn kernel(x: &Memory<(M,), bf16>, y: &Memory<(M,), bf16>, out: &mut Memory<(M,), bf16>) {
        write((read(x).cast::<f32>() * read(y).cast::<f32>()).cast::<bf16>() + 0.25, out);
    }
    for len in [1, 64] {
        let (x, y) = (tensor(device, &[len], &vec![9.0; len])?, tensor(device, &[len], &vec![29.0; len])?);
        let mut out = poisoned(device, &[len])?;
        kernel().launch(device, (&x, &y, &mut out))?;
        expect("out", &out, vec![260.0; len])?;
    }
    Ok(())
}

/// Calls `check` with an axis, a floor, a number of rows, a move along that axis, and the corner that those give.
/// With a floor of 0 the compiler knows that the corner is not negative, though its sum with an index may wrap.
fn each_corner(mut check: impl FnMut(usize, i32, usize, i32, [i64; 3]) -> Outcome) -> Outcome {
    for (axis, floor) in (0..3).flat_map(|axis| [(axis, i32::MIN), (axis, 0)]) {
        for (rows, by) in [128, 72].into_iter().flat_map(|rows| MOVES.map(|by| (rows, by))) {
            let mut corner = [0; 3];
            corner[axis] = (by * STEPS[axis]).max(floor).into();
            check(axis, floor, rows, by, corner)?;
        }
    }
    Ok(())
}

const MOVES: [i32; 7] = [-9, -1, 0, 1, 9, i32::MAX / 8, i32::MIN / 8];
/// Rows and columns move by 8, which keeps boxes aligned for Hopper's copy engine.
const STEPS: [i32; 3] = [1, 8, 8];

fn corner(axis: usize, floor: i32, by: Scalar<i32>) -> [Scalar<i32>; 3] {
    std::array::from_fn(|own| if own == axis { maximum(by * STEPS[axis], floor) } else { Scalar::splat(0) })
}

/// The copy engine faults on a store that starts at a negative index.
fn a_product_is_stored_over_the_edges_of_a_tensor(device: &Device) -> Outcome {
    #[wave(workgroup(M = 64, N = 64), waves(M = 4), size(K = 16))]
    fn kernel(
        #[config] axis: usize,
        #[config] floor: i32,
        a: &Memory<(M, K), f16>,
        b: &Memory<(N, K), f16>,
        by: i32,
        out: &mut Memory<(PLANE, ROW, COLUMN), f16>,
    ) {
        let [plane, row, column] = corner(axis, floor, by);
        let product = mma(read(a), read(b), Register::<(M, N), f32>::zeros());
        write(product.cast::<f16>(), out.view((M, N), (plane, index(M) + row, index(N) + column)));
    }
    let (a, b) = (small(128 * 16, 1), small(128 * 16, 2));
    each_corner(|axis, floor, rows, by, corner| {
        let inputs = (tensor(device, &[rows, 16], &a[..rows * 16])?, tensor(device, &[128, 16], &b)?);
        let mut out = poisoned(device, &[2, 104, 120])?;
        kernel(axis, floor).launch(device, (&inputs.0, &inputs.1, by, &mut out))?;
        let value = |(row, column): (usize, usize)| {
            let own = [row / 104, row % 104, column];
            match std::array::from_fn(|axis| (own[axis] as i64 - corner[axis]) as usize) {
                [0, m, n] if m < rows && n < 128 => (0..16).map(|k| a[m * 16 + k] * b[n * 16 + k]).sum(),
                _ => f64::NAN,
            }
        };
        expect(&format!("{rows} rows at {corner:?}"), &out, cells(2 * 104, 120).map(value))
    })
}

fn a_product_is_fed_over_the_edges_of_a_tensor(device: &Device) -> Outcome {
    #[wave(workgroup(M = 64, N = 64), waves(M = 4), tiling(K = 64))]
    fn kernel(
        #[config] axis: usize,
        #[config] floor: i32,
        a: &Memory<(M, K), f16>,
        b: &Memory<(PLANE, ROW, COLUMN), f16>,
        by: i32,
        out: &mut Memory<(M, N), f32>,
    ) {
        let [plane, row, column] = corner(axis, floor, by);
        let moved = b.view((K, N), (plane, index(K) + row, index(N) + column));
        write(fold(reduction(K), Register::<(M, N), f32>::zeros(), |acc, _| mma(read(a), read(moved), acc)), out);
    }
    let (a, b) = (small(8 * 128, 1), small(2 * 104 * 120, 2));
    each_corner(|axis, floor, rows, by, corner| {
        let inputs = (tensor(device, &[8, rows], &a[..8 * rows])?, tensor(device, &[2, 104, 120], &b)?);
        let mut out = poisoned(device, &[8, 128])?;
        kernel(axis, floor).launch(device, (&inputs.0, &inputs.1, by, &mut out))?;
        let moved = |own: [usize; 3]| match std::array::from_fn(|axis| (own[axis] as i64 + corner[axis]) as usize) {
            [plane @ ..2, row @ ..104, column @ ..120] => b[(plane * 104 + row) * 120 + column],
            _ => 0.0,
        };
        let value = |(m, n): (usize, usize)| (0..rows).map(|k| a[m * rows + k] * moved([0, k, n])).sum();
        expect(&format!("{rows} rows at {corner:?}"), &out, cells(8, 128).map(value))
    })
}

/// The barrier after the masked tile's store must come before the first turn.
fn a_tile_is_staged_before_warpgroups_take_turns(device: &Device) -> Outcome {
    #[wave(workgroup(M = 256), tiling(K = 64), waves_per_workgroup = 8)]
    fn kernel(
        q: &Memory<(ROW, M), f16>,
        k: &Memory<(K, ROW), f16>,
        v: &Memory<(K, N), f16>,
        out: &mut Memory<(M, N), f32>,
    ) {
        let mut sums = Register::<(M, N), f32>::zeros();
        for _ in reduction(K) {
            let q = q.permute((M, ROW)).masked(index(ROW).broadcast((M, ROW)).lt(index(M)));
            let scores = mma(read(q), read(k), Register::<(M, K), f32>::zeros());
            let weights = (scores.cast::<i32>() % 7).cast::<f16>();
            sums = mma(weights, read(v), mma(weights, read(v), sums));
        }
        write(sums, out);
    }
    let [m, n, k, depth] = [256, 128, 320, 32];
    let (q, keys, v) = (small(depth * m, 1), small(k * depth, 2), small(k * n, 3));
    let inputs = [(&q, [depth, m]), (&keys, [k, depth]), (&v, [k, n])].map(|(x, shape)| tensor(device, &shape, x));
    let ([a, b, c], mut out) = (inputs, poisoned(device, &[m, n])?);
    kernel().launch(device, (&a?, &b?, &c?, &mut out))?;
    let weight =
        |row: usize, key| (0..depth.min(row)).map(|d| q[d * m + row] * keys[key * depth + d]).sum::<f64>() % 7.0;
    let weights: Vec<_> = (0..m * k).map(|at| weight(at / k, at % k)).collect();
    let sum = |at: usize| (0..k).map(|key| 2.0 * weights[at / n * k + key] * v[key * n + at % n]).sum::<f64>();
    expect("out", &out, (0..m * n).map(sum))
}

/// LLVM took minutes over such code for AMD.
fn long_code_that_spills(device: &Device) -> Outcome {
    const TILES: usize = 8;
    const ROUNDS: usize = 24;
    #[wave(workgroup(M = 4096), waves_per_workgroup = 1)]
    fn kernel(x: &Memory<(M,), i32>, out: &mut Memory<(M,), i32>) {
        let mut tiles: [_; TILES] = std::array::from_fn(|i| read(x) + i as i32);
        for i in 0..TILES * ROUNDS {
            tiles[i % TILES] = (tiles[i % TILES] ^ tiles[(i + 3) % TILES]) + tiles[(i + 1) % TILES];
        }
        write(tiles.into_iter().reduce(|a, b| a ^ b).expect("there are tiles"), out);
    }
    let mixed = |x: i32| {
        let mut values: [_; TILES] = std::array::from_fn(|i| x + i as i32);
        for i in 0..TILES * ROUNDS {
            values[i % TILES] = (values[i % TILES] ^ values[(i + 3) % TILES]).wrapping_add(values[(i + 1) % TILES]);
        }
        f64::from(values.into_iter().fold(0, |a, b| a ^ b))
    };
    let (x, mut out) =
        (tensor(device, &[4001], &Vec::from_iter((0..4001).map(f64::from)))?, poisoned(device, &[4001])?);
    kernel().launch(device, (&x, &mut out))?;
    if device.target().is_amd() {
        let report = kernel().report(device, (&x, &mut out))?.to_string();
        ensure!(report.contains("is not optimised"), "the report does not say what was left out:\n{report}");
    }
    expect("out", &out, (0..4001).map(mixed))
}
