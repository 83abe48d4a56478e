//! The devices, and the choice among them.

mod cuda;
pub(crate) mod emulator;
pub(crate) mod events;
pub(crate) mod gpu;
pub(crate) mod hip;
mod host;
pub(crate) mod reference;
mod resources;
pub(crate) mod simulator;
pub(crate) mod staging;
pub(crate) mod workspace;

pub use emulator::Emulation;
pub use events::Event;
pub(crate) use resources::{Block, Resources};
pub use simulator::Simulator;

use crate::environment::warn_once;
use emulator::Emulator;
use gpu::{Gpu, Stream};
use resources::Lease;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use wave_core::{Error, Result, Target};
use wave_emulator::{Counters, Estimate};

/// Something that runs kernels: a GPU, the emulator, the simulator or the reference interpreter. Clones are
/// the same device.
///
/// Work on a GPU is queued on a stream, in order: its default one, or one from [`new_stream`](Self::new_stream). On the others, a launch returns when it is done.
#[derive(Clone)]
pub struct Device {
    engine: Engine,
    place: Place,
    target: Target,
    stream: Stream,
    /// If wave made the stream.
    lease: Option<Arc<Lease>>,
}

#[derive(Clone)]
pub(crate) enum Engine {
    Reference,
    Simulator,
    Emulator(Arc<Emulator>),
    Gpu(Arc<Resources>),
}

/// Whose memory a tensor is in. Devices opened under one name share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Reference,
    Simulator,
    Emulator,
    Cuda(u32),
    Hip(u32),
}

const FORMS: &str = "the devices are `cuda`, `hip`, `emulator`, `simulator` and `reference`; \
    a number and a target may follow, as in `cuda:1` or `cuda:0:sm_80`";

impl Device {
    /// Opens `cuda`, `hip`, `emulator`, `simulator` or `reference`. The error says why it cannot run here.
    ///
    /// A GPU's number and a target may follow, as in `cuda:1` or `cuda:0:sm_80`. The reference device takes its
    /// default tile sizes from the target, which is `gfx942` unless another is named. So is the emulator's, as in
    /// `emulator:gfx950`. The simulator's is `sm_90a`.
    pub fn open(name: &str) -> Result<Self> {
        let unknown = || Error::new(format!("`{name}` is not a device")).help(FORMS);
        let lower = name.trim().to_ascii_lowercase();
        let mut parts = lower.split(':').peekable();
        let kind = parts.next().unwrap_or_default();
        let number = parts.next_if(|part| part.parse::<u32>().is_ok()).and_then(|part| part.parse().ok());
        let target: Option<Target> = parts.next().map(str::parse).transpose()?;
        if parts.next().is_some() {
            return Err(unknown());
        }
        let (device, targets) = match (kind, number.unwrap_or(0)) {
            ("reference", 0) => (Self::reference(), Target::ALL.to_vec()),
            ("simulator", 0) => (Self::simulator(Target::Sm90a), Target::ALL.to_vec()),
            ("emulator", 0) => (Self::emulator(Emulation::default()), emulator::TARGETS.to_vec()),
            ("cuda", number) => Self::on_gpu(Place::Cuda(number), cuda::open(number))?,
            ("hip", number) => Self::on_gpu(Place::Hip(number), hip::open(number))?,
            _ => return Err(unknown()),
        };
        let target = target.unwrap_or(device.target);
        device.with_target(target, &targets)
    }

    fn with_target(self, target: Target, runs: &[Target]) -> Result<Self> {
        if runs.contains(&target) {
            return Ok(Self { target, ..self });
        }
        let names: Vec<_> = runs.iter().map(|target| target.name()).collect();
        Err(Error::new(format!("{} cannot run code for {target}", self.name()))
            .help(format!("it runs {}", names.join(" and "))))
    }

    fn on_gpu(place: Place, gpu: Result<impl Gpu + 'static>) -> Result<(Self, Vec<Target>)> {
        let gpu = gpu.map_err(|why| Error::new(format!("{place} is not available: {why}")))?;
        let targets = gpu.info().targets.clone();
        Ok((Self::new(Engine::Gpu(Resources::of(place, gpu)), place, targets[0]), targets))
    }

    fn new(engine: Engine, place: Place, target: Target) -> Self {
        Self { engine, place, target, stream: Stream::DEFAULT, lease: None }
    }

    /// The first GPU that can run wave's code, or else the emulator. If there is a GPU and it cannot, as when its
    /// memory is full, a warning on standard error says why.
    pub fn best() -> Self {
        let mut refusal = None;
        for (kind, count) in [("hip", hip::count as fn() -> _), ("cuda", cuda::count)] {
            for number in 0..count().unwrap_or(0) {
                match Self::open(&format!("{kind}:{number}")) {
                    Ok(device) => return device,
                    Err(why) => refusal = refusal.or(Some(why)),
                }
            }
        }
        refusal.inspect(|why| warn_once("device", format_args!("kernels run in the emulator, since {why}")));
        Self::emulator(Emulation::default())
    }

