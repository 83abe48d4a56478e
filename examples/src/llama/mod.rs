//! Llama 3, Mistral, Qwen 2.5 and Qwen 3 on wave's kernels. `generate/` is the program around them.
//!
//! All the prompts are read in one packed batch. After that, each step launches a graph that decodes one token of each
//! sequence, and the host only reads the tokens that come out.

mod batch;
mod checkpoint;
mod config;
mod kernels;
mod weights;

pub use batch::{Batch, Sampling, Step};
pub use config::Config;

use kernels::Kernels;
use std::path::Path;
use wave::prelude::*;
use wave::{DType, Error, Result};
use weights::{Layer, Matrix, Weights};

/// A model whose activations have the type `T`. Its matrices have that type too, or with `u8` for `W`, 4 bits. Sums are `f32`.
pub struct Llama<T, W = T> {
    config: Config,
    device: Device,
    weights: Weights<T, W>,
    kernels: Kernels<T, W>,
}

/// The keys and values of the tokens so far.
struct Cache<T> {
    /// For each layer, as `[pages, tokens of a page, key heads, head]`.
    layers: Vec<[Tensor<T>; 2]>,
    /// The pages of each sequence.
    table: Tensor<i32>,
}

/// Where the tokens of one pass stand.
struct Places {
    /// Each token's, in its sequence and among all the tokens of the pages.
    positions: Tensor<i32>,
    slots: Tensor<i32>,
    /// Of each sequence, with these tokens.
    lengths: Tensor<i32>,
    /// The first token of each sequence, unless each has just one.
    offsets: Option<Tensor<i32>>,
}

/// What every layer of one pass works on. Each tensor has a row for each token.
struct Activations<T> {
    hidden: Tensor<T>,
    normed: Tensor<T>,
    qkv: Tensor<T>,
    queries: Tensor<T>,
    attended: Tensor<T>,
    /// What `gated` gives, or the experts' mixture.
    fed: Tensor<T>,
    router_logits: Tensor<f32>,
    experts: Tensor<i32>,
    shares: Tensor<f32>,
}

impl<T: Element> Activations<T> {
    fn new(device: &Device, config: &Config, rows: usize) -> Result<Self> {
        let Config { width, inner, heads, key_heads, head, .. } = *config;
        let (fed, count, top) = config.experts.map_or((inner, 0, 0), |experts| (width, experts.count, experts.top));
        Ok(Self {
            hidden: Tensor::zeros(device, &[rows, width])?,
            normed: Tensor::zeros(device, &[rows, width])?,
            qkv: Tensor::zeros(device, &[rows, (heads + 2 * key_heads) * head])?,
            queries: Tensor::zeros(device, &[rows, heads, head])?,
            attended: Tensor::zeros(device, &[rows, heads, head])?,
            fed: Tensor::zeros(device, &[rows, fed])?,
            router_logits: Tensor::zeros(device, &[rows, count])?,
            experts: Tensor::zeros(device, &[rows, top])?,
            shares: Tensor::zeros(device, &[rows, top])?,
        })
    }
}

impl<T: Float<Accumulator = f32>, W: Number> Llama<T, W> {
    /// Copies the weights in the `*.safetensors` files of `folder` to `device`.
    pub fn load(device: &Device, config: Config, folder: &Path) -> Result<Self> {
        let wanted = if config.is_quantised() { DType::U8 } else { T::DTYPE };
        if W::DTYPE != wanted {
            return Err(Error::new(format!("this model's matrices are loaded as {wanted}, and not as {}", W::DTYPE)));
        }
        let (weights, kernels) = (Weights::load(device, &config, folder)?, Kernels::new(&config));
        Ok(Self { config, device: device.clone(), weights, kernels })
    }

