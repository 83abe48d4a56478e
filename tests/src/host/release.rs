//! The public interface of each release is all still there. The Rust part of that is checked as this file compiles.

use super::folder::Folder;
use crate::{Outcome, ensure};
use clap::error::ErrorKind;
use libtest_mimic::Trial;
use wave::prelude::*;

/// A use of every public item of `wave` and `wave-kernels`.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod items {
    include!("../../fixtures/interface-0.1.0.rs");
    include!("../../fixtures/interface-0.1.1.rs");
}

/// Each subcommand with as few flags as it took, and with all of them.
const COMMANDS: &str =
    concat!(include_str!("../../fixtures/commands-0.1.0.txt"), include_str!("../../fixtures/commands-0.1.1.txt"));
/// Each kernel's name, tensors and settings.
const KERNELS: &str =
    concat!(include_str!("../../fixtures/kernels-0.1.0.txt"), include_str!("../../fixtures/kernels-0.1.1.txt"));
const CONSTRAINTS: &str = "workgroup.M=64 tiling.K=16 waves.M=2 vector.K=4 size.K=32 split.K=2 cluster.M=2 dynamic=M \
    shared=x registers=y waves_per_workgroup=2 threads_per_wave=64 waves_per_simd=1 mma=F32_16x16x16_F16 stages=2 \
    schedule=true producer=true tma=false overlap=true ping_pong=true persistent=true group=4 longest_first=true \
    watchdog=true deterministic=true evict_first=true repack=true work_queue=true";

pub fn all() -> Vec<Trial> {
    vec![
        Trial::test("release::flags", flags),
        Folder::trial("release::kernels".into(), kernels),
        Trial::test("release::constraints_as_text", constraints_as_text),
        Trial::test("release::macro_arguments", macro_arguments),
    ]
}

fn flags() -> Outcome {
    let parse = |line: &str| wave_cli::grammar().try_get_matches_from(["wave"].into_iter().chain(line.split(' ')));
    for line in COMMANDS.lines() {
        parse(line).map_err(|why| format!("`wave {line}` no longer parses: {why}"))?;
    }
    for (flags, kind) in [(["-h", "--help"], ErrorKind::DisplayHelp), (["-V", "--version"], ErrorKind::DisplayVersion)]
    {
        ensure!(flags.iter().all(|flag| parse(flag).is_err_and(|why| why.kind() == kind)), "{flags:?} have changed");
    }
    Ok(())
}

fn kernels(folder: &Folder) -> Outcome {
    let list = super::output_of(&mut folder.command("", "list")?)?;
    for line in KERNELS.lines() {
        let (name, words) = line.split_once(' ').ok_or("a kernel has tensors")?;
        let entry = list.split("\n\n").find(|entry| entry.starts_with(&format!("{name}:"))).unwrap_or_default();
        let rows = entry.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()));
        // A row is a setting and its help, or a heading and some tensors.
        let listed: Vec<_> =
            rows.flat_map(|row| row[..if row[0].ends_with("puts") { row.len() } else { 1 }].to_vec()).collect();
        for word in words.split(' ') {
            ensure!(listed.contains(&word), "`wave list` no longer has `{word}` for `{name}`");
        }
    }
    Ok(())
}

fn constraints_as_text() -> Outcome {
    for (name, value) in CONSTRAINTS.split_whitespace().filter_map(|pair| pair.split_once('=')) {
        Constraints::new().set(name, value)?;
    }
    Ok(())
}

/// Every form that the macros took, and `grid`, which the list of items can only name.
fn macro_arguments() -> Outcome {
    dims!(M, pub K, M2 = M);

    #[derive(State)]
    struct Pair {
        sum: Register<(M,), f32>,
    }

    #[wave(helper)]
    fn total(x: &Memory<(M, K), f32>) -> Register<(M,), f32> {
        let mut pair = Pair { sum: Register::zeros() };
        for _ in reduction(K) {
            pair.sum += sum(read(x), K);
        }
        pair.sum
    }

    fn choose(_: &Problem) -> Constraints {
        Constraints::new()
    }

    #[wave(
        workgroup(M = rows), tiling(K = 16), waves(M = 2), vector(K = 4), size(K = 32), split(K = 2), cluster(M = 2),
        dynamic(M), shared(x), registers(y), waves_per_workgroup = 2, threads_per_wave = 64, waves_per_simd = 1,
        mma = F32_16x16x16_F16, stages = 2, schedule, producer, tma = false, overlap, ping_pong, persistent, group = 4,
        longest_first, watchdog, deterministic, evict_first, repack, work_queue, gfx942(stages = 1), gfx90a(stages = 1),
        gfx950(stages = 1), sm_80(stages = 1), sm_90a(stages = 1), constraints = choose
    )]
    fn constrained(
        #[config] rows: u32,
        x: &Memory<(M, K), f32>,
        y: &Memory<(M2,), f32>,
        by: f32,
        out: &mut Memory<(M,), f32>,
    ) {
        write(total(x) * by + read(y).rename(M2, M), out);
    }

    #[wave]
    fn on_a_grid(out: &mut Memory<(M,), i32>) {
        grid((len(M), 2, 3));
        atomic_add(program_id(0), out);
    }

    ensure!(constrained(64).erased().parameters()?.len() == 4, "`#[config]` has become an argument");
    Ok(on_a_grid().ir().map(drop)?)
}
