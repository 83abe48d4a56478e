//! How `bench` judges a result: a library kernel's by float64, and a program's own by the reference interpreter.

use crate::problem::Problem;
use rayon::prelude::*;
use wave::{AnyTensor, DType, Device, Result};
use wave_harness::host::HostTensor;
use wave_harness::job::Job;
use wave_harness::oracle;
use wave_harness::recipe::Recipe;
use wave_runtime::agreement;

const SAMPLED_ROWS: usize = 24;
/// Beside a GPU, the interpreter is given no problem whose dims' lengths have a greater product.
const MOST_INTERPRETED: f64 = (1 << 27) as f64;

/// The worst relative error that was found, and the most that rounding explains.
pub(crate) struct Accuracy {
    pub error: f64,
    pub limit: f64,
}

impl Problem<'_> {
    /// Judges the outputs of one launch, unless that would take too long.
    pub fn accuracy(&self, recipe: &Recipe, job: &Job, outputs: &[(String, AnyTensor)]) -> Result<Option<Accuracy>> {
        if recipe.is_of_library() && oracle::has_formula(recipe.name()) && !recipe.is_backward() {
            return self.against_float64(recipe, job, &outputs[0].1).map(Some);
        }
        let affordable = !self.device.is_gpu() || self.volume(job, outputs) <= MOST_INTERPRETED;
        affordable.then(|| self.against_reference(recipe, job, outputs)).transpose()
    }

    /// The product of the lengths of the tensors' dims.
    fn volume(&self, job: &Job, outputs: &[(String, AnyTensor)]) -> f64 {
        let tensors = self.inputs.iter().chain(outputs.iter().map(|(name, tensor)| (name, tensor)));
        let mut lengths = std::collections::BTreeMap::new();
        for (name, tensor) in tensors {
            let dims = job.parameters.iter().filter(|it| it.name == *name).flat_map(|it| it.dims.iter().flatten());
            lengths.extend(dims.zip(tensor.shape()));
        }
        lengths.values().map(|length| **length as f64).product()
    }

    fn against_reference(&self, recipe: &Recipe, job: &Job, outputs: &[(String, AnyTensor)]) -> Result<Accuracy> {
        let device = Device::reference();
        let reference = Problem::of(&device, self.host.clone())?;
        let mut expected = reference.marked_outputs(recipe, job)?;
        job.with_arguments(&reference.inputs, &mut expected, |arguments| job.kernel.launch(&device, arguments))?;
        let mut error = 0.0f64;
        for ((_, actual), (_, expected)) in outputs.iter().zip(&expected) {
            error = error.max(agreement::worst_error(actual.dtype(), &actual.to_bytes()?, &expected.to_bytes()?));
        }
        Ok(Accuracy { error, limit: agreement::tolerance(&*job.kernel.traced()?) })
    }

    fn against_float64(&self, recipe: &Recipe, job: &Job, result: &AnyTensor) -> Result<Accuracy> {
        let (input, output) = (job.parameters[0].dtype, result.dtype());
        let tolerance = |output| oracle::tolerance(recipe.name(), input, output).max(self.truncation(recipe, output));
        let error = self.worst_error(recipe, result, oracle::Cast { input, output, noise: tolerance(DType::F32) })?;
        Ok(Accuracy { error, limit: tolerance(output) })
    }

    /// What a long `f32` sum may lose to tensor cores, which round each addition of 16 products toward zero.
    fn truncation(&self, recipe: &Recipe, output: DType) -> f64 {
        let truncates = recipe.name().ends_with("gemm") && output == DType::F32;
        let depth = self.host.get("a").filter(|_| truncates).and_then(|a| a.shape.last());
        depth.map_or(0.0, |&depth| depth as f64 / 16.0 * f64::from(f32::EPSILON) / 4.0)
    }

    /// Compares the first row, the last, and others at random.
    fn worst_error(&self, recipe: &Recipe, result: &AnyTensor, cast: oracle::Cast) -> Result<f64> {
        let outer = &result.shape()[..result.shape().len() - 1];
        let error = |sample: usize| {
            let mut random = fastrand::Rng::with_seed(sample as u64).fork();
            let pick = |&len: &usize| [0, len - 1].get(sample).copied().unwrap_or_else(|| random.usize(..len));
            let index: Vec<_> = outer.iter().map(pick).collect();
            let row = index[1..].iter().try_fold(result.select(0, index[0])?, |view, &i| view.select(0, i))?;
            let actual = HostTensor::download(&row)?.values(&[]);
            let expected = oracle::row_of_width(recipe.name(), recipe.settings(), &self.host, &index, actual.len());
            Ok(cast.error(&actual, &expected.unwrap_or_default()))
        };
        let samples = if outer.contains(&0) { 0 } else { SAMPLED_ROWS };
        (0..samples).into_par_iter().map(error).try_reduce(|| 0.0, |a, b| Ok(a.max(b)))
    }
}
