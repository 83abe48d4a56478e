//! Gathers the reductions, running sums and writes along one long dim into *sweeps*: loops that read each tile once.
//!
//! Everything that waits for the same reductions shares a sweep. A norm's backward pass has one:
//!
//! ```text
//! write(f(x, dy), dx);                   for _ in reduction(R) {
//! write(sum(g(x, dy), R), dw);               write(f(x, dy), dx);
//!                                            total += sum(g(x, dy), R);
//!                                        }
//!                                        write(total, dw);
//! ```
//!
//! Where the dim is split, each sweep is a kernel of its own, in which a workgroup takes one *part* of the tiles and leaves
//! its totals in a temporary tensor. Later kernels reduce that along the parts, so the order of a sum never varies.
//!
//! ```text
//! for _ in this part of reduction(R) { .. }
//! write(total, partial[part]);
//! ─────────────────────────────────────────
//! write(sum(read(partial), Parts), dw);      with tiles of its own, so that this too fills the device
//! ```
//!
//! A loop of the author's that only adds, such as a GEMM's, is split in the same way.
//!
//! Merging by the last workgroup to arrive would save a dispatch, but needs a counter that each launch has zeroed.

mod build;
mod exponentials;
mod plan;

pub use plan::Obstacle;
pub(crate) use plan::Plan;

use crate::constraints::Settings;
use crate::ir::{Dim, Kernel};
use crate::tiling::{Role, Tiling};
use crate::{Result, Target};

/// A kernel that does a share of another's work. It has the other's dims and arguments, and may have more of both.
pub struct Stage {
    /// Its further arguments are temporary tensors, of which each stage has all. Its further dims count the parts.
    pub kernel: Kernel,
    /// How its dims are cut.
    pub tiling: Tiling,
    /// The dim of which a workgroup's loops take only one part, and the axis of the grid that says which.
    pub part_of: Option<[Dim; 2]>,
}

/// The stages of `kernel` with `dim` split into `parts`, in the order in which they run.
pub fn split(
    kernel: &Kernel,
    settings: &Settings,
    tiling: &Tiling,
    target: Target,
    (dim, parts): (Dim, u32),
) -> Result<std::result::Result<Vec<Stage>, Obstacle>> {
    match Plan::of(kernel, tiling, dim, true) {
        Ok(plan) => build::in_parts(&plan, settings, tiling, target, parts).map(Ok),
        Err(obstacle) => Ok(Err(obstacle)),
    }
}

/// Why `dim` cannot be split, if it cannot.
pub fn obstacle(kernel: &Kernel, tiling: &Tiling, dim: Dim) -> Option<Obstacle> {
    Plan::of(kernel, tiling, dim, true).err()
}

/// `kernel` with the work along a looped dim gathered into sweeps, if that saves a pass over memory.
pub fn fused(kernel: &Kernel, tiling: &Tiling) -> Option<Stage> {
    let looped = (0..tiling.dims.len() as u32).map(Dim).filter(|dim| tiling.of(*dim).role == Role::Loop);
    let plans = looped.filter_map(|dim| Plan::of(kernel, tiling, dim, false).ok());
    // A loop with products is pipelined best on its own.
    let pays = |plan: &Plan| plan.has_running_sum() || tiling.waves.is_none() && plan.shares_a_sweep();
    plans.into_iter().find(pays).map(|plan| build::in_one_workgroup(&plan, tiling))
}
