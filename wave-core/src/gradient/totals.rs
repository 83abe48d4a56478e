//! Finds what one step of a loop adds to a carried value, and the total of that over all steps.

use super::flatten::OpenLoop;
use super::graph::{Graph, Kind, Node};
use crate::ir::{MapOp, ReduceOp};
use std::collections::{BTreeSet, HashMap};

/// How many operations may lie between what a step gets and what it leaves.
const LONGEST_CHAIN: u32 = 512;

/// Writes values of a step as the carried value plus an *addend*.
pub(super) struct Addends {
    carried: Node,
    /// The nodes that are computed from it.
    changed: BTreeSet<Node>,
    /// Each node, as it is with the running extremes at their final values.
    settled: HashMap<Node, Node>,
    found: HashMap<Node, Node>,
    is_rescaled: bool,
    depth: u32,
}

impl Addends {
    pub fn new(graph: &mut Graph, carried: Node, yielded: Node, finals: &HashMap<Node, Node>) -> Self {
        let mut settled = finals.clone();
        graph.rewrite_with([yielded], &mut settled, |graph, kind| match kind {
            Kind::Map(MapOp::Sub, pair) if is_same(graph, pair[0], pair[1]) => {
                Some(graph.number(graph.dtype(pair[0]), 0.0))
            }
            Kind::Map(MapOp::Mul, pair) => pair.iter().copied().find(|factor| graph.is(*factor, 0.0)),
            _ => None,
        });
        let changed = graph.downstream([yielded], |node| node == carried);
        Self { carried, changed, settled, found: HashMap::new(), is_rescaled: false, depth: 0 }
    }

    /// Whether the carried value was multiplied by something that is 1 only because an extreme is held.
    pub fn is_rescaled(&self) -> bool {
        self.is_rescaled
    }

    pub fn of(&mut self, graph: &mut Graph, node: Node) -> Option<Node> {
        if let Some(addend) = self.found.get(&node) {
            return Some(*addend);
        }
        self.depth = Some(self.depth + 1).filter(|depth| *depth < LONGEST_CHAIN)?;
        let addend = self.find(graph, node)?;
        self.depth -= 1;
        self.found.insert(node, addend);
        Some(addend)
    }

    fn find(&mut self, graph: &mut Graph, node: Node) -> Option<Node> {
        if graph.peeled(node) == self.carried {
            return Some(graph.number(graph.dtype(node), 0.0));
        }
        let (op, operands) = graph.as_map(node).map(|(op, operands)| (op, operands.to_vec()))?;
        let is_changed: Vec<_> = operands.iter().map(|operand| self.changed.contains(operand)).collect();
        graph.location = graph.location_of(node);
        match (op, &is_changed[..]) {
            (MapOp::Add | MapOp::Sub, [true, false]) => {
                let earlier = self.of(graph, operands[0])?;
                Some(graph.apply(op, &[earlier, self.settled[&operands[1]]]))
            }
            (MapOp::Add, [false, true]) => {
                let earlier = self.of(graph, operands[1])?;
                Some(graph.apply(op, &[earlier, self.settled[&operands[0]]]))
            }
            (MapOp::Mul, &[first, second]) if first != second => {
                let (sum, factor) = if first { (operands[0], operands[1]) } else { (operands[1], operands[0]) };
                self.is_rescaled = true;
                graph.is(self.settled[&factor], 1.0).then(|| self.of(graph, sum))?
            }
            (MapOp::Select, [false, true, true]) => {
                let [yes, no] = [self.of(graph, operands[1])?, self.of(graph, operands[2])?];
                Some(graph.apply(op, &[self.settled[&operands[0]], yes, no]))
            }
            _ => None,
        }
    }
}

/// Whether two nodes are equal, whatever gradients they have.
fn is_same(graph: &Graph, a: Node, b: Node) -> bool {
    let value = |mut node| {
        while let Kind::Marked([inner, _]) | Kind::Broadcast(inner) = graph.kind(node) {
            node = *inner;
        }
        node
    };
    value(a) == value(b)
}

