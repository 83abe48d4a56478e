//! The greatest elements of each row, and a draw from each row's softmax.

use wave::prelude::*;

dims! {
    /// The rows.
    pub R,
    /// The columns.
    pub C,
    /// The elements that `top_k` gives for a row.
    pub K,
}

// `sample` sees a row as a matrix of `DEPTH × LANE`, and `DOWN` is `DEPTH` along one lane.
dims!(LANE = LANES, DEPTH, DOWN);
const LANES: i32 = 8192;
type Folded<T> = Register<(DEPTH, LANE), T>;

/// The `K` greatest elements of each row in falling order, and their indices. Of equals the first comes first, and a NaN
/// counts as −∞.
#[wave]
pub fn top_k<T: Number>(x: &Memory<(R, C), T>, values: &mut Memory<(R, K), T>, indices: &mut Memory<(R, K), i32>) {
    let (greatest, places) = wave::prelude::top_k(read(x), C, K);
    write(greatest, values);
    write(places, indices);
}

/// Draws a token from `softmax(logits / temperature)` for each row.
///
/// Only the `top_k` likeliest tokens count, or all if that is 0, and of those the fewest whose share reaches `top_p`. Of
/// equals the first counts first. A temperature of 0 takes the likeliest. A NaN counts as −∞, and a row that is all −∞ gives
/// token 0. The draw depends only on the seed, the row's index and its logits.
///
/// Nothing is sorted. A token is drawn from all, and one pass sums the weights of those that are likelier. If these already
/// fill the top, the token was outside it, and the next is drawn from among them.
#[wave(tiling(DEPTH = 1, DOWN = 64), waves(LANE = 16), sm_90a(tiling(DEPTH = 2)))]
pub fn sample<T: Float>(
    logits: &Memory<(R, C), T>,
    temperature: f32,
    top_k: i32,
    top_p: f32,
    seed: u64,
    tokens: &mut Memory<(R,), i32>,
) {
    assume(temperature.ge(0.0) & temperature.le(f32::MAX));
    assume(top_p.gt(0.0) & top_p.le(1.0));
    assume(top_k.ge(0) & top_k.le(len(C)));
    assume(len(C).gt(0) | len(R).eq(0));
    set_len(DEPTH, len(C).div_ceil(len(LANE)));
    set_len(DOWN, len(DEPTH));

    let row = Row::new(logits, temperature);
    let most = select(temperature.eq(0.0), 1, select(top_k.eq(0), i32::MAX, top_k));
    let (mut weights, _) = row.likelier(Scalar::splat(f32::NEG_INFINITY), Scalar::zeros());
    let (mut budget, mut goes_on) = (sum(weights, LANE) * top_p, row.top.gt(f32::NEG_INFINITY));
    if goes_on & top_p.lt(1.0) & most.lt(len(C)) {
        budget = row.weight_of_top(most) * top_p;
    }
    let (mut token, mut logit) = (Scalar::zeros(), Scalar::splat(f32::NEG_INFINITY));
    let (mut key, zero) = ([seed.cast::<u32>(), (seed >> 32).cast()], Scalar::zeros());
    while goes_on {
        // Two words decide this round's draw, and the other two are the next round's key.
        let [first, second, low, high] = Philox::rounds([zero, zero, zero, index(R).scalar().cast()], key);
        let [lane_share, share] = [first, second].map(|word| ((word >> 9).cast::<f32>() + 0.5) * 2f64.powi(-23));
        let lane = Draw::new(lane_share * sum(weights, LANE)).among(weights, LANE).index();
        let places = index(DOWN) * len(LANE) + lane;
        let down = row.at((DOWN,), places);
        let down = select(precedes(down, places, logit, token), row.weight(down), 0.0);
        let start = Draw::new(share * sum(down, DOWN));
        token = fold(reduction(DOWN), start, |draw, _| draw.among(down, DOWN)).index() * len(LANE) + lane;
        (logit, key, goes_on) = (row.at((), token), [low, high], top_p.lt(1.0) | most.lt(len(C)));
        if goes_on {
            let count;
            (weights, count) = row.likelier(logit, token);
            goes_on = count.gt(0) & (count.ge(most) | top_p.lt(1.0) & sum(weights, LANE).ge(budget));
        }
    }
    write(token, tokens);
}

/// This workgroup's row of logits.
struct Row<T: Float> {
    logits: Memory<(C,), T>,
    top: Scalar<f32>,
    /// Turns a difference of logits into a power of two.
    scale: Scalar<f32>,
}

impl<T: Float> Row<T> {
    fn new(logits: &Memory<(R, C), T>, temperature: Scalar<f32>) -> Self {
        let logits = logits.view((C,), (index(R).scalar(), C));
        let scale = minimum(maximum(std::f64::consts::LOG2_E / abs(temperature), f32::MIN_POSITIVE), f32::MAX);
        let row = Self { logits, top: Scalar::zeros(), scale };
        Self { top: max(max(row.all().0, DEPTH), LANE), ..row }
    }

