//! The digests by which stored files know a kernel. Users keep those files, so what goes into a digest never changes.
//!
//! A value's digest is made of what computes it. So the numbering of values and dims, the order of operations that
//! have no effect, and unused or repeated ones do not count, and a later tracer is free in all of those. A new field of
//! the IR must leave the digest as it was when the field has the value that its absence meant.

use serde::Serialize;
use std::collections::HashMap;
use std::fmt;
use wave_core::ir::{Access, Block, Dim, Kernel, Loop, MmaOptions, OpKind, Precision, Range, ReduceOp};
use wave_core::ir::{Atomic, MapOp, Value};

/// The XXH3-128 of some MessagePack. It prints as 32 hexadecimal digits.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Digest(pub u128);

impl Digest {
    /// An enum goes in by the name of its variant, as in a bundle.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(&rmp_serde::to_vec(value).expect("plain data can be written to memory")))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Stands for a kernel's name, its parameters and what its body does.
pub(crate) fn fingerprint(kernel: &Kernel) -> Digest {
    let mut walk =
        Walk { kernel, definitions: kernel.definitions(), values: vec![Digest::default(); kernel.values.len()] };
    let params = kernel.signature.params.iter();
    let params = params.map(|it| (&it.name, it.dtype, it.axes.as_ref().map(|axes| walk.names(axes)), it.output));
    let head = Digest::of(&(&kernel.signature.name, params.collect::<Vec<_>>(), walk.names(&kernel.grid)));
    let body =
        kernel.subkernels.iter().fold(walk.block(&kernel.body, head), |all, it| Digest::of(&(all, fingerprint(it))));
    // A stored constraint may place a tile by its name.
    let mut names: Vec<_> = kernel.names.iter().map(|it| (&it.name, walk.all(&it.values))).collect();
    names.sort_by_key(|name| name.0);
    if names.is_empty() { body } else { Digest::of(&(body, names)) }
}

struct Walk<'a> {
    kernel: &'a Kernel,
    definitions: HashMap<Value, &'a OpKind>,
    values: Vec<Digest>,
}

macro_rules! digest {
    ($($part:expr),+) => { Digest::of(&($($part,)+)) };
}

impl<'a> Walk<'a> {
    /// `past` stands for the effects so far, and for the loops and branches around the block.
    fn block(&mut self, block: &Block, mut past: Digest) -> Digest {
        self.define(&block.args, digest!("arguments", past));
        for op in &block.ops {
            use OpKind::{If, Limit, Loop, Segment, Write};
            let digest = self.op(&op.kind, past);
            self.define(&op.results, digest);
            if let Write { .. } | Limit { .. } | Segment { .. } | Loop(_) | If { .. } = op.kind {
                past = digest;
            }
        }
        digest!(past, self.all(&block.yields))
    }

    fn define(&mut self, values: &[Value], source: Digest) {
        for (i, value) in values.iter().enumerate() {
            let (ty, kernel) = (self.kernel.ty(*value), self.kernel);
            let mut dims: Vec<_> = ty.dims.iter().map(|dim| kernel.dim_name(*dim)).collect();
            dims.sort_unstable();
            self.values[value.index()] = digest!(source, i, ty.dtype, dims);
        }
    }

