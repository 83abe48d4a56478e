//! The shares of which a node's gradient is the sum.

use super::algebra::wide;
use super::graph::{Graph, Kind, Node, union, without};
use crate::DType;
use crate::ir::{Dim, MapOp, ReduceOp};

/// `value × factor` where all the masks hold, and zero elsewhere.
///
/// The masks are applied as late as they can be, so that a NaN in a branch that was not chosen reaches no gradient. The
/// factor is applied after the sums, where it costs least.
#[derive(Clone)]
pub(super) struct Term {
    /// It is `f32` or `f64`, and is repeated along any dim of the node that it lacks.
    pub value: Node,
    /// A scalar of the same type, made of constants and scalar arguments with no division by those, so that it is finite.
    pub factor: Node,
    pub masks: Vec<Node>,
    /// It is yet to be summed over these dims. No workgroup can do that, so the adds to a tensor do.
    pub pending: Vec<Dim>,
}

impl Term {
    pub fn new(graph: &mut Graph, value: Node, masks: Vec<Node>) -> Self {
        let dtype = wide(graph.dtype(value));
        Self { value: graph.cast(value, dtype), factor: graph.number(dtype, 1.0), masks, pending: vec![] }
    }

    pub fn dtype(&self, graph: &Graph) -> DType {
        graph.dtype(self.value)
    }

    pub fn cast(self, graph: &mut Graph, dtype: DType) -> Self {
        Self { value: graph.cast(self.value, dtype), factor: graph.cast(self.factor, dtype), ..self }
    }

    pub fn times(self, graph: &mut Graph, other: Node) -> Self {
        self.combined(graph, MapOp::Mul, other)
    }

    pub fn over(self, graph: &mut Graph, other: Node) -> Self {
        self.combined(graph, MapOp::Div, other)
    }

    pub fn scaled(self, graph: &mut Graph, by: f64) -> Self {
        let by = graph.number(self.dtype(graph), by);
        self.times(graph, by)
    }

    fn combined(mut self, graph: &mut Graph, op: MapOp, other: Node) -> Self {
        let other = graph.cast(graph.peeled(other), self.dtype(graph));
        if is_finite(graph, other) && (op == MapOp::Mul || is_nonzero_constant(graph, other)) {
            self.factor = graph.apply(op, &[self.factor, other]);
        } else if op == MapOp::Div && graph.dims(other).is_empty() {
            let inverse = graph.apply(MapOp::Reciprocal, &[other]);
            self.value = graph.apply(MapOp::Mul, &[self.value, inverse]);
        } else {
            self.value = graph.apply(op, &[self.value, other]);
        }
        self
    }

    pub fn only_where(mut self, graph: &Graph, mask: Node) -> Self {
        self.masks.extend(graph.conjuncts(mask));
        self.masks.sort();
        self.masks.dedup();
        self
    }

    /// Applies the masks for which `is_due` holds.
    pub fn apply_masks(mut self, graph: &mut Graph, is_due: impl Fn(&Graph, Node) -> bool) -> Self {
        let (due, later): (Vec<_>, Vec<_>) = self.masks.iter().partition(|mask| is_due(graph, **mask));
        (self.value, self.masks) = (graph.masked(self.value, &due), later);
        self
    }

    /// Readies it for a sum over `dims`, and gives those of them that a workgroup can sum over.
    pub fn before_sum(mut self, graph: &mut Graph, dims: &[Dim]) -> (Self, Vec<Dim>) {
        let (pinned, over): (Vec<_>, Vec<_>) = dims.iter().partition(|dim| graph.is_pinned(**dim));
        self.pending = union(self.pending, pinned);
        (self.apply_masks(graph, |graph, mask| graph.dims(mask).iter().any(|dim| over.contains(dim))), over)
    }

    /// The share that an operand with the dims `kept` gets, if it was repeated along the rest of `space`.
    pub fn summed_to(self, graph: &mut Graph, kept: &[Dim], space: &[Dim]) -> Self {
        let (term, over) = self.before_sum(graph, &without(space, kept));
        Self { value: graph.reduce(ReduceOp::Sum, term.value, &over), ..term }
    }

    /// Its elements, as one node.
    pub fn whole(&self, graph: &mut Graph) -> Node {
        let value = graph.apply(MapOp::Mul, &[self.value, self.factor]);
        graph.masked(value, &self.masks)
    }

    /// The sum of two terms that have the same `pending`.
    pub fn plus(self, graph: &mut Graph, other: Self) -> Self {
        let masks: Vec<_> = self.masks.iter().copied().filter(|mask| other.masks.contains(mask)).collect();
        let is_common = self.factor == other.factor;
        let factor = if is_common { self.factor } else { graph.number(self.dtype(graph), 1.0) };
        let values = [&self, &other].map(|term| {
            let value = if is_common { term.value } else { graph.apply(MapOp::Mul, &[term.value, term.factor]) };
            graph.masked(value, &Vec::from_iter(term.masks.iter().copied().filter(|mask| !masks.contains(mask))))
        });
        Self { value: graph.apply(MapOp::Add, &values), factor, masks, pending: self.pending }
    }
}

/// Whether `node` is a scalar that is finite if the scalar arguments are.
fn is_finite(graph: &Graph, node: Node) -> bool {
    let keeps_finite = |node: &Node| match graph.kind(*node) {
        Kind::Const(literal) => literal.to_f64().is_finite(),
        Kind::Map(MapOp::Div, pair) => is_nonzero_constant(graph, pair[1]),
        Kind::Scalar(_) | Kind::Map(MapOp::Add | MapOp::Sub | MapOp::Mul | MapOp::Neg | MapOp::Cast, _) => true,
        _ => false,
    };
    graph.dims(node).is_empty() && graph.reach([node], |it| !keeps_finite(&it)).iter().all(keeps_finite)
}

fn is_nonzero_constant(graph: &Graph, node: Node) -> bool {
    graph.literal(node).is_some_and(|literal| literal.to_f64() != 0.0)
}
