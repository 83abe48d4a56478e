//! A kernel's mathematics as a graph of whole tensors, with no loops, tiles or workgroups.
//!
//! A node comes after its operands, and two that compute the same are one node. A scalar that the IR takes from a tile
//! keeps that tile's dims here, so a node has every dim along which it varies.

use crate::ir::{self, Dim, MapOp, MmaOptions, Param, ParamInfo, ReduceOp, Signature, Type};
use crate::{DType, Literal, Location};
use std::collections::{BTreeSet, HashMap};

/// A whole tensor, as an index into a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Node(u32);

/// What a node computes. Those that [`ir::OpKind`] has too mean the same, on whole dims.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Const(Literal),
    Scalar(Param),
    Index(Dim),
    /// The length after this many of [`Graph::limits`], of which the last is the dim's own.
    Len(Dim, usize),
    /// The start of the piece that this one of [`Graph::limits`] cuts.
    SegmentStart(usize),
    Map(MapOp, Vec<Node>),
    Broadcast(Node),
    /// Over the dims that the result lacks.
    Reduce(ReduceOp, Node),
    Cumsum(Node, Dim),
    /// Sums over the dims that the result lacks, which both inputs have. There may be none.
    Product([Node; 2], MmaOptions),
    Gather(Node, Vec<(Dim, Node)>),
    /// The transpose of a gather: adds each element to the place that the indices give.
    Scatter(Node, Vec<(Dim, Node)>),
    Read(Place, Literal),
    /// Its operand, computed once and kept in memory, so that every use sees the same bits.
    Held(Node),
    /// The first operand, with the gradient of the second.
    Marked([Node; 2]),
    /// What a loop's step reduces along its tile of the dim. Only the total of all steps has a meaning.
    Step(ReduceOp, Node, Dim),
    /// A value of the forward kernel that the graph has no formula for.
    Forward(ir::Value),
    /// A running maximum that no result depends on, by the value that the loop ends with. It is finite.
    Shift(ir::Value),
}

/// Some elements of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub param: Param,
    pub indices: Vec<Node>,
    pub mask: Option<Node>,
}

/// What shortens a dim for all of the kernel's work.
#[derive(Clone, Debug)]
pub(super) struct Limit {
    pub dim: Dim,
    pub cause: Cause,
    /// The dims that the new length varies along. Workgroups take these one index at a time.
    pub varies: Vec<Dim>,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub(super) enum Cause {
    Length(Node),
    Segment { outer: Dim, total: Dim, offsets: Param },
}

#[derive(Clone, Debug)]
struct Data {
    kind: Kind,
    ty: Type,
    location: Location,
}

#[derive(Clone, Debug)]
pub(super) struct Graph {
    /// The forward kernel's dims and arguments, and those that were added since.
    pub signature: Signature,
    pub limits: Vec<Limit>,
    /// The user's line that new nodes get.
    pub location: Location,
    nodes: Vec<Data>,
    known: HashMap<(Kind, Type), Node>,
}

impl Kind {
    pub fn operands(&self) -> Vec<Node> {
        self.clone().operands_mut().into_iter().map(|operand| *operand).collect()
    }

    pub fn operands_mut(&mut self) -> Vec<&mut Node> {
        match self {
            Self::Const(_) | Self::Scalar(_) | Self::Index(_) | Self::Len(..) | Self::SegmentStart(_) => vec![],
            Self::Forward(_) | Self::Shift(_) => vec![],
            Self::Map(_, operands) => operands.iter_mut().collect(),
            Self::Broadcast(x) | Self::Reduce(_, x) | Self::Cumsum(x, _) | Self::Held(x) | Self::Step(_, x, _) => {
                vec![x]
            }
            Self::Product(pair, _) | Self::Marked(pair) => pair.iter_mut().collect(),
            Self::Gather(x, indices) | Self::Scatter(x, indices) => {
                [x].into_iter().chain(indices.iter_mut().map(|(_, index)| index)).collect()
            }
            Self::Read(place, _) => place.operands_mut().collect(),
        }
    }
}

impl Place {
    pub fn operands(&self) -> impl Iterator<Item = Node> + '_ {
        self.indices.iter().copied().chain(self.mask)
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.indices.iter_mut().chain(&mut self.mask)
    }
}

