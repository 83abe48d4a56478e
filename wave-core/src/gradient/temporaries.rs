//! Chooses the nodes that go through temporary tensors, and gives each a job of its own.
//!
//! A gather and a scatter always do. In a kernel with products, so does what would otherwise be computed again for
//! each tile of a long dim, such as the sum of `grad_out × out` along each row of attention.

use super::chunks::Cut;
use super::extents::Extents;
use super::graph::{Graph, Kind, Node, Place, without};
use super::jobs::Job;
use super::layout::Layout;
use crate::ir::{Dim, Param, ReduceOp, WriteMode};
use std::collections::{BTreeSet, HashMap, HashSet};

/// `jobs`, after those that make the temporaries which they read. `gradients` are the tensors of the outputs' gradients.
pub(super) fn extracted(
    graph: &mut Graph,
    extents: &Extents,
    gradients: &[Param],
    cuts: &[Cut],
    mut jobs: Vec<Job>,
) -> Vec<Job> {
    share_out_sums(graph, extents, &mut jobs);
    let roots: Vec<_> = jobs.iter().flat_map(Job::nodes).chain(graph.limit_lengths()).collect();
    let mut kept = costly_to_repeat(graph, extents, gradients, &roots);
    let large_under =
        |cut: &Cut| BTreeSet::from_iter(kept.iter().copied().filter(|it| cut.suits(graph, extents, graph.dims(*it))));
    let cut = cuts.iter().map(|cut| (*cut, large_under(cut))).find(|(_, large)| !large.is_empty());
    if let Some((cut, large)) = &cut {
        // The chunks add to each sum over their dim.
        let of_large = graph.downstream(roots.iter().copied(), |node| large.contains(&node));
        kept.extend(of_large.into_iter().filter(|node| graph.summed(*node).contains(&cut.dim)));
    }

    let (mut first, mut replaced) = (Vec::new(), HashMap::new());
    for node in graph.reach(roots.iter().copied(), |_| false) {
        if kept.contains(&node) || is_in_memory(graph, node) {
            graph.rewrite([node], &mut replaced);
            graph.location = graph.location_of(node);
            let read = through_memory(graph, replaced[&node], &mut first);
            replaced.insert(node, read);
        }
    }
    graph.rewrite(roots, &mut replaced);
    jobs.iter_mut().flat_map(Job::nodes_mut).chain(graph.limit_lengths_mut()).for_each(|node| *node = replaced[node]);
    let jobs = [first, jobs].concat();
    let Some((cut, large)) = cut else { return jobs };
    let large = large.iter().filter_map(|node| graph.tensor_of(graph.peeled(replaced[node]))).collect();
    cut.apply(graph, &jobs, &large).unwrap_or(jobs)
}

fn is_in_memory(graph: &Graph, node: Node) -> bool {
    matches!(graph.kind(node), Kind::Held(_) | Kind::Gather(..) | Kind::Scatter(..))
}

/// Adds the jobs that put `node` into a temporary tensor, and gives the read of it.
fn through_memory(graph: &mut Graph, node: Node, jobs: &mut Vec<Job>) -> Node {
    let (dtype, kind) = (graph.dtype(node), graph.kind(node).clone());
    let stored = if let Kind::Gather(input, _) = kind { input } else { node };
    let layout = Layout::of(graph, graph.dims(stored));
    let param = graph.add_temporary(dtype, layout.axes());
    let own = layout.place(graph, param, &[]);
    let mut moved = |indices: &[(Dim, Node)]| {
        let mut masks = Vec::new();
        for (dim, index) in indices {
            let len = graph.len(*dim);
            masks.extend(graph.in_range(*index, len));
        }
        Place { mask: graph.all(masks), ..layout.place(graph, param, indices) }
    };
    match kind {
        Kind::Gather(input, indices) => {
            let place = moved(&indices);
            jobs.push(Job::new(graph, own, input, WriteMode::Store));
            return graph.read(place);
        }
        Kind::Scatter(value, indices) => {
            let place = moved(&indices);
            jobs.extend([Job::zeroing(graph, param), Job::new(graph, place, value, WriteMode::Add)]);
        }
        Kind::Held(value) => jobs.push(Job::new(graph, own.clone(), value, WriteMode::Store)),
        _ => jobs.push(Job::new(graph, own.clone(), node, WriteMode::Store)),
    }
    graph.read(own)
}

