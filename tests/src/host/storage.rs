//! The cache and the command's files, under other processes, signals and disks that refuse.

use super::can_mount;
use super::folder::Folder;
use crate::{Outcome, ensure};
use libtest_mimic::Trial;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::time::Duration;
use wave::prelude::*;
use wave::{AnyKernel, DType, Emulation, Wrt};
use wave_core::compiled::Variant;
use wave_kernels::attention::{B, D, DV, H, HKV, M, N, Options};
use wave_runtime::store::Cache;
use wave_runtime::{Launcher, Reach};

pub fn all() -> Vec<Trial> {
    let trial = |name, test| Folder::trial(format!("storage::{name}"), test);
    vec![
        trial("processes_share_the_cache", processes_share_the_cache),
        trial("a_cache_that_cannot_be_written", a_cache_that_cannot_be_written),
        trial("tuning_results", tuning_results),
        trial("the_library_finds_its_first_results", the_library_finds_its_first_results),
        trial("a_full_disk", a_full_disk),
        trial("a_signal", a_signal),
        trial("real_disks", real_disks).with_ignored_flag(!can_mount()),
        Trial::test("storage::a_result_of_version_1_is_found", a_result_of_version_1_is_found),
        Trial::test("storage::one_form_is_compiled_once", one_form_is_compiled_once),
    ]
}

/// It fails if the result is wrong.
const CHECK: &str = "bench softmax --set R=3 --set C=40 --device emulator";
/// With one row each, the workgroups take two rounds of an MI300X.
const TUNE: &str = "tune softmax --set dtype=f16 --set R=12000 --set C=40 --set workgroup.R=1 --sweep WorkGroup.r=0,32 --device emulator";
/// Its winner is `workgroup.R=32`.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/version-1.tuning");
const OWN_CACHE: &str = "export WAVE_CACHE_DIR=cache; unset WAVE_CACHE_MIB";
/// A write stops after 1 kB or so, as it does when a disk fills.
const FULL: &str = "ulimit -f 2; trap '' XFSZ";

/// Which file each entry is. One that is compiled again is another.
fn entries(folder: &Folder) -> Outcome<Vec<u64>> {
    fs::read_dir(folder.path("cache/code"))?.map(|entry| Ok(entry?.metadata()?.ino())).collect()
}

/// A bundle asks for each backward kernel both with `deterministic` and without.
fn one_form_is_compiled_once() -> Outcome {
    let entries = |kernel: AnyKernel, inputs: &[&str], sizes: Constraints| -> Outcome<usize> {
        let (folder, gradient) = (tempfile::tempdir()?, kernel.gradient(&Wrt::new(inputs.iter().copied()))?);
        let (cache, definition) = (Cache::new(folder.path(), 1 << 20), gradient.backward_kernel().definition()?);
        for constraints in [sizes.clone(), sizes.deterministic(true)] {
            let request = Launcher::ahead_of_time(&definition, &constraints, Target::Sm90a, Reach::USUAL)?;
            let (facts, (tiles, code, workspace, dispatches)) = (request.facts.clone(), Default::default());
            cache.obtain("build", &request, || Ok(Variant { facts, tiles, code, workspace, dispatches }))?;
        }
        Ok(cache.usage().entries)
    };
    let of_norm = entries(wave_kernels::rms_norm::<f16>().erased(), &["x", "weight"], Constraints::new())?;
    ensure!(of_norm == 1, "the norm's one form has {of_norm} entries");
    let heads = Constraints::new().size(B, 4).size(H, 16).size(HKV, 16).size(D, 128).size(DV, 128);
    let attention = wave_kernels::attention::<f16>(Options::default()).erased();
    let of_attention = entries(attention, &["q", "k", "v"], heads.size(M, 4096).size(N, 4096))?;
    ensure!(of_attention == 2, "attention's two forms have {of_attention} entries");
    Ok(())
}

fn processes_share_the_cache(folder: &Folder) -> Outcome {
    let start = |_| Ok(folder.command(OWN_CACHE, CHECK)?.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?);
    for child in (0..4).map(start).collect::<Outcome<Vec<_>>>()? {
        let output = child.wait_with_output()?;
        ensure!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("warning"), "{output:?}");
    }
    let before = entries(folder)?;
    folder.wave_after(OWN_CACHE, CHECK, 0, &[])?;
    ensure!(before.len() == 1 && entries(folder)? == before, "a later process compiled again");
    folder.wave_after(OWN_CACHE, &format!("{CHECK} --set waves_per_workgroup=2"), 0, &[])?;
    folder.wave_after(OWN_CACHE, "cache", 0, &["variants: 2,", "of 1024 MiB"])?;
    folder.wave_after(OWN_CACHE, "cache --clear", 0, &["variants: 0,"])?;
    folder.wave_after(&format!("{OWN_CACHE}; export WAVE_CACHE_MIB=0"), CHECK, 0, &[])?;
    folder.holds("cache/code", "")
}

