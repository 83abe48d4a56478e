//! Reductions, views, gathers, loops and branches.

use super::Problem;
use crate::{Case, Outcome};
use wave::prelude::*;
use wave::{AnyKernel, Wrt};

dims!(B, M, N, K, T, Fences, Half, Pairs = 2, Rows = 4, M2 = M);

type Matrix = Memory<(M, N), f64>;
type Tile = Register<(M, N), f64>;

const LENGTHS: &str = "B=3 M=5 M2=5 N=6 K=7 T=11 Fences=4";

pub fn all() -> Vec<Case> {
    type Function = fn(&Matrix) -> Tile;
    let of_a_matrix: [(&str, Function); 16] = [
        ("sums", |x| read(x) * sum(read(x), N) + sum(sum(read(x), M), N)),
        ("extremes", |x| read(x) * max(sin(read(x)), N) + min(read(x), M).broadcast((M, N))),
        ("cumsum", |x| cumsum(read(x) * read(x), N) * read(x)),
        ("shifted", |x| read(x.view((M, N), (M, index(N) + 2))) * read(x.view((M, N), (index(M) - 1, N)))),
        ("reversed", |x| exp(read(x.view((M, N), (M, len(N) - 1 - index(N)))))),
        ("repeated", |x| exp(read(x.view((M, N), (M, index(N) / 4))))),
        ("masked", |x| sin(read(x.masked(index(N).broadcast((M, N)).lt(3)).fill(1.0)) * read(x))),
        ("picked", |x| read(x) * read(x.view((M,), (M, index(M) % 3)))),
        ("split", |x| exp(read(x.split(N, (Half, Pairs)))).join((Half, Pairs), N)),
        ("gathered", |x| exp(read(x)).held().gather((M, N), (M, index(N) * 2 % 7))),
        ("one_column", |x| read(x) * exp(read(x)).held().at(N, 2)),
        ("top_k", |x| read(x) * sum(exp(top_k(read(x), N, Pairs).0), Pairs)),
        ("sort", |x| sort(read(x), N, SortOrder::Ascending)),
        ("gram", |x| {
            let gram = mma(read(x), read(x.rename(M, M2)), Register::<(M, M2), f64>::zeros());
            mma(tanh(gram), read(x.rename(M, M2)), Tile::zeros())
        }),
        ("counted", |x| fold(range(1, len(N)).step_by(2), read(x), |all, n| all + sin(read(x.view((M,), (M, n)))))),
        ("branch", |x| branch(read(x.at((0, 0))).gt(0.0), || exp(read(x)), || sqrt(read(x) * read(x) + 1.0))),
    ];
    let softmaxes = [Softmax::Plain, Softmax::Guarded, Softmax::Sink, Softmax::ScaledLate, Softmax::ShowsItsTop];
    let mut cases = vec![
        case("loops", loops().erased(), &["a", "b", "scale"], Ok),
        case("stepwise", stepwise().erased(), &["x", "weights"], Ok),
        case("embedding", embedding().erased(), &["table", "x"], |it| it.with("tokens", [1, 6, 1, -1, 9])),
        case("limited", limited().erased(), &["x", "weight"], |it| it.with("lengths", [6, 0, 2])),
        case("packed", packed().erased(), &["x", "weight"], |it| it.with("offsets", [1, 4, 4, 9])),
        case("blocks", blocks().erased(), &["x"], Ok),
        case("interleaved", interleaved().erased(), &["x"], Ok),
        case("two_layers", two_layers().erased(), &["x", "first", "second"], Ok),
    ];
    cases.extend(of_a_matrix.map(|(name, function)| case(name, of_matrix(function).erased(), &["x"], Ok)));
    let inputs = &["q", "k", "v", "bias", "scale"];
    cases.extend(softmaxes.map(|form| case(&format!("softmax::{form:?}"), softmax(form).erased(), inputs, Ok)));
    cases.push(Case::new("forms::choices_of_what_is_saved", choices_of_what_is_saved));
    cases
}

fn case(name: &str, kernel: AnyKernel, inputs: &'static [&str], change: fn(Problem) -> Outcome<Problem>) -> Case {
    Case::new(format!("forms::{name}"), move |device| {
        let gradient = kernel.gradient(&Wrt::new(inputs.iter().copied()))?;
        change(Problem::random(&kernel, LENGTHS)?)?.check(device, &kernel, &gradient)
    })
}

#[wave]
fn of_matrix(#[config] function: impl Fn(&Matrix) -> Tile, x: &Matrix, out: &mut Matrix) {
    write(function(x), out);
}

#[wave(tiling(K = 16))]
fn loops(a: &Memory<(M, K), f64>, b: &Memory<(N, K), f64>, scale: f64, out: &mut Matrix, tops: &mut Memory<(M,), f64>) {
    let (mut acc, mut squares, mut top) = (Tile::splat(scale), Register::<(M,), f64>::zeros(), Register::splat(-9.0));
    for _ in reduction(K) {
        acc -= mma(read(a), read(b), Tile::zeros()) * scale;
        squares = sum_from(squares, read(a) * read(a), K);
        top = max_from(top, read(a), K);
    }
    write(tanh(acc * rsqrt(squares)), out);
    write(top, tops);
}

#[wave]
fn stepwise(x: &Memory<(B, M, N), f64>, weights: &Memory<(B,), f64>, out: &mut Matrix) {
    let mut total = Tile::zeros();
    for _ in reduction(B) {
        let weight = read(weights).scalar();
        if weight.gt(-0.5) {
            total += sin(sum(read(x), B) * weight);
        }
    }
    write(total, out);
}

