//! From a launch's arguments to a running kernel.
//!
//! The first launch with some shapes finds the dims' lengths, specialises and compiles the kernel, and works out its
//! plan. A later one checks its arguments, finds the plan, and fills in addresses and scalars.

mod arguments;
mod code;
mod facts;
mod graph;
mod lengths;
mod plan;
mod precompiled;
mod specialise;
mod tensor_map;
mod traced;
mod tune;
mod values;
mod variety;

pub use arguments::Argument;
pub use facts::Reach;
pub use graph::Graph;
pub(crate) use graph::{is_capturing, record_clear, refuse_in_capture};
pub use specialise::Specialised;
pub use tune::{Search, agreement, median_time};

use crate::device::{Device, Engine, Place, Simulator, reference, simulator};
use crate::store::Bundled;
use graph::Work;
use lengths::Lengths;
use parking_lot::RwLock;
use plan::Plan;
use precompiled::Precompiled;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use specialise::{Occasion, specialise};
use std::sync::Arc;
use traced::Traced;
use wave_core::compiled::{CompiledKernel, Variant};
use wave_core::ir::{ParamInfo, Signature};
use wave_core::{Constraints, Definition, Result, Target};

/// Past this many plans for one kernel, it forgets them.
const CAPACITY: usize = 4096;

/// Makes code on demand.
pub type Compiler = fn(&Specialised) -> Result<Variant>;

/// Looks at the code for each new shape of launch, and is told whether that code is new to it.
pub type Adviser = fn(&Specialised, &Variant, bool);

/// A kernel with its constraints, and the plans of its launches so far.
pub struct Launcher {
    source: Source,
    /// The scalar arguments that a length depends on.
    sizing: Vec<usize>,
    /// The assumptions that depend on a scalar argument.
    late_assumptions: Vec<usize>,
    plans: RwLock<FxHashMap<Key, Arc<Plan>>>,
}

enum Source {
    Traced(Box<Traced>),
    Compiled(Precompiled),
}

/// A kernel for the simulator, or with none for the reference device.
struct Interpreted {
    kernel: Specialised,
    lengths: Vec<u32>,
    simulator: Option<Simulator>,
}

impl Interpreted {
    fn run(&self, arguments: &[Argument]) -> Result<()> {
        match self.simulator {
            Some(simulator) => simulator::run(simulator, &self.kernel, &self.lengths, arguments),
            None => reference::run(&self.kernel, &self.lengths, arguments),
        }
    }
}

/// All of a launch that its plan depends on.
type Key = (Place, Target, SmallVec<[u64; 64]>);

impl Launcher {
    /// Launches `definition` with `overrides` over its own constraints. The error is the first mistake in its body.
    ///
    /// # Safety
    ///
    /// `compiler` is wave's, or gives only errors: other code or another plan can reach any of a GPU's memory.
    pub unsafe fn new(
        definition: Definition,
        overrides: Constraints,
        compiler: Compiler,
        simulator: Simulator,
    ) -> Result<Self> {
        let kernel = definition.trace()?;
        let (ir, fingerprint, variety) = Default::default();
        let traced =
            Traced { definition, kernel, overrides, compiler, simulator, adviser: None, ir, fingerprint, variety };
        Ok(Self::of(Source::Traced(traced.into())))
    }

    /// Has `adviser` see the launches that are compiled on demand, and have not been tuned.
    #[must_use]
    pub fn advised_by(mut self, adviser: Adviser) -> Self {
        if let Source::Traced(traced) = &mut self.source {
            traced.adviser = Some(adviser);
        }
        self
    }

    /// Launches code that was compiled earlier.
    ///
    /// # Safety
    ///
    /// The compiler made `compiled`: other code or another plan can reach any of a GPU's memory.
    pub unsafe fn precompiled(compiled: CompiledKernel) -> Self {
        Self::of(Source::Compiled(Precompiled::new(compiled.signature, [(compiled.target, compiled.variants)])))
    }

    /// Launches a kernel of a bundle.
    ///
    /// # Safety
    ///
    /// As for [`precompiled`](Self::precompiled).
    pub unsafe fn bundled(kernel: Bundled) -> Self {
        Self::of(Source::Compiled(Precompiled::new(kernel.signature, kernel.targets)))
    }

    fn of(source: Source) -> Self {
        let Signature { equations, assumptions, .. } = source.signature();
        let sizing =
            equations.iter().flat_map(|(_, expr)| values::scalars_of(expr)).map(|param| param.index()).collect();
        let late = (0..assumptions.len()).filter(|&i| !values::scalars_of(&assumptions[i].condition).is_empty());
        Self { sizing, late_assumptions: late.collect(), source, plans: RwLock::default() }
    }

    /// What a launch must supply and satisfy.
    pub fn signature(&self) -> &Signature {
        self.source.signature()
    }

    /// What to compile with no device. Lengths come from `size` constraints, and the rest are dynamic.
    pub fn ahead_of_time(
        definition: &Definition,
        overrides: &Constraints,
        target: Target,
        reach: Reach,
    ) -> Result<Specialised> {
        Ok(specialise(definition, overrides, Occasion::AheadOfTime(target, reach))?.0)
    }

    /// The shape of each argument, as far as the first ones and the kernel's own sizes decide it. A scalar may stand for a
    /// tensor whose shape is not known.
    pub fn shapes(&self, first: &[Argument]) -> Result<Vec<Result<Vec<usize>>>> {
        let signature = self.signature();
        arguments::check_ranks(signature, first)?;
        let mut lengths = Lengths::new(signature, Some(first))?;
        match &self.source {
            Source::Traced(traced) => lengths.fix(traced.sizes(&lengths)?)?,
            Source::Compiled(compiled) => lengths.fix(compiled.sizes_for(first))?,
        }
        let shape = |param: &ParamInfo| param.axes.iter().flatten().map(|dim| Ok(lengths.of(*dim)? as usize)).collect();
        Ok(signature.params.iter().map(shape).collect())
    }

