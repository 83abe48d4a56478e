//! Decides when each operation of a loop runs, so that vector work and waits fall under asynchronous products.
//!
//! The planner tries each kind of [`Overlap`], the boldest first, and takes the first whose values fit the registers.
//! For attention, with `'` for the step before:
//!
//! ```text
//! as written                 rotated
//!   s = q·k                    s = q·k
//!   p = softmax(s)             acc = p'·v' + acc × r'     both products are now in flight
//!   acc = p·v + acc × r        wait for s
//!                              p = softmax(s)             this runs under the second product
//!                              wait for acc
//! ```
//!
//! A plan is only an order and a stage for each operation. `flight` derives the waits from it, so no order can be wrong.

use super::flight::{Action, Flight, Part, Task, actions};
use super::gather::{gathered, handed_over, is_long_chain};
use super::graph::{Graph, Node};
use super::registers;
use crate::program::{Kind, Overlap, Value};
use std::collections::HashSet;
use wave_core::constraints::Settings;
use wave_core::target::GROUP_WAVES;

/// The search takes a time that grows with the square of a step's operations, so a longer step keeps its order.
const LONGEST_STEP: usize = 600;

/// When an operation runs, relative to its own step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Now,
    /// A product that starts in its step, and is waited for in the next.
    Lingers,
    /// It runs in the next step.
    Late,
}

pub(super) struct Plan {
    pub overlap: Overlap,
    /// One for each node.
    pub stages: Vec<Stage>,
    pub order: Vec<Task>,
    /// Whether the warpgroups take turns at starting their products.
    pub ping_pong: bool,
    /// Whether a step has two bursts of products, with all its vector work between them: see [`gathered`].
    pub is_gathered: bool,
    /// Whether the registers have no room for a whole tile from shared memory. Such a tile is then read after the waits of
    /// its users, and its slot is freed after them.
    pub reads_late: bool,
}

/// Why a loop has no bolder plan than the one that it got.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// It would need this many registers.
    Registers(u32),
    /// A ring has one slot, which the producer cannot refill while a product reads it.
    OneSlot,
    Branches,
    Length,
}

/// The plan of a block that is no loop's body, or that cannot be reordered.
pub(super) fn as_written(graph: &Graph, settings: &Settings) -> Plan {
    let overlap = if settings.overlap == Some(false) { Overlap::Serial } else { Overlap::AsWritten };
    let mut order = Vec::new();
    let mut waited = HashSet::new();
    let is_awaited = |node: &Node| graph.ring(*node).is_some() && !graph.users[*node].is_empty();
    for node in graph.nodes().filter(|node| !is_awaited(node)) {
        order.extend(graph.needs[node].iter().copied().filter(|wait| is_awaited(wait) && waited.insert(*wait)));
        order.push(node);
    }
    let order = order.into_iter().map(|node| Task { node, lags: false }).collect();
    Plan::new(overlap, vec![Stage::Now; graph.nodes().len()], order)
}

/// The best plan for a loop's body. `weightless` are the tiles that take no registers.
pub(super) fn choose(graph: &Graph, settings: &Settings, weightless: &HashSet<Value>) -> (Plan, Option<Obstacle>) {
    let plain = as_written(graph, settings);
    if plain.overlap == Overlap::Serial || !graph.nodes().any(|node| graph.is_wgmma(node)) {
        return (plain, None);
    }
    if graph.block.ops.iter().any(|op| !op.blocks.is_empty()) {
        let is_innermost = graph.loop_.is_some_and(|loop_| loop_.is_innermost());
        return (plain, is_innermost.then_some(Obstacle::Branches));
    }
    if graph.nodes().len() > LONGEST_STEP {
        return (plain, Some(Obstacle::Length));
    }

    let wants_turns = settings.ping_pong.unwrap_or_else(|| gains_from_turns(graph));
    let takes_turns = |stages: &[Stage]| wants_turns && can_take_turns(graph, stages);
    let mut obstacle = None;
    let mut plans = Vec::new();
    let eager = Some(vec![Stage::Now; graph.nodes().len()]);
    for (overlap, stages, gathers) in [
        (Overlap::Rotated, handed_over(graph), true),
        (Overlap::Rotated, rotated(graph), false),
        (Overlap::InFlight, in_flight(graph), false),
        (Overlap::Eager, eager, true),
    ] {
        let Some(stages) = stages else { continue };
        if holds_only_slot(graph, &stages) {
            obstacle.get_or_insert(Obstacle::OneSlot);
            continue;
        }
        let ping_pong = takes_turns(&stages);
        let is_gathered = gathers && (overlap == Overlap::Rotated || ping_pong && is_long_chain(graph));
        let order = if is_gathered { gathered(graph, order(graph, &stages)) } else { order(graph, &stages) };
        plans.push(Plan { ping_pong, is_gathered, ..Plan::new(overlap, stages, order) });
    }
    plans.push(Plan { ping_pong: takes_turns(&plain.stages), ..plain });
    let needs: Vec<_> = plans.iter().map(|plan| registers::needed(graph, plan, weightless)).collect();
    let room = needs.iter().copied().fold(u32::MAX, u32::min).max(graph.program.thread_registers());
    let best = needs.iter().position(|need| *need <= room).expect("the least of them fits");
    let reads = graph.nodes().filter(|node| graph.is_streamed(*node));
    let largest_read = reads.map(|node| graph.program.registers(graph.op(node).result())).max();
    let reads_late = largest_read.is_some_and(|registers| needs[best] + registers > room);
    (Plan { reads_late, ..plans.swap_remove(best) }, obstacle.or((best > 0).then(|| Obstacle::Registers(needs[0]))))
}

