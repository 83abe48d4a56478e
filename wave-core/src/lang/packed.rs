//! Numbers of fewer than 8 bits, and the scales that go with them.

use super::dim::DimInfo;
use super::math::maximum;
use super::{Dim, Has, Register, Shape, indices};
use crate::{DType, Error, Float, Int, bf16, f16};

impl<S: Shape, T: Int> Register<S, T> {
    /// The fields of `bits` bits in each element, from the lowest, as unsigned codes along `to`. `bits` is 1, 2, 4 or 8.
    ///
    /// With 4 bits in a `u8`, element `k` along `to` is half of byte `k / 2` along `from`. A launch checks that
    /// `from` has just as many elements as `to` needs.
    #[track_caller]
    pub fn unpack<From, To: Dim, I>(self, bits: u32, _from: From, to: To) -> Register<S::Renamed<To>, u8>
    where
        S: Has<From, I>,
    {
        let is_valid = matches!(bits, 1 | 2 | 4 | 8);
        let count = if is_valid { 8 * T::DTYPE.bytes() / bits } else { 1 } as i32;
        let words: Register<S::Renamed<To>, T> = self.reindexed(|t| {
            if !is_valid {
                t.fail(Error::new(format!("`unpack` takes fields of 1, 2, 4 or 8 bits, not {bits}")));
            }
            indices::repeat(t, S::DIM, DimInfo::of::<To>(), count)
        });
        let shifts: Register<S::Renamed<To>, i32> = (super::index(to) % count * bits as i32).retyped();
        let mask = (1 << bits.min(8)) - 1;
        match T::DTYPE.bytes() {
            8 => ((words.cast::<i64>() >> shifts.cast::<i64>()) & mask).cast(),
            _ => ((words.cast::<i32>() >> shifts) & mask).cast(),
        }
    }
}

/// The numbers from −8 to 7 whose two's complement is the low 4 bits of `codes`.
#[track_caller]
pub fn from_int4<T: Float, S: Shape>(codes: Register<S, u8>) -> Register<S, T> {
    (((codes.cast::<i32>() & 15) ^ 8) - 8).cast()
}

/// The OCP floats whose sign, two bits of exponent and one of fraction are the low 4 bits of `codes`: ±0, 0.5, 1, 1.5, 2, 3, 4 and 6.
#[track_caller]
pub fn from_e2m1<T: Float, S: Shape>(codes: Register<S, u8>) -> Register<S, T> {
    // With the sign at the top, and the other bits where exponent and fraction meet, a wider float is too small by its bias.
    let codes = codes.cast::<i32>() & 15;
    match T::DTYPE {
        DType::BF16 => (((codes * 0x1040) & 0x81c0).cast::<u16>().bitcast::<bf16>() * 2f64.powi(126)).cast(),
        _ => ((codes * 0x200 + (codes & 8) * 0xe00).cast::<u16>().bitcast::<f16>() * 2f64.powi(14)).cast(),
    }
}

/// The OCP scales `2^(code − 127)`. The code 255 is NaN.
#[track_caller]
pub fn from_e8m0<S: Shape>(codes: Register<S, u8>) -> Register<S, f32> {
    // The least is a subnormal. The greatest has the bits of infinity, which the product with zero turns into a NaN.
    let power: Register<S, f32> = maximum(codes.cast::<i32>() << 23, 1 << 22).bitcast();
    power + power * 0.0
}
