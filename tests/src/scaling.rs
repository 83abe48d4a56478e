//! `suite scaling`: how the processor time to compile and to emulate grows when the work grows tenfold.

use crate::Outcome;
use std::process::ExitCode;
use wave::prelude::*;
use wave::{Emulation, Target};

dims!(M, N, K);

const RUNS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Work {
    Arithmetic,
    Reductions,
    Products,
}

/// A producer would keep shared memory for each loop throughout, and fifty of those do not fit.
#[wave(workgroup(M = 64, N = 32), tiling(K = 32), waves_per_workgroup = 4, producer = false)]
fn repeated(
    #[config] work: Work,
    #[config] count: i32,
    a: &Memory<(M, K), f16>,
    b: &Memory<(N, K), f16>,
    c: &mut Memory<(M, N), f32>,
) {
    let mut x = read(c);
    for i in 0..count {
        let shifted = a.view((M, K), (index(M) + i, K));
        x = match work {
            Work::Arithmetic => abs(x * x - f64::from(i)),
            Work::Reductions => x + max(read(shifted), K).cast::<f32>(),
            Work::Products => mma(read(shifted), read(b), x),
        };
    }
    write(x, c);
}

unsafe extern "C" {
    /// The microseconds that the process has run, which other programs on the machine hardly change.
    safe fn clock() -> std::ffi::c_long;
}

/// Prints the least time of a few runs at `size` and at ten times that, and says whether their ratio is within `bound`.
fn row(name: String, size: usize, bound: f64, run: impl Fn(usize) -> Outcome) -> Outcome<bool> {
    let mut times = [f64::INFINITY; 2];
    // The small size is timed ten times in a row. Alone, it could fit in a quiet moment that the large one cannot.
    for (i, (size, count)) in [(size, 10), (10 * size, 1)].into_iter().enumerate().cycle().take(2 * RUNS) {
        let start = clock();
        (0..count).try_for_each(|_| run(size))?;
        times[i] = times[i].min((clock() - start) as f64 / 1e3 / f64::from(count));
    }
    let ([small, large], ratio) = (times, times[1] / times[0]);
    println!(
        "{name:32} {size:5} {small:7.0} ms {large:7.0} ms {ratio:5.1}×{}",
        if ratio > bound { "  too steep" } else { "" }
    );
    Ok(ratio <= bound)
}

fn measure() -> Outcome<bool> {
    println!("{:32} {:>5} {:>10} {:>10} {:>6}", "", "size", "time", "ten times", "ratio");
    let mut within = true;
    for target in [Target::Gfx942, Target::Sm90a] {
        for (work, size) in [(Work::Arithmetic, 50), (Work::Reductions, 5), (Work::Products, 5)] {
            let compile = |count| Ok(repeated(work, count as i32).compile(target).map(drop)?);
            within &= row(format!("compile {work:?} for {target}"), size, 15.0, compile)?;
        }
    }
    for check in [false, true] {
        let (device, kernel) = (Device::emulator(Emulation::default().check(check)), repeated(Work::Products, 1));
        let emulate = |workgroups: usize| {
            let (a, b) = (Tensor::zeros(&device, &[64 * workgroups, 256])?, Tensor::zeros(&device, &[32, 256])?);
            Ok(kernel.launch(&device, (&a, &b, &mut Tensor::zeros(&device, &[64 * workgroups, 32])?))?)
        };
        within &= row(format!("emulate workgroups, check={check}"), 200, 12.0, emulate)?;
    }
    Ok(within)
}

pub fn main() -> ExitCode {
    let within = measure().inspect_err(|failure| eprintln!("error: {}", failure.message().unwrap_or_default()));
    if within.is_ok_and(|within| within) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