/// Cuts in two each sum of products over several long dims, which would leave too few workgroups. The first is over
/// one dim, and its result is held.
fn share_out_sums(graph: &mut Graph, extents: &Extents, jobs: &mut [Job]) {
    let roots: Vec<_> = jobs.iter().flat_map(Job::nodes).collect();
    let (of_products, mut replaced) = (graph.downstream(roots.clone(), |node| graph.is_product(node)), HashMap::new());
    for node in graph.reach(roots.iter().copied(), |_| false) {
        let long = extents.long(&graph.summed(node));
        let is_wide = graph.dims(node).len() < long.len();
        if let (&Kind::Reduce(ReduceOp::Sum, input), [_, .., _]) = (graph.kind(node), &long[..])
            && of_products.contains(&input)
            && is_wide
        {
            graph.rewrite([input], &mut replaced);
            graph.location = graph.location_of(node);
            let first = long.iter().copied().rfind(|dim| extents.is_looped(*dim)).unwrap_or(long[long.len() - 1]);
            let part = graph.reduce(ReduceOp::Sum, replaced[&input], &[first]);
            let held = graph.held(part);
            replaced.insert(node, graph.reduce(ReduceOp::Sum, held, &without(&graph.summed(node), &[first])));
        }
    }
    graph.rewrite(roots, &mut replaced);
    jobs.iter_mut().flat_map(Job::nodes_mut).for_each(|node| *node = replaced[node]);
}

/// The nodes that are better computed once than wherever they are used.
fn costly_to_repeat(graph: &Graph, extents: &Extents, gradients: &[Param], roots: &[Node]) -> BTreeSet<Node> {
    let mut kept = BTreeSet::new();
    let all = graph.reach(roots.iter().copied(), |_| false);
    if !all.iter().any(|node| graph.is_product(*node)) {
        return kept;
    }
    let is_gradient = |node| graph.tensor_of(node).is_some_and(|tensor| gradients.contains(&tensor));
    let of_gradients = graph.downstream(roots.iter().copied(), is_gradient);
    let (mut of_products, mut of_long_sums) = (BTreeSet::new(), BTreeSet::new());
    for &node in all.iter().filter(|node| !is_in_memory(graph, **node)) {
        let has = |set: &BTreeSet<Node>| graph.kind(node).operands().iter().any(|operand| set.contains(operand));
        of_products.extend((graph.is_product(node) || has(&of_products)).then_some(node));
        of_long_sums.extend((!extents.long(&graph.summed(node)).is_empty() || has(&of_long_sums)).then_some(node));
    }

    // Each entry has a node, and the dims of the work that uses it.
    let mut open: Vec<_> = roots.iter().map(|root| (*root, graph.dims(*root).to_vec(), false)).collect();
    let mut seen = HashSet::new();
    while let Some((node, space, is_in_a_sum)) = open.pop() {
        let node = graph.peeled(node);
        if !seen.insert((node, space.clone(), is_in_a_sum)) {
            continue;
        }
        let missing = without(&space, graph.dims(node));
        let is_repeated = !extents.long(&missing).is_empty();
        let is_loaded = matches!(graph.kind(node), Kind::Read(..)) || is_in_memory(graph, node);
        let is_widened =
            graph.uncast(node) != node && graph.dtype(graph.uncast(node)).bytes() < graph.dtype(node).bytes();
        let is_kept = match () {
            _ if is_loaded || missing.is_empty() => false,
            _ if is_widened && matches!(graph.kind(graph.uncast(node)), Kind::Read(..)) => false,
            _ if of_products.contains(&node) => is_repeated || is_in_a_sum && of_long_sums.contains(&node),
            _ => of_gradients.contains(&node) && is_in_a_sum || of_long_sums.contains(&node) && is_repeated,
        };
        kept.extend(is_kept.then_some(node));
        let starts_afresh = is_kept || is_in_memory(graph, node);
        let is_in_a_sum = !graph.summed(node).is_empty() || is_in_a_sum && !starts_afresh;
        open.extend(graph.kind(node).operands().into_iter().map(|operand| (operand, graph.space(node), is_in_a_sum)));
    }
    kept
}
