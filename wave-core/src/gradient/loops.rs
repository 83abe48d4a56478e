//! Turns a loop into sums and maxima over its whole dim, so that its gradient needs no record of the steps.
//!
//! ```text
//! for _ in reduction(N) {                        top = max(scores, N)
//!     new = max_from(top, scores, N);            acc = sum(exp(scores − top) × v, N)
//!     acc = acc × exp(top − new) + mma(exp(scores − new), v);
//!     top = new;
//! }
//! ```
//!
//! A carried maximum is held at its final value. The rescaling is then 1, and what is left only adds.

use super::flatten::{Flattener, OpenLoop, Softmax};
use super::graph::{Graph, Kind, Node};
use super::totals::{Addends, total};
use crate::ir::{Dim, Expr, Loop, MapOp, Op, OpKind, Range, ReduceOp};
use crate::{DType, Error, Result, limits};
use std::collections::HashMap;

/// One value that a loop carries.
#[derive(Clone, Copy)]
struct Slot {
    init: Node,
    /// What stands for it at the start of a step.
    carried: Node,
    yielded: Node,
}

impl Flattener<'_> {
    pub(super) fn loop_results(&mut self, op: &Op, l: &Loop) -> Result<Vec<Node>> {
        self.spanned.extend(l.range.dim());
        let (open, counter) = match self.steps(op, l) {
            Ok(steps) => steps,
            Err(why) => return self.unknown_loop(op, why),
        };
        let mut results: Vec<_> = op.results.iter().map(|result| self.unknown(op, *result, no_rule())).collect();
        let carried: Vec<_> =
            l.body.args[1..].iter().map(|arg| self.unknown_along(op, *arg, vec![], no_rule())).collect();
        self.nodes.extend(l.body.args.iter().copied().zip([counter].into_iter().chain(carried.clone())));
        self.loops.push(open);
        let yields = self.block(&l.body)?;
        self.loops.pop();

        let slot = |i: usize| Slot { init: self.nodes[&l.inits[i]], carried: carried[i], yielded: yields[i] };
        let slots: Vec<_> = (0..yields.len()).map(slot).collect();
        let (mut finals, mut sums) = (HashMap::new(), Vec::new());
        for (i, slot) in slots.iter().enumerate() {
            self.flat.graph.location = op.location;
            let Some((extreme, running, scores)) = self.extreme(open, *slot, &carried) else {
                sums.push(i);
                continue;
            };
            let independent = self.flat.shifts.iter().position(|shift| shift.maximum == op.results[i]);
            results[i] = match independent {
                Some(independent) if self.is_outermost() => {
                    let (graph, ty) = (&mut self.flat.graph, self.kernel.ty(op.results[i]));
                    let shift = graph.node(Kind::Shift(op.results[i]), graph.dims(extreme).to_vec(), ty.dtype);
                    self.flat.softmaxes.push(Softmax { shift, scores, dim: open.dim, independent });
                    shift
                }
                Some(_) => self.without_gradient(extreme),
                None => extreme,
            };
            finals.extend([slot.carried, running].map(|node| (node, results[i])));
        }
        for i in sums {
            results[i] = sum(&mut self.flat.graph, open, slots[i], &finals).unwrap_or(results[i]);
        }
        Ok(results)
    }

    /// The dim that the loop steps along, and its counter.
    fn steps(&mut self, op: &Op, l: &Loop) -> Result<(OpenLoop, Node)> {
        match l.range {
            Range::Tiles { dim, visible } => {
                let flat = &mut self.flat;
                flat.visible.extend(visible.iter().flat_map(|mask| flat.graph.conjuncts(self.nodes[mask])));
                flat.looped.push(dim);
                let is_stepwise = self.has_tiles_of_one(dim);
                let counter = match is_stepwise {
                    true => self.flat.graph.index(dim),
                    false => self.unknown(op, l.body.args[0], self.depends_on_tiles(dim)),
                };
                Ok((OpenLoop { dim, is_stepwise }, counter))
            }
            Range::Counted { start, end, step } => self.counted(self.nodes[&start], self.nodes[&end], step),
            Range::Tile { dim, .. } => Err(self.depends_on_tiles(dim)),
            Range::While => Err(Error::new("a `while` has no gradient, nor has a `scan`, which is made of one")
                .help("use a loop that only adds, or `cumsum`, or give the result a gradient with `with_gradient`")),
        }
    }

    fn has_tiles_of_one(&self, dim: Dim) -> bool {
        let takes_a_scalar =
            |kind: &OpKind| matches!(kind, OpKind::Uniform(x) if self.kernel.ty(*x).dims.contains(&dim));
        self.kernel.body.ops.iter().any(|op| op.contains(takes_a_scalar))
    }

    /// Gives the steps of a `range` a dim of their own.
    fn counted(&mut self, start: Node, end: Node, step: u32) -> Result<(OpenLoop, Node)> {
        let graph = &mut self.flat.graph;
        let (Some(first), Some(last)) = (host_expr(graph, start), host_expr(graph, end)) else {
            return Err(Error::new("a gradient needs the bounds of this `range` to be known at the launch")
                .help("loop over a dim, and shorten it with `limit` or with `visible` and a mask"));
        };
        let distance = last.with(MapOp::Sub, first).with(MapOp::Max, Expr::int(0));
        let count = distance.with(MapOp::Add, Expr::int(i64::from(step) - 1)).with(MapOp::Div, Expr::int(step.into()));
        let dim = Dim(graph.signature.dims.len() as u32);
        graph.signature.dims.push(format!("step#{}", dim.0));
        graph.signature.equations.push((dim, count));
        let (number, step) = (graph.index(dim), graph.number(DType::I32, step.into()));
        let distance = graph.apply(MapOp::Mul, &[number, step]);
        Ok((OpenLoop { dim, is_stepwise: true }, graph.apply(MapOp::Add, &[distance, start])))
    }

    /// The results of a loop that has no formula. What it writes has none either.
    fn unknown_loop(&mut self, op: &Op, why: Error) -> Result<Vec<Node>> {
        op.walk(&mut |inner| {
            if let OpKind::Write { access, .. } = &inner.kind {
                self.flat.unknown_writes.push((access.param, why.clone().at(op.location)));
            }
        });
        Ok(op.results.iter().map(|result| self.unknown(op, *result, why.clone())).collect())
    }

    /// If the slot keeps a maximum or a minimum, gives its final value, its value after a step, and what it is taken of.
    fn extreme(&mut self, open: OpenLoop, slot: Slot, carried: &[Node]) -> Option<(Node, Node, Node)> {
        let graph = &mut self.flat.graph;
        let running = graph.peeled(slot.yielded);
        let (unmarked, is_constant) = match *graph.kind(running) {
            Kind::Marked([value, surrogate]) if graph.literal(surrogate).is_some() => (value, true),
            _ => (running, false),
        };
        let (op, operands) = graph.as_map(unmarked)?;
        let reduction = [ReduceOp::Max, ReduceOp::Min].into_iter().find(|it| MapOp::from(*it) == op)?;
        let of_step = operands[1 - operands.iter().position(|operand| *operand == slot.carried)?];
        let scores = match *graph.kind(of_step) {
            Kind::Step(of, scores, dim) if (of, dim) == (reduction, open.dim) => scores,
            _ => of_step,
        };
        let is_of_a_step =
            |node| carried.contains(&node) || matches!(graph.kind(node), Kind::Step(.., dim) if *dim == open.dim);
        if !graph.downstream([scores], is_of_a_step).is_empty() {
            return None;
        }
        let of_all = graph.reduce(reduction, scores, &[open.dim]);
        let extreme = graph.apply(op, &[slot.init, of_all]);
        Some((if is_constant { self.without_gradient(extreme) } else { extreme }, running, scores))
    }
}

