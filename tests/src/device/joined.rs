//! Products with one left input, which Hopper does in one `wgmma`. The simulator checks their slots and waits, and a GPU that instruction.

use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use crate::{Case, Outcome, ensure};
use std::collections::BTreeSet;
use wave::prelude::*;

dims!(M, N, K, J, Rows, Columns);

const DEEP: &str = "tiling.K=128 workgroup.N=32";

pub fn all() -> Vec<Case> {
    let mut all = Vec::new();
    for words in ["workgroup.N=128", "workgroup.N=96", "workgroup.N=16", "tiling.K=32", DEEP, "cluster.M=2"] {
        for (order, by_rows) in [("rows", true), ("columns", false)] {
            all.push(Case::new(format!("f16 by {order} {words}"), move |on| check::<f16, f32>(on, by_rows, words)));
        }
    }
    all.push(Case::new("fp8", |on| check::<f8E4M3, f32>(on, true, "tiling.K=128")));
    all.push(Case::new("fp8 repacked", |on| check::<f8E4M3, f32>(on, false, &format!("{DEEP} repack=true"))));
    all.push(Case::new("i8", |on| check::<i8, i32>(on, true, "tiling.K=128")));
    all.into_iter().map(Case::compiled_only).collect()
}

/// The products of `x` and three matrices of `w`, as the first plus twice the second, less the third. With `by_rows`, each row
/// of a matrix makes a column of the result.
#[wave(workgroup(M = 128, N = 64), tiling(K = 64))]
fn three_products<T: Number, Acc: Number>(
    #[config] by_rows: bool,
    x: &Memory<(M, K), T>,
    w: &Memory<(J, Rows, Columns), T>,
    out: &mut Memory<(M, N), f32>,
) {
    let matrices = [0, 1, 2].map(|j| match by_rows {
        true => read(w.view((N, K), (j, N, K))),
        false => read(w.view((N, K), (j, K, N))),
    });
    let zeros = Register::<(M, N), Acc>::zeros();
    let (mut first, mut second, mut third) = (zeros, zeros, zeros);
    for _ in reduction(K) {
        let x = read(x);
        (first, second, third) = (mma(x, matrices[0], first), mma(x, matrices[1], second), mma(x, matrices[2], third));
    }
    write(first.cast::<f32>() + second.cast::<f32>() * 2.0 - third.cast::<f32>(), out);
}

fn check<T: Number, Acc: Number>(device: &Device, by_rows: bool, words: &str) -> Outcome {
    let (m, n, k) = (150, 144, 400);
    let (x, w, mut out) = (small(m * k, 1), small(3 * n * k, 2), poisoned(device, &[m, n])?);
    let (shape, [along_n, along_k]) = if by_rows { ([3, n, k], [k, 1]) } else { ([3, k, n], [1, n]) };
    let inputs = (tensor(device, &[m, k], &x)?, tensor(device, &shape, &w)?);
    three_products::<T, Acc>(by_rows).with(constraints(words)?).launch(device, (&inputs.0, &inputs.1, &mut out))?;
    let product = |j: usize, (row, column): (usize, usize)| {
        (0..k).map(|i| x[row * k + i] * w[j * n * k + column * along_n + i * along_k]).sum::<f64>()
    };
    expect("out", &out, cells(m, n).map(|at| product(0, at) + 2.0 * product(1, at) - product(2, at)))
}

/// As many products join as have 256 columns together, if their right inputs can continue each other. If not, a remark
/// says why.
pub fn one_instruction_does_neighbours() -> Outcome {
    for (by_rows, words, expected) in [
        (true, "", &["192"][..]),
        (false, "", &["192"]),
        (true, "workgroup.N=96", &["192", "96"]),
        (true, "tiling.K=128", &["64"]),
        (false, "tiling.K=128", &["192"]),
    ] {
        let compiled = three_products::<f16, f32>(by_rows).with(constraints(words)?).compile(Target::Sm90a)?;
        let text = String::from_utf8_lossy(compiled.code());
        let widths: BTreeSet<_> = text.split(".m64n").skip(1).filter_map(|rest| rest.split('k').next()).collect();
        ensure!(widths.iter().eq(expected), "with `{words}`, the instructions have {widths:?} columns");
        let report = compiled.report().to_string();
        let says_why = report.contains("reads the same left input again") && report.contains("a tile of 64 along `K`");
        ensure!(says_why == (expected == ["64"]), "with `{words}`, the report is:\n{report}");
    }
    Ok(())
}
