//! Maps workgroups to tiles. The grid has one axis, and each workgroup works its tile numbers out from its own.

use super::Tiler;
use super::balance::Unevenness;
use crate::program::{Dim, Grid, Kind, Known, Tensor, TensorId, Value};
use wave_core::facts::DimFacts;
use wave_core::ir::{self, Expr, MapOp, OpKind};
use wave_core::target::GROUP_WAVES;
use wave_core::tiling::{Tiling, Usage, find_dim};
use wave_core::{DType, Error, Result};

/// How many tiles of a product's first dim run before its second advances, unless `group` says.
const DEFAULT_GROUP: u32 = 8;
/// About how many tiles of uneven work are sorted by length together: two for each of a large GPU's compute units.
/// More would spread the tiles that run at once over more tensors than L2 holds.
const SECTION_TILES: i64 = 264;
/// The same on a device of several dies, which share a far larger cache behind their L2s.
const SECTION_TILES_OF_DIES: i64 = 2048;
/// The same for segments, whose lengths the host does not know, in tiles of the other axes.
const SEGMENT_SECTION: i64 = 16;
const LARGEST_CLUSTER: u32 = 8;

/// One digit of a workgroup's number.
struct Axis {
    what: Counted,
    count: Expr,
}

#[derive(Clone, Copy, PartialEq)]
enum Counted {
    Tiles(Dim),
    /// The tiles of all segments, one segment after another.
    Segments {
        outer: Dim,
        inner: Dim,
        total: Dim,
        offsets: ir::Param,
    },
    /// The parts of a split loop.
    Parts,
}

pub(crate) fn ceil_div(count: Expr, divisor: u32) -> Expr {
    match count {
        _ if divisor == 1 => count,
        _ => count.with(MapOp::Add, Expr::int(i64::from(divisor) - 1)).with(MapOp::Div, Expr::int(divisor.into())),
    }
}

pub(crate) fn product(factors: impl IntoIterator<Item = Expr>) -> Expr {
    let factors = factors.into_iter().filter(|factor| *factor != Expr::int(1));
    factors.reduce(|a, b| a.with(MapOp::Mul, b)).unwrap_or(Expr::int(1))
}

impl Tiler<'_, '_> {
    /// Builds the whole program: the grid, and the kernel's body inside it.
    pub(super) fn workgroups(&mut self) -> Result<()> {
        let settings = self.request.settings;
        let usage = Usage::of(self.kernel);
        let (products, first) = (usage.products.len(), usage.products.first());
        // Products side by side, such as a gate and its values, reuse their inputs as one does.
        let is_plain = first.is_some_and(|first| usage.products.iter().all(|it| it.contracted == first.contracted));
        let mut axes = self.axes();
        let tiles = product(axes.iter().map(|axis| axis.count.clone()));
        let cluster = self.cluster(&mut axes)?;
        axes.extend(self.phase.parts().map(|parts| Axis { what: Counted::Parts, count: Expr::int(parts.into()) }));
        let unevenness = Unevenness::of(self.kernel);
        let uneven = axes.iter().position(|axis| match axis.what {
            Counted::Tiles(dim) | Counted::Segments { inner: dim, .. } => unevenness.dims.contains(&dim),
            Counted::Parts => false,
        });
        let uneven = uneven.filter(|_| settings.longest_first.unwrap_or(true));
        let (units, size) = (product(axes.iter().map(|axis| axis.count.clone())), cluster.map_or(1, |c| c.1));
        let Tiling { is_one_round, is_long, waves, .. } = *self.request.tiling;
        let may_stay = self.b.program.target.tma && products > 0 && !is_one_round;
        // No fixed order is fair to such work. Small workgroups share a compute unit, and so hide each other's starts.
        let wants_queue = may_stay && is_long && waves > Some(GROUP_WAVES) && (unevenness.data || unevenness.is_band);
        let has_queue = settings.work_queue.unwrap_or(wants_queue) && size == 1 && settings.persistent != Some(false);
        let persistent = has_queue || settings.persistent.unwrap_or(may_stay && !unevenness.data);
        let queue = has_queue.then(|| {
            // `clearing_dispatch` gives it its buffer.
            self.b.program.tensors.push(Tensor::temporary("the queue".into(), DType::I32, 0));
            TensorId(self.b.program.tensors.len() - 1)
        });
        let workgroups = product([units.clone(), Expr::int(size.into())]);
        self.b.program.grid = Grid { workgroups, persistent, queue, cluster: size };

        let work = |tiler: &mut Self, unit: Value| {
            let mut numbers = match (uneven, settings.group.unwrap_or(if is_plain { DEFAULT_GROUP } else { 0 })) {
                (Some(axis), _) => tiler.longest_first(unit, &axes, axis, &unevenness.growing),
                (None, group) if group > 1 && axes.len() > 1 => tiler.grouped(unit, &axes, group),
                _ => tiler.digits(unit, &axes.iter().collect::<Vec<_>>()),
            };
            if let Some((axis, size)) = cluster {
                let (rank, size) = (tiler.source(Kind::ClusterRank, 0, i64::from(size) - 1), tiler.b.int(size));
                let first = tiler.b.mul(numbers[axis], size);
                numbers[axis] = tiler.b.add(first, rank);
            }
            tiler.run_tile(&axes, &numbers, &tiles)
        };
        let (size, id) = (self.b.int(size), self.source(Kind::WorkgroupId, 0, i32::MAX.into()));
        let id = self.b.div(id, size);
        if !persistent {
            // Work that is sorted by length must go to all dies alike.
            let unit = if uneven.is_none() && products > 0 { self.keep_on_one_die(id, units) } else { id };
            return work(self, unit);
        }
        let resident = self.source(Kind::WorkgroupCount, 1, i32::MAX.into());
        let (resident, units) = (self.b.div(resident, size), self.b.count(units));
        match has_queue {
            true => self.take_from_queue(id, resident, units, work),
            false => self.rounds(id, resident, units, uneven.is_some(), work),
        }
    }

