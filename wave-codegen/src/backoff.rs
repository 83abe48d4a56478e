//! Takes back choices that were the compiler's own, when they do not fit shared memory or the registers.
//!
//! The cost model only estimates what a tiling needs. If the passes find that it is too much, or LLVM spills, the kernel
//! is compiled again with a little less. If nothing that the user left open helps, the error gets advice that has been
//! tried.

use crate::backend::{RegisterCounts, Spills, Unoptimised};
use crate::passes::{self, Attempt, Scheduled};
use crate::{Output, Request, finish};
use std::cell::Cell;
use wave_core::constraints::Settings;
use wave_core::ir::{Dim, Expr, OpKind};
use wave_core::tiling::{DimTiling, Role, Tiling};
use wave_core::{Error, Result};

/// How often the passes run again to make a kernel fit, and how often LLVM does to end its spills.
const MOST_SHRINKS: usize = 12;
const MOST_RETRIES: usize = 6;
/// LLVM takes up to a second for 1,000 of its instructions in code with more spills than this. No retry starts once it
/// has had so many of those.
const MANY_SPILLS: u32 = 256;
const MOST_SLOW_INSTRUCTIONS: usize = 12_000;
/// It is this many times faster on any other code.
const QUICKER: usize = 8;
/// How often a tile is halved for the planner's estimate of registers.
const MOST_HALVINGS: usize = 4;
/// By how many registers the planner's estimate may be too high.
const ESTIMATE_SLACK: u32 = 16;
/// The most registers that giving up a head start frees.
const HEAD_START_REGISTERS: u32 = 20;
/// The side of the smaller matrix instruction, below which no tile is halved.
const SHORTEST_TILE: u32 = 16;
/// The side of the larger. A tile this short is halved last.
const SHORT_TILE: u32 = 32;

/// What a compilation may differ in from its request.
#[derive(Clone)]
pub(crate) struct Choices {
    settings: Settings,
    tiling: Tiling,
    unmask: bool,
    frugal: bool,
    interleave: bool,
    head_start: bool,
}

impl Choices {
    fn of(request: &Request) -> Self {
        Self {
            settings: request.settings.clone(),
            tiling: request.tiling.clone(),
            unmask: true,
            frugal: false,
            interleave: true,
            head_start: true,
        }
    }

    pub fn over<'a>(&'a self, request: &Request<'a>) -> Attempt<'a> {
        let request = Request { settings: &self.settings, tiling: &self.tiling, ..*request };
        let Self { unmask, frugal, interleave, head_start, .. } = *self;
        Attempt { request, unmask, frugal, interleave, head_start }
    }

    /// These choices with half the tile along `dim`, if that tile is the compiler's to choose.
    fn halved(&self, dim: Dim, request: &Request) -> Option<Self> {
        let tile = self.tiling.of(dim).tile;
        if is_given(dim, request) || !tile.is_multiple_of(2 * SHORTEST_TILE) {
            return None;
        }
        let tiling = self.tiling.with_tile(request.kernel, &self.settings, request.target, dim, tile / 2).ok()?;
        (tiling.of(dim).tile < tile).then(|| Self { tiling, ..self.clone() })
    }

    /// Each halving that can be done, the most promising first. Dims with the role `first` are preferred.
    fn halvings(&self, first: Role, request: &Request) -> impl Iterator<Item = (u32, Self)> {
        let mut dims: Vec<_> = (0..self.tiling.dims.len() as u32).rev().map(Dim).collect();
        dims.sort_by_key(|dim| {
            let DimTiling { role, tile, .. } = self.tiling.of(*dim);
            std::cmp::Reverse((tile > SHORT_TILE, role != Role::Whole, role == first, tile))
        });
        dims.into_iter().filter_map(move |dim| Some((self.tiling.of(dim).tile, self.halved(dim, request)?)))
    }
}

