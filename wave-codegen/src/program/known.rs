//! Range analysis: bounds on an integer value, and a power of two that divides it.

use wave_core::DType;
use wave_core::ir::MapOp;

/// What holds of every element of an integer value. For a float, `min > 0` says that it is positive and far from
/// the ends of its range, and `min` and `max` bound its base-2 exponent, offset by [`Known::EXPONENT_OFFSET`].
/// Nothing is known of a `u64`, whose range these bounds cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Known {
    pub min: i64,
    pub max: i64,
    /// The number of low bits that are zero.
    pub zeros: u32,
}

impl Known {
    const EXPONENT_OFFSET: i64 = 100;
    /// A float that is +0, NaN, or a normal positive number under 2¹⁰⁰, as the weights of a softmax are.
    pub const MODEST: Self = Self { min: 0, max: 2 * Self::EXPONENT_OFFSET, zeros: 0 };

    pub fn any(dtype: DType) -> Self {
        let max = i64::MAX >> (64 - 8 * dtype.bytes());
        match dtype {
            DType::U8 | DType::U16 | DType::U32 => Self::between(0, 2 * max + 1),
            _ => Self::between(!max, max),
        }
    }

    pub fn exactly(value: i64) -> Self {
        Self { min: value, max: value, zeros: value.trailing_zeros().min(62) }
    }

    pub fn between(min: i64, max: i64) -> Self {
        Self { min, max, zeros: 0 }
    }

    /// A float between 2^`low` and 2^`high`.
    pub fn positive(low: i64, high: i64) -> Self {
        let known = Self::between(low + Self::EXPONENT_OFFSET, high + Self::EXPONENT_OFFSET);
        if known.min > 0 && known.max < 2 * Self::EXPONENT_OFFSET { known } else { Self::any(DType::F32) }
    }

    /// The largest power of two, up to 2³⁰, that is known to divide the value.
    pub fn multiple(self) -> u32 {
        1 << self.zeros.min(30)
    }

    /// What holds of `op` applied to floats.
    pub fn of_floats(op: MapOp, operands: &[Self]) -> Self {
        let exponents = |known: &Self| (known.min - Self::EXPONENT_OFFSET, known.max - Self::EXPONENT_OFFSET);
        if op == MapOp::Select && operands[1..] == [Self::MODEST; 2] {
            return Self::MODEST;
        }
        if operands.iter().any(|known| known.min <= 0) {
            return Self::any(DType::F32);
        }
        match (op, operands.iter().map(exponents).collect::<Vec<_>>().as_slice()) {
            (MapOp::Mul, [a, b]) => Self::positive(a.0 + b.0, a.1 + b.1),
            (MapOp::Div, [a, b]) => Self::positive(a.0 - b.1, a.1 - b.0),
            _ => Self::any(DType::F32),
        }
    }

