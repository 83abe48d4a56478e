//! Searches the tile sizes of the dims in products for the tiling that the cost model likes best.

use super::cost::{Candidate, DISPATCH_OVERHEAD, GROUP_ROWS, LINE_BYTES};
use super::defaults::Chooser;
use super::work::{Count, Multiply, Origin, Splittable, Steps, Traffic, Work};
use super::{DimTiling, Draft, Role, waves};
use crate::DType;
use crate::ir::{Dim, Param, ParamInfo};
use crate::target::Description;

/// The tiles along a dim that workgroups share out, and along one that a chain of products steps over.
const SPREAD_TILES: &[u32] = &[256, 128, 64, 32, 16];
const CHAIN_STEPS: &[u32] = &[128, 64, 32, 16];
/// A chain of `wgmma` on bytes has the registers for a longer step.
const BYTE_CHAIN_STEP: u32 = 256;
/// `wgmma` takes any multiple of 8 columns, so these can fill a device that the others would not.
const UNEVEN_TILES: &[u32] = &[192, 96, 48];
/// AMD's devices have a count of compute units that no power of two fills. Two waves can share each of these.
const UNEVEN_MFMA_TILES: &[u32] = &[224, 192, 160];
/// With more open dims than this, the others take their middle size.
const MOST_SEARCHED: usize = 4;
const UNKNOWN_SEGMENT: u32 = 1024;
/// A shorter loop gains less from a split than the second dispatch costs.
const SHORTEST_SPLIT: u32 = 2048;
/// A split or an uneven tile must be this much faster than the plain choice, which more lengths can share.
const WORTHWHILE: f64 = 0.96;
/// In clocks, some 150 µs.
const LONG_LAUNCH: f64 = 250_000.0;
/// Repacking a tile costs about as much as this many workgroups lose by each turning it for itself.
const READERS_FOR_REPACKING: u32 = 16;

/// In bytes. A smaller input displaces little from L2, and may well stay there for the next launch. For a larger one, what is
/// spared no longer makes up for a rate of reading that is about 2% lower.
const SMALLEST_EVICTED: f64 = 4e6;
const LARGEST_EVICTED: f64 = 256e6;
/// So many workgroups read a tile at about the same time.
const NEIGHBOURS: f64 = 2.0;

/// The longest dims that are kept whole: those that a product sums over, and those that only widen its result. The
/// later rows are for kernels that nothing above them fits.
const WHOLE_LIMITS: &[&[[u32; 2]]] =
    &[&[[256, 256], [512, 256], [512, 512]], &[[512, 128]], &[[512, 64]], &[[512, 32]], &[[128, 32]], &[[32, 16]]];

/// A tiling with its price.
#[derive(Clone)]
pub(super) struct Choice {
    pub dims: Vec<DimTiling>,
    pub waves: u32,
    pub split: Option<(Dim, u32)>,
    /// Above 1 if it does not fit.
    excess: f64,
    pub clocks: f64,
}

pub(super) struct Search<'a> {
    draft: &'a Draft<'a>,
    target: &'a Description,
    work: Work,
    lengths: Vec<u32>,
    sizes: Vec<f64>,
    masked: bool,
    uneven: bool,
}

impl<'a> Search<'a> {
    pub fn new(draft: &'a Draft<'a>) -> Self {
        let (kernel, target) = (draft.kernel, draft.target.description());
        let work = Work::of(kernel, &draft.usage.products, target, draft.settings.mma);
        let mut lengths: Vec<_> = (0..draft.dims.len() as u32).map(|dim| draft.likely_length(Dim(dim))).collect();
        for &[outer, inner, total] in &work.segments {
            let mean = draft.lengths[total.index()].map(|total| total / lengths[outer.index()].max(1));
            lengths[inner.index()] = mean.unwrap_or(UNKNOWN_SEGMENT);
        }
        // A tensor of unknown size is left out, since a wrong guess would hide every other cost.
        let bytes = |param: &ParamInfo| {
            let mut lengths = param.axes.iter().flatten().map(|dim| draft.lengths[dim.index()]);
            lengths.try_fold(f64::from(param.dtype.bytes()), |size, length| Some(size * f64::from(length?)))
        };
        let is_masked = |dim: &Dim| {
            let usage = draft.usage.dims[dim.index()];
            let is_ragged = usage.looped.is_some() && draft.lengths[dim.index()].is_none_or(|length| length % 128 != 0);
            usage.masked || usage.limited || is_ragged
        };
        let summed = || draft.usage.products.iter().flat_map(|product| &product.contracted);
        Self {
            work,
            sizes: kernel.signature.params.iter().map(|param| bytes(param).unwrap_or(0.0)).collect(),
            masked: summed().any(is_masked),
            uneven: summed().any(|dim| draft.usage.dims[dim.index()].limited),
            draft,
            target,
            lengths,
        }
    }

