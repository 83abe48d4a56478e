//! Which launches share a tuning result.

use crate::Device;
use crate::launch::lengths::Lengths;
use crate::launch::{Argument, Traced, facts};
use crate::store::{Digest, fingerprint};
use wave_core::{Result, Target};

pub(super) struct Class<'a> {
    /// The emulator has none.
    model: Option<&'a str>,
    target: Target,
    /// Each dim's length, rounded up to a power of two.
    lengths: Vec<(&'a str, u32)>,
    /// Each tensor whose rows are not contiguous and aligned, with its axis of stride 1, and whether that is its last.
    layouts: Vec<(&'a str, Option<u32>, bool)>,
    traced: &'a Traced,
}

impl<'a> Class<'a> {
    pub fn of(traced: &'a Traced, device: &'a Device, arguments: &[Argument]) -> Result<Self> {
        let signature = &traced.kernel.signature;
        let lengths = signature.dims.iter().zip(Lengths::new(signature, Some(arguments))?.known());
        let lengths = lengths.filter_map(|(name, length)| Some((&**name, length?.next_power_of_two()))).collect();
        let layouts = signature.params.iter().zip(arguments).filter_map(|(param, argument)| {
            let (last, facts) = (param.axes.as_ref()?.len().checked_sub(1)? as u32, facts::observe(argument));
            let in_rows = facts.unit_axis == Some(last);
            (!(in_rows && facts.aligned)).then_some((&*param.name, facts.unit_axis, in_rows))
        });
        let model = device.gpu().map(|gpu| &*gpu.info().model);
        Ok(Self { model, target: device.target(), lengths, layouts: layouts.collect(), traced })
    }

    /// The name of the result's file, which is the same in every release. Beside the class, it stands for the kernel
    /// and the caller's constraints, and for no text that is meant for reading.
    pub fn key(&self) -> String {
        let Self { model, target, layouts, traced, .. } = self;
        let (mut lengths, mut constraints) = (self.lengths.clone(), traced.overrides.entries());
        lengths.sort_unstable();
        // The order of the dims within one constraint has a meaning.
        constraints.sort_by(|a, b| a.0.split('.').next().cmp(&b.0.split('.').next()));
        let kernel = traced.fingerprint.get_or_init(|| fingerprint(&traced.kernel));
        Digest::of(&(kernel, constraints, model, target, lengths, layouts)).to_string()
    }

    pub fn device(&self) -> String {
        format!("{} ({})", self.model.unwrap_or("the emulator"), self.target)
    }

    pub fn shapes(&self) -> String {
        let lengths = self.lengths.iter().map(|(name, length)| format!("{name} ≤ {length}"));
        let layouts = self.layouts.iter().map(|layout| match layout {
            (name, None, _) => format!("{name} strided"),
            (name, _, true) => format!("{name} unaligned"),
            (name, Some(axis), false) => format!("{name} contiguous along axis {axis}"),
        });
        lengths.chain(layouts).collect::<Vec<_>>().join(", ")
    }
}
