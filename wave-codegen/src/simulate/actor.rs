//! One wave: where it is in the program, and what each operation makes it do.

use super::Cluster;
use super::barriers::{Barriers, Clock, Counter, Moment, Signal, Wait};
use super::product::Running;
use super::races::Completion;
use super::registers::Tile;
use crate::program::{Block, Kind, Loop, Op, Program, Value};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use wave_core::interpret::endless_loop;
use wave_core::target::GROUP_WAVES;
use wave_core::{Literal, Result, limits};

pub(super) struct Actor<'p> {
    pub workgroup: u32,
    /// Its workgroup's place in the cluster.
    pub rank: u32,
    /// The producer comes after the computing waves.
    pub wave: u32,
    is_producer: bool,
    /// The blocks that it is in, innermost last.
    frames: Vec<Frame<'p>>,
    pub values: Vec<Option<Tile>>,
    pub clock: Clock,
    pub waiting: Option<Wait>,
    counts: HashMap<Counter, u32>,
    /// The copies since the last `CopyCommit`.
    pub open_copies: Completion,
    /// What is unfinished, oldest first: groups of copies, groups of bulk stores, and products.
    pub copies: VecDeque<Completion>,
    pub stores: VecDeque<Completion>,
    pub products: VecDeque<Running<'p>>,
}

struct Frame<'p> {
    /// The operation that the block belongs to.
    owner: Option<&'p Op>,
    block: &'p Block,
    next: usize,
}

/// The actors and barriers of the cluster whose workgroups have these numbers.
pub(super) fn start(program: &Program, workgroups: Range<u32>) -> (Vec<Actor<'_>>, Barriers) {
    let each = program.waves + program.producer_waves();
    let barriers = Barriers::new(program, each as usize * workgroups.len());
    let places = workgroups.flat_map(|workgroup| (0..each).map(move |wave| (workgroup, wave)));
    let actors = places.enumerate().map(|(hand, (workgroup, wave))| Actor {
        workgroup,
        rank: workgroup % program.grid.cluster,
        wave,
        is_producer: wave >= program.waves,
        frames: vec![Frame { owner: None, block: &program.body, next: 0 }],
        values: vec![None; program.values.len()],
        clock: barriers.first_clock(hand),
        waiting: None,
        counts: HashMap::new(),
        open_copies: Completion::default(),
        copies: VecDeque::new(),
        stores: VecDeque::new(),
        products: VecDeque::new(),
    });
    (actors.collect(), barriers)
}

/// Actors of one workgroup, as in `waves 0, 1 of workgroup 3`.
pub(super) fn names(actors: &[&Actor]) -> String {
    let waves: Vec<_> = actors.iter().filter(|actor| !actor.is_producer).map(|actor| actor.wave.to_string()).collect();
    let mut names = Vec::new();
    names.extend(actors.iter().any(|actor| actor.is_producer).then(|| "the producer".to_owned()));
    names.extend(waves.first().map(|_| format!("wave{} {}", if waves.len() > 1 { "s" } else { "" }, waves.join(", "))));
    format!("{} of workgroup {}", names.join(" and "), actors[0].workgroup)
}

impl<'p> Actor<'p> {
    pub fn has_ended(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn next_op(&self) -> Option<&'p Op> {
        self.frames.last().and_then(|frame| frame.block.ops.get(frame.next))
    }

    /// How often it has done what `counter` counts.
    pub fn count(&self, counter: Counter) -> u32 {
        self.counts.get(&counter).copied().unwrap_or(0)
    }

    /// As [`Actor::count`], which then goes up by one.
    pub fn advance(&mut self, counter: Counter) -> u32 {
        self.counts.insert(counter, self.count(counter) + 1).unwrap_or(0)
    }
}

