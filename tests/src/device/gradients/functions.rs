//! The rule of each element-by-element function.

use super::Problem;
use crate::{Case, Outcome, ensure};
use wave::Wrt;
use wave::prelude::*;

dims!(N);

type Tile<T = f64> = Register<(N,), T>;

#[wave]
fn apply<T: Float>(
    #[config] function: impl Fn(Tile<T>, Tile<T>) -> Tile<T>,
    x: &Memory<(N,), T>,
    y: &Memory<(N,), T>,
    out: &mut Memory<(N,), T>,
) {
    write(function(read(x), read(y)), out);
}

pub fn all() -> Vec<Case> {
    fn positive(x: Tile) -> Tile {
        x * x + 0.5
    }
    type Function = fn(Tile, Tile) -> Tile;
    let functions: [(&str, Function); 12] = [
        ("arithmetic", |x, y| (x + y) * (x - y) / positive(y) + -x),
        ("extremes", |x, y| maximum(x, y) * minimum(x, y * 0.5) + maximum(x, x)),
        ("abs_and_select", |x, y| select(x.lt(y), abs(x), y * x)),
        ("reciprocal", |x, y| reciprocal(positive(x)) + fast_div(x, positive(y))),
        ("roots", |x, y| sqrt(positive(x)) * rsqrt(positive(y))),
        ("exponentials", |x, y| exp(x) * exp2(y)),
        ("logarithms", |x, y| log(positive(x)) * log2(positive(y))),
        ("fast_logarithms", |x, y| fast_log(positive(x)) * fast_log2(positive(y))),
        ("tanh", |x, y| tanh(x) * fast_tanh(y)),
        ("erf", |x, y| erf(x) * y),
        ("sin_and_cos", |x, y| sin(x) * cos(y)),
        ("sigmoids", |x, y| reciprocal(1.0 + exp(-x)) + x / (exp2(y) + 3.0)),
    ];
    let case = |(name, function): (&str, Function)| {
        Case::new(format!("functions::{name}"), move |device| {
            let kernel = apply(function).erased();
            Problem::random(&kernel, "N=11")?.check(device, &kernel, &kernel.gradient(&Wrt::new(["x", "y"]))?)
        })
    };
    functions.into_iter().map(case).chain(crate::cases![stated_gradients, no_nan_from_a_safe_function]).collect()
}

/// The gradient of `x` at `points`, where `y` and the output's gradient are 2 and 1.
fn slopes(device: &Device, function: fn(Tile<f32>, Tile<f32>) -> Tile<f32>, points: &[f32]) -> Outcome<Vec<f64>> {
    let kernel = apply(function).erased();
    let problem = Problem::random(&kernel, &format!("N={}", points.len()))?.with("x", points.to_vec())?;
    let problem = problem.with("y", [2.0])?.with("grad_out", [1.0])?;
    Ok(problem.gradients(device, &kernel.gradient(&Wrt::new(["x"]))?)?["x"].values(&[]))
}

fn stated_gradients(device: &Device) -> Outcome {
    type Function = fn(Tile<f32>, Tile<f32>) -> Tile<f32>;
    let cases: [(Function, [f64; 3]); 6] = [
        (|x, _| x * stop_gradient(x), [0.0, 1.25, 2.0]),
        (|x, y| with_gradient(round(x), x) * y, [2.0; 3]),
        (|x, y| with_gradient(x * x, x * stop_gradient(x + y)), [2.0, 3.25, 4.0]),
        (|x, _| x - stop_gradient(floor(x)), [1.0; 3]),
        (|x, y| maximum(x, y), [0.0, 0.0, 0.5]),
        (|x, _| abs(x), [0.0, 1.0, 1.0]),
    ];
    for (i, (function, expected)) in cases.into_iter().enumerate() {
        let found = slopes(device, function, &[0.0, 1.25, 2.0])?;
        ensure!(found == expected, "function {i} has the slopes {found:?}");
    }
    Ok(())
}

fn no_nan_from_a_safe_function(device: &Device) -> Outcome {
    let sigmoid = slopes(device, |x, _| 1.0 / (1.0 + exp(-x)), &[-200.0, 0.0, 200.0])?;
    ensure!(sigmoid == [0.0, 0.25, 0.0], "a sigmoid has the slopes {sigmoid:?}");
    let guarded = slopes(device, |x, _| select(x.gt(0.0), sqrt(x), 0.0), &[-1.0, 0.0, 4.0])?;
    ensure!(guarded == [0.0, 0.0, 0.25], "a guarded root has the slopes {guarded:?}");
    Ok(())
}
