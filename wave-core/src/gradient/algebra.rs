//! Makes the nodes of a graph, and simplifies them on the way.

use super::graph::{Graph, Kind, Node, Place, is_within, union, without};
use crate::ir::{Dim, MapOp, MmaOptions, ReduceOp};
use crate::{DType, Literal};

/// The type in which the gradient of a value of type `dtype` is computed.
pub(super) fn wide(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

impl Graph {
    pub fn constant(&mut self, literal: Literal) -> Node {
        self.node(Kind::Const(literal), vec![], literal.dtype)
    }

    pub fn number(&mut self, dtype: DType, value: f64) -> Node {
        self.constant(Literal::from_f64(dtype, value))
    }

    pub fn index(&mut self, dim: Dim) -> Node {
        self.node(Kind::Index(dim), vec![dim], DType::I32)
    }

    /// The length of `dim` after the limits so far.
    pub fn len(&mut self, dim: Dim) -> Node {
        let limits = self.limits.iter().rposition(|limit| limit.dim == dim).map_or(0, |last| last + 1);
        self.node(Kind::Len(dim, limits), self.lengths_vary(&[dim]), DType::I32)
    }

    /// The length of `dim` before any limit.
    pub fn full_len(&mut self, dim: Dim) -> Node {
        self.node(Kind::Len(dim, 0), vec![], DType::I32)
    }

    /// The elements at `place`, and zeros where there are none.
    pub fn read(&mut self, place: Place) -> Node {
        let (dims, dtype) = (self.dims_of(place.operands()), self.param(place.param).dtype);
        self.node(Kind::Read(place, Literal { dtype, bits: 0 }), dims, dtype)
    }

    /// `node`, repeated along any of `dims` that it lacks.
    pub fn broadcast(&mut self, node: Node, dims: &[Dim]) -> Node {
        if is_within(dims, self.dims(node)) {
            return node;
        }
        self.node(Kind::Broadcast(self.peeled(node)), [self.dims(node), dims].concat(), self.dtype(node))
    }

    /// What `node` repeats, or else itself.
    pub fn peeled(&self, node: Node) -> Node {
        if let Kind::Broadcast(inner) = self.kind(node) { *inner } else { node }
    }

    /// The function that `node` is or repeats, with its operands.
    pub fn as_map(&self, node: Node) -> Option<(MapOp, &[Node])> {
        if let Kind::Map(op, operands) = self.kind(self.peeled(node)) { Some((*op, operands)) } else { None }
    }

    pub fn literal(&self, node: Node) -> Option<Literal> {
        if let Kind::Const(literal) = self.kind(self.peeled(node)) { Some(*literal) } else { None }
    }

    /// Whether every element of `node` is the constant `value`.
    pub fn is(&self, node: Node, value: f64) -> bool {
        self.literal(node).is_some_and(|literal| literal.to_f64() == value)
    }

    /// What `node` is a cast of, from one float to another, or else itself.
    pub fn uncast(&self, mut node: Node) -> Node {
        while let Some((MapOp::Cast, &[inner])) = self.as_map(node)
            && self.dtype(inner).is_float()
            && self.dtype(node).is_float()
        {
            node = inner;
        }
        self.peeled(node)
    }

    pub fn map(&mut self, op: MapOp, dtype: DType, operands: &[Node]) -> Node {
        let dims = self.dims_of(operands.iter().copied());
        let operands: Vec<_> = operands.iter().map(|operand| self.peeled(*operand)).collect();
        let own_dims = self.dims_of(operands.iter().copied());
        let node = match operands.iter().map(|operand| self.literal(*operand)).collect::<Option<Vec<_>>>() {
            Some(literals) => self.constant(op.eval(dtype, &literals)),
            None => match self.folded(op, dtype, &operands) {
                Some(simple) => simple,
                None => self.node(Kind::Map(op, operands), own_dims, dtype),
            },
        };
        self.broadcast(node, &dims)
    }

    fn folded(&mut self, op: MapOp, dtype: DType, operands: &[Node]) -> Option<Node> {
        let is_shift = |node| matches!(self.kind(node), Kind::Shift(_));
        let is_infinite = |node| self.literal(node).is_some_and(|literal| literal.to_f64().is_infinite());
        Some(match (op, operands) {
            (MapOp::Add | MapOp::Sub, &[x, zero]) if self.is(zero, 0.0) => x,
            (MapOp::Add, &[zero, x]) if self.is(zero, 0.0) => x,
            (MapOp::Mul | MapOp::Div | MapOp::FastDiv, &[x, one]) if self.is(one, 1.0) => x,
            (MapOp::Mul, &[one, x]) if self.is(one, 1.0) => x,
            (MapOp::And, &[x, yes] | &[yes, x]) if dtype == DType::Bool && self.is(yes, 1.0) => x,
            (MapOp::Select, &[mask, yes, no]) => self.literal(mask).map(|it| if it.bits == 0 { no } else { yes })?,
            (MapOp::Eq, &[shift, end]) if is_shift(shift) && is_infinite(end) => self.number(dtype, 0.0),
            (MapOp::Cast, &[x]) if self.dtype(x) == dtype => x,
            // `f32` holds every narrower float exactly.
            (MapOp::Cast, &[x]) if self.dtype(x) == DType::F32 && dtype.is_float() => match self.as_map(x)? {
                (MapOp::Cast, &[narrow]) if self.dtype(narrow) == dtype && dtype != DType::F64 => narrow,
                _ => return None,
            },
            _ => return None,
        })
    }

    /// A function whose result has the type of its last operand.
    pub fn apply(&mut self, op: MapOp, operands: &[Node]) -> Node {
        self.map(op, self.dtype(operands[operands.len() - 1]), operands)
    }

    pub fn compare(&mut self, op: MapOp, a: Node, b: Node) -> Node {
        self.map(op, DType::Bool, &[a, b])
    }

    pub fn cast(&mut self, node: Node, dtype: DType) -> Node {
        self.map(MapOp::Cast, dtype, &[node])
    }

    /// A mask that is true where all of `masks` are, unless there are none.
    pub fn all(&mut self, masks: impl IntoIterator<Item = Node>) -> Option<Node> {
        masks.into_iter().reduce(|a, b| self.apply(MapOp::And, &[a, b]))
    }

    /// The masks that `mask` joins with `&`.
    pub fn conjuncts(&self, mask: Node) -> Vec<Node> {
        let is_joint = |node| matches!(self.kind(node), Kind::Map(MapOp::And, _) | Kind::Broadcast(_));
        self.reach([mask], |node| !is_joint(node)).into_iter().filter(|node| !is_joint(*node)).collect()
    }

    /// `node` where all of `masks` are true, and zero elsewhere.
    pub fn masked(&mut self, node: Node, masks: &[Node]) -> Node {
        let zero = self.number(self.dtype(node), 0.0);
        self.all(masks.iter().copied()).map_or(node, |mask| self.apply(MapOp::Select, &[mask, node, zero]))
    }

    /// The two masks that hold where `index` is from zero to below `len`.
    pub fn in_range(&mut self, index: Node, len: Node) -> [Node; 2] {
        let zero = self.number(DType::I32, 0.0);
        [self.compare(MapOp::Le, zero, index), self.compare(MapOp::Lt, index, len)]
    }

    /// Reduces `node` over the dims `over`, along which it is first repeated if it lacks them.
    pub fn reduce(&mut self, op: ReduceOp, node: Node, over: &[Dim]) -> Node {
        if over.is_empty() {
            return node;
        }
        let (dims, dtype) = (self.left_of(self.dims(node), over), self.dtype(node));
        match *self.kind(node) {
            Kind::Reduce(inner_op, inner) if inner_op == op && is_within(over, self.dims(node)) => {
                self.node(Kind::Reduce(op, inner), dims, dtype)
            }
            Kind::Product(inputs, options)
                if op == ReduceOp::Sum
                    && is_within(over, self.dims(node))
                    && inputs.iter().all(|input| is_within(over, self.dims(*input))) =>
            {
                self.node(Kind::Product(inputs, options), dims, dtype)
            }
            _ => {
                let input = self.broadcast(node, over);
                self.node(Kind::Reduce(op, input), dims, dtype)
            }
        }
    }

    /// The products of `inputs`, summed over the dims `over` in the type `dtype`.
    pub fn product(&mut self, inputs: [Node; 2], over: &[Dim], dtype: DType, options: MmaOptions) -> Node {
        let inputs = inputs.map(|input| self.broadcast(input, over));
        self.node(Kind::Product(inputs, options), self.left_of(&self.dims_of(inputs), over), dtype)
    }

    /// `input` at other indices along some of its dims.
    pub fn gather(&mut self, input: Node, indices: Vec<(Dim, Node)>) -> Node {
        let replaced: Vec<_> = indices.iter().map(|(dim, _)| *dim).collect();
        let input = self.broadcast(input, &replaced);
        let dims = union(self.left_of(self.dims(input), &replaced), self.dims_of(indices.iter().map(|it| it.1)));
        self.node(Kind::Gather(input, indices), dims, self.dtype(input))
    }

    pub fn held(&mut self, node: Node) -> Node {
        self.node(Kind::Held(node), self.dims(node).to_vec(), self.dtype(node))
    }

    /// The running sums of `input` along `dim`.
    pub fn cumsum(&mut self, input: Node, dim: Dim) -> Node {
        let input = self.broadcast(input, &[dim]);
        self.node(Kind::Cumsum(input, dim), self.dims(input).to_vec(), self.dtype(input))
    }

    /// The dims of what is made from all the elements along `consumed`, of something that has `dims`.
    fn left_of(&self, dims: &[Dim], consumed: &[Dim]) -> Vec<Dim> {
        union(without(dims, consumed), self.lengths_vary(consumed))
    }
}
