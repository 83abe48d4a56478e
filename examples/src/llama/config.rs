//! A model's `config.json`, as Hugging Face Transformers writes it.

use serde_json::{Value, json};
use std::path::Path;
use wave::{DType, Error, Result};

/// The sizes and constants of a model.
#[derive(Clone, Debug)]
pub struct Config {
    pub(super) layers: usize,
    pub(super) width: usize,
    /// The width within a feed-forward layer, or within one expert.
    pub(super) inner: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    /// The width of a head.
    pub(super) head: usize,
    pub(super) vocabulary: usize,
    pub(super) epsilon: f32,
    /// The angle that each pair of a head turns by from one position to the next.
    pub(super) frequencies: Vec<f32>,
    pub(super) has_qkv_bias: bool,
    /// Whether each head's query and key has a norm.
    pub(super) norms_heads: bool,
    /// The most keys that a token sees.
    pub(super) window: Option<u32>,
    pub(super) experts: Option<Experts>,
    pub(super) quantisation: Option<Quantisation>,
    /// Whether the embedding also makes the logits.
    pub(super) tied: bool,
    /// The most tokens of a sequence.
    pub(super) context: usize,
    /// The type that the model was saved in.
    pub dtype: DType,
    /// The tokens that end a text.
    pub(super) stops: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Experts {
    pub count: usize,
    /// How many each token goes to.
    pub top: usize,
    /// Whether the shares of those are scaled to a sum of 1.
    pub sums_to_one: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Quantisation {
    pub format: Format,
    /// The weights that share a scale, unless a whole row does.
    pub group: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Gptq,
    Awq,
}

impl Config {
    /// Whether its matrices have 4 bits.
    pub fn is_quantised(&self) -> bool {
        self.quantisation.is_some()
    }

    /// Reads `config.json` in `folder`. A model that needs what this one does not compute is an error.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let text = std::fs::read(&path).map_err(|why| {
            Error::new(format!("cannot read {}: {why}", path.display()))
                .help("a model's folder has config.json, tokenizer.json and its weights as *.safetensors")
        })?;
        let config = serde_json::from_slice(&text).map_err(|why| format!("it is not JSON: {why}"));
        let config = config.and_then(|json| Self::of(&json));
        let mut config = config.map_err(|why| Error::new(format!("cannot run {}: {why}", path.display())))?;
        // A chat model often lists the end of its turn only here.
        let generation = std::fs::read(folder.join("generation_config.json")).unwrap_or_default();
        config.stops.extend(stops(&serde_json::from_slice(&generation).unwrap_or_default()));
        Ok(config)
    }

    fn of(json: &Value) -> Result<Self, String> {
        let fields = Fields { json, prefix: "" };
        let family = json["model_type"].as_str().unwrap_or_default();
        fields.require("model_type", &["llama", "mistral", "qwen2", "qwen3", "qwen3_moe"].map(Value::from))?;
        for (name, supported) in [
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("use_sliding_window", json!(false)),
            ("partial_rotary_factor", json!(1.0)),
            ("decoder_sparse_step", json!(1)),
            ("mlp_only_layers", json!([])),
            ("dual_chunk_attention_config", Value::Null),
        ] {
            fields.allow(name, &[supported])?;
        }
        if let Some(kind) = json["layer_types"].as_array().into_iter().flatten().find(|it| *it != "full_attention") {
            return Err(format!("`layer_types` has {kind}, and only \"full_attention\" is supported"));
        }
        let size = |name, default| fields.size(name, default);
        let (width, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
        let usual_head = if family == "qwen3" { 128 } else { width / heads };
        let (key_heads, head) = (size("num_key_value_heads", Some(heads))?, size("head_dim", Some(usual_head))?);
        if !heads.is_multiple_of(key_heads) {
            return Err(format!("its {key_heads} key heads do not divide its {heads} heads"));
        }
        if !(2..=256).contains(&head) || !head.is_multiple_of(2) {
            return Err(format!("a head has {head} elements, and it must have an even number up to 256"));
        }
        let experts = (family == "qwen3_moe").then(|| experts(&fields)).transpose()?;
        let inner = size(if experts.is_some() { "moe_intermediate_size" } else { "intermediate_size" }, None)?;
        let has_window = family == "mistral" && json.get("sliding_window") != Some(&Value::Null);
        Ok(Self {
            layers: size("num_hidden_layers", None)?,
            width,
            inner,
            heads,
            key_heads,
            head,
            vocabulary: size("vocab_size", None)?,
            epsilon: fields.number("rms_norm_eps", Some(1e-6))? as f32,
            frequencies: frequencies(&fields, head)?,
            has_qkv_bias: family == "qwen2",
            norms_heads: family.starts_with("qwen3"),
            window: has_window.then(|| size("sliding_window", Some(4096))).transpose()?.map(|keys| keys as u32),
            experts,
            quantisation: quantisation(json, [width, inner, heads * head])?,
            tied: json["tie_word_embeddings"] == true,
            context: size("max_position_embeddings", Some(2048))?,
            dtype: match json["dtype"].as_str().or(json["torch_dtype"].as_str()) {
                Some("bfloat16") => DType::BF16,
                Some("float16") => DType::F16,
                _ => DType::F32,
            },
            stops: stops(json),
        })
    }
}