    /// The fastest tiling that fits, or else the one that comes nearest to fitting.
    pub fn best(&self) -> crate::Result<Choice> {
        let mut best: Option<Choice> = None;
        let mut tried = Vec::new();
        for row in WHOLE_LIMITS {
            let starved = best.clone().filter(|choice| choice.excess <= 1.0);
            for limits in *row {
                let start = Chooser::start(self.draft, *limits)?;
                if !tried.contains(&start.dims) {
                    tried.push(start.dims.clone());
                    self.explore(start, 0, &mut best);
                }
            }
            // A recurrence's state can be shared among workgroups, but not stepped through.
            if let Some(starved) = starved.filter(|it| best.as_ref().is_some_and(|best| best.loops() != it.loops())) {
                best = Some(starved);
                break;
            }
            if best.as_ref().is_some_and(|choice| choice.excess <= 1.0 && !self.is_starved(choice)) {
                break;
            }
        }
        let mut best = best.expect("every search prices a tiling");
        // Code for one size of group loads each scale once, and models have few such sizes.
        for read in &self.work.reads {
            if let Count::Len(group) = read.sharers {
                let length = self.draft.lengths[group.index()].filter(|length| length.is_power_of_two());
                best.dims[group.index()].size = best.dims[group.index()].size.or(length);
            }
        }
        Ok(best)
    }

    /// Whether `choice` leaves most compute units idle for the length of a recurrence, which no split can share out. Cutting
    /// its state may then pay, though some products are repeated.
    fn is_starved(&self, choice: &Choice) -> bool {
        let recurs = |product: &Multiply| product.chained && matches!(product.tile.loops[..], [Steps::UpTo(..)]);
        self.work.products.iter().any(recurs) && self.candidate(&choice.dims).room_for_parts() > 1
    }

    /// The clocks that it takes to move each tensor once.
    pub fn streaming_clocks(&self) -> f64 {
        let bytes: f64 = self.work.reads.iter().chain(&self.work.writes).map(|it| self.sizes[it.param.index()]).sum();
        bytes / f64::from(self.target.compute_units * self.target.rates.memory)
    }

    /// See [`Tiling::reread`](super::Tiling::reread). Only `wgmma` is choosy about the order, and not for 16 bits. An MFMA
    /// on FNUZ is choosy about the kind of fp8.
    pub fn reread(&self, choice: &Choice) -> Vec<Param> {
        let by_group = || self.work.products.iter().filter_map(|product| product.by_group);
        let takes_fnuz = self.work.products.iter().any(|product| product.by_wave.input == DType::F8E4M3Fnuz);
        let is_choosy = |read: &&Traffic| {
            let is_halved = takes_fnuz && self.draft.kernel.param(read.param).dtype == DType::F8E4M3;
            is_halved || read.bytes != 2 && by_group().any(|it| it.input.bytes() == read.bytes)
        };
        let is_reread = |read: &&Traffic| {
            let others = (0..).map(Dim).zip(&choice.dims).filter(|(dim, _)| !read.tile.dims.contains(dim));
            let spread = others.filter(|(_, tiling)| tiling.role == Role::Workgroup);
            let tiles = spread.filter_map(|(dim, tiling)| Some(self.draft.lengths[dim.index()]?.div_ceil(tiling.tile)));
            read.tile.dims.len() > 1 && tiles.fold(1, u32::saturating_mul) >= READERS_FOR_REPACKING
        };
        let is_long = choice.clocks >= 10.0 * DISPATCH_OVERHEAD;
        self.work.reads.iter().filter(|_| is_long).filter(is_choosy).filter(is_reread).map(|read| read.param).collect()
    }

    /// See [`Tiling::read_once`](super::Tiling::read_once). What else is in L2 then stays there, and need not be written back.
    pub fn read_once(&self, choice: &Choice) -> Vec<Param> {
        let (asked, candidate) = (self.draft.settings.evict_first, self.candidate(&choice.dims));
        let written: f64 = self.work.writes.iter().map(|write| self.sizes[write.param.index()]).sum();
        let reads_of = |param: Param| self.work.reads.iter().filter(move |read| read.param == param);
        let most_readings = |param: &Param| reads_of(*param).map(|read| candidate.readings(read)).fold(0.0, f64::max);
        let waits_for = |param: &Param| most_readings(param) <= 1.0 && choice.clocks < 1.2 * candidate.memory_clocks();
        // Where results flood L2 anyway, the hint only costs time.
        let gains = |param: &Param| {
            let size = self.sizes[param.index()];
            size >= SMALLEST_EVICTED.max(4.0 * written) && (size <= LARGEST_EVICTED || !waits_for(param))
        };
        let is_read_once =
            |param: &Param| !self.draft.kernel.param(*param).output && most_readings(param) <= NEIGHBOURS;
        let mut params: Vec<_> = self.work.reads.iter().map(|read| read.param).filter(is_read_once).collect();
        params.retain(|param| self.target.tma && asked.unwrap_or_else(|| gains(param)));
        params
    }

