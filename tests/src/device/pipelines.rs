//! Hopper's switches, alone and together, on loops of every short length. A target that lacks one ignores it.

use super::library::Check;
use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use crate::{Case, Outcome, ensure};
use std::ops::Range;
use wave::prelude::*;

dims!(M, N, K, P);

/// Five ragged tiles of each, so that resident workgroups take several, and not all as many.
const GEMM: &str = "gemm M=264 N=40 workgroup.M=64 workgroup.N=64 tiling.K=32 waves.M=4 cluster.M=1 split.K=1";
const ATTENTION: &str = "attention B=1 H=1 D=32 M=520 workgroup.M=128 tiling.N=32 waves.M=8 split.N=1";

/// Settings that replace those of [`GEMM`].
const GEMMS: &[&str] = &[
    "producer=false",
    "producer=false stages=1",
    "producer=false stages=4 overlap=false",
    "tma=false",
    "overlap=false",
    "persistent=false",
    "cluster.M=2",
    "cluster.M=4 stages=2",
    "cluster.M=2 stages=1",
    "cluster.M=2 persistent=false",
    "cluster.M=2 producer=false",
    "cluster.N=2 M=72 N=264",
    "cluster.N=4 M=136 N=136 workgroup.M=128 waves.M=8 out_dtype=f16",
    "split.K=2",
    "split.K=8 stages=2",
    "workgroup.M=128 waves.M=8",
    "workgroup.M=128 waves.M=4 stages=2",
    "workgroup.M=192 waves.M=12 M=400",
    "workgroup.N=256 waves.N=2 N=264 M=136 out_dtype=bf16",
    "registers=a",
    "dtype=fp8 K=336 tiling.K=64",
    "dtype=fp8 K=336 tiling.K=64 cluster.M=2 stages=2",
];

/// Settings that replace those of [`ATTENTION`].
const ATTENTIONS: &[&str] = &[
    "producer=false",
    "tma=false",
    "overlap=false",
    "ping_pong=false",
    "persistent=false",
    "cluster.M=2",
    "cluster.M=4 stages=2",
    "split.N=3",
    "workgroup.M=64 waves.M=4 M=200",
    "workgroup.M=192 waves.M=12",
    "registers=q",
    // Only the first product reads the queries' registers, and the second may not take them.
    "registers=q overlap=false N=160",
    "registers=q producer=false N=160",
    "registers=q cluster.M=2 stages=2",
    "dtype=fp8 N=144",
    "causal=top_left M=300 N=300",
    "causal=top_left M=300 N=300 longest_first=false",
    "causal=top_left M=300 N=300 cluster.M=2",
    "causal=top_left M=400 N=400 window=40",
    "causal=top_left M=400 N=400 window=40 work_queue=true",
    "work_queue=true producer=false",
    "work_queue=true split.N=3",
    "causal=top_left M=400 N=400 window=40 workgroup.M=192 waves.M=12 stages=2",
    // The first tiles see no key, so their loops take no step.
    "causal=bottom_right",
    "causal=bottom_right cluster.M=2 stages=2",
    "causal=bottom_right split.N=2 window=70",
];

pub fn all() -> Vec<Case> {
    let mut all = Vec::new();
    let mut add = |base: &str, words: String| {
        let check = Check::new(format!("{base} {words}"));
        let kernel = base.split(' ').next().unwrap_or_default();
        all.push(Case::new(format!("{kernel}::{words}"), move |device| check.run(device).map(drop)).compiled_only());
    };
    // Sums of fp8 take two steps at a time.
    for steps in 0..=5 {
        add(GEMM, format!("dtype=fp8 tiling.K=32 K={} dynamic=K stages=4", 32 * steps));
    }
    for (stages, steps) in (1..=4).flat_map(|stages| (0..=3).map(move |steps| (stages, steps))) {
        add(GEMM, format!("stages={stages} K={} dynamic=K", 32 * steps));
        add(&format!("{ATTENTION} M=264"), format!("stages={stages} N={} dynamic=N", 32 * steps));
    }
    GEMMS.iter().for_each(|words| add(&format!("{GEMM} K=168"), (*words).into()));
    ATTENTIONS.iter().for_each(|words| add(&format!("{ATTENTION} N=136"), (*words).into()));
    for words in ["stages=2", "producer=false", "tma=false ping_pong=false"] {
        all.push(Case::new(format!("resident_inputs::{words}"), move |device| resident_inputs(device, words)));
    }
    let batch =
        |batch: u64| Case::new(format!("sweep::{batch}"), move |device| sweep(device, 200 * batch..200 * (batch + 1)));
    all.extend((0..4).map(|number| batch(number).compiled_only().on_request()));
    all
}

