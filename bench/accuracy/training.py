"""Trains a small Llama with our attention and with PyTorch's, from the same weights and on the same batches.

The text is the manual, as bytes. The status is 1 if the two losses part by more than `LIMIT` over any `SPAN` steps, or
if the model does not learn. On a GPU it then times a step at length 4096, and the status is also 1 if ours is slower.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import wave_rs.transformers  # noqa: F401
from transformers import LlamaConfig, LlamaForCausalLM

SPAN = 10
LIMIT = 0.01
# At 10⁻³ with no warm-up, training is chaotic: PyTorch's own kernels then part from each other by up to 4%.
RATE, WARM_UP = 3e-4, 50
TIMED_LENGTH = 4096


def trainer(model: Any, attention: str) -> Callable[[torch.Tensor], float]:
    """Takes a step with a copy of `model`, in mixed precision, and gives its loss."""
    model = copy.deepcopy(model).train()
    model.set_attn_implementation(attention)
    optimiser = torch.optim.AdamW(model.parameters(), lr=RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (step + 1) / WARM_UP))

    def step(tokens: torch.Tensor) -> float:
        with torch.autocast(tokens.device.type, torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        return float(loss.detach())

    return step


def seconds(step: Callable[[torch.Tensor], float], tokens: torch.Tensor) -> float:
    """A step ends by reading its loss, so the GPU is idle at both ends."""
    start = time.perf_counter()
    step(tokens)
    return time.perf_counter() - start


def main() -> int:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--length", type=int, default=512 if on_gpu else 70)
    parser.add_argument("--batch", type=int, default=8 if on_gpu else 2)
    parser.add_argument("--width", type=int, default=1024 if on_gpu else 128, help="a multiple of 128")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    text = torch.tensor(list(b"".join(page.read_bytes() for page in pages)), device="cuda" if on_gpu else "cpu")
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=arguments.width,
        intermediate_size=2 * arguments.width,
        num_hidden_layers=2,
        num_attention_heads=arguments.width // 64,
        num_key_value_heads=arguments.width // 128,
        max_position_embeddings=max(TIMED_LENGTH, arguments.length),
    )
    model = LlamaForCausalLM(config).to(text.device)
    ours, theirs = trainer(model, "wave"), trainer(model, "sdpa")

    def batch(length: int) -> torch.Tensor:
        starts = torch.randint(len(text) - length, [arguments.batch]).tolist()
        return torch.stack([text[start : start + length] for start in starts])

    means = []
    for first in range(0, arguments.steps, SPAN):
        batches = [batch(arguments.length) for _ in range(min(SPAN, arguments.steps - first))]
        means.append([statistics.mean(map(step, batches)) for step in (ours, theirs)])
        print(f"from step {first}: wave {means[-1][0]:.4f}, PyTorch {means[-1][1]:.4f}", flush=True)
    gaps = [abs(our / their - 1) for our, their in means]
    print(f"the losses part by at most {max(gaps):.2%}")
    is_good = all(gap <= LIMIT for gap in gaps) and means[-1][0] < means[0][0]
    if on_gpu:
        tokens = batch(TIMED_LENGTH)
        turns = [[seconds(step, tokens) for step in (ours, theirs)] for _ in range(23)][3:]
        our, their = (statistics.median(times) * 1e3 for times in zip(*turns, strict=True))
        print(f"a step at length {TIMED_LENGTH}: wave {our:.2f} ms, PyTorch {their:.2f} ms")
        is_good &= our <= their
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
