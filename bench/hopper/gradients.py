"""Checks the backward pass of attention against float64, then times it and its peers in turn, with all its launches.

Each contender runs its forward pass once, and what is timed is `torch.autograd.grad`. The users' kernels come from a
bundle, which this makes:

    cargo run --bin user-kernels -- out sm_90a {tutorial,relative}_attention_{forward,backward}
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import report
import torch
import torch._functorch.config
import wave_rs
from library_cases import SOFTCAP
from problem import TOLERANCE, Change, Settings
from report import Measure, Result
from run import constraint_sets, describe_machine
from timing import time_in_turn
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from wave_rs.torch._autograd import differentiated
from wave_rs.torch._launch import Pass, bundled_pass, dtype_name, library_pass

# Batch, heads of queries, heads of keys, length, head size, causal.
Shape = tuple[int, int, int, int, int, bool]
Backward = Callable[[], tuple[Tensor, ...]]

SHAPES: list[Shape] = [
    (4, 48, 48, 1024, 64, False),
    (16, 12, 12, 2048, 64, True),
    (4, 16, 16, 4096, 128, False),
    (4, 16, 16, 4096, 128, True),
    (2, 32, 8, 8192, 128, True),
    (1, 16, 16, 16384, 128, False),
]
SMALL: Shape = (1, 2, 2, 72, 64, True)
# A row of a gradient can be all zeros, so errors are taken over this many tokens.
TOKENS = 8


@dataclass
class Case:
    """`variant` is `plain`, a change to the library's scores or mask, or the name of a user's kernel."""

    variant: str
    dtype: torch.dtype
    shape: Shape

    @property
    def name(self) -> str:
        batch, heads, key_heads, length, size, causal = self.shape
        group = f"{heads}on{key_heads}" if heads != key_heads else heads
        return f"{self.variant}-{dtype_name(self.dtype)}/{batch}x{group}x{length}x{size}" + "-causal" * causal

    @property
    def window(self) -> int | None:
        return self.shape[3] // 4 if self.variant == "window" else None

    @property
    def work(self) -> float:
        """The operations of five products over the visible pairs."""
        batch, heads, _, length, size, causal = self.shape
        pairs = length**2 - (length - (self.window or length)) ** 2
        return 10 * batch * heads * size * pairs / (2 if causal else 1)

    def sees(self, b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
        """For the causal cases."""
        return (key <= query) & (query - key < self.window) if self.window else key <= query


@dataclass
class Problem:
    """The tensors that the contenders share. `learned` are those that get a gradient."""

    case: Case
    learned: dict[str, Tensor]
    grad_out: Tensor
    fixed: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def random(cls, case: Case) -> "Problem":
        batch, heads, key_heads, length, size, _ = case.shape
        q, k, v, grad_out = (
            torch.randn(batch, count, length, size).to(case.dtype) for count in (heads, key_heads, key_heads, heads)
        )
        problem = cls(case, {"q": q, "k": k, "v": v}, grad_out)
        if case.variant == "relative_attention":
            problem.learned["table"] = torch.randn(heads, length)
        if case.variant == "alibi":
            problem.fixed["slopes"] = torch.exp2(-8 * torch.arange(1, heads + 1) / heads)
        for tensor in problem.learned.values():
            tensor.requires_grad_()
        return problem

    def change(self, tensors: dict[str, Tensor]) -> Change | None:
        match self.case.variant:
            case "softcap":
                return lambda score, b, h, query, key: SOFTCAP * torch.tanh(score / SOFTCAP)
            case "alibi":
                return lambda score, b, h, query, key: score + tensors["slopes"][h] * (key - query)
            case "relative_attention":
                return lambda score, b, h, query, key: score + tensors["table"][h, (query - key).clamp(min=0)]
        return None

    def sample(self, gradients: tuple[Tensor, ...]) -> list[Tensor]:
        """The gradients in the last head of keys and its heads of queries, for every sequence, in rows."""
        group = self.case.shape[1] // self.case.shape[2]
        q, k, v, *table = gradients
        rows = [x.reshape(-1, TOKENS * x.shape[-1]) for x in (q[:, -group:], k[:, -1], v[:, -1])]
        return [x.double() for x in (*rows, *(x[-group:] for x in table))]

    def reference(self) -> list[Tensor]:
        batch, heads, key_heads, length, size, causal = self.case.shape
        exact = {name: x.detach().double().requires_grad_() for name, x in self.learned.items()}
        query, key, change = torch.arange(length)[:, None], torch.arange(length), self.change(exact | self.fixed)
        for b in torch.arange(batch):
            for h in torch.arange(heads - heads // key_heads, heads):
                scores = exact["q"][b, h] @ exact["k"][b, -1].T * size**-0.5
                scores = change(scores, b, h, query, key) if change else scores
                scores = scores.where(self.case.sees(b, h, query, key), -torch.inf) if causal else scores
                (scores.softmax(-1) @ exact["v"][b, -1]).backward(self.grad_out[b, h].double())
        return self.sample(tuple(x.grad for x in exact.values()))

    def backward(self, forward: Callable[[], Tensor]) -> Backward:
        return partial(torch.autograd.grad, forward(), list(self.learned.values()), self.grad_out, retain_graph=True)

    def ours(self, forward: Pass, backward: Pass) -> Tensor:
        arguments = self.learned | self.fixed | ({"scale": self.case.shape[4] ** -0.5} if forward.scalars else {})
        return differentiated(self.case.name, forward, lambda: backward, arguments)[0]

    def library(self, constraints: Settings) -> Tensor:
        case = self.case
        name = "alibi_attention" if case.variant == "alibi" else "attention"
        settings = {"dtype": dtype_name(case.dtype), "watchdog": "false"}
        settings |= {"causal": "top_left"} if case.shape[5] else {}
        settings |= {"window": str(case.window)} if case.window else {}
        settings |= {"softcap": str(SOFTCAP)} if case.variant == "softcap" else {}
        passes = [settings | {"forward": "q,k,v"}, settings | {"backward": "q,k,v"} | constraints]
        return self.ours(*(library_pass(name, tuple(each.items()), False) for each in passes))

    def bundled(self, bundle: wave_rs.Bundle, backward: str) -> Tensor:
        forward = next(name for name in bundle.names() if name.startswith(f"{self.case.variant}_forward"))
        return self.ours(*(bundled_pass(name, bundle.kernel(name), False) for name in (forward, backward)))

    def sdpa(self, backend: SDPBackend) -> Tensor:
        _, heads, key_heads, _, _, causal = self.case.shape
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *self.learned.values(), is_causal=causal, enable_gqa=heads != key_heads
            )

    def flex(self, options: dict[str, int]) -> Tensor:
        torch.compiler.reset()
        length, (q, k, v, *_) = self.case.shape[3], self.learned.values()
        blocks = create_block_mask(
            lambda b, h, query, key: self.case.sees(b, h, query, key), None, None, length, length, device=q.device
        )
        compiled = torch.compile(flex_attention, dynamic=False)
        return compiled(q, k, v, self.change(self.learned | self.fixed), blocks, kernel_options=options)


def cases(arguments: argparse.Namespace) -> Iterator[Case]:
    for dtype in (torch.float16, torch.bfloat16):
        yield from (Case("plain", dtype, shape) for shape in ([SMALL] if arguments.small else SHAPES))
    users = ["tutorial_attention", "relative_attention"] if arguments.bundle else []
    for variant in ["softcap", "alibi", "window", *users]:
        yield Case(variant, torch.bfloat16, SMALL if arguments.small else SHAPES[3])


def contenders(problem: Problem, arguments: argparse.Namespace) -> Iterator[tuple[Measure, Callable[[], Tensor]]]:
    """Each one's forward pass."""
    variant = problem.case.variant
    if variant.endswith("_attention"):
        bundle = wave_rs.Bundle(arguments.bundle)
        for name in bundle.names():
            if name.startswith(f"{variant}_backward"):
                yield Measure("wave", name.partition("@")[2]), partial(problem.bundled, bundle, name)
    else:
        for constraints in constraint_sets(problem.case.name, arguments.sweep):
            words = " ".join(f"{name}={value}" for name, value in constraints.items())
            yield Measure("wave", words), partial(problem.library, constraints)
    if not torch.cuda.is_available():
        return
    if variant in ("plain", "tutorial_attention"):
        yield Measure("cudnn", ""), partial(problem.sdpa, SDPBackend.CUDNN_ATTENTION)
        yield Measure("fa2", ""), partial(problem.sdpa, SDPBackend.FLASH_ATTENTION)
    elif variant == "relative_attention":
        # With its default stages, FlexAttention's backward kernel for a learned table overflows shared memory.
        for stages in (1, 2):
            yield Measure("flex", f"stages={stages}"), partial(problem.flex, {"bwd_num_stages": stages})
    else:
        yield Measure("flex", ""), partial(problem.flex, {})


