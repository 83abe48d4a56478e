//! Kernels of several phases, and their temporary tensors.

use super::numbers::{cells, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, refused};
use wave::Wrt;
use wave::prelude::*;

dims!(M, N);

type Row = Memory<(N,), f32>;

pub fn all() -> Vec<Case> {
    cases![each_sees_the_one_before, mistakes]
}

/// The first phase is spread over the columns and the second over the rows, so no workgroup could do both.
fn each_sees_the_one_before(device: &Device) -> Outcome {
    #[wave]
    fn weighted(x: &Memory<(M, N), f32>, factor: f32, totals: &mut Memory<(M,), f32>, doubled: &mut Memory<(M,), f32>) {
        let (scaled, columns) = (read(x) * factor, Temporary::<(N,), f32>::new("columns"));
        phase(|| write(sum(scaled, M), columns.output()));
        phase(|| write(read(columns.output()) + 1.0, columns.output()));
        phase(|| write(sum(scaled * read(columns.input()).broadcast((M, N)), N), totals));
        phase(|| write(read(totals.view((M,), (len(M) - 1 - index(M),))) * 2.0, doubled));
    }
    for (m, n) in [(37, 301), (5, 0)] {
        let (x, mut totals, mut doubled) = (small(m * n, 1), poisoned(device, &[m])?, poisoned(device, &[m])?);
        weighted().launch(device, (&tensor(device, &[m, n], &x)?, 0.5, &mut totals, &mut doubled))?;
        let mut columns = vec![1.0; n];
        cells(m, n).for_each(|(i, j)| columns[j] += x[i * n + j] / 2.0);
        let total = |i: usize| (0..n).map(|j| x[i * n + j] / 2.0 * columns[j]).sum::<f64>();
        expect("totals", &totals, (0..m).map(total))?;
        expect("doubled", &doubled, (0..m).rev().map(|i| 2.0 * total(i)))?;
    }
    Ok(())
}

fn mistakes(_: &Device) -> Outcome {
    #[wave]
    fn with(#[config] body: fn(&Row, Output<(N,), f32>), x: &Row, out: &mut Row) {
        body(x, out);
    }
    let check = |body, phrase| refused(with(body).ir(), &[phrase, "phases.rs"]);
    check(|x, out| (phase(|| ()), write(read(x), out)).1, "only inside a `phase`")?;
    check(|_, _| phase(|| phase(|| ())), "cannot be inside another")?;
    check(|_, _| _ = Temporary::<(N,), f32>::new("early").input(), "`early` is used outside any `phase`")?;
    check(|_, _| _ = Temporary::<(N,), f32>::new("x"), "already called `x`")?;
    check(|_, _| _ = Temporary::<(N,), f32>::new("a b"), "cannot name a temporary tensor")?;
    let both = |_: &Row, _| {
        let own = Temporary::<(N,), f32>::new("own");
        phase(|| write(read(own.input()), own.output()));
    };
    check(both, "both as an input and as an output")?;
    let leak = |x: &Row, out: Output<(N,), f32>| {
        let mut tile = Register::zeros();
        phase(|| tile = read(x));
        phase(|| write(tile, out));
    };
    check(leak, "pass it on in a `Temporary`")?;
    refused(with(|x, out| phase(|| write(read(x), out))).erased().gradient(&Wrt::new(["x"])), &["has phases"])
}
