//! Every test that needs the compiler, in one program, since each program that links MLIR is large.
//!
//! A case of `device/` runs on each device, as `DEVICE::GROUP::CASE`, and shows as ignored where the device is absent.
//! The program needs no other file for those, so it can be copied to a machine with a GPU. Given `wave` as its first
//! argument, it is the `wave` command, and given `own-command`, that example. `random` runs random kernels, and
//! `scaling` a benchmark.

mod device;
mod host;
mod manual;
mod random;
mod scaling;

use libtest_mimic::{Arguments, Failed, Trial};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use wave::{Device, Emulation, Target};

type Outcome<T = ()> = Result<T, Failed>;

/// Fails the test with a message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($message)+).into()),
        }
    };
}
use ensure;

/// A test that any device can run.
struct Case {
    name: String,
    run: Arc<dyn Fn(&Device) -> Outcome + Send + Sync>,
    /// Whether it is about compiled code, which the reference device has none of.
    compiled_only: bool,
    /// Whether it would only repeat on other devices what cases that compile less show there.
    reference_only: bool,
    /// Whether it launches code that was compiled earlier, which the simulator cannot run either.
    precompiled: bool,
    /// Whether it calls a GPU's driver. A capture forbids much to other threads, so it gets a process of its own.
    on_streams: bool,
    /// Whether it is ignored unless `--ignored` asks for it.
    on_request: bool,
    /// Checks what it writes to standard error, for which it gets a process of its own.
    shows: Option<fn(&str) -> Outcome>,
}

impl Case {
    fn new(name: impl Into<String>, run: impl Fn(&Device) -> Outcome + Send + Sync + 'static) -> Self {
        let (name, run) = (name.into().replace(' ', ","), Arc::new(run));
        let (compiled_only, reference_only, precompiled, on_streams, on_request, shows) = Default::default();
        Self { name, run, compiled_only, reference_only, precompiled, on_streams, on_request, shows }
    }

    fn on_request(self) -> Self {
        Self { on_request: true, ..self }
    }

    fn showing(self, check: fn(&str) -> Outcome) -> Self {
        Self { shows: Some(check), ..self }
    }

    fn compiled_only(self) -> Self {
        Self { compiled_only: true, ..self }
    }

    fn reference_only(self) -> Self {
        Self { reference_only: true, ..self }
    }

    fn precompiled(self) -> Self {
        Self { precompiled: true, ..self.compiled_only() }
    }

    fn on_streams(self) -> Self {
        Self { on_streams: true, ..self.precompiled() }
    }

    fn suits(&self, device: &str) -> bool {
        match device {
            "reference" => !self.compiled_only,
            _ if self.reference_only => false,
            _ if device.ends_with("emulator") => !self.on_streams,
            _ => !(self.precompiled && device.ends_with("simulator")),
        }
    }

    /// Whether it runs unasked. The simulator is slow, so it takes the groups with the most to show about a schedule.
    fn is_routine(&self, device: &str) -> bool {
        let groups: &[&str] = match device {
            "sm_90a_simulator" => &[
                "pipelines",
                "products",
                "repacking",
                "named_tiles",
                "control",
                "shifts",
                "merges",
                "printing::steps",
                "library",
                "gradients::library",
                "gradients::random",
                "examples",
                "regressions",
                "in_place",
                "user_kernels",
                "random",
            ],
            "sm_80_simulator" => &["pipelines", "random", "edges::attention::too_much"],
            "gfx942_simulator" => &[],
            "emulator" if self.name.starts_with("repacking") => &[],
            "gfx950_emulator" => &["products", "packed"],
            "gfx90a_emulator" => &["products"],
            _ => return !self.on_request,
        };
        !self.on_request && groups.iter().any(|group| self.name.starts_with(group))
    }
}

/// Cases named after their functions.
macro_rules! cases {
    ($($function:ident),* $(,)?) => { vec![$($crate::Case::new(stringify!($function), $function)),*] };
}
use cases;