def check(problem: Problem, expected: list[Tensor], measure: Measure, backward: Backward) -> None:
    """Records the worst relative error of a row. The allocator hands the outputs memory that was just poisoned."""
    poison = [torch.full_like(x, torch.nan) for x in problem.learned.values()]
    del poison
    gradients = backward()
    if not all(x.isfinite().all() for x in gradients):
        measure.failure = "some elements are NaN or infinite"
        return
    pairs = zip(problem.sample(gradients), expected, strict=True)
    errors = (float(((a - b).norm(dim=1) / b.norm(dim=1)).max()) for a, b in pairs)
    measure.judge(max(errors), TOLERANCE[problem.case.dtype])


def measure_case(case: Case, arguments: argparse.Namespace) -> Result:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        problem = Problem.random(case)
        expected = problem.reference()
    result, right = Result(case.name, "TFLOP/s", None), []
    for measure, forward in contenders(problem, arguments):
        result.measures.append(measure)
        try:
            backward = problem.backward(forward)
            check(problem, expected, measure, backward)
            right += [] if measure.failure else [(measure, backward)]
        except Exception as error:
            measure.failure = f"{type(error).__name__}: {error}"
    if torch.cuda.is_available():
        times = time_in_turn([backward for _, backward in right], arguments.ms, host_microseconds=500)
        for (measure, _), microseconds in zip(right, times, strict=True):
            measure.microseconds, measure.rate = microseconds, case.work / microseconds / 1e6
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="REGEX", help="run the cases whose names match any of these")
    parser.add_argument("--bundle", help="the user.wave that has the users' kernels")
    parser.add_argument("--sweep", action="append", default=[], help="as in run.py: 'plain: deterministic=false'")
    parser.add_argument("--ms", type=float, default=100, help="time each contender for about this long")
    parser.add_argument("--small", action="store_true", help="use a tiny shape; with no GPU, check it in the emulator")
    parser.add_argument("--json", type=Path, help="where to write the results, which report.py reads")
    arguments = parser.parse_args()
    if not (torch.cuda.is_available() or arguments.small):
        parser.error("PyTorch sees no GPU; --small checks the script in the emulator")
    chosen = [case for case in cases(arguments) if any(re.search(it, case.name) for it in arguments.only or [""])]
    if not chosen:
        parser.error("no case matches")
    # A compiled backward pass that gives its buffers away cannot run twice.
    torch._functorch.config.donated_buffer = False
    results = report.follow((measure_case(case, arguments) for case in chosen), describe_machine(), arguments.json)
    return int(report.has_fault(results))


if __name__ == "__main__":
    sys.exit(main())
