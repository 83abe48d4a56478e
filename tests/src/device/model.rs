//! The example's language model, tiny and with random weights, against a plain forward pass in float64.

use crate::{Case, Outcome, cases, ensure, refused};
use examples::llama::{Config, Llama, Sampling};
use serde_json::{Value, json};
use tempfile::TempDir;
use wave::DType;
use wave::prelude::*;
use wave_harness::host::{self, HostTensor, Tensors};
use wave_harness::oracle;

const LAYERS: usize = 2;
const WIDTH: usize = 40;
const INNER: usize = 56;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const HEAD: usize = 16;
const EXPERTS: usize = 3;
const VOCABULARY: usize = 101;
const EPSILON: f64 = 0.01;
const ROPE_BASE: f64 = 500.0;
const GREEDY: Sampling = Sampling { tokens: 4, temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0, keeps_logits: false };

pub fn all() -> Vec<Case> {
    let mut all = cases![greedy_tokens, an_overflow_is_reported, wrong_models_are_refused, wrong_prompts_are_refused];
    all.push(Case::new("bf16", |device| logits::<bf16>(device, "llama", 4e-2)));
    let in_f32 = |family| Case::new(family, move |device| logits::<f32>(device, family, 2e-5));
    all.extend(["mistral", "qwen2", "qwen3_moe"].map(in_f32));
    all
}

/// The first sequence comes to its second page while it is decoded.
fn logits<T: Float<Accumulator = f32>>(device: &Device, family: &str, limit: f64) -> Outcome {
    let (weights, mut random) = (weights(family)?, fastrand::Rng::with_seed(1));
    let window = if family == "mistral" { 9 } else { usize::MAX };
    let config = json!({
        "model_type": family, "tie_word_embeddings": family == "llama", "sliding_window": window,
        "num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": INNER, "norm_topk_prob": true,
    });
    let model = load::<T>(device, &save(config, &weights)?)?;
    let mut token = || random.u32(..VOCABULARY as u32);
    let mut texts: Vec<Vec<_>> = [63, 1, 15].map(|length| (0..length).map(|_| token()).collect()).into();
    let check = |text: &[u32], actual: &[f32]| -> Outcome {
        let actual: Vec<_> = actual.iter().map(|&logit| logit.into()).collect();
        let error = oracle::error(&actual, &forward(&weights, text, window));
        ensure!(error < limit, "after {} tokens, the logits are off by {error:.1e}", text.len());
        Ok(())
    };
    let mut batch = model.start(&texts, 2)?;
    for left in (0..=2).rev() {
        texts
            .iter()
            .zip(batch.logits.to_vec()?.chunks(VOCABULARY))
            .try_for_each(|(text, logits)| check(text, logits))?;
        if left > 0 {
            texts.iter_mut().for_each(|text| text.push(token()));
            batch.tokens.copy_from_slice(&Vec::from_iter(texts.iter().map(|text| text[text.len() - 1] as i32)))?;
            batch.step()?;
        }
    }
    refused(batch.step(), &["no room"])
}

/// The first text meets a stop token early, and the second goes on without it.
fn greedy_tokens(device: &Device) -> Outcome {
    let (weights, prompts) = (weights("mistral")?, [vec![5, 6, 7], vec![90, 3]]);
    let mut expected = prompts.clone();
    for text in &mut expected {
        for _ in 0..4 {
            let best = forward(&weights, text, usize::MAX).into_iter().zip(0..).max_by(|a, b| a.0.total_cmp(&b.0));
            text.extend(best.map(|best| best.1));
        }
    }
    expected[0].truncate(5);
    let folder = save(json!({"tie_word_embeddings": false, "eos_token_id": [expected[0][4]]}), &weights)?;
    let mut texts = prompts.clone();
    load::<f32>(device, &folder)?.generate(&prompts, GREEDY, |step| {
        texts[step.sequence].push(step.token);
        Ok(())
    })?;
    ensure!(texts == expected, "the texts are {texts:?}, and not {expected:?}");
    Ok(())
}

fn an_overflow_is_reported(device: &Device) -> Outcome {
    let mut weights = weights("llama")?;
    weights.insert("model.norm.weight".into(), HostTensor::from_values(DType::BF16, &[WIDTH], [f64::INFINITY; WIDTH])?);
    refused(
        load::<f32>(device, &save(json!({}), &weights)?)?.generate(&[vec![5, 6, 7], vec![90, 3]], GREEDY, |_| Ok(())),
        &["not finite"],
    )
}