/// Two chained products in a loop that loads nothing, so that groups take turns whether or not there is a producer.
fn resident_inputs(device: &Device, words: &str) -> Outcome {
    #[wave(workgroup(M = 128), waves(M = 8))]
    fn repeat(
        q: &Memory<(M, K), f16>,
        k: &Memory<(N, K), f16>,
        v: &Memory<(P, N), f16>,
        steps: i32,
        out: &mut Memory<(M, P), f32>,
    ) {
        let mut acc = Register::<(M, P), f32>::zeros();
        for step in range(0, steps) {
            let scores = mma(read(q), read(k), step.cast::<f32>().broadcast((M, N)));
            acc = mma(scores.cast::<f16>(), read(v), acc);
        }
        write(acc, out);
    }
    let (m, side) = (300, 32);
    let (q, k, v) = (small(m * side, 1), small(side * side, 2), small(side * side, 3));
    let inputs = (tensor(device, &[m, side], &q)?, tensor(device, &[side; 2], &k)?, tensor(device, &[side; 2], &v)?);
    let mut out = poisoned(device, &[m, side])?;
    let kernel = repeat().with(constraints(&format!("size.N={side} size.K={side} size.P={side} {words}"))?);
    kernel.launch(device, (&inputs.0, &inputs.1, &inputs.2, 3, &mut out))?;
    let scores: Vec<f64> =
        cells(m, side).map(|(i, j)| (0..side).map(|l| q[i * side + l] * k[j * side + l]).sum()).collect();
    let term = |i: usize, j: usize, l: usize| (3.0 * scores[i * side + l] + (0.0 + 1.0 + 2.0)) * v[j * side + l];
    expect("out", &out, cells(m, side).map(|(i, j)| (0..side).map(|l| term(i, j, l)).sum()))
}

/// Each mixture is right, or refused with advice. Few are refused.
fn sweep(device: &Device, seeds: Range<u64>) -> Outcome {
    let failure =
        |line: String| Some(format!("{line}: {}", Check::new(&line).run(device).err()?.message().unwrap_or_default()));
    let failures = seeds.clone().map(mixture).filter_map(failure);
    let (refusals, faults): (Vec<_>, Vec<_>) =
        failures.partition(|text| text.contains("help:") && !text.contains("fault in wave"));
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    ensure!(refusals.len() <= seeds.count() / 10, "too many are refused:\n{}", refusals.join("\n"));
    Ok(())
}

/// A kernel with a random choice for each of its sizes and switches.
fn mixture(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pick = |choices: &str| random.choice(choices.split('|').collect::<Vec<_>>()).unwrap_or_default().to_owned();
    let own: &[&str] = match seed % 2 {
        0 => &[
            GEMM,
            "K=0|K=32|K=64|K=80|K=96|K=176|K=320",
            "N=8|N=40|N=44|N=136|N=264",
            "workgroup.N=32|workgroup.N=64|workgroup.N=96|workgroup.N=128|workgroup.N=128 waves.N=2",
            "|tiling.K=64",
            "||cluster.N=2|cluster.N=4",
            "|||split.K=3",
            "|||registers=a",
            "|out_dtype=f16",
            "|dynamic=M,N,K",
        ],
        _ => &[
            ATTENTION,
            "N=0|N=16|N=32|N=64|N=80|N=96|N=208|N=300",
            "|D=64|D=64 DV=32",
            "|H=2 HKV=1|B=2",
            "|tiling.N=64",
            "|causal=top_left|causal=bottom_right|causal=top_left window=40|causal=bottom_right window=100",
            "|||split.N=3",
            "||registers=q",
            "|dynamic=M,N",
        ],
    };
    let shared = [
        "M=1|M=64|M=136|M=264|M=400",
        "workgroup.M=64 waves.M=4|workgroup.M=128 waves.M=4|workgroup.M=128 waves.M=8|workgroup.M=192 waves.M=12",
        "|||cluster.M=2|cluster.M=4",
        "|stages=1|stages=2|stages=3|stages=4",
        "|||dtype=bf16|dtype=fp8",
        "||||producer=false|tma=false",
        "|||overlap=false",
        "|||ping_pong=false",
        "persistent=true|persistent=true|persistent=false",
        "||longest_first=false",
        "||work_queue=true",
    ];
    own.iter().chain(&shared).map(|choices| pick(choices)).collect::<Vec<_>>().join(" ")
}
