//! The library's kernels against float64, on every row. A case is written as on the command line.

use super::placement::Placement::{self, *};
use crate::{Case, Outcome, ensure};
use wave::{AnyKernel, DType, Device, Target};
use wave_harness::host::{HostTensor, Tensors};
use wave_harness::oracle;
use wave_harness::recipe::Recipe;
use wave_harness::shapes::Shapes;

const F16_INSTRUCTIONS: [&str; 2] = ["F32_16x16x16_F16", "F32_32x32x8_F16"];

pub fn all() -> Vec<Case> {
    let mut lines = Vec::new();
    for mma in F16_INSTRUCTIONS {
        for sizes in ["M=256 N=128 K=128", "M=131 N=77 K=203"] {
            lines.push(format!("gemm {sizes} mma={mma}"));
        }
        for head in [64, 128] {
            for lengths in ["B=1 M=128 K2=192", "B=2 M=200 K2=77"] {
                lines.push(format!("vanilla_attention {lengths} N={head} K1={head} mma={mma}"));
            }
        }
    }
    for mma in ["F32_16x16x32_F8", "F32_32x32x16_F8"] {
        lines.push(format!("vanilla_attention dtype=fp8 B=2 M=200 K2=80 N=64 K1=64 mma={mma}"));
    }
    for dtype in ["bf16", "fp8", "i8", "f32", "f64"] {
        lines.extend(["M=128 N=256 K=256", "M=67 N=45 K=83"].map(|sizes| format!("gemm dtype={dtype} {sizes}")));
    }
    lines.extend(
        [
            "gemm M=200 N=264 K=136 out_dtype=f16",
            "gemm M=16 N=520 K=512 dtype=bf16 out_dtype=bf16",
            "gemm M=1 N=1 K=1",
            "gemm M=40 N=72 K=1000 split.K=4",
            "gemm M=40 N=72 K=72 split.K=8 out_dtype=f16",
            "gemm M=136 N=72 K=200 dynamic=M,N,K",
            "gemm M=136 N=72 K=200 schedule=false",
            "gemm M=136 N=72 K=200 tma=false",
            "gemm M=136 N=72 K=200 producer=false",
            "gemm M=300 N=264 K=136 cluster.M=2",
            "softmax R=5 C=1",
            "softmax R=9 C=77",
            "softmax R=6 C=4096",
            "softmax R=7 C=1000 dtype=bf16",
            "softmax R=2 C=70001 dtype=f32",
            "softmax R=3 C=300 dtype=f64",
            "softmax R=3 C=5000 dtype=f32 dynamic=C",
            "vanilla_attention dtype=bf16 B=1 M=136 K2=136 N=64 K1=64",
            "vanilla_attention B=1 M=136 K2=136 N=64 K1=64 registers=k,v",
            "attention B=1 H=2 M=256 N=256 D=64",
            "attention B=1 H=2 M=256 N=256 D=128 dtype=bf16",
            "attention B=1 H=1 M=384 N=384 D=128 causal=top_left",
            "attention B=2 H=2 M=200 N=200 D=64 causal=top_left dynamic=B,H,M,N",
            "attention B=2 H=4 HKV=2 M=70 N=150 D=64 DV=32 causal=bottom_right",
            "attention B=1 H=1 M=300 N=300 D=64 causal=top_left window=50",
            "attention B=1 H=2 M=70 N=90 D=64 softcap=2 scale=0.3",
            "attention B=1 H=1 M=20 N=90 D=64 softcap=128 scale=4",
            "attention B=1 H=1 M=20 N=90 D=64 softcap=100000",
            "attention B=1 H=1 M=70 N=90 D=64 scale=-0.2",
            "attention B=1 H=1 M=200 N=400 D=64 overlap=false ping_pong=false",
            "attention B=2 H=3 M=200 N=200 D=64 causal=top_left persistent=true longest_first=true",
        ]
        .map(String::from),
    );
    lines.into_iter().map(|line| Check::new(line).case()).collect()
}

/// One run of a library kernel.
#[derive(Clone)]
pub struct Check {
    line: String,
    /// Changes the random inputs.
    edit: fn(&mut Tensors) -> Outcome,
    /// Of the first input, and of the others.
    inputs: [Placement; 2],
    outputs: Placement,
}

impl Check {
    /// `line` is the kernel's name and its settings. The type `fp8` stands for the device's own.
    pub fn new(line: impl Into<String>) -> Self {
        Self { line: line.into(), edit: |_| Ok(()), inputs: [Contiguous; 2], outputs: Contiguous }
    }

    pub fn edit(self, edit: fn(&mut Tensors) -> Outcome) -> Self {
        Self { edit, ..self }
    }

    pub fn placed(self, inputs: Placement, outputs: Placement) -> Self {
        Self { inputs: [inputs; 2], outputs, ..self }
    }

    pub fn inputs_placed(self, first: Placement, others: Placement) -> Self {
        Self { inputs: [first, others], ..self }
    }