/// The sum of `addend` over the steps of a loop, unless that would depend on the tile size.
pub(super) fn total(graph: &mut Graph, open: OpenLoop, addend: Node) -> Option<Node> {
    let is_of_a_step = |node| match graph.kind(node) {
        Kind::Step(.., dim) => *dim == open.dim,
        Kind::Product(..) => open.is_stepwise && graph.dims(node).contains(&open.dim),
        _ => false,
    };
    let partial = graph.downstream([addend], is_of_a_step);
    Total { open, partial, found: HashMap::new() }.of(graph, addend, 0)
}

/// Moves the sum over the steps inwards, to the products and reductions that each step does.
struct Total {
    open: OpenLoop,
    /// The nodes that are computed from those.
    partial: BTreeSet<Node>,
    found: HashMap<Node, Node>,
}

impl Total {
    fn of(&mut self, graph: &mut Graph, node: Node, depth: u32) -> Option<Node> {
        if let Some(total) = self.found.get(&node) {
            return Some(*total);
        }
        let moved =
            (depth < LONGEST_CHAIN && self.partial.contains(&node)).then(|| self.inwards(graph, node, depth + 1));
        let total = match moved.flatten() {
            Some(total) => total,
            None if graph.is(node, 0.0) => graph.peeled(node),
            None if self.open.is_stepwise => graph.reduce(ReduceOp::Sum, node, &[self.open.dim]),
            None => return None,
        };
        self.found.insert(node, total);
        Some(total)
    }

    fn inwards(&mut self, graph: &mut Graph, node: Node, depth: u32) -> Option<Node> {
        let (dim, dtype, over) = (self.open.dim, graph.dtype(node), graph.summed(node));
        let is_fixed = |operand: Node| !graph.dims(operand).contains(&dim);
        let (mut kind, location) = (graph.kind(node).clone(), graph.location_of(node));
        // The operands in which the node is linear.
        let linear: &[usize] = match &kind {
            &Kind::Step(ReduceOp::Sum, input, own) if own == dim => {
                let is_nested = !graph
                    .downstream([input], |it| matches!(graph.kind(it), Kind::Step(.., of) if *of == dim))
                    .is_empty();
                graph.location = location;
                return (!is_nested).then(|| graph.reduce(ReduceOp::Sum, input, &[dim]));
            }
            Kind::Map(MapOp::Add | MapOp::Sub, _) | Kind::Marked(_) => &[0, 1],
            Kind::Map(MapOp::Mul | MapOp::Div | MapOp::FastDiv, pair) if is_fixed(pair[1]) => &[0],
            Kind::Map(MapOp::Mul, pair) if is_fixed(pair[0]) => &[1],
            Kind::Map(MapOp::Select, operands) if is_fixed(operands[0]) => &[1, 2],
            Kind::Map(MapOp::Cast, x) if graph.dtype(x[0]).is_float() && dtype.is_float() => &[0],
            Kind::Map(MapOp::Neg, _) | Kind::Broadcast(_) | Kind::Reduce(ReduceOp::Sum, _) => &[0],
            Kind::Step(ReduceOp::Sum, ..) => &[0],
            Kind::Product(pair, _) if is_fixed(pair[1]) && self.partial.contains(&pair[0]) => &[0],
            Kind::Product(pair, _) if is_fixed(pair[0]) && self.partial.contains(&pair[1]) => &[1],
            _ => return None,
        };
        for (_, operand) in kind.operands_mut().into_iter().enumerate().filter(|(i, _)| linear.contains(i)) {
            *operand = self.of(graph, *operand, depth)?;
        }
        graph.location = location;
        Some(match kind {
            Kind::Map(op, operands) => graph.map(op, dtype, &operands),
            Kind::Broadcast(x) => x,
            Kind::Reduce(op, x) => graph.reduce(op, x, &over),
            Kind::Product(inputs, options) => graph.product(inputs, &over, dtype, options),
            kind => graph.node(kind.clone(), graph.dims_of(kind.operands()), dtype),
        })
    }
}
