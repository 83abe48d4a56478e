//! Numbers under a byte, on every value, and the layouts of published checkpoints.

use super::numbers::{cells, constraints, expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;

dims!(R, Words, K, C, G);

const E2M1: [f64; 16] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

pub fn all() -> Vec<Case> {
    cases![
        every_byte,
        every_scale,
        fields_of_words,
        a_wrong_width,
        gptq,
        awq,
        mxfp4_blocks,
        both_inputs_in_scaled_blocks,
        every_fp8_in_a_product
    ]
}

fn every_byte(device: &Device) -> Outcome {
    #[wave]
    fn decode<T: Float>(x: &Memory<(R, Words), u8>, ints: &mut Memory<(R, K), T>, floats: &mut Memory<(R, K), T>) {
        let codes = read(x).unpack(4, Words, K);
        write(from_int4(codes), ints);
        write(from_e2m1(codes), floats);
    }
    fn check<T: Float>(device: &Device) -> Outcome {
        // The last byte of a row holds one code.
        for columns in [512usize, 511] {
            let bytes: Vec<_> = cells(3, 256).map(|(r, i)| ((i + r) % 256) as f64).collect();
            let (mut ints, mut floats) = (poisoned::<T>(device, &[3, columns])?, poisoned::<T>(device, &[3, columns])?);
            decode::<T>().launch(device, (&tensor(device, &[3, 256], &bytes)?, &mut ints, &mut floats))?;
            let codes = || cells(3, columns).map(|(r, k)| bytes[r * 256 + k / 2] as usize >> (k % 2 * 4) & 15);
            expect("int4", &ints, codes().map(|code| code as f64 - if code < 8 { 0.0 } else { 16.0 }))?;
            expect("e2m1", &floats, codes().map(|code| E2M1[code]))?;
        }
        Ok(())
    }
    check::<f16>(device).and(check::<bf16>(device)).and(check::<f32>(device))
}

fn every_scale(device: &Device) -> Outcome {
    #[wave]
    fn decode(x: &Memory<(K,), u8>, out: &mut Memory<(K,), f32>) {
        write(from_e8m0(read(x)), out);
    }
    let (codes, mut out) = (Vec::from_iter((0..256).map(f64::from)), tensor(device, &[256], &[0.0; 256])?);
    decode().launch(device, (&tensor(device, &[256], &codes)?, &mut out))?;
    expect("e8m0", &out, (0..256).map(|code| if code == 255 { f64::NAN } else { 2f64.powi(code - 127) }))
}

/// The words are signed, and their top fields are not.
fn fields_of_words(device: &Device) -> Outcome {
    #[wave]
    fn fields(#[config] bits: u32, x: &Memory<(Words,), i32>, out: &mut Memory<(K,), u8>) {
        write(read(x).unpack(bits, Words, K), out);
    }
    let words: Vec<_> = (1..=40u32).map(|i| i.wrapping_mul(0x9e37_79b9)).collect();
    let x = tensor(device, &[40], &Vec::from_iter(words.iter().map(|word| f64::from(*word as i32))))?;
    for bits in [1, 2, 4, 8] {
        let (each, count) = (32 / bits, 40 * 32 / bits - 1);
        let mut out = poisoned(device, &[count])?;
        fields(bits as u32).launch(device, (&x, &mut out))?;
        let field = |k: usize| f64::from(words[k / each] >> (k % each * bits) & ((1 << bits) - 1));
        expect(&format!("fields of {bits} bits"), &out, (0..count).map(field))?;
    }
    Ok(())
}

fn a_wrong_width(_: &Device) -> Outcome {
    #[wave]
    fn thirds(x: &Memory<(Words,), i32>, out: &mut Memory<(K,), u8>) {
        write(read(x).unpack(3, Words, K), out);
    }
    refused(thirds().ir(), &["1, 2, 4 or 8 bits, not 3", "packed.rs"])
}

/// The sizes of the checkpoints' layer, and of its groups.
const ROWS: usize = 3;
const COLUMNS: usize = 16;
const DEPTH: usize = 64;
const GROUP: usize = 32;

fn weight(k: usize, n: usize) -> u32 {
    (k * 7 + n * 3 + k * n) as u32 % 16
}

fn zero(group: usize, n: usize) -> u32 {
    1 + (group * 5 + n) as u32 % 15
}

fn scale(group: usize, n: usize) -> f64 {
    [0.5, 1.0, 0.25][(group + n) % 3]
}

/// Eight nibbles, from the lowest, as a signed word.
fn word(nibbles: impl Iterator<Item = u32>) -> f64 {
    f64::from((0..).zip(nibbles).map(|(place, nibble)| nibble << (4 * place)).sum::<u32>() as i32)
}

/// Checks `int4_gemm` on weights and zeros in its own layout, and on scales as both formats store them.
fn multiplies(device: &Device, b: &Tensor<u8>, zeros: &Tensor<u8>) -> Outcome {
    let groups = DEPTH / GROUP;
    let scales: Tensor<f32> =
        tensor(device, &[groups, COLUMNS], &Vec::from_iter(cells(groups, COLUMNS).map(|(g, n)| scale(g, n))))?;
    let (a, mut c) = (small(ROWS * DEPTH, 1), poisoned(device, &[ROWS, COLUMNS])?);
    let arguments = (&tensor(device, &[ROWS, DEPTH], &a)?, b, &scales.transpose(0, 1)?, zeros, &mut c);
    wave_kernels::int4_gemm_with_zeros::<f32>().launch(device, arguments)?;
    let value = |k, n| (f64::from(weight(k, n)) - f64::from(zero(k / GROUP, n))) * scale(k / GROUP, n);
    expect("c", &c, cells(ROWS, COLUMNS).map(|(m, n)| (0..DEPTH).map(|k| a[m * DEPTH + k] * value(k, n)).sum()))
}

fn converted(device: &Device) -> Outcome<(Tensor<u8>, Tensor<u8>)> {
    Ok((poisoned(device, &[COLUMNS, DEPTH / 2])?, poisoned(device, &[COLUMNS, DEPTH / GROUP])?))
}

/// `qweight` packs eight along K, and `qzeros` eight along N, each one less than it stands for.
fn gptq(device: &Device) -> Outcome {
    let qweight = cells(DEPTH / 8, COLUMNS).map(|(k, n)| word((0..8).map(|i| weight(8 * k + i, n))));
    let qzeros = cells(DEPTH / GROUP, COLUMNS / 8).map(|(g, n)| word((0..8).map(|i| zero(g, 8 * n + i) - 1)));
    let qweight = tensor(device, &[DEPTH / 8, COLUMNS], &Vec::from_iter(qweight))?;
    let qzeros = tensor(device, &[DEPTH / GROUP, COLUMNS / 8], &Vec::from_iter(qzeros))?;
    let (mut b, mut zeros) = converted(device)?;
    wave_kernels::quantised::from_gptq().launch(device, (&qweight, &qzeros, &mut b, &mut zeros))?;
    multiplies(device, &b, &zeros)
}

/// Both pack eight along N, with the even columns in the low half of a word.
fn awq(device: &Device) -> Outcome {
    const COLUMN_OF_NIBBLE: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];
    let packed = |rows, value: fn(usize, usize) -> u32| {
        let words =
            cells(rows, COLUMNS / 8).map(|(row, n)| word(COLUMN_OF_NIBBLE.into_iter().map(|i| value(row, 8 * n + i))));
        tensor(device, &[rows, COLUMNS / 8], &Vec::from_iter(words))
    };
    let (qweight, qzeros, (mut b, mut zeros)) =
        (packed(DEPTH, weight)?, packed(DEPTH / GROUP, zero)?, converted(device)?);
    wave_kernels::quantised::from_awq().launch(device, (&qweight, &qzeros, &mut b, &mut zeros))?;
    multiplies(device, &b, &zeros)
}

