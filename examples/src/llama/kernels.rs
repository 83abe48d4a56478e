//! The model's kernels: the library's, and the few that join them.

use wave::Kernel;
use wave::args::{In, Out, Scalar as Value};
use wave::prelude::*;
use wave_kernels::attention::{Causal, D, HKV, Options, P, PAGE};
use wave_kernels::gemm::{K, M, N, product};

dims!(Table);

/// Row `m` of `out` is row `ids[m]` of `table`.
#[wave]
fn pick_rows<T: Float>(table: &Memory<(Table, N), T>, ids: &Memory<(M,), i32>, out: &mut Memory<(M, N), T>) {
    write(read(table.view((M, N), (read(ids), N))), out);
}

/// `sum += x · weightᵀ`: the library's product, with the residual connection as its epilogue.
#[wave]
fn add_linear<T: Float<Accumulator = f32>>(
    x: &Memory<(M, K), T>,
    weight: &Memory<(N, K), T>,
    sum: &mut Memory<(M, N), T>,
) {
    write((product(x, weight) + read(sum).cast::<f32>()).cast::<T>(), sum);
}

/// Puts each token's key and value in its slot of the cache.
#[wave]
fn store<T: Float>(
    k: &Memory<(M, HKV, D), T>,
    v: &Memory<(M, HKV, D), T>,
    slots: &Memory<(M,), i32>,
    k_pages: &mut Memory<(P, PAGE, HKV, D), T>,
    v_pages: &mut Memory<(P, PAGE, HKV, D), T>,
) {
    let slot = read(slots);
    for (new, pages) in [(k, k_pages), (v, v_pages)] {
        write(read(new), pages.view((M, HKV, D), (slot / len(PAGE), slot % len(PAGE), HKV, D)));
    }
}

/// Gives weights the model's type.
#[wave]
pub(super) fn convert<From: Float, To: Float>(from: &Memory<(N,), From>, to: &mut Memory<(N,), To>) {
    write(read(from).cast::<To>(), to);
}

type Ids = In<i32>;

/// A kernel remembers the plans of its launches, so the model keeps each.
#[expect(clippy::type_complexity, reason = "a kernel's type lists its arguments")]
pub(super) struct Kernels<T> {
    pub pick_rows: Kernel<(In<T>, Ids, Out<T>)>,
    pub rms_norm: Kernel<(In<T>, In<T>, Value<f32>, Out<T>)>,
    pub linear: Kernel<(In<T>, In<T>, Out<T>)>,
    pub add_linear: Kernel<(In<T>, In<T>, Out<T>)>,
    pub logits: Kernel<(In<T>, In<T>, Out<f32>)>,
    pub rotary: Kernel<(In<T>, Ids, Value<f32>, Out<T>)>,
    pub store: Kernel<(In<T>, In<T>, Ids, Out<T>, Out<T>)>,
    pub packed: Kernel<(In<T>, In<T>, In<T>, Ids, Ids, Value<f32>, Out<T>)>,
    pub paged: Kernel<(In<T>, In<T>, In<T>, Ids, Ids, Value<f32>, Out<T>)>,
    pub swiglu: Kernel<(In<T>, In<T>, Out<T>)>,
}

impl<T: Float<Accumulator = f32>> Kernels<T> {
    pub fn new() -> Self {
        Self {
            pick_rows: pick_rows(),
            rms_norm: wave_kernels::rms_norm(),
            linear: wave_kernels::gemm(),
            add_linear: add_linear(),
            logits: wave_kernels::gemm(),
            rotary: wave_kernels::rotary(),
            store: store(),
            packed: wave_kernels::varlen_attention(Options::default().causal(Causal::TopLeft)),
            paged: wave_kernels::paged_attention(Options::default()),
            swiglu: wave_kernels::swiglu(),
        }
    }
}
