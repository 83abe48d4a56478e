//! How many waves a kernel with products gets, where the constraints do not say.

use super::cost::{Candidate, GROUP_ROWS};
use super::work::{Multiply, Origin};
use crate::limits::WORKGROUP_THREADS;
use crate::target::GROUP_WAVES;

/// The elements of a product's input that one wave should load.
const LOADED_BY_WAVE: f64 = 2048.0;
/// The sums that one wave should hold, in a lone product.
const SUMMED_BY_WAVE: f64 = 4096.0;
/// The most sums of one warpgroup that shares its rows with another: 128 registers in each thread, less one piece.
const SUMMED_BY_GROUP: f64 = 64.0 * 255.0;

/// The usual count for the candidate's tiles, or twice that if only then their registers fit. `largest` is the
/// elements of the largest tile.
pub(super) fn choose(candidate: &Candidate, largest: f64) -> u32 {
    let first = &candidate.work.products[0];
    let usual = by_groups(candidate, first, largest).unwrap_or_else(|| by_waves(candidate, first, largest));
    let fits = |waves| Candidate { waves, ..*candidate }.register_excess() <= 1.0;
    let can_double = usual <= 4 && 2 * usual * candidate.target.wave_size <= WORKGROUP_THREADS;
    let has_rows = !first.chained || candidate.elements(&first.sides[0]) >= f64::from(2 * usual * 16);
    // On AMD a long chain that has a SIMD to itself leaves the matrix unit idle at each of its waits.
    let target = candidate.target;
    let room = f64::from(target.thread_registers / 2);
    let shares = |waves| !(target.hints && first.chained) || Candidate { waves, ..*candidate }.registers() <= room;
    let gains = !fits(usual) && fits(2 * usual) || candidate.is_long_chain() && !shares(usual) && shares(2 * usual);
    if gains && can_double && has_rows { 2 * usual } else { usual }
}

/// A warpgroup for each 64 rows, if `wgmma` can do the first product.
fn by_groups(candidate: &Candidate, first: &Multiply, largest: f64) -> Option<u32> {
    first.by_group?;
    let sides = if first.chained { &first.sides[..1] } else { &first.sides[..] };
    let mut tiles = sides.iter().flatten().map(|dim| candidate.dims[dim.index()].tile);
    let rows = tiles.find(|tile| tile.is_multiple_of(GROUP_ROWS))?;
    let sums = |product: &Multiply| candidate.elements(&product.sides.concat()) * f64::from(product.new_sums.min(1));
    let widest = candidate.work.products.iter().map(sums).fold(0.0, f64::max);
    let groups = match rows / GROUP_ROWS {
        // Two share one set of rows, and halve its columns. In a chain they then have to exchange them.
        1 if widest > SUMMED_BY_GROUP * if first.chained { 1.5 } else { 1.0 } => 2,
        1 if candidate.work.products.iter().map(sums).sum::<f64>() > SUMMED_BY_GROUP * 1.5 => 2,
        // Narrow tiles leave the vector work in charge, and more waves hide more of its latency.
        4 if first.chained && !candidate.is_long_chain() && largest <= 256.0 * 64.0 => 4,
        4 if first.left == Origin::Changed && candidate.is_thin(first) => 4,
        groups @ 1..=3 => groups,
        _ => 2,
    };
    Some(groups * GROUP_WAVES)
}

fn by_waves(candidate: &Candidate, first: &Multiply, largest: f64) -> u32 {
    let power_below = |count: f64, most: u32| 1u32 << (count as u32).clamp(1, most).ilog2();
    // With a small result, more waves may only repeat the product, but they share out the loads.
    let for_loads = power_below(largest / LOADED_BY_WAVE, 4);
    let for_sums = if first.chained {
        let rows = candidate.elements(&first.sides[0]);
        power_below(rows / 32.0, 8).max(power_below(rows / 16.0, 4))
    } else {
        let area = candidate.elements(&first.sides.concat());
        power_below(area / SUMMED_BY_WAVE, 8).max(power_below(area / 256.0, 4))
    };
    for_sums.max(for_loads)
}
