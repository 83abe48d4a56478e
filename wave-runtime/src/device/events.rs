//! Streams and events, which order a GPU's work.

use super::Device;
use super::gpu::{Gpu, RawEvent, Stream};
use crate::launch::refuse_in_capture;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use wave_core::{Error, Result};

/// A point in a device's queued work, from [`Device::record`]. On the CPU's devices it has always been reached.
pub struct Event(Option<Mark>);

/// An event of a GPU's.
pub(crate) struct Mark {
    gpu: Arc<dyn Gpu>,
    raw: RawEvent,
}

impl Mark {
    /// Marks the end of what `stream` has so far.
    pub fn new(gpu: &Arc<dyn Gpu>, stream: Stream) -> Result<Self> {
        let mark = Self { gpu: gpu.clone(), raw: gpu.create_event()? };
        gpu.record(mark.raw, stream).map(|()| mark)
    }

    /// Keeps the later work of `stream` behind this.
    pub fn precede(&self, stream: Stream) -> Result<()> {
        self.gpu.wait_for(self.raw, stream)
    }

    pub fn is_reached(&self) -> Result<bool> {
        self.gpu.is_reached(self.raw)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.gpu.synchronize_event(self.raw)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        unsafe { self.gpu.destroy_event(self.raw) }
    }
}

impl Event {
    /// Whether all the work before it is done. This does not wait.
    pub fn is_reached(&self) -> Result<bool> {
        self.0.as_ref().map_or(Ok(true), Mark::is_reached)
    }

    /// Waits for all the work before it, and reports a fault in that.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), Mark::synchronize)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}

impl Device {
    /// The same device with a stream of its own, whose work may run beside that of the others.
    ///
    /// A tensor may be used on any of them. Work that writes it waits for the earlier work that uses it, and work that reads
    /// it waits for the earlier work that writes it. So the results are those of the order of the calls.
    pub fn new_stream(&self) -> Result<Self> {
        let Some(resources) = self.resources() else { return Ok(self.clone()) };
        let lease = Arc::new(resources.lease_stream()?);
        Ok(Self { stream: lease.stream, lease: Some(lease), ..self.clone() })
    }

    /// Marks the end of the work that this stream has so far.
    pub fn record(&self) -> Result<Event> {
        refuse_in_capture("record an event")?;
        self.resources().map(|resources| Mark::new(&resources.gpu, self.stream)).transpose().map(Event)
    }

    /// Keeps this stream's later work behind `event`, which may be any device's. The host waits only if this is no GPU, or
    /// another than the event's.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        refuse_in_capture("wait for an event")?;
        match (&event.0, self.resources()) {
            (Some(mark), Some(resources)) if Arc::ptr_eq(&mark.gpu, &resources.gpu) => mark.precede(self.stream),
            _ => event.synchronize(),
        }
    }

    /// Waits for all the work of this stream, and reports a fault in it.
    pub fn synchronize(&self) -> Result<()> {
        refuse_in_capture("wait for the device")?;
        self.gpu().map_or(Ok(()), |gpu| gpu.synchronize(self.stream))
    }

    /// The time that a GPU spends on what `work` queues, measured by events. Other devices give an error.
    pub fn time(&self, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
        refuse_in_capture("time work")?;
        let no_clock = || Error::new(format!("only a GPU can be timed, and `{}` is not one", self.name()));
        let gpu = &self.resources().ok_or_else(no_clock)?.gpu;
        // Making an event takes the host some time, which is not to count.
        let end = Mark { gpu: gpu.clone(), raw: gpu.create_event()? };
        let start = Mark::new(gpu, self.stream)?;
        work()?;
        gpu.record(end.raw, self.stream)?;
        end.synchronize()?;
        let milliseconds = gpu.milliseconds_between(start.raw, end.raw)?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}
