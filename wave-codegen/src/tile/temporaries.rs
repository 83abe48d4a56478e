//! The temporary tensors by which the stages or the subkernels of one kernel pass values on. Each sees them as further
//! arguments, and they then get buffers.

use super::grid::{ceil_div, product};
use crate::program::{Dim, Program};
use wave_core::compiled::Arg;
use wave_core::facts::{DimFacts, Facts, ParamFacts};
use wave_core::ir::{Expr, ParamInfo, Signature};

/// The rows of a temporary tensor are a multiple of this many bytes apart.
const ROW_STEP: u32 = 16;

pub(crate) struct Temporaries {
    /// How many arguments come before them.
    arguments: usize,
    /// The strides and the bytes of each.
    layouts: Vec<(Vec<Expr>, Expr)>,
}

impl Temporaries {
    /// The tensors of `signature` that `facts` does not know, and the facts with theirs.
    pub fn of(signature: &Signature, mut facts: Facts) -> (Self, Facts) {
        let arguments = facts.params.len();
        let tensors = &signature.params[arguments..];
        facts.params.extend(tensors.iter().map(|tensor| ParamFacts {
            unit_axis: tensor.axes.as_ref().and_then(|axes| (axes.len() as u32).checked_sub(1)),
            aligned: true,
            ..ParamFacts::default()
        }));
        (Self { arguments, layouts: tensors.iter().map(|tensor| layout(tensor, &facts)).collect() }, facts)
    }

    /// The bytes of their buffers, which are the first of all.
    pub fn buffers(&self) -> Vec<Expr> {
        self.layouts.iter().map(|(_, bytes)| bytes.clone()).collect()
    }

    /// Points `programs` at those buffers, and numbers their own from `first_own` on.
    pub fn place(&self, programs: &mut [Program], first_own: usize) {
        for tensor in programs.iter_mut().flat_map(|program| &mut program.tensors) {
            match &mut tensor.pointer {
                Arg::Workspace(buffer) => *buffer += first_own as u32,
                Arg::Pointer(param) if let Some(i) = param.index().checked_sub(self.arguments) => {
                    (tensor.pointer, tensor.strides) = (Arg::Workspace(i as u32), self.layouts[i].0.clone());
                }
                _ => {}
            }
        }
    }
}

fn layout(tensor: &ParamInfo, facts: &Facts) -> (Vec<Expr>, Expr) {
    let length = |dim: &Dim| match facts.dims[dim.index()] {
        DimFacts::Exactly(length) => Expr::int(length.into()),
        DimFacts::MultipleOf(_) => Expr::Len(*dim),
    };
    let mut lengths: Vec<_> = tensor.axes.iter().flatten().map(length).collect();
    if let Some(row) = lengths.last_mut() {
        let step = ROW_STEP / tensor.dtype.bytes();
        *row = product([ceil_div(row.clone(), step), Expr::int(step.into())]);
    }
    let strides = (1..=lengths.len()).map(|axis| product(lengths[axis..].to_vec())).collect();
    (strides, product(lengths.into_iter().chain([Expr::int(tensor.dtype.bytes().into())])))
}
