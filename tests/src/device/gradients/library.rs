//! The library's gradients. In `f64` they agree with finite differences, and in 16 bits they are near those.

use super::{Problem, in_one_pass};
use crate::{Case, Outcome, ensure};
use libtest_mimic::Failed;
use wave::prelude::*;
use wave::{AnyGradient, AnyKernel, DType, Wrt};
use wave_harness::host::Tensors;
use wave_kernels::registry;

type Change = fn(Problem) -> Outcome<Problem>;

const HEADS: &str = "B=2 H=4 HKV=2 M=70 N=85 D=32 DV=16";
const SQUARE: &str = "B=1 H=2 HKV=2 M=150 N=150 D=64 DV=64 DOCS=3";
const WIDE: &str = "B=1 H=2 HKV=1 M=170 N=300 D=128 DV=128";
const TOKENS: &str = "TQ=143 TK=143 H=4 HKV=2 D=32 DV=32 OFFSETS=5";
const QKV: &[&str] = &["q", "k", "v"];

fn scaled(problem: Problem) -> Outcome<Problem> {
    problem.with("scale", [0.2])
}

/// Keys 60 and up are hidden from all, and query 1 sees none.
fn biased(problem: Problem) -> Outcome<Problem> {
    let bias = |i: usize, x| match (i / 85 % 70, i % 85) {
        (1, _) | (_, 60..) => f64::NEG_INFINITY,
        _ => x,
    };
    scaled(problem)?.changed("bias", bias)
}

/// Tokens 0, 1 and 140 on are in no sequence, and hold NaN. The third sequence has no keys, and the fourth no queries.
fn packed(mut problem: Problem) -> Outcome<Problem> {
    for (name, row) in [("q", 4 * 32), ("k", 2 * 32), ("v", 2 * 32), ("grad_out", 4 * 32)] {
        problem = problem.changed(name, |i, x| if (2..140).contains(&(i / row)) { x } else { f64::NAN })?;
    }
    scaled(problem)?.with("cu_seqlens_q", [2, 9, 130, 140, 140])?.with("cu_seqlens_k", [2, 40, 135, 135, 140])
}

fn labelled(problem: Problem) -> Outcome<Problem> {
    problem.with("labels", [5, 332, -100, 0, 333, 64, 255])?.changed("x", |_, x| x / 16.0)
}

pub fn all() -> Vec<Case> {
    let small: Change = |it| it.with("epsilon", [1e-5]);
    let table: &[(&str, &str, &[&str], Change)] = &[
        ("attention", HEADS, QKV, scaled),
        ("attention causal=top_left", SQUARE, QKV, scaled),
        ("attention causal=bottom_right", "B=1 H=2 HKV=1 M=90 N=37 D=128 DV=128", QKV, scaled),
        ("attention causal=bottom_right window=20 softcap=3", HEADS, QKV, scaled),
        ("attention bias=T", HEADS, &["q", "k", "v", "bias"], biased),
        ("alibi_attention causal=top_left", HEADS, QKV, |it| scaled(it)?.with("slopes", [0.5, 0.25, 0.125, 0.0])),
        ("document_attention causal=top_left", SQUARE, QKV, |it| scaled(it)?.with("starts", [100, 7, 64])),
        ("varlen_attention causal=bottom_right", TOKENS, QKV, packed),
        ("dropout_attention causal=top_left", HEADS, QKV, |it| scaled(it)?.with("dropout", [0.3])),
        ("attention one_pass", HEADS, QKV, scaled),
        ("attention causal=top_left one_pass", SQUARE, QKV, scaled),
        ("attention causal=bottom_right window=99 one_pass", WIDE, QKV, scaled),
        ("attention causal=bottom_right long_tiles one_pass", WIDE, QKV, scaled),
        ("attention long_tiles one_pass", "B=1 H=1 HKV=1 M=600 N=200 D=64 DV=64", QKV, scaled),
        ("attention causal=bottom_right long_tiles in_order", WIDE, QKV, scaled),
        ("varlen_attention causal=bottom_right one_pass", TOKENS, QKV, packed),
        ("linear_cross_entropy", "R=37 C=300 V=333", &["x", "weight"], labelled),
        ("gemm out_dtype=T", "M=70 N=45 K=300", &["a", "b"], Ok),
        ("batched_gemm out_dtype=T", "B=2 M=33 N=300 K=20", &["a", "b"], Ok),
        ("softmax", "R=5 C=333", &["x"], Ok),
        ("rms_norm", "R=37 C=200", &["x", "weight"], small),
        ("layer_norm", "R=37 C=200", &["x", "weight", "bias"], small),
        ("rotary", "S=9 H=3 D=32", &["x"], |it| it.with("base", [1e4])),
        ("swiglu", "R=5 C=333", &["gate", "up"], |it| it.changed("gate", |i, x| if i == 0 { -200.0 } else { x })),
    ];
    let cases = table.iter().flat_map(|&(recipe, lengths, inputs, change)| {
        [DType::F64, DType::F16, DType::BF16].map(|dtype| {
            let case = Case::new(format!("library::{recipe} dtype={dtype}"), move |device| {
                check(device, recipe, dtype, inputs, |kernel| change(Problem::random(kernel, lengths)?))
            });
            match dtype {
                DType::F64 => case.reference_only(),
                DType::F16 => case.compiled_only(),
                _ => case.compiled_only().on_request(),
            }
        })
    });
    let by_hand = [Case::new("library::moe f16", experts::<f16>), Case::new("library::moe bf16", experts::<bf16>)];
    cases.chain(by_hand).chain([Case::new("library::logits_in_chunks", logits_in_chunks)]).collect()
}

