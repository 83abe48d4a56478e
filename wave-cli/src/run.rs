//! `wave run`: a kernel on the tensors of a file.

use crate::problem::Problem;
use crate::{Checks, Settings, open_device, progress, wrong_usage};
use std::path::PathBuf;
use wave::{Device, Emulation, Error, Result};
use wave_harness::catalog::Catalog;
use wave_harness::shapes::Shapes;
use wave_harness::{files, tensor_file};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// A kernel that `list` shows
    kernel: String,
    /// The inputs, by the names that `wave list` shows; for an estimate, they can be left to --set's sizes
    #[arg(long = "in", value_name = "IN.safetensors", required_unless_present = "estimate")]
    input: Option<PathBuf>,
    /// Where to write the outputs
    #[arg(long, value_name = "OUT.safetensors", required_unless_present = "estimate", requires = "input")]
    out: Option<PathBuf>,
    /// emulator, simulator, reference, hip or cuda, as in cuda:1 or emulator:gfx950 [default: the best one here]
    #[arg(long)]
    device: Option<String>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    checks: Checks,
}

impl Run {
    pub fn run(self, catalog: &Catalog) -> Result<()> {
        let recipe = catalog.recipe(&self.kernel, &self.settings.pairs)?;
        let device = self.device()?;
        let (job, mut inputs) = match &self.input {
            Some(path) => {
                let inputs = tensor_file::load(path, &device)?;
                (recipe.job(|name| Some(inputs.get(name)?.dtype()))?, inputs)
            }
            None => {
                let problem = Problem::of(&device, Shapes::of(&recipe)?.random()?)?;
                (problem.job(&recipe)?, problem.inputs)
            }
        };
        // No kernel of the library reads its outputs.
        let mut outputs = match recipe.is_of_library() {
            true => job.outputs(&device, &inputs)?,
            false => job.take_outputs(&device, &mut inputs)?,
        };
        for name in inputs.keys().filter(|name| job.inputs().all(|input| input.name != **name)) {
            files::say(format_args!(
                "warning: `{}` takes no input `{name}`, so that tensor is not used",
                recipe.name()
            ));
        }
        job.check(&inputs)?;
        job.with_arguments(&inputs, &mut outputs, |arguments| job.kernel.launch(&device, arguments))?;
        drop(inputs);
        if let Some(out) = &self.out {
            tensor_file::save(out, outputs)?;
        }
        self.checks.write_estimate(&device.take_estimates())?;
        self.checks.write_counters(&device.take_counters())
    }

    fn device(&self) -> Result<Device> {
        let Checks { check, ref counters, ref estimate } = self.checks;
        self.checks.require_out(self.out.as_deref());
        let needs_emulator = self.checks.need_all_workgroups() || estimate.is_some();
        if needs_emulator && self.device.is_none() {
            files::say(format_args!("device: {}", Device::emulator(Emulation::default())));
        }
        let device = open_device(self.device.as_deref().or(needs_emulator.then_some("emulator")))?;
        if device.name() == "emulator" {
            let options = Emulation::default().check(check).counters(counters.is_some());
            let options = options.estimates(estimate.is_some()).only_estimates(self.out.is_none());
            return Device::emulator_for(device.target(), options.progress(progress::counting("workgroups")));
        }
        if estimate.is_some() {
            return Err(Error::new(format!("there is no estimate for {device}"))
                .help("the model is of gfx942 code on an MI300X, and runs with `--device emulator`"));
        }
        if needs_emulator {
            wrong_usage(&format!("--check and --counters need the emulator, and the device is {}", device.name()));
        }
        Ok(device)
    }
}
