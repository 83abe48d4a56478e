//! Graphs: launches that are recorded once, and then run many times at the cost of one.
//!
//! A capture only lists its launches, so they can compile and allocate. A GPU's driver gets the list afterwards.

use super::arguments::Kept;
use super::plan::Plan;
use super::{Argument, Interpreted};
use crate::device::gpu::{Gpu, RawGraph, Stream};
use crate::device::{Device, Place};
use crate::memory::Allocation;
use crate::order::in_order;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use wave_core::ir::Signature;
use wave_core::{Error, Result};

/// The launches of a [`Device::capture`]. It keeps their tensors and their code alive. Dropping it waits for the GPU.
pub struct Graph {
    place: Place,
    /// First, so that it is dropped before the memory and the code that it uses.
    built: Option<Built>,
    steps: Vec<Step>,
}

/// A graph as the driver has it.
struct Built {
    gpu: Arc<dyn Gpu>,
    raw: RawGraph,
    /// Each launch counts as writing it, so two on different streams never overlap.
    workspace: Allocation,
    /// Each memory once, with whether it is written.
    memories: Vec<(Arc<Allocation>, bool)>,
}

enum Step {
    Launch { work: Work, device: Device, arguments: Vec<Kept> },
    Clear { memory: Arc<Allocation>, offset: usize, bytes: usize },
}

/// A kernel that is ready for its arguments.
pub(super) enum Work {
    Planned(Arc<Plan>, Signature),
    Interpreted(Box<Interpreted>),
}

thread_local! {
    /// The device of this thread's capture, and its steps so far.
    static CAPTURE: RefCell<Option<(Place, Vec<Step>)>> = const { RefCell::new(None) };
}

/// Ends the capture, also if its closure panics.
struct Capturing;

impl Drop for Capturing {
    fn drop(&mut self) {
        CAPTURE.take();
    }
}

pub(crate) fn is_capturing() -> bool {
    // A thread's own values may be dropped after this one, and may launch or wait as they go.
    CAPTURE.try_with(|capture| capture.borrow().is_some()).unwrap_or(false)
}

pub(crate) fn refuse_in_capture(what: &str) -> Result<()> {
    if is_capturing() {
        return Err(Error::new(format!("cannot {what} while a graph is captured"))
            .help("a graph holds launches and `clear`s; do anything else before `capture`, or between its launches"));
    }
    Ok(())
}

fn record(device: &Device, step: Step) -> Result<()> {
    CAPTURE.with_borrow_mut(|capture| match capture {
        Some((place, steps)) if *place == device.place() => {
            steps.push(step);
            Ok(())
        }
        _ => Err(Error::new(format!("the graph that is being captured cannot have work on {}", device.name()))
            .help("a graph is for one device")),
    })
}

pub(super) fn record_launch(work: Work, device: &Device, arguments: &[Argument]) -> Result<()> {
    record(device, Step::Launch { work, device: device.clone(), arguments: arguments.iter().map(Kept::of).collect() })
}

pub(crate) fn record_clear(memory: &Arc<Allocation>, offset: usize, bytes: usize) -> Result<()> {
    record(&memory.device, Step::Clear { memory: memory.clone(), offset, bytes })
}

impl Device {
    /// Records, and does not run, the launches that this thread makes in `work`, in their order.
    ///
    /// Scalars and views stay as they are now, and the tensors' elements are read at each [`Graph::launch`]. `clear` and
    /// `zeros` are recorded too, so such a tensor starts as zeros each time. Copies with the host, events and waits are errors.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        refuse_in_capture("capture another graph")?;
        CAPTURE.set(Some((self.place(), Vec::new())));
        let capturing = Capturing;
        work()?;
        let (place, steps) = CAPTURE.take().expect("only this function ends a capture");
        drop(capturing);
        let built = self.is_gpu().then(|| Built::new(self, &steps)).transpose()?;
        Ok(Graph { place, built, steps })
    }
}

impl Graph {
    /// Runs the launches, or on a GPU queues them on the stream of `device`.
    pub fn launch(&self, device: &Device) -> Result<()> {
        refuse_in_capture("launch a graph")?;
        if device.place() != self.place {
            return Err(Error::new(format!("the graph is for {}, and not for {}", self.place, device.name())));
        }
        let Some(Built { gpu, raw, workspace, memories }) = &self.built else {
            return self.steps.iter().try_for_each(Step::run_on_host);
        };
        let uses = memories.iter().map(|(memory, writes)| (&**memory, *writes)).chain([(workspace, true)]);
        // SAFETY: this graph keeps all the memory and the code of its launches.
        in_order(device, uses, || unsafe { gpu.launch_graph(*raw, device.stream()) })
    }
}

impl Built {
    fn new(device: &Device, steps: &[Step]) -> Result<Self> {
        let resources = device.resources().expect("it is a GPU");
        let workspace = Allocation::new(device, steps.iter().map(Step::workspace_bytes).max().unwrap_or(0))?;
        let mut memories: Vec<_> = steps.iter().flat_map(Step::memories).collect();
        memories.sort_by_key(|(memory, writes)| (Arc::as_ptr(memory), !writes));
        memories.dedup_by_key(|(memory, _)| Arc::as_ptr(memory));
        let gpu = resources.gpu.clone();
        let raw = resources
            .capture(|stream| steps.iter().try_for_each(|step| step.queue(&*gpu, stream, workspace.address)))?;
        Ok(Self { gpu, raw, workspace, memories })
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        unsafe { self.gpu.destroy_graph(self.raw) }
    }
}

impl Step {
    fn memories(&self) -> Vec<(Arc<Allocation>, bool)> {
        match self {
            Self::Launch { arguments, .. } => arguments.iter().filter_map(Kept::memory).collect(),
            Self::Clear { memory, .. } => vec![(memory.clone(), true)],
        }
    }

    fn workspace_bytes(&self) -> usize {
        let Self::Launch { work: Work::Planned(plan, _), arguments, .. } = self else { return 0 };
        plan.buffers(&Kept::lend(arguments)).bytes()
    }

    fn queue(&self, gpu: &dyn Gpu, stream: Stream, workspace: u64) -> Result<()> {
        match self {
            Self::Launch { work: Work::Planned(plan, _), device, arguments } => {
                let arguments = &Kept::lend(arguments);
                // SAFETY: the workspace is as large as any step needs, and the steps run one after another.
                unsafe { plan.queue(device, arguments, stream, workspace, &plan.buffers(arguments), true) }
            }
            Self::Launch { .. } => unreachable!("a GPU interprets nothing"),
            Self::Clear { bytes: 0, .. } => Ok(()),
            // SAFETY: the step keeps its memory.
            Self::Clear { memory, offset, bytes } => unsafe { gpu.zero(memory.at(*offset, *bytes), *bytes, stream) },
        }
    }

    fn run_on_host(&self) -> Result<()> {
        match self {
            Self::Launch { work, device, arguments } => match work {
                Work::Planned(plan, signature) => plan.run(signature, device, &Kept::lend(arguments)),
                Work::Interpreted(kernel) => kernel.run(&Kept::lend(arguments)),
            },
            Self::Clear { memory, offset, bytes } => memory.zero(*offset, *bytes),
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a graph of {} steps on {}", self.steps.len(), self.place)
    }
}
