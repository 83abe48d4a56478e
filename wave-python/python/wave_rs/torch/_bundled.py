"""An operator, with its gradient, of a user's own kernel."""

import hashlib
import pickle
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _AutoDispatchBelowAutograd

from .._native import Bundle, Error
from ._autograd import differentiated, refuse_transforms
from ._launch import LIBRARY, Pass, bundled_pass


def differentiable(bundle: Bundle, name: str) -> Callable[..., Any]:
    """The operator of the gradient that `Bundle::add_gradient` added as `name`.

    It takes the kernel's inputs and scalars, in order or by name, and gives its output, or a tuple of its outputs.
    """
    own = f"bundled_{hashlib.sha256(pickle.dumps((bundle, name))).hexdigest()[:16]}"
    # The kernel may add to its outputs, or leave some elements alone.
    forward = bundled_pass(f"{own}_forward", bundle.kernel(f"{name}_forward"), clears=True)
    backward = bundled_pass(f"{own}_backward", bundle.kernel(f"{name}_backward"), clears=False)
    has_order = f"{name}_backward_deterministic" in bundle.names()
    in_order = backward
    if has_order:
        in_order = bundled_pass(f"{own}_deterministic", bundle.kernel(f"{name}_backward_deterministic"), clears=False)

    def choose_backward() -> Pass:
        if not torch.are_deterministic_algorithms_enabled():
            return backward
        if not has_order:
            message = f"the bundle has no `{name}_backward_deterministic`, so that gradient may differ between runs"
            if not torch.is_deterministic_algorithms_warn_only_enabled():
                raise Error(message)
            warnings.warn(message, stacklevel=2)
        return in_order

    given = [it for it in forward.kernel._parameters() if not it[3]]
    names, outputs = [it[0] for it in given], forward.results

    def run(*values: Any) -> Any:
        arguments = dict(zip(names, values, strict=True))
        if torch.is_grad_enabled() and _any_requires_grad(*values):
            results = differentiated(name, forward, choose_backward, arguments)
        else:
            with _AutoDispatchBelowAutograd():
                results = list(forward(arguments, forward.output_shapes(arguments)).values())[: len(outputs)]
        return results[0] if len(results) == 1 else tuple(results)

    if not hasattr(torch.ops.wave_rs, own):
        takes = ", ".join(f"{_schema_type(dtype, dims)} a{i}" for i, (_, dtype, dims, _) in enumerate(given))
        LIBRARY.define(
            f"{own}({takes}) -> ({', '.join(['Tensor'] * len(outputs))})", tags=[torch.Tag.pt2_compliant_tag]
        )
        LIBRARY.impl(own, run, "CompositeImplicitAutograd")
    overload = getattr(torch.ops.wave_rs, own).default

    def call(*arguments: Tensor | float, **keywords: Tensor | float) -> Any:
        if sorted(keywords) != sorted(names[len(arguments) :]) or len(arguments) > len(names):
            raise TypeError(f"`{name}` takes {', '.join(names)}")
        values = [*arguments, *(keywords[it] for it in names[len(arguments) :])]
        refuse_transforms(name, values)
        return overload(*values)

    return call


def _schema_type(dtype: str, dims: list[str] | None) -> str:
    if dims is not None:
        return "Tensor"
    return "bool" if dtype == "bool" else "SymInt" if dtype[0] in "iu" else "float"
