//! The table of cases that every device runs.

mod atomics;
mod attention;
mod attention_edges;
mod bundles;
mod casts;
mod changing_shapes;
mod control;
mod conversion;
mod driver;
mod edges;
mod extremes;
mod gradients;
mod hopper_edges;
mod in_place;
mod joined;
mod language;
mod launches;
mod layers;
mod library;
mod merges;
mod model;
mod model_layers;
mod named_tiles;
mod numbers;
mod operations;
mod packed;
mod phases;
mod philox;
mod pipelines;
mod placement;
mod printing;
mod products;
mod queues;
mod reductions;
mod regressions;
mod repacking;
mod sampling;
mod shifts;
mod sorting;
mod streams;
mod sweeps;
mod tensors;
mod tuning;
mod unsigned;
mod user_kernels;
mod views;
mod while_loops;

pub use gradients::{Problem, in_one_pass, refusals as gradient_refusals};
pub use joined::one_instruction_does_neighbours;
pub use library::Check;
pub use placement::{Placed, Placement};
pub use shifts::lags_where_it_may;

use crate::Case;
use examples::Size;

pub fn cases() -> Vec<Case> {
    let groups = [
        ("tensors", tensors::all()),
        ("launches", launches::all()),
        ("streams", streams::all()),
        ("queues", queues::all()),
        ("bundles", bundles::all()),
        ("tuning", tuning::all()),
        ("operations", operations::all()),
        ("casts", casts::all()),
        ("changing_shapes", changing_shapes::all()),
        ("philox", philox::all()),
        ("unsigned", unsigned::all()),
        ("reductions", reductions::all()),
        ("sweeps", sweeps::all()),
        ("while_loops", while_loops::all()),
        ("printing", printing::all()),
        ("shifts", shifts::all()),
        ("merges", merges::all()),
        ("sorting", sorting::all()),
        ("sampling", sampling::all()),
        ("named_tiles", named_tiles::all()),
        ("products", products::all()),
        ("repacking", repacking::all()),
        ("joined", joined::all()),
        ("atomics", atomics::all()),
        ("in_place", in_place::all()),
        ("control", control::all()),
        ("views", views::all()),
        ("language", language::all()),
        ("gradients", gradients::all()),
        ("library", library::all()),
        ("library::attention", attention::all()),
        ("packed", packed::all()),
        ("phases", phases::all()),
        ("library::layers", layers::all()),
        ("library::model_layers", model_layers::all()),
        ("edges", edges::all()),
        ("edges::attention", attention_edges::all()),
        ("edges::extremes", extremes::all()),
        ("edges::hopper", hopper_edges::all()),
        ("pipelines", pipelines::all()),
        ("regressions", regressions::all()),
        ("user_kernels", user_kernels::all()),
        ("random", crate::random::quick()),
        ("examples", examples(Size::Small).collect()),
        ("model", model::all()),
        ("full_size", examples(Size::Full).map(Case::on_request).collect()),
    ];
    let named = |(group, cases): (&'static str, Vec<Case>)| {
        cases.into_iter().map(move |case| Case { name: format!("{group}::{}", case.name), ..case })
    };
    groups.into_iter().flat_map(named).collect()
}

fn examples(size: Size) -> impl Iterator<Item = Case> {
    examples::ALL
        .iter()
        .map(move |example| Case::new(example.name, move |device| Ok((example.run)(device, size).map(drop)?)))
}

/// For each type, a case of a function that is generic over it.
macro_rules! for_types {
    ($function:ident: floats $($more:ty)*) => {
        $crate::device::for_types!($function: wave::f8E4M3 wave::f8E5M2 wave::f8E4M3FNUZ wave::f8E5M2FNUZ wave::f16 wave::bf16 f32 f64 $($more)*)
    };
    ($function:ident: $($ty:ty)*) => {
        vec![$($crate::Case::new(format!("{}::{}", stringify!($function), <$ty as wave::Element>::DTYPE), $function::<$ty>)),*]
    };
}
use for_types;
