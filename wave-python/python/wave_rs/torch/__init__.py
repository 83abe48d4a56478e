"""The library's kernels as PyTorch operators, which work under `torch.compile`. Each is also `torch.ops.wave_rs.NAME`.

They make their outputs and run on the current stream. `help` on one gives its tensors and its settings.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._bundled import differentiable
from ._operators import OPERATORS as _OPERATORS
from ._sdpa import scaled_dot_product_attention

__all__ = ["differentiable", "scaled_dot_product_attention"]
__all__ += _OPERATORS
globals().update(_OPERATORS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
