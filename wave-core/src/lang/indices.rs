//! Index mappings, which views and tiles share: the user's own, and those of `rename`, `split` and `join`.

use super::dim::DimInfo;
use super::{Dim, Has, Register, Shape, Within, index, maximum, minimum};
use crate::ir::{self, Expr, MapOp};
use crate::trace::{Bound, Handle, Tracer};
use crate::{DType, Int};

/// A tuple with one index for each dim of `From`, where each varies only along dims of `To`.
///
/// An index is an integer tile, an `i32`, or a dim, which stands for its own [`index`]. rustc infers `Positions`.
#[diagnostic::on_unimplemented(
    message = "expected a tuple with one index for each dim of `{From}`",
    label = "found `{Self}`"
)]
pub trait Indices<From, To, Positions> {
    #[doc(hidden)]
    #[track_caller]
    fn into_handles(self) -> Vec<Handle>;
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index for a view with the shape `{To}`",
    note = "an index is an `i32`, a dim of that shape, or an integer tile whose dims are all in it"
)]
pub trait Index<To, Position> {
    #[track_caller]
    fn into_handle(self) -> Handle;
}

pub struct ByDim<Position>(Position);

impl<D: Dim, To: Has<D, I>, I> Index<To, ByDim<I>> for D {
    fn into_handle(self) -> Handle {
        index(self).handle
    }
}

impl<To> Index<To, ()> for i32 {
    fn into_handle(self) -> Handle {
        Register::<(), i32>::splat(self).handle
    }
}

impl<S: Shape + Within<To, I>, T: Int, To, I> Index<To, (I,)> for Register<S, T> {
    fn into_handle(self) -> Handle {
        // An index of 64 bits that is out of range must not wrap into it.
        let narrow = match T::DTYPE {
            DType::I64 => minimum(maximum(self, -1), i32::MAX),
            DType::U64 => minimum(self, i32::MAX),
            _ => self,
        };
        narrow.cast::<i32>().handle
    }
}

macro_rules! indices {
    ($($dim:ident $index:ident $position:ident $i:tt)*) => {
        impl<To, $($dim, $index: Index<To, $position>, $position),*> Indices<($($dim,)*), To, ($($position,)*)>
            for ($($index,)*)
        {
            fn into_handles(self) -> Vec<Handle> {
                vec![$(self.$i.into_handle()),*]
            }
        }
    };
}

indices!();
indices!(A XA IA 0);
indices!(A XA IA 0 B XB IB 1);
indices!(A XA IA 0 B XB IB 1 C XC IC 2);
indices!(A XA IA 0 B XB IB 1 C XC IC 2 D XD ID 3);
indices!(A XA IA 0 B XB IB 1 C XC IC 2 D XD ID 3 E XE IE 4);
indices!(A XA IA 0 B XB IB 1 C XC IC 2 D XD ID 3 E XE IE 4 F XF IF 5);
indices!(A XA IA 0 B XB IB 1 C XC IC 2 D XD ID 3 E XE IE 4 F XF IF 5 G XG IG 6);
indices!(A XA IA 0 B XB IB 1 C XC IC 2 D XD ID 3 E XE IE 4 F XF IF 5 G XG IG 6 H XH IH 7);

pub(super) fn bind(t: &mut Tracer, dims: &[DimInfo], indices: &[Handle]) -> Vec<Bound> {
    let bound = |(dim, index): (&DimInfo, &Handle)| Bound {
        dim: t.dim(*dim),
        index: t.value(*index, DType::I32),
        in_range: false,
    };
    dims.iter().zip(indices).map(bound).collect()
}

pub(super) fn rename(t: &mut Tracer, from: DimInfo, to: DimInfo) -> Vec<Bound> {
    let (from, to) = (t.dim(from), t.dim(to));
    t.equate(to, Expr::Len(from));
    vec![Bound { dim: from, index: t.index(to), in_range: true }]
}

/// Each element along `from` stands for `count` along `to`.
pub(super) fn repeat(t: &mut Tracer, from: DimInfo, to: DimInfo, count: i32) -> Vec<Bound> {
    let (from, to) = (t.dim(from), t.dim(to));
    let rounded_up = Expr::Len(to).with(MapOp::Add, Expr::int(i64::from(count) - 1));
    t.equate(from, rounded_up.with(MapOp::Div, Expr::int(count.into())));
    let operands = [t.index(to), t.int(count)];
    vec![Bound { dim: from, index: t.map(MapOp::Div, DType::I32, &operands), in_range: true }]
}

pub(super) fn split(t: &mut Tracer, whole: DimInfo, parts: &[DimInfo]) -> Vec<Bound> {
    let [whole, outer, inner] = factor(t, whole, parts);
    let (high, stride, low) = (t.index(outer), t.full_len(inner), t.index(inner));
    let start = t.map(MapOp::Mul, DType::I32, &[high, stride]);
    vec![Bound { dim: whole, index: t.map(MapOp::Add, DType::I32, &[start, low]), in_range: true }]
}

pub(super) fn join(t: &mut Tracer, parts: &[DimInfo], whole: DimInfo) -> Vec<Bound> {
    let [whole, outer, inner] = factor(t, whole, parts);
    let operands = [t.index(whole), t.full_len(inner)];
    let part = |(dim, op)| Bound { dim, index: t.map(op, DType::I32, &operands), in_range: true };
    [(outer, MapOp::Div), (inner, MapOp::Rem)].map(part).into()
}

/// Says that the length of `whole` is the product of those of its two parts.
fn factor(t: &mut Tracer, whole: DimInfo, parts: &[DimInfo]) -> [ir::Dim; 3] {
    let dims = t.shape(&[whole, parts[0], parts[1]]);
    t.equate(dims[0], Expr::Len(dims[1]).with(MapOp::Mul, Expr::Len(dims[2])));
    [dims[0], dims[1], dims[2]]
}
