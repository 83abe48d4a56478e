//! The emulator as a device.

use super::gpu::Call;
use super::host::{HostBytes, apart_from_rayon, watched, with_host_memory};
use crate::{Argument, limits};
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use wave_core::ir::Signature;
use wave_core::print::Log;
use wave_core::{DType, Error, Result, Target};
use wave_emulator::{Buffer, CodeObject, Counters, Estimate, Kernel, Launch, Options};

/// What it runs. The first is the default.
pub(super) const TARGETS: [Target; 3] = [Target::Gfx942, Target::Gfx90a, Target::Gfx950];

/// How the emulator runs kernels. By default it neither checks, counts nor estimates.
#[derive(Clone, Default)]
pub struct Emulation {
    check: bool,
    counters: bool,
    estimates: bool,
    only_estimates: bool,
    progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
    interrupt: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Emulation {
    /// Looks for races, bad accesses and missing waits. A launch with a finding gives an error that lists them.
    #[must_use]
    pub fn check(self, check: bool) -> Self {
        Self { check, ..self }
    }

    /// Counts instructions and bytes, for [`Device::take_counters`](crate::Device::take_counters).
    #[must_use]
    pub fn counters(self, counters: bool) -> Self {
        Self { counters, ..self }
    }

    /// Estimates each dispatch's time on an MI300X, for [`Device::take_estimates`](crate::Device::take_estimates). A
    /// launch that has no estimate gives an error that says why.
    #[must_use]
    pub fn estimates(self, estimates: bool) -> Self {
        Self { estimates, ..self }
    }

    /// Like [`estimates`](Self::estimates), but runs only the sample of workgroups that an estimate needs, which takes
    /// about a second at any size. The outputs then mean nothing, and what does not run is neither checked nor counted.
    #[must_use]
    pub fn only_estimates(self, only_estimates: bool) -> Self {
        Self { only_estimates, ..self }
    }

    /// Calls `progress(done, total)`, from any thread, each time a workgroup finishes. The launch holds its tensors
    /// meanwhile, so `progress` would wait for ever if it used one.
    #[must_use]
    pub fn progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Calls `interrupt` on the launching thread, about 20 times a second. Once it gives `true`, the launch ends with
    /// an error, and its outputs may be partly written. Like `progress`, it must not use the launch's tensors.
    #[must_use]
    pub fn interrupt(self, interrupt: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { interrupt: Some(Arc::new(interrupt)), ..self }
    }
}

impl fmt::Debug for Emulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emulation")
            .field("check", &self.check)
            .field("counters", &self.counters)
            .field("estimates", &self.estimates)
            .field("only_estimates", &self.only_estimates)
            .finish_non_exhaustive()
    }
}

pub(crate) struct Emulator {
    options: Emulation,
    counters: Mutex<Vec<Counters>>,
    estimates: Mutex<Vec<Estimate>>,
}

/// The memory of one launch, as the code sees it.
pub(crate) struct Session<'a> {
    emulator: &'a Emulator,
    code: &'a CodeObject,
    buffers: Vec<Buffer<'a>>,
    /// The place of the first workspace among those.
    first_workspace: usize,
    /// The names of the outputs and workspaces.
    written: Vec<String>,
    /// Whether an output may hold indices, by which a later launch finds its work.
    has_indices: bool,
    /// The dispatches that were only estimated.
    skipped: Vec<Work>,
}

/// One dispatch.
struct Work {
    entry: String,
    workgroups: u32,
    threads: u32,
    shared_bytes: u32,
    arguments: Vec<u8>,
    log: Option<Log>,
}

/// The device address of a launch's argument or, after those, of a workspace. They lie far apart, so that a stray
/// access meets no other, and keep the alignment that they have on the host.
pub(crate) fn address(slot: usize, host_address: u64) -> u64 {
    ((slot as u64 + 1) << 40) + host_address % 256
}

impl Emulator {
    pub(super) fn new(options: Emulation) -> Self {
        Self { options, counters: Mutex::default(), estimates: Mutex::default() }
    }

    /// One like this, which counts.
    pub(super) fn counting(&self) -> Self {
        Self::new(self.options.clone().counters(true))
    }

    /// One like this, which only estimates.
    pub(super) fn estimating(&self) -> Self {
        Self::new(self.options.clone().only_estimates(true))
    }

    pub(super) fn take_counters(&self) -> Vec<Counters> {
        std::mem::take(&mut self.counters.lock())
    }

    pub(super) fn take_estimates(&self) -> Vec<Estimate> {
        std::mem::take(&mut self.estimates.lock())
    }

    fn is_estimating(&self) -> bool {
        self.options.estimates || self.options.only_estimates
    }

    /// The workgroups of a persistent grid. A check uses few, so that small problems take each round its loop too.
    pub fn resident(&self, target: Target) -> u32 {
        if self.options.check && !self.is_estimating() { 3 } else { target.description().compute_units }
    }

