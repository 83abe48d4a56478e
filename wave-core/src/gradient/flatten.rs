//! Turns a kernel's body into a [`Graph`]. An `if` becomes a choice between its two results, and `loops` turns a loop
//! into a sum.
//!
//! What has no formula there becomes a [`Kind::Forward`] with the reason. That is an error only if a gradient must
//! pass through it, or if its value is needed and cannot be saved.

use super::graph::{Cause, Graph, Kind, Limit, Node, Place, union, without};
use super::totals::total;
use crate::ir::{self, Access, Block, Dim, MapOp, Op, OpKind, Param, ReduceOp, Value, WriteMode};
use crate::shifts::{self, Independent};
use crate::tiling::Product;
use crate::{DType, Error, Location, Result};
use std::collections::{BTreeSet, HashMap};

/// A kernel as a graph.
pub(super) struct Flat {
    pub graph: Graph,
    pub writes: Vec<Write>,
    /// The outputs that are also written in a way that has no formula, and why.
    pub unknown_writes: Vec<(Param, Error)>,
    /// The node of each value at the top level of the body, which the forward kernel can therefore save.
    pub outermost: Vec<(Value, Node)>,
    /// Why each [`Kind::Forward`] has no formula.
    pub unknowns: HashMap<Node, Unknown>,
    /// The maxima that no result depends on.
    pub shifts: Vec<Independent>,
    pub softmaxes: Vec<Softmax>,
    /// The parts of the masks by which the author lets loops skip steps.
    pub visible: BTreeSet<Node>,
    /// The dims that the author loops over.
    pub looped: Vec<Dim>,
}

pub(super) struct Write {
    pub place: Place,
    /// It has every dim along which the write happens.
    pub value: Node,
    pub mode: WriteMode,
    pub location: Location,
}

/// An online softmax at the top level of the body.
pub(super) struct Softmax {
    /// Its [`Kind::Shift`].
    pub shift: Node,
    /// What that is the maximum of.
    pub scores: Node,
    /// The dim of its loop.
    pub dim: Dim,
    /// Its place in [`Flat::shifts`].
    pub independent: usize,
}

pub(super) struct Unknown {
    pub why: Error,
    /// What it is computed from.
    pub sources: Vec<Node>,
    /// The arguments that it reads itself.
    pub params: Vec<Param>,
}

pub(super) struct Flattener<'k> {
    pub kernel: &'k ir::Kernel,
    pub flat: Flat,
    pub nodes: HashMap<Value, Node>,
    /// The enclosing loops, outermost first.
    pub loops: Vec<OpenLoop>,
    /// The conditions of the enclosing `if`s.
    conditions: Vec<Node>,
    /// The dims that something has needed the whole of, so that it is too late to limit them.
    pub spanned: Vec<Dim>,
}

#[derive(Clone, Copy)]
pub(super) struct OpenLoop {
    pub dim: Dim,
    /// Whether each step has one index of the dim, whatever the constraints say.
    pub is_stepwise: bool,
}

pub(super) fn flatten(kernel: &ir::Kernel) -> Result<Flat> {
    let flat = Flat {
        graph: Graph::new(kernel.signature.clone(), kernel.location),
        writes: vec![],
        unknown_writes: vec![],
        outermost: vec![],
        unknowns: HashMap::new(),
        shifts: shifts::independent(kernel),
        softmaxes: vec![],
        visible: BTreeSet::new(),
        looped: vec![],
    };
    let mut flattener =
        Flattener { kernel, flat, nodes: HashMap::new(), loops: vec![], conditions: vec![], spanned: vec![] };
    for op in &kernel.marks.as_ref().map_or(&kernel.body, |marks| &marks.body).ops {
        flattener.statement(op)?;
        flattener.flat.outermost.extend(op.results.iter().map(|result| (*result, flattener.nodes[result])));
    }
    Ok(flattener.flat)
}