    /// The logits at `places`, with no NaN and no +∞, and −∞ past the end.
    fn at<S: Shape>(&self, shape: S, places: Register<S, i32>) -> Register<S, f32> {
        let logits = read(self.logits.view(shape, (places,)).fill(f32::NEG_INFINITY)).cast::<f32>();
        let logits = minimum(maximum(logits, f32::NEG_INFINITY), f32::MAX);
        // In fp8 the fill is finite.
        if T::DTYPE.is_fp8() { select(places.lt(len(C)), logits, f32::NEG_INFINITY) } else { logits }
    }

    /// Every logit, and its index.
    fn all(&self) -> (Folded<f32>, Folded<i32>) {
        let places = index(LANE).broadcast((DEPTH, LANE)) + index(DEPTH) * LANES;
        (self.at((DEPTH, LANE), places), places)
    }

    fn weight<S: Shape>(&self, logits: Register<S, f32>) -> Register<S, f32> {
        exp2((logits - self.top) * self.scale)
    }

    /// Of the tokens that come before this one: the weight in each lane, and their number.
    #[wave(helper)]
    fn likelier(&self, logit: Scalar<f32>, token: Scalar<i32>) -> (Register<(LANE,), f32>, Scalar<i32>) {
        let (mut weights, mut counts) = (Register::<(LANE,), f32>::zeros(), Register::<(LANE,), i32>::zeros());
        for _ in reduction(DEPTH) {
            let (logits, places) = self.all();
            let counts_in = precedes(logits, places, logit, token);
            weights += sum(select(counts_in, self.weight(logits), 0.0), DEPTH);
            counts += sum(counts_in.cast::<i32>(), DEPTH);
        }
        (weights, sum(counts, LANE))
    }

    /// The weight of the `count` likeliest tokens. It bisects the floats for a logit that no more than so many lie above.
    #[wave(helper)]
    fn weight_of_top(&self, count: Scalar<i32>) -> Scalar<f32> {
        let (mut low, mut high) =
            (ordered(Scalar::<f32>::splat(f32::NEG_INFINITY).bitcast()), ordered(self.top.bitcast()));
        let (mut weight, mut found) = (Scalar::<f32>::zeros(), Scalar::<i32>::zeros());
        // `found` tokens lie above `high`, with this weight.
        while low.lt(high) & found.lt(count) {
            let middle = (low >> 1) + (high >> 1) + (low & high & 1);
            let (weights, above) = self.likelier(ordered(middle).bitcast(), Scalar::zeros());
            if above.le(count) {
                (high, weight, found) = (middle, sum(weights, LANE), above);
            } else {
                low = middle + 1;
            }
        }
        weight + (count - found).cast::<f32>() * self.weight(ordered(high).bitcast())
    }
}

/// The bits of a float as an integer that has the floats' order, or back.
fn ordered(bits: Scalar<i32>) -> Scalar<i32> {
    bits ^ (bits >> 31 & i32::MAX)
}

/// Whether each token is likelier than the one with this logit, or as likely and earlier.
fn precedes<S: Shape>(
    logits: Register<S, f32>,
    places: Register<S, i32>,
    logit: Scalar<f32>,
    token: Scalar<i32>,
) -> Register<S, bool> {
    // The float just under `logit`, where both zeros count as one.
    let under = ordered(ordered(select(logit.eq(0.0), -0.0, logit).bitcast()) - 1).bitcast::<f32>();
    logits.gt(select(places.lt(token), under.broadcast(places.shape()), logit.broadcast(places.shape())))
}

/// The search for the first element at which a running sum of weights passes a target. Rounding never picks one with no weight.
#[derive(Clone, Copy, State)]
struct Draw {
    /// What is left of the target.
    rest: Scalar<f32>,
    first_past: Scalar<i32>,
    last_with_weight: Scalar<i32>,
}

impl Draw {
    fn new(target: Scalar<f32>) -> Self {
        Self { rest: target, first_past: Scalar::splat(i32::MAX), last_with_weight: Scalar::zeros() }
    }

    /// Goes on through one more tile.
    fn among<D: Dim>(self, weights: Register<(D,), f32>, dim: D) -> Self {
        let (has_weight, is_past) = (weights.gt(0.0), cumsum(weights, dim).gt(self.rest));
        Self {
            rest: self.rest - sum(weights, dim),
            first_past: minimum(self.first_past, min(select(has_weight & is_past, index(dim), i32::MAX), dim)),
            last_with_weight: max_from(self.last_with_weight, select(has_weight, index(dim), 0), dim),
        }
    }

    fn index(self) -> Scalar<i32> {
        minimum(self.first_past, self.last_with_weight)
    }
}
