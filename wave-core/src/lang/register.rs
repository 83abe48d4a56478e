//! Tiles, and what changes their shape or their element type.

use super::build_error::require;
use super::dim::DimInfo;
use super::indices::{self, Indices};
use super::{Dim, Has, Operand, Shape, Within};
use crate::ir::{MapOp, OpKind, Value};
use crate::trace::{self, Bound, Handle, Tracer};
use crate::{Element, Number};
use std::marker::PhantomData;

/// A tile with the dims `S` and elements of type `T`, spread over the registers of a workgroup.
///
/// It is a handle to a value that will exist on the GPU, so it is `Copy`, and Rust cannot look inside it.
#[must_use]
pub struct Register<S: Shape, T: Element> {
    pub(super) handle: Handle,
    types: PhantomData<(S, T)>,
}

/// One value that all threads of a workgroup share. A kernel's scalar arguments have this type in its body.
pub type Scalar<T> = Register<(), T>;

impl<S: Shape, T: Element> Clone for Register<S, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Shape, T: Element> Copy for Register<S, T> {}

impl<S: Shape, T: Element> Register<S, T> {
    /// A tile of zeros.
    #[track_caller]
    pub fn zeros() -> Self {
        Self::make(|t| t.constant(T::default().to_literal()))
    }

    /// A tile whose elements are all `value`: a Rust number or a [`Scalar`].
    #[track_caller]
    pub fn splat(value: impl Operand<T, Shape = ()>) -> Self {
        value.into_register().retyped()
    }

    /// The tile's dims, to pass to [`broadcast`](Self::broadcast) and its like.
    pub fn shape(self) -> S {
        S::default()
    }

    /// The same tile, under a name by which `shared(..)` and `registers(..)` can place it as they place an argument.
    /// No argument and no other line may have that name.
    #[track_caller]
    pub fn named(self, name: &str) -> Self {
        Self::make(|t| {
            let value = self.value(t);
            t.name_tile(value, name);
            value
        })
    }

    /// Each element's index along `dim`, in this tile's shape.
    #[track_caller]
    pub fn index<D, I>(self, _dim: D) -> Register<S, i32>
    where
        S: Has<D, I>,
    {
        Register::make(|t| {
            let dim = t.dim(S::DIM);
            t.index(dim)
        })
    }

