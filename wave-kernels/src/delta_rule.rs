//! Linear attention with the gated delta rule, a chunk of tokens at a time.
//!
//! Within a chunk, let `fade[i]` be the sum of `g` up to token `i`, and `S` the state before the chunk. What token `i` adds to
//! the state is `k[i] ⊗ w[i]`, where
//!
//! ```text
//! w[i] = beta[i] × (v[i] − exp(fade[i]) × k[i]·S − Σ_{j < i} exp(fade[i] − fade[j]) × (k[i]·k[j]) × w[j])
//! ```
//!
//! That is a triangular system whose matrix does not depend on `S`. The first phase sums the gates, the second inverts that matrix for
//! all chunks at once, and the third carries the state through the chunks.

use std::f32::consts::LOG2_E;
use wave::prelude::*;

const CHUNK: i32 = 64;
/// A lower `g` forgets no more in `f32`, and would swamp the sums of the others.
const LEAST_GATE: f32 = -104.0;

dims! {
    /// The batch.
    pub B,
    /// The tokens.
    pub T,
    /// The heads.
    pub H,
    /// The size of a query or a key.
    pub D,
    /// The size of a value.
    pub DV,
    Chunks,
    // Three names for the tokens of a chunk.
    I = 64,
    J = 64,
    L = 64,
}

type Keys<F> = Memory<(B, T, H, D), F>;
type Square<Row, Column, F> = Register<(B, H, Chunks, Row, Column), F>;

/// For each token, `S ← exp(g)·S`, then `S ← S + k ⊗ beta·(v − k·S)`, and `out = scale·q·S`. `S` starts as zeros and ends in `state`.
///
/// The keys should have a length of about 1 or less, and `beta` should be from 0 to 2, or the recurrence itself grows without bound.
#[wave]
#[allow(clippy::too_many_arguments)]
pub fn gated_delta_rule<F: Float>(
    q: &Memory<(B, T, H, D), F>,
    k: &Memory<(B, T, H, D), F>,
    v: &Memory<(B, T, H, DV), F>,
    g: &Memory<(B, T, H), f32>,
    beta: &Memory<(B, T, H), f32>,
    scale: f32,
    out: &mut Memory<(B, T, H, DV), F>,
    state: &mut Memory<(B, H, D, DV), f32>,
) {
    recur(&prepare(q, k, g, beta), [q, k], v, Register::zeros(), scale, out, state);
}

/// [`gated_delta_rule`], where `S` starts as `initial`.
#[wave]
#[allow(clippy::too_many_arguments)]
pub fn gated_delta_rule_from<F: Float>(
    q: &Memory<(B, T, H, D), F>,
    k: &Memory<(B, T, H, D), F>,
    v: &Memory<(B, T, H, DV), F>,
    g: &Memory<(B, T, H), f32>,
    beta: &Memory<(B, T, H), f32>,
    initial: &Memory<(B, H, D, DV), f32>,
    scale: f32,
    out: &mut Memory<(B, T, H, DV), F>,
    state: &mut Memory<(B, H, D, DV), f32>,
) {
    recur(&prepare(q, k, g, beta), [q, k], v, read(initial), scale, out, state);
}

/// All about a chunk that does not depend on the state.
struct Prepared<F: Float> {
    /// In base 2.
    fades: Temporary<(B, H, Chunks, I), f32>,
    /// It turns each `v[j] − exp(fade[j]) × k[j]·S` into `w[i]`.
    solvers: Temporary<(B, H, Chunks, I, J), F>,
    /// How much of each `w[j]` the query `i` sees.
    weights: Temporary<(B, H, Chunks, I, J), F>,
}

