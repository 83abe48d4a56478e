//! Sorts the tokens by expert, on the device.

use super::{C, E, Fences, M, Rows, T, TOP};
use wave::prelude::*;

/// Where the tokens are, once they are sorted by expert.
pub(super) struct Routes {
    /// Each expert's first row.
    offsets: Temporary<(Fences,), i32>,
    /// Each row's token.
    tokens: Temporary<(Rows,), i32>,
    /// The row of each token for each of its experts, or −1.
    pub rows: Temporary<(T, TOP), i32>,
}

/// A counting sort. The order of one expert's rows may differ between launches, which changes no result.
pub(super) fn route(experts: &Memory<(T, TOP), i32>) -> Routes {
    let (counts, ranks) = (Temporary::<(E,), i32>::new("counts"), Temporary::<(T, TOP), i32>::new("ranks"));
    let routes =
        Routes { offsets: Temporary::new("offsets"), tokens: Temporary::new("tokens"), rows: Temporary::new("rows") };
    let expert = read(experts);
    phase(|| write(Register::<(E,), i32>::zeros(), counts.output()));
    phase(|| {
        let ones = Register::<(T, TOP), i32>::splat(1);
        write(atomic_fetch_add(ones, counts.output().view((T, TOP), (expert,))), ranks.output());
    });
    phase(|| {
        let before = read(counts.input().view((Fences,), (index(Fences) - 1,)));
        write(cumsum(before, Fences), routes.offsets.output());
    });
    phase(|| {
        let first = read(routes.offsets.input().view((T, TOP), (expert,)));
        let row = select(expert.ge(0) & expert.lt(len(E)), first + read(ranks.input()), -1);
        write(row, routes.rows.output());
        write(row.index(T), routes.tokens.output().view((T, TOP), (row,)));
    });
    routes
}

impl Routes {
    /// The tokens of each expert, from a tensor with a row for each token.
    pub fn gathered<F: Float>(&self, of_tokens: &Memory<(T, C), F>) -> Register<(E, M, C), F> {
        let token = read(self.tokens.input().segments(Rows, (E, M), &self.offsets.input()));
        read(of_tokens.view((E, M, C), (token, C)))
    }

    /// A tensor with the sorted rows, cut into those of each expert.
    pub fn by_expert<D: Dim, F: Float, A>(&self, sorted: Memory<(Rows, D), F, A>) -> Memory<(E, M, D), F, A> {
        sorted.segments(Rows, (E, M), &self.offsets.input())
    }
}

/// For each token, the sum of its rows of `sorted`, each times its share if there are `shares`.
#[wave(helper)]
pub(super) fn combined<F: Float>(
    routes: &Routes,
    sorted: &Memory<(Rows, C), F>,
    shares: Option<&Memory<(T, TOP), f32>>,
) -> Register<(T, C), F> {
    let mut total = Register::<(T, C), f32>::zeros();
    for choice in range(0, len(TOP)) {
        let row = read(routes.rows.input().view((T,), (T, choice)));
        let share = shares.map_or(Register::splat(1.0), |shares| read(shares.view((T,), (T, choice))));
        total += read(sorted.view((T, C), (row, C))).cast::<f32>() * select(row.ge(0), share, 0.0);
    }
    total.cast()
}