/// Runs the passes with the first choices that fit.
pub(crate) fn schedule(request: &Request) -> Result<(Choices, Scheduled)> {
    let fitting = fit(Choices::of(request), request).map_err(|error| with_tried_advice(error, request))?;
    Ok(within_registers(fitting, request))
}

fn fit(mut choices: Choices, request: &Request) -> Result<(Choices, Scheduled)> {
    let first_error = match try_both_ways(&choices, request) {
        Err(error) if error.is_too_large() => error,
        outcome => return outcome,
    };
    for _ in 0..MOST_SHRINKS {
        let halvings: Vec<_> = choices.halvings(Role::Loop, request).collect();
        let mut still_short = Vec::new();
        for (tile, smaller) in halvings {
            match try_both_ways(&smaller, request) {
                Ok(fitting) => return Ok(fitting),
                Err(error) => still_short.extend(error.is_too_large().then_some((tile, smaller))),
            }
        }
        let Some((_, smaller)) = still_short.into_iter().max_by_key(|(tile, _)| *tile) else { break };
        choices = smaller;
    }
    last_resorts(&choices).find_map(|other| try_both_ways(&other, request).ok()).ok_or(first_error)
}

/// `choices` with more waves to share the registers, with one stage, and with both, where those are open.
fn last_resorts(choices: &Choices) -> impl Iterator<Item = Choices> {
    let settings = &choices.settings;
    let is_open = settings.waves.is_empty() && settings.waves_per_workgroup.is_none();
    let more_waves = [4, 8, 16].into_iter().filter(move |_| is_open).map(Some);
    [settings.waves_per_workgroup].into_iter().chain(more_waves).flat_map(move |waves_per_workgroup| {
        [settings.stages, settings.stages.or(Some(1))].map(|stages| Choices {
            settings: Settings { waves_per_workgroup, stages, ..settings.clone() },
            ..choices.clone()
        })
    })
}

/// Runs the passes, and again with fewer demands on shared memory if they run short.
fn try_both_ways(choices: &Choices, request: &Request) -> Result<(Choices, Scheduled)> {
    let run = |choices: Choices| passes::run(&choices.over(request)).map(|scheduled| (choices, scheduled));
    let target = request.target.description();
    match run(Choices { frugal: false, ..choices.clone() }) {
        Err(error) if error.is_too_large() && target.tma => run(Choices { frugal: true, ..choices.clone() }),
        // A tile that is stored a step early shares its slot with no other.
        Err(error) if error.is_too_large() && target.hints && choices.interleave => {
            run(Choices { interleave: false, ..choices.clone() })
        }
        outcome => outcome,
    }
}

/// NVIDIA's driver assigns the registers, so there the planner's estimate stands in for LLVM's count of spills.
fn within_registers(first: (Choices, Scheduled), request: &Request) -> (Choices, Scheduled) {
    let overflows = |scheduled: &Scheduled| {
        let mut programs = scheduled.programs.iter();
        programs.any(|program| {
            program.loops.iter().any(|summary| summary.registers > program.thread_registers() + ESTIMATE_SLACK)
        })
    };
    let mut choices = first.0.clone();
    for _ in (0..MOST_HALVINGS).take_while(|_| overflows(&first.1)) {
        // Cutting a whole dim repeats work, which costs more than a spill.
        let keeps_whole = |smaller: &Choices| {
            smaller.tiling.dims.iter().zip(&choices.tiling.dims).all(|(new, old)| new.role == old.role)
        };
        let halvings = choices.halvings(Role::Loop, request).map(|(_, smaller)| smaller);
        let smaller = halvings.filter(keeps_whole).find_map(|smaller| try_both_ways(&smaller, request).ok());
        match smaller {
            Some(fitting) if !overflows(&fitting.1) => return fitting,
            Some((smaller, _)) => choices = smaller,
            None => break,
        }
    }
    first
}

