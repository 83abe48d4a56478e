//! Reverse mode: walks the graph from its writes to its reads, and hands each node's gradient on to its operands.
//!
//! ```text
//! p = product(a, b) over K        grad_a = product(grad_p, b) over N
//! y = p + bias                    grad_b = product(grad_p, a) over M
//!                                 grad_bias = sum(grad_y) over M
//! ```

use super::algebra::wide;
use super::flatten::{Flat, Write, depends_on_tiles};
use super::graph::{Graph, Kind, Node, Place, is_within, union, without};
use super::places::Places;
use super::rules;
use super::terms::Term;
use crate::ir::{Dim, MapOp, MmaOptions, Param, ReduceOp, WriteMode};
use crate::{DType, Error, Location, Result};
use std::collections::{BTreeMap, BTreeSet};

/// A share of an input's gradient: that of the elements which one read took.
pub(super) struct Share {
    /// It has no mask, and a scalar has no indices.
    pub place: Place,
    pub term: Term,
    /// The dims of the read.
    pub dims: Vec<Dim>,
    pub location: Location,
}

/// The nodes that change with any of `inputs`, other than through a comparison or an index.
pub(super) fn active(flat: &Flat, inputs: &[Param]) -> BTreeSet<Node> {
    let (graph, mut active) = (&flat.graph, BTreeSet::new());
    let sources = flat.unknowns.values().flat_map(|unknown| unknown.sources.iter().copied());
    for node in graph.reach(flat.writes.iter().map(|write| write.value).chain(sources), |_| false) {
        let is_active = match graph.kind(node) {
            _ if graph.dtype(node) == DType::Bool => false,
            Kind::Scalar(param) | Kind::Read(Place { param, .. }, _) => inputs.contains(param),
            Kind::Gather(source, _) | Kind::Marked([_, source]) => active.contains(source),
            Kind::Forward(_) => {
                let unknown = &flat.unknowns[&node];
                let is_changing = |param: &Param| inputs.contains(param) || graph.param(*param).output;
                let has_source = unknown.sources.iter().any(|source| active.contains(source));
                graph.dtype(node).is_float() && (has_source || unknown.params.iter().any(is_changing))
            }
            kind => kind.operands().iter().any(|operand| active.contains(operand)),
        };
        active.extend(is_active.then_some(node));
    }
    active
}

/// The shares of the inputs' gradients. `gradients` pairs each output with the tensor that holds its gradient.
pub(super) fn shares(flat: &mut Flat, active: &BTreeSet<Node>, gradients: &[(Param, Param)]) -> Result<Vec<Share>> {
    let mut reverse = Reverse { active, terms: BTreeMap::new(), shares: vec![] };
    for &(output, gradient) in gradients {
        check_writes(flat, output)?;
        for write in flat.writes.iter().filter(|write| write.place.param == output) {
            reverse.seed(&mut flat.graph, write, gradient);
        }
    }
    while let Some((node, terms)) = reverse.terms.pop_last() {
        flat.graph.location = flat.graph.location_of(node);
        if let Some(unknown) = flat.unknowns.get(&node) {
            return Err(unknown.why.clone());
        }
        for term in terms {
            reverse.hand_on(&mut flat.graph, node, term).map_err(|error| error.at(flat.graph.location_of(node)))?;
        }
    }
    Ok(reverse.shares)
}

/// Checks that what each write to `output` leaves is still there at the end.
fn check_writes(flat: &Flat, output: Param) -> Result<()> {
    if let Some((_, why)) = flat.unknown_writes.iter().find(|(param, _)| *param == output) {
        return Err(why.clone());
    }
    let (graph, name) = (&flat.graph, &flat.graph.param(output).name);
    let writes: Vec<_> = flat.writes.iter().filter(|write| write.place.param == output).collect();
    for (i, write) in writes.iter().enumerate().filter(|(_, write)| write.mode != WriteMode::Add) {
        let refuse = |error: Error| Err(error.at(write.location));
        if write.mode != WriteMode::Store {
            let error = Error::new(format!("`{}` has no gradient", write.mode.name()));
            return refuse(error.help(format!("use `write` or `atomic_add`, or leave `{name}` out with `of`")));
        }
        let indexed = graph.dims_of(write.place.operands());
        if let Some(&dim) = without(graph.dims(graph.peeled(write.value)), &indexed).first() {
            let dim = graph.dim_name(dim);
            let error = Error::new(format!("each `{dim}` writes the same elements of `{name}`, so any may be left"));
            return refuse(error.help(format!("reduce over `{dim}` first, or use `atomic_add`")));
        }
        let overlaps = |earlier: &&&Write| {
            !Places::new(graph).are_apart(&earlier.place, &write.place) && !are_exclusive(graph, earlier, write)
        };
        if let Some(earlier) = writes[..i].iter().find(overlaps) {
            let error =
                Error::new(format!("this may overwrite elements of `{name}`, and a gradient cannot tell which"));
            let error = error.label(format!("they are first written at {}", earlier.location));
            return refuse(error.help("choose between the values with `select`, and write once"));
        }
    }
    Ok(())
}

