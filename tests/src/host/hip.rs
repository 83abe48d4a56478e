//! The HIP path with no AMD GPU: on a stand-in for the library.

use super::folder::Folder;
use crate::{Outcome, ensure};
use libtest_mimic::Trial;
use std::path::PathBuf;
use std::process::Command;
use wave::DType;

pub fn all() -> Vec<Trial> {
    let absent = stand_in().is_none();
    let routine = [
        "hip::tensors::",
        "hip::launches::",
        "hip::streams::",
        "hip::queues::",
        "hip::control::a_split_loop",
        "hip::regressions::",
    ];
    let mut all: Vec<_> =
        routine.map(|filter| Trial::test(name(filter), move || cases(filter)).with_ignored_flag(absent)).into();
    all.extend([
        Trial::test("stand_in::all", || cases("hip::")).with_ignored_flag(true),
        Trial::test("stand_in::devices", devices).with_ignored_flag(absent),
        Folder::trial("stand_in::out_of_memory".into(), out_of_memory).with_ignored_flag(absent),
    ]);
    all
}

fn name(filter: &str) -> String {
    format!("stand_in{}", filter.trim_start_matches("hip").trim_end_matches(':'))
}

/// Cargo builds it beside this program.
fn stand_in() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name("libhip_stand_in.so")).filter(|library| library.exists())
}

/// What this program prints with the stand-in for ROCm, if it succeeds and keeps to the contract.
fn on_stand_in(arguments: &[&str]) -> Outcome<String> {
    let (folder, library) = (tempfile::tempdir()?, stand_in().ok_or("the stand-in was not built")?);
    std::os::unix::fs::symlink(&library, folder.path().join("libamdhip64.so.7"))?;
    let output = Command::new(std::env::current_exe()?).args(arguments).env("ROCM_PATH", folder.path()).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success() && !said.contains(hip_stand_in::BREACH), "{said}");
    Ok(said)
}

fn cases(filter: &str) -> Outcome {
    let said = on_stand_in(&[filter, "--quiet"])?;
    ensure!(!said.contains(" 0 passed"), "{said}");
    Ok(())
}

/// Opening and timing, which no case of the table does.
fn devices() -> Outcome {
    let said =
        on_stand_in(&["wave", "bench", "softmax", "--set", "R=4", "--set", "C=64", "--ms", "1", "--device", "hip"])?;
    ensure!(said.contains("µs"), "{said}");
    for (device, why) in [("hip:1", "is a gfx1100, which wave does not compile for"), ("hip:2", "HIP sees 2 GPUs")] {
        let said = on_stand_in(&["wave", "bench", "softmax", "--device", device]).err();
        ensure!(said.as_ref().and_then(|said| said.message()).is_some_and(|said| said.contains(why)), "{said:?}");
    }
    Ok(())
}

/// The output would take 335 GiB.
fn out_of_memory(folder: &Folder) -> Outcome {
    folder.save("in", &[("a", DType::I8, &[300_000, 1]), ("b", DType::I8, &[300_000, 1])])?;
    std::fs::write(folder.path("out"), "as it was")?;
    let [input, out] = ["in", "out"].map(|name| folder.path(name).display().to_string());
    let said = on_stand_in(&["wave", "run", "gemm", "--device", "hip", "--in", &input, "--out", &out]).err();
    let expected =
        "error: cannot make the output `c`: HIP failed while allocating 360000000000 bytes: out of memory (error 2)\n";
    ensure!(said.as_ref().and_then(|said| said.message()) == Some(expected), "{said:?}");
    folder.unchanged("out")
}
