//! Random kernels in `f64`, whose derived gradients are compared with finite differences.

mod generate;

use super::judge::{Verdict, is_refusal};
use crate::device::{Problem, in_one_pass};
use crate::{Case, Outcome};
use generate::Sample;
use libtest_mimic::Failed;
use wave::{AnyGradient, AnyKernel, Device, Wrt};
use wave_core::Definition;

/// A few seeds. The reference device compiles nothing, so it takes many more.
pub fn quick() -> Vec<Case> {
    let case = |seeds: std::ops::Range<u64>| {
        Case::new(format!("random::{seeds:?}"), move |device| {
            seeds.clone().try_for_each(|seed| match judge(seed, device) {
                Verdict::Agrees => Ok(()),
                Verdict::Refused(why) if why.contains("would be zero") => Ok(()),
                other => Err(format!("seed {seed}: {other:?}").into()),
            })
        })
    };
    vec![
        case(0..100).reference_only(),
        case(139..140).reference_only(),
        case(1873..1874).reference_only(),
        case(0..4).compiled_only(),
        case(66..67).compiled_only(),
        case(219..220).compiled_only(),
    ]
}

pub fn judge(seed: u64, device: &Device) -> Verdict {
    let Sample { kernel: ir, constraints, lengths, indices, inputs } = Sample::new(seed);
    let definition = Definition::new("random", ir.verify().map(|()| ir.clone()), |_| wave::Constraints::new());
    let kernel = wave::Kernel::<()>::from_definition(definition).with(constraints).erased();
    let compare = || -> Outcome<Verdict> {
        let mut problem = Problem::random(&kernel, &lengths)?;
        for (name, values) in indices {
            problem = problem.with(&name, values)?;
        }
        let gradient = match kernel.gradient(&Wrt::new(inputs)) {
            Err(error) if is_refusal(&error) => return Ok(Verdict::Refused(error.message().to_owned())),
            gradient => gradient?,
        };
        if let Err(failure) = problem.check(device, &kernel, &gradient) {
            return refusal(&kernel, &gradient, device, &failure).ok_or(failure);
        }
        if let Some(one_pass) = in_one_pass(&gradient)? {
            problem.check(device, &kernel, &one_pass)?;
        }
        Ok(Verdict::Agrees)
    };
    compare().unwrap_or_else(|failure| {
        Verdict::Failed(format!("{}\n{lengths}\n{ir}", failure.message().unwrap_or_default()))
    })
}

/// The compiler's reason for refusing one of the kernels, if that is what `failure` was. A launch may give other figures.
fn refusal(kernel: &AnyKernel, gradient: &AnyGradient, device: &Device, failure: &Failed) -> Option<Verdict> {
    let words = |text: &str| text.replace(char::is_numeric, "");
    let kernels = [("given", kernel), ("forward", gradient.forward_kernel()), ("backward", gradient.backward_kernel())];
    kernels.into_iter().find_map(|(which, kernel)| {
        let error = kernel.compile(device.target()).err().filter(is_refusal)?;
        let is_the_cause = words(failure.message()?).contains(&words(error.message()));
        is_the_cause.then(|| Verdict::Refused(format!("{which}: {}", error.message())))
    })
}