/// Leaves the products that only add to what the loop carries in flight across its back edge.
fn in_flight(graph: &Graph) -> Option<Vec<Stage>> {
    let mut stages: Vec<_> =
        graph.nodes().map(|node| if graph.is_sink(node) { Stage::Lingers } else { Stage::Now }).collect();
    // One that its own step has to wait for anyway would only hold its slots for longer.
    let trial = Plan::new(Overlap::InFlight, stages.clone(), order(graph, &stages));
    for action in actions(graph, &trial, Part::Steady) {
        if let Action::Wait(finished, _) = action {
            finished
                .iter()
                .filter(|product| !product.inherited)
                .for_each(|product| stages[product.task.node] = Stage::Now);
        }
    }
    stages.contains(&Stage::Lingers).then_some(stages)
}

/// Moves the last products of a chain into the next step, with all that updates the sums that they add to.
fn rotated(graph: &Graph) -> Option<Vec<Stage>> {
    let loop_ = graph.loop_?;
    let mut stages = vec![Stage::Now; graph.nodes().len()];
    for (&carried, &yielded) in loop_.carried().iter().zip(loop_.yields()) {
        let Some(updates) = updates(graph, carried, yielded) else { continue };
        // A product that starts from zero belongs to the update if nothing else wants its result.
        let is_only_added = |node: &Node| {
            let is_carried = graph.block.yields.contains(&graph.op(*node).result());
            !graph.ordered[*node] && !is_carried && graph.users[*node].iter().all(|user| updates.contains(user))
        };
        let products: Vec<_> = graph
            .nodes()
            .filter(|node| graph.is_wgmma(*node))
            .filter(|node| updates.contains(node) || is_only_added(node))
            .collect();
        if !products.is_empty() {
            updates.iter().chain(&products).for_each(|node| stages[*node] = Stage::Late);
        }
    }
    for wait in graph.nodes().filter(|node| graph.ring(*node).is_some()) {
        if graph.users[wait].iter().all(|user| stages[*user] == Stage::Late) {
            stages[wait] = Stage::Late;
        }
    }
    let after_product = after_product(graph, |node| stages[node] == Stage::Now);
    graph
        .nodes()
        .any(|node| graph.is_wgmma(node) && stages[node] == Stage::Late && after_product[node])
        .then_some(stages)
}

/// The nodes that need `carried`, if they only make its next value, `yielded`, by products and element by element.
fn updates(graph: &Graph, carried: Value, yielded: Value) -> Option<Vec<Node>> {
    let (mut nodes, mut values) = (Vec::new(), vec![carried]);
    for node in graph.nodes() {
        if graph.uses[node].iter().any(|value| values.contains(value)) {
            let op = graph.op(node);
            let is_movable =
                matches!(op.kind, Kind::Map(_) | Kind::Broadcast) || graph.is_wgmma(node) && !graph.ordered[node];
            values.push(*op.results.first().filter(|_| is_movable)?);
            nodes.push(node);
        }
    }
    let leaving: Vec<_> = graph.block.yields.iter().filter(|value| values.contains(value)).collect();
    (leaving == [&yielded] && yielded != carried).then_some(nodes)
}

/// For each node, whether it needs the result of a `wgmma` of the same step that `counts`.
pub(super) fn after_product(graph: &Graph, counts: impl Fn(Node) -> bool) -> Vec<bool> {
    let mut after: Vec<bool> = Vec::new();
    for needs in &graph.needs {
        after.push(needs.iter().any(|&need| after[need] || graph.is_wgmma(need) && counts(need)));
    }
    after
}

fn holds_only_slot(graph: &Graph, stages: &[Stage]) -> bool {
    graph.nodes().any(|wait| {
        let is_single = graph.ring(wait).is_some_and(|ring| graph.program.rings[ring].slots == 1);
        is_single && graph.users[wait].iter().any(|user| stages[*user] != Stage::Now)
    })
}

/// Warpgroups that start their products together also finish them together, and then leave the matrix units idle while
/// both do their vector work. One operation on each sum is too short for that to cost more than the turns do.
fn gains_from_turns(graph: &Graph) -> bool {
    graph.nodes().filter(|node| graph.is_vector_work(*node)).count() > 1
}

