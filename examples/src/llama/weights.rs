//! A model's weights on a device, and their names in a checkpoint.

use super::Config;
use super::checkpoint::{Checkpoint, read_files};
use std::path::Path;
use wave::Result;
use wave::prelude::*;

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

impl<T: Float, W: Number> Weights<T, W> {
    pub fn load(device: &Device, config: &Config, folder: &Path) -> Result<Self> {
        let Config { width, vocabulary, .. } = *config;
        let files = read_files(folder)?;
        let saved = Checkpoint::new::<T>(device, config, folder, &files)?;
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
    fn load(saved: &Checkpoint, config: &Config, number: usize) -> Result<Self> {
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
