//! A variant's launch plan, worked out for one set of shapes and strides. Only addresses and scalars are left.

use super::code::{Code, Loaded};
use super::values::Values;
use super::{Argument, tensor_map};
use crate::device::gpu::{Call, MapDescription, Module, Stream};
use crate::device::{Device, Engine, emulator, workspace};
use crate::order::in_order;
use parking_lot::{Mutex, Once};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use wave_core::compiled::{Arg, Dispatch, Mapped};
use wave_core::ir::{Expr, Param, Signature};
use wave_core::print::Log;
use wave_core::{Error, Result, Target};

const WORKSPACE_ALIGNMENT: usize = 1024;

pub(super) struct Plan {
    code: Arc<Code>,
    loaded: Arc<Loaded>,
    /// Has run once a graph has captured the code.
    kept: Once,
    lengths: Vec<u32>,
    workspace: Vec<Expr>,
    steps: Vec<Step>,
    /// The launches that are left until its shapes get code of their own, or 0 if they never will.
    on_trial: AtomicU32,
}

/// The size of each buffer in one launch's workspace.
pub(super) struct Buffers(SmallVec<[usize; 4]>);

/// One dispatch.
struct Step {
    workgroups: Expr,
    /// The packed arguments, with zeros for those in `late`.
    arguments: Vec<u8>,
    offsets: Vec<usize>,
    late: Vec<(usize, Late)>,
}

/// An argument that may differ between launches of one plan.
enum Late {
    Pointer(Param),
    Workspace(u32),
    Scalar(usize, Expr),
    TensorMap(Mapped, MapDescription, Box<LastMap>),
}

/// The address that a tensor had at the last launch, and its map.
type LastMap = Mutex<Option<(u64, [u8; 128])>>;

impl Plan {
    pub fn new(code: Arc<Code>, device: &Device, lengths: Vec<u32>, arguments: &[Argument]) -> Result<Self> {
        let variant = &code.variant;
        let values = Values { lengths: &lengths, tiles: &variant.tiles, arguments };
        let workspace = variant.workspace.iter().map(|bytes| values.fold(bytes)).collect();
        let steps = variant.dispatches.iter().map(|dispatch| Step::new(dispatch, &values)).collect();
        Ok(Self { loaded: code.load(device)?, kept: Once::new(), code, lengths, workspace, steps, on_trial: 0.into() })
    }

    /// This plan, for only so many launches.
    pub fn on_trial(self, launches: u32) -> Self {
        Self { on_trial: launches.into(), ..self }
    }

