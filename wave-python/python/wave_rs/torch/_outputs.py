"""Makes an operator's outputs, with the shapes and types that follow from its inputs."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._library import Entry
from .._native import Kernel
from ._launch import dtype_name, torch_dtype


class Outputs:
    """This also serves to trace the operator, so a length that is symbolic stays so."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.takes_type = any(it.type_setting == "out_dtype" for it in entry.outputs)
        # The first input that has each dim, and its axis there.
        self.places = {dim: (i, axis) for i, it in [*enumerate(entry.inputs)][::-1] for axis, dim in enumerate(it.dims)}

    def __call__(self, *tensors: Tensor, **settings: Any) -> Any:
        first = tensors[0]
        make = first.new_zeros if self.entry.skips_rows else first.new_empty
        shapes = ([self.length(dim, tensors, settings) for dim in it.dims] for it in self.entry.outputs)
        types = _output_types(
            self.entry.name, self.entry.inputs[0].name, first.dtype, self.chosen_type(first, settings)
        )
        results = tuple(make(shape, dtype=dtype) for shape, dtype in zip(shapes, types, strict=True))
        return results if len(results) > 1 else results[0]

    def chosen_type(self, first: Tensor, settings: Mapping[str, Any]) -> torch.dtype | None:
        """The value of `out_dtype`. With none, the kernel's default holds."""
        return settings.get("out_dtype") or (first.dtype if self.takes_type and first.element_size() > 1 else None)

    def length(self, dim: str, tensors: Sequence[Tensor], settings: Mapping[str, Any]) -> Any:
        """An input that lacks the axis gives 0, and the launch then says what is wrong with that input."""
        if dim not in self.places:
            return settings[dim]
        place, axis = self.places[dim]
        return tensors[place].shape[axis] if axis < tensors[place].dim() else 0


@functools.cache
def _output_types(name: str, first: str, dtype: torch.dtype, out_dtype: torch.dtype | None) -> list[torch.dtype]:
    settings = {"dtype": dtype_name(dtype, first)} | (
        {"out_dtype": dtype_name(out_dtype, "out_dtype")} if out_dtype else {}
    )
    return [torch_dtype(it) for _, it, _, is_output in Kernel(name, settings)._parameters() if is_output]
