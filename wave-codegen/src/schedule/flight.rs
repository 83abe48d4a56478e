//! Follows the products that are in flight, and so derives every wait for one and every release of a ring's slot.

use super::gather::release_after_products;
use super::graph::{Graph, Node};
use super::plan::{Plan, Stage};
use crate::program::{Overlap, RingId, Value};
use std::collections::{HashSet, VecDeque};

/// An operation of the present step, or of the step before.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Task {
    pub node: Node,
    pub lags: bool,
}

/// A product that has not been waited for.
#[derive(Clone, Copy)]
pub(super) struct Running {
    pub task: Task,
    /// Its result, unless another product has gone on adding to that.
    pub sum: Option<Value>,
    /// Whether it was started before the loop's back edge.
    pub inherited: bool,
}

/// What the computing waves do next.
pub(super) enum Action {
    Run(Task),
    /// Waits for these products, and leaves this many running.
    Wait(Vec<Running>, u32),
    /// Frees a ring's oldest slot, which the step before has used if `lags`.
    Release {
        ring: RingId,
        lags: bool,
    },
    TurnWait,
    TurnPass,
}

impl Action {
    pub fn starts_product(&self, graph: &Graph) -> bool {
        matches!(self, Self::Run(task) if graph.is_wgmma(task.node))
    }
}

/// Which of a pipelined loop's three pieces of code is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// The first step, before which there is none.
    Prologue,
    Steady,
    /// What the last step leaves undone.
    Epilogue,
}

pub(super) struct Flight<'a> {
    graph: &'a Graph<'a>,
    /// Oldest first, which is the order in which they finish.
    running: VecDeque<Running>,
}

impl<'a> Flight<'a> {
    /// The flight at the top of a step, which `lingering` products of the step before are still in.
    pub fn new(graph: &'a Graph<'a>, lingering: impl IntoIterator<Item = Node>) -> Self {
        let inherit = |node| {
            let sum = graph.carried_as(graph.op(node).result());
            Running { task: Task { node, lags: true }, sum, inherited: true }
        };
        Self { graph, running: lingering.into_iter().map(inherit).collect() }
    }

    /// How many of the oldest products must finish before `task` can start.
    pub fn blockers(&self, task: Task) -> usize {
        self.running.iter().rposition(|product| self.blocks(product, task)).map_or(0, |last| last + 1)
    }

    fn blocks(&self, product: &Running, task: Task) -> bool {
        let (graph, earlier) = (self.graph, product.task.node);
        let op = graph.op(task.node);
        let needs_result = Self::sum_for(product, task)
            .is_some_and(|sum| graph.uses[task.node].contains(&sum) && !graph.continues(earlier, sum, task.node));
        // A value has the same registers in every step.
        let overwrites_input = graph.makes_register_input(task.node, earlier);
        needs_result || overwrites_input || graph.overwrites(task.node, earlier) || !op.blocks.is_empty()
    }

    /// The result of `product`, if `task` can name it.
    fn sum_for(product: &Running, task: Task) -> Option<Value> {
        product.sum.filter(|_| product.inherited || product.task.lags == task.lags)
    }

    pub fn finish(&mut self, count: usize) -> Vec<Running> {
        self.running.drain(..count).collect()
    }

    /// Starts `task`, whose blockers have finished.
    pub fn start(&mut self, task: Task) {
        let op = self.graph.op(task.node);
        if op.is_asynchronous_product() {
            for product in &mut self.running {
                if Self::sum_for(product, task) == Some(op.operands[2]) {
                    product.sum = None;
                }
            }
            self.running.push_back(Running { task, sum: Some(op.result()), inherited: false });
        }
    }

    fn up_to_last(&self, wanted: impl Fn(&Running) -> bool) -> usize {
        self.running.iter().rposition(wanted).map_or(0, |last| last + 1)
    }
}

/// One part of a plan, with its waits and releases.
pub(super) fn actions(graph: &Graph, plan: &Plan, part: Part) -> Vec<Action> {
    let is_wanted = |lags: bool| part == Part::Steady || lags == (part == Part::Epilogue);
    let lingers = |node: &Node| plan.stages[*node] == Stage::Lingers;
    let lingering: Vec<_> =
        plan.order.iter().map(|task| task.node).filter(|node| lingers(node) && is_wanted(true)).collect();
    let mut writer = Writer {
        flight: Flight::new(graph, lingering.iter().copied()),
        started: lingering.iter().map(|&node| Task { node, lags: true }).collect(),
        held: graph
            .nodes()
            .filter_map(|node| Hold::of(graph, plan, node))
            .filter(|hold| is_wanted(hold.lags))
            .collect(),
        actions: vec![],
    };
    let order: Vec<_> = plan.order.iter().copied().filter(|task| is_wanted(task.lags)).collect();
    let last_product = order.iter().rfind(|task| graph.is_wgmma(task.node));
    for (at, task) in order.iter().enumerate() {
        let is_late_read = plan.reads_late && graph.is_streamed(task.node);
        let user = order.get(at + 1).filter(|next| is_late_read && graph.users[task.node].contains(&next.node));
        let mut blockers = writer.flight.blockers(*user.unwrap_or(task));
        if plan.is_gathered && blockers > 0 && !task.lags {
            // With all its sums at hand, the vector work holds no tile of its own.
            blockers = blockers.max(writer.flight.up_to_last(|product| !graph.is_sink(product.task.node)));
        }
        writer.wait(blockers);
        writer.run(*task);
        if plan.overlap == Overlap::Serial {
            writer.wait(writer.flight.up_to_last(|_| true));
        } else if Some(task) == last_product {
            // The matrix unit has its next work, so the slots of the step before can be freed without a gap.
            writer.wait(writer.flight.up_to_last(|product| product.inherited));
        }
    }
    writer.wait(writer.flight.up_to_last(|product| product.inherited || !lingers(&product.task.node)));
    if plan.is_gathered {
        release_after_products(graph, &mut writer.actions);
    }
    if plan.ping_pong && part == Part::Steady {
        take_turns(graph, &mut writer.actions);
        if plan.stages.iter().all(|stage| *stage == Stage::Now) {
            join_turns(graph, &mut writer.actions);
        }
    }
    writer.actions
}

