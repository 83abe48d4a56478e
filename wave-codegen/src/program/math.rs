//! The functions that no target has an accurate instruction for, from those that all have: FMA, division, square
//! root, rounding, and for `f32` an `exp2` and a reciprocal that are good to an ULP or two.
//! One expansion serves every target, so they agree to the last few bits.

use super::{Builder, Kind, Value};
use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};
use wave_core::DType;
use wave_core::ir::MapOp;

/// What the nearest `f64` leaves of ln 2, and the next two parts of π/2.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const FRAC_PI_2_REST: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];
/// `sin` and `cos` give NaN from here on, where three parts of π/2 no longer find the quadrant's remainder.
const LARGEST_ANGLE: f64 = (1u64 << 48) as f64;

/// erfc(x)·exp(x²) in powers of (x − 2)/(x + 2): Chebyshev interpolants on 1 ≤ x ≤ 4 and on 1 ≤ x ≤ 6.
const SCALED_ERFC_F32: &[f64] = &[
    0.25539567631050575,
    -0.4271859897684867,
    0.2416582015255602,
    -0.07896830612793473,
    0.0037323717589395444,
    0.006811140131085635,
    -0.0008379754387023134,
];
const SCALED_ERFC_F64: &[f64] = &[
    0.2553956763105057,
    -0.4271858474139585,
    0.24165819424248763,
    -0.07897858101571269,
    0.0037328924016564484,
    0.006997461739200575,
    -0.0008471431229415333,
    -0.0009819771114740715,
    4.355265359817883e-05,
    0.00017436477257256738,
    2.7560352756678313e-05,
    -2.7640727821912852e-05,
    -1.4166339069117108e-05,
    1.859427387429402e-06,
    4.146302183268488e-06,
    -2.22812957637235e-07,
];

/// (tanh(x)/x − 1)/x² in powers of x²: a Chebyshev interpolant on |x| ≤ 0.625.
const TANH_REST_F32: &[f64] =
    &[-0.33333328944134255, 0.13332769736976327, -0.05385090957851358, 0.020997178999074752, -0.006096714165908197];

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

fn alternating(n: u32) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}