/// Whether two writes to the same elements have opposite masks, as the two branches of an `if` have.
fn are_exclusive(graph: &Graph, a: &Write, b: &Write) -> bool {
    let masks = |write: &Write| write.place.mask.map(|mask| graph.conjuncts(mask)).unwrap_or_default();
    let denies = |x: &Write, y: &Write| {
        masks(x).iter().any(|mask| matches!(graph.as_map(*mask), Some((MapOp::Not, of)) if masks(y).contains(&of[0])))
    };
    a.place.indices == b.place.indices && (denies(a, b) || denies(b, a))
}

struct Reverse<'a> {
    active: &'a BTreeSet<Node>,
    /// The gradient of each node that has not been handed on yet, with one term for each `pending`.
    terms: BTreeMap<Node, Vec<Term>>,
    shares: Vec<Share>,
}

impl Reverse<'_> {
    fn seed(&mut self, graph: &mut Graph, write: &Write, gradient: Param) {
        graph.location = write.location;
        let mut masks = write.place.mask.map(|mask| graph.conjuncts(mask)).unwrap_or_default();
        let axes = graph.param(gradient).axes.clone().unwrap_or_default();
        let in_range = Places::new(graph).in_range(&write.place);
        for ((index, dim), _) in write.place.indices.iter().zip(axes).zip(in_range).filter(|(_, is_sure)| !is_sure) {
            let len = graph.full_len(dim);
            masks.extend(graph.in_range(*index, len));
        }
        let value = graph.read(Place { param: gradient, indices: write.place.indices.clone(), mask: None });
        let term = Term::new(graph, value, masks);
        // A store that is repeated along a dim leaves one copy.
        let repeats = graph.dims(write.value).to_vec();
        let space = if write.mode == WriteMode::Add { repeats } else { graph.dims_of(write.place.operands()) };
        self.give(graph, graph.peeled(write.value), term, &space);
    }

    /// Gives `node` a term that has the dims `space`.
    fn give(&mut self, graph: &mut Graph, node: Node, term: Term, space: &[Dim]) {
        if !self.active.contains(&node) {
            return;
        }
        let kept = graph.dims(node).to_vec();
        let term = term.summed_to(graph, &kept, space);
        let terms = self.terms.entry(node).or_default();
        let term = match terms.iter().position(|other| other.pending == term.pending) {
            Some(i) => terms.remove(i).plus(graph, term),
            None => term,
        };
        terms.push(term);
    }

    fn hand_on(&mut self, graph: &mut Graph, node: Node, term: Term) -> Result<()> {
        let (space, dims, location) = (graph.space(node), graph.dims(node).to_vec(), graph.location);
        match graph.kind(node).clone() {
            Kind::Scalar(param) => {
                self.shares.push(Share { place: Place { param, indices: vec![], mask: None }, term, dims, location });
            }
            Kind::Read(mut place, _) => {
                let term = place.mask.take().into_iter().fold(term, |term, mask| term.only_where(graph, mask));
                self.shares.push(Share { place, term, dims, location });
            }
            Kind::Map(_, operands) => {
                for which in (0..operands.len()).filter(|which| self.active.contains(&operands[*which])) {
                    let share = rules::share(graph, node, which, term.clone());
                    let (operand, term) = share.ok_or_else(|| self.no_derivative(graph, node))?;
                    self.give(graph, operand, term, &space);
                }
            }
            Kind::Broadcast(x) | Kind::Marked([_, x]) | Kind::Reduce(ReduceOp::Sum, x) => {
                self.give(graph, x, term, &space)
            }
            Kind::Reduce(op, x) => {
                let term = of_extreme(graph, op, x, &graph.summed(node), term);
                self.give(graph, x, term, &space);
            }
            Kind::Cumsum(x, dim) => {
                let term = term.apply_masks(graph, |_, _| true);
                let reversed = reversed(graph, term.value, dim);
                let sums = graph.cumsum(reversed, dim);
                let value = self::reversed(graph, sums, dim);
                let pending = union(term.pending, without(&graph.lengths_vary(&[dim]), &dims));
                self.give(graph, x, Term { value, pending, ..term }, &space);
            }
            Kind::Product(inputs, options) => {
                for (own, other) in [(inputs[0], inputs[1]), (inputs[1], inputs[0])] {
                    if self.active.contains(&own) {
                        let term = of_product(graph, [own, other], &space, options, term.clone());
                        self.give(graph, own, term, &[]);
                    }
                }
            }
            Kind::Gather(x, indices) => {
                let term = of_gather(graph, x, indices, &dims, term);
                self.give(graph, x, term, &[]);
            }
            Kind::Step(.., dim) => return Err(depends_on_tiles(graph.dim_name(dim))),
            _ => unreachable!("no other node of a forward kernel changes with an input"),
        }
        Ok(())
    }

    /// The error for a node whose value changes only in jumps. It points at the line where that began.
    fn no_derivative(&self, graph: &Graph, node: Node) -> Error {
        let is_float = |it: Node| graph.dtype(it).is_float();
        let integers = graph.reach([node], |it| it != node && (is_float(it) || !self.active.contains(&it)));
        let leaves_floats = |it: &Node| {
            !is_float(*it) && graph.kind(*it).operands().iter().any(|x| is_float(*x) && self.active.contains(x))
        };
        let culprit = integers.into_iter().find(leaves_floats).unwrap_or(node);
        let what = match graph.as_map(culprit) {
            Some((MapOp::Cast, _)) => format!("a cast to `{}`", graph.dtype(culprit)),
            Some((op, _)) => format!("`{}`", op.name()),
            None => "this".into(),
        };
        Error::new(format!("the gradient would pass through {what}, which has none"))
            .at(graph.location_of(culprit))
            .help("`with_gradient(result, x)` passes it straight through to `x`, and `stop_gradient(result)` ends it")
    }
}

