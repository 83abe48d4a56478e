//! Makes up for halved fp8 inputs once after a loop, and not in each step.
//!
//! ```text
//! loop, acc = 0:                          loop, acc = 0:
//!   part = Product x, w, 0                  part = Product x, w, 0
//!   acc = acc + part × 4 × scale            acc = acc + part × scale
//!                                         acc = acc × 4
//! ```
//!
//! With no scale, the product then adds to `acc` by itself. A power of two changes no rounding, except of subnormal numbers.

use crate::program::{Block, Builder, Kind, Loop, Op, Program, Value, rewrite};
use std::rc::Rc;
use wave_core::ir::MapOp;
use wave_core::{DType, Result};

pub(crate) fn defer_factors(program: &mut Program) -> Result<()> {
    if !program.body.any(takes_fnuz) {
        return Ok(());
    }
    rewrite(program, |b, mut op| {
        let mut deferred = Vec::new();
        for i in 0..op.results.len() {
            let Some(update) = op.as_loop().and_then(|loop_| Update::of(b, loop_, i)) else { continue };
            update.drop_factor(&mut op.blocks[0], i);
            let smaller = b.program.add_like(op.results[i]);
            deferred.push((std::mem::replace(&mut op.results[i], smaller), smaller, update.factor));
        }
        b.keep(op);
        for (result, smaller, factor) in deferred {
            b.push(Kind::Map(MapOp::Mul), &[smaller, factor], &[result], vec![]);
        }
        Ok(())
    })
}

fn takes_fnuz(op: &Op) -> bool {
    op.wave_instruction().is_some_and(|instruction| instruction.input == DType::F8E4M3Fnuz)
}

/// `acc = acc + sums × factor × anything`.
struct Update {
    sums: Value,
    factor: Value,
    /// `sums × factor`.
    restored: Value,
    /// Whether that is added as it is, and the product starts from zero.
    is_plain: bool,
}

impl Update {
    /// The update of carried value `i`, if that starts at zero and serves nothing else.
    fn of(b: &Builder, loop_: Loop, i: usize) -> Option<Self> {
        let (acc, defined) = (loop_.carried()[i], loop_.private_steps(b.program, i)?);
        let is_zero = |value: Value| b.constant(value).is_some_and(|literal| literal.bits == 0);
        let add = defined(loop_.yields()[i]).filter(|op| op.kind == Kind::Map(MapOp::Add))?;
        let kept = add.operands.iter().position(|operand| *operand == acc)?;
        if !is_zero(loop_.inits()[i]) {
            return None;
        }
        let term = add.operands[1 - kept];
        let mut open = vec![term];
        while let Some(value) = open.pop() {
            let Some(mul) = defined(value).filter(|op| op.kind == Kind::Map(MapOp::Mul)) else { continue };
            let (sums, factor) = (mul.operands[0], mul.operands[1]);
            let undoes_halving = b.constant(factor).is_some_and(|literal| [2.0, 4.0].contains(&literal.to_f64()));
            if let Some(product) = defined(sums).filter(|op| takes_fnuz(op) && undoes_halving) {
                let is_plain = value == term && is_zero(product.operands[2]);
                return Some(Self { sums, factor, restored: value, is_plain });
            }
            open.extend(&mul.operands);
        }
        None
    }

    fn drop_factor(&self, body: &mut Block, i: usize) {
        let acc = body.args[1 + i];
        for op in &mut body.ops {
            if self.is_plain && op.results == [self.sums] {
                let Kind::Product(plan) = &mut op.kind else { unreachable!("it makes sums") };
                Rc::make_mut(plan).is_depth_first = false;
                op.operands[2] = acc;
            }
            op.operands.iter_mut().filter(|operand| **operand == self.restored).for_each(|it| *it = self.sums);
        }
        if self.is_plain {
            body.yields[i] = self.sums;
        }
    }
}
