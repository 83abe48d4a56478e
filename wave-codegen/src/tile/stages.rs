//! Tiles a kernel as the stages that [`sweeps`] makes of it, and gives their temporary tensors buffers.

use super::print::place_logs;
use super::{Temporaries, tile_stage};
use crate::Request;
use crate::program::{Dim, Program};
use wave_core::constraints::Settings;
use wave_core::facts::DimFacts;
use wave_core::ir::{Expr, OpKind};
use wave_core::sweeps::{self, Obstacle, Stage};
use wave_core::tiling::{DimTiling, MOST_PARTS, Role, find_dim};
use wave_core::{Error, Result, merges};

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
    let with_merges = splits_a_loop.then(|| merges::derive(kernel)).flatten();
    let request = &Request { kernel: with_merges.as_ref().unwrap_or(kernel), ..*request };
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
    let counted = |cut: &DimTiling| DimFacts::Exactly(cut.size.expect("the parts are counted"));
    let mut facts = request.facts.clone();
    facts.dims.extend(stages[0].tiling.dims[request.facts.dims.len()..].iter().map(counted));
    let (temporaries, facts) = Temporaries::of(&stages[0].kernel.signature, facts, Default::default());
    let (mut programs, mut workspace) = (Vec::new(), temporaries.buffers());
    let settings = &Settings { split: vec![], ..request.settings.clone() };
    for (number, Stage { kernel, tiling, part_of }) in stages.iter().enumerate() {
        // A cluster is along a dim of the sweeps' grid, which the merge may lack.
        let is_merge = number > 0 && part_of.is_none();
        let settings = &Settings { cluster: settings.cluster.clone().filter(|_| !is_merge), ..settings.clone() };
        let (mut own, buffers) =
            tile_stage(&Request { kernel, tiling, settings, facts: &facts, ..*request }, *part_of)?;
        temporaries.place(&mut own, workspace.len());
        programs.extend(own);
        workspace.extend(buffers);
    }
    if let Some([split, _]) = stages[0].part_of {
        explain_unshared_dims(request, &mut programs[0], Some(split));
    }
    Ok((programs, workspace))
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
