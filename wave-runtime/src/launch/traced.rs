//! A kernel that is compiled as its launches need it.

use super::code::Code;
use super::lengths::Lengths;
use super::plan::Plan;
use super::specialise::{Occasion, sizes, specialise};
use super::variety::{FIXED_LAUNCHES, Generality, Variety, is_large};
use super::{Adviser, Argument, Compiler, Specialised, arguments};
use crate::store::Digest;
use crate::{Device, Simulator};
use parking_lot::Mutex;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use wave_core::ir::{Dim, Kernel};
use wave_core::{Constraints, Definition, Problem, Result, Target};

pub(super) struct Traced {
    pub definition: Definition,
    pub kernel: Arc<Kernel>,
    /// The caller's constraints.
    pub overrides: Constraints,
    pub compiler: Compiler,
    pub simulator: Simulator,
    pub adviser: Option<Adviser>,
    /// All of the IR, as text.
    pub ir: OnceLock<Arc<str>>,
    pub fingerprint: OnceLock<Digest>,
    pub variety: Mutex<Variety>,
}

impl Traced {
    /// What to compile for a launch, with `tuned` over all other constraints, and the dims' lengths.
    pub fn specialise(
        &self,
        tuned: &Constraints,
        device: &Device,
        arguments: &[Argument],
    ) -> Result<(Specialised, Vec<u32>)> {
        arguments::check_outputs(&self.kernel.signature, arguments)?;
        specialise(
            &self.definition,
            &self.overrides.clone().overridden_by(tuned),
            Occasion::Launch(device, arguments, None),
        )
    }

    /// The lengths that the constraints fix, on the first target, for a launch with these `lengths`.
    pub fn sizes(&self, lengths: &Lengths) -> Result<Vec<(Dim, u32)>> {
        let problem = Problem::new(Target::Gfx942, &self.kernel.signature, &lengths.known(), None);
        let sizes =
            sizes(&self.kernel, self.definition.constraints(&problem).overridden_by(&self.overrides).settings())?;
        Ok(sizes.into_iter().filter(|(dim, _)| lengths.of(*dim).is_err()).collect())
    }

    pub fn plan(&self, tuned: &Constraints, device: &Device, arguments: &[Argument]) -> Result<Plan> {
        let (request, lengths) = self.specialise(tuned, device, arguments)?;
        Plan::new(self.code(&request)?, device, lengths, arguments)
    }

    /// The plan of a launch that has not been tuned, which the adviser sees.
    pub fn default_plan(&self, device: &Device, arguments: &[Argument]) -> Result<Plan> {
        let (best, lengths) = self.specialise(&Constraints::new(), device, arguments)?;
        let changing = self.variety.lock().changing_dims(&best, &lengths, arguments);
        // Some kernels compile only for a known length, such as one that rearranges a tile along it.
        let general = changing.and_then(|dims| self.general(dims, device, arguments).ok());
        let trial = if general.is_some() && is_large(arguments) { FIXED_LAUNCHES } else { 0 };
        let (request, lengths, code) =
            general.map_or_else(|| self.code(&best).map(|code| (best, lengths, code)), Ok)?;
        self.variety.lock().note(&request);
        if let Some(adviser) = self.adviser {
            adviser(&request, &code.variant, !code.is_judged.swap(true, Ordering::Relaxed));
        }
        Ok(Plan::new(code, device, lengths, arguments)?.on_trial(trial))
    }

    /// Code that serves other lengths of `dims` too, with the dims' lengths, which may depend on its tiles.
    fn general(
        &self,
        dims: Vec<bool>,
        device: &Device,
        arguments: &[Argument],
    ) -> Result<(Specialised, Vec<u32>, Arc<Code>)> {
        let request = |by_class| {
            let generality = Generality { dims: dims.clone(), by_class };
            specialise(&self.definition, &self.overrides, Occasion::Launch(device, arguments, Some(&generality)))
        };
        let classed = request(true)?;
        let is_admitted = self.variety.lock().admits(&classed.0);
        let (request, lengths) = if is_admitted { classed } else { request(false).unwrap_or(classed) };
        self.code(&request).map(|code| (request, lengths, code))
    }

    fn code(&self, request: &Specialised) -> Result<Arc<Code>> {
        let text = || format!("{:?}", request.kernel).into();
        let ir = if Arc::ptr_eq(&request.kernel, &self.kernel) { self.ir.get_or_init(text).clone() } else { text() };
        Code::obtain(ir, request, self.compiler)
    }
}