    /// Whether a further small dispatch would add little to the launch.
    pub fn is_long(choice: &Choice) -> bool {
        choice.clocks >= 20.0 * DISPATCH_OVERHEAD
    }

    /// The dims along which clusters of two would pay. They halve the reads of one input from L2, and keep the two in step.
    /// That matters in a long launch of plain products, where resident workgroups drift apart.
    pub fn pairable(&self, choice: &Choice) -> Vec<Dim> {
        let is_plain =
            |product: &Multiply| product.by_group.is_some() && !product.chained && product.left == Origin::Memory;
        let is_box = |read: &Traffic| read.indices.iter().all(Option::is_none);
        let suits = self.work.products.iter().all(is_plain) && self.work.reads.iter().all(is_box);
        if !suits || !self.is_unconstrained() || choice.split.is_some() || choice.clocks < LONG_LAUNCH {
            return vec![];
        }
        let has_even_tiles = |(dim, tiling): &(Dim, &DimTiling)| {
            self.draft.lengths[dim.index()].is_some_and(|length| length.div_ceil(tiling.tile).is_multiple_of(2))
        };
        let is_side = |dim: &Dim| self.work.products.iter().all(|product| product.sides.concat().contains(dim));
        (0..).map(Dim).zip(&choice.dims).filter(has_even_tiles).map(|(dim, _)| dim).filter(is_side).collect()
    }

    fn is_unconstrained(&self) -> bool {
        let settings = self.draft.settings;
        settings.workgroup.is_empty()
            && settings.split.is_empty()
            && settings.cluster.is_none()
            && self.draft.kernel.grid.is_empty()
    }

    /// A step of [`BYTE_CHAIN_STEP`] is too long for the producer to turn, so its inputs must be worth repacking.
    fn can_fetch(&self, choice: &Choice) -> bool {
        let is_long = |dim: &Dim| {
            let DimTiling { role, tile, .. } = choice.dims[dim.index()];
            let products = || self.work.products.iter();
            let is_chained = products().any(|product| product.depth.contains(dim))
                && products().any(|product| product.sides.concat().contains(dim));
            (role, tile) == (Role::Loop, BYTE_CHAIN_STEP) && is_chained && self.draft.dims[dim.index()].is_none()
        };
        let may_repack = |read: &Traffic| {
            let is_small = self.sizes[read.param.index()] < i32::MAX.into();
            is_small && self.draft.settings.repack.unwrap_or_else(|| self.reread(choice).contains(&read.param))
        };
        self.work
            .reads
            .iter()
            .filter(|read| read.tile.dims.len() > 1 && read.tile.dims.iter().any(is_long))
            .all(may_repack)
    }

    /// Tries each size for the next open dim of a product, of which `settled` have been settled.
    fn explore(&self, mut chooser: Chooser, settled: usize, best: &mut Option<Choice>) {
        let Some(dim) = chooser.next_product_dim() else {
            chooser.size_other_dims();
            let choice = self.price(chooser.dims);
            if best.as_ref().is_none_or(|best| choice.beats(best) && self.can_fetch(&choice)) {
                *best = Some(choice);
            }
            return;
        };
        let (sizes, least) = self.sizes(dim, &chooser);
        let sizes = if settled < MOST_SEARCHED { &sizes[..] } else { &sizes[sizes.len() / 2..][..1] };
        let mut tried = Vec::new();
        for size in sizes {
            let mut next = chooser.clone();
            let tile = next.settle(dim, *size, least);
            if !tried.contains(&tile) {
                tried.push(tile);
                self.explore(next, settled + 1, best);
            }
        }
    }

