//! The compiler: from the IR to an HSACO or PTX, through MLIR. This is the only crate that links LLVM.
//!
//! Programs use it through the `wave` crate. What that crate does not re-export may change in any release.

mod backend;
mod backoff;
mod emit;
mod explain;
mod layout;
mod memory;
mod passes;
mod program;
mod report;
mod schedule;
mod simulate;
mod subkernels;
mod tile;

pub use explain::{Explanation, LayoutDigit, Line, TileLayout, explain};
pub use report::{Extent, leaves_device_idle, may_be_unmet, warnings};
pub use simulate::simulate;

use melior::Context;
use melior::ir::{Location, Module};
use passes::Scheduled;
use subkernels::Subkernels;
use wave_core::compiled::{Dispatch, Variant};
use wave_core::constraints::Settings;
use wave_core::facts::Facts;
use wave_core::report::Report;
use wave_core::tiling::Tiling;
use wave_core::{Result, Target, ir};

/// What to compile.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// A verified kernel.
    pub kernel: &'a ir::Kernel,
    /// Its constraints.
    pub settings: &'a Settings,
    /// Its tile sizes.
    pub tiling: &'a Tiling,
    /// What the code may take for granted.
    pub facts: &'a Facts,
    /// What to compile for.
    pub target: Target,
    /// Whether to keep the text of each stage.
    pub keep_text: bool,
}

/// What the compiler made.
pub struct Output {
    /// The code and its launch plan.
    pub variant: Variant,
    /// The MLIR before it is lowered to LLVM's dialects, if text was asked for.
    pub mlir: Option<String>,
    /// Each stage's name and result, if text was asked for.
    pub stages: Vec<(&'static str, String)>,
    effort: backend::Effort,
}

/// Names this build of the compiler: it differs wherever the sources or LLVM do.
pub fn build() -> String {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: the call writes only to the three numbers.
    unsafe { llvm_sys::core::LLVMGetVersion(&mut major, &mut minor, &mut patch) };
    format!("{} {} LLVM {major}.{minor}.{patch}", env!("CARGO_PKG_VERSION"), env!("WAVE_SOURCES"))
}

/// Compiles one variant of a kernel.
pub fn compile(request: &Request) -> Result<Output> {
    let (scheduled, output) = match request.kernel.subkernels.is_empty() {
        true => backoff::compile(request).map(|(_, scheduled, output)| (scheduled, output))?,
        false => {
            subkernels::without_spills(request).and_then(|all| finish(&all, request).map(|output| (all, output)))?
        }
    };
    Ok(Output { stages: scheduled.stages, ..output })
}

/// As [`compile`], and with a report on launches of that `extent`.
pub fn compile_and_report(request: &Request, extent: Extent) -> Result<(Output, Report)> {
    let alone = |request: &Request| {
        let (choices, scheduled, output) = backoff::compile(request)?;
        let report = report::report(request, extent, &choices.over(request), &scheduled, &output.variant);
        Ok((scheduled, output, report))
    };
    let (scheduled, output, report) = match Subkernels::of(request)? {
        None => alone(request)?,
        Some(subkernels) => {
            let mut reports = Vec::new();
            let all = subkernels.scheduled(|own| {
                let (scheduled, _, report) = alone(own)?;
                reports.push(report);
                Ok(scheduled)
            })?;
            let output = finish(&all, request)?;
            (all, output, report::joined(request, reports))
        }
    };
    Ok((Output { stages: scheduled.stages, ..output }, report))
}

/// Takes a scheduled kernel through MLIR and LLVM.
fn finish(scheduled: &Scheduled, request: &Request) -> Result<Output> {
    let (context, workspace) = (backend::context(), &scheduled.workspace);
    let (mut module, dispatches) = emit_all(&context, scheduled);
    let mlir = request.keep_text.then(|| module.as_operation().to_string());
    backend::lower(&context, &mut module, request.target)?;
    // NVIDIA's driver assigns the registers, so there they cost LLVM no time.
    let crowded =
        scheduled.programs.iter().zip(&dispatches).filter(|(it, _)| request.target.is_amd() && it.is_crowded());
    let crowded: Vec<_> = crowded.map(|(_, dispatch)| dispatch.entry.clone()).collect();
    let backend::Generated { code, effort } = backend::assemble(&module, request.target, &crowded)
        .map_err(|error| if error.is_too_large() { error.at(request.kernel.location) } else { error })?;
    let tiles = request.tiling.dims.iter().map(|dim| dim.tile).collect();
    let variant = Variant { facts: request.facts.clone(), tiles, code, workspace: workspace.clone(), dispatches };
    Ok(Output { variant, mlir, stages: vec![], effort })
}

/// Runs every stage that comes before MLIR, to learn whether the constraints can be met.
pub fn fits(request: &Request) -> Result<()> {
    subkernels::schedule(request).map(drop)
}

fn emit_all<'c>(context: &'c Context, Scheduled { programs, settings, .. }: &Scheduled) -> (Module<'c>, Vec<Dispatch>) {
    let module = Module::new(Location::unknown(context));
    let mut dispatches = Vec::new();
    for (number, program) in programs.iter().enumerate() {
        let entry = entry_name(program, &programs[..number]);
        dispatches.push(emit::emit(context, &module, program, &settings[number], entry));
    }
    (module, dispatches)
}

/// The symbol of a dispatch that follows those `before`. The prefix keeps it clear of the assemblers' own words.
fn entry_name(program: &program::Program, before: &[program::Program]) -> String {
    let plain: String = program.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    match before.iter().filter(|other| other.is_repack == program.is_repack && other.name == program.name).count() {
        number if program.is_repack => format!("wave_{plain}_repack_{number}"),
        0 => format!("wave_{plain}"),
        1 => format!("wave_{plain}_merge"),
        later => format!("wave_{plain}_{later}"),
    }
}
