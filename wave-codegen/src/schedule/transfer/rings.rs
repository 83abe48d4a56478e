//! Groups transfers into rings. Tiles share a ring, and so its barriers, if they are wanted at the same times.
//!
//! Time is counted in *links*: an operation's link is the length of the longest chain of products before it in its
//! block. In attention the keys are wanted at link 0 and the values at link 1, so each has a ring, and a slot of keys is
//! free again while the values are still in use.

use super::copiers::Transfer;
use crate::program::{Block, Copier, Kind, Op, OpId, Program, Ring, RingId, Value};
use crate::schedule::tensor_map;
use std::collections::HashMap;

/// The transfers of one ring, in the order of its buffers.
pub(super) struct Fill<'a> {
    pub ring: RingId,
    pub transfers: Vec<Transfer<'a>>,
}

/// What the tiles of a ring have in common.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    /// The first operation of the stretch that makes them. A loop or a branch ends a stretch, since the producer may
    /// not get past it before the computing waves have entered it.
    stretch: OpId,
    copier: Copier,
    /// The first and the last link that use them.
    span: [u32; 2],
    /// Whether only vector work after a product uses them, which may run a step before the products of its link.
    between_products: bool,
}

pub(super) fn group<'a>(program: &mut Program, body: &Block, transfers: Vec<Transfer<'a>>) -> Vec<Fill<'a>> {
    let mut keys = HashMap::new();
    find_keys(program, body, &transfers, &mut keys);
    for (i, transfer) in transfers.iter().enumerate() {
        let same_stretch = |other: &&Transfer| keys[&other.slot].stretch == keys[&transfer.slot].stretch;
        let is_twin = |other: &&Transfer| moves_same_bytes(program, other, transfer);
        let Some(twin) = transfers[..i].iter().filter(same_stretch).find(is_twin) else { continue };
        let [first, second] = [twin, transfer].map(|transfer| keys[&transfer.slot].span);
        let span = [first[0].min(second[0]), first[1].max(second[1])];
        keys.insert(twin.slot, Key { span, between_products: false, ..keys[&twin.slot] });
        let [original, alias] = [twin, transfer].map(|transfer| program.buffer(transfer.slot));
        program.buffers[alias.expect("a slot has a buffer")].alias_of = original;
    }

    let mut fills: Vec<(Key, Fill)> = Vec::new();
    for transfer in transfers {
        let buffer = program.buffer(transfer.slot).expect("a slot has a buffer");
        let key = keys[&transfer.slot];
        let known = match program.buffers[buffer].alias_of {
            Some(original) => program.ring_of(original),
            None => fills.iter().find(|(other, _)| *other == key).map(|(_, fill)| fill.ring),
        };
        let ring = known.unwrap_or_else(|| {
            let ring = RingId(program.rings.len());
            program.rings.push(Ring::new(key.copier, transfer.depth, key.span));
            fills.push((key, Fill { ring, transfers: vec![] }));
            ring
        });
        program.rings[ring].buffers.push(buffer);
        program.rings[ring].multicast |= transfer.boxed.as_ref().is_some_and(|(_, shared)| *shared);
        program.buffers[buffer].self_ordered = true;
        fills[ring.0].1.transfers.push(transfer);
    }
    fills.into_iter().map(|(_, fill)| fill).collect()
}

/// Whether TMA would write the same bytes for both, as it does for one tile under two names of a dim.
fn moves_same_bytes(program: &Program, first: &Transfer, second: &Transfer) -> bool {
    let describe = |transfer: &Transfer| {
        let (access, shared) = transfer.boxed.as_ref().filter(|(access, _)| !program.is_repacked(access.tensor))?;
        let layout = &program.buffers[program.buffer(transfer.slot)?].layout;
        let load = transfer.source.as_access()?;
        let ending = |guard: &&Value| access.cut().is_some_and(|dim| program.shape(**guard).iter().all(|d| *d == dim));
        let ends: Vec<_> = load.guards.iter().filter(ending).copied().collect();
        Some((tensor_map(program, access, layout, 1), layout.panels(), *shared, load.indices.to_vec(), ends))
    };
    describe(first).is_some_and(|first| Some(first) == describe(second))
}

fn find_keys(program: &Program, block: &Block, transfers: &[Transfer], keys: &mut HashMap<Value, Key>) {
    let links = links(block);
    let is_chain = block.ops.iter().any(|op| has_product(op) && (links[&op.id] > 0 || !op.blocks.is_empty()));
    let mut stretch = None;
    for op in &block.ops {
        op.blocks.iter().for_each(|inner| find_keys(program, inner, transfers, keys));
        stretch = stretch.filter(|_| op.blocks.is_empty()).or(Some(op.id));
        for transfer in transfers.iter().filter(|transfer| transfer.source.id == op.id) {
            let is_user = |user: &&Op| {
                let uses = user.uses();
                let reads_back = transfer.read_back && !matches!(user.kind, Kind::Stage(_));
                uses.contains(&transfer.slot) || reads_back && uses.contains(&op.result())
            };
            let users: Vec<_> = block.ops.iter().filter(is_user).collect();
            let used_at = || users.iter().map(|user| links[&user.id]);
            let span = [used_at().min().unwrap_or(0), used_at().max().unwrap_or(0)];
            let between_products = span[0] > 0 && !users.iter().any(|user| has_product(user));
            // A row of scales for a lone product's sums is not worth barriers of its own.
            let is_row = program.shape(transfer.slot).len() == 1;
            let (span, between_products) = if is_row && !is_chain { ([0, 0], false) } else { (span, between_products) };
            let stretch = stretch.expect("it was just set");
            keys.insert(transfer.slot, Key { stretch, copier: transfer.copier, span, between_products });
        }
    }
}

fn has_product(op: &Op) -> bool {
    let mut found = false;
    op.walk(&mut |inner| found |= matches!(inner.kind, Kind::Product(_)));
    found
}

/// The link of each operation. Vector work that follows no product takes the link of its first use.
fn links(block: &Block) -> HashMap<OpId, u32> {
    let mut ready: HashMap<Value, u32> = HashMap::new();
    let mut links = HashMap::new();
    for op in &block.ops {
        let latest = |values: &[Value]| values.iter().filter_map(|value| ready.get(value)).copied().max().unwrap_or(0);
        // A product can be added to a sum that is still being computed.
        let link = if let Kind::Product(_) = op.kind { latest(&op.operands[..2]) } else { latest(&op.uses()) };
        let done = latest(&op.uses()).max(link + u32::from(has_product(op)));
        ready.extend(op.results.iter().map(|result| (*result, done)));
        links.insert(op.id, link);
    }
    let mut wanted: HashMap<Value, u32> = HashMap::new();
    for op in block.ops.iter().rev() {
        if links[&op.id] == 0 && !has_product(op) {
            links.insert(op.id, op.results.iter().filter_map(|result| wanted.get(result)).copied().min().unwrap_or(0));
        }
        for value in op.uses() {
            let earliest = wanted.entry(value).or_insert(u32::MAX);
            *earliest = links[&op.id].min(*earliest);
        }
    }
    links
}
