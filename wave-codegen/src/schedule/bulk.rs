//! What the copy engine can move, stores that go through it, and the shared memory that its rings get.

use crate::layout::SharedLayout;
use crate::program::{Access, Block, Builder, Kind, Op, Program, Value, rewrite};
use wave_core::compiled::{Arg, TensorMap};
use wave_core::constraints::Settings;
use wave_core::ir::{Expr, MapOp, WriteMode};
use wave_core::{DType, Result};

/// The limits of a tensor map, from the documentation of `cuTensorMapEncodeTiled`.
const MOST_AXES: usize = 5;
const LONGEST_BOX: u32 = 256;
/// The rows of a piece that one wave stores at a time: those of a matrix instruction.
const PIECE_ROWS: u32 = 16;
/// Deeper rings hide no more latency.
const DEEPEST_DEFAULT: u32 = 8;

/// Whether the engine can move the box at `corner` to or from a tile with this layout.
pub(super) fn suits_engine(program: &Program, access: &Access, corner: &[Value], layout: &SharedLayout) -> bool {
    let tensor = &program.tensors[access.tensor];
    let Some(unit) = tensor.facts.unit_axis.filter(|_| tensor.facts.aligned && tensor.facts.mappable) else {
        return false;
    };
    let start_bytes =
        u64::from(program.values[corner[unit as usize].index()].known.multiple()) * u64::from(layout.element_bytes);
    access.boxed.is_some()
        && access.axes.len() <= MOST_AXES
        && access.contiguous == layout.minor()
        && start_bytes >= 16
        && layout.swizzle_mask() != 0
        && layout.panel_bytes().is_multiple_of(8 * layout.row_bytes())
        && layout.dims[1..].iter().all(|dim| dim.1 <= LONGEST_BOX)
}

/// Whether the engine can end a box where its `guards` do, which `kind_of` gives the definitions of.
pub(super) fn can_end<'a>(
    program: &Program,
    access: &Access,
    guards: &[Value],
    kind_of: impl Fn(Value) -> Option<&'a Kind>,
) -> bool {
    let Some(dim) = access.cut() else { return access.boxed == Some(vec![]) };
    let is_upper_bound = |guard: &Value| kind_of(*guard) == Some(&Kind::Below(vec![(dim, 1)]));
    access.axes.iter().flatten().count() + 2 <= MOST_AXES
        && program.tensors[access.tensor].facts.small
        && access.axes.contains(&Some(dim))
        && access.contiguous != Some(dim)
        && guards.iter().filter(|guard| program.shape(**guard).contains(&dim)).all(is_upper_bound)
}

/// The engine's operands for an access with these indices and guards.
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
    let Arg::Pointer(param) = program.tensors[access.tensor].pointer else { unreachable!("only arguments have maps") };
    let axis_of =
        |dim| access.axes.iter().position(|axis| *axis == Some(dim)).expect("a box has an axis for each dim") as u32;
    let mut axes: Vec<_> = layout.dims.iter().map(|(dim, extent)| (axis_of(*dim), *extent)).collect();
    axes[0].1 = layout.width;
    axes[layout.dims.len() - 1].1 /= parts;
    let cut = access.cut().and_then(|dim| layout.dims.iter().position(|own| own.0 == dim)).map(|at| at as u32);
    let unspanned = (0..access.axes.len()).rev().filter(|axis| access.axes[*axis].is_none() && cut.is_none());
    axes.extend(unspanned.map(|axis| (axis as u32, 1)));
    TensorMap { param, axes, swizzle: layout.row_bytes(), cut }
}

/// Turns the stores of products' results into bulk stores. Gives each one's buffer, with the pieces that a wave holds.
pub(super) fn store_in_bulk(program: &mut Program) -> Result<Vec<(usize, u32)>> {
    // Bulk stores are not ordered with other accesses, nor with each other.
    let (mut accesses, mut once) = (vec![0; program.tensors.len()], Vec::new());
    program.body.walk(&mut |op| {
        if let Kind::Load(access) | Kind::Store(access, _) = &op.kind {
            accesses[access.tensor] += 1;
        }
    });
    stored_once_a_tile(&program.body, usize::from(program.grid.persistent), &mut once);
    let mut staging = Vec::new();
    rewrite(program, |b, op| {
        let (Kind::Store(access, WriteMode::Store), Some(&tile)) = (&op.kind, op.operands.last()) else {
            b.keep(op);
            return Ok(());
        };
        let located = &op.operands[..op.operands.len() - 1];
        let (corner, guards) = located.split_at(access.axes.len());
        let alone = accesses[access.tensor] == 1 && once.contains(&access.tensor);
        // The engine writes whole 16 bytes, even past the end of a row.
        let ends_whole = access.run * b.program.dtype(tile).bytes() == 16
            && can_end(b.program, access, guards, |guard| Some(b.definition(guard)?.0));
        // Nor can it store a box that starts before the tensor and reaches into it, which takes a lower bound to stop.
        let starts_inside = guards.iter().all(|guard| {
            let bound = b.definition(*guard).map(|definition| definition.0);
            b.program.shape(*guard).is_empty() || matches!(bound, Some(Kind::Below(by)) if matches!(by[..], [(_, 1)]))
        });
        let Some(piece) = piece(b.program, access, tile)
            .filter(|piece| alone && ends_whole && starts_inside && suits_engine(b.program, access, corner, piece))
        else {
            b.keep(op);
            return Ok(());
        };
        let pieces = b.program.elements(b.program.shape(tile)) / u64::from(b.program.waves * PIECE_ROWS * piece.width);
        let buffer = b.program.add_buffer(b.program.tensors[access.tensor].name.clone(), op.location, piece);
        b.program.buffers[buffer].self_ordered = true;
        staging.push((buffer, pieces as u32));
        let operands = [box_operands(b, access, located), vec![tile]].concat();
        b.effect(Kind::StoreBulk(access.clone(), buffer), &operands);
        Ok(())
    })?;
    Ok(staging)
}

