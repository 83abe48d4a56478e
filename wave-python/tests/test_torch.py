"""The operators against PyTorch in float64, under `opcheck` and under `torch.compile`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
import wave_rs
import wave_rs.torch as ops
from torch import Tensor

only_on_a_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)

# An operator's arguments, its keywords, and its first result in float64.
Sample = tuple[list[Tensor], dict[str, Any], Tensor]


def normal(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.randn(shape).to(dtype)


def integers(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def error(actual: Tensor, expected: Tensor) -> float:
    """The largest relative error of a row."""
    assert actual.shape == expected.shape
    rows = (actual.cpu().double() - expected.cpu()).norm(dim=-1) / expected.cpu().norm(dim=-1).clamp(min=1e-30)
    return float(rows.max())


def attended(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, **options: Any) -> Tensor:
    mask = mask if mask is None or mask.dtype == torch.bool else mask.double()
    return F.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask, **{"enable_gqa": True} | options)


def attention_samples(fp8: torch.dtype) -> dict[str, Sample]:
    q, k, v = normal(2, 37, 4, 32).transpose(1, 2), normal(2, 2, 37, 32), normal(2, 2, 37, 48)
    bias, slopes, token = normal(2, 1, 1, 37), torch.rand(4), torch.arange(37)
    age = token[:, None] - token
    recent = bias.masked_fill((age < 0) | (age >= 9), -math.inf)
    quantised, scales = [x.to(fp8) for x in (q, k, v)], [torch.full((2, 2), x) for x in (0.5, 1.0, 2.0)]
    scaled = [x.double() * scale[0, 0] for x, scale in zip(quantised, scales, strict=True)]
    packed, offsets = [x[0].transpose(0, 1) for x in (q, k, v)], integers([0, 20, 37])
    same_part = (token[:, None] < 20) == (token < 20)
    # The sequences have 37 and 20 keys, each in one page.
    pages = [q[:, :, 0], k.transpose(1, 2).flip(0), v.transpose(1, 2).flip(0), integers([[1], [0]]), integers([37, 20])]
    in_sequence = token < pages[-1].view(2, 1, 1, 1)
    prefilled = [packed[0][30:], *pages[1:], integers([0, 7, 7])]
    latent = [pages[0], pages[1][:, :, 0], *pages[3:]]
    return {
        "attention": ([q, k, v, bias], {"causal": "top_left", "window": 9}, attended(q, k, v, recent)),
        "dropout_attention": ([q, k, v, torch.tensor(7)], {"dropout": 0.0}, attended(q, k, v)),
        "alibi_attention": ([q, k, v, slopes], {}, attended(q, k, v, -slopes[:, None, None] * age.abs())),
        "document_attention": ([q, k, v, integers([[20], [20]])], {}, attended(q, k, v, same_part)),
        "fp8_attention": (quantised + scales, {"out_dtype": torch.float16}, attended(*scaled)),
        "varlen_attention": ([*packed, offsets, offsets], {}, attended(q, k, v, same_part)[0].transpose(0, 1)),
        "paged_attention": (pages, {"scale": 0.1}, attended(q[:, :, :1], k, v, in_sequence, scale=0.1)[:, :, 0]),
        "paged_prefill": (prefilled, {"v_scale": 2.0}, 2 * attended(q, k, v, age >= 0)[0, :, 30:].transpose(0, 1)),
        "mla_decode": (latent, {"DV": 16}, attended(q[:, :, :1], k[:, :1], k[:, :1, :, :16], in_sequence)[:, :, 0]),
        "vanilla_attention": ([q[0, :2] / 4, k[0], v[0].mT], {}, attended(q[0, :2] / 4, k[0], v[0], scale=math.log(2))),
        "scaled_dot_product_attention": ([q, k, v, age >= 0], {"enable_gqa": True}, attended(q, k, v, age >= 0)),
    }


def layer_samples() -> dict[str, Sample]:
    a, b, weight, bias = normal(3, 21, 50), normal(3, 50, 33).mT, normal(50), normal(50)
    x, exact, positions = a[0], a.double(), integers([5, 0, 900])
    angles = positions[:, None, None] * 500 ** (-torch.arange(25).double() / 25)
    labels = integers([-100, *range(20)])
    losses = F.cross_entropy(exact[0] / 4 @ b[0].double().T, labels.long(), reduction="none")
    turned = torch.complex(*exact.chunk(2, -1)) * torch.exp(1j * angles)
    return {
        "gemm": ([x, b[0]], {"out_dtype": torch.float32}, exact[0] @ b[0].double().T),
        "batched_gemm": ([a, b], {}, exact @ b.double().mT),
        "softmax": ([x], {}, exact[0].softmax(-1)),
        "rms_norm": ([x, weight], {"epsilon": 0.5}, F.rms_norm(exact[0], [50], weight.double(), 0.5)),
        "layer_norm": ([x, weight, bias], {}, F.layer_norm(exact[0], [50], weight.double(), bias.double())),
        "rotary": ([a, positions], {"base": 500.0}, torch.cat([turned.real, turned.imag], -1)),
        "linear_cross_entropy": ([x / 4, b[0], labels], {}, losses),
        "top_k": ([x], {"K": 3}, exact[0].topk(3).values),
        "sample": (
            [x.float() + torch.arange(50) / 1e5],
            {"temperature": 0.0},
            (exact[0] + torch.arange(50) / 1e5).argmax(-1).double(),
        ),
        "swiglu": ([x, a[1]], {}, F.silu(exact[0]) * exact[1]),
    }


def nibbles(*shape: int) -> tuple[Tensor, Tensor]:
    """Random codes of 4 bits, and the bytes that hold them."""
    codes = torch.randint(16, shape, dtype=torch.uint8)
    return codes.long(), codes[..., ::2] | codes[..., 1::2] << 4


def mxfp4(*shape: int) -> tuple[list[Tensor], Tensor]:
    """Weights and their scales, and what they stand for."""
    (codes, packed), sizes = nibbles(*shape), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()
    scales = torch.randint(121, 124, (*shape[:-1], shape[-1] // 32), dtype=torch.uint8)
    return [packed, scales], torch.cat([sizes, -sizes])[codes] * 2 ** (scales.double() - 127).repeat_interleave(32, -1)


def inference_samples(fp8: torch.dtype) -> dict[str, Sample]:
    x, scales, zeros = normal(21, 64), normal(33, 2), torch.randint(16, (33, 2), dtype=torch.uint8)
    (codes, packed), (mx, mx_weights) = nibbles(33, 64), mxfp4(33, 64)
    weights = (codes - zeros.repeat_interleave(32, 1)) * scales.double().repeat_interleave(32, 1)
    a, b, a_scales, b_scales = x.to(fp8), normal(33, 64, dtype=fp8), torch.rand(21, 1), torch.rand(1, 1)
    blocks = a.double() * a_scales @ (b.double() * b_scales).T

    (packed_up, gate_up), (packed_down, down) = mxfp4(3, 64, 64), mxfp4(3, 64, 32)
    shares, experts = torch.rand(21, 3).topk(2)
    gate, up = (gate_up[experts] @ x.double()[:, None, :, None]).chunk(2, -2)
    mixed, routes = (shares[..., None] * (down[experts] @ (F.silu(gate) * up))[..., 0]).sum(1), [experts.int(), shares]

    q, k, v = F.normalize(torch.randn(3, 1, 70, 2, 32), dim=-1).half()
    g, beta, initial = -torch.rand(1, 70, 2) / 9, torch.rand(1, 70, 2), torch.randn(1, 2, 32, 32)
    state, rows = initial.double(), []
    for token in range(70):
        query, key, value = (it[:, token, :, None].double() for it in (q, k, v))
        state = state * g[:, token, :, None, None].exp()
        state = state + key.mT * beta[:, token, :, None, None] * (value - key @ state)
        rows.append((query @ state)[:, :, 0])
    return {
        "int4_gemm": ([x, packed, scales, zeros], {}, x.double() @ weights.T),
        "mxfp4_gemm": ([x, *mx], {}, x.double() @ mx_weights.T),
        "block_fp8_gemm": ([a, b, a_scales, b_scales], {"out_dtype": torch.float16}, blocks),
        "moe": ([x, gate_up.half(), down.half(), *routes], {}, mixed),
        "mxfp4_moe": ([x, *packed_up, *packed_down, *routes], {}, mixed),
        "gated_delta_rule": ([q, k, v, g, beta, initial], {"scale": 1.0}, torch.stack(rows, 1)),
    }


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - {"differentiable"}))
def test_an_operator_is_right_and_passes_opcheck(device: str, name: str) -> None:
    fp8 = torch.float8_e4m3fn if device == "cuda" and not torch.version.hip else torch.float8_e4m3fnuz
    for_inference = inference_samples(fp8)
    tensors, keywords, expected = (attention_samples(fp8) | layer_samples() | for_inference)[name]
    tensors = [x.to(device) for x in tensors]
    results = getattr(ops, name)(*tensors, **keywords)
    # fp8 attention rounds its weights to 4 bits.
    limit = 6e-2 if name == "fp8_attention" else 2e-3
    assert error(results[0] if isinstance(results, tuple) else results, expected) < limit
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    # The schema's check compares the inputs with `allclose`, which PyTorch lacks for fp8.
    checks += [] if "fp8" in name else ["test_schema"]
    if name not in (
        "fp8_attention",
        "paged_attention",
        "paged_prefill",
        "mla_decode",
        "sample",
        *for_inference.keys() - {"moe"},
    ):
        tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    torch.library.opcheck(getattr(torch.ops.wave_rs, name).default, tuple(tensors), keywords, test_utils=checks)


@pytest.mark.parametrize(
    ("shapes", "mask", "options"),
    [
        ([(2, 3, 5, 16), (2, 3, 9, 16), (2, 3, 9, 16)], (5, 9), {}),
        ([(5, 16), (9, 16), (9, 24)], None, {"is_causal": True}),
        ([(3, 5, 16), (1, 9, 16), (1, 9, 16)], (5, 9), {"scale": 0.7}),
        ([(2, 1, 5, 16), (1, 3, 9, 16), (1, 3, 9, 16)], (3, 1, 9), {}),
        ([(2, 3, 4, 5, 16), (2, 1, 2, 9, 16), (2, 3, 2, 9, 16)], (2, 1, 1, 5, 9), {"enable_gqa": True}),
        ([(1, 4, 5, 16), (1, 2, 9, 16), (1, 1, 9, 16)], None, {"enable_gqa": True}),
        ([(2, 8, 5, 16), (2, 4, 9, 16), (2, 2, 9, 16)], None, {"enable_gqa": True}),
        ([(1, 12, 5, 16), (1, 2, 9, 16), (1, 3, 9, 16)], (12, 5, 9), {"enable_gqa": True}),
        ([(1, 4, 5, 16), (1, 1, 9, 16), (1, 4, 9, 16)], None, {}),
        ([(1, 1, 5, 320), (1, 1, 9, 320), (1, 1, 9, 320)], None, {}),
    ],
)
def test_sdpa_takes_what_pytorchs_does(device: str, shapes: Any, mask: Any, options: dict[str, Any]) -> None:
    tensors = [normal(*shape) for shape in [*shapes, mask] if shape]
    expected = F.scaled_dot_product_attention(*(x.double() for x in tensors), **options)
    assert error(ops.scaled_dot_product_attention(*(x.to(device) for x in tensors), **options), expected) < 2e-3


def test_sdpa_has_pytorchs_signature() -> None:
    theirs = torch.ops.aten.scaled_dot_product_attention.default._schema.arguments
    ours = inspect.signature(ops.scaled_dot_product_attention).parameters.values()
    assert [(it.name, it.kind == it.KEYWORD_ONLY) for it in ours] == [(it.name, it.kwarg_only) for it in theirs]


def test_sdpa_follows_autocast(device: str) -> None:
    x = torch.randn(1, 2, 9, 16, device=device)
    with torch.autocast(device, torch.bfloat16):
        out = ops.scaled_dot_product_attention(x, x, x)
    assert out.dtype == torch.bfloat16 and error(out, attended(x, x, x)) < 2e-2


def block(x: Tensor, weight: Tensor, norm: Callable[..., Tensor], attend: Callable[..., Tensor]) -> Tensor:
    q, k, v = norm(x, weight).unflatten(1, (3, 2, 16)).permute(1, 2, 0, 3)
    return attend(q, k, v, is_causal=True).transpose(0, 1).flatten(1) + x[:, :32]


def test_one_compiled_graph_serves_every_length(device: str) -> None:
    compiled, weight = torch.compile(block, fullgraph=True, dynamic=True), normal(96).to(device)
    for stance, tokens in [("default", 21), ("fail_on_recompile", 70)]:
        x = normal(tokens, 96).to(device)
        with torch.compiler.set_stance(stance):
            actual = compiled(x, weight, ops.rms_norm, ops.scaled_dot_product_attention)
        expected = block(x.double(), weight.double(), lambda x, w: F.rms_norm(x, [96], w, 1e-5), attended)
        assert error(actual, expected) < 4e-3


@pytest.mark.parametrize("value_heads", [1, 2, 3])
def test_unequal_heads_compile_as_one_graph(device: str, value_heads: int) -> None:
    q, k, v = (normal(1, heads, 9, 16).to(device) for heads in (12, 4, value_heads))
    compiled = torch.compile(ops.scaled_dot_product_attention, fullgraph=True, dynamic=True, backend="aot_eager")
    assert error(compiled(q, k, v, enable_gqa=True), attended(q, k, v)) < 2e-3


def test_a_bare_launch_refuses_a_tensor_that_requires_a_gradient(device: str) -> None:
    x = normal(1, 2, 9, 16).to(device).requires_grad_()
    tensors = {"x": x[0, 0], "out": torch.empty_like(x[0, 0])}
    with pytest.raises(wave_rs.Error, match="`x` requires a gradient"):
        wave_rs.Kernel("softmax")(tensors)
    with torch.no_grad():
        wave_rs.Kernel("softmax")(tensors)
        assert error(tensors["out"], x[0, 0].double().softmax(-1)) < 2e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.attention(x, x[:, :2], x[:, :2]), "`H` is 3 in `q`"),
        (lambda x: ops.attention(x, x, x.float()), "`v` of `attention` must be f16, and it is f32"),
        (lambda x: ops.attention(x[0], x, x), r"`q` of `attention` must be of shape \[B, H, M, D\]"),
        (lambda x: ops.attention(x, x, x, x), "`bias`"),
        (lambda x: ops.attention(x, x, x, causal="yes"), "`top_left` or `bottom_right`"),
        (lambda x: ops.softmax(x[0, 0].to(torch.complex64)), "no kernel takes the type of `x`"),
        (lambda x: ops.scaled_dot_product_attention(x, x, x, dropout_p=1.5), "`dropout` takes a number from 0 to 1"),
        (lambda x: ops.scaled_dot_product_attention(x.repeat(1, 2, 1, 1), x, x), "enable_gqa"),
        (lambda x: ops.scaled_dot_product_attention(x, x, x[:, :2]), "`key` has 3 heads and `value` has 2"),
        (
            lambda x: ops.scaled_dot_product_attention(x, x, x[:, :2], enable_gqa=True),
            "must both divide the 3 of `query`",
        ),
    ],
)
def test_mistakes(device: str, call: Callable[[Tensor], object], message: str) -> None:
    with pytest.raises(wave_rs.Error, match=message):
        call(normal(1, 3, 9, 16).to(device))


def test_a_negated_view_keeps_its_sign_or_is_refused(device: str) -> None:
    x = torch.randn(4, 8, dtype=torch.complex64, device=device).conj().imag
    assert error(ops.softmax(x), x.double().softmax(-1)) < 1e-5
    with pytest.raises(wave_rs.Error, match="`x` is a negated view"):
        wave_rs.Kernel("softmax")({"x": x, "out": torch.empty(4, 8, device=device)})


def test_a_bound_launch_refuses_memory_that_its_tensor_gave_up(device: str) -> None:
    x, out = normal(4, 8).to(device), normal(4, 8).to(device)
    launch = wave_rs.Kernel("softmax").bind({"x": x, "out": out})
    launch()
    assert error(out, x.double().softmax(-1)) < 1e-3
    out.set_(normal(4, 8).to(device))
    with pytest.raises(wave_rs.Error, match="`out` has other memory"):
        launch()


def test_wrong_pages_are_refused_on_request(device: str) -> None:
    q, cache = normal(1, 1, 16), normal(2, 4, 1, 16)
    tensors = {"q": q, "k_cache": cache, "v_cache": cache, "block_table": integers([[2]]), "seq_lens": integers([3])}
    tensors = {name: x.to(device) for name, x in (tensors | {"out": q.clone()}).items()}
    with pytest.raises(wave_rs.Error, match="the cache has 2 pages"):
        wave_rs.Kernel("paged_attention")(tensors, check=True)


def test_empty_tensors(device: str) -> None:
    x = normal(1, 2, 5, 16).to(device)
    out, lse = ops.attention(x, x[:, :, :0].clone(), x[:, :, :0].clone())
    assert (out == 0).all() and (lse == -math.inf).all()
    assert ops.attention(x[:0], x[:0], x[:0])[0].shape == (0, 2, 5, 16)


@only_on_a_gpu
def test_tensors_on_two_devices_are_refused(device: str) -> None:
    with pytest.raises(wave_rs.Error, match="`up` is on emulator, and the first tensor on"):
        ops.swiglu(normal(2, 8).to(device), normal(2, 8))


@only_on_a_gpu
@pytest.mark.parametrize("way", ["current", "named", "operator"])
def test_a_launch_waits_its_turn_on_the_callers_stream(device: str, way: str) -> None:
    values, kernel, stream = normal(8, 64).to(device), wave_rs.Kernel("softmax"), torch.cuda.Stream()
    x, out = torch.zeros_like(values), torch.empty_like(values)
    kernel({"x": x, "out": out})
    ops.softmax(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1 << 28)
        x.copy_(values)
        if way == "current":
            kernel({"x": x, "out": out})
        elif way == "operator":
            out = ops.softmax(x)
    if way == "named":
        kernel({"x": x, "out": out}, stream=stream.cuda_stream)
    stream.synchronize()
    assert error(out, values.double().softmax(-1)) < 2e-3


@only_on_a_gpu
@pytest.mark.parametrize("keys", [100, 8192], ids=["whole", "split"])
def test_a_graph_replays_with_new_values(device: str, keys: int) -> None:
    q, k, v = (normal(1, 2, length, 64).to(device) for length in (3, keys, keys))
    ops.attention(q, k, v)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, _ = ops.attention(q, k, v)
    for _ in range(2):
        q.normal_()
        graph.replay()
        assert error(out, attended(q, k, v)) < 2e-3
