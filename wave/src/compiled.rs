//! The way to the compiler, and what comes back.

use crate::kernel::read_source;
use crate::{AnyKernel, Result, Target};
use wave_core::compiled::{CompiledKernel, Variant};
use wave_core::report::{Remark, Report};
use wave_runtime::{Launcher, Simulator, Specialised};

/// A kernel's code for one target, with the text of each step that led to it.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// It has one variant.
    kernel: CompiledKernel,
    text: Text,
}

#[derive(Clone, Debug)]
struct Text {
    mlir: String,
    stages: Vec<(&'static str, String)>,
    report: Report,
}

impl Compiled {
    pub(crate) fn new(request: &Specialised) -> Result<Self> {
        let (variant, mut text) = compile_with_text(request)?;
        text.report.remarks = text.report.remarks.into_iter().map(|remark| remark.with_source(read_source)).collect();
        let signature = request.kernel.signature.clone();
        Ok(Self { kernel: CompiledKernel { signature, target: request.target, variants: vec![variant] }, text })
    }

    /// What the code is for.
    pub fn target(&self) -> Target {
        self.kernel.target
    }

    /// An HSACO for an AMD target, and PTX text for an NVIDIA one.
    pub fn code(&self) -> &[u8] {
        &self.kernel.variants[0].code
    }

    /// How the kernel was compiled, and what would make it faster.
    pub fn report(&self) -> &Report {
        &self.text.report
    }

    /// The MLIR, before it is lowered to LLVM's dialects. It is for reading, and any release may change it.
    pub fn mlir(&self) -> &str {
        &self.text.mlir
    }

    /// The name and result of each stage between the IR and the MLIR, for reading. Any release may change them.
    pub fn stages(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.stages.iter().map(|(name, text)| (*name, &**text))
    }

    /// How to launch the code, as JSON: its arguments, grid and shared memory, and what it takes for granted.
    pub fn plan(&self) -> String {
        let variant @ Variant { facts, tiles, workspace, dispatches, .. } = &self.kernel.variants[0];
        let plan = serde_json::json!({
            "version": variant.format_version(),
            "target": self.target().name(),
            "signature": self.kernel.signature,
            "facts": facts,
            "tiles": tiles,
            "workspace": workspace,
            "dispatches": dispatches,
        });
        format!("{plan:#}\n")
    }

    /// A kernel that launches this code and never compiles. A launch that the code is not for is an error.
    pub fn kernel(&self) -> AnyKernel {
        // SAFETY: `new` had it from the compiler.
        AnyKernel::precompiled(unsafe { Launcher::precompiled(self.kernel.clone()) })
    }
}

#[cfg(feature = "jit")]
pub(crate) fn on_demand(request: &Specialised) -> Result<Variant> {
    let cache = wave_runtime::store::Cache::shared();
    cache.obtain(&wave_codegen::build(), request, || Ok(in_compiler(request, false, wave_codegen::compile)?.variant))
}

#[cfg(not(feature = "jit"))]
pub(crate) fn on_demand(request: &Specialised) -> Result<Variant> {
    Err(no_compiler(request))
}

#[cfg(feature = "jit")]
fn compile_with_text(request: &Specialised) -> Result<(Variant, Text)> {
    let (output, report) = in_compiler(request, true, |lent| wave_codegen::compile_and_report(lent, extent(request)))?;
    Ok((output.variant, Text { mlir: output.mlir.unwrap_or_default(), stages: output.stages, report }))
}

/// The warnings about `variant`. Nothing of the compiler runs unless there may be one.
#[cfg(feature = "jit")]
pub(crate) fn warnings(request: &Specialised, variant: &Variant, of_constraints: bool) -> Vec<Remark> {
    let (extent, of_constraints) = (extent(request), of_constraints && wave_codegen::may_be_unmet(&request.settings));
    if !of_constraints && !wave_codegen::leaves_device_idle(&lend(request, false), extent, variant) {
        return vec![];
    }
    // The code is there, so a shortage costs only the warning.
    in_compiler(request, false, |lent| Ok(wave_codegen::warnings(lent, extent, variant, of_constraints)))
        .unwrap_or_default()
}

#[cfg(feature = "jit")]
fn extent(request: &Specialised) -> wave_codegen::Extent<'_> {
    let compute_units = request.compute_units.unwrap_or(request.target.description().compute_units);
    wave_codegen::Extent { lengths: &request.lengths, compute_units }
}

#[cfg(feature = "jit")]
fn lend(request: &Specialised, keep_text: bool) -> wave_codegen::Request<'_> {
    let Specialised { kernel, settings, tiling, facts, target, .. } = request;
    wave_codegen::Request { kernel, settings, tiling, facts, target: *target, keep_text }
}

#[cfg(feature = "jit")]
pub(crate) const SIMULATOR: Simulator = Simulator {
    schedule: |request| in_compiler(request, false, wave_codegen::fits),
    run: |request, lengths, arguments| {
        in_compiler(request, false, |request| wave_codegen::simulate(request, lengths, arguments))
    },
};

#[cfg(feature = "jit")]
pub(crate) fn explain(request: Specialised) -> Result<wave_codegen::Explanation> {
    in_compiler(&request, false, wave_codegen::explain)
}

#[cfg(feature = "jit")]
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
    let no_thread = |why| crate::Error::new(format!("cannot start a thread for the compiler: {why}")).shortage();
    // The compiler keeps no state, so a panic spoils only this kernel, and not a list, a tuning run or a server.
    outcome.map_err(no_thread)?.unwrap_or_else(|_| {
        let message = format!("internal compiler error: a pass panicked on `{}` for {target}", kernel.signature.name);
        Err(crate::Error::new(message).at(kernel.location).help("this is a fault in wave, and not in the kernel"))
    })
}

#[cfg(not(feature = "jit"))]
pub(crate) const SIMULATOR: Simulator =
    Simulator { schedule: |request| Err(no_compiler(request)), run: |request, _, _| Err(no_compiler(request)) };

#[cfg(not(feature = "jit"))]
fn compile_with_text(request: &Specialised) -> Result<(Variant, Text)> {
    Err(no_compiler(request))
}

#[cfg(not(feature = "jit"))]
pub(crate) fn warnings(_: &Specialised, _: &Variant, _of_constraints: bool) -> Vec<Remark> {
    vec![]
}

#[cfg(not(feature = "jit"))]
fn no_compiler(request: &Specialised) -> crate::Error {
    let message = format!("`{}` must be compiled, and this program has no compiler", request.kernel.signature.name);
    crate::Error::new(message).help("turn on the feature `jit` of the `wave` crate, or launch it from a bundle")
}
