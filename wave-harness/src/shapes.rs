//! Inputs for a kernel, made up from its sizes.

use crate::host::{HostTensor, Tensors};
use crate::recipe::Recipe;
use wave::{DType, Error, Result};

/// The sizes that `--set` leaves out.
const DEFAULT_SIZES: &[(&str, &[(&str, usize)])] = &[
    ("gemm", &[("M", 4096), ("N", 4096), ("K", 4096)]),
    ("softmax", ROWS),
    ("vanilla_attention", &[("B", 192), ("M", 1024), ("N", 64), ("K1", 64), ("K2", 1024)]),
    ("batched_gemm", &[("B", 16), ("M", 1024), ("N", 1024), ("K", 1024)]),
    ("attention", ATTENTION),
    ("dropout_attention", ATTENTION),
    ("fp8_attention", ATTENTION),
    ("alibi_attention", ATTENTION),
    ("document_attention", ATTENTION),
    ("varlen_attention", &[("TQ", 16384), ("OFFSETS", 5), ("H", 16), ("D", 128)]),
    ("paged_attention", &[("S", 64), ("H", 32), ("HKV", 8), ("D", 128), ("P", 16384), ("PAGE", 16), ("MAX", 256)]),
    ("paged_prefill", &[("TQ", 16384), ("S", 4), ("H", 16), ("D", 128), ("P", 1024), ("PAGE", 16), ("MAX", 256)]),
    ("mla_decode", &[("S", 64), ("H", 128), ("D", 576), ("P", 4096), ("PAGE", 64), ("MAX", 64)]),
    ("gated_delta_rule", &[("B", 4), ("T", 4096), ("H", 32), ("D", 128)]),
    ("int4_gemm", FEW_ROWS),
    ("mxfp4_gemm", FEW_ROWS),
    ("block_fp8_gemm", &[("M", 4096), ("N", 4096), ("K", 4096)]),
    ("moe", EXPERTS),
    ("mxfp4_moe", EXPERTS),
    ("rms_norm", ROWS),
    ("layer_norm", ROWS),
    ("swiglu", ROWS),
    ("linear_cross_entropy", &[("R", 8192), ("C", 2048), ("V", 131_072)]),
    ("top_k", &[("R", 16384), ("C", 256)]),
    ("sample", &[("R", 64), ("C", 151_936)]),
    ("rotary", &[("S", 32768), ("H", 32), ("D", 128)]),
];
const ATTENTION: &[(&str, usize)] = &[("B", 4), ("H", 16), ("M", 4096), ("N", 4096), ("D", 128), ("DOCS", 4)];
const ROWS: &[(&str, usize)] = &[("R", 32768), ("C", 4096)];
const FEW_ROWS: &[(&str, usize)] = &[("M", 16), ("N", 14336), ("K", 4096)];
const EXPERTS: &[(&str, usize)] = &[("T", 16384), ("C", 2048), ("I", 768), ("E", 128), ("TOP", 8)];
/// How many values of a range are drawn before they repeat. It is prime, so no stride meets the repeat.
const DRAWN: usize = 100_003;
/// A size that is left out, and the one that it then follows.
const FOLLOWERS: &[(&str, &str)] = &[("HKV", "H"), ("DV", "D"), ("TK", "TQ")];

/// The length of a dim of the library's `kernel` that follows from another's.
fn derived(kernel: &str, dim: &str, size: impl Fn(&str) -> Option<usize>) -> Option<usize> {
    let (whole, part) = match (kernel, dim) {
        (_, "I2") => return Some(2 * size("I")?),
        ("paged_prefill", "OFFSETS") => return Some(size("S")? + 1),
        ("mxfp4_gemm", "G") => ("K", 32),
        (_, "G") => ("K", 128),
        (_, "NB") => ("N", 128),
        (_, "Bytes") => ("K", 2),
        (_, "CBytes" | "IBytes") => (&dim[..1], 2),
        (_, "CGroups" | "IGroups") => (&dim[..1], 32),
        _ => return None,
    };
    let halved = size("I2").filter(|_| whole == "I").map(|both| both / 2);
    Some(halved.or(size(whole))?.div_ceil(part))
}

/// The name, type and shape of each input.
#[derive(PartialEq, Eq)]
pub struct Shapes {
    inputs: Vec<(String, DType, Vec<usize>)>,
    /// Whether the names are the library's, and so say what an input means.
    of_library: bool,
}

impl Shapes {
    /// Takes the sizes that `recipe` sets, and usual ones for the rest.
    pub fn of(recipe: &Recipe) -> Result<Self> {
        Self::beside(recipe, &Tensors::new())
    }

