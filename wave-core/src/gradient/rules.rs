//! The derivative of each element-by-element function.

use super::algebra::wide;
use super::graph::{Graph, Node};
use super::terms::Term;
use crate::ir::MapOp;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

/// The share of the gradient `term` of `result` that goes to its operand number `which`, and the node that gets it.
/// A function with no useful derivative gives none.
pub(super) fn share(graph: &mut Graph, result: Node, which: usize, term: Term) -> Option<(Node, Term)> {
    let (op, operands) = graph.as_map(result).map(|(op, operands)| (op, operands.to_vec()))?;
    let (operand, dtype) = (operands[which], term.dtype(graph));
    let (x, y) = (graph.cast(operand, dtype), graph.cast(result, dtype));
    let term = match (op, which) {
        (MapOp::Add, _) | (MapOp::Sub, 0) | (MapOp::Fma, 2) => term,
        (MapOp::Sub | MapOp::Neg, _) => term.scaled(graph, -1.0),
        (MapOp::Mul | MapOp::Fma, _) => term.times(graph, operands[1 - which]),
        (MapOp::Div | MapOp::FastDiv, 0) => term.over(graph, operands[1]),
        (MapOp::Div | MapOp::FastDiv | MapOp::Reciprocal, _) => {
            let term = term.times(graph, y).scaled(graph, -1.0);
            let inverse = if op == MapOp::Reciprocal || graph.is(operands[0], 1.0) { Some(y) } else { None };
            return Some(of_divisor(graph, operand, inverse, term));
        }
        (MapOp::Min | MapOp::Max, _) => of_extreme(graph, op, [operand, operands[1 - which]], term),
        (MapOp::Abs, _) => {
            let (zero, opposite) = (graph.number(dtype, 0.0), graph.apply(MapOp::Neg, &[term.value]));
            let (is_negative, is_nonzero) = (graph.compare(MapOp::Lt, x, zero), graph.compare(MapOp::Ne, x, zero));
            let value = graph.apply(MapOp::Select, &[is_negative, opposite, term.value]);
            Term { value, ..term }.only_where(graph, is_nonzero)
        }
        (MapOp::Select, 1) => term.only_where(graph, operands[0]),
        (MapOp::Select, _) => {
            let otherwise = graph.apply(MapOp::Not, &[operands[0]]);
            term.only_where(graph, otherwise)
        }
        (MapOp::Cast, _) if graph.dtype(operand).is_float() => term.cast(graph, wide(graph.dtype(operand))),
        (MapOp::Sqrt, _) => term.over(graph, y).scaled(graph, 0.5),
        (MapOp::Rsqrt, _) => term.times(graph, y).times(graph, y).times(graph, y).scaled(graph, -0.5),
        (MapOp::Exp, _) => term.times(graph, y),
        (MapOp::Exp2, _) => term.times(graph, y).scaled(graph, LN_2),
        (MapOp::Log | MapOp::FastLog, _) => term.over(graph, x),
        (MapOp::Log2 | MapOp::FastLog2, _) => term.over(graph, x).scaled(graph, LOG2_E),
        (MapOp::Tanh | MapOp::FastTanh, _) => {
            let (one, square) = (graph.number(dtype, 1.0), graph.apply(MapOp::Mul, &[y, y]));
            let slope = graph.apply(MapOp::Sub, &[one, square]);
            term.times(graph, slope)
        }
        (MapOp::Erf, _) => {
            let opposite = graph.apply(MapOp::Neg, &[x]);
            let exponent = graph.apply(MapOp::Mul, &[x, opposite]);
            let slope = graph.apply(MapOp::Exp, &[exponent]);
            term.times(graph, slope).scaled(graph, FRAC_2_SQRT_PI)
        }
        (MapOp::Sin, _) => {
            let slope = graph.apply(MapOp::Cos, &[x]);
            term.times(graph, slope)
        }
        (MapOp::Cos, _) => {
            let slope = graph.apply(MapOp::Sin, &[x]);
            term.times(graph, slope).scaled(graph, -1.0)
        }
        _ => return None,
    };
    Some((operand, term))
}

/// `term / divisor` goes to the divisor. If that is `c + exp(x)`, as in a sigmoid, the share goes straight to `x`, since
/// the way through `exp(x)` would multiply 0 by ∞ where that overflows.
fn of_divisor(graph: &mut Graph, divisor: Node, inverse: Option<Node>, term: Term) -> (Node, Term) {
    let Some((constant, function, exponent)) = constant_plus_exponential(graph, divisor) else {
        return (
            divisor,
            if let Some(inverse) = inverse { term.times(graph, inverse) } else { term.over(graph, divisor) },
        );
    };
    let dtype = term.dtype(graph);
    let (one, constant, wide_divisor) =
        (graph.number(dtype, 1.0), graph.cast(constant, dtype), graph.cast(divisor, dtype));
    let rest = match inverse {
        Some(inverse) => graph.apply(MapOp::Mul, &[constant, inverse]),
        None => graph.apply(MapOp::Div, &[constant, wide_divisor]),
    };
    let slope = graph.apply(MapOp::Sub, &[one, rest]);
    (exponent, term.times(graph, slope).scaled(graph, if function == MapOp::Exp2 { LN_2 } else { 1.0 }))
}

fn constant_plus_exponential(graph: &Graph, node: Node) -> Option<(Node, MapOp, Node)> {
    let (MapOp::Add, pair) = graph.as_map(node)? else { return None };
    let constant = pair.iter().position(|operand| graph.literal(*operand).is_some())?;
    let (function @ (MapOp::Exp | MapOp::Exp2), exponent) = graph.as_map(pair[1 - constant])? else { return None };
    Some((pair[constant], function, exponent[0]))
}

/// The operand that is chosen gets all, and two that are equal get half each.
fn of_extreme(graph: &mut Graph, op: MapOp, [own, other]: [Node; 2], term: Term) -> Term {
    let (low, high) = if op == MapOp::Max { (own, other) } else { (other, own) };
    let (loses, is_a_number) = (graph.compare(MapOp::Lt, low, high), graph.compare(MapOp::Eq, own, own));
    let (holds, is_a_tie) = (graph.apply(MapOp::Not, &[loses]), graph.compare(MapOp::Eq, own, other));
    let [half, all] = [0.5, 1.0].map(|share| graph.number(term.dtype(graph), share));
    let share = graph.apply(MapOp::Select, &[is_a_tie, half, all]);
    term.times(graph, share).only_where(graph, holds).only_where(graph, is_a_number)
}
