//! Writes nodes of a graph as operations of a kernel.

use super::graph::{Cause, Graph, Kind, Node, Place, union, without};
use super::jobs::Job;
use super::skipping::Nest;
use crate::ir::{
    self, Access, Atomic, Block, Dim, Loop, MapOp, Op, OpKind, Param, Range, ReduceOp, Type, Value, WriteMode,
};
use crate::{DType, Literal, Location, Result};
use std::collections::HashMap;

pub(super) struct Emitter<'g> {
    graph: &'g Graph,
    /// Its body is the block that is open.
    kernel: ir::Kernel,
    /// The graph's tensor or scalar for each of the kernel's arguments.
    params: Vec<Param>,
    /// The loops that are still to come.
    nests: Vec<Nest>,
    /// The value of each node that can be used here. It may lack dims along which the node is repeated.
    values: HashMap<Node, Value>,
    location: Location,
}

impl<'g> Emitter<'g> {
    /// Adds to the body of `kernel`.
    pub fn new(graph: &'g Graph, kernel: ir::Kernel, params: Vec<Param>, nests: Vec<Nest>) -> Self {
        Self { graph, location: kernel.location, kernel, params, nests, values: HashMap::new() }
    }

    pub fn bind(&mut self, node: Node, value: Value) {
        self.values.insert(node, value);
    }

    pub fn finish(mut self) -> Result<ir::Kernel> {
        self.kernel.body.drop_unused(&mut vec![false; self.kernel.values.len()]);
        self.kernel.verify().map(|()| self.kernel)
    }

    /// Does `jobs`, under the limits of their dims.
    pub fn jobs(&mut self, jobs: &[Job]) {
        let graph = self.graph;
        let mut nodes =
            graph.reach(jobs.iter().flat_map(Job::nodes).chain(jobs[0].window.map(|(_, len)| len)), |_| false);
        let mut needed = Vec::new();
        for (number, limit) in graph.limits.iter().enumerate().rev().filter(|_| !jobs[0].ignores_limits) {
            let is_seen = |node: &Node| match *graph.kind(*node) {
                Kind::Len(dim, limits) => dim == limit.dim && limits > number,
                Kind::SegmentStart(own) => own == number,
                _ => graph.dims(*node).contains(&limit.dim),
            };
            if nodes.iter().any(is_seen) {
                needed.insert(0, number);
                nodes.extend(graph.reach(limit.length(), |_| false));
            }
        }
        // A length is taken before the next limit can change it.
        let lengths_after = |count| {
            nodes
                .iter()
                .copied()
                .filter(move |node| matches!(graph.kind(*node), Kind::Len(_, limits) if *limits == count))
        };
        self.nodes(lengths_after(0));
        for number in needed {
            let start = self.limit(number);
            let starts = nodes.iter().filter(|node| *graph.kind(**node) == Kind::SegmentStart(number));
            self.values.extend(starts.copied().zip(start));
            self.nodes(lengths_after(number + 1));
        }
        if let Some((dim, len)) = jobs[0].window {
            self.nodes([len]);
            self.effect(OpKind::Limit { dim, len: self.values[&len] }, vec![]);
        }
        let own = || jobs.iter().filter(|job| !job.rides);
        self.nodes(own().flat_map(Job::nodes));
        own().for_each(|job| self.job(job));
    }

    fn job(&mut self, job: &Job) {
        self.location = job.location;
        self.write(&job.place, job.value, job.mode);
    }

    /// Gives the start of the piece, for a segment.
    fn limit(&mut self, number: usize) -> Option<Value> {
        let limit = &self.graph.limits[number];
        self.nodes(limit.length());
        self.location = limit.location;
        match limit.cause {
            Cause::Length(len) => {
                let len = self.cover(self.values[&len], &limit.varies);
                let len = self.push(OpKind::Uniform(len), vec![], DType::I32);
                self.effect(OpKind::Limit { dim: limit.dim, len }, vec![]);
                None
            }
            Cause::Segment { outer, total, offsets } => {
                let segment = OpKind::Segment { outer, inner: limit.dim, total, offsets: self.param(offsets) };
                Some(self.push(segment, vec![], DType::I32))
            }
        }
    }