    /// The inputs that `given` lacks. Where one of `given` has a dim, its length counts.
    pub fn beside(recipe: &Recipe, given: &Tensors) -> Result<Self> {
        let of_library = recipe.is_of_library();
        let defaults = DEFAULT_SIZES.iter().find(|entry| of_library && entry.0 == recipe.name());
        let defaults = defaults.map_or(&[][..], |entry| entry.1);
        let parameters = recipe.ahead_of_time()?.parameters()?;
        let given_size = |dim: &str| {
            parameters.iter().find_map(|parameter| {
                let axis = parameter.dims.as_ref()?.iter().position(|name| name == dim)?;
                given.get(&parameter.name)?.shape.get(axis).copied()
            })
        };
        let size = |dim: &str| {
            given_size(dim).or(recipe.size(dim)).or(defaults.iter().find(|entry| entry.0 == dim).map(|entry| entry.1))
        };
        let size = |dim: &String| {
            let leader = FOLLOWERS.iter().find(|pair| of_library && pair.0 == dim).and_then(|pair| size(pair.1));
            size(dim)
                .or(leader)
                .or_else(|| derived(recipe.name(), dim, size).filter(|_| of_library))
                .ok_or_else(|| Error::new(format!("`{dim}` has no size")).help(format!("add `--set {dim}=..`")))
        };
        let wanted = parameters.iter().filter(|parameter| !parameter.output && !given.contains_key(&parameter.name));
        let tensors = wanted.filter_map(|parameter| Some((&parameter.name, parameter.dtype, parameter.dims.as_ref()?)));
        let inputs =
            tensors.map(|(name, dtype, dims)| Ok((name.clone(), dtype, dims.iter().map(size).collect::<Result<_>>()?)));
        Ok(Self { inputs: inputs.collect::<Result<_>>()?, of_library })
    }

    /// Random inputs, the same each time. Those that are indices or scales get values that make sense.
    pub fn random(&self) -> Result<Tensors> {
        let tensors = (1..).zip(&self.inputs).map(|(seed, (name, dtype, shape))| {
            let tensor = match self.of_library.then(|| self.meaningful(name, *dtype, shape)).flatten() {
                Some(values) => HostTensor::from_values(*dtype, shape, values)?,
                None => HostTensor::random(*dtype, shape, seed)?,
            };
            Ok((name.clone(), tensor))
        });
        tensors.collect()
    }

    /// The values of an input that cannot be just any numbers. They repeat to fill it.
    fn meaningful(&self, name: &str, dtype: DType, shape: &[usize]) -> Option<Vec<f64>> {
        let len = |name: &str, axis: usize| self.inputs.iter().find(|input| input.0 == name).map_or(0, |it| it.2[axis]);
        let cuts =
            |count: usize, total: usize, parts: usize| (0..count).map(move |i| (i * total / parts.max(1)) as f64);
        let pages = |axis| len("k_cache", axis).max(len("cache", axis));
        let drawn = |least: f64, most: f64| {
            let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum()).fork();
            std::iter::repeat_with(move || least + (most - least) * random.f64()).take(DRAWN)
        };
        let of_length_one =
            || drawn(-1.0, 1.0).map(|x| x * (3.0 / shape[shape.len() - 1].max(1) as f64).sqrt()).collect();
        Some(match name {
            "scales" | "gate_up_scales" | "down_scales" if dtype == DType::U8 => {
                drawn(120.0, 124.0).map(f64::floor).collect()
            }
            "scales" | "a_scales" | "b_scales" => drawn(0.01, 0.1).collect(),
            "zeros" => drawn(0.0, 17.0).map(f64::floor).collect(),
            "experts" => drawn(0.0, len("down", 0) as f64).map(f64::floor).collect(),
            "shares" | "beta" => drawn(0.0, 1.0).collect(),
            "g" => drawn(-0.1, 0.0).collect(),
            "gate_up" | "down" if dtype.is_float() => of_length_one(),
            "k" if self.inputs.iter().any(|input| input.0 == "beta") => of_length_one(),
            "cu_seqlens_q" => cuts(shape[0], len("q", 0), shape[0].saturating_sub(1)).collect(),
            "cu_seqlens_k" => cuts(shape[0], len("k", 0), shape[0].saturating_sub(1)).collect(),
            "starts" => cuts(shape[1], len("q", 2), shape[1]).collect(),
            "seq_lens" => vec![(len("block_table", 1) * pages(1)) as f64],
            "block_table" => {
                let mut pages: Vec<_> = (0..pages(0).max(1)).map(|page| page as f64).collect();
                fastrand::Rng::with_seed(0).shuffle(&mut pages);
                pages
            }
            "positions" => (0..2048).map(f64::from).collect(),
            "slopes" => (1..=shape[0]).map(|head| (-8.0 * head as f64 / shape[0] as f64).exp2()).collect(),
            "q_scale" => vec![0.5, 1.25],
            "k_scale" => vec![1.5, 0.75, 0.25],
            "v_scale" => vec![3.0, 0.125, 0.7],
            _ => return None,
        })
    }
}
