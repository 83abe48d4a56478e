//! A language model's last layer and its loss, in one kernel.

use std::f64::consts::{LN_2, LOG2_E};
use wave::prelude::*;

dims! {
    /// The rows, one for each token.
    pub R,
    /// The width of a row.
    pub C,
    /// The vocabulary.
    pub V,
}

/// `loss = −log(softmax(x · weightᵀ)[label])` for each row, in `T`'s accumulator type. The logits never reach memory.
///
/// A row whose label is outside the vocabulary, as PyTorch's −100 is, has a loss of zero.
#[wave]
pub fn linear_cross_entropy<T: Float<Accumulator: Float>>(
    x: &Memory<(R, C), T>,
    weight: &Memory<(V, C), T>,
    labels: &Memory<(R,), i32>,
    loss: &mut Memory<(R,), T::Accumulator>,
) {
    type Rows<A> = Register<(R,), A>;
    let label = read(labels);
    let step = |[top, total, picked]: [Rows<T::Accumulator>; 3], _| {
        let zeros = Register::<(R, V), T::Accumulator>::zeros();
        let scores = fold(reduction(C), zeros, |sums, _| mma(read(x), read(weight), sums)) * LOG2_E;
        let new_top = max_from(top, scores, V);
        let total = sum_from(total * exp2(top - new_top), exp2(scores - new_top), V);
        [new_top, total, sum_from(picked, select(scores.index(V).eq(label), scores, 0.0), V)]
    };
    let merge = |earlier: [Rows<T::Accumulator>; 3], later: [Rows<T::Accumulator>; 3]| {
        let top = maximum(earlier[0], later[0]);
        [top, earlier[1] * exp2(earlier[0] - top) + later[1] * exp2(later[0] - top), earlier[2] + later[2]]
    };
    let empty = [Register::splat(f32::MIN), Register::zeros(), Register::zeros()];
    let [top, total, picked] = fold_and_merge(reduction(V), empty, step, merge);
    write(select(label.ge(0) & label.lt(len(V)), (top - picked + log2(total)) * LN_2, 0.0), loss);
}