impl Builder<'_> {
    /// `op(x)` for an `f32` or `f64`, unless the target does `op` itself.
    pub(super) fn expand_math(&mut self, op: MapOp, x: Value) -> Option<Value> {
        let double = self.is_double(x);
        Some(match op {
            MapOp::Reciprocal => self.reciprocal_from_one_up(x).unwrap_or_else(|| {
                let one = self.alike(x, 1.0);
                self.div(one, x)
            }),
            MapOp::Rsqrt => {
                let root = self.map(MapOp::Sqrt, &[x]);
                self.map(MapOp::Reciprocal, &[root])
            }
            MapOp::Exp | MapOp::Exp2 if double => self.exp_double(x, op == MapOp::Exp2),
            MapOp::Exp => self.exp_single(x),
            MapOp::FastLog | MapOp::FastLog2 if double => self.log(x, op == MapOp::FastLog2),
            MapOp::FastLog => {
                let binary = self.map(MapOp::FastLog2, &[x]);
                self.with(MapOp::Mul, binary, LN_2)
            }
            MapOp::Log | MapOp::Log2 => self.log(x, op == MapOp::Log2),
            MapOp::Tanh | MapOp::FastTanh if double => self.tanh_double(x),
            MapOp::Tanh => self.tanh_single(x),
            MapOp::Erf => self.erf(x),
            MapOp::Sin | MapOp::Cos => self.sine(x, i32::from(op == MapOp::Cos)),
            _ => return None,
        })
    }

    /// `x / y`, for `f32` by the hardware's reciprocal.
    pub(super) fn fast_quotient(&mut self, x: Value, y: Value) -> Value {
        if self.is_double(x) {
            return self.div(x, y);
        }
        let reciprocal = self.raw(MapOp::Reciprocal, &[y], DType::F32);
        self.mul(x, reciprocal)
    }

    fn is_double(&self, x: Value) -> bool {
        self.program.dtype(x) == DType::F64
    }

    /// A constant of the type of `x`.
    fn alike(&mut self, x: Value, constant: f64) -> Value {
        self.float(self.program.dtype(x), constant)
    }

    fn with(&mut self, op: MapOp, x: Value, constant: f64) -> Value {
        let constant = self.alike(x, constant);
        self.map(op, &[x, constant])
    }

    /// `x × factor + y`.
    fn scale_add(&mut self, x: Value, factor: f64, y: Value) -> Value {
        let factor = self.alike(x, factor);
        self.map(MapOp::Fma, &[x, factor, y])
    }

    /// The polynomial with these coefficients, lowest first.
    fn horner(&mut self, x: Value, coefficients: impl DoubleEndedIterator<Item = f64>) -> Value {
        let coefficients: Vec<_> = coefficients.rev().map(|c| self.alike(x, c)).collect();
        coefficients[1..].iter().fold(coefficients[0], |sum, c| self.map(MapOp::Fma, &[sum, x, *c]))
    }

    /// `x` between the bounds, or NaN if it is.
    fn clamp(&mut self, x: Value, low: f64, high: f64) -> Value {
        let (low, high) = (self.alike(x, low), self.alike(x, high));
        let (under, over) = (self.lt(x, low), self.lt(high, x));
        let x = self.select(under, low, x);
        self.select(over, high, x)
    }

    fn bits(&mut self, x: Value) -> Value {
        self.bitcast(x, if self.is_double(x) { DType::I64 } else { DType::I32 })
    }

    /// `magnitude`, which is not negative, with the sign of `x`.
    fn with_sign_of(&mut self, magnitude: Value, x: Value) -> Value {
        let (bits, sign) = (self.bits(magnitude), self.bits(x));
        let sign = self.by(MapOp::And, sign, if self.is_double(x) { i64::MIN } else { i32::MIN.into() });
        let signed = self.map(MapOp::Or, &[bits, sign]);
        self.bitcast(signed, self.program.dtype(x))
    }

    fn exp_single(&mut self, x: Value) -> Value {
        // 2^high, corrected to first order for what rounding took from x·log₂e.
        let head = f64::from(LOG2_E as f32);
        let high = self.with(MapOp::Mul, x, head);
        let negated = self.map(MapOp::Neg, &[high]);
        let low = self.scale_add(x, head, negated);
        let low = self.scale_add(x, LOG2_E - head, low);
        let correction = self.horner(low, [1.0, LN_2].into_iter());
        // Where the power is 0 or ∞, the correction may be anything but 0, and must only keep that.
        let correction = self.map(MapOp::Abs, &[correction]);
        let correction = self.with(MapOp::Min, correction, 2.0);
        let power = self.map(MapOp::Exp2, &[high]);
        self.mul(power, correction)
    }

    fn exp_double(&mut self, x: Value, binary: bool) -> Value {
        let x = self.clamp(x, -1100.0, 1100.0);
        let exponent = if binary { x } else { self.with(MapOp::Mul, x, LOG2_E) };
        let whole = self.map(MapOp::Round, &[exponent]);
        let rest = if binary {
            let fraction = self.sub(x, whole);
            self.with(MapOp::Mul, fraction, LN_2)
        } else {
            let rest = self.scale_add(whole, -LN_2, x);
            self.scale_add(whole, -LN_2_REST, rest)
        };
        let series = self.horner(rest, (0..14).map(|n| 1.0 / factorial(n)));
        // In two halves, each a normal number, so that overflow and subnormal results round as they should.
        let whole = self.cast(whole, DType::I32);
        let half = self.by(MapOp::Shr, whole, 1);
        [half, self.sub(whole, half)].into_iter().fold(series, |product, part| {
            let biased = self.by(MapOp::Add, part, 1023);
            let biased = self.cast(biased, DType::I64);
            let bits = self.by(MapOp::Shl, biased, 52);
            let power = self.bitcast(bits, DType::F64);
            self.mul(product, power)
        })
    }

    fn log(&mut self, x: Value, binary: bool) -> Value {
        let dtype = self.program.dtype(x);
        let (mantissa, smallest, terms) =
            if self.is_double(x) { (52, f64::MIN_POSITIVE, 11) } else { (23, f32::MIN_POSITIVE.into(), 5) };
        let (subnormal, raised) = (self.with(MapOp::Lt, x, smallest), self.with(MapOp::Mul, x, 2f64.powi(64)));
        let normal = self.select(subnormal, raised, x);

        // x = 2^exponent × m, with √½ ≤ m < √2.
        let edge = self.alike(x, SQRT_2 / 2.0);
        let (bits, edge) = (self.bits(normal), self.bits(edge));
        let distance = self.sub(bits, edge);
        let exponent = self.by(MapOp::Shr, distance, mantissa);
        let field = self.by(MapOp::Shl, exponent, mantissa);
        let m = self.sub(bits, field);
        let (m, exponent) = (self.bitcast(m, dtype), self.cast(exponent, DType::I32));
        let exponent = self.cast(exponent, dtype);
        let lowered = self.with(MapOp::Sub, exponent, 64.0);
        let exponent = self.select(subnormal, lowered, exponent);

        // With f = m − 1 and s = f / (m + 1), ln m = 2 atanh s = f − s·(f − 2s²/3 − 2s⁴/5 − …).
        let (f, sum) = (self.with(MapOp::Sub, m, 1.0), self.with(MapOp::Add, m, 1.0));
        let s = self.div(f, sum);
        let square = self.mul(s, s);
        let series = self.horner(square, (1..=terms).map(|n| 2.0 / f64::from(2 * n + 1)));
        let negated = self.map(MapOp::Neg, &[f]);
        let inner = self.map(MapOp::Fma, &[series, square, negated]);
        let natural = self.map(MapOp::Fma, &[s, inner, f]);
        let result =
            if binary { self.scale_add(natural, LOG2_E, exponent) } else { self.scale_add(exponent, LN_2, natural) };

        let [zero, infinity, lowest, nan] = [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|c| self.alike(x, c));
        let (positive, finite, is_zero) = (self.lt(zero, x), self.lt(x, infinity), self.eq(x, zero));
        let (result, outside) = (self.select(finite, result, x), self.select(is_zero, lowest, nan));
        self.select(positive, result, outside)
    }

    /// The hardware's reciprocal in place of a division, for an `f32` that is plainly at least 1, as in a sigmoid.
    pub fn reciprocal_from_one_up(&mut self, x: Value) -> Option<Value> {
        let (Kind::Map(MapOp::Add), &[a, b]) = self.definition(x).filter(|_| !self.is_double(x))? else { return None };
        let (term, least) =
            [(a, b), (b, a)].into_iter().find_map(|(term, other)| Some((term, self.constant(other)?)))?;
        let never_negative = matches!(self.definition(term)?.0, Kind::Map(MapOp::Exp2 | MapOp::Abs));
        (never_negative && (1.0..=1e30).contains(&least.to_f64())).then(|| {
            // The hardware flushes a result that is not normal. That of a quarter of `x` always is.
            let least = self.alike(x, least.to_f64() / 4.0);
            let quarter = self.scale_add(term, 0.25, least);
            let fourfold = self.raw(MapOp::Reciprocal, &[quarter], DType::F32);
            self.with(MapOp::Mul, fourfold, 0.25)
        })
    }

    fn tanh_single(&mut self, x: Value) -> Value {
        let (magnitude, square, one) = (self.map(MapOp::Abs, &[x]), self.mul(x, x), self.alike(x, 1.0));
        let (rest, cube) = (self.horner(square, TANH_REST_F32.iter().copied()), self.mul(square, magnitude));
        let near = self.map(MapOp::Fma, &[rest, cube, magnitude]);
        // 1 − 2 / (exp(2|x|) + 1), with the hardware's own reciprocal.
        let exponent = self.with(MapOp::Mul, magnitude, 2.0 * LOG2_E);
        let power = self.map(MapOp::Exp2, &[exponent]);
        let sum = self.add(power, one);
        let share = self.raw(MapOp::Reciprocal, &[sum], DType::F32);
        let (far, small) = (self.scale_add(share, -2.0, one), self.with(MapOp::Lt, magnitude, 0.625));
        let result = self.select(small, near, far);
        self.with_sign_of(result, x)
    }

    fn tanh_double(&mut self, x: Value) -> Value {
        // e / (e + 2) for e = exp(2|x|) − 1, which a series gives where the subtraction would cancel.
        let magnitude = self.map(MapOp::Abs, &[x]);
        let twice = self.add(magnitude, magnitude);
        let twice = self.clamp(twice, 0.0, 50.0);
        let series = self.horner(twice, (1..=18).map(|n| 1.0 / factorial(n)));
        let (near, far) = (self.mul(series, twice), self.map(MapOp::Exp, &[twice]));
        let (small, far) = (self.with(MapOp::Lt, twice, 1.0), self.with(MapOp::Sub, far, 1.0));
        let e = self.select(small, near, far);
        let sum = self.with(MapOp::Add, e, 2.0);
        let ratio = self.div(e, sum);
        self.with_sign_of(ratio, x)
    }

    fn erf(&mut self, x: Value) -> Value {
        let (terms, top, fit) = if self.is_double(x) { (18, 6.0, SCALED_ERFC_F64) } else { (10, 4.0, SCALED_ERFC_F32) };
        let magnitude = self.map(MapOp::Abs, &[x]);
        let y = self.clamp(magnitude, 0.0, top);
        let square = self.mul(y, y);
        let taylor = (0..terms).map(|n| FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * f64::from(2 * n + 1)));
        let series = self.horner(square, taylor);
        let near = self.mul(series, y);

        let (difference, sum) = (self.with(MapOp::Sub, y, 2.0), self.with(MapOp::Add, y, 2.0));
        let s = self.div(difference, sum);
        let (scaled, exponent) = (self.horner(s, fit.iter().map(|c| -c)), self.map(MapOp::Neg, &[square]));
        let (decay, one) = (self.map(MapOp::Exp, &[exponent]), self.alike(x, 1.0));
        let (far, small) = (self.map(MapOp::Fma, &[scaled, decay, one]), self.lt(y, one));
        let result = self.select(small, near, far);
        self.with_sign_of(result, x)
    }

    /// sin(x + quarters × π/2).
    fn sine(&mut self, x: Value, quarters: i32) -> Value {
        let wide = self.cast(x, DType::F64);
        let turns = self.with(MapOp::Mul, wide, FRAC_2_PI);
        let turns = self.map(MapOp::Round, &[turns]);
        let parts = [FRAC_PI_2, FRAC_PI_2_REST[0], FRAC_PI_2_REST[1]];
        let rest = parts.into_iter().fold(wide, |rest, part| self.scale_add(turns, -part, rest));
        let rest = self.cast(rest, self.program.dtype(x));
        // Adding 1.5 × 2⁵² leaves the integer in the low bits.
        let carried = self.with(MapOp::Add, turns, (3u64 << 51) as f64);
        let carried = self.bits(carried);
        let quadrant = self.cast(carried, DType::I32);
        let quadrant = self.by(MapOp::Add, quadrant, quarters);

        let (square, terms) = (self.mul(rest, rest), if self.is_double(x) { 10 } else { 6 });
        let cosine = self.horner(square, (0..terms).map(|n| alternating(n) / factorial(2 * n)));
        let series = self.horner(square, (0..terms).map(|n| alternating(n) / factorial(2 * n + 1)));
        let sine = self.mul(series, rest);
        let [even, first_half] = [1, 2].map(|bit| {
            let masked = self.by(MapOp::And, quadrant, bit);
            self.by(MapOp::Eq, masked, 0)
        });
        let value = self.select(even, sine, cosine);
        let negated = self.map(MapOp::Neg, &[value]);
        let (value, magnitude) = (self.select(first_half, value, negated), self.map(MapOp::Abs, &[x]));
        let (in_range, nan) = (self.with(MapOp::Lt, magnitude, LARGEST_ANGLE), self.alike(x, f64::NAN));
        self.select(in_range, value, nan)
    }
}