/// Passes if `result` is an error that says each of `phrases`.
fn refused<T>(result: wave::Result<T>, phrases: &[&str]) -> Outcome {
    let Err(error) = result else { return Err(format!("expected an error that says {phrases:?}").into()) };
    let text = error.to_string();
    ensure!(phrases.iter().all(|phrase| text.contains(phrase)), "expected {phrases:?} in: {text}");
    Ok(())
}

fn main() -> ExitCode {
    if std::env::var_os("WAVE_WARNINGS").is_none() {
        // Many tests give constraints that have no effect on some device.
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("WAVE_WARNINGS", "0") };
    }
    match std::env::args_os().nth(1).as_deref().and_then(|first| first.to_str()) {
        Some("wave") => return wave_cli::main(std::env::args_os().skip(1)),
        Some("own-command") => return host::own_command::example::kernels().main_with(std::env::args_os().skip(1)),
        Some("random") => {
            // SAFETY: no other thread has started.
            unsafe { std::env::set_var("WAVE_CACHE_MIB", "0") };
            return random::campaign::main(std::env::args_os().skip(1));
        }
        Some("scaling") => return scaling::main(),
        _ => {}
    }
    let cache = tempfile::tempdir().expect("there is a folder for temporary files");
    // SAFETY: no other thread has started.
    unsafe { std::env::set_var("WAVE_CACHE_DIR", cache.path()) };
    let devices = [
        ("reference", Some(Device::reference())),
        ("emulator", Some(Device::emulator(Emulation::default().check(true)))),
        ("gfx950_emulator", Device::emulator_for(Target::Gfx950, Emulation::default().check(true)).ok()),
        ("gfx90a_emulator", Device::emulator_for(Target::Gfx90a, Emulation::default().check(true)).ok()),
        ("sm_90a_simulator", Some(Device::simulator(Target::Sm90a))),
        ("sm_80_simulator", Some(Device::simulator(Target::Sm80))),
        ("gfx942_simulator", Some(Device::simulator(Target::Gfx942))),
        ("sm_90a", Device::open("cuda:sm_90a").ok()),
        ("sm_80", Device::open("cuda:sm_80").ok()),
        ("hip", Device::open("hip").ok()),
    ];
    let (mut trials, cases) = (host::trials(), device::cases());
    trials.push(Trial::test("random::race_free_kernels_stay_parallel", random::race_free_kernels_stay_parallel));
    trials.push(Trial::test("shifts::lags_where_it_may", device::lags_where_it_may));
    trials.extend(device::gradient_refusals());
    for (prefix, device) in devices {
        for case in cases.iter().filter(|case| case.suits(prefix)) {
            let (name, run, absent) = (format!("{prefix}::{}", case.name), case.run.clone(), device.is_none());
            let (alone, device, on_streams, shows) = (name.clone(), device.clone(), case.on_streams, case.shows);
            let trial = Trial::test(name, move || {
                let device = device.ok_or("the device is absent")?;
                if let Some(check) = shows.filter(|_| !is_alone()) {
                    return check(&error_output_of(&alone)?);
                }
                if on_streams && !is_alone() {
                    return in_new_process(&alone);
                }
                // One fault fails all later work on a GPU in this process, so a test that meets one starts anew.
                run(&device).or_else(|failure| {
                    if device.synchronize().is_err() && !is_alone() { in_new_process(&alone) } else { Err(failure) }
                })
            });
            trials.push(trial.with_ignored_flag(absent || !case.is_routine(prefix)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

const ALONE: &str = "WAVE_TEST_ALONE";

/// Whether [`in_new_process`] started this process.
fn is_alone() -> bool {
    std::env::var_os(ALONE).is_some()
}

/// Runs one test in a process of its own.
fn in_new_process(name: &str) -> Outcome {
    error_output_of(name).map(|text| eprint!("{text}"))
}

/// Likewise, and gives what it wrote to standard error.
fn error_output_of(name: &str) -> Outcome<String> {
    let output =
        Command::new(std::env::current_exe()?).args(["--include-ignored", "--exact", name]).env(ALONE, "1").output()?;
    let [said, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let passed = output.status.success() && said.contains(" 1 passed");
    ensure!(passed, "{errors}{}", said.split("failures:").nth(1).unwrap_or(&said).trim());
    Ok(errors.into())
}
