//! Lets one `wgmma` do neighbouring products that have the same left input, such as a gate and its values.
//!
//! ```text
//! loop:                                   a slot:  w1  w2
//!   gate = Product x, w1, gate            loop:
//!   up = Product x, w2, up                  gate, up = one product with the columns of both
//!   ProductWait 2                           ProductWait 1
//! ```
//!
//! Each `wgmma` reads all of its left input from shared memory, whose bandwidth a loop of 128 columns uses up. For one descriptor
//! to reach all the right inputs, their slots lie side by side.

use crate::program::{Block, BufferId, Kind, Op, Program, Value};
use std::rc::Rc;
use wave_core::Result;

pub(crate) fn join_products(program: &mut Program) -> Result<()> {
    let mut body = std::mem::take(&mut program.body);
    join_in(program, &mut body);
    if let Some(longest) = program.side_by_side.iter().map(Vec::len).max() {
        recount_waits(&mut body, longest as u32);
    }
    program.body = body;
    Ok(())
}

fn join_in(program: &mut Program, block: &mut Block) {
    block.ops.iter_mut().flat_map(|op| &mut op.blocks).for_each(|inner| join_in(program, inner));
    let mut at = 0;
    while at < block.ops.len() {
        let count = joinable(program, block, at);
        let products = &mut block.ops[at..at + count];
        if count > 1
            && let Err(Obstacle { cause, advice }) = join(program, products)
        {
            let message = format!("each of these {count} products reads the same left input again, because {cause}");
            program.remark(products[0].location, message, &advice);
        }
        at += count.max(1);
    }
}

/// Why products stay apart.
struct Obstacle {
    cause: &'static str,
    advice: String,
}

fn join(program: &mut Program, products: &mut [Op]) -> Result<(), Obstacle> {
    let buffers: Vec<_> = products.iter().filter_map(|op| program.buffer(op.operands[1])).collect();
    continues_in_next_slot(program, &products[0], buffers[0])?;
    if !place_side_by_side(program, buffers) {
        let advice = "give each product a right input of its own".into();
        return Err(Obstacle { cause: "a right input is also used in another way", advice });
    }
    for op in products.iter_mut().rev().skip(1) {
        let Kind::Product(plan) = &mut op.kind else { unreachable!("only products are joined") };
        Rc::make_mut(plan).joins_next = true;
    }
    Ok(())
}

/// Makes each wait count joined products as one, of which there are at most `longest`. Where the block does not show which products
/// it left running, it may wait for more.
fn recount_waits(block: &mut Block, longest: u32) {
    // For each product so far, whether it starts an instruction.
    let (mut starts, mut is_joined) = (Vec::new(), false);
    for op in &mut block.ops {
        if op.is_asynchronous_product() {
            starts.push(!std::mem::replace(&mut is_joined, op.joins_next()));
        } else if let Kind::ProductWait(pending) = &mut op.kind {
            let known = starts.iter().rev().take(*pending as usize).filter(|starts| **starts).count();
            *pending = known as u32 + pending.saturating_sub(starts.len() as u32) / longest;
        } else if op.blocks.iter().any(|inner| inner.any(Op::is_asynchronous_product)) {
            starts.clear();
        }
        op.blocks.iter_mut().for_each(|inner| recount_waits(inner, longest));
    }
}

/// Whether the slots of `buffers` can lie side by side in this order. They then do.
fn place_side_by_side(program: &mut Program, buffers: Vec<BufferId>) -> bool {
    let is_free = |(i, buffer): (usize, &BufferId)| {
        !buffers[..i].contains(buffer) && !program.has_alias(*buffer) && program.beside(*buffer).len() == 1
    };
    if buffers.iter().enumerate().all(is_free) {
        program.side_by_side.push(buffers.clone());
    }
    program.side_by_side.contains(&buffers)
}

/// How many of the operations from `at` on are like products, with no more columns together than one instruction has.
fn joinable(program: &Program, block: &Block, at: usize) -> usize {
    let first = &block.ops[at];
    let Some(columns) = columns(program, first) else { return 0 };
    let wait_for = |slot: Value| {
        block.ops.iter().position(|op| matches!(op.kind, Kind::RingWait(_)) && op.results.contains(&slot))
    };
    let layout = |op: &Op| program.buffer(op.operands[1]).map(|buffer| &program.buffers[buffer].layout);
    let Some(wait) = wait_for(first.operands[0]).and(wait_for(first.operands[1])) else { return 0 };
    let is_alike = |op: &&Op| {
        let has_same_step = || op.operands[0] == first.operands[0] && wait_for(op.operands[1]) == Some(wait);
        // Nothing needs such a product before the others have ended.
        let only_accumulates = || block.args.contains(&op.operands[2]) && block.yields.contains(&op.result());
        op.kind == first.kind && has_same_step() && layout(op) == layout(first) && only_accumulates()
    };
    block.ops[at..].iter().take_while(is_alike).take((program.widest_wgmma() / columns) as usize).count()
}

/// The columns of a `wgmma` that takes all those of its right input.
fn columns(program: &Program, op: &Op) -> Option<u32> {
    let Kind::Product(plan) = &op.kind else { return None };
    let (column, _) = plan.columns[0].filter(|_| plan.is_asynchronous())?;
    let (right, columns) = (&program.buffers[program.buffer(op.operands[1])?].layout, program.extent(column));
    let is_matrix = right.dims.iter().filter(|(dim, extent)| *dim != column && *extent > 1).count() == 1;
    (is_matrix && plan.column_run(program) == columns).then_some(columns)
}

/// Checks that more columns of `product` would lie right after the slot of its right input.
fn continues_in_next_slot(program: &Program, product: &Op, right: BufferId) -> Result<(), Obstacle> {
    let Kind::Product(plan) = &product.kind else { unreachable!("only products are joined") };
    let (column, _) = plan.columns[0].expect("a group has columns");
    let right = &program.buffers[right].layout;
    if let Some(depth) = right.minor().filter(|minor| *minor != column && right.panels() > 1) {
        let advice = format!("use a tile of {} along `{}`", right.width, program.names(&[depth]));
        return Err(Obstacle { cause: "a right input is deeper than one row of shared memory", advice });
    }
    if !program.extent(column).is_multiple_of(16) || right.bytes() != right.slot_bytes() {
        let advice = format!("use a multiple of 64 as the tile along `{}`", program.names(&[column]));
        return Err(Obstacle {
            cause: "a right input has too few columns to fill whole blocks of shared memory",
            advice,
        });
    }
    Ok(())
}
