//! Random kernels with random constraints, each compared with the reference interpreter.

pub mod campaign;
mod choices;
mod generate;
pub mod gradients;
mod judge;
mod shrink;
mod source;
mod worker;

use crate::{Case, Outcome, ensure};
use choices::Edits;
use generate::{Family, Sample};
use judge::{Verdict, judge};
use std::ops::Range;
use std::time::Duration;
use wave::{Device, Target};
use wave_core::ir::OpKind;
use wave_core::tiling::Tiling;

const SEEDS_IN_A_CASE: u64 = 8;
const CASES: u64 = 3;
/// None of the seeds that follow this one is slow.
const FIRST_SEED: u64 = 144;

/// Faults of LLVM's that depend on the exact code, so that no smaller case stands for them.
const KEPT: [(&str, &[u64]); 3] =
    [("barriers_hold", &[4682, 4711]), ("wait_states_suffice", &[4052, 41939]), ("spilled_scalars_survive", &[14385])];

/// A few seeds.
pub fn quick() -> Vec<Case> {
    let case = |first: u64| {
        let seeds = first..first + SEEDS_IN_A_CASE;
        Case::new(format!("{seeds:?}"), move |device| run(device, seeds.clone())).compiled_only()
    };
    let kept = KEPT.map(|(name, seeds)| {
        Case::new(name, move |device| seeds.iter().try_for_each(|seed| agrees(device, *seed))).compiled_only()
    });
    (0..CASES).map(|i| case(FIRST_SEED + i * SEEDS_IN_A_CASE)).chain(kept).collect()
}

/// No two workgroups of these kernels meet, so the proofs must find that, and leave each as it was asked for.
pub fn race_free_kernels_stay_parallel() -> Outcome {
    for seed in (0..3000).filter(|seed| Family::of(*seed) != Family::InPlace) {
        let Sample { kernel, constraints, lengths, .. } = Sample::new(seed, Edits::new());
        let (settings, lengths) = (constraints.settings(), Vec::from_iter(lengths.into_iter().map(Some)));
        let tiling = Tiling::choose(&kernel, settings, Target::Gfx942, &lengths);
        let tiling = tiling.map_err(|error| format!("seed {seed}: {error}"))?;
        let mut shared = tiling.grid.clone();
        kernel.body.walk(&mut |op| {
            if let OpKind::Reduce { dim, .. } | OpKind::Cumsum { dim, .. } = op.kind {
                shared.push(dim);
            }
        });
        let is_spread = |name: &String| shared.iter().any(|dim| kernel.dim_name(*dim) == name);
        let stays = tiling.barriers.is_empty() && settings.workgroup.iter().all(|(name, _)| is_spread(name));
        ensure!(stays, "seed {seed}: {tiling:?}");
    }
    Ok(())
}

fn agrees(device: &Device, seed: u64) -> Outcome {
    let verdict = judge(&Sample::new(seed, Edits::new()), device, &|| ());
    ensure!(verdict == Verdict::Agrees, "seed {seed}: {verdict:?}");
    Ok(())
}

fn run(device: &Device, seeds: Range<u64>) -> Outcome {
    let mut refusals = Vec::new();
    for seed in seeds {
        let judge = |edits: &Edits| judge(&Sample::new(seed, edits.clone()), device, &|| ());
        match judge(&Edits::new()) {
            Verdict::Agrees => {}
            Verdict::Refused(why) => refusals.push(why),
            failure => return Err(shrink::shrink(seed, failure, Duration::from_secs(30), judge).into()),
        }
    }
    ensure!(refusals.len() as u64 <= SEEDS_IN_A_CASE / 2, "too many kernels were refused: {refusals:#?}");
    Ok(())
}
