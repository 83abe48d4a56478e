//! The operations of the IR.

use super::{Block, Dim, Param, Value};
use crate::{Literal, Location, MmaInstruction};
use serde::{Deserialize, Serialize};

/// One operation, with the user's line.
#[derive(Clone, Debug)]
pub struct Op {
    /// What it does.
    pub kind: OpKind,
    /// What it defines.
    pub results: Vec<Value>,
    /// Where the user wrote it.
    pub location: Location,
}

/// What an operation does. Indices and lengths are `i32`.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum OpKind {
    /// A scalar constant.
    Const(Literal),
    /// A scalar argument.
    Scalar(Param),
    /// Each element's index along the dim, counted from the start of the dim.
    Index(Dim),
    /// The dim's length, after any `Limit` or `Segment`.
    Len(Dim),
    /// The dim's tile size.
    TileSize(Dim),
    /// The first index of the dim's window.
    TileStart(Dim),
    /// The number of indices in the dim's window.
    TileLen(Dim),
    /// Element by element. The result has the union of the operands' dims.
    Map(MapOp, Vec<Value>),
    /// Repeats the operand along the result's other dims.
    Broadcast(Value),
    /// The only element of a tile, as a scalar. This forces a tile size of 1 on the operand's dims.
    Uniform(Value),
    /// Combines the elements of `dim`'s window. `input` has `dim`, and the result lacks it.
    Reduce { op: ReduceOp, input: Value, dim: Dim },
    /// Inclusive running sum over `dim`'s window. `input` has `dim`.
    Cumsum { input: Value, dim: Dim },
    /// `acc` plus the products of `a` and `b`, summed over the dims that both have and `acc` lacks. There is at
    /// least one such dim, and every other dim of `a` or `b` is in `acc`. The result has `acc`'s type.
    Mma { a: Value, b: Value, acc: Value, options: MmaOptions },
    /// `input` with each listed dim replaced by an index into it; zero where that is out of range. The listed
    /// dims must fit one tile. The result has `input`'s other dims and those of the indices.
    Gather { input: Value, indices: Vec<(Dim, Value)> },
    /// Reads a tensor, giving `fill` where `access` is masked or out of range. The result has the union of the
    /// dims of the indices and the mask.
    Read { access: Access, fill: Literal },
    /// Writes once for each element of the union of the dims of `value`, the indices and the mask, except where
    /// `access` is masked or out of range. Along a workgroup dim outside that union, the first workgroup does it,
    /// unless the dim is in `each`. Then so does every other workgroup whose window of the dim is not empty.
    ///
    /// An atomic write may have a result with those dims: what each element held before, or zero where none is written.
    Write { access: Access, value: Value, mode: WriteMode, each: Vec<Dim>, atomic: Atomic },
    /// Shortens `dim` to the scalar `len`, clamped to `0..=Len(dim)`, for the rest of the block. Not allowed inside
    /// a loop over `dim`.
    Limit { dim: Dim, len: Value },
    /// Cuts `total` into pieces, one for each index `i` of `outer`, and gives this piece's scalar start:
    /// `offsets[i]` clamped to `0..=Len(total)`. It limits `inner` to `offsets[i + 1]`, clamped to
    /// `start..=Len(total)`, less the start. `offsets` is an `i32` input with one axis, `outer` is forced to a tile
    /// size of 1, and an equation gives `inner` the length of `total`.
    Segment { outer: Dim, inner: Dim, total: Dim, offsets: Param },
    /// A loop. The results are the carried values after the last step.
    Loop(Box<Loop>),
    /// Runs one block, by a scalar mask. Both yield values of the results' types.
    If { condition: Value, then: Block, otherwise: Block },
    /// Shows a tile on standard error.
    Print { label: String, value: Value },
}

/// A loop with carried values.
#[derive(Clone, Debug)]
pub struct Loop {
    /// What it steps over.
    pub range: Range,
    /// The carried values before the first step, with the types of the results. None has the dim of `range`.
    pub inits: Vec<Value>,
    /// Takes the counter and then the carried values, and yields the next carried values. The counter of a loop
    /// over tiles is the tile's number.
    pub body: Block,
    /// Takes the carried values of an earlier and of a later run of steps, each begun from `inits`, and yields
    /// those of both together. It lets `split` spread the loop over workgroups.
    pub merge: Option<Block>,
}

/// What a loop steps over. Loops over one dim do not nest.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Range {
    /// The tiles of `dim` in order. `visible` is a mask, defined before the loop, where the author promises that
    /// a step changes nothing if the mask is false all over its tile; such steps may be skipped.
    Tiles { dim: Dim, visible: Option<Value> },
    /// The one tile of `dim` whose number is the scalar `tile`, or no step if there is no such tile.
    Tile { dim: Dim, tile: Value },
    /// `start`, `start + step` and so on while below `end`. Both are `i32` scalars, and `step` is positive.
    Counted { start: Value, end: Value, step: u32 },
    /// 0, 1 and so on, up to the first step that leaves the first carried value false. That value is a scalar mask, and
    /// the body is one `If` on it.
    While,
}