    /// The loop of a resident workgroup that starts with its own tile, and then takes the first that nobody has.
    fn take_from_queue(
        &mut self,
        id: Value,
        resident: Value,
        units: Value,
        work: impl FnOnce(&mut Self, Value) -> Result<()>,
    ) -> Result<()> {
        let rounds = [self.b.int(0), self.b.int(i32::MAX)];
        let step = |tiler: &mut Self, _, carried: &[Value]| {
            let unit = tiler.not_negative(carried[0]);
            work(tiler, unit)?;
            let (ticket, queued) = (tiler.source(Kind::Ticket, 0, i32::MAX.into()), tiler.b.sub(units, resident));
            let goes_on = tiler.b.lt(ticket, queued);
            tiler.b.effect(Kind::Leave { of_queue: true }, &[goes_on]);
            Ok(vec![tiler.b.add(resident, ticket)])
        };
        self.counted(rounds, &[id], step).map(drop)
    }

    /// Renumbers workgroup `id` of `units` so that each die, which gets every so-manyth, has a run of neighbours.
    fn keep_on_one_die(&mut self, id: Value, units: Expr) -> Value {
        let dies = self.b.program.target.dies;
        let share = |op| units.clone().with(op, Expr::int(dies.into()));
        let (each, left_over, dies) =
            (self.b.count(share(MapOp::Div)), self.b.count(share(MapOp::Rem)), self.b.int(dies));
        let (turn, die) = self.divide(id, dies);
        let (whole, extra) = (self.b.mul(die, each), self.b.min(die, left_over));
        let before = self.b.add(whole, extra);
        let unit = self.b.add(before, turn);
        self.not_negative(unit)
    }

    fn source(&mut self, kind: Kind, min: i64, max: i64) -> Value {
        let value = self.b.make(kind, &[], vec![], DType::I32);
        self.b.assume(value, Known::between(min, max))
    }

    /// The dims that may be empty and still need a first workgroup, for a write that lacks them.
    fn never_skipped(&self) -> Vec<Dim> {
        let (kernel, mut dims) = (self.kernel, Vec::new());
        let may_be_empty = |dim: &&Dim| !matches!(self.request.facts.dims[dim.index()], DimFacts::Exactly(1..));
        kernel.body.walk(&mut |op| {
            if let OpKind::Write { .. } = op.kind {
                let lacks = |dim: &&Dim| op.kind.operands().iter().all(|x| !kernel.ty(*x).dims.contains(dim));
                dims.extend(self.request.tiling.grid.iter().filter(may_be_empty).filter(lacks));
            }
        });
        dims.retain(|dim| !kernel.grid.contains(dim));
        dims
    }

