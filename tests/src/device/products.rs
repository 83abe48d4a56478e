//! `mma`: every type, either layout of each input, mixed types, batches and chains.

use super::library::Check;
use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use super::placement::Placement::{Contiguous, Transposed};
use crate::{Case, Outcome, cases, ensure};
use wave::prelude::*;

dims!(B, M, N, K, P, M2 = M);

pub fn all() -> Vec<Case> {
    let mut all = cases![f32_keeps_its_bits, with_its_own_transpose, summed_in_parts];
    for dtype in ["f16", "bf16", "fp8", "i8", "f32", "f64"] {
        for (name, a, b) in
            [("a", Transposed, Contiguous), ("b", Contiguous, Transposed), ("both", Transposed, Transposed)]
        {
            all.push(
                Check::new(format!("gemm dtype={dtype} M=80 N=144 K=112"))
                    .inputs_placed(a, b)
                    .named(format!("transposed_{name}")),
            );
        }
    }
    let dtype_of = |name: &str| name.rsplit('_').next().unwrap_or_default().replace("XF32", "F32").replace("F8", "fp8");
    for instruction in MmaInstruction::ALL.iter().map(ToString::to_string).filter(|name| !name.contains("XF32")) {
        all.push(
            Check::new(format!("gemm dtype={} M=70 N=72 K=80 mma={instruction}", dtype_of(&instruction)))
                .named("instruction"),
        );
    }
    macro_rules! mixed {
        ($($a:ty, $b:ty => $acc:ty;)*) => {
            all.extend([$(Case::new(format!("types::{} {} {}", <$a>::DTYPE, <$b>::DTYPE, <$acc>::DTYPE), batched::<$a, $b, $acc>)),*])
        };
    }
    mixed! {
        f16, f16 => f32;
        f16, f16 => f16;
        f16, bf16 => f32;
        f16, f8E4M3 => f32;
        f32, f16 => f32;
        f32, f32 => f64;
        f8E4M3, f8E5M2 => f32;
        f8E5M2, f8E5M2 => f32;
        f8E4M3FNUZ, f8E5M2FNUZ => f32;
        f8E5M2FNUZ, f8E5M2FNUZ => f32;
        i8, i8 => i32;
        i16, i16 => i32;
        i32, i32 => i32;
        i64, i64 => i64;
    }
    use MmaInstruction::*;
    for choice in [[F32_16x16x16_F16, F32_32x32x8_F16], [F32_32x32x8_F16, F32_16x16x16_F16]] {
        all.push(Case::new(format!("chained::{} {}", choice[0], choice[1]), move |device| {
            chained::<f16>(device, choice, "")
        }));
    }
    for choice in [[F32_16x16x32_F8, F32_32x32x16_F8], [F32_32x32x16_F8, F32_16x16x32_F8]] {
        let run = move |device: &Device| match device.target() {
            Target::Gfx942 => chained::<f8E4M3FNUZ>(device, choice, ""),
            _ => chained::<f8E4M3>(device, choice, ""),
        };
        all.push(Case::new(format!("chained::{} {}", choice[0], choice[1]), run));
    }
    let split = "workgroup.M=64 tiling.N=64 waves.M=2 waves.N=2";
    all.push(Case::new("chained::waves_share_the_middle_dim", move |device| {
        chained::<f16>(device, [F32_32x32x8_F16; 2], split)
    }));
    all
}

/// The accumulator starts from memory, and the result goes back there.
fn batched<A: Number, W: Number, Acc: Number>(device: &Device) -> Outcome {
    #[wave]
    fn accumulate<A: Number, W: Number, Acc: Number>(
        a: &Memory<(B, M, K), A>,
        w: &Memory<(B, K, N), W>,
        c: &mut Memory<(B, M, N), Acc>,
    ) {
        write(mma(read(a), read(w), read(c)), c);
    }
    let (m, n, k) = (37, 48, 80);
    let (a, w, start) = (small(2 * m * k, 1), small(2 * k * n, 2), small(2 * m * n, 3));
    let mut c = tensor(device, &[2, m, n], &start)?;
    accumulate::<A, W, Acc>()
        .launch(device, (&tensor(device, &[2, m, k], &a)?, &tensor(device, &[2, k, n], &w)?, &mut c))?;
    let product =
        |row: usize, column: usize| (0..k).map(|i| a[row * k + i] * w[(row / m * k + i) * n + column]).sum::<f64>();
    expect("c", &c, cells(2 * m, n).map(|(row, column)| start[row * n + column] + product(row, column)))
}

