//! Matrix products with weights of 4 bits, or with fp8 in scaled blocks. Each is `c = a · bᵀ`, summed in `f32`.
//!
//! A byte of weights holds two, and the one with the lower index is in its low bits.

pub use crate::gemm::{K, M, N};
use wave::prelude::*;

dims! {
    /// The bytes of a row of 4-bit weights: half of [`K`], rounded up.
    pub Bytes,
    /// The groups along [`K`], each of which has a scale.
    pub G,
    /// The weights of one group.
    pub Group,
    /// The blocks of 128 along [`N`].
    pub NB,
    /// The words of eight weights along [`K`], in a checkpoint.
    pub KWords,
    /// The same along [`N`].
    pub NWords,
}

/// The weights that share a scale in OCP's MX formats.
pub(crate) const MX_GROUP: i32 = 32;
/// The side of a block of [`block_fp8_gemm`].
const BLOCK: i32 = 128;

/// A weight is `(nibble − 8) × scale`, rounded to `T`. The groups are of one size, so their count divides [`K`].
#[wave]
pub fn int4_gemm<T: Float>(
    a: &Memory<(M, K), T>,
    b: &Memory<(N, Bytes), u8>,
    scales: &Memory<(N, G), T>,
    c: &mut Memory<(M, N), T>,
) {
    let weights = (read(b).unpack(4, Bytes, K).cast::<i32>() - 8).cast::<T>() * of_group(scales);
    write(product(a, weights), c);
}

/// [`int4_gemm`], where a weight is `(nibble − zero) × scale`.
#[wave]
pub fn int4_gemm_with_zeros<T: Float>(
    a: &Memory<(M, K), T>,
    b: &Memory<(N, Bytes), u8>,
    scales: &Memory<(N, G), T>,
    zeros: &Memory<(N, G), u8>,
    c: &mut Memory<(M, N), T>,
) {
    let weights = (read(b).unpack(4, Bytes, K).cast::<T>() - of_group(zeros).cast::<T>()) * of_group(scales);
    write(product(a, weights), c);
}

/// OCP's MXFP4: a weight is an e2m1 times the e8m0 scale of its group of 32. The scale and the weight are each rounded to `T`,
/// so `f16` holds the scales from 2⁻²⁴ to 2¹⁵. A NaN scale makes its column of `c` NaN.
#[wave]
pub fn mxfp4_gemm<T: Float>(
    a: &Memory<(M, K), T>,
    b: &Memory<(N, Bytes), u8>,
    scales: &Memory<(N, G), u8>,
    c: &mut Memory<(M, N), T>,
) {
    set_len(G, len(K).div_ceil(MX_GROUP));
    let scales = scales.view((N, K), (N, index(K) / MX_GROUP));
    write(product(a, mxfp4_weights(read(b).unpack(4, Bytes, K), read(scales))), c);
}

/// Each 1 × 128 of `a` and each 128 × 128 of `b` stands for itself times its scale. The last blocks may be short.
#[wave]
pub fn block_fp8_gemm<T: Float, Out: Float>(
    a: &Memory<(M, K), T>,
    b: &Memory<(N, K), T>,
    a_scales: &Memory<(M, G), f32>,
    b_scales: &Memory<(NB, G), f32>,
    c: &mut Memory<(M, N), Out>,
) {
    set_len(G, len(K).div_ceil(BLOCK));
    set_len(NB, len(N).div_ceil(BLOCK));
    set_len(Group, BLOCK);
    let zeros = Register::<(M, N), f32>::zeros();
    let mut acc = zeros;
    for g in range(0, len(G)) {
        let depth = index(Group) + g * BLOCK;
        let part = mma(read(a.view((M, Group), (M, depth))), read(b.view((N, Group), (N, depth))), zeros);
        let columns = read(b_scales.view((N,), (index(N) / BLOCK, g))).broadcast((M, N));
        acc += part * (columns * read(a_scales.view((M,), (M, g))));
    }
    write(acc.cast::<Out>(), c);
}

/// Turns the `qweight` and `qzeros` of a GPTQ checkpoint into `b` and `zeros`. That format stores each zero less one. Its groups
/// must be in order, as they are without `desc_act`.
#[wave]
pub fn from_gptq(
    qweight: &Memory<(KWords, N), i32>,
    qzeros: &Memory<(G, NWords), i32>,
    b: &mut Memory<(N, Bytes), u8>,
    zeros: &mut Memory<(N, G), u8>,
) {
    phase(|| write(read(qweight).unpack(8, KWords, Bytes).transpose(), b));
    phase(|| write((read(qzeros).unpack(4, NWords, N) + 1).transpose(), zeros));
}

/// The same for an AWQ checkpoint of the `gemm` kind, whose words hold the columns 0, 2, 4, 6, 1, 3, 5 and 7.
#[wave]
pub fn from_awq(
    qweight: &Memory<(K, NWords), i32>,
    qzeros: &Memory<(G, NWords), i32>,
    b: &mut Memory<(N, Bytes), u8>,
    zeros: &mut Memory<(N, G), u8>,
) {
    set_len(Bytes, len(K).div_ceil(2));
    set_len(NWords, len(N).div_ceil(8));
    let (word, shift) = (index(N) / 8, (index(N) % 2 * 4 + index(N) % 8 / 2) * 4);
    phase(|| {
        let [low, high] =
            [0, 1].map(|half| read(qweight.view((N, Bytes), (index(Bytes) * 2 + half, word))) >> shift & 15);
        write((low | high << 4).cast::<u8>(), b);
    });
    phase(|| write((read(qzeros.view((N, G), (G, word))) >> shift & 15).cast::<u8>(), zeros));
}

/// What e2m1 `codes` stand for, under their e8m0 `scales`.
#[track_caller]
pub(crate) fn mxfp4_weights<T: Float, S: Shape>(codes: Register<S, u8>, scales: Register<S, u8>) -> Register<S, T> {
    from_e2m1::<T, _>(codes) * from_e8m0(scales).cast::<T>()
}

fn of_group<T: Element>(values: &Memory<(N, G), T>) -> Register<(N, K), T> {
    read(values.view((N, G, Group), (N, G)).join((G, Group), K))
}

#[wave(helper)]
fn product<T: Float>(a: &Memory<(M, K), T>, weights: Register<(N, K), T>) -> Register<(M, N), T> {
    let mut acc = Register::<(M, N), f32>::zeros();
    for _ in reduction(K) {
        acc = mma(read(a), weights, acc);
    }
    acc.cast()
}