/// Collects the tensors that are stored to under at most `loops` loops.
fn stored_once_a_tile(block: &Block, loops: usize, found: &mut Vec<usize>) {
    for Op { kind, blocks, .. } in &block.ops {
        match (kind, loops.checked_sub(usize::from(*kind == Kind::Loop))) {
            (Kind::Store(access, _), _) => found.push(access.tensor),
            (_, Some(loops)) => blocks.iter().for_each(|block| stored_once_a_tile(block, loops, found)),
            _ => {}
        }
    }
}

/// The layout of a piece of `tile`, if each wave holds whole pieces and its lanes lie across their rows.
fn piece(program: &Program, access: &Access, tile: Value) -> Option<SharedLayout> {
    let (layout, column, &[first, second]) = (program.layout(tile)?, access.contiguous?, program.shape(tile)) else {
        return None;
    };
    let row = if first == column { second } else { first };
    let stretch =
        |dim| layout.waves.iter().filter(|d| d.dim == Some(dim)).map(|d| d.stride).min().unwrap_or(program.extent(dim));
    let bytes = program.dtype(tile).bytes();
    let width = SharedLayout::new(vec![(column, stretch(column))], bytes).width;
    let inside =
        layout.lanes.iter().all(|digit| digit.stride < if digit.dim == Some(row) { PIECE_ROWS } else { width });
    let across = layout.lanes.iter().filter(|digit| digit.dim == Some(row)).count() > 1;
    let distinct = layout.threads().all(|digit| digit.dim.is_some());
    (inside && across && distinct && stretch(row) % PIECE_ROWS == 0)
        .then(|| SharedLayout::new(vec![(column, width), (row, PIECE_ROWS)], bytes))
}

/// Sizes the rings and the stores' staging, in order of what each step is worth. `depths` has the number of loops
/// around each ring.
pub(super) fn share_out_memory(program: &mut Program, settings: &Settings, depths: &[usize], staging: &[(usize, u32)]) {
    let (persistent, innermost) = (usize::from(program.grid.persistent), depths.iter().copied().max().unwrap_or(0));
    let rings_at =
        |wanted: &dyn Fn(usize) -> bool| (0..depths.len()).filter(|ring| wanted(depths[*ring])).collect::<Vec<_>>();
    let (inner, outer) = (
        rings_at(&|depth| depth == innermost && depth > 0),
        rings_at(&|depth| depth < innermost && depth >= persistent.max(1)),
    );
    let set_rings = |program: &mut Program, rings: &[usize], slots: u32| {
        for ring in rings {
            program.rings[*ring].slots = slots;
            program.rings[*ring].buffers.clone().into_iter().for_each(|buffer| program.buffers[buffer].slots = slots);
        }
    };
    let set_staging = |program: &mut Program, most: u32| {
        for &(buffer, pieces) in staging {
            program.buffers[buffer].slots =
                program.waves * (1..=most.min(pieces)).rev().find(|n| pieces % n == 0).unwrap_or(1);
        }
    };
    let attempt = |program: &mut Program, change: &dyn Fn(&mut Program)| {
        let before = (program.buffers.clone(), program.rings.clone());
        change(program);
        if crate::memory::bytes_needed(program) > program.target.target.shared_bytes() {
            (program.buffers, program.rings) = before;
        }
    };
    set_staging(program, 1);
    match settings.stages {
        Some(stages) => set_rings(program, &inner, stages),
        None => attempt(program, &|program| set_rings(program, &inner, 2)),
    }
    attempt(program, &|program| set_staging(program, 2));
    attempt(program, &|program| set_rings(program, &outer, 2));
    for slots in (3..=DEEPEST_DEFAULT / inner.len().max(1) as u32).filter(|_| settings.stages.is_none()) {
        attempt(program, &|program| set_rings(program, &inner, slots));
    }
    for most in [4, 8, 16] {
        attempt(program, &|program| set_staging(program, most));
    }
}