    /// What holds of `op` applied to integers, with a result of type `dtype`.
    pub fn of_ints(op: MapOp, operands: &[Self], dtype: DType) -> Self {
        let wide = |known: &Self| (i128::from(known.min), i128::from(known.max));
        let ranges: Vec<_> = operands.iter().map(wide).collect();
        let shared_zeros = operands.iter().rev().take(2).map(|known| known.zeros).min().unwrap_or(0);
        let (range, zeros) = match (op, ranges.as_slice()) {
            _ if dtype == DType::U64 => return Self::any(dtype),
            (MapOp::Add, [a, b]) => ((a.0 + b.0, a.1 + b.1), shared_zeros),
            (MapOp::Sub, [a, b]) => ((a.0 - b.1, a.1 - b.0), shared_zeros),
            (MapOp::Neg, [a]) => ((-a.1, -a.0), shared_zeros),
            (MapOp::Cast, [a]) => (*a, shared_zeros),
            (MapOp::Mul, [a, b]) => {
                let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
                let range = corners.into_iter().fold((i128::MAX, i128::MIN), |r, c| (r.0.min(c), r.1.max(c)));
                (range, (operands[0].zeros + operands[1].zeros).min(62))
            }
            (MapOp::Div, [a, b]) if a.0 >= 0 && b.0 >= 0 => {
                ((if b.0 > 0 { a.0 / b.1 } else { 0 }, a.1 / b.0.max(1)), 0)
            }
            (MapOp::Rem, [a, b]) if a.0 >= 0 => ((0, if b.0 > 0 { a.1.min(b.1 - 1) } else { a.1 }), 0),
            (MapOp::Shr, [a, _]) if a.0 >= 0 => ((0, a.1), 0),
            (MapOp::And, [a, b]) if a.0 >= 0 || b.0 >= 0 => ((0, if b.0 >= 0 { b.1 } else { a.1 }), 0),
            (MapOp::Or | MapOp::Xor, [a, b]) if a.0 >= 0 && b.0 >= 0 => {
                ((0, (a.1.max(b.1) as u128 + 1).next_power_of_two() as i128 - 1), 0)
            }
            (MapOp::Min, [a, b]) => ((a.0.min(b.0), a.1.min(b.1)), shared_zeros),
            (MapOp::Max, [a, b]) => ((a.0.max(b.0), a.1.max(b.1)), shared_zeros),
            (MapOp::Select, [_, a, b]) => ((a.0.min(b.0), a.1.max(b.1)), shared_zeros),
            _ => return Self::any(dtype),
        };
        let all = Self::any(dtype);
        match (i64::try_from(range.0), i64::try_from(range.1)) {
            (Ok(min), Ok(max)) if all.min <= min && max <= all.max => Self { min, max, zeros },
            // Wrapping keeps the low bits.
            _ => Self { zeros, ..all },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;
    use wave_core::Literal;

    /// A range near zero, near an end of the type or anywhere, with some of its members, the ends among them.
    fn sample(random: &mut Rng, dtype: DType) -> (Known, Vec<Literal>) {
        let (all, zeros) = (Known::any(dtype), random.u32(..4));
        let mut point = || match random.u8(..4) {
            0 => all.min + random.i64(0..20),
            1 => all.max - random.i64(0..20),
            2 => random.i64(all.min..=all.max),
            _ => random.i64(-12..40).max(all.min),
        } >> zeros;
        let (a, b) = (point(), point());
        let (min, max) = (a.min(b), a.max(b));
        let members = [min, max, 0, 1, -1, random.i64(min..=max), random.i64(min..=max)].map(|x| x.clamp(min, max));
        (
            Known { min: min << zeros, max: max << zeros, zeros },
            members.map(|x| Literal::from_i64(dtype, x << zeros)).into(),
        )
    }

    #[test]
    fn ranges_cover_every_result() {
        use DType::*;
        use MapOp::*;
        let (mut random, types) = (Rng::with_seed(1), [I8, I16, I32, I64, U8, U16, U32]);
        for op in [Add, Sub, Mul, Div, Rem, Shl, Shr, And, Or, Xor, Min, Max, Select, Neg, Abs, Not, Cast, MulHigh] {
            for dtype in types.into_iter().cycle().take(2100) {
                let [(a, xs), (b, ys)] = [(); 2].map(|()| sample(&mut random, dtype));
                let result = if op == Cast { types[random.usize(..types.len())] } else { dtype };
                let taken = match op {
                    Select => 0..3,
                    Neg | Abs | Not | Cast => 1..2,
                    _ => 1..3,
                };
                let known = Known::of_ints(op, &[Known::any(DType::Bool), a, b][taken.clone()], result);
                for (x, y) in xs.iter().flat_map(|x| ys.iter().map(move |y| (*x, *y))) {
                    let mask = Literal::from_bits(DType::Bool, random.u64(..2));
                    let value = op.eval(result, &[mask, x, y][taken.clone()]).to_i64();
                    let covered = (known.min..=known.max).contains(&value) && value.trailing_zeros() >= known.zeros;
                    assert!(covered, "{op:?}({x}, {y}) = {value}, outside {known:?} for {a:?} and {b:?}");
                }
            }
        }
    }
}
