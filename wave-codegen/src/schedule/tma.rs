//! What TMA, Hopper's copy engine, can move, and the tensor maps and coordinates that it is given.

use crate::program::{Access, Builder, Kind, Program, SharedLayout, Tensor, VECTOR_BYTES, Value};
use wave_core::DType;
use wave_core::compiled::{Arg, Mapped, Temporary, TensorMap};
use wave_core::ir::{Expr, MapOp};

/// The limits of a tensor map, from the documentation of `cuTensorMapEncodeTiled`.
const MOST_AXES: usize = 5;
const LONGEST_BOX: u32 = 256;

/// Why TMA cannot move a tile.
#[derive(Clone, Copy)]
pub(super) enum Unsuited {
    Changed,
    Gathered,
    Unforeseeable,
    Unaligned,
    Repeated,
    Transposed,
    Shape,
    Ends,
    StartsBefore,
    Unordered,
    Atomic,
}

impl Unsuited {
    /// The cause, and what would let TMA move the tile.
    pub fn explained(self) -> (&'static str, &'static str) {
        match self {
            Self::Changed => (
                "it is computed, and only one input of a product can stay in registers",
                "apply the change to the other input or to the result, or store the tensor already changed",
            ),
            Self::Gathered => (
                "its indices are not a box, or it has a mask",
                "index each axis by a dim plus a scalar, and leave the tensor's own ends to the compiler",
            ),
            Self::Unforeseeable => (
                "the kernel writes that tensor, or computes where to read from a product or a reduction",
                "read from an input, at indices that do not depend on the loop's results",
            ),
            Self::Unaligned => (
                "its rows are not known to start and end at multiples of 16 bytes",
                "pad the contiguous axis, and any offset along it, to a multiple of 16 bytes",
            ),
            Self::Repeated => {
                ("it is empty, or has an axis with a stride of zero", "drop the repeated axis from its type")
            }
            Self::Transposed => (
                "`wgmma` transposes only 16-bit elements, and this tile is not contiguous along the summed dim",
                "store the tensor with the summed dim contiguous",
            ),
            Self::Shape => (
                "a box has at most 5 axes of at most 256 elements, in rows of at least 32 bytes",
                "choose a tile within those limits",
            ),
            Self::Ends => (
                "it ends before the tensor does along its contiguous dim, along two dims, or in a tensor of 2 GiB or more",
                "put the limit or the segments on one outer axis",
            ),
            Self::StartsBefore => ("the tile may start before the tensor does", "use offsets that cannot be negative"),
            Self::Unordered => (
                "the kernel may touch the same elements again, and TMA keeps no order",
                "write each element once, and do not read it in the same kernel",
            ),
            Self::Atomic => ("its only atomic here is an add of `f32`", "add `f32` values"),
        }
    }
}

/// Checks that TMA can move the box at `corner` to or from a tile with this layout.
pub(super) fn check_box(
    program: &Program,
    access: &Access,
    corner: &[Value],
    layout: &SharedLayout,
) -> Result<(), Unsuited> {
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    let facts = program.tensors[access.tensor].facts;
    require(access.boxed.is_some(), Unsuited::Gathered)?;
    let unit = facts.unit_axis.filter(|_| facts.aligned && access.contiguous.is_some()).ok_or(Unsuited::Unaligned)?;
    require(facts.mappable, Unsuited::Repeated)?;
    require(access.contiguous == layout.minor(), Unsuited::Transposed)?;
    let start = program.values[corner[unit as usize].index()].known.multiple();
    require(start.saturating_mul(layout.element_bytes) >= VECTOR_BYTES, Unsuited::Unaligned)?;
    let whole_rows = match layout.swizzle_mask() {
        0 => layout.is_plain() && layout.width <= LONGEST_BOX && layout.row_bytes().is_multiple_of(VECTOR_BYTES),
        _ => layout.panel_bytes().is_multiple_of(8 * layout.row_bytes()),
    };
    let fits = access.axes.len() <= MOST_AXES && layout.dims[1..].iter().all(|dim| dim.1 <= LONGEST_BOX);
    require(whole_rows && fits, Unsuited::Shape)
}

