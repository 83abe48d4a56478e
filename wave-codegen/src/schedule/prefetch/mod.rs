//! Pipelines the copies to shared memory that the computing waves do themselves.
//!
//! Where threads can copy asynchronously, a loop keeps `stages − 1` steps of copies in flight. Elsewhere, and for
//! tiles that are changed on the way, it loads the next step into registers while it computes this one. Small
//! loads that never reach shared memory, such as scales, are fetched a step ahead in the same way.
//!
//! ```text
//! loop k:                         next = Load x[0]
//!   tile = Load x[k]              loop k, tile = next:
//!   slot = Stage tile               StoreShared tile, slot
//!   Product slot, ..                next = Load x[k + 1]      this is in flight under the product
//!                                   Product slot, ..
//! ```
//!
//! On AMD the stores go under the products too: see `early`. On gfx950, tiles that need no change are copied
//! straight into shared memory.

mod early;

use crate::passes::Attempt;
use crate::program::{
    Block, Builder, Hint, Kind, Linear, Loop, Op, Place, Program, Renaming, SharedLayout, Value, renamed, rewrite,
};
use std::collections::{HashMap, HashSet};
use wave_core::constraints::Settings;
use wave_core::ir::MapOp;
use wave_core::{Error, Result};

const MOST_STAGES: u32 = 16;
/// LLVM waits for all direct loads at each barrier, so more would hide nothing.
const DIRECT_STAGES: u32 = 2;
/// The registers that a loop may spend on fetching small loads ahead.
const AHEAD_REGISTERS: u32 = 8;
/// The same on AMD, where waiting for one load is waiting for all that were started before it.
const AHEAD_REGISTERS_ON_AMD: u32 = 16;
/// The same in a kernel with no product, where only those loads keep memory busy.
const STREAMING_REGISTERS: u32 = 32;

pub(crate) fn prefetch(program: &mut Program, attempt: &Attempt) -> Result<()> {
    let settings = attempt.request.settings;
    if let Some(stages) = settings.stages.filter(|stages| !(1..=MOST_STAGES).contains(stages)) {
        let help = format!("a pipeline has 1 to {MOST_STAGES} stages");
        return Err(Error::new(format!("`stages = {stages}` cannot be met")).at(program.location).help(help));
    }
    let streams = attempt.request.tiling.waves.is_none();
    rewrite(program, |b, op| {
        let innermost = op.as_loop().filter(|loop_| loop_.is_innermost());
        match innermost.and_then(|loop_| Pipeline::find(b.program, loop_, settings, streams)) {
            Some(pipeline) => pipeline.build(b),
            None => b.keep(op),
        }
        Ok(())
    })?;
    let old = program.body.clone();
    let definitions = old.definitions();
    rewrite(program, |b, op| {
        let Kind::Stage(layout) = &op.kind else {
            b.keep(op);
            return Ok(());
        };
        let (slot, first) = (op.result(), b.int(0));
        b.push(Kind::Slot(None), &[first], &[slot], vec![]);
        match definitions.get(&op.operands[0]).filter(|load| can_copy(b.program, load, layout)) {
            Some(load) => {
                start_copy(b, load, &load.operands, slot);
                b.effect(Kind::CopyCommit, &[]);
                b.effect(Kind::CopyWait(0), &[slot]);
            }
            None => b.effect(Kind::StoreShared, &[op.operands[0], slot]),
        }
        Ok(())
    })
}

/// Whether `load` can go straight to shared memory.
pub(super) fn can_copy(program: &Program, load: &Op, shared: &SharedLayout) -> bool {
    let (Kind::Load(access), Some(layout), Some(minor)) = (&load.kind, program.layout(load.result()), shared.minor())
    else {
        return false;
    };
    let run = if access.contiguous == Some(minor) {
        access.run.min(shared.run()).min(layout.run(minor, program.extent(minor)))
    } else {
        1
    };
    program.target.async_copies && program.is_pure(&load.kind) && run * shared.element_bytes >= 4
}

