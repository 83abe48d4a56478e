//! Loads each element once where several neighbours read it, as they do packed weights and the scales of groups.
//!
//! ```text
//! w = Load b[N, (start + K) / 2]      bytes = Load b[N, start / 2 + K']      a box of half the length, fit for TMA
//!                                     w = Repeat x2 bytes
//! ```

use super::Tiler;
use crate::program::{Dim, Kind, Known, Repetition, Value};
use wave_core::DType;
use wave_core::ir::MapOp;

impl Tiler<'_, '_> {
    /// Rewrites one of `indices` along a shorter dim, if it divides the index along a dim that nothing else depends on.
    pub(super) fn shorten(&mut self, indices: &mut [Value], mask: Option<Value>) -> Option<Repetition> {
        (0..indices.len()).rev().find_map(|axis| {
            let mut form = self.b.linear(indices[axis]);
            let mut tiles = form.terms.iter().filter(|(term, _)| !self.b.program.shape(**term).is_empty());
            let (Some((&quotient, 1)), None) = (tiles.next(), tiles.next()) else { return None };
            let (long, start, count) = self.as_quotient(quotient)?;
            let others = indices.iter().enumerate().filter(|(other, _)| *other != axis).map(|(_, index)| *index);
            if others.chain(mask).any(|other| self.b.program.shape(other).contains(&long)) {
                return None;
            }
            form.terms.remove(&quotient);
            let (short, divisor) = (self.b.program.shorter_dim(long, count), self.b.int(count as i32));
            let (rest, first, iota) = (self.b.sum(&form, DType::I32), self.b.div(start, divisor), self.b.iota(short));
            let zeros = self.b.known(start).zeros.saturating_sub(count.ilog2());
            let first = self.b.assume(first, Known { zeros, ..self.b.known(first) });
            let first = self.b.add(first, rest);
            indices[axis] = self.b.add(iota, first);
            Some(Repetition { short, long, count })
        })
    }

    /// If a `Gather` along `dims` with these operands only gives one dim another's name, that as a repetition. No element then
    /// leaves its register.
    pub(super) fn renaming(&self, dims: &[Dim], operands: &[Value]) -> Option<Repetition> {
        let (&[short], &[source, index]) = (dims, operands) else { return None };
        let (long, shape) = (self.b.iota_dim(index)?, self.b.program.shape(source));
        let suits = self.extent(long) == self.extent(short) && shape.contains(&short) && !shape.contains(&long);
        suits.then_some(Repetition { short, long, count: 1 })
    }

    pub(super) fn repeat(&mut self, short: Value, repetition: Repetition) -> Value {
        let mut dims: Vec<_> = self.b.program.shape(short).iter().map(|dim| repetition.lengthened(*dim)).collect();
        dims.sort();
        self.b.make(Kind::Repeat(repetition), &[short], dims, self.b.program.dtype(short))
    }

    /// The dim, the tile's start and the divisor, if `value` is the index along a tile that holds several whole groups,
    /// divided by their size.
    fn as_quotient(&mut self, value: Value) -> Option<(Dim, Value, u32)> {
        let (&Kind::Map(op), &[index, by]) = self.b.definition(value)? else { return None };
        let by = u32::try_from(self.b.constant(by)?.to_i64()).ok()?;
        let count = match op {
            MapOp::Div => by,
            MapOp::Shr => 1u32.checked_shl(by)?,
            _ => return None,
        };
        let (iota, start) = match self.b.definition(index)? {
            (Kind::Map(MapOp::Add), &[iota, start]) => (iota, start),
            _ => (index, self.b.int(0)),
        };
        let (dim, known) = (self.b.iota_dim(iota)?, self.b.known(start));
        let holds_groups = self.extent(dim).is_power_of_two() && count.is_power_of_two() && count < self.extent(dim);
        let is_aligned = self.b.program.shape(start).is_empty() && known.multiple().is_multiple_of(count.max(1));
        (holds_groups && is_aligned && self.b.known(index).min >= 0).then_some((dim, start, count))
    }
}
