//! Judges samples in a process of its own, so that an abort, a hang, a runaway or a GPU fault costs one sample.
//!
//! A request is a line of JSON on the worker's standard input, and its verdict a line on its standard output. An empty
//! line before that says that the sample has been compiled.

use super::choices::Edits;
use super::generate::Sample;
use super::gradients;
use super::judge::{Verdict, judge};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use wave::Device;

/// The worker's side. It ends when its input does, and says when a fault has spoilt its GPU context.
pub fn serve(device: &Device, of_gradients: bool) -> std::io::Result<()> {
    for line in std::io::stdin().lines() {
        let (seed, edits) = serde_json::from_str(&line?)?;
        let verdict = match of_gradients {
            true => gradients::judge(seed, device),
            false => judge(&Sample::new(seed, edits), device, &|| println!()),
        };
        let spoilt = device.synchronize().is_err();
        println!("{}", serde_json::to_string(&(verdict, spoilt))?);
    }
    Ok(())
}

/// What one sample may take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub compiling: Duration,
    pub time: Duration,
    /// Resident memory, since a GPU's driver reserves far more addresses than it uses.
    pub mebibytes: u64,
}

/// Starts a process when it needs one.
pub struct Worker<'a> {
    device: &'a str,
    of_gradients: bool,
    limits: Limits,
    process: Option<Process>,
}

struct Process {
    child: Child,
    lines: Receiver<String>,
    errors: std::fs::File,
}

impl Process {
    /// The verdict, and whether the process is of no more use.
    fn answer(&mut self, limits: Limits) -> std::io::Result<(Verdict, bool)> {
        let (start, mut compiled) = (Instant::now(), false);
        let failure = loop {
            match self.lines.recv_timeout(Duration::from_millis(100)) {
                Ok(line) if line.is_empty() => compiled = true,
                Ok(line) => return Ok(serde_json::from_str(&line)?),
                Err(RecvTimeoutError::Disconnected) => break format!("the process ended with {}", self.child.wait()?),
                _ if !compiled && start.elapsed() > limits.compiling => return Ok((Verdict::Slow, true)),
                _ if start.elapsed() > limits.time => break format!("no answer in {:?}", limits.time),
                _ if self.mebibytes() > Some(limits.mebibytes) => break format!("more than {} MiB", limits.mebibytes),
                _ => {}
            }
        };
        Ok((Verdict::Failed(failure), true))
    }

    fn mebibytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kibibytes: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes >> 10)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

impl<'a> Worker<'a> {
    pub fn new(device: &'a str, of_gradients: bool, limits: Limits) -> Self {
        Self { device, of_gradients, limits, process: None }
    }

    pub fn judge(&mut self, seed: u64, edits: &Edits) -> Verdict {
        self.ask(seed, edits).unwrap_or_else(|error| Verdict::Failed(format!("the worker cannot be reached: {error}")))
    }

    fn start(&self) -> std::io::Result<Process> {
        let errors = tempfile::tempfile()?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["random", "--worker", "--device", self.device])
            .args(self.of_gradients.then_some("--gradients"))
            .envs([("RAYON_NUM_THREADS", "1"), ("RUST_BACKTRACE", "0")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn()?;
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().expect("it is piped")), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Process { child, lines, errors })
    }

    fn ask(&mut self, seed: u64, edits: &Edits) -> std::io::Result<Verdict> {
        let mut process = self.process.take().map_or_else(|| self.start(), Ok)?;
        writeln!(process.child.stdin.as_ref().expect("it is piped"), "{}", serde_json::to_string(&(seed, edits))?)?;
        let (verdict, spoilt) = process.answer(self.limits)?;
        let mut said = Vec::new();
        process.errors.rewind()?;
        process.errors.read_to_end(&mut said)?;
        self.process = (!spoilt && said.is_empty()).then_some(process);
        Ok(match (verdict, String::from_utf8_lossy(&said).trim()) {
            (Verdict::Failed(text), said) if !said.is_empty() => Verdict::Failed(format!("{text}\n{said}")),
            (verdict, _) => verdict,
        })
    }
}