#[wave]
fn embedding(table: &Memory<(K, N), f64>, x: &Matrix, tokens: &Memory<(M,), i32>, out: &mut Memory<(T, N), f64>) {
    let rows = read(table.view((M, N), (read(tokens), N)));
    atomic_add(rows * read(x), out.view((M, N), (read(tokens) * 2, N)));
}

#[wave]
fn limited(
    x: &Memory<(B, N), f64>,
    weight: &Memory<(N,), f64>,
    lengths: &Memory<(B,), i32>,
    out: &mut Memory<(B, N), f64>,
) {
    limit(N, read(lengths).scalar());
    let weighted = read(x) * read(weight).broadcast((B, N));
    write(cumsum(weighted, N) * sum(weighted, N) / len(N).cast::<f64>(), out);
}

#[wave]
fn packed(
    x: &Memory<(T, K), f64>,
    weight: &Memory<(B, N, K), f64>,
    offsets: &Memory<(Fences,), i32>,
    out: &mut Memory<(T, N), f64>,
) {
    let rows = x.segments(T, (B, M), offsets);
    let mut acc = Register::<(B, M, N), f64>::zeros();
    for _ in reduction(K) {
        acc = mma(read(rows), read(weight), acc);
    }
    write(acc * sin(acc), out.segments(T, (B, M), offsets));
}

#[wave]
fn blocks(x: &Matrix, out: &mut Matrix) {
    grid((len(M).div_ceil(4),));
    let rows = program_id(0) * 4 + index(Rows);
    let block = read(x.view((Rows, N), (rows, N)));
    write(block * sum(block, Rows).broadcast((Rows, N)), out.view((Rows, N), (rows, N)));
}

#[wave]
fn interleaved(x: &Matrix, out: &mut Matrix) {
    set_len(N, 2 * len(Half));
    let columns = [index(Half) * 2, index(Half) * 2 + 1];
    let [a, b] = columns.map(|column| read(x.view((M, Half), (M, column))));
    write(a * b, out.view((M, Half), (M, columns[0])));
    write(a - b, out.view((M, Half), (M, columns[1])));
}

#[wave]
fn two_layers(x: &Memory<(M, K), f64>, first: &Memory<(T, K), f64>, second: &Memory<(N, T), f64>, out: &mut Matrix) {
    let hidden = mma(read(x), read(first), Register::<(M, T), f64>::zeros()).named("hidden");
    write(sin(mma(tanh(hidden), read(second), Tile::zeros()).named("sums")), out);
}

fn choices_of_what_is_saved(device: &Device) -> Outcome {
    let (kernel, wrt) = (two_layers().erased(), Wrt::new(["x", "first", "second"]));
    for (wrt, saved) in
        [(wrt.clone(), "M N"), (wrt.clone().recompute(["sums"]), ""), (wrt.save(["hidden"]), "M T, M N")]
    {
        let gradient = kernel.gradient(&wrt)?;
        let shapes = gradient.forward_kernel().parameters()?.into_iter().skip(4).filter_map(|it| it.dims);
        let shapes = shapes.map(|dims| dims.join(" ")).collect::<Vec<_>>().join(", ");
        crate::ensure!(shapes == saved, "{wrt:?} saves tensors with the dims {shapes}");
        Problem::random(&kernel, LENGTHS)?.check(device, &kernel, &gradient)?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Softmax {
    Plain,
    /// It subtracts 0 in place of a maximum of −∞.
    Guarded,
    /// Its sum has one more term, which has no value.
    Sink,
    /// The scale comes after the subtraction.
    ScaledLate,
    /// A result depends on the maximum.
    ShowsItsTop,
}

#[wave(tiling(T = 16))]
fn softmax(
    #[config] form: Softmax,
    q: &Memory<(M, K), f64>,
    k: &Memory<(T, K), f64>,
    v: &Memory<(T, N), f64>,
    bias: &Memory<(M, T), f64>,
    scale: f64,
    out: &mut Matrix,
    lse: &mut Memory<(M,), f64>,
) {
    let seen = index(T).broadcast((M, T)).le(index(M) + 3);
    let (mut top, mut total) = (Register::<(M,), f64>::splat(-1e30), Register::<(M,), f64>::zeros());
    let mut acc = Tile::zeros();
    let [early, late] =
        if form == Softmax::ScaledLate { [Scalar::splat(1.0), abs(scale)] } else { [scale, Scalar::splat(1.0)] };
    for _ in reduction(T).visible(seen) {
        let scores = mma(read(q), read(k), Register::<(M, T), f64>::zeros()) * early + read(bias);
        let scores = select(seen, scores, f64::NEG_INFINITY);
        let new_top = max_from(top, scores, T);
        let shift =
            if form == Softmax::Guarded { select(new_top.eq(f64::NEG_INFINITY), 0.0, new_top) } else { new_top };
        let (rescale, weights) =
            (exp((top - shift) * late), select(seen, exp((select(seen, scores, 0.0) - shift) * late), 0.0));
        total = sum_from(total * rescale, weights, T);
        acc = mma(weights, read(v), acc * rescale);
        top = new_top;
    }
    let total = if form == Softmax::Sink { total + exp(scale - top) } else { total };
    write(acc / total, out);
    write(if form == Softmax::ShowsItsTop { top } else { top * late + log(total) }, lse);
}