pub(super) fn start_copy(b: &mut Builder, load: &Op, operands: &[Value], slot: Value) {
    let (Kind::Load(access), Some(layout)) = (&load.kind, b.program.layout(load.result())) else {
        unreachable!("it can be copied")
    };
    b.effect(Kind::CopyAsync(access.clone(), layout.clone()), &[operands, &[slot]].concat());
}

struct Pipeline<'a> {
    loop_: Loop<'a>,
    body: &'a Block,
    /// Each `Stage` that is an asynchronous copy, with its load.
    copied: Vec<(&'a Op, &'a Op)>,
    /// Each `Stage` that is stored from registers, and the loads behind those.
    stored: Vec<&'a Op>,
    loads: Vec<&'a Op>,
    /// Those of `loads` that feed no staged tile.
    small: Vec<Value>,
    /// The operations that depend on nothing that is carried.
    movable: HashMap<Value, &'a Op>,
    stages: u32,
}

impl<'a> Pipeline<'a> {
    fn find(program: &Program, loop_: Loop<'a>, settings: &Settings, streams: bool) -> Option<Self> {
        let body = loop_.body();
        let mut stuck: HashSet<_> = loop_.carried().iter().copied().collect();
        let mut movable = HashMap::new();
        for op in &body.ops {
            match program.is_pure(&op.kind) && !op.operands.iter().any(|operand| stuck.contains(operand)) {
                true => movable.extend([(op.result(), op)]),
                false => stuck.extend(&op.results),
            }
        }
        let mut pipeline =
            Self { loop_, body, copied: vec![], stored: vec![], loads: vec![], small: vec![], movable, stages: 1 };
        let mut bytes = 0;
        for op in &body.ops {
            let (Kind::Stage(layout), Some(&source)) =
                (&op.kind, op.operands.first().and_then(|x| pipeline.movable.get(x)))
            else {
                continue;
            };
            if can_copy(program, source, layout) {
                pipeline.copied.push((op, source));
            } else if streams {
                // What threads exchange there stays in its place, and only the loads move.
                continue;
            } else {
                pipeline.stored.push(op);
                pipeline.collect_loads(program, source);
            }
            bytes += u64::from(layout.slot_bytes());
        }
        if settings.stages.is_none_or(|stages| stages == DIRECT_STAGES) && pipeline.can_load_directly(program, bytes) {
            pipeline.copied =
                pipeline.stored.drain(..).map(|stage| (stage, pipeline.movable[&stage.operands[0]])).collect();
            pipeline.loads.clear();
        }
        if !program.takes_pairs {
            pipeline.collect_small_loads(program, streams);
        }
        pipeline.stages = settings.stages.unwrap_or_else(|| pipeline.default_stages(program, bytes));
        (pipeline.stages > 1 && !(pipeline.copied.is_empty() && pipeline.loads.is_empty())).then_some(pipeline)
    }

    /// Whether all the stored tiles can go straight to shared memory on AMD. The wait for those is also one for all other
    /// loads, so a mixture would stall.
    fn can_load_directly(&self, program: &Program, bytes: u64) -> bool {
        let is_direct = |stage: &&Op| {
            let (Kind::Stage(shared), load) = (&stage.kind, self.movable[&stage.operands[0]]) else { return false };
            program.direct_layout(load, shared).is_some_and(|layout| Some(&layout) == program.layout(load.result()))
        };
        let has_room = slots_within(program, bytes, program.target.shared_bytes) >= DIRECT_STAGES;
        program.target.direct_load_bytes.is_some() && has_room && self.stored.iter().all(is_direct)
    }

