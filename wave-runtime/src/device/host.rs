//! What the devices on the CPU share: the memory of a launch, and the threads that run it.

use crate::order::lock_all;
use crate::{AnyTensor, Argument, limits};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::fmt::Display;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use wave_core::{Error, Result};

/// An argument's memory on the host, from its first element to its last.
pub(super) enum HostBytes<'a> {
    None,
    Input(&'a [u8]),
    Output(&'a mut [u8]),
}

/// Lends `run` the memory of arguments that have passed a launch's checks, unless the host cannot hold the outputs and
/// the `more` bytes that `run` needs.
pub(super) fn with_host_memory(
    arguments: &[Argument],
    more: u64,
    run: impl FnOnce(Vec<HostBytes>) -> Result<()>,
) -> Result<()> {
    let outputs = arguments.iter().filter(|argument| argument.is_output()).filter_map(Argument::tensor);
    let bytes = outputs.map(|output| (output.layout.count() * output.element_bytes()) as u64);
    limits::check_memory("what this launch writes", bytes.fold(more, u64::saturating_add))?;
    let _locks = lock_all(arguments.iter().filter_map(Argument::memory_use));
    let lend = |argument: &Argument| {
        let Some(extent) = argument.tensor().map(AnyTensor::extent) else { return HostBytes::None };
        let (start, len) = (extent.start as *mut u8, (extent.end - extent.start) as usize);
        // SAFETY: the memory is locked until `run` returns, and no output overlaps another tensor.
        unsafe {
            match argument.is_output() {
                true => HostBytes::Output(std::slice::from_raw_parts_mut(start, len)),
                false => HostBytes::Input(std::slice::from_raw_parts(start, len)),
            }
        }
    };
    run(arguments.iter().map(lend).collect())
}

/// Runs `work` so that the calling thread only sleeps. A thread of rayon's would take up other jobs while it waits,
/// and one of those could need the tensors that it has locked.
pub(super) fn apart_from_rayon<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    match rayon::current_thread_index() {
        None => Ok(pool()?.install(work)),
        Some(_) => watched(work, || {}),
    }
}

/// Like [`apart_from_rayon`], but the calling thread wakes now and then to call `watch`.
pub(super) fn watched<T: Send>(work: impl FnOnce() -> T + Send, watch: impl Fn()) -> Result<T> {
    const INTERVAL: Duration = Duration::from_millis(50);
    let pool = pool()?;
    // Nothing is sent: the channel closes when the work returns or panics.
    let (working, ended) = mpsc::channel::<()>();
    let run = move || {
        let _working = working;
        pool.install(work)
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, run).map_err(no_threads)?;
        while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            watch();
        }
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// This process's threads. A forked child has its parent's pool but none of the threads in it, so it starts its own.
/// No pool is ever dropped, since that would signal threads that may not exist.
fn pool() -> Result<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);
    let (mut latest, process) = (POOL.lock(), std::process::id());
    if let Some((owner, pool)) = *latest
        && owner == process
    {
        return Ok(pool);
    }
    let pool = ThreadPoolBuilder::new().thread_name(|i| format!("wave-device-{i}")).build().map_err(no_threads)?;
    let pool = Box::leak(Box::new(pool));
    *latest = Some((process, pool));
    Ok(pool)
}

fn no_threads(why: impl Display) -> Error {
    Error::new(format!("cannot start the device's threads: {why}"))
}
