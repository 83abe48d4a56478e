//! Emits loads and stores on tensors, and asynchronous copies from them.

use super::Emitter;
use super::code::{V, id};
use super::vendor::Address;
use super::words::memory_type;
use crate::program::{Access, Dim, Layout, Located, Op, Point, VECTOR_BYTES, Value};
use wave_core::DType;

/// Neighbours that one thread moves at once.
pub(super) struct Run<'c> {
    pub points: Vec<Point>,
    pub address: Address<'c>,
}

impl<'c> Emitter<'c, '_> {
    /// This thread's runs of at most `longest` elements of a tile with `dims`. `operands` are the indices and guards.
    fn runs(
        &mut self,
        access: &Access,
        operands: &[Value],
        layout: &Layout,
        dims: &[Dim],
        longest: u32,
    ) -> Vec<Run<'c>> {
        let tensor = &self.program.tensors[access.tensor];
        let (bytes, narrow) = (tensor.dtype.bytes(), tensor.facts.small);
        let (along, length) = (access.contiguous, access.run_in(layout, self.program).min(longest));
        let mut starts = layout.registers(&self.program.extents(dims)).points();
        starts.retain(|point| along.is_none_or(|dim| point.get(dim).is_multiple_of(length)));

        let offset_type = if narrow { DType::I32 } else { DType::I64 };
        let (mut base, zero) = (self.arg(tensor.pointer.clone()), self.code.int_of(offset_type, 0));
        let blank = Address { base, thread: zero, constant: 0, step: zero, mask: self.code.truth() };
        let mut addresses = vec![blank; starts.len()];
        for ((dim, &index), stride) in access.axes.iter().zip(operands).zip(&tensor.strides) {
            let stride = self.host(stride, offset_type);
            let stride = self.code.times(stride, bytes);
            let corner = dim.map_or(self.code.int(0), |dim| self.corner(layout, dim));
            // A start that may be negative cannot go in the base, as the offsets from it must not be.
            let in_base = self.program.shape(index).is_empty() && self.program.values[index.index()].known.min >= 0;
            if in_base {
                let start = self.scalar(index);
                let (start, stride) = (self.code.widen(start), if narrow { self.code.widen(stride) } else { stride });
                let distance = if self.code.integer(start) == Some(0) { start } else { self.code.mul(start, stride) };
                base = self.code.offset(base, distance);
            }
            for ((address, point), start) in addresses.iter_mut().zip(&starts).zip(self.scalars_at(index, &starts)) {
                let (code, own) = (&mut self.code, dim.map_or(0, |dim| point.get(dim)));
                let mut index = corner;
                if !in_base {
                    index = code.add(start, index);
                    index = code.plus(index, own);
                } else if let Some(stride) = code.integer(stride).filter(|stride| *stride <= 8) {
                    address.constant += own * stride as u32;
                } else {
                    let distance = code.times(stride, own);
                    address.step = code.add(address.step, distance);
                }
                if code.integer(index) != Some(0) {
                    let index = if narrow { index } else { code.widen(index) };
                    let distance = code.mul(index, stride);
                    address.thread = code.add(address.thread, distance);
                }
            }
        }
        for guard in &operands[access.axes.len()..] {
            for (address, guard) in addresses.iter_mut().zip(self.scalars_at(*guard, &starts)) {
                address.mask = self.code.and(address.mask, guard);
            }
        }
        let run = |(start, address): (&Point, Address<'c>)| Run {
            points: (0..length).map(|i| start.plus(along.map(|dim| (dim, i)))).collect(),
            address: Address { base, ..address },
        };
        starts.iter().zip(addresses).map(run).collect()
    }

    pub(super) fn pointer(&mut self, address: Address<'c>) -> V<'c> {
        // The thread's own part goes in once. Added to each step first, it would keep two registers for every run.
        let constant = self.code.int(address.constant);
        [address.thread, address.step, constant]
            .into_iter()
            .fold(address.base, |pointer, bytes| self.code.offset(pointer, bytes))
    }

    /// The runs under each distinct mask.
    pub(super) fn by_mask<'r>(runs: &'r [Run<'c>]) -> Vec<(V<'c>, Vec<&'r Run<'c>>)> {
        let mut groups: Vec<(V, Vec<_>)> = Vec::new();
        for run in runs {
            match groups.iter_mut().find(|(mask, _)| id(*mask) == id(run.address.mask)) {
                Some((_, group)) => group.push(run),
                None => groups.push((run.address.mask, vec![run])),
            }
        }
        groups
    }

    pub(super) fn load(&mut self, op: &Op, access: &Access) {
        let (result, tensor) = (op.result(), &self.program.tensors[access.tensor]);
        let runs = self.runs(access, &op.operands, &self.layout(result), self.program.shape(result), u32::MAX);
        let (registers, length) = (self.registers(result), runs[0].points.len());
        let (ty, alignment) =
            (memory_type(tensor.dtype, length), format!("{} : i64", length as u32 * tensor.dtype.bytes()));
        let mut attributes = vec![("alignment", alignment.as_str())];
        // A load that is said to be invariant might be moved above the wait for the dispatch that writes the tensor.
        let is_invariant = !tensor.written && !self.program.target.early_starts;
        attributes.extend(is_invariant.then_some(("invariant", "unit")));
        let mut tile = vec![None; registers.count()];
        for (mask, group) in Self::by_mask(&runs) {
            // A scalar is better left to the scalar unit.
            let buffered = tensor.facts.small && !self.program.shape(result).is_empty();
            let loaded =
                group.iter().map(|run| buffered.then(|| self.vendor.masked_load(&mut self.code, run.address, &ty))?);
            let loaded = loaded.collect::<Option<Vec<_>>>().unwrap_or_else(|| {
                let zero = self.code.pure("llvm.mlir.zero", &[], &ty, &[]);
                self.when(mask, &vec![zero; group.len()], |e| {
                    let pointers: Vec<_> = group.iter().map(|run| e.pointer(run.address)).collect();
                    let load =
                        |pointer| match tensor.evicts_first && length as u32 * tensor.dtype.bytes() == VECTOR_BYTES {
                            true => e.load_to_evict_first(pointer),
                            false => e.code.op("llvm.load", &[pointer], &ty, &attributes),
                        };
                    pointers.into_iter().map(load).collect()
                })
            });
            for (run, value) in group.iter().zip(loaded) {
                let items = self.code.unpack_from_memory(value, tensor.dtype, length);
                run.points.iter().zip(items).for_each(|(point, item)| tile[registers.find(point)] = Some(item));
            }
        }
        self.tiles.insert(result, tile.into_iter().flatten().collect());
    }

    /// A whole vector, by PTX's streaming load.
    fn load_to_evict_first(&mut self, pointer: V<'c>) -> V<'c> {
        let words = self.code.asm("ld.global.cs.v4.b32 {$0, $1, $2, $3}, [$4];", "=r,=r,=r,=r,l", &[pointer], 4, "i32");
        self.code.join(&words, "i32")
    }

    /// This thread's runs of `tile` that it is the first to hold.
    pub(super) fn own_runs(&mut self, op: &Op, tile: Value, longest: u32) -> Vec<Run<'c>> {
        let (Located { access, indices, guards }, layout) = (op.as_access().expect("it writes"), self.layout(tile));
        let mut runs = self.runs(access, &[indices, guards].concat(), &layout, self.program.shape(tile), longest);
        let elected = self.elected(&layout);
        runs.iter_mut().for_each(|run| run.address.mask = self.code.and(run.address.mask, elected));
        runs
    }

    pub(super) fn store(&mut self, op: &Op, access: &Access) {
        let (tile, tensor) = (op.operands[op.operands.len() - 1], &self.program.tensors[access.tensor]);
        let runs = self.own_runs(op, tile, u32::MAX);
        let alignment = format!("{} : i64", runs[0].points.len() as u32 * tensor.dtype.bytes());
        for (mask, group) in Self::by_mask(&runs) {
            let mut left = Vec::new();
            for run in group {
                let value = self.code.pack_for_memory(&self.elements_at(tile, &run.points), tensor.dtype);
                let buffered = tensor.facts.small && self.vendor.masked_store(&mut self.code, run.address, value);
                left.extend((!buffered).then_some((run.address, value)));
            }
            if left.is_empty() {
                continue;
            }
            self.only_when(mask, |e| {
                for (address, value) in left {
                    let pointer = e.pointer(address);
                    e.code.effect("llvm.store", &[value, pointer], &[("alignment", &alignment)]);
                }
            });
        }
    }

    pub(super) fn copy_async(&mut self, op: &Op, access: &Access, layout: &Layout) {
        let (&slot, operands) = op.operands.split_last().expect("a copy has a slot");
        let tile = self.shared_tile(slot);
        let longest = if access.contiguous == tile.layout.minor() { tile.layout.run() } else { 1 };
        let (runs, elected) =
            (self.runs(access, operands, layout, self.program.shape(slot), longest), self.elected(layout));
        let bytes = runs[0].points.len() as u32 * tile.layout.element_bytes;
        if self.loads_directly {
            return runs.iter().for_each(|run| self.load_directly((&tile, layout), &run.points[0], run.address, bytes));
        }
        let (size, cache) =
            (format!("{bytes} : i32"), format!("#nvvm<load_cache_modifier {}>", if bytes == 16 { "cg" } else { "ca" }));
        self.only_when(elected, |e| {
            for run in runs {
                let mut operands = vec![e.shared_pointer(&tile, layout, &run.points[0]), e.pointer(run.address)];
                if e.code.integer(run.address.mask) != Some(1) {
                    // With a source size of zero nothing is read, and the destination is filled with zeros.
                    let (all, none) = (e.code.int(bytes), e.code.int(0));
                    operands.push(e.code.select(run.address.mask, all, none));
                }
                e.code.effect("nvvm.cp.async.shared.global", &operands, &[("size", &size), ("modifier", &cache)]);
            }
        });
    }
}