    /// The tile sizes to try along `dim`, the likeliest first, and the least that it can have.
    fn sizes(&self, dim: Dim, chooser: &Chooser) -> (Vec<u32>, u32) {
        let products = &self.work.products;
        let mut with_dim = products.iter().filter(|product| product.tile.dims.contains(&dim));
        let is_summed = products.iter().any(|product| product.depth.contains(&dim));
        if !is_summed {
            let uneven = match () {
                _ if with_dim.clone().any(|product| product.chained) => &[],
                _ if with_dim.all(|product| product.by_group.is_some()) => UNEVEN_TILES,
                // Such a tile is turned on its way, by threads that each take a power of two.
                _ if self.work.reads.iter().any(|read| read.along == Some(dim) && read.tile.dims.len() > 1) => &[],
                // Such a tile holds no whole groups, so each element would load its own scale.
                _ if self.work.reads.iter().any(|read| read.grouped.contains(&dim)) => &[],
                _ if self.target.hints && !self.target.compute_units.is_power_of_two() => UNEVEN_MFMA_TILES,
                _ => &[],
            };
            return ([SPREAD_TILES, uneven].concat(), 16);
        }
        if with_dim.any(|product| !product.depth.contains(&dim)) {
            let has_room = self.target.has_warpgroups() && chooser.input_bytes == 1 && !self.uneven;
            return ([CHAIN_STEPS, if has_room { &[BYTE_CHAIN_STEP] } else { &[] }].concat(), chooser.depth);
        }
        let scaled = products.iter().find(|product| product.depth.contains(&dim) && product.by_wave.takes_scales());
        if let Some(least) = scaled.map(|product| product.by_wave.shape[2]) {
            return (vec![2 * least, least], chooser.depth);
        }
        let line = LINE_BYTES / chooser.input_bytes;
        // An input that is widened after its load has shorter rows in memory. A thin product has the room for more.
        let reads = || self.work.reads.iter().filter(|read| read.along == Some(dim));
        let is_packed = reads().any(|read| (2..=8).contains(&read.sharers.given(&self.lengths)));
        let is_widened = is_packed || reads().any(|read| read.bytes < chooser.input_bytes);
        let is_short = |side: &Vec<Dim>| side.iter().all(|dim| self.lengths[dim.index()] <= GROUP_ROWS);
        let is_thin = products.iter().all(|product| product.sides.iter().any(is_short));
        let longer = match self.target.tma {
            true if is_widened && is_thin => vec![2 * line, 4 * line],
            true if is_packed => vec![2 * line],
            _ => vec![],
        };
        ([vec![line, line / 2, line / 4], longer].concat(), chooser.depth)
    }

    pub fn candidate<'c>(&'c self, dims: &'c [DimTiling]) -> Candidate<'c> {
        let Self { draft, target, masked, uneven, .. } = *self;
        let candidate = Candidate {
            work: &self.work,
            target,
            dims,
            lengths: &self.lengths,
            sizes: &self.sizes,
            masked,
            uneven,
            waves: 1,
        };
        let largest = draft.usage.shapes.iter().map(|shape| candidate.elements(shape)).fold(1.0, f64::max);
        let named = draft.settings.waves.iter().map(|(_, count)| *count).reduce(u32::saturating_mul);
        let given = draft.settings.waves_per_workgroup.or(named).map(|waves| waves.clamp(1, 32));
        Candidate { waves: given.unwrap_or_else(|| waves::choose(&candidate, largest)), ..candidate }
    }

    fn price(&self, dims: Vec<DimTiling>) -> Choice {
        let candidate = self.candidate(&dims);
        let (mut clocks, mut split) = (candidate.clocks(1), None);
        if let Some((dim, steps)) = self.splittable(&dims) {
            let most = candidate.room_for_parts().min(steps);
            for parts in (0..4).map(|halvings| most >> halvings).filter(|parts| *parts > 1) {
                let in_parts = candidate.clocks(parts);
                if in_parts < WORTHWHILE * clocks {
                    (clocks, split) = (in_parts, Some((dim, parts)));
                }
            }
        }
        let is_uneven = |tile| UNEVEN_TILES.contains(tile) || UNEVEN_MFMA_TILES.contains(tile);
        if dims.iter().any(|dim| dim.role != Role::Whole && is_uneven(&dim.tile)) {
            clocks /= WORTHWHILE;
        }
        Choice { waves: candidate.waves, split, excess: candidate.excess().max(1.0), clocks, dims }
    }

    /// The loop that may be spread over idle compute units, with its steps.
    fn splittable(&self, dims: &[DimTiling]) -> Option<(Dim, u32)> {
        let Splittable { dim, .. } = self.work.splittable.as_ref().filter(|_| self.is_unconstrained())?;
        let length = self.draft.lengths[dim.index()].filter(|length| *length >= SHORTEST_SPLIT)?;
        Some((*dim, length / dims[dim.index()].tile))
    }
}

impl Choice {
    /// Whether each dim is stepped through.
    fn loops(&self) -> Vec<bool> {
        self.dims.iter().map(|dim| dim.role == Role::Loop).collect()
    }

    fn beats(&self, other: &Self) -> bool {
        if self.excess == other.excess { self.clocks < other.clocks } else { self.excess < other.excess }
    }
}
