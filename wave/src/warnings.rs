//! The one warning that a kernel may get on standard error.

use crate::source::read_source;
use std::sync::atomic::{AtomicBool, Ordering};
use wave_core::compiled::Variant;
use wave_core::report::Remark;
use wave_runtime::{Specialised, environment};

static ENABLED: AtomicBool = AtomicBool::new(true);

/// Turns off, or on again, the warnings about slow kernels in this process: a constraint that has no effect, or a
/// default that leaves most of the device idle. `WAVE_WARNINGS=0` in the environment also turns them off.
///
/// A kernel's [report](crate::report::Report) has them either way.
pub fn set_warnings(enabled: bool) {
    ENABLED.store(enabled, Ordering::Relaxed);
}

/// Warns of what is wrong with `variant`. Its constraints are judged only if it is `new` to this process.
pub(crate) fn judge(request: &Specialised, variant: &Variant, new: bool) {
    say(request, || crate::compiler::warnings(request, variant, new));
}

/// Gives `request`'s kernel a warning made of `remarks`, if there are any and it has had none.
pub(crate) fn say(request: &Specialised, remarks: impl FnOnce() -> Vec<Remark>) {
    let subject = format!("{} at {}", request.kernel.signature.name, request.kernel.location);
    if !ENABLED.load(Ordering::Relaxed) || environment::has_warned(&subject) || environment::is_off("WAVE_WARNINGS") {
        return;
    }
    let remarks = remarks();
    let Some((first, others)) = remarks.split_first() else { return };
    let gutter = " ".repeat(first.location().line().to_string().len());
    let others: String = others.iter().map(|other| format!("\n{gutter} = note: also, {}", other.message())).collect();
    let first = first.clone().with_source(read_source);
    let silence = "`wave::set_warnings(false)` or WAVE_WARNINGS=0 silences this";
    environment::warn_once(&subject, format_args!("{first}{others}\n{gutter} = note: {silence}"));
}
