//! What becomes of the outer variables that a `for` or an `if` may change: each is carried, or the change is refused.

use super::{Plain, Traced};
use crate::lang::State;
use crate::lang::state::{Slots, slots};
use crate::trace::{self, Site};
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

/// A kind of `for` or `if` whose body may assign to a `T`.
pub trait Carries<T: ?Sized> {
    fn slots(state: &mut T) -> Slots<'_>;
}

impl<T: ?Sized> Carries<T> for Plain {
    fn slots(_: &mut T) -> Slots<'_> {
        Slots::default()
    }
}

impl<T: State + ?Sized> Carries<T> for Traced {
    fn slots(state: &mut T) -> Slots<'_> {
        slots(state)
    }
}

/// The registers of a variable that the body assigns to.
pub fn assigned<Kind: Carries<T>, T: ?Sized>(_: Kind, state: &mut T) -> Slots<'_> {
    Kind::slots(state)
}

/// A variable that the body may change through a method or a borrow. The inherent methods apply if a block of the
/// kind `K` can carry it, and otherwise those of [`NotCarried`].
pub struct Borrowed<K, Reference>(pub K, pub Reference);

impl<'a, K: Carries<T>, T: ?Sized> Borrowed<K, &'a mut T> {
    pub fn slots(self) -> Slots<'a> {
        K::slots(self.1)
    }
}

impl<K: Carries<T>, T: ?Sized> Borrowed<K, &T> {
    pub fn guard(self) {}
}

pub trait NotCarried<'a>: Sized {
    fn slots(self) -> Slots<'static> {
        Slots::default()
    }

    fn guard(self) -> OnlyStateCanChangeInATracedBlock<'a> {
        OnlyStateCanChangeInATracedBlock::default()
    }
}

impl<'a, K, T: ?Sized> NotCarried<'a> for Borrowed<K, &'a T> {}
impl<'a, K, T: ?Sized> NotCarried<'a> for Borrowed<K, &'a mut T> {}

/// Borrows a variable to the end of a traced block, so that rustc refuses any change to it there. rustc's message
/// cannot be replaced, but it quotes this name.
#[derive(Default)]
pub struct OnlyStateCanChangeInATracedBlock<'a>(PhantomData<&'a ()>);

impl Drop for OnlyStateCanChangeInATracedBlock<'_> {
    fn drop(&mut self) {}
}

/// What a kind of `for` or `if` holds of a variable that it does not carry.
pub trait Guards {
    type Guard<'a>: Default;
}

impl Guards for Plain {
    type Guard<'a> = ();
}

impl Guards for Traced {
    type Guard<'a> = OnlyStateCanChangeInATracedBlock<'a>;
}

/// The guard of a variable that cannot be carried, and that may hold a `&mut`.
pub fn guard<K: Guards, T: ?Sized>(_: K, _: &T) -> K::Guard<'_> {
    Default::default()
}

/// Stands before a closure, a `for` or an `if` whose changes only the tracer can refuse.
pub fn mark(site: Site) {
    trace::with(|t| t.mark(site));
}

/// Starts the body of a closure that changes what it captures.
#[track_caller]
pub fn closure_called(site: Site) {
    let message = "this closure changes a variable from outside the traced loop or `if` that runs it";
    trace::with(|t| t.refuse_if_deeper(site, message, "have it give the new value, or keep the tile in a `Scratch`"));
}

/// The type of a variable that is given a method such as `set`. The inherent `changed` applies if it is a cell, and
/// otherwise that of [`NotCell`].
pub struct Receiver<'a, T: ?Sized>(pub Option<&'a T>);

impl<T: AnyCell + ?Sized> Receiver<'_, T> {
    #[track_caller]
    pub fn changed(self, site: Site) {
        let message = "this changes a cell from outside the traced loop or `if` that runs it";
        trace::with(|t| t.refuse_if_deeper(site, message, "keep a tile in a `let mut` variable, or in a `Scratch`"));
    }
}

pub trait NotCell: Sized {
    fn changed(self, _: Site) {}
}

impl<T: ?Sized> NotCell for Receiver<'_, T> {}

/// A type that changes through a shared reference, or a pointer to one.
pub trait AnyCell {}

macro_rules! cells {
    ($([$($generics:tt)*] $($ty:ty),*;)*) => {$(cells!(@each [$($generics)*] $($ty),*);)*};
    (@each $generics:tt $($ty:ty),*) => {$(cells!(@one $generics $ty);)*};
    (@one [$($generics:tt)*] $ty:ty) => { impl<$($generics)*> AnyCell for $ty {} };
}

cells! {
    [T: ?Sized] Cell<T>, RefCell<T>, Mutex<T>;
    [T: AnyCell + ?Sized] &T, Box<T>, Rc<T>, Arc<T>;
    [] AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize;
}
