//! The passes that decide which thread holds each element of each tile, and where tiles pass through shared memory.

mod assign;
mod banks;
mod blocked;
mod depth_order;
mod exchange;
mod factors;
mod inputs;
mod lane_sums;
#[cfg(test)]
mod laws;
mod place;
mod placement;
mod product;
mod repack;
mod scaled;
mod waves;

pub(crate) use assign::assign;
pub(crate) use banks::choose_swizzles;
pub(crate) use exchange::lower_exchanges;
pub(crate) use factors::defer_factors;
pub(crate) use inputs::plan_products;
pub(crate) use lane_sums::defer_sums;
pub(crate) use repack::repacking_dispatch;
