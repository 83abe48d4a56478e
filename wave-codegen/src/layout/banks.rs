//! Chooses each buffer's swizzle by counting the bank conflicts of its writer and its readers.
//!
//! LDS serves a group of lanes at a time, as many as could each have banks of their own. The groups are runs of
//! lanes, except in a 16-byte read, where AMD's Composable Kernel guide pairs lanes 0–3 with 20–23, and so on.
//! Where there are 64 banks, only reads of 8 and 16 bytes have them all (the HipKittens paper, table 5).

use crate::program::{Kind, Layout, Program, SharedLayout, TransposingRead};
use wave_core::Result;

/// The address bits at which a run that feeds the swizzle may start.
const SOURCES: std::ops::Range<u32> = 7..13;
/// A transposing read can want 64 bytes from each of four rows, which only a run from this bit tells apart.
const SOURCE_FOR_TRANSPOSING: u32 = 6;

/// One instruction of the first wave. The others differ from it by a constant.
struct Access {
    /// Each lane's group and unswizzled offset.
    lanes: Vec<(u32, u32)>,
    banks: u32,
    transposes: bool,
}

pub(crate) fn choose_swizzles(program: &mut Program) -> Result<()> {
    let Some(banks) = program.target.banks else { return Ok(()) };
    let transposing_reads = program.target.transposing_reads;
    let loads_directly = program.target.direct_load_bytes.is_some();
    let mut accesses = vec![Vec::new(); program.buffers.len()];
    program.body.walk(&mut |op| {
        let mut note = |slot, layout: Option<&Layout>, reads| {
            if let Some((buffer, layout)) = program.buffer(slot).zip(layout) {
                accesses[buffer.0].push((layout.clone(), reads));
            }
        };
        match &op.kind {
            Kind::Stage(_) => note(op.result(), program.layout(op.operands[0]), false),
            Kind::LoadShared => note(op.operands[0], program.layout(op.result()), true),
            Kind::Product(plan) => {
                op.operands.iter().zip([&plan.left, &plan.right]).for_each(|(x, layout)| note(*x, Some(layout), true))
            }
            _ => {}
        }
    });
    for (buffer, accesses) in program.buffers.iter_mut().zip(accesses) {
        let access = |(layout, reads): &(Layout, bool)| {
            let transposing = TransposingRead::of(layout, &buffer.layout);
            access(&buffer.layout, layout, *reads, transposing.filter(|_| *reads && transposing_reads), banks)
        };
        let accesses: Vec<_> = accesses.iter().map(access).collect();
        let transposes = accesses.iter().any(|access| access.transposes);
        let sources = if transposes { SOURCE_FOR_TRANSPOSING..SOURCES.end } else { SOURCES };
        let pairs = sources.clone().flat_map(|first| (first + 1..SOURCES.end).map(move |second| vec![first, second]));
        let candidates = sources
            .map(|from| vec![from])
            .chain(pairs)
            .map(|swizzle_from| SharedLayout { swizzle_from, ..buffer.layout.clone() });
        // A direct load can swizzle only within a row.
        let may_cross = buffer.layout.can_cross_rows() && !loads_directly;
        let crossing = candidates.clone().filter(|_| may_cross).map(|it| SharedLayout { crosses_rows: true, ..it });
        let candidates = candidates.chain(crossing);
        let cost = |shared: &SharedLayout| accesses.iter().map(|access| passes(shared, access)).sum::<usize>();
        buffer.layout = candidates.min_by_key(cost).expect("there are candidates");
    }
    Ok(())
}

fn access(
    shared: &SharedLayout,
    layout: &Layout,
    reads: bool,
    transposing: Option<TransposingRead>,
    banks: u32,
) -> Access {
    let run = shared
        .dims
        .first()
        .map_or(1, |&(minor, extent)| shared.run().min(1 << layout.run(minor, extent).trailing_zeros()));
    let (layout, words) = match &transposing {
        Some(read) => (&read.addresses, 2),
        None => (layout, (run * shared.element_bytes).div_ceil(4)),
    };
    let banks = if reads && words > 1 { banks } else { banks.min(32) };
    let group_of = |lane: u32| match banks / words {
        8 if reads && words == 4 => lane >> 2 & 0b1010 | (lane >> 2 ^ lane >> 4) & 1,
        16 if words == 4 => lane >> 5 << 1 | (lane & 0b11100).count_ones() & 1,
        lanes => lane / lanes,
    };
    let lanes = (0..1 << layout.lanes.len()).map(|lane| (group_of(lane), shared.offset(&layout.corner(lane))));
    Access { lanes: lanes.collect(), banks, transposes: transposing.is_some() }
}

/// The passes that an access takes.
fn passes(shared: &SharedLayout, Access { lanes, banks, .. }: &Access) -> usize {
    let words = lanes.iter().map(|&(group, offset)| (group, shared.swizzle(offset) / 4));
    let mut wanted: Vec<_> = words.map(|(group, word)| (group, word % banks, word)).collect();
    wanted.sort();
    wanted.dedup();
    wanted.chunk_by(|a, b| a.0 == b.0).filter_map(|group| group.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len).max()).sum()
}
