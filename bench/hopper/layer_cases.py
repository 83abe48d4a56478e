"""The layers of today's models: quantised products, experts, paged and latent attention, and the delta rule.

The peers `humming`, `liger` and `fla` need the packages humming-kernels, liger-kernel and fla-core. They run only if
`--peers` names them, since they take minutes to compile and tune.
"""

import importlib
from collections.abc import Callable, Iterator
from functools import partial

import torch
from problem import Case, Launch, Problem, attention_problem, random, sampled_rows
from torch import Tensor, bfloat16
from torch.nn import functional
from user_cases import copy_of

GROUP = 128
E2M1 = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
Peer = Callable[[], dict[str, Launch]]


def _copy(device: str, size: int) -> Peer:
    def configurations() -> dict[str, Launch]:
        with torch.device(device):
            return {"": copy_of(size)}

    return configurations


def _from_graph(launch: Launch) -> Launch:
    """For a peer whose Python takes longer than its kernels."""
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = launch()

    def replay(kept_alive: Launch) -> Tensor:
        graph.replay()
        return result

    # The graph holds only addresses, and `launch` may be the last owner of the tensors at them.
    return partial(replay, launch)


def _product(kernel: str, tensors: dict[str, Tensor], a: Tensor, b: Tensor) -> Problem:
    """`a` and `b` are what the inputs stand for."""
    c, rows = torch.empty(len(a), len(b), dtype=bfloat16, device=a.device), sampled_rows(str(a.device), len(a))
    return Problem(kernel, {}, tensors | {"c": c}, c, lambda it: it[rows], lambda: a[rows].double() @ b.double().T)


