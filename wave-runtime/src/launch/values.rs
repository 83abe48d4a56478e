//! The expressions of a signature or a plan, and what one launch makes of them.

use super::{Argument, facts};
use wave_core::ir::{Assumption, Bindings, Dim, Expr, Param, Signature};
use wave_core::{Error, Literal, Result};

/// What a launch gives an expression.
pub(super) struct Values<'a> {
    pub lengths: &'a [u32],
    pub tiles: &'a [u32],
    pub arguments: &'a [Argument<'a>],
}

/// The dims whose lengths `expr` uses, each once.
pub(super) fn dims_of(expr: &Expr) -> Vec<Dim> {
    let mut dims = Vec::new();
    expr.walk(&mut |leaf| match leaf {
        Expr::Len(dim) if !dims.contains(dim) => dims.push(*dim),
        _ => {}
    });
    dims
}

/// The scalar arguments that `expr` uses.
pub(super) fn scalars_of(expr: &Expr) -> Vec<Param> {
    let mut scalars = Vec::new();
    expr.walk(&mut |leaf| scalars.extend(if let Expr::Scalar(param) = leaf { Some(*param) } else { None }));
    scalars
}

/// Checks one of the author's promises.
pub(super) fn check_assumption(signature: &Signature, promise: &Assumption, values: &impl Bindings) -> Result<()> {
    let condition = &promise.condition;
    if condition.eval(values).bits != 0 {
        return Ok(());
    }
    let mut leaves: Vec<_> = dims_of(condition).into_iter().map(Expr::Len).collect();
    condition.walk(&mut |leaf| match leaf {
        Expr::TileSize(_) | Expr::Scalar(_) | Expr::Stride(..) if !leaves.contains(leaf) => leaves.push(leaf.clone()),
        _ => {}
    });
    let given: Vec<_> = leaves.iter().map(|leaf| format!("{} = {}", leaf.text(signature), leaf.eval(values))).collect();
    let (kernel, text, given, source) = (&signature.name, condition.text(signature), given.join(", "), &promise.source);
    Err(Error::new(format!("`{kernel}` assumes `{text}`, and here {given}\n  --> {source}")))
}

impl Values<'_> {
    /// The value of `expr` as a constant, unless it uses a scalar argument.
    pub fn fold(&self, expr: &Expr) -> Expr {
        if scalars_of(expr).is_empty() { Expr::Const(expr.eval(self)) } else { expr.clone() }
    }
}

impl Bindings for Values<'_> {
    fn len(&self, dim: Dim) -> i64 {
        self.lengths[dim.index()].into()
    }

    fn tile_size(&self, dim: Dim) -> i64 {
        self.tiles[dim.index()].into()
    }

    fn scalar(&self, param: Param) -> Literal {
        self.arguments[param.index()].literal()
    }

    fn stride(&self, param: Param, axis: u32) -> i64 {
        facts::stride(&self.arguments[param.index()], axis)
    }
}
