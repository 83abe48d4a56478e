//! What stands in for `compiler.rs` without the feature `jit`.

use crate::compiled::Text;
use crate::{Error, Result};
use wave_core::compiled::Variant;
use wave_core::report::Remark;
use wave_runtime::{Simulator, Specialised};

pub(crate) fn on_demand(request: &Specialised) -> Result<Variant> {
    Err(no_compiler(request))
}

pub(crate) const SIMULATOR: Simulator =
    Simulator { schedule: |request| Err(no_compiler(request)), run: |request, _, _| Err(no_compiler(request)) };

pub(crate) fn compile_with_text(request: &Specialised) -> Result<(Variant, Text)> {
    Err(no_compiler(request))
}

pub(crate) fn warnings(_: &Specialised, _: &Variant, _of_constraints: bool) -> Vec<Remark> {
    vec![]
}

fn no_compiler(request: &Specialised) -> Error {
    let message = format!("`{}` must be compiled, and this program has no compiler", request.kernel.signature.name);
    Error::new(message).help("turn on the feature `jit` of the `wave` crate, or launch it from a bundle")
}