def _four_bits(kernel: str, device: str, m: int, n: int, k: int) -> Problem:
    a, codes = random(device, bfloat16, m, k), torch.randint(16, [n, k], dtype=torch.uint8, device=device)
    if kernel == "int4_gemm":
        scales = (torch.rand(n, k // GROUP, device=device) / 100 + 0.001).bfloat16()
        weights = (codes.float() - 8) * scales.float().repeat_interleave(GROUP, 1)
    else:
        scales = torch.randint(118, 122, [n, k // 32], dtype=torch.uint8, device=device)
        values = torch.tensor([*E2M1, *(-x for x in E2M1)], device=device)
        weights = values[codes.int()] * torch.exp2(scales.float() - 127).repeat_interleave(32, 1)
    tensors = {"a": a, "b": codes[:, ::2] | codes[:, 1::2] << 4, "scales": scales}
    problem, wide = _product(kernel, tensors, a, weights), weights.bfloat16()

    def humming() -> dict[str, Launch]:
        """It quantises the weights anew, so its result is not the kernel's."""
        mx = {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}
        config = {"dtype": "int4", "group_size": GROUP} if kernel == "int4_gemm" else mx
        make = importlib.import_module("humming.layer").HummingLayer
        layer = make(shape_n=n, shape_k=k, weight_config=config, torch_dtype=bfloat16).cuda()
        layer.load_from_unquantized(wide)
        layer.transform()
        return {"": _from_graph(partial(layer, a))}

    problem.peers = {"cublas": lambda: {"bf16": partial(torch.mm, a, wide.T)}, "humming": humming}
    return problem


def _block_fp8(by_rows: bool, device: str, m: int, n: int, k: int) -> Problem:
    """cuBLAS takes the scales of `a` only column by column. We get the same tensor, unless `by_rows`."""
    a, b = (random(device, torch.float8_e4m3fn, rows, k) for rows in (m, n))
    a_scales, b_scales = (torch.rand(rows, k // GROUP, device=device) + 0.5 for rows in (m, n // GROUP))
    wide_a = a.float() * a_scales.repeat_interleave(GROUP, 1)
    wide_b = b.float() * b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    by_columns = a_scales.T.contiguous().T
    tensors = {"a": a, "b": b, "a_scales": a_scales if by_rows else by_columns, "b_scales": b_scales}
    problem = _product("block_fp8_gemm", tensors, wide_a, wide_b)
    cublas = partial(torch._scaled_mm, a, b.T, by_columns, b_scales.T, out_dtype=bfloat16)
    problem.peers = {"cublas": lambda: {"": cublas}}
    if m <= GROUP:
        problem.peers["copy"] = _copy(device, b.nbytes)
    return problem


def _grouped(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, shares: Tensor) -> Tensor:
    ranked, order = experts.flatten().sort()
    ends = torch.searchsorted(ranked, torch.arange(1, len(down) + 1, device=x.device).int(), out_int32=True)
    gate, up = torch._grouped_mm(x[order // experts.shape[1]], gate_up.mT, ends).chunk(2, -1)
    rows = torch._grouped_mm(functional.silu(gate) * up, down.mT, ends)
    return (rows[order.argsort()].unflatten(0, experts.shape) * shares[..., None]).sum(1)


def _experts(device: str, tokens: int, width: int, inner: int, count: int, top: int) -> Problem:
    x, rows = random(device, bfloat16, tokens, width), sampled_rows(device, tokens)[:16]
    gate_up, down = (random(device, bfloat16, count, *shape) / 50 for shape in [(2 * inner, width), (width, inner)])
    shares, experts = torch.randn(tokens, count, device=device).softmax(-1).topk(top)

    def reference() -> Tensor:
        def of_expert(token: Tensor, expert: Tensor) -> Tensor:
            gate, up = (gate_up[expert].double() @ x[token].double()).chunk(2)
            return down[expert].double() @ (functional.silu(gate) * up)

        return torch.stack([shares[t].double() @ torch.stack([of_expert(t, e) for e in experts[t]]) for t in rows])

    def liger() -> dict[str, Launch]:
        layer = importlib.import_module("liger_kernel.ops.fused_moe").LigerFusedMoEFunction.apply
        return {"": partial(layer, *theirs)}

    out, theirs = torch.empty_like(x), (x, gate_up, down, experts.int(), shares.bfloat16())
    tensors = {"x": x, "gate_up": gate_up, "down": down, "experts": experts.int(), "shares": shares, "out": out}
    problem = Problem("moe", {}, tensors, out, lambda result: result[rows], reference, {"liger": liger})
    problem.peers["torch"] = lambda: {"": _from_graph(partial(torch.compile(_grouped, dynamic=False), *theirs))}
    if tokens <= count:
        problem.peers["copy"] = _copy(device, len(experts.unique()) * (gate_up[0].nbytes + down[0].nbytes))
    return problem


def _pages(tokens: Tensor, page: int, table: Tensor) -> Tensor:
    """A cache in which `table` finds `tokens`, which has sequences and then their tokens as its first axes."""
    return tokens.flatten(0, 1).unflatten(0, (-1, page))[table.flatten().argsort()]


def _table(device: str, batch: int, length: int, page: int) -> dict[str, Tensor]:
    table = torch.randperm(batch * length // page, device=device).int().view(batch, -1)
    return {"block_table": table, "seq_lens": torch.full([batch], length, dtype=torch.int32, device=device)}


def _latent(device: str, batch: int, heads: int, length: int) -> Problem:
    q, keys = random(device, bfloat16, batch, heads, 576), random(device, bfloat16, batch, length, 576)
    out, tensors = q.new_empty(batch, heads, 512), _table(device, batch, length, 64)
    tensors |= {"q": q, "cache": _pages(keys, 64, tensors["block_table"]), "out": out}

    def reference() -> Tensor:
        own = keys[[0, -1]].double()
        return (q[[0, -1]].double() @ own.mT * 576**-0.5).softmax(-1) @ own[..., :512]

    peers = {"copy": _copy(device, keys.nbytes)}
    return Problem("mla_decode", {}, tensors, out, lambda result: result[[0, -1]], reference, peers)


def _prefill(device: str, batch: int, heads: int, length: int, size: int) -> Problem:
    q, k, v, out = random(device, bfloat16, 4, batch, length, heads, size)
    queries, keys, values, results = (x.transpose(1, 2) for x in (q, k, v, out))
    problem = attention_problem("paged_prefill", {"causal": "top_left"}, queries, keys, values, results, size**-0.5)
    # The reference has its own copy of the settings.
    problem.settings, problem.tensors = {}, _table(device, batch, length, 16)
    k_cache, v_cache = (_pages(x, 16, problem.tensors["block_table"]) for x in (k, v))
    problem.tensors |= {"q": q.flatten(0, 1), "k_cache": k_cache, "v_cache": v_cache, "out": out.flatten(0, 1)}
    problem.tensors["cu_seqlens_q"] = torch.arange(batch + 1, dtype=torch.int32, device=device) * length
    return problem


def _delta_rule(device: str, batch: int, length: int, heads: int, size: int) -> Problem:
    q, k, v = functional.normalize(random(device, bfloat16, 3, batch, length, heads, size), dim=-1)
    g = functional.logsigmoid(torch.randn(batch, length, heads, device=device) + 3)
    beta, out = torch.randn_like(g).sigmoid(), torch.empty_like(v)
    # The gates leave under 10⁻¹⁵ of the state after this many tokens, so the reference need go back no further.
    remembered, compared = min(length, 640), min(length, 64)

    def reference() -> Tensor:
        state, rows = torch.zeros(size, size, dtype=torch.float64, device=device), []
        tokens = (x[-1, -remembered:, -1].double() for x in (q, k, v, g, beta))
        for query, key, value, gate, share in zip(*tokens, strict=True):
            state = state * gate.exp()
            state = state + torch.outer(key, share * (value - key @ state))
            rows.append(query @ state * size**-0.5)
        return torch.stack(rows[-compared:])

    def fla() -> dict[str, Launch]:
        rule = importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
        return {"": _from_graph(lambda: rule(q, k, v, g, beta)[0])}

    tensors = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "out": out}
    tensors["state"] = torch.empty(batch, heads, size, size, device=device)
    return Problem("gated_delta_rule", {}, tensors, out, lambda it: it[-1, -compared:, -1], reference, {"fla": fla})


def _case(group: str, make: Callable[..., Problem], device: str, work: int, *sizes: int) -> Case:
    return Case(f"layer-{group}", "x".join(map(str, sizes)), work, partial(make, device, *sizes))


def _cases(device: str, shapes: dict[str, list[tuple[int, ...]]]) -> Iterator[Case]:
    for kernel in ("int4", "mxfp4"):
        for m, n, k in shapes["four_bits"]:
            yield _case(kernel, partial(_four_bits, f"{kernel}_gemm"), device, 2 * m * n * k, m, n, k)
    for m, n, k in shapes["block_fp8"]:
        yield _case("block_fp8", partial(_block_fp8, False), device, 2 * m * n * k, m, n, k)
        yield _case("block_fp8-scales-by-rows", partial(_block_fp8, True), device, 2 * m * n * k, m, n, k)
    for tokens, width, inner, count, top in shapes["moe"]:
        yield _case("moe", _experts, device, 6 * tokens * top * width * inner, tokens, width, inner, count, top)
    for batch, heads, length in shapes["mla"]:
        yield _case("mla", _latent, device, 2 * batch * heads * length * (576 + 512), batch, heads, length)
    for batch, heads, length, size in shapes["prefill"]:
        case = _case("prefill", _prefill, device, 2 * batch * heads * length**2 * size, batch, heads, length, size)
        case.baseline = f"attention-bf16/{case.shape}-causal"
        yield case
    for batch, length, heads, size in shapes["delta"]:
        yield _case("delta", _delta_rule, device, 6 * batch * length * heads * size**2, batch, length, heads, size)


def all_cases(device: str) -> Iterator[Case]:
    shapes: dict[str, list[tuple[int, ...]]] = {
        "four_bits": [(m, n, k) for n, k in [(14336, 4096), (8192, 28672)] for m in (1, 16, 128, 4096)],
        "block_fp8": [(4096, 4096, 4096), (64, 7168, 16384)],
        "moe": [(16384, 2048, 768, 128, 8), (8192, 4096, 14336, 8, 2), (64, 2048, 768, 128, 8)],
        "mla": [(64, 128, 4096), (64, 16, 4096)],
        "prefill": [(4, 16, 4096, 128)],
        "delta": [(4, 4096, 32, 128), (1, 32768, 32, 128)],
    }
    return _cases(device, shapes)


def small_cases(device: str) -> Iterator[Case]:
    shapes: dict[str, list[tuple[int, ...]]] = {
        "four_bits": [(3, 40, 256)],
        "block_fp8": [(5, 128, 256)],
        "moe": [(9, 64, 32, 4, 2)],
        "mla": [(2, 3, 128)],
        "prefill": [(2, 1, 48, 64)],
        "delta": [(1, 70, 2, 32)],
    }
    return _cases(device, shapes)
