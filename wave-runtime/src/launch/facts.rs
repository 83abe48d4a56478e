//! Which facts a launch is compiled for, and whether a launch keeps those of code that was compiled earlier.

use super::Argument;
use crate::tensor::{AnyTensor, Layout};
use wave_core::facts::{DimFacts, Facts, ParamFacts};
use wave_core::ir::{Dim, ParamInfo, Signature};
use wave_core::tiling::Tiling;
use wave_core::{Error, Literal, Result};

/// The width of the widest access, in bytes.
pub(super) const ALIGNMENT: usize = 16;

/// All that is true of an argument.
pub(super) fn observe(argument: &Argument) -> ParamFacts {
    match argument.tensor() {
        Some(tensor) => of_tensor(&tensor.layout, tensor.element_bytes(), tensor.start(), unit_axis(&tensor.layout)),
        None => ParamFacts { positive: is_positive(argument.literal()), ..ParamFacts::default() },
    }
}

/// What is true of the arguments, less what would come and go with the lengths of the `dynamic` dims. A tensor counts as
/// unaligned if its last dim is ragged in any tensor, or without `each_dim` if any dynamic dim is.
pub(super) fn observe_loosely(
    signature: &Signature,
    arguments: &[Argument],
    dynamic: &[bool],
    each_dim: bool,
) -> Vec<ParamFacts> {
    let rows = signature.params.iter().zip(arguments).map(|(param, argument)| {
        let (dim, tensor) = (*param.axes.as_ref()?.last().filter(|dim| dynamic[dim.index()])?, argument.tensor()?);
        Some((dim, tensor, *tensor.shape().last()?))
    });
    let ragged = rows
        .clone()
        .flatten()
        .filter(|(_, tensor, length)| *length == 0 || !(length * tensor.element_bytes()).is_multiple_of(ALIGNMENT));
    let ragged: Vec<_> = ragged.map(|(dim, ..)| dim).collect();
    let loosely = |(argument, row): (&Argument, Option<(Dim, &AnyTensor, usize)>)| match row {
        Some((dim, tensor, length)) if ragged.iter().any(|other| *other == dim || !each_dim) => {
            let unit_axis = if length <= 1 { Some(tensor.shape().len() - 1) } else { unit_axis(&tensor.layout) };
            let facts = of_tensor(&tensor.layout, tensor.element_bytes(), tensor.start(), unit_axis);
            ParamFacts { aligned: false, mappable: false, ..facts }
        }
        _ => observe(argument),
    };
    arguments.iter().zip(rows).map(loosely).collect()
}

pub(super) fn is_positive(value: Literal) -> bool {
    const LIMIT: f64 = (1 << 30) as f64;
    value.dtype.is_float() && (1.0 / LIMIT..=LIMIT).contains(&value.to_f64())
}

/// The last axis that steps by one element. Failing that, a last axis that takes no step will do.
fn unit_axis(layout: &Layout) -> Option<usize> {
    let stepping = (0..layout.shape.len()).rfind(|&axis| layout.shape[axis] > 1 && layout.strides[axis] == 1);
    stepping.or(layout.shape.len().checked_sub(1).filter(|&last| layout.shape[last] <= 1))
}

fn of_tensor(layout: &Layout, size: usize, address: u64, unit_axis: Option<usize>) -> ParamFacts {
    let long = (0..layout.shape.len()).filter(|&axis| layout.shape[axis] > 1 && Some(axis) != unit_axis);
    let mut strides = long.map(|axis| layout.strides[axis] * size);
    ParamFacts {
        unit_axis: unit_axis.map(|axis| axis as u32),
        aligned: address.is_multiple_of(ALIGNMENT as u64) && strides.clone().all(|s| s.is_multiple_of(ALIGNMENT)),
        small: layout.span() * size < 1 << 31,
        mappable: layout.count() > 0 && strides.all(|stride| (1..1 << 40).contains(&stride)),
        positive: false,
    }
}

/// The stride that the code is given. That of an axis with one index means nothing and may be any number, which would
/// break the facts; zero keeps them all.
pub(super) fn stride(argument: &Argument, axis: u32) -> i64 {
    let layout = &argument.tensor().expect("only tensors have strides").layout;
    if layout.shape[axis as usize] > 1 { layout.strides[axis as usize] as i64 } else { 0 }
}

/// Which launches code that is compiled ahead of time is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Each tensor's last axis has a stride of 1, and its rows are aligned.
    Rows {
        /// Rows whose length is dynamic need not be aligned.
        ragged: bool,
        /// Tensors may also be empty, broadcast or over 2 GiB, and scalars may have any value.
        unusual: bool,
    },
    /// All of them.
    General,
}

impl Reach {
    /// Contiguous, aligned tensors.
    pub const USUAL: Self = Self::Rows { ragged: false, unusual: false };

    /// The variants of a bundled kernel, the fastest first.
    pub const ALL: [Self; 5] = [
        Self::USUAL,
        Self::Rows { ragged: false, unusual: true },
        Self::Rows { ragged: true, unusual: false },
        Self::Rows { ragged: true, unusual: true },
        Self::General,
    ];
}