/// The first turn is given where the roles part. A warpgroup that waits for its turn cannot come to a barrier, nor hand
/// over a tile of the present step.
fn can_take_turns(graph: &Graph, stages: &[Stage]) -> bool {
    let meets = |node| graph.may_need_barrier(node) || graph.awaits_handover(node) && stages[node] != Stage::Late;
    graph.program.waves > GROUP_WAVES && !graph.program.rings.is_empty() && !graph.nodes().any(meets)
}

/// Starts each product as soon as it can start, and waits as little as possible.
fn order(graph: &Graph, stages: &[Stage]) -> Vec<Task> {
    let task = |node: Node| Task { node, lags: stages[node] == Stage::Late };
    // What follows no product, such as a mask or a read of shared memory, holds no registers until it is needed.
    let after_product = after_product(graph, |_| true);
    let is_lazy = |node: Node| {
        let op = graph.op(node);
        let is_carried = op.results.iter().any(|result| graph.block.yields.contains(result));
        let has_latency = matches!(op.kind, Kind::Load(_) | Kind::Product(_));
        !(after_product[node] || graph.ordered[node] || is_carried || has_latency)
    };
    let mut flight = Flight::new(graph, graph.nodes().filter(|node| stages[*node] == Stage::Lingers));
    let mut started = vec![false; graph.nodes().len()];
    let mut order = Vec::new();
    while started.contains(&false) {
        let goals = graph.nodes().filter(|node| !started[*node]).filter_map(|goal| {
            let may_come_along = |node| if graph.is_wgmma(goal) { !graph.is_wgmma(node) } else { is_lazy(node) };
            let chain = unstarted_before(graph, stages, &started, goal, may_come_along)?;
            let waits = chain.iter().map(|node| flight.blockers(task(*node))).max();
            let leads = graph.program.takes_pairs && matches!(graph.op(goal).kind, Kind::Load(_));
            Some(((is_lazy(goal), waits, !leads, !graph.is_wgmma(goal), task(goal).lags, goal), chain))
        });
        let (_, chain) = goals.min().expect("the first node that has not started is ready");
        for node in chain {
            flight.finish(flight.blockers(task(node)));
            flight.start(task(node));
            started[node] = true;
            order.push(task(node));
        }
    }
    order
}

/// `goal` and the nodes that must still start before it, in order, unless one of those may not come along.
fn unstarted_before(
    graph: &Graph,
    stages: &[Stage],
    started: &[bool],
    goal: Node,
    may_come_along: impl Fn(Node) -> bool,
) -> Option<Vec<Node>> {
    let is_late = |node: Node| stages[node] == Stage::Late;
    let mut chain = vec![goal];
    let mut next = 0;
    while let Some(&node) = chain.get(next) {
        next += 1;
        // What a late node needs of an early one was made a step ago.
        for &need in graph.needs[node].iter().filter(|need| !started[**need] && is_late(**need) == is_late(node)) {
            if !may_come_along(need) {
                return None;
            }
            if !chain.contains(&need) {
                chain.push(need);
            }
        }
    }
    // A slot is waited for only when nothing else can go first.
    let first_user = |wait: Node| graph.users[wait].iter().copied().filter(|user| chain.contains(user)).min();
    let place = |node: Node| graph.ring(node).and_then(|_| first_user(node)).unwrap_or(node);
    let mut placed: Vec<_> = chain.iter().map(|node| (place(*node), *node)).collect();
    placed.sort();
    Some(placed.into_iter().map(|(_, node)| node).collect())
}

impl Plan {
    fn new(overlap: Overlap, stages: Vec<Stage>, order: Vec<Task>) -> Self {
        Self { overlap, stages, order, ping_pong: false, is_gathered: false, reads_late: false }
    }

    /// The values that the late operations take from the early ones, and that the loop must therefore carry.
    pub fn crossing(&self, graph: &Graph) -> Vec<Value> {
        let late = || graph.nodes().filter(|node| self.stages[*node] == Stage::Late);
        let sums: Vec<_> =
            late().flat_map(|node| &graph.op(node).results).filter_map(|sum| graph.carried_as(*sum)).collect();
        let args = graph.block.args.iter().filter(|arg| !sums.contains(arg));
        let early = graph.nodes().filter(|node| self.stages[*node] != Stage::Late);
        let made = args.chain(early.flat_map(|node| &graph.op(node).results));
        made.copied().filter(|value| late().any(|node| graph.uses[node].contains(value))).collect()
    }

    /// Whether a late operation makes `value`.
    pub fn makes_late(&self, graph: &Graph, value: Value) -> bool {
        graph.nodes().any(|node| self.stages[node] == Stage::Late && graph.op(node).results.contains(&value))
    }
}
