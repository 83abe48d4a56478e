//! Decides how the backward kernel comes by each forward value that it needs: from an output, from a tensor that the
//! forward kernel saves, or by computing it again.
//!
//! No result of an online softmax depends on its shift, so the backward kernel may use another. It takes the one at
//! which the weights sum to 1, which is their log-sum-exp. The sum and the accumulator then need no saving, as they are 1
//! and the output.

use super::SAVED_PREFIX;
use super::emit::Emitter;
use super::flatten::{Flat, Softmax, depends_on_tiles};
use super::graph::{Graph, Kind, Node, Place, is_within};
use super::jobs::Job;
use super::layout::Layout;
use super::places::Places;
use crate::ir::{self, MapOp, Param, ReduceOp, Value, WriteMode};
use crate::{DType, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// How many operations a search for a sum of weights looks through.
const SEARCH_DEPTH: u32 = 8;

/// What the author says about named tiles.
#[derive(Default)]
pub(super) struct Choices {
    pub saved: Vec<Value>,
    pub recomputed: Vec<Value>,
}

/// Makes `jobs` computable in the backward kernel. Gives the forward kernel, and the tensors that it saves.
pub(super) fn supply(
    kernel: &ir::Kernel,
    flat: &mut Flat,
    choices: &Choices,
    jobs: &mut [Job],
) -> Result<(ir::Kernel, Vec<Param>)> {
    let roots: Vec<_> = jobs.iter().flat_map(Job::nodes).chain(flat.graph.limit_lengths()).collect();
    let candidates = candidates(kernel, flat, choices);
    let normalised: Vec<_> =
        flat.softmaxes.iter().filter_map(|it| Normalised::of(flat, it, &candidates, &roots)).collect();
    let values =
        roots.iter().copied().chain(candidates.iter().map(|it| it.1)).chain(flat.writes.iter().map(|it| it.value));
    let plain = plain_values(&mut flat.graph, values.collect(), &normalised);

    let mut saver = Saver { flat, normalised, writes: vec![] };
    let savable: BTreeMap<_, _> = candidates.iter().rev().map(|(value, node)| (plain[node], *value)).collect();
    let savable: BTreeMap<_, _> =
        savable.into_iter().filter(|(node, _)| saver.flat.graph.literal(*node).is_none()).collect();
    let may_round = !saver.normalised.iter().any(|it| it.sums_along_rows);
    let outputs = if may_round { in_outputs(saver.flat, &plain, &savable) } else { BTreeMap::new() };
    let is_supplied = |node| outputs.contains_key(&node) || savable.contains_key(&node);
    let mut supplied = HashMap::new();
    let mut differences = Vec::new();
    for node in saver.flat.graph.reach(roots.iter().map(|root| plain[root]), is_supplied) {
        let graph = &mut saver.flat.graph;
        graph.location = graph.location_of(node);
        let source = match (outputs.get(&node), savable.get(&node), graph.kind(node)) {
            (Some(place), ..) => {
                let read = graph.read(place.clone());
                graph.cast(read, graph.dtype(node))
            }
            (_, Some(value), _) => saver.save(node, *value, &mut differences),
            (.., Kind::Forward(_)) => return Err(saver.flat.unknowns[&node].why.clone()),
            (.., Kind::Step(.., dim)) => {
                return Err(depends_on_tiles(&graph.signature.dims[dim.index()]).at(graph.location));
            }
            _ => continue,
        };
        supplied.insert(node, source);
    }
    let Saver { flat, writes, .. } = saver;
    flat.graph.rewrite_with(roots.iter().map(|root| plain[root]), &mut supplied, |graph, kind| {
        let Kind::Map(MapOp::Sub, pair) = kind else { return None };
        let (_, parts) = differences.iter().find(|(sum, _)| *sum == graph.peeled(pair[1]))?;
        Some(parts.iter().fold(pair[0], |rest, part| graph.apply(MapOp::Sub, &[rest, *part])))
    });
    let forward = forward_kernel(kernel, flat, &writes)?;
    let needed = jobs.iter_mut().flat_map(Job::nodes_mut).chain(flat.graph.limit_lengths_mut());
    needed.for_each(|node| *node = supplied[&plain[node]]);
    Ok((forward, writes.iter().map(|(place, _)| place.param).collect()))
}

/// The values that are saved if they are needed.
///
/// A kernel with no product and no loop saves nothing, as its backward kernel reads the same rows anyway. Any other saves
/// its sums, unless one is larger than all its tensors, as attention's scores are.
fn candidates(kernel: &ir::Kernel, flat: &Flat, choices: &Choices) -> Vec<(Value, Node)> {
    let graph = &flat.graph;
    let all = graph.reach(flat.writes.iter().map(|write| write.value), |_| false);
    let has_product = all.iter().any(|node| graph.is_product(*node));
    let reads = all.iter().filter(|node| matches!(graph.kind(**node), Kind::Read(..)));
    let tensors: Vec<_> = reads.copied().chain(flat.writes.iter().map(|write| write.value)).collect();
    let mut costly = BTreeSet::new();
    for op in &kernel.body.ops {
        let is_costly = match op.kind {
            ir::OpKind::Loop(_) => true,
            ir::OpKind::Mma { .. } | ir::OpKind::Reduce { .. } => has_product,
            _ => false,
        };
        costly.extend(op.results.iter().copied().filter(|_| is_costly));
    }
    let is_chosen = |(value, node): &(Value, Node)| {
        let is_small = tensors.iter().any(|tensor| is_within(graph.dims(*node), graph.dims(*tensor)));
        let has_no_formula = matches!(graph.kind(graph.peeled(*node)), Kind::Forward(_) | Kind::Shift(_));
        // Several workgroups would write each element of a sum that is only repeated along some dim.
        let is_repeated = graph.dims(graph.peeled(*node)) != graph.dims(*node);
        let is_default = costly.contains(value) && is_small && !is_repeated && !choices.recomputed.contains(value);
        has_no_formula || is_default || choices.saved.contains(value)
    };
    flat.outermost.iter().copied().filter(is_chosen).map(|(value, node)| (value, graph.peeled(node))).collect()
}

/// For each of `roots` and what they are computed from, the same without marks, and with 1 for each sum that may be taken as that.
fn plain_values(graph: &mut Graph, roots: Vec<Node>, normalised: &[Normalised]) -> HashMap<Node, Node> {
    let mut plain = HashMap::new();
    for it in normalised.iter().filter(|it| it.is_one) {
        plain.insert(it.total.1, graph.number(graph.dtype(it.total.1), 1.0));
    }
    for node in graph.reach(roots.iter().copied(), |_| false) {
        if let Kind::Marked([value, _]) = *graph.kind(node) {
            graph.rewrite([value], &mut plain);
            plain.insert(node, plain[&value]);
        }
    }
    graph.rewrite(roots, &mut plain);
    plain
}

/// The costly nodes that an output holds, rounded to its type, with their places.
fn in_outputs(flat: &Flat, plain: &HashMap<Node, Node>, savable: &BTreeMap<Node, Value>) -> BTreeMap<Node, Place> {
    let (graph, mut found) = (&flat.graph, BTreeMap::new());
    for write in flat.writes.iter().filter(|write| write.mode == WriteMode::Store && write.place.mask.is_none()) {
        let (param, node, mut places) = (write.place.param, graph.uncast(plain[&write.value]), Places::new(graph));
        let is_alone = flat.writes.iter().filter(|other| other.place.param == param).count() == 1
            && flat.unknown_writes.iter().all(|(other, _)| *other != param);
        let is_complete = graph.dims(node) == graph.dims(write.value)
            && places.is_one_to_one(&write.place, graph.dims(node))
            && !places.in_range(&write.place).contains(&false);
        let is_precise = graph.dtype(write.value).is_float()
            && !graph.dtype(write.value).is_fp8()
            && !matches!(graph.kind(node), Kind::Shift(_));
        let is_costly = |it: &Node| savable.contains_key(it) && !matches!(graph.kind(*it), Kind::Forward(_));
        let has_plain_place = graph.reach(write.place.operands(), |_| false).iter().all(|it| !savable.contains_key(it));
        if is_alone
            && is_complete
            && is_precise
            && has_plain_place
            && graph.reach([node], |_| false).iter().any(is_costly)
        {
            found.insert(node, write.place.clone());
        }
    }
    found
}

/// An online softmax whose shift becomes its log-sum-exp.
struct Normalised {
    shift: Node,
    /// The sum of its weights.
    total: (Value, Node),
    /// The sum is 2 to the shift times this, times something that does not depend on the shift.
    power: f64,
    /// The savable values that change with the shift as the sum does. No other changes with it.
    scaled: Vec<Value>,
    /// Whether the sum may be taken as 1, though it is 0 in a row with no weights.
    is_one: bool,
    /// Whether the scores' gradients are summed along each row, as for a learned slope. The rounding of an output is the same
    /// for all of a row, so it would add up there.
    sums_along_rows: bool,
    /// Whether the log-sum-exp is saved with its rounding error.
    is_exact: bool,
}

impl Normalised {
    fn of(flat: &Flat, softmax: &Softmax, candidates: &[(Value, Node)], needed: &[Node]) -> Option<Self> {
        let (graph, independent) = (&flat.graph, &flat.shifts[softmax.independent]);
        let is_total = |(value, node): &&(Value, Node)| {
            independent.power(*value).is_some_and(|power| power < 0.0)
                && graph.ty(*node) == graph.ty(softmax.shift)
                && matches!(graph.dtype(*node), DType::F32 | DType::F64)
                && sums_weights(graph, softmax, *node, SEARCH_DEPTH)
        };
        let total = *flat.outermost.iter().rfind(is_total)?;
        let (power, mut scaled) = (independent.power(total.0)?, Vec::new());
        for (value, _) in candidates.iter().filter(|(_, node)| *node != softmax.shift) {
            match independent.power(*value)? / power {
                ratio if ratio.abs() < 1e-6 => {}
                ratio if (ratio - 1.0).abs() < 1e-6 => scaled.push(*value),
                _ => return None,
            }
        }
        let sums = candidates.iter().filter(|(value, _)| scaled.contains(value)).map(|(_, node)| *node);
        let sums: Vec<_> = sums.chain([total.1]).collect();
        let weighted = weighted(graph, softmax, needed, &sums);
        let unweighted = graph.reach(needed.iter().copied(), |node| weighted.contains(&node));
        let is_one = sums.iter().all(|sum| !unweighted.contains(sum));
        let is_plain_sum = |node: &Node| matches!(graph.kind(*node), Kind::Reduce(..));
        let sums_along_rows =
            weighted.iter().any(|node| is_plain_sum(node) && graph.summed(*node).contains(&softmax.dim));
        Some(Self {
            shift: softmax.shift,
            total,
            power,
            scaled,
            is_one,
            sums_along_rows,
            is_exact: needs_exactness(graph, softmax),
        })
    }
}

/// The nodes among `roots` and what they are computed from that are zero in a row with no weights. The loop's own sums
/// are left out, so that a search ends only at what multiplies by the weights again.
fn weighted(graph: &Graph, softmax: &Softmax, roots: &[Node], sums: &[Node]) -> BTreeSet<Node> {
    let (shifted, mut found) = (graph.downstream(roots.iter().copied(), |node| node == softmax.shift), BTreeSet::new());
    for node in shifted.into_iter().filter(|node| !sums.contains(node)) {
        let has = |operand: &Node| found.contains(operand);
        let is_weighted = match graph.kind(node) {
            Kind::Map(MapOp::Exp | MapOp::Exp2, exponent) => {
                graph.reach([exponent[0]], |_| false).contains(&graph.peeled(softmax.scores))
                    && graph.dims(node).contains(&softmax.dim)
            }
            Kind::Map(MapOp::Mul, pair) => pair.iter().any(has),
            Kind::Product(pair, _) => pair.iter().any(has),
            Kind::Map(MapOp::Add | MapOp::Sub, pair) => pair.iter().all(has),
            Kind::Map(MapOp::Select, operands) => has(&operands[1]) && graph.is(operands[2], 0.0),
            Kind::Map(MapOp::Cast | MapOp::Neg | MapOp::Div, operands) => has(&operands[0]),
            Kind::Broadcast(x) | Kind::Reduce(ReduceOp::Sum, x) => has(x),
            _ => false,
        };
        found.extend(is_weighted.then_some(node));
    }
    found
}

/// Whether `node` is the sum of all the softmax's weights, and perhaps of more exponentials, such as that of a sink.
fn sums_weights(graph: &Graph, softmax: &Softmax, node: Node, depth: u32) -> bool {
    let is_exponential = |it| matches!(graph.as_map(it), Some((MapOp::Exp | MapOp::Exp2, _)));
    match graph.kind(node) {
        Kind::Reduce(ReduceOp::Sum, weights) if graph.summed(node).contains(&softmax.dim) => {
            let weights = graph.uncast(*weights);
            match (graph.as_map(weights), graph.as_map(softmax.scores)) {
                (Some((MapOp::Select, own)), Some((MapOp::Select, of_scores))) => {
                    own[0] == of_scores[0] && is_exponential(own[1]) && graph.is(own[2], 0.0)
                }
                _ => is_exponential(weights),
            }
        }
        Kind::Map(MapOp::Add, pair) if depth > 0 => {
            (0..2).any(|i| is_exponential(pair[i]) && sums_weights(graph, softmax, pair[1 - i], depth - 1))
        }
        _ => false,
    }
}

/// Whether a whole row of scores may be far larger than what they differ by, as when each has a bias of −10⁹. The
/// logarithm of their sum is then lost in rounding the log-sum-exp. Products of 16 bits alone are not computed that
/// exactly in the first place.
fn needs_exactness(graph: &Graph, softmax: &Softmax) -> bool {
    let is_source =
        |node| graph.is_product(node) || !graph.dims(node).contains(&softmax.dim) || !graph.dtype(node).is_float();
    graph.reach([softmax.scores], is_source).into_iter().any(|node| match graph.kind(node) {
        Kind::Product(inputs, _) => graph.dtype(inputs[0]).bytes() > 2,
        Kind::Read(..) => graph.dtype(node).is_float() && graph.dims(node).contains(&softmax.dim),
        Kind::Const(literal) => literal.to_f64().is_finite() && literal.to_f64().abs() >= 1e3,
        _ => false,
    })
}

struct Saver<'a> {
    flat: &'a mut Flat,
    normalised: Vec<Normalised>,
    /// What the forward kernel writes for the backward kernel.
    writes: Vec<(Place, Node)>,
}

