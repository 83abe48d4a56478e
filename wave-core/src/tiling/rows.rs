//! The cost model of kernels with no product, which memory bounds. It picks the shape of their tiles, and whether a long
//! dim is split among workgroups.
//!
//! Memory reaches its rate only with enough bytes on their way. So a launch takes about as long as the slower of two
//! things: moving its bytes, and waiting out one load's latency in each step of each round of workgroups. A split shortens
//! the second, and pays with a dispatch for each sweep and with the traffic of its partial results.

use super::cost::DISPATCH_OVERHEAD;
use super::defaults::{Chooser, TileShape};
use super::{DimTiling, Draft, MOST_PARTS, Role, Tiling, merged_at_once};
use crate::Result;
use crate::ir::{Dim, OpKind, Type};
use crate::merges;
use crate::sweeps::Plan;

/// The clocks that a load takes while memory is busy.
const LATENCY: f64 = 2400.0;
/// Memory moves whole sectors, and each run of neighbours costs as much as some more bytes would.
const SECTOR_BYTES: f64 = 32.0;
const RUN_BYTES: f64 = 16.0;
/// The registers that a workgroup needs beside its tiles, and the most workgroups that a compute unit is counted on to hold.
const OTHER_REGISTERS: f64 = 2048.0;
const MOST_RESIDENT: f64 = 8.0;
/// A later choice must be this much faster than an earlier one, so that most lengths share a few.
const WORTHWHILE: f64 = 0.95;

/// The usual shape comes first. Narrow ones give a reduction down columns more workgroups and fewer partial results.
const SHAPES: &[TileShape] = &[
    TileShape::USUAL,
    TileShape { elements: 8192, ..TileShape::USUAL },
    TileShape { elements: 8192, longest_run: 256, ..TileShape::USUAL },
    TileShape { elements: 4096, longest_run: 64, ..TileShape::USUAL },
    TileShape { elements: 4096, longest_run: 32, shortest_run: 16 },
];

/// The tiles, and the dim that is split with its parts.
pub(super) type Choice = (Vec<DimTiling>, Option<(Dim, u32)>);

pub(super) fn best(draft: &Draft) -> Result<Choice> {
    let mut best: Option<(f64, Choice)> = None;
    for shape in SHAPES {
        let mut chooser = Chooser::for_rows(draft, *shape)?;
        chooser.size_other_dims();
        let candidate = Candidate::new(draft, chooser.dims);
        if best.is_none() && (draft.pinned.is_some() || !candidate.has_a_choice()) {
            return Ok((candidate.tiling.dims, None));
        }
        let (clocks, split) = candidate.best_split();
        if best.as_ref().is_none_or(|(least, _)| clocks < WORTHWHILE * least) {
            best = Some((clocks, (candidate.tiling.dims, split)));
        }
    }
    Ok(best.expect("there is a shape").1)
}

/// The split that the constraints ask for, of tiles that were chosen for their products.
pub(super) fn asked_split(draft: &Draft, dims: Vec<DimTiling>) -> Option<(Dim, u32)> {
    Candidate::new(draft, dims).best_split().1
}

struct Candidate<'a> {
    draft: &'a Draft<'a>,
    tiling: Tiling,
}

/// What the loops over one dim do.
#[derive(Default)]
struct Loops {
    passes: f64,
    /// What they carry.
    totals: Vec<Type>,
    dispatches: f64,
    /// How many of the dispatches have the whole grid merge the parts, each workgroup for itself.
    repeated_merges: f64,
    /// Whether the author wrote the loop, whose parts are merged one after another.
    is_explicit: bool,
}