/// Checks that TMA can end a box where its `guards` do, which `kind_of` gives the definitions of.
pub(super) fn check_ends<'a>(
    program: &Program,
    access: &Access,
    guards: &[Value],
    kind_of: impl Fn(Value) -> Option<&'a Kind>,
) -> Result<(), Unsuited> {
    let can_cut = |dim| {
        let is_upper_bound = |guard: &Value| kind_of(*guard) == Some(&Kind::Below(vec![(dim, 1)]));
        access.axes.iter().flatten().count() + 2 <= MOST_AXES
            && program.tensors[access.tensor].facts.small
            && access.axes.contains(&Some(dim))
            && access.contiguous != Some(dim)
            && guards.iter().filter(|guard| program.shape(**guard).contains(&dim)).all(is_upper_bound)
    };
    if access.cut().map_or(access.boxed == Some(vec![]), can_cut) { Ok(()) } else { Err(Unsuited::Ends) }
}

/// TMA's operands for an access with these indices and guards.
pub(super) fn box_operands(b: &mut Builder, access: &Access, operands: &[Value]) -> Vec<Value> {
    let (corner, guards) = operands.split_at(access.axes.len());
    let Some(dim) = access.cut() else { return corner.to_vec() };
    let (zero, mut count) = (b.int_of(DType::I64, 0), b.int_of(DType::I64, b.program.extent(dim).into()));
    for &guard in guards {
        if b.program.shape(guard).is_empty() {
            count = b.select(guard, count, zero);
        } else if let Some((_, &[limit])) = b.definition(guard).filter(|_| b.program.shape(guard) == [dim]) {
            let limit = b.cast(limit, DType::I64);
            count = b.min(count, limit);
        }
    }
    let count = b.max(count, zero);
    let (count, mut steps, tensor) = (b.cast(count, DType::I32), b.int(0), b.program.tensors[access.tensor].clone());
    for ((along, &start), stride) in access.axes.iter().zip(corner).zip(tensor.strides) {
        if along.is_none_or(|along| along == dim) {
            let stride = stride.with(MapOp::Div, Expr::int((TensorMap::STEP / tensor.dtype.bytes()).into()));
            let stride = b.count(stride.with(MapOp::Max, Expr::int(1)));
            let index = if along.is_some() { b.add(start, count) } else { start };
            let distance = b.mul(index, stride);
            steps = b.add(steps, distance);
        }
    }
    [corner, &[count, steps]].concat()
}

/// The map whose box is one panel of `layout`, or one of `parts` slices of its slowest dim.
pub(crate) fn tensor_map(program: &Program, access: &Access, layout: &SharedLayout, parts: u32) -> TensorMap {
    let tensor = match &program.tensors[access.tensor] {
        Tensor { pointer: Arg::Pointer(param), .. } => Mapped::Argument(*param),
        Tensor { pointer: Arg::Workspace(buffer), dtype, shape, strides, .. } => {
            let axes = shape.iter().cloned().zip(strides.iter().cloned()).collect();
            Mapped::Temporary(Temporary { buffer: *buffer, dtype: *dtype, axes })
        }
        _ => unreachable!("a tensor's pointer is an address"),
    };
    let axis_of =
        |dim| access.axes.iter().position(|axis| *axis == Some(dim)).expect("a box has an axis for each dim") as u32;
    let mut axes: Vec<_> = layout.dims.iter().map(|(dim, extent)| (axis_of(*dim), *extent)).collect();
    axes[0].1 = layout.width;
    axes[layout.dims.len() - 1].1 /= parts;
    let cut = access.cut().and_then(|dim| layout.dims.iter().position(|own| own.0 == dim)).map(|at| at as u32);
    let unspanned = (0..access.axes.len()).rev().filter(|axis| access.axes[*axis].is_none() && cut.is_none());
    axes.extend(unspanned.map(|axis| (axis as u32, 1)));
    TensorMap { tensor, axes, swizzle: if layout.is_plain() { 0 } else { layout.row_bytes() }, cut }
}
