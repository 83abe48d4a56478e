//! What a traced loop or `if` can carry.

use super::dim::DimInfo;
use super::{Register, Shape};
use crate::trace::Handle;
use crate::{DType, Element};

/// Tiles that a traced loop or `if` can change: a [`Register`], or a tuple, array, `Vec`, `Box` or `Option` of
/// states. `#[derive(State)]` makes a struct of states one, and is the only way to implement this.
#[diagnostic::on_unimplemented(
    message = "a traced loop or `if` cannot change a `{Self}`",
    label = "its body is traced once, so only tiles can vary",
    note = "use a `Register` or a `Scalar`, or put `#[derive(State)]` on a struct of them"
)]
pub trait State {
    #[doc(hidden)]
    fn add_slots<'a>(&'a mut self, slots: &mut Slots<'a>);
}

/// The registers of some state.
#[derive(Default)]
pub struct Slots<'a> {
    pub(crate) tiles: Vec<Slot<'a>>,
    /// All else that it holds, none of which can vary on the GPU: each sequence's length and each reference's address.
    pub(crate) outline: Vec<usize>,
}

impl Slots<'_> {
    pub(crate) fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for Self { tiles, outline } in parts {
            all.tiles.extend(tiles);
            all.outline.extend(outline);
        }
        all
    }
}

/// One register of some state.
pub(crate) struct Slot<'a> {
    pub handle: &'a mut Handle,
    pub dims: &'static [DimInfo],
    pub dtype: DType,
}

pub(super) fn slots(state: &mut (impl State + ?Sized)) -> Slots<'_> {
    let mut slots = Slots::default();
    state.add_slots(&mut slots);
    slots
}

impl<S: Shape, T: Element> State for Register<S, T> {
    fn add_slots<'a>(&'a mut self, slots: &mut Slots<'a>) {
        slots.tiles.push(Slot { handle: &mut self.handle, dims: S::DIMS, dtype: T::DTYPE });
    }
}

#[diagnostic::do_not_recommend]
impl<T: State + ?Sized> State for &mut T {
    fn add_slots<'a>(&'a mut self, slots: &mut Slots<'a>) {
        slots.outline.push(std::ptr::from_ref::<T>(self).addr());
        (**self).add_slots(slots);
    }
}

#[diagnostic::do_not_recommend]
impl<T: State + ?Sized> State for Box<T> {
    fn add_slots<'a>(&'a mut self, slots: &mut Slots<'a>) {
        (**self).add_slots(slots);
    }
}

macro_rules! sequences {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        impl<T: State, $($generics)*> State for $ty {
            fn add_slots<'a>(&'a mut self, slots: &mut Slots<'a>) {
                slots.outline.push(self.iter().len());
                self.iter_mut().for_each(|item| item.add_slots(slots));
            }
        }
    )*};
}
sequences!([] [T], [const N: usize] [T; N], [] Vec<T>, [] Option<T>);

macro_rules! tuples {
    ($(($($item:ident $i:tt)*))*) => {$(
        impl<$($item: State),*> State for ($($item,)*) {
            #[allow(unused_variables)]
            fn add_slots<'a>(&'a mut self, slots: &mut Slots<'a>) {
                $(self.$i.add_slots(slots);)*
            }
        }
    )*};
}
tuples! {
    () (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6) (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
}
