//! Rounds to bf16 in few instructions, on targets that have none for it.

use super::Emitter;
use super::code::{V, vector};
use super::words::Element;
use crate::program::{Kind, Known, Op, Point, Value};
use wave_core::DType;
use wave_core::ir::MapOp;

/// How many operations are followed back.
const DEEPEST: u32 = 6;
/// `1 − 2¹⁶` and `2¹⁶`, for the 16 bits that bf16 lacks.
const FACTORS: [f32; 2] = [-65535.0, 65536.0];
/// The predicate of `arith.cmpf` that holds if an operand is NaN.
const UNORDERED: &str = "14 : i64";
/// The selector with which `v_perm_b32` joins the high halves of two words.
const HIGH_HALVES: i32 = 0x0706_0302;

impl<'c> Emitter<'c, '_> {
    /// The elements at `points` of `cast`, if it makes bf16 of floats in a way that beats LLVM's.
    ///
    /// That takes five integer instructions for each element, most of them for NaN.
    pub(super) fn round_to_bf16(&mut self, cast: &Op, points: &[Point]) -> Option<Vec<Element<'c>>> {
        let (program, x) = (self.program, cast.operands[0]);
        let is_wanted = program.dtype(cast.result()) == DType::BF16 && !program.target.packed_rounding;
        let round = match () {
            _ if !is_wanted || program.dtype(x) != DType::F32 || points.len() % 2 == 1 => return None,
            _ if self.is_from_byte(x) => Self::high_half_of,
            _ if program.values[x.index()].known == Known::MODEST => Self::nearest_bf16,
            _ if self.has_short_nans(x, DEEPEST) => Self::nearest_bf16_by_carry,
            _ if program.is_interleaved => return Some(self.round_any_to_bf16(x, points)),
            _ => return None,
        };
        let halves: Vec<_> = self.scalars_at(x, points).into_iter().map(|x| round(self, x)).collect();
        let words = self.code.words(&halves, DType::I16);
        Some(self.code.unpack(&words, DType::BF16))
    }

    /// Whether `value` is widened from an 8-bit number, which bf16 holds exactly.
    fn is_from_byte(&self, value: Value) -> bool {
        let cast = self.definitions.get(&value).filter(|op| op.kind == Kind::Map(MapOp::Cast));
        let dtype = self.program.dtype(value);
        let keeps_values =
            |op: &&&Op| self.program.dtype(op.operands[0]).bytes() < dtype.bytes() && !dtype.is_unsigned();
        dtype.bytes() == 1 || cast.filter(keeps_values).is_some_and(|op| self.is_from_byte(op.operands[0]))
    }

    /// Whether the low 16 bits of any NaN in `value` are zero. Arithmetic makes such NaNs, and passes others on.
    fn has_short_nans(&self, value: Value, depth: u32) -> bool {
        let Some(op) = self.definitions.get(&value).filter(|_| depth > 0) else { return false };
        match op.kind {
            Kind::Const(literal) => !literal.to_f64().is_nan(),
            Kind::Map(MapOp::Cast) => {
                let from = self.program.dtype(op.operands[0]);
                from == DType::BF16 || from.is_int() || self.is_from_byte(value)
            }
            Kind::Map(MapOp::Add | MapOp::Sub | MapOp::Mul | MapOp::Fma | MapOp::Neg) | Kind::Broadcast => {
                op.operands.iter().all(|operand| self.has_short_nans(*operand, depth - 1))
            }
            _ => false,
        }
    }

    fn high_half_of(&mut self, x: V<'c>) -> Element<'c> {
        let parts = self.code.bitcast(x, &vector(2, "i16"));
        self.code.extract(parts, 1, "i16").into()
    }

    /// Adds just under half of the last place, and one more if that place is odd.
    fn nearest_bf16_by_carry(&mut self, x: V<'c>) -> Element<'c> {
        let raised = self.raised(x);
        self.high_half_of(raised)
    }

    /// The same for any floats, where the carry could turn a NaN into a number. LLVM's own way is one instruction longer, and
    /// cannot be spread among MFMAs.
    fn round_any_to_bf16(&mut self, x: Value, points: &[Point]) -> Vec<Element<'c>> {
        let (nan, high_halves) = (self.code.int(f32::NAN.to_bits() as i32), self.code.int(HIGH_HALVES));
        let mut words = Vec::new();
        for pair in self.scalars_at(x, points).chunks(2) {
            let [low, high] = [pair[0], pair[1]].map(|x| {
                let is_nan = self.code.pure("arith.cmpf", &[x, x], "i1", &[("predicate", UNORDERED)]);
                let raised = self.raised(x);
                self.code.select(is_nan, nan, raised)
            });
            words.push(self.code.call("llvm.amdgcn.perm", &[high, low, high_halves], "i32"));
        }
        self.code.unpack(&words, DType::BF16)
    }

    fn raised(&mut self, x: V<'c>) -> V<'c> {
        let bits = self.code.bitcast(x, "i32");
        let (odd, raised) = (self.code.digit(bits, 1 << 16, 2), self.code.plus(bits, 0x7fff));
        self.code.add(raised, odd)
    }

    /// After Veltkamp: `2¹⁶x − x` is rounded where bf16 ends, and taking that from `2¹⁶x` is exact. At a tie, the
    /// significand of `x` is even, so the difference is even when the rounded part is. His `2¹⁶x + x` would be wrong just
    /// under a power of two.
    fn nearest_bf16(&mut self, x: V<'c>) -> Element<'c> {
        let [less, more] = FACTORS.map(|factor| self.code.float(factor.into()));
        let negated = self.code.pure("arith.mulf", &[x, less], "f32", &[]);
        let rounded = self.code.same("llvm.intr.fma", &[x, more, negated]);
        self.high_half_of(rounded)
    }
}

#[cfg(test)]
mod tests {
    use super::FACTORS;

    #[test]
    fn every_significand_rounds_to_nearest_even() {
        for bits in 1f32.to_bits()..2f32.to_bits() {
            let x = f32::from_bits(bits);
            let expected = (bits + 0x7fff + (bits >> 16 & 1)) & !0xffff;
            assert_eq!(x.mul_add(FACTORS[1], x * FACTORS[0]).to_bits(), expected, "{x}");
        }
    }
}