    fn axes(&mut self) -> Vec<Axis> {
        let (grid, never_skipped) = (&self.request.tiling.grid, self.never_skipped());
        never_skipped.iter().for_each(|dim| self.windows[dim.index()].full = false);
        let len = |dim: Dim| match never_skipped.contains(&dim) {
            true => self.len_expr(dim).with(MapOp::Max, Expr::int(1)),
            false => self.len_expr(dim),
        };
        let tiles = |dim: &Dim| Axis { what: Counted::Tiles(*dim), count: ceil_div(len(*dim), self.extent(*dim)) };
        let mut axes: Vec<_> = grid.iter().map(tiles).collect();
        for op in &self.kernel.body.ops {
            let OpKind::Segment { outer, inner, total, offsets } = op.kind else { continue };
            let find = |dim| axes.iter().position(|axis| axis.what == Counted::Tiles(dim));
            if let (Some(at), Some(merged)) = (find(inner), find(outer)) {
                let whole_tiles = self.len_expr(total).with(MapOp::Div, Expr::int(self.extent(inner).into()));
                let any = len(outer).with(MapOp::Min, Expr::int(1));
                let count = whole_tiles.with(MapOp::Add, len(outer)).with(MapOp::Mul, any);
                axes[at] = Axis { what: Counted::Segments { outer, inner, total, offsets }, count };
                axes.remove(merged);
            }
        }
        axes
    }

    /// Whether TMA can load every input, as far as the constraints and the tensors say.
    fn can_multicast(&self) -> bool {
        let (settings, params) = (self.request.settings, &self.kernel.signature.params);
        let mut matrices = params
            .iter()
            .zip(&self.request.facts.params)
            .filter(|(param, _)| !param.output && param.axes.as_ref().is_some_and(|axes| axes.len() > 1));
        let is_allowed = ![settings.tma, settings.producer, settings.persistent].contains(&Some(false));
        let has_segments = self.kernel.body.ops.iter().any(|op| matches!(op.kind, OpKind::Segment { .. }));
        is_allowed && !has_segments && matrices.all(|(_, facts)| facts.aligned && facts.mappable)
    }

    /// Makes the clustered axis count clusters, and gives it with the cluster's size.
    fn cluster(&mut self, axes: &mut [Axis]) -> Result<Option<(usize, u32)>> {
        let has_queue = self.request.settings.work_queue == Some(true);
        let by_default = self.request.tiling.paired.filter(|_| self.can_multicast() && !has_queue);
        let by_default = by_default.map(|dim| (self.kernel.dim_name(dim).to_owned(), 2));
        let Some((name, size)) = &self.request.settings.cluster.clone().or(by_default) else { return Ok(None) };
        let dim = find_dim(self.kernel, name, "cluster")?;
        let at = axes.iter().position(|axis| axis.what == Counted::Tiles(dim));
        let Some(at) = at.filter(|_| size.is_power_of_two() && *size <= LARGEST_CLUSTER) else {
            return Err(Error::new(format!("`cluster({name} = {size})` cannot be met"))
                .at(self.kernel.location)
                .help("a cluster has 1, 2, 4 or 8 workgroups along a workgroup dim that is not cut into segments"));
        };
        // A temporary buffer has no room for the workgroups that only fill a cluster.
        let has_temporaries = self.phase.is_split() || !self.kept.is_empty();
        if *size == 1 || !self.b.program.target.tma || self.kernel.grid.contains(&dim) || has_temporaries {
            return Ok(None);
        }
        // The last cluster may have workgroups past the end.
        self.windows[dim.index()].full = false;
        axes[at].count = ceil_div(axes[at].count.clone(), *size);
        Ok(Some((at, *size)))
    }

    /// The loop of a resident workgroup. With `zigzag`, every other round is dealt backwards, which evens out work
    /// that is sorted by length.
    fn rounds(
        &mut self,
        id: Value,
        resident: Value,
        units: Value,
        zigzag: bool,
        work: impl FnOnce(&mut Self, Value) -> Result<()>,
    ) -> Result<()> {
        let place = |tiler: &mut Self, round: Value| {
            if !zigzag {
                return id;
            }
            let one = tiler.b.int(1);
            let (odd, last) = (tiler.b.and(round, one), tiler.b.sub(resident, one));
            let (odd, mirrored) = (tiler.b.eq(odd, one), tiler.b.sub(last, id));
            tiler.b.select(odd, mirrored, id)
        };
        let (whole, left_over) = self.divide(units, resident);
        let last_place = place(self, whole);
        let extra = self.b.lt(last_place, left_over);
        let extra = self.b.cast(extra, DType::I32);
        let rounds = [self.b.int(0), self.b.add(whole, extra)];
        let step = |tiler: &mut Self, round, _: &[Value]| {
            let (before, place) = (tiler.b.mul(round, resident), place(tiler, round));
            let unit = tiler.b.add(before, place);
            let unit = tiler.not_negative(unit);
            work(tiler, unit).map(|()| vec![])
        };
        self.counted(rounds, &[], step).map(drop)
    }

