//! Gathers a long chain's products into two bursts, so that one warpgroup's vector work runs under the other's products.
//!
//! For attention's backward pass, with `'` for the step before:
//!
//! ```text
//! as written                  gathered
//!   s = k·q                     s = k·q; dp = v·do          the first turn
//!   p = exp(s)                  wait for both
//!   dv += p·do                  p = exp(s); ds = p × dp
//!   dp = v·do                   hand ds over
//!   ds = p × dp                 dq = ds'·k; dv += p·do; dk += ds·q     the second turn
//!   dk += ds·q                  wait for dq, and add it to memory
//!   add ds·k to memory          wait for dv and dk
//! ```

use super::flight::{Action, Task};
use super::graph::Graph;
use super::plan::{Stage, after_product};
use crate::program::{Kind, Op};

/// Whether a step has more products than the two of a plain chain, and ends with some that only add to what it carries.
pub(super) fn is_long_chain(graph: &Graph) -> bool {
    let after_product = after_product(graph, |_| true);
    graph.nodes().filter(|node| graph.is_wgmma(*node)).count() > 2
        && graph.nodes().any(|node| graph.is_sink(node) && after_product[node])
}

/// Moves all that needs a tile from the other warpgroups into the next step, if the loop carries nothing of that on.
pub(super) fn handed_over(graph: &Graph) -> Option<Vec<Stage>> {
    let mut stages = Vec::new();
    for node in graph.nodes() {
        let is_late = graph.awaits_handover(node) || graph.needs[node].iter().any(|need| stages[*need] == Stage::Late);
        let is_carried = graph.op(node).results.iter().any(|result| graph.block.yields.contains(result));
        // Nothing else touches the tensor of such a store, so it may pass the next step's effects.
        let is_movable = !graph.ordered[node] || matches!(graph.op(node).kind, Kind::StoreBulk(..));
        if is_late && (is_carried || !is_movable) {
            return None;
        }
        stages.push(if is_late { Stage::Late } else { Stage::Now });
    }
    stages.contains(&Stage::Late).then_some(stages)
}

/// `order` with the products that end a step started together, in one turn: those that only add to what the loop carries,
/// and ahead of them the late ones, whose further work then runs under the others. Their sums then also need no registers
/// beside those of the step's first products.
pub(super) fn gathered(graph: &Graph, order: Vec<Task>) -> Vec<Task> {
    let (mut late, mut early): (Vec<_>, Vec<_>) = order.into_iter().partition(|task| task.lags);
    let past = |tasks: &[Task], wanted: fn(&Op) -> bool| {
        tasks.iter().rposition(|task| wanted(graph.op(task.node))).map_or(0, |last| last + 1)
    };
    let late_rest = late.split_off(past(&late, Op::is_asynchronous_product));
    // A tile that is handed over is stored first. That also keeps ptxas from moving its vector work into the turn.
    let early_rest = early.split_off(past(&early, |op| op.is_asynchronous_product() || op.kind == Kind::StoreShared));
    let (sinks, mut first): (Vec<_>, Vec<_>) = early.into_iter().partition(|task| graph.is_sink(task.node));
    // A wait for a slot is a branch, across which the vector work would hold whole tiles.
    let after_first = past(&first, Op::is_asynchronous_product);
    let is_wait = |task: &Task| graph.ring(task.node).is_some() && graph.needs[task.node].is_empty();
    first[after_first..].sort_by_key(|task| !is_wait(task));
    [first, late, sinks, early_rest, late_rest].concat()
}

/// Puts off the releases within a step's vector work until its last product has started. A release stands behind a fence,
/// which stalls the wave, and before which all that it reads of the slot must be in registers.
pub(super) fn release_after_products(graph: &Graph, actions: &mut Vec<Action>) {
    let Some(last) = actions.iter().rposition(|action| action.starts_product(graph)) else { return };
    let has_slack = |action: &mut Action| match action {
        Action::Release { ring, .. } => graph.program.rings[*ring].slots > 1 && graph.program.is_read_by_threads(*ring),
        _ => false,
    };
    let moved: Vec<_> = actions.extract_if(..last, has_slack).collect();
    let at = last + 1 - moved.len();
    actions.splice(at..at, moved);
}
