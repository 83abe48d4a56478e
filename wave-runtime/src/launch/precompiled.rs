//! Code that was compiled earlier, and the choice among its variants.

use super::code::Code;
use super::lengths::Lengths;
use super::{Argument, arguments, facts};
use crate::Device;
use crate::device::Engine;
use std::sync::Arc;
use wave_core::compiled::Variant;
use wave_core::ir::{Dim, Signature};
use wave_core::{Error, Result, Target};

pub(super) struct Precompiled {
    pub signature: Signature,
    targets: Vec<(Target, Vec<Arc<Code>>)>,
}

impl Precompiled {
    pub fn new(signature: Signature, targets: impl IntoIterator<Item = (Target, Vec<Variant>)>) -> Self {
        let load = |(target, variants): (Target, Vec<Variant>)| (target, variants.into_iter().map(Code::new).collect());
        Self { signature, targets: targets.into_iter().map(load).collect() }
    }

    /// The first variant whose facts hold, for the best target that has one, with the dims' lengths.
    pub fn choose(&self, device: &Device, arguments: &[Argument]) -> Result<(Arc<Code>, Vec<u32>)> {
        arguments::check_outputs(&self.signature, arguments)?;
        // A mistake that no variant is to blame for comes first.
        Lengths::new(&self.signature, Some(arguments))?;
        let of_target = |target| self.targets.iter().filter(move |entry| entry.0 == target).flat_map(|entry| &entry.1);
        let variants: Vec<_> = device.targets().into_iter().flat_map(of_target).collect();
        let mut refusal = self.wrong_device(device);
        for &code in &variants {
            match self.lengths(&code.variant, arguments) {
                Ok(lengths) => return Ok((code.clone(), lengths)),
                Err(why) => refusal = why,
            }
        }
        let mut sizes: Vec<_> = variants.iter().map(|code| self.sizes(&code.variant)).collect();
        sizes.dedup();
        Err(if sizes.len() > 1 { refusal.help(format!("there is code for {}", sizes.join("; "))) } else { refusal })
    }

    /// The lengths that the first variant fixes, of those that agree with `arguments`.
    pub fn sizes_for(&self, arguments: &[Argument]) -> Vec<(Dim, u32)> {
        let all =
            self.targets.iter().flat_map(|(_, variants)| variants).map(|code| code.variant.facts.sizes().collect());
        let agree = |sizes: &Vec<_>| {
            Lengths::new(&self.signature, Some(arguments)).and_then(|mut lengths| lengths.fix(sizes.clone())).is_ok()
        };
        all.into_iter().find(agree).unwrap_or_default()
    }

    pub fn wrong_device(&self, device: &Device) -> Error {
        let targets: Vec<_> = self.targets.iter().map(|entry| entry.0.name()).collect();
        let (name, targets) = (&self.signature.name, targets.join(", "));
        let error = Error::new(format!("`{name}` was compiled for {targets}, so it cannot run on {device}"));
        match device.engine() {
            Engine::Reference | Engine::Simulator => error.help("compiled code runs on a GPU or in the emulator"),
            _ => error.help(format!("compile it for {}", device.target())),
        }
    }

    fn lengths(&self, variant: &Variant, arguments: &[Argument]) -> Result<Vec<u32>> {
        let mut lengths = Lengths::new(&self.signature, Some(arguments))?;
        lengths.fix(variant.facts.sizes())?;
        lengths.tile(variant.tiles.clone())?;
        lengths.check_assumptions()?;
        let lengths = lengths.all()?;
        facts::check(&self.signature, &variant.facts, &lengths, arguments).map(|()| lengths)
    }

    /// As in `D = 64, DV = 64`.
    fn sizes(&self, variant: &Variant) -> String {
        let sizes = variant.facts.sizes().map(|(dim, size)| format!("{} = {size}", self.signature.dims[dim.index()]));
        sizes.reduce(|all, size| format!("{all}, {size}")).unwrap_or("any sizes".into())
    }
}
