//! The temporary tensors by which the stages or the subkernels of one kernel pass values on. Each sees them as further
//! arguments, and they then get buffers.

use super::grid::{ceil_div, product};
use crate::program::{Dim, Kind, Program};
use wave_core::compiled::Arg;
use wave_core::facts::{DimFacts, Facts, ParamFacts};
use wave_core::ir::{Expr, MapOp, ParamInfo, Signature};

/// The rows of a temporary tensor are a multiple of this many bytes apart.
const ROW_STEP: u32 = 16;

pub(crate) struct Temporaries {
    /// How many arguments come before them.
    arguments: usize,
    layouts: Vec<Layout>,
}

struct Layout {
    shape: Vec<Expr>,
    strides: Vec<Expr>,
    bytes: Expr,
}

impl Temporaries {
    /// The tensors of `signature` that `facts` does not know, and the facts with theirs. `known` says whether they are small,
    /// and whether TMA may move them.
    pub fn of(signature: &Signature, mut facts: Facts, known: ParamFacts) -> (Self, Facts) {
        let arguments = facts.params.len();
        let tensors = &signature.params[arguments..];
        facts.params.extend(tensors.iter().map(|tensor| ParamFacts {
            unit_axis: tensor.axes.as_ref().and_then(|axes| (axes.len() as u32).checked_sub(1)),
            aligned: true,
            ..known
        }));
        (
            Self { arguments, layouts: tensors.iter().map(|tensor| layout(tensor, &facts, known.mappable)).collect() },
            facts,
        )
    }

    /// The bytes of their buffers, which are the first of all.
    pub fn buffers(&self) -> Vec<Expr> {
        self.layouts.iter().map(|layout| layout.bytes.clone()).collect()
    }

    /// Points `programs` at those buffers, and numbers their own from `first_own` on.
    pub fn place(&self, programs: &mut [Program], first_own: usize) {
        let stride_of = |expr: &Expr| {
            let Expr::Stride(param, axis) = expr else { return None };
            Some(self.layouts[param.index().checked_sub(self.arguments)?].strides[*axis as usize].clone())
        };
        for program in programs.iter_mut() {
            program.body.walk_mut(&mut |op| {
                if let Kind::Host(expr) = &mut op.kind {
                    expr.replace(&stride_of);
                }
            });
        }
        for tensor in programs.iter_mut().flat_map(|program| &mut program.tensors) {
            match &mut tensor.pointer {
                Arg::Workspace(buffer) => *buffer += first_own as u32,
                Arg::Pointer(param) if let Some(i) = param.index().checked_sub(self.arguments) => {
                    let Layout { shape, strides, .. } = &self.layouts[i];
                    tensor.pointer = Arg::Workspace(i as u32);
                    (tensor.shape, tensor.strides) = (shape.clone(), strides.clone());
                }
                _ => {}
            }
        }
    }
}

fn layout(tensor: &ParamInfo, facts: &Facts, mappable: bool) -> Layout {
    // No map describes an empty tensor. Whatever is read from such padding is never used.
    let length = |dim: &Dim| match facts.dims[dim.index()] {
        DimFacts::Exactly(length) => Expr::int(length.max(mappable.into()).into()),
        DimFacts::MultipleOf(_) if mappable => Expr::Len(*dim).with(MapOp::Max, Expr::int(1)),
        DimFacts::MultipleOf(_) => Expr::Len(*dim),
    };
    let shape: Vec<_> = tensor.axes.iter().flatten().map(length).collect();
    let mut lengths = shape.clone();
    if let Some(row) = lengths.last_mut() {
        let step = ROW_STEP / tensor.dtype.bytes();
        *row = product([ceil_div(row.clone(), step), Expr::int(step.into())]);
    }
    let strides = (1..=lengths.len()).map(|axis| product(lengths[axis..].to_vec())).collect();
    Layout { shape, strides, bytes: product(lengths.into_iter().chain([Expr::int(tensor.dtype.bytes().into())])) }
}
