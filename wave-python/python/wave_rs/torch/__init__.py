"""The library's kernels as PyTorch operators, which work under `torch.compile`. Each is also `torch.ops.wave_rs.NAME`.

They make their outputs and run on the current stream. Those for inference alone have no gradient: the paged and the
quantised ones, `moe` and `gated_delta_rule`.
"""

from ._bundled import differentiable
from ._operators import (
    alibi_attention,
    attention,
    batched_gemm,
    block_fp8_gemm,
    document_attention,
    dropout_attention,
    fp8_attention,
    gated_delta_rule,
    gemm,
    int4_gemm,
    layer_norm,
    linear_cross_entropy,
    mla_decode,
    moe,
    mxfp4_gemm,
    mxfp4_moe,
    paged_attention,
    paged_prefill,
    rms_norm,
    rotary,
    softmax,
    swiglu,
    vanilla_attention,
    varlen_attention,
)
from ._sdpa import scaled_dot_product_attention

__all__ = [
    "alibi_attention",
    "attention",
    "batched_gemm",
    "block_fp8_gemm",
    "differentiable",
    "document_attention",
    "dropout_attention",
    "fp8_attention",
    "gated_delta_rule",
    "gemm",
    "int4_gemm",
    "layer_norm",
    "linear_cross_entropy",
    "mla_decode",
    "moe",
    "mxfp4_gemm",
    "mxfp4_moe",
    "paged_attention",
    "paged_prefill",
    "rms_norm",
    "rotary",
    "scaled_dot_product_attention",
    "softmax",
    "swiglu",
    "vanilla_attention",
    "varlen_attention",
]
