//! A layer of experts, each of which is a gated feed-forward network.

mod backward;
mod routing;

pub use backward::moe_backward;

use crate::quantised::{MX_GROUP, mxfp4_weights};
use routing::{combined, route};
use wave::prelude::*;
use wave::{Error, Result};

dims! {
    /// The tokens.
    pub T,
    /// The width of a token.
    pub C,
    /// The experts.
    pub E,
    /// The width of an expert's hidden layer.
    pub I,
    /// The rows of the gate, and then those of the other half.
    pub I2 = I * 2,
    /// The experts that each token goes to.
    pub TOP,
    /// The bytes of a row of 4-bit weights along [`C`].
    pub CBytes,
    /// The same along [`I`].
    pub IBytes,
    /// The groups of 32 weights along [`C`].
    pub CGroups,
    /// The same along [`I`].
    pub IGroups,
    /// The tokens of one expert.
    pub M,
    /// Each token once for each of its experts, in the order of the experts.
    Rows = T * TOP,
    Fences = E + 1,
}

/// `out[t]` is the sum of `share × down(silu(gate·x[t]) × (up·x[t]))` over the token's experts.
///
/// The tokens are routed on the device, and the host never waits. The hidden layer and each expert's result are rounded to `F`.
/// An expert of −1 adds nothing, whatever its share. Nor does any other that is out of range, which [`check_experts`] reports.
#[wave]
pub fn moe<F: Float>(
    x: &Memory<(T, C), F>,
    gate_up: &Memory<(E, I2, C), F>,
    down: &Memory<(E, C, I), F>,
    experts: &Memory<(T, TOP), i32>,
    shares: &Memory<(T, TOP), f32>,
    out: &mut Memory<(T, C), F>,
) {
    let halves = rows_of_halves().map(|row| read(gate_up.view((E, I, C), (E, row, C))));
    mixture(x, halves, read(down), experts, shares, out);
}

/// [`moe`] with weights and scales as [`mxfp4_gemm`](crate::mxfp4_gemm) takes them.
#[wave]
#[allow(clippy::too_many_arguments)]
pub fn mxfp4_moe<F: Float>(
    x: &Memory<(T, C), F>,
    gate_up: &Memory<(E, I2, CBytes), u8>,
    gate_up_scales: &Memory<(E, I2, CGroups), u8>,
    down: &Memory<(E, C, IBytes), u8>,
    down_scales: &Memory<(E, C, IGroups), u8>,
    experts: &Memory<(T, TOP), i32>,
    shares: &Memory<(T, TOP), f32>,
    out: &mut Memory<(T, C), F>,
) {
    set_len(I, len(I2) / 2);
    set_len(CGroups, len(C).div_ceil(MX_GROUP));
    set_len(IGroups, len(I).div_ceil(MX_GROUP));
    let halves = rows_of_halves().map(|row| {
        let codes = read(gate_up.view((E, I, CBytes), (E, row, CBytes))).unpack(4, CBytes, C);
        mxfp4_weights(codes, read(gate_up_scales.view((E, I, C), (E, row, index(C) / MX_GROUP))))
    });
    let scales = read(down_scales.view((E, C, I), (E, C, index(I) / MX_GROUP)));
    let down = mxfp4_weights(read(down).unpack(4, IBytes, I), scales);
    mixture(x, halves, down, experts, shares, out);
}

/// The body of [`moe`], for weights that are computed in any way. It has phases, so the kernel writes nothing outside it.
#[wave(helper)]
pub fn mixture<F: Float>(
    x: &Memory<(T, C), F>,
    [gate, up]: [Register<(E, I, C), F>; 2],
    down: Register<(E, C, I), F>,
    experts: &Memory<(T, TOP), i32>,
    shares: &Memory<(T, TOP), f32>,
    out: &mut Memory<(T, C), F>,
) {
    let routes = route(experts);
    let (hidden, results) = (Temporary::<(Rows, I), F>::new("hidden"), Temporary::<(Rows, C), F>::new("results"));
    phase(|| {
        let x = routes.gathered(x);
        let (mut gates, mut values) = (Register::<(E, M, I), f32>::zeros(), Register::<(E, M, I), f32>::zeros());
        for _ in reduction(C) {
            (gates, values) = (mma(x, gate, gates), mma(x, up, values));
        }
        let gated = gates / (1.0 + exp(-gates)) * values;
        write(gated.cast::<F>(), routes.by_expert(hidden.output()));
    });
    phase(|| {
        let hidden = routes.by_expert(hidden.input());
        let mut sums = Register::<(E, M, C), f32>::zeros();
        for _ in reduction(I) {
            sums = mma(read(hidden), down, sums);
        }
        write(sums.cast::<F>(), routes.by_expert(results.output()));
    });
    phase(|| write(combined(&routes, &results.input(), Some(shares)), out));
}

/// Refuses an expert that is neither −1 nor one of `count`. Each token has `top` of them.
pub fn check_experts(experts: &[i32], top: usize, count: usize) -> Result<()> {
    let is_known = |expert: i32| expert == -1 || usize::try_from(expert).is_ok_and(|expert| expert < count);
    let Some(at) = experts.iter().position(|expert| !is_known(*expert)) else { return Ok(()) };
    let (token, choice) = (at / top.max(1), at % top.max(1));
    Err(Error::new(format!("`experts[{token}, {choice}]` is {}, and there are {count} experts", experts[at]))
        .help("they count from 0, and −1 stands for none"))
}

/// The rows along [`I2`] of the gate, and of the other half.
fn rows_of_halves() -> [Register<(I,), i32>; 2] {
    [index(I), index(I) + len(I)]
}
