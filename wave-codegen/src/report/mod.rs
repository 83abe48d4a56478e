//! Reads the report of a kernel off its final programs and its code.
//!
//! The passes write down the fast paths that only they know to have missed. The rest is found here, by looking at what
//! they made, so it stays true when a pass changes.

mod constraints;
mod idle;
mod loops;
mod products;
mod transfers;
mod work;

use crate::backend::RegisterCounts;
use crate::passes::{Attempt, Scheduled};
use crate::program::{Kind, Program};
use crate::subkernels::Subkernels;
use crate::{Request, backoff};
use wave_core::compiled::Variant;
use wave_core::report::{Dispatch, Product, Remark, Report};
use wave_core::tiling::Tiling;

pub use constraints::may_be_unmet;
pub use idle::leaves_device_idle;

/// What is known of a launch beyond what its code depends on.
#[derive(Clone, Copy)]
pub struct Extent<'a> {
    /// Each dim's length.
    pub lengths: &'a [Option<u32>],
    /// Those of the device, or else of the target's flagship.
    pub compute_units: u32,
}

/// The report of `request`, which `made` turned into `scheduled` and `variant`.
pub(crate) fn report(
    request: &Request,
    extent: Extent,
    made: &Attempt,
    scheduled: &Scheduled,
    variant: &Variant,
) -> Report {
    let mut report = Report::new(&request.kernel.signature.name, request.target);
    let tiles = request.kernel.signature.dims.iter().cloned().zip(variant.tiles.iter().copied());
    report.tiles = tiles.filter(|(_, tile)| *tile > 1).collect();
    report.tiles.sort();
    let counts = RegisterCounts::of(&variant.code, request.target);
    for (i, program) in scheduled.programs.iter().enumerate() {
        let mut dispatch = describe(program, counts.get(i));
        dispatch.workgroups = idle::workgroups(&variant.dispatches[i], &variant.tiles, extent);
        report.remarks.extend(remarks(program, &made.request));
        report.remarks.extend(spills(program, &dispatch));
        report.dispatches.push(dispatch);
    }
    let main = main_of(&scheduled.programs);
    report.bounds = work::bounds(&made.request, extent, &scheduled.programs[main], &report.dispatches[main]);
    report.remarks.extend(smaller_tiles(request, made.request.tiling));
    report.remarks.extend(constraints::unmet(&made.request, &scheduled.programs));
    report.remarks.extend(idle::remark(request, extent, variant));
    sort_remarks(&mut report.remarks);
    report
}

/// The report of a kernel, from those of its subkernels. Its tiles and bounds are those of the one with the most products.
pub(crate) fn joined(request: &Request, reports: Vec<Report>) -> Report {
    let products = |report: &&Report| report.dispatches.iter().map(|it| it.products.len()).sum::<usize>();
    let main = reports.iter().max_by_key(products).expect("there are subkernels");
    let mut all = Report::new(&request.kernel.signature.name, request.target);
    (all.tiles, all.bounds) = (main.tiles.clone(), main.bounds.clone());
    for report in reports {
        all.dispatches.extend(report.dispatches);
        all.remarks.extend(report.remarks);
    }
    sort_remarks(&mut all.remarks);
    all
}

fn sort_remarks(remarks: &mut Vec<Remark>) {
    let mut said = std::collections::HashSet::new();
    remarks.retain(|remark| said.insert((remark.location(), remark.message().to_owned())));
    remarks.sort_by_key(|remark| (!remark.is_warning(), remark.location().file(), remark.location().line()));
}

/// The warnings about `variant`, which may have come from the cache. With `of_constraints` the passes run again, but
/// LLVM never does.
pub fn warnings(request: &Request, extent: Extent, variant: &Variant, of_constraints: bool) -> Vec<Remark> {
    if let Ok(Some(subkernels)) = Subkernels::of(request) {
        let of_one = |own: Request| warnings_of_constraints(&own);
        return subkernels
            .requests()
            .filter(|own| of_constraints && may_be_unmet(own.settings))
            .flat_map(of_one)
            .collect();
    }
    let mut remarks = if of_constraints { warnings_of_constraints(request) } else { vec![] };
    remarks.extend(idle::remark(request, extent, variant).filter(Remark::is_warning));
    remarks
}