/// What is true of an argument in all launches within `reach`. A length that is not known is taken to be a small one
/// that keeps rows aligned.
pub(super) fn suppose(param: &ParamInfo, lengths: &[Option<u32>], reach: Reach) -> Result<ParamFacts> {
    let Reach::Rows { ragged, unusual } = reach else { return Ok(ParamFacts::default()) };
    let Some(axes) = &param.axes else {
        return Ok(ParamFacts { positive: param.dtype.is_float() && !unusual, ..ParamFacts::default() });
    };
    let guess = |axis: usize| if axis + 1 == axes.len() { ALIGNMENT } else { 2 };
    let length = |(axis, dim): (usize, &Dim)| lengths[dim.index()].map_or(guess(axis), |length| length as usize);
    let layout = Layout::contiguous(0, &axes.iter().enumerate().map(length).collect::<Vec<_>>())?;
    let usual = of_tensor(&layout, param.dtype.bytes() as usize, 0, unit_axis(&layout));
    let fixed_rows = axes.last().is_some_and(|dim| lengths[dim.index()].is_some());
    Ok(ParamFacts {
        aligned: usual.aligned && (fixed_rows || !ragged),
        small: usual.small && !unusual,
        mappable: usual.mappable && !unusual,
        ..usual
    })
}

/// The facts to compile for. They are few, so that lengths which differ little share their code.
///
/// Of a dim that is `dynamic` or has no length, the code learns only what its aligned tensors need.
pub(super) fn choose(
    signature: &Signature,
    tiling: &Tiling,
    lengths: &[Option<u32>],
    dynamic: &[bool],
    params: Vec<ParamFacts>,
) -> Facts {
    let is_single = |dim: &Dim| lengths[dim.index()] == Some(1) && !dynamic[dim.index()];
    let of_dim = |tiling: &Tiling, i: usize| {
        let (cut, length) = (tiling.dims[i], lengths[i]);
        let along = signature.params.iter().zip(&params).filter_map(|(param, facts)| {
            let axes = param.axes.as_ref()?;
            let unit_axis = facts.unit_axis? as usize;
            // A single column has no rows to align, and a tile of one element along it takes no vector.
            let is_column = cut.tile == 1 && unit_axis + 1 < axes.len() && axes[unit_axis + 1..].iter().all(is_single);
            (axes[unit_axis].index() == i).then_some((param, facts.aligned && axes.len() > 1 && !is_column))
        });
        let vectors = along.clone().filter(|row| row.1).map(|(param, _)| ALIGNMENT as u32 / param.dtype.bytes());
        let for_rows = vectors.filter(|&n| length.is_none_or(|len| len.is_multiple_of(n))).max().unwrap_or(1);
        match (cut.size, length.filter(|_| !dynamic[i])) {
            (Some(size), _) => DimFacts::Exactly(size),
            (None, Some(1)) => DimFacts::Exactly(1),
            // A tile can be shorter than a vector: that of a dim which only a view indexes is 1.
            (None, Some(length)) if length.is_multiple_of(cut.tile) => {
                DimFacts::MultipleOf(cut.tile << for_rows.ilog2().saturating_sub(cut.tile.trailing_zeros()))
            }
            (None, Some(length)) if along.count() > 0 => {
                DimFacts::MultipleOf(1 << length.trailing_zeros().min(ALIGNMENT.ilog2()))
            }
            (None, _) => DimFacts::MultipleOf(for_rows),
        }
    };
    let of_all = |i| tiling.workers().iter().map(|own| of_dim(own, i)).reduce(both).expect("some kernel does the work");
    Facts { dims: (0..lengths.len()).map(of_all).collect(), params }
}

/// What two facts about one length say together.
fn both(a: DimFacts, b: DimFacts) -> DimFacts {
    match (a, b) {
        (DimFacts::Exactly(length), _) | (_, DimFacts::Exactly(length)) => DimFacts::Exactly(length),
        (DimFacts::MultipleOf(a), DimFacts::MultipleOf(b)) => {
            let common = (1..=b).filter_map(|times| a.checked_mul(times)).find(|multiple| multiple.is_multiple_of(b));
            DimFacts::MultipleOf(common.unwrap_or(a))
        }
    }
}

/// Checks that a launch keeps `facts`. The error names the first that it breaks.
pub(super) fn check(signature: &Signature, facts: &Facts, lengths: &[u32], arguments: &[Argument]) -> Result<()> {
    let broken = |what| Err(Error::new(format!("`{}` was compiled for launches where {what}", signature.name)));
    for ((name, fact), &length) in signature.dims.iter().zip(&facts.dims).zip(lengths) {
        match *fact {
            DimFacts::Exactly(n) if length != n => return broken(format!("`{name}` is {n}, and it is {length}")),
            DimFacts::MultipleOf(n) if !length.is_multiple_of(n) => {
                return broken(format!("`{name}` is a multiple of {n}, and it is {length}"));
            }
            _ => {}
        }
    }
    for ((ParamInfo { name, .. }, wanted), argument) in signature.params.iter().zip(&facts.params).zip(arguments) {
        let Some(tensor) = argument.tensor() else {
            if wanted.positive && !is_positive(argument.literal()) {
                return broken(format!("`{name}` is between 2⁻³⁰ and 2³⁰, and it is {}", argument.literal()));
            }
            continue;
        };
        let (layout, unit) = (&tensor.layout, wanted.unit_axis.map(|axis| axis as usize));
        let actual = of_tensor(layout, tensor.element_bytes(), tensor.start(), unit);
        let what = match unit {
            Some(axis) if layout.shape[axis] > 1 && layout.strides[axis] != 1 => {
                format!("has a stride of 1 on axis {axis}")
            }
            _ if wanted.aligned && !actual.aligned => format!("has its address and rows aligned to {ALIGNMENT} bytes"),
            _ if wanted.small && !actual.small => "spans less than 2 GiB".into(),
            _ if wanted.mappable && !actual.mappable => "is not empty and has no stride of 0".into(),
            _ => continue,
        };
        return broken(format!("`{name}` {what}, and it is {tensor:?} at {:#x}", tensor.start()));
    }
    Ok(())
}
