"""Attention over one sequence that is split among ranks, checked against the same attention on one rank.

    torchrun --standalone --nproc-per-node 4 ring_attention.py                   # gloo, in the emulator
    torchrun --standalone --nproc-per-node 4 ring_attention.py --backend nccl    # a GPU for each rank; also RCCL

Each rank keeps its queries. The keys and values go round a ring, and the partial results are merged by their `lse`. In
the backward pass they go round again, and their gradients travel with them.
"""

import argparse
import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from wave_rs.torch import attention


class RingAttention(torch.autograd.Function):  # type: ignore[misc]
    """`attention` for this rank's tokens, as `[batch, heads, tokens, size]`. Rank `r` has `lengths[r]` of them."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, lengths: list[int], causal: bool) -> tuple[Tensor, Tensor]:
        block = [k.contiguous(), v.contiguous()]
        out = q.new_zeros((*q.shape[:-1], v.shape[-1]), dtype=torch.float32)
        lse = q.new_full(q.shape[:-1], -torch.inf, dtype=torch.float32)
        for step, owner in enumerate(owners(), 1):
            # The next block travels while this one is used.
            arriving, transfers = pass_on(block, lengths[owner - 1]) if step < len(lengths) else ([], [])
            if part := attend(q, block, owner, causal):
                out, lse = merge(out, lse, *part)
            wait_for(transfers)
            block = arriving
        ctx.lengths, ctx.causal = lengths, causal
        ctx.save_for_backward(q, k, v, out, lse)
        return out.to(q.dtype), lse

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_lse: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, lse = (x.detach() for x in ctx.saved_tensors)
        grad_q, block = torch.zeros_like(q, dtype=torch.float32), [k.contiguous(), v.contiguous()]
        grad_block = [torch.zeros_like(x, dtype=torch.float32) for x in block]
        for step, owner in enumerate(owners(), 1):
            arriving, transfers = pass_on(block, ctx.lengths[owner - 1]) if step < len(ctx.lengths) else ([], [])
            inputs = [x.detach().requires_grad_() for x in (q, *block)]
            with torch.enable_grad():
                part = attend(inputs[0], inputs[1:], owner, ctx.causal)
            if part:
                # The gradients of `merge`, for a part that has this share of each row's weights.
                share = torch.exp(part[1] - lse).nan_to_num(0)
                of_lse = share * (grad_lse + (grad_out * (part[0] - out)).sum(-1))
                of_out = (share[..., None] * grad_out).to(q.dtype)
                found = torch.autograd.grad(part, inputs, (of_out, of_lse))
                for total, gradient in zip((grad_q, *grad_block), found, strict=True):
                    total += gradient
            # After the last step, this brings each block's gradients home.
            leaving = grad_block
            grad_block, more = pass_on(leaving, ctx.lengths[owner - 1])
            wait_for(transfers + more)
            block = arriving
        return *(x.to(q.dtype) for x in (grad_q, *grad_block)), None, None


def owners() -> list[int]:
    """The rank whose keys and values this one has, at each step."""
    return [(dist.get_rank() - step) % dist.get_world_size() for step in range(dist.get_world_size())]


def attend(q: Tensor, block: list[Tensor], owner: int, causal: bool) -> tuple[Tensor, Tensor] | None:
    """The attention over one rank's keys, unless all of them are hidden."""
    if causal and owner > dist.get_rank():
        return None
    out, lse = attention(q, *block, causal="top_left" if causal and owner == dist.get_rank() else None)
    return out, lse


def pass_on(tensors: list[Tensor], length: int) -> tuple[list[Tensor], list[dist.Work]]:
    """Starts to send `tensors` to the next rank, and to receive those of the one before, which have `length` tokens."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if ranks == 1:
        return tensors, []
    arriving = [x.new_empty((*x.shape[:2], length, x.shape[3])) for x in tensors]
    sends = [dist.P2POp(dist.isend, x, (rank + 1) % ranks) for x in tensors]
    receives = [dist.P2POp(dist.irecv, x, (rank - 1) % ranks) for x in arriving]
    return arriving, dist.batch_isend_irecv(sends + receives)


def wait_for(transfers: list[dist.Work]) -> None:
    for transfer in transfers:
        transfer.wait()


def merge(out: Tensor, lse: Tensor, other_out: Tensor, other_lse: Tensor) -> tuple[Tensor, Tensor]:
    """The attention over two sets of keys, from that over each."""
    share = torch.sigmoid(other_lse - lse).nan_to_num(0)  # Both are −∞ for a query that has seen no key.
    return torch.lerp(out, other_out.float(), share[..., None]), torch.logaddexp(lse, other_lse)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="gloo", help="gloo runs on the CPU, and any other on GPUs")
    parser.add_argument("--tokens", type=int, default=333)
    arguments = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")
    device = torch.device("cpu") if arguments.backend == "gloo" else torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(arguments.backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()

    # Only the check needs the whole sequence on each rank.
    torch.manual_seed(0)
    *whole, grad_out = (torch.randn(2, heads, arguments.tokens, 64).half().to(device) for heads in (4, 2, 2, 4))
    lengths = [part.shape[2] for part in grad_out.tensor_split(ranks, 2)]
    passed = True
    for causal in (False, True):
        own = [x.tensor_split(ranks, 2)[rank].detach().requires_grad_() for x in whole]
        ours = RingAttention.apply(*own, lengths, causal)
        ours += torch.autograd.grad(ours[0], own, grad_out.tensor_split(ranks, 2)[rank])
        inputs = [x.detach().requires_grad_() for x in whole]
        results = attention(*inputs, causal="top_left" if causal else None)
        one_rank = (*results, *torch.autograd.grad(results[0], inputs, grad_out))
        errors = torch.zeros(5, device=device)
        for i, (actual, expected) in enumerate(zip(ours, one_rank, strict=True)):
            difference = (actual.float() - expected.tensor_split(ranks, 2)[rank]).detach()
            errors[i] = difference.abs().nan_to_num(torch.inf).max() if difference.numel() else 0
        dist.all_reduce(errors, dist.ReduceOp.MAX)
        out_error, lse_error, *of_gradients = errors.tolist()
        # f16 has steps of 2⁻⁹ under 4, where the outputs are, and of 2⁻⁷ under 16, where the gradients are.
        passed &= out_error <= 2**-9 and lse_error <= 1e-5 and max(of_gradients) <= 2**-7
        if rank == 0:
            report = f"out is within {out_error:.1e} of one rank's, lse {lse_error:.1e}"
            print(f"{ranks} ranks, causal={causal}: {report}, and the gradients {max(of_gradients):.1e}")
    dist.destroy_process_group()
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
