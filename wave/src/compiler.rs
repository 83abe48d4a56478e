//! The way to the compiler, which runs on a thread of its own.

use crate::compiled::Text;
use crate::{Error, Result};
use wave_core::compiled::Variant;
use wave_core::report::Remark;
use wave_runtime::{Simulator, Specialised};

pub(crate) fn on_demand(request: &Specialised) -> Result<Variant> {
    let cache = wave_runtime::store::Cache::shared();
    cache.obtain(&wave_codegen::build(), request, || Ok(in_compiler(request, false, wave_codegen::compile)?.variant))
}

pub(crate) fn compile_with_text(request: &Specialised) -> Result<(Variant, Text)> {
    let (output, report) = in_compiler(request, true, |lent| wave_codegen::compile_and_report(lent, extent(request)))?;
    Ok((output.variant, Text { mlir: output.mlir.unwrap_or_default(), stages: output.stages, report }))
}

/// The warnings about `variant`. Nothing of the compiler runs unless there may be one.
pub(crate) fn warnings(request: &Specialised, variant: &Variant, of_constraints: bool) -> Vec<Remark> {
    let (extent, of_constraints) = (extent(request), of_constraints && wave_codegen::may_be_unmet(&request.settings));
    if !of_constraints && !wave_codegen::leaves_device_idle(&lend(request, false), extent, variant) {
        return vec![];
    }
    // The code is there, so a shortage costs only the warning.
    in_compiler(request, false, |lent| Ok(wave_codegen::warnings(lent, extent, variant, of_constraints)))
        .unwrap_or_default()
}

fn extent(request: &Specialised) -> wave_codegen::Extent<'_> {
    let compute_units = request.compute_units.unwrap_or(request.target.description().compute_units);
    wave_codegen::Extent { lengths: &request.lengths, compute_units }
}

fn lend(request: &Specialised, keep_text: bool) -> wave_codegen::Request<'_> {
    let Specialised { kernel, settings, tiling, facts, target, .. } = request;
    wave_codegen::Request { kernel, settings, tiling, facts, target: *target, keep_text }
}

pub(crate) const SIMULATOR: Simulator = Simulator {
    schedule: |request| in_compiler(request, false, wave_codegen::fits),
    run: |request, lengths, arguments| {
        in_compiler(request, false, |request| wave_codegen::simulate(request, lengths, arguments))
    },
};

pub(crate) fn explain(request: Specialised) -> Result<wave_codegen::Explanation> {
    in_compiler(&request, false, wave_codegen::explain)
}

fn in_compiler<T: Send>(
    request: &Specialised,
    keep_text: bool,
    work: impl FnOnce(&wave_codegen::Request) -> Result<T> + Send,
) -> Result<T> {
    /// The passes recurse along chains of operations, as long as a trace can make them.
    const STACK_BYTES: usize = 256 << 20;
    /// With it go LLVM's stack, which is as large, and a heap for each of the two threads.
    const ALL_BYTES: usize = 2 * (STACK_BYTES + (64 << 20));
    let _turn = wave_runtime::Turn::take(ALL_BYTES)?;
    let request = lend(request, keep_text);
    let (kernel, target) = (request.kernel, request.target);
    let thread = std::thread::Builder::new().name("wave-compiler".into()).stack_size(STACK_BYTES);
    let outcome = std::thread::scope(|scope| thread.spawn_scoped(scope, || work(&request)).map(|thread| thread.join()));
    let no_thread = |why| Error::new(format!("cannot start a thread for the compiler: {why}")).shortage();
    // The compiler keeps no state, so a panic spoils only this kernel, and not a list, a tuning run or a server.
    outcome.map_err(no_thread)?.unwrap_or_else(|_| {
        let message = format!("internal compiler error: a pass panicked on `{}` for {target}", kernel.signature.name);
        Err(Error::new(message).at(kernel.location).help("this is a fault in wave, and not in the kernel"))
    })
}