impl Limit {
    pub fn length(&self) -> Option<Node> {
        if let Cause::Length(len) = self.cause { Some(len) } else { None }
    }
}

impl Graph {
    pub fn new(signature: Signature, location: Location) -> Self {
        Self { signature, limits: vec![], location, nodes: vec![], known: HashMap::new() }
    }

    pub fn kind(&self, node: Node) -> &Kind {
        &self.nodes[node.0 as usize].kind
    }

    pub fn ty(&self, node: Node) -> &Type {
        &self.nodes[node.0 as usize].ty
    }

    pub fn dims(&self, node: Node) -> &[Dim] {
        &self.ty(node).dims
    }

    pub fn dtype(&self, node: Node) -> DType {
        self.ty(node).dtype
    }

    /// Whether some product has `dim`, and each that does has it in both its inputs and its result.
    pub fn is_batch(&self, dim: Dim) -> bool {
        let places = self.nodes.iter().filter_map(|Data { kind, ty, .. }| match kind {
            Kind::Product([a, b], _) => Some([self.dims(*a), self.dims(*b), &ty.dims].map(|dims| dims.contains(&dim))),
            _ => None,
        });
        let mut places = places.filter(|has| has.contains(&true)).peekable();
        places.peek().is_some() && places.all(|has| has == [true; 3])
    }

    pub fn location_of(&self, node: Node) -> Location {
        self.nodes[node.0 as usize].location
    }

    pub fn param(&self, param: Param) -> &ParamInfo {
        &self.signature.params[param.index()]
    }

    pub fn dim_name(&self, dim: Dim) -> &str {
        &self.signature.dims[dim.index()]
    }

    /// Declares a further tensor.
    pub fn add_tensor(&mut self, name: String, dtype: DType, axes: Vec<Dim>) -> Param {
        self.signature.params.push(ParamInfo { name, dtype, axes: Some(axes), output: false });
        Param(self.signature.params.len() as u32 - 1)
    }

    /// Declares a tensor that passes values between subkernels.
    pub fn add_temporary(&mut self, dtype: DType, axes: Vec<Dim>) -> Param {
        self.add_tensor(format!("temporary_{}", self.signature.params.len()), dtype, axes)
    }

    /// The node with this kind and type, as it is.
    pub fn node(&mut self, kind: Kind, dims: Vec<Dim>, dtype: DType) -> Node {
        let (ty, location) = (Type { dims: union(dims, []), dtype }, self.location);
        *self.known.entry((kind.clone(), ty.clone())).or_insert_with(|| {
            self.nodes.push(Data { kind, ty, location });
            Node(self.nodes.len() as u32 - 1)
        })
    }

    /// The dims that any of `nodes` has.
    pub fn dims_of(&self, nodes: impl IntoIterator<Item = Node>) -> Vec<Dim> {
        union(vec![], nodes.into_iter().flat_map(|node| self.dims(node).iter().copied()))
    }

    /// The dims of the node and of its operands: it does some work for each element of these.
    pub fn space(&self, node: Node) -> Vec<Dim> {
        self.dims_of(self.kind(node).operands().into_iter().chain([node]))
    }

    /// The dims that a reduction or a product sums over.
    pub fn summed(&self, node: Node) -> Vec<Dim> {
        match self.kind(node) {
            Kind::Reduce(..) | Kind::Product(..) => without(&self.space(node), self.dims(node)),
            _ => vec![],
        }
    }

    /// Whether it is a product that matrix instructions do.
    pub fn is_product(&self, node: Node) -> bool {
        matches!(self.kind(node), Kind::Product(..)) && !self.summed(node).is_empty()
    }

    /// The tensor that `node` is a read of, if it is one.
    pub fn tensor_of(&self, node: Node) -> Option<Param> {
        if let Kind::Read(place, _) = self.kind(node) { Some(place.param) } else { None }
    }

