//! The model's kernels: the library's, and the few that join them.
//!
//! A matrix of weights is three arguments, as [`Matrix`](super::weights::Matrix) holds them. Its type `W` is the model's own, or
//! `u8` for two weights of 4 bits.

use super::Config;
use wave::args::{In, Out, Scalar as Value};
use wave::prelude::*;
use wave::{DType, Kernel};
use wave_kernels::attention::{Causal, Options};
use wave_kernels::gemm::{K, M, N};
use wave_kernels::moe::{self, C, E, I, I2, TOP};

dims!(Table, Stacked, Stored, Groups, Group, InnerStored, InnerGroups, InnerGroup);
dims!(Heads, H, HKV, D, Half, Slots, Two = 2);

/// The rows `row` of a matrix.
fn weights<T: Float, W: Number>(
    matrix: &Memory<(Stacked, Stored), W>,
    scales: &Memory<(Stacked, Groups), T>,
    zeros: &Memory<(Stacked, Groups), u8>,
    row: Register<(N,), i32>,
) -> Register<(N, K), T> {
    let stored = matrix.view((N, Stored), (row, Stored));
    if W::DTYPE != DType::U8 {
        return read(stored.rename(Stored, K)).cast();
    }
    let scales = read(scales.view((N, Groups, Group), (row, Groups)).join((Groups, Group), K));
    let zeros = read(zeros.view((N, Groups, Group), (row, Groups)).join((Groups, Group), K));
    dequantised(read(stored).cast::<u8>().unpack(4, Stored, K), zeros, scales)
}

/// The weights that `codes` of 4 bits stand for.
fn dequantised<S: Shape, T: Float>(
    codes: Register<S, u8>,
    zeros: Register<S, u8>,
    scales: Register<S, T>,
) -> Register<S, T> {
    (codes.cast::<T>() - zeros.cast::<T>()) * scales
}

#[wave(helper)]
fn product<T: Float>(x: &Memory<(M, K), T>, weights: Register<(N, K), T>) -> Register<(M, N), f32> {
    let mut sums = Register::<(M, N), f32>::zeros();
    for _ in reduction(K) {
        sums = mma(read(x), weights, sums);
    }
    sums
}

/// `out = x · matrixᵀ + bias`.
#[wave]
fn linear<T: Float, W: Number>(
    x: &Memory<(M, K), T>,
    matrix: &Memory<(Stacked, Stored), W>,
    scales: &Memory<(Stacked, Groups), T>,
    zeros: &Memory<(Stacked, Groups), u8>,
    bias: &Memory<(N,), T>,
    out: &mut Memory<(M, N), T>,
) {
    set_len(N, len(Stacked));
    let bias = read(bias).cast::<f32>().broadcast((M, N));
    write((product(x, weights(matrix, scales, zeros, index(N))) + bias).cast::<T>(), out);
}

/// `sum += x · matrixᵀ`.
#[wave]
fn add_linear<T: Float, W: Number>(
    x: &Memory<(M, K), T>,
    matrix: &Memory<(Stacked, Stored), W>,
    scales: &Memory<(Stacked, Groups), T>,
    zeros: &Memory<(Stacked, Groups), u8>,
    sum: &mut Memory<(M, N), T>,
) {
    set_len(N, len(Stacked));
    write((product(x, weights(matrix, scales, zeros, index(N))) + read(sum).cast::<f32>()).cast::<T>(), sum);
}

/// `out = silu(x · gateᵀ) × (x · upᵀ)`, where the gate's rows come first in the matrix.
#[wave]
fn gated<T: Float, W: Number>(
    x: &Memory<(M, K), T>,
    matrix: &Memory<(Stacked, Stored), W>,
    scales: &Memory<(Stacked, Groups), T>,
    zeros: &Memory<(Stacked, Groups), u8>,
    out: &mut Memory<(M, N), T>,
) {
    set_len(Stacked, 2 * len(N));
    let [gate, up] = [index(N), index(N) + len(N)].map(|row| weights(matrix, scales, zeros, row));
    let (mut gates, mut values) = (Register::<(M, N), f32>::zeros(), Register::<(M, N), f32>::zeros());
    for _ in reduction(K) {
        let x = read(x);
        (gates, values) = (mma(x, gate, gates), mma(x, up, values));
    }
    write((gates / (1.0 + exp(-gates)) * values).cast::<T>(), out);
}

