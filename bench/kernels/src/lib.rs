//! Kernels as a user would first write them, with no constraints. They measure what the compiler's defaults give.
//!
//! Do not tune them: a slow one is the compiler's to mend.

#![allow(clippy::assign_op_pattern, reason = "the kernels stay as they were first written")]

mod attention;
mod convolution;
pub mod dims;
mod experts;
mod linear;
mod quantised;
mod recurrent;
mod rows;
mod trained;

pub use attention::{backward_keys, backward_queries, latent_decode, sigmoid_attention};
pub use convolution::{convolution, strided_conv1d};
pub use experts::{experts, gathered_experts, scattered_experts};
pub use linear::{
    bias_gelu, gated_mlp, linear_logsumexp, lora_linear, normed_linear, tf32_gemm, two_layer_mlp, weight_gradient,
};
pub use quantised::{block_scaled, fp8_weights, int4_weights, int8_gemm, int8_weights};
pub use recurrent::{decayed_attention, linear_attention};
pub use rows::{column_sums, cross_entropy, quantise, rms_norm_backward, running_sum, total, transpose};
pub use trained::{relative_attention, tutorial_attention};

use wave::{AnyKernel, Constraints, Kernel, Wrt};

/// A kernel at the sizes of the benchmark.
#[derive(Clone, Debug)]
pub struct Case {
    /// The kernel's name, with a suffix if it has two cases.
    pub name: &'static str,
    /// The kernel, with no constraints.
    pub kernel: AnyKernel,
    /// The lengths of its dims. One that is left out is dynamic.
    pub sizes: &'static [(&'static str, u32)],
}

impl Case {
    fn new<A>(name: &'static str, kernel: Kernel<A>, sizes: &'static [(&'static str, u32)]) -> Self {
        Self { name, kernel: kernel.erased(), sizes }
    }

    /// The kernel with its sizes fixed, ready to compile with no device.
    pub fn sized(&self) -> AnyKernel {
        let mut constraints = Constraints::new();
        for (dim, length) in self.sizes {
            constraints.set(&format!("size.{dim}"), &length.to_string()).expect("a size takes any whole number");
        }
        self.kernel.with(constraints)
    }
}

macro_rules! sizes {
    ($($dim:ident = $length:literal),*) => { &[$((stringify!($dim), $length)),*] };
}

/// Both kernels of each derived gradient, at the sizes of `bench/hopper/gradients.py`.
pub fn gradients() -> wave::Result<Vec<Case>> {
    let tutorial = tutorial_attention().erased().gradient(&Wrt::new(["q", "k", "v"]))?;
    let relative = relative_attention().erased().gradient(&Wrt::new(["q", "k", "v", "table"]))?;
    let plain = sizes!(B = 4, H = 16, M = 4096, N = 4096, D = 128);
    let with_table = sizes!(B = 4, H = 16, M = 4096, N = 4096, D = 128, R = 4096);
    let case = |name, kernel: &AnyKernel, sizes| Case { name, kernel: kernel.clone(), sizes };
    Ok(vec![
        case("tutorial_attention_forward", tutorial.forward_kernel(), plain),
        case("tutorial_attention_backward", tutorial.backward_kernel(), plain),
        case("relative_attention_forward", relative.forward_kernel(), with_table),
        case("relative_attention_backward", relative.backward_kernel(), with_table),
    ])
}

/// Every other case. `bench/hopper/user_cases.py` makes tensors of the same sizes.
pub fn cases() -> Vec<Case> {
    let square = sizes!(M = 4096, N = 4096, K = 4096);
    let heads = sizes!(B = 64, M = 4096, N = 4096, D = 128);
    let sequences = sizes!(B = 128, M = 4096, D = 128, DV = 128);
    let mixture = sizes!(E = 64, N = 2048, K = 2048);
    let rows = sizes!(R = 16384, C = 8192);
    let images = sizes!(B = 32, H = 56, W = 56, OH = 56, OW = 56, C = 256, F = 256, KH = 3, KW = 3);
    vec![
        Case::new("bias_gelu", bias_gelu(), square),
        Case::new("gated_mlp", gated_mlp(), square),
        Case::new("normed_linear", normed_linear(), square),
        Case::new("tf32_gemm", tf32_gemm(), square),
        Case::new("weight_gradient", weight_gradient(), sizes!(M = 8192, N = 4096, K = 4096)),
        Case::new("lora_linear", lora_linear(), sizes!(M = 4096, N = 4096, K = 4096, Rank = 32)),
        Case::new("linear_logsumexp", linear_logsumexp(), sizes!(M = 16384, N = 16384, K = 2048)),
        Case::new("two_layer_mlp", two_layer_mlp(), sizes!(M = 65536, N = 256, K = 256, Hidden = 1024)),
        Case::new("int8_weights", int8_weights(), sizes!(M = 16, N = 14336, K = 4096)),
        Case::new("int8_weights_large", int8_weights(), square),
        Case::new("int4_weights", int4_weights(), sizes!(M = 16, N = 14336, K = 4096, Words = 512, Groups = 32)),
        Case::new("block_scaled", block_scaled(), sizes!(M = 4096, N = 4096, K = 4096, Groups = 32, NB = 32)),
        Case::new("int8_gemm", int8_gemm(), square),
        Case::new("fp8_weights", fp8_weights(), sizes!(M = 2048, N = 8192, K = 4096, Groups = 32)),
        Case::new("experts", experts(), mixture),
        Case::new("gathered_experts", gathered_experts(), mixture),
        Case::new("scattered_experts", scattered_experts(), mixture),
        Case::new("backward_keys", backward_keys(), heads),
        Case::new("backward_queries", backward_queries(), heads),
        Case::new("latent_decode", latent_decode(), sizes!(B = 64, H = 128, N = 4096, D = 512, DV = 512, Rope = 64)),
        Case::new("sigmoid_attention", sigmoid_attention(), sizes!(B = 64, M = 4096, N = 4096, D = 128, DV = 128)),
        Case::new("linear_attention", linear_attention(), sequences),
        Case::new("decayed_attention", decayed_attention(), sequences),
        Case::new("convolution", convolution(), images),
        Case::new("strided_conv1d", strided_conv1d(), sizes!(B = 16, W = 3000, OW = 1500, C = 1280, F = 1280, KW = 3)),
        Case::new("cross_entropy", cross_entropy(), sizes!(R = 4096, C = 151936)),
        Case::new("quantise", quantise(), rows),
        Case::new("column_sums", column_sums(), rows),
        Case::new("total", total(), rows),
        Case::new("transpose", transpose(), rows),
        Case::new("running_sum", running_sum(), sizes!(R = 256, C = 131072)),
        Case::new("rms_norm_backward", rms_norm_backward(), sizes!(R = 16384, C = 4096)),
    ]
}
