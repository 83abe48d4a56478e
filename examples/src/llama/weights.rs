//! A model's weights, from safetensors files to a device.

use super::Config;
use super::config::{Format, Quantisation};
use super::kernels::convert;
use safetensors::tensor::{Dtype, SafeTensors};
use std::path::{Path, PathBuf};
use wave::args::{In, Out};
use wave::prelude::*;
use wave::{AnyKernel, AnyTensor, DType, Error, Kernel, Result};
use wave_kernels::quantised::{from_awq, from_gptq};

pub(super) struct Weights<T, W> {
    pub embedding: Tensor<T>,
    pub layers: Vec<Layer<T, W>>,
    pub norm: Tensor<T>,
    /// What makes the logits, unless the embedding does.
    pub head: Option<Tensor<T>>,
    /// The angle that each pair of a head turns by from one position to the next.
    pub frequencies: Tensor<f32>,
}

/// Matrices that multiply the same input are stacked, so that one product serves them all. A bias or a norm that the model
/// lacks is zeros.
pub(super) struct Layer<T, W> {
    pub attention_norm: Tensor<T>,
    pub qkv: Matrix<T, W>,
    pub qkv_bias: Tensor<T>,
    /// That of the queries, and that of the keys.
    pub head_norms: Tensor<T>,
    pub output: Matrix<T, W>,
    pub feed_forward_norm: Tensor<T>,
    /// If there is one, the next two have a first axis for the experts.
    pub router: Option<Tensor<T>>,
    pub gate_up: Matrix<T, W>,
    pub down: Matrix<T, W>,
}

/// The weights themselves, or two in each byte with a scale and a zero for each group. Without groups, those two are empty.
pub(super) struct Matrix<T, W> {
    pub stored: Tensor<W>,
    pub scales: Tensor<T>,
    pub zeros: Tensor<u8>,
}

/// A module's name and its rows.
type Part = (String, usize);

impl<T: Float, W: Number> Weights<T, W> {
    pub fn load(device: &Device, config: &Config, folder: &Path) -> Result<Self> {
        let Config { width, vocabulary, .. } = *config;
        let files = read_files(folder)?;
        let parsed = files.iter().map(|(path, bytes)| {
            SafeTensors::deserialize(bytes).map_err(|why| Error::new(format!("{} is damaged: {why}", path.display())))
        });
        let saved = Saved {
            device,
            folder,
            files: parsed.collect::<Result<_>>()?,
            converters: [convert::<bf16, T>().erased(), convert::<f16, T>().erased(), convert::<f32, T>().erased()],
            unpacker: config
                .quantisation
                .map(|it| (it, if it.format == Format::Gptq { from_gptq() } else { from_awq() })),
        };
        let table = |name: &str| saved.stack(&[(name.into(), vocabulary)], "weight", &[width]);
        Ok(Self {
            embedding: table("model.embed_tokens")?,
            layers: (0..config.layers).map(|number| Layer::load(&saved, config, number)).collect::<Result<_>>()?,
            norm: saved.stack(&[("model.norm".into(), width)], "weight", &[])?,
            head: (!config.tied).then(|| table("lm_head")).transpose()?,
            frequencies: Tensor::from_slice(device, &[config.frequencies.len()], &config.frequencies)?,
        })
    }
}

impl<T: Float, W: Number> Layer<T, W> {
    fn load(saved: &Saved, config: &Config, number: usize) -> Result<Self> {
        let Config { width, inner, heads, key_heads, head, experts, .. } = *config;
        let part = |name: &str, rows| (format!("model.layers.{number}.{name}"), rows);
        let (queries, keys) = (heads * head, key_heads * head);
        let qkv =
            [("q", queries), ("k", keys), ("v", keys)].map(|(it, rows)| part(&format!("self_attn.{it}_proj"), rows));
        let feed_forward = |names: &[&str], rows, depth| {
            let Some(experts) = experts else {
                return saved.matrix(&Vec::from_iter(names.iter().map(|it| part(&format!("mlp.{it}"), rows))), depth);
            };
            let of = |expert| names.iter().map(move |it| part(&format!("mlp.experts.{expert}.{it}"), rows));
            saved.matrix(&Vec::from_iter((0..experts.count).flat_map(of)), depth)?.by_expert(experts.count)
        };
        let head_norms = ["self_attn.q_norm", "self_attn.k_norm"].map(|name| part(name, head));
        Ok(Self {
            attention_norm: saved.stack(&[part("input_layernorm", width)], "weight", &[])?,
            qkv: saved.matrix(&qkv, width)?,
            qkv_bias: match config.has_qkv_bias {
                true => saved.stack(&qkv, "bias", &[])?,
                false => Tensor::zeros(saved.device, &[queries + 2 * keys])?,
            },
            head_norms: match config.norms_heads {
                true => saved.stack(&head_norms, "weight", &[])?.reshape(&[2, head])?,
                false => Tensor::zeros(saved.device, &[2, head])?,
            },
            output: saved.matrix(&[part("self_attn.o_proj", width)], queries)?,
            feed_forward_norm: saved.stack(&[part("post_attention_layernorm", width)], "weight", &[])?,
            router: experts.map(|it| saved.stack(&[part("mlp.gate", it.count)], "weight", &[width])).transpose()?,
            gate_up: feed_forward(&["gate_proj", "up_proj"], inner, width)?,
            down: feed_forward(&["down_proj"], width, inner)?,
        })
    }
}

