"""AMD's hand-written kernels in a clone of github.com/ROCm/aiter: how each is launched, and how long it took there."""

import csv
import math
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from command import Launch, Zeros
from numpy.typing import NDArray

# The commit that added the table of attention's rates, and the one that the other tables are read at.
ATTENTION_COMMIT, LATER_COMMIT = "a83421bee6", "e4048607a5"
HEAD = 128


@dataclass
class Measurement:
    kernel: str
    shape: str
    microseconds: float
    launch: Launch
    # What the problem needs: operations on inputs of so many bytes each, and each tensor's bytes once.
    operations: int
    input_bytes: int
    tensor_bytes: int
    # The bytes that each other dispatch moves which was timed with it. Those are not shipped as code objects.
    helpers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Attention:
    """In bf16, with tensors of [batch, length, heads, 128]."""

    batch: int
    heads: int
    key_heads: int
    length: int
    causal: bool

    def __str__(self) -> str:
        return f"{self.batch} x {self.heads} on {self.key_heads} x {self.length}"

    def operations(self, products: int) -> int:
        return 2 * products * self.batch * self.heads * self.length**2 * HEAD // (2 if self.causal else 1)

    def strides(self, heads: int) -> tuple[int, int, int]:
        """The bytes from one token, head and sequence to the next."""
        return 2 * heads * HEAD, 2 * HEAD, 2 * self.length * heads * HEAD

    def tensor(self, heads: int, element_bytes: int = 2) -> Zeros:
        return Zeros(self.batch * self.length * heads * HEAD * element_bytes)

    def backward_helpers(self, atomic_bits: int) -> tuple[int, ...]:
        """One dispatch sums dO times O before the backward kernel, and with 32 bits another rounds dQ after it."""
        q = self.tensor(self.heads).size
        return (2 * q, 3 * q) if atomic_bits == 32 else (2 * q,)

    def row_statistics(self) -> Zeros:
        return Zeros(4 * self.batch * self.heads * self.length)


