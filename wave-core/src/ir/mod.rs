//! The IR: a kernel as operations on tiles with named dims. It says what to compute, and nothing of how.
//!
//! While an operation runs, each dim has a *window*: the range of its indices that exist for that operation.
//! A workgroup dim's window is this workgroup's tile. Inside a loop over a dim it is the loop's tile. Otherwise it
//! is the whole dim. A window never passes the dim's length, so there is no padding to speak of. An operand made
//! under a wider window is cut to the present one.

mod effects;
mod eval;
mod expr;
mod marks;
mod moves;
mod op;
mod partial_sums;
mod rename;
mod text;
mod verify;

pub use expr::{Bindings, Expr};
pub use marks::Marks;
pub use moves::Move;
pub use op::{Access, Atomic, Loop, MapOp, MemoryOrder, MmaOptions, Op, OpKind, Precision, Range, ReduceOp, WriteMode};

use crate::{DType, Location};
use serde::{Deserialize, Serialize};

/// A traced kernel.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What a launch must supply and satisfy.
    pub signature: Signature,
    /// Where the kernel is defined.
    pub location: Location,
    /// The axes of an explicit grid, fastest first. Each is a workgroup dim with a tile of 1 that no shape holds,
    /// and `TileStart` of it is the program id. Every program performs its own writes.
    pub grid: Vec<Dim>,
    /// The type of each [`Value`].
    pub values: Vec<Type>,
    /// The names that the author gave to tiles. They change no result.
    pub names: Vec<TileName>,
    /// Other ways to rearrange some tiles. They change no result.
    pub moves: Vec<Move>,
    /// What each workgroup does.
    pub body: Block,
    /// The body as differentiation sees it, if that differs.
    pub marks: Option<Marks>,
    /// If there are any, the body is empty, and these run in its place, in order, each with tiles of its own. They have the
    /// kernel's dims and arguments. Their further arguments are temporary tensors, of which each has all.
    pub subkernels: Vec<Kernel>,
}

/// A name by which a constraint can place a tile.
#[derive(Clone, Debug)]
pub struct TileName {
    /// No argument and no other line has it.
    pub name: String,
    /// Where it is given.
    pub location: Location,
    /// One for each time that the line was traced, less those that nothing uses.
    pub values: Vec<Value>,
}

/// The part of a kernel that a launcher needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// The function's name.
    pub name: String,
    /// The name of each [`Dim`]. No two are the same.
    pub dims: Vec<String>,
    /// Each [`Param`], in the function's order.
    pub params: Vec<ParamInfo>,
    /// A dim's length in terms of others. A launch solves these for the lengths that no tensor gives (the dim
    /// itself, or one dim in which the expression is linear), and checks the rest.
    pub equations: Vec<(Dim, Expr)>,
    /// What the author promised. A launch that breaks one is an error.
    pub assumptions: Vec<Assumption>,
}

/// A condition on a launch's sizes and scalars.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assumption {
    /// Must be true.
    pub condition: Expr,
    /// `file:line:column` of the promise.
    pub source: String,
}

/// One argument of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParamInfo {
    /// The argument's name.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// A tensor's dims in the order of its axes, or `None` for a scalar.
    pub axes: Option<Vec<Dim>>,
    /// Whether the kernel may write it.
    pub output: bool,
}

/// A dim, as an index into [`Signature::dims`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dim(pub u32);

/// An argument, as an index into [`Signature::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Param(pub u32);

/// A tile or scalar that is defined once, as an index into a table of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

macro_rules! table_index {
    ($($id:ty),*) => {$(
        impl $id {
            /// The position in its table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
table_index!(Dim, Param, Value);

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The dims along which it varies, sorted, each once. A scalar has none.
    pub dims: Vec<Dim>,
    /// Its element type.
    pub dtype: DType,
}

/// Operations in order, with the values that enter and leave them.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// Defined on entry.
    pub args: Vec<Value>,
    /// Run in order.
    pub ops: Vec<Op>,
    /// Handed to the operation that owns the block.
    pub yields: Vec<Value>,
}

impl Kernel {
    /// A kernel that does nothing.
    pub fn empty(signature: Signature, location: Location) -> Self {
        let (grid, values, names, moves, body, marks, subkernels) = Default::default();
        Self { signature, location, grid, values, names, moves, body, marks, subkernels }
    }

    /// A new value of this type.
    pub(crate) fn define(&mut self, ty: Type) -> Value {
        self.values.push(ty);
        Value(self.values.len() as u32 - 1)
    }

    /// The kernels whose bodies do its work: its subkernels, or else itself.
    pub fn workers(&self) -> &[Self] {
        if self.subkernels.is_empty() { std::slice::from_ref(self) } else { &self.subkernels }
    }

    /// The argument called `name`.
    pub fn find_param(&self, name: &str) -> Option<Param> {
        self.signature.params.iter().position(|param| param.name == name).map(|i| Param(i as u32))
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()]
    }

    /// The user's name for `dim`.
    pub fn dim_name(&self, dim: Dim) -> &str {
        &self.signature.dims[dim.index()]
    }

    /// The description of `param`.
    pub fn param(&self, param: Param) -> &ParamInfo {
        &self.signature.params[param.index()]
    }
}

impl Block {
    /// Visits every operation, each before those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        for op in &self.ops {
            visit(op);
            op.kind.blocks().into_iter().for_each(|block| block.walk(visit));
        }
    }

    /// Drops the operations that have no effect and whose results nothing uses. `used` has a flag for each value.
    pub fn drop_unused(&mut self, used: &mut [bool]) {
        self.yields.iter().for_each(|value| used[value.index()] = true);
        for mut op in std::mem::take(&mut self.ops).into_iter().rev() {
            if has_effect(&op.kind) || op.results.iter().any(|result| used[result.index()]) {
                op.kind.blocks_mut().into_iter().for_each(|inner| inner.drop_unused(used));
                op.kind.operands().into_iter().for_each(|value| used[value.index()] = true);
                self.ops.push(op);
            }
        }
        self.ops.reverse();
    }
}

fn has_effect(kind: &OpKind) -> bool {
    matches!(kind, OpKind::Write { .. } | OpKind::Print { .. } | OpKind::Limit { .. } | OpKind::Segment { .. })
        || kind.blocks().into_iter().any(|block| block.ops.iter().any(|op| has_effect(&op.kind)))
}
