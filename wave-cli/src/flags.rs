//! The flags that several commands share.

use serde_json::Value;
use std::path::{Path, PathBuf};
use wave::{Counters, Device, Error, Estimate, Result};
use wave_harness::files;
use wave_harness::host::{self, Tensors};
use wave_harness::sheet::MOST_CONFIGURATIONS;

const ESTIMATE_VERSION: u32 = 1;

/// The `--set` flags.
#[derive(clap::Args)]
pub(crate) struct Settings {
    /// A size (M=4096), a setting or scalar of the kernel (dtype=bf16) or a constraint (workgroup.M=128)
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub pairs: Vec<(String, String)>,
}

/// The flag that gives inputs in place of random ones.
#[derive(clap::Args)]
pub(crate) struct Given {
    /// Inputs that cannot be random, such as indices; the others are made up
    #[arg(long = "in", value_name = "IN.safetensors")]
    input: Option<PathBuf>,
}

impl Given {
    pub fn load(&self) -> Result<Tensors> {
        self.input.as_deref().map_or(Ok(Tensors::new()), host::load)
    }
}

/// The `--sweep` flags.
#[derive(clap::Args)]
pub(crate) struct Sweeps {
    /// Try each of these values; several sweeps give every combination
    #[arg(long, value_name = "NAME=V1,V2", value_parser = name_and_value)]
    sweep: Vec<(String, String)>,
}

impl Sweeps {
    /// Every combination, as names and values.
    pub fn points(&self) -> Result<Vec<Vec<(String, String)>>> {
        let mut points = vec![Vec::new()];
        for (name, values) in &self.sweep {
            let pairs: Vec<_> = values.split(',').map(|value| [(name.clone(), value.trim().to_owned())]).collect();
            if points.len() * pairs.len() > MOST_CONFIGURATIONS {
                return Err(Error::new(format!(
                    "the sweeps give more than the limit of {MOST_CONFIGURATIONS} combinations"
                )));
            }
            points = points.iter().flat_map(|point| pairs.iter().map(|pair| [&point[..], pair].concat())).collect();
        }
        Ok(points)
    }
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must have the form NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// The flags that ask something of the emulator.
#[derive(clap::Args)]
pub(crate) struct Checks {
    /// Look for races, bad accesses and missing waits, in the emulator
    #[arg(long)]
    pub check: bool,
    /// Write the emulator's counts of instructions and bytes
    #[arg(long, value_name = "FILE.json")]
    pub counters: Option<PathBuf>,
    /// Write an estimate of the time on an MI300X; without --out, only a sample of the workgroups runs
    #[arg(long, value_name = "FILE.json")]
    pub estimate: Option<PathBuf>,
}

impl Checks {
    /// Whether a flag needs every workgroup to run.
    pub fn need_all_workgroups(&self) -> bool {
        self.check || self.counters.is_some()
    }

    /// Ends the process if a flag needs every workgroup to run, and there is no `--out`.
    pub fn require_out(&self, out: Option<&Path>) {
        if out.is_none() && self.need_all_workgroups() {
            crate::wrong_usage("--check and --counters run every workgroup, and need --out");
        }
    }

    /// Prints the dispatches' estimates and writes them with their sum, if that was asked for.
    pub fn write_estimate(&self, dispatches: &[Estimate]) -> Result<()> {
        let Some(path) = &self.estimate else { return Ok(()) };
        let microseconds = dispatches.iter().fold(0.0, |sum, dispatch| sum + dispatch.microseconds);
        let busy = |sum, dispatch: &Estimate| sum + dispatch.matrix_busy * dispatch.microseconds / microseconds;
        let file = serde_json::json!({
            "version": ESTIMATE_VERSION,
            "estimate_for": "MI300X",
            "microseconds": microseconds,
            "matrix_busy": dispatches.iter().fold(0.0, busy),
            "dispatches": dispatches,
        });
        files::write(path, format!("{file}\n").as_bytes())?;
        dispatches.iter().try_for_each(|dispatch| files::print(&format!("{dispatch}\n")))?;
        match dispatches.len() {
            1 => Ok(()),
            count => files::print(&format!("{count} dispatches: an estimated {microseconds:.1} µs in all\n")),
        }
    }

    /// Writes the sum over the dispatches, if it was asked for.
    pub fn write_counters(&self, dispatches: &[Counters]) -> Result<()> {
        fn add(total: &mut Value, part: &Value) {
            match total {
                Value::Object(total) => total.iter_mut().for_each(|(key, total)| add(total, &part[key])),
                _ => *total = total.as_u64().zip(part.as_u64()).map(|(total, part)| total + part).into(),
            }
        }
        let mut total = serde_json::json!(Counters::default());
        dispatches.iter().for_each(|counters| add(&mut total, &serde_json::json!(counters)));
        self.counters.iter().try_for_each(|path| files::write(path, format!("{total:#}\n").as_bytes()))
    }
}

/// The device of that name, or the best one, which is then named on standard error.
pub(crate) fn open_device(name: Option<&str>) -> Result<Device> {
    name.map(Device::open).unwrap_or_else(|| {
        let device = Device::best();
        files::say(format_args!("device: {device}"));
        Ok(device)
    })
}