/// A slot that is to be released when all of `users` are done.
struct Hold {
    ring: RingId,
    lags: bool,
    users: Vec<Task>,
}

impl Hold {
    fn of(graph: &Graph, plan: &Plan, wait: Node) -> Option<Self> {
        let ring = graph.ring(wait)?;
        let is_deferred = |node: &Node| plan.stages[*node] != Stage::Now;
        let late_reads = graph.users[wait].iter().filter(|node| plan.reads_late && graph.is_streamed(**node));
        let readers =
            late_reads.flat_map(|read| graph.users[*read].iter().filter(|it| is_deferred(it) == is_deferred(read)));
        let users = || graph.users[wait].iter().chain(readers.clone()).copied().chain([wait]);
        let lags = users().any(|node| is_deferred(&node));
        let users = users().filter(|node| is_deferred(node) == lags).map(|node| Task { node, lags }).collect();
        Some(Self { ring, lags, users })
    }
}

struct Writer<'a> {
    flight: Flight<'a>,
    started: HashSet<Task>,
    held: Vec<Hold>,
    actions: Vec<Action>,
}

impl Writer<'_> {
    fn run(&mut self, task: Task) {
        self.flight.start(task);
        self.started.insert(task);
        self.actions.push(Action::Run(task));
        self.release();
    }

    fn wait(&mut self, count: usize) {
        if count > 0 {
            let finished = self.flight.finish(count);
            self.actions.push(Action::Wait(finished, self.flight.running.len() as u32));
            self.release();
        }
    }

    fn release(&mut self) {
        let is_running = |task: &Task| self.flight.running.iter().any(|product| product.task == *task);
        // A ring frees its slots in the order in which it gave them.
        let mut busy = HashSet::new();
        let is_free = |hold: &mut Hold| {
            if !hold.users.iter().all(|task| self.started.contains(task) && !is_running(task)) {
                busy.insert(hold.ring);
            }
            !busy.contains(&hold.ring)
        };
        let freed = self.held.extract_if(.., is_free);
        self.actions.extend(freed.map(|Hold { ring, lags, .. }| Action::Release { ring, lags }));
    }
}

/// Makes each run of products with no wait among them one turn of the ping-pong.
fn take_turns(graph: &Graph, actions: &mut Vec<Action>) {
    let is_product = |action: &Action| action.starts_product(graph);
    let mut next = 0;
    while let Some(first) = actions[next..].iter().position(is_product).map(|at| next + at) {
        let burst = actions[first..].iter().take_while(|action| !matches!(action, Action::Wait(..))).count();
        let last = first + actions[first..][..burst].iter().rposition(is_product).expect("it starts with one");
        actions.insert(last + 1, Action::TurnPass);
        actions.insert(first, Action::TurnWait);
        next = last + 3;
    }
}

/// Makes one turn of a step's second and the next step's first, if it has two, and at most a multiply-add on the sums
/// lies between those. One warpgroup then has all its products while the other does its vector work.
fn join_turns(graph: &Graph, actions: &mut Vec<Action>) {
    let first = actions.iter().position(|action| matches!(action, Action::TurnWait));
    let last = actions.iter().rposition(|action| matches!(action, Action::TurnPass));
    let (Some(first), Some(last)) = (first, last) else { return };
    let has_two = actions.iter().filter(|action| matches!(action, Action::TurnPass)).count() == 2;
    let is_vector_work = |action: &&Action| matches!(action, Action::Run(task) if graph.is_vector_work(task.node));
    let between = actions[last..].iter().chain(&actions[..first]).filter(is_vector_work).count();
    // With one slot, the warpgroup that has the turn would wait for a slot that another needs a turn to free.
    let has_slots = graph.nodes().filter_map(|node| graph.ring(node)).all(|ring| graph.program.rings[ring].slots > 1);
    if has_two && between <= 2 && has_slots {
        actions.remove(last);
        actions.remove(first);
    }
}

/// Whether a step with these actions starts in a turn, which must then be taken before the loop and passed after it.
pub(super) fn starts_in_turn(actions: &[Action]) -> bool {
    let mut turns = actions.iter().filter(|action| matches!(action, Action::TurnWait | Action::TurnPass));
    matches!(turns.next(), Some(Action::TurnPass))
}