/// Which elements of a tensor a read or write touches.
#[derive(Clone, Debug)]
pub struct Access {
    /// The tensor.
    pub param: Param,
    /// An `i32` index for each axis, checked against the tensor's own size.
    pub indices: Vec<Value>,
    /// Where false, memory is not touched.
    pub mask: Option<Value>,
    /// The user's `elements_per_thread`: how many neighbours one thread should move.
    pub elements_per_thread: Option<u32>,
}

/// How a write combines with what is in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WriteMode {
    /// Replaces it.
    Store,
    /// Adds to it atomically.
    Add,
    /// Keeps the greater, atomically, ignoring a NaN.
    Max,
    /// Keeps the lesser likewise.
    Min,
    /// Combines the bits of integers atomically, as do `Or` and `Xor`.
    And,
    #[allow(missing_docs)]
    Or,
    #[allow(missing_docs)]
    Xor,
    /// Replaces it atomically. Only this takes [`Atomic::expected`].
    Exchange,
}

/// What an atomic write has beyond a plain one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Atomic {
    /// An element is replaced only if it has the bits of this, which has no dim that the write lacks.
    pub expected: Option<Value>,
    /// How it is ordered with the workgroup's other accesses.
    pub order: MemoryOrder,
}

/// What an atomic says about the other reads and writes of its workgroup, as the rest of the device sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryOrder {
    /// Nothing.
    #[default]
    Relaxed,
    /// The workgroup's later reads see all that was released by the atomics whose updates this one finds.
    Acquire,
    /// A workgroup that acquires this update sees all of this workgroup's earlier writes.
    Release,
    /// Both.
    AcqRel,
}

impl WriteMode {
    /// The function of the old and the new element that an update leaves, unless it leaves the new one.
    pub fn function(self) -> Option<MapOp> {
        match self {
            Self::Store | Self::Exchange => None,
            Self::Add => Some(MapOp::Add),
            Self::Max => Some(MapOp::Max),
            Self::Min => Some(MapOp::Min),
            Self::And => Some(MapOp::And),
            Self::Or => Some(MapOp::Or),
            Self::Xor => Some(MapOp::Xor),
        }
    }

    /// The language's name for such a write with no result.
    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "write",
            Self::Add => "atomic_add",
            Self::Max => "atomic_max",
            Self::Min => "atomic_min",
            Self::And => "atomic_and",
            Self::Or => "atomic_or",
            Self::Xor => "atomic_xor",
            Self::Exchange => "atomic_exchange",
        }
    }
}

/// How a reduction combines two elements. `Max` and `Min` ignore a NaN, and give ∓∞ (or the integer type's limit)
/// when nothing is left. Floats under 32 bits are summed as `f32` and rounded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
}

/// What the user chose for one `mma`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MmaOptions {
    /// Overrides the kernel's `mma` constraint.
    pub instruction: Option<MmaInstruction>,
    /// What accuracy may be given up.
    pub precision: Precision,
}

/// The accuracy that an `mma` may give up for speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// None: inputs keep all their bits, and sums have the accumulator's.
    #[default]
    Full,
    /// `f32` inputs may be cut to 10 mantissa bits (TF32, XF32), and Hopper may sum fp8 products in its short
    /// accumulator throughout.
    Fast,
}

/// An element-by-element function. Operands have one type, which is the result's, except where noted.
///
/// Integers wrap. Floats under 32 bits compute as `f32` and round to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum MapOp {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero; dividing one by zero gives 0.
    Div,
    /// Integers only. Has the dividend's sign; `x % 0` is `x`.
    Rem,
    /// Ignores a NaN.
    Min,
    /// Ignores a NaN.
    Max,
    Neg,
    Abs,
    /// `a * b + c` with one rounding. Floats only.
    Fma,
    /// On integers and masks, as are `Or`, `Xor` and `Not`.
    And,
    Or,
    Xor,
    Not,
    /// The count is taken modulo the width.
    Shl,
    /// Keeps the sign of a signed type. The count is taken modulo the width.
    Shr,
    /// Gives a mask, as do `Ne`, `Lt` and `Le`. Only `Ne` is true of a NaN.
    Eq,
    Ne,
    Lt,
    Le,
    /// Takes a mask, the value where it is true, and the value where it is false.
    Select,
    /// To the result's type. Floats round to nearest even, and saturate when the result is fp8 (∞ too; NaN stays
    /// NaN). An `f64` or an integer becomes a float under 32 bits by way of `f32`. Float to integer is Rust's `as`.
    /// Anything but zero is a true mask, and a true mask is 1.
    Cast,
    /// To the result's type, which has the same size. Not for masks.
    Bitcast,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Reciprocal,
    Sqrt,
    Rsqrt,
    Exp,
    Exp2,
    Log,
    Log2,
    Tanh,
    Erf,
    Sin,
    Cos,
    /// The high half of the product of two integers, which has twice their width.
    MulHigh,
    /// `Div` of floats, to the accuracy of the hardware's own instructions, as are the three that follow.
    FastDiv,
    FastLog,
    FastLog2,
    FastTanh,
    /// Half of an `f8E4M3`, as an `f8E4M3FNUZ`. That is exact, and keeps the bits of all but −0 and NaN. Only the compiler
    /// makes it.
    HalfAsFnuz,
}

