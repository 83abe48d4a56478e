//! Generates text with Llama 3, Mistral, Qwen 2.5 or Qwen 3, on wave's kernels.

mod download;
mod text;

use clap::Parser;
use examples::llama::{Config, Llama, Sampling, Step};
use safetensors::tensor::{Dtype, TensorView};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use text::{Printer, Text};
use wave::{DType, Device, Error, Float, Number, Result, bf16, f16};

/// Generates text with Llama 3, Mistral, Qwen 2.5 or Qwen 3, on wave's kernels.
#[derive(Parser)]
struct Options {
    /// What to ask. Several prompts run as one batch
    #[arg(required = true)]
    prompts: Vec<String>,
    /// A model on Hugging Face, which is downloaded once
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A folder with config.json, tokenizer.json and *.safetensors, in place of --model
    #[arg(long, conflicts_with = "model")]
    folder: Option<PathBuf>,
    /// The most tokens to add to each prompt
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// Continue the prompts as they are, with no chat template
    #[arg(long)]
    raw: bool,
    /// 0 takes the likeliest token each time
    #[arg(long, default_value_t = 0.0, value_parser = temperature)]
    temperature: f32,
    /// Draw only from so many of the likeliest tokens, or from all if 0
    #[arg(long, default_value_t = 0)]
    top_k: i32,
    /// Of those, draw only from the fewest that have this share
    #[arg(long, default_value_t = 1.0)]
    top_p: f32,
    /// Makes a run with a temperature repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// bf16, f16 or f32 [default: the model's own]
    #[arg(long)]
    dtype: Option<DType>,
    /// emulator, reference, hip or cuda [default: the best one present]
    #[arg(long, value_parser = Device::open)]
    device: Option<Device>,
    /// Also write `prompt.I`, `tokens.I` and `logits.I` for each prompt I
    #[arg(long, value_name = "FILE.safetensors")]
    record: Option<PathBuf>,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=100.0).contains(value)).ok_or("it must be a number from 0 to 100")
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let folder = options.folder.clone().map_or_else(|| download::model(&options.model), Ok)?;
    let config = Config::read(&folder)?;
    match options.dtype.unwrap_or(config.dtype) {
        DType::BF16 => in_type::<bf16>(options, config, &folder),
        DType::F16 => in_type::<f16>(options, config, &folder),
        DType::F32 => in_type::<f32>(options, config, &folder),
        other => Err(Error::new(format!("--dtype takes bf16, f16 or f32, not {other}"))),
    }
}

fn in_type<T: Float<Accumulator = f32>>(options: &Options, config: Config, folder: &Path) -> Result<()> {
    match config.is_quantised() {
        true => generate::<T, u8>(options, config, folder),
        false => generate::<T, T>(options, config, folder),
    }
}

/// What the model added to one prompt.
#[derive(Clone, Default)]
struct Answer {
    tokens: Vec<u32>,
    logits: Vec<f32>,
}

fn generate<T: Float<Accumulator = f32>, W: Number>(options: &Options, config: Config, folder: &Path) -> Result<()> {
    let text = Text::open(folder)?;
    let prompts: Vec<_> = options.prompts.iter().map(|it| text.encode(it, options.raw)).collect::<Result<_>>()?;
    let device = options.device.clone().unwrap_or_else(Device::best);
    eprintln!("device: {device}, in {}", T::DTYPE);
    let model = Llama::<T, W>::load(&device, config, folder)?;

    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    let (&Options { temperature, top_k, top_p, .. }, keeps_logits) = (options, options.record.is_some());
    let sampling = Sampling { tokens: options.tokens as usize, temperature, top_k, top_p, seed, keeps_logits };
    let (mut printer, mut answers) = (Printer::new(&text, prompts.len()), vec![Answer::default(); prompts.len()]);
    // When each step's first token came.
    let (start, mut times) = (Instant::now(), Vec::new());
    model.generate(&prompts, sampling, |Step { sequence, token, logits, is_last }| {
        let answer = &mut answers[sequence];
        times.extend((answer.tokens.len() == times.len()).then(|| start.elapsed().as_secs_f64()));
        answer.tokens.push(token);
        answer.logits.extend(logits.unwrap_or_default());
        printer.add(sequence, token, is_last)
    })?;
    eprintln!("the first token took {:.2} s, compiling included", times[0]);
    if let [_, first, .., last] = times[..] {
        eprintln!("each later step took {:.3} ms", 1e3 * (last - first) / (times.len() - 2) as f64);
    }
    options.record.iter().try_for_each(|path| record(path, &prompts, &answers))
}

fn record(path: &Path, prompts: &[Vec<u32>], answers: &[Answer]) -> Result<()> {
    let mut tensors = Vec::new();
    for (i, (prompt, Answer { tokens, logits })) in prompts.iter().zip(answers).enumerate() {
        let logit_shape = vec![tokens.len(), logits.len() / tokens.len()];
        tensors.extend([
            (format!("prompt.{i}"), TensorView::new(Dtype::I32, vec![prompt.len()], bytemuck::cast_slice(prompt))),
            (format!("tokens.{i}"), TensorView::new(Dtype::I32, vec![tokens.len()], bytemuck::cast_slice(tokens))),
            (format!("logits.{i}"), TensorView::new(Dtype::F32, logit_shape, bytemuck::cast_slice(logits))),
        ]);
    }
    let tensors: Result<Vec<_>, _> = tensors.into_iter().map(|(name, view)| Ok((name, view?))).collect();
    let written = tensors.and_then(|tensors| safetensors::serialize_to_file(tensors, None, path));
    written.map_err(|why| Error::new(format!("cannot write {}: {why}", path.display())))
}
