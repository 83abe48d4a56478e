//! Tiles reads and writes: their guards, how many neighbours can move together, and whether they form a box.

use super::Tiler;
use crate::program::{Access, Dim, Kind, Linear, TensorId, VECTOR_BYTES, Value};
use wave_core::ir::{self, MapOp, MemoryOrder, OpKind, WriteMode};
use wave_core::{DType, Error, Literal, Result};

impl<'a> Tiler<'a, '_> {
    pub(super) fn read(&mut self, access: &ir::Access, fill: Literal, result: ir::Value) -> Result<Value> {
        // A workgroup that has no use for an output must not read it while the first one writes it.
        let readers = self.readers.get(&result).map(|dims| dims.iter().copied().collect::<Vec<_>>());
        let (ty, wanted) = (self.kernel.ty(result), readers.map(|dims| self.is_elected(&dims, &[])));
        let (mut indices, mask) = self.indices_and_mask(access, wanted)?;
        let repetition = self.shorten(&mut indices, mask);
        // Where a tile has come to read one element all along a dim, the padding of that dim needs no guard.
        let varying = self.b.program.union(&Vec::from_iter(indices.iter().copied().chain(mask)));
        let dims: Vec<_> =
            ty.dims.iter().copied().filter(|dim| self.extent(*dim) == 1 || varying.contains(dim)).collect();
        let (tiled, operands) = self.locate_as_asked(access, &indices, &dims, mask);
        let guards = operands[tiled.axes.len()..].to_vec();
        let mut loaded = self.load(tiled, &operands);
        loaded = self.b.cast(loaded, ty.dtype);
        if fill.bits != 0 {
            let (all, fill) = (self.b.truth(true), self.b.literal(fill));
            let inside = guards.into_iter().fold(all, |all, guard| self.b.and(all, guard));
            loaded = self.b.select(inside, loaded, fill);
        }
        Ok(repetition.map_or(loaded, |repetition| self.repeat(loaded, repetition)))
    }

    /// Element `index` of a tensor with one axis, or zero.
    pub(super) fn read_scalar(&mut self, param: ir::Param, index: Value) -> Value {
        let (access, operands) = self.locate(param, &[index], &[], None);
        self.load(access, &operands)
    }

    pub(super) fn load(&mut self, access: Access, operands: &[Value]) -> Value {
        let mut dims = self.b.program.union(operands);
        dims.extend(access.axes.iter().flatten());
        dims.sort();
        dims.dedup();
        let dtype = self.b.program.tensors[access.tensor].dtype;
        self.b.make(Kind::Load(access), operands, dims, dtype)
    }

    /// Gives the old elements, if `op` fetches them.
    pub(super) fn write(&mut self, op: &'a ir::Op) -> Result<Vec<Value>> {
        let OpKind::Write { access, value, mode, each, atomic } = &op.kind else { unreachable!("it is a write") };
        check_atomic(self.kernel.param(access.param), *mode)?;
        let mut dims: Vec<_> = op.kind.operands().iter().flat_map(|v| &self.kernel.ty(*v).dims).copied().collect();
        dims.sort();
        dims.dedup();
        let writers = [dims.clone(), self.kernel.adders(&op.kind)].concat();
        let (elected, closed) = (self.is_elected(&writers, each), self.closed(&dims));
        if matches!(atomic.order, MemoryOrder::Release | MemoryOrder::AcqRel) {
            self.b.effect(Kind::Barrier { global: true }, &[]);
            self.b.effect(Kind::Fence(true), &[]);
        }
        let mut old = Vec::new();
        if op.fetches() || atomic.expected.is_some() {
            self.across(&closed, &[], &mut |tiler, _| {
                let is_looped = !(closed.is_empty() && tiler.spanned.is_empty());
                tiler.looped_write = is_looped.then(|| (access, tiler.windows.clone()));
                let (tiled, operands) = tiler.access(access, &dims, Some(elected))?;
                let (expected, new) = (tiler.get(atomic.expected.unwrap_or(*value))?, tiler.get(*value)?);
                tiler.looped_write = None;
                let kind = Kind::Atomic(tiled, *mode, atomic.expected.is_some());
                old = vec![tiler.fetch(kind, operands, [expected, new], &dims)];
                Ok(vec![])
            })?;
        } else {
            self.only_if(elected, |tiler| {
                let mut store = |tiler: &mut Self, _: &[Value]| {
                    tiler.looped_write = (!closed.is_empty()).then(|| (access, tiler.windows.clone()));
                    let (tile, (tiled, mut operands)) = (tiler.get(*value)?, tiler.access(access, &dims, None)?);
                    let tile = tiler.b.cast(tile, tiler.b.program.tensors[tiled.tensor].dtype);
                    operands.push(tiler.spread(tile, &dims));
                    // No fence waits for TMA, which stores only boxes.
                    let boxed = tiled.boxed.clone().filter(|_| !releases(tiler.kernel));
                    tiler.b.effect(Kind::Store(Access { boxed, ..tiled }, *mode), &operands);
                    tiler.looped_write = None;
                    Ok(vec![])
                };
                tiler.across(&closed, &[], &mut store).map(drop)
            })?;
        }
        self.epochs[access.param.index()] += 1;
        if matches!(atomic.order, MemoryOrder::Acquire | MemoryOrder::AcqRel) {
            self.b.effect(Kind::Fence(false), &[]);
            self.b.effect(Kind::Barrier { global: true }, &[]);
        }
        if atomic.order != MemoryOrder::Relaxed {
            // What was read before must not be read again after.
            let outputs = self.epochs.iter_mut().zip(&self.kernel.signature.params).filter(|(_, param)| param.output);
            outputs.for_each(|(epoch, _)| *epoch += 1);
        }
        Ok(old)
    }

    /// The result of the `Atomic` of `values`. It passes through shared memory, to reach all threads that hold an element.
    pub(super) fn fetch(&mut self, kind: Kind, mut operands: Vec<Value>, values: [Value; 2], dims: &[Dim]) -> Value {
        let (shape, dtype) = (self.shape(dims), self.b.program.dtype(values[1]));
        let mut held = shape.clone();
        if shape.is_empty() {
            // Only a tile can be in shared memory, so a scalar is the first element of one.
            let (pair, one) = (self.b.program.add_dim("pair", 2), Linear::constant(1));
            operands.push(self.b.below(vec![(pair, 1)], &one));
            held.push(pair);
        }
        operands.extend(values.map(|value| self.b.broadcast(value, &held)));
        let old = self.b.make(kind, &operands, held.clone(), dtype);
        let place = if shape.is_empty() { self.b.int(0) } else { self.b.iota(held[0]) };
        self.b.make(Kind::Gather(vec![held[0]]), &[old, place], shape, dtype)
    }

    /// Whether this workgroup is the first along every dim of the grid but `dims`, or has a tile of one in `each`.
    fn is_elected(&mut self, dims: &[Dim], each: &[Dim]) -> Value {
        let (mut elected, explicit) = (self.b.truth(true), &self.kernel.grid);
        for dim in self.request.tiling.grid.iter().filter(|dim| !dims.contains(dim) && !explicit.contains(dim)) {
            let (zero, start) = (self.b.int(0), self.start(*dim));
            let mut chosen = self.b.eq(start, zero);
            if each.contains(dim) {
                let has_tile = self.b.lt(start, self.windows[dim.index()].len);
                chosen = self.b.map(MapOp::Or, &[chosen, has_tile]);
            }
            elected = self.b.and(elected, chosen);
        }
        elected
    }

    /// The tiled form of `access`, which is masked where the scalar `wanted` is false.
    fn access(&mut self, access: &ir::Access, dims: &[Dim], wanted: Option<Value>) -> Result<(Access, Vec<Value>)> {
        let (indices, mask) = self.indices_and_mask(access, wanted)?;
        Ok(self.locate_as_asked(access, &indices, dims, mask))
    }

    /// [`Tiler::locate`], with the run that the author of `access` asked for.
    fn locate_as_asked(
        &mut self,
        access: &ir::Access,
        indices: &[Value],
        dims: &[Dim],
        mask: Option<Value>,
    ) -> (Access, Vec<Value>) {
        let (tiled, operands) = self.locate(access.param, indices, dims, mask);
        (Access { per_thread: access.elements_per_thread, ..tiled }, operands)
    }

    /// The indices and the mask of such an access.
    fn indices_and_mask(&mut self, access: &ir::Access, wanted: Option<Value>) -> Result<(Vec<Value>, Option<Value>)> {
        let indices = access.indices.iter().map(|index| self.get(*index)).collect::<Result<Vec<_>>>()?;
        let mask = access.mask.map(|mask| self.get(mask)).transpose()?;
        let wanted = wanted.filter(|wanted| self.b.constant(*wanted).is_none());
        let mask = mask.into_iter().chain(wanted).reduce(|mask, wanted| self.b.and(mask, wanted));
        if let Some(count) = access.elements_per_thread.filter(|count| !count.is_power_of_two()) {
            return Err(Error::new(format!("a thread cannot move {count} elements at once")).help("use a power of two"));
        }
        Ok((indices, mask))
    }

    /// The access to `param` at `indices`, for the real elements along `dims`, with its operands.
    fn locate(
        &mut self,
        param: ir::Param,
        indices: &[Value],
        dims: &[Dim],
        mask: Option<Value>,
    ) -> (Access, Vec<Value>) {
        let (facts, zero) = (self.request.facts.params[param.index()], self.b.int(0));
        let tensor_dims = self.kernel.param(param).axes.as_deref().unwrap_or_default();
        let (mut axes, mut operands, mut guards, mut ends_with_tensor) = (vec![], vec![], vec![], vec![]);
        let mut run =
            if facts.aligned { VECTOR_BYTES / self.b.program.tensors[param.index()].dtype.bytes() } else { 1 };
        let mut unit_guards = Vec::new();
        for (axis, (&index, &tensor_dim)) in indices.iter().zip(tensor_dims).enumerate() {
            let (size, (dim, rest)) = (self.host_len(tensor_dim), self.split_index(index));
            let own = dims.iter().copied().find(|dim| self.index(*dim) == index && self.host_len(*dim) == size);
            let checks = if own.is_some() { vec![] } else { vec![self.b.le(zero, index), self.b.lt(index, size)] };
            ends_with_tensor.extend(own.filter(|dim| self.windows[dim.index()].len == size));
            if facts.unit_axis == Some(axis as u32) {
                run = run.min(self.b.known(rest).multiple());
                if !checks.is_empty() {
                    run = run.min(self.b.known(size).multiple());
                    unit_guards.clone_from(&checks);
                }
            }
            axes.push(dim);
            operands.push(rest);
            guards.extend(checks);
        }
        let mut ends_early = Vec::new();
        for &dim in dims {
            let real = self.real(dim);
            ends_early.extend(
                (self.b.constant(real).is_none_or(|c| c.bits == 0) && !ends_with_tensor.contains(&dim)).then_some(dim),
            );
            guards.push(real);
        }
        let masks = mask.map_or(vec![], |mask| self.b.conjuncts(mask));
        let unmasked = masks.iter().all(|mask| guards.contains(mask));
        guards.extend(masks);
        guards.retain(|guard| self.b.constant(*guard).is_none_or(|literal| literal.bits == 0));
        guards.sort();
        guards.dedup();

        let once = |dim: &Dim| axes.iter().filter(|axis| **axis == Some(*dim)).count() == 1;
        let corner = self.b.program.union(&operands);
        let contiguous =
            facts.unit_axis.and_then(|axis| axes[axis as usize]).filter(|dim| once(dim) && !corner.contains(dim));
        run = contiguous.map_or(1, |dim| {
            let guards = guards.iter().filter(|guard| !unit_guards.contains(guard));
            guards.fold(run.min(1 << self.extent(dim).trailing_zeros()), |run, guard| {
                run.min(self.constancy(*guard, dim))
            })
        });
        let boxed = (unmasked && corner.is_empty() && self.shape(dims).iter().all(once)).then_some(ends_early);
        operands.extend(guards);
        (Access { tensor: TensorId(param.index()), axes, run, contiguous, boxed, per_thread: None }, operands)
    }

    /// `index` as the index along a dim plus the rest.
    fn split_index(&mut self, index: Value) -> (Option<Dim>, Value) {
        let mut form = self.b.linear(index);
        let unit_terms = form.terms.iter().filter(|(_, coefficient)| **coefficient == 1);
        let iotas = unit_terms.filter_map(|(term, _)| Some((self.b.iota_dim(*term)?, *term)));
        let Some((dim, iota)) = iotas.max_by_key(|(dim, _)| self.extent(*dim)) else { return (None, index) };
        form.terms.remove(&iota);
        (Some(dim), self.b.sum(&form, DType::I32))
    }

    /// The longest aligned runs along `dim` over which `guard` does not change.
    fn constancy(&mut self, guard: Value, dim: Dim) -> u32 {
        if !self.b.program.shape(guard).contains(&dim) {
            return u32::MAX;
        }
        let Some((Kind::Below(coefficients), &[limit])) = self.b.definition(guard) else { return 1 };
        let others = coefficients.iter().filter(|(other, _)| *other != dim).map(|(_, c)| c.trailing_zeros()).min();
        // `i < limit` changes at `limit`, and `−i < limit` at `1 − limit`.
        let edge = match coefficients.iter().find(|(other, _)| *other == dim) {
            Some((_, 1)) => self.b.linear(limit),
            Some((_, -1)) => Linear::constant(1).plus(&self.b.linear(limit), -1),
            _ => return 1,
        };
        let edge = self.b.sum(&edge, DType::I32);
        self.b.known(edge).multiple().min(1 << others.unwrap_or(30).min(30))
    }
}

fn check_atomic(tensor: &ir::ParamInfo, mode: WriteMode) -> Result<()> {
    let is_half = matches!(tensor.dtype, DType::F16 | DType::BF16);
    if mode == WriteMode::Store || matches!(tensor.dtype.bytes(), 4 | 8) || is_half && mode == WriteMode::Add {
        return Ok(());
    }
    Err(Error::new(format!("`{}` has {} elements, which have no `{}`", tensor.name, tensor.dtype, mode.name()))
        .help("use a type of 32 or 64 bits. `atomic_add` also takes f16 and bf16"))
}

fn releases(kernel: &ir::Kernel) -> bool {
    let releases = |kind: &OpKind| matches!(kind, OpKind::Write { atomic, .. } if matches!(atomic.order, MemoryOrder::Release | MemoryOrder::AcqRel));
    kernel.body.ops.iter().any(|op| op.contains(releases))
}
