//! Settles what the compiler is asked for: the constraints, tile sizes and facts that suit some lengths.

use super::lengths::Lengths;
use super::variety::{Generality, class_of};
use super::{Argument, Reach, facts};
use crate::Device;
use std::sync::Arc;
use wave_core::constraints::Settings;
use wave_core::facts::Facts;
use wave_core::ir::{Dim, Kernel};
use wave_core::tiling::{Tiling, find_dim};
use wave_core::{Constraints, Definition, Problem, Result, Target};

/// A kernel with all that its code depends on.
pub struct Specialised {
    /// The IR.
    pub kernel: Arc<Kernel>,
    /// The caller's constraints over the kernel's own, less `deterministic`, which the IR already meets.
    pub settings: Settings,
    /// The tile sizes.
    pub tiling: Tiling,
    /// What the code may take for granted.
    pub facts: Facts,
    /// What to compile for.
    pub target: Target,
    /// Each dim's length, where it is known. Only reports and warnings may depend on it.
    pub lengths: Vec<Option<u32>>,
    /// Those of the device, if there is one. The same holds for it.
    pub compute_units: Option<u32>,
}

/// What a kernel is specialised for.
pub(super) enum Occasion<'a> {
    /// A launch, with checked arguments, and the other launches that its code should serve.
    Launch(&'a Device, &'a [Argument<'a>], Option<&'a Generality>),
    AheadOfTime(Target, Reach),
}

/// Also gives the dims' lengths, at a launch.
pub(super) fn specialise(
    definition: &Definition,
    overrides: &Constraints,
    occasion: Occasion,
) -> Result<(Specialised, Vec<u32>)> {
    let (target, compute_units, arguments, general) = match occasion {
        Occasion::Launch(device, arguments, general) => {
            (device.target(), device.compute_units(), Some(arguments), general)
        }
        Occasion::AheadOfTime(target, _) => (target, None, None, None),
    };
    let kernel = definition.trace()?;
    let signature = &kernel.signature;
    let mut lengths = Lengths::new(signature, arguments)?;
    lengths.fix(sizes(&kernel, overrides.settings())?)?;

    // The kernel's own constraints may call more dims dynamic, and must then be chosen again without those lengths.
    let mut dynamic = dynamic_dims(&kernel, overrides.settings(), &lengths)?;
    if let Some(general) = general {
        dynamic.iter_mut().zip(&general.dims).for_each(|(hidden, changes)| *hidden |= changes);
        lengths.spread(&mut dynamic);
    }
    let constraints = loop {
        let problem = Problem::new(target, signature, &hide(&lengths, &dynamic), compute_units);
        let constraints = definition.constraints(&problem).overridden_by(overrides);
        let named = dynamic_dims(&kernel, constraints.settings(), &lengths)?;
        if named.iter().zip(&dynamic).all(|(named, hidden)| named <= hidden) {
            break constraints;
        }
        dynamic.iter_mut().zip(named).for_each(|(hidden, named)| *hidden |= named);
    };
    let settings = constraints.settings().clone();
    lengths.fix(sizes(&kernel, &settings)?)?;

    let fixed = hide(&lengths, &dynamic);
    let kernel = definition.arranged(&settings, target, &fixed)?;
    // This has chosen the kernel's form, and says no more. Without it, two requests for one form share their code.
    let settings = Settings { deterministic: None, ..settings };
    let moved = kernel.with_moves(&fixed).filter(|moved| Tiling::choose(moved, &settings, target, &fixed).is_ok());
    let kernel = moved.map_or_else(|| kernel.clone(), Arc::new);

    // The proofs that keep workgroups apart need true lengths.
    let tiling = match general.is_some_and(|general| general.by_class && !kernel.touches_an_output_twice()) {
        true => tiling_of_class(&kernel, &settings, target, &lengths, &dynamic)?,
        false => Tiling::choose(&kernel, &settings, target, &fixed)?,
    };
    lengths.tile(tiling.dims.iter().map(|dim| dim.tile).collect())?;
    lengths.spread(&mut dynamic);
    lengths.check_assumptions()?;
    let known = lengths.known();
    let (params, all) = match occasion {
        Occasion::Launch(_, arguments, None) => (arguments.iter().map(facts::observe).collect(), lengths.all()?),
        Occasion::Launch(_, arguments, Some(general)) => {
            (facts::observe_loosely(signature, arguments, &dynamic, general.by_class), lengths.all()?)
        }
        Occasion::AheadOfTime(_, reach) => {
            (signature.params.iter().map(|param| facts::suppose(param, &known, reach)).collect::<Result<_>>()?, vec![])
        }
    };
    let facts = facts::choose(signature, &tiling, &known, &dynamic, params);
    Ok((Specialised { kernel, settings, tiling, facts, target, lengths: known, compute_units }, all))
}

/// The tiling for the greatest lengths in the classes of the `dynamic` ones, which serves all in those classes.
fn tiling_of_class(
    kernel: &Kernel,
    settings: &Settings,
    target: Target,
    lengths: &Lengths,
    dynamic: &[bool],
) -> Result<Tiling> {
    let mut bounds = hide(lengths, &dynamic_dims(kernel, settings, lengths)?);
    for (bound, _) in bounds.iter_mut().zip(dynamic).filter(|(_, is_dynamic)| **is_dynamic) {
        *bound = bound.and_then(class_of);
    }
    let (mut tiling, given) = (Tiling::choose(kernel, settings, target, &bounds)?, sizes(kernel, settings)?);
    // The class's lengths are not those of every launch that it serves.
    tiling.has_small_temporaries = false;
    let of_subkernels = tiling.subkernels.iter_mut().map(|own| &mut own.dims);
    for (i, cut) in of_subkernels.chain([&mut tiling.dims]).flat_map(|dims| dims.iter_mut().enumerate()) {
        cut.size = cut.size.filter(|_| !dynamic[i] || given.iter().any(|(dim, _)| dim.index() == i));
    }
    Ok(tiling)
}

pub(super) fn sizes(kernel: &Kernel, settings: &Settings) -> Result<Vec<(Dim, u32)>> {
    settings.size.iter().map(|(name, size)| Ok((find_dim(kernel, name, "size")?, *size))).collect()
}

/// For each dim, whether the code must not depend on its length.
fn dynamic_dims(kernel: &Kernel, settings: &Settings, lengths: &Lengths) -> Result<Vec<bool>> {
    let mut dynamic = vec![false; kernel.signature.dims.len()];
    for name in &settings.dynamic {
        dynamic[find_dim(kernel, name, "dynamic")?.index()] = true;
    }
    lengths.spread(&mut dynamic);
    Ok(dynamic)
}

fn hide(lengths: &Lengths, dynamic: &[bool]) -> Vec<Option<u32>> {
    lengths.known().into_iter().zip(dynamic).map(|(length, hidden)| length.filter(|_| !hidden)).collect()
}