    /// The interpreter of the IR, which compiles nothing.
    pub fn reference() -> Self {
        Self::new(Engine::Reference, Place::Reference, Target::Gfx942)
    }

    /// The simulator, which runs the compiler's schedule for `target` on the CPU. A deadlock, a race on shared memory
    /// or an access outside a tensor makes the launch fail. A launch needs the feature `jit`.
    pub fn simulator(target: Target) -> Self {
        Self::new(Engine::Simulator, Place::Simulator, target)
    }

    /// The emulator, which runs gfx942 machine code on the CPU.
    pub fn emulator(options: Emulation) -> Self {
        Self::new(Engine::Emulator(Arc::new(Emulator::new(options))), Place::Emulator, Target::Gfx942)
    }

    /// The emulator for any of AMD's targets.
    pub fn emulator_for(target: Target, options: Emulation) -> Result<Self> {
        Self::emulator(options).with_target(target, &emulator::TARGETS)
    }

    /// The same GPU, with its work queued on the caller's `CUstream` or `hipStream_t`. Other devices ignore it.
    /// A launch neither copies nor waits, so the stream may be capturing a graph.
    ///
    /// # Safety
    ///
    /// The stream belongs to this GPU (on CUDA, to its primary context), and outlives the result and every tensor made
    /// on it. The caller orders its work against that of other streams that use the same tensors, and keeps
    /// the tensors of a captured launch alive as long as its graph.
    #[must_use]
    pub unsafe fn on_stream(&self, stream: *mut c_void) -> Self {
        Self { stream: Stream(stream as usize), lease: None, ..self.clone() }
    }

    /// Its short name, such as `cuda:0` or `emulator`.
    pub fn name(&self) -> String {
        self.place.to_string()
    }

    /// What its kernels are compiled for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Whether it is real hardware.
    pub fn is_gpu(&self) -> bool {
        self.gpu().is_some()
    }

    /// What each dispatch since the last call executed, on an emulator with [`Emulation::counters`].
    pub fn take_counters(&self) -> Vec<Counters> {
        match &self.engine {
            Engine::Emulator(emulator) => emulator.take_counters(),
            _ => Vec::new(),
        }
    }

    /// The estimate of each dispatch since the last call, on an emulator with [`Emulation::estimates`].
    pub fn take_estimates(&self) -> Vec<Estimate> {
        match &self.engine {
            Engine::Emulator(emulator) => emulator.take_estimates(),
            _ => Vec::new(),
        }
    }

    /// The same device, but that an emulator counts, apart from what this one has counted.
    pub(crate) fn counting(&self) -> Self {
        match &self.engine {
            Engine::Emulator(emulator) => Self { engine: Engine::Emulator(emulator.counting().into()), ..self.clone() },
            _ => self.clone(),
        }
    }

    /// If this is an emulator, the same device but that it only estimates.
    pub(crate) fn estimating(&self) -> Option<Self> {
        let Engine::Emulator(emulator) = &self.engine else { return None };
        Some(Self { engine: Engine::Emulator(emulator.estimating().into()), ..self.clone() })
    }

    /// The targets whose code it takes, the best first.
    pub(crate) fn targets(&self) -> Vec<Target> {
        let all = self.gpu().map_or(&[self.target][..], |gpu| &gpu.info().targets).to_vec();
        all.into_iter().skip_while(|target| *target != self.target).collect()
    }

    pub(crate) fn compute_units(&self) -> Option<u32> {
        match &self.engine {
            Engine::Reference => None,
            Engine::Simulator | Engine::Emulator(_) => Some(self.target.description().compute_units),
            Engine::Gpu(resources) => Some(resources.gpu.info().compute_units),
        }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn gpu(&self) -> Option<&dyn Gpu> {
        self.resources().map(|resources| &*resources.gpu)
    }

    pub(crate) fn resources(&self) -> Option<&Arc<Resources>> {
        if let Engine::Gpu(resources) = &self.engine { Some(resources) } else { None }
    }

    /// Whether its stream is one of the caller's.
    pub(crate) fn has_foreign_stream(&self) -> bool {
        self.is_gpu() && self.stream != Stream::DEFAULT && self.lease.is_none()
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    pub(crate) fn stream(&self) -> Stream {
        self.stream
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reference => f.write_str("reference"),
            Self::Simulator => f.write_str("simulator"),
            Self::Emulator => f.write_str("emulator"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::Hip(number) => write!(f, "hip:{number}"),
        }
    }
}

/// Its name and what it is, such as `cuda:0 (NVIDIA H100 80GB HBM3, sm_90a)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, target, .. } = self;
        match &self.engine {
            Engine::Reference => write!(f, "{place} (the IR interpreter)"),
            Engine::Simulator => write!(f, "{place} (the schedule for {target} on the CPU)"),
            Engine::Emulator(_) => write!(f, "{place} ({target} machine code on the CPU)"),
            Engine::Gpu(resources) => write!(f, "{place} ({}, {target})", resources.gpu.info().model),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
