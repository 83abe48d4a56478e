//! Emits work on 16-bit floats two at a time, where that gives the same bits as going through `f32`.
//!
//! A program widens narrow floats for all arithmetic. Quantised weights pass through a cast and a scale in every step of
//! a product's loop, and there the conversions would cost more than the product.

use super::Emitter;
use super::code::{V, element, vector};
use super::words::Element;
use crate::program::{Kind, Op, Point, Value};
use wave_core::DType;
use wave_core::ir::MapOp;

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
            // An `f32` holds the product of two such floats exactly, so both ways round once.
            (Kind::Map(MapOp::Mul), &[x, y]) => {
                let factors = [self.widened_from(x, dtype)?, self.widened_from(y, dtype)?];
                let [x, y] = factors.map(|factor| self.code.words(&self.elements_at(factor, points), dtype));
                x.into_iter().zip(y).map(|(x, y)| self.on_pair("arith.mulf", [x, y], dtype)).collect()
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

    /// The value of type `dtype` that `value` was cast from.
    fn widened_from(&self, value: Value, dtype: DType) -> Option<Value> {
        let cast = self.definitions.get(&value).filter(|op| op.kind == Kind::Map(MapOp::Cast))?;
        Some(cast.operands[0]).filter(|narrow| self.program.dtype(*narrow) == dtype)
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
