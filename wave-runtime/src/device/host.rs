//! What the devices on the CPU share: the memory of a launch, and the threads that run it.

use crate::{AnyTensor, Argument, limits};
use std::sync::{Arc, LazyLock};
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
    // Every thread locks in the same order.
    let mut memories: Vec<_> = arguments.iter().filter_map(|argument| Some(&argument.tensor()?.memory)).collect();
    memories.sort_by_key(|memory| Arc::as_ptr(memory));
    memories.dedup_by_key(|memory| Arc::as_ptr(memory));
    let _locks: Vec<_> = memories.iter().map(|memory| memory.lock()).collect();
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
    static POOL: LazyLock<Result<rayon::ThreadPool, rayon::ThreadPoolBuildError>> =
        LazyLock::new(|| rayon::ThreadPoolBuilder::new().thread_name(|i| format!("wave-device-{i}")).build());
    let pool = POOL.as_ref().map_err(|why| Error::new(format!("cannot start the device's threads: {why}")))?;
    if rayon::current_thread_index().is_none() {
        return Ok(pool.install(work));
    }
    let outcome = std::thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
    Ok(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
