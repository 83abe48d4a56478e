//! Skips the rescaling of a `wgmma`'s sums in the steps where every factor of a wave is 1.
//!
//! ```text
//! acc = Mul acc, rescale          if any lane has rescale ≠ 1:
//! acc = Product p, v, acc           acc = Mul acc, rescale
//! ```
//!
//! That is worth a test where the factor comes from the rise of a running maximum, which soon stops rising. The branch
//! also keeps ptxas from putting the multiplications between the instructions of the product before them.

use super::Emitter;
use crate::program::{Kind, Op, Program, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use wave_core::DType;
use wave_core::ir::MapOp;

/// The most operations between a maximum's rise and the factor. A natural exponential takes eight.
const SEARCH_DEPTH: u32 = 10;

/// The results of the multiplications that are worth skipping.
pub(super) fn rescaled_sums(program: &Program) -> FxHashSet<Value> {
    let (definitions, mut yields, mut sums) = (program.body.definitions(), FxHashMap::default(), Vec::new());
    program.body.walk(&mut |op| {
        if let Some(loop_) = op.as_loop() {
            yields.extend(loop_.carried().iter().copied().zip(loop_.yields().iter().copied()));
        }
        sums.extend(op.is_asynchronous_product().then(|| op.operands[2]));
    });
    let definition = |value: Value| definitions.get(yields.get(&value).unwrap_or(&value)).copied();
    let is_rescaled = |sum: &Value| match definitions.get(sum).map(|op| (&op.kind, &op.operands[..])) {
        Some((Kind::Map(MapOp::Mul), &[acc, factor])) if program.dtype(acc) == DType::F32 => {
            program.shape(factor).len() < program.shape(acc).len() && is_from_rise(&definition, factor, SEARCH_DEPTH)
        }
        _ => false,
    };
    sums.into_iter().filter(is_rescaled).collect()
}

/// Whether `value` is computed from the difference between something and a choice of it or another.
fn is_from_rise<'p>(definition: &impl Fn(Value) -> Option<&'p Op>, value: Value, depth: u32) -> bool {
    let Some(op) = definition(value).filter(|op| depth > 0 && matches!(op.kind, Kind::Map(_) | Kind::Broadcast)) else {
        return false;
    };
    let is_choice = |new: &Op| matches!(new.kind, Kind::Map(MapOp::Max | MapOp::Select));
    op.kind == Kind::Map(MapOp::Sub) && definition(op.operands[1]).is_some_and(is_choice)
        || op.operands.iter().any(|operand| is_from_rise(definition, *operand, depth - 1))
}

impl Emitter<'_, '_> {
    pub(super) fn rescale(&mut self, op: &Op) {
        let points = self.registers(op.result()).points();
        let [sums, factors] = [0, 1].map(|i| self.scalars_at(op.operands[i], &points));
        let (one, mut differs) = (self.code.float(1.0), self.code.int_of(DType::Bool, 0));
        for factor in self.code.scalars(&self.tiles[&op.operands[1]], DType::F32) {
            let own = self.apply(MapOp::Ne, &[factor, one], DType::F32, DType::Bool);
            differs = self.code.same("arith.ori", &[differs, own]);
        }
        let every_lane = self.code.int(-1);
        let any =
            self.code.intrinsic("llvm.nvvm.vote.any.sync", &[every_lane, differs], "i1").expect("it has a result");
        let rescaled = self.when(any, &sums, |e| {
            sums.iter().zip(factors).map(|(sum, factor)| e.code.same("arith.mulf", &[*sum, factor])).collect()
        });
        self.define(op.result(), rescaled);
    }
}