/// Permissions do not stop root, but a file in the folder's place does.
fn a_cache_that_cannot_be_written(folder: &Folder) -> Outcome {
    fs::write(folder.path("cache"), "")?;
    folder.wave_after(OWN_CACHE, CHECK, 0, &["warning: compiled code is not cached", "cache/code"])?;
    folder.wave_after(OWN_CACHE, TUNE, 0, &["warning: tuning results last only for this process", "workgroup.R=32"])
}

fn tuning_results(folder: &Folder) -> Outcome {
    let wave = |line: &str, status, phrases: &[&str]| folder.wave_after(OWN_CACHE, line, status, phrases);
    let run = "run softmax --set workgroup.R=1 --in in --out out --counters counters.json";
    let waves =
        |phrases: &[&str]| wave(run, 0, phrases).and_then(|()| Ok(folder.json("counters.json")?["waves"].clone()));
    folder.save("in", &[("x", DType::F16, &[11000, 40])])?;
    let untuned = waves(&[])?;
    wave(&format!("{TUNE} --json report.json"), 0, &["not timings", "skipped", "not a tile size"])?;
    let report = folder.json("report.json")?;
    ensure!(report["best"] == "workgroup.R=32" && report["trials"][1]["skipped"].is_string(), "{report}");
    ensure!(waves(&[])? != untuned, "a later process did not use the winner");

    let file = fs::read_dir(folder.path("cache/tuning"))?.next().ok_or("nothing is stored")??.path();
    let changed = |at: usize| [&VERSION_1[..at], &[VERSION_1[at] ^ 2], &VERSION_1[at + 1..]].concat();
    for (bytes, phrase) in [
        (changed(8), "is newer than this release"),
        (changed(100), "is damaged: its checksum"),
        (VERSION_1[..99].to_vec(), "is damaged: it has 99 bytes"),
        (vec![], "is not a tuning result"),
    ] {
        fs::write(&file, bytes)?;
        wave("cache", 1, &[phrase, ".tuning"])?;
        ensure!(waves(&["warning: a tuning result is not used", phrase])? == untuned, "it used a bad file");
    }
    fs::write(&file, VERSION_1)?;
    wave("cache --clear", 0, &["tuned: softmax on the emulator (gfx942), for R ≤ 32, C ≤ 64", "workgroup.R=32"])?;
    wave("cache --forget-tuning", 0, &[])?;
    folder.holds("cache/tuning", "")
}

fn a_full_disk(folder: &Folder) -> Outcome {
    let full = format!("{OWN_CACHE}; {FULL}");
    folder.wave_after(&full, CHECK, 0, &["warning: compiled code is not cached"])?;
    fs::write(folder.path("old.wave"), "as it was")?;
    let line = "compile softmax --set C=8 --target gfx942 --bundle old.wave";
    folder.wave_after(&full, line, 1, &["cannot write old.wave"])?;
    folder.unchanged("old.wave")?;
    folder.holds("cache/code", "")?;
    folder.holds(".", "cache old.wave")?;
    let line = "compile softmax --target gfx942 --set C=x --out out";
    folder.wave_after("exec 2> /dev/full", line, 1, &[])?;
    folder.wave_after("exec > /dev/full", "list", 1, &["cannot write the output"])?;

    fs::set_permissions(folder.path("old.wave"), fs::Permissions::from_mode(0o600))?;
    folder.wave("compile softmax --set C=8 --target gfx942 --bundle old.wave", 0, &[])?;
    ensure!(fs::metadata(folder.path("old.wave"))?.mode() & 0o777 == 0o600, "a private file became readable");
    Ok(())
}

