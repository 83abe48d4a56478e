//! Spreads a loop over workgroups. One dispatch runs the parts and stores what they carry; a second merges that and
//! runs the rest of the kernel.
//!
//! This takes the loops that [`wave_core::sweeps`] does not, such as those with a merge step. Both dispatches then have the
//! same tiles.

use super::Tiler;
use super::deferred::written_in;
use super::grid::product;
use crate::Request;
use crate::program::Value;
use std::collections::HashMap;
use wave_core::ir::{self, Expr, OpKind, Range, WriteMode};
use wave_core::tiling::{MOST_PARTS, Role, find_dim, merged_at_once};
use wave_core::{DType, Error, Location, Result};

/// What one dispatch does.
#[derive(Clone, Copy)]
pub(super) enum Phase<'a> {
    Everything,
    Parts(Split<'a>),
    Merge(Split<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Split<'a> {
    /// The loop's place in the kernel's body.
    at: usize,
    l: &'a ir::Loop,
    parts: u32,
}

impl<'a> Phase<'a> {
    /// The dispatches that run the kernel's body up to its first barrier.
    pub fn all(request: &Request<'a>) -> Result<Vec<Self>> {
        let splits: Vec<_> = request.settings.split.iter().filter(|(_, parts)| *parts != 1).collect();
        match (splits.first(), request.tiling.split) {
            (Some((name, parts)), _) => Self::split(request, name, *parts, splits.len() == 1),
            (None, advice) => {
                let advised = advice
                    .and_then(|(dim, parts)| Self::split(request, request.kernel.dim_name(dim), parts, true).ok());
                Ok(advised.unwrap_or(vec![Self::Everything]))
            }
        }
    }

    fn split(request: &Request<'a>, name: &str, parts: u32, alone: bool) -> Result<Vec<Self>> {
        let kernel = request.kernel;
        let refuse = |why: &str| Error::new(format!("`split({name} = {parts})` cannot be met: {why}"));
        if !alone || !(1..=MOST_PARTS).contains(&parts) {
            return Err(refuse(&format!("one loop can be split, into at most {MOST_PARTS} parts"))
                .at(kernel.location)
                .help("name one dim, and fewer parts"));
        }
        let dim = find_dim(kernel, name, "split")?;
        let mut loops = kernel.body.ops.iter().enumerate().filter_map(|(at, op)| match &op.kind {
            OpKind::Loop(l) if matches!(l.range, Range::Tiles { dim: stepped, .. } if stepped == dim) => {
                Some((at, op, &**l))
            }
            _ => None,
        });
        let Some((at, op, l)) = loops.next() else {
            return Err(refuse(&format!("no loop over `{name}` stands outside every other loop and `if`"))
                .at(kernel.location)
                .help(format!("write the work as `for _ in reduction({name})`")));
        };
        if let Some(writer) = kernel.body.ops[..at].iter().find(|op| !written_in(op).is_empty()) {
            return Err(refuse("a write comes before the loop").at(writer.location).help("move it after the loop"));
        }

        if let Some(location) = depends_on_order(kernel, &kernel.body.ops[..at], l, dim) {
            return Err(refuse("its steps may touch the same elements of an output")
                .at(location)
                .help("carry them, or use an atomic and read the output only after the loop"));
        }
        let carried = l.inits.iter().flat_map(|init| &kernel.ty(*init).dims);
        if let Some(tiled) = carried.into_iter().find(|dim| request.tiling.of(**dim).role == Role::Loop) {
            let tiled = kernel.dim_name(*tiled);
            return Err(refuse(&format!("the loop carries all of `{tiled}`, which is cut into tiles"))
                .at(op.location)
                .help(format!("give `{tiled}` a fixed size that fits one tile, or spread it over workgroups")));
        }
        if l.merge.is_none() && !l.only_accumulates() {
            return Err(refuse("the loop does more than add to what it carries")
                .at(op.location)
                .help("give it a merge step"));
        }
        let split = Split { at, l, parts };
        let writes_later = kernel.body.ops[at + 1..].iter().any(|op| !written_in(op).is_empty());
        Ok([Self::Parts(split)].into_iter().chain(writes_later.then_some(Self::Merge(split))).collect())
    }

    /// How many workgroups of this dispatch share a tile, if several do.
    pub fn parts(self) -> Option<u32> {
        if let Self::Parts(split) = self { Some(split.parts) } else { None }
    }

    pub fn is_split(self) -> bool {
        !matches!(self, Self::Everything)
    }
}

/// A write of the loop over `dim` whose effect could depend on the order of the steps, or reach what stands `before`
/// the loop, which every part and the merge run again.
fn depends_on_order(kernel: &ir::Kernel, before: &[ir::Op], l: &ir::Loop, dim: ir::Dim) -> Option<Location> {
    let (mut indices, mut accesses) = (HashMap::new(), Vec::new());
    for (op, inside) in before.iter().map(|op| (op, false)).chain(l.body.ops.iter().map(|op| (op, true))) {
        op.walk(&mut |op| match &op.kind {
            OpKind::Index(dim) => drop(indices.insert(op.results[0], *dim)),
            OpKind::Read { access, .. } => accesses.push((op, access, None, inside)),
            OpKind::Write { access, mode, .. } => {
                let commutes = mode.function().is_some() && !op.fetches();
                accesses.push((op, access, Some(if commutes { *mode } else { WriteMode::Store }), inside))
            }
            _ => {}
        });
    }
    let own_axis = |access: &ir::Access| access.indices.iter().position(|index| indices.get(index) == Some(&dim));
    let clash = accesses.iter().find(|(write, access, mode, _)| {
        let mut same_tensor = accesses.iter().filter(|other| other.1.param == access.param);
        let varies = access.indices.iter().any(|index| kernel.ty(*index).dims.contains(&dim));
        let apart = |(op, other, other_mode, inside): &(&ir::Op, &ir::Access, Option<WriteMode>, bool)| {
            let commute =
                mode == other_mode && (*mode != Some(WriteMode::Store) || varies && std::ptr::eq(*op, *write));
            *inside && (commute || own_axis(access).is_some() && own_axis(access) == own_axis(other))
        };
        mode.is_some() && !same_tensor.all(apart)
    });
    clash.map(|clash| clash.0.location)
}

impl<'a> Tiler<'a, '_> {
    /// This dispatch's share of the kernel's body, for the tile at `position` among `tiles`.
    pub(super) fn body(&mut self, position: Value, tiles: &Expr, part: Option<Value>) -> Result<()> {
        self.position = Some(match (part, self.phase.parts()) {
            (Some(part), Some(parts)) if !self.kept.is_empty() => {
                let count = self.b.int(parts);
                let first = self.b.mul(position, count);
                (self.b.add(first, part), product([tiles.clone(), Expr::int(parts.into())]))
            }
            _ => (position, tiles.clone()),
        });
        let (Phase::Parts(split) | Phase::Merge(split)) = self.phase else {
            return self.statements(0..self.passage.own.end);
        };
        self.statements(0..split.at)?;
        let (op, l) = (&self.kernel.body.ops[split.at], split.l);
        self.b.location = op.location;
        let inits = l.inits.iter().map(|init| self.get_whole(*init).map_err(|error| error.at(op.location)));
        let inits = inits.collect::<Result<Vec<_>>>()?;
        let (slots, is_written) = (Expr::int(split.parts.into()), part.is_some());
        let declare = |(i, init): (usize, &Value)| {
            let ty = self.b.program.ty(*init).clone();
            self.temporary(self.kept.len() + i, format!("part{i}"), (&ty.dims, ty.dtype), [tiles, &slots], is_written)
                .without_padded_rows()
        };
        let stores: Vec<_> = inits.iter().enumerate().map(declare).collect();
        if let Some(part) = part {
            let zeros = inits.iter().map(|init| {
                let (ty, zero) = (self.b.program.ty(*init).clone(), self.b.zero(self.b.program.dtype(*init)));
                self.b.broadcast(zero, &ty.dims)
            });
            let inits = if l.merge.is_some() { inits.clone() } else { zeros.collect() };
            let all = self.steps(&l.range)?;
            let steps = self.share(all, part, split.parts);
            for (store, result) in stores.into_iter().zip(self.run_steps(l, steps, &inits)?) {
                self.store_tile(&store, [position, part], result);
            }
            return Ok(());
        }
        let load = |tiler: &mut Self, part| -> Vec<Value> {
            stores.iter().map(|store| tiler.load_tile(store, [position, part])).collect()
        };
        // All the loads of a batch of parts start before the first merge, so that their latencies overlap.
        let merge_batch = |tiler: &mut Self, first: Value, count: u32, so_far: Option<&[Value]>| {
            let mut parts: Vec<_> = so_far.map(<[_]>::to_vec).into_iter().collect();
            for i in 0..count {
                let i = tiler.b.int(i);
                let part = tiler.b.add(first, i);
                parts.push(load(tiler, part));
            }
            let start = parts.remove(0);
            parts.into_iter().try_fold(start, |so_far, next| match &l.merge {
                Some(merge) => tiler.block(merge, &[so_far, next].concat()),
                None => Ok(so_far.iter().zip(next).map(|(sum, term)| tiler.b.add(*sum, term)).collect()),
            })
        };
        let batch = merged_at_once(inits.iter().map(|init| self.b.program.elements(self.b.program.shape(*init))).sum());
        let (zero, leading) = (self.b.int(0), (split.parts - 1) % batch + 1);
        let start = merge_batch(self, zero, leading, l.merge.is_none().then_some(&inits))?;
        let batches = [zero, self.b.int((split.parts - leading) / batch)];
        let step = |tiler: &mut Self, number, so_far: &[Value]| {
            let (leading, size) = (tiler.b.int(leading), tiler.b.int(batch));
            let before = tiler.b.mul(number, size);
            let first = tiler.b.add(before, leading);
            merge_batch(tiler, first, batch, Some(so_far))
        };
        let merged = if leading == split.parts { start } else { self.counted(batches, &start, step)? };
        self.values.extend(op.results.iter().copied().zip(merged));
        self.store_kept(op)?;
        self.statements(split.at + 1..self.passage.own.end)
    }

    /// The steps from `start` to `end` that `part` takes.
    pub(super) fn share(&mut self, [start, end]: [Value; 2], part: Value, parts: u32) -> [Value; 2] {
        let (one, parts, count) = (self.b.int(1), self.b.int_of(DType::I64, parts.into()), self.b.sub(end, start));
        let (next, count) = (self.b.add(part, one), self.b.cast(count, DType::I64));
        [part, next].map(|edge| {
            let edge = self.b.cast(edge, DType::I64);
            let share = self.b.mul(count, edge);
            let share = self.b.div(share, parts);
            let share = self.b.cast(share, DType::I32);
            let step = self.b.add(start, share);
            let step = self.b.max(step, start);
            self.b.min(step, end)
        })
    }
}
