//! Tiles each of a kernel's subkernels on its own, under those of the constraints that suit it.

use super::cost::DISPATCH_OVERHEAD;
use super::search::Search;
use super::{DimTiling, Draft, Role, Tiling, Usage, find_dim};
use crate::constraints::Settings;
use crate::ir::{Kernel, OpKind, ParamInfo};
use crate::{Error, Result, Target};

pub(super) fn choose(kernel: &Kernel, settings: &Settings, target: Target, lengths: &[Option<u32>]) -> Result<Tiling> {
    let own_settings = subkernel_settings(kernel, settings)?;
    let choose = |(subkernel, settings)| Tiling::choose(subkernel, settings, target, lengths);
    let subkernels: Vec<_> = kernel.subkernels.iter().zip(&own_settings).map(choose).collect::<Result<_>>()?;
    let size = |dim: usize| subkernels.iter().find_map(|tiling| tiling.dims[dim].size);
    let dims = (0..lengths.len()).map(|dim| DimTiling { role: Role::Whole, tile: 1, size: size(dim) }).collect();
    let is_small = |temporary: &ParamInfo| {
        // A row is padded by less than 16 elements, and an empty axis to one.
        let axes = temporary.axes.iter().flatten().rev().zip([16].into_iter().chain(std::iter::repeat(1)));
        let padded =
            axes.map(|(dim, step)| Some(f64::from(lengths[dim.index()]?.max(1).checked_next_multiple_of(step)?)));
        padded
            .product::<Option<f64>>()
            .is_some_and(|count| count * f64::from(temporary.dtype.bytes()) < f64::from(i32::MAX))
    };
    let has_small_temporaries =
        kernel.subkernels[0].signature.params[kernel.signature.params.len()..].iter().all(is_small);
    Ok(Tiling { dims, subkernels, has_small_temporaries, ..Tiling::default() })
}

/// About how long the subkernels take, to rank two arrangements of one kernel. It is infinite if one has no tiling.
pub(crate) fn subkernel_clocks(kernel: &Kernel, settings: &Settings, target: Target, lengths: &[Option<u32>]) -> f64 {
    let of_one = |(kernel, settings): (&Kernel, &Settings)| {
        let usage = Usage::of(kernel);
        let (lengths, dims) = (lengths.to_vec(), vec![None; lengths.len()]);
        let mut draft = Draft { kernel, settings, target, pinned: None, usage: &usage, lengths, dims };
        draft.apply(settings)?;
        let search = Search::new(&draft);
        Ok(DISPATCH_OVERHEAD
            + if usage.products.is_empty() { search.streaming_clocks() } else { search.best()?.clocks })
    };
    let total =
        subkernel_settings(kernel, settings).and_then(|own| kernel.subkernels.iter().zip(&own).map(of_one).sum());
    total.unwrap_or(f64::INFINITY)
}

/// The constraints of each subkernel. If any has a product, those with none get only the constraints on lengths.
/// `workgroup` applies where a dim is spread over workgroups, and `tiling` and `split` where it is summed over.
pub fn subkernel_settings(kernel: &Kernel, settings: &Settings) -> Result<Vec<Settings>> {
    let has_product = |it: &Kernel| it.body.ops.iter().any(|op| op.contains(|kind| matches!(kind, OpKind::Mma { .. })));
    let any_product = kernel.subkernels.iter().any(has_product);
    let of_all = Settings {
        size: settings.size.clone(),
        dynamic: settings.dynamic.clone(),
        watchdog: settings.watchdog,
        ..Settings::default()
    };
    let own = |it: &Kernel| if has_product(it) == any_product { suited(it, settings) } else { of_all.clone() };
    let all: Vec<_> = kernel.subkernels.iter().map(own).collect();
    type Entries = fn(&Settings) -> &[(String, u32)];
    let by_dim: [(&str, Entries); 6] = [
        ("workgroup", |it| &it.workgroup),
        ("tiling", |it| &it.tiling),
        ("split", |it| &it.split),
        ("waves", |it| &it.waves),
        ("vector", |it| &it.vector),
        ("cluster", |it| it.cluster.as_slice()),
    ];
    for (constraint, entries) in by_dim {
        if let Some((name, value)) =
            entries(settings).iter().find(|entry| all.iter().all(|own| !entries(own).contains(entry)))
        {
            find_dim(kernel, name, constraint)?;
            let message = format!("`{constraint}({name} = {value})` suits no part of `{}`", kernel.signature.name);
            let help =
                "`tiling` and `split` take a dim that some part sums over, and the others one that it writes along";
            return Err(Error::new(message).at(kernel.location).help(help));
        }
    }
    Ok(all)
}

fn suited(subkernel: &Kernel, settings: &Settings) -> Settings {
    let usage = Usage::of(subkernel);
    let is_summed = |name: &str| {
        let usage = usage.dims[find_dim(subkernel, name, "").ok()?.index()];
        usage.in_tile.then_some(usage.looped.or(usage.reduced).is_some())
    };
    let those = |entries: &[(String, u32)], summed| {
        Vec::from_iter(entries.iter().filter(|(name, _)| is_summed(name) == Some(summed)).cloned())
    };
    let mut vector = settings.vector.clone();
    vector.retain(|(name, _)| is_summed(name).is_some());
    Settings {
        workgroup: those(&settings.workgroup, false),
        tiling: those(&settings.tiling, true),
        split: those(&settings.split, true),
        waves: those(&settings.waves, false),
        cluster: those(settings.cluster.as_slice(), false).pop(),
        vector,
        ..settings.clone()
    }
}
