"""`attention` behind the signature of PyTorch's `scaled_dot_product_attention`."""

import math

import torch
from torch import Tensor

from .._native import Error
from ._define import autocast, declare
from ._launch import LIBRARY
from ._operators import attention_with_dropout
from ._subclasses import alignment, ask, is_causal_bias, overriding


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """What PyTorch's function of this name gives. A query that sees no key gets zeros."""
    if min(query.dim(), key.dim(), value.dim()) < 2:
        raise Error("`query`, `key` and `value` each need two dims or more")
    causal = "top_left" if is_causal else None
    tensors = (query, key, value, attn_mask)
    if is_causal_bias(attn_mask):
        causal, attn_mask = alignment(attn_mask, query, key, is_causal), None
    elif overriders := overriding(tensors):
        options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
        return ask(overriders, scaled_dot_product_attention, tensors, options)
    return _attend(query, key, value, attn_mask, dropout_p, causal, scale, enable_gqa)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: str | None,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v = autocast(query, key, value)
    q, k, v = _at_least_4d(q), _at_least_4d(k), _at_least_4d(v)
    if k.shape[-3] != v.shape[-3]:
        k, v = _with_equal_heads(k, v, q.shape[-3], enable_gqa)
    heads = k.shape[-3]
    if not enable_gqa and heads != 1 and q.shape[-3] not in (1, heads):
        raise Error(f"`query` has {q.shape[-3]} heads and `key` has {heads}, which needs `enable_gqa=True`")
    bias = None if mask is None else _at_least_4d(as_bias(mask, q.dtype))
    # The views below cost the host more than the launch does, and the usual call needs none.
    if rank == 4 and q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2] and q.shape[1] >= heads:
        return attention_with_dropout(q, k, v, bias, dropout, scale=scale, causal=causal)[0]

    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])

    def flat(x: Tensor, heads: int) -> Tensor:
        return x.expand(*batch, heads, -1, -1).flatten(0, -4)

    q, bias = flat(q, heads if q.shape[-3] == 1 else -1), None if bias is None else flat(bias, -1)
    out, _ = attention_with_dropout(q, flat(k, heads), flat(v, heads), bias, dropout, scale=scale, causal=causal)
    return out.view((*batch, *out.shape[1:])[-rank:])


def _with_equal_heads(k: Tensor, v: Tensor, query_heads: int, enable_gqa: bool) -> tuple[Tensor, Tensor]:
    """The kernel has one value head for each key head. A single head is broadcast, and several are copied."""
    key_heads, value_heads = k.shape[-3], v.shape[-3]
    fewer, more = (key_heads, value_heads) if key_heads < value_heads else (value_heads, key_heads)
    if fewer != 1 and not (enable_gqa and fewer > 0 and query_heads % fewer == 0 and query_heads % more == 0):
        why = f"must both divide the {query_heads} of `query`" if enable_gqa else "needs `enable_gqa=True`"
        raise Error(f"`key` has {key_heads} heads and `value` has {value_heads}, which {why}")
    heads = more if more % fewer == 0 else query_heads

    def repeated(x: Tensor) -> Tensor:
        return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], -1, -1).flatten(-4, -3)

    return repeated(k), repeated(v)


def _at_least_4d(x: Tensor) -> Tensor:
    return x if x.dim() >= 4 else x[(None,) * (4 - x.dim())]


def as_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask of booleans as one that is added to the scores."""
    if mask.dtype != torch.bool:
        return mask
    return torch.full_like(mask, -math.inf, dtype=dtype).masked_fill_(mask, 0)


_SCHEMA = torch.library.infer_schema(
    scaled_dot_product_attention, mutates_args=(), op_name="scaled_dot_product_attention"
)
LIBRARY.impl(declare(_SCHEMA), scaled_dot_product_attention, "CompositeImplicitAutograd")
