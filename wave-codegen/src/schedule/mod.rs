//! The schedule stage: when each copy and product starts, who starts it, and when it is waited for.

mod bulk;
mod lane_sums;
mod overlap;
mod prefetch;
mod priority;
mod roles;
mod unmask;

pub(crate) use bulk::tensor_map;

use crate::program::Program;
use wave_core::constraints::Settings;
use wave_core::{Error, Result};

const MOST_STAGES: u32 = 16;

pub(crate) fn schedule(program: &mut Program, settings: &Settings, unmask: bool) -> Result<()> {
    if let Some(stages) = settings.stages.filter(|stages| !(1..=MOST_STAGES).contains(stages)) {
        let help = format!("a pipeline has 1 to {MOST_STAGES} stages");
        return Err(Error::new(format!("`stages = {stages}` cannot be met")).at(program.location).help(help));
    }
    lane_sums::defer_lane_sums(program)?;
    let engine = program.target.copy_engine && settings.tma.unwrap_or(true);
    let depths = if engine && settings.producer.unwrap_or(true) { roles::add_producer(program)? } else { vec![] };
    prefetch::prefetch(program, settings)?;
    let staging = if engine { bulk::store_in_bulk(program)? } else { vec![] };
    bulk::share_out_memory(program, settings, &depths, &staging);
    overlap::overlap(program, settings)?;
    priority::prefer_products(program, settings)?;
    if unmask { unmask::split_loops(program) } else { Ok(()) }
}
