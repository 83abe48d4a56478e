//! The library's `sample`, against the distribution that sorting gives in float64.

use super::library::Check;
use super::numbers::{expect, poisoned, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;

pub fn all() -> Vec<Case> {
    let mut all = cases![awkward_rows, bad_settings, by_name];
    for settings @ (temperature, top_k, top_p) in [(1.0, 0, 1.0), (0.7, 0, 0.8), (2.0, 4, 1.0), (1.5, 6, 0.75)] {
        let name = format!("chi_squared::temperature={temperature},top_k={top_k},top_p={top_p}");
        let case = Case::new(name, move |device| follows_its_distribution(device, settings)).compiled_only();
        // Each takes seconds to emulate, and the last uses every part of the kernel.
        all.push(if top_k > 0 && top_p < 1.0 { case } else { case.on_request() });
    }
    all
}

/// The temperature, `top_k` and `top_p`.
type Settings = (f32, i32, f32);

/// The tokens that are likely at all, with their logits. Some share a lane, and some are equal.
const LIKELY: [(usize, f64); 8] =
    [(7, 0.5), (8199, 1.0), (0, 0.0), (8191, 0.25), (8192, 0.5), (8299, 0.5), (300, -0.5), (2000, 0.0)];

/// Each token's chance.
fn chances(logits: &[f64], (temperature, top_k, top_p): Settings) -> Vec<f64> {
    let mut order: Vec<_> = (0..logits.len()).collect();
    order.sort_by(|a, b| logits[*b].total_cmp(&logits[*a]));
    order.truncate(if top_k == 0 { logits.len() } else { top_k as usize });
    let weight = |token: &usize| (logits[*token] / f64::from(temperature)).exp();
    let (budget, mut kept, mut total) =
        (order.iter().map(weight).sum::<f64>() * f64::from(top_p), vec![0.0; logits.len()], 0.0);
    for token in &order {
        if total < budget {
            kept[*token] = weight(token);
            total += kept[*token];
        }
    }
    kept.iter().map(|weight| weight / total).collect()
}

fn follows_its_distribution(device: &Device, settings: Settings) -> Outcome {
    let (rows, columns) = if device.is_gpu() { (100_000, 151_936) } else { (100, 8300) };
    let mut logits = vec![-60.0; columns];
    LIKELY.iter().for_each(|(token, logit)| logits[*token] = *logit);
    let (input, mut tokens) = (tensor::<bf16>(device, &[1, columns], &logits)?, poisoned(device, &[rows])?);
    let (temperature, top_k, top_p) = settings;
    let arguments = (&input.broadcast(&[rows, columns])?, temperature, top_k, top_p, 5, &mut tokens);
    wave_kernels::sample().launch(device, arguments)?;

    let (tokens, chances) = (tokens.to_vec()?, chances(&logits, settings));
    let stray = tokens.iter().find(|token| chances.get(**token as usize).is_none_or(|chance| *chance < 1e-9));
    ensure!(stray.is_none(), "it drew {stray:?}, which is not in the top");
    let term = |token: usize| {
        let (count, expected) =
            (tokens.iter().filter(|it| **it as usize == token).count(), chances[token] * rows as f64);
        if expected > 0.0 { (count as f64 - expected).powi(2) / expected } else { 0.0 }
    };
    // With 8 tokens, χ² passes this once in a thousand seeds.
    let chi_squared: f64 = LIKELY.iter().map(|(token, _)| term(*token)).sum();
    ensure!(chi_squared < 24.3, "χ² is {chi_squared}");
    Ok(())
}

fn awkward_rows(device: &Device) -> Outcome {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let rows =
        [[-infinity; 3], [nan; 3], [nan, -infinity, -3e38], [0.0, infinity, 5.0], [-99.0, 7.0, 7.0], [-0.0, 0.0, 0.0]];
    let (logits, kernel) = (tensor::<f32>(device, &[6, 3], &rows.concat())?, wave_kernels::sample());
    for (temperature, top_k, top_p) in [(0.0, 0, 1.0), (1.0, 1, 1.0), (1e-40, 2, 0.5), (1.0, 0, 1e-30)] {
        let mut tokens = poisoned(device, &[6])?;
        kernel.launch(device, (&logits, temperature, top_k, top_p, 1, &mut tokens))?;
        expect("tokens", &tokens, [0.0, 0.0, 2.0, 1.0, 1.0, 0.0])?;
    }
    // The least fp8 is finite, and what lies past a row's end must still have no weight.
    let (least, mut tokens) = (tensor::<f8E4M3>(device, &[6, 3], &[-448.0; 18])?, poisoned(device, &[6])?);
    wave_kernels::sample().launch(device, (&least, 1.0, 0, 1.0, 1, &mut tokens))?;
    let tokens = tokens.to_vec()?;
    ensure!(tokens.iter().all(|token| (0..3).contains(token)), "it drew {tokens:?} of 3 tokens");
    Ok(())
}

fn bad_settings(device: &Device) -> Outcome {
    let (logits, mut tokens) = (Tensor::<f32>::zeros(device, &[5, 3])?, poisoned(device, &[5])?);
    let kernel = wave_kernels::sample();
    for ((temperature, top_k, top_p), named) in [
        ((-1.0, 0, 1.0), "temperature = -1"),
        ((f32::NAN, 0, 1.0), "temperature = NaN"),
        ((1.0, 4, 1.0), "top_k = 4"),
        ((1.0, 0, 0.0), "top_p = 0"),
        ((1.0, 0, 1.5), "top_p = 1.5"),
    ] {
        refused(kernel.launch(device, (&logits, temperature, top_k, top_p, 1, &mut tokens)), &["assumes", named])?;
    }
    Ok(())
}

/// As the command and Python launch them.
fn by_name(device: &Device) -> Outcome {
    let x = || tensor::<f32>(device, &[1, 3], &[1.0, 3.0, 2.0]).map(Tensor::erased);
    for (line, input, expected) in [("sample top_k=1 seed=9", "logits", &[1.0][..]), ("top_k K=2", "x", &[1.0, 2.0])] {
        let job = Check::new(line).recipe(device.target())?.job(|name| (name == input).then_some(wave::DType::F32))?;
        let inputs = [(input.to_owned(), x()?)].into();
        let mut outputs = job.outputs(device, &inputs)?;
        job.with_arguments(&inputs, &mut outputs, |arguments| job.kernel.launch(device, arguments))?;
        let (_, indices) = outputs.pop().ok_or("there is no output")?;
        expect(line, &indices.typed::<i32>()?, expected.iter().copied())?;
    }
    for setting in ["top_p=0", "top_p=1.1", "temperature=-1", "top_k=-1", "seed=-1"] {
        let recipe = Check::new(format!("sample {setting}")).recipe(device.target())?;
        refused(recipe.ahead_of_time(), &[setting.split('=').next().unwrap_or_default(), "takes"])?;
    }
    Ok(())
}
