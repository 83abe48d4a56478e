//! A gradient as a program uses it: typed, constrained, tuned, bundled, or written by hand.

use super::Problem;
use crate::{Case, Outcome, cases, ensure, refused};
use wave::args::{In, Out};
use wave::prelude::*;
use wave::{AnyGradient, AnyKernel, Bundle, Search, Wrt};
use wave_kernels::attention::{Causal, D, DV, M, N, Options};

const LENGTHS: &str = "B=1 H=2 HKV=1 M=150 N=140 D=32 DV=32";

dims!(C);

pub fn all() -> Vec<Case> {
    let compiled = cases![constrained, huge_biases].into_iter().map(Case::compiled_only);
    let precompiled = cases![bundled, tuned].into_iter().map(Case::precompiled);
    cases![typed, by_hand].into_iter().chain(compiled).chain(precompiled).collect()
}

#[wave]
fn cube(x: &Memory<(C,), f64>, out: &mut Memory<(C,), f64>) {
    write(read(x) * read(x) * read(x), out);
}

fn typed(device: &Device) -> Outcome {
    let gradient = cube().gradient::<(In<f64>, Out<f64>)>(&Wrt::new(["x"]))?;
    let [x, mut out, grad_out, mut grad_x] =
        [[1.0, 2.0], [0.0; 2], [1.0, 10.0], [f64::NAN; 2]].map(|x| Tensor::from_slice(device, &[2], &x).unwrap());
    let saved = gradient.forward(device, (&x, &mut out))?;
    gradient.backward(device, (&x, &mut out), &saved, (&grad_out, &mut grad_x))?;
    ensure!(out.to_vec()? == [1.0, 8.0] && grad_x.to_vec()? == [3.0, 120.0], "{:?}", grad_x.to_vec());
    refused(cube().gradient::<(Out<f64>,)>(&Wrt::new(["x"])), &["grad_out: In<f64>, grad_x: Out<f64>"])?;
    refused(gradient.erased().forward(device, &[(&x).into()]), &["takes 2 arguments", "x, out"])
}

fn by_hand(device: &Device) -> Outcome {
    #[wave]
    fn backward(
        grad_x: &mut Memory<(C,), f64>,
        out: &Memory<(C,), f64>,
        x: &Memory<(C,), f64>,
        grad_out: &Memory<(C,), f64>,
    ) {
        write(read(grad_out) * 3.0 * read(out) / read(x), grad_x);
    }
    #[wave]
    fn misnamed(dy: &Memory<(C,), f64>, grad_x: &mut Memory<(C,), f64>) {
        write(read(dy), grad_x);
    }
    #[wave]
    fn narrow(grad_out: &Memory<(C,), f32>, grad_x: &mut Memory<(C,), f64>) {
        write(read(grad_out).cast(), grad_x);
    }
    let kernel = cube().erased();
    Problem::random(&kernel, "C=9")?.check(device, &kernel, &AnyGradient::from_kernels(cube(), backward())?)?;
    refused(AnyGradient::from_kernels(cube(), misnamed()), &["`dy`", "`grad_`"])?;
    refused(AnyGradient::from_kernels(cube(), narrow()), &["`grad_out`", "In<f64>", "In<f32>"])
}

fn attention() -> Outcome<(AnyKernel, AnyGradient, Problem)> {
    let sizes = Constraints::new().size(D, 32).size(DV, 32);
    let kernel = wave_kernels::attention::<f16>(Options::default().causal(Causal::TopLeft)).with(sizes).erased();
    let problem = Problem::random(&kernel, LENGTHS)?.with("scale", [0.2])?;
    Ok((kernel.clone(), kernel.gradient(&Wrt::new(["q", "k", "v"]))?, problem))
}