    /// Runs the layers on `tokens`, and leaves the result in `hidden`.
    fn layers(&self, tokens: &Tensor<i32>, places: &Places, cache: &Cache<T>, x: &mut Activations<T>) -> Result<()> {
        self.kernels.pick_rows.launch(&self.device, (&self.weights.embedding, tokens, &mut x.hidden))?;
        for (layer, pages) in self.weights.layers.iter().zip(&cache.layers) {
            self.attend(layer, places, (pages, &cache.table), x)?;
            self.feed_forward(layer, x)?;
        }
        Ok(())
    }

    fn attend(
        &self,
        layer: &Layer<T, W>,
        Places { positions, slots, lengths, offsets }: &Places,
        ([k_pages, v_pages], table): (&[Tensor<T>; 2], &Tensor<i32>),
        x: &mut Activations<T>,
    ) -> Result<()> {
        let Self { config, device, weights, kernels } = self;
        let Config { heads, key_heads, head, epsilon, .. } = *config;
        let Activations { hidden, normed, qkv, queries, attended, .. } = x;
        let (rows, scale) = (hidden.shape()[0], (head as f32).sqrt().recip());

        kernels.rms_norm.launch(device, (hidden, &layer.attention_norm, epsilon, normed))?;
        let Matrix { stored, scales, zeros } = &layer.qkv;
        kernels.linear.launch(device, (normed, stored, scales, zeros, &layer.qkv_bias, qkv))?;

        let qkv = &qkv.reshape(&[rows, heads + 2 * key_heads, head])?;
        let by_slot = |pages: &Tensor<T>| pages.reshape(&[pages.shape()[0] * pages.shape()[1], key_heads, head]);
        let (keys, values, norms) = (&mut by_slot(k_pages)?, &mut by_slot(v_pages)?, &layer.head_norms);
        kernels
            .turn_and_store
            .launch(device, (qkv, norms, &weights.frequencies, positions, slots, queries, keys, values))?;
        match offsets {
            Some(offsets) => kernels
                .prefill
                .launch(device, (queries, k_pages, v_pages, table, lengths, offsets, scale, 1.0, 1.0, attended)),
            None => kernels.decode.launch(device, (queries, k_pages, v_pages, table, lengths, scale, attended)),
        }?;

        let Matrix { stored, scales, zeros } = &layer.output;
        kernels.add_linear.launch(device, (&attended.reshape(&[rows, heads * head])?, stored, scales, zeros, hidden))
    }

    fn feed_forward(&self, layer: &Layer<T, W>, x: &mut Activations<T>) -> Result<()> {
        let Self { config, device, kernels, .. } = self;
        let Activations { hidden, normed, fed, router_logits, experts, shares, .. } = x;
        let (Matrix { stored, scales, zeros }, down) = (&layer.gate_up, &layer.down);
        kernels.rms_norm.launch(device, (hidden, &layer.feed_forward_norm, config.epsilon, normed))?;
        let Some(router) = &layer.router else {
            kernels.gated.launch(device, (normed, stored, scales, zeros, fed))?;
            return kernels.add_linear.launch(device, (fed, &down.stored, &down.scales, &down.zeros, hidden));
        };
        kernels.logits.launch(device, (normed, router, router_logits))?;
        kernels.route.launch(device, (router_logits, experts, shares))?;
        let Matrix { stored: down, scales: down_scales, zeros: down_zeros } = down;
        kernels
            .experts
            .launch(device, (normed, stored, scales, zeros, down, down_scales, down_zeros, experts, shares, fed))?;
        kernels.add.launch(device, (fed, hidden))
    }

    /// The logits that follow from `hidden`.
    fn head(&self, Activations { hidden, normed, .. }: &mut Activations<T>, logits: &mut Tensor<f32>) -> Result<()> {
        let Self { config, device, weights, kernels } = self;
        kernels.rms_norm.launch(device, (hidden, &weights.norm, config.epsilon, normed))?;
        kernels.logits.launch(device, (normed, weights.head.as_ref().unwrap_or(&weights.embedding), logits))
    }
}
