//! Has a loop take two steps at a time, if each sums its products apart and then adds them on, as fp8 and block scales need.
//!
//! A step's sums must be complete before they are added, and the matrix unit waits meanwhile. With a second set of sums, one
//! step's product runs under the other's vector work, and a ping-pong's turn is twice as long for the same latencies.
//!
//! ```text
//! loop k in 0..n:                 loop i in 0..n / 2:
//!   part = Product a, b, 0          first = Product a, b, 0
//!   acc = acc + part × scale        acc = acc + first × scale
//!                                   second = Product a', b', 0      the planner starts this before it waits for `first`
//!                                   acc = acc + second × scale'
//!                                 loop k in n / 2 × 2..n: as before
//! ```

use super::registers::SCALAR_REGISTERS;
use super::slots::has_room_for;
use crate::passes::Attempt;
use crate::program::{Builder, Kind, Known, Loop, Op, Program, Renaming, Value, renamed, rewrite};
use wave_core::Result;
use wave_core::constraints::Settings;

/// A pair holds two slots, and the next pair's must be on their way.
const LEAST_STAGES: u32 = 4;

pub(crate) fn pair_steps(program: &mut Program, attempt: &Attempt) -> Result<()> {
    let Settings { overlap, stages, .. } = *attempt.request.settings;
    if program.rings.is_empty() || overlap == Some(false) {
        return Ok(());
    }
    // The stores will want about one slot's room.
    if !stages.map_or_else(|| has_room_for(program, LEAST_STAGES + 1), |stages| stages >= LEAST_STAGES) {
        return Ok(());
    }
    rewrite(program, |b, op| {
        match op.as_loop().filter(|loop_| gains(b, *loop_)) {
            Some(loop_) => in_pairs(b, &op, loop_),
            None => b.keep(op),
        }
        Ok(())
    })
}

fn gains(b: &Builder, loop_: Loop) -> bool {
    let (program, step) = (&*b.program, &loop_.body().ops);
    let is_plain = |op: &Op| match op.kind {
        Kind::Product(_) => {
            let is_staged = op.operands[..2].iter().all(|input| program.buffer(*input).is_some());
            op.is_asynchronous_product() && is_staged && b.constant(op.operands[2]).is_some()
        }
        Kind::RingWait(_) | Kind::LoadShared => true,
        // A reduction of the sums is long enough to hide the latencies itself.
        Kind::Fold(..) | Kind::Shuffle(..) => false,
        _ => program.is_pure(&op.kind),
    };
    let sums: u32 =
        step.iter().filter(|op| op.is_asynchronous_product()).map(|op| program.registers(op.result())).sum();
    let carried: u32 = loop_.carried().iter().map(|value| program.registers(*value)).sum();
    sums > 0 && step.iter().all(is_plain) && carried + 2 * sums + 2 * SCALAR_REGISTERS <= program.thread_registers()
}

fn in_pairs(b: &mut Builder, op: &Op, loop_: Loop) {
    b.program.takes_pairs = true;
    let ([start, end, one], zero, two) = (loop_.range(), b.int(0), b.int(2));
    let steps = b.sub(end, start);
    let steps = b.max(steps, zero);
    let range = [zero, b.div(steps, two), one];
    let (pair, mut carried) = b.open_loop(range, loop_.inits());
    let passed = b.mul(pair, two);
    let first = b.add(passed, start);
    for counter in [first, b.add(first, one)] {
        b.assume(counter, Known { zeros: b.known(counter).zeros, ..b.known(loop_.counter()) });
        carried = copy_step(b, loop_, counter, &carried);
    }
    let mut results = b.close_loop(range, loop_.inits(), carried);
    if b.known(steps).multiple() < 2 {
        let passed = b.mul(range[1], two);
        let (rest, mut renaming) = ([b.add(passed, start), end, one], Renaming::new());
        b.copy(&Op { operands: [&rest, &results[..]].concat(), ..op.clone() }, &mut renaming);
        results = renamed(&renaming, &op.results);
    }
    b.replace(&op.results, &results);
}

/// Copies the body of `loop_`, and gives its yields.
fn copy_step(b: &mut Builder, loop_: Loop, counter: Value, carried: &[Value]) -> Vec<Value> {
    let mut renaming: Renaming = loop_.body().args.iter().copied().zip([&[counter], carried].concat()).collect();
    loop_.body().ops.iter().for_each(|op| b.copy(op, &mut renaming));
    renamed(&renaming, loop_.yields())
}
