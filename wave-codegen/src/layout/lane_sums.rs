//! Keeps a carried sum as one partial sum for each thread, and adds the threads' sums once, after the loop.
//!
//! ```text
//! loop, total:                              loop, partial:
//!   total = total × r + Reduce Sum x          partial = partial × r + Fold Sum x
//!                                           total = the sum of `partial` over lanes and waves
//! ```
//!
//! A maximum or a minimum is kept likewise, unless the program has a product, whose loops are planned around theirs.

use super::exchange::across_threads;
use crate::program::{Builder, Dim, Kind, Loop, Op, Program, rewrite};
use wave_core::Result;
use wave_core::ir::{MapOp, ReduceOp};

pub(crate) fn defer_sums(program: &mut Program) -> Result<()> {
    let has_product = program.body.any(|op| matches!(op.kind, Kind::Product(_)));
    rewrite(program, |b, mut op| {
        let found = |loop_: Loop| (0..op.results.len()).filter_map(|i| Some((i, deferrable(b, loop_, i)?))).collect();
        let mut sums: Vec<(usize, (usize, ReduceOp, Dim))> = op.as_loop().map(found).unwrap_or_default();
        sums.retain(|(_, (_, combine, _))| *combine == ReduceOp::Sum || !has_product);
        let mut deferred = Vec::new();
        for (i, (at, combine, dim)) in sums {
            let reduction = &mut op.blocks[0].ops[at];
            reduction.kind = Kind::Fold(combine, dim);
            let layout = b.program.layout(reduction.operands[0]).expect("tiles are laid out").clone();
            let partial = b.program.add_like(op.results[i]);
            deferred.push((std::mem::replace(&mut op.results[i], partial), partial, layout, combine, dim));
        }
        b.keep(op);
        for (result, partial, layout, combine, dim) in deferred {
            let total = across_threads(b, combine, partial, &layout, dim);
            b.push(Kind::Broadcast, &[total], &[result], vec![]);
        }
        Ok(())
    })
}

/// The place, the kind and the dim of the reduction in `total = total × anything + sum`, if carried value `i` starts at
/// zero and is only that, or in `total = max(total, greatest)` and its like.
fn deferrable(b: &Builder, loop_: Loop, i: usize) -> Option<(usize, ReduceOp, Dim)> {
    let (body, total) = (loop_.body(), loop_.carried()[i]);
    let defined = loop_.private_steps(b.program, i)?;
    let update = defined(loop_.yields()[i])?;
    let combine =
        [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min].into_iter().find(|it| update.kind == Kind::Map((*it).into()))?;
    let is_sum = combine == ReduceOp::Sum;
    let passes_on = if is_sum { Kind::Map(MapOp::Mul) } else { Kind::Broadcast };
    let keeps = |op: &Op| op.kind == passes_on && op.operands.contains(&total);
    let kept = update.operands.iter().position(|operand| *operand == total || defined(*operand).is_some_and(keeps))?;
    let mut term = defined(update.operands[1 - kept])?;
    while term.kind == Kind::Broadcast {
        term = defined(term.operands[0])?;
    }
    let Kind::Reduce(reduction, dim) = term.kind else { return None };
    let counts_once = !is_sum || b.constant(loop_.inits()[i]).is_some_and(|literal| literal.bits == 0);
    let at = body.ops.iter().position(|op| op.results == term.results)?;
    (reduction == combine && counts_once).then_some((at, combine, dim))
}
