//! Splits a program into the producer's part and the computing waves' part.

use super::rings::Fill;
use crate::program::{Block, Builder, Copier, Kind, Op, Program, Renaming, Value, renamed};
use crate::schedule::tma::box_operands;
use wave_core::Result;

pub(super) fn split(program: &mut Program, body: &Block, fills: &[Fill]) -> Result<()> {
    let mut b = Builder::new(program);
    let producer = b.block(vec![], |b| Ok(produce(b, body, fills, &mut Renaming::new())))?;
    let consumer = b.block(vec![], |b| Ok(consume(b, body, fills)))?;
    b.push(Kind::Roles, &[], &[], vec![producer, consumer]);
    b.finish();
    Ok(())
}

/// The operations of `block` that make the tiles of `fill`, in order.
fn sources<'a>(block: &'a Block, fill: &'a Fill) -> impl DoubleEndedIterator<Item = &'a Op> {
    block.ops.iter().filter(|op| fill.transfers.iter().any(|transfer| transfer.source.id == op.id))
}

/// Copies `block` with fills in place of its effects. Pruning then leaves only what the fills need.
fn produce(b: &mut Builder, block: &Block, fills: &[Fill], renaming: &mut Renaming) -> Vec<Value> {
    let lasts: Vec<_> = fills.iter().filter_map(|fill| Some((sources(block, fill).next_back()?.id, fill))).collect();
    for op in &block.ops {
        if !op.blocks.is_empty() {
            let mut blocks = Vec::new();
            for inner in &op.blocks {
                let args = b.fresh(&inner.args, renaming);
                b.open(args);
                let yields = produce(b, inner, fills, renaming);
                blocks.push(b.close(yields));
            }
            let operands = renamed(renaming, &op.operands);
            let results = b.fresh(&op.results, renaming);
            b.keep(Op::new(op.kind.clone(), operands, results, blocks, op.location));
        } else if op.kind.is_removable() || matches!(op.kind, Kind::Ticket | Kind::Leave { of_queue: true }) {
            b.copy(op, renaming);
        }
        for (_, fill) in lasts.iter().filter(|(last, _)| *last == op.id) {
            b.location = op.location;
            match b.program.rings[fill.ring].copier {
                Copier::Tma => fill_by_tma(b, fill, renaming),
                _ => fill_by_threads(b, fill, renaming),
            }
        }
    }
    renamed(renaming, &block.yields)
}

fn fill_by_tma(b: &mut Builder, fill: &Fill, renaming: &Renaming) {
    let (mut loads, mut operands) = (Vec::new(), Vec::new());
    for transfer in &fill.transfers {
        let buffer = b.program.buffer(transfer.slot).expect("a slot has a buffer");
        if b.program.buffers[buffer].alias_of.is_none() {
            let load = transfer.boxed.clone().expect("TMA moves boxes");
            operands.extend(box_operands(b, &load.0, &renamed(renaming, &transfer.source.operands)));
            loads.push(load);
        }
    }
    b.effect(Kind::RingFill(fill.ring, loads), &operands);
}

fn fill_by_threads(b: &mut Builder, fill: &Fill, renaming: &Renaming) {
    let slots = b.like(&slots(fill));
    b.push(Kind::RingAcquire(fill.ring), &[], &slots, vec![]);
    for (transfer, slot) in fill.transfers.iter().zip(slots) {
        b.location = transfer.source.location;
        b.effect(Kind::StoreShared, &[renaming[&transfer.source.result()], slot]);
    }
    b.effect(Kind::RingPublish(fill.ring), &[]);
}

fn slots(fill: &Fill) -> Vec<Value> {
    fill.transfers.iter().map(|transfer| transfer.slot).collect()
}

/// Rebuilds `block` with a wait for each ring in place of the operations that the producer has taken over.
fn consume(b: &mut Builder, block: &Block, fills: &[Fill]) -> Vec<Value> {
    let firsts: Vec<_> = fills.iter().filter_map(|fill| Some((sources(block, fill).next()?.id, fill))).collect();
    let transfers = || firsts.iter().flat_map(|(_, fill)| &fill.transfers);
    for op in &block.ops {
        b.location = op.location;
        for (_, fill) in firsts.iter().filter(|(first, _)| *first == op.id) {
            b.push(Kind::RingWait(fill.ring), &[], &slots(fill), vec![]);
        }
        if let Some(transfer) = transfers().find(|transfer| transfer.read_back && transfer.source.id == op.id) {
            b.push(Kind::LoadShared, &[transfer.slot], &op.results, vec![]);
        } else if !transfers().any(|transfer| op.results == [transfer.slot]) {
            let rebuilt = op.blocks.iter().map(|inner| {
                b.open(inner.args.clone());
                let yields = consume(b, inner, fills);
                b.close(yields)
            });
            let blocks = rebuilt.collect();
            b.keep(Op::new(op.kind.clone(), op.operands.clone(), op.results.clone(), blocks, op.location));
        }
    }
    block.yields.clone()
}
