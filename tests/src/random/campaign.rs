//! `suite random`: runs many seeds in several processes, shrinks the failures, and counts the outcomes.

use super::choices::Edits;
use super::generate::{Family, Sample};
use super::judge::Verdict;
use super::shrink::shrink;
use super::source::source;
use super::worker::{Limits, Worker, serve};
use clap::Parser;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use wave::{Device, Emulation};

/// Later failures of a kind are only listed.
const SHRUNK_OF_A_KIND: usize = 8;

/// Compares random kernels with the reference interpreter.
#[derive(Parser)]
#[command(name = "suite random")]
struct Options {
    /// `emulator` or `emulator:gfx950` (with the checker), `simulator:sm_90a`, `cuda`, `cuda:sm_80`, or any other device.
    #[arg(long, default_value = "emulator")]
    device: String,
    /// Seeds and ranges of them, such as `0..20000` or `7,12`.
    #[arg(long, default_value = "0..1000", value_delimiter = ',', value_parser = seeds)]
    seeds: Vec<Range<u64>>,
    /// Skips the seeds of the other families.
    #[arg(long)]
    only: Option<Family>,
    /// Compares the gradients of other random kernels with finite differences. Their failures are not made small.
    #[arg(long, conflicts_with_all = ["only", "edits", "print", "shrink"])]
    gradients: bool,
    /// The number of processes.
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// Starts no seed after this many seconds.
    #[arg(long)]
    stop_after: Option<u64>,
    /// The seconds to spend on making each failure small.
    #[arg(long, default_value_t = 30)]
    shrink: u64,
    /// The seconds after which a seed that is still being compiled is set aside.
    #[arg(long, default_value_t = 30)]
    compiling: u64,
    /// The seconds after which a seed counts as hung.
    #[arg(long, default_value_t = 120)]
    patience: u64,
    /// The MiB of memory past which a process is ended.
    #[arg(long, default_value_t = 3072)]
    memory: u64,
    /// Runs the seeds as a shrunk failure says.
    #[arg(long, value_parser = edits, default_value = "")]
    edits: Edits,
    /// Prints the kernels, and runs nothing.
    #[arg(long)]
    print: bool,
    #[arg(long, hide = true)]
    worker: bool,
}

fn seeds(text: &str) -> Result<Range<u64>, std::num::ParseIntError> {
    Ok(match text.split_once("..") {
        Some((start, end)) => start.parse()?..end.parse()?,
        None => text.parse().map(|seed: u64| seed..seed.saturating_add(1))?,
    })
}

fn edits(text: &str) -> Result<Edits, std::num::ParseIntError> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once(':').unwrap_or((pair, "")));
    pairs.map(|(key, answer)| Ok((u64::from_str_radix(key, 16)?, u64::from_str_radix(answer, 16)?))).collect()
}

pub fn main(arguments: impl Iterator<Item = std::ffi::OsString>) -> ExitCode {
    run(&Options::parse_from(arguments)).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

fn run(options: &Options) -> Result<ExitCode, Box<dyn std::error::Error>> {
    let seeds = options.seeds.iter().cloned().flatten();
    let seeds = seeds.filter(|seed| options.only.is_none_or(|family| family == Family::of(*seed)));
    if options.print {
        seeds.for_each(|seed| println!("{}", source(&Sample::new(seed, options.edits.clone()))));
        return Ok(ExitCode::SUCCESS);
    }
    let device = match Device::open(&options.device)? {
        device if device.name() == "emulator" => {
            Device::emulator_for(device.target(), Emulation::default().check(true))?
        }
        device => device,
    };
    if options.worker {
        return Ok(serve(&device, options.gradients).map(|()| ExitCode::SUCCESS)?);
    }
    let (start, seeds, verdicts) = (Instant::now(), Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let in_time = || options.stop_after.is_none_or(|seconds| start.elapsed().as_secs() < seconds);
    let [compiling, time] = [options.compiling, options.patience].map(Duration::from_secs);
    let limits = Limits { compiling, time, mebibytes: options.memory };
    let times = Mutex::new(BinaryHeap::new());
    let shrunk = Mutex::new(BTreeMap::<_, usize>::new());
    let is_new = |verdict: &Verdict| {
        let mut shrunk = shrunk.lock().expect("no thread panics");
        *shrunk.entry(verdict.kind()).and_modify(|count| *count += 1).or_default() < SHRUNK_OF_A_KIND
    };
    let shrinks = options.shrink > 0 && options.edits.is_empty() && !options.gradients;
    let work = || {
        let mut worker = Worker::new(&options.device, options.gradients, limits);
        while let Some(seed) = { seeds.lock().expect("no thread panics").next() }.filter(|_| in_time()) {
            let (began, verdict) = (Instant::now(), worker.judge(seed, &options.edits));
            times.lock().expect("no thread panics").push((began.elapsed(), seed));
            match &verdict {
                Verdict::Failed(text) if !shrinks || !is_new(&verdict) => println!("seed {seed}: {text}"),
                Verdict::Failed(_) => {
                    let time = Duration::from_secs(options.shrink);
                    println!("{}", shrink(seed, verdict.clone(), time, |edits| worker.judge(seed, edits)));
                }
                _ => {}
            }
            let mut verdicts = verdicts.lock().expect("no thread panics");
            verdicts.insert(seed, verdict);
            if verdicts.len() % 500 == 0 {
                eprintln!("{} seeds in {:.0?}", verdicts.len(), start.elapsed());
            }
        }
    };
    std::thread::scope(|scope| (0..options.jobs.max(1)).for_each(|_| drop(scope.spawn(work))));
    let (verdicts, times) = (verdicts.into_inner()?, times.into_inner()?.into_sorted_vec());
    let slowest: Vec<_> = times.iter().rev().take(5).map(|(time, seed)| format!("{seed} ({time:.1?})")).collect();
    println!("slowest seeds: {}", slowest.join(", "));
    let refused = list("refused", &verdicts, |verdict| matches!(verdict, Verdict::Refused(_)));
    let slow = list("slow", &verdicts, |verdict| *verdict == Verdict::Slow);
    let failed = list("FAILED", &verdicts, |verdict| matches!(verdict, Verdict::Failed(_)));
    let (count, time) = (verdicts.len(), start.elapsed());
    println!(
        "{count} seeds on {device} in {time:.0?}: {} agree, {refused} refused, {slow} slow to compile, {failed} failed",
        count - refused - slow - failed
    );
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints a line for each kind of the verdicts that pass `test`, and counts them.
fn list(label: &str, verdicts: &BTreeMap<u64, Verdict>, test: fn(&Verdict) -> bool) -> usize {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (seed, verdict) in verdicts.iter().filter(|(_, verdict)| test(verdict)) {
        kinds.entry(verdict.kind()).or_default().push(seed.to_string());
    }
    for (kind, seeds) in &kinds {
        let shown = &seeds[..seeds.len().min(if label == "refused" { 4 } else { 40 })];
        println!("{label} {:5}  {kind}  (seeds {})", seeds.len(), shown.join(","));
    }
    kinds.values().map(Vec::len).sum()
}
