//! Chooses the layouts of every tile.
//!
//! Products and reductions *fix* the layouts of their results, and those spread forwards. Whatever they do not reach
//! (loads, indices, masks) is *free*: it is computed once in each layout that some use wants. A fixed tile that is
//! wanted in another layout goes through shared memory.
//!
//! ```text
//! s = Product q, k            s: fixed, in the layout of the instruction's sums
//! m = Below(..)               m: free, and made in the layout of s
//! p = Select m, s, −∞         p: fixed, as s is
//! ```

use super::blocked::blocked;
use super::waves::Waves;
use crate::passes::Attempt;
use crate::program::{Access, Block, Dim, Kind, Layout, Op, OpId, Program, SharedLayout, Value, twos};
use std::collections::HashMap;
use wave_core::Result;

const ROWS_TURNED_AT_ONCE: u32 = 4;

pub(crate) fn assign(program: &mut Program, attempt: &Attempt) -> Result<()> {
    let waves = Waves::of(program, &attempt.request)?;
    let body = std::mem::take(&mut program.body);
    let (mut in_registers, mut stages) = (Vec::new(), HashMap::new());
    body.walk(&mut |op| match &op.kind {
        Kind::Product(plan) if plan.is_asynchronous() && program.buffer(op.operands[0]).is_none() => {
            in_registers.push((program.shape(op.operands[0]).to_vec(), plan.left.clone()));
        }
        Kind::Stage(_) if !program.target.async_copies => drop(stages.insert(op.operands[0], op)),
        _ => {}
    });
    let (fixed, carried, runs) = Default::default();
    let producer = Waves { count: program.producer_waves(), along: vec![], runs: vec![] };
    let mut survey = Survey {
        program,
        waves: [producer, waves],
        producing: false,
        has_product: attempt.request.tiling.waves.is_some(),
        in_registers,
        fixed,
        carried,
        runs,
        definitions: body.definitions(),
        stages,
        settle: false,
    };
    // Twice for layouts to get around the loops, then with a default for what is carried and still free.
    for settle in [false, false, true, true] {
        survey.settle = settle;
        survey.fixed.clear();
        survey.block(&body);
    }
    let mut wants = Wants::default();
    survey.collect_wants(&body, &mut wants);
    wants.fixed = survey.fixed;
    super::place::place(program, &body, &wants)
}

/// The outcome of the survey.
#[derive(Default)]
pub(super) struct Wants {
    pub fixed: HashMap<Value, Layout>,
    /// The layouts that each tile's uses want.
    pub tiles: HashMap<Value, Vec<Layout>>,
    /// For each copy of each operation, the layouts of its operands. A free result has the last of them.
    pub copies: HashMap<OpId, Vec<Vec<Layout>>>,
}

struct Survey<'a> {
    program: &'a Program,
    /// The producer's waves, and those that compute.
    waves: [Waves; 2],
    /// Whether the block at hand is the producer's.
    producing: bool,
    has_product: bool,
    /// The shapes and layouts of the inputs that `wgmma` takes from registers.
    in_registers: Vec<(Vec<Dim>, Layout)>,
    /// These may have digits of dims that the value has lost, so that broadcasting it back finds the old layout.
    fixed: HashMap<Value, Layout>,
    /// What the previous round found for each result of a loop or branch.
    carried: HashMap<Value, Layout>,
    /// The contiguous dim and the run of the loads that a tile comes from.
    runs: HashMap<Value, (Dim, u32)>,
    definitions: HashMap<Value, &'a Op>,
    /// The `Stage` of each tile that has one.
    stages: HashMap<Value, &'a Op>,
    settle: bool,
}

fn run_of(access: &Access) -> Option<(Dim, u32)> {
    access.contiguous.map(|dim| (dim, access.per_thread.unwrap_or(access.run)))
}