    pub fn write(&mut self, place: &Place, node: Node, mode: WriteMode) {
        let location = self.location;
        self.nodes(place.operands().chain([node]));
        self.location = location;
        let access = self.access(place);
        let all = self.graph.dims_of(place.operands().chain([node]));
        let unindexed = without(&all, &union(self.dims_of(access.operands()), self.kernel.grid.clone()));
        let value = self.cover(self.values[&node], &unindexed);
        self.effect(OpKind::Write { access, value, mode, each: vec![], atomic: Atomic::default() }, vec![]);
    }

    /// Gives values to `roots`.
    fn nodes(&mut self, roots: impl IntoIterator<Item = Node>) {
        let nest_of = |nests: &[Nest], node| nests.iter().position(|nest| nest.sums.contains(&node));
        let is_leaf = |node| self.values.contains_key(&node) || nest_of(&self.nests, node).is_some();
        for node in self.graph.reach(roots, is_leaf) {
            if let Some(nest) = nest_of(&self.nests, node) {
                let nest = self.nests.remove(nest);
                self.nest(&nest);
            } else if !self.values.contains_key(&node) {
                self.location = self.graph.location_of(node);
                let value = self.value(node);
                self.values.insert(node, value);
            }
        }
    }

    fn value(&mut self, node: Node) -> Value {
        let (graph, dtype) = (self.graph, self.graph.dtype(node));
        let operands: Vec<_> = graph.kind(node).operands().iter().map(|operand| self.values[operand]).collect();
        let dims = self.dims_of(operands.iter().copied());
        match *graph.kind(node) {
            Kind::Const(literal) => self.push(OpKind::Const(literal), vec![], dtype),
            Kind::Scalar(param) => self.push(OpKind::Scalar(self.param(param)), vec![], dtype),
            Kind::Index(dim) if self.kernel.grid.contains(&dim) => self.push(OpKind::TileStart(dim), vec![], dtype),
            Kind::Index(dim) => self.push(OpKind::Index(dim), vec![dim], dtype),
            Kind::Len(dim, _) => self.push(OpKind::Len(dim), vec![], dtype),
            Kind::Map(op, _) => self.push(OpKind::Map(op, operands), dims, dtype),
            Kind::Broadcast(_) => operands[0],
            Kind::Reduce(op, _) => self.reduce(op, operands[0], &graph.summed(node)),
            Kind::Cumsum(_, dim) => {
                let input = self.cover(operands[0], &[dim]);
                self.push(OpKind::Cumsum { input, dim }, union(dims, [dim]), dtype)
            }
            Kind::Product(..) => {
                let zeros = self.zeros(node, &[]);
                self.added(node, zeros)
            }
            Kind::Read(ref place, fill) => self.push(OpKind::Read { access: self.access(place), fill }, dims, dtype),
            Kind::Forward(value) => value,
            _ => unreachable!("the other nodes have been replaced, or have their values beforehand"),
        }
    }

    fn reduce(&mut self, op: ReduceOp, input: Value, over: &[Dim]) -> Value {
        let input = self.cover(input, over);
        over.iter().rev().fold(input, |input, &dim| {
            let Type { dims, dtype } = self.kernel.ty(input).clone();
            self.push(OpKind::Reduce { op, input, dim }, without(&dims, &[dim]), dtype)
        })
    }

    /// `acc` plus a product or a sum, whose operands have their values.
    fn added(&mut self, sum: Node, acc: Value) -> Value {
        let Type { dims, dtype } = self.kernel.ty(acc).clone();
        let over = without(&self.graph.summed(sum), &dims);
        let addend = match *self.graph.kind(sum) {
            Kind::Product(inputs, options) if !over.is_empty() => {
                let [a, b] = inputs.map(|input| self.cover(self.values[&input], &over));
                return self.push(OpKind::Mma { a, b, acc, options }, dims, dtype);
            }
            Kind::Product(inputs, _) => {
                let factors = inputs.map(|input| {
                    let value = self.values[&input];
                    self.push(OpKind::Map(MapOp::Cast, vec![value]), self.dims_of([value]), dtype)
                });
                self.push(OpKind::Map(MapOp::Mul, factors.into()), self.dims_of(factors), dtype)
            }
            Kind::Reduce(op, input) => self.reduce(op, self.values[&input], &over),
            _ => unreachable!("only products and reductions are added to"),
        };
        self.push(OpKind::Map(MapOp::Add, vec![acc, addend]), dims, dtype)
    }

