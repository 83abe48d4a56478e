//! Results and gradients against candle's own unfused operations in `f64` on the CPU. With the feature `cuda`, ours run on a GPU.

use candle_core::{D, DType, Device, Result, Tensor, Var};
use wave::AnyGradient;
use wave::prelude::{Constraints, Memory, dims, exp, read, sum, wave, write};
use wave_candle::*;

fn device() -> Device {
    if cfg!(feature = "cuda") { Device::new_cuda(0).expect("there is a GPU") } else { Device::Cpu }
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

#[test]
fn windows_slopes_and_a_cap() -> Result<()> {
    let slopes = [0.5f32, 0.25, 0.125, 0.0];
    for (left, right) in [(20, 0), (9, 5)] {
        let ours = |x: &[Tensor]| {
            let slopes = Tensor::new(&slopes, x[0].device())?;
            flash_attn_alibi_windowed_softcap(&x[0], &x[1], &x[2], Some(&slopes), SCALE, Some(left), Some(right), 2.0)
        };
        let bias = |head: usize, after: i64| {
            hidden_unless((-(left as i64)..=right as i64).contains(&after))
                - f64::from(slopes[head]) * after.abs() as f64
        };
        compare(&ours, &|x| unfused(x, Some(2.0), bias), SHAPES, DType::F16)?;
    }
    Ok(())
}

#[test]
fn packed_sequences() -> Result<()> {
    let ours = |x: &[Tensor]| {
        let ends = Tensor::new(&[0u32, 37, 100], x[0].device())?;
        flash_attn_varlen(&x[0], &x[1], &x[2], &ends, &ends, 63, 63, SCALE, true)
    };
    let theirs = |x: &[Tensor]| {
        let parts = [(0, 37), (37, 63)].map(|(start, length)| {
            let own = x.iter().map(|it| it.narrow(0, start, length)?.unsqueeze(0)).collect::<Result<Vec<_>>>()?;
            unfused(&own, None, |_, after| hidden_unless(after <= 0))?.squeeze(0)
        });
        Tensor::cat(&parts.into_iter().collect::<Result<Vec<_>>>()?, 0)
    };
    compare(&ours, &theirs, &[&[100, 2, 32][..]; 3], DType::F16)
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
    refused(flash_attn_varlen_windowed(&x, &x, &x, &x, &x, 1, 1, 1.0, Some(3), None), "must be causal");
    let top_k = wave_kernels::top_k::<f32>();
    refused(Operation::new(&top_k).apply(&[(&x).into()]), "`K`");
    let outputs =
        Operation::new(top_k.with(Constraints::new().size(wave_kernels::sampling::K, 2))).apply(&[(&x).into()])?;
    assert_eq!(outputs[1].to_vec2::<i32>()?, [[0, 1]; 2]);
    Ok(())
}