/// The elements that equal the maximum or minimum share its gradient evenly.
fn of_extreme(graph: &mut Graph, op: ReduceOp, input: Node, over: &[Dim], term: Term) -> Term {
    // Computed twice, an element might differ from itself in its last bit, and nothing would equal the maximum.
    let is_read = matches!(graph.kind(graph.uncast(input)), Kind::Read(..));
    let input = if is_read { input } else { graph.held(input) };
    let extreme = graph.reduce(op, input, over);
    let is_extreme = graph.compare(MapOp::Eq, input, extreme);
    let ones = graph.cast(is_extreme, term.dtype(graph));
    let count = graph.reduce(ReduceOp::Sum, ones, over);
    term.over(graph, count).only_where(graph, is_extreme)
}

fn reversed(graph: &mut Graph, node: Node, dim: Dim) -> Node {
    let (len, index, one) = (graph.len(dim), graph.index(dim), graph.number(DType::I32, 1.0));
    let last = graph.apply(MapOp::Sub, &[len, one]);
    let opposite = graph.apply(MapOp::Sub, &[last, index]);
    graph.gather(node, vec![(dim, opposite)])
}

/// The gradient of the input `own` of a product. It is rounded to the type of the inputs, as the forward pass's were.
fn of_product(graph: &mut Graph, [own, other]: [Node; 2], space: &[Dim], options: MmaOptions, term: Term) -> Term {
    let dtype = wide(graph.dtype(own));
    // With all its masks applied, the two inputs' products share one operand.
    let masks = term.masks.clone();
    let term = term.apply_masks(graph, |_, _| true);
    let (term, over) = term.before_sum(graph, &without(space, graph.dims(own)));
    let is_kept = |mask: &Node| graph.dims(*mask).iter().all(|dim| !over.contains(dim));
    let term = Term { masks: masks.into_iter().filter(is_kept).collect(), ..term };
    if over.is_empty() {
        return term.cast(graph, dtype).times(graph, other);
    }
    let narrow = match [own, other].map(|input| graph.dtype(input)) {
        [a, b] if a.is_fp8() && b.is_fp8() => DType::BF16,
        [a, b] if a == b || b.is_fp8() => a,
        [a, b] if a.is_fp8() => b,
        [a, b] => wide(if a.bytes() > b.bytes() { a } else { b }),
    };
    let inputs = [term.value, other].map(|input| graph.cast(input, narrow));
    let options = MmaOptions { instruction: None, ..options };
    let value = graph.product(inputs, &over, wide(narrow), options);
    Term { value: graph.cast(value, dtype), factor: graph.cast(term.factor, dtype), ..term }
}

fn of_gather(graph: &mut Graph, input: Node, indices: Vec<(Dim, Node)>, dims: &[Dim], mut term: Term) -> Term {
    let replaced: Vec<_> = indices.iter().map(|(dim, _)| *dim).collect();
    if is_within(dims, &without(graph.dims(input), &replaced)) {
        // Each element of the result comes from a row of its own.
        for (dim, index) in indices {
            let own = graph.index(dim);
            let is_picked = graph.compare(MapOp::Eq, own, index);
            term = term.only_where(graph, is_picked);
        }
        return term;
    }
    let mut term = term.apply_masks(graph, |_, _| true);
    let value = graph.broadcast(term.value, &union(term.pending.clone(), dims.to_vec()));
    term.pending = union(term.pending, without(&graph.lengths_vary(&replaced), graph.dims(input)));
    let kept = union(term.pending.clone(), graph.dims(input).to_vec());
    Term { value: graph.node(Kind::Scatter(value, indices), kept, graph.dtype(value)), ..term }
}