    /// An operation that sees a window or a tensor depends on `past`.
    fn op(&mut self, kind: &OpKind, past: Digest) -> Digest {
        let (of, name) = (|value: &Value| self.of(value), |dim: &Dim| self.kernel.dim_name(*dim));
        match kind {
            OpKind::Const(literal) => digest!("const", literal.bits),
            OpKind::Scalar(param) => digest!("scalar", param.0),
            OpKind::Index(dim) => digest!("index", name(dim)),
            OpKind::TileSize(dim) => digest!("tile_size", name(dim)),
            OpKind::Map(op, operands) => {
                let (op, operands) = self.exact_form(*op, operands);
                digest!("map", op, self.all(operands))
            }
            OpKind::Broadcast(input) => digest!("broadcast", of(input)),
            OpKind::Len(dim) => digest!("len", name(dim), past),
            OpKind::TileStart(dim) => digest!("tile_start", name(dim), past),
            OpKind::TileLen(dim) => digest!("tile_len", name(dim), past),
            OpKind::Uniform(input) => digest!("uniform", of(input), past),
            OpKind::Reduce { op, input, dim } => {
                let op = match op {
                    ReduceOp::Sum => "sum",
                    ReduceOp::Max => "max",
                    ReduceOp::Min => "min",
                };
                digest!(op, of(input), name(dim), past)
            }
            OpKind::Cumsum { input, dim } => digest!("cumsum", of(input), name(dim), past),
            OpKind::Mma { a, b, acc, options: MmaOptions { instruction, precision } } => {
                digest!("mma", [a, b, acc].map(of), instruction, *precision == Precision::Fast, past)
            }
            OpKind::Gather { input, indices } => {
                let mut indices: Vec<_> = indices.iter().map(|(dim, index)| (name(dim), of(index))).collect();
                indices.sort_by_key(|index| index.0);
                digest!("gather", of(input), indices, past)
            }
            OpKind::Read { access, fill } => digest!("read", self.access(access), fill.bits, past),
            OpKind::Write { access, value, mode, atomic, .. } => {
                let plain = digest!(mode.name(), self.access(access), self.of(value), past);
                let Atomic { expected, order } = atomic;
                if *atomic == Atomic::default() {
                    plain
                } else {
                    digest!(plain, expected.as_ref().map(of), *order as u8)
                }
            }
            OpKind::Limit { dim, len } => digest!("limit", self.kernel.dim_name(*dim), self.of(len), past),
            OpKind::Segment { outer, inner, total, offsets } => {
                digest!("segment", self.names(&[*outer, *inner, *total]), offsets.0, past)
            }
            OpKind::Loop(looped) => {
                let Loop { range, inits, body, merge } = &**looped;
                let head = digest!("loop", self.range(range), self.all(inits), past);
                digest!(self.block(body, head), merge.as_ref().map(|merge| self.block(merge, digest!("merge", head))))
            }
            OpKind::If { condition, then, otherwise } => {
                let [yes, no] = ["then", "else"].map(|side| digest!(side, self.of(condition), past));
                digest!(self.block(then, yes), self.block(otherwise, no))
            }
            // No compiled code does anything for it.
            OpKind::Print { .. } => past,
        }
    }

    /// A function's fast form counts as the function, so a kernel that changes to it keeps its tuning results.
    fn exact_form<'v>(&self, op: MapOp, operands: &'v [Value]) -> (MapOp, &'v [Value]) {
        let is_one = |value| matches!(self.definitions.get(value), Some(OpKind::Const(it)) if it.to_f64() == 1.0);
        match op {
            MapOp::FastDiv if is_one(&operands[0]) => (MapOp::Reciprocal, &operands[1..]),
            MapOp::FastDiv => (MapOp::Div, operands),
            MapOp::FastLog => (MapOp::Log, operands),
            MapOp::FastLog2 => (MapOp::Log2, operands),
            MapOp::FastTanh => (MapOp::Tanh, operands),
            _ => (op, operands),
        }
    }

    fn range(&self, range: &Range) -> Digest {
        match range {
            Range::Tiles { dim, visible } => digest!("tiles", self.names(&[*dim]), self.all(visible.as_slice())),
            Range::Tile { dim, tile } => digest!("tile", self.names(&[*dim]), self.of(tile)),
            Range::Counted { start, end, step } => digest!("counted", self.of(start), self.of(end), step),
            Range::While => digest!("while"),
        }
    }

    fn access(&self, Access { param, indices, mask, elements_per_thread }: &Access) -> Digest {
        digest!(param.0, self.all(indices), self.all(mask.as_slice()), elements_per_thread)
    }

    fn of(&self, value: &Value) -> Digest {
        self.values[value.index()]
    }

    fn all(&self, values: &[Value]) -> Vec<Digest> {
        values.iter().map(|value| self.of(value)).collect()
    }

    fn names(&self, dims: &[Dim]) -> Vec<&'a str> {
        dims.iter().map(|dim| self.kernel.dim_name(*dim)).collect()
    }
}
