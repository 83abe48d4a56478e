//! Norms along rows. A row that fits one tile is read once, and the compiler loops over a longer one.

use wave::prelude::*;

dims! {
    /// The rows.
    pub R,
    /// The columns, which a norm runs along.
    pub C,
}

/// `out = x / √(mean(x²) + epsilon) × weight`, computed in `T`'s accumulator type.
#[wave]
pub fn rms_norm<T: Float<Accumulator: Float>>(
    x: &Memory<(R, C), T>,
    weight: &Memory<(C,), T>,
    epsilon: T::Accumulator,
    out: &mut Memory<(R, C), T>,
) {
    write((normalised(read(x).cast(), epsilon) * each_row(weight)).cast::<T>(), out);
}

/// `out = (x − mean(x)) / √(variance(x) + epsilon) × weight + bias`, computed in `T`'s accumulator type.
#[wave]
pub fn layer_norm<T: Float<Accumulator: Float>>(
    x: &Memory<(R, C), T>,
    weight: &Memory<(C,), T>,
    bias: &Memory<(C,), T>,
    epsilon: T::Accumulator,
    out: &mut Memory<(R, C), T>,
) {
    // The mean of a row that lies far from zero is rounded by more than the row varies, so bring the row near zero first.
    let x = read(x).cast::<T::Accumulator>() - stop_gradient(typical_element(x));
    write((normalised(x - mean(x), epsilon) * each_row(weight) + each_row(bias)).cast::<T>(), out);
}

/// The median of each row's first, middle and last elements, so that one outlier costs the others no precision.
fn typical_element<T: Float<Accumulator: Float>>(x: &Memory<(R, C), T>) -> Register<(R,), T::Accumulator> {
    let columns = [Scalar::zeros(), len(C) / 2, len(C) - 1];
    let [a, b, c] = columns.map(|column| read(x.view((R,), (R, column))).cast::<T::Accumulator>());
    maximum(minimum(a, b), minimum(maximum(a, b), c))
}

fn normalised<A: Float>(x: Register<(R, C), A>, epsilon: Scalar<A>) -> Register<(R, C), A> {
    x * rsqrt(mean(x * x) + epsilon)
}

fn mean<A: Float>(x: Register<(R, C), A>) -> Register<(R,), A> {
    sum(x, C) / len(C).cast::<A>()
}

fn each_row<T: Float>(row: &Memory<(C,), T>) -> Register<(R, C), T::Accumulator> {
    read(row).cast().broadcast((R, C))
}
