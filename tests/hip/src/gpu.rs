//! The memory, the modules and the queue of the GPU.

use crate::breach;
use crate::header::*;
use std::collections::BTreeMap;
use std::thread::{self, ThreadId};
use std::time::Instant;
use wave_emulator::{Buffer, CodeObject, Kernel, Launch, Options, ParameterKind};

pub type Status<T = ()> = Result<T, hipError_t>;

const CAPACITY: usize = 192 << 30;
/// Larger allocations start as zeros, which cost the host nothing.
const LARGEST_POISONED: usize = 64 << 20;
const ALIGNMENT: u64 = 256;
const GAP: u64 = 1 << 20;

pub struct Gpu {
    /// By address.
    memory: BTreeMap<u64, Allocation>,
    /// By handle.
    pub objects: BTreeMap<u64, Object>,
    /// The work of all streams, in the order of the calls.
    queue: Vec<(Point, Work)>,
    pub capture: Option<Capture>,
    /// No address or handle is given twice.
    next: u64,
    faulted: bool,
}

pub struct Capture {
    pub stream: u64,
    /// The one thread that may not wait or allocate meanwhile, or else none may.
    pub only: Option<ThreadId>,
    pub graph: Vec<Work>,
}

/// A place in the work of a stream.
#[derive(Clone, Copy)]
pub struct Point {
    stream: u64,
    serial: u64,
}

#[derive(Default)]
pub struct Event {
    /// Its latest record.
    pub point: Option<Point>,
    /// When the stream came to that.
    pub time: Option<Instant>,
}

struct Allocation {
    bytes: Vec<u8>,
    /// Whether it is still all zeros.
    blank: bool,
}

pub enum Object {
    Module(CodeObject),
    Function { module: u64, kernel: Box<Kernel> },
    Event(Event),
    Pinned { _bytes: Vec<u8> },
    Stream,
    Graph(Vec<Work>),
}

#[derive(Clone)]
pub enum Work {
    Upload { to: u64, from: Host, size: usize },
    Download { to: Host, from: u64, size: usize },
    Fill { to: u64, value: u8, size: usize },
    Launch { function: u64, grid: [u32; 3], block: [u32; 3], shared: u32, arguments: Vec<u8> },
    Record(u64),
    Wait(Point),
}

/// Memory of the caller's, which it keeps alive and leaves alone until it has waited for the copy.
#[derive(Clone)]
pub struct Host(pub *mut u8);

// SAFETY: by that promise.
unsafe impl Send for Host {}

impl Gpu {
    pub const fn new() -> Self {
        Self {
            memory: BTreeMap::new(),
            objects: BTreeMap::new(),
            queue: Vec::new(),
            capture: None,
            next: 1 << 40,
            faulted: false,
        }
    }

    fn reserve(&mut self, size: usize) -> u64 {
        let start = self.next;
        self.next = (start + size as u64 + GAP).next_multiple_of(ALIGNMENT);
        start
    }

    pub fn add(&mut self, object: Object) -> u64 {
        let handle = self.reserve(0);
        self.objects.insert(handle, object);
        handle
    }

