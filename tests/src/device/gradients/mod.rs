//! Derived gradients, against finite differences of the forward kernel in `f64`.

mod forms;
mod functions;
mod interface;
mod library;
mod problem;
mod refusals;

pub use problem::Problem;
pub use refusals::trials as refusals;

use crate::{Case, Outcome};
use wave::{AnyGradient, Constraints, Target};
use wave_core::constraints::Settings;

pub fn all() -> Vec<Case> {
    [functions::all(), forms::all(), library::all(), interface::all(), crate::random::gradients::quick()]
        .into_iter()
        .flatten()
        .collect()
}

/// `gradient` with leave to use atomic adds, if it then has fewer products.
pub fn in_one_pass(gradient: &AnyGradient) -> Outcome<Option<AnyGradient>> {
    let definition = gradient.backward_kernel().definition()?;
    let lengths = vec![None; definition.trace()?.signature.dims.len()];
    let products = |deterministic| {
        let kernel = definition.arranged(&Settings { deterministic, ..Settings::default() }, Target::Sm80, &lengths);
        kernel.map(|kernel| kernel.to_string().matches("mma").count())
    };
    Ok((products(Some(false))? < products(None)?).then(|| gradient.with(Constraints::new().deterministic(false))))
}