    /// The nodes that the limits take their lengths from.
    pub fn limit_lengths(&self) -> impl Iterator<Item = Node> + '_ {
        self.limits.iter().filter_map(Limit::length)
    }

    pub fn limit_lengths_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        let limits = self.limits.iter_mut();
        limits.filter_map(|limit| if let Cause::Length(len) = &mut limit.cause { Some(len) } else { None })
    }

    pub fn is_limited(&self, dim: Dim) -> bool {
        self.limits.iter().any(|limit| limit.dim == dim)
    }

    /// Whether some length varies along `dim`, so that no workgroup can sum over it.
    pub fn is_pinned(&self, dim: Dim) -> bool {
        self.limits.iter().any(|limit| limit.varies.contains(&dim))
    }

    /// The dims along which the length of any of `dims` varies.
    pub fn lengths_vary(&self, dims: &[Dim]) -> Vec<Dim> {
        let limits = self.limits.iter().filter(|limit| dims.contains(&limit.dim));
        union(vec![], limits.flat_map(|limit| limit.varies.iter().copied()))
    }

    /// `roots` and all that they are computed from, in order. It does not look into a node for which `is_leaf` holds.
    pub fn reach(&self, roots: impl IntoIterator<Item = Node>, is_leaf: impl Fn(Node) -> bool) -> BTreeSet<Node> {
        let (mut open, mut found) = (Vec::from_iter(roots), BTreeSet::new());
        while let Some(node) = open.pop() {
            if found.insert(node) && !is_leaf(node) {
                open.extend(self.kind(node).operands());
            }
        }
        found
    }

    /// Those of `roots` and of what they are computed from that are a source, or are computed from one.
    pub fn downstream(
        &self,
        roots: impl IntoIterator<Item = Node>,
        is_source: impl Fn(Node) -> bool,
    ) -> BTreeSet<Node> {
        let mut found = BTreeSet::new();
        for node in self.reach(roots, &is_source) {
            if is_source(node) || self.kind(node).operands().iter().any(|operand| found.contains(operand)) {
                found.insert(node);
            }
        }
        found
    }

    /// Builds `roots` again with the nodes in `replaced` exchanged, and adds each new node to that map.
    pub fn rewrite(&mut self, roots: impl IntoIterator<Item = Node>, replaced: &mut HashMap<Node, Node>) {
        self.rewrite_with(roots, replaced, |_, _| None);
    }

    /// As [`rewrite`](Self::rewrite). `simpler` sees each node that has a new operand, and may give another for it.
    pub fn rewrite_with(
        &mut self,
        roots: impl IntoIterator<Item = Node>,
        replaced: &mut HashMap<Node, Node>,
        simpler: impl Fn(&mut Self, &Kind) -> Option<Node>,
    ) {
        for node in self.reach(roots, |node| replaced.contains_key(&node)) {
            let Data { kind: old, ty, location } = self.nodes[node.0 as usize].clone();
            self.location = location;
            let new = replaced.get(&node).copied().unwrap_or_else(|| {
                let mut kind = old.clone();
                kind.operands_mut().into_iter().for_each(|operand| *operand = replaced[operand]);
                match kind {
                    _ if kind == old => node,
                    _ if let Some(simple) = simpler(self, &kind) => simple,
                    Kind::Map(op, operands) => self.map(op, ty.dtype, &operands),
                    Kind::Broadcast(x) => x,
                    _ => self.node(kind, ty.dims.clone(), ty.dtype),
                }
            });
            let new = self.broadcast(new, &ty.dims);
            replaced.insert(node, new);
        }
    }
}

/// The dims of both, sorted, each once.
pub(super) fn union(mut dims: Vec<Dim>, more: impl IntoIterator<Item = Dim>) -> Vec<Dim> {
    dims.extend(more);
    dims.sort();
    dims.dedup();
    dims
}

pub(super) fn without(dims: &[Dim], dropped: &[Dim]) -> Vec<Dim> {
    dims.iter().copied().filter(|dim| !dropped.contains(dim)).collect()
}

pub(super) fn is_within(dims: &[Dim], all: &[Dim]) -> bool {
    dims.iter().all(|dim| all.contains(dim))
}
