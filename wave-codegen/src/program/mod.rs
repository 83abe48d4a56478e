//! The program of one dispatch: what a workgroup does to whole tiles, padding included.
//!
//! Every stage between the IR and MLIR takes a [`Program`] and leaves one. Sizes of tiles are constants, indices
//! count from a tile's corner, masks are explicit, and a dim with a tile size of 1 appears in no shape.

mod buffers;
mod builder;
mod direct_load;
mod fp8;
mod ids;
mod kind;
mod known;
mod layout;
mod linear;
mod math;
mod pressure;
mod print;
mod product;
mod prune;
mod record;
mod repetition;
mod shared_layout;
mod simplify;
mod transposing_read;
mod verify;
mod views;

pub(crate) use buffers::{Buffer, Copier, Ring};
pub(crate) use builder::{Builder, Renaming, renamed, rewrite};
pub(crate) use ids::{BufferId, OpId, RingId, TensorId};
pub(crate) use kind::{Access, Hint, Kind, VECTOR_BYTES};
pub(crate) use known::Known;
pub(crate) use layout::{Digit, Layout, Point, Registers, primes, twos};
pub(crate) use linear::Linear;
pub(crate) use product::{Bits, ProductPlan};
pub(crate) use prune::prune;
pub(crate) use record::{LoopSummary, Overlap, Placement, Remark};
pub(crate) use repetition::Repetition;
pub(crate) use shared_layout::SharedLayout;
pub(crate) use transposing_read::TransposingRead;
pub(crate) use verify::verify;
pub(crate) use views::{Located, Loop};
pub(crate) use wave_core::ir::{Dim, Type, Value};

use std::collections::{BTreeSet, HashMap};
use wave_core::compiled::Arg;
use wave_core::facts::ParamFacts;
use wave_core::ir::Expr;
use wave_core::target::Description;
use wave_core::{DType, Location};

#[derive(Clone)]
pub(crate) struct Program {
    pub name: String,
    pub location: Location,
    pub target: &'static Description,
    /// The kernel's dims, then those that stages add.
    pub dims: Vec<DimInfo>,
    /// One for each argument of the kernel (a scalar has no axes), then the temporary buffers.
    pub tensors: Vec<Tensor>,
    pub values: Vec<ValueInfo>,
    pub buffers: Vec<Buffer>,
    pub rings: Vec<Ring>,
    /// Groups of like buffers of one ring, whose slots of each number lie one right after another.
    pub side_by_side: Vec<Vec<BufferId>>,
    pub grid: Grid,
    /// The number of waves that compute.
    pub waves: u32,
    pub body: Block,
    /// The bytes of shared memory that it uses. Set by the allocator.
    pub shared_bytes: u32,
    pub loops: Vec<LoopSummary>,
    pub remarks: Vec<Remark>,
    /// The names that the author gave, which hold until layouts are assigned.
    pub tile_names: BTreeSet<(Value, String)>,
    pub placements: Vec<Placement>,
    /// The copies of inputs that it reads, and that earlier dispatches must make.
    pub repacks: Vec<Repack>,
    /// The tensor in which it leaves what it prints, and how to read that.
    pub log: Option<(TensorId, wave_core::print::Log)>,
    /// Whether it is such a dispatch.
    pub is_repack: bool,
    /// Whether the emitter will spread the other instructions of its loops among their MFMAs.
    pub is_interleaved: bool,
    /// Whether those loops read a step's first fragments in the step before.
    pub has_head_start: bool,
    /// Whether a loop takes two steps at a time. That is long enough to hide a small load that starts with the first.
    pub takes_pairs: bool,
}

/// A copy of an input, tile by tile, with another dim contiguous.
#[derive(Clone)]
pub(crate) struct Repack {
    pub source: Access,
    pub copy: Access,
    /// The stride that each low bit of the index along the copy's contiguous dim has in the source, if those differ.
    pub order: Option<Vec<u32>>,
    pub location: Location,
}

#[derive(Clone)]
pub(crate) struct DimInfo {
    pub name: String,
    pub extent: u32,
}

