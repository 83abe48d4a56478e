//! Quantised products, experts, paged and latent attention, and the delta rule, against float64.

use super::library::Check;
use crate::{Case, Outcome, cases, ensure, refused};
use wave::Device;
use wave_harness::host::{HostTensor, Tensors};
use wave_harness::oracle;
use wave_harness::shapes::Shapes;

const EXPERTS: &str = "moe T=37 C=72 I=40 E=5 TOP=2";
const PREFILL: &str = "paged_prefill TQ=150 S=3 H=4 HKV=2 D=64 P=45 PAGE=16 MAX=14";
const LATENT: &str = "mla_decode S=3 H=5 D=96 DV=64 P=45 PAGE=16 MAX=14";
const DELTA: &str = "gated_delta_rule B=2 T=150 H=2 D=32 DV=48";

pub fn all() -> Vec<Case> {
    let lines = [
        "int4_gemm M=5 N=77 K=384 G=3",
        "int4_gemm M=70 N=136 K=512 G=16 dtype=bf16 zeros=u8",
        "int4_gemm M=1 N=40 K=2048 G=16 dtype=bf16 split.K=2",
        "int4_gemm M=9 N=13 K=75 G=5 zeros=u8",
        "int4_gemm M=9 N=70 K=96 G=1 dtype=f32",
        "mxfp4_gemm M=5 N=77 K=544 dtype=bf16",
        "mxfp4_gemm M=70 N=136 K=256",
        "mxfp4_gemm M=9 N=13 K=75 dtype=bf16",
        "block_fp8_gemm M=70 N=136 K=400 dtype=fp8",
        "block_fp8_gemm M=3 N=257 K=131 out_dtype=f32",
        EXPERTS,
        "moe T=150 C=128 I=64 E=3 TOP=2 dtype=bf16",
        "moe T=150 C=128 I=64 E=3 TOP=2 work_queue=true",
        "block_fp8_gemm M=130 N=128 K=640 dtype=fp8 evict_first=true",
        "moe T=1 C=33 I=7 E=9 TOP=3 dtype=f32",
        "mxfp4_moe T=20 C=96 I2=128 E=3 TOP=2 dtype=bf16",
        "gated_delta_rule B=1 T=130 H=1 D=128 DV=128 dtype=bf16 initial=f32",
        "gated_delta_rule B=1 T=1 H=3 D=20 DV=9 initial=f32 scale=2",
    ];
    let mut all: Vec<_> = lines.into_iter().map(|line| Check::new(line).case()).collect();
    let paged = [
        PREFILL.to_owned(),
        format!("{PREFILL} window=40 softcap=5 dtype=bf16"),
        format!("{PREFILL} cache_dtype=fp8 k_scale=0.5 v_scale=3"),
        LATENT.to_owned(),
        format!("{LATENT} cache_dtype=fp8 k_scale=0.5"),
        "mla_decode S=3 H=64 D=576 DV=512 P=12 PAGE=64 MAX=4 dtype=bf16".to_owned(),
        "mla_decode S=3 H=2 D=64 DV=64 P=99 PAGE=7 MAX=32".to_owned(),
        "paged_attention S=3 H=4 HKV=2 D=64 P=45 PAGE=16 MAX=14 cache_dtype=fp8 k_scale=0.5 v_scale=3".to_owned(),
    ];
    all.extend(paged.map(|line| Check::new(line).edit(uneven_sequences).case()));
    all.push(Check::new(EXPERTS).edit(|it| replace(it, "experts", [3.0])).named("all_on_one_expert"));
    all.push(Check::new(EXPERTS).edit(some_go_nowhere).named("some_go_nowhere"));
    all.push(Check::new(format!("{DELTA} dtype=f32")).edit(keys_alike).named("keys_alike"));
    all.push(Check::new(DELTA).edit(|it| replace(it, "g", [-0.1, 0.0, f64::NEG_INFINITY, -0.2, -0.01])).named("reset"));
    all.extend(cases![the_last_state, a_nan_scale, wrong_inputs_are_refused]);
    all
}

