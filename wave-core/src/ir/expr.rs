//! Scalar expressions that the host evaluates at a launch.

use super::{Dim, MapOp, Param, Signature};
use crate::{DType, Literal};
use serde::{Deserialize, Serialize};

/// A scalar that depends only on a launch's arguments. Every integer in it but a `u64` is evaluated as an `i64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expr {
    /// A constant.
    Const(Literal),
    /// A dim's length.
    Len(Dim),
    /// A dim's tile size.
    TileSize(Dim),
    /// A scalar argument.
    Scalar(Param),
    /// The stride of a tensor's axis, in elements.
    Stride(Param, u32),
    /// The least `n` for which 2ⁿ is at least the operand.
    CeilLog2(Box<Expr>),
    /// A function, its result's type, and its operands.
    Map(MapOp, DType, Vec<Expr>),
}

/// What a launch gives the leaves of an [`Expr`].
pub trait Bindings {
    /// The length of `dim`.
    fn len(&self, dim: Dim) -> i64;
    /// The tile size of `dim`.
    fn tile_size(&self, dim: Dim) -> i64;
    /// The value of a scalar argument.
    fn scalar(&self, param: Param) -> Literal;
    /// The stride of a tensor's axis, in elements.
    fn stride(&self, param: Param, axis: u32) -> i64;
}

impl Expr {
    /// An integer constant.
    pub fn int(value: i64) -> Self {
        Self::Const(Literal { dtype: DType::I64, bits: value as u64 })
    }

    /// The type in which a value of `dtype` is evaluated.
    pub fn widened(dtype: DType) -> DType {
        if dtype.is_int() && dtype != DType::U64 { DType::I64 } else { dtype }
    }

    /// An integer function of this and `other`.
    #[must_use]
    pub fn with(self, op: MapOp, other: Self) -> Self {
        match (self, other) {
            (Self::Const(a), Self::Const(b)) => {
                Self::Const(op.eval(DType::I64, &[a, b].map(|x| Literal::from_i64(DType::I64, x.to_i64()))))
            }
            (a, b) => Self::Map(op, DType::I64, vec![a, b]),
        }
    }

    /// The value at a launch: an `i64`, a `u64`, a float or a mask.
    pub fn eval(&self, launch: &(impl Bindings + ?Sized)) -> Literal {
        let int = |value| Literal::from_i64(DType::I64, value);
        let value = match self {
            Self::Const(value) => *value,
            Self::Len(dim) => int(launch.len(*dim)),
            Self::TileSize(dim) => int(launch.tile_size(*dim)),
            Self::Scalar(param) => launch.scalar(*param),
            Self::Stride(param, axis) => int(launch.stride(*param, *axis)),
            Self::CeilLog2(x) => int((x.eval(launch).to_i64().max(1) as u64).next_power_of_two().ilog2().into()),
            Self::Map(op, dtype, operands) => {
                let operands: Vec<_> = operands.iter().map(|operand| operand.eval(launch)).collect();
                op.eval(if *op == MapOp::Bitcast { *dtype } else { Self::widened(*dtype) }, &operands)
            }
        };
        if Self::widened(value.dtype) == DType::I64 { int(value.to_i64()) } else { value }
    }

    /// Visits this expression and every one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::CeilLog2(operand) => operand.walk(visit),
            Self::Map(_, _, operands) => operands.iter().for_each(|operand| operand.walk(visit)),
            _ => {}
        }
    }

    /// Replaces each part for which `new` gives another.
    pub fn replace(&mut self, new: &impl Fn(&Self) -> Option<Self>) {
        match (new(self), self) {
            (Some(new), old) => *old = new,
            (None, Self::CeilLog2(operand)) => operand.replace(new),
            (None, Self::Map(_, _, operands)) => operands.iter_mut().for_each(|operand| operand.replace(new)),
            _ => {}
        }
    }

    /// Whether `test` holds for anything that [`walk`](Self::walk) visits.
    pub fn contains(&self, test: impl Fn(&Self) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |part| found |= test(part));
        found
    }

    /// The expression in the user's names, such as `(4 * tile(K2)) < K2`.
    pub fn text(&self, signature: &Signature) -> String {
        let param = |param: &Param| &signature.params[param.index()].name;
        match self {
            Self::Const(value) => value.to_string(),
            Self::Len(dim) => signature.dims[dim.index()].clone(),
            Self::TileSize(dim) => format!("tile({})", signature.dims[dim.index()]),
            Self::Scalar(scalar) => param(scalar).clone(),
            Self::Stride(tensor, axis) => format!("stride({}, {axis})", param(tensor)),
            Self::CeilLog2(operand) => format!("ceil_log2({})", operand.text(signature)),
            Self::Map(op, _, operands) => {
                let nested = |operand: &Self| match operand {
                    Self::Map(op, ..) if op.symbol().is_some() => format!("({})", operand.text(signature)),
                    _ => operand.text(signature),
                };
                match op.symbol() {
                    Some(symbol) => operands.iter().map(nested).collect::<Vec<_>>().join(&format!(" {symbol} ")),
                    None => {
                        let operands: Vec<_> = operands.iter().map(|operand| operand.text(signature)).collect();
                        format!("{}({})", op.name(), operands.join(", "))
                    }
                }
            }
        }
    }
}
