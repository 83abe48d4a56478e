//! Compiles a kernel that is made of subkernels. Each backs off on its own, and their dispatches then share one code object.

use crate::passes::Scheduled;
use crate::tile::Temporaries;
use crate::{Request, backoff};
use wave_core::Result;
use wave_core::constraints::Settings;
use wave_core::facts::{Facts, ParamFacts};
use wave_core::tiling::subkernel_settings;

/// What the requests for the subkernels of `whole` borrow.
pub(crate) struct Subkernels<'a> {
    whole: &'a Request<'a>,
    settings: Vec<Settings>,
    facts: Facts,
    temporaries: Temporaries,
}

impl<'a> Subkernels<'a> {
    pub fn of(whole: &'a Request<'a>) -> Result<Option<Self>> {
        let Some(first) = whole.kernel.subkernels.first() else { return Ok(None) };
        let known = ParamFacts { mappable: true, small: whole.tiling.has_small_temporaries, ..ParamFacts::default() };
        let (temporaries, facts) = Temporaries::of(&first.signature, whole.facts.clone(), known);
        Ok(Some(Self { whole, settings: subkernel_settings(whole.kernel, whole.settings)?, facts, temporaries }))
    }

    pub fn requests(&self) -> impl Iterator<Item = Request<'_>> {
        let Request { kernel, tiling, .. } = self.whole;
        let all = kernel.subkernels.iter().zip(&tiling.subkernels).zip(&self.settings);
        all.map(|((kernel, tiling), settings)| Request { kernel, tiling, settings, facts: &self.facts, ..*self.whole })
    }

    /// The dispatches of all the subkernels, each of which `schedule` takes through the passes.
    pub fn scheduled(&self, mut schedule: impl FnMut(&Request) -> Result<Scheduled>) -> Result<Scheduled> {
        let mut all = Scheduled { workspace: self.temporaries.buffers(), ..Scheduled::default() };
        for request in self.requests() {
            let mut own = schedule(&request)?;
            self.temporaries.place(&mut own.programs, all.workspace.len());
            all.programs.append(&mut own.programs);
            all.settings.append(&mut own.settings);
            all.workspace.append(&mut own.workspace);
            all.stages.append(&mut own.stages);
        }
        Ok(all)
    }
}

/// The dispatches of any kernel, with the first choices that fit.
pub(crate) fn schedule(request: &Request) -> Result<Scheduled> {
    of_any_kernel(request, |own| Ok(backoff::schedule(own)?.1))
}

/// The dispatches of any kernel, with the first choices that spill nothing.
pub(crate) fn without_spills(request: &Request) -> Result<Scheduled> {
    match request.target.is_amd() {
        true => of_any_kernel(request, |own| Ok(backoff::compile(own)?.1)),
        // LLVM does not assign NVIDIA's registers, so it has nothing to tell.
        false => schedule(request),
    }
}

fn of_any_kernel(request: &Request, alone: fn(&Request) -> Result<Scheduled>) -> Result<Scheduled> {
    Subkernels::of(request)?.map_or_else(|| alone(request), |subkernels| subkernels.scheduled(alone))
}
