"""Joins a forward and a backward kernel to PyTorch's autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _AutoDispatchBelowAutograd
from torch.autograd import forward_ad

from .._native import Error
from ._launch import Pass

_GRADIENT = "grad_"


def differentiated(name: str, forward: Pass, backward: Callable[[], Pass], arguments: dict[str, Any]) -> list[Tensor]:
    """The outputs of `forward`, with a history. `backward` gives the other kernel, under the current settings."""
    return list(_Differentiated.apply(name, forward, backward, list(arguments), *arguments.values()))


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, name: str, forward: Pass, backward: Callable[[], Pass], names: list[str], *values: Any
    ) -> tuple[Tensor, ...]:
        known, taken = dict(zip(names, values, strict=True)), backward().inputs
        ctx.name, ctx.backward_pass, ctx.names = name, backward, names
        ctx.shapes = {name: value.shape for name, value in known.items() if isinstance(value, Tensor)}
        ctx.scalars = {name: value for name, value in known.items() if name not in ctx.shapes}
        with _AutoDispatchBelowAutograd():
            results = forward(known, forward.output_shapes(known))
        ctx.lengths = forward.lengths(list(forward.dims), known | results)
        ctx.outputs = forward.results
        kept = {name: value for name, value in (known | results).items() if name in taken}
        ctx.kept = list(kept)
        ctx.save_for_backward(*kept.values())
        ctx.mark_non_differentiable(*(results[name] for name in ctx.outputs if _GRADIENT + name not in taken))
        return tuple(results[name] for name in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error(f"`{ctx.name}` has no second derivative, so its backward pass cannot take `create_graph=True`")
        backward: Pass = ctx.backward_pass()
        wanted = [name for name, is_wanted in zip(ctx.names, ctx.needs_input_grad[4:], strict=True) if is_wanted]
        for name in wanted:
            if _GRADIENT + name not in backward.outputs:
                raise Error(f"`{ctx.name}` has no gradient for `{name}`; detach it, or derive one with `Wrt`")
        arguments = ctx.scalars | dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        arguments |= {_GRADIENT + name: _in_rows(it) for name, it in zip(ctx.outputs, gradients, strict=True)}
        shapes = [[ctx.lengths[dim] for dim in backward.dims[name]] for name in backward.outputs]
        with _AutoDispatchBelowAutograd():
            found = backward(arguments, shapes)
        # An input that was broadcast gets the sum.
        results = [
            found[_GRADIENT + name].sum_to_size(ctx.shapes[name]) if name in wanted else None for name in ctx.names
        ]
        return (None, None, None, None, *results)


def _in_rows(gradient: Tensor) -> Tensor:
    """The gradient of a sum is one number with strides of zero, which the fast copies cannot take."""
    return gradient.contiguous() if 0 in gradient.stride() else gradient


def without_gradient(name: str, call: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """The results of `call`, with a history whose backward pass is an error."""
    return _Refused.apply(name, call, *arguments)


class _Refused(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, name: str, call: Callable[..., Any], *arguments: Any) -> Any:
        ctx.name = name
        with _AutoDispatchBelowAutograd():
            return call(*arguments)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> NoReturn:
        advice = "call it under `torch.no_grad()`, or on tensors that are detached"
        raise Error(f"`{ctx.name}` has no gradient for these tensors; {advice}")


def refuse_transforms(name: str, values: Sequence[Any]) -> None:
    """An operator's own backward pass never hears of these, and PyTorch would take a tangent to be zero."""
    is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    if is_transformed and any(map(_is_differentiated, values)):
        raise Error(
            f"`{name}` has no gradient under `torch.func` or in forward mode; use `backward` or `autograd.grad`"
        )


def _is_differentiated(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.requires_grad and torch.is_grad_enabled() or forward_ad.unpack_dual(value).tangent is not None
