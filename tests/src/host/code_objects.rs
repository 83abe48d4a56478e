//! The library's code objects, as LLVM's tools see them.

use super::{llvm, output_of};
use crate::device::Check;
use crate::{Outcome, ensure, manual};
use libtest_mimic::{Failed, Trial};
use std::process::Command;
use tempfile::NamedTempFile;
use wave::{DType, Device, Emulation, Target};

/// The rest of the library, with the settings that need the most registers.
const LIBRARY: [&str; 18] = [
    "attention B=2 H=32 HKV=8 M=8192 N=8192 D=128 DV=128 causal=top_left backward=q,k,v",
    "layer_norm C=4096 backward=x,weight,bias",
    "attention D=128 DV=128 causal=top_left window=1024",
    "attention D=128 DV=128 dtype=bf16 bias=f32 causal=top_left window=100 softcap=30",
    "attention D=256 DV=256 softcap=30",
    "fp8_attention D=128 DV=128 dtype=fp8",
    "alibi_attention D=128 DV=128",
    "document_attention D=128 DV=128 causal=top_left",
    "varlen_attention D=256 DV=256",
    "paged_attention D=128 DV=128 H=32 HKV=8 PAGE=16",
    "paged_attention D=128 DV=128 window=1000 softcap=30",
    "batched_gemm M=4001 N=4001 K=4001",
    "softmax",
    "rms_norm C=577",
    "layer_norm C=16384",
    "rotary D=72",
    "swiglu",
    "top_k C=256 K=8",
];

/// Kernels with the instructions that only gfx950 has for them.
const GFX950: [(&str, &[&str]); 4] = [
    ("attention B=1 H=1 M=256 N=128 D=128 DV=128 dtype=bf16", &["ds_read_b64_tr_b16", "v_cvt_pk_bf16_f32"]),
    ("attention B=1 H=1 M=128 N=128 D=64 DV=64 mma=F32_16x16x32_F16", &["ds_read_b64_tr_b16", "v_cvt_pk_f16_f32"]),
    ("fp8_attention B=1 H=1 M=128 N=128 D=128 DV=128 dtype=fp8", &["ds_read_b64_tr_b8", "v_cvt_pk_fp8_f32"]),
    ("gemm M=64 N=64 K=128 dtype=fp8 mma=F32_16x16x32_F16", &["v_cvt_scalef32_pk_f16_fp8"]),
];

pub fn all() -> Vec<Trial> {
    const GEMM: &str = "gemm M=4096 N=4096 K=4096";
    const VANILLA: &str = "vanilla_attention B=192 M=1024 K2=1024";
    let cases = [
        (GEMM.to_owned(), "v_mfma_f32_"),
        ("gemm".to_owned(), "v_mfma_f32_"),
        (format!("{GEMM} mma=F32_16x16x16_F16"), "v_mfma_f32_16x16x16_f16"),
        (format!("{GEMM} mma=F32_32x32x8_F16"), "v_mfma_f32_32x32x8_f16"),
        (format!("{GEMM} dtype=fp8"), "_fp8_fp8"),
        (format!("{VANILLA} N=64 K1=64"), "v_mfma_f32_32x32x8_f16"),
        (format!("{VANILLA} N=128 K1=128"), "v_mfma_f32_32x32x8_f16"),
        (format!("{VANILLA} N=64 K1=64 mma=F32_16x16x16_F16"), "v_mfma_f32_16x16x16_f16"),
        (format!("{VANILLA} N=64 K1=64 dtype=fp8 mma=F32_16x16x32_F8"), "v_mfma_f32_16x16x32_fp8_fp8"),
        (format!("{VANILLA} N=64 K1=64 dtype=fp8 mma=F32_32x32x16_F8"), "v_mfma_f32_32x32x16_fp8_fp8"),
        ("attention D=64 DV=64".to_owned(), "v_mfma_f32_"),
        ("attention D=128 DV=128 causal=top_left".to_owned(), "v_mfma_f32_"),
    ];
    let trial = |(line, instruction): (String, &'static str)| {
        Trial::test(format!("code_object::{}", line.replace(' ', ",")), move || inspect(&line, instruction))
            .with_ignored_flag(!llvm("llvm-objdump").exists())
    };
    let whole = |line: &'static str| {
        Trial::test(format!("code_object::no_spills::{}", line.replace(' ', ",")), move || {
            spills_nothing(&compiled(line)?)
        })
        .with_ignored_flag(!llvm("llvm-readelf").exists())
    };
    let cell = |(target, dtype): (Target, DType)| {
        Trial::test(format!("code_object::mma::{target}::{dtype}"), move || as_documented(target, dtype))
            .with_ignored_flag(!llvm("llvm-objdump").exists())
    };
    // The library's `gemm` takes no unsigned type.
    let numbers = DType::ALL.iter().filter(|dtype| **dtype != DType::Bool && !dtype.is_unsigned());
    let cells = Target::ALL.iter().flat_map(|&target| numbers.clone().map(move |&dtype| (target, dtype)));
    let stores = Trial::test("code_object::stores_have_no_scalar_offset", stores_have_no_scalar_offset)
        .with_ignored_flag(!llvm("llvm-objdump").exists());
    let own = |(line, instructions): (&'static str, &'static [&'static str])| {
        Trial::test(format!("code_object::gfx950::{}", line.replace(' ', ",")), move || on_gfx950(line, instructions))
    };
    let trials = cases.into_iter().map(trial).chain(LIBRARY.map(whole)).chain(cells.map(cell));
    trials.chain([stores]).chain(GFX950.map(own)).collect()
}

