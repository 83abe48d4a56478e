//! The gradient of [`moe`](super::moe). None is derived through phases, so this one is written by hand.

use super::routing::{combined, route};
use super::{C, E, I, I2, M, Rows, T, TOP, rows_of_halves};
use wave::prelude::*;

/// The backward kernel of [`moe`](super::moe), for [`AnyGradient::from_kernels`](wave::AnyGradient::from_kernels).
///
/// It routes the tokens and computes the hidden layer again, so the forward kernel saves nothing. The order of an expert's
/// tokens, and so the last bits of the weights' gradients, may differ between launches.
#[wave]
#[allow(clippy::too_many_arguments)]
pub fn moe_backward<F: Float>(
    x: &Memory<(T, C), F>,
    gate_up: &Memory<(E, I2, C), F>,
    down: &Memory<(E, C, I), F>,
    experts: &Memory<(T, TOP), i32>,
    shares: &Memory<(T, TOP), f32>,
    grad_out: &Memory<(T, C), F>,
    grad_x: &mut Memory<(T, C), F>,
    grad_gate_up: &mut Memory<(E, I2, C), F>,
    grad_down: &mut Memory<(E, C, I), F>,
    grad_shares: &mut Memory<(T, TOP), f32>,
) {
    let routes = route(experts);
    let (halves, grad_halves) =
        (Temporary::<(Rows, I2), F>::new("halves"), Temporary::<(Rows, I2), F>::new("grad_halves"));
    let (hidden, grad_hidden) =
        (Temporary::<(Rows, I), F>::new("hidden"), Temporary::<(Rows, I), F>::new("grad_hidden"));
    let grad_rows = Temporary::<(Rows, C), F>::new("grad_rows");

    phase(|| write(product((E, M, I2), routes.gathered(x), read(gate_up)), routes.by_expert(halves.output())));
    // This still lacks the share.
    phase(|| write(product((E, M, I), routes.gathered(grad_out), read(down)), routes.by_expert(grad_hidden.output())));
    phase(|| {
        let row = read(routes.rows.input());
        let share = read(shares);
        let [gate, up] = rows_of_halves().map(|half| read(halves.input().view((T, TOP, I), (row, half))).cast::<f32>());
        let unshared = read(grad_hidden.input().view((T, TOP, I), (row, I))).cast::<f32>();
        let sigmoid = 1.0 / (1.0 + exp(-gate));
        let (silu, slope) = (gate * sigmoid, sigmoid * (1.0 + gate * (1.0 - sigmoid)));
        write(sum(unshared * silu * up, I), grad_shares);
        write((silu * up * share).cast::<F>(), hidden.output().view((T, TOP, I), (row, I)));
        for (half, factor) in rows_of_halves().into_iter().zip([up * slope, silu]) {
            write((unshared * share * factor).cast::<F>(), grad_halves.output().view((T, TOP, I), (row, half)));
        }
    });
    phase(|| write(product((E, C, I), routes.gathered(grad_out), read(routes.by_expert(hidden.input()))), grad_down));
    phase(|| write(product((E, I2, C), read(routes.by_expert(grad_halves.input())), routes.gathered(x)), grad_gate_up));
    phase(|| {
        let sums = product((E, M, C), read(routes.by_expert(grad_halves.input())), read(gate_up));
        write(sums, routes.by_expert(grad_rows.output()));
    });
    phase(|| write(combined(&routes, &grad_rows.input(), None), grad_x));
}

/// The product that has these dims.
#[track_caller]
fn product<S: Shape, A: Shape, B: Shape, F: Float>(_dims: S, a: Register<A, F>, b: Register<B, F>) -> Register<S, F> {
    mma(a, b, Register::<S, f32>::zeros()).cast()
}
