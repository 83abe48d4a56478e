//! Sorting along a dim, and the greatest few elements. Both are written in the language's own operations.

use super::dim::DimInfo;
use super::scan::{at, moved};
use super::{Dim, Has, Register, Scalar, Shape, fold, fold_while, index, len, max, maximum, min, range};
use crate::ir::MapOp;
use crate::{DType, Literal, Number, trace};

/// Which elements come first. NaNs come last in either order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::exhaustive_enums, reason = "there is no third")]
pub enum SortOrder {
    /// The least.
    Ascending,
    /// The greatest.
    Descending,
}

/// The elements in order along `dim`, which must fit one tile.
#[track_caller]
pub fn sort<S: Shape + Has<D, I>, T: Number, D: Dim, I>(x: Register<S, T>, dim: D, order: SortOrder) -> Register<S, T> {
    at(std::panic::Location::caller(), || {
        let (values, places) = sorted(x, dim, order);
        taken_from(x, dim, values, places)
    })
}

/// The index that each element of [`sort`] comes from. Equal elements keep their order.
#[track_caller]
pub fn argsort<S: Shape + Has<D, I>, T: Number, D: Dim, I>(
    x: Register<S, T>,
    dim: D,
    order: SortOrder,
) -> Register<S, i32> {
    at(std::panic::Location::caller(), || sorted(x, dim, order).1)
}

/// The `len(k)` greatest elements along `dim` in falling order, and their indices. Of equals the first comes first, and a
/// NaN counts as −∞. It passes over `dim`, which may have any length, twice for each.
///
/// A launch where `k` is longer than `dim` is an error. If only a `limit` makes it so, the rest have the index −1.
#[track_caller]
#[allow(clippy::type_complexity)]
pub fn top_k<S: Shape + Has<D, I>, T: Number, D: Dim, K: Dim, I>(
    x: Register<S, T>,
    dim: D,
    k: K,
) -> (Register<S::Renamed<K>, T>, Register<S::Renamed<K>, i32>) {
    at(std::panic::Location::caller(), || {
        let fits = len(k).le(len(dim));
        trace::with(|t| {
            let dims = t.shape(&[DimInfo::of::<K>(), DimInfo::of::<D>()]);
            if !dims.iter().any(|dim| t.is_limited(*dim)) {
                let fits = fits.value(t);
                t.assume(fits);
            }
        });
        let [least, most] = [f64::NEG_INFINITY, f64::INFINITY].map(constant::<T>);
        let (given, x, own) = (x, maximum(x, least), x.index(dim));
        let start = (most.retyped::<S::Without>(), Register::<S::Without, i32>::splat(-1));
        let step = |((last, last_place), values, places), rank: Scalar<i32>| {
            let (last, last_place): (Register<S::Without, T>, Register<S::Without, i32>) = (last, last_place);
            let (last, last_place) = (last.retyped::<S>(), last_place.retyped::<S>());
            let is_left = x.lt(last) | x.eq(last) & own.gt(last_place);
            let best = max(put(is_left, x, least.retyped::<S>()), dim);
            let place = min(put(is_left & x.eq(best.retyped::<S>()), own, Register::<S, i32>::splat(i32::MAX)), dim);
            let found = put(place.eq(i32::MAX), Register::<S::Without, i32>::splat(-1), place);
            let is_next = index(k).eq(rank).retyped::<S::Renamed<K>>();
            ((best, place), put(is_next, best.retyped(), values), put(is_next, found.retyped(), places))
        };
        let (_, values, places) = fold(range(0, len(k)), (start, Register::zeros(), Register::zeros()), step);
        (taken_from(given, dim, values, places), places)
    })
}

/// `values`, which are the elements of `x` at `places` along `dim`, with the gradient that this gives them.
fn taken_from<S: Shape, To: Shape, T: Number, D: Dim>(
    x: Register<S, T>,
    _dim: D,
    values: Register<To, T>,
    places: Register<To, i32>,
) -> Register<To, T> {
    if !T::DTYPE.is_float() {
        return values;
    }
    Register::make(|t| {
        let (x, values, places, dim) = (x.value(t), values.value(t), places.value(t), t.dim(DimInfo::of::<D>()));
        let gathered = t.moved(x, dim, places);
        t.with_gradient(values, gathered)
    })
}

/// A bitonic network in the form whose comparisons all point one way. An element past the end would stay there, so any
/// length will do.
fn sorted<S: Shape + Has<D, I>, T: Number, D: Dim, I>(
    x: Register<S, T>,
    dim: D,
    order: SortOrder,
) -> (Register<S, T>, Register<S, i32>) {
    let (length, own) = (len(dim), index(dim));
    let exchange = |(x, from): (Register<S, T>, Register<S, i32>), bits: Scalar<i32>| {
        let partner = own ^ bits;
        let (other, other_from) = moved((x, from), dim, partner);
        let (is_nan, other_is_nan) = (x.ne(x), other.ne(other));
        let is_better = if order == SortOrder::Ascending { other.lt(x) } else { other.gt(x) };
        let is_tied = other.eq(x) | is_nan & other_is_nan;
        let comes_first = is_better | is_nan & !other_is_nan | is_tied & other_from.lt(from);
        let takes = comes_first.eq(own.lt(partner).retyped::<S>()) & partner.lt(length).retyped::<S>();
        (put(takes, other, x), put(takes, other_from, from))
    };
    // Each round merges sorted runs of `run` elements in pairs.
    let merge = |(pairs, run): (_, Scalar<i32>)| {
        let mirrored = (exchange(pairs, run * 2 - 1), run / 2);
        let halve = |(pairs, stride): (_, Scalar<i32>)| (exchange(pairs, stride), stride / 2);
        (fold_while(mirrored, |(_, stride)| stride.gt(0), halve).0, run * 2)
    };
    fold_while(((x, x.index(dim)), Scalar::splat(1)), |(_, run)| run.lt(length), merge).0
}

/// `select` on tiles of one shape.
fn put<S: Shape, T: Number>(mask: Register<S, bool>, new: Register<S, T>, old: Register<S, T>) -> Register<S, T> {
    Register::make(|t| {
        let operands = [t.value(mask.handle, DType::Bool), new.value(t), old.value(t)];
        t.map(MapOp::Select, T::DTYPE, &operands)
    })
}

/// The nearest `T`.
fn constant<T: Number>(number: f64) -> Scalar<T> {
    Register::make(|t| t.constant(Literal::from_f64(T::DTYPE, number)))
}