#[derive(Clone)]
pub(crate) struct Tensor {
    pub name: String,
    pub dtype: DType,
    pub pointer: Arg,
    /// In elements.
    pub strides: Vec<Expr>,
    /// The lengths of a temporary tensor that TMA may move. Any other has none here.
    pub shape: Vec<Expr>,
    pub facts: ParamFacts,
    /// Whether this dispatch may write it.
    pub written: bool,
    /// Whether what is read of it should be the first to leave L2.
    pub evicts_first: bool,
}

#[derive(Clone)]
pub(crate) struct Grid {
    pub workgroups: Expr,
    pub persistent: bool,
    /// The counter from which resident workgroups take their tiles, if they do.
    pub queue: Option<TensorId>,
    pub cluster: u32,
}

#[derive(Clone)]
pub(crate) struct ValueInfo {
    pub ty: Type,
    pub known: Known,
    pub place: Place,
}

/// Where a value's elements are.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    /// A scalar, which every thread holds, or a tile that has not been laid out yet.
    Anywhere,
    Registers(Layout),
    /// In one slot of a buffer. At run time the value is the slot's address.
    Shared(BufferId),
}

#[derive(Clone, Default)]
pub(crate) struct Block {
    pub args: Vec<Value>,
    pub ops: Vec<Op>,
    pub yields: Vec<Value>,
}

#[derive(Clone)]
pub(crate) struct Op {
    pub id: OpId,
    pub kind: Kind,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub blocks: Vec<Block>,
    pub location: Location,
}

impl Program {
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].ty
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn shape(&self, value: Value) -> &[Dim] {
        &self.ty(value).dims
    }

    pub fn extent(&self, dim: Dim) -> u32 {
        self.dims[dim.index()].extent
    }

    /// The number of elements in a tile with these dims.
    pub fn elements(&self, dims: &[Dim]) -> u64 {
        dims.iter().fold(1, |count, dim| count.saturating_mul(self.extent(*dim).into()))
    }

    /// Each dim with its extent.
    pub fn extents(&self, dims: &[Dim]) -> Vec<(Dim, u32)> {
        dims.iter().map(|dim| (*dim, self.extent(*dim))).collect()
    }

    /// The dims that any of `values` has, sorted.
    pub fn union(&self, values: &[Value]) -> Vec<Dim> {
        let mut dims: Vec<_> = values.iter().flat_map(|value| self.shape(*value)).copied().collect();
        dims.sort();
        dims.dedup();
        dims
    }

    pub fn layout(&self, value: Value) -> Option<&Layout> {
        match &self.values[value.index()].place {
            Place::Registers(layout) => Some(layout),
            _ => None,
        }
    }

    /// The buffer that holds `value`, if one does.
    pub fn buffer(&self, value: Value) -> Option<BufferId> {
        match self.values[value.index()].place {
            Place::Shared(buffer) => Some(buffer),
            _ => None,
        }
    }

    pub fn add_value(&mut self, ty: Type, place: Place) -> Value {
        self.values.push(ValueInfo { known: Known::any(ty.dtype), ty, place });
        Value(self.values.len() as u32 - 1)
    }

    /// A new value with the type and place of `value`.
    pub fn add_like(&mut self, value: Value) -> Value {
        self.values.push(self.values[value.index()].clone());
        Value(self.values.len() as u32 - 1)
    }

    pub fn add_dim(&mut self, name: &str, extent: u32) -> Dim {
        self.dims.push(DimInfo { name: format!("{name}{}", self.dims.len()), extent });
        Dim(self.dims.len() as u32 - 1)
    }

    /// The dim that has one element for each `count` of `long`.
    pub fn shorter_dim(&mut self, long: Dim, count: u32) -> Dim {
        let (name, extent) = (format!("{}/{count}", self.names(&[long])), self.extent(long) / count);
        let known = self.dims.iter().position(|dim| dim.name == name).unwrap_or_else(|| {
            self.dims.push(DimInfo { name, extent });
            self.dims.len() - 1
        });
        Dim(known as u32)
    }

    /// The 32-bit registers that each thread holds of `value`.
    pub fn registers(&self, value: Value) -> u32 {
        let count = self.layout(value).map_or(0, |layout| layout.registers(&self.extents(self.shape(value))).count());
        u32::try_from(count.saturating_mul(self.dtype(value).bytes() as usize).div_ceil(4)).unwrap_or(u32::MAX)
    }

    pub fn names_of(&self, tile: Value) -> impl Iterator<Item = &String> {
        self.tile_names.iter().filter(move |(named, _)| *named == tile).map(|(_, name)| name)
    }

    /// Gives the names of `tile` also to `successor`, which takes its place in some use.
    pub fn pass_names_on(&mut self, tile: Value, successor: Value) {
        let names: Vec<_> = self.names_of(tile).map(|name| (successor, name.clone())).collect();
        self.tile_names.extend(names);
    }

    /// Tells the user of a fast path that was missed, once.
    pub fn remark(&mut self, location: Location, message: String, advice: &str) {
        let remark = Remark { location, message, advice: advice.into() };
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    /// Whether `op` only computes its results from its operands, so that it may move, repeat or go.
    pub fn is_pure(&self, kind: &Kind) -> bool {
        match kind {
            Kind::Load(access) => !self.tensors[access.tensor].written,
            kind => kind.is_arithmetic(),
        }
    }

    /// Whether `tensor` is the copy that a [`Repack`] makes.
    pub fn is_repacked(&self, tensor: TensorId) -> bool {
        self.repacks.iter().any(|repack| repack.copy.tensor == tensor)
    }

    /// The threads of the waves that compute.
    pub fn computing_threads(&self) -> u32 {
        self.waves * self.target.wave_size
    }
}

