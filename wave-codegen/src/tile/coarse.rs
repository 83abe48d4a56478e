//! Computes more cheaply the exponentials whose last bits nothing sees, and the quotients by them.
//!
//! ```text
//! y = 1 / (1 + exp(−x))          e = Exp2 x × −log₂e        7 instructions fewer,
//! Cast y to bf16                 y = Reciprocal 1 + e       and no branch for the division
//! ```
//!
//! The cheap exponential is off by |x| × 2⁻²⁴ of its value, which is under 2⁻¹⁷. Rounding to 16 bits hides that, and so
//! does a sum of exponentials less their maximum, whose large terms have a small |x|.

use super::Tiler;
use crate::program::Value;
use std::collections::HashSet;
use std::f64::consts::LOG2_E;
use wave_core::DType;
use wave_core::ir::{self, MapOp, OpKind, ReduceOp};

/// The results of the exponentials and divisions in `kernel` that may be cheap. `unfused` has the differences from a maximum.
pub(super) fn find(kernel: &ir::Kernel, unfused: &HashSet<ir::Value>) -> HashSet<ir::Value> {
    let (mut ops, definitions) = (Vec::new(), kernel.definitions());
    kernel.body.walk(&mut |op| ops.push(op));
    let exponent = |value: ir::Value| match definitions.get(&value) {
        Some(OpKind::Map(MapOp::Exp | MapOp::Exp2, operands)) => Some(operands[0]),
        _ => None,
    };
    let is_positive = |value| matches!(definitions.get(&value), Some(OpKind::Const(literal)) if literal.to_f64() > 0.0);
    // Such a sum cancels nothing.
    let is_above_exponential = |value: ir::Value| match definitions.get(&value) {
        Some(OpKind::Map(MapOp::Add, pair)) => (0..2).any(|i| exponent(pair[i]).is_some() && is_positive(pair[1 - i])),
        _ => false,
    };

    let blocks = ops.iter().flat_map(|op| op.kind.blocks());
    let mut exact: HashSet<_> = blocks.flat_map(|block| &block.yields).copied().collect();
    let mut cheap = HashSet::new();
    for op in ops.iter().rev() {
        let coarse = op.results.first().copied().filter(|result| !exact.contains(result));
        let is_narrow = |value: ir::Value| kernel.ty(value).dtype.is_float() && kernel.ty(value).dtype.bytes() <= 2;
        let hides_errors = match op.kind {
            OpKind::Map(MapOp::Cast, _) => is_narrow(op.results[0]),
            OpKind::Map(MapOp::Mul | MapOp::Div | MapOp::Reciprocal | MapOp::Neg | MapOp::Select, _) => {
                coarse.is_some()
            }
            OpKind::Map(MapOp::Add, _) => coarse.is_some_and(is_above_exponential),
            OpKind::Broadcast(_) => coarse.is_some(),
            OpKind::Reduce { op: ReduceOp::Sum, input, .. } => exponent(input).is_some_and(|x| unfused.contains(&x)),
            _ => false,
        };
        exact.extend(op.kind.operands().into_iter().filter(|_| !hides_errors));
        let has_cheap_form = match &op.kind {
            OpKind::Map(MapOp::Div, pair) => is_above_exponential(pair[1]),
            kind => matches!(kind, OpKind::Map(MapOp::Exp, _)),
        };
        cheap.extend(coarse.filter(|result| has_cheap_form && kernel.ty(*result).dtype == DType::F32));
    }
    cheap
}

impl Tiler<'_, '_> {
    /// One of the operations that [`find`] gives.
    pub(super) fn cheaply(&mut self, operands: &[Value]) -> Value {
        if let &[dividend, divisor] = operands {
            let reciprocal = self.b.reciprocal_from_one_up(divisor);
            return match reciprocal {
                Some(reciprocal) => self.b.mul(dividend, reciprocal),
                None => self.b.div(dividend, divisor),
            };
        }
        let factor = self.b.float(DType::F32, LOG2_E);
        let exponent = self.b.mul(operands[0], factor);
        self.exponential(MapOp::Exp2, exponent)
    }
}
