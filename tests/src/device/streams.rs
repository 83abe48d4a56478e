//! Launches on the caller's memory and streams, and in the caller's graphs.

use super::driver::Stream;
use super::numbers::{cells, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases};
use wave::args::{In, Out};
use wave::prelude::*;
use wave::{AnyTensor, Bundle, Kernel};
use wave_kernels::gemm::{K, gemm};

pub fn all() -> Vec<Case> {
    let on_streams = cases![two_streams, a_graph, a_graph_with_a_workspace, a_graph_of_a_first_launch];
    cases![borrowed_memory, threads_share_a_workspace]
        .into_iter()
        .chain(on_streams.into_iter().map(Case::on_streams))
        .collect()
}

const ROWS: usize = 70;
const COLUMNS: usize = 40;
const DEPTH: usize = 520;

type Gemm = Kernel<(In<f16>, In<f16>, Out<f32>)>;

/// It needs a workspace, and a second dispatch.
fn split() -> Gemm {
    gemm().with(Constraints::new().split(K, 2))
}

struct Product {
    a: Tensor<f16>,
    b: Tensor<f16>,
    c: Tensor<f32>,
    seed: u64,
}

impl Product {
    fn new(device: &Device, seed: u64) -> wave::Result<Self> {
        let a = tensor(device, &[ROWS, DEPTH], &small(ROWS * DEPTH, seed))?;
        let b = tensor(device, &[COLUMNS, DEPTH], &small(COLUMNS * DEPTH, 0))?;
        Ok(Self { a, b, c: poisoned(device, &[ROWS, COLUMNS])?, seed })
    }

    /// Changes `a`, where it lies.
    fn reseed(&mut self, seed: u64) -> wave::Result<()> {
        self.seed = seed;
        self.a.copy_from_slice(&small(ROWS * DEPTH, seed).into_iter().map(f16::from_f64).collect::<Vec<_>>())
    }

    /// Gives the kernel nothing but addresses.
    fn launch(&self, kernel: &Gemm, device: &Device) -> wave::Result<()> {
        fn borrow<T: Element>(device: &Device, x: &Tensor<T>) -> wave::Result<Tensor<T>> {
            // SAFETY: `x` outlives the launch, and only the launch uses it meanwhile.
            unsafe { AnyTensor::from_raw(device, T::DTYPE, x.address(), x.shape(), x.strides()) }?.typed()
        }
        kernel.launch(device, (&borrow(device, &self.a)?, &borrow(device, &self.b)?, &mut borrow(device, &self.c)?))
    }

    fn check(&self) -> Outcome {
        let (a, b) = (small(ROWS * DEPTH, self.seed), small(COLUMNS * DEPTH, 0));
        let sum = |(i, j)| (0..DEPTH).map(|k| a[i * DEPTH + k] * b[j * DEPTH + k]).sum();
        expect("c", &self.c, cells(ROWS, COLUMNS).map(sum))
    }
}

/// One plan serves tensors at two addresses in turn.
fn borrowed_memory(device: &Device) -> Outcome {
    let (kernel, mut products) = (gemm(), [Product::new(device, 1)?, Product::new(device, 2)?]);
    for (seed, i) in (3..).zip([0, 1, 1, 0]) {
        products[i].reseed(seed)?;
        products[i].launch(&kernel, device)?;
        products[i].check()?;
    }
    Ok(())
}

/// If another launch came between the two dispatches of one, the second would sum that launch's parts.
fn threads_share_a_workspace(device: &Device) -> Outcome {
    let (kernel, start) = (split(), std::sync::Barrier::new(4));
    Product::new(device, 1)?.launch(&kernel, device)?;
    let products = (1..=4).map(|seed| Product::new(device, seed)).collect::<wave::Result<Vec<_>>>()?;
    let work = |product: &Product| {
        start.wait();
        product.launch(&kernel, device)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = products.iter().map(|product| scope.spawn(|| work(product))).collect();
        threads.into_iter().try_for_each(|thread| -> Outcome { Ok(thread.join().map_err(|_| "a thread panicked")??) })
    })?;
    products.iter().try_for_each(Product::check)
}

fn two_streams(device: &Device) -> Outcome {
    let (kernel, streams) = (split(), [Stream::new(device)?, Stream::new(device)?]);
    let on = |i: usize| &streams[i % 2].device;
    let products = (0..16).map(|i| Product::new(on(i), i as u64 + 1)).collect::<wave::Result<Vec<_>>>()?;
    products.iter().enumerate().try_for_each(|(i, product)| product.launch(&kernel, on(i)))?;
    products.iter().try_for_each(Product::check)
}

/// Nothing runs during the capture, and each replay, on another stream, sees the inputs as they then are.
fn check_graph(device: &Device, kernel: Gemm, warm: bool) -> Outcome {
    let (capturing, replaying) = (Stream::new(device)?, Stream::new(device)?);
    let mut product = Product::new(&replaying.device, 1)?;
    if warm {
        Product::new(device, 1)?.launch(&kernel, device)?;
    }
    let graph = capturing.capture(|| product.launch(&kernel, &capturing.device))?;
    drop(kernel);
    capturing.device.synchronize()?;
    expect("c before a replay", &product.c, [f64::NAN; ROWS * COLUMNS])?;
    for seed in [2, 3] {
        product.reseed(seed)?;
        replaying.replay(&graph)?;
        product.check()?;
    }
    Ok(())
}

fn a_graph(device: &Device) -> Outcome {
    check_graph(device, gemm(), true)
}

fn a_graph_with_a_workspace(device: &Device) -> Outcome {
    check_graph(device, split(), true)
}

/// The code is loaded during the capture, and only the graph keeps it.
fn a_graph_of_a_first_launch(device: &Device) -> Outcome {
    let mut bundle = Bundle::new();
    bundle.add("gemm", split(), &[device.target()])?;
    check_graph(device, bundle.kernel("gemm")?.typed()?, false)
}
