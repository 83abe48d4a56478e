//! Kernels that have no gradient. Each error names the line, and says what to do.

use crate::{Outcome, ensure, refused};
use libtest_mimic::Trial;
use wave::Wrt;
use wave::prelude::*;

dims!(M, N);

type Input<'a> = &'a Memory<(M, N), f32>;
type Rows = Register<(M,), f32>;
type Body = fn(Input, Output<(M,), f32>);

#[wave]
fn kernel(#[config] body: Body, x: &Memory<(M, N), f32>, counts: &Memory<(M,), i32>, out: &mut Memory<(M,), f32>) {
    _ = counts;
    body(x, out);
}

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("gradients::refusals::bodies", bodies), Trial::test("gradients::refusals::requests", requests)]
}

/// Each body is on the line of its `line!()`.
#[rustfmt::skip]
fn bodies() -> Outcome {
    fn rows(x: Input) -> Rows {
        sum(read(x), N)
    }
    let cases: [(u32, Body, &str); 15] = [
        (line!(), |x, out| write(fold(reduction(N), Rows::zeros(), |h, _| h * 0.5 + rows(x)), out), "no rule"),
        (line!(), |x, out| write(fold(reduction(N), Rows::zeros(), |h, _| h + exp(rows(x))), out), "no rule"),
        (line!(), |x, out| write(rows(x) * fold(reduction(N), rows(x), |h, _| h + 1.0), out), "no rule"),
        (line!(), |x, out| write(fold(reduction(N), (Rows::zeros(), Rows::zeros()), |(top, all), _| { let top = max_from(top, read(x), N); (top, sum_from(all, read(x) - top, N)) }).1, out), "no rule"),
        (line!(), |x, out| write(read(out) + rows(x), out), "updated in place"),
        (line!(), |x, out| write((rows(x).cast::<i32>() * 2).cast::<f32>(), out), "a cast to `i32`"),
        (line!(), |x, out| write(round(rows(x)), out), "`round`"),
        (line!(), |x, out| atomic_max(rows(x), out), "`atomic_max` has no gradient"),
        (line!(), |x, out| { write(rows(x), out); write(rows(x), out.view((M,), (index(M) + 1,))) }, "may overwrite"),
        (line!(), |x, out| write(read(x), out.view((M, N), (M,))), "each `N` writes the same elements"),
        (line!(), |x, out| write(fold(reduction(N).only(1), Rows::zeros(), |h, _| h + rows(x)), out), "cut into tiles"),
        (line!(), |x, out| write(fold(range(0, read(x.at((0, 0))).cast::<i32>()), Rows::zeros(), |h, _| h + rows(x)), out), "bounds"),
        (line!(), |x, out| write(fold_while(rows(x), |h| h.scalar().gt(1.0), |h| h * 0.5), out), "`while`"),
        (line!(), |x, out| write(sum(scan(read(x), N, |a, b| a * b), N), out), "`scan`"),
        (line!(), |x, out| { let all = rows(x); limit(N, 2); write(all * rows(x), out) }, "one length"),
    ];
    for (line, body, phrase) in cases {
        let outcome = kernel(body).erased().gradient(&Wrt::new(["x"]));
        let at = outcome.as_ref().err().and_then(|error| Some(error.location()?.line()));
        refused(outcome, &[phrase, "help:"]).map_err(|failure| format!("line {line}: {failure:?}"))?;
        ensure!(at == Some(line), "the error of line {line} points at {at:?}");
    }
    Ok(())
}

fn requests() -> Outcome {
    let sums = kernel(|x, out| write(sum(read(x), N), out)).erased();
    refused(sums.gradient(&Wrt::new(["y"])), &["`y` is not an input", "are: x"])?;
    refused(sums.gradient(&Wrt::new(["out"])), &["`out` is not an input"])?;
    refused(sums.gradient(&Wrt::new(["counts"])), &["`counts` is `i32`"])?;
    refused(sums.gradient(&Wrt::new(["x", "x"])), &["named twice"])?;
    refused(sums.gradient(&Wrt::new([""; 0])), &["at least one input"])?;
    refused(sums.gradient(&Wrt::new(["x"]).of(["x"])), &["`x` is not an output"])?;
    refused(sums.gradient(&Wrt::new(["x"]).save(["rows"])), &["is named `rows`"])?;
    let backward = sums.gradient(&Wrt::new(["x"]))?.backward_kernel().clone();
    refused(backward.gradient(&Wrt::new(["grad_out"])), &["no second derivatives"])?;

    let counts = kernel(|x, out| write(sum(read(x).gt(0.0).cast::<f32>(), N), out)).erased();
    refused(counts.gradient(&Wrt::new(["x"])), &["the gradient of `x` would be zero"])?;

    let in_order = Constraints::new().deterministic(true);
    let repeats = kernel(|x, out| write(read(x.view((M,), (index(M) / 2, 0))), out)).erased();
    let backward = repeats.gradient(&Wrt::new(["x"]))?.with(in_order.clone());
    refused(backward.backward_kernel().compile(Target::Sm80), &["`deterministic` cannot be met", "more than once"])?;
    let adds = kernel(|x, out| atomic_add(read(x), out.view((M, N), (M,)))).with(in_order);
    refused(adds.compile(Target::Sm80), &["`deterministic` cannot be met", "order of workgroups"])
}