/// The first compilation that spills nothing, or the first of all if none is found.
pub(crate) fn compile(request: &Request) -> Result<(Choices, Scheduled, Output)> {
    let spent = Cell::new(0);
    let compile = |(choices, mut scheduled): (Choices, Scheduled)| {
        let output = finish(&scheduled, &choices.over(request).request)?;
        spent.update(|spent| spent + slow_instructions(&output, request));
        if let Some((program, unoptimised)) = scheduled.programs.last_mut().zip(output.effort.unoptimised) {
            let cause = match unoptimised {
                Unoptimised::TooLong => "it is very long and spills, and that would take minutes",
                Unoptimised::TooManyScalars => "it spills more scalar registers than LLVM optimises correctly",
            };
            let message = format!("the machine code is not optimised, because {cause}");
            program.remark(program.location, message, "use smaller tiles or more waves");
        }
        Ok((choices, scheduled, output))
    };
    let first = compile(schedule(request)?)?;
    // The first compiles, so a failure here only ends the search, unless it may pass.
    let retry = |(choices, scheduled, output): &(Choices, Scheduled, Output)| {
        let outcome =
            lighter(choices, request, scheduled, output).map(|next| try_both_ways(&next, request).and_then(compile));
        outcome.filter(|outcome| outcome.as_ref().err().is_none_or(Error::is_shortage)).transpose()
    };
    let mut latest = None;
    for _ in (0..MOST_RETRIES).take_while(|_| spent.get() < MOST_SLOW_INSTRUCTIONS) {
        latest = match retry(latest.as_ref().unwrap_or(&first))? {
            Some(next) if Spills::of(&RegisterCounts::of(&next.2.variant.code, request.target)) == Spills::None => {
                return Ok(next);
            }
            None => break,
            spilling => spilling,
        };
    }
    Ok(first)
}

/// What `output` cost LLVM, in instructions of the slow kind.
fn slow_instructions(output: &Output, request: &Request) -> usize {
    let counts = RegisterCounts::of(&output.variant.code, request.target);
    let is_slow = output.effort.unoptimised != Some(Unoptimised::TooLong)
        && counts.iter().any(|it| it.vector_spills + it.scalar_spills > MANY_SPILLS);
    output.effort.instructions / if is_slow { 1 } else { QUICKER }
}

/// The next choices to try, if `output` spills.
fn lighter(choices: &Choices, request: &Request, scheduled: &Scheduled, output: &Output) -> Option<Choices> {
    let target = request.target.description();
    let mut dispatches = output.variant.dispatches.iter();
    let one_on_each_simd = dispatches.all(|dispatch| dispatch.threads <= target.simds * target.wave_size);
    let counts = RegisterCounts::of(&output.variant.code, request.target);
    let most_spills = counts.iter().map(|it| it.vector_spills).max().unwrap_or(0);
    let shares_a_simd = counts.iter().any(|it| it.vector_spills > 0 && it.vector <= target.thread_registers / 2);
    match Spills::of(&counts) {
        Spills::None => None,
        _ if scheduled.programs.iter().any(|program| program.has_head_start) && most_spills <= HEAD_START_REGISTERS => {
            Some(Choices { head_start: false, ..choices.clone() })
        }
        _ if scheduled.programs.iter().any(|program| program.is_interleaved) => {
            Some(Choices { interleave: false, ..choices.clone() })
        }
        Spills::Vector if one_on_each_simd && shares_a_simd && choices.settings.waves_per_simd.is_none() => {
            Some(Choices {
                settings: Settings { waves_per_simd: Some(1), ..choices.settings.clone() },
                ..choices.clone()
            })
        }
        // Vector registers run out when waves share a SIMD.
        Spills::Vector => {
            // The first halving most often leaves room for interleaving again.
            let interleave = choices.tiling == *request.tiling;
            choices.halvings(Role::Workgroup, request).next().map(|(_, smaller)| Choices { interleave, ..smaller })
        }
        // Scalar ones hold a mask for each element of a step, in each copy of a loop.
        Spills::Scalar => match choices.halvings(Role::Loop, request).next() {
            Some((tile, smaller)) if tile > SHORT_TILE || !choices.unmask => Some(smaller),
            _ if choices.unmask => Some(Choices { unmask: false, ..choices.clone() }),
            // Loading a step ahead takes a second set of masks.
            _ if choices.settings.stages.is_none() => {
                Some(Choices { settings: Settings { stages: Some(1), ..choices.settings.clone() }, ..choices.clone() })
            }
            _ => None,
        },
    }
}

