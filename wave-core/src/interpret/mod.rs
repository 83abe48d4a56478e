//! The reference interpreter: what the IR means, with nothing of how a GPU runs it.
//!
//! It runs the workgroups one after another, each up to the next barrier. It holds only the elements that exist, so it
//! has no padding and no masks of its own. It sums floats as `f64` and rounds once. It takes every step of a loop, also
//! those that `visible` would let a GPU skip, so a false promise shows as a difference.

mod memory;
mod subkernels;
mod tile;

pub use memory::{Argument, Strided};

use crate::ir::{self, Access, Block, Dim, Kernel, Loop, Op, OpKind, Param, ReduceOp, Value};
use crate::tiling::{Product, Tiling};
use crate::{DType, Error, Literal, Result, limits};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use tile::{Axes, Tile, count};

/// Runs a verified `kernel` with each dim's length in `lengths`. `print` gets the text of each `Print`, with no final
/// newline.
pub fn run(
    kernel: &Kernel,
    tiling: &Tiling,
    lengths: &[u32],
    arguments: &mut [Argument],
    print: &mut dyn FnMut(&str),
) -> Result<()> {
    let signature = &kernel.signature;
    if arguments.len() != signature.params.len() || lengths.len() != signature.dims.len() {
        return Err(Error::new(format!("`{}` was given the wrong number of arguments or lengths", signature.name)));
    }
    arguments.iter().zip(&signature.params).try_for_each(|(argument, param)| argument.check(param))?;
    if !kernel.subkernels.is_empty() {
        return subkernels::run(kernel, tiling, lengths, arguments, print);
    }
    let dims = lengths.iter().map(|&len| Extent { len: len as usize, window: 0..len as usize }).collect();
    let values = vec![Tile::default(); kernel.values.len()];
    let waiting = VecDeque::new();
    let mut interpreter = Interpreter { kernel, tiling, arguments, print, dims, values, later: vec![], waiting };
    tiling.passages(kernel).iter().try_for_each(|passage| interpreter.workgroups(&tiling.grid, passage))
}

struct Interpreter<'a, 'b> {
    kernel: &'a Kernel,
    tiling: &'a Tiling,
    arguments: &'a mut [Argument<'b>],
    print: &'a mut dyn FnMut(&str),
    dims: Vec<Extent>,
    values: Vec<Tile>,
    /// The dims along which this workgroup is not the first, apart from the axes of an explicit grid.
    later: Vec<Dim>,
    /// The `dims` and `values` of each workgroup that stands at a barrier.
    waiting: VecDeque<(Vec<Extent>, Vec<Tile>)>,
}

#[derive(Clone)]
struct Extent {
    len: usize,
    window: Range<usize>,
}

impl Interpreter<'_, '_> {
    /// Runs a passage of the body in every workgroup along the dims of `grid`.
    fn workgroups(&mut self, grid: &[Dim], passage: &Range<usize>) -> Result<()> {
        let Some((&dim, faster)) = grid.split_last() else { return self.workgroup(passage) };
        let explicit = self.kernel.grid.contains(&dim);
        // An empty dim still has a first workgroup, for the writes that lack the dim.
        for tile in 0..self.tile_count(dim).max(usize::from(!explicit)) {
            self.enter_tile(dim, tile);
            self.later.extend((tile > 0 && !explicit).then_some(dim));
            self.workgroups(faster, passage)?;
            self.later.retain(|other| *other != dim);
        }
        Ok(())
    }

    fn workgroup(&mut self, passage: &Range<usize>) -> Result<()> {
        let (outer, body) = (self.dims.clone(), &self.kernel.body.ops);
        if passage.start > 0 {
            (self.dims, self.values) = self.waiting.pop_front().expect("each workgroup ran the passage before");
        }
        self.ops(&body[passage.clone()])?;
        let dims = std::mem::replace(&mut self.dims, outer);
        if passage.end < body.len() {
            self.waiting.push_back((dims, self.values.clone()));
        }
        Ok(())
    }

    fn tile_count(&self, dim: Dim) -> usize {
        self.dims[dim.index()].len.div_ceil(self.tiling.of(dim).tile as usize)
    }

    fn enter_tile(&mut self, dim: Dim, number: usize) {
        let (extent, size) = (&mut self.dims[dim.index()], self.tiling.of(dim).tile as usize);
        extent.window = number * size..extent.len.min((number + 1) * size);
    }

    fn block(&mut self, block: &Block, args: Vec<Tile>) -> Result<Vec<Tile>> {
        let outer = self.dims.clone();
        block.args.iter().zip(args).for_each(|(arg, tile)| self.values[arg.index()] = tile);
        self.ops(&block.ops)?;
        self.dims = outer;
        Ok(self.tiles(&block.yields))
    }

