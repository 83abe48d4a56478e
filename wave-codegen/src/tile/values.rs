//! Tiles the operations that compute values, with the masks that keep padding out of them.

use super::Tiler;
use crate::program::{Dim, Kind, Known, Value};
use wave_core::ir::{self, Expr, MapOp, MmaOptions, OpKind, ReduceOp};
use wave_core::tiling::{Product, Role};
use wave_core::{DType, Error, Literal, Result, limits};

impl<'a> Tiler<'a, '_> {
    /// Tiles `op` under the present windows, and gives its results.
    pub(super) fn op(&mut self, op: &'a ir::Op) -> Result<Vec<Value>> {
        self.tiled += 1;
        if self.tiled.max(self.b.program.values.len()) > limits::TILED_OPERATIONS {
            let message = format!("the kernel has more than {} operations once it is tiled", limits::TILED_OPERATIONS);
            return Err(Error::new(message).at(op.location).help(
                "a value that spans several tiles is computed again at each use; give its dim a size that fits one tile",
            ));
        }
        let outer = std::mem::replace(&mut self.b.location, op.location);
        let results = match &op.kind {
            OpKind::Write { .. } => self.write(op),
            OpKind::Loop(l) => self.explicit_loop(l),
            OpKind::If { condition, then, otherwise } => self.branch(*condition, [then, otherwise], &op.results),
            OpKind::Limit { dim, len } => self.get(*len).map(|len| self.limit(*dim, len)).map(|()| vec![]),
            OpKind::Print { label, value } => self.print(label, *value).map(|()| vec![]),
            kind => self.value(kind, op.results[0]).map(|value| vec![value]),
        };
        self.b.location = outer;
        results.map_err(|error| error.at(op.location))
    }

    fn value(&mut self, kind: &'a OpKind, result: ir::Value) -> Result<Value> {
        let ty = self.kernel.ty(result);
        Ok(match kind {
            OpKind::Const(literal) => self.b.literal(*literal),
            OpKind::Scalar(param) => {
                let value = self.b.make(Kind::Host(Expr::Scalar(*param)), &[], vec![], ty.dtype);
                let positive = ty.dtype.is_float() && self.request.facts.params[param.index()].positive;
                if positive { self.b.assume(value, Known::positive(-30, 30)) } else { value }
            }
            OpKind::Index(dim) => self.index(*dim),
            OpKind::Len(dim) => self.windows[dim.index()].len,
            OpKind::TileSize(dim) => self.b.int(self.extent(*dim)),
            OpKind::TileStart(dim) => self.start(*dim),
            OpKind::TileLen(dim) => self.tile_len(*dim),
            OpKind::Map(..) if let Some(shift) = self.lagging.get(&result).cloned() => self.lagging_maximum(&shift)?,
            OpKind::Map(op, operands) => {
                let operands = operands.iter().map(|operand| self.get(*operand)).collect::<Result<Vec<_>>>()?;
                match op {
                    _ if self.cheap.contains(&result) => self.cheaply(&operands),
                    MapOp::Sub if self.unfused.contains(&result) => self.unfused_difference(operands[0], operands[1]),
                    MapOp::Mul if self.unfused.contains(&result) => self.unfused_product(operands[0], operands[1]),
                    MapOp::Exp | MapOp::Exp2 => self.exponential(*op, operands[0]),
                    MapOp::Cast => self.b.cast(operands[0], ty.dtype),
                    MapOp::Bitcast => self.b.bitcast(operands[0], ty.dtype),
                    _ => self.b.map(*op, &operands),
                }
            }
            OpKind::Broadcast(x) => self.get(*x)?,
            OpKind::Uniform(x) => {
                let (element, kernel) = (self.get(*x)?, self.kernel);
                kernel.ty(*x).dims.iter().fold(element, |element, dim| self.zero_padding(element, *dim))
            }
            OpKind::Reduce { op, input, dim } => self.reduce(*op, *input, *dim, ty)?,
            OpKind::Cumsum { input, dim } => self.cumsum(*input, *dim, ty)?,
            OpKind::Mma { a, b, acc, options } => self.mma([*a, *b], *acc, *options)?,
            OpKind::Gather { input, indices } => self.gather(*input, indices)?,
            OpKind::Read { access, fill } => self.read(access, *fill, result)?,
            OpKind::Segment { outer, inner, total, offsets } => self.segment(*outer, *inner, *total, *offsets)?,
            _ => unreachable!("the other operations do not give one value"),
        })
    }

    pub(super) fn tile_len(&mut self, dim: Dim) -> Value {
        let (window, size, zero) = (self.windows[dim.index()], self.b.int(self.extent(dim)), self.b.int(0));
        match window.start {
            None => window.len,
            // A dim that no tile has is whole, and yet its tile size is 1.
            Some(_) if self.request.tiling.of(dim).role == Role::Whole => window.len,
            Some(_) if window.full => size,
            Some(start) => {
                let rest = self.b.sub(window.len, start);
                let rest = self.b.max(rest, zero);
                self.b.min(rest, size)
            }
        }
    }

    /// The tile of `value`, with all its dims.
    pub(super) fn get_whole(&mut self, value: ir::Value) -> Result<Value> {
        let tile = self.get(value)?;
        Ok(self.spread(tile, &self.kernel.ty(value).dims))
    }

    /// `tile` with all of the IR's `dims`.
    pub(super) fn spread(&mut self, tile: Value, dims: &[Dim]) -> Value {
        self.b.broadcast(tile, &self.shape(dims))
    }

    /// Reduces the present tile of `input` in the type `wide`.
    fn reduce_tile(&mut self, op: ReduceOp, input: ir::Value, dim: Dim, wide: DType) -> Result<Value> {
        let (x, real, identity) = (self.get(input)?, self.real(dim), self.identity(op, self.kernel.ty(input).dtype));
        let x = self.b.cast(x, wide);
        let x = self.b.select(real, x, identity);
        if self.extent(dim) == 1 {
            return Ok(x);
        }
        let iota = self.b.iota(dim);
        let x = self.b.broadcast(x, &self.b.program.union(&[x, iota]));
        Ok(self.b.reduce(op, x, dim))
    }

    /// What leaves a reduction of `dtype` unchanged, in the type that it is reduced in.
    fn identity(&mut self, op: ReduceOp, dtype: DType) -> Value {
        let (wide, end) = (dtype.summed_as(), op.identity());
        match op {
            ReduceOp::Sum => self.b.zero(wide),
            _ if dtype == DType::Bool => self.b.int(op == ReduceOp::Min),
            _ if dtype.is_int() => self.b.int_of(wide, Literal::from_f64(dtype, end).to_i64()),
            _ => self.b.float(wide, end),
        }
    }

    fn reduce(&mut self, op: ReduceOp, input: ir::Value, dim: Dim, ty: &ir::Type) -> Result<Value> {
        let identity = self.identity(op, ty.dtype);
        let closed = self.closed(&[dim]);
        let total = if closed.is_empty() && op == ReduceOp::Sum {
            self.reduce_tile(op, input, dim, ty.dtype.summed_as())?
        } else {
            // Starting from the identity also turns the maximum of NaNs alone into −∞.
            let init = self.spread(identity, &ty.dims);
            self.across(&closed, &[init], &mut |tiler, so_far| {
                let part = tiler.reduce_tile(op, input, dim, ty.dtype.summed_as())?;
                let total = tiler.b.map(op.into(), &[so_far[0], part]);
                Ok(vec![tiler.spread(total, &ty.dims)])
            })?[0]
        };
        Ok(self.b.cast(total, ty.dtype))
    }

    fn cumsum(&mut self, input: ir::Value, dim: Dim, ty: &ir::Type) -> Result<Value> {
        let wide = ty.dtype.summed_as();
        let x = self.get(input)?;
        let x = self.b.cast(x, wide);
        let mut sums = self.spread(x, &ty.dims);
        if self.extent(dim) > 1 {
            sums = self.b.make(Kind::Scan(dim), &[sums], self.shape(&ty.dims), wide);
        }
        if self.spanned.iter().any(|spanned| spanned.0 == dim) {
            // The tiles before this one are summed again.
            let (start, size, zero) = (self.start(dim), self.b.int(self.extent(dim)), self.b.zero(wide));
            let others: Vec<_> = ty.dims.iter().copied().filter(|other| *other != dim).collect();
            let (earlier, init) = ([self.b.int(0), self.b.div(start, size)], self.spread(zero, &others));
            let before = self.tiles(dim, earlier, &[init], |tiler, _, so_far| {
                let part = tiler.reduce_tile(ReduceOp::Sum, input, dim, wide)?;
                let total = tiler.b.add(so_far[0], part);
                Ok(vec![tiler.spread(total, &others)])
            })?;
            sums = self.b.add(sums, before[0]);
        }
        Ok(self.b.cast(sums, ty.dtype))
    }

    fn mma(&mut self, inputs: [ir::Value; 2], acc: ir::Value, options: MmaOptions) -> Result<Value> {
        let kernel = self.kernel;
        let [a, b, ty] = [inputs[0], inputs[1], acc].map(|value| kernel.ty(value));
        let contracted = Product::new(&a.dims, &b.dims, &ty.dims).contracted;
        let wide = DType::of_products([a.dtype, b.dtype, ty.dtype]);
        let init = self.get(acc)?;
        let init = self.b.cast(init, wide);
        let init = self.spread(init, &ty.dims);
        let total = self.across(&self.closed(&contracted), &[init], &mut |tiler, acc| {
            let mut operands = Vec::new();
            for input in inputs {
                let tile = tiler.get(input)?;
                let tile = contracted.iter().fold(tile, |tile, dim| tiler.zero_padding(tile, *dim));
                operands.push(tiler.spread(tile, &kernel.ty(input).dims));
            }
            if tiler.shape(&contracted).is_empty() {
                let [x, y] = [0, 1].map(|i| tiler.b.cast(operands[i], wide));
                let product = tiler.b.mul(x, y);
                let sum = tiler.b.add(acc[0], product);
                return Ok(vec![tiler.spread(sum, &ty.dims)]);
            }
            operands.push(acc[0]);
            Ok(vec![tiler.b.make(Kind::Mma(options), &operands, tiler.shape(&ty.dims), wide)])
        })?;
        Ok(self.b.cast(total[0], ty.dtype))
    }

    /// `tile` with zeros in its padding along `dim`.
    fn zero_padding(&mut self, tile: Value, dim: Dim) -> Value {
        let (real, dtype) = (self.real(dim), self.b.program.dtype(tile));
        // Such a mask stays in every step, and the other products of the tile do not need it.
        let is_shared_out = self.request.tiling.grid.contains(&dim) && self.b.is_outer(real) && dtype.bytes() == 2;
        match self.b.definition(tile) {
            _ if self.b.constant(real).is_some_and(|literal| literal.bits != 0) => tile,
            Some((Kind::Load(_), operands)) if operands.contains(&real) => tile,
            Some((Kind::Map(MapOp::Cast), _)) if is_shared_out => {
                let zero = self.b.zero(dtype);
                self.b.select(real, tile, zero)
            }
            // Before the cast, a sum of the same tile needs the same mask.
            Some((Kind::Map(MapOp::Cast), &[source])) => {
                let source = self.zero_padding(source, dim);
                let padded = self.b.cast(source, dtype);
                self.b.program.pass_names_on(tile, padded);
                padded
            }
            _ => {
                let zero = self.b.zero(dtype);
                self.b.select(real, tile, zero)
            }
        }
    }

    fn gather(&mut self, input: ir::Value, indices: &[(Dim, ir::Value)]) -> Result<Value> {
        let source = self.get_whole(input)?;
        let (zero, mut inside) = (self.b.int(0), self.b.truth(true));
        let (mut dims, mut operands) = (Vec::new(), vec![source]);
        for (dim, index) in indices {
            if self.windows[dim.index()].start != Some(zero) {
                return Err(Error::new(format!("`{}` must fit one tile here", self.kernel.dim_name(*dim))));
            }
            let index = self.get(*index)?;
            let (from_start, before_end) = (self.b.le(zero, index), self.b.lt(index, self.windows[dim.index()].len));
            let in_range = self.b.and(from_start, before_end);
            inside = self.b.and(inside, in_range);
            if self.extent(*dim) > 1 {
                dims.push(*dim);
                operands.push(self.b.select(in_range, index, zero));
            }
        }
        if let Some(repetition) = self.renaming(&dims, &operands) {
            let (renamed, fill) = (self.repeat(source, repetition), self.b.zero(self.b.program.dtype(source)));
            return Ok(self.b.select(inside, renamed, fill));
        }
        let (dtype, mut shape) = (self.b.program.dtype(source), self.b.program.union(&operands[1..]));
        shape.extend(self.b.program.shape(source).iter().filter(|dim| !dims.contains(dim)));
        shape.sort();
        shape.dedup();
        let found = if dims.is_empty() { source } else { self.b.make(Kind::Gather(dims), &operands, shape, dtype) };
        let fill = self.b.zero(dtype);
        Ok(self.b.select(inside, found, fill))
    }
}