impl Survey<'_> {
    fn waves(&self) -> &Waves {
        &self.waves[usize::from(!self.producing)]
    }

    fn enter(&mut self, op: &Op, block: usize) {
        if op.kind == Kind::Roles {
            self.producing = block == 0;
        }
    }

    /// The layout in which to reduce `value`. One like a product's input is most likely made from the same elements.
    fn reduced_in(&self, value: Value) -> Layout {
        let like_input = self.in_registers.iter().find(|(dims, _)| dims == self.program.shape(value));
        let like_input = like_input.filter(|_| !self.fixed.contains_key(&value));
        let like_input = like_input.map(|(_, layout)| layout.clone());
        like_input.or_else(|| self.staged_in(value)).unwrap_or_else(|| self.natural(value))
    }

    /// The layout in which the elements of a free tile also go to shared memory, if they do. One load then serves both.
    fn staged_in(&self, value: Value) -> Option<Layout> {
        if let Some(stage) = self.stages.get(&value) {
            return self.operand_layouts(stage)?.pop();
        }
        let is_map = |op: &&&Op| matches!(op.kind, Kind::Map(_)) && !self.fixed.contains_key(&value);
        let is_alike = |operand: &&Value| self.program.shape(**operand) == self.program.shape(value);
        self.staged_in(*self.definitions.get(&value).filter(is_map)?.operands.iter().find(is_alike)?)
    }

    fn is_tile(&self, value: Value) -> bool {
        !self.program.shape(value).is_empty() && self.program.buffer(value).is_none()
    }

    fn blocked(&self, value: Value, runs: &[Option<(Dim, u32)>]) -> Layout {
        let runs: Vec<_> = runs.iter().flatten().copied().collect();
        blocked(self.program.extents(self.program.shape(value)), &runs, self.waves(), self.program.target.wave_size)
    }

    /// The layout of `value` if it is fixed, or else the one that suits its loads.
    fn natural(&self, value: Value) -> Layout {
        self.fixed.get(&value).cloned().unwrap_or_else(|| self.blocked(value, &[self.runs.get(&value).copied()]))
    }

    fn block(&mut self, block: &Block) {
        for op in &block.ops {
            if !op.blocks.is_empty() {
                self.nested(op);
                continue;
            }
            let Some(&result) = op.results.first().filter(|result| self.is_tile(**result)) else { continue };
            let dims = self.program.shape(result);
            let inherited =
                op.operands.iter().filter(|x| self.program.shape(**x).len() == dims.len()).chain(&op.operands);
            let run = inherited.filter_map(|x| self.runs.get(x).copied()).find(|run| dims.contains(&run.0));
            let run = match &op.kind {
                Kind::Load(access) => run_of(access),
                Kind::LoadShared => self.shared_layout(op).and_then(|shared| Some((shared.minor()?, shared.run()))),
                // A group's scale says nothing of how its weights lie.
                Kind::Repeat(it) => {
                    let packed = self.runs.get(&op.operands[0]).filter(|run| run.0 == it.short && it.count <= 8);
                    packed.map(|(_, run)| (it.long, run * it.count))
                }
                _ => run,
            };
            self.runs.extend(run.map(|run| (result, run)));
            let layout = match &op.kind {
                Kind::Product(plan) => Some(plan.acc.clone()),
                Kind::Renumber(layouts) => Some(layouts[1].clone()),
                Kind::Repeat(it) => self.fixed.get(&op.operands[0]).and_then(|source| it.renamed_layout(source)),
                Kind::Reduce(..) => Some(self.reduced_in(op.operands[0])),
                Kind::Atomic(..) => Some(self.blocked(result, &[])),
                Kind::Scan(dim) => Some(self.scan_layout(op.operands[0], *dim)),
                Kind::Map(_) | Kind::Broadcast => {
                    let fixed = op.operands.iter().filter_map(|x| Some((self.program.shape(*x), self.fixed.get(x)?)));
                    let covers = |layout: &Layout| {
                        let digits = || layout.threads().filter_map(|digit| digit.dim);
                        digits().all(|dim| dims.contains(&dim)) && layout.threads().all(|digit| digit.dim.is_some())
                    };
                    let usable = fixed.filter(|(own, layout)| own.len() == dims.len() || covers(layout));
                    usable.min_by_key(|(own, _)| dims.len() - own.len()).map(|(_, layout)| layout.clone())
                }
                _ => None,
            };
            self.fixed.extend(layout.map(|layout| (result, layout)));
        }
    }

    fn nested(&mut self, op: &Op) {
        for (i, block) in op.blocks.iter().enumerate() {
            self.enter(op, i);
            for (arg, result) in block.args.iter().skip(1).zip(&op.results) {
                self.fixed.extend(self.carried.get(result).map(|layout| (*arg, layout.clone())));
            }
            for (arg, init) in block.args.iter().skip(1).zip(op.as_loop().map_or(&[][..], |loop_| loop_.inits())) {
                self.runs.extend(self.runs.get(init).copied().map(|run| (*arg, run)));
            }
            self.block(block);
        }
        for (i, &result) in op.results.iter().enumerate().filter(|(_, result)| !self.program.shape(**result).is_empty())
        {
            let sources: Vec<_> = op
                .blocks
                .iter()
                .map(|block| block.yields[i])
                .chain(op.as_loop().map(|loop_| loop_.inits()[i]))
                .collect();
            self.runs.extend(sources.iter().find_map(|source| self.runs.get(source)).map(|run| (result, *run)));
            let found = sources.iter().find_map(|source| self.fixed.get(source)).cloned();
            let found = found.or_else(|| self.settle.then(|| self.natural(self.widest_around(result, &op.results))));
            let earlier = self.carried.get(&result).cloned();
            // Once settling, a loop's results must have the layout that its body has just been surveyed with.
            let layout = if self.settle { earlier.or(found) } else { found };
            self.carried.extend(layout.clone().map(|layout| (result, layout)));
            self.fixed.extend(layout.map(|layout| (result, layout)));
        }
    }

    /// The one of `carried` with the most dims that has all those of `value`, which is most likely broadcast into it.
    fn widest_around(&self, value: Value, carried: &[Value]) -> Value {
        let dims = |value: &Value| self.program.shape(*value);
        let covers = |other: &Value| {
            dims(other).len() > dims(&value).len() && dims(&value).iter().all(|dim| dims(other).contains(dim))
        };
        carried.iter().copied().filter(covers).max_by_key(|other| dims(other).len()).unwrap_or(value)
    }

    /// A layout of `value` in which each wave holds one stretch of `dim`.
    fn scan_layout(&self, value: Value, dim: Dim) -> Layout {
        let layout = self.natural(value);
        let waves = layout.waves.iter().filter(|digit| digit.dim == Some(dim));
        let stretch = self.program.extent(dim) / waves.clone().map(|digit| digit.size).product::<u32>();
        let in_stretches = waves.clone().all(|digit| digit.stride >= stretch);
        if in_stretches { layout } else { self.blocked(value, &[self.runs.get(&value).copied()]) }
    }

    /// The layout in which an operation with no free result wants each operand.
    fn operand_layouts(&self, op: &Op) -> Option<Vec<Layout>> {
        let all = |layout: Layout| Some(vec![layout; op.operands.len()]);
        let last = op.operands.last().copied();
        match &op.kind {
            Kind::Product(plan) => {
                let all = [plan.left.clone(), plan.right.clone(), plan.acc.clone()].into_iter().chain(plan.scales());
                Some(all.take(op.operands.len()).collect())
            }
            Kind::Reduce(..) => all(self.reduced_in(op.operands[0])),
            Kind::Renumber(layouts) => all(layouts[0].clone()),
            Kind::Stage(_) | Kind::StoreShared => {
                let shared = self.shared_layout(op)?;
                let source =
                    self.definitions.get(&op.operands[0]).filter(|_| !self.fixed.contains_key(&op.operands[0]));
                if let Some(layout) = source.and_then(|load| self.program.direct_layout(load, shared)) {
                    return all(layout);
                }
                let across = shared.minor().map(|dim| (dim, shared.run().min(4)));
                let loaded = self.runs.get(&op.operands[0]).copied().or(shared.minor().map(|dim| (dim, shared.run())));
                // A tile that the producer turns must suit TMA's swizzle. So each thread writes whole 16 bytes, and
                // neighbouring lanes fill a row.
                let is_turned = self.producing && loaded.is_some_and(|(dim, _)| Some(dim) != shared.minor());
                let runs = match is_turned {
                    true => [shared.minor().map(|dim| (dim, shared.run())), loaded],
                    false => [loaded.map(|run| self.leaving_room(run, op.operands[0], shared)), across],
                };
                all(self.fixed.get(&op.operands[0]).cloned().unwrap_or_else(|| self.blocked(op.operands[0], &runs)))
            }
            Kind::Store(access, _) => {
                let (value, run) = (last?, run_of(access));
                let fixed = self.fixed.get(&value).filter(|_| access.per_thread.is_none());
                all(fixed.cloned().unwrap_or_else(|| self.blocked(value, &[run.or(self.runs.get(&value).copied())])))
            }
            Kind::Loop => Some([op.control(), &op.results].concat().iter().map(|value| self.natural(*value)).collect()),
            _ => Some(vec![self.fixed.get(op.results.first()?)?.clone(); op.operands.len().max(1)]),
        }
    }

    /// The `run` in which a thread loads `tile`, or a shorter one if the tile is turned on its way to `shared` and the
    /// thread would otherwise store fewer words at a time than it loads.
    fn leaving_room(&self, (dim, run): (Dim, u32), tile: Value, shared: &SharedLayout) -> (Dim, u32) {
        let share = self.program.elements(self.program.shape(tile)) / u64::from(self.program.computing_threads());
        let (share, in_a_word) = (twos(share.clamp(1, 1 << 16) as u32), (4 / shared.element_bytes).max(1));
        // More loads take more scalar registers, which is often what a loop that is not interleaved ran out of.
        let is_turned = self.program.is_interleaved && shared.minor().is_some_and(|minor| minor != dim);
        let room_beside =
            |words: u32| Some(share / (words * in_a_word).min(4)).filter(|room| *room >= words * in_a_word);
        (dim, room_beside(2).or(room_beside(1)).filter(|_| is_turned).map_or(run, |room| run.min(room)))
    }

    /// Lists the layouts that each tile is wanted in, working backwards from its uses.
    fn collect_wants(&mut self, block: &Block, wants: &mut Wants) {
        for op in block.ops.iter().rev() {
            for (i, block) in op.blocks.iter().enumerate() {
                self.enter(op, i);
                block
                    .yields
                    .iter()
                    .zip(&op.results)
                    .for_each(|(x, result)| self.want(wants, *x, &self.natural(*result)));
                self.collect_wants(block, wants);
            }
            let uses = op.results.first().and_then(|result| wants.tiles.get(result)).cloned().unwrap_or_default();
            if let Kind::Load(access) = &op.kind
                && !self.producing
                && let Some(wanted) = uses.iter().find(|layout| self.scatters(layout, access, op.result()))
            {
                // It is loaded as suits memory, and then converted. Where nothing else wants the registers, a thread
                // takes a few rows, and so writes shared memory in runs along the other dim too.
                let across = wanted.minor.filter(|_| !self.has_product).map(|dim| (dim, ROWS_TURNED_AT_ONCE));
                let turned = across.map(|across| self.blocked(op.result(), &[run_of(access), Some(across)]));
                self.fixed.insert(op.result(), turned.unwrap_or_else(|| self.natural(op.result())));
            }
            let mut copies = self.operand_layouts(op).map(|layouts| vec![layouts]).unwrap_or_else(|| {
                let uses = if op.results.iter().any(|result| self.is_tile(*result)) && op.blocks.is_empty() {
                    uses
                } else {
                    vec![self.everywhere()]
                };
                uses.into_iter().map(|layout| vec![layout; op.operands.len().max(1)]).collect()
            });
            for layouts in &mut copies {
                if let Kind::Gather(_) = op.kind {
                    layouts.push(layouts[0].clone());
                    layouts[0] = self.natural(op.operands[0]);
                }
                if let Kind::Repeat(repetition) = op.kind {
                    layouts.insert(0, repetition.source_layout(&layouts[0]));
                }
                op.operands.iter().zip(layouts.iter()).for_each(|(operand, layout)| self.want(wants, *operand, layout));
            }
            wants.copies.insert(op.id, copies);
        }
    }

    fn want(&self, wants: &mut Wants, value: Value, layout: &Layout) {
        if self.is_tile(value) {
            let (layouts, layout) = (wants.tiles.entry(value).or_default(), layout.project(self.program.shape(value)));
            layouts.extend((!layouts.contains(&layout)).then_some(layout));
        }
    }

    /// The layout of the slot that `op` reads or writes.
    fn shared_layout(&self, op: &Op) -> Option<&SharedLayout> {
        let buffer = op.operands.iter().chain(&op.results).find_map(|value| self.program.buffer(*value))?;
        Some(&self.program.buffers[buffer].layout)
    }

    /// The layout of a scalar.
    fn everywhere(&self) -> Layout {
        blocked(vec![], &[], self.waves(), self.program.target.wave_size)
    }

    /// Whether a wave would touch less than half a 32-byte sector at a time when loading in `layout`. Where memory is
    /// all that a kernel waits for, a narrow load by each thread is bad enough.
    fn scatters(&self, layout: &Layout, access: &Access, value: Value) -> bool {
        let Some(dim) = access.contiguous.filter(|_| self.program.shape(value).len() > 1) else { return false };
        let (extent, bytes) = (self.program.extent(dim), self.program.dtype(value).bytes());
        let lanes = layout.lanes.iter().filter(|digit| digit.dim == Some(dim)).count();
        let others = layout.lanes.iter().any(|digit| digit.dim.is_some_and(|other| other != dim));
        let run = layout.run(dim, extent).min(access.run);
        let is_wasteful = (run << lanes) * bytes < 16 || !self.has_product && run < access.run;
        others && is_wasteful && extent * bytes >= 64 && layout.minor != Some(dim)
    }
}