/// A checkpoint's `blocks[N, K / 32, 16]` are `b` as they lie.
fn mxfp4_blocks(device: &Device) -> Outcome {
    let groups = DEPTH / 32;
    let byte = |(n, i): (usize, usize)| f64::from(weight(2 * i, n) + 16 * weight(2 * i + 1, n));
    let blocks: Tensor<u8> =
        tensor(device, &[COLUMNS, groups, 16], &Vec::from_iter(cells(COLUMNS, DEPTH / 2).map(byte)))?;
    let scales = tensor(
        device,
        &[COLUMNS, groups],
        &Vec::from_iter(cells(COLUMNS, groups).map(|(n, g)| 127.0 + scale(g, n).log2())),
    )?;
    let (a, mut c) = (small(ROWS * DEPTH, 1), poisoned(device, &[ROWS, COLUMNS])?);
    let arguments = (&tensor(device, &[ROWS, DEPTH], &a)?, &blocks.reshape(&[COLUMNS, DEPTH / 2])?, &scales, &mut c);
    wave_kernels::mxfp4_gemm::<f32>().launch(device, arguments)?;
    let value = |k: usize, n| E2M1[weight(k, n) as usize] * scale(k / 32, n);
    expect("c", &c, cells(ROWS, COLUMNS).map(|(m, n)| (0..DEPTH).map(|k| a[m * DEPTH + k] * value(k, n)).sum()))
}