impl Saver<'_> {
    /// Has the forward kernel save `value`, and gives the read of it. A shift that is saved in two parts is noted in
    /// `differences`, as those are to be subtracted one after the other.
    fn save(&mut self, node: Node, value: Value, differences: &mut Vec<(Node, [Node; 2])>) -> Node {
        let graph = &mut self.flat.graph;
        let mut saved = graph.node(Kind::Forward(value), graph.dims(node).to_vec(), graph.dtype(node));
        let mut rounding_error = None;
        for softmax in self.normalised.iter().filter(|it| it.shift == node || it.scaled.contains(&value)) {
            let (dims, dtype) = (graph.dims(softmax.shift).to_vec(), graph.dtype(softmax.shift));
            let (total, zero) = (graph.node(Kind::Forward(softmax.total.0), dims, dtype), graph.number(dtype, 0.0));
            let has_weights = [graph.compare(MapOp::Ne, total, zero)];
            if softmax.shift == node {
                let (logarithm, unit) =
                    (graph.apply(MapOp::Log2, &[total]), graph.number(dtype, -softmax.power.recip()));
                let rise = graph.apply(MapOp::Mul, &[logarithm, unit]);
                let raised = graph.apply(MapOp::Add, &[saved, rise]);
                let fall = graph.apply(MapOp::Sub, &[saved, raised]);
                let error = graph.apply(MapOp::Add, &[fall, rise]);
                rounding_error = softmax.is_exact.then(|| graph.masked(error, &has_weights));
                saved = graph.masked(raised, &has_weights);
            } else {
                let total = graph.cast(total, graph.dtype(saved));
                let quotient = graph.apply(MapOp::Div, &[saved, total]);
                saved = graph.masked(quotient, &has_weights);
            }
        }
        let read = self.write(saved);
        let Some(error) = rounding_error else { return read };
        let error = self.write(error);
        // As a maximum, it is subtracted from the rounded product, as it was in the forward kernel.
        let graph = &mut self.flat.graph;
        let least = graph.number(graph.dtype(read), f64::NEG_INFINITY);
        let parts = [graph.apply(MapOp::Max, &[read, least]), error];
        let sum = graph.apply(MapOp::Add, &parts);
        differences.push((sum, parts));
        sum
    }

    fn write(&mut self, node: Node) -> Node {
        let graph = &mut self.flat.graph;
        let layout = Layout::like_the_arguments(graph, graph.dims(node));
        let param = graph.add_tensor(format!("{SAVED_PREFIX}{}", self.writes.len()), graph.dtype(node), layout.axes());
        let place = layout.place(graph, param, &[]);
        self.writes.push((place.clone(), node));
        graph.read(place)
    }
}

/// `kernel` with `writes` after its own work, to further outputs.
fn forward_kernel(kernel: &ir::Kernel, flat: &Flat, writes: &[(Place, Node)]) -> Result<ir::Kernel> {
    let graph = &flat.graph;
    // What is saved may be part of a stand-in, so the marks go only afterwards.
    let marks = kernel.marks.clone().unwrap_or_else(|| ir::Marks { masks: vec![], body: kernel.body.clone() });
    let mut forward = ir::Kernel { body: marks.body, ..kernel.clone() };
    let mut params: Vec<_> = (0..kernel.signature.params.len() as u32).map(Param).collect();
    for (place, _) in writes {
        params.push(place.param);
        forward.signature.params.push(ir::ParamInfo { output: true, ..graph.param(place.param).clone() });
    }
    let mut emitter = Emitter::new(graph, forward, params, vec![]);
    for (value, node) in flat.outermost.iter().filter(|(_, node)| matches!(graph.kind(*node), Kind::SegmentStart(_))) {
        emitter.bind(*node, *value);
    }
    for (place, node) in writes {
        emitter.write(place, *node, WriteMode::Store);
    }
    let mut forward = emitter.finish()?;
    forward.set_marks_aside(marks.masks);
    Ok(forward)
}