/// Each token's likeliest experts, and their shares of the softmax, or of their own sum.
#[wave]
fn route(
    #[config] sums_to_one: bool,
    logits: &Memory<(M, E), f32>,
    experts: &mut Memory<(M, TOP), i32>,
    shares: &mut Memory<(M, TOP), f32>,
) {
    let weights = exp(read(logits) - max(read(logits), E));
    let (greatest, places) = top_k(weights, E, TOP);
    let total = match sums_to_one {
        true => sum(greatest, TOP),
        false => sum(weights, E),
    };
    write(greatest / total, shares);
    write(places, experts);
}

/// The library's layer of experts, on either kind of weights.
#[wave]
#[allow(clippy::too_many_arguments)]
fn experts<T: Float, W: Number>(
    x: &Memory<(moe::T, C), T>,
    gate_up: &Memory<(E, I2, Stored), W>,
    scales: &Memory<(E, I2, Groups), T>,
    zeros: &Memory<(E, I2, Groups), u8>,
    down: &Memory<(E, C, InnerStored), W>,
    down_scales: &Memory<(E, C, InnerGroups), T>,
    down_zeros: &Memory<(E, C, InnerGroups), u8>,
    experts: &Memory<(moe::T, TOP), i32>,
    shares: &Memory<(moe::T, TOP), f32>,
    out: &mut Memory<(moe::T, C), T>,
) {
    set_len(I, len(I2) / 2);
    let halves = [index(I), index(I) + len(I)]
        .map(|row| of_experts((gate_up, scales, zeros), (I, row), (C, Stored, Groups, Group)));
    let down = of_experts((down, down_scales, down_zeros), (C, index(C)), (I, InnerStored, InnerGroups, InnerGroup));
    moe::mixture(x, halves, down, experts, shares, out);
}

/// [`weights`] for the matrices of all experts, under any names of their dims.
#[expect(clippy::type_complexity, reason = "a matrix is three tensors")]
fn of_experts<T: Float, W: Number, All: Dim, Row: Dim, Depth: Dim, S: Dim, G: Dim, Within: Dim>(
    (matrix, scales, zeros): (&Memory<(E, All, S), W>, &Memory<(E, All, G), T>, &Memory<(E, All, G), u8>),
    (rows, row): (Row, Register<(Row,), i32>),
    (depth, stored, groups, within): (Depth, S, G, Within),
) -> Register<(E, Row, Depth), T> {
    let matrix = matrix.view((E, rows, stored), (E, row, stored));
    if W::DTYPE != DType::U8 {
        return read(matrix.rename(stored, depth)).cast();
    }
    let scales = read(scales.view((E, rows, groups, within), (E, row, groups)).join((groups, within), depth));
    let zeros = read(zeros.view((E, rows, groups, within), (E, row, groups)).join((groups, within), depth));
    dequantised(read(matrix).cast::<u8>().unpack(4, stored, depth), zeros, scales)
}

/// Turns the queries and keys of `qkv` by their positions, and puts the keys and values in their slots of the cache. With an
/// `epsilon` it first norms each query and key, by the two rows of `norms`.
#[wave]
#[allow(clippy::too_many_arguments)]
fn turn_and_store<T: Float>(
    #[config] epsilon: Option<f32>,
    qkv: &Memory<(M, Heads, D), T>,
    norms: &Memory<(Two, D), T>,
    frequencies: &Memory<(Half,), f32>,
    positions: &Memory<(M,), i32>,
    slots: &Memory<(M,), i32>,
    queries: &mut Memory<(M, H, D), T>,
    keys: &mut Memory<(Slots, HKV, D), T>,
    values: &mut Memory<(Slots, HKV, D), T>,
) {
    let (shape, head, slot) = ((M, Heads, Half), index(Heads), read(slots));
    let halves = [index(Half), index(Half) + len(Half)];
    let plain = halves.map(|half| read(qkv.view(shape, (M, Heads, half))));
    let [a, b] = plain.map(|half| half.cast::<f32>());
    let [a, b] = epsilon.map_or([a, b], |epsilon| {
        let scale = rsqrt(sum(a * a + b * b, Half) / len(D).cast::<f32>() + epsilon);
        let weights = halves.map(|half| read(norms.view(shape, (head.ge(len(H)).cast::<i32>(), half))));
        [a * scale * weights[0].cast::<f32>(), b * scale * weights[1].cast::<f32>()]
    });
    let angle = (read(frequencies).broadcast((M, Half)) * read(positions).cast::<f32>()).broadcast(shape);
    let turned = [a * cos(angle) - b * sin(angle), b * cos(angle) + a * sin(angle)];
    // Each head is in range for just one of the three outputs.
    for ((half, turned), plain) in halves.into_iter().zip(turned).zip(plain) {
        write(turned.cast::<T>(), queries.view(shape, (M, head, half)));
        write(turned.cast::<T>(), keys.view(shape, (slot, head - len(H), half)));
        write(plain, values.view(shape, (slot, head - len(H) - len(HKV), half)));
    }
}

