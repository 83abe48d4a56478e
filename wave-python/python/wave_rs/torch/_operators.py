"""An operator for each kernel. The bodies make the outputs, and `operator` adds the launch."""

from typing import Any

import torch
from torch import Tensor

from ._define import operator


@operator("out", "lse", alike=3)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: str | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`out[B,H,M,DV]` and `lse[B,H,M]`, from `q[B,H,M,D]`, `k[B,HKV,N,D]` and `v[B,HKV,N,DV]`.

    `causal` is "top_left" or "bottom_right", and `bias` is broadcast to `[B,H,M,N]`.
    """
    return _attended(q, v, q.dtype)


@operator("out", "lse", alike=3)
def dropout_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seed: Tensor,
    bias: Tensor | None = None,
    *,
    dropout: float = 0.1,
    scale: float | None = None,
    causal: str | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention` that drops each weight with the probability `dropout`, as the int64 scalar `seed` decides."""
    return _attended(q, v, q.dtype)


@operator("out", "lse", alike=3)
def alibi_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    slopes: Tensor,
    *,
    scale: float | None = None,
    causal: str | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention` whose scores fall with distance, at each head's float32 slope."""
    return _attended(q, v, q.dtype)


@operator("out", "lse", alike=3)
def document_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: Tensor,
    *,
    scale: float | None = None,
    causal: str | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Self-`attention` within the documents that begin at the int32 `starts[B,DOCS]`."""
    return _attended(q, v, q.dtype)


@operator("out", "lse", has_gradient=False)
def fp8_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_scale: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
    *,
    scale: float | None = None,
    causal: str | None = None,
    window: int | None = None,
    softcap: float | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention` on fp8 inputs times their float32 scales `[B,HKV]`. `out` is bfloat16 unless `out_dtype` says."""
    return _attended(q, v, out_dtype or torch.bfloat16)


@operator("out", alike=3, clears=True)
def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    *,
    scale: float | None = None,
    causal: str | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    """`out[TQ,H,DV]` for sequences that are packed between int32 offsets. A query in none of them gets zeros."""
    return q.new_zeros(q.shape[:-1] + v.shape[-1:])


@operator("out", has_gradient=False)
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> Tensor:
    """`out[S,H,DV]` for the last token of each sequence, over caches `[P,PAGE,HKV,D]`. The indices are int32.

    The caches may be fp8, and stand for themselves times their scales.
    """
    return q.new_empty(q.shape[:-1] + v_cache.shape[-1:])


@operator("out", has_gradient=False, clears=True)
def paged_prefill(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> Tensor:
    """Causal `paged_attention` for the last tokens of each sequence. A query in none of them gets zeros."""
    return q.new_zeros(q.shape[:-1] + v_cache.shape[-1:])


@operator("out", has_gradient=False)
def mla_decode(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    *,
    DV: int,
    scale: float | None = None,
    k_scale: float | None = None,
) -> Tensor:
    """`paged_attention` over one `cache[P,PAGE,D]` for all heads. A value is the first `DV` elements of its key."""
    return q.new_empty((*q.shape[:-1], DV))


@operator("out", "state", alike=3, has_gradient=False)
def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    initial: Tensor | None = None,
    *,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`out[B,T,H,DV]` and the last `state[B,H,D,DV]`. The state, `g[B,T,H]` and `beta[B,T,H]` are float32."""
    state = q.shape[:1] + q.shape[2:] + v.shape[-1:]
    return v.new_empty(v.shape), v.new_empty(state, dtype=torch.float32)


