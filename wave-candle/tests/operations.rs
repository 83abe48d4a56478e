//! Results and gradients against candle's own unfused operations in `f64` on the CPU. With the feature `cuda`, ours run on a GPU.

use candle_core::{D, DType, Device, Result, Tensor, Var};
use wave::AnyGradient;
use wave::prelude::{Constraints, Memory, dims, exp, read, sum, wave, write};
use wave_candle::*;

/// To candle, each opening of a GPU is another device, so a test keeps one.
fn device() -> Device {
    thread_local! {
        static DEVICE: Device =
            if cfg!(feature = "cuda") { Device::new_cuda(0).expect("there is a GPU") } else { Device::Cpu };
    }
    DEVICE.with(Device::clone)
}

/// About normal, the same in every run, and exact in `bf16` and `f16`.
fn random(shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    let values =
        (0..shape.iter().product()).map(|_: usize| f64::from(random.i8(-40..=40) + random.i8(-40..=40)) / 32.0);
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)
}

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// The result, and each input's gradient.
fn results(function: Function, shapes: &[&[usize]], dtype: DType, device: &Device) -> Result<Vec<Tensor>> {
    let make = |shape, seed| random(shape, seed)?.to_dtype(dtype)?.to_device(device);
    let variables = shapes.iter().zip(1..).map(|(shape, seed)| Var::from_tensor(&make(shape, seed)?));
    let variables = variables.collect::<Result<Vec<_>>>()?;
    let result = function(&Vec::from_iter(variables.iter().map(|it| it.as_tensor().clone())))?;
    let gradients = (&result * random(result.dims(), 0)?.to_dtype(dtype)?.to_device(device)?)?.sum_all()?.backward()?;
    let untracked = function(&Vec::from_iter(variables.iter().map(|it| it.as_detached_tensor())))?;
    let gradients = variables.iter().map(|it| gradients.get(it).expect("each input has a gradient"));
    [&result, &untracked]
        .into_iter()
        .chain(gradients)
        .map(|it| it.to_device(&Device::Cpu)?.to_dtype(DType::F64))
        .collect()
}

fn compare(ours: Function, unfused: Function, shapes: &[&[usize]], dtype: DType) -> Result<()> {
    let limit = [(DType::F32, 1e-5), (DType::F16, 2e-3)].iter().find(|it| it.0 == dtype).map_or(1.5e-2, |it| it.1);
    let norm = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f64>();
    let expected = results(unfused, shapes, DType::F64, &Device::Cpu)?;
    for (i, (actual, expected)) in results(ours, shapes, dtype, &device())?.iter().zip(&expected).enumerate() {
        let error = norm(&(actual - expected)?)? / norm(expected)?;
        assert!(error < limit, "result {i} is off by {error:.1e}");
    }
    Ok(())
}

