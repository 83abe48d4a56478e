//! Emits work on 16-bit floats two at a time, where that gives the same bits as going through `f32`.
//!
//! A program widens narrow floats for all arithmetic. Quantised weights pass through a cast and a scale in every step of
//! a product's loop, and there the conversions would cost more than the product.

use super::Emitter;
use super::code::{V, element, vector};
use super::words::Element;
use crate::program::{Kind, Known, Op, Point, Value};
use wave_core::ir::MapOp;
use wave_core::{DType, Literal};

impl<'c> Emitter<'c, '_> {
    /// The elements at `points` of `cast`, which rounds `f32` to a 16-bit float, if they can be made in pairs.
    pub(super) fn in_pairs(&mut self, cast: &Op, points: &[Point]) -> Option<Vec<Element<'c>>> {
        let dtype = self.program.dtype(cast.result());
        if !matches!(dtype, DType::F16 | DType::BF16) || points.len() % 2 == 1 {
            return None;
        }
        let wide = *self.definitions.get(&cast.operands[0])?;
        let words: Vec<_> = match (&wide.kind, &wide.operands[..]) {
            (Kind::Map(MapOp::Cast), &[bytes]) if self.program.dtype(bytes).is_fp8() => {
                self.widen_fp8(bytes, points, dtype)?
            }
            _ if !self.program.target.has_warpgroups() => return None,
            (Kind::Map(MapOp::Cast), &[bytes]) if self.program.dtype(bytes) == DType::I8 => {
                let items = self.elements_at(bytes, points);
                items.chunks(2).map(|pair| self.widen_bytes(pair, dtype)).collect()
            }
            (Kind::Map(MapOp::Cast), &[ints]) if self.program.dtype(ints).is_int() => {
                self.widen_small_ints(ints, points, dtype)?
            }
            // An `f32` has over twice the digits of such a float, so rounding to it first changes nothing.
            (Kind::Map(op @ (MapOp::Mul | MapOp::Sub)), &[x, y]) => {
                let (x, y) = (self.narrow_words(x, points, dtype)?, self.narrow_words(y, points, dtype)?);
                let name = if *op == MapOp::Mul { "arith.mulf" } else { "arith.subf" };
                x.into_iter().zip(y).map(|(x, y)| self.on_pair(name, [x, y], dtype)).collect()
            }
            _ => return None,
        };
        Some(self.code.unpack(&words, dtype))
    }

    /// The elements of an fp8 tile as words of `dtype`, which holds them exactly.
    fn widen_fp8(&mut self, bytes: Value, points: &[Point], dtype: DType) -> Option<Vec<V<'c>>> {
        let from = self.program.dtype(bytes);
        if !points.len().is_multiple_of(4) {
            return None;
        }
        let items = self.elements_at(bytes, points);
        let words = self.code.words(&items, from).into_iter();
        let halves = words.map(|word| self.vendor.widen_fp8_to_halves(&mut self.code, word, from, dtype));
        Some(halves.collect::<Option<Vec<_>>>()?.concat())
    }

    /// OCP's fp8 as `f16`, on a target with no instruction for that. E5M2 is the high byte of an `f16`.
    pub(super) fn decode_fp8(&mut self, items: &[Element<'c>], from: DType) -> Vec<Element<'c>> {
        let (code, mut words) = (&mut self.code, Vec::new());
        for pair in items.chunks(2) {
            let mut bits = code.high_bytes([pair[0], pair[pair.len() - 1]], self.program.target.target.is_amd());
            if from == DType::F8E4M3 {
                // With the fields one bit lower, the value is too small by 2⁸, subnormals included.
                let (halves, one) = (code.bitcast(bits, &vector(2, "i16")), code.int(0x0001_0001));
                let one = code.bitcast(one, &vector(2, "i16"));
                let lowered = code.same("arith.shrsi", &[halves, one]);
                let lowered = code.bitcast(lowered, "i32");
                let small = code.with("arith.andi", lowered, 0xbf80_bf80u32 as i32);
                // Only a NaN, whose fields are all ones, carries into the exponent's top bit.
                let carried = code.plus(small, 0x0080_0080);
                let top = code.with("arith.andi", carried, 0x4000_4000);
                let factors = [code.same("arith.ori", &[small, top]), code.int(0x5c00_5c00)];
                let [small, scale] = factors.map(|word| code.bitcast(word, &vector(2, "f16")));
                let scaled = code.pure("arith.mulf", &[small, scale], &vector(2, "f16"), &[]);
                bits = code.bitcast(scaled, "i32");
            }
            words.push(bits);
        }
        code.unpack(&words, DType::F16)[..items.len()].to_vec()
    }

    /// [`MapOp::HalfAsFnuz`], four at a time. No sum carries out of its byte.
    pub(super) fn half_as_fnuz(&mut self, items: &[Element<'c>]) -> Vec<Element<'c>> {
        let padded: Vec<_> = (0..items.len().next_multiple_of(4)).map(|i| items[i.min(items.len() - 1)]).collect();
        let (code, each_byte) = (&mut self.code, |byte: u8| i32::from_le_bytes([byte; 4]));
        let words = code.words(&padded, DType::F8E4M3).into_iter().map(|word| {
            let magnitude = code.with("arith.andi", word, each_byte(0x7f));
            // A NaN's magnitude is all ones, and one more is FNUZ's NaN.
            let above = code.plus(magnitude, each_byte(1));
            let above = code.with("arith.shrui", above, 7);
            let is_nan = code.with("arith.andi", above, each_byte(1));
            // A zero loses its sign.
            let is_not_zero = code.plus(magnitude, each_byte(0x7f));
            let sign = code.same("arith.andi", &[word, is_not_zero]);
            let (sign, magnitude) = (code.with("arith.andi", sign, each_byte(0x80)), code.add(magnitude, is_nan));
            code.same("arith.ori", &[magnitude, sign])
        });
        let words: Vec<_> = words.collect();
        code.unpack(&words, DType::F8E4M3Fnuz)[..items.len()].to_vec()
    }

    /// The `f32` elements of `value` as words of `dtype`, if they were cast from that type, or are a constant that it holds.
    fn narrow_words(&mut self, value: Value, points: &[Point], dtype: DType) -> Option<Vec<V<'c>>> {
        let op = *self.definitions.get(&value)?;
        match (&op.kind, &op.operands[..]) {
            (Kind::Map(MapOp::Cast), &[narrow]) if self.program.dtype(narrow) == dtype => {
                Some(self.code.words(&self.elements_at(narrow, points), dtype))
            }
            (Kind::Const(wide), _) => {
                let narrow = Some(Literal::from_f64(dtype, wide.to_f64())).filter(|it| it.to_f64() == wide.to_f64())?;
                Some(vec![self.in_both_halves(narrow.bits as u16); points.len() / 2])
            }
            _ => None,
        }
    }

    /// Integers as words of floats, if they are one of 0 to 127 plus a small constant. In a float whose last place is worth 1,
    /// the bits of such a number `m` make `base + m`.
    fn widen_small_ints(&mut self, ints: Value, points: &[Point], dtype: DType) -> Option<Vec<V<'c>>> {
        let (ints, offset) = match self.definitions.get(&ints).map(|op| (&op.kind, &op.operands[..])) {
            Some((Kind::Map(MapOp::Sub), &[x, y])) if let Some(y) = self.constant_int(y) => (x, y.checked_neg()?),
            Some((Kind::Map(MapOp::Add), &[x, y])) if let Some(y) = self.constant_int(y) => (x, y),
            _ => (ints, 0),
        };
        let never_wraps = offset == 0 || matches!(self.program.dtype(ints), DType::I16 | DType::I32 | DType::I64);
        if !(self.is_within(ints, 127) && (-128..=128).contains(&offset) && never_wraps) {
            return None;
        }
        let base = if dtype == DType::F16 { 1024.0 } else { 128.0 };
        let [base, zero] =
            [base, base - offset as f64].map(|x| self.in_both_halves(Literal::from_f64(dtype, x).bits as u16));
        // An instruction takes one constant, so ptxas joins this with a mask before it only if the base is in a lane's own
        // register, and it cannot see the value.
        let unseen_zero = self.code.pure("nvvm.read.ptx.sreg.ctaid.y", &[], "i32", &[]);
        let unseen_zero = self.code.mul(unseen_zero, self.lane);
        let base = self.code.add(base, unseen_zero);
        let words = self.half_words(ints, points).into_iter().map(|word| {
            let biased = self.code.same("arith.ori", &[word, base]);
            self.on_pair("arith.subf", [biased, zero], dtype)
        });
        Some(words.collect())
    }

    /// The elements at `points` of `bitcast`, from 16-bit integers to floats, if those can be worked out in pairs.
    pub(super) fn bits_in_pairs(&mut self, bitcast: &Op, points: &[Point]) -> Option<Vec<Element<'c>>> {
        let (ints, dtype) = (bitcast.operands[0], self.program.dtype(bitcast.result()));
        let is_made_here = self.definitions.get(&ints).is_some_and(|op| op.kind == Kind::Map(MapOp::Cast));
        let suits = self.program.dtype(ints) == DType::U16 && is_made_here && points.len().is_multiple_of(2);
        suits.then(|| {
            let words = self.half_words(ints, points);
            self.code.unpack(&words, dtype)
        })
    }

    /// Integers that fit 16 bits, two to a word. Arithmetic whose operands fit too cannot carry from one half to the other,
    /// and is done on the words.
    fn half_words(&mut self, ints: Value, points: &[Point]) -> Vec<V<'c>> {
        let fits = |x: &Value| self.program.dtype(*x).is_int() && self.is_within(*x, u16::MAX.into());
        // A narrower type might wrap.
        let holds = self.program.dtype(ints).bytes() > 2;
        let op = self.definitions.get(&ints).copied().filter(|op| op.operands.iter().all(fits));
        let (name, x, others) = match op.map(|op| (&op.kind, &op.operands[..])) {
            Some((Kind::Map(MapOp::Cast), &[x])) if holds || self.is_within(x, self.greatest(ints)) => {
                return self.half_words(x, points);
            }
            Some((Kind::Map(MapOp::Mul), &[x, y])) if holds && let Some(y) = self.constant_int(y) => {
                ("arith.muli", x, vec![self.code.int(y as u32); points.len() / 2])
            }
            Some((Kind::Map(MapOp::Add), &[x, y])) if holds => ("arith.addi", x, self.half_words(y, points)),
            Some((Kind::Map(MapOp::And), &[x, y])) => ("arith.andi", x, self.half_words(y, points)),
            _ => return self.packed_halves(ints, points),
        };
        self.half_words(x, points).into_iter().zip(others).map(|(x, y)| self.code.same(name, &[x, y])).collect()
    }

    fn packed_halves(&mut self, ints: Value, points: &[Point]) -> Vec<V<'c>> {
        let (scalars, dtype) = (self.scalars_at(ints, points), self.program.dtype(ints));
        let pairs = scalars.chunks(2).map(|pair| {
            let [low, high] = [pair[0], pair[1]].map(|x| match dtype.bytes() {
                4 => x,
                8 => self.code.pure("arith.trunci", &[x], "i32", &[]),
                _ => self.code.pure("arith.extui", &[x], "i32", &[]),
            });
            let high = self.code.with("arith.shli", high, 16);
            self.code.same("arith.ori", &[low, high])
        });
        pairs.collect()
    }

    fn in_both_halves(&mut self, bits: u16) -> V<'c> {
        self.code.int((u32::from(bits) * 0x1_0001) as i32)
    }

    fn constant_int(&self, value: Value) -> Option<i64> {
        if let Kind::Const(literal) = self.definitions.get(&value)?.kind { Some(literal.to_i64()) } else { None }
    }

    fn greatest(&self, ints: Value) -> i64 {
        Known::any(self.program.dtype(ints)).max
    }

    fn is_within(&self, ints: Value, most: i64) -> bool {
        let known = self.program.values[ints.index()].known;
        known.min >= 0 && known.max <= most
    }

    /// Two `i8` as a word of floats. In a float whose last place is worth 1, the low seven bits `m` of a byte make
    /// `base + m`, and its sign bit makes `base` or `base + 128`. Their difference is the byte's value.
    fn widen_bytes(&mut self, pair: &[Element<'c>], dtype: DType) -> V<'c> {
        let base: i32 = if dtype == DType::F16 { 0x6400_6400 } else { 0x4300_4300 };
        let bytes = self.code.spread_bytes([pair[0], pair[1]]);
        let parts = [0x007f_007f, 0x0080_0080].map(|mask: i32| {
            let operands = [bytes, self.code.int(mask), self.code.int(base)];
            self.code.pure_asm("lop3.b32 $0, $1, $2, $3, 0xea;", "=r,r,r,r", &operands)
        });
        self.on_pair("arith.subf", parts, dtype)
    }

    fn on_pair(&mut self, name: &'static str, words: [V<'c>; 2], dtype: DType) -> V<'c> {
        let ty = vector(2, element(dtype));
        let pairs = words.map(|word| self.code.bitcast(word, &ty));
        let result = self.code.pure(name, &pairs, &ty, &[]);
        self.code.bitcast(result, "i32")
    }
}