fn both_inputs_in_scaled_blocks(device: &Device) -> Outcome {
    #[wave]
    fn product(
        x: &Memory<(R, K), f8E4M3>,
        x_scales: &Memory<(R, G), u8>,
        w: &Memory<(C, Words), u8>,
        w_scales: &Memory<(C, G), u8>,
        out: &mut Memory<(R, C), f32>,
    ) {
        let x = read(x).cast::<bf16>() * from_e8m0(read(x_scales.view((R, K), (R, index(K) / 32)))).cast::<bf16>();
        let w = from_e2m1::<bf16, _>(read(w).unpack(4, Words, K));
        let w = w * from_e8m0(read(w_scales.view((C, K), (C, index(K) / 32)))).cast::<bf16>();
        write(mma(x, w, Register::<(R, C), f32>::zeros()), out);
    }
    for (rows, columns, depth, words) in
        [(70, 45, 330, "tiling.K=64"), (64, 128, 256, ""), (3, 40, 192, "tiling.K=128"), (3, 40, 96, "tiling.K=32")]
    {
        let groups = usize::div_ceil(depth, 32);
        let (x, code) = (small(rows * depth, 1), |c: usize, k: usize| (c * 7 + k * k / 3) % 16);
        let power = |row: usize, group: usize, seed: usize| ((row * seed + group * (seed + 1)) % 5) as f64 - 2.0;
        let scales = |count, seed| {
            tensor(
                device,
                &[count, groups],
                &Vec::from_iter(cells(count, groups).map(|(r, g)| 127.0 + power(r, g, seed))),
            )
        };
        let bytes: Vec<_> =
            cells(columns, depth / 2).map(|(c, i)| (code(c, 2 * i) + 16 * code(c, 2 * i + 1)) as f64).collect();
        let (inputs, w) = (tensor(device, &[rows, depth], &x)?, tensor(device, &[columns, depth / 2], &bytes)?);
        let (x_scales, w_scales, mut out) =
            (scales(rows, 1)?, scales(columns, 2)?, poisoned(device, &[rows, columns])?);
        let kernel = product().with(constraints(words)?);
        kernel.launch(device, (&inputs, &x_scales, &w, &w_scales, &mut out))?;
        let term = |r, c, k| x[r * depth + k] * E2M1[code(c, k)] * (power(r, k / 32, 1) + power(c, k / 32, 2)).exp2();
        expect("out", &out, cells(rows, columns).map(|(r, c)| (0..depth).map(|k| term(r, c, k)).sum::<f64>() + 0.0))?;
        if device.target() == Target::Gfx950 {
            let report = kernel.report(device, (&inputs, &x_scales, &w, &w_scales, &mut out))?.to_string();
            let expected = if words == "tiling.K=32" { "widens and scales its inputs" } else { "_F8" };
            ensure!(report.contains(expected), "the report lacks `{expected}`:\n{report}");
        }
    }
    Ok(())
}

/// gfx942 multiplies OCP's fp8 in its own format, which has other bits for −0 and NaN.
fn every_fp8_in_a_product(device: &Device) -> Outcome {
    let values: Vec<_> = (0..=255).map(|bits| f8E4M3::from_bits(bits).to_f64()).collect();
    let x: Vec<_> = cells(256, 64).map(|(r, k)| if k == r % 64 { values[r] } else { -0.0 }).collect();
    let (x, ones) = (tensor(device, &[256, 64], &x)?, tensor(device, &[16, 64], &[1.0; 16 * 64])?);
    for words in ["repack=false", "repack=true"] {
        let mut out = poisoned(device, &[256, 16])?;
        wave_kernels::gemm::<f8E4M3, f32>().with(constraints(words)?).launch(device, (&x, &ones, &mut out))?;
        expect(words, &out, cells(256, 16).map(|(r, _)| values[r] + 0.0))?;
    }
    Ok(())
}
