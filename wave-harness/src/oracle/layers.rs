//! The formulas of the quantised products, of experts and of the delta rule.

use super::dot;
use crate::host::Tensors;

/// The magnitudes of OCP's e2m1, by their three low bits.
const E2M1: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// Row `m` of a product with 4-bit or block-scaled weights.
pub(super) fn quantised_row(kernel: &str, inputs: &Tensors, m: usize) -> Vec<f64> {
    let (mut a, columns) = (inputs["a"].values(&[m]), inputs["b"].shape[0]);
    let in_blocks = |row: &mut [f64], scales: Vec<f64>| (0..).zip(row).for_each(|(k, x)| *x *= scales[k / 128]);
    if kernel == "block_fp8_gemm" {
        in_blocks(&mut a, inputs["a_scales"].values(&[m]));
    }
    let weights = |n: usize| match kernel {
        "mxfp4_gemm" => mxfp4(&inputs["b"].values(&[n]), &inputs["scales"].values(&[n])),
        "int4_gemm" => {
            let (scales, zeros) = (inputs["scales"].values(&[n]), inputs.get("zeros").map(|zeros| zeros.values(&[n])));
            let weight = |(k, nibble): (usize, u8)| {
                let group = k / (a.len() / scales.len());
                (f64::from(nibble) - zeros.as_ref().map_or(8.0, |zeros| zeros[group])) * scales[group]
            };
            nibbles(&inputs["b"].values(&[n])).take(a.len()).enumerate().map(weight).collect()
        }
        _ => {
            let mut b = inputs["b"].values(&[n]);
            in_blocks(&mut b, inputs["b_scales"].values(&[n / 128]));
            b
        }
    };
    (0..columns).map(|n| dot(&a, &weights(n))).collect()
}

fn nibbles(bytes: &[f64]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|byte| [*byte as u8 % 16, *byte as u8 / 16])
}

/// A row of weights, with one too many if its length is odd.
fn mxfp4(bytes: &[f64], scales: &[f64]) -> Vec<f64> {
    let weight = |(k, code): (usize, u8)| {
        let scale = if scales[k / 32] == 255.0 { f64::NAN } else { (scales[k / 32] - 127.0).exp2() };
        E2M1[usize::from(code % 8)] * if code < 8 { scale } else { -scale }
    };
    nibbles(bytes).enumerate().map(weight).collect()
}

pub(super) fn experts_row(inputs: &Tensors, token: usize) -> Vec<f64> {
    let weights = |name: &str, index: &[usize]| match inputs.get(&format!("{name}_scales")) {
        Some(scales) => mxfp4(&inputs[name].values(index), &scales.values(index)),
        None => inputs[name].values(index),
    };
    let (x, inner) = (inputs["x"].values(&[token]), inputs["gate_up"].shape[1] / 2);
    let mut out = vec![0.0; x.len()];
    let choices = inputs["experts"].values(&[token]).into_iter().zip(inputs["shares"].values(&[token]));
    for (expert, share) in choices.filter(|choice| choice.0 >= 0.0).map(|(expert, share)| (expert as usize, share)) {
        let unit = |i: usize| {
            let [gate, up] = [i, inner + i].map(|row| dot(&x, &weights("gate_up", &[expert, row])));
            gate / (1.0 + (-gate).exp()) * up
        };
        let hidden: Vec<_> = (0..inner).map(unit).collect();
        (0..).zip(&mut out).for_each(|(c, sum)| *sum += share * dot(&hidden, &weights("down", &[expert, c])));
    }
    out
}

/// `probe · S`, for the state of the gated delta rule after this many tokens. The recurrence is linear in the state, so the
/// probe goes back through it a token at a time.
pub fn probed_state(inputs: &Tensors, [b, tokens, h]: [usize; 3], mut probe: Vec<f64>) -> Vec<f64> {
    let mut result = vec![0.0; inputs["v"].shape[3]];
    let mut add = |factor: f64, row: Vec<f64>| result.iter_mut().zip(row).for_each(|(sum, x)| *sum += factor * x);
    for t in (0..tokens).rev() {
        let [k, v, g, beta] = ["k", "v", "g", "beta"].map(|name| inputs[name].values(&[b, t, h]));
        let share = beta[0] * dot(&probe, &k);
        add(share, v);
        probe.iter_mut().zip(k).for_each(|(x, k)| *x = g[0].exp() * (*x - share * k));
    }
    if let Some(initial) = inputs.get("initial") {
        (0..).zip(probe).for_each(|(d, factor)| add(factor, initial.values(&[b, h, d])));
    }
    result
}