    /// Converts each element. Floats round to nearest even and saturate into fp8; the rest is as Rust's `as`, with
    /// anything but zero a true mask.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Register<S, U> {
        self.map(MapOp::Cast)
    }

    /// Takes each element's bits as a `U`, which has the same size.
    #[track_caller]
    pub fn bitcast<U: Number>(self) -> Register<S, U>
    where
        T: Number,
    {
        const { require(size_of::<T>() == size_of::<U>(), "`bitcast` needs two types of the same size") };
        self.map(MapOp::Bitcast)
    }

    /// Repeats the tile along the dims of `shape` that it lacks, in the order of `shape`. This costs nothing.
    #[track_caller]
    pub fn broadcast<To: Shape, I>(self, _shape: To) -> Register<To, T>
    where
        S: Within<To, I>,
    {
        self.retyped()
    }

    /// Lists the same dims in another order. This costs nothing.
    #[track_caller]
    pub fn permute<To: Shape + Within<S, J>, I, J>(self, _shape: To) -> Register<To, T>
    where
        S: Within<To, I>,
    {
        self.retyped()
    }

    /// Puts `to`, which has the same length, in place of `from`.
    #[track_caller]
    pub fn rename<From, To: Dim, I>(self, _from: From, _to: To) -> Register<S::Renamed<To>, T>
    where
        S: Has<From, I>,
    {
        self.reindexed(|t| indices::rename(t, S::DIM, DimInfo::of::<To>()))
    }

    /// Cuts `dim` in two, so that its index is `outer × len(inner) + inner`.
    #[track_caller]
    pub fn split<D, Outer: Dim, Inner: Dim, I>(
        self,
        _dim: D,
        _parts: (Outer, Inner),
    ) -> Register<S::Split<Outer, Inner>, T>
    where
        S: Has<D, I, Split<Outer, Inner>: Shape>,
    {
        self.reindexed(|t| indices::split(t, S::DIM, <(Outer, Inner)>::DIMS))
    }

    /// Undoes [`split`](Self::split). `dim` takes the place of `outer`.
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn join<Outer: Dim, Inner: Dim, D: Dim, I, J>(
        self,
        _parts: (Outer, Inner),
        _dim: D,
    ) -> Register<<S::Without as Has<Outer, J>>::Renamed<D>, T>
    where
        S: Has<Inner, I, Without: Has<Outer, J>>,
    {
        self.reindexed(|t| indices::join(t, <(Outer, Inner)>::DIMS, DimInfo::of::<D>()))
    }

    /// A tile of the given shape whose elements are this one's at `indices`, one for each of this tile's dims. It is
    /// zero where an index is out of range.
    #[track_caller]
    pub fn gather<To: Shape, I>(self, _shape: To, indices: impl Indices<S, To, I>) -> Register<To, T> {
        let indices = indices.into_handles();
        self.reindexed(|t| indices::bind(t, S::DIMS, &indices))
    }

    /// The elements at one index along `dim`, or zeros if that is out of range.
    #[track_caller]
    pub fn at<D, I>(self, _dim: D, index: impl Operand<i32, Shape = ()>) -> Register<S::Without, T>
    where
        S: Has<D, I>,
    {
        let index = index.into_register();
        self.reindexed(|t| indices::bind(t, &[S::DIM], &[index.handle]))
    }

    /// The same tile, which [`gather`](Self::gather) and its like then move between threads through shared memory. Otherwise
    /// the compiler chooses between that and computing it again. The dims that they rearrange must fit one tile.
    #[track_caller]
    pub fn held(self) -> Self {
        Self::make(|t| {
            let value = self.value(t);
            t.held(value)
        })
    }

    /// The tile's only element. This gives each of its dims a tile size of 1.
    #[track_caller]
    pub fn scalar(self) -> Scalar<T> {
        Register::make(|t| {
            let value = self.value(t);
            if t.dims_of(&[value]).is_empty() { value } else { t.emit(OpKind::Uniform(value), vec![], T::DTYPE) }
        })
    }

    /// The tile that `emit` defines. Its value in the IR may lack dims of `S`, along which it is then constant.
    #[track_caller]
    pub(super) fn make(emit: impl FnOnce(&mut Tracer) -> Value) -> Self {
        Self::from_handle(trace::with(|t| {
            t.shape(S::DIMS);
            let value = emit(t);
            t.handle(value)
        }))
    }

    pub(super) fn from_handle(handle: Handle) -> Self {
        Self { handle, types: PhantomData }
    }

    pub(super) fn value(self, t: &mut Tracer) -> Value {
        t.value(self.handle, T::DTYPE)
    }

    /// The value, with every dim of `S`.
    pub(super) fn full_value(self, t: &mut Tracer) -> Value {
        let (value, dims) = (self.value(t), t.shape(S::DIMS));
        t.cover(value, &dims)
    }

    #[track_caller]
    pub(super) fn map<U: Element>(self, op: MapOp) -> Register<S, U> {
        Register::make(|t| {
            let value = self.value(t);
            t.map(op, U::DTYPE, &[value])
        })
    }

    #[track_caller]
    pub(super) fn retyped<To: Shape>(self) -> Register<To, T> {
        Register::make(|t| self.value(t))
    }

    #[track_caller]
    pub(super) fn reindexed<To: Shape>(self, bounds: impl FnOnce(&mut Tracer) -> Vec<Bound>) -> Register<To, T> {
        Register::make(|t| {
            let (value, bounds) = (self.value(t), bounds(t));
            t.reindex(value, &bounds)
        })
    }
}

impl<A: Dim, B: Dim, T: Element> Register<(A, B), T> {
    /// Swaps the two dims. This costs nothing.
    #[track_caller]
    pub fn transpose(self) -> Register<(B, A), T> {
        self.retyped()
    }
}

/// Shows a tile on standard error, each time that a workgroup reaches this line.
///
/// On a GPU, the launch then waits for the kernel. One that a graph captures shows nothing.
#[track_caller]
pub fn print<S: Shape, T: Element>(label: &str, tile: Register<S, T>) {
    trace::with(|t| {
        let value = tile.full_value(t);
        t.push(OpKind::Print { label: label.to_owned(), value }, vec![]);
    });
}
