//! The reference interpreter as a device.

use super::host::{HostBytes, apart_from_rayon, with_host_memory};
use crate::{Argument, Specialised};
use wave_core::Result;
use wave_core::interpret::{self, Strided};
use wave_core::ir::{Block, Dim, Kernel, OpKind};
use wave_core::limits::REFERENCE_ELEMENTS;
use wave_core::tiling::Tiling;

/// Runs a kernel on checked arguments. What it prints goes to standard error.
pub(crate) fn run(kernel: &Specialised, lengths: &[u32], arguments: &[Argument]) -> Result<()> {
    let workers = kernel.kernel.workers().iter().zip(kernel.tiling.workers());
    let most = workers.map(|(own, tiling)| held(own, tiling, lengths, &own.body, &tiling.grid)).max();
    with_arguments(arguments, most.unwrap_or(0), |lent| {
        let mut print = |text: &str| eprintln!("{text}");
        apart_from_rayon(|| interpret::run(&kernel.kernel, &kernel.tiling, lengths, lent, &mut print))?
    })
}

/// The bytes that the interpreter keeps for the values of `block`, in which it holds one tile of each `tiled` dim and
/// the whole of any other.
fn held(kernel: &Kernel, tiling: &Tiling, lengths: &[u32], block: &Block, tiled: &[Dim]) -> u64 {
    let window = |dim: &Dim| {
        let tile = if tiled.contains(dim) { tiling.of(*dim).tile } else { u32::MAX };
        u64::from(lengths[dim.index()].min(tile))
    };
    let values = block.args.iter().chain(block.ops.iter().flat_map(|op| &op.results));
    let counts = values.map(|value| kernel.ty(*value).dims.iter().map(window).fold(1, u64::saturating_mul));
    // The interpreter refuses a larger one itself, and names its line.
    let own = counts.filter(|&count| count <= REFERENCE_ELEMENTS as u64).sum::<u64>() * size_of::<u64>() as u64;
    let nested = block.ops.iter().flat_map(|op| {
        let looped = if let OpKind::Loop(looped) = &op.kind { looped.range.dim() } else { None };
        op.kind
            .blocks()
            .into_iter()
            .map(move |inner| held(kernel, tiling, lengths, inner, &[tiled, looped.as_slice()].concat()))
    });
    own + nested.sum::<u64>()
}

/// Lends checked arguments, as an interpreter takes them, to `run`, which needs `more` bytes of its own.
pub(super) fn with_arguments(
    arguments: &[Argument],
    more: u64,
    run: impl FnOnce(&mut [interpret::Argument]) -> Result<()>,
) -> Result<()> {
    with_host_memory(arguments, more, |tensors| {
        let mut lent = Vec::new();
        for (bytes, argument) in tensors.into_iter().zip(arguments) {
            let (shape, strides) =
                argument.tensor().map(|tensor| (tensor.shape(), tensor.strides())).unwrap_or_default();
            lent.push(match bytes {
                HostBytes::None => interpret::Argument::Scalar(argument.literal()),
                HostBytes::Input(bytes) => interpret::Argument::Input(Strided { bytes, shape, strides }),
                HostBytes::Output(bytes) => interpret::Argument::Output(Strided { bytes, shape, strides }),
            });
        }
        run(&mut lent)
    })
}
