//! `print`, whose text is the same on every device.

use super::numbers::{constraints, expect, poisoned, tensor};
use crate::{Case, Outcome, ensure};
use wave::prelude::*;

dims!(M, N, K);

pub fn all() -> Vec<Case> {
    vec![
        Case::new("ragged_tiles", ragged_tiles).showing(|text| {
            let first =
                "x: f16[M = 0..2, N = 0..3]\n  0.0 -1.0 -2.0\n  -3.0 -4.0 -5.0\nsmall: bool[M = 0..2]\n  false true";
            let second = "x: f16[M = 2..3, N = 0..3]\n  -6.0 -7.0 -8.0\nsmall: bool[M = 2..3]\n  true";
            is(text, &format!("{first}\n\"rows\" %s: i64 = -2\n{second}\n\"rows\" %s: i64 = -1\n"))
        }),
        Case::new("steps_of_a_product", steps_of_a_product).showing(|text| {
            let step = |sum| format!("acc: f32[M = 0..2, N = 0..2]\n  {sum}.0 {sum}.0\n  {sum}.0 {sum}.0\n");
            is(text, &[64, 128, 136].map(step).concat())
        }),
        Case::new("a_looped_dim", a_looped_dim).compiled_only().showing(|text| {
            is(text, "sums: i32[N = 0..4]\n  0 1 3 6\nsums: i32[N = 4..6]\n  10 15\ntotal: i32 = 15\n")
        }),
        Case::new("too_much", too_much).compiled_only().showing(|text| {
            // A record has 4 words and 4096 elements, and the log has 2²⁰ − 1 words.
            let (tiles, last) = (text.matches("n: i32[N = ").count(), text.lines().last().unwrap_or_default());
            ensure!(tiles == 255 && last.ends_with("it has left tiles out"), "{tiles} tiles, and then: {last:.99}");
            Ok(())
        }),
    ]
}

fn is(text: &str, expected: &str) -> Outcome {
    ensure!(text == expected, "it printed\n{text}\nand not\n{expected}");
    Ok(())
}

fn ragged_tiles(device: &Device) -> Outcome {
    #[wave(workgroup(M = 2, N = 4))]
    fn show(x: &Memory<(M, N), f16>, out: &mut Memory<(M, N), f16>) {
        let tile = read(x);
        print("x", tile);
        print("small", index(M).gt(0));
        print("\"rows\" %s", -tile_len(M).cast::<i64>());
        write(tile, out);
    }
    let (x, mut out) = ((0..9).map(|i| f64::from(-i)).collect::<Vec<_>>(), poisoned(device, &[3, 3])?);
    show().launch(device, (&tensor(device, &[3, 3], &x)?, &mut out))?;
    expect("out", &out, x)
}

fn steps_of_a_product(device: &Device) -> Outcome {
    #[wave(workgroup(M = 64, N = 64), tiling(K = 64))]
    fn show(a: &Memory<(M, K), f16>, b: &Memory<(N, K), f16>, c: &mut Memory<(M, N), f32>) {
        let mut acc = Register::<(M, N), f32>::zeros();
        for _ in reduction(K) {
            acc = mma(read(a), read(b), acc);
            print("acc", acc);
        }
        write(acc, c);
    }
    let (ones, mut c) = (tensor(device, &[2, 136], &[1.0; 272])?, poisoned(device, &[2, 2])?);
    show().with(constraints("split.K=1")?).launch(device, (&ones, &ones, &mut c))?;
    expect("c", &c, [136.0; 4])
}

fn a_looped_dim(device: &Device) -> Outcome {
    #[wave(tiling(N = 4))]
    fn show(out: &mut Memory<(N,), i32>) {
        let sums = cumsum(index(N), N);
        print("sums", sums);
        print("total", sum(index(N), N));
        write(sums, out);
    }
    let mut out = poisoned(device, &[6])?;
    show().launch(device, (&mut out,))?;
    expect("out", &out, [0.0, 1.0, 3.0, 6.0, 10.0, 15.0])
}

fn too_much(device: &Device) -> Outcome {
    #[wave(workgroup(N = 4096))]
    fn show(out: &mut Memory<(N,), i32>) {
        print("n", index(N));
        write(index(N), out);
    }
    let mut out = poisoned(device, &[300 * 4096])?;
    show().launch(device, (&mut out,))?;
    expect("out", &out, (0..300 * 4096).map(f64::from))
}
