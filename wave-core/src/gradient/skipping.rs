//! Gives the sums of a subkernel their loops, and finds the steps that those can skip.
//!
//! A step can be skipped where all that it sums is zero. Attention's weights are `exp(select(mask, scores, −∞) − top)`,
//! so they are zero where `mask` is false, and so is all that is multiplied by them.

use super::extents::Extents;
use super::graph::{Graph, Kind, Node, without};
use super::jobs::Job;
use crate::ir::{Dim, MapOp, ReduceOp};
use std::collections::BTreeSet;

/// How many operations are looked through.
const SEARCH_DEPTH: u32 = 16;
/// A score under this counts as hidden, if the author has let the forward loop skip it.
const HIDDEN_SCORE: f64 = -1e3;

/// Loops, one inside another, that compute several sums together.
pub(super) struct Nest {
    /// The outermost first.
    pub dims: Vec<Dim>,
    /// The further dims that the sums are over. They have one element, so the sums keep them and need no loop.
    pub single: Vec<Dim>,
    pub sums: Vec<Node>,
    /// The jobs that happen in each step.
    pub riders: Vec<Job>,
    /// For the innermost loop.
    pub visible: Option<Node>,
}

/// Whether `sum` is a long sum of products that gets loops here. The compiler makes those of any other sum.
pub(super) fn gets_loops(graph: &Graph, extents: &Extents, sum: Node) -> bool {
    let is_long = |node: Node| !extents.long(&graph.summed(node)).is_empty();
    if !(is_long(sum) && matches!(graph.kind(sum), Kind::Product(..) | Kind::Reduce(ReduceOp::Sum, _))) {
        return false;
    }
    let inside = graph.reach([sum], |_| false);
    let is_simple = |node: &Node| *node == sum || !is_long(*node) && !matches!(graph.kind(*node), Kind::Cumsum(..));
    inside.iter().all(is_simple) && inside.iter().any(|node| graph.is_product(*node))
}

/// The loops for the sums in `jobs`.
pub(super) fn loops(graph: &mut Graph, extents: &Extents, declared: &BTreeSet<Node>, jobs: &[Job]) -> Vec<Nest> {
    let mut nests = Vec::<Nest>::new();
    let (riders, jobs): (Vec<_>, Vec<_>) = jobs.iter().cloned().partition(|job| job.rides);
    let nodes = graph.reach(jobs.iter().flat_map(Job::nodes), |_| false);
    for sum in nodes.into_iter().filter(|node| gets_loops(graph, extents, *node)) {
        let all = extents.long(&graph.summed(sum));
        let is_single = |dim: &Dim| extents.lengths[dim.index()] == Some(1);
        let single = Vec::from_iter(all[..all.len() - 1].iter().copied().filter(is_single));
        let dims = without(&all, &single);
        match nests.iter_mut().find(|nest| (&nest.dims, &nest.single) == (&dims, &single)) {
            Some(nest) => nest.sums.push(sum),
            None => nests.push(Nest { dims, single, sums: vec![sum], riders: vec![], visible: None }),
        }
    }
    if !riders.is_empty() {
        nests.first_mut().expect("a job rides only with one that gets loops").riders = riders;
    }
    for nest in &mut nests {
        let zeros = Zeros { graph, declared };
        let of_sum = |sum: &Node| graph.kind(*sum).operands().into_iter().flat_map(|x| zeros.of(x, 0)).collect();
        let all = nest.sums.iter().chain(nest.riders.iter().map(|job| &job.value));
        let common = all.map(of_sum).reduce(|a: BTreeSet<_>, b| &a & &b).unwrap_or_default();
        let is_of_indices = |mask: &Node| graph.reach([*mask], |_| false).iter().all(|it| !graph.dtype(*it).is_float());
        let helps =
            |mask: &Node| nest.dims.last().is_some_and(|dim| graph.dims(*mask).contains(dim)) && is_of_indices(mask);
        nest.visible = graph.all(Vec::from_iter(common.into_iter().filter(helps)));
    }
    nests
}

struct Zeros<'a> {
    graph: &'a Graph,
    declared: &'a BTreeSet<Node>,
}

impl Zeros<'_> {
    /// Masks such that `node` is zero wherever any of them is false.
    fn of(&self, node: Node, depth: u32) -> BTreeSet<Node> {
        let of = |operand: &Node| self.of(*operand, depth + 1);
        match self.graph.as_map(node).filter(|_| depth < SEARCH_DEPTH) {
            Some((MapOp::Select, [mask, yes, no])) if self.graph.is(*no, 0.0) => {
                self.graph.conjuncts(*mask).into_iter().chain(of(yes)).collect()
            }
            Some((MapOp::Mul, [a, b])) => &of(a) | &of(b),
            Some((MapOp::Add | MapOp::Sub, [a, b])) => &of(a) & &of(b),
            Some((MapOp::Cast | MapOp::Neg | MapOp::Div | MapOp::FastDiv, [x, ..])) => of(x),
            Some((MapOp::Exp | MapOp::Exp2, [x])) => self.hidden(*x, depth + 1),
            _ => BTreeSet::new(),
        }
    }

    /// Masks such that `node` is −∞ wherever any of them is false.
    fn hidden(&self, node: Node, depth: u32) -> BTreeSet<Node> {
        let number = |node: &Node| self.graph.literal(*node).map(|literal| literal.to_f64());
        match self.graph.as_map(node).filter(|_| depth < SEARCH_DEPTH) {
            Some((MapOp::Select, [mask, yes, no])) if number(no).is_some_and(|score| score < HIDDEN_SCORE) => {
                let counts = |mask: &Node| self.graph.is(*no, f64::NEG_INFINITY) || self.declared.contains(mask);
                self.graph.conjuncts(*mask).into_iter().filter(counts).chain(self.hidden(*yes, depth + 1)).collect()
            }
            Some((MapOp::Mul, [x, factor] | [factor, x])) if number(factor).is_some_and(|it| it > 0.0) => {
                self.hidden(*x, depth + 1)
            }
            Some((MapOp::Add, [a, b])) => &self.hidden(*a, depth + 1) | &self.hidden(*b, depth + 1),
            Some((MapOp::Sub | MapOp::Cast, [x, ..])) => self.hidden(*x, depth + 1),
            _ => BTreeSet::new(),
        }
    }
}
