//! Lets a sum of exponentials share the sweep of the maximum that it is shifted by.
//!
//! ```text
//! top = max(x, C);                       for _ in reduction(C) {
//! total = sum(exp(x − top), C);              new = maximum(top, max(x, C));
//!                                            total = total × exp(top − new) + sum(exp(x − new), C);
//!                                            top = new;
//!                                        }
//! ```
//!
//! The loop subtracts the maximum so far, made finite so that no step has `∞ − ∞`. One last factor then moves the sum to
//! the author's own shift, which may be any value without the dim. So infinities and NaN give what they would have.

use super::build::Builder;
use crate::DType;
use crate::ir::{Dim, Kernel, MapOp, Op, OpKind, ReduceOp, Value};

/// `sum(function((x − shift) × factor))`, where the kernel has already taken the maximum of `x`.
#[derive(Clone, Copy)]
pub(super) struct Exponentials<'k> {
    pub x: Value,
    pub shift: Value,
    pub maximum: &'k Op,
    function: MapOp,
    factor: Option<f64>,
}

impl<'k> Exponentials<'k> {
    /// What the body's operation `at` sums along `dim`, if that is such exponentials.
    pub fn find(kernel: &'k Kernel, at: usize, dim: Dim) -> Option<Self> {
        let (earlier, sum) = (&kernel.body.ops[..at], &kernel.body.ops[at]);
        let definition = |value: Value| earlier.iter().find(|op| op.results.contains(&value)).map(|op| &op.kind);
        let operands = |value: Value, wanted: MapOp| match definition(value)? {
            OpKind::Map(function, operands) if *function == wanted => Some(operands.as_slice()),
            _ => None,
        };
        let reduced = |op: &Op, how: ReduceOp| match op.kind {
            OpKind::Reduce { op, input, dim: along } if (op, along) == (how, dim) => Some(input),
            _ => None,
        };
        let positive = |value: Value| match definition(value)? {
            OpKind::Const(literal) => Some(literal.to_f64()).filter(|factor| factor.is_normal() && *factor > 0.0),
            _ => None,
        };

        let terms = reduced(sum, ReduceOp::Sum)?;
        let (function, exponent) =
            [MapOp::Exp, MapOp::Exp2].into_iter().find_map(|f| Some((f, operands(terms, f)?[0])))?;
        let (difference, factor) = match operands(exponent, MapOp::Mul) {
            Some(pair) => (0..2).find_map(|i| Some((pair[i], Some(positive(pair[1 - i])?))))?,
            None => (exponent, None),
        };
        let &[x, mut shift] = operands(difference, MapOp::Sub)? else { return None };
        while let Some(&OpKind::Broadcast(narrower)) = definition(shift) {
            shift = narrower;
        }
        let maximum = earlier.iter().find(|op| reduced(op, ReduceOp::Max) == Some(x))?;
        // Narrower floats would round each factor too coarsely.
        let is_wide = matches!(kernel.ty(x).dtype, DType::F32 | DType::F64);
        let is_plain = kernel.ty(x) == kernel.ty(terms) && !kernel.ty(shift).dims.contains(&dim);
        (is_wide && is_plain).then_some(Self { x, shift, maximum, function, factor })
    }
}

impl Builder<'_> {
    /// `total` plus the terms of one tile, in a step that takes the maximum from `old` to `new`.
    pub(super) fn add_exponentials(&mut self, sum: Exponentials, total: Value, [old, new]: [Value; 2]) -> Value {
        let (x, new) = (self.own(sum.x), self.finite(new));
        let (earlier, terms) = (self.moved(sum, total, old, new), self.exponential(sum, x, new));
        let of_tile = self.reduce(ReduceOp::Sum, terms, self.dim());
        self.map(MapOp::Add, self.dtype(total), &[earlier, of_tile])
    }

    /// The sum along `parts` of `totals`, each of which goes with its own of `maxima`.
    pub(super) fn merge_exponentials(&mut self, sum: Exponentials, [totals, maxima]: [Value; 2], parts: Dim) -> Value {
        let greatest = self.finite(self.own(sum.maximum.results[0]));
        let moved = self.moved(sum, totals, maxima, greatest);
        self.reduce(ReduceOp::Sum, moved, parts)
    }

    /// The sum that the author wrote, from the `total` that goes with the final maximum.
    pub(super) fn finish_exponentials(&mut self, sum: Exponentials, total: Value) -> Value {
        let moved = self.moved(sum, total, self.own(sum.maximum.results[0]), self.own(sum.shift));
        // With no terms, the factor may be ∞.
        let (length, none) = (self.length(), self.constant(DType::I32, 0.0));
        let is_empty = self.map(MapOp::Eq, DType::Bool, &[length, none]);
        self.map(MapOp::Select, self.dtype(total), &[is_empty, total, moved])
    }

    /// `total`, which goes with `maximum`, as if `shift` had been subtracted instead.
    fn moved(&mut self, sum: Exponentials, total: Value, maximum: Value, shift: Value) -> Value {
        let subtracted = self.finite(maximum);
        let factor = self.exponential(sum, subtracted, shift);
        self.map(MapOp::Mul, self.dtype(total), &[total, factor])
    }

    fn exponential(&mut self, sum: Exponentials, x: Value, shift: Value) -> Value {
        let dtype = self.dtype(x);
        let mut exponent = self.map(MapOp::Sub, dtype, &[x, shift]);
        if let Some(factor) = sum.factor {
            let factor = self.constant(dtype, factor);
            exponent = self.map(MapOp::Mul, dtype, &[exponent, factor]);
        }
        self.map(sum.function, dtype, &[exponent])
    }

    fn finite(&mut self, x: Value) -> Value {
        let dtype = self.dtype(x);
        let greatest = if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
        let [least, greatest] = [-greatest, greatest].map(|limit| self.constant(dtype, limit));
        let raised = self.map(MapOp::Max, dtype, &[x, least]);
        self.map(MapOp::Min, dtype, &[raised, greatest])
    }
}