fn wrong_models_are_refused(device: &Device) -> Outcome {
    let weights = weights("llama")?;
    for (change, phrase) in [
        (json!({"model_type": "gpt2"}), "`model_type` is \"gpt2\""),
        (json!({"rope_scaling": {"factor": 8}}), "`rope_scaling.factor` is 8"),
        (json!({"rope_scaling": {"rope_type": "llama3"}}), "`rope_scaling.factor` is null"),
        (json!({"model_type": "qwen2", "use_sliding_window": true}), "`use_sliding_window` is true"),
        (json!({"model_type": "qwen2"}), "`model.layers.0.self_attn.q_proj.bias` is missing"),
        (json!({"layer_types": ["sliding_attention"]}), "`layer_types` has \"sliding_attention\""),
        (json!({"model_type": "qwen3_moe", "num_experts": 2, "num_experts_per_tok": 3}), "there are 2 experts"),
        (json!({"quantization_config": {"quant_method": "fp8"}}), "`quantization_config.quant_method` is \"fp8\""),
        (json!({"quantization_config": {"quant_method": "gptq", "bits": 4, "desc_act": true}}), "desc_act` is true"),
        (json!({"quantization_config": {"quant_method": "awq", "bits": 4}}), "does not divide a row of 40"),
        (json!({"rope_parameters": {"rope_type": "yarn"}}), "\"yarn\""),
        (json!({"attention_bias": true}), "`attention_bias` is true"),
        (json!({"num_attention_heads": 0}), "`num_attention_heads` is 0"),
        (json!({"num_key_value_heads": 3}), "3 key heads do not divide its 4 heads"),
        (json!({"vocab_size": 100}), "is [101, 40], and config.json asks for [100, 40]"),
        (json!({"tie_word_embeddings": false}), "`lm_head.weight` is missing"),
    ] {
        refused(load::<bf16>(device, &save(change, &weights)?), &[phrase])?;
    }
    let folder = save(json!({}), &weights)?;
    let file = folder.path().join("model.safetensors");
    std::fs::write(&file, &std::fs::read(&file)?[..5000])?;
    refused(load::<bf16>(device, &folder), &["model.safetensors is damaged"])?;
    std::fs::remove_file(file)?;
    refused(load::<bf16>(device, &folder), &["has no weights"])?;
    refused(load::<bf16>(device, &TempDir::new()?), &["cannot read", "config.json"])
}

fn wrong_prompts_are_refused(device: &Device) -> Outcome {
    let model = load::<bf16>(device, &save(json!({}), &weights("llama")?)?)?;
    refused(model.start(&[vec![1], vec![]], 1), &["no tokens"])?;
    refused(model.start(&[vec![101]], 1), &["no token 101"])?;
    refused(model.start(&[vec![1; 66]], 5), &["66 tokens and 5 more pass the model's 70"])
}

fn load<T: Float<Accumulator = f32>>(device: &Device, folder: &TempDir) -> wave::Result<Llama<T>> {
    Llama::load(device, Config::read(folder.path())?, folder.path())
}

/// A model's folder, with `changes` to its config.
fn save(changes: Value, weights: &Tensors) -> Outcome<TempDir> {
    let mut config = json!({
        "model_type": "llama", "num_hidden_layers": LAYERS, "hidden_size": WIDTH, "intermediate_size": INNER,
        "num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS, "head_dim": HEAD, "vocab_size": VOCABULARY,
        "rms_norm_eps": EPSILON, "rope_theta": ROPE_BASE, "max_position_embeddings": 70, "tie_word_embeddings": true,
    });
    changes.as_object().into_iter().flatten().for_each(|(name, value)| config[name] = value.clone());
    let folder = TempDir::new()?;
    std::fs::write(folder.path().join("config.json"), config.to_string())?;
    host::save(&folder.path().join("model.safetensors"), weights)?;
    Ok(folder)
}

/// Weights that keep every activation near 1. Only Llama's embedding also makes the logits.
fn weights(family: &str) -> Outcome<Tensors> {
    let (mut in_layer, has_experts) = (Vec::new(), family == "qwen3_moe");
    let mut add = |name: String, shape: &[usize]| in_layer.push((name, shape.to_vec()));
    for (name, rows) in [("q", HEADS * HEAD), ("k", KEY_HEADS * HEAD), ("v", KEY_HEADS * HEAD)] {
        add(format!("self_attn.{name}_proj.weight"), &[rows, WIDTH]);
        (family == "qwen2").then(|| add(format!("self_attn.{name}_proj.bias"), &[rows]));
        (has_experts && name != "v").then(|| add(format!("self_attn.{name}_norm.weight"), &[HEAD]));
    }
    add("self_attn.o_proj.weight".into(), &[WIDTH, HEADS * HEAD]);
    add("input_layernorm.weight".into(), &[WIDTH]);
    add("post_attention_layernorm.weight".into(), &[WIDTH]);
    has_experts.then(|| add("mlp.gate.weight".into(), &[EXPERTS, WIDTH]));
    for expert in 0..if has_experts { EXPERTS } else { 1 } {
        let module = if has_experts { format!("mlp.experts.{expert}") } else { "mlp".into() };
        for (name, shape) in [("gate", [INNER, WIDTH]), ("up", [INNER, WIDTH]), ("down", [WIDTH, INNER])] {
            add(format!("{module}.{name}_proj.weight"), &shape);
        }
    }
    let table = vec![VOCABULARY, WIDTH];
    let mut shapes =
        vec![("model.embed_tokens.weight".into(), table.clone()), ("model.norm.weight".into(), vec![WIDTH])];
    shapes.extend((family != "llama").then(|| ("lm_head.weight".into(), table)));
    for layer in 0..LAYERS {
        shapes.extend(in_layer.iter().map(|(name, shape)| (format!("model.layers.{layer}.{name}"), shape.clone())));
    }
    let random = (1..).zip(shapes).map(|(seed, (name, shape))| {
        let scaled = |x: f64| shape.get(1).map_or(1.0 + x / 4.0, |&columns| x / (columns as f64).sqrt());
        let values = HostTensor::random(DType::F64, &shape, seed)?.values(&[]).into_iter().map(scaled);
        Ok((name, HostTensor::from_values(DType::BF16, &shape, values)?))
    });
    random.collect()
}

