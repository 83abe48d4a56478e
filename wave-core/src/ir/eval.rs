//! What each element-by-element function gives on single values, and what it is called.

use super::MapOp;
use crate::{DType, Literal};

impl MapOp {
    /// Applies the function, to the accuracy of `f64` before the result is rounded.
    ///
    /// # Panics
    ///
    /// If the operands are not ones that the verifier allows.
    pub fn eval(self, result: DType, operands: &[Literal]) -> Literal {
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        match self {
            Self::Select => operands[if first.bits != 0 { 1 } else { 2 }],
            Self::Cast if first.dtype == result => first,
            Self::Cast if first.dtype.is_float() => Literal::from_f64(result, first.to_f64()),
            Self::Cast => Literal::from_i128(result, first.to_i128()),
            Self::Bitcast => Literal::from_bits(result, first.bits),
            Self::Eq | Self::Ne | Self::Lt | Self::Le => {
                let holds = match first.dtype.is_float() {
                    true => self.compare(first.to_f64(), last.to_f64()),
                    false => self.compare(first.to_i128(), last.to_i128()),
                };
                Literal::from_bits(DType::Bool, holds.into())
            }
            Self::Not if result == DType::Bool => Literal::from_bits(result, (first.bits == 0).into()),
            Self::Fma => {
                let [a, b, c] = [first, operands[1], last].map(Literal::to_f64);
                let narrow = || (a as f32).mul_add(b as f32, c as f32).into();
                Literal::from_f64(result, if result == DType::F64 { a.mul_add(b, c) } else { narrow() })
            }
            _ if result.is_float() => Literal::from_f64(result, self.on_floats(first.to_f64(), last.to_f64())),
            _ => Literal::from_i128(result, self.on_ints(first.to_i128(), last.to_i128(), result.bytes() * 8)),
        }
    }

    fn compare<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            _ => a <= b,
        }
    }

    /// A function of one operand ignores `b`.
    #[inline]
    pub(crate) fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div | Self::FastDiv => a / b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Neg => -a,
            Self::HalfAsFnuz => a / 2.0,
            Self::Abs => a.abs(),
            Self::Floor => a.floor(),
            Self::Ceil => a.ceil(),
            Self::Round => a.round_ties_even(),
            Self::Reciprocal => a.recip(),
            Self::Sqrt => a.sqrt(),
            Self::Rsqrt => a.sqrt().recip(),
            Self::Exp => a.exp(),
            Self::Exp2 => a.exp2(),
            Self::Log | Self::FastLog => a.ln(),
            Self::Log2 | Self::FastLog2 => a.log2(),
            Self::Tanh | Self::FastTanh => a.tanh(),
            Self::Erf => libm::erf(a),
            Self::Sin => a.sin(),
            Self::Cos => a.cos(),
            _ => unreachable!("`{}` is not a function of floats", self.name()),
        }
    }

    /// The operands are of a type that is `width` bits wide. The caller cuts the result to that width.
    fn on_ints(self, a: i128, b: i128, width: u32) -> i128 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::MulHigh => a.wrapping_mul(b) >> width,
            Self::Div if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Rem if b == 0 => a,
            Self::Rem => a.wrapping_rem(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Neg => a.wrapping_neg(),
            Self::Abs => a.wrapping_abs(),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Not => !a,
            Self::Shl => a << (b as u32 % width),
            Self::Shr => a >> (b as u32 % width),
            _ => unreachable!("`{}` is not a function of integers", self.name()),
        }
    }

    /// Its name in the IR's text form.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Rem => "rem",
            Self::Min => "min",
            Self::Max => "max",
            Self::Neg => "neg",
            Self::Abs => "abs",
            Self::Fma => "fma",
            Self::And => "and",
            Self::Or => "or",
            Self::Xor => "xor",
            Self::Not => "not",
            Self::Shl => "shl",
            Self::Shr => "shr",
            Self::Eq => "eq",
            Self::Ne => "ne",
            Self::Lt => "lt",
            Self::Le => "le",
            Self::Select => "select",
            Self::Cast => "cast",
            Self::Bitcast => "bitcast",
            Self::Floor => "floor",
            Self::Ceil => "ceil",
            Self::Round => "round",
            Self::Reciprocal => "reciprocal",
            Self::Sqrt => "sqrt",
            Self::Rsqrt => "rsqrt",
            Self::Exp => "exp",
            Self::Exp2 => "exp2",
            Self::Log => "log",
            Self::Log2 => "log2",
            Self::Tanh => "tanh",
            Self::Erf => "erf",
            Self::Sin => "sin",
            Self::Cos => "cos",
            Self::MulHigh => "mul_high",
            Self::FastDiv => "fast_div",
            Self::FastLog => "fast_log",
            Self::FastLog2 => "fast_log2",
            Self::FastTanh => "fast_tanh",
            Self::HalfAsFnuz => "half_as_fnuz",
        }
    }

    /// Rust's operator for it, if it has two operands and one.
    pub const fn symbol(self) -> Option<&'static str> {
        Some(match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            _ => return None,
        })
    }
}