impl Tensor {
    /// One with no axes, which the dispatch writes, in a buffer of the workspace.
    pub fn temporary(name: String, dtype: DType, buffer: u32) -> Self {
        let (pointer, facts) = (Arg::Workspace(buffer), ParamFacts::default());
        Self { name, dtype, pointer, strides: vec![], shape: vec![], facts, written: true, evicts_first: false }
    }

    /// Whether the user gave it.
    pub fn is_argument(&self) -> bool {
        matches!(self.pointer, Arg::Pointer(_))
    }
}

impl Block {
    /// Visits every operation, each before those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        self.ops.iter().for_each(|op| op.walk(visit));
    }

    /// As [`Block::walk`], for changing them.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Op)) {
        for op in &mut self.ops {
            visit(op);
            op.blocks.iter_mut().for_each(|block| block.walk_mut(visit));
        }
    }

    /// Gives each operation an id of its own.
    pub fn number(&mut self) {
        let mut next = 0;
        self.walk_mut(&mut |op| {
            op.id = OpId(next);
            next += 1;
        });
    }

    /// Whether any operation, at any depth, passes `test`.
    pub fn any(&self, test: impl Fn(&Op) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |op| found |= test(op));
        found
    }

    /// How often each value is used, at any depth.
    pub fn use_counts(&self) -> HashMap<Value, usize> {
        let mut counts = HashMap::new();
        let uses = self.ops.iter().flat_map(Op::uses).chain(self.yields.iter().copied());
        uses.for_each(|value| *counts.entry(value).or_default() += 1);
        counts
    }

    /// The operation that defines each value, at any depth.
    pub fn definitions(&self) -> HashMap<Value, &Op> {
        let mut definitions = HashMap::new();
        self.walk(&mut |op| definitions.extend(op.results.iter().map(|result| (*result, op))));
        definitions
    }
}

impl Op {
    pub fn new(kind: Kind, operands: Vec<Value>, results: Vec<Value>, blocks: Vec<Block>, location: Location) -> Self {
        Self { id: OpId::default(), kind, operands, results, blocks, location }
    }

    /// Visits this operation and those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        visit(self);
        self.blocks.iter().for_each(|block| block.walk(visit));
    }

    /// Every use of a value by this operation or inside it.
    pub fn uses(&self) -> Vec<Value> {
        let mut uses = Vec::new();
        self.walk(&mut |op| uses.extend(op.operands.iter().chain(op.blocks.iter().flat_map(|block| &block.yields))));
        uses
    }

    /// The only result.
    pub fn result(&self) -> Value {
        self.results[0]
    }
}