    /// Counts a launch, and says whether it ends the trial.
    pub fn has_proved_fixed(&self) -> bool {
        self.on_trial.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)) == Ok(1)
    }

    pub fn values<'a>(&'a self, arguments: &'a [Argument<'a>]) -> Values<'a> {
        Values { lengths: &self.lengths, tiles: &self.code.variant.tiles, arguments }
    }

    pub fn buffers(&self, arguments: &[Argument]) -> Buffers {
        let values = self.values(arguments);
        Buffers(self.workspace.iter().map(|bytes| bytes.eval(&values).to_i64().clamp(0, 1 << 48) as usize).collect())
    }

    /// Runs or queues the dispatches, for checked arguments like those that the plan was made for.
    pub fn run(&self, signature: &Signature, device: &Device, arguments: &[Argument]) -> Result<()> {
        let buffers = self.buffers(arguments);
        match (device.engine(), &*self.loaded) {
            (Engine::Gpu(resources), _) => resources.gpu.entered(&mut || {
                let (gpu, stream, bytes) = (&*resources.gpu, device.stream(), buffers.bytes());
                let captured = device.has_foreign_stream() && gpu.is_capturing(stream)?;
                if captured {
                    // Nothing tells when the caller's graph is gone, so its code stays loaded for good.
                    self.kept.call_once(|| std::mem::forget(self.loaded.clone()));
                }
                // SAFETY: the workspace is lent to this launch.
                let queue = |workspace| unsafe { self.queue(device, arguments, stream, workspace, &buffers, captured) };
                let uses = arguments.iter().filter_map(Argument::memory_use);
                in_order(device, uses, || match (self.workspace.is_empty(), captured) {
                    (true, _) => queue(0),
                    (false, false) => resources.lend_workspace(stream, bytes, queue),
                    (false, true) => workspace::lend_in_graph(gpu, stream, bytes, queue),
                })
            }),
            (Engine::Emulator(emulator), Loaded::Emulator(code)) => {
                let values = self.values(arguments);
                let tensor = &|param: Param| emulator::address(param.index(), address(arguments, param));
                let places = Places { tensor, workspace: &|i| emulator::address(arguments.len() + i, 0), module: None };
                emulator.session(code, signature, arguments, &buffers.0, |session| {
                    self.dispatch(
                        device.target(),
                        &values,
                        &places,
                        |_| emulator.resident(device.target()),
                        |call| session.launch(call),
                    )
                })
            }
            _ => unreachable!("a plan is kept by the device that it was made for"),
        }
    }

    /// Queues the dispatches on a stream of the GPU `device`. What a `captured` kernel prints is lost.
    ///
    /// # Safety
    /// `buffers` are those of these arguments, and nothing else uses their bytes at `workspace` while the dispatches run.
    pub unsafe fn queue(
        &self,
        device: &Device,
        arguments: &[Argument],
        stream: Stream,
        workspace: u64,
        buffers: &Buffers,
        captured: bool,
    ) -> Result<()> {
        let (Some(gpu), Loaded::Gpu(module)) = (device.gpu(), &*self.loaded) else {
            unreachable!("a plan is kept by the device that it was made for")
        };
        let values = self.values(arguments);
        let places = Places {
            tensor: &|param| address(arguments, param),
            workspace: &|i| workspace + buffers.start(i) as u64,
            module: Some(&**module),
        };
        let launch = |call: &Call| {
            // SAFETY: the call is the plan's, and the key that found the plan holds all that its facts say.
            let launch = || unsafe { module.launch(call, stream) };
            let Some(log) = &call.dispatch.log else { return launch() };
            let address = (places.workspace)(log.buffer as usize);
            // SAFETY: a log's buffer has `Log::BYTES`, and is lent to this launch.
            unsafe { gpu.zero(address, Log::WORD, stream) }.and_then(|()| launch())?;
            if !captured {
                let mut bytes = vec![0; Log::BYTES];
                // SAFETY: as above.
                unsafe { gpu.download(address, &mut bytes, stream) }?;
                log.show(&bytes);
            }
            Ok(())
        };
        self.dispatch(device.target(), &values, &places, |entry| module.resident(entry), launch)
    }

    fn dispatch(
        &self,
        target: Target,
        values: &Values,
        places: &Places,
        resident: impl Fn(usize) -> u32,
        mut launch: impl FnMut(&Call) -> Result<()>,
    ) -> Result<()> {
        for (entry, (step, dispatch)) in self.steps.iter().zip(&self.code.variant.dispatches).enumerate() {
            let wanted = step.workgroups.eval(values).to_i64();
            if wanted == 0 {
                continue;
            }
            let cap = if dispatch.persistent { resident(entry) } else { u32::MAX };
            let workgroups = grid(target, dispatch, wanted, cap)?;
            // HIP reads each argument in place, and wants it aligned.
            let mut words = SmallVec::<[u64; 128]>::from_elem(0, step.arguments.len().div_ceil(size_of::<u64>()));
            let arguments = &mut bytemuck::cast_slice_mut(&mut words)[..step.arguments.len()];
            arguments.copy_from_slice(&step.arguments);
            for (offset, late) in &step.late {
                places.write(late, values, &mut arguments[*offset..])?;
            }
            launch(&Call { entry, dispatch, workgroups, arguments, offsets: &step.offsets })?;
        }
        Ok(())
    }
}