/// The kernel has these instructions, gives the right result, and meets no bank conflict.
fn on_gfx950(line: &str, instructions: &[&str]) -> Outcome {
    let compiled = Check::new(line).recipe(Target::Gfx950)?.ahead_of_time()?.compile(Target::Gfx950)?;
    let listing = wave_emulator::CodeObject::load(compiled.code())?.disassemble();
    for wanted in instructions {
        ensure!(listing.iter().any(|instruction| instruction.mnemonic == *wanted), "the code has no {wanted}");
    }
    let device = Device::emulator_for(Target::Gfx950, Emulation::default().check(true).counters(true))?;
    Check::new(line).run(&device)?;
    let conflicts: u64 = device.take_counters().iter().map(|counters| counters.lds_bank_conflicts).sum();
    ensure!(conflicts == 0, "it has {conflicts} bank conflicts");
    Ok(())
}

fn compiled(line: &str) -> Result<NamedTempFile, Failed> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, Check::new(line).recipe(Target::Gfx942)?.ahead_of_time()?.compile(Target::Gfx942)?.code())?;
    Ok(file)
}

fn disassembly(file: &NamedTempFile) -> Outcome<String> {
    output_of(Command::new(llvm("llvm-objdump")).arg("--disassemble").arg(file.path()))
}

/// The code uses `instruction` and 128-bit reads of LDS, needs no symbol, and spills nothing.
fn inspect(line: &str, instruction: &str) -> Outcome {
    let file = compiled(line)?;
    let code = disassembly(&file)?;
    for wanted in [instruction, "ds_read_b128"] {
        ensure!(code.contains(wanted), "the code has no {wanted}");
    }
    let undefined = output_of(Command::new(llvm("llvm-nm")).args(["--dynamic", "--undefined-only"]).arg(file.path()))?;
    ensure!(undefined.is_empty(), "undefined symbols: {undefined}");
    spills_nothing(&file)
}

fn spills_nothing(file: &NamedTempFile) -> Outcome {
    let notes = output_of(Command::new(llvm("llvm-readelf")).arg("--notes").arg(file.path()))?;
    for key in [".vgpr_spill_count:", ".sgpr_spill_count:", ".private_segment_fixed_size:"] {
        let values: Vec<_> = notes.lines().filter_map(|line| Some(line.split_once(key)?.1.trim())).collect();
        ensure!(!values.is_empty() && values.iter().all(|value| *value == "0"), "{key} {values:?}");
    }
    Ok(())
}

/// LLVM does not wait for such a store to read its data, and the emulator's checker, like the manual, allows that.
fn stores_have_no_scalar_offset() -> Outcome {
    let code = disassembly(&compiled("gemm M=4096 N=4096 K=4096")?)?;
    let stores: Vec<_> = code.lines().filter(|line| line.contains("buffer_store")).collect();
    ensure!(!stores.is_empty() && stores.iter().all(|store| store.contains("], 0 offen")), "{stores:#?}");
    Ok(())
}

/// A product of `dtype` uses the instruction that the docs name, or none if they call it emulated.
fn as_documented(target: Target, dtype: DType) -> Outcome {
    let kernel = Check::new(format!("gemm dtype={dtype} M=64 N=64 K=128")).recipe(target)?.ahead_of_time()?;
    let file = NamedTempFile::new()?;
    std::fs::write(&file, kernel.compile(target)?.code())?;
    let code = match target {
        _ if target.name().starts_with("gfx") => disassembly(&file)?,
        _ => std::fs::read_to_string(&file)?,
    };
    let first = code.lines().find(|line| ["v_mfma", "mma.sync", "wgmma.mma"].iter().any(|name| line.contains(name)));
    let cell = |dtype: &str| manual::cell("Matrix products", dtype, target.name());
    let stated = cell(dtype.name())?;
    let agrees = match stated.strip_prefix("as ").map_or(Ok(stated), cell)? {
        "emulated" => first.is_none(),
        parts => first.is_some_and(|line| parts.split(' ').all(|part| line.contains(part.trim_matches('`')))),
    };
    ensure!(agrees, "the docs say {stated}, and the code has {first:?}");
    Ok(())
}