impl<'a> Candidate<'a> {
    fn new(draft: &'a Draft<'a>, dims: Vec<DimTiling>) -> Self {
        Self { draft, tiling: Tiling { dims, ..Tiling::default() } }
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = Dim> + Clone {
        (0..self.tiling.dims.len() as u32).map(Dim).filter(move |dim| self.tiling.of(*dim).role == role)
    }

    /// Whether there is a loop, or so few workgroups that narrower tiles might fill the device better.
    fn has_a_choice(&self) -> bool {
        let is_reduced = self.draft.usage.dims.iter().any(|usage| usage.reduced.is_some());
        let is_few =
            self.tiles(self.with_role(Role::Workgroup)) < f64::from(self.draft.target.description().compute_units);
        self.with_role(Role::Loop).next().is_some() || is_reduced && is_few
    }

    fn tiles(&self, dims: impl Iterator<Item = Dim>) -> f64 {
        dims.map(|dim| f64::from(self.draft.likely_length(dim).div_ceil(self.tiling.of(dim).tile).max(1))).product()
    }

    fn tile_elements(&self, dims: &[Dim]) -> f64 {
        dims.iter().map(|dim| f64::from(self.tiling.of(*dim).tile)).product()
    }

    fn all_elements(&self, dims: &[Dim]) -> f64 {
        dims.iter().map(|dim| f64::from(self.draft.likely_length(*dim))).product()
    }

    /// The least time, and the split that gives it.
    fn best_split(&self) -> (f64, Option<(Dim, u32)>) {
        let Draft { kernel, settings, .. } = *self.draft;
        let looped = self.with_role(Role::Loop);
        let unsplit =
            looped.clone().filter_map(|dim| self.loops(dim, false)).max_by(|a, b| a.passes.total_cmp(&b.passes));
        let unsplit = self.clocks(&unsplit.unwrap_or(Loops { passes: 1.0, ..Loops::default() }), None);
        let is_named = |list: &[(String, u32)], dim: &Dim| list.iter().any(|(name, _)| name == kernel.dim_name(*dim));
        let is_open = settings.workgroup.is_empty() && settings.cluster.is_none() && kernel.grid.is_empty();
        let (mut best, mut is_asked_for) = ((unsplit, None), false);
        for dim in looped {
            let given = settings.split.iter().find(|(name, _)| name == kernel.dim_name(dim)).map(|(_, parts)| *parts);
            let is_asked = given.is_some() || settings.split.is_empty() && is_named(&settings.workgroup, &dim);
            let Some(loops) = self.loops(dim, true).filter(|_| is_asked || is_open && settings.split.is_empty()) else {
                continue;
            };
            if is_asked && !std::mem::replace(&mut is_asked_for, true) {
                best.0 = f64::INFINITY;
            }
            for parts in given.map_or_else(|| self.counts_of_parts(dim, &loops), |parts| vec![parts]) {
                let split = Some((dim, parts)).filter(|_| parts > 1);
                let clocks = if parts > 1 { self.clocks(&loops, split) } else { unsplit };
                if clocks < WORTHWHILE * best.0 {
                    best = (clocks, split);
                }
            }
        }
        best
    }

    /// Enough parts to fill the device once, then half as many and so on, the fewest first.
    fn counts_of_parts(&self, dim: Dim, loops: &Loops) -> Vec<u32> {
        let power = |count: f64| (count.min(MOST_PARTS.into()) as u32).next_power_of_two();
        let room = (self.resident(loops) as u32 / power(self.tiles(self.with_role(Role::Workgroup)))).max(2);
        let most = room.min(power(self.tiles([dim].into_iter()))).clamp(2, MOST_PARTS);
        (0..most.ilog2()).rev().map(|halvings| most >> halvings).collect()
    }

    /// The loops over `dim`, if the compiler knows how to split them or need not.
    fn loops(&self, dim: Dim, is_split: bool) -> Option<Loops> {
        let kernel = self.draft.kernel;
        if let Ok(plan) = Plan::of(kernel, &self.tiling, dim, is_split) {
            let (passes, results) = (plan.passes() as f64, plan.members().flat_map(|op| &op.results));
            let totals = results.map(|result| {
                let dims = kernel.ty(*result).dims.iter().copied().filter(|other| *other != dim).collect();
                Type { dims, dtype: kernel.ty(*result).dtype.summed_as() }
            });
            let dispatches = passes + f64::from(u8::from(plan.has_merge));
            return Some(Loops {
                passes,
                totals: totals.collect(),
                dispatches,
                repeated_merges: passes - 1.0,
                is_explicit: false,
            });
        }
        let l = kernel.body.ops.iter().find_map(|op| match &op.kind {
            OpKind::Loop(l) if l.range.dim() == Some(dim) => Some(l),
            _ => None,
        })?;
        let totals = l.inits.iter().map(|init| kernel.ty(*init).clone()).collect();
        let loops = Loops { passes: 1.0, totals, dispatches: 2.0, repeated_merges: 0.0, is_explicit: true };
        (!is_split || merges::can_split(kernel, l)).then_some(loops)
    }

    /// The workgroups that the device holds at once. A tile that is read waits in registers, beside the one before it.
    fn resident(&self, loops: &Loops) -> f64 {
        let reads = self.draft.usage.traffic.iter().filter(|traffic| traffic.is_read);
        let read: f64 = reads.map(|read| self.tile_elements(&read.dims) * (1.0 + f64::from(read.bytes) / 4.0)).sum();
        let carried: f64 = loops.totals.iter().map(|total| 2.0 * self.tile_elements(&total.dims)).sum();
        let target = self.draft.target.description();
        let on_one = f64::from(target.unit_registers) / (read + carried + OTHER_REGISTERS);
        on_one.floor().clamp(1.0, MOST_RESIDENT) * f64::from(target.compute_units)
    }

    fn clocks(&self, loops: &Loops, split: Option<(Dim, u32)>) -> f64 {
        let (target, parts) = (self.draft.target.description(), split.map_or(1.0, |(_, parts)| parts.into()));
        let workgroups = self.tiles(self.with_role(Role::Workgroup)) * parts;
        let units = f64::from(target.compute_units);
        let of_all = units * f64::from(target.rates.memory);
        let rate = of_all.min(workgroups.min(units) * f64::from(target.rates.cache));

        let (mut bytes, mut steps) = (0.0, 1.0f64);
        for traffic in &self.draft.usage.traffic {
            let looped = || self.with_role(Role::Loop).filter(|dim| traffic.dims.contains(dim));
            let passes = if traffic.is_read && looped().next().is_some() { loops.passes } else { 1.0 };
            let cut = traffic.along.filter(|dim| self.tiles([*dim].into_iter()) > 1.0);
            let run = cut.map(|dim| f64::from(self.tiling.of(dim).tile * traffic.bytes));
            let waste = run.map_or(1.0, |run| (run.max(SECTOR_BYTES) + RUN_BYTES) / run);
            bytes += self.all_elements(&traffic.dims) * f64::from(traffic.bytes) * passes * waste;
            let own_tiles = |dim| {
                let all = self.tiles([dim].into_iter());
                if split.is_some_and(|(split, _)| split == dim) { (all / parts).ceil() } else { all }
            };
            steps = steps.max(looped().map(own_tiles).product::<f64>() * passes);
        }
        let rounds = (workgroups / self.resident(loops)).ceil();
        let sweeping = f64::hypot(bytes / rate, rounds * steps * LATENCY);
        if split.is_none() {
            return DISPATCH_OVERHEAD + sweeping;
        }

        let of_totals = |elements: &dyn Fn(&[Dim]) -> f64| -> f64 {
            loops.totals.iter().map(|total| elements(&total.dims) * f64::from(total.dtype.bytes())).sum()
        };
        let (partial, own) =
            (of_totals(&|dims| self.all_elements(dims)) * parts, of_totals(&|dims| self.tile_elements(dims)));
        let by_one_workgroup = (parts / f64::from(merged_at_once(own as u64 / 4))).ceil() * LATENCY;
        let merging = match loops.is_explicit {
            true => by_one_workgroup + own * parts / f64::from(target.rates.cache),
            false => {
                let by_each = LATENCY * (own * parts / 4096.0).ceil() * rounds;
                LATENCY + loops.repeated_merges * by_each
            }
        };
        loops.dispatches * DISPATCH_OVERHEAD + sweeping + 2.0 * partial / of_all + merging
    }
}
