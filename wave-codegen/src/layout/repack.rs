//! Copies an input once, in an earlier dispatch, into the form that the matrix instruction reads.
//!
//! For 8-bit and 32-bit elements `wgmma` wants the summed dim contiguous. A tile that lies the other way must be turned
//! in registers, and where many workgroups read it, each of them would do that again. The same goes for
//! OCP's fp8 on gfx942, whose MFMA takes half of each value in the FNUZ format.
//!
//! ```text
//! loop n:                            for each tile t of v:
//!   tile = Load v[n.., ..]             Store copy[t], Load v[..]        with `n` contiguous
//!   Product p, Stage tile            ───────────────────────────────
//!                                    loop n:
//!                                      Product p, Stage (Load copy[n])
//! ```
//!
//! The copy holds whole tiles one after another, with zeros for padding, and then a tile of zeros that stands for any
//! outside the tensor. So reading it needs no masks. If TMA reads it, each tile has the bytes that shared memory will
//! have, and moves with no tensor map.

use super::blocked::blocked;
use super::depth_order::load_in_order;
use super::waves::Waves;
use crate::Request;
use crate::program::{
    Access, Builder, Dim, Grid, Kind, Known, Linear, Place, ProductPlan, Program, Repack, SharedLayout, Tensor,
    TensorId, VECTOR_BYTES, Value,
};
use crate::tile::{ceil_div, empty_program, product};
use wave_core::DType;
use wave_core::compiled::Arg;
use wave_core::facts::{DimFacts, ParamFacts};
use wave_core::ir::{Expr, MapOp, Param, WriteMode};

/// The bytes of a tile that each thread of the copy turns, and the most waves that share a tile.
const BYTES_PER_THREAD: u64 = 128;
const MOST_WAVES: u64 = 8;

/// Whether the instruction takes half of each element of this type.
pub(super) fn is_halved(dtype: DType, plan: &ProductPlan) -> bool {
    (dtype, plan.instruction.input) == (DType::F8E4M3, DType::F8E4M3Fnuz)
}

/// `input` as the instruction takes it.
pub(super) fn in_type_of(b: &mut Builder, plan: &ProductPlan, input: Value) -> Value {
    if is_halved(b.program.dtype(input), plan) { b.half_as_fnuz(input) } else { b.cast(input, plan.instruction.input) }
}

/// `input` as loaded from a copy, if it needs one and that pays. `order` is that of `depth_order`.
pub(super) fn repacked(
    b: &mut Builder,
    request: &Request,
    plan: &ProductPlan,
    input: Value,
    order: Option<&[u32]>,
) -> Option<Value> {
    let (&[depth], (Kind::Load(access), operands)) = (&plan.depth[..], b.definition(input)?) else { return None };
    let (source, operands) = (access.clone(), operands.to_vec());
    let (corner, guards) = operands.split_at(source.axes.len());
    let (tensor, ty) = (b.program.tensors[source.tensor].clone(), b.program.ty(input).clone());
    let is_turned = source.contiguous.is_some_and(|dim| dim != depth) && ty.dims.contains(&depth);
    let is_refused = plan.is_asynchronous() && ty.dtype == plan.instruction.input && ty.dtype.bytes() != 2 && is_turned;
    let is_refused = is_refused || is_halved(ty.dtype, plan) && ty.dims.contains(&depth) && source.contiguous.is_some();
    let is_wanted = |param: &Param| request.settings.repack.unwrap_or(request.tiling.reread.contains(param));
    if !is_refused || !matches!(&tensor.pointer, Arg::Pointer(param) if is_wanted(param)) {
        return None;
    }
    if let Some(cause) = obstacle(b, &source, corner, guards) {
        let (verb, advice) = match is_halved(ty.dtype, plan) {
            true => ("converts", "store the tensor as `f8E4M3FNUZ`"),
            false => ("turns", "store the tensor with the summed dim contiguous"),
        };
        let message =
            format!("each workgroup {verb} `{}` for itself, and no copy is made, because {cause}", tensor.name);
        b.program.remark(b.location, message, advice);
        return None;
    }

    let number = tile_number(b, &axes(b.program, request, &source), corner, !guards.is_empty());
    let dims: Vec<_> = ty.dims.iter().copied().filter(|dim| *dim != depth).chain([depth]).collect();
    let copy = add_copy(b.program, &Tensor { dtype: plan.instruction.input, ..tensor }, &dims);
    let operands = [vec![number], vec![b.int(0); dims.len()]].concat();
    let tile = b.make(Kind::Load(copy.clone()), &operands, ty.dims, plan.instruction.input);
    b.program.pass_names_on(input, tile);
    b.program.repacks.push(Repack { source, copy, order: order.map(<[_]>::to_vec), location: b.location });
    Some(tile)
}

