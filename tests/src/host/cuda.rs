//! What comes of an NVIDIA driver that is too old, or that refuses a context. Each is a few lines of C.

use super::folder::Folder;
use super::output_of;
use crate::Outcome;
use libtest_mimic::Trial;
use std::process::Command;
use wave::Device;

pub fn all() -> Vec<Trial> {
    let can_run = Command::new("cc").arg("--version").output().is_ok() && Device::open("hip").is_err();
    vec![Folder::trial("cuda::drivers_that_refuse".into(), drivers_that_refuse).with_ignored_flag(!can_run)]
}

/// One GPU of compute capability 8.8. All other functions succeed, and do nothing.
const DRIVER: &str = "#include <stdlib.h>
    int cuDeviceGetCount(int *count) { *count = 1; return 0; }
    int cuDeviceGetAttribute(int *value) { *value = 8; return 0; }
    int cuDevicePrimaryCtxRetain() { return atoi(getenv(\"STATUS\")); }
    int cuGetErrorString(int status, char **text) { *text = status == 2 ? \"out of memory\" : 0; return status != 2; }
";

fn drivers_that_refuse(folder: &Folder) -> Outcome {
    let build = |lacking: &str| {
        let lines = include_str!("../../../wave-runtime/src/device/cuda/driver.rs").lines();
        let names = lines.filter_map(|line| Some(line.strip_prefix("    ")?.split_once('(')?.0));
        let others =
            names.filter(|name| name.starts_with("cu") && *name != lacking && !DRIVER.contains(&format!("{name}(")));
        let others: String = others.map(|name| format!("int {name}() {{ return 0; }}\n")).collect();
        std::fs::write(folder.path("driver.c"), format!("{DRIVER}{others}"))?;
        output_of(
            Command::new("cc").args("-shared -fPIC driver.c -o libcuda.so.1".split(' ')).current_dir(folder.path("")),
        )
    };
    let wave = |status: u32, line, phrases: &[&str]| {
        folder.wave_after(&format!("export STATUS={status} LD_LIBRARY_PATH=.:$LD_LIBRARY_PATH"), line, 0, phrases)
    };
    build("")?;
    let warning = "warning: kernels run in the emulator, since cuda:0 is not available";
    wave(2, "bench softmax --set R=3 --set C=40", &[warning, "out of memory", "not timed"])?;
    wave(998, "devices", &["unknown error (error 998)"])?;
    wave(700, "devices", &["(error 700)", "until the process restarts"])?;
    build("cuTensorMapEncodeTiled")?;
    wave(0, "devices", &["no `cuTensorMapEncodeTiled`", "CUDA 12.0"])
}
