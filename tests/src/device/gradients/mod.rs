//! Derived gradients, against finite differences of the forward kernel in `f64`.

mod forms;
mod functions;
mod interface;
mod library;
mod problem;
mod refusals;

pub use problem::Problem;
pub use refusals::trials as refusals;

use crate::Case;

pub fn all() -> Vec<Case> {
    [functions::all(), forms::all(), library::all(), interface::all(), crate::random::gradients::quick()]
        .into_iter()
        .flatten()
        .collect()
}
