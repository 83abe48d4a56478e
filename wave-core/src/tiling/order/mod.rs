//! Keeps the order of a kernel's reads and writes when its tiles go to different workgroups.
//!
//! Two accesses to an output *meet* along a dim if two workgroups that differ along it may touch one element, and the
//! order matters. Nothing is done about accesses that do not meet, so an update in place stays one parallel dispatch.
//!
//! ```text
//! let old = read(x.view((T,), (index(T) + 1,)));
//!                                   // <- a barrier: every workgroup gets here before any goes on
//! write(old, x);
//! ```
//!
//! A barrier across the grid ends a dispatch, so it cannot stand inside a loop or an `if`. There, the dim stays in one
//! workgroup. That would do everywhere, but the proofs in `meeting` are not complete, and a barrier that was not needed
//! costs far less than an idle device.

mod accesses;
mod meeting;

use super::{DimTiling, Role, Tiling, Usage};
use crate::constraints::Settings;
use crate::ir::{Dim, Kernel, OpKind};
use crate::{Error, Result};
use accesses::{Survey, Touch};

/// The tiling that `choose` gives, once it is free of races. `lengths` has those that are known.
///
/// It stays so, with its barriers, if a tile that is neither given nor looked at by the kernel is made smaller. Any other
/// change must come through here again.
pub(super) fn without_races(
    kernel: &Kernel,
    settings: &Settings,
    lengths: &[Option<u32>],
    choose: impl Fn(&Usage, &Settings) -> Result<Tiling>,
) -> Result<Tiling> {
    let (mut usage, mut settings) = (Usage::of(kernel), settings.clone());
    'choice: loop {
        let chosen = choose(&usage, &settings)?;
        let lengths: Vec<_> = chosen.dims.iter().zip(lengths).map(|(cut, length)| cut.size.or(*length)).collect();
        let survey = Survey::of(kernel, &chosen, &lengths);
        let mut tiling = chosen.clone();
        for [first, second] in survey.ordered_pairs() {
            if tiling.barriers.last().is_some_and(|barrier| first.statement < *barrier) {
                continue;
            }
            for dim in meeting::dims(&survey, [first, second], &tiling.grid) {
                let given = settings.workgroup.iter().position(|(name, _)| name == kernel.dim_name(dim));
                match lengths[dim.index()].filter(|length| *length <= tiling.of(dim).tile) {
                    // A tile that is the compiler's own choice may yet be made smaller.
                    Some(length) if given.is_none() && length > 1 => make_whole(&mut tiling, dim, length),
                    Some(_) => {}
                    None if first.statement < second.statement => {
                        tiling.barriers.push(second.statement);
                        break;
                    }
                    None => {
                        let certain = first.is_exact && second.is_exact && lengths[dim.index()].is_some();
                        let race = || race(kernel, [first, second], dim);
                        check_can_stay_together(kernel, &usage, dim, given.is_some() && certain, race)?;
                        settings.tiling.extend(given.map(|given| settings.workgroup.remove(given)));
                        usage.dims[dim.index()].reduced = Some(second.location);
                        continue 'choice;
                    }
                }
            }
        }
        return Ok(tiling);
    }
}

fn make_whole(tiling: &mut Tiling, dim: Dim, length: u32) {
    tiling.dims[dim.index()] = DimTiling { role: Role::Whole, size: Some(length), ..tiling.of(dim) };
    tiling.grid.retain(|other| *other != dim);
}

fn race(kernel: &Kernel, [first, second]: [&Touch; 2], dim: Dim) -> Error {
    let (tensor, dim) = (&kernel.param(first.param).name, kernel.dim_name(dim));
    let verb = if first.mode.is_some() { "writes" } else { "reads" };
    Error::new(format!("workgroups along `{dim}` would race for the elements of `{tensor}`"))
        .at(second.location)
        .label(format!("in the same loop or `if`, another workgroup {verb} them at {}", first.location))
}

/// Checks that one workgroup may take all of `dim`. It may not if a constraint `forces` a race.
fn check_can_stay_together(
    kernel: &Kernel,
    usage: &Usage,
    dim: Dim,
    forces: bool,
    race: impl FnOnce() -> Error,
) -> Result<()> {
    let (name, mut one_tile) = (kernel.dim_name(dim), usage.dims[dim.index()].uniform);
    kernel.body.walk(&mut |op| {
        if matches!(op.kind, OpKind::TileStart(of) | OpKind::TileLen(of) if of == dim) {
            one_tile.get_or_insert(op.location);
        }
    });
    match one_tile {
        Some(location) => Err(race().help(format!(
            "write to another tensor. One workgroup cannot take all of `{name}`, since {location} needs one tile of it"
        ))),
        None if forces => {
            Err(race().help(format!("take `{name}` out of `workgroup`, so that one workgroup has all of it")))
        }
        None => Ok(()),
    }
}
