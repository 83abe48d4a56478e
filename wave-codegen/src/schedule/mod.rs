//! The passes that decide when each copy and product starts, who starts it, and when it is waited for.

mod early_loads;
mod expand;
mod flight;
mod gather;
mod graph;
mod handover;
mod join;
mod pairs;
mod plan;
mod prefetch;
mod priority;
mod queue;
mod registers;
mod rotate;
mod slots;
mod stores;
mod tma;
mod transfer;
mod unmask;

pub(crate) use early_loads::load_early;
pub(crate) use expand::overlap;
pub(crate) use handover::hand_over;
pub(crate) use join::join_products;
pub(crate) use pairs::pair_steps;
pub(crate) use prefetch::prefetch;
pub(crate) use priority::prefer_products;
pub(crate) use queue::{clearing_dispatch, share_tickets};
pub(crate) use rotate::rotate_chains;
pub(crate) use slots::share_out_memory;
pub(crate) use stores::store_in_bulk;
pub(crate) use tma::tensor_map;
pub(crate) use transfer::{add_producer, can_stream, copy_asynchronously};
pub(crate) use unmask::split_loops;