impl OpKind {
    /// The values that the operation itself uses, apart from those used in its blocks.
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Self::Const(_) | Self::Scalar(_) | Self::Index(_) | Self::Len(_) | Self::Segment { .. } => vec![],
            Self::TileSize(_) | Self::TileStart(_) | Self::TileLen(_) => vec![],
            Self::Map(_, operands) => operands.clone(),
            Self::Broadcast(x) | Self::Uniform(x) | Self::Print { value: x, .. } => vec![*x],
            Self::Reduce { input, .. } | Self::Cumsum { input, .. } => vec![*input],
            Self::Limit { len: x, .. } | Self::If { condition: x, .. } => vec![*x],
            Self::Mma { a, b, acc, .. } => vec![*a, *b, *acc],
            Self::Gather { input, indices } => [*input].into_iter().chain(indices.iter().map(|i| i.1)).collect(),
            Self::Read { access, .. } => access.operands().collect(),
            Self::Write { access, value, atomic, .. } => {
                access.operands().chain(atomic.expected).chain([*value]).collect()
            }
            Self::Loop(l) => {
                let bounds = match l.range {
                    Range::Tiles { visible, .. } => visible.into_iter().collect(),
                    Range::Tile { tile, .. } => vec![tile],
                    Range::Counted { start, end, .. } => vec![start, end],
                    Range::While => vec![],
                };
                [bounds, l.inits.clone()].concat()
            }
        }
    }

    /// The blocks nested in the operation.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Loop(l) => [&l.body].into_iter().chain(&l.merge).collect(),
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => vec![],
        }
    }
}

impl Access {
    /// The indices and the mask.
    pub fn operands(&self) -> impl Iterator<Item = Value> + '_ {
        self.indices.iter().copied().chain(self.mask)
    }
}

impl Loop {
    /// Whether each carried value is only ever added to, by `+` or `mma`.
    pub fn only_accumulates(&self) -> bool {
        let mut uses = self.body.yields.clone();
        self.body.walk(&mut |op| {
            uses.extend(op.kind.operands().iter().chain(op.kind.blocks().iter().flat_map(|b| &b.yields)))
        });
        let used_once = |value| uses.iter().filter(|used| **used == value).count() == 1;
        self.body.args[1..].iter().zip(&self.body.yields).all(|(&arg, &yielded)| {
            let mut sum = arg;
            for op in &self.body.ops {
                let adds = match &op.kind {
                    OpKind::Map(MapOp::Add, operands) => operands.contains(&sum),
                    OpKind::Mma { acc, .. } => *acc == sum,
                    _ => false,
                };
                if adds && used_once(sum) {
                    sum = op.results[0];
                }
            }
            sum == yielded && used_once(sum)
        })
    }
}

impl MmaOptions {
    /// Whether an instruction that drops bits of its inputs may do the product. `default` is the `mma` constraint.
    #[doc(hidden)]
    pub fn allows_lossy(self, default: Option<MmaInstruction>) -> bool {
        use MmaInstruction::{F32_16x16x8_XF32, F32_32x32x4_XF32};
        self.precision == Precision::Fast
            || matches!(self.instruction.or(default), Some(F32_16x16x8_XF32 | F32_32x32x4_XF32))
    }
}

impl Range {
    /// The dim whose tiles the loop steps over.
    pub fn dim(&self) -> Option<Dim> {
        match *self {
            Self::Tiles { dim, .. } | Self::Tile { dim, .. } => Some(dim),
            Self::Counted { .. } | Self::While => None,
        }
    }
}

impl ReduceOp {
    /// What a reduction of no elements gives, before that is rounded to its type.
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

impl From<ReduceOp> for MapOp {
    fn from(op: ReduceOp) -> Self {
        match op {
            ReduceOp::Sum => Self::Add,
            ReduceOp::Max => Self::Max,
            ReduceOp::Min => Self::Min,
        }
    }
}
