//! Builds element-by-element operations and reductions in their simplest legal form.
//!
//! What comes out computes only on integers, masks, `f32` and `f64`, and casts the narrow floats to and from `f32`.

use super::{Builder, Dim, Kind, Known, Linear, Value};
use wave_core::ir::{MapOp, ReduceOp};
use wave_core::{DType, Literal};

macro_rules! binary {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&mut self, x: Value, y: Value) -> Value {
            self.map(MapOp::$op, &[x, y])
        }
    )*};
}

impl Builder<'_> {
    binary!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, and And, lt Lt, le Le, eq Eq);

    pub fn select(&mut self, mask: Value, x: Value, y: Value) -> Value {
        self.map(MapOp::Select, &[mask, x, y])
    }

    /// Any function but a cast. The result may lack dims along which it is constant.
    pub fn map(&mut self, op: MapOp, operands: &[Value]) -> Value {
        let mut operands: Vec<_> = operands.iter().map(|operand| self.unbroadcast(*operand)).collect();
        let input = self.program.dtype(operands[operands.len() - 1]);
        let dtype = if matches!(op, MapOp::Eq | MapOp::Ne | MapOp::Lt | MapOp::Le) { DType::Bool } else { input };
        if let Some(folded) = self.fold(op, &operands, dtype) {
            return folded;
        }
        if is_narrow_float(input) && op != MapOp::Select {
            let wide: Vec<_> = operands.iter().map(|operand| self.cast(*operand, DType::F32)).collect();
            let result = self.map(op, &wide);
            return self.cast(result, dtype);
        }
        // Constants and scalars go second, where the rules look for them.
        let rank = |value: Value| (self.constant(value).is_none(), !self.program.shape(value).is_empty());
        if matches!(op, MapOp::Add | MapOp::Mul | MapOp::And | MapOp::Or) && rank(operands[0]) < rank(operands[1]) {
            operands.swap(0, 1);
        }
        let simpler = match input {
            _ if op == MapOp::Select => self.simplify_select(operands[0], operands[1], operands[2]),
            DType::Bool => self.simplify_mask(op, &operands),
            _ if input.is_int() => self.simplify_int(op, &operands),
            _ => self.simplify_float(op, &operands),
        };
        simpler.unwrap_or_else(|| self.raw(op, &operands, dtype))
    }

    /// The operation itself, which the target can do.
    pub(super) fn raw(&mut self, op: MapOp, operands: &[Value], dtype: DType) -> Value {
        let count = self.program.values.len();
        let result = self.make(Kind::Map(op), operands, self.program.union(operands), dtype);
        let known: Vec<_> = operands.iter().map(|operand| self.known(*operand)).collect();
        let input = self.program.dtype(operands[operands.len() - 1]);
        match result.index() >= count {
            true if input.is_int() && dtype.is_int() => self.assume(result, Known::of_ints(op, &known, dtype)),
            true if input.is_float() && dtype == input => self.assume(result, Known::of_floats(op, &known)),
            _ => result,
        }
    }

    fn fold(&mut self, op: MapOp, operands: &[Value], dtype: DType) -> Option<Value> {
        let literals: Vec<_> = operands.iter().map(|operand| self.constant(*operand)).collect::<Option<_>>()?;
        Some(self.literal(op.eval(dtype, &literals)))
    }

    /// `x` converted to `dtype`. The result may lack dims along which it is constant.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Value {
        let (x, from) = (self.unbroadcast(x), self.program.dtype(x));
        if from == dtype {
            return x;
        }
        if let Some(folded) = self.fold(MapOp::Cast, &[x], dtype) {
            return folded;
        }
        let software = |dtype: DType| dtype.is_fp8() && !self.program.target.target.has_fp8(dtype);
        match (from, dtype) {
            (DType::Bool, _) => {
                let (one, zero) = (self.float(dtype, 1.0), self.zero(dtype));
                self.select(x, one, zero)
            }
            (_, DType::Bool) => {
                let zero = self.zero(from);
                self.map(MapOp::Ne, &[x, zero])
            }
            // Their exponents fit those of `f16`, so the emitter converts two at a time.
            (DType::F8E4M3 | DType::F8E5M2, DType::F16) if software(from) => self.raw(MapOp::Cast, &[x], dtype),
            (DType::F8E4M3 | DType::F8E5M2, DType::F32) if software(from) => {
                let half = self.cast(x, DType::F16);
                self.cast(half, dtype)
            }
            (_, DType::F32) if software(from) => self.decode_fp8(x),
            (DType::F32, _) if software(dtype) => self.encode_fp8(x, dtype),
            (DType::F32, _) | (_, DType::F32) => self.raw(MapOp::Cast, &[x], dtype),
            _ if is_narrow_float(from) || is_narrow_float(dtype) => {
                let wide = self.cast(x, DType::F32);
                self.cast(wide, dtype)
            }
            _ => self.raw(MapOp::Cast, &[x], dtype),
        }
    }

    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        let x = self.unbroadcast(x);
        if self.program.dtype(x) == dtype {
            return x;
        }
        self.fold(MapOp::Bitcast, &[x], dtype).unwrap_or_else(|| self.raw(MapOp::Bitcast, &[x], dtype))
    }

    /// Reduces `x`, which has `dim`, and whose padding holds the identity.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, dim: Dim) -> Value {
        if let (ReduceOp::Max | ReduceOp::Min, Some((unscaled, scale))) = (op, self.positively_scaled(x)) {
            let reduced = self.reduce(op, unscaled, dim);
            return self.mul(reduced, scale);
        }
        let dims = self.program.shape(x).iter().copied().filter(|other| *other != dim).collect();
        self.make(Kind::Reduce(op, dim), &[x], dims, self.program.dtype(x))
    }

    /// `x` as a tile times a positive scalar. Pulling that scalar through masks and maxima leaves it beside the
    /// subtraction of a softmax, where the two become one FMA.
    fn positively_scaled(&self, x: Value) -> Option<(Value, Value)> {
        let (Kind::Map(MapOp::Mul), &[tile, scale]) = self.definition(x)? else { return None };
        let scalar = self.program.shape(scale).is_empty() && self.program.dtype(x).is_float();
        (scalar && self.known(scale).min > 0).then_some((tile, scale))
    }

    fn simplify_select(&mut self, mask: Value, x: Value, y: Value) -> Option<Value> {
        if let Some(literal) = self.constant(mask) {
            return Some(if literal.bits != 0 { x } else { y });
        }
        // A mask should be true of the elements that are kept, since that is the case that loops are split for.
        if self.constant(x).is_some()
            && self.constant(y).is_none()
            && let Some(kept) = self.simplify_mask(MapOp::Not, &[mask])
        {
            return Some(self.select(kept, y, x));
        }
        let infinite = |value| self.constant(value).is_some_and(|literal| literal.to_f64().is_infinite());
        let (operands, scale) = match (self.positively_scaled(x), self.positively_scaled(y)) {
            (Some((x, scale)), _) if infinite(y) => ([mask, x, y], scale),
            (_, Some((y, scale))) if infinite(x) => ([mask, x, y], scale),
            _ => return (x == y).then_some(x),
        };
        let selected = self.map(MapOp::Select, &operands);
        Some(self.mul(selected, scale))
    }

    fn simplify_mask(&mut self, op: MapOp, operands: &[Value]) -> Option<Value> {
        match (op, operands) {
            (MapOp::And | MapOp::Or, &[x, y]) => {
                let neutral = (self.constant(y)?.bits != 0) == (op == MapOp::And);
                Some(if neutral { x } else { y })
            }
            (MapOp::Not, &[x]) => {
                let (Kind::Below(coefficients), &[limit]) = self.definition(x)? else { return None };
                let negated = coefficients.iter().map(|(dim, coefficient)| (*dim, -coefficient)).collect();
                let limit = Linear::constant(1).plus(&self.linear(limit), -1);
                Some(self.below(negated, &limit))
            }
            _ => None,
        }
    }

    fn simplify_int(&mut self, op: MapOp, operands: &[Value]) -> Option<Value> {
        let &[x, y] = operands else { return None };
        let (a, b, dtype) = (self.known(x), self.known(y), self.program.dtype(x));
        let slack = i64::from(op == MapOp::Le);
        match (op, self.constant(y).map(Literal::to_i64)) {
            (MapOp::Add | MapOp::Sub | MapOp::Shl | MapOp::Shr, Some(0)) | (MapOp::Mul | MapOp::Div, Some(1)) => {
                Some(x)
            }
            (MapOp::Mul, Some(0)) | (MapOp::Rem, Some(1)) => Some(self.zero(dtype)),
            (MapOp::Min, _) if a.max <= b.min => Some(x),
            (MapOp::Min, _) if b.max <= a.min => Some(y),
            (MapOp::Max, _) if a.min >= b.max => Some(x),
            (MapOp::Max, _) if b.min >= a.max => Some(y),
            (MapOp::Lt | MapOp::Le, _) if a.max < b.min.saturating_add(slack) => Some(self.truth(true)),
            (MapOp::Lt | MapOp::Le, _) if a.min.saturating_sub(slack) >= b.max && b.max < i64::MAX => {
                Some(self.truth(false))
            }
            (MapOp::Lt | MapOp::Le, _) if dtype == DType::I32 => self.compare_indices(x, y, slack),
            (MapOp::Div | MapOp::Rem, Some(divisor)) if dtype == DType::I32 && a.min >= 0 => {
                self.divide_tile_index(op, x, divisor)
            }
            (MapOp::Div | MapOp::Rem, None) if dtype == DType::I32 && a.min >= 0 && b.min >= 0 => {
                let quotient = self.divide_by_count(x, y)?;
                let whole = self.mul(quotient, y);
                let remainder = self.sub(x, whole);
                Some(if op == MapOp::Div { quotient } else { self.assume(remainder, Known::between(0, a.max)) })
            }
            _ => None,
        }
    }

    /// `x / divisor` or `x % divisor`, if `x` counts along a tile that never straddles a multiple of the divisor. The
    /// quotient is then a scalar, as the number of a group of scales is.
    fn divide_tile_index(&mut self, op: MapOp, x: Value, divisor: i64) -> Option<Value> {
        let (Kind::Map(MapOp::Add), &[iota, start]) = self.definition(x)? else { return None };
        let extent = self.program.extent(self.iota_dim(iota)?);
        let known = self.known(start);
        let aligned = known.multiple().is_multiple_of(extent) && divisor > 0 && divisor % i64::from(extent) == 0;
        if !aligned || known.min < 0 || !self.program.shape(start).is_empty() {
            return None;
        }
        let divisor = self.int(divisor);
        let of_start = self.map(op, &[start, divisor]);
        if op == MapOp::Div {
            return Some(of_start);
        }
        self.assume(of_start, Known { zeros: extent.trailing_zeros(), ..self.known(of_start) });
        Some(self.add(iota, of_start))
    }

    /// `x / y` by a multiplier that the launcher computes, if it knows `y` (Granlund and Montgomery, 1994).
    fn divide_by_count(&mut self, x: Value, y: Value) -> Option<Value> {
        use wave_core::ir::Expr;
        let (Kind::Host(divisor), _) = self.definition(y)? else { return None };
        let shift = Expr::CeilLog2(Box::new(divisor.clone())).with(MapOp::Add, Expr::int(31));
        let rounded = Expr::int(1).with(MapOp::Shl, shift.clone()).with(MapOp::Add, divisor.clone());
        let multiplier = rounded.with(MapOp::Sub, Expr::int(1)).with(MapOp::Div, divisor.clone());
        let [multiplier, shift] = [multiplier, shift].map(|expr| self.make(Kind::Host(expr), &[], vec![], DType::I64));
        let wide = self.cast(x, DType::I64);
        let product = self.mul(wide, multiplier);
        let quotient = self.map(MapOp::Shr, &[product, shift]);
        let quotient = self.cast(quotient, DType::I32);
        Some(self.assume(quotient, Known::between(0, self.known(x).max)))
    }

    fn simplify_float(&mut self, op: MapOp, operands: &[Value]) -> Option<Value> {
        match (op, operands) {
            (MapOp::Mul, &[x, y]) if self.constant(y).is_some_and(|literal| literal.to_f64() == 1.0) => Some(x),
            // A running maximum has its old value early, so that takes the −∞ which stands for a row of NaNs.
            (MapOp::Max, &[old, new]) => {
                let (Kind::Map(MapOp::Max), &[least, greatest]) = self.definition(new)? else { return None };
                self.constant(least)
                    .filter(|literal| literal.to_f64() == f64::NEG_INFINITY && self.constant(old).is_none())?;
                let old = self.max(old, least);
                Some(self.max(old, greatest))
            }
            (MapOp::FastDiv, &[x, y]) => Some(self.fast_quotient(x, y)),
            _ => self.expand_math(op, operands[0]),
        }
    }
}

fn is_narrow_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.bytes() < 4
}
