//! Tiles a kernel as the stages that [`sweeps`] makes of it, and gives their temporary tensors buffers.

use super::grid::{ceil_div, product};
use super::print::place_logs;
use super::tile_stage;
use crate::Request;
use crate::program::{Dim, Program};
use wave_core::compiled::Arg;
use wave_core::constraints::Settings;
use wave_core::facts::{DimFacts, Facts, ParamFacts};
use wave_core::ir::{Expr, OpKind, ParamInfo};
use wave_core::sweeps::{self, Obstacle, Stage};
use wave_core::tiling::{MOST_PARTS, Role, find_dim};
use wave_core::{Error, Result};

/// The rows of a temporary tensor are a multiple of this many elements apart, which is 16 bytes or more.
const ROW_STEP: u32 = 4;

/// The dispatches of a kernel, and the bytes of each temporary buffer.
pub(crate) fn tile(request: &Request) -> Result<(Vec<Program>, Vec<Expr>)> {
    let (mut programs, mut workspace) = dispatches(request)?;
    place_logs(&mut programs, &mut workspace);
    Ok((programs, workspace))
}

fn dispatches(request: &Request) -> Result<(Vec<Program>, Vec<Expr>)> {
    let Request { kernel, settings, tiling, target, .. } = *request;
    if let Some((split, is_given)) = wanted_split(request)? {
        match sweeps::split(kernel, settings, tiling, target, split)? {
            Ok(stages) => return tile_stages(request, &stages),
            Err(Obstacle { why, location }) if is_given && !has_loop(request, split.0) => {
                let (name, parts) = (kernel.dim_name(split.0), split.1);
                return Err(Error::new(format!("`split({name} = {parts})` cannot be met: {why}")).at(location).help(
                    format!("write the work as `for _ in reduction({name})`, outside every other loop and `if`"),
                ));
            }
            Err(_) => {}
        }
    }
    let splits_a_loop = tiling.split.is_some_and(|(dim, _)| has_loop(request, dim))
        || settings.split.iter().any(|(_, parts)| *parts != 1);
    let fused = sweeps::fused(kernel, tiling).filter(|_| !splits_a_loop);
    let (mut programs, workspace) =
        fused.map_or_else(|| tile_stage(request, None), |it| tile_stages(request, &[it]))?;
    explain_unshared_dims(request, &mut programs[0], None);
    Ok((programs, workspace))
}

/// The dim to split with its parts, and whether the constraints give those.
fn wanted_split(request: &Request) -> Result<Option<((Dim, u32), bool)>> {
    let given: Vec<_> = request.settings.split.iter().filter(|(_, parts)| *parts != 1).collect();
    Ok(match given[..] {
        [] => request.tiling.split.map(|split| (split, false)),
        [(name, parts @ 2..=MOST_PARTS)] => Some(((find_dim(request.kernel, name, "split")?, *parts), true)),
        _ => None,
    })
}

fn has_loop(request: &Request, dim: Dim) -> bool {
    let steps = |kind: &OpKind| matches!(kind, OpKind::Loop(l) if l.range.dim() == Some(dim));
    request.kernel.body.ops.iter().any(|op| op.contains(steps))
}

fn tile_stages(request: &Request, stages: &[Stage]) -> Result<(Vec<Program>, Vec<Expr>)> {
    let (arguments, declared) = (request.facts.params.len(), &stages[0].kernel.signature);
    let facts = facts_of(request.facts, &stages[0]);
    let temporaries: Vec<_> = declared.params[arguments..].iter().map(|tensor| layout(tensor, &facts)).collect();
    let (mut programs, mut workspace) = (Vec::new(), Vec::from_iter(temporaries.iter().map(|it| it.1.clone())));
    let settings = &Settings { split: vec![], ..request.settings.clone() };
    for (number, Stage { kernel, tiling, part_of }) in stages.iter().enumerate() {
        // A cluster is along a dim of the sweeps' grid, which the merge may lack.
        let is_merge = number > 0 && part_of.is_none();
        let settings = &Settings { cluster: settings.cluster.clone().filter(|_| !is_merge), ..settings.clone() };
        let (mut own, buffers) =
            tile_stage(&Request { kernel, tiling, settings, facts: &facts, ..*request }, *part_of)?;
        for (i, tensor) in own.iter_mut().flat_map(|program| program.tensors.iter_mut().enumerate().skip(arguments)) {
            match (&mut tensor.pointer, i - arguments) {
                (Arg::Workspace(buffer), _) => *buffer += workspace.len() as u32,
                (pointer, i) => (*pointer, tensor.strides) = (Arg::Workspace(i as u32), temporaries[i].0.clone()),
            }
        }
        programs.extend(own);
        workspace.extend(buffers);
    }
    if let Some([split, _]) = stages[0].part_of {
        explain_unshared_dims(request, &mut programs[0], Some(split));
    }
    Ok((programs, workspace))
}

/// `facts`, and those of the dims and tensors that `stage` adds.
fn facts_of(facts: &Facts, stage: &Stage) -> Facts {
    let counted = |cut: &wave_core::tiling::DimTiling| DimFacts::Exactly(cut.size.expect("the parts are counted"));
    let dims = stage.tiling.dims[facts.dims.len()..].iter().map(counted);
    let params = stage.kernel.signature.params[facts.params.len()..].iter().map(|tensor| ParamFacts {
        unit_axis: tensor.axes.as_ref().map(|axes| axes.len() as u32 - 1),
        aligned: true,
        ..ParamFacts::default()
    });
    Facts {
        dims: facts.dims.iter().copied().chain(dims).collect(),
        params: facts.params.iter().copied().chain(params).collect(),
    }
}

/// The strides and the bytes of a temporary tensor.
fn layout(tensor: &ParamInfo, facts: &Facts) -> (Vec<Expr>, Expr) {
    let length = |dim: &Dim| match facts.dims[dim.index()] {
        DimFacts::Exactly(length) => Expr::int(length.into()),
        DimFacts::MultipleOf(_) => Expr::Len(*dim),
    };
    let mut lengths: Vec<_> = tensor.axes.iter().flatten().map(length).collect();
    if let Some(row) = lengths.last_mut() {
        *row = product([ceil_div(row.clone(), ROW_STEP), Expr::int(ROW_STEP.into())]);
    }
    let strides = (1..=lengths.len()).map(|axis| product(lengths[axis..].to_vec())).collect();
    (strides, product(lengths.into_iter().chain([Expr::int(tensor.dtype.bytes().into())])))
}

/// Says why one workgroup takes all of a reduced dim that the constraints spread over several.
fn explain_unshared_dims(request: &Request, program: &mut Program, split: Option<Dim>) {
    let Request { kernel, settings, tiling, .. } = *request;
    let named =
        settings.workgroup.iter().filter_map(|(name, _)| Some((name, find_dim(kernel, name, "workgroup").ok()?)));
    for (name, dim) in named.filter(|(_, dim)| tiling.of(*dim).role == Role::Loop && Some(*dim) != split) {
        let other = Obstacle { why: "workgroups can share only one reduced dim", location: kernel.location };
        let Obstacle { why, location } = sweeps::obstacle(kernel, tiling, dim).unwrap_or(other);
        let message = format!("one workgroup takes all of `{name}`, though `workgroup` names it, because {why}");
        program.remark(location, message, "name it in `tiling`, or reduce it in a kernel of its own");
    }
}