/// On a file system that only this test sees. It has room for a kernel's MLIR and plan, but not also for its code.
fn real_disks(folder: &Folder) -> Outcome {
    const SCRIPT: &str = r#"
        set -e
        export WAVE_CACHE_DIR=disk/cache
        mkdir disk && mount -t tmpfs -o size=4m none disk
        "$0" wave "$@"
        printf 'name,kernel,C\nk,softmax,8' > list.csv
        "$0" wave compile --configs list.csv --target gfx942 --out disk
        head -c "$(stat -c %s disk/k.mlir)" /dev/zero > disk/room && cp disk/k.json disk/more-room
        for file in disk/k.*; do printf 'as it was' > $file; done
        cat /dev/zero > disk/rest || rm disk/*room
        "$0" wave compile --configs list.csv --target gfx942 --out disk || echo "status $?"
        cp disk/k* .
        mount -o remount,ro disk
        echo "a hit: $("$0" wave "$@" 2>&1 | grep -c warning) warnings"
        "$0" wave "$@" --set waves_per_workgroup=2
    "#;
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", SCRIPT]).arg(std::env::current_exe()?).args(CHECK.split(' '));
    let output = command.current_dir(folder.path("")).env("LC_ALL", "C").output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let phrases = [
        "error: cannot write disk/k.hsaco: No space left on device",
        "status 1",
        "a hit: 0 warnings",
        "disk/cache/code: Read-only file system",
    ];
    ensure!(output.status.success() && phrases.iter().all(|phrase| said.contains(phrase)), "{said}");
    ["k.hsaco", "k.json", "k.mlir"].iter().try_for_each(|name| folder.unchanged(name))
}

/// The name of the file is never worked out again: it stands for those that users have.
fn a_result_of_version_1_is_found() -> Outcome {
    const NAME: &str = "30547ce643a7f13a4b889301119d1899.tuning";
    dims!(R, C, N);

    /// It has most kinds of operation, and shows its tile's size.
    #[wave(workgroup(R = 16), tiling(C = 16))]
    fn kept(x: &Memory<(R, C), f16>, w: &Memory<(N, C), f16>, by: i32, out: &mut Memory<(R,), i32>) {
        limit(C, by);
        let mut acc = Register::<(R, N), f32>::zeros();
        for _ in reduction(C) {
            acc = mma(read(x.masked(index(C).lt(tile_len(C) + tile_start(C)).broadcast((R, C)))), read(w), acc);
        }
        let mut total = max(cumsum(acc, N).gather((R, N), (R, len(N) - 1 - index(N))), N);
        for i in range(0, by).step_by(2) {
            if i.gt(1) {
                total = exp2(total) - 1.0;
            }
        }
        atomic_add(total.cast::<i32>() + tile_size(R), out);
    }
    let folder = std::path::PathBuf::from(std::env::var("WAVE_CACHE_DIR")?).join("tuning");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(NAME), VERSION_1)?;
    let device = Device::emulator(Emulation::default());
    let (x, w) = (Tensor::zeros(&device, &[16, 3])?.transpose(0, 1)?, Tensor::zeros(&device, &[16, 16])?);
    let mut out = Tensor::zeros(&device, &[3])?;
    kept().with(Constraints::new().stages(1).size(N, 16)).launch(&device, (&x, &w, 4, &mut out))?;
    ensure!(out.to_vec()? == [32; 3], "this release does not find the results that an earlier one stored");
    Ok(())
}

/// Each line has the name that release 0.1.0 gave a result's file, and the kernel that it tuned.
fn the_library_finds_its_first_results(folder: &Folder) -> Outcome {
    for line in include_str!("../../fixtures/tunings-0.1.0.txt").lines() {
        let (file, kernel) = line.split_once(' ').ok_or("a file has a kernel")?;
        let tune = format!("tune {} --sweep waves_per_workgroup=2 --device emulator", kernel.replace(' ', " --set "));
        folder.wave_after(OWN_CACHE, &tune, 0, &[])?;
        ensure!(folder.path("cache/tuning").join(file).exists(), "the stored result for `{kernel}` is no longer found");
    }
    Ok(())
}

fn a_signal(folder: &Folder) -> Outcome {
    // With no trap, the write that passes the limit ends the process halfway through an entry.
    let status = folder.command(&format!("{OWN_CACHE}; ulimit -c 0; ulimit -f 2"), CHECK)?.output()?.status;
    ensure!(status.code().is_none(), "it ended with {status}");
    folder.wave_after(OWN_CACHE, "cache", 0, &["variants: 0,"])?;

    // Ctrl-C, once a long list is under way.
    let rows: String = (1..=2000).map(|columns| format!("softmax,{columns}\n")).collect();
    fs::write(folder.path("list.csv"), format!("kernel,C\n{rows}"))?;
    fs::write(folder.path("old.wave"), "as it was")?;
    let mut child =
        folder.command(OWN_CACHE, "compile --configs list.csv --target gfx942 --bundle old.wave")?.spawn()?;
    while entries(folder)?.len() < 2 && child.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    // A process that a script starts in the background ignores the first.
    Command::new("sh").args(["-c", "kill -INT $0; kill -TERM $0", &child.id().to_string()]).output()?;
    ensure!(child.wait()?.code().is_none(), "the signal did not end it");
    folder.unchanged("old.wave")?;
    folder.holds(".", "cache list.csv old.wave")?;
    folder.wave_after(OWN_CACHE, CHECK, 0, &[])
}