    fn not_negative(&mut self, value: Value) -> Value {
        let known = self.b.known(value);
        self.b.assume(value, Known { min: known.min.max(0), ..known })
    }

    fn divide(&mut self, x: Value, y: Value) -> (Value, Value) {
        (self.b.div(x, y), self.b.map(MapOp::Rem, &[x, y]))
    }

    /// The number along each of `axes`, the first varying fastest.
    fn digits(&mut self, mut unit: Value, axes: &[&Axis]) -> Vec<Value> {
        let mut numbers = Vec::new();
        for axis in &axes[..axes.len().saturating_sub(1)] {
            let count = self.b.count(axis.count.clone());
            let (rest, number) = self.divide(unit, count);
            numbers.push(number);
            unit = rest;
        }
        numbers.extend(axes.last().map(|_| unit));
        numbers
    }

    /// Walks a plane in bands that are `width` wide along its first side. Gives the two numbers and the band.
    fn banded(&mut self, unit: Value, [first, second]: [Expr; 2], width: Expr) -> [Value; 3] {
        let width = width.with(MapOp::Min, first.clone());
        let narrow = first.clone().with(MapOp::Rem, width.clone()).with(MapOp::Max, Expr::int(1));
        let counts = [product([width.clone(), second]), first.with(MapOp::Div, width.clone()), width, narrow];
        let [band_units, wide_bands, width, narrow] = counts.map(|count| self.b.count(count));
        let (band, within) = self.divide(unit, band_units);
        let (wide, in_wide, in_narrow) =
            (self.b.lt(band, wide_bands), self.divide(within, width), self.divide(within, narrow));
        let (along, across) =
            (self.b.select(wide, in_wide.0, in_narrow.0), self.b.select(wide, in_wide.1, in_narrow.1));
        let edge = self.b.mul(band, width);
        let across = self.b.add(edge, across);
        [self.not_negative(across), along, band]
    }

    fn grouped(&mut self, unit: Value, axes: &[Axis], group: u32) -> Vec<Value> {
        let sides = [axes[0].count.clone(), axes[1].count.clone()];
        let plane = Axis { what: Counted::Parts, count: product(sides.clone()) };
        let numbers = self.digits(unit, &[&plane].into_iter().chain(&axes[2..]).collect::<Vec<_>>());
        let [first, second, _] = self.banded(numbers[0], sides, Expr::int(group.into()));
        [&[first, second], &numbers[1..]].concat()
    }

    /// Sorts each section of the other axes along `uneven`. The last section runs from the end of that axis where
    /// the loops are longest, and the others alternate so that neighbours in the order are alike in length.
    fn longest_first(&mut self, unit: Value, axes: &[Axis], uneven: usize, growing: &[Dim]) -> Vec<Value> {
        let others: Vec<_> = axes.iter().enumerate().filter(|(i, _)| *i != uneven).map(|(_, axis)| axis).collect();
        let (tiles, rest) = (axes[uneven].count.clone(), product(others.iter().map(|axis| axis.count.clone())));
        let section_tiles = if self.b.program.target.dies > 1 { SECTION_TILES_OF_DIES } else { SECTION_TILES };
        let fitting = match axes[uneven].what {
            Counted::Segments { .. } => Expr::int(SEGMENT_SECTION),
            _ => Expr::int(section_tiles).with(MapOp::Div, tiles.clone()),
        };
        let width =
            self.request.settings.group.map_or(fitting, |group| Expr::int(group.into())).with(MapOp::Max, Expr::int(1));
        let last_section = rest.clone().with(MapOp::Sub, Expr::int(1)).with(MapOp::Div, width.clone());
        let [other, number, section] = self.banded(unit, [rest, tiles.clone()], width);
        let (last_section, last_tile) =
            (self.b.count(last_section), self.b.count(tiles.with(MapOp::Sub, Expr::int(1))));
        let (one, distance, mirrored) =
            (self.b.int(1), self.b.sub(last_section, section), self.b.sub(last_tile, number));
        let odd = self.b.and(distance, one);
        let grows = matches!(axes[uneven].what, Counted::Tiles(dim) | Counted::Segments { inner: dim, .. } if growing.contains(&dim));
        let parity = self.b.int(grows);
        let forwards = self.b.eq(odd, parity);
        let number = self.b.select(forwards, number, mirrored);
        let mut numbers = self.digits(other, &others);
        numbers.insert(uneven, self.not_negative(number));
        numbers
    }