/// The gradient by hand, against the derived one of a layer that runs every expert on every token.
fn experts<F: Float>(device: &Device) -> Outcome {
    use wave_kernels::moe::{C, E, I, I2, T, TOP};
    #[wave]
    fn dense(
        x: &Memory<(T, C), f64>,
        gate_up: &Memory<(E, I2, C), f64>,
        down: &Memory<(E, C, I), f64>,
        experts: &Memory<(T, TOP), i32>,
        shares: &Memory<(T, TOP), f64>,
        out: &mut Memory<(T, C), f64>,
    ) {
        let is_chosen = read(experts).broadcast((T, TOP, E)).eq(index(E).broadcast((T, TOP, E)));
        let share = sum(select(is_chosen, read(shares).broadcast((T, TOP, E)), 0.0), TOP);
        let [gate, up] = [index(I), index(I) + len(I)]
            .map(|row| mma(read(x), read(gate_up.view((E, I, C), (E, row, C))), Register::<(T, E, I), f64>::zeros()));
        write(mma(gate / (1.0 + exp(-gate)) * up * share, read(down), Register::<(T, C), f64>::zeros()), out);
    }
    let by_hand = AnyGradient::from_kernels(wave_kernels::moe::<F>(), wave_kernels::moe_backward::<F>())?;
    let derived = dense().erased().gradient(&Wrt::new(["x", "gate_up", "down", "shares"]))?;
    // Expert 1 gets no token, expert 0 gets most, and some tokens go nowhere or twice to one.
    let problem = Problem::random(by_hand.forward_kernel(), "T=77 C=72 I=40 I2=80 E=4 TOP=2")?;
    let problem = problem.with("experts", [0, 3, 2, 0, -1, -1, 0, 0, 0, -1])?.changed("x", |_, x| x / 4.0)?;
    compare(F::DTYPE, problem.gradients(device, &by_hand)?, problem.gradients(&Device::reference(), &derived)?)
}

/// Where the lengths are not known, the gradient of the logits is made a chunk at a time. Here one chunk is ragged, and
/// five are empty.
fn logits_in_chunks(device: &Device) -> Outcome {
    use wave_kernels::cross_entropy::{R, V};
    let (whole, wrt) = (build("linear_cross_entropy", DType::F16)?, Wrt::new(["x", "weight"]));
    let problem = labelled(Problem::random(&whole, "R=21 C=264 V=600")?)?;
    let in_chunks = whole.with(Constraints::new().dynamic(R).dynamic(V)).gradient(&wrt)?;
    let text = in_chunks.backward_kernel().ir()?;
    ensure!(
        text.contains("mut f16[R, V#chunk]") && !text.contains("mut f16[R, V]"),
        "the logits are whole in:\n{text}"
    );
    let exact = build("linear_cross_entropy", DType::F64)?.gradient(&wrt)?;
    compare(DType::F16, problem.gradients(device, &in_chunks)?, problem.gradients(&Device::reference(), &exact)?)
}

/// `recipe` has a kernel's name and then its settings, in which `T` stands for `dtype`. Words with no `=` are for the test.
fn build(recipe: &str, dtype: DType) -> Outcome<AnyKernel> {
    let recipe = format!("{recipe} dtype=T").replace("=T", &format!("={dtype}"));
    let (name, settings) = recipe.split_once(' ').ok_or("no name")?;
    let settings: Vec<_> = settings.split(' ').filter_map(|setting| setting.split_once('=')).collect();
    Ok(registry::find(name)?.build(&settings)?.kernel)
}

fn check(
    device: &Device,
    recipe: &str,
    dtype: DType,
    inputs: &[&str],
    problem: impl Fn(&AnyKernel) -> Outcome<Problem>,
) -> Outcome {
    let (kernel, exact, wrt) = (build(recipe, dtype)?, build(recipe, DType::F64)?, Wrt::new(inputs.iter().copied()));
    let problem = problem(&kernel)?;
    let derive = |wrt: Wrt| {
        // Short lengths get tiles of one warpgroup, which hands nothing over and takes no turns.
        let tiles =
            recipe.contains("long_tiles").then(|| Constraints::new().workgroup(wave_kernels::attention::N, 128));
        let gradient = kernel.gradient(&wrt)?.with(tiles.unwrap_or_default());
        match recipe.rsplit(' ').next() {
            Some("one_pass") => in_one_pass(&gradient)?.ok_or(Failed::from("atomic adds save no product")),
            Some("in_order") => Ok(gradient.with(Constraints::new().deterministic(true))),
            _ => Ok(gradient),
        }
    };
    if dtype == DType::F64 {
        // The log-sum-exp is an `f32`, too coarse for a finite difference.
        let first = kernel.parameters()?.into_iter().find(|parameter| parameter.output).ok_or("no output")?;
        return problem.check(device, &kernel, &derive(wrt.of([first.name]))?);
    }
    let expected = problem.gradients(&Device::reference(), &exact.gradient(&wrt)?)?;
    compare(dtype, problem.gradients(device, &derive(wrt)?)?, expected)
}

fn compare(dtype: DType, actual: Tensors, expected: Tensors) -> Outcome {
    let rounding = if dtype == DType::F16 { 2f64.powi(-11) } else { 2f64.powi(-8) };
    for (name, actual) in actual {
        let (actual, expected) = (actual.values(&[]), expected[&name].values(&[]));
        let size = expected.iter().fold(0.0, |size, x| x.abs().max(size));
        // The weights, their gradients and the result are each rounded once.
        let wrong =
            actual.iter().zip(&expected).position(|(a, b)| (a - b).abs().total_cmp(&(3.0 * rounding * size)).is_gt());
        ensure!(wrong.is_none(), "the gradient of `{name}` has {:?}", wrong.map(|i| (i, actual[i], expected[i], size)));
    }
    Ok(())
}