    /// What a launch would have compiled, with the winner of any tuning.
    pub fn specialised(&self, device: &Device, arguments: &[Argument]) -> Result<Specialised> {
        arguments::check(self.signature(), device, arguments)?;
        let traced = self.traced(device)?;
        let tuned =
            tune::winner(traced, device, arguments).and_then(|best| traced.specialise(&best, device, arguments).ok());
        Ok(tuned.map_or_else(|| traced.specialise(&Constraints::new(), device, arguments), Ok)?.0)
    }

    /// Does all of a launch but run it, so that the launch itself is quick.
    pub fn prepare(&self, device: &Device, arguments: &[Argument]) -> Result<()> {
        arguments::check(self.signature(), device, arguments)?;
        match device.engine() {
            Engine::Reference => self.traced(device)?.specialise(&Constraints::new(), device, arguments).map(drop),
            Engine::Simulator => {
                let traced = self.traced(device)?;
                (traced.simulator.schedule)(&traced.specialise(&Constraints::new(), device, arguments)?.0)
            }
            _ => self.plan(device, arguments).map(drop),
        }
    }

    /// Runs the kernel, or on a GPU queues it.
    pub fn launch(&self, device: &Device, arguments: &[Argument]) -> Result<()> {
        arguments::check(self.signature(), device, arguments)?;
        if let Engine::Gpu(..) | Engine::Emulator(_) = device.engine() {
            let mut plan = self.plan(device, arguments)?;
            if plan.has_proved_fixed() {
                plan = self.own_plan(device, arguments).unwrap_or(plan);
            }
            if is_capturing() {
                self.check_late_assumptions(&plan, arguments)?;
                return graph::record_launch(Work::Planned(plan, self.signature().clone()), device, arguments);
            }
            return self.run(&plan, device, arguments);
        }
        let traced = self.traced(device)?;
        let (kernel, lengths) = traced.specialise(&Constraints::new(), device, arguments)?;
        let simulator = matches!(device.engine(), Engine::Simulator).then_some(traced.simulator);
        let kernel = Interpreted { kernel, lengths, simulator };
        match is_capturing() {
            true => graph::record_launch(Work::Interpreted(kernel.into()), device, arguments),
            false => kernel.run(arguments),
        }
    }

    fn run(&self, plan: &Plan, device: &Device, arguments: &[Argument]) -> Result<()> {
        self.check_late_assumptions(plan, arguments)?;
        plan.run(self.signature(), device, arguments)
    }

    fn check_late_assumptions(&self, plan: &Plan, arguments: &[Argument]) -> Result<()> {
        let (signature, values) = (self.signature(), plan.values(arguments));
        self.late_assumptions
            .iter()
            .try_for_each(|&i| values::check_assumption(signature, &signature.assumptions[i], &values))
    }

    fn plan(&self, device: &Device, arguments: &[Argument]) -> Result<Arc<Plan>> {
        let key = self.key(device, arguments);
        if let Some(plan) = self.plans.read().get(&key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(match &self.source {
            // A winner need not fit every launch of its class, nor a later compiler.
            Source::Traced(traced) => {
                match tune::winner(traced, device, arguments).map(|best| traced.plan(&best, device, arguments)) {
                    Some(Ok(plan)) => plan,
                    // The default's plan would be kept, and the winner never tried again.
                    Some(Err(why)) if why.is_shortage() => return Err(why),
                    _ => traced.default_plan(device, arguments)?,
                }
            }
            Source::Compiled(compiled) => {
                let (code, lengths) = compiled.choose(device, arguments)?;
                Plan::new(code, device, lengths, arguments)?
            }
        });
        if self.plans.read().len() >= CAPACITY {
            self.forget_plans();
        }
        self.plans.write().insert(key, plan.clone());
        Ok(plan)
    }

    /// Replaces a plan that has code for all lengths. If the shape's own code cannot be had, the old still serves.
    fn own_plan(&self, device: &Device, arguments: &[Argument]) -> Option<Arc<Plan>> {
        let plan = Arc::new(self.traced(device).ok()?.plan(&Constraints::new(), device, arguments).ok()?);
        self.plans.write().insert(self.key(device, arguments), plan.clone());
        Some(plan)
    }

    fn forget_plans(&self) {
        let plans = std::mem::take(&mut *self.plans.write());
        // Unloading code waits for the GPU, so the lock has gone first.
        drop(plans);
    }

    /// The IR, for a device that runs nothing else.
    fn traced(&self, device: &Device) -> Result<&Traced> {
        match &self.source {
            Source::Traced(traced) => Ok(traced),
            Source::Compiled(compiled) => Err(compiled.wrong_device(device)),
        }
    }

    fn key(&self, device: &Device, arguments: &[Argument]) -> Key {
        let mut words = SmallVec::new();
        for argument in arguments {
            match argument.tensor() {
                Some(tensor) => {
                    words.push(tensor.start().is_multiple_of(facts::ALIGNMENT as u64).into());
                    words.extend(tensor.shape().iter().chain(tensor.strides()).map(|&n| n as u64));
                }
                None => words.push(facts::is_positive(argument.literal()).into()),
            }
        }
        words.extend(self.sizing.iter().map(|&i| arguments[i].literal().bits));
        (device.place(), device.target(), words)
    }
}

impl Source {
    fn signature(&self) -> &Signature {
        match self {
            Self::Traced(traced) => &traced.kernel.signature,
            Self::Compiled(compiled) => &compiled.signature,
        }
    }
}