/// Whether the user chose the tile of `dim`, or something has been worked out from it.
fn is_given(dim: Dim, Request { kernel, settings, .. }: &Request) -> bool {
    let mut given = [&settings.workgroup, &settings.tiling, &settings.waves, &settings.vector].into_iter().flatten();
    let mut observed = given.any(|(name, _)| name == kernel.dim_name(dim));
    kernel.body.walk(&mut |op| {
        observed |= matches!(op.kind, OpKind::TileSize(of) | OpKind::TileStart(of) | OpKind::TileLen(of) if of == dim);
    });
    let equations = kernel.signature.equations.iter().map(|(_, length)| length);
    for expr in equations.chain(kernel.signature.assumptions.iter().map(|promise| &promise.condition)) {
        expr.walk(&mut |leaf| observed |= matches!(leaf, Expr::TileSize(of) if *of == dim));
    }
    observed
}

/// Gives a want of room the changes to the user's constraints that were tried and fit.
fn with_tried_advice(error: Error, request: &Request) -> Error {
    if !error.is_too_large() {
        return error;
    }
    let fits = |settings: &Settings| {
        let tiling = request.tiling.under(request.kernel, settings, request.target);
        tiling.is_ok_and(|tiling| {
            let choices = Choices { settings: settings.clone(), tiling, ..Choices::of(request) };
            fit(choices, &Request { settings, ..*request }).is_ok()
        })
    };
    let asked = request.settings;
    let mut ways = Vec::new();
    let mut fewer_stages = (1..asked.stages.unwrap_or(1)).rev();
    let stages = fewer_stages.find(|stages| fits(&Settings { stages: Some(*stages), ..asked.clone() }));
    ways.extend(stages.map(|stages| format!("`stages = {stages}`")));
    for (name, tile) in asked.workgroup.iter().chain(&asked.tiling) {
        let smaller = halves(*tile)
            .find(|smaller| fits(&with_tiles(asked, |other, tile| if other == name { *smaller } else { tile })));
        ways.extend(smaller.map(|smaller| format!("a tile of {smaller} along `{name}`")));
    }
    if ways.is_empty() {
        let largest = asked.workgroup.iter().chain(&asked.tiling).map(|(_, tile)| *tile).max().unwrap_or(0);
        let most = halves(largest).find(|most| fits(&with_tiles(asked, |_, tile| tile.min(*most))));
        ways.extend(most.map(|most| format!("tiles of at most {most} along every dim")));
    }
    if ways.is_empty()
        && *asked != Settings::default()
        && fits(&Settings { size: asked.size.clone(), ..Settings::default() })
    {
        ways.push("leaving the constraints out".into());
    }
    error.help(match ways.is_empty() {
        true => "no smaller tiles fit either; loop over a long dim, where the kernel now holds all of it".into(),
        false => format!("{} would fit", ways.join(" or ")),
    })
}

/// Half of `tile`, a quarter and so on, down to the shortest tile.
fn halves(tile: u32) -> impl Iterator<Item = u32> {
    (1..u32::BITS).map(move |halvings| tile >> halvings).take_while(|smaller| *smaller >= SHORTEST_TILE)
}

fn with_tiles(settings: &Settings, change: impl Fn(&String, u32) -> u32) -> Settings {
    let changed =
        |tiles: &[(String, u32)]| tiles.iter().map(|(name, tile)| (name.clone(), change(name, *tile))).collect();
    Settings { workgroup: changed(&settings.workgroup), tiling: changed(&settings.tiling), ..settings.clone() }
}
