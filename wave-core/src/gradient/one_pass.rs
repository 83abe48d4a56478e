//! Lets a sum ride in the loops of another subkernel that makes the same products, and go to memory by atomic adds.
//! Attention then does five products in place of seven.
//!
//! ```text
//! temporary = 0
//! ──────────────────────────────────────────────────────────────────────────────────────
//! for _ in reduction(M) { grad_k += ..; grad_v += ..; atomic_add(.., temporary) }
//! ──────────────────────────────────────────────────────────────────────────────────────
//! grad_q = temporary × scale
//! ```

use super::extents::Extents;
use super::graph::{Graph, Kind, Node};
use super::jobs::Job;
use super::layout::Layout;
use super::skipping::gets_loops;
use crate::ir::WriteMode;
use std::collections::HashMap;

/// The one long sum of `job`, if that is a product that gets loops, and all the job's other products lead to it.
pub(super) fn only_sum(graph: &Graph, extents: &Extents, job: &Job) -> Option<Node> {
    let is_long = |node: &Node| !extents.long(&graph.summed(*node)).is_empty();
    let [sum] = Vec::from_iter(graph.reach(job.nodes(), |_| false).into_iter().filter(is_long))[..] else {
        return None;
    };
    let after = graph.reach(job.nodes(), |node| node == sum);
    let is_last = after.iter().all(|node| *node == sum || !graph.is_product(*node));
    (is_last && matches!(graph.kind(sum), Kind::Product(..)) && gets_loops(graph, extents, sum)).then_some(sum)
}

/// The jobs that clear a temporary tensor, add the parts of `sum` to it, and then do the rest of `job`.
pub(super) fn in_parts(graph: &mut Graph, mut job: Job, sum: Node) -> [Job; 3] {
    graph.location = graph.location_of(sum);
    let layout = Layout::of(graph, graph.dims(sum));
    let param = graph.add_temporary(graph.dtype(sum), layout.axes());
    let place = layout.place(graph, param, &[]);
    let mut replaced = HashMap::from([(sum, graph.read(place.clone()))]);
    graph.rewrite(Vec::from_iter(job.nodes()), &mut replaced);
    job.nodes_mut().for_each(|node| *node = replaced[node]);
    [Job::zeroing(graph, param), Job { rides: true, ..Job::new(graph, place, sum, WriteMode::Add) }, job]
}