    pub fn allocate(&mut self, size: usize) -> Status<u64> {
        if size > CAPACITY - self.memory.values().map(|block| block.bytes.len()).sum::<usize>() {
            return Err(hipErrorOutOfMemory);
        }
        if size == 0 {
            return Ok(0);
        }
        let (address, blank) = (self.reserve(size), size > LARGEST_POISONED);
        self.memory.insert(address, Allocation { bytes: if blank { vec![0; size] } else { vec![0xff; size] }, blank });
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Status {
        self.finish()?;
        let freed = self.memory.remove(&address).is_some() || address == 0;
        freed.then_some(()).ok_or_else(|| breach(hipErrorInvalidValue, "what is freed was not allocated"))
    }

    /// The allocation that holds `size` bytes at `address`, and their range in it.
    fn find(&mut self, address: u64, size: usize) -> Status<(&mut Allocation, std::ops::Range<usize>)> {
        let found = self.memory.range_mut(..=address).next_back().and_then(|(start, block)| {
            let range = (address - start) as usize..((address - start) as usize).checked_add(size)?;
            (range.end <= block.bytes.len()).then_some((block, range))
        });
        let outside = format!("no allocation holds {size} bytes at {address:#x}");
        found.ok_or_else(|| breach(hipErrorInvalidValue, outside))
    }

    pub fn kernel(&self, function: u64) -> Status<&Kernel> {
        match self.objects.get(&function) {
            Some(Object::Function { module, kernel }) if self.objects.contains_key(module) => Ok(kernel),
            _ => Err(breach(hipErrorInvalidHandle, "the function is not one of a loaded module")),
        }
    }

    pub fn event(&mut self, event: u64) -> Status<&mut Event> {
        match self.objects.get_mut(&event) {
            Some(Object::Event(event)) => Ok(event),
            _ => Err(breach(hipErrorInvalidHandle, "there is no such event")),
        }
    }

    pub fn is_capturing(&self, stream: u64) -> bool {
        self.capture.as_ref().is_some_and(|capture| capture.stream == stream)
    }

    /// Refuses what may not be done while a stream captures.
    pub fn outside_capture(&self, doing: &str) -> Status {
        let binds = |capture: &&Capture| capture.only.is_none_or(|only| only == thread::current().id());
        let refuse = |_| Err(breach(hipErrorStreamCaptureUnsupported, format!("{doing} during a capture")));
        self.capture.as_ref().filter(binds).map_or(Ok(()), refuse)
    }

    /// The end of the work that `stream` has so far.
    pub fn end_of(&mut self, stream: u64) -> Point {
        Point { stream, serial: self.reserve(0) }
    }

    pub fn queue(&mut self, stream: u64, work: Work) -> Status {
        let point = self.end_of(stream);
        match &mut self.capture {
            Some(capture) if capture.stream == stream => capture.graph.push(work),
            _ => self.queue.push((point, work)),
        }
        Ok(())
    }

    /// Queues the end of a graph's allocation. It stays for the next replay, but loses what it holds.
    pub fn discard(&mut self, stream: u64, address: u64) -> Status {
        let size = self.find(address, 0)?.0.bytes.len();
        self.queue(stream, Work::Fill { to: address, value: 0xff, size })
    }

    /// Runs all that is queued, and the latest work first as far as it may.
    pub fn finish(&mut self) -> Status {
        if self.capture.is_some() {
            return Err(breach(hipErrorStreamCaptureUnsupported, "waiting for the whole GPU during a capture"));
        }
        while let Some(&(last, _)) = self.queue.last() {
            self.run_until(last);
        }
        self.health()
    }

    /// Runs a stream up to `end`, and of other streams only what that waits for.
    pub fn reach(&mut self, end: Point) -> Status {
        self.outside_capture("waiting")?;
        self.run_until(end);
        self.health()
    }

    fn run_until(&mut self, end: Point) {
        let is_due = |(point, _): &(Point, Work)| point.stream == end.stream && point.serial <= end.serial;
        while let Some(at) = self.queue.iter().position(is_due) {
            let (_, work) = self.queue.remove(at);
            self.faulted = self.faulted || self.run(work).is_err();
        }
    }

    fn health(&self) -> Status {
        if self.faulted { Err(hipErrorIllegalAddress) } else { Ok(()) }
    }

    fn run(&mut self, work: Work) -> Status {
        match work {
            Work::Upload { to, from, size } => {
                let (block, range) = self.find(to, size)?;
                block.blank = false;
                // SAFETY: by the promise of `Host`.
                unsafe { from.0.copy_to_nonoverlapping(block.bytes[range].as_mut_ptr(), size) };
            }
            Work::Download { to, from, size } => {
                let (block, range) = self.find(from, size)?;
                // SAFETY: by the promise of `Host`.
                unsafe { to.0.copy_from_nonoverlapping(block.bytes[range].as_ptr(), size) };
            }
            Work::Fill { to, value, size } => {
                let (block, range) = self.find(to, size)?;
                block.blank &= value == 0;
                if !block.blank {
                    block.bytes[range].fill(value);
                }
            }
            Work::Launch { function, grid, block, shared, arguments } => {
                let kernel = self.kernel(function)?.clone();
                self.launch(&kernel, &Launch::packed(grid, block, &arguments).dynamic_lds(shared), &arguments)?;
            }
            Work::Record(event) => {
                if let Some(Object::Event(event)) = self.objects.get_mut(&event) {
                    event.time = Some(Instant::now());
                }
            }
            Work::Wait(point) => self.run_until(point),
        }
        Ok(())
    }

    /// The kernel reaches only the allocations that its arguments point into.
    fn launch(&mut self, kernel: &Kernel, launch: &Launch, arguments: &[u8]) -> Status {
        let pointers = kernel.metadata().parameters.iter().filter(|each| each.kind == ParameterKind::Pointer);
        let pointers = pointers.filter_map(|each| arguments[each.offset as usize..].first_chunk());
        let pointers: Vec<_> = pointers.map(|bytes| u64::from_le_bytes(*bytes)).collect();
        let buffers = self.memory.iter_mut().filter_map(|(&start, block)| {
            let reached = pointers.iter().any(|pointer| (start..start + block.bytes.len() as u64).contains(pointer));
            block.blank &= !reached;
            reached.then(|| Buffer::writable(format!("{start:#x}"), &mut block.bytes).at(start))
        });
        let report = kernel.run(launch, &mut buffers.collect::<Vec<_>>(), &Options::default());
        report.map(drop).map_err(|error| breach(hipErrorLaunchFailure, error))
    }
}