/// An object of the file.
struct Fields<'a> {
    json: &'a Value,
    /// What messages put before a field's name.
    prefix: &'a str,
}

impl Fields<'_> {
    fn fault(&self, name: &str, why: &str) -> String {
        format!("`{}{name}` is {}, and {why}", self.prefix, self.json[name])
    }

    fn require(&self, name: &str, supported: &[Value]) -> Result<(), String> {
        let value = &self.json[name];
        if supported.iter().any(|it| it == value || it.is_number() && it.as_f64() == value.as_f64()) {
            return Ok(());
        }
        let supported = Vec::from_iter(supported.iter().map(Value::to_string)).join(" or ");
        Err(self.fault(name, &format!("only {supported} is supported")))
    }

    /// As [`require`](Self::require), unless the field is left out.
    fn allow(&self, name: &str, supported: &[Value]) -> Result<(), String> {
        if self.json[name].is_null() { Ok(()) } else { self.require(name, supported) }
    }

    fn size(&self, name: &str, default: Option<usize>) -> Result<usize, String> {
        let given = self.json[name].as_u64().filter(|size| (1..1 << 28).contains(size)).map(|size| size as usize);
        let size = given.or(default.filter(|_| self.json[name].is_null()));
        size.ok_or_else(|| self.fault(name, "it must be a whole number from 1 to 2²⁸"))
    }

    fn number(&self, name: &str, default: Option<f64>) -> Result<f64, String> {
        let given = self.json[name].as_f64().filter(|number| (*number as f32).is_normal() && *number > 0.0);
        let number = given.or(default.filter(|_| self.json[name].is_null()));
        number.ok_or_else(|| self.fault(name, "it must be a number above 0"))
    }
}

fn experts(fields: &Fields) -> Result<Experts, String> {
    let count = fields.size("num_experts", fields.size("num_local_experts", None).ok())?;
    let top = fields.size("num_experts_per_tok", None)?;
    if top > count {
        return Err(fields.fault("num_experts_per_tok", &format!("there are {count} experts")));
    }
    Ok(Experts { count, top, sums_to_one: fields.json["norm_topk_prob"] == true })
}

fn frequencies(fields: &Fields, head: usize) -> Result<Vec<f32>, String> {
    // Transformers 5 renamed the object, and moved the base into it.
    let name = if fields.json["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = Fields { json: &fields.json[name], prefix: &format!("{name}.") };
    let kind = if rope.json["rope_type"].is_null() { "type" } else { "rope_type" };
    rope.allow(kind, &[json!("default"), json!("llama3")])?;
    rope.allow("partial_rotary_factor", &[json!(1.0)])?;
    let base = rope.number("rope_theta", Some(fields.number("rope_theta", Some(1e4))?))?;
    let plain = (0..head / 2).map(|pair| base.powf(-2.0 * pair as f64 / head as f64));
    if rope.json[kind] != "llama3" {
        return rope.allow("factor", &[json!(1.0)]).map(|()| plain.map(|it| it as f32).collect());
    }
    // Pairs that turned often within the first context keep their pace, those that seldom did slow down, and the rest blend.
    let [factor, few, many, context] =
        ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"]
            .map(|name| rope.number(name, None));
    let (factor, few, many, context) = (factor?, few?, many?, context?);
    let kept = |frequency: f64| ((context * frequency / std::f64::consts::TAU - few) / (many - few)).clamp(0.0, 1.0);
    Ok(plain.map(|it| (it * (kept(it) + (1.0 - kept(it)) / factor)) as f32).collect())
}

/// `depths` are the lengths of the matrices' rows.
fn quantisation(json: &Value, depths: [usize; 3]) -> Result<Option<Quantisation>, String> {
    let fields = Fields { json: &json["quantization_config"], prefix: "quantization_config." };
    if fields.json.is_null() {
        return Ok(None);
    }
    fields.require("quant_method", &[json!("gptq"), json!("awq")])?;
    fields.require("bits", &[json!(4)])?;
    let format = if fields.json["quant_method"] == "gptq" { Format::Gptq } else { Format::Awq };
    for name in ["checkpoint_format", "format", "version"] {
        fields.allow(name, &["gptq", "gemm", "GEMM"].map(Value::from))?;
    }
    for (name, supported) in [("desc_act", false), ("lm_head", false), ("zero_point", true)] {
        fields.allow(name, &[supported.into()])?;
    }
    let group = (fields.json["group_size"] != -1).then(|| fields.size("group_size", Some(128))).transpose()?;
    match depths.into_iter().find(|depth| !depth.is_multiple_of(group.unwrap_or(1))) {
        Some(depth) => Err(fields.fault("group_size", &format!("it does not divide a row of {depth} weights"))),
        None => Ok(Some(Quantisation { format, group })),
    }
}

/// `eos_token_id` is one token or a list.
fn stops(json: &Value) -> Vec<u32> {
    let ids = &json["eos_token_id"];
    let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}
