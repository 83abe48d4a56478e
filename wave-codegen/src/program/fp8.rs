//! Conversions between `f32` and the fp8 types that a target has no instruction for, in integer arithmetic.

use super::{Builder, Value};
use wave_core::ir::MapOp;
use wave_core::{DType, Literal};

struct Format {
    mantissa: i32,
    bias: i32,
    /// The encoding of the largest finite value.
    largest: i32,
    /// Whether 0x80 is the only NaN, in place of −0.
    unsigned_zero: bool,
}

fn format(dtype: DType) -> Format {
    let (mantissa, bias, largest, unsigned_zero) = match dtype {
        DType::F8E4M3 => (3, 7, 0x7e, false),
        DType::F8E5M2 => (2, 15, 0x7b, false),
        DType::F8E4M3Fnuz => (3, 8, 0x7f, true),
        _ => (2, 16, 0x7f, true),
    };
    Format { mantissa, bias, largest, unsigned_zero }
}

impl Builder<'_> {
    /// `op` of `x` and a constant of its integer type.
    pub(super) fn by(&mut self, op: MapOp, x: Value, constant: impl Into<i64>) -> Value {
        let constant = self.int_of(self.program.dtype(x), constant.into());
        self.map(op, &[x, constant])
    }

    pub fn half_as_fnuz(&mut self, x: Value) -> Value {
        let x = self.unbroadcast(x);
        self.raw(MapOp::HalfAsFnuz, &[x], DType::F8E4M3Fnuz)
    }

    /// The `f32` of an FNUZ type.
    pub(super) fn decode_fp8(&mut self, x: Value) -> Value {
        let dtype = self.program.dtype(x);
        let Format { mantissa, bias, .. } = format(dtype);
        let byte = self.bitcast(x, DType::I8);
        let bits = self.cast(byte, DType::I32);
        let (sign, magnitude) = (self.by(MapOp::And, bits, i32::MIN), self.by(MapOp::And, bits, 0x7f));
        // With the fields moved into place the value is too small by a power of two, subnormals included.
        let moved = self.by(MapOp::Shl, magnitude, 23 - mantissa);
        let signed = self.map(MapOp::Or, &[moved, sign]);
        let (small, scale) = (self.bitcast(signed, DType::F32), self.float(DType::F32, 2f64.powi(127 - bias)));
        let (finite, nan) = (self.mul(small, scale), self.float(DType::F32, f64::NAN));
        let is_number = self.by(MapOp::Ne, bits, -128);
        self.select(is_number, finite, nan)
    }

    pub(super) fn encode_fp8(&mut self, x: Value, dtype: DType) -> Value {
        let Format { mantissa, bias, largest, unsigned_zero } = format(dtype);
        let dropped = 23 - mantissa;
        let limit = self.float(DType::F32, Literal { dtype, bits: largest as u64 }.to_f64());
        let magnitude = self.map(MapOp::Abs, &[x]);
        let magnitude = self.min(magnitude, limit);
        let bits = self.bitcast(magnitude, DType::I32);

        // A normal result: rebias, and round to nearest even.
        let odd = self.by(MapOp::Shr, bits, dropped);
        let odd = self.by(MapOp::And, odd, 1);
        let rounded = self.by(MapOp::Add, bits, (1 << (dropped - 1)) - 1 - ((127 - bias) << 23));
        let rounded = self.add(rounded, odd);
        let normal = self.by(MapOp::Shr, rounded, dropped);
        // A subnormal one: adding a float whose ULP is the smallest step does the rounding.
        let carrier = self.float(DType::F32, 2f64.powi(24 - bias - mantissa));
        let carried = self.add(magnitude, carrier);
        let carried = self.bitcast(carried, DType::I32);
        let subnormal = self.by(MapOp::And, carried, 0xff);
        let tiny = self.by(MapOp::Lt, bits, (128 - bias) << 23);
        let code = self.select(tiny, subnormal, normal);

        let sign = self.bitcast(x, DType::I32);
        let sign = self.by(MapOp::Shr, sign, 24);
        let sign = self.by(MapOp::And, sign, 0x80);
        let mut signed = self.map(MapOp::Or, &[code, sign]);
        if unsigned_zero {
            let zero = self.by(MapOp::Eq, code, 0);
            signed = self.select(zero, code, signed);
        }
        let (is_nan, nan) = (self.map(MapOp::Ne, &[x, x]), self.int(if unsigned_zero { 0x80 } else { 0x7f }));
        let code = self.select(is_nan, nan, signed);
        let byte = self.cast(code, DType::I8);
        self.bitcast(byte, dtype)
    }
}
