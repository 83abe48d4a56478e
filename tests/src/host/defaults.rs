//! What the compiler chooses by itself always compiles, and the advice of an error has been tried.

use crate::device::{Check, one_instruction_does_neighbours};
use crate::{Outcome, ensure};
use libtest_mimic::Trial;
use wave::prelude::*;
use wave::{AnyKernel, Target};

/// Constraints that need more shared memory or registers than any target has.
const TOO_LARGE: &[&str] = &[
    "gemm workgroup.M=128 workgroup.N=128 tiling.K=128 stages=8",
    "gemm workgroup.M=256 workgroup.N=256 tiling.K=256 stages=3",
    "gemm workgroup.M=1024 workgroup.N=1024 tiling.K=512 stages=2",
    "gemm workgroup.M=512 workgroup.N=512 tiling.K=16 waves_per_workgroup=4",
    "attention D=256 DV=256 tiling.D=256 workgroup.DV=256 workgroup.M=64 tiling.N=256 stages=2",
];

/// Constraints that fit only if the compiler takes less than it would like of what they leave open.
const TIGHT: &[(Target, &str)] = &[
    (Target::Sm80, "gemm workgroup.M=128 workgroup.N=128 tiling.K=128"),
    (Target::Sm90a, "gemm workgroup.M=128 workgroup.N=256 tiling.K=256"),
    (Target::Sm90a, "gemm stages=16"),
    (Target::Gfx942, "gemm tiling.K=512"),
    (Target::Gfx942, "attention D=256 DV=256 stages=3 shared=q,k,v"),
];

pub fn all() -> Vec<Trial> {
    let mut trials = Vec::new();
    for target in [Target::Gfx942, Target::Sm80, Target::Sm90a] {
        let name = format!("defaults::advice_has_been_tried::{target}");
        trials.push(Trial::test(name, move || TOO_LARGE.iter().try_for_each(|line| advice_fits(line, target))));
    }
    for target in [Target::Gfx942, Target::Sm90a] {
        trials.push(Trial::test(format!("defaults::users_kernels::{target}"), move || users_kernels_fit(target)));
    }
    trials.push(Trial::test("defaults::open_choices_give_way", || {
        TIGHT.iter().try_for_each(|(target, line)| Ok(kernel(line, *target)?.compile(*target).map(drop)?))
    }));
    trials.push(Trial::test("defaults::only_what_many_read_is_repacked", only_what_many_read_is_repacked));
    trials.push(Trial::test("defaults::one_instruction_does_neighbours", one_instruction_does_neighbours));
    trials
}

fn only_what_many_read_is_repacked() -> Outcome {
    for (words, copies) in [("M=4096", 1), ("M=128", 0), ("M=128 repack=true", 1), ("M=4096 repack=false", 0)] {
        let line = format!("fp8_attention dtype=fp8 B=4 H=16 HKV=16 N=4096 D=128 DV=128 split.N=1 {words}");
        let compiled = kernel(&line, Target::Sm90a)?.compile(Target::Sm90a)?;
        ensure!(compiled.report().dispatches.len() == 1 + copies, "{line}: {}", compiled.report());
    }
    dims!(M, N, K);
    #[wave(size(M = 4096, N = 4096, K = 4096))]
    fn linear(x: &Memory<(M, K), f8E4M3>, w: &Memory<(K, N), f8E4M3>, y: &mut Memory<(M, N), bf16>) {
        write(mma(read(x), read(w), Register::<(M, N), f32>::zeros()).cast::<bf16>(), y);
    }
    let compiled = linear().compile(Target::Sm90a)?;
    ensure!(compiled.report().dispatches.len() == 2, "{}", compiled.report());
    Ok(())
}

fn kernel(line: &str, target: Target) -> Outcome<AnyKernel> {
    Ok(Check::new(line).recipe(target)?.ahead_of_time()?)
}

/// Follows each way that the error offers.
fn advice_fits(line: &str, target: Target) -> Outcome {
    let kernel = kernel(line, target)?;
    let error = kernel.compile(target).err().ok_or(format!("`{line}` fits {target}"))?;
    let advice = error.advice().and_then(|advice| advice.strip_suffix(" would fit")).ok_or(format!("{error}"))?;
    for way in advice.split(" or ") {
        let words: Vec<_> = way.split([' ', '`']).filter(|word| !word.is_empty()).collect();
        let tiles = line.split(' ').filter_map(|word| word.split_once('=')).filter(|(name, _)| name.contains('.'));
        let mut changed = Constraints::new();
        match words[..] {
            ["stages", "=", stages] => changed.set("stages", stages)?,
            ["a", "tile", "of", tile, "along", dim] => {
                tiles
                    .filter(|(name, _)| name.ends_with(&format!(".{dim}")))
                    .try_for_each(|(name, _)| changed.set(name, tile))?;
            }
            ["tiles", "of", "at", "most", most, "along", "every", "dim"] => {
                for (name, tile) in tiles {
                    changed.set(name, &tile.parse::<u32>()?.min(most.parse()?).to_string())?;
                }
            }
            _ => return Err(format!("`{line}` gets advice of an unknown form: {error}").into()),
        }
        kernel.with(changed).compile(target).map_err(|again| format!("after {way}, `{line}` gives: {again}"))?;
    }
    Ok(())
}

fn users_kernels_fit(target: Target) -> Outcome {
    for case in user_kernels::cases() {
        let compiled = case.sized().compile(target)?;
        let dispatches = &compiled.report().dispatches;
        ensure!(dispatches.iter().all(|dispatch| dispatch.spills.unwrap_or(0) == 0), "{}", compiled.report());
        let mut products = dispatches.iter().flat_map(|dispatch| &dispatch.products);
        if products.clone().next().is_none() {
            let units = u64::from(target.description().compute_units);
            ensure!(dispatches[0].workgroups >= Some(units * 3 / 4), "the device is idle: {}", compiled.report());
            // A row's own results, and its label, are single elements.
            let mut large =
                dispatches[0].transfers.iter().filter(|it| ["x", "dy", "dx", "logits"].contains(&&*it.tensor));
            ensure!(large.all(|it| it.bytes.is_none_or(|bytes| bytes == 16)), "{}", compiled.report());
        }
        let best = if target.is_amd() { "MFMA" } else { "wgmma" };
        ensure!(products.all(|product| product.instruction.starts_with(best)), "{}", compiled.report());
    }
    Ok(())
}
