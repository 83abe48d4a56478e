//! Checks that a launch plan from a file refers only to what exists, so that the launcher can trust its indices.

use wave_core::DType;
use wave_core::compiled::{Arg, Dispatch, Mapped, Temporary, Variant};
use wave_core::ir::{Dim, Expr, MapOp, Param, Signature};
use wave_core::print::Log;

/// Above what any GPU takes, and too small for a count of workgroups to overflow.
const LARGEST_CLUSTER: u32 = 1024;

pub(super) fn signature(signature: &Signature) -> bool {
    let Signature { params, equations, assumptions, .. } = signature;
    let mut axes = params.iter().flat_map(|param| param.axes.iter().flatten());
    axes.all(|dim| has_dim(signature, dim))
        && params.iter().all(|param| param.axes.is_some() || !param.output)
        && equations.iter().all(|(dim, expr)| has_dim(signature, dim) && type_of(signature, expr).is_some())
        && assumptions.iter().all(|promise| type_of(signature, &promise.condition).is_some())
}

pub(super) fn variant(signature: &Signature, variant: &Variant) -> bool {
    let Variant { facts, tiles, workspace, dispatches, .. } = variant;
    let has_axis = |param: &Param, axis: u32| rank(signature, param).is_some_and(|rank| (axis as usize) < rank);
    let evaluates = |expr: &Expr| type_of(signature, expr).is_some();
    let mapped_rank = |tensor: &Mapped| match tensor {
        Mapped::Argument(param) => rank(signature, param),
        Mapped::Temporary(Temporary { buffer, axes, .. }) => {
            let is_fixed = |expr: &Expr| evaluates(expr) && !expr.contains(|leaf| matches!(leaf, Expr::Scalar(_)));
            let is_sound = axes.iter().all(|(length, stride)| is_fixed(length) && is_fixed(stride));
            (is_sound && (*buffer as usize) < workspace.len()).then_some(axes.len())
        }
    };
    let arg = |arg: &Arg| match arg {
        Arg::Pointer(param) => rank(signature, param).is_some(),
        Arg::Workspace(i) => (*i as usize) < workspace.len(),
        Arg::Scalar(_, expr) => evaluates(expr),
        Arg::TensorMap(map) => {
            !map.axes.is_empty()
                && mapped_rank(&map.tensor).is_some_and(|rank| map.axes.iter().all(|axis| (axis.0 as usize) < rank))
                && map.cut.is_none_or(|at| (1..map.axes.len()).contains(&(at as usize)))
        }
    };
    let dispatch = |Dispatch { workgroups, cluster, args, log, .. }: &Dispatch| {
        let has_room = |log: &Log| workspace.get(log.buffer as usize) == Some(&Expr::int(Log::BYTES as i64));
        evaluates(workgroups) && *cluster <= LARGEST_CLUSTER && args.iter().all(arg) && log.iter().all(has_room)
    };
    (facts.dims.len(), tiles.len(), facts.params.len())
        == (signature.dims.len(), signature.dims.len(), signature.params.len())
        && (0..).zip(&facts.params).all(|(i, facts)| facts.unit_axis.is_none_or(|axis| has_axis(&Param(i), axis)))
        && workspace.iter().all(evaluates)
        && dispatches.iter().all(dispatch)
}

fn has_dim(signature: &Signature, dim: &Dim) -> bool {
    dim.index() < signature.dims.len()
}

fn rank(signature: &Signature, param: &Param) -> Option<usize> {
    Some(signature.params.get(param.index())?.axes.as_ref()?.len())
}

/// The type that `expr` evaluates to, if it does.
fn type_of(signature: &Signature, expr: &Expr) -> Option<DType> {
    let dtype = match expr {
        Expr::Const(value) => value.dtype,
        Expr::Len(dim) | Expr::TileSize(dim) => has_dim(signature, dim).then_some(DType::I64)?,
        Expr::Scalar(param) => signature.params.get(param.index()).filter(|param| param.axes.is_none())?.dtype,
        Expr::Stride(param, axis) => ((*axis as usize) < rank(signature, param)?).then_some(DType::I64)?,
        Expr::CeilLog2(operand) => type_of(signature, operand).map(|_| DType::I64)?,
        Expr::Map(op, result, operands) => {
            let operands = operands.iter().map(|operand| type_of(signature, operand)).collect::<Option<Vec<_>>>()?;
            let converts = matches!(op, MapOp::Cast | MapOp::Bitcast) && operands.len() == 1;
            (converts || op.accepts(&operands, Expr::widened(*result))).then_some(*result)?
        }
    };
    Some(Expr::widened(dtype))
}