    /// The stages of a loop whose tiles take `bytes` in each.
    fn default_stages(&self, program: &Program, bytes: u64) -> u32 {
        let slots_within = |room: u32| slots_within(program, bytes, room);
        let all = program.target.shared_bytes;
        if self.copied.is_empty() {
            // Registers hold one stage. A second slot is taken only if it leaves room for a second workgroup,
            // unless a chain's waves take all the registers anyway. A chain of only two products is estimated to lose by it.
            let is_alone = program.is_interleaved && self.products() > 2 && program.waves > program.target.simds;
            return slots_within(if is_alone { all } else { all / 2 }).clamp(1, 2) + 1;
        }
        // A step with several products is long enough to hide the copies for the next.
        let wanted = if self.products() == 1 && program.target.async_copies { 3 } else { 2 };
        slots_within(all).clamp(1, wanted)
    }

    fn products(&self) -> usize {
        self.body.ops.iter().filter(|op| matches!(op.kind, Kind::Product(_))).count()
    }

    /// Adds the loads that feed no staged tile, as far as [`AHEAD_REGISTERS`] go.
    fn collect_small_loads(&mut self, program: &Program, streams: bool) {
        let mut staged = HashSet::new();
        let most = if program.target.hints { AHEAD_REGISTERS_ON_AMD } else { AHEAD_REGISTERS };
        let mut room = if self.products() > 0 { most } else { u32::from(streams) * STREAMING_REGISTERS };
        for op in self.body.ops.iter().rev() {
            let is_load = matches!(op.kind, Kind::Load(_)) && self.movable.contains_key(&op.result());
            let is_copied = self.copied.iter().any(|(stage, _)| std::ptr::eq(*stage, op));
            let is_staged = matches!(op.kind, Kind::Stage(_)) && (!streams || is_copied);
            if is_staged || op.results.iter().any(|result| staged.contains(result)) {
                staged.extend(op.operands.iter().filter(|operand| self.movable.contains_key(operand)).copied());
            } else if is_load && let Some(left) = room.checked_sub(program.registers(op.result()).max(1)) {
                self.loads.push(op);
                self.small.push(op.result());
                room = left;
            }
        }
    }

    fn collect_loads(&mut self, program: &Program, source: &'a Op) {
        let (mut open, mut seen) = (vec![source], HashSet::new());
        while let Some(op) = open.pop() {
            match op.kind {
                _ if !seen.insert(op.result()) || program.shape(op.result()).is_empty() => {}
                Kind::Load(_) if self.loads.iter().any(|load| load.results == op.results) => {}
                Kind::Load(_) => self.loads.push(op),
                _ => open.extend(op.operands.iter().filter_map(|operand| self.movable.get(operand))),
            }
        }
    }

    /// Computes `values` for another step, under `renaming`. Every load on the way also gets `guard`.
    fn replay(&self, b: &mut Builder, values: &[Value], renaming: &mut Renaming, guard: Option<Value>) -> Vec<Value> {
        let mut needed: HashSet<_> = values.iter().copied().collect();
        let mut slice = Vec::new();
        for op in self.body.ops.iter().rev() {
            if op.results.iter().any(|result| needed.contains(result) && !renaming.contains_key(result)) {
                needed.extend(&op.operands);
                slice.push(op);
            }
        }
        for op in slice.into_iter().rev() {
            let mut op = op.clone();
            op.operands.extend(guard.filter(|_| matches!(op.kind, Kind::Load(_))));
            b.copy(&op, renaming);
        }
        renamed(renaming, values)
    }

    /// The renaming for the step `ahead` of `step`, and the guard that says whether there is one.
    fn step_ahead(&self, b: &mut Builder, step: Value, ahead: u32, in_loop: bool) -> (Renaming, Option<Value>) {
        let (end, counter) = (self.loop_.end(), self.loop_.counter());
        let distance = b.int(ahead);
        let later = b.add(step, distance);
        // A loop with no masks is not going to be split. Loading its last tile twice is cheaper than a guard.
        if in_loop && !self.body.any(|op| matches!(op.kind, Kind::Below(_))) {
            let one = b.int(1);
            let last = b.sub(end, one);
            return ([(counter, b.map(MapOp::Min, &[later, last]))].into(), None);
        }
        let room = b.linear(end).plus(&b.linear(step), -1).plus(&Linear::constant(ahead.into()), -1);
        ([(counter, later)].into(), Some(b.below(vec![], &room)))
    }