    /// Lends `run` a session with the tensors of checked arguments, and with workspaces of the given sizes.
    pub fn session(
        &self,
        code: &CodeObject,
        signature: &Signature,
        arguments: &[Argument],
        workspaces: &[usize],
        run: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<()> {
        let more = workspaces.iter().fold(0, |total: u64, &bytes| total.saturating_add(bytes as u64));
        with_host_memory(arguments, more, |tensors| {
            let spaces = workspaces.iter().map(|&bytes| {
                let mut space = limits::room_for("a workspace", bytes)?;
                // As a float of any width this is a NaN, so code that counts on zeros shows.
                space.resize(bytes, 0xff);
                Ok(space)
            });
            let mut spaces = spaces.collect::<Result<Vec<_>>>()?;
            let mut buffers = Vec::new();
            for (slot, (bytes, param)) in tensors.into_iter().zip(&signature.params).enumerate() {
                let (start, buffer) = match bytes {
                    HostBytes::None => continue,
                    HostBytes::Input(bytes) => (bytes.as_ptr(), Buffer::read_only(&param.name, bytes)),
                    HostBytes::Output(bytes) => (bytes.as_ptr(), Buffer::writable(&param.name, bytes)),
                };
                buffers.push(buffer.at(address(slot, start as u64)));
            }
            let outputs = || signature.params.iter().zip(arguments).filter(|(param, _)| param.output);
            let mut written: Vec<_> = outputs().map(|(param, _)| param.name.clone()).collect();
            let first_workspace = buffers.len();
            for (i, space) in spaces.iter_mut().enumerate() {
                let name = format!("workspace {i}");
                buffers.push(Buffer::writable(&name, space).at(address(arguments.len() + i, 0)));
                written.push(name);
            }
            let mut types = outputs().filter_map(|(_, argument)| Some(argument.tensor()?.dtype()));
            let has_indices = types.any(|dtype: DType| !dtype.is_float() && dtype.bytes() >= 4);
            run(&mut Session {
                emulator: self,
                code,
                buffers,
                first_workspace,
                written,
                has_indices,
                skipped: Vec::new(),
            })
        })
    }
}

impl Session<'_> {
    pub fn launch(&mut self, call: &Call) -> Result<()> {
        let work = Work {
            entry: call.dispatch.entry.clone(),
            workgroups: call.workgroups,
            threads: call.dispatch.threads,
            shared_bytes: call.dispatch.shared_bytes,
            arguments: call.arguments.into(),
            log: call.dispatch.log.clone(),
        };
        if self.emulator.is_estimating() {
            let estimate = self.estimate(&work)?;
            // The integers of a product are data, and would take long to make.
            let makes_indices = self.has_indices && estimate.matrix_busy == 0.0;
            self.emulator.estimates.lock().push(estimate);
            if self.emulator.options.only_estimates && !makes_indices {
                self.skipped.push(work);
                return Ok(());
            }
        }
        self.catch_up()?;
        self.run(&work)
    }

    fn estimate(&mut self, work: &Work) -> Result<Estimate> {
        let estimate = self.emulate(work, Kernel::estimate);
        let uses_results = |estimate: &Estimate| estimate.depends_on.iter().any(|name| self.written.contains(name));
        if self.skipped.is_empty() || estimate.as_ref().is_ok_and(|estimate| !uses_results(estimate)) {
            return estimate;
        }
        self.catch_up()?;
        self.emulate(work, Kernel::estimate)
    }

    /// Runs the dispatches that were skipped, since their results are needed after all.
    fn catch_up(&mut self) -> Result<()> {
        std::mem::take(&mut self.skipped).iter().try_for_each(|work| self.run(work))
    }

    fn run(&mut self, work: &Work) -> Result<()> {
        let report = self.emulate(work, Kernel::run)?;
        if let Some(log) = &work.log {
            log.show(self.bytes_of(log));
        }
        self.emulator.counters.lock().extend(report.counters);
        if report.findings.is_empty() {
            return Ok(());
        }
        let findings: Vec<_> = report.findings.iter().map(ToString::to_string).collect();
        Err(Error::new(format!("the check of `{}` failed\n{}", work.entry, findings.join("\n"))))
    }

    fn bytes_of(&mut self, log: &Log) -> &mut [u8] {
        self.buffers[self.first_workspace + log.buffer as usize].bytes_mut().expect("a workspace is writable")
    }

    fn emulate<T: Send>(
        &mut self,
        work: &Work,
        task: fn(&Kernel, &Launch, &mut [Buffer], &Options) -> Result<T, wave_emulator::Error>,
    ) -> Result<T> {
        if let Some(log) = &work.log {
            self.bytes_of(log)[..Log::WORD].fill(0);
        }
        let Emulation { check, counters, progress, interrupt, .. } = &self.emulator.options;
        let launch = Launch::packed([work.workgroups, 1, 1], [work.threads, 1, 1], &work.arguments);
        let launch = launch.dynamic_lds(work.shared_bytes);
        let interrupted = AtomicBool::new(false);
        let mut options = Options::default().check(*check).counters(*counters).interrupt(&interrupted);
        if let Some(progress) = progress {
            options = options.progress(&**progress);
        }
        let run = || task(self.code.kernel(&work.entry)?, &launch, &mut self.buffers, &options);
        let outcome = match interrupt {
            None => apart_from_rayon(run)?,
            Some(interrupt) => watched(run, || {
                if !interrupted.load(Ordering::Relaxed) && interrupt() {
                    interrupted.store(true, Ordering::Relaxed);
                }
            })?,
        };
        outcome.map_err(|error| match error {
            wave_emulator::Error::NoEstimate { .. } => Error::new(error.to_string()),
            _ => Error::new(format!("`{}` failed in the emulator: {error}", work.entry)),
        })
    }
}
