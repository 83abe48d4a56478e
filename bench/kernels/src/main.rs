//! Compiles the benchmark's kernels into a bundle for `bench/hopper/user_kernels.py`, or estimates their times.

mod estimate;

use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use user_kernels::Case;
use wave::{AnyKernel, Compiled, Constraints, Error, Result, Target};
use wave_harness::recipe::Recipe;
use wave_runtime::store::{self, Bundled, Contents};

/// Writes the bundle FOLDER/user.wave, and each kernel's code, launch plan and schedule. One that does not compile is
/// skipped
#[derive(Parser)]
struct Arguments {
    /// Where the files go
    folder: PathBuf,
    /// gfx942, gfx90a, gfx950, sm_80 or sm_90a
    target: Target,
    /// The cases, or all of them if none is named. Constraints follow an @, as in gated_mlp@stages=3,shared=w1+w2.
    /// A kernel of the library takes what `wave compile --set` takes, as in lib:gemm@dtype=bf16,M=128,N=6144,K=4096
    #[arg(value_name = "NAME[@KEY=VALUE,...]")]
    names: Vec<String>,
    /// Print a table of estimated times on an MI300X instead. The status is 1 if a kernel that is bound by matrix work
    /// keeps the matrix units less than 0.7 times as busy as the library's GEMM does
    #[arg(long)]
    estimate: bool,
}

fn main() -> ExitCode {
    match Arguments::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Arguments {
    fn run(mut self) -> Result<()> {
        if self.names.is_empty() {
            self.names = user_kernels::cases().iter().map(|case| case.name.into()).collect();
        }
        let kernels = self.names.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
        std::fs::create_dir_all(&self.folder)
            .map_err(|why| Error::new(format!("cannot make the folder {}: {why}", self.folder.display())))?;
        if self.estimate {
            return match self.target {
                Target::Gfx942 => estimate::print_table(&self.names, &self.folder),
                other => Err(Error::new(format!("there is no estimate for {other}")).help("the model is of gfx942")),
            };
        }

        let mut bundle = Contents::default();
        for (name, kernel) in self.names.iter().zip(kernels) {
            let code = self.folder.join(format!("{name}.{}", if self.target.is_amd() { "hsaco" } else { "ptx" }));
            let plan = self.folder.join(format!("{name}.json"));
            let schedule = self.folder.join(format!("{name}.schedule"));
            let start = Instant::now();
            match kernel.compile(self.target) {
                Ok(compiled) => {
                    println!("{name}: {:.2} s", start.elapsed().as_secs_f64());
                    let stages = compiled.stages().filter(|(stage, _)| *stage == "schedule");
                    let text: String = stages.map(|(_, text)| text).collect();
                    let json = compiled.plan();
                    store::replace(&[
                        (&code, compiled.code()),
                        (&plan, json.as_bytes()),
                        (&schedule, text.as_bytes()),
                    ])?;
                    bundle.kernels.insert(name.clone(), one_variant(&kernel, &compiled)?);
                }
                Err(error) => {
                    println!("{name}: FAILED: {error}");
                    // Files of an earlier run would pass for this one's.
                    [code, plan, schedule].iter().try_for_each(|path| store::remove(path))?;
                }
            }
        }
        let path = self.folder.join("user.wave");
        store::replace(&[(&path, &bundle.to_bytes())])?;
        println!("{} has {} of {} kernels", path.display(), bundle.kernels.len(), self.names.len());
        Ok(())
    }
}

/// The kernel that `NAME@KEY=VALUE,...` stands for.
fn find(full_name: &str) -> Result<AnyKernel> {
    let (name, pairs) = name_and_settings(full_name)?;
    if let Some(name) = name.strip_prefix("lib:") {
        return Recipe::new(name, &pairs)?.ahead_of_time();
    }
    let mut constraints = Constraints::new();
    pairs.iter().try_for_each(|(key, value)| constraints.set(key, value))?;
    Ok(case(name)?.sized().with(constraints))
}

fn name_and_settings(full_name: &str) -> Result<(&str, Vec<(String, String)>)> {
    if full_name.contains(std::path::is_separator) {
        return Err(Error::new(format!("`{full_name}` cannot be the name of a file")));
    }
    let (name, settings) = full_name.split_once('@').unwrap_or((full_name, ""));
    let mut pairs = vec![("watchdog".to_owned(), "false".to_owned())];
    for setting in settings.split_terminator(',') {
        let (key, value) = setting.split_once('=').ok_or_else(|| {
            Error::new(format!("`{setting}` in `{full_name}` is not of the form KEY=VALUE"))
                .help("join the items of a list with `+`")
        })?;
        pairs.push((key.into(), value.into()));
    }
    Ok((name, pairs))
}

fn case(name: &str) -> Result<Case> {
    let cases = [user_kernels::cases(), user_kernels::gradients()?].concat();
    cases.iter().find(|case| case.name == name).cloned().ok_or_else(|| {
        let names: Vec<_> = cases.iter().map(|case| case.name).collect();
        Error::new(format!("no case is called `{name}`")).help(format!("the cases are {}", names.join(", ")))
    })
}

/// A bundle's entry with only the code for contiguous, aligned tensors. `Bundle::add` would compile up to five variants.
fn one_variant(kernel: &AnyKernel, compiled: &Compiled) -> Result<Bundled> {
    // A plan has the signature, and every field of a variant but its code.
    let mut plan: serde_json::Value = serde_json::from_str(&compiled.plan()).expect("a plan is JSON");
    plan["code"] = compiled.code().into();
    let signature = serde_json::from_value(plan["signature"].take()).expect("a plan has a signature");
    let variant = serde_json::from_value(plan).expect("a plan has a variant's fields");
    Ok(Bundled { ir: kernel.ir()?, signature, targets: vec![(compiled.target(), vec![variant])] })
}