    fn slot(b: &mut Builder, stage: &Op, age: Option<u32>, index: Value) -> Value {
        let slot = b.program.add_like(stage.result());
        b.push(Kind::Slot(age), &[index], &[slot], vec![]);
        slot
    }

    fn start_copies(&self, b: &mut Builder, step: Value, ahead: u32, age: Option<u32>, index: Value) {
        let (mut renaming, guard) = self.step_ahead(b, step, ahead, age.is_some());
        for (stage, load) in &self.copied {
            let mut operands = self.replay(b, &load.operands, &mut renaming, guard);
            operands.extend(guard);
            b.location = load.location;
            let slot = Self::slot(b, stage, age, index);
            start_copy(b, load, &operands, slot);
        }
        b.effect(Kind::CopyCommit, &[]);
    }

    /// Starts `loads` for the step `ahead` of `step`.
    fn start_loads(&self, b: &mut Builder, loads: &[Value], step: Value, ahead: u32, in_loop: bool) -> Vec<Value> {
        let (mut renaming, guard) = self.step_ahead(b, step, ahead, in_loop);
        self.replay(b, loads, &mut renaming, guard)
    }

    fn build(&self, b: &mut Builder) {
        let (range, own_inits) = (self.loop_.range(), self.loop_.inits());
        // Registers hold one stage of a stored tile. A second slot saves the barrier between a step's last read
        // and the next step's store; more save nothing.
        let (depth, stored_depth) = (self.stages, (self.stages - 1).min(2));
        for (stage, slots) in
            self.copied.iter().map(|c| (c.0, depth)).chain(self.stored.iter().map(|s| (*s, stored_depth)))
        {
            if let Place::Shared(buffer) = b.program.values[stage.result().index()].place {
                b.program.buffers[buffer].slots = slots;
            }
        }
        let has_copies = !self.copied.is_empty();
        for ahead in (0..depth - 1).filter(|_| has_copies) {
            let index = b.int(ahead);
            self.start_copies(b, range[0], ahead, None, index);
        }
        let (zero, last_slot) = (b.int(0), b.int(depth - 1));
        let early = self.stored_early(b.program, stored_depth);
        let loads: Vec<_> = self.loads.iter().map(|load| load.result()).filter(|x| !early.loads.contains(x)).collect();
        let first_loads = self.start_loads(b, &[&early.loads[..], &loads].concat(), range[0], 0, false);
        let (first_early, first_loads) = first_loads.split_at(early.loads.len());
        let first_derived = self.store_early(b, &early, first_early, (range[0], 0), (None, zero));
        let carried_early = if early.loads_in_step { &[] } else { &early.loads[..] };
        let second_early = self.start_loads(b, carried_early, range[0], 1, false);
        let inits = [own_inits, &[zero, last_slot, zero], first_loads, &second_early, &first_derived].concat();

        let (counter, carried) = b.open_loop(range, &inits);
        let (own, rest) = carried.split_at(own_inits.len());
        for (new, old) in own.iter().zip(self.loop_.carried()) {
            b.assume(*new, b.known(*old));
        }
        let (&[read, write, store], loaded) = rest.split_first_chunk().expect("three slots are carried");
        let mut renaming: Renaming = self.body.args.iter().copied().zip([&[counter], own].concat()).collect();
        let (loaded, loaded_early) = loaded.split_at(loads.len());
        let (loaded_early, derived) = loaded_early.split_at(carried_early.len());
        renaming.extend(early.derived.iter().copied().zip(derived.iter().copied()));
        renaming.extend(loads.iter().copied().zip(loaded.iter().copied()));
        let (store, next_store) =
            if stored_depth == 1 { (zero, zero) } else { (store, next_slot(b, store, stored_depth)) };
        for stage in &self.stored {
            let is_due = !early.stages.iter().any(|other| other.results == stage.results);
            let tile = is_due.then(|| self.replay(b, &stage.operands, &mut renaming, None)[0]);
            b.location = stage.location;
            let slot = Self::slot(b, stage, Some(0), store);
            tile.into_iter().for_each(|tile| b.effect(Kind::StoreShared, &[tile, slot]));
            renaming.insert(stage.result(), slot);
        }
        if has_copies {
            let slots: Vec<_> = self.copied.iter().map(|(stage, _)| Self::slot(b, stage, Some(0), read)).collect();
            b.effect(Kind::CopyWait(depth - 2), &slots);
            // Here one barrier both shows this step's tiles to all, and frees the slots of the step before.
            b.effect(Kind::Barrier { global: false }, &[]);
            renaming.extend(self.copied.iter().map(|(stage, _)| stage.result()).zip(slots));
            self.start_copies(b, counter, depth - 1, Some(depth - 1), write);
        }
        // Started after its last use, a small load of an interleaved chain keeps its registers from step to step.
        let is_late = |load: &Value| b.program.is_interleaved && self.products() > 1 && self.small.contains(load);
        let (at_top, at_end) = loads.split_at(loads.iter().position(is_late).unwrap_or(loads.len()));
        let mut next_loads = self.start_loads(b, at_top, counter, 1, true);
        let loaded_early = if early.loads_in_step {
            self.start_loads(b, &early.loads, counter, 1, true)
        } else {
            loaded_early.to_vec()
        };
        if b.program.target.hints {
            // Left alone, the scheduler sinks the loads to their uses.
            b.effect(Kind::Hint(Hint::Fence), &[]);
        }
        // One slot is free after its last use, and a second is free from the start.
        let uses_early = |op: &Op| early.stages.iter().any(|stage| op.uses().contains(&stage.result()));
        let last_use = self.body.ops.iter().rposition(uses_early).filter(|_| stored_depth == 1);
        let (before, after) = self.body.ops.split_at(last_use.map_or(0, |last| last + 1));
        Self::copy_the_rest(b, before, &mut renaming);
        let next_derived =
            self.store_early(b, &early, &loaded_early, (counter, 1), (Some(stored_depth - 1), next_store));
        let next_early = self.start_loads(b, carried_early, counter, 2, true);
        Self::copy_the_rest(b, after, &mut renaming);
        next_loads.extend(self.start_loads(b, at_end, counter, 1, true));
        if !early.stages.is_empty() {
            // At the top of the next step, no product could run under it.
            b.effect(Kind::Barrier { global: false }, &[]);
        }
        let slots = [next_slot(b, read, depth), read, next_store];
        let yields =
            [&renamed(&renaming, &self.body.yields), &slots[..], &next_loads, &next_early, &next_derived].concat();
        let results = b.close_loop(range, &inits, yields);
        if has_copies {
            // Copies for steps that never came must land before their memory is used again.
            let slots: Vec<_> = self.copied.iter().map(|(stage, _)| Self::slot(b, stage, None, zero)).collect();
            b.effect(Kind::CopyWait(0), &slots);
        }
        b.replace(self.loop_.results(), &results);
    }

    /// Copies those of `ops` whose results `renaming` does not have yet.
    fn copy_the_rest(b: &mut Builder, ops: &[Op], renaming: &mut Renaming) {
        for op in ops {
            if op.results.first().is_none_or(|result| !renaming.contains_key(result)) {
                b.copy(op, renaming);
            }
        }
    }
}

/// How many slots of a loop whose tiles take `bytes` fit in `room`, beside the other buffers.
fn slots_within(program: &Program, bytes: u64, room: u32) -> u32 {
    let others = program.buffers.iter().map(|buffer| u64::from(buffer.bytes())).sum::<u64>() - bytes;
    (u64::from(room).saturating_sub(others) / bytes.max(1)) as u32
}

fn next_slot(b: &mut Builder, slot: Value, slots: u32) -> Value {
    let (zero, one, last) = (b.int(0), b.int(1), b.int(slots - 1));
    let (wraps, next) = (b.eq(slot, last), b.add(slot, one));
    b.select(wraps, zero, next)
}
