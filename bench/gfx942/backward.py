"""Compares the derived backward pass of our gfx942 attention with AITER's, by their estimated times on an MI300X.

Needs `make build`, LLVM's tools, `pip install -r bench/gfx942/requirements.txt`, and a clone of github.com/ROCm/aiter.
It needs no GPU. Prints a Markdown table; the status is 1 if our rate is under 0.9 of AITER's in any row.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from aiter import Aiter, Attention
from check_estimate import PEAK_BYTES
from command import Command
from rows import HEADS, Row

BAR = 0.9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiter", type=Path, help="the clone")
    parser.add_argument("--wave", type=Path, default=Path("target/release/wave"), help="default: %(default)s")
    parser.add_argument("--lengths", type=int, nargs="+", default=[2048, 4096, 8192, 16384])
    options = parser.parse_args()
    if not options.wave.is_file():
        parser.error(f"{options.wave} does not exist; run `make build`")
    print("| estimated TFLOP/s | wave | matrix units busy | AITER | wave over it |\n" + "|---" * 5 + "|")
    least = float("inf")
    with tempfile.TemporaryDirectory() as folder:
        wave, aiter = Command(options.wave.resolve(), Path(folder)), Aiter(options.aiter, Path(folder))
        for causal, length in itertools.product((False, True), options.lengths):
            row = Row("attention", "bf16", length, 128, causal)
            problem = Attention(row.batch, HEADS, HEADS, length, causal)
            ours = wave.estimate_kernel("attention", row.settings | {"backward": "q,k,v"})
            theirs = wave.estimate(aiter.backward(problem, 32, "rtne"))["microseconds"]
            theirs += sum(problem.backward_helpers(32)) / PEAK_BYTES
            rates = [problem.operations(5) / time / 1e6 for time in (ours["microseconds"], theirs)]
            cells = [row.name, f"{rates[0]:.0f}", f"{ours['matrix_busy']:.0%}", f"{rates[1]:.0f}"]
            print(f"| {' | '.join(cells)} | {rates[0] / rates[1]:.2f} |", flush=True)
            least = min(least, rates[0] / rates[1])
    return int(least < BAR)


if __name__ == "__main__":
    sys.exit(main())
