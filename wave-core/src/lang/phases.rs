//! Kernels of several phases, which pass values on in temporary tensors.

use super::{Memory, Output, Shape};
use crate::Element;
use crate::trace::{self, Handle};
use std::marker::PhantomData;

/// Runs `body` with a grid and tiles of its own, after all of the phase before it has ended.
///
/// A kernel with phases does all its writes in them. A tile that is made outside them is computed again in each that uses it,
/// and one that is made inside reaches later ones only through a [`Temporary`] or an output.
#[track_caller]
pub fn phase(body: impl FnOnce()) {
    let frame = trace::with(|t| t.open_phase());
    body();
    trace::with(|t| t.close_phase(frame));
}

/// A tensor that lasts for one launch. What it holds before it is written is not specified.
#[must_use]
pub struct Temporary<S: Shape, T: Element> {
    handle: Handle,
    types: PhantomData<(S, T)>,
}

impl<S: Shape, T: Element> Temporary<S, T> {
    /// `name` is for messages and reports.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let handle = trace::with(|t| {
            let axes = t.shape(S::DIMS);
            t.temporary(name, T::DTYPE, axes)
        });
        Self { handle, types: PhantomData }
    }

    /// The tensor, for a [`phase`] that only reads it.
    #[track_caller]
    pub fn input(&self) -> Memory<S, T> {
        Memory::from_handle(trace::with(|t| t.use_temporary(self.handle, false)))
    }

    /// The tensor, for a [`phase`] that writes it.
    #[track_caller]
    pub fn output(&self) -> Output<S, T> {
        Memory::from_handle(trace::with(|t| t.use_temporary(self.handle, true)))
    }
}