impl Flattener<'_> {
    pub fn block(&mut self, block: &Block) -> Result<Vec<Node>> {
        block.ops.iter().try_for_each(|op| self.statement(op))?;
        Ok(block.yields.iter().map(|value| self.nodes[value]).collect())
    }

    pub fn is_outermost(&self) -> bool {
        self.loops.is_empty() && self.conditions.is_empty()
    }

    fn statement(&mut self, op: &Op) -> Result<()> {
        self.flat.graph.location = op.location;
        let results = match &op.kind {
            OpKind::Loop(l) => self.loop_results(op, l),
            OpKind::If { condition, then, otherwise } => self.branch(self.nodes[condition], then, otherwise),
            OpKind::Write { access, value, mode, .. } => Ok(self.write(op, access, *value, *mode)),
            OpKind::Limit { dim, len } => self.limit(*dim, Cause::Length(self.nodes[len])),
            &OpKind::Segment { outer, inner, total, offsets } => {
                self.limit(inner, Cause::Segment { outer, total, offsets })
            }
            OpKind::Print { .. } => Ok(vec![]),
            _ => Ok(vec![self.value(op).unwrap_or_else(|why| self.unknown(op, op.results[0], why))]),
        };
        for (result, node) in op.results.iter().zip(results.map_err(|error| error.at(op.location))?) {
            let node = self.flat.graph.broadcast(node, &self.kernel.ty(*result).dims);
            self.nodes.insert(*result, node);
        }
        Ok(())
    }

    /// The node of an operation's one result, or why there is none.
    fn value(&mut self, op: &Op) -> Result<Node> {
        let (kernel, result) = (self.kernel, op.results[0]);
        let operands: Vec<_> = op.kind.operands().iter().map(|operand| self.nodes[operand]).collect();
        let (dtype, graph) = (kernel.ty(result).dtype, &mut self.flat.graph);
        Ok(match op.kind {
            OpKind::Const(literal) => graph.constant(literal),
            OpKind::Scalar(param) => graph.node(Kind::Scalar(param), vec![], dtype),
            OpKind::Index(dim) => graph.index(dim),
            OpKind::Len(dim) => graph.len(dim),
            OpKind::TileStart(dim) | OpKind::TileLen(dim) | OpKind::TileSize(dim) => self.of_tile(&op.kind, dim)?,
            OpKind::Map(MapOp::Select, ref values) if kernel.is_mark(values[0]) => {
                let pair = [operands[1], operands[2]];
                graph.node(Kind::Marked(pair), graph.dims_of(pair), dtype)
            }
            OpKind::Map(function, _) => graph.map(function, dtype, &operands),
            OpKind::Broadcast(_) | OpKind::Uniform(_) => operands[0],
            OpKind::Reduce { op, dim, .. } => self.reduce(op, operands[0], dim, result),
            OpKind::Cumsum { dim, .. } => match self.open_loop(dim) {
                None => self.spanning(&[dim]).cumsum(operands[0], dim),
                Some(open) if open.is_stepwise => operands[0],
                Some(_) => return Err(self.depends_on_tiles(dim)),
            },
            OpKind::Mma { a, b, acc, options } => {
                let [a, b, acc] = [a, b, acc].map(|value| &kernel.ty(value).dims);
                let contracted = Product::new(a, b, acc).contracted;
                let (looped, whole): (Vec<_>, Vec<_>) = contracted.iter().partition(|d| self.open_loop(**d).is_some());
                let product = self.spanning(&whole).product([operands[0], operands[1]], &whole, dtype, options);
                let product = looped.iter().fold(product, |product, dim| self.step(ReduceOp::Sum, product, *dim));
                self.flat.graph.apply(MapOp::Add, &[operands[2], product])
            }
            OpKind::Gather { ref indices, .. } => {
                let dims: Vec<_> = indices.iter().map(|(dim, _)| *dim).collect();
                self.spanning(&dims).gather(operands[0], dims.into_iter().zip(operands[1..].to_vec()).collect())
            }
            OpKind::Read { ref access, .. } if kernel.param(access.param).output => {
                return Err(self.in_place(access.param));
            }
            OpKind::Read { ref access, fill } => {
                let (dims, place) = (graph.dims_of(operands), self.place(access));
                self.flat.graph.node(Kind::Read(place, fill), dims, dtype)
            }
            _ => unreachable!("`statement` takes the operations that have an effect or a block"),
        })
    }

    /// The graph, for an operation that needs the whole of `dims`.
    fn spanning(&mut self, dims: &[Dim]) -> &mut Graph {
        self.spanned.extend(dims);
        &mut self.flat.graph
    }

    fn open_loop(&self, dim: Dim) -> Option<OpenLoop> {
        self.loops.iter().copied().find(|open| open.dim == dim)
    }

    fn reduce(&mut self, op: ReduceOp, input: Node, dim: Dim, result: Value) -> Node {
        if self.open_loop(dim).is_some() {
            return self.step(op, input, dim);
        }
        let node = self.spanning(&[dim]).reduce(op, input, &[dim]);
        let is_independent = self.flat.shifts.iter().any(|shift| shift.maximum == result);
        if is_independent { self.without_gradient(node) } else { node }
    }

    pub fn without_gradient(&mut self, node: Node) -> Node {
        let graph = &mut self.flat.graph;
        let zero = graph.number(graph.dtype(node), 0.0);
        graph.node(Kind::Marked([node, zero]), graph.dims(node).to_vec(), graph.dtype(node))
    }

    /// The reduction of `input` along the tile of an open loop.
    fn step(&mut self, op: ReduceOp, input: Node, dim: Dim) -> Node {
        let (is_stepwise, graph) = (self.open_loop(dim).is_some_and(|open| open.is_stepwise), &mut self.flat.graph);
        if is_stepwise {
            return input;
        }
        graph.node(Kind::Step(op, input, dim), graph.dims(input).to_vec(), graph.dtype(input))
    }

    fn of_tile(&mut self, kind: &OpKind, dim: Dim) -> Result<Node> {
        let is_single = self.kernel.grid.contains(&dim) || self.open_loop(dim).is_some_and(|open| open.is_stepwise);
        match kind {
            OpKind::TileStart(_) if is_single => Ok(self.flat.graph.index(dim)),
            _ if is_single => Ok(self.flat.graph.number(DType::I32, 1.0)),
            _ => Err(self.depends_on_tiles(dim)),
        }
    }

    pub fn depends_on_tiles(&self, dim: Dim) -> Error {
        depends_on_tiles(self.kernel.dim_name(dim))
    }

    fn in_place(&self, param: Param) -> Error {
        Error::new(format!("`{}` is updated in place, which has no gradient", self.kernel.param(param).name))
            .help("read the old values from an input, and write the new ones to another tensor")
    }

    /// A node that stands for `value`, which `op` defines, and which has no formula.
    pub fn unknown(&mut self, op: &Op, value: Value, why: Error) -> Node {
        let graph = &self.flat.graph;
        let outer = op.uses().into_iter().filter_map(|used| Some((used, *self.nodes.get(&used)?)));
        let mut varies: Vec<_> =
            outer.flat_map(|(used, node)| without(graph.dims(node), &self.kernel.ty(used).dims)).collect();
        varies.extend(graph.limits.iter().flat_map(|limit| &limit.varies));
        let mut looped = Vec::new();
        op.walk(&mut |inner| match &inner.kind {
            OpKind::Uniform(x) => varies.extend(&self.kernel.ty(*x).dims),
            OpKind::TileStart(dim) | OpKind::TileLen(dim) => varies.push(*dim),
            OpKind::Loop(l) => looped.extend(l.range.dim()),
            _ => {}
        });
        self.unknown_along(op, value, without(&varies, &looped), why)
    }

    /// As [`unknown`](Self::unknown), for a value that varies along `more` dims than its type has.
    pub fn unknown_along(&mut self, op: &Op, value: Value, more: Vec<Dim>, why: Error) -> Node {
        let sources = op.uses().iter().filter_map(|used| self.nodes.get(used)).copied().collect();
        let mut params = Vec::new();
        op.walk(&mut |inner| match &inner.kind {
            OpKind::Scalar(param) | OpKind::Read { access: Access { param, .. }, .. } => params.push(*param),
            OpKind::Write { access, .. } if inner.fetches() => params.push(access.param),
            _ => {}
        });
        let ty = self.kernel.ty(value);
        let node = self.flat.graph.node(Kind::Forward(value), union(more, ty.dims.clone()), ty.dtype);
        self.flat.unknowns.insert(node, Unknown { why: why.at(op.location), sources, params });
        node
    }

    fn place(&self, access: &Access) -> Place {
        let indices = access.indices.iter().map(|index| self.nodes[index]).collect();
        Place { param: access.param, indices, mask: access.mask.map(|mask| self.nodes[&mask]) }
    }

    fn write(&mut self, op: &Op, access: &Access, value: Value, mode: WriteMode) -> Vec<Node> {
        let mut place = self.place(access);
        place.mask = self.flat.graph.all(place.mask.into_iter().chain(self.conditions.iter().copied()));
        match self.written(op, &place, self.nodes[&value], mode) {
            Ok(value) => self.flat.writes.push(Write { place, value, mode, location: op.location }),
            Err(why) => self.flat.unknown_writes.push((access.param, why.at(op.location))),
        }
        let why = self.in_place(access.param);
        op.results.iter().map(|old| self.unknown(op, *old, why.clone())).collect()
    }

    /// What all the steps and workgroups together write, with every dim along which they do.
    fn written(&mut self, op: &Op, place: &Place, mut value: Node, mode: WriteMode) -> Result<Node> {
        let tiles = self.flat.graph.dims_of(place.operands());
        let mut own =
            union(self.kernel.grid.clone(), op.kind.operands().iter().flat_map(|x| self.kernel.ty(*x).dims.clone()));
        let mut repeats = self.kernel.grid.clone();
        self.spanned.extend(&own);
        for open in self.loops.clone().into_iter().rev() {
            if open.is_stepwise {
                own.push(open.dim);
                repeats.push(open.dim);
            } else if mode == WriteMode::Add && !own.contains(&open.dim) {
                value = total(&mut self.flat.graph, open, value).ok_or_else(|| self.depends_on_tiles(open.dim))?;
            }
        }
        let graph = &mut self.flat.graph;
        value = graph.broadcast(value, &tiles);
        if let Some(&dim) = without(graph.dims(value), &own).first() {
            return Err(depends_on_tiles(graph.dim_name(dim)));
        }
        Ok(if mode == WriteMode::Add { graph.broadcast(value, &repeats) } else { value })
    }

    fn branch(&mut self, condition: Node, then: &Block, otherwise: &Block) -> Result<Vec<Node>> {
        let (location, opposite) = (self.flat.graph.location, self.flat.graph.apply(MapOp::Not, &[condition]));
        let mut yields = Vec::new();
        for (holds, block) in [(condition, then), (opposite, otherwise)] {
            self.conditions.push(holds);
            yields.push(self.block(block)?);
            self.conditions.pop();
        }
        self.flat.graph.location = location;
        let pairs = yields[0].iter().zip(&yields[1]);
        Ok(pairs.map(|(yes, no)| self.flat.graph.apply(MapOp::Select, &[condition, *yes, *no])).collect())
    }

    /// Gives the start of the piece, for a segment.
    fn limit(&mut self, dim: Dim, cause: Cause) -> Result<Vec<Node>> {
        if !self.is_outermost() || self.spanned.contains(&dim) {
            let name = self.kernel.dim_name(dim);
            return Err(Error::new(format!(
                "a gradient needs `{name}` to have one length for all of the kernel's work"
            ))
            .help(format!("put this outside every loop and `if`, before any reduction or write along `{name}`")));
        }
        let graph = &mut self.flat.graph;
        let (varies, start) = match cause {
            Cause::Length(len) => (graph.dims(len).to_vec(), None),
            Cause::Segment { outer, .. } => {
                (vec![outer], Some(graph.node(Kind::SegmentStart(graph.limits.len()), vec![outer], DType::I32)))
            }
        };
        graph.limits.push(Limit { dim, cause, varies, location: graph.location });
        Ok(start.into_iter().collect())
    }
}

pub(super) fn depends_on_tiles(dim: &str) -> Error {
    Error::new(format!("this depends on how `{dim}` is cut into tiles, and a gradient has tiles of its own"))
        .help(format!("use `index({dim})`, or give the blocks a dim of their own with `split`"))
}
