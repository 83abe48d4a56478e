//! Orders the work after a loop of MFMAs so that each store's elements are finished before the next store's begin.
//!
//! The emitter writes one operation for all of a tile, and then the next. With the sums in half the registers, a long
//! chain such as GELU's then keeps several tiles alive, and LLVM's scheduler does not find its way out of that.

use super::order::Unit;
use super::{Instruction, append};
use crate::emit::Emitter;
use melior::ir::BlockLike;
use melior::ir::operation::{OperationLike, OperationResult};
use rustc_hash::FxHashMap;

impl<'c> Emitter<'c, '_> {
    /// Reorders what follows the last loop of the open block.
    pub(in crate::emit) fn order_epilogue(&mut self) {
        let first = self.code.open_block().first_operation_mut();
        let mut ops: Vec<_> = std::iter::successors(first, |op| op.next_in_block_mut()).collect();
        let Some(loop_) = ops.iter().rposition(|op| op.name().as_string_ref().as_str() == Ok("scf.for")) else {
            return;
        };
        let mut all = std::iter::successors(self.code.open_block().first_operation(), |op| op.next_in_block());
        let (ops, mut last) = (&mut ops[loop_ + 1..], all.nth(loop_).expect("the loop is there"));
        let mut waiting = FxHashMap::default();
        for at in 0..ops.len() {
            if self.is_pure(&ops[at]) {
                waiting.insert(ops[at].to_raw().ptr, at);
                continue;
            }
            // What a branch uses is not among its operands.
            let mut due = if ops[at].region_count() > 0 { waiting.drain().map(|(_, at)| at).collect() } else { vec![] };
            let mut open = vec![at];
            while let Some(user) = open.pop() {
                due.push(user);
                let results = ops[user].operands().filter_map(|operand| OperationResult::try_from(operand).ok());
                open.extend(results.filter_map(|result| waiting.remove(&result.owner().to_raw().ptr)));
            }
            due.sort();
            due.into_iter().for_each(|at| append(&mut ops[at], &mut last));
        }
    }

    fn is_pure(&mut self, op: &Instruction<'c>) -> bool {
        let is_plain = op.result_count() > 0 && op.name().as_string_ref().as_str() != Ok("llvm.inline_asm");
        is_plain && op.region_count() == 0 && matches!(self.unit_of(op), Unit::Free | Unit::Vector(_))
    }
}
