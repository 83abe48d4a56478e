//! Each limit of `docs/devices.md` on the size of a file, and on the host's memory.

use super::folder::Folder;
use crate::{Outcome, refused};
use libtest_mimic::Trial;
use std::fs::{self, File};
use wave::{Bundle, DType};

pub fn all() -> Vec<Trial> {
    let trial = |name, test| Folder::trial(format!("sizes::{name}"), test);
    vec![trial("files", files), trial("pipes", pipes), trial("memory", memory)]
}

const SMALL_HOST: &str = "export WAVE_MEMORY_MIB=64 WAVE_CACHE_DIR=cache";

/// It takes no room on the disk.
fn sparse(folder: &Folder, name: &str, bytes: u64) -> Outcome {
    Ok(File::create(folder.path(name))?.set_len(bytes)?)
}

fn files(folder: &Folder) -> Outcome {
    sparse(folder, "huge", 5 << 30)?;
    folder.wave("compile softmax --set C=8 --target gfx942 --out .", 0, &[])?;
    fs::write(folder.path("launch"), r#"{"kernel": "k", "grid": [1, 1, 1], "block": [1, 1, 1], "args": []}"#)?;
    for (file, cause) in [("./huge", "has 5368709120 bytes"), ("/dev/zero", "is a device")] {
        for (line, limit) in [
            ("inspect {}", "a code object is 256 MiB"),
            ("emulate {} --launch launch --in in --out out", "a code object is 256 MiB"),
            ("emulate softmax.hsaco --launch {} --in in --out out", "a launch file is 16 MiB"),
            ("emulate softmax.hsaco --launch launch --in {} --out out", "WAVE_MEMORY_MIB) is 32 MiB"),
            ("run softmax --device reference --in {} --out out", "WAVE_MEMORY_MIB) is 32 MiB"),
            ("compile --configs {} --target gfx942 --out out", "a list of configurations is 16 MiB"),
        ] {
            folder.wave_after(SMALL_HOST, &line.replace("{}", file), 1, &[file, cause, limit])?;
        }
        // SAFETY: none of its code runs.
        refused(unsafe { Bundle::open(folder.path(file)) }, &[cause, "a bundle is 4 GiB"])?;
    }
    fs::create_dir_all(folder.path("cache/tuning"))?;
    sparse(folder, "cache/tuning/huge.tuning", 65 << 20)?;
    folder.wave_after(SMALL_HOST, "cache", 1, &["a tuning result is 64 MiB"])?;

    let header = r#"{"x": {"dtype": "F16", "shape": [1048576, 1048576], "data_offsets": [0, 2199023255552]}}"#;
    for length in [header.len() as u64, 1 << 60] {
        fs::write(folder.path("short"), [&length.to_le_bytes(), header.as_bytes()].concat())?;
        folder.wave("run softmax --device reference --in short --out out", 1, &["short is not a safetensors file"])?;
    }
    Ok(())
}

fn pipes(folder: &Folder) -> Outcome {
    let line = "compile --configs pipe --target gfx942 --out out";
    folder.wave_after("mkfifo pipe", line, 1, &["pipe is a pipe that has had no writer", "2 s"])?;
    folder.wave_after("yes > pipe &", line, 1, &["pipe is too long", "16 MiB"])?;
    folder.wave_after("(sleep 0.1; printf 'kernel,C\\nsoftmax,8' > pipe) &", line, 0, &["compiled 1 of 1"])
}

fn memory(folder: &Folder) -> Outcome {
    let limit = "the limit is 64 MiB";
    folder.save("in", &[("a", DType::F16, &[8192, 1]), ("b", DType::F16, &[8192, 1])])?;
    for device in ["emulator", "simulator", "reference"] {
        let line = format!("run gemm --in in --out out --device {device}");
        folder.wave_after(SMALL_HOST, &line, 1, &["the host cannot hold what this launch writes", limit])?;
    }
    // The output is 2 MiB, but the interpreter keeps each step to it, with 8 bytes for an element.
    folder.save("in", &[("x", DType::F16, &[1, 1 << 20])])?;
    let line = "run softmax --in in --out out --device reference --set tiling.C=65536 --set workgroup.R=1";
    folder.wave_after("export WAVE_MEMORY_MIB=5", line, 1, &["the host cannot hold what this launch writes"])?;
    folder.wave_after(SMALL_HOST, "bench softmax --device emulator", 1, &["a tensor of shape [32768, 4096]", limit])?;
    folder.holds(".", "cache in")
}