/// Fills an input with these values, again and again.
fn replace(inputs: &mut Tensors, name: &str, values: impl IntoIterator<Item = f64>) -> Outcome {
    let new = HostTensor::from_values(inputs[name].dtype, &inputs[name].shape, values)?;
    inputs.insert(name.into(), new);
    Ok(())
}

/// With queries, the second sequence has more of them than keys, and the third has one.
fn uneven_sequences(inputs: &mut Tensors) -> Outcome {
    if inputs.contains_key("cu_seqlens_q") {
        replace(inputs, "cu_seqlens_q", [0.0, 140.0, 149.0, 150.0])?;
    }
    replace(inputs, "seq_lens", [211.0, 5.0, 64.0])
}

/// Experts 1 and 2 get no token, and every third token goes nowhere, with a share that is no number.
fn some_go_nowhere(inputs: &mut Tensors) -> Outcome {
    replace(inputs, "experts", [0.0, 4.0, -1.0, -1.0, 3.0, -1.0])?;
    replace(inputs, "shares", [0.5, 0.25, f64::NAN, f64::NAN, 1.5, f64::INFINITY])
}

/// With one key for all tokens and nothing forgotten, the powers of a chunk's matrix reach 10¹⁷.
fn keys_alike(inputs: &mut Tensors) -> Outcome {
    replace(inputs, "k", [32f64.sqrt().recip()])?;
    replace(inputs, "q", [0.25])?;
    replace(inputs, "beta", [1.0])?;
    replace(inputs, "g", [0.0])
}

fn the_last_state(device: &Device) -> Outcome {
    let check = Check::new(format!("{DELTA} initial=f32"));
    let (inputs, state) = (Shapes::of(&check.recipe(device.target())?)?.random()?, &check.run(device)?["state"]);
    for (b, h, d) in (0..2 * 2 * 32).map(|row| (row / 64, row / 32 % 2, row % 32)) {
        let unit = (0..32).map(|other| f64::from(other == d)).collect();
        let error = oracle::error(&state.values(&[b, h, d]), &oracle::probed_state(&inputs, [b, 150, h], unit));
        ensure!(error < 3e-3, "row {:?} of the state is off by {error:.1e}", [b, h, d]);
    }
    Ok(())
}

fn a_nan_scale(device: &Device) -> Outcome {
    let check = Check::new("mxfp4_gemm M=1 N=3 K=64 dtype=bf16");
    let check = check.edit(|it| replace(it, "scales", [127.0, 127.0, 120.0, 255.0, 0.0, 127.0]));
    let c = check.launch(device, None)?.1["c"].values(&[]);
    ensure!(c[0].is_finite() && c[1].is_nan() && c[2].is_finite(), "c is {c:?}");
    Ok(())
}

fn wrong_inputs_are_refused(device: &Device) -> Outcome {
    let failure = |check: Check| check.run(device).map_err(|why| wave::Error::new(why.message().unwrap_or_default()));
    refused(failure(Check::new("int4_gemm M=2 N=8 K=256 G=3")), &["`K`", "`G`"])?;
    refused(failure(Check::new("int4_gemm M=2 N=8 K=256 G=2 Bytes=127")), &["`Bytes`", "128"])?;
    refused(failure(Check::new("mxfp4_gemm M=2 N=8 K=256 G=4")), &["`G`", "8"])?;
    refused(failure(Check::new("block_fp8_gemm M=2 N=129 K=128 NB=1")), &["`NB`", "2"])?;
    if !device.is_gpu() {
        let beyond = Check::new(EXPERTS).edit(|it| replace(it, "experts", [0.0, 1.0, 2.0, 5.0]));
        refused(failure(beyond), &["`experts[1, 1]` is 5", "5 experts"])?;
        let beyond = Check::new(LATENT).edit(|it| replace(it, "block_table", [45.0]));
        refused(failure(beyond), &["`block_table[0, 0]` is 45"])?;
    }
    Ok(())
}
