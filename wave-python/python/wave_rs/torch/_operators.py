"""An operator for each kernel of the registry."""

from typing import Any

import torch
from torch import Tensor

from .._library import entries
from ._define import operator

OPERATORS = {entry.name: operator(entry) for entry in entries()}
_attention, _dropout_attention = OPERATORS["attention"], OPERATORS["dropout_attention"]


def attention_with_dropout(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, dropout: float, **settings: Any
) -> Any:
    """`attention`, or `dropout_attention` with a seed from PyTorch's generator for the device."""
    if not dropout:
        return _attention(q, k, v, bias, **settings)
    seed = torch.randint(2**63 - 1, (), device=q.device)
    return _dropout_attention(q, k, v, seed, bias, dropout=dropout, **settings)
