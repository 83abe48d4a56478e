//! Tiles loops and branches, and trims a loop to the tiles that its mask lets through.

use super::Tiler;
use super::deferred::written_in;
use crate::program::{Dim, Kind, Known, Linear, Value};
use wave_core::ir::{self, MapOp, Range};
use wave_core::tiling::Role;
use wave_core::{DType, Result};

type Step<'s, T> = dyn FnMut(&mut T, &[Value]) -> Result<Vec<Value>> + 's;

impl<'a> Tiler<'a, '_> {
    /// A loop from `start` to `end`. `step` takes the counter and the carried values.
    pub(super) fn counted(
        &mut self,
        [start, end]: [Value; 2],
        inits: &[Value],
        step: impl FnOnce(&mut Self, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let range = [start, end, self.b.int(1)];
        let (counter, carried) = self.b.open_loop(range, inits);
        let yields = self.scoped(|tiler| step(tiler, counter, &carried))?;
        Ok(self.b.close_loop(range, inits, yields))
    }

    /// A loop over the tiles of `dim` with these numbers.
    pub(super) fn tiles(
        &mut self,
        dim: Dim,
        numbers: [Value; 2],
        inits: &[Value],
        step: impl FnOnce(&mut Self, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.counted(numbers, inits, |tiler, number, carried| {
            tiler.enter_tile(dim, number);
            step(tiler, number, carried)
        })
    }

    /// Nested loops over every tile of `dims`.
    pub(super) fn across(&mut self, dims: &[Dim], inits: &[Value], step: &mut Step<Self>) -> Result<Vec<Value>> {
        let Some((&dim, inner)) = dims.split_first() else { return step(self, inits) };
        let all = self.own_tiles(dim);
        self.tiles(dim, all, inits, |tiler, _, carried| tiler.across(inner, carried, step))
    }

    pub(super) fn explicit_loop(&mut self, l: &'a ir::Loop) -> Result<Vec<Value>> {
        let inits = l.inits.iter().map(|init| self.get_whole(*init)).collect::<Result<Vec<_>>>()?;
        let steps = self.scoped(|tiler| {
            tiler.see_whole();
            tiler.steps(&l.range)
        })?;
        self.run_steps(l, steps, &inits)
    }

    /// The first step of a loop and the one after its last. Those of a loop over tiles are tile numbers.
    pub(super) fn steps(&mut self, range: &Range) -> Result<[Value; 2]> {
        let zero = self.b.int(0);
        Ok(match *range {
            Range::Tiles { dim, visible } => {
                let all = self.own_tiles(dim);
                visible.map_or(Ok(all), |mask| self.trim(all, dim, mask))?
            }
            Range::Tile { dim, tile } => {
                let (tile, count) = (self.get(tile)?, self.tile_count(dim));
                let (start, negative) = (self.b.max(tile, zero), self.b.lt(tile, zero));
                let (start, one) = (self.b.min(start, count), self.b.int(1));
                let next = self.b.add(start, one);
                let end = self.b.min(next, count);
                [start, self.b.select(negative, start, end)]
            }
            Range::While => [zero, self.b.int(i32::MAX)],
            Range::Counted { start, end, step } => {
                let (start, end) = (self.get(start)?, self.get(end)?);
                let (all, room) = ([zero, self.b.int(i32::MAX)], self.b.linear(end).plus(&self.b.linear(start), -1));
                self.b.steps_where(all, step.into(), &room)
            }
        })
    }

    pub(super) fn run_steps(&mut self, l: &'a ir::Loop, steps: [Value; 2], inits: &[Value]) -> Result<Vec<Value>> {
        for param in l.body.ops.iter().flat_map(written_in) {
            self.epochs[param.index()] += 1;
        }
        self.counted(steps, inits, |tiler, number, carried| {
            let mut counter = number;
            match l.range {
                Range::Tiles { dim, .. } | Range::Tile { dim, .. } => tiler.enter_tile(dim, number),
                Range::While => {}
                Range::Counted { start, step, .. } => {
                    let (start, step) = (tiler.get(start)?, tiler.b.int(step));
                    let distance = tiler.b.mul(number, step);
                    counter = tiler.b.add(distance, start);
                }
            }
            let yields = tiler.block(&l.body, &[&[counter], carried].concat())?;
            if let Range::While = l.range {
                tiler.b.effect(Kind::Leave { of_queue: false }, &yields[..1]);
            }
            Ok(yields)
        })
    }

    /// Drops the tiles at both ends of `numbers` in which some conjunct of `mask` is false throughout.
    fn trim(&mut self, mut numbers: [Value; 2], dim: Dim, mask: ir::Value) -> Result<[Value; 2]> {
        if self.closed(&self.kernel.ty(mask).dims) != [dim] || self.extent(dim) == 1 {
            return Ok(numbers);
        }
        // The mask is worked out in a loop that nothing uses. In any one tile, a conjunct might fold to a constant.
        let mut conditions = Vec::new();
        self.tiles(dim, numbers, &[], |tiler, number, _| {
            tiler.windows[dim.index()].full = false;
            let mask = tiler.get(mask)?;
            for conjunct in tiler.b.conjuncts(mask) {
                let Some((Kind::Below(coefficients), &[limit])) = tiler.b.definition(conjunct) else { continue };
                let least = tiler.b.span(coefficients).0;
                let mut room = tiler.b.linear(limit).plus(&Linear::constant(least), -1);
                let Some(slope) = room.terms.remove(&number) else { continue };
                if room.terms.keys().all(|term| tiler.b.is_outside(*term, number)) {
                    conditions.push((-slope, room));
                }
            }
            Ok(vec![])
        })?;
        for (slope, room) in conditions {
            numbers = self.b.steps_where(numbers, slope, &room);
        }
        Ok(numbers)
    }

    pub(super) fn branch(
        &mut self,
        condition: ir::Value,
        arms: [&'a ir::Block; 2],
        results: &[ir::Value],
    ) -> Result<Vec<Value>> {
        let condition = self.get(condition)?;
        if let Some(literal) = self.b.constant(condition) {
            return self.block(arms[usize::from(literal.bits == 0)], &[]);
        }
        let mut blocks = Vec::new();
        for arm in arms {
            self.b.open(vec![]);
            let yields = self.block(arm, &[])?;
            blocks.push(self.b.close(yields));
        }
        let results = self.b.variables(&blocks[0].yields[..results.len()]);
        self.b.push(Kind::If, &[condition], &results, blocks);
        Ok(results)
    }

    /// Runs `then` only if the scalar `condition` holds.
    pub(super) fn only_if(&mut self, condition: Value, then: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.b.constant(condition).is_some_and(|literal| literal.bits != 0) {
            return then(self);
        }
        self.b.open(vec![]);
        self.scoped(then)?;
        let blocks = vec![self.b.close(vec![]), Default::default()];
        self.b.push(Kind::If, &[condition], &[], blocks);
        Ok(())
    }

    pub(super) fn limit(&mut self, dim: Dim, len: Value) {
        let zero = self.b.int(0);
        let len = self.b.max(len, zero);
        let window = &mut self.windows[dim.index()];
        window.len = self.b.min(len, window.len);
        let (tiling, multiple) = (self.request.tiling.of(dim), self.b.known(window.len).multiple());
        window.full = tiling.role == Role::Loop && multiple.is_multiple_of(tiling.tile);
    }

    pub(super) fn segment(&mut self, outer: Dim, inner: Dim, total: Dim, offsets: ir::Param) -> Result<Value> {
        if !self.closed(&[outer]).is_empty() {
            let name = self.kernel.dim_name(outer);
            return Err(wave_core::Error::new(format!(
                "segments are cut for one `{name}` at a time, outside its loop"
            ))
            .help(format!("move this into the loop over `{name}`")));
        }
        let (piece, one) = (self.start(outer), self.b.int(1));
        let next = self.b.add(piece, one);
        let [start, end] = [piece, next].map(|i| self.offset(offsets, i, total));
        let len = self.b.sub(end, start);
        self.limit(inner, len);
        Ok(start)
    }

    /// `offsets[i]`, clamped to the length of `total`.
    pub(super) fn offset(&mut self, offsets: ir::Param, i: Value, total: Dim) -> Value {
        let (offset, zero) = (self.read_scalar(offsets, i), self.b.zero(DType::I32));
        let offset = self.b.map(MapOp::Max, &[offset, zero]);
        let offset = self.b.min(offset, self.windows[total.index()].len);
        self.b.assume(offset, Known::between(0, i32::MAX.into()))
    }
}
