"""Times launches on a GPU, side by side."""

import statistics
from collections.abc import Callable, Sequence

import torch

ROUNDS = 4
FLUSH_BYTES = 256 << 20
CYCLES_PER_MICROSECOND = 2000


def time_in_turn(
    launches: Sequence[Callable[[], object]], milliseconds: float, host_microseconds: int = 150
) -> list[float]:
    """The median time of each launch in microseconds, with L2 flushed before each run.

    The contenders take several turns, in an order that alternates, so that heat and clock drift reach all alike.
    The GPU first spins for `host_microseconds` a launch while the host queues them, so no timing includes a wait.
    """
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")

    def sample(launch: Callable[[], object], count: int) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        torch.cuda._sleep(CYCLES_PER_MICROSECOND * host_microseconds * count)
        for start, end in events:
            flush.zero_()
            start.record()
            launch()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in events]

    counts = [min(max(int(milliseconds / ROUNDS / min(sample(launch, 3))), 3), 50) for launch in launches]
    times: list[list[float]] = [[] for _ in launches]
    for turn in range(ROUNDS):
        for i in range(len(launches))[:: -1 if turn % 2 else 1]:
            times[i] += sample(launches[i], counts[i])
    return [statistics.median(samples) * 1e3 for samples in times]
