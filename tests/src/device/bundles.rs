//! Launching from bundles.

use super::numbers::{cells, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::args::{In, Out, Scalar};
use wave::prelude::*;
use wave::{Argument, Bundle, DType, Kernel};
use wave_harness::host::HostTensor;
use wave_harness::oracle;

dims!(M, N, K);

pub fn all() -> Vec<Case> {
    cases![any_strides_and_lengths, attention, sizes_under_one_name, typed_checks, version_1, version_2]
        .into_iter()
        .map(Case::precompiled)
        .collect()
}

#[wave(workgroup(M = 64, N = 64), tiling(K = 32))]
fn product(a: &Memory<(M, K), f16>, b: &Memory<(N, K), f16>, by: f32, c: &mut Memory<(M, N), f32>) {
    let mut acc = Register::<(M, N), f32>::zeros();
    for _ in reduction(K) {
        acc = mma(read(a), read(b), acc);
    }
    write(acc * by, c);
}

type Product = Kernel<(In<f16>, In<f16>, Scalar<f32>, Out<f32>)>;

#[wave]
fn tile_of(#[config] plus: i32, out: &mut Memory<(N,), i32>) {
    write(tile_size(N) + plus, out);
}

mod reworded {
    use super::*;

    /// It does what `tile_of(0)` does, but its IR has other numbers and another order.
    #[wave]
    pub fn tile_of(out: &mut Memory<(N,), i32>) {
        let zero = Register::<(), i32>::splat(0);
        print("the length", len(N));
        write(tile_size(N) + zero, out);
    }
}

fn reopened(bundle: &Bundle) -> wave::Result<Bundle> {
    // SAFETY: the compiler made it.
    unsafe { Bundle::from_bytes(&bundle.to_bytes()) }
}

/// The offset of `a`, the lengths, the strides of `a`, and the factor.
type Launch = (usize, [usize; 3], [usize; 2], f32);

/// Each variant of [`product`] is the first to fit one of these.
const LAUNCHES: [Launch; 5] = [
    (0, [70, 40, 72], [72, 1], 2.0),
    (0, [70, 40, 72], [0, 1], -2.0),
    (1, [70, 33, 50], [50, 1], 2.0),
    (0, [3, 5, 0], [1, 1], 0.0),
    (3, [70, 33, 50], [1, 71], 0.5),
];

fn check_product(device: &Device, kernel: &Product, launches: &[Launch]) -> Outcome {
    let values = small(9000, 1);
    let memory = tensor::<f16>(device, &[9000], &values)?;
    for &(offset, [m, n, k], strides, by) in launches {
        let (a, b) = (memory.strided(offset, &[m, k], &strides)?, memory.strided(8, &[n, k], &[k, 1])?);
        let mut c = poisoned(device, &[m, n])?;
        kernel.launch(device, (&a, &b, by, &mut c))?;
        let term =
            |i: usize, j: usize, l: usize| values[offset + i * strides[0] + l * strides[1]] * values[8 + j * k + l];
        let sums = cells(m, n).map(|(i, j)| (0..k).map(|l| term(i, j, l)).sum::<f64>() * f64::from(by));
        expect(&format!("{m} × {n} × {k} with strides {strides:?}"), &c, sums)?;
    }
    Ok(())
}

fn any_strides_and_lengths(device: &Device) -> Outcome {
    let mut bundle = Bundle::new();
    bundle.add("product", product(), &[device.target()])?;
    check_product(device, &reopened(&bundle)?.kernel("product")?.typed()?, &LAUNCHES)?;
    // A bundle of an earlier release knows the kernel for the one that it has.
    Ok(stored()?.merge(bundle)?)
}

/// Both products of attention, on tensors that are aligned, that start at element 1, and that are transposed.
fn attention(device: &Device) -> Outcome {
    use wave_kernels::attention::{Causal, D, DV, Options};
    let kernel = wave_kernels::attention::<f16>(Options::default().causal(Causal::BottomRight));
    let mut bundle = Bundle::new();
    bundle.add("attention", kernel.with(Constraints::new().size(D, 32).size(DV, 32)), &[device.target()])?;
    let (kernel, memory) = (bundle.kernel("attention")?, HostTensor::random(DType::F16, &[20000], 1)?.upload(device)?);
    let settings = [("causal".to_owned(), "bottom_right".to_owned())];
    for (offset, rows, columns) in [(0_usize, 32, 1), (1, 33, 1), (0, 1, 80)] {
        let view =
            |start: usize, heads, n| memory.strided(start + offset, &[1, heads, n, 32], &[0, 2600, rows, columns]);
        let (q, k, v) = (view(0, 2, 37)?, view(6000, 1, 67)?, view(12000, 1, 67)?);
        let (mut out, mut lse) = (poisoned::<f16>(device, &[1, 2, 37, 32])?, poisoned::<f32>(device, &[1, 2, 37])?);
        let scale = Argument::scalar(32f32.sqrt().recip());
        kernel.launch(device, &[(&q).into(), (&k).into(), (&v).into(), scale, (&mut out).into(), (&mut lse).into()])?;
        let inputs = [("q", q), ("k", k), ("v", v)].map(|(name, x)| Ok((name.to_owned(), HostTensor::download(&x)?)));
        let (inputs, out) = (inputs.into_iter().collect::<Outcome<_>>()?, HostTensor::download(&out.erased())?);
        for (h, m) in cells(2, 37) {
            let expected = oracle::row("attention", &settings, &inputs, &[0, h, m]).ok_or("there is no formula")?;
            let error = oracle::error(&out.values(&[0, h, m]), &expected);
            ensure!(error < oracle::tolerance("attention", DType::F16, DType::F16), "{rows}, {columns}: {error:e}");
        }
    }
    Ok(())
}

fn sizes_under_one_name(device: &Device) -> Outcome {
    let (mut bundle, targets) = (Bundle::new(), [device.target()]);
    let tiled = |tile| tile_of(0).with(Constraints::new().workgroup(N, tile));
    let check = |bundle: &Bundle, length, tile| {
        let mut out = poisoned::<i32>(device, &[length])?;
        reopened(bundle)?.kernel("tile")?.launch(device, &[(&mut out).into()])?;
        expect("the tile", &out, vec![tile; length])
    };
    bundle.add("tile", tiled(64).with(Constraints::new().size(N, 8)), &targets)?;
    bundle.add("tile", tiled(128).with(Constraints::new().size(N, 12)), &targets)?;
    let launch = bundle.kernel("tile")?.launch(device, &[(&mut poisoned::<i32>(device, &[9])?).into()]);
    refused(launch, &["`N` is 9", "there is code for N = 8; N = 12"])?;
    bundle.add("tile", reworded::tile_of().with(Constraints::new().workgroup(N, 256)), &targets)?;
    bundle.add("tile", tiled(512).with(Constraints::new().size(N, 8)), &targets)?;
    refused(bundle.add("tile", tile_of(1), &targets), &["another kernel called `tile`"])?;
    [(8, 512.0), (12, 128.0), (9, 256.0)].into_iter().try_for_each(|(length, tile)| check(&bundle, length, tile))
}

fn stored() -> wave::Result<Bundle> {
    wave::include_bundle!("../../fixtures/version-1.wave")
}

fn typed_checks(device: &Device) -> Outcome {
    let bundle = stored()?;
    refused(bundle.kernel("produce"), &["no kernel called `produce`", "product"])?;
    let kernel = bundle.kernel("product")?;
    refused(
        kernel.clone().typed::<(In<f16>, In<bf16>, Scalar<f32>, Out<f32>)>(),
        &["takes (In<f16>, In<f16>, Scalar<f32>, Out<f32>), and not (In<f16>, In<bf16>,"],
    )?;
    let kernel: Product = kernel.typed()?;
    let launch = |device: &Device, kernel: &Product, k| {
        let (a, b) = (Tensor::zeros(device, &[4, 8])?, Tensor::zeros(device, &[4, k])?);
        kernel.launch(device, (&a, &b, 1.0, &mut Tensor::zeros(device, &[4, 4])?))
    };
    refused(launch(device, &kernel, 9), &["`K` is 8 in `a` [4, 8], but 9 in `b` [4, 9]"])?;
    refused(launch(device, &kernel.with(Constraints::new().stages(2)), 8), &["compiled already"])?;
    refused(launch(&Device::reference(), &kernel, 8), &["compiled for gfx942, sm_80", "reference"])
}

/// The file is never made again: it stands for those that users have, cut down to one variant for each target.
/// `product` takes any strides, and has no code for `sm_90a`, where that for `sm_80` must do. `split` takes aligned
/// rows, and has tensor maps, a workspace and two dispatches.
fn version_1(device: &Device) -> Outcome {
    let bundle = stored()?;
    ensure!(bundle.names().eq(["product", "split"]), "it has {bundle:?}");
    for (name, launches, targets) in [
        ("product", &LAUNCHES[..], &[Target::Gfx942, Target::Sm80, Target::Sm90a][..]),
        ("split", &LAUNCHES[..1], &[Target::Gfx942, Target::Sm90a]),
    ] {
        match check_product(device, &bundle.kernel(name)?.typed()?, launches) {
            outcome if targets.contains(&device.target()) => outcome?,
            outcome => ensure!(format!("{outcome:?}").contains("cannot run on"), "`{name}` gave {outcome:?}"),
        }
    }
    Ok(())
}

/// The file is never made again either. It has the gradient for `a` of `(a · bᵀ)²`, for aligned rows. On `sm_90a`, the
/// backward kernel has a tensor map of a temporary tensor.
fn version_2(device: &Device) -> Outcome {
    let gradient = wave::include_bundle!("../../fixtures/version-2.wave")?.gradient("squared")?;
    let (m, n, k) = (70, 264, 16);
    let (a, b, upstream) = (small(m * k, 1), small(n * k, 2), small(m * n, 3));
    let inputs = [tensor::<f16>(device, &[m, k], &a)?, tensor(device, &[n, k], &b)?];
    let (mut out, grad_out) = (poisoned::<f32>(device, &[m, n])?, tensor::<f32>(device, &[m, n], &upstream)?);
    let mut grad_a = poisoned::<f16>(device, &[m, k])?;
    let arguments = [(&inputs[0]).into(), (&inputs[1]).into(), (&mut out).into()];
    let saved = gradient.forward(device, &arguments);
    if ![Target::Gfx942, Target::Sm90a].contains(&device.target()) {
        return refused(saved, &["cannot run on"]);
    }
    gradient.backward(device, &arguments, &saved?, &[(&grad_out).into(), (&mut grad_a).into()])?;
    let product = |i: usize, j: usize| (0..k).map(|l| a[i * k + l] * b[j * k + l]).sum::<f64>();
    let exact = |(i, l)| (0..n).map(|j| 2.0 * upstream[i * n + j] * product(i, j) * b[j * k + l]).sum();
    expect("the gradient", &grad_a, cells(m, k).map(exact))
}