/// Why the tiles that `source` reads are not those of one cut of the whole tensor.
fn obstacle(b: &mut Builder, source: &Access, corner: &[Value], guards: &[Value]) -> Option<&'static str> {
    let is_on_cut = source.axes.iter().zip(corner).all(|(dim, start)| {
        let (start, extent) = (b.linear(*start), dim.map_or(1, |dim| b.program.extent(dim)));
        start.terms.into_values().chain([start.constant]).all(|step| step % i64::from(extent) == 0)
    });
    let tensor = &b.program.tensors[source.tensor];
    if tensor.written {
        Some("the kernel writes it")
    } else if !tensor.facts.small || !tensor.facts.mappable {
        Some("it is empty, has an axis with a stride of zero, or spans 2 GiB or more")
    } else if source.boxed != Some(vec![]) || guards.iter().any(|guard| b.program.shape(*guard).is_empty()) {
        Some("the kernel may read only a part of it")
    } else if !is_on_cut {
        Some("its tiles do not start at multiples of their size")
    } else {
        None
    }
}

/// The place in the copy of the tile at `corner`.
fn tile_number(b: &mut Builder, axes: &[Axis], corner: &[Value], may_be_outside: bool) -> Value {
    let (zero, mut inside) = (b.int(0), b.truth(true));
    let mut number = zero;
    for (axis, &start) in axes.iter().zip(corner) {
        let (extent, tiles) = (b.int(axis.extent), b.count(axis.tiles()));
        let (before, own) = (b.mul(number, tiles), b.div(start, extent));
        number = b.add(before, own);
        if may_be_outside && axis.dim.is_some() {
            inside = [b.le(zero, own), b.lt(own, tiles)].into_iter().fold(inside, |all, bound| b.and(all, bound));
        }
    }
    let zeros = b.count(all_tiles(axes));
    let number = b.select(inside, number, zeros);
    b.assume(number, Known { min: b.known(number).min.max(0), ..b.known(number) })
}

fn all_tiles(axes: &[Axis]) -> Expr {
    product(axes.iter().map(Axis::tiles))
}

/// One axis of the tensor that is copied.
struct Axis {
    dim: Option<Dim>,
    extent: u32,
    len: Expr,
}

impl Axis {
    fn tiles(&self) -> Expr {
        match self.len {
            Expr::Const(len) => Expr::int((len.to_i64() as u64).div_ceil(self.extent.into()) as i64),
            _ => ceil_div(self.len.clone(), self.extent),
        }
    }
}

fn axes(program: &Program, request: &Request, source: &Access) -> Vec<Axis> {
    let declared = request.kernel.signature.params[source.tensor.0].axes.iter().flatten();
    let axis = |(&dim, &declared): (&Option<Dim>, &Dim)| Axis {
        dim,
        extent: dim.map_or(1, |dim| program.extent(dim)),
        len: match request.facts.dims[declared.index()] {
            DimFacts::Exactly(len) => Expr::int(len.into()),
            DimFacts::MultipleOf(_) => Expr::Len(declared),
        },
    };
    source.axes.iter().zip(declared).map(axis).collect()
}

/// Declares the copy of `tensor`, whose tiles have `dims` from the slowest to the fastest, and gives a tile's access.
fn add_copy(program: &mut Program, tensor: &Tensor, dims: &[Dim]) -> Access {
    let strides = (0..=dims.len()).map(|axis| Expr::int(program.elements(&dims[axis..]) as i64)).collect();
    // `repacking_dispatch` gives it its number.
    let (pointer, facts) = (Arg::Workspace(u32::MAX), ParamFacts::default());
    program.tensors.push(Tensor { pointer, strides, facts, ..tensor.clone() });
    Access {
        tensor: TensorId(program.tensors.len() - 1),
        axes: [None].into_iter().chain(dims.iter().copied().map(Some)).collect(),
        run: VECTOR_BYTES / tensor.dtype.bytes(),
        contiguous: dims.last().copied(),
        boxed: None,
        per_thread: None,
    }
}