/// Checks that `other` gives what `usual` gives on the reference device, but for rounding.
fn agrees(device: &Device, problem: &Problem, usual: &AnyGradient, other: &AnyGradient) -> Outcome {
    let expected = problem.gradients(&Device::reference(), usual)?;
    for (name, actual) in problem.gradients(device, other)? {
        let pairs = actual.values(&[]).into_iter().zip(expected[&name].values(&[]));
        ensure!(
            pairs.clone().all(|(a, b)| (a - b).abs() <= 4e-3 * b.abs().max(1.0)),
            "the gradient of `{name}` differs"
        );
    }
    Ok(())
}

fn constrained(device: &Device) -> Outcome {
    let (_, gradient, problem) = attention()?;
    let tiled = gradient.with(Constraints::new().workgroup(N, 64).tiling(M, 32).deterministic(true));
    let tiles = tiled.backward_kernel().compile(device.target())?.report().tiles.clone();
    ensure!(tiles.contains(&("M".into(), 32)) && tiles.contains(&("N".into(), 64)), "the tiles are {tiles:?}");
    agrees(device, &problem, &gradient, &tiled)?;
    let unsuited = gradient.with(Constraints::new().tiling(wave_kernels::attention::B, 2));
    refused(unsuited.backward_kernel().compile(device.target()), &["`tiling(B = 2)` suits no part"])
}

fn bundled(device: &Device) -> Outcome {
    let (kernel, mut bundle) = (wave_kernels::rms_norm::<f16>().erased(), Bundle::new());
    let gradient = kernel.gradient(&Wrt::new(["x", "weight"]))?;
    bundle.add_gradient("norm", &gradient, &[device.target()])?;
    // SAFETY: the compiler has just made it.
    let bundle = unsafe { Bundle::from_bytes(&bundle.to_bytes()) }?;
    let names: Vec<_> = bundle.names().collect();
    ensure!(names == ["norm_backward", "norm_backward_deterministic", "norm_forward"], "it has {names:?}");
    let problem = Problem::random(&kernel, "R=9 C=77")?.with("epsilon", [1e-5])?;
    agrees(device, &problem, &gradient, &bundle.gradient("norm")?)
}

fn tuned(device: &Device) -> Outcome {
    let (kernel, gradient, problem) = attention()?;
    let problem = ["q", "k", "v"].into_iter().fold(problem, |mut problem, name| {
        problem.0.insert(format!("grad_{name}"), problem.0[name].clone());
        problem
    });
    let parameters = kernel.parameters()?;
    let (mut tensors, mut gradients) =
        (problem.upload(device, &parameters)?, problem.upload(device, gradient.gradients())?);
    let (arguments, gradients) =
        (problem.arguments(&parameters, &mut tensors), problem.arguments(gradient.gradients(), &mut gradients));
    let saved = gradient.forward(device, &arguments)?;
    let search = Search::new([Constraints::new().tiling(M, 16)]);
    let tuning = gradient.backward_kernel().tune(
        device,
        &search,
        &gradient.backward_arguments(&arguments, &saved, &gradients)?,
    )?;
    let is_judged = |trial: &wave::Trial| !matches!(trial.verdict, wave::Verdict::Skipped(_));
    ensure!(tuning.trials.len() == 2 && tuning.trials.iter().all(is_judged), "{tuning}");
    Ok(())
}

/// A row whose every bias is the least float has equal weights, though its log-sum-exp cannot show their sum.
fn huge_biases(device: &Device) -> Outcome {
    let kernel = wave_kernels::attention_with_bias::<f16, f32>(Options::default()).erased();
    let problem = Problem::random(&kernel, "B=1 H=1 HKV=1 M=1 N=64 D=16 DV=16")?.with("scale", [0.25])?;
    let problem = problem.with("bias", [f32::MIN])?.with("grad_out", [1.0])?;
    let found = problem.gradients(device, &kernel.gradient(&Wrt::new(["v"]).of(["out"]))?)?["v"].values(&[]);
    ensure!(found.iter().all(|x| *x == 1.0 / 64.0), "the gradient of `v` starts with {}", found[0]);
    Ok(())
}