    /// Runs the kernel's body on the tile with these numbers, one of `tiles`.
    fn run_tile(&mut self, axes: &[Axis], numbers: &[Value], tiles: &Expr) -> Result<()> {
        let (mut position, mut part, mut wanted) = (self.b.int(0), None, self.b.truth(true));
        for (axis, &number) in axes.iter().zip(numbers).rev() {
            match axis.what {
                Counted::Parts => {
                    part = Some(number);
                    continue;
                }
                Counted::Tiles(dim) => self.enter_own_tile(dim, number),
                Counted::Segments { outer, inner, total, offsets } => {
                    let has_tile = self.find_segment(number, [outer, inner, total], offsets);
                    wanted = self.b.and(wanted, has_tile);
                }
            }
            let count = self.b.count(axis.count.clone());
            let scaled = self.b.mul(position, count);
            position = self.b.add(scaled, number);
        }
        self.only_if(wanted, |tiler| tiler.body(position, tiles, part))
    }

    /// Enters a tile that the grid's size keeps within `i32`.
    fn enter_own_tile(&mut self, dim: Dim, number: Value) {
        let (known, most) = (self.b.known(number), i64::from(i32::MAX as u32 / self.extent(dim)));
        self.b.assume(number, Known { min: known.min.max(0), max: known.max.min(most), ..known });
        self.enter_tile(dim, number);
    }

    /// Enters the segment and tile for `number`, and says whether there is one. Segment `s` starts at workgroup
    /// `offsets[s] / tile + s`, which leaves room for all its tiles and needs no running sum, so bisection finds it.
    fn find_segment(&mut self, number: Value, [outer, inner, total]: [Dim; 3], offsets: ir::Param) -> Value {
        let (zero, one, size) = (self.b.int(0), self.b.int(1), self.b.int(self.extent(inner)));
        let (segments, steps) = (self.host_len(outer), self.b.count(Expr::CeilLog2(Box::new(self.len_expr(outer)))));
        let first_workgroup = |tiler: &mut Self, segment| {
            let offset = tiler.offset(offsets, segment, total);
            let tiles = tiler.b.div(offset, size);
            (offset, tiler.b.add(tiles, segment))
        };
        let range = [zero, steps, one];
        let (step, found) = self.b.open_loop(range, &[zero]);
        let remaining = self.b.sub(steps, one);
        let remaining = self.b.sub(remaining, step);
        let bit = self.b.map(MapOp::Shl, &[one, remaining]);
        let probe = self.b.add(found[0], bit);
        let first = first_workgroup(self, probe).1;
        let (exists, begun) = (self.b.lt(probe, segments), self.b.le(first, number));
        let advance = self.b.and(exists, begun);
        let next = self.b.select(advance, probe, found[0]);
        let segment = self.b.close_loop(range, &[zero], vec![next])[0];
        let segment = self.b.assume(segment, Known::between(0, i64::from(i32::MAX) - 1));

        let ((start, first), after) = (first_workgroup(self, segment), self.b.add(segment, one));
        let (tile, end) = (self.b.sub(number, first), self.offset(offsets, after, total));
        let entered = self.b.max(tile, zero);
        self.enter_own_tile(outer, segment);
        self.enter_own_tile(inner, entered);
        self.windows[inner.index()].full = false;
        // The first tile runs even in an empty segment, for the writes that lack `inner`.
        let (len, tile_start) = (self.b.sub(end, start), self.start(inner));
        let (inside, is_first, begun) = (self.b.lt(tile_start, len), self.b.eq(tile, zero), self.b.le(zero, tile));
        let inside = self.b.and(inside, begun);
        self.b.map(MapOp::Or, &[inside, is_first])
    }
}
