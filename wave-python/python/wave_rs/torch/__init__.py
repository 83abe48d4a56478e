"""The library's kernels as PyTorch operators, which work under `torch.compile`. Each is also `torch.ops.wave_rs.NAME`.

They make their outputs and run on the current stream. All but the paged and fp8 attention have gradients.
"""

from ._bundled import differentiable
from ._operators import (
    alibi_attention,
    attention,
    batched_gemm,
    document_attention,
    dropout_attention,
    fp8_attention,
    gemm,
    layer_norm,
    linear_cross_entropy,
    paged_attention,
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
    "differentiable",
    "document_attention",
    "dropout_attention",
    "fp8_attention",
    "gemm",
    "layer_norm",
    "linear_cross_entropy",
    "paged_attention",
    "rms_norm",
    "rotary",
    "scaled_dot_product_attention",
    "softmax",
    "swiglu",
    "vanilla_attention",
    "varlen_attention",
]