impl<'p> Cluster<'p, '_, '_, '_> {
    pub(super) fn me(&self) -> &Actor<'p> {
        &self.actors[self.running]
    }

    pub(super) fn me_mut(&mut self) -> &mut Actor<'p> {
        &mut self.actors[self.running]
    }

    pub(super) fn now(&self) -> Moment {
        self.me().clock.read(self.running)
    }

    /// Runs the actor until it has to wait, or ends. Says whether it did anything.
    pub(super) fn resume(&mut self) -> Result<bool> {
        let mut moved = false;
        while !self.me().has_ended() {
            let Some(op) = self.me().next_op() else {
                self.leave()?;
                continue;
            };
            if self.me().waiting.is_none() {
                (moved, self.me_mut().waiting) = (true, self.wait_before(op)?);
            }
            let actor = &mut self.actors[self.running];
            if actor.waiting.is_some_and(|wait| !self.barriers.pass(wait, &mut actor.clock)) {
                break;
            }
            (moved, actor.waiting) = (true, None);
            actor.frames.last_mut().expect("the operation is in a block").next += 1;
            self.execute(op)?;
        }
        Ok(moved)
    }

    /// What `op` must wait for. At a barrier that the actor also signals, it arrives first.
    fn wait_before(&mut self, op: &'p Op) -> Result<Option<Wait>> {
        let (signal, counter) = match op.kind {
            Kind::RingFill(..) if !self.drives_tma() => return Ok(None),
            Kind::RingFill(ring, _) | Kind::RingAcquire(ring) => return Ok(Some(self.wait_for_free_slot(ring))),
            Kind::RingWait(ring) => return Ok(Some(self.wait_for_full_slot(ring))),
            Kind::Barrier { .. } => (Signal::Workgroup, Counter::Barrier),
            Kind::TurnWait => (Signal::Turn(self.me().wave / GROUP_WAVES), Counter::TurnWait),
            _ => return Ok(None),
        };
        let (rank, phase) = (self.me().rank, self.me_mut().advance(counter));
        self.signal(op, rank, signal, phase, 1, 0)?;
        Ok(Some(Wait { rank, signal, phases: phase + 1 }))
    }

    fn execute(&mut self, op: &'p Op) -> Result<()> {
        self.check_operands_are_ready(op)?;
        let (program, Actor { workgroup, rank, .. }) = (self.program, self.me());
        let result = match &op.kind {
            Kind::Const(literal) => Tile::uniform(literal.bits),
            Kind::Host(expr) => {
                Tile::uniform(Literal::from_bits(program.dtype(op.result()), expr.eval(self.launch).bits).bits)
            }
            Kind::WorkgroupId => Tile::uniform(*workgroup),
            Kind::WorkgroupCount => Tile::uniform(self.workgroups),
            Kind::ClusterRank => Tile::uniform(*rank),
            Kind::Iota(dim) => self.iota(op, *dim),
            Kind::Below(coefficients) => self.below(op, coefficients),
            Kind::Map(function) => self.map(op, *function),
            Kind::Broadcast => {
                let held = self.held_result(op);
                self.spread(op.operands[0], &held)
            }
            Kind::Repeat(repetition) => {
                let held = self.held(op.result());
                let sources: Vec<_> = held.points.iter().map(|point| repetition.source(point)).collect();
                self.pick(op.operands[0], &sources, held.lanes)
            }
            Kind::Retag => self.whole(op.operands[0]),
            Kind::Fold(combine, _) => self.fold(op, *combine),
            Kind::Shuffle(combine, bits) => self.shuffle(op, *combine, *bits),
            Kind::Scan(dim) => self.scan(op, *dim),
            Kind::Product(plan) => self.product(op, plan)?,
            Kind::ProductWait(pending) => return self.product_wait(op, *pending),

            Kind::Load(access) => {
                let held = self.held_result(op);
                self.load(op, access, &op.operands, &held)?
            }
            Kind::Store(access, mode) => return self.store(op, access, *mode),
            Kind::Atomic(_, mode, compares) => self.fetch(op, *mode, *compares)?,
            Kind::Slot(_) => {
                let buffer = program.buffer(op.result()).expect("a slot has a buffer");
                self.slot(buffer, self.int(op.operands[0]) as u32)
            }
            Kind::LoadShared => self.load_shared(op)?,
            Kind::StoreShared => return self.store_shared(op),
            Kind::Draw => return self.draw(op),
            Kind::Gather(dims) => self.gather(op, dims)?,
            Kind::CopyAsync(access, layout) => return self.copy_async(op, access, layout),
            Kind::CopyCommit => {
                self.copy_commit();
                return Ok(());
            }
            Kind::CopyWait(pending) => {
                self.copy_wait(*pending);
                return Ok(());
            }

            Kind::RingFill(..) if !self.drives_tma() => return Ok(()),
            Kind::RingAcquire(ring) => return self.take_slot(op, *ring, Counter::Fill),
            Kind::RingPublish(ring) => return self.ring_publish(op, *ring),
            Kind::RingFill(ring, loads) => return self.ring_fill(op, *ring, loads),
            Kind::RingWait(ring) => return self.take_slot(op, *ring, Counter::Wait),
            Kind::RingRelease(ring) => return self.ring_release(op, *ring),
            Kind::StoreBulk(access, mode, buffer) => return self.store_bulk(op, access, *mode, *buffer),
            Kind::TurnPass => return self.pass_turn(op),
            Kind::TurnWait | Kind::Barrier { .. } | Kind::Hint(_) | Kind::Fence(_) | Kind::Leave { .. } => {
                return Ok(());
            }

            Kind::Roles => return self.take_role(op),
            Kind::If => return self.enter(op, usize::from(self.int(op.operands[0]) == 0), vec![]),
            Kind::Loop => {
                let loop_ = op.as_loop().expect("it is a loop");
                return self.step(op, self.int(loop_.start()), self.tiles(loop_.inits()));
            }
            Kind::Reduce(..) | Kind::Mma(_) | Kind::Stage(_) | Kind::Renumber(_) | Kind::Ticket => {
                unreachable!("an earlier stage removes {:?}", op.kind)
            }
        };
        self.define(op, &op.results, [result])
    }

    /// Whether the actor is the producer's first wave, which starts all of TMA's loads.
    fn drives_tma(&self) -> bool {
        self.me().wave == self.program.waves
    }

    fn take_role(&mut self, op: &'p Op) -> Result<()> {
        let (is_producer, group) = (self.me().is_producer, self.me().wave / GROUP_WAVES);
        let is_last = !is_producer && group + 1 == self.program.waves / GROUP_WAVES;
        if is_last && op.blocks[1].any(|op| op.kind == Kind::TurnWait) {
            self.pass_turn(op)?;
        }
        self.enter(op, usize::from(!is_producer), vec![])
    }

    fn pass_turn(&mut self, op: &Op) -> Result<()> {
        let next = (self.me().wave / GROUP_WAVES + 1) % (self.program.waves / GROUP_WAVES);
        let phase = self.me_mut().advance(Counter::TurnPass);
        self.signal(op, self.me().rank, Signal::Turn(next), phase, 1, 0)
    }

    fn enter(&mut self, op: &'p Op, block: usize, args: Vec<Tile>) -> Result<()> {
        let block = &op.blocks[block];
        self.me_mut().frames.push(Frame { owner: Some(op), block, next: 0 });
        self.define(op, &block.args, args)
    }

    /// Starts the step `counter` of a loop, or gives its results if there is no such step.
    fn step(&mut self, op: &'p Op, counter: i64, mut carried: Vec<Tile>) -> Result<()> {
        if counter >= self.int(op.operands[1]) {
            return self.define(op, &op.results, carried);
        }
        carried.insert(0, Tile::uniform(Literal::from_i64(self.program.dtype(op.operands[0]), counter).bits));
        self.enter(op, 0, carried)
    }

    fn leave(&mut self) -> Result<()> {
        let Frame { owner, block, .. } = self.me_mut().frames.pop().expect("the actor has not ended");
        let yields = self.tiles(&block.yields);
        match owner {
            Some(op) if op.kind == Kind::Loop => {
                let next = self.int(block.args[0]) + self.int(op.operands[2]);
                match op.as_loop().and_then(Loop::goes_on_while).map(|condition| self.int(condition) != 0) {
                    Some(false) => self.define(op, &op.results, yields),
                    Some(true) if next >= limits::WHILE_STEPS => Err(endless_loop().at(op.location)),
                    _ => self.step(op, next, yields),
                }
            }
            Some(op) => self.define(op, &op.results, yields),
            None => self.end(),
        }
    }

    /// The emitted code waits for its bulk stores here, and for nothing else.
    fn end(&mut self) -> Result<()> {
        let now = self.now();
        Completion::finish_all_but(0, &mut self.me_mut().stores, now);
        match self.memories[self.me().rank as usize].unfinished(self.running) {
            Some(op) => Err(self.blame("a missing wait", op, "ends before this copy or product is sure to be done")),
            None => Ok(()),
        }
    }

    pub(super) fn define(&mut self, op: &Op, values: &[Value], tiles: impl IntoIterator<Item = Tile>) -> Result<()> {
        for (value, tile) in values.iter().zip(tiles) {
            self.check_registers_are_free(op, *value)?;
            self.me_mut().values[value.index()] = Some(tile);
        }
        Ok(())
    }
}
