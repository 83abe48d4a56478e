//! Tells the dims that one tile holds whole, such as the width of a head, from those that need a loop.

use super::graph::is_within;
use crate::ir::{Dim, Expr, Signature};

/// A dim that a chain of products sums over stays in one tile up to this length.
const LONGEST_WHOLE: u32 = 256;

pub(super) struct Extents<'a> {
    pub signature: &'a Signature,
    /// The dims that the forward kernel loops over.
    pub looped: &'a [Dim],
    /// Each dim's length, where the code may depend on it.
    pub lengths: &'a [Option<u32>],
}

impl Extents<'_> {
    pub fn is_looped(&self, dim: Dim) -> bool {
        self.looped.contains(&dim)
    }

    /// Those of `dims` that need a loop, the longest last.
    pub fn long(&self, dims: &[Dim]) -> Vec<Dim> {
        let mut long: Vec<_> = dims.iter().copied().filter(|dim| !self.is_short(*dim)).collect();
        long.sort_by_key(|dim| !self.is_factor(*dim));
        long
    }

    fn is_short(&self, dim: Dim) -> bool {
        let length = self.lengths[dim.index()];
        self.is_width(dim) && length.map_or(!self.is_looped(dim), |length| length <= LONGEST_WHOLE)
    }

    /// Whether it is the last axis of a tensor that is more than a value for each row of another, or is declared as a
    /// number or as another such dim.
    fn is_width(&self, dim: Dim) -> bool {
        let tensors = || self.signature.params.iter().filter_map(|param| param.axes.as_ref());
        let is_last = |dim: Dim| {
            let is_a_part = |axes: &[Dim], other: &[Dim]| other.len() > axes.len() && is_within(axes, other);
            let is_a_row =
                |axes: &Vec<Dim>| tensors().all(|other| other.last() == Some(&dim) || !is_a_part(axes, other));
            let is_inner = |axes: &Vec<Dim>| {
                self.is_looped(dim) && axes.last() != Some(&dim) && axes.contains(&dim) && axes.len() > 2
            };
            tensors().any(|axes| axes.last() == Some(&dim) && is_a_row(axes)) && !tensors().any(is_inner)
        };
        let mut equations = self.signature.equations.iter().filter(|(defined, _)| *defined == dim);
        is_last(dim) || equations.any(|(_, length)| matches!(length, Expr::Len(other) if is_last(*other)))
    }

    /// Whether another dim is its product with a third, so that it is most likely short, as the heads of a group are.
    fn is_factor(&self, dim: Dim) -> bool {
        let has_factor = |length: &Expr| matches!(length, Expr::Map(_, _, pair) if pair.contains(&Expr::Len(dim)));
        self.signature.equations.iter().any(|(_, length)| has_factor(length))
    }
}
