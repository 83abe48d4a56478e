//! What the macros expand to. It may change in any release.

#![allow(missing_docs)]

mod arguments;
mod blocks;
mod changes;
mod defaults;

pub use super::dim::{Length, Term};
pub use super::state::Slots;
pub use crate::trace::trace;
pub use arguments::*;
pub use blocks::*;
pub use changes::*;
pub use defaults::Defaults;