/// The logits after the last token, with no cache and no batch. A layer has the parts that it has weights for.
fn forward(weights: &Tensors, tokens: &[u32], window: usize) -> Vec<f64> {
    let find = |name: &str| weights.get(name).map(|it| it.values(&[]));
    let weight = |name: &str| weights[&format!("{name}.weight")].values(&[]);
    let embedding = weight("model.embed_tokens");
    let mut states: Vec<_> = tokens.iter().map(|&id| embedding[id as usize * WIDTH..][..WIDTH].to_vec()).collect();
    for layer in 0..LAYERS {
        let find = |name: &str| find(&format!("model.layers.{layer}.{name}"));
        let weight = |name: &str| weight(&format!("model.layers.{layer}.{name}"));
        let project = |name: &str, x: &[f64]| {
            let mut heads = times(&weight(&format!("self_attn.{name}_proj")), x);
            add(&mut heads, find(&format!("self_attn.{name}_proj.bias")).unwrap_or_default());
            let Some(each) = find(&format!("self_attn.{name}_norm.weight")) else { return heads };
            heads.chunks(HEAD).flat_map(|head| norm(head, &each)).collect()
        };
        let feed = |module: &str, x: &[f64], share: f64| {
            let [gate, up, down] = ["gate", "up", "down"].map(|name| weight(&format!("{module}.{name}_proj")));
            let gated = times(&gate, x).into_iter().zip(times(&up, x)).map(|(g, u)| share * g / (1.0 + (-g).exp()) * u);
            times(&down, &gated.collect::<Vec<_>>())
        };
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (position, state) in states.iter_mut().enumerate() {
            let (x, first) = (norm(state, &weight("input_layernorm")), (position + 1).saturating_sub(window));
            keys.push(rotate(project("k", &x), position));
            values.push(project("v", &x));
            add(state, project("o", &attend(&rotate(project("q", &x), position), &keys[first..], &values[first..])));
            let x = norm(state, &weight("post_attention_layernorm"));
            let Some(router) = find("mlp.gate.weight") else {
                add(state, feed("mlp", &x, 1.0));
                continue;
            };
            let mut ranked: Vec<_> = times(&router, &x).into_iter().map(f64::exp).zip(0..).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (weight, expert) in &ranked[..2] {
                add(state, feed(&format!("mlp.experts.{expert}"), &x, weight / (ranked[0].0 + ranked[1].0)));
            }
        }
    }
    times(&find("lm_head.weight").unwrap_or(embedding), &norm(&states[tokens.len() - 1], &weight("model.norm")))
}

fn inner_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn times(matrix: &[f64], x: &[f64]) -> Vec<f64> {
    matrix.chunks(x.len()).map(|row| inner_product(row, x)).collect()
}

fn add(state: &mut [f64], change: Vec<f64>) {
    state.iter_mut().zip(change).for_each(|(state, change)| *state += change);
}

fn norm(x: &[f64], weight: &[f64]) -> Vec<f64> {
    let root = (inner_product(x, x) / x.len() as f64 + EPSILON).sqrt();
    x.iter().zip(weight).map(|(x, weight)| x / root * weight).collect()
}

fn rotate(mut heads: Vec<f64>, position: usize) -> Vec<f64> {
    for head in heads.chunks_mut(HEAD) {
        for i in 0..HEAD / 2 {
            let (sin, cos) = (position as f64 * ROPE_BASE.powf(-2.0 * i as f64 / HEAD as f64)).sin_cos();
            let (a, b) = (head[i], head[i + HEAD / 2]);
            (head[i], head[i + HEAD / 2]) = (a * cos - b * sin, b * cos + a * sin);
        }
    }
    heads
}

fn attend(queries: &[f64], keys: &[Vec<f64>], values: &[Vec<f64>]) -> Vec<f64> {
    let one_head = |(head, query): (usize, &[f64])| {
        let start = head / (HEADS / KEY_HEADS) * HEAD;
        let weight = |key: &Vec<f64>| (inner_product(query, &key[start..]) / (HEAD as f64).sqrt()).exp();
        let weights: Vec<_> = keys.iter().map(weight).collect();
        let total: f64 = weights.iter().sum();
        (start..start + HEAD).map(move |i| weights.iter().zip(values).map(|(w, v)| w * v[i]).sum::<f64>() / total)
    };
    queries.chunks(HEAD).enumerate().flat_map(one_head).collect()
}
