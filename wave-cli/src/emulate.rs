//! `wave emulate`: runs any code object for gfx90a, gfx942 or gfx950 on the tensors of a file.

use crate::{Checks, progress};
use std::path::PathBuf;
use wave::{Error, Result};
use wave_emulator::{CodeObject, Fitted, Options};
use wave_harness::files;
use wave_harness::launch_file::LaunchFile;
use wave_runtime::limits;

#[derive(clap::Args)]
pub(crate) struct Emulate {
    /// The code object
    #[arg(value_name = "FILE.hsaco")]
    code: PathBuf,
    /// The kernel's name, grid, block and arguments
    #[arg(long, value_name = "FILE.json")]
    launch: PathBuf,
    /// The tensors
    #[arg(long = "in", value_name = "IN.safetensors", required_unless_present = "estimate")]
    input: Option<PathBuf>,
    /// Where to write every tensor, as the kernel left it
    #[arg(long, value_name = "OUT.safetensors", required_unless_present = "estimate", requires = "input")]
    out: Option<PathBuf>,
    #[command(flatten)]
    checks: Checks,
    /// The most instructions that one wave may execute
    #[arg(long, value_name = "N")]
    step_limit: Option<u64>,
    /// Other values for the estimate's fitted constants, as a JSON object
    #[arg(long, hide = true, requires = "estimate", value_parser = |text: &str| serde_json::from_str::<Fitted>(text))]
    fitted: Option<Fitted>,
}

impl Emulate {
    pub fn run(self) -> Result<()> {
        self.checks.require_out(self.out.as_deref());
        let code = CodeObject::load(&files::read(&self.code, limits::CODE_OBJECT)?);
        let code = code.map_err(|why| Error::new(format!("{}: {why}", self.code.display())))?;
        let launch = LaunchFile::parse(&self.launch, &files::read(&self.launch, limits::LAUNCH_FILE)?)?;
        // The kernel works on the file's own bytes, which are then the output file.
        let mut file = self.input.as_ref().map(|path| files::read(path, limits::tensor_file())).transpose()?;

        let progress = progress::counting("workgroups");
        let options = Options::default().check(self.checks.check).counters(self.checks.counters.is_some());
        let options = self.step_limit.map_or(options, |limit| options.step_limit(limit)).progress(&progress);
        if self.checks.estimate.is_some() {
            let options = self.fitted.as_ref().map_or(options, |fitted| options.fitted(fitted));
            let input = self.input.as_deref().zip(file.as_deref_mut());
            self.checks.write_estimate(&[launch.estimate(&code, input, &options)?])?;
        }
        let (Some(input), Some(mut file), Some(out)) = (&self.input, file, &self.out) else { return Ok(()) };
        let report = launch.run(&code, input, &mut file, &options)?;
        drop(progress);

        report.findings.iter().for_each(|finding| files::say(format_args!("{finding}\n")));
        files::write(out, &file)?;
        self.checks.write_counters(report.counters.as_slice())?;
        match report.findings.len() {
            0 => Ok(()),
            1 => Err(Error::new(format!("the check of `{}` has 1 finding", launch.kernel))),
            count => Err(Error::new(format!("the check of `{}` has {count} findings", launch.kernel))),
        }
    }
}