    fn ops(&mut self, ops: &[Op]) -> Result<()> {
        for op in ops {
            let results = self.op(op).map_err(|error| error.at(op.location))?;
            op.results.iter().zip(results).for_each(|(result, tile)| self.values[result.index()] = tile);
        }
        Ok(())
    }

    fn op(&mut self, op: &Op) -> Result<Vec<Tile>> {
        match &op.kind {
            OpKind::Write { .. } => self.check_size(&op.kind.operands())?,
            _ => op.results.chunks(1).try_for_each(|result| self.check_size(result))?,
        }
        match &op.kind {
            OpKind::Loop(l) => return self.run_loop(l),
            OpKind::If { condition, then, otherwise } => {
                return self.block(if self.int(*condition) != 0 { then } else { otherwise }, vec![]);
            }
            OpKind::Segment { outer, inner, total, offsets } => {
                return Ok(vec![int_tile(self.segment([*outer, *inner, *total], *offsets)? as i64)]);
            }
            OpKind::Limit { dim, len } => self.limit(*dim, self.int(*len).max(0) as usize),
            OpKind::Write { .. } => return Ok(vec![self.write(&op.kind)]),
            OpKind::Print { label, value } => self.show(label, *value),
            kind => {
                let ty = self.kernel.ty(op.results[0]);
                let axes = self.axes(&ty.dims);
                return Ok(vec![Tile { bits: self.compute(kind, &axes, ty.dtype)?, axes }]);
            }
        }
        Ok(vec![])
    }

    /// Checks that a tile with the dims of all of `values` can be held.
    fn check_size(&self, values: &[Value]) -> Result<()> {
        let held = |dim: &Dim| values.iter().any(|value| self.kernel.ty(*value).dims.contains(dim));
        let lengths = (0..).map(Dim).zip(&self.dims).filter(|(dim, _)| held(dim)).map(|(_, at)| at.window.len());
        match lengths.fold(1, usize::saturating_mul) {
            ..=limits::REFERENCE_ELEMENTS => Ok(()),
            count => {
                let most = limits::REFERENCE_ELEMENTS;
                Err(Error::new(format!("this has {count} elements, and the reference device holds {most} at most"))
                    .help("it holds the whole of each dim that no enclosing loop is over; use a smaller problem"))
            }
        }
    }

    /// The elements of the result of an operation that changes nothing else.
    fn compute(&self, kind: &OpKind, axes: &Axes, dtype: DType) -> Result<Vec<u64>> {
        let extent = |dim: &Dim| &self.dims[dim.index()];
        Ok(match kind {
            OpKind::Const(literal) => vec![literal.bits],
            OpKind::Scalar(param) => match self.arguments[param.index()] {
                Argument::Scalar(literal) => vec![literal.bits],
                _ => unreachable!("the arguments were checked"),
            },
            OpKind::Index(dim) => extent(dim).window.clone().map(|i| i as u64).collect(),
            OpKind::Len(dim) => vec![extent(dim).len as u64],
            OpKind::TileSize(dim) => vec![self.tiling.of(*dim).tile.into()],
            OpKind::TileStart(dim) => vec![extent(dim).window.start as u64],
            OpKind::TileLen(dim) => vec![extent(dim).window.len() as u64],
            OpKind::Map(op, operands) => tile::map(
                *op,
                dtype,
                &operands.iter().map(|x| (self.dtype(*x), self.over(*x, axes))).collect::<Vec<_>>(),
            ),
            OpKind::Broadcast(x) => self.over(*x, axes).into_owned(),
            OpKind::Uniform(x) => {
                let dims = &self.kernel.ty(*x).dims;
                dims.iter().try_for_each(|dim| self.check_single(*dim))?;
                vec![self.over(*x, &self.axes(dims)).first().copied().unwrap_or(0)]
            }
            OpKind::Reduce { op, input, dim } => {
                let (rows, len) = self.rows(*input, axes, *dim);
                (0..count(axes)).flat_map(|i| tile::running(*op, dtype, &rows[i * len..][..len]).last()).collect()
            }
            OpKind::Cumsum { input, dim } => {
                let others: Vec<_> = axes.iter().filter(|axis| axis.0 != *dim).cloned().collect();
                let (rows, len) = self.rows(*input, &others, *dim);
                let bits = rows.chunks(len.max(1)).flat_map(|row| tile::running(ReduceOp::Sum, dtype, row).skip(1));
                Tile { axes: [others, self.axes(&[*dim])].concat(), bits: bits.collect() }.over(axes).into_owned()
            }
            OpKind::Mma { a, b, acc, .. } => self.mma([*a, *b, *acc]).over(axes).into_owned(),
            OpKind::Gather { input, indices } => self.gather(*input, indices, axes),
            OpKind::Read { access, fill } => {
                let tensor = &self.arguments[access.param.index()];
                let load = |offset: Option<usize>| offset.map_or(*fill, |offset| tensor.load(dtype, offset)).bits;
                self.offsets(access, axes).into_iter().map(load).collect()
            }
            _ => unreachable!("`op` runs the operations that have an effect"),
        })
    }

