//! The contents of a bundle, and its file.

use super::seal::{Format, damaged};
use super::{fingerprint, validate};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use wave_core::compiled::Variant;
use wave_core::ir::{Kernel, Signature};
use wave_core::{Error, Result, Target};

const FORMAT: Format = Format { name: "a bundle", mark: *b"WAVEBNDL", version: 2 };

/// All that a bundle holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// By the name that each was added under.
    pub kernels: BTreeMap<String, Bundled>,
}

/// One kernel, compiled for some targets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bundled {
    /// The fingerprint of its IR.
    pub ir: String,
    /// What a launch must supply and satisfy.
    pub signature: Signature,
    /// A launch takes the first variant of its target whose facts hold.
    pub targets: Vec<(Target, Vec<Variant>)>,
}

impl Contents {
    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let variants = self.kernels.values().flat_map(|kernel| &kernel.targets).flat_map(|target| &target.1);
        Format { version: variants.map(Variant::format_version).max().unwrap_or(1), ..FORMAT }.seal(self)
    }

    /// Reads a file, which an error calls `subject`.
    pub fn from_bytes(subject: &str, bytes: &[u8]) -> Result<Self> {
        let contents: Self = FORMAT.open(subject, bytes)?;
        for (name, Bundled { signature, targets, .. }) in &contents.kernels {
            let mut variants = targets.iter().flat_map(|entry| &entry.1);
            if !(validate::signature(signature) && variants.all(|variant| validate::variant(signature, variant))) {
                return Err(damaged(subject, format_args!("the launch plan of `{name}` makes no sense")));
            }
        }
        Ok(contents)
    }

    /// Takes in the kernels of `other`, or none of them. One that is here already gains its targets and variants.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        let clashes = |(name, new): &(&String, &Bundled)| self.kernels.get(*name).is_some_and(|old| !old.is(new));
        if let Some((name, _)) = other.kernels.iter().find(clashes) {
            return Err(Error::new(format!("the bundle has another kernel called `{name}`"))
                .help("kernels that share a name may differ only in their sizes and constraints"));
        }
        for (name, Bundled { ir, signature, targets }) in other.kernels {
            let kernel = self.kernels.entry(name).or_insert(Bundled { ir, signature, targets: Vec::new() });
            targets.into_iter().for_each(|(target, variants)| kernel.extend(target, variants));
        }
        Ok(())
    }
}

impl Bundled {
    /// `kernel`, with the variants that the compiler made of it.
    pub fn new(kernel: &Kernel, targets: Vec<(Target, Vec<Variant>)>) -> Self {
        Self { ir: fingerprint(kernel).to_string(), signature: kernel.signature.clone(), targets }
    }

    /// Whether the two may share variants. Those count on the signature's order of dims, and on all of its conditions.
    fn is(&self, other: &Self) -> bool {
        let placeless = |kernel: &Self| {
            let mut signature = kernel.signature.clone();
            signature.assumptions.iter_mut().for_each(|promise| promise.source.clear());
            signature
        };
        self.ir == other.ir && placeless(self) == placeless(other)
    }

    /// A variant replaces one with the same facts. Those with more sizes fixed go first, or none would reach them.
    fn extend(&mut self, target: Target, new: Vec<Variant>) {
        let place = self.targets.iter().position(|entry| entry.0 == target).unwrap_or_else(|| {
            self.targets.push((target, Vec::new()));
            self.targets.len() - 1
        });
        let variants = &mut self.targets[place].1;
        variants.retain(|old| new.iter().all(|new| new.facts != old.facts));
        variants.extend(new);
        variants.sort_by_key(|variant| Reverse(variant.facts.sizes().count()));
    }
}
