"""The function that a model's attention layers call."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._native import Error
from ..torch._define import autocast
from ..torch._operators import attention_with_dropout
from ..torch._sdpa import as_bias
from ._masks import split_causal

# These say again, for FlashAttention, what the mask says.
_IN_THE_MASK = {
    "cu_seq_lens_k",
    "cu_seq_lens_q",
    "max_length_k",
    "max_length_q",
    "position_ids",
    "sliding_window",
}
# A model hands its keyword arguments down to every layer, and these are meant for its other parts.
_FOR_OTHER_PARTS = {
    "cache_position",
    "deterministic",
    "image_sizes",
    "input_ids",
    "interpolate_pos_encoding",
    "labels",
    "logits_to_keep",
    "mm_token_type_ids",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "return_dict",
    "seq_idx",
    "shift_labels",
    "token_type_ids",
    "use_cache",
}
_HARMLESS = frozenset(_IN_THE_MASK | _FOR_OTHER_PARTS)

_USE_EAGER = 'use `attn_implementation="eager"`'


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    indices: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """What the model's eager attention gives, without the weights."""
    if output_attentions:
        _refuse(module, f"is asked for `output_attentions`, and wave's attention keeps no weights; {_USE_EAGER}")
    for name, given in others.items():
        if given is not None and name not in _HARMLESS:
            _refuse(module, f"passes `{name}`, which wave's attention does not implement; {_USE_EAGER}")

    query, key, value = autocast(query, key, value)
    if attention_mask is not None:
        causal, mask = split_causal(attention_mask, query.shape[2], key.shape[2])
    else:
        # Only a model that makes no mask at all is taken at its word. One query is the last, and sees every key.
        is_causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        causal, mask = "top_left" if is_causal and query.shape[2] > 1 else None, None
    bias = position_bias if mask is None else _plus(position_bias, as_bias(mask, query.dtype))
    if indices is not None:
        # Sparse attention: `indices[B,M,K]` are the keys that each query may see.
        hidden = query.new_full((*indices.shape[:2], key.shape[2]), -math.inf)
        bias = _plus(bias, hidden.scatter(-1, indices.long(), 0.0)[:, None])
    out, lse = attention_with_dropout(query, key, value, bias, dropout, scale=scaling, causal=causal, softcap=softcap)
    if s_aux is not None:
        # Each head has a sink: one more score, with no value.
        out = (out * torch.sigmoid(lse - s_aux[:, None])[..., None]).to(out.dtype)
    return out.transpose(1, 2).contiguous(), None


def _plus(bias: Tensor | None, more: Tensor) -> Tensor:
    return more if bias is None else bias + more


def _refuse(module: torch.nn.Module, why: str) -> NoReturn:
    raise Error(f"`{type(module).__name__}` {why}")
