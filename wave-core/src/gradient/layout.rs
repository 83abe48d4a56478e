//! The axes of a tensor that holds a node: one that is saved, or that passes between subkernels.

use super::graph::{Cause, Graph, Kind, Node, Place, union};
use crate::DType;
use crate::ir::{Dim, Expr, MapOp, Param};
use std::cmp::Reverse;

#[derive(Clone, Copy)]
enum Axis {
    Plain(Dim),
    /// The two parts of a `split`.
    Joined {
        whole: Dim,
        outer: Dim,
        inner: Dim,
    },
    /// The pieces of a packed dim, end to end.
    Packed {
        total: Dim,
        inner: Dim,
        limit: usize,
        outer: Dim,
    },
}

pub(super) struct Layout(Vec<Axis>);

impl Layout {
    /// A layout for `dims`, in which those that lie closest together in the arguments come last. The batch dims of
    /// products come first all the same, since a tile has one index of each.
    pub fn of(graph: &Graph, dims: &[Dim]) -> Self {
        let mut axes: Vec<_> = union(dims.to_vec(), graph.lengths_vary(dims)).into_iter().map(Axis::Plain).collect();
        for (limit, it) in graph.limits.iter().enumerate().filter(|(_, it)| dims.contains(&it.dim)) {
            if let Cause::Segment { outer, total, .. } = it.cause {
                merge(&mut axes, [outer, it.dim], Axis::Packed { total, inner: it.dim, limit, outer });
            }
        }
        Self(axes).sorted(graph)
    }

    /// As [`of`](Self::of), with the dims of a `split` joined again, so that whoever makes the tensor knows its lengths.
    pub fn like_the_arguments(graph: &Graph, dims: &[Dim]) -> Self {
        let Self(mut axes) = Self::of(graph, dims);
        for (whole, length) in graph.signature.equations.iter().rev() {
            if let Expr::Map(MapOp::Mul, _, factors) = length
                && let [Expr::Len(outer), Expr::Len(inner)] = factors[..]
                && (depth(graph, outer).is_none() || depth(graph, inner).is_none())
                && !graph.is_limited(inner)
            {
                merge(&mut axes, [outer, inner], Axis::Joined { whole: *whole, outer, inner });
            }
        }
        Self(axes).sorted(graph)
    }

    fn sorted(mut self, graph: &Graph) -> Self {
        let is_batch = |axis: &Axis| match *axis {
            Axis::Plain(dim) | Axis::Joined { outer: dim, .. } => graph.is_batch(dim),
            Axis::Packed { .. } => false,
        };
        let place = |axis: &Axis| depth(graph, axis.dim()).map_or((true, usize::MAX), |depth| (is_batch(axis), depth));
        self.0.sort_by_key(|axis| Reverse(place(axis)));
        self
    }

    pub fn axes(&self) -> Vec<Dim> {
        self.0.iter().map(Axis::dim).collect()
    }

    /// The elements of `param`, which has this layout. `indices` gives those of some dims, and the others have their own.
    pub fn place(&self, graph: &mut Graph, param: Param, indices: &[(Dim, Node)]) -> Place {
        let index = |graph: &mut Graph, dim| {
            indices.iter().find(|(own, _)| *own == dim).map_or_else(|| graph.index(dim), |(_, index)| *index)
        };
        let along = |axis: &Axis| match *axis {
            Axis::Plain(dim) => index(graph, dim),
            Axis::Joined { outer, inner, .. } => {
                let (high, stride, low) = (index(graph, outer), graph.full_len(inner), index(graph, inner));
                let start = graph.apply(MapOp::Mul, &[high, stride]);
                graph.apply(MapOp::Add, &[start, low])
            }
            Axis::Packed { inner, limit, outer, .. } => {
                let (within, start) =
                    (index(graph, inner), graph.node(Kind::SegmentStart(limit), vec![outer], DType::I32));
                graph.apply(MapOp::Add, &[within, start])
            }
        };
        Place { param, indices: self.0.iter().map(along).collect(), mask: None }
    }
}

impl Axis {
    fn dim(&self) -> Dim {
        match *self {
            Self::Plain(dim) | Self::Joined { whole: dim, .. } | Self::Packed { total: dim, .. } => dim,
        }
    }
}

/// Puts `both` in place of the plain axes of `parts`, if those are there.
fn merge(axes: &mut Vec<Axis>, parts: [Dim; 2], both: Axis) {
    let is_part = |axis: &Axis| matches!(axis, Axis::Plain(dim) if parts.contains(dim));
    if axes.iter().filter(|axis| is_part(axis)).count() == 2 {
        axes.retain(|axis| !is_part(axis));
        axes.push(both);
    }
}

/// How many axes follow `dim` in the tensor with the most axes that has it.
fn depth(graph: &Graph, dim: Dim) -> Option<usize> {
    let tensors = graph.signature.params.iter().filter_map(|param| param.axes.as_ref());
    let places =
        tensors.filter_map(|axes| Some((Reverse(axes.len()), axes.iter().rev().position(|axis| *axis == dim)?)));
    places.min().map(|(_, depth)| depth)
}