    fn run_loop(&mut self, l: &Loop) -> Result<Vec<Tile>> {
        let tiles = |dim| 0..self.tile_count(dim) as i64;
        let steps = match l.range {
            ir::Range::Tiles { dim, .. } => tiles(dim).step_by(1),
            ir::Range::Tile { dim, tile } => (self.int(tile).max(0)..tiles(dim).end.min(self.int(tile) + 1)).step_by(1),
            ir::Range::Counted { start, end, step } => (self.int(start)..self.int(end)).step_by(step as usize),
            ir::Range::While => (0..limits::WHILE_STEPS).step_by(1),
        };
        let (outer, mut carried) = (self.dims.clone(), self.tiles(&l.inits));
        for counter in steps {
            l.range.dim().into_iter().for_each(|dim| self.enter_tile(dim, counter as usize));
            carried.insert(0, int_tile(counter));
            carried = self.block(&l.body, carried)?;
            if matches!(l.range, ir::Range::While) && carried[0].bits == [0] {
                return Ok(carried);
            }
        }
        if let ir::Range::While = l.range {
            return Err(endless_loop());
        }
        self.dims = outer;
        Ok(carried)
    }

    fn limit(&mut self, dim: Dim, len: usize) {
        let extent = &mut self.dims[dim.index()];
        extent.len = extent.len.min(len);
        extent.window.end = extent.window.end.min(len).max(extent.window.start);
    }

    fn segment(&mut self, [outer, inner, total]: [Dim; 3], offsets: Param) -> Result<usize> {
        self.check_single(outer)?;
        let (list, total) = (&self.arguments[offsets.index()], self.dims[total.index()].len);
        let fence = |i: usize| {
            let offset = (i < list.tensor().shape[0]).then(|| list.load(DType::I32, i * list.tensor().strides[0]));
            offset.map_or(0, |offset| offset.to_i64().clamp(0, total as i64) as usize)
        };
        let piece = self.dims[outer.index()].window.clone().next();
        let (start, end) = piece.map_or((0, 0), |i| (fence(i), fence(i + 1)));
        self.limit(inner, end.saturating_sub(start));
        Ok(start)
    }

    fn check_single(&self, dim: Dim) -> Result<()> {
        let name = self.kernel.dim_name(dim);
        match self.dims[dim.index()].window.len() {
            0 | 1 => Ok(()),
            len => Err(Error::new(format!("a scalar is taken from {len} elements along `{name}`"))
                .help(format!("move this inside the loop over `{name}`"))),
        }
    }

    fn mma(&self, operands: [Value; 3]) -> Tile {
        let [a, b, acc] = operands.map(|operand| &self.kernel.ty(operand).dims);
        let Product { batch, sides: [rows, columns], contracted: depth } = Product::new(a, b, acc);
        let orders = [[&batch[..], &rows, &depth], [&batch, &depth, &columns], [&batch, &rows, &columns]];
        let orders = orders.map(|groups| self.axes(&groups.concat()));
        let bits = [0, 1, 2].map(|i| self.over(operands[i], &orders[i]));
        let typed = [0, 1, 2].map(|i| (self.dtype(operands[i]), &bits[i][..]));
        let sizes = [rows, columns, depth].map(|dims| count(&self.axes(&dims)));
        let multiply = if typed[2].0.is_int() { tile::mma::<i64> } else { tile::mma::<f64> };
        Tile { bits: multiply(typed, sizes), axes: orders[2].clone() }
    }

    fn gather(&self, input: Value, indices: &[(Dim, Value)], axes: &Axes) -> Vec<u64> {
        let source = self.axes(&self.kernel.ty(input).dims);
        let mut offsets = vec![Some(0); count(axes)];
        for (i, (dim, window)) in source.iter().enumerate() {
            let own = Tile { axes: vec![source[i].clone()], bits: window.clone().map(|i| i as u64).collect() };
            let index =
                indices.iter().find(|index| index.0 == *dim).map_or(&own, |index| &self.values[index.1.index()]);
            advance(&mut offsets, &index.over(axes), window, count(&source[i + 1..]));
        }
        let bits = self.over(input, &source);
        offsets.into_iter().map(|offset| offset.map_or(0, |offset| bits[offset])).collect()
    }

