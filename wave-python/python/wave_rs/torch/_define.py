"""Makes an operator of a function that only makes its outputs."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _AutoDispatchBelowAutograd

from .._native import Kernel
from ._autograd import differentiated, refuse_transforms, without_gradient
from ._launch import LIBRARY, Pass, dtype_name, library_pass

P = ParamSpec("P")
R = TypeVar("R")


def declare(function: Callable[..., Any]) -> Any:
    """A new operator with the function's name and signature."""
    schema = torch.library.infer_schema(function, mutates_args=(), op_name=function.__name__)
    return getattr(torch.ops.wave_rs, LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])).default


def operator(
    *outputs: str, alike: int = 0, has_gradient: bool = True, clears: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """The function has the kernel's name, its inputs as positional arguments, and its settings as keywords.

    It gives tensors for the kernel's `outputs`, so it also serves to trace the operator. With `clears` they are zeros.
    The first `alike` inputs must have one type.
    """

    def define(allocate: Callable[P, R]) -> Callable[P, R]:
        name, parameters = allocate.__name__, list(inspect.signature(allocate).parameters)
        full_name = f"wave_rs.torch.{name}"

        def run(*tensors: Any, **settings: Any) -> R:
            results = allocate(*tensors, **settings)
            arguments = dict(zip(parameters, tensors, strict=False))
            arguments.update(zip(outputs, results if isinstance(results, tuple) else [results], strict=True))
            # The kernel takes this type from the output.
            settings.pop("out_dtype", None)
            _kernel(name, tuple(settings.items()))(arguments)
            return results

        def run_with_history(*tensors: Any, **settings: Any) -> Any:
            if not (torch.is_grad_enabled() and _any_requires_grad(*tensors)):
                with _AutoDispatchBelowAutograd():
                    return overload(*tensors, **settings)
            arguments = {name: it for name, it in zip(parameters, tensors, strict=False) if it is not None}
            wanted = [name for name, it in arguments.items() if it.requires_grad]
            if not has_gradient or any(arguments[name].element_size() == 1 for name in wanted):
                return without_gradient(full_name, functools.partial(overload, **settings), tensors)
            if "out_dtype" in parameters:
                settings["out_dtype"] = settings.get("out_dtype") or tensors[0].dtype
            forward, backward = _passes(name, arguments, settings, wanted, clears)
            results = differentiated(full_name, forward, backward, arguments)
            return tuple(results) if len(outputs) > 1 else results[0]

        # `custom_op` would do the same, with checks on each call that cost more than the launch.
        overload = declare(allocate)
        LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        LIBRARY.impl(name, run_with_history, "Autograd")
        torch.library.register_fake(overload, allocate, lib=LIBRARY)

        @functools.wraps(allocate)
        def call(*arguments: Any, **keywords: Any) -> Any:
            refuse_transforms(full_name, [*arguments, *keywords.values()])
            if alike and torch._C._is_any_autocast_enabled():
                arguments = (*_in_one_type(arguments[:alike]), *arguments[alike:])
            if torch.compiler.is_compiling() or torch.is_grad_enabled() and _any_requires_grad(*arguments, **keywords):
                return overload(*arguments, **keywords)
            # The operator's autograd layer is Python, and would take a third of the call to find nothing to do.
            with _AutoDispatchBelowAutograd():
                return overload(*arguments, **keywords)

        return call

    return define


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
    name: str, arguments: dict[str, Tensor], settings: dict[str, Any], wanted: list[str], clears: bool
) -> tuple[Pass, Callable[[], Pass]]:
    types = {"dtype": next(iter(arguments.values())).dtype}
    if "bias" in arguments and "attention" in name:
        types["bias"] = arguments["bias"].dtype
    given = (types | settings).items()
    own = tuple((key, dtype_name(it) if isinstance(it, torch.dtype) else _plain(it)) for key, it in given)

    def backward() -> Pass:
        order = (("deterministic", True),) if torch.are_deterministic_algorithms_enabled() else ()
        return library_pass(name, (*own, ("backward", ",".join(wanted)), *order), False)

    return library_pass(name, (*own, ("forward", ",".join(wanted))), clears), backward


def _plain(setting: Any) -> Any:
    """A setting is compiled in, so it cannot stay symbolic."""
    return int(setting) if isinstance(setting, torch.SymInt) else setting


@functools.lru_cache(maxsize=256)
def _kernel(name: str, settings: tuple[tuple[str, Any], ...]) -> Kernel:
    return Kernel(name, dict(settings))