    fn nest(&mut self, nest: &Nest) {
        let graph = self.graph;
        let summands = nest.sums.iter().flat_map(|sum| graph.kind(*sum).operands());
        let summands = summands.chain(nest.riders.iter().flat_map(Job::nodes));
        let is_outside = |node| nest.dims.iter().all(|dim| !graph.dims(node).contains(dim));
        self.nodes(graph.reach(summands.chain(nest.visible), is_outside).into_iter().filter(|node| is_outside(*node)));
        self.location = graph.location_of(nest.sums[0]);
        let inits: Vec<_> = nest.sums.iter().map(|sum| self.zeros(*sum, &nest.single)).collect();
        let outside = self.values.clone();
        // A tile that stands outside a loop over its dim would be computed there too.
        self.values.retain(|node, _| is_outside(*node));
        let results = self.loops(nest, &nest.dims, inits);
        self.values = outside;
        self.values.extend(nest.sums.iter().copied().zip(results));
    }

    /// The loops over `dims`, which add to `inits`.
    fn loops(&mut self, nest: &Nest, dims: &[Dim], inits: Vec<Value>) -> Vec<Value> {
        let Some((&dim, inner)) = dims.split_first() else {
            self.nodes(nest.sums.iter().flat_map(|sum| self.graph.kind(*sum).operands()));
            let add = |(sum, acc): (&Node, Value)| {
                self.location = self.graph.location_of(*sum);
                self.added(*sum, acc)
            };
            let sums = nest.sums.iter().zip(inits).map(add).collect();
            nest.riders.iter().for_each(|job| self.job(job));
            return sums;
        };
        let visible = nest.visible.filter(|_| inner.is_empty()).map(|mask| {
            self.nodes([mask]);
            self.values[&mask]
        });
        let types: Vec<_> = inits.iter().map(|init| self.kernel.ty(*init).clone()).collect();
        let counter = self.kernel.define(Type { dims: vec![], dtype: DType::I32 });
        let carried: Vec<_> = types.iter().map(|ty| self.kernel.define(ty.clone())).collect();
        let outer = std::mem::take(&mut self.kernel.body);
        let yields = self.loops(nest, inner, carried.clone());
        let body = Block {
            args: [vec![counter], carried].concat(),
            yields,
            ..std::mem::replace(&mut self.kernel.body, outer)
        };
        let results: Vec<_> = types.into_iter().map(|ty| self.kernel.define(ty)).collect();
        self.location = self.graph.location_of(nest.sums[0]);
        let range = Range::Tiles { dim, visible };
        self.effect(OpKind::Loop(Box::new(Loop { range, inits, body, merge: None })), results.clone());
        results
    }

    fn zeros(&mut self, like: Node, more: &[Dim]) -> Value {
        let dtype = self.graph.dtype(like);
        let zero = self.push(OpKind::Const(Literal { dtype, bits: 0 }), vec![], dtype);
        self.cover(zero, &[self.graph.dims(like), more].concat())
    }

    /// `value`, repeated along any of `dims` that it lacks.
    fn cover(&mut self, value: Value, dims: &[Dim]) -> Value {
        let Type { dims: own, dtype } = self.kernel.ty(value).clone();
        let all = union(own.clone(), dims.iter().copied());
        if all == own { value } else { self.push(OpKind::Broadcast(value), all, dtype) }
    }

    fn access(&self, place: &Place) -> Access {
        Access {
            param: self.param(place.param),
            indices: place.indices.iter().map(|index| self.values[index]).collect(),
            mask: place.mask.map(|mask| self.values[&mask]),
            elements_per_thread: None,
        }
    }

    fn param(&self, param: Param) -> Param {
        Param(self.params.iter().position(|own| *own == param).expect("a kernel takes all that it touches") as u32)
    }

    fn dims_of(&self, values: impl IntoIterator<Item = Value>) -> Vec<Dim> {
        union(vec![], values.into_iter().flat_map(|value| self.kernel.ty(value).dims.iter().copied()))
    }

    fn push(&mut self, kind: OpKind, dims: Vec<Dim>, dtype: DType) -> Value {
        let result = self.kernel.define(Type { dims, dtype });
        self.effect(kind, vec![result]);
        result
    }

    fn effect(&mut self, kind: OpKind, results: Vec<Value>) {
        self.kernel.body.ops.push(Op { kind, results, location: self.location });
    }
}