/// The result of a slot that is only added to, once each carried extreme has its value in `finals`.
fn sum(graph: &mut Graph, open: OpenLoop, slot: Slot, finals: &HashMap<Node, Node>) -> Option<Node> {
    let uses_an_extreme = !graph.downstream([slot.yielded], |node| finals.contains_key(&node)).is_empty();
    let mut addends = Addends::new(graph, slot.carried, slot.yielded, finals);
    let addend = addends.of(graph, slot.yielded)?;
    // A sum of terms that see the running extreme is one of terms that see the final one only if it is rescaled.
    if uses_an_extreme && !(addends.is_rescaled() && graph.is(slot.init, 0.0)) {
        return None;
    }
    let total = total(graph, open, addend)?;
    Some(graph.apply(MapOp::Add, &[slot.init, total]))
}

fn no_rule() -> Error {
    Error::new("this loop carries a state that has no rule for its gradient")
        .label("only sums, maxima, minima and online softmaxes have one")
        .help(
            "write it with sums or `cumsum`, or pair the kernel with a backward kernel by `AnyGradient::from_kernels`",
        )
}

/// A scalar as the launcher computes it, if it can.
fn host_expr(graph: &Graph, node: Node) -> Option<Expr> {
    let nodes = graph.reach([node], |_| false);
    let mut exprs = HashMap::<Node, (Expr, usize)>::new();
    for node in nodes {
        let terms = 1 + graph.kind(node).operands().iter().map(|operand| exprs[operand].1).sum::<usize>();
        let expr = match graph.kind(node) {
            _ if graph.dtype(node) != DType::I32 || terms > limits::HOST_TERMS => return None,
            Kind::Const(literal) => Expr::int(literal.to_i64()),
            Kind::Scalar(param) => Expr::Scalar(*param),
            Kind::Len(dim, 0) => Expr::Len(*dim),
            Kind::Map(op, operands) if *op != MapOp::MulHigh => {
                Expr::Map(*op, DType::I64, operands.iter().map(|operand| exprs[operand].0.clone()).collect())
            }
            _ => return None,
        };
        exprs.insert(node, (expr, terms));
    }
    exprs.remove(&node).map(|(expr, _)| expr)
}