/// `bias` is given how far a key lies after the query's own.
fn unfused(x: &[Tensor], cap: Option<f64>, bias: impl Fn(usize, i64) -> f64) -> Result<Tensor> {
    let ((_, m, heads, _), (_, n, key_heads, _)) = (x[0].dims4()?, x[1].dims4()?);
    let own = Tensor::from_iter((0..heads).map(|head| (head / (heads / key_heads)) as u32), &Device::Cpu)?;
    let by_head = |x: &Tensor| x.transpose(1, 2)?.contiguous();
    let (k, v) = (by_head(&x[1])?.index_select(&own, 1)?, by_head(&x[2])?.index_select(&own, 1)?);
    let scores = (by_head(&x[0])?.matmul(&k.t()?)? * f64::from(SCALE))?;
    let scores = cap.map_or(Ok(scores.clone()), |cap| (scores / cap)?.tanh()? * cap)?;
    let biases = (0..heads * m * n).map(|i| bias(i / (m * n), (i % n + m) as i64 - (i / n % m + n) as i64));
    let weights = scores.broadcast_add(&Tensor::from_vec(biases.collect(), (heads, m, n), &Device::Cpu)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?.matmul(&v)?.transpose(1, 2)
}

const SCALE: f32 = 0.125;
const SHAPES: &[&[usize]] = &[&[2, 70, 4, 64], &[2, 150, 2, 64], &[2, 150, 2, 64]];

fn hidden_unless(is_visible: bool) -> f64 {
    if is_visible { 0.0 } else { f64::NEG_INFINITY }
}

#[test]
fn attention() -> Result<()> {
    for (dtype, causal) in [(DType::F16, false), (DType::BF16, true)] {
        let theirs = |x: &[Tensor]| unfused(x, None, |_, after| hidden_unless(!causal || after <= 0));
        compare(&|x| flash_attn(&x[0], &x[1], &x[2], SCALE, causal), &theirs, SHAPES, dtype)?;
    }
    Ok(())
}

type Window = [Option<usize>; 2];

const NO_SLOPES: [f32; 4] = [0.0; 4];
const SLOPES: [f32; 4] = [0.5, 0.25, 0.125, 0.0];

/// The bias of a window and of ALiBi.
fn bias([left, right]: Window, slopes: [f32; 4]) -> impl Fn(usize, i64) -> f64 + Copy {
    move |head, after| {
        let is_within = |side: Option<usize>, distance| side.is_none_or(|keys| distance <= keys as i64);
        hidden_unless(is_within(left, -after) && is_within(right, after)) - f64::from(slopes[head]) * after.abs() as f64
    }
}

#[test]
fn windows_slopes_and_a_cap() -> Result<()> {
    for window @ [left, right] in [[Some(20), Some(0)], [Some(9), Some(5)]] {
        let ours = |x: &[Tensor]| {
            let slopes = Tensor::new(&SLOPES, x[0].device())?;
            flash_attn_alibi_windowed_softcap(&x[0], &x[1], &x[2], Some(&slopes), SCALE, left, right, 2.0)
        };
        compare(&ours, &|x| unfused(x, Some(2.0), bias(window, SLOPES)), SHAPES, DType::F16)?;
    }
    Ok(())
}

/// Where three sequences start and end among the queries, and among the keys.
const ENDS: [[u32; 4]; 2] = [[0, 37, 38, 100], [0, 37, 120, 190]];
const PACKED: &[&[usize]] = &[&[100, 4, 32], &[190, 2, 32], &[190, 2, 32]];

fn ends() -> Result<[Tensor; 2]> {
    Ok([Tensor::new(&ENDS[0], &device())?, Tensor::new(&ENDS[1], &device())?])
}

/// [`unfused`] within each sequence.
fn unfused_packed(x: &[Tensor], cap: Option<f64>, bias: impl Fn(usize, i64) -> f64 + Copy) -> Result<Tensor> {
    let sequence = |s: usize| {
        let own =
            |x: &Tensor, ends: [u32; 4]| x.narrow(0, ends[s] as usize, (ends[s + 1] - ends[s]) as usize)?.unsqueeze(0);
        unfused(&[own(&x[0], ENDS[0])?, own(&x[1], ENDS[1])?, own(&x[2], ENDS[1])?], cap, bias)?.squeeze(0)
    };
    Tensor::cat(&(0..3).map(sequence).collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn packed_sequences() -> Result<()> {
    let [queries, keys] = &ends()?;
    let causal = |x: &[Tensor]| flash_attn_varlen(&x[0], &x[1], &x[2], queries, keys, 62, 83, SCALE, true);
    compare(&causal, &|x| unfused_packed(x, None, bias([None, Some(0)], NO_SLOPES)), PACKED, DType::F16)?;
    let window @ [left, right] = [Some(9), None];
    let windowed =
        |x: &[Tensor]| flash_attn_varlen_windowed(&x[0], &x[1], &x[2], queries, keys, 62, 83, SCALE, left, right);
    compare(&windowed, &|x| unfused_packed(x, None, bias(window, NO_SLOPES)), PACKED, DType::F16)
}

#[test]
fn packed_sequences_with_slopes() -> Result<()> {
    let ([queries, keys], slopes) = (&ends()?, &Tensor::new(&SLOPES, &device())?);
    let causal =
        |x: &[Tensor]| flash_attn_varlen_alibi(&x[0], &x[1], &x[2], slopes, queries, keys, 62, 83, SCALE, true);
    compare(&causal, &|x| unfused_packed(x, None, bias([None, Some(0)], SLOPES)), PACKED, DType::BF16)?;
    let window @ [left, right] = [Some(9), Some(5)];
    let windowed = |x: &[Tensor]| {
        flash_attn_varlen_alibi_windowed(&x[0], &x[1], &x[2], slopes, queries, keys, 62, 83, SCALE, left, right)
    };
    compare(&windowed, &|x| unfused_packed(x, None, bias(window, SLOPES)), PACKED, DType::F16)?;
    let capped = |x: &[Tensor]| {
        let (q, k, v) = (&x[0], &x[1], &x[2]);
        flash_attn_varlen_alibi_windowed_softcap(q, k, v, Some(slopes), queries, keys, 62, 83, SCALE, None, None, 2.0)
    };
    compare(&capped, &|x| unfused_packed(x, Some(2.0), bias([None; 2], SLOPES)), PACKED, DType::F16)
}

const PAGE: usize = 32;
/// The pages of the sequences of [`ENDS`]. The first has only two.
const TABLE: [[u32; 3]; 3] = [[5, 2, 1000], [7, 0, 3], [8, 6, 1]];
const PAGED: &[&[usize]] = &[&[100, 4, 32], &[9, PAGE, 2, 32], &[9, PAGE, 2, 32]];

/// Where key `n` of sequence `s` is among all the tokens of the pages.
fn slot(s: usize, n: usize) -> usize {
    TABLE[s][n / PAGE] as usize * PAGE + n % PAGE
}

fn paged(x: &[Tensor], [left, right]: Window, cap: Option<f32>) -> Result<Tensor> {
    let ([queries, keys], table) = (&ends()?, &Tensor::new(&TABLE, &device())?);
    flash_attn_varlen_paged_windowed(
        &x[0], &x[1], &x[2], queries, keys, table, None, 62, 83, SCALE, left, right, PAGE, cap,
    )
}

#[test]
fn pages() -> Result<()> {
    let slots = (0..3).flat_map(|s| (0..ENDS[1][s + 1] - ENDS[1][s]).map(move |n| slot(s, n as usize) as u32));
    let slots = Tensor::from_iter(slots, &Device::Cpu)?;
    let packed = |pages: &Tensor| pages.flatten_to(1)?.index_select(&slots, 0);
    for (window, cap) in [([None, Some(0)], None), ([None; 2], Some(2.0)), ([Some(9), Some(5)], None)] {
        let theirs = |x: &[Tensor]| {
            unfused_packed(&[x[0].clone(), packed(&x[1])?, packed(&x[2])?], cap.map(f64::from), bias(window, NO_SLOPES))
        };
        compare(&|x| paged(x, window, cap), &theirs, PAGED, DType::F16)?;
    }
    Ok(())
}

/// A server gives the pages that have left a window to other sequences.
#[test]
fn what_no_query_sees_may_be_anything() -> Result<()> {
    let make = |(shape, seed): (&&[usize], u64)| random(shape, seed)?.to_dtype(DType::F16)?.to_device(&device());
    let clean = PAGED.iter().zip(1..).map(make).collect::<Result<Vec<_>>>()?;
    // The one query of the second sequence sees the keys 73 to 82.
    let mut poison = vec![0f32; 9 * PAGE];
    (0..73).chain(83..3 * PAGE).for_each(|n| poison[slot(1, n)] = f32::NAN);
    let poison = Tensor::from_vec(poison, (9, PAGE, 1, 1), &device())?.to_dtype(DType::F16)?;
    let spoiled = [clean[0].clone(), clean[1].broadcast_add(&poison)?, clean[2].broadcast_add(&poison)?];
    let result = |x: &[Tensor]| paged(x, [Some(9), Some(0)], None)?.to_dtype(DType::F32)?.to_vec3::<f32>();
    assert!(result(&spoiled)? == result(&clean)?);
    Ok(())
}

dims!(M, N);
type Matrix = Memory<(M, N), f32>;

#[wave]
#[allow(clippy::too_many_arguments)]
fn blend(
    a: &Matrix,
    b: &Matrix,
    c: &Matrix,
    by: f32,
    d: &Matrix,
    e: &Matrix,
    f: &Matrix,
    out: &mut Matrix,
    sums: &mut Memory<(M,), f32>,
) {
    write(read(a) * read(b) + exp(read(c) * by) * read(d), out);
    write(sum(read(e) * read(f) * read(a), N), sums);
}

/// It has more inputs than an operation of candle's, and two outputs. One input is a view, and two are the same.
#[test]
fn a_kernel_of_ones_own() -> Result<()> {
    let (operation, view) = (Operation::new(blend()), |x: &Tensor| x.t()?.narrow(0, 2, 5));
    let ours = |x: &[Tensor]| {
        let [a, b, c, d, e] = [&x[0], &view(&x[1])?, &x[2], &x[3], &x[4]].map(Input::from);
        let outputs = operation.apply(&[a, b, c.clone(), 0.5.into(), d, e, c])?;
        outputs[0].broadcast_mul(&outputs[1].unsqueeze(1)?)
    };
    let theirs = |x: &[Tensor]| {
        let out = ((&x[0] * view(&x[1])?)? + ((&x[2] * 0.5)?.exp()? * &x[3])?)?;
        out.broadcast_mul(&((&x[4] * &x[2])? * &x[0])?.sum_keepdim(1)?)
    };
    compare(&ours, &theirs, &[&[5, 33], &[33, 8], &[5, 33], &[5, 33], &[5, 33]], DType::F32)
}

#[wave]
fn rounded(x: &Matrix, out: &mut Matrix) {
    write(read(x).cast::<i32>().cast::<f32>(), out);
}

#[wave]
fn straight_through(grad_out: &Matrix, grad_x: &mut Matrix) {
    write(read(grad_out), grad_x);
}

fn refused<T>(result: Result<T>, phrase: &str) {
    let said = result.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(said.contains(phrase), "`{phrase}` is not in: {said}");
}

#[test]
fn a_gradient_that_cannot_be_derived() -> Result<()> {
    let x = Var::new(&[[1.5f32, -2.5]], &device())?;
    let apply = |operation: Operation| operation.apply(&[x.as_tensor().into()]).map(|mut it| it.remove(0));
    let out = apply(Operation::new(rounded()))?;
    assert_eq!(out.to_vec2::<f32>()?, [[1.0, -2.0]]);
    refused(out.backward(), "gradient");
    let by_hand = AnyGradient::from_kernels(rounded(), straight_through()).expect("the names agree");
    let gradients = (apply(Operation::new(rounded()).with_gradient(by_hand))? * 3.0)?.backward()?;
    assert_eq!(gradients.get(&x).expect("it has one").to_vec2::<f32>()?, [[3.0, 3.0]]);
    Ok(())
}

#[test]
fn mistakes() -> Result<()> {
    let (operation, x) = (Operation::new(rounded()), Tensor::zeros((2, 3), DType::F32, &device())?);
    refused(operation.apply(&[]), "takes the inputs x, and 0 were given");
    refused(operation.apply(&[1.0.into()]), "no tensor");
    refused(operation.apply(&[(&x.to_dtype(DType::F16)?).into()]), "must be f32, and it is f16");
    refused(operation.apply(&[(&x.flatten_all()?).into()]), "must be of shape [M, N]");
    let pages = &Tensor::zeros((2, PAGE, 1, 8), DType::F32, &device())?;
    let paged = |prefixes, page| {
        flash_attn_varlen_paged_windowed(&x, pages, pages, &x, &x, &x, prefixes, 1, 1, 1.0, None, None, page, None)
    };
    refused(paged(Some(&x), PAGE), "`mm_prefix_ranges` is not implemented");
    refused(paged(None, 16), "is 16, and a page of `k` has 32 tokens");
    let top_k = wave_kernels::top_k::<f32>();
    refused(Operation::new(&top_k).apply(&[(&x).into()]), "`K`");
    let outputs =
        Operation::new(top_k.with(Constraints::new().size(wave_kernels::sampling::K, 2))).apply(&[(&x).into()])?;
    assert_eq!(outputs[1].to_vec2::<i32>()?, [[0, 1]; 2]);
    Ok(())
}
