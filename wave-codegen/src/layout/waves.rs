//! How many waves a workgroup has, and which dims the user spread them over.

use super::digits::twos;
use crate::Request;
use crate::program::{Dim, Kind, Program};
use crate::target::{GROUP_WAVES, Issue};
use wave_core::tiling::{Product, find_dim};
use wave_core::{Error, Result};

pub(super) struct Waves {
    pub count: u32,
    /// The user's `waves`.
    pub along: Vec<(Dim, u32)>,
    /// The user's `vector`.
    pub runs: Vec<(Dim, u32)>,
}

const MOST_THREADS: u32 = 1024;
/// The elements of the largest tile that one thread should hold, in a kernel with no product.
const ELEMENTS_PER_THREAD: u64 = 32;
/// The elements of a product's input that one wave should load.
const LOADED_BY_WAVE: u64 = 2048;

impl Waves {
    pub fn choose(program: &Program, request: &Request) -> Result<Self> {
        let (settings, wave_size) = (request.settings, program.target.wave_size());
        let refuse = |message: String, help: String| Err(Error::new(message).at(program.location).help(help));
        if let Some(expected) = settings.threads_per_wave.filter(|expected| *expected != wave_size) {
            let message = format!("`threads_per_wave = {expected}`, and {} has {wave_size}", request.target.name());
            return refuse(message, "leave it out, or set it for one target only".into());
        }
        let resolve = |entries: &[(String, u32)], constraint| -> Result<Vec<_>> {
            entries.iter().map(|(name, n)| Ok((find_dim(request.kernel, name, constraint)?, *n))).collect()
        };
        let (along, runs) = (resolve(&settings.waves, "waves")?, resolve(&settings.vector, "vector")?);
        for &(dim, count) in &along {
            let (name, extent) = (request.kernel.dim_name(dim), program.extent(dim));
            if count == 0 || !extent.is_multiple_of(count) {
                let fitting = extent.next_multiple_of(count.clamp(1, 32) * 16);
                let help =
                    format!("a tile of {fitting} would fit, or `waves({name} = {})`", twos(extent).min(count.max(1)));
                return refuse(format!("{count} waves cannot share a tile of {extent} along `{name}`"), help);
            }
        }
        if let Some((dim, run)) = runs.iter().find(|(_, run)| !run.is_power_of_two()) {
            return refuse(
                format!("`vector({} = {run})` cannot be met", request.kernel.dim_name(*dim)),
                "use a power of two".into(),
            );
        }
        let named = along.iter().fold(1u32, |count, along| count.saturating_mul(along.1));
        let count = settings
            .waves_per_workgroup
            .unwrap_or_else(|| if along.is_empty() { default_count(program) } else { named });
        if count == 0 || count > MOST_THREADS / wave_size || !count.is_multiple_of(named) {
            let most = MOST_THREADS / wave_size;
            let help = format!(
                "{} allows 1 to {most}, and `waves` must multiply to a divisor of that count",
                request.target.name()
            );
            return refuse(format!("a workgroup cannot have {count} waves"), help);
        }
        Ok(Self { count, along, runs })
    }
}

fn default_count(program: &Program) -> u32 {
    let (mut largest, mut products) = (1, Vec::new());
    program.body.walk(&mut |op| {
        largest = op.operands.iter().map(|value| program.elements(program.shape(*value))).fold(largest, u64::max);
        if let (Kind::Mma(_), &[a, b, acc]) = (&op.kind, op.operands.as_slice()) {
            products.push((Product::new(program.shape(a), program.shape(b), program.shape(acc)), program.dtype(a)));
        }
    });
    let (wave_size, power_below) =
        (u64::from(program.target.wave_size()), |n: u64, most: u64| 1 << n.clamp(1, most).ilog2());
    let Some((first, dtype)) = products.first() else {
        return power_below(largest / (wave_size * ELEMENTS_PER_THREAD), 8)
            .max(power_below(largest / (wave_size * 8), 4));
    };
    let contracted_later =
        |side: &&Vec<Dim>| products.iter().any(|(p, _)| p.contracted.iter().any(|dim| side.contains(dim)));
    let free_sides: Vec<_> = first.sides.iter().filter(|side| !contracted_later(side)).collect();
    let area = program.elements(&first.sides.concat());
    let grouped = program.target.instructions.iter().any(|i| i.issue == Issue::Group && i.input == *dtype);
    let rows =
        free_sides.iter().flat_map(|side| side.iter()).map(|dim| program.extent(*dim)).filter(|rows| rows % 64 == 0);
    // With a small result, more waves may only repeat the product, but they share out the loads.
    let for_loads = power_below(largest / LOADED_BY_WAVE, 4);
    match (rows.min().filter(|_| grouped), free_sides.as_slice()) {
        (Some(64), _) if area < 1 << 14 => GROUP_WAVES,
        (Some(192), _) => 3 * GROUP_WAVES,
        // Narrow tiles leave the vector work in charge, and more waves hide more of its latency.
        (Some(256), [_]) if largest <= 256 * 64 => 4 * GROUP_WAVES,
        (Some(_), _) => 2 * GROUP_WAVES,
        (None, [rows]) => {
            let rows = program.elements(rows);
            power_below(rows / 32, 8).max(power_below(rows / 16, 4)).max(for_loads)
        }
        _ => power_below(area / 4096, 8).max(power_below(area / 256, 4)).max(for_loads),
    }
}
