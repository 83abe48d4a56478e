"""The one operator that launches the kernels of gradients, so that `torch.compile` can trace both passes."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._native import Error, Kernel

LIBRARY = torch.library.Library("wave_rs", "DEF")

_NAMES = {
    "bool": "bool",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "f8E4M3": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
} | {f"{sign}{bits}": f"{word}{bits}" for sign, word in [("i", "int"), ("u", "uint")] for bits in (8, 16, 32, 64)}
_DTYPES: dict[str, torch.dtype] = {ours.lower(): getattr(torch, theirs) for ours, theirs in _NAMES.items()}


def dtype_name(dtype: torch.dtype, argument: str = "dtype") -> str:
    """What wave calls the type of an argument."""
    for name, known in _DTYPES.items():
        if known == dtype:
            return name
    raise Error(f"no kernel takes the type of `{argument}`, which is {dtype}")


def torch_dtype(name: str) -> torch.dtype:
    """The type that wave calls so."""
    return _DTYPES[name.lower()]


class Pass:
    """A forward or backward kernel. A compiled graph knows it by its key, which is the same in every process."""

    def __init__(self, key: str, kernel: Kernel, takes_scalars: bool, clears: bool) -> None:
        """With `clears`, its outputs start as zeros. Without `takes_scalars`, the kernel's settings give those."""
        parameters = kernel._parameters()
        self.key, self.kernel, self.clears = key, kernel, clears
        self.dims = {name: dims for name, _, dims, _ in parameters if dims is not None}
        self.inputs = [name for name, _, dims, is_output in parameters if dims is not None and not is_output]
        self.outputs = {name: torch_dtype(dtype) for name, dtype, _, is_output in parameters if is_output}
        # The outputs that the caller gets. The others are saved for the backward pass.
        self.results = [name for name in self.outputs if not name.startswith("saved#")]
        self.scalars = [name for name, _, dims, _ in parameters if dims is None and takes_scalars]

    def __call__(self, arguments: Mapping[str, Any], shapes: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        """The outputs, which get these shapes."""
        tensors, scalars = [arguments[name] for name in self.inputs], [arguments[name] for name in self.scalars]
        outputs = _launch(self.key, tensors, scalars, [length for shape in shapes for length in shape])
        return dict(zip(self.outputs, outputs, strict=True))

    def lengths(self, names: Sequence[str], tensors: Mapping[str, Any]) -> dict[str, int]:
        """Each dim's length in the first of these tensors that has it. A later one may be broadcast along it."""
        lengths: dict[str, int] = {}
        for name in reversed(names):
            if tensors[name].dim() == len(self.dims[name]):
                lengths.update(zip(self.dims[name], tensors[name].shape, strict=True))
        return lengths

    def output_shapes(self, arguments: Mapping[str, Any]) -> list[list[int]]:
        """A length that an input has stays symbolic. One that only an equation gives fixes the inputs' shapes."""
        lengths = self.lengths(self.inputs, arguments)
        if all(dim in lengths for name in self.outputs for dim in self.dims[name]):
            return [[lengths[dim] for dim in self.dims[name]] for name in self.outputs]
        shapes = {name: [int(length) for length in arguments[name].shape] for name in self.inputs}
        return self.kernel._output_shapes(shapes, {name: float(arguments[name]) for name in self.scalars})

    def allocate(self, device: torch.device, lengths: Sequence[int]) -> list[Tensor]:
        make, rest = torch.zeros if self.clears else torch.empty, iter(lengths)
        shapes = [[next(rest) for _ in self.dims[name]] for name in self.outputs]
        return [make(shape, dtype=it, device=device) for shape, it in zip(shapes, self.outputs.values(), strict=True)]


_BUNDLED: dict[str, Pass] = {}


def bundled_pass(key: str, kernel: Kernel, clears: bool) -> Pass:
    return _BUNDLED.setdefault(key, Pass(key, kernel, takes_scalars=True, clears=clears))


@functools.lru_cache(maxsize=1024)
def library_pass(name: str, settings: tuple[tuple[str, Any], ...], clears: bool) -> Pass:
    key = json.dumps([name, settings, clears])
    return Pass(key, Kernel(name, dict(settings)), takes_scalars=False, clears=clears)


@functools.lru_cache(maxsize=1024)
def _find(key: str) -> Pass:
    if key in _BUNDLED:
        return _BUNDLED[key]
    name, settings, clears = json.loads(key)
    return library_pass(name, tuple(map(tuple, settings)), clears)


def _allocate(key: str, tensors: list[Tensor], scalars: list[float], lengths: list[int]) -> list[Tensor]:
    return _find(key).allocate(tensors[0].device, lengths)


def _run(key: str, tensors: list[Tensor], scalars: list[float], lengths: list[int]) -> list[Tensor]:
    found, outputs = _find(key), _allocate(key, tensors, scalars, lengths)
    names = [*found.inputs, *found.scalars, *found.outputs]
    found.kernel(dict(zip(names, [*tensors, *scalars, *outputs], strict=True)))
    return outputs


LIBRARY.define(
    "_launch(str key, Tensor[] tensors, Scalar[] scalars, SymInt[] lengths) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
LIBRARY.impl("_launch", _run, "CompositeExplicitAutograd")
_launch = torch.ops.wave_rs._launch.default
torch.library.register_fake(_launch, _allocate, lib=LIBRARY)