    pub fn case(self) -> Case {
        Case::new(self.line.clone(), move |device| self.run(device).map(drop))
    }

    pub fn named(self, name: impl std::fmt::Display) -> Case {
        Case::new(format!("{name}::{}", self.line), move |device| self.run(device).map(drop))
    }

    pub fn recipe(&self, target: Target) -> wave::Result<Recipe> {
        let line = self.line.replace("=fp8", if target == Target::Gfx942 { "=f8E4M3FNUZ" } else { "=f8E4M3" });
        let pairs =
            line.split(' ').filter_map(|word| word.split_once('=')).map(|(name, value)| (name.into(), value.into()));
        Recipe::new(line.split(' ').next().unwrap_or_default(), &pairs.collect::<Vec<_>>())
    }

    /// Checks the first output, and gives them all.
    pub fn run(&self, device: &Device) -> Outcome<Tensors> {
        self.run_with(device, None)
    }

    /// As [`run`](Self::run), with `kernel` in place of the library's if there is one.
    pub fn run_with(&self, device: &Device, kernel: Option<&AnyKernel>) -> Outcome<Tensors> {
        let (recipe, (mut host, results)) = (self.recipe(device.target())?, self.launch(device, kernel)?);
        if device.target() == Target::Gfx90a && recipe.name().ends_with("gemm") {
            host.values_mut().filter(|input| input.dtype == DType::F16).try_for_each(flush_denormals)?;
        }
        let parameters = recipe.without_sizes().job(|name| Some(host.get(name)?.dtype))?.parameters;
        compare(&recipe, &host, &results[&parameters.iter().find(|it| it.output).ok_or("it has no output")?.name])?;
        Ok(results)
    }

    /// The inputs and the outputs, which are not checked.
    pub fn launch(&self, device: &Device, kernel: Option<&AnyKernel>) -> Outcome<(Tensors, Tensors)> {
        let recipe = self.recipe(device.target())?;
        let mut host = Shapes::of(&recipe)?.random()?;
        (self.edit)(&mut host)?;
        let job = recipe.without_sizes().job(|name| Some(host.get(name)?.dtype))?;
        let placement = |name: &str| self.inputs[usize::from(name != job.parameters[0].name)];
        let place = |(name, tensor): (&String, _)| Ok((name.clone(), placement(name).place(tensor, device)?.view));
        let inputs = host.iter().map(place).collect::<Outcome<_>>()?;
        let (mut outputs, mut placed) = (job.outputs(device, &inputs)?, Vec::new());
        for (_, output) in &mut outputs {
            let place = self.outputs.place(&HostTensor::poison(output.dtype(), output.shape())?, device)?;
            *output = place.view.strided(0, place.view.shape(), place.view.strides())?;
            placed.push(place);
        }
        job.with_arguments(&inputs, &mut outputs, |arguments| kernel.unwrap_or(&job.kernel).launch(device, arguments))?;
        let results = outputs.iter().zip(placed).map(|((name, _), place)| Ok((name.clone(), place.take()?)));
        Ok((host, results.collect::<Outcome<_>>()?))
    }
}

/// As gfx90a's matrix instructions do to their `f16` inputs.
fn flush_denormals(input: &mut HostTensor) -> Outcome {
    let values = input.values(&[]).into_iter().map(|x| if x.abs() < 2f64.powi(-14) { 0.0 } else { x });
    *input = HostTensor::from_values(input.dtype, &input.shape, values)?;
    Ok(())
}

fn compare(recipe: &Recipe, inputs: &Tensors, result: &HostTensor) -> Outcome {
    let input_type = ["q", "a", "x"]
        .iter()
        .find_map(|name| inputs.get(*name))
        .or(inputs.values().next())
        .map_or(result.dtype, |input| input.dtype);
    let limit = oracle::tolerance(recipe.name(), input_type, result.dtype);
    let outer = &result.shape[..result.shape.len() - 1];
    let (rows, mut wrong) = (outer.iter().product(), Vec::new());
    for row in 0..rows {
        let digit = |axis: usize| row / outer[axis + 1..].iter().product::<usize>() % outer[axis];
        let index: Vec<_> = (0..outer.len()).map(digit).collect();
        let actual = result.values(&index);
        let expected = oracle::row_of_width(recipe.name(), recipe.settings(), inputs, &index, actual.len());
        let expected = expected.ok_or("there is no formula")?;
        let error = oracle::error(&actual, &expected);
        if error > limit {
            let column = (0..actual.len())
                .max_by(|&a, &b| (actual[a] - expected[a]).abs().total_cmp(&(actual[b] - expected[b]).abs()));
            let column = column.unwrap_or_default();
            wrong.push(format!(
                "row {index:?} is off by {error:.1e}: {} for {} at {column}",
                actual[column], expected[column]
            ));
        }
    }
    ensure!(
        wrong.is_empty(),
        "{} of {rows} rows are over the limit of {limit:.0e}\n{}\n{}",
        wrong.len(),
        wrong[0],
        wrong[wrong.len() - 1]
    );
    Ok(())
}