impl<T: Float, W: Number> Matrix<T, W> {
    fn by_expert(self, count: usize) -> Result<Self> {
        fn split<E: Element>(rows: Tensor<E>, count: usize) -> Result<Tensor<E>> {
            rows.reshape(&[count, rows.shape()[0] / count, rows.shape()[1]])
        }
        Ok(Self {
            stored: split(self.stored, count)?,
            scales: split(self.scales, count)?,
            zeros: split(self.zeros, count)?,
        })
    }
}

fn read_files(folder: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let unreadable = |path: &Path, why| Error::new(format!("cannot read {}: {why}", path.display()));
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(|why| unreadable(folder, why))? {
        let path = entry.map_err(|why| unreadable(folder, why))?.path();
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            let bytes = std::fs::read(&path).map_err(|why| unreadable(&path, why))?;
            files.push((path, bytes));
        }
    }
    if files.is_empty() {
        return Err(Error::new(format!("{} has no weights as *.safetensors", folder.display())));
    }
    Ok(files)
}

const FLOATS: [(Dtype, DType); 3] = [(Dtype::BF16, DType::BF16), (Dtype::F16, DType::F16), (Dtype::F32, DType::F32)];

type Unpacker = Kernel<(In<i32>, In<i32>, Out<u8>, Out<u8>)>;

struct Saved<'a> {
    device: &'a Device,
    folder: &'a Path,
    files: Vec<SafeTensors<'a>>,
    /// From each of [`FLOATS`] to the model's type.
    converters: [AnyKernel; 3],
    unpacker: Option<(Quantisation, Unpacker)>,
}

impl Saved<'_> {
    /// The tensors `kind` of some modules, one after another.
    fn stack<T: Element>(&self, parts: &[Part], kind: &str, row: &[usize]) -> Result<Tensor<T>> {
        let (shape, width) = (|rows: usize| [&[rows], row].concat(), row.iter().product());
        let (stacked, mut start) = (Tensor::zeros(self.device, &shape(parts.iter().map(|part| part.1).sum()))?, 0);
        for (name, rows) in parts {
            let into = stacked.strided(start * width, &[*rows, width], &[width, 1])?;
            self.fill(&format!("{name}.{kind}"), &shape(*rows), into)?;
            start += rows;
        }
        Ok(stacked)
    }

    fn matrix<T: Float, W: Number>(&self, parts: &[Part], depth: usize) -> Result<Matrix<T, W>> {
        let (device, all) = (self.device, parts.iter().map(|part| part.1).sum());
        let groups = self.unpacker.as_ref().map_or(0, |(it, _)| it.group.map_or(1, |group| depth / group));
        let (scales, zeros) = (Tensor::zeros(device, &[all, groups])?, Tensor::zeros(device, &[all, groups])?);
        let Some((Quantisation { format, .. }, unpacker)) = &self.unpacker else {
            return Ok(Matrix { stored: self.stack(parts, "weight", &[depth])?, scales, zeros });
        };
        let (stored, mut start) = (Tensor::zeros(device, &[all, depth / 2])?, 0);
        for &(ref name, rows) in parts {
            let words = |kind: &str, shape: [usize; 2]| {
                self.find(&format!("{name}.{kind}"), &shape, &[(Dtype::I32, DType::I32)])?.1.typed()
            };
            let codes = words("qweight", if *format == Format::Gptq { [depth / 8, rows] } else { [depth, rows / 8] })?;
            let own = || start..start + rows;
            let (into, zeros) = (&mut stored.slice(0, own())?, &mut zeros.slice(0, own())?);
            unpacker.launch(device, (&codes, &words("qzeros", [groups, rows / 8])?, into, zeros))?;
            self.fill(&format!("{name}.scales"), &[groups, rows], scales.slice(0, own())?.transpose(0, 1)?)?;
            start += rows;
        }
        Ok(Matrix { stored: stored.erased().typed()?, scales, zeros })
    }

    /// Copies the floats `name` to a matrix with as many.
    fn fill<T: Element>(&self, name: &str, shape: &[usize], mut into: Tensor<T>) -> Result<()> {
        let (kind, saved) = self.find(name, shape, &FLOATS)?;
        self.converters[kind].launch(self.device, &[(&saved.reshape(into.shape())?).into(), (&mut into).into()])
    }

    /// The tensor `name` on the device, and which of the `types` it has.
    fn find(&self, name: &str, shape: &[usize], types: &[(Dtype, DType)]) -> Result<(usize, AnyTensor)> {
        let fault = match self.files.iter().find_map(|file| file.tensor(name).ok()) {
            None => "is missing".to_owned(),
            Some(part) if part.shape() != shape => format!("is {:?}, and config.json asks for {shape:?}", part.shape()),
            Some(part) => match types.iter().position(|it| it.0 == part.dtype()) {
                Some(at) => return Ok((at, AnyTensor::from_bytes(self.device, types[at].1, shape, part.data())?)),
                None => {
                    format!("holds {}, and not one of {:?}", part.dtype(), Vec::from_iter(types.iter().map(|it| it.0)))
                }
            },
        };
        Err(Error::new(format!("in {}, the weight `{name}` {fault}", self.folder.display())))
    }
}
