//! Compiled kernels: code, and the plan for launching it, as data.
//!
//! Bundles store these types, and those inside them, by the names of their fields and variants. So no name changes, a
//! new field has a `#[serde(default)]` that means what its absence did, and one that an older launcher cannot ignore
//! raises the version of bundles and of launch plans.

use crate::facts::Facts;
use crate::ir::{Bindings, Expr, Param, Signature};
use crate::print::Log;
use crate::{DType, Target};
use serde::{Deserialize, Serialize};

/// A kernel compiled for one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompiledKernel {
    /// What a launch must supply and satisfy.
    pub signature: Signature,
    /// What the code is for.
    pub target: Target,
    /// A launch takes the first whose facts hold.
    pub variants: Vec<Variant>,
}

/// Code that is right for the launches that its facts describe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// The guard.
    pub facts: Facts,
    /// Each dim's tile size, for [`Expr::TileSize`].
    pub tiles: Vec<u32>,
    /// An HSACO, or PTX text, with an entry point for each dispatch.
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    /// The size in bytes of each temporary buffer. Their contents may be anything at the start.
    pub workspace: Vec<Expr>,
    /// Run in order, on one stream.
    pub dispatches: Vec<Dispatch>,
}

/// One launch of an entry point, on a grid with one axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    /// The entry point's symbol.
    pub entry: String,
    /// The number of workgroups, a multiple of `cluster`. With none, the dispatch is skipped.
    pub workgroups: Expr,
    /// Whether the code loops over its work, so that the launcher starts no more workgroups than the device runs
    /// at once.
    pub persistent: bool,
    /// Whether the code waits for the stream's earlier work before it touches memory, so that it may start sooner.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_early: bool,
    /// The workgroups in a cluster. The code declares this too.
    pub cluster: u32,
    /// The threads in a workgroup.
    pub threads: u32,
    /// The bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// The entry point's arguments, in order, each at its natural alignment.
    pub args: Vec<Arg>,
    /// Where it leaves what it prints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<Log>,
}

/// One argument of an entry point.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arg {
    /// The address of a tensor's first element.
    Pointer(Param),
    /// The address of a temporary buffer.
    Workspace(u32),
    /// A scalar, cut to this type. A mask is one byte.
    Scalar(DType, Expr),
    /// A `CUtensorMap`, by value.
    TensorMap(TensorMap),
}

/// How Hopper's copy engine sees a tensor: tiled, not interleaved, with zeros out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    /// What it describes.
    #[serde(rename = "param")]
    pub tensor: Mapped,
    /// Each of the tensor's axes with the box's size along it, starting with the axis of stride 1.
    pub axes: Vec<(u32, u32)>,
    /// The width of the swizzle in bytes: 32, 64 or 128, or 0 for none.
    pub swizzle: u32,
    /// A place in `axes` along which the code says where each box ends. `axes` then leaves out those that the box
    /// does not span.
    ///
    /// That axis is given the length [`TensorMap::FAR`], and two more follow the others: one that steps by
    /// [`TensorMap::STEP`] bytes, and one whose index `FAR` goes back by `FAR` strides of the cut axis, as addresses wrap
    /// at 2⁶⁴. The indices `FAR − count`, the steps to the element after the last, and `FAR` then reach `count`
    /// elements, and the rest of the box is out of range. A cut axis of length 1 has a stride of one step.
    pub cut: Option<u32>,
}

/// The tensor of a [`TensorMap`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Mapped {
    /// An argument.
    Argument(Param),
    /// A tensor that fills a temporary buffer. Version 1 has none.
    Temporary(Temporary),
}

/// A tensor by which the dispatches of one launch pass values on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Temporary {
    /// Its place in [`Variant::workspace`].
    pub buffer: u32,
    /// The type of its elements.
    pub dtype: DType,
    /// Each axis's length, and its stride in elements. Neither depends on a scalar argument.
    pub axes: Vec<(Expr, Expr)>,
}

impl Variant {
    /// The earliest version of bundles and of launch plans that can hold it. A file has no later one than it needs.
    pub fn format_version(&self) -> u32 {
        let maps_a_temporary =
            |arg: &Arg| matches!(arg, Arg::TensorMap(TensorMap { tensor: Mapped::Temporary(_), .. }));
        if self.dispatches.iter().flat_map(|dispatch| &dispatch.args).any(maps_a_temporary) { 2 } else { 1 }
    }
}

impl Mapped {
    /// The argument that has its address.
    pub fn pointer(&self) -> Arg {
        match self {
            Self::Argument(param) => Arg::Pointer(*param),
            Self::Temporary(temporary) => Arg::Workspace(temporary.buffer),
        }
    }
}

impl Temporary {
    /// Its shape and its strides at a launch.
    pub fn layout(&self, launch: &impl Bindings) -> (Vec<usize>, Vec<usize>) {
        let value = |expr: &Expr| expr.eval(launch).to_i64().max(0) as usize;
        self.axes.iter().map(|(length, stride)| (value(length), value(stride))).unzip()
    }
}

impl TensorMap {
    /// See [`TensorMap::cut`].
    pub const FAR: u32 = 1 << 30;
    /// See [`TensorMap::cut`].
    pub const STEP: u32 = 16;
}