impl Buffers {
    /// The size of the whole workspace.
    pub fn bytes(&self) -> usize {
        self.start(self.0.len())
    }

    fn start(&self, buffer: usize) -> usize {
        self.0[..buffer].iter().map(|size| size.next_multiple_of(WORKSPACE_ALIGNMENT)).sum()
    }
}

fn address(arguments: &[Argument], param: Param) -> u64 {
    arguments[param.index()].tensor().map_or(0, |tensor| tensor.start())
}

/// The workgroups to start, if the target can.
fn grid(target: Target, dispatch: &Dispatch, wanted: i64, cap: u32) -> Result<u32> {
    let Dispatch { entry, threads, .. } = dispatch;
    let too_many = |limit: String| {
        let message = format!("`{entry}` needs {wanted} workgroups of {threads} threads, and {limit}");
        Err(Error::new(message).help("use larger tiles, or launch it on a part of the tensors at a time"))
    };
    let Ok(wanted) = i32::try_from(wanted).map(|wanted| wanted.max(0) as u32) else {
        return too_many(format!("a grid has at most {} workgroups", i32::MAX));
    };
    // A dispatch packet of AMD's counts threads, in 32 bits.
    match wanted.min(cap) {
        count if target.is_amd() && count.checked_mul(*threads).is_none() => {
            too_many(format!("a grid on {target} has fewer than 2³² threads"))
        }
        count => Ok(count),
    }
}

/// Where the code finds its memory.
struct Places<'a> {
    tensor: &'a dyn Fn(Param) -> u64,
    workspace: &'a dyn Fn(usize) -> u64,
    module: Option<&'a dyn Module>,
}

impl Places<'_> {
    fn write(&self, late: &Late, values: &Values, into: &mut [u8]) -> Result<()> {
        let mut put = |bytes: &[u8]| into[..bytes.len()].copy_from_slice(bytes);
        match late {
            Late::Pointer(param) => put(&(self.tensor)(*param).to_le_bytes()),
            Late::Workspace(i) => put(&(self.workspace)(*i as usize).to_le_bytes()),
            Late::Scalar(size, expr) => put(&expr.eval(values).bits.to_le_bytes()[..*size]),
            Late::TensorMap(tensor, map, last) => {
                let module = self.module.ok_or_else(|| Error::new("the emulator has no tensor maps"))?;
                let address = match tensor {
                    Mapped::Argument(param) => (self.tensor)(*param),
                    Mapped::Temporary(temporary) => (self.workspace)(temporary.buffer as usize),
                };
                match &mut *last.lock() {
                    Some((known, encoded)) if *known == address => put(encoded),
                    last => put(&last.insert((address, module.encode(map, address)?)).1),
                }
            }
        }
        Ok(())
    }
}

impl Step {
    fn new(dispatch: &Dispatch, values: &Values) -> Self {
        let (mut arguments, mut offsets, mut lates) = (Vec::new(), Vec::new(), Vec::new());
        for arg in &dispatch.args {
            let (size, late) = match arg {
                Arg::Pointer(param) => (8, Late::Pointer(*param)),
                Arg::Workspace(i) => (8, Late::Workspace(*i)),
                Arg::Scalar(dtype, expr) => {
                    (dtype.bytes() as usize, Late::Scalar(dtype.bytes() as usize, values.fold(expr)))
                }
                Arg::TensorMap(map) => {
                    (128, Late::TensorMap(map.tensor.clone(), tensor_map::describe(map, values), Box::default()))
                }
            };
            let offset = arguments.len().next_multiple_of(size.min(64));
            arguments.resize(offset + size, 0);
            offsets.push(offset);
            match late {
                Late::Scalar(_, Expr::Const(value)) => {
                    arguments[offset..].copy_from_slice(&value.bits.to_le_bytes()[..size])
                }
                late => lates.push((offset, late)),
            }
        }
        Self { workgroups: values.fold(&dispatch.workgroups), arguments, offsets, late: lates }
    }
}