fn warnings_of_constraints(request: &Request) -> Vec<Remark> {
    let Ok((choices, scheduled)) = backoff::schedule(request) else { return vec![] };
    let unmet = constraints::unmet(&choices.over(request).request, &scheduled.programs);
    unmet.into_iter().filter(Remark::is_warning).collect()
}

/// The first dispatch with a product, or else the first that does more than clear a queue.
fn main_of(programs: &[Program]) -> usize {
    let with_product = programs.iter().position(|program| program.body.any(|op| matches!(op.kind, Kind::Product(_))));
    with_product.or(programs.iter().position(|program| program.grid.queue.is_some())).unwrap_or(0)
}

fn describe(program: &Program, counts: Option<&RegisterCounts>) -> Dispatch {
    let mut dispatch = Dispatch::default();
    (dispatch.persistent, dispatch.cluster) = (program.grid.persistent, program.grid.cluster);
    (dispatch.waves, dispatch.producer_waves) = (program.waves, program.launched_waves() - program.waves);
    (dispatch.stages, dispatch.shared_bytes) = (loops::stages(program), program.shared_bytes);
    let estimate = program.loops.iter().map(|summary| summary.registers).max();
    dispatch.registers = counts.map(|counts| counts.vector).or(estimate);
    dispatch.spills = counts.map(|counts| counts.vector_spills + counts.scalar_spills);
    dispatch.transfers = transfers::all(program);
    program.body.walk(&mut |op| {
        let Kind::Product(plan) = &op.kind else { return };
        let product = Product::new(plan.instruction.to_string(), op.location);
        if !dispatch.products.contains(&product) {
            dispatch.products.push(product);
        }
    });
    dispatch
}

fn remarks(program: &Program, request: &Request) -> Vec<Remark> {
    let recorded = program.remarks.iter().map(|it| Remark::new(it.location, &it.message, &it.advice));
    let mut remarks: Vec<_> = recorded.collect();
    remarks.extend(loops::unpipelined(program, request.settings));
    remarks.extend(transfers::narrow(program, request));
    remarks.extend(products::conversions(program, request.settings));
    remarks.extend(products::repeated(program));
    remarks
}

fn spills(program: &Program, dispatch: &Dispatch) -> Option<Remark> {
    let room = program.thread_registers();
    let message = match (dispatch.spills, dispatch.registers) {
        (Some(spills @ 1..), _) => format!("LLVM runs out of registers, and spills {spills}"),
        (None, Some(needed)) if needed > room => {
            format!("a loop needs about {needed} registers and a thread has {room}, so the driver will likely spill")
        }
        _ => return None,
    };
    Some(Remark::new(program.location, message, "use smaller tiles, or leave them to the compiler"))
}

/// Says so if the tiles that the cost model chose were taken back.
fn smaller_tiles(request: &Request, used: &Tiling) -> Option<Remark> {
    let kernel = request.kernel;
    let pairs = kernel.signature.dims.iter().zip(request.tiling.dims.iter().zip(&used.dims));
    let changed: Vec<_> = pairs.filter(|(_, (first, last))| first.tile != last.tile).collect();
    let list = |each: &dyn Fn(&str, u32, u32) -> String| {
        changed.iter().map(|(name, (first, last))| each(name, first.tile, last.tile)).collect::<Vec<_>>().join(" and ")
    };
    let message = format!(
        "the first choice of tiles did not fit shared memory or the registers, so {}",
        list(&|name, first, last| format!("`{name}` has {last} in place of {first}"))
    );
    let advice = match request.settings.stages {
        Some(_) => "leave `stages` out or lower it, or else choose the tiles with `workgroup` and `tiling`",
        None => "keep fewer tiles alive at once, or else choose the tiles with `workgroup` and `tiling`",
    };
    (!changed.is_empty()).then(|| Remark::new(kernel.location, message, advice))
}