/// Row `m` of `out` is row `ids[m]` of `table`.
#[wave]
fn pick_rows<T: Float>(table: &Memory<(Table, N), T>, ids: &Memory<(M,), i32>, out: &mut Memory<(M, N), T>) {
    write(read(table.view((M, N), (read(ids), N))), out);
}

#[wave]
fn add<T: Float>(change: &Memory<(M, N), T>, sum: &mut Memory<(M, N), T>) {
    write(read(sum) + read(change), sum);
}

#[wave]
fn count_up(counters: &mut Memory<(M, N), i32>) {
    write(read(counters) + 1, counters);
}

/// Makes a token −1 if a logit of its row is not finite. An overflow in the layers spoils them all.
#[wave]
fn mark_overflow(logit: &Memory<(M,), f32>, tokens: &mut Memory<(M,), i32>) {
    write(select(abs(read(logit)).le(f32::MAX), read(tokens), -1), tokens);
}

/// Gives weights the model's type.
#[wave]
pub(super) fn convert<From: Float, To: Float>(from: &Memory<(M, N), From>, to: &mut Memory<(M, N), To>) {
    write(read(from).cast::<To>(), to);
}

type Ids = In<i32>;
type Zeros = In<u8>;

/// A kernel remembers the plans of its launches, so the model keeps each.
#[expect(clippy::type_complexity, reason = "a kernel's type lists its arguments")]
pub(super) struct Kernels<T, W> {
    pub pick_rows: Kernel<(In<T>, Ids, Out<T>)>,
    pub rms_norm: Kernel<(In<T>, In<T>, Value<f32>, Out<T>)>,
    pub linear: Kernel<(In<T>, In<W>, In<T>, Zeros, In<T>, Out<T>)>,
    pub add_linear: Kernel<(In<T>, In<W>, In<T>, Zeros, Out<T>)>,
    pub gated: Kernel<(In<T>, In<W>, In<T>, Zeros, Out<T>)>,
    pub logits: Kernel<(In<T>, In<T>, Out<f32>)>,
    pub turn_and_store: Kernel<(In<T>, In<T>, In<f32>, Ids, Ids, Out<T>, Out<T>, Out<T>)>,
    pub prefill: Kernel<(In<T>, In<T>, In<T>, Ids, Ids, Ids, Value<f32>, Value<f32>, Value<f32>, Out<T>)>,
    pub decode: Kernel<(In<T>, In<T>, In<T>, Ids, Ids, Value<f32>, Out<T>)>,
    pub route: Kernel<(In<f32>, Out<i32>, Out<f32>)>,
    pub experts: Kernel<(In<T>, In<W>, In<T>, Zeros, In<W>, In<T>, Zeros, Ids, In<f32>, Out<T>)>,
    pub add: Kernel<(In<T>, Out<T>)>,
    pub count_up: Kernel<(Out<i32>,)>,
    pub sample: Kernel<(In<f32>, Value<f32>, Value<i32>, Value<f32>, Value<u64>, Out<i32>)>,
    pub mark_overflow: Kernel<(In<f32>, Out<i32>)>,
}

impl<T: Float<Accumulator = f32>, W: Number> Kernels<T, W> {
    pub fn new(config: &Config) -> Self {
        let window = config.window.map_or(Options::default(), |it| Options::default().window(Causal::BottomRight, it));
        Self {
            pick_rows: pick_rows(),
            rms_norm: wave_kernels::rms_norm(),
            linear: linear(),
            add_linear: add_linear(),
            gated: gated(),
            logits: wave_kernels::gemm(),
            turn_and_store: turn_and_store(config.norms_heads.then_some(config.epsilon)),
            prefill: wave_kernels::paged_prefill(window),
            decode: wave_kernels::paged_attention(window),
            route: route(config.experts.is_some_and(|experts| experts.sums_to_one)),
            experts: experts(),
            add: add(),
            count_up: count_up(),
            sample: wave_kernels::sample(),
            mark_overflow: mark_overflow(),
        }
    }
}