fn prepare<F: Float>(
    q: &Memory<(B, T, H, D), F>,
    k: &Memory<(B, T, H, D), F>,
    g: &Memory<(B, T, H), f32>,
    beta: &Memory<(B, T, H), f32>,
) -> Prepared<F> {
    set_len(Chunks, len(T).div_ceil(CHUNK));
    let prepared = Prepared {
        fades: Temporary::new("fades"),
        solvers: Temporary::new("solvers"),
        weights: Temporary::new("weights"),
    };
    let token = (index(Chunks) * CHUNK).broadcast((Chunks, I)) + index(I).broadcast((Chunks, I));
    phase(|| {
        let g = read(g.view((B, H, Chunks, I), (B, token, H)));
        write(cumsum(select(g.lt(LEAST_GATE), LEAST_GATE, g) * LOG2_E, I), prepared.fades.output());
    });
    phase(|| {
        let square = (B, H, Chunks, I, J);
        let [q, k] = [q, k].map(|x| x.view((B, H, Chunks, I, D), (B, token, H, D)));
        let (fade, beta) = (prepared.fades.input(), beta.view((B, H, Chunks, I), (B, token, H)));
        let distance = index(I).broadcast(square) - index(J).broadcast(square);
        let decay = exp2(read(fade).broadcast(square) - read(fade.rename(I, J)).broadcast(square));
        let with_keys = |x| mma(read(x), read(k.rename(I, J)), Square::<I, J, f32>::zeros()) * decay;
        write(select(distance.ge(0), with_keys(q), 0.0).cast::<F>(), prepared.weights.output());

        let below = select(distance.gt(0), with_keys(k) * read(beta), 0.0);
        let inverse = if F::DTYPE.bytes() == 2 { invert::<f16>(below) } else { invert::<f32>(below) };
        write((inverse * read(beta.rename(I, J)).broadcast(square)).cast::<F>(), prepared.solvers.output());
    });
    prepared
}

/// The inverse of the identity plus `below`, which is zero on and above its diagonal. The products take the type `W`.
///
/// Each round joins the inverses of two blocks on the diagonal into one of twice the size. A series in the powers of `below`
/// takes as many products, but its terms grow huge where keys are alike.
#[wave(helper)]
fn invert<W: Float>(below: Square<I, J, f32>) -> Square<I, J, f32> {
    let square = (B, H, Chunks, I, J);
    let apart = index(I).broadcast(square) ^ index(J).broadcast(square);
    let mut inverse = apart.eq(0).cast::<f32>() - select(apart.eq(1), below, 0.0);
    for round in range(1, CHUNK.ilog2() as i32) {
        let (narrow, corner) = (inverse.cast::<W>(), select((apart >> round).eq(1), -below, 0.0).cast::<W>());
        let half = mma(narrow.rename(J, L), corner.rename(I, L), Square::<I, J, f32>::zeros());
        inverse = mma(half.cast::<W>().rename(J, L), narrow.rename(I, L), inverse);
    }
    inverse
}

#[wave(helper)]
fn recur<F: Float>(
    prepared: &Prepared<F>,
    [q, k]: [&Keys<F>; 2],
    v: &Memory<(B, T, H, DV), F>,
    initial: Register<(B, H, D, DV), f32>,
    scale: Scalar<f32>,
    out: &mut Memory<(B, T, H, DV), F>,
    last: &mut Memory<(B, H, D, DV), f32>,
) {
    phase(|| {
        let mut state = initial;
        for chunk in range(0, len(Chunks)) {
            let token = index(I) + chunk * CHUNK;
            let [q, k] = [q, k].map(|x| x.view((B, H, I, D), (B, token, H, D)));
            let fade = prepared.fades.input().view((B, H, I), (B, H, chunk, I));
            let [solver, weights] =
                [&prepared.solvers, &prepared.weights].map(|x| x.input().view((B, H, I, J), (B, H, chunk, I, J)));
            let (narrow, zeros) = (state.cast::<F>(), Register::<(B, H, I, DV), f32>::zeros());

            let recalled = mma(narrow, read(k.rename(I, J)), Register::<(B, H, J, DV), f32>::zeros());
            let v = read(v.view((B, H, I, DV), (B, token, H, DV)).rename(I, J)).cast::<f32>();
            let errors = v - recalled * exp2(read(fade.rename(I, J)));
            let added = mma(errors.cast::<F>(), read(solver), zeros);

            let earlier = mma(narrow, read(q.rename(I, L)), Register::<(B, H, L, DV), f32>::zeros());
            let earlier = earlier * exp2(read(fade.rename(I, L)));
            let seen = mma(added.cast::<F>(), read(weights.rename(I, L).rename(J, I)), earlier);
            write((seen * scale).cast::<F>(), out.view((B, H, I, DV), (B, token, H, DV)).rename(I, L));

            let at_end = read(fade.view((B, H), (B, H, CHUNK - 1)));
            let kept = added * exp2(at_end.broadcast((B, H, I)) - read(fade));
            state = mma(kept.cast::<F>(), read(k), state * exp2(at_end));
        }
        write(state, last);
    });
}
