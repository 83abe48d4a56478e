//! Stores a tile to shared memory in the step before its own, so that the emitter can put the stores under products.
//!
//! ```text
//! loop k, tile = x[0]:            StoreShared x[0], slot
//!   StoreShared tile, slot        loop k, tile = x[1]:
//!   next = Load x[k + 1]            Product slot, ..          its last instructions run under what follows
//!   Product slot, ..                StoreShared tile, slot
//!                                   next = Load x[k + 2]
//! ```

use super::{AHEAD_REGISTERS, Pipeline};
use crate::program::{Builder, Kind, Op, Program, Value};
use std::collections::HashSet;

/// The clocks of a product that is long enough to hide its own loads. They then stay out of the short time between its
/// barriers, in which L1 could not take them all, and their registers are free when the step ends.
const LONG_PRODUCT: u64 = 2000;
/// The further clocks that it needs if there is more to do with the loads than to store them.
const DERIVING: u64 = 1000;

/// The `Stage`s that are stored a step early, and the loads behind them.
#[derive(Default)]
pub(super) struct Early<'a> {
    pub stages: Vec<&'a Op>,
    pub loads: Vec<Value>,
    /// What else the step computes from those loads, such as sums of squares. That is done early too, and carried.
    pub derived: Vec<Value>,
    /// Whether the loads start in the step that stores them, and not right after the stores of the step before.
    pub loads_in_step: bool,
}

impl<'a> Pipeline<'a> {
    /// The stored tiles that go to shared memory in the step before their own, under its products. With one slot those
    /// are the first product's inputs, since any other's can be stored under that product.
    pub(super) fn stored_early(&self, program: &Program, slots: u32) -> Early<'a> {
        let first =
            self.body.ops.iter().find(|op| matches!(op.kind, Kind::Product(_))).filter(|_| program.is_interleaved);
        let is_wanted = |stage: &&Op| first.is_some_and(|first| slots > 1 || first.operands.contains(&stage.result()));
        let stages: Vec<_> = self.stored.iter().copied().filter(is_wanted).collect();
        let mut tiles: HashSet<_> = stages.iter().flat_map(|stage| &stage.operands).copied().collect();
        let mut loads = Vec::new();
        for op in self.body.ops.iter().rev().filter(|op| op.results.len() == 1) {
            match op.kind {
                _ if !tiles.contains(&op.result()) => {}
                Kind::Load(_) if self.loads.iter().any(|load| load.results == op.results) => {
                    loads.insert(0, op.result())
                }
                _ => tiles.extend(op.operands.iter().filter(|operand| !program.shape(**operand).is_empty())),
            }
        }
        // Registers hold one step of each load, so all that needs it moves too.
        let (mut from_loads, mut derived): (HashSet<_>, _) = (loads.iter().copied().collect(), Vec::new());
        for op in self.body.ops.iter().filter(|op| !stages.iter().any(|stage| stage.results == op.results)) {
            let taken: Vec<_> = op.uses().into_iter().filter(|value| from_loads.contains(value)).collect();
            match op.results.first().filter(|result| self.movable.contains_key(result)) {
                Some(result) if !matches!(op.kind, Kind::Stage(_)) => from_loads.extend(taken.first().map(|_| result)),
                _ => derived.extend(taken),
            }
        }
        derived.extend(self.body.yields.iter().filter(|value| from_loads.contains(value)));
        derived.sort();
        derived.dedup();
        let registers: u32 = derived.iter().map(|value| program.registers(*value)).sum();
        let needs_late_load = |value: &Value| self.needs_any(*value, &|load| !loads.contains(&load));
        if registers > AHEAD_REGISTERS || derived.iter().any(needs_late_load) {
            return Early::default();
        }
        let long = LONG_PRODUCT + if derived.is_empty() { 0 } else { DERIVING };
        let loads_in_step = slots == 1 && first.is_some_and(|first| matrix_clocks(program, first) >= long);
        Early { stages, loads, derived, loads_in_step }
    }

    /// Whether `value` is computed from a load of the step for which `is_wanted` holds.
    fn needs_any(&self, value: Value, is_wanted: &dyn Fn(Value) -> bool) -> bool {
        let mut needed = HashSet::from([value]);
        self.body.ops.iter().rev().any(|op| {
            let is_needed = op.results.iter().any(|result| needed.contains(result));
            needed.extend(op.operands.iter().filter(|_| is_needed));
            is_needed && matches!(op.kind, Kind::Load(_)) && is_wanted(op.result())
        })
    }

    /// Stores the `early` tiles of the step `ahead` of `step`, from their `loaded` registers, and gives the derived values.
    pub(super) fn store_early(
        &self,
        b: &mut Builder,
        early: &Early,
        loaded: &[Value],
        (step, ahead): (Value, u32),
        (age, index): (Option<u32>, Value),
    ) -> Vec<Value> {
        let (mut renaming, guard) = self.step_ahead(b, step, ahead, age.is_some());
        renaming.extend(early.loads.iter().copied().zip(loaded.iter().copied()));
        for stage in &early.stages {
            let tile = self.replay(b, &stage.operands, &mut renaming, guard)[0];
            b.location = stage.location;
            let slot = Self::slot(b, stage, age, index);
            b.effect(Kind::StoreShared, &[tile, slot]);
        }
        self.replay(b, &early.derived, &mut renaming, guard)
    }
}

/// For how many clocks `product` keeps the matrix units busy.
fn matrix_clocks(program: &Program, product: &Op) -> u64 {
    let rate = |instruction| u64::from(program.target.matrix_rate(&instruction));
    product.wave_instruction().map_or(0, |it| program.elements(&program.union(&product.operands)) / rate(it))
}