@dataclass
class Aiter:
    clone: Path
    # Where its code objects are put.
    folder: Path

    def read(self, commit: str, path: str) -> bytes:
        line = ["git", "-C", str(self.clone), "show", f"{commit}:{path}"]
        return subprocess.run(line, check=True, capture_output=True).stdout

    def code(self, commit: str, path: str) -> Path:
        copy = self.folder / f"{commit}-{Path(path).name}"
        if not copy.exists():
            copy.write_bytes(self.read(commit, f"hsa/gfx942/{path}"))
        return copy

    def measurements(self) -> list[Measurement]:
        return [*self.attention_measurements(), *self.gemm_measurements(), *self.expert_measurements()]

    def forward(self, problem: Attention, rounding: str, commit: str = ATTENTION_COMMIT) -> Launch:
        """`rounding` is that to bf16: `rtne`, `rtna` or `rtz`. A causal workgroup takes two tiles of queries."""
        name = f"fwd_hd128_bf16{'_causal' * problem.causal}_{rounding}.co"
        length, heads, key_heads = problem.length, problem.heads, problem.key_heads
        q, k = problem.tensor(heads), problem.tensor(key_heads)
        of_q, of_k = problem.strides(heads), problem.strides(key_heads)
        order = 3 if problem.causal and (heads % 8 or length > 16384) else 5
        slots: list[Zeros | int | float] = [q, q, k, k, problem.row_statistics(), HEAD**-0.5, length]
        slots += [of_q[0], 256 * of_q[0], *of_q[1:], heads // key_heads, *of_k, order, 1, length, HEAD, HEAD, heads]
        slots += [*of_k, *of_q, 0, 0, 4 * length]
        grid = [math.ceil(length / 256 / (2 if problem.causal else 1)), heads, problem.batch]
        return Launch.of_slots(self.code(commit, f"fmha_v3_fwd/MI300/{name}"), grid, 512, slots)

    def backward(self, problem: Attention, atomic_bits: int, rounding: str = "rtz") -> Launch:
        """It adds to dQ with atomics of 16 or 32 bits, and writes dK and dV for every head of the queries."""
        name = f"bwd_hd128_bf16{'_causal' * problem.causal}_a{atomic_bits}_{rounding}.co"
        heads, key_heads = problem.heads, problem.key_heads
        q, k, rows = problem.tensor(heads), problem.tensor(key_heads), problem.row_statistics()
        of_q, of_k = problem.strides(heads), problem.strides(key_heads)
        slots: list[Zeros | int | float] = [problem.tensor(heads, atomic_bits // 8), q, q, q, k, k, q, rows, rows]
        slots += [HEAD**-0.5, math.log2(math.e), problem.length, 192 * of_k[0], *of_q[1:], of_q[0]]
        slots += [heads // key_heads, *of_k[1:], of_k[0], of_q[0]]
        grid = [math.ceil(problem.length / 192 / (2 if problem.causal else 1)), heads, problem.batch]
        return Launch.of_slots(self.code(ATTENTION_COMMIT, f"fmha_v3_bwd/{name}"), grid, 256, slots)

    def attention_measurements(self) -> Iterator[Measurement]:
        """The table does not say how its kernels round. These round as the commands beside it do."""
        page = self.read(ATTENTION_COMMIT, "op_tests/cpp/mha/README.md").decode()
        for line in re.findall(r"^\| \d.*", page, re.MULTILINE):
            cells = line.strip("| ").split("|")
            batch, heads, key_heads, length, _, _, causal = map(int, cells[:7])
            forward, *backward = map(float, cells[8::3])
            problem, mask = Attention(batch, heads, key_heads, length, bool(causal)), "causal" if causal else "dense"
            q, k = problem.tensor(heads).size, problem.tensor(key_heads).size
            work, launch = problem.operations(2), self.forward(problem, "rtna")
            time = work / forward / 1e6
            yield Measurement(f"attention forward, {mask}", str(problem), time, launch, work, 2, 2 * q + 2 * k)
            for bits, rate in zip((16, 32), backward, strict=True):
                name, work = f"attention backward, {mask}, {bits}-bit atomics", problem.operations(5)
                helpers = problem.backward_helpers(bits)
                launch, moved = self.backward(problem, bits), (4 + bits // 16) * q + 2 * k
                yield Measurement(name, str(problem), work / rate / 1e6, launch, work, 2, moved, helpers)

    def tuned_rows(self, table: str, column: str) -> Iterator[tuple[dict[str, str], str]]:
        """The rows of an assembly kernel on 304 compute units, each with the kernel's name."""
        for row in csv.DictReader(self.read(LATER_COMMIT, f"aiter/configs/{table}").decode().splitlines()):
            if (found := re.fullmatch(r"_ZN5aiter\d+(\w+)E", row[column])) and row["cu_num"] == "304":
                yield row, found[1]

    def gemm_measurements(self) -> Iterator[Measurement]:
        for row, name in self.tuned_rows("a8w8_bpreshuffle_tuned_gemm.csv", "kernelName"):
            m, n, k, splits = (int(row[key]) for key in ("M", "N", "K", "splitK"))
            tile_m, tile_n = tile_of(name)
            tensors = [Zeros(size) for size in (2 * m * n, m * k, n * k, 4 * m, 4 * n, 4 * n)]
            grid = [n // tile_n * splits, math.ceil(m / tile_m), 1]
            code = self.code(LATER_COMMIT, f"i8gemm/{name}.co")
            launch = Launch.of_slots(code, grid, 256, [*tensors, m, n, k, k, k, 2 * n, splits])
            kernel, moved = f"GEMM in int8, {tile_m} x {tile_n}", sum(tensor.size for tensor in tensors)
            yield Measurement(kernel, f"{m} x {n} x {k}", float(row["us"]), launch, 2 * m * n * k, 1, moved)

    def expert_measurements(self) -> Iterator[Measurement]:
        """The first half of a layer of experts. AITER routes its tokens at random, and so does this."""
        for row, name in self.tuned_rows("model_configs/a8w8_blockscale_tuned_fmoe_ds_v3.csv", "kernelName1"):
            sizes = ("token", "model_dim", "inter_dim", "expert", "topk")
            tokens, width, inner, experts, top = (int(row[key]) for key in sizes)
            tile_m, tile_n = tile_of(name)
            sorted_tokens, experts_of_tiles, count = route(tokens, experts, top, tile_m)
            weights, scales = 2 * inner * width, 4 * 2 * inner * width // 128**2
            out, x = Zeros(2 * tokens * top * inner), Zeros(tokens * width)
            slots: list[Zeros | NDArray[Any] | int] = [out, x, Zeros(experts * weights)]
            slots += [np.array([count, tokens], np.int32), Zeros(4 * tokens * width // 128), Zeros(experts * scales), 0]
            slots += [sorted_tokens, experts_of_tiles, width, inner, tokens, experts, width, width, top * inner]
            slots += [weights, scales, 4 * inner, top, 0, 0, 0]
            code = self.code(LATER_COMMIT, f"fmoe_2stages/{name}.co")
            launch = Launch.of_slots(code, [inner // tile_n, len(experts_of_tiles), 1], 256, slots)
            moved = len(set(experts_of_tiles[: count // tile_m])) * weights + x.size + tokens * top * inner
            kernel, work = f"experts in fp8, {name.split('g1u1_')[1]}", 2 * tokens * top * weights
            yield Measurement(kernel, f"{tokens} tokens", float(row["us1"]), launch, work, 1, moved)


def tile_of(name: str) -> tuple[int, int]:
    ((rows, columns),) = re.findall(r"_(\d+)x(\d+)", name)
    return int(rows), int(columns)


def route(tokens: int, experts: int, top: int, tile: int) -> tuple[NDArray[Any], NDArray[Any], int]:
    """Each expert's tokens padded to whole tiles, each tile's expert, and how many of the first are in use.

    A token has the rank of its choice in its top byte.
    """
    choices = np.random.default_rng(0).random((tokens, experts)).argsort()[:, :top]
    sorted_tokens = np.full(tokens * top + experts * tile - top, top << 24 | tokens, np.int32)
    experts_of_tiles = np.zeros(math.ceil(len(sorted_tokens) / tile), np.int32)
    count = 0
    for expert in range(experts):
        token, rank = np.nonzero(choices == expert)
        sorted_tokens[count : count + len(token)] = rank << 24 | token
        experts_of_tiles[count // tile : count // tile + math.ceil(len(token) / tile)] = expert
        count += math.ceil(len(token) / tile) * tile
    return sorted_tokens, experts_of_tiles, count
