//! Lets a running maximum lag behind the true one, where no result depends on it.
//!
//! ```text
//! top = Max old, greatest          top = Select old + 6 < greatest, greatest, old
//! ```
//!
//! After its first step the maximum of a softmax then hardly ever moves, so `emit/rescale.rs` skips nearly every rescaling.

use super::Tiler;
use crate::Request;
use crate::program::{Kind, Value};
use std::collections::HashMap;
use wave_core::ir::{self, MapOp};
use wave_core::shifts::{self, Shift};
use wave_core::{DType, Literal, Result};

/// Weights grow by at most 2 to this power. With the 2⁴ of `extremes.rs`, they stay well inside `f16`.
const MOST_GROWTH: f64 = 6.0;

/// The maxima that gain from lagging, by their new values.
pub(super) fn maxima(request: &Request) -> HashMap<ir::Value, Shift> {
    if !request.target.description().has_warpgroups() {
        return HashMap::new();
    }
    let gains = |shift: &Shift| shift.rescales_a_product && request.kernel.ty(shift.new).dtype == DType::F32;
    shifts::find(request.kernel).into_iter().filter(gains).map(|shift| (shift.new, shift)).collect()
}

impl Tiler<'_, '_> {
    pub(super) fn lagging_maximum(&mut self, shift: &Shift) -> Result<Value> {
        let (old, greatest) = (self.get(shift.old)?, self.get(shift.of_step)?);
        let is_least = |literal: Literal| literal.to_f64() == f64::NEG_INFINITY;
        // The comparison ignores a NaN anyway, so the reduction need not start from −∞.
        let greatest = match self.b.definition(greatest) {
            Some((Kind::Map(MapOp::Max), &[start, found])) if self.b.constant(start).is_some_and(is_least) => found,
            _ => greatest,
        };
        let slack = self.b.float(DType::F32, MOST_GROWTH / shift.growth);
        let limit = self.b.add(old, slack);
        let is_above = self.b.lt(limit, greatest);
        Ok(self.b.select(is_above, greatest, old))
    }
}