/// The dispatch that makes a copy for `reader`, with a workgroup for each tile. The copy joins the `workspace`.
pub(crate) fn repacking_dispatch(
    request: &Request,
    reader: &mut Program,
    repack: &Repack,
    workspace: &mut Vec<Expr>,
) -> Program {
    let Repack { source, copy, order, location } = repack;
    let axes = axes(reader, request, source);
    let (tiles, dtype) = (all_tiles(&axes).with(MapOp::Add, Expr::int(1)), reader.tensors[copy.tensor].dtype);
    let mut dims: Vec<_> = copy.axes.iter().flatten().copied().collect();
    dims.sort();
    let bytes = reader.elements(&dims) * u64::from(dtype.bytes());
    reader.tensors[copy.tensor].pointer = Arg::Workspace(workspace.len() as u32);
    workspace.push(product([tiles.clone(), Expr::int(bytes as i64)]));

    let waves = 1 << (bytes / BYTES_PER_THREAD / u64::from(reader.target.wave_size)).clamp(1, MOST_WAVES).ilog2();
    let grid = Grid { workgroups: tiles, persistent: false, queue: None, cluster: 1 };
    let mut program = Program { grid, waves, is_repack: true, ..empty_program(request) };
    // It is the copy that should stay in L2.
    program.tensors[source.tensor].evicts_first = program.target.tma && request.settings.evict_first != Some(false);
    program.tensors.push(Tensor { written: true, ..reader.tensors[copy.tensor].clone() });
    let mut copy = Access { tensor: TensorId(program.tensors.len() - 1), ..copy.clone() };

    let mut b = Builder::new(&mut program);
    b.location = *location;
    let number = b.make(Kind::WorkgroupId, &[], vec![], DType::I32);
    b.assume(number, Known::between(0, i32::MAX.into()));
    let operands = locate(&mut b, &axes, number);
    let mut tile = b.make(Kind::Load(source.clone()), &operands, dims.clone(), b.program.tensors[source.tensor].dtype);
    let depth = copy.contiguous.expect("a copy has a contiguous dim");
    if let Some(strides) = order {
        tile = load_in_order(&mut b, tile, depth, strides);
    }
    // Each thread holds runs along both dims, so it turns its own elements and needs no shared memory.
    let mut runs = vec![(depth, copy.run), (source.contiguous.expect("it has a contiguous dim"), source.run)];
    runs.dedup_by_key(|run| run.0);
    let waves = Waves { count: waves, along: vec![], runs: vec![] };
    let layout = blocked(b.program.extents(&dims), &runs, &waves, b.program.target.wave_size);
    let ty = b.program.ty(tile).clone();
    let tile = b.placed(Kind::Renumber(Box::new([layout.clone(), layout])), &[tile], ty, Place::Anywhere);
    let tile = if b.program.dtype(tile) == dtype { tile } else { b.half_as_fnuz(tile) };
    let mut corner = vec![b.int(0); dims.len()];
    if let Some(layout) = layout_in_ring(reader, repack) {
        // The rows then take no steps of their own.
        copy.axes.iter_mut().filter(|axis| **axis != Some(depth)).for_each(|axis| *axis = None);
        corner[dims.len() - 1] = displacement(&mut b, layout);
    }
    b.effect(Kind::Store(copy, WriteMode::Store), &[vec![number], corner, vec![tile]].concat());
    b.finish();
    program
}

/// The layout of the slots to which TMA brings the copy's tiles, if it does.
fn layout_in_ring<'a>(reader: &'a Program, repack: &Repack) -> Option<&'a SharedLayout> {
    let mut found = None;
    reader.body.walk(&mut |op| {
        let Kind::RingFill(ring, loads) = &op.kind else { return };
        let mut filled = loads.iter().zip(reader.filled_buffers(*ring));
        found = found.or(filled.find(|((access, _), _)| access.tensor == repack.copy.tensor).map(|(_, buffer)| buffer));
    });
    found.map(|buffer| &reader.buffers[buffer].layout)
}

/// Each element's place in a slot of `layout`, less its index along the minor dim. See [`SharedLayout::offset`].
fn displacement(b: &mut Builder, layout: &SharedLayout) -> Value {
    let (column, width) = (b.iota(layout.dims[0].0), b.int(layout.width));
    let mut terms = vec![(b.map(MapOp::Rem, &[column, width]), layout.element_bytes)];
    terms.push((b.div(column, width), layout.panel_bytes()));
    let mut stride = layout.row_bytes();
    for &(dim, extent) in &layout.dims[1..] {
        terms.push((b.iota(dim), stride));
        stride *= extent;
    }
    let terms = terms.into_iter().map(|(index, bytes)| (index, i64::from(bytes))).collect();
    let offset = b.sum(&Linear { terms, constant: 0 }, DType::I32);
    let swizzled = layout.swizzle_from.iter().fold(offset, |swizzled, from| {
        let (shift, mask) = (b.int(from - 4), b.int(layout.swizzle_mask()));
        let line = b.map(MapOp::Shr, &[offset, shift]);
        let flips = b.and(line, mask);
        b.map(MapOp::Xor, &[swizzled, flips])
    });
    let shift = b.int(layout.element_bytes.ilog2());
    let place = b.map(MapOp::Shr, &[swizzled, shift]);
    b.sub(place, column)
}

/// The corner and the guards of the tile with this number. The one after the last is all masked.
fn locate(b: &mut Builder, axes: &[Axis], mut number: Value) -> Vec<Value> {
    let (mut corner, mut guards) = (Vec::new(), Vec::new());
    for axis in axes.iter().rev() {
        let (extent, tiles, len) = (b.int(axis.extent), b.count(axis.tiles()), b.count(axis.len.clone()));
        let own = b.map(MapOp::Rem, &[number, tiles]);
        number = b.div(number, tiles);
        let start = b.mul(own, extent);
        corner.insert(0, b.assume(start, Known { min: 0, ..b.known(start) }));
        let room = b.linear(len).plus(&b.linear(start), -1);
        guards.extend(axis.dim.map(|dim| b.below(vec![(dim, 1)], &room)));
    }
    let zero = b.int(0);
    guards.push(b.eq(number, zero));
    guards.retain(|guard| b.constant(*guard).is_none());
    [corner, guards].concat()
}
