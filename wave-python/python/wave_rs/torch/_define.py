"""Makes an operator of a kernel of the registry."""

import functools
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _AutoDispatchBelowAutograd

from .._library import Entry
from .._native import Kernel
from ._autograd import differentiated, refuse_transforms, without_gradient
from ._launch import LIBRARY, Pass, dtype_name, library_pass
from ._outputs import Outputs


def declare(schema: str) -> Any:
    """A new operator."""
    return getattr(torch.ops.wave_rs, LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])).default


def operator(entry: Entry) -> Callable[..., Any]:
    """It takes the kernel's inputs in order and its settings as keywords, and gives its outputs."""
    name, allocate, alike = entry.name, Outputs(entry), _count_alike(entry)
    inputs, outputs = [it.name for it in entry.inputs], [it.name for it in entry.outputs]
    full_name = f"wave_rs.torch.{name}"

    def run(*tensors: Any, **settings: Any) -> Any:
        results = allocate(*tensors, **settings)
        arguments = dict(zip(inputs, tensors, strict=False))
        arguments.update(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
        # The kernel takes this type from the output.
        settings.pop("out_dtype", None)
        _kernel(name, tuple(settings.items()))(arguments)
        return results

    def run_with_history(*tensors: Any, **settings: Any) -> Any:
        if not (torch.is_grad_enabled() and _any_requires_grad(*tensors)):
            with _AutoDispatchBelowAutograd():
                return overload(*tensors, **settings)
        arguments = {name: it for name, it in zip(inputs, tensors, strict=False) if it is not None}
        wanted = [name for name, it in arguments.items() if it.requires_grad]
        if not entry.has_gradient or any(arguments[name].element_size() == 1 for name in wanted):
            return without_gradient(full_name, functools.partial(overload, **settings), tensors)
        if out_dtype := allocate.chosen_type(tensors[0], settings):
            settings["out_dtype"] = out_dtype
        forward, backward = _passes(entry, arguments, settings, wanted)
        results = differentiated(full_name, forward, backward, arguments)
        return tuple(results) if len(outputs) > 1 else results[0]

    # `custom_op` would do the same, with checks on each call that cost more than the launch.
    overload = declare(entry.schema())
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    LIBRARY.impl(name, run_with_history, "Autograd")
    torch.library.register_fake(overload, allocate.__call__, lib=LIBRARY)

    def call(*arguments: Any, **keywords: Any) -> Any:
        refuse_transforms(full_name, [*arguments, *keywords.values()])
        if alike > 1 and torch._C._is_any_autocast_enabled():
            arguments = (*_in_one_type(arguments[:alike]), *arguments[alike:])
        if torch.compiler.is_compiling() or torch.is_grad_enabled() and _any_requires_grad(*arguments, **keywords):
            return overload(*arguments, **keywords)
        # The operator's autograd layer is Python, and would take a third of the call to find nothing to do.
        with _AutoDispatchBelowAutograd():
            return overload(*arguments, **keywords)

    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = "wave_rs.torch", entry.documentation()
    vars(call)["__signature__"] = entry.signature()
    return call


def _count_alike(entry: Entry) -> int:
    """How many inputs, from the first, must have one type."""
    first, *others = entry.inputs
    return 1 + len(list(takewhile(lambda it: it.dtype == first.dtype and not it.type_setting, others)))


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors as `torch.autocast` would give them to PyTorch's attention."""
    device = tensors[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensors
    return tuple(x if x.dtype == torch.float64 else x.to(torch.get_autocast_dtype(device)) for x in tensors)


def _in_one_type(tensors: Sequence[Any]) -> Sequence[Any]:
    """Autocasts floats whose types differ, as an activation's and a weight's do."""
    are_floats = all(isinstance(it, Tensor) and it.is_floating_point() for it in tensors)
    return autocast(*tensors) if are_floats and len({it.dtype for it in tensors}) > 1 else tensors


def _passes(
    entry: Entry, arguments: dict[str, Tensor], settings: dict[str, Any], wanted: list[str]
) -> tuple[Pass, Callable[[], Pass]]:
    types = {
        it.type_setting: arguments[it.name].dtype for it in entry.inputs if it.type_setting and it.name in arguments
    }
    given = (types | settings).items()
    own = tuple((key, dtype_name(it, key) if isinstance(it, torch.dtype) else _plain(it)) for key, it in given)

    def backward() -> Pass:
        order = (("deterministic", True),) if torch.are_deterministic_algorithms_enabled() else ()
        return library_pass(entry.name, (*own, ("backward", ",".join(wanted)), *order), False)

    return library_pass(entry.name, (*own, ("forward", ",".join(wanted))), entry.skips_rows), backward


def _plain(setting: Any) -> Any:
    """A setting is compiled in, so it cannot stay symbolic."""
    return int(setting) if isinstance(setting, torch.SymInt) else setting


@functools.lru_cache(maxsize=256)
def _kernel(name: str, settings: tuple[tuple[str, Any], ...]) -> Kernel:
    return Kernel(name, dict(settings))