@operator("c", alike=3)
def vanilla_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Float32 `c[B,M,N]` from `q[B,M,K1]`, `k[B,K2,K1]` and `v[B,N,K2]`, with a softmax in base 2 and no scale."""
    return q.new_empty(q.shape[:-1] + v.shape[-2:-1], dtype=torch.float32)


@operator("c", alike=2)
def gemm(a: Tensor, b: Tensor, *, out_dtype: torch.dtype | None = None) -> Tensor:
    """`a[M,K] @ b[N,K].T`. Unless `out_dtype` says, it has the type of `a`, or int32 from int8 and float32 from fp8."""
    return _product(a, b, out_dtype)


@operator("c", alike=2)
def batched_gemm(a: Tensor, b: Tensor, *, out_dtype: torch.dtype | None = None) -> Tensor:
    """`gemm` for each matrix of `a[B,M,K]` and `b[B,N,K]`."""
    return _product(a, b, out_dtype)


@operator("c", has_gradient=False)
def int4_gemm(a: Tensor, b: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    """`gemm` where the uint8 `b[N,K/2]` holds weights of `(nibble - zero) * scale`. `zero` defaults to 8."""
    return _product(a, b, None)


@operator("c", has_gradient=False)
def mxfp4_gemm(a: Tensor, b: Tensor, scales: Tensor) -> Tensor:
    """`gemm` where the uint8 `b[N,K/2]` holds e2m1 weights, and the uint8 `scales[N,K/32]` their e8m0 scales."""
    return _product(a, b, None)


@operator("c", has_gradient=False)
def block_fp8_gemm(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, *, out_dtype: torch.dtype | None = None
) -> Tensor:
    """`gemm` on fp8 with float32 scales `[M,K/128]` and `[N/128,K/128]`. It is bfloat16 unless `out_dtype` says."""
    return _product(a, b, out_dtype or torch.bfloat16)


@operator("out", alike=3, has_gradient=False)
def moe(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, shares: Tensor) -> Tensor:
    """The sum of `share * down(silu(gate @ x) * (up @ x))` over each token's int32 `experts`. `shares` are float32."""
    return x.new_empty(x.shape)


@operator("out", has_gradient=False)
def mxfp4_moe(
    x: Tensor,
    gate_up: Tensor,
    gate_up_scales: Tensor,
    down: Tensor,
    down_scales: Tensor,
    experts: Tensor,
    shares: Tensor,
) -> Tensor:
    """`moe` with weights and scales as `mxfp4_gemm` takes them."""
    return x.new_empty(x.shape)


@operator("out")
def softmax(x: Tensor) -> Tensor:
    """The softmax of each row of a matrix."""
    return x.new_empty(x.shape)


@operator("out", alike=2)
def rms_norm(x: Tensor, weight: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Each row of a matrix over its root mean square, times `weight`."""
    return x.new_empty(x.shape)


@operator("out", alike=3)
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Each row of a matrix at mean 0 and variance 1, times `weight`, plus `bias`."""
    return x.new_empty(x.shape)


@operator("out")
def rotary(x: Tensor, positions: Tensor, *, base: float = 10000.0) -> Tensor:
    """Rotary embedding of `x[S,H,D]` at the int32 `positions[S]`. It pairs the two halves of each head."""
    return x.new_empty(x.shape)


@operator("out", alike=2)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, for two matrices."""
    return gate.new_empty(gate.shape)


@operator("loss", alike=2)
def linear_cross_entropy(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """The loss of each row of the logits `x[R,C] @ weight[V,C].T`, in float32, or float64 from float64.

    The `labels[R]` are int32. A row whose label is outside the vocabulary, as -100 is, has a loss of zero.
    """
    return x.new_empty(x.shape[:1], dtype=torch.promote_types(x.dtype, torch.float32))


def attention_with_dropout(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, dropout: float, **settings: Any
) -> tuple[Tensor, Tensor]:
    """`attention`, or `dropout_attention` with a seed from PyTorch's generator for the device."""
    if not dropout:
        return attention(q, k, v, bias, **settings)
    seed = torch.randint(2**63 - 1, (), device=q.device)
    return dropout_attention(q, k, v, seed, bias, dropout=dropout, **settings)


def _attended(q: Tensor, v: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    rows = q.shape[:-1]
    return q.new_empty(rows + v.shape[-1:], dtype=dtype), q.new_empty(rows, dtype=torch.float32)


def _product(a: Tensor, b: Tensor, dtype: torch.dtype | None) -> Tensor:
    wide = torch.float32 if a.is_floating_point() else torch.int32
    return a.new_empty(a.shape[:-1] + b.shape[-2:-1], dtype=dtype or (a.dtype if a.element_size() > 1 else wide))