    /// Where in its tensor each element of an access lies, if it is neither masked nor out of range.
    fn offsets(&self, access: &Access, axes: &Axes) -> Vec<Option<usize>> {
        let tensor = self.arguments[access.param.index()].tensor();
        let mut offsets = match access.mask {
            Some(mask) => self.over(mask, axes).iter().map(|bit| (*bit != 0).then_some(0)).collect(),
            None => vec![Some(0); count(axes)],
        };
        for (axis, index) in access.indices.iter().enumerate() {
            advance(&mut offsets, &self.over(*index, axes), &(0..tensor.shape[axis]), tensor.strides[axis]);
        }
        offsets
    }

    /// Gives what the elements held before.
    fn write(&mut self, kind: &OpKind) -> Tile {
        let OpKind::Write { access, value, mode, each, atomic } = kind else { unreachable!("it is a write") };
        let mut dims: Vec<_> = kind.operands().iter().flat_map(|x| self.kernel.ty(*x).dims.clone()).collect();
        dims.sort();
        dims.dedup();
        let (axes, dtype) = (self.axes(&dims), self.dtype(*value));
        let has_tile = |dim: &Dim| each.contains(dim) && !self.dims[dim.index()].window.is_empty();
        let mut old = vec![0; count(&axes)];
        let adds_a_part = |dim: &Dim| self.kernel.adders(kind).contains(dim);
        if self.later.iter().all(|dim| dims.contains(dim) || has_tile(dim) || adds_a_part(dim)) {
            let (offsets, new) = (self.offsets(access, &axes), self.over(*value, &axes).into_owned());
            let expected = atomic.expected.map(|expected| self.over(expected, &axes).into_owned());
            let tensor = &mut self.arguments[access.param.index()];
            for (i, offset) in offsets.into_iter().enumerate().filter_map(|(i, offset)| Some((i, offset?))) {
                old[i] = tensor.load(dtype, offset).bits;
                if expected.as_ref().is_none_or(|expected| expected[i] == old[i]) {
                    tensor.store(offset, Literal { dtype, bits: new[i] }, *mode);
                }
            }
        }
        Tile { axes, bits: old }
    }

    /// Prints the label, the windows, and a line for each row along the last dim.
    fn show(&mut self, label: &str, value: Value) {
        let ty = self.kernel.ty(value);
        let axes = self.axes(&ty.dims);
        let windows: Vec<_> = axes.iter().map(|(dim, at)| (self.kernel.dim_name(*dim), at.clone())).collect();
        let text = crate::print::text(label, ty.dtype, &windows, self.over(value, &axes).iter().copied());
        (self.print)(&text);
    }

    fn axes(&self, dims: &[Dim]) -> Vec<(Dim, Range<usize>)> {
        dims.iter().map(|dim| (*dim, self.dims[dim.index()].window.clone())).collect()
    }

    fn over(&self, value: Value, axes: &Axes) -> Cow<'_, [u64]> {
        self.values[value.index()].over(axes)
    }

    /// The elements of `value` in rows along `dim`, and the length of a row.
    fn rows(&self, value: Value, others: &Axes, dim: Dim) -> (Cow<'_, [u64]>, usize) {
        let along = self.axes(&[dim]);
        (self.over(value, &[others, &along].concat()), count(&along))
    }

    fn tiles(&self, values: &[Value]) -> Vec<Tile> {
        values.iter().map(|value| self.values[value.index()].clone()).collect()
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).dtype
    }

    fn int(&self, scalar: Value) -> i64 {
        Literal { dtype: self.dtype(scalar), bits: self.values[scalar.index()].bits[0] }.to_i64()
    }
}

/// The error for a `while` that passes [`limits::WHILE_STEPS`].
pub fn endless_loop() -> Error {
    Error::new(format!("this `while` has not ended after {} steps", limits::WHILE_STEPS))
        .help("workgroups run one after another here, so none can wait for a later one")
}

fn int_tile(value: i64) -> Tile {
    Tile { axes: vec![], bits: vec![Literal::from_i64(DType::I32, value).bits] }
}

/// Moves each offset along one axis by its `i32` index, or drops it if that is outside `valid`.
fn advance(offsets: &mut [Option<usize>], indices: &[u64], valid: &Range<usize>, stride: usize) {
    for (offset, index) in offsets.iter_mut().zip(indices) {
        let index = usize::try_from(*index as i32).ok().filter(|index| valid.contains(index));
        *offset = offset.zip(index).map(|(offset, index)| offset + (index - valid.start) * stride);
    }
}