/// Attention's two products, each with its own instruction. Between them, values are clamped so that all is exact.
fn chained<T: Float>(device: &Device, choice: [MmaInstruction; 2], words: &str) -> Outcome {
    #[wave(workgroup(M = 128), tiling(N = 64))]
    fn chain<T: Float>(
        #[config] choice: [MmaInstruction; 2],
        a: &Memory<(M, K), T>,
        b: &Memory<(N, K), T>,
        c: &Memory<(P, N), T>,
        out: &mut Memory<(M, P), f32>,
    ) {
        let mut acc = Register::<(M, P), f32>::zeros();
        for _ in reduction(N) {
            let middle = mma_with(choice[0], read(a), read(b), Register::<(M, N), f32>::zeros());
            acc = mma_with(choice[1], minimum(abs(middle), 7.0).cast::<T>(), read(c), acc);
        }
        write(acc, out);
    }
    let (m, n, k, p) = (150, 144, 32, 64);
    let (a, b, c, mut out) = (small(m * k, 1), small(n * k, 2), small(p * n, 3), poisoned(device, &[m, p])?);
    let inputs = (tensor(device, &[m, k], &a)?, tensor(device, &[n, k], &b)?, tensor(device, &[p, n], &c)?);
    chain::<T>(choice).with(constraints(words)?).launch(device, (&inputs.0, &inputs.1, &inputs.2, &mut out))?;
    let middle: Vec<_> =
        cells(m, n).map(|(i, j)| (0..k).map(|l| a[i * k + l] * b[j * k + l]).sum::<f64>().abs().min(7.0)).collect();
    expect("out", &out, cells(m, p).map(|(i, j)| (0..n).map(|l| middle[i * n + l] * c[j * n + l]).sum()))
}

/// Workgroups share `N`, since the loop carries it. Each adds its own part of a sum over `N`.
fn summed_in_parts(device: &Device) -> Outcome {
    #[wave]
    fn both_ways(
        a: &Memory<(M, K), f16>,
        b: &Memory<(N, K), f16>,
        of_a: &mut Memory<(M, K), f32>,
        of_b: &mut Memory<(N, K), f32>,
    ) {
        let mut acc = Register::<(N, K), f32>::zeros();
        for _ in reduction(M) {
            let middle = minimum(abs(mma(read(a), read(b), Register::<(M, N), f32>::zeros())), 7.0).cast::<f16>();
            acc = mma(middle, read(a), acc);
            atomic_add(mma(middle, read(b), Register::<(M, K), f32>::zeros()) * 0.5, of_a);
        }
        write(acc, of_b);
    }
    let (m, n, k) = (100, 300, 64);
    let (a, b) = (small(m * k, 1), small(n * k, 2));
    let (mut of_a, mut of_b) = (tensor(device, &[m, k], &vec![1.0; m * k])?, poisoned(device, &[n, k])?);
    let inputs = (tensor(device, &[m, k], &a)?, tensor(device, &[n, k], &b)?);
    both_ways().launch(device, (&inputs.0, &inputs.1, &mut of_a, &mut of_b))?;
    let middle: Vec<_> =
        cells(m, n).map(|(i, j)| (0..k).map(|l| a[i * k + l] * b[j * k + l]).sum::<f64>().abs().min(7.0)).collect();
    let over_n = |(i, l)| 1.0 + (0..n).map(|j| middle[i * n + j] * b[j * k + l] / 2.0).sum::<f64>();
    expect("of_a", &of_a, cells(m, k).map(over_n))?;
    expect("of_b", &of_b, cells(n, k).map(|(j, l)| (0..m).map(|i| middle[i * n + j] * a[i * k + l]).sum()))
}

/// `1 + 2⁻²⁰` times the identity survives unless less precision is asked for.
fn f32_keeps_its_bits(device: &Device) -> Outcome {
    #[wave]
    fn times_identity(#[config] precision: Precision, x: &Memory<(M, K), f32>, out: &mut Memory<(M, N), f32>) {
        let identity = index(K).broadcast((N, K)).eq(index(N)).cast::<f32>();
        write(mma_with(precision, read(x), identity, Register::<(M, N), f32>::zeros()), out);
    }
    let values: Vec<_> = small(40 * 24, 1).into_iter().map(|x| x * (1.0 + 0.5f64.powi(20))).collect();
    let (x, mut out) = (tensor(device, &[40, 24], &values)?, poisoned(device, &[40, 24])?);
    times_identity(Precision::Fast).launch(device, (&x, &mut out))?;
    let close =
        out.to_vec()?.iter().zip(&values).all(|(&fast, exact)| (f64::from(fast) - exact).abs() <= exact.abs() / 1024.0);
    ensure!(close, "the fast product is off by more than 10 bits allow");
    times_identity(Precision::Full).launch(device, (&x, &mut out))?;
    expect("out", &out, values)
}

fn with_its_own_transpose(device: &Device) -> Outcome {
    #[wave]
    fn gram(x: &Memory<(M, K), bf16>, out: &mut Memory<(M, M2), f32>) {
        write(mma(read(x), read(x.rename(M, M2)), Register::<(M, M2), f32>::zeros()), out);
    }
    let (x, mut out) = (small(150 * 72, 1), poisoned(device, &[150, 150])?);
    gram().launch(device, (&tensor(device, &[150, 72], &x)?, &mut out))?;
    expect("out", &out, cells(150, 150).map(|(i, j)| (0..72).map(|k| x[i * 72 + k] * x[j * 72 + k]).sum()))
}
