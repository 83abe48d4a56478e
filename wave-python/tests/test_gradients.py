"""The operators' gradients, against PyTorch's in float64 and in the same type."""

import math
import subprocess
import sys

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
import wave_rs
import wave_rs.torch as ops
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

QUERIES, KEYS = 45, 70
AGE = torch.arange(QUERIES)[:, None] + KEYS - QUERIES - torch.arange(KEYS)


def attended(q, k, v, bias=0.0, softcap=None):
    """As PyTorch's fused kernels do it: the scores are float32, and the weights are rounded to the type of `v`."""
    wide = torch.promote_types(q.dtype, torch.float32)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = (q @ k.mT).to(wide) / math.sqrt(q.shape[-1])
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + bias
    is_empty = (scores == -math.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(is_empty, 0)
    return scores.softmax(-1).masked_fill(is_empty, 0).to(v.dtype) @ v, scores.logsumexp(-1) * ~is_empty[..., 0]


def hidden(mask, like):
    return torch.zeros(mask.shape, device=like.device).masked_fill(mask.to(like.device), -math.inf)


def finite(results):
    return results[0], results[1].nan_to_num(neginf=0)


def packed(q, k, v, attend):
    """Two sequences, and five tokens of padding that hold NaN."""
    offsets = torch.tensor([0, 17, 40], dtype=torch.int32, device=q.device)
    if attend is ops.varlen_attention:
        padded = [torch.cat([x[:40], x[40:] * math.nan]) for x in (q, k, v)]
        return attend(*(_SameGradient.apply(x, y) for x, y in zip((q, k, v), padded, strict=True)), offsets, offsets)[
            :40
        ]
    parts = [attend(*(x[start:end].transpose(0, 1)[None] for x in (q, k, v)))[0] for start, end in [(0, 17), (17, 40)]]
    return torch.cat(parts, 2)[0].transpose(0, 1)


class _SameGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x, values):
        return values.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient, None


def rotated(x):
    half = x.shape[-1] // 2
    angles = torch.arange(len(x), device=x.device)[:, None, None] * 1e4 ** (-torch.arange(half, device=x.device) / half)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([x[..., :half] * cos - x[..., half:] * sin, x[..., half:] * cos + x[..., :half] * sin], -1)


def counting(x):
    return torch.arange(len(x), dtype=torch.int32, device=x.device)


def labels(x):
    return torch.where(counting(x) == 3, -100, counting(x) * 7)


def experts(x):
    """Two for each token, and never the last of four."""
    return torch.stack([counting(x) % 3, (counting(x) + 1) % 3], -1)


def mixed(x, gate_up, down, shares):
    gate, up = (gate_up[experts(x)] @ x[:, None, :, None]).chunk(2, -2)
    return (shares[..., None] * (down[experts(x)] @ (F.silu(gate) * up))[..., 0]).sum(1)


HEADS = [(2, 4, QUERIES, 32), (2, 2, KEYS, 32), (2, 2, KEYS, 48)]
FEWER_KEYS = [(1, 2, KEYS, 32), (1, 2, QUERIES, 32), (1, 2, QUERIES, 32)]
# The shapes of the inputs, our function, and PyTorch's.
CASES = {
    "attention": (HEADS, ops.attention, attended),
    "window_and_cap": (
        HEADS,
        lambda *x: ops.attention(*x, causal="bottom_right", window=9, softcap=2),
        lambda *x: attended(*x, hidden((AGE < 0) | (AGE >= 9), x[0]), softcap=2),
    ),
    "empty_rows": (
        FEWER_KEYS,
        lambda *x: finite(ops.attention(*x, causal="bottom_right")),
        lambda *x: attended(*x, hidden(AGE.T > 0, x[0])),
    ),
    "broadcast_bias": ([*HEADS, (4, 1, KEYS)], ops.attention, attended),
    "alibi": (
        [*HEADS, (4,)],
        lambda q, k, v, slopes: ops.alibi_attention(q, k, v, slopes.float() / 8, causal="bottom_right"),
        lambda q, k, v, slopes: attended(q, k, v, hidden(AGE < 0, q) - slopes[:, None, None] / 8 * AGE.to(q.device)),
    ),
    "packed": (
        [(45, 2, 32)] * 3,
        lambda *x: packed(*x, ops.varlen_attention),
        lambda *x: packed(*x, attended),
    ),
    "gemm": ([(37, 300), (45, 300)], ops.gemm, lambda a, b: a @ b.T),
    "batched_gemm": ([(2, 37, 20), (2, 45, 20)], ops.batched_gemm, lambda a, b: a @ b.mT),
    "softmax": ([(5, 333)], ops.softmax, lambda x: x.softmax(-1)),
    "rms_norm": ([(37, 200), (200,)], ops.rms_norm, lambda x, weight: F.rms_norm(x, [200], weight, 1e-5)),
    "layer_norm": ([(37, 200), (200,), (200,)], ops.layer_norm, lambda x, *rest: F.layer_norm(x, [200], *rest)),
    "rotary": ([(9, 3, 32)], lambda x: ops.rotary(x, counting(x)), rotated),
    "swiglu": ([(5, 333)] * 2, ops.swiglu, lambda gate, up: F.silu(gate) * up),
    "moe": (
        [(37, 48), (4, 80, 48), (4, 48, 40), (37, 2)],
        lambda x, gate_up, down, shares: ops.moe(x / 8, gate_up, down, experts(x), shares.float()),
        lambda x, *rest: mixed(x / 8, *rest),
    ),
    "linear_cross_entropy": (
        [(37, 300), (333, 300)],
        lambda x, weight: ops.linear_cross_entropy(x / 16, weight, labels(x)),
        lambda x, weight: F.cross_entropy((x / 16) @ weight.T, labels(x).long(), reduction="none"),
    ),
}


def gradients(function, tensors):
    """The inputs' gradients, for gradients of the outputs that 16 bits hold exactly."""
    tensors = [x.detach().requires_grad_() for x in tensors]
    results = function(*tensors)
    results = results if isinstance(results, tuple) else (results,)
    generator = torch.Generator().manual_seed(1)
    upstream = [(torch.randn(x.shape, generator=generator) * 16).round().div(16).to(x) for x in results]
    return torch.autograd.grad(results, tensors, upstream)


def error(actual, expected):
    return float((actual.cpu().double() - expected.cpu()).norm() / expected.norm())


def normals(shapes, dtype, device):
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_a_gradient_has_at_most_twice_pytorchs_error(device, name, dtype):
    shapes, ours, theirs = CASES[name]
    tensors = normals(shapes, dtype, device)
    exact = gradients(theirs, [x.double() for x in tensors])
    for our, their, expected in zip(gradients(ours, tensors), gradients(theirs, tensors), exact, strict=True):
        assert our.dtype == dtype and error(our, expected) <= 2 * error(their, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_attention_has_at_most_twice_the_error_of_pytorchs_fused_kernel(device, dtype):
    tensors = normals([(2, 2, 131, 64)] * 3, dtype, device)

    def theirs(*x):
        return F.scaled_dot_product_attention(*x, is_causal=True)

    exact = gradients(theirs, [x.double() for x in tensors])
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        fused = gradients(theirs, tensors)
    ours = gradients(lambda *x: ops.scaled_dot_product_attention(*x, is_causal=True), tensors)
    assert all(error(a, c) <= 2 * error(b, c) for a, b, c in zip(ours, fused, exact, strict=True))


def test_dropout_drops_the_same_weights_in_both_passes_and_follows_the_generator(device):
    q, k = normals([(2, 2, 40, 16), (2, 2, 64, 16)], torch.float16, device)
    # With these values, the output is the weights.
    v = torch.eye(64, device=device).half().expand(2, 2, -1, -1)

    def dropped(*x):
        torch.manual_seed(5)
        return ops.scaled_dot_product_attention(*x, dropout_p=0.25)

    is_kept = dropped(q, k, v) != 0
    assert abs(float(is_kept.float().mean()) - 0.75) < 0.02
    assert not torch.equal(is_kept, ops.scaled_dot_product_attention(q, k, v, dropout_p=0.25) != 0)
    exact = gradients(
        lambda q, k, v: ((q @ k.mT / 4).softmax(-1) * is_kept / 0.75) @ v, [x.double() for x in (q, k, v)]
    )
    assert all(error(a, b) < 1e-3 for a, b in zip(gradients(dropped, [q, k, v]), exact, strict=True))
    assert all(
        (x == 0).all() for x in gradients(lambda *x: ops.scaled_dot_product_attention(*x, dropout_p=1.0), [q, k, v])
    )


def block(x, norm, weight, dropout=0.0):
    q, k, v = ops.gemm(ops.rms_norm(x, norm), weight).unflatten(1, (3, 2, 16)).permute(1, 2, 0, 3)
    attention = ops.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
    return attention.transpose(0, 1).flatten(1) + x


def block_inputs(tokens, device, dtype=torch.float16):
    x, norm, weight = normals([(tokens, 32), (32,), (96, 32)], dtype, device)
    return x, norm, weight / 8


def test_one_compiled_graph_trains_at_every_length(device):
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for stance, tokens in [("default", 21), ("fail_on_recompile", 70)]:
        tensors = block_inputs(tokens, device)
        with torch.compiler.set_stance(stance):
            actual = gradients(compiled, tensors)
        assert all(error(a, b.double()) < 1e-3 for a, b in zip(actual, gradients(block, tensors), strict=True))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_changes_no_gradient(device, is_reentrant):
    found = []
    tensors = block_inputs(21, device)
    for function in [block, lambda *x: checkpoint(block, *x, use_reentrant=is_reentrant)]:
        torch.manual_seed(3)
        leaves = [x.detach().requires_grad_() for x in tensors]
        function(*leaves, 0.2).sum().backward()
        found.append([x.grad for x in leaves])
    assert all(torch.equal(a, b) for a, b in zip(*found, strict=True))


def test_autocast_gives_float32_weights_their_gradients(device):
    x, norm, weight = block_inputs(21, device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        actual = gradients(lambda x, norm, weight: block(x.bfloat16(), norm, weight), [x, norm, weight])
    for found, expected in zip(actual, gradients(block, [x, norm, weight]), strict=True):
        assert found.dtype == torch.float32 and error(found, expected.double()) < 3e-2


def test_deterministic_algorithms_give_the_same_bits(device):
    tensors = normals([(1, 2, 300, 32)] * 3, torch.float16, device)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (gradients(ops.attention, tensors) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def test_an_output_that_is_not_needed_may_change_in_place(device):
    a, b = (x.requires_grad_() for x in normals([(5, 16), (7, 16)], torch.float32, device))
    ops.gemm(a, b).mul_(2).sum().backward()
    assert error(a.grad, 2 * b.detach().double().sum(0).expand(5, -1)) < 1e-6


def test_what_has_no_gradient_is_an_error(device):
    x = torch.randn(1, 2, 16, device=device).requires_grad_()
    with pytest.raises(wave_rs.Error, match="no second derivative"):
        torch.autograd.grad(ops.softmax(x[0]).square().sum(), x, create_graph=True)
    with pytest.raises(Exception, match="no gradient under `torch.func`"):
        torch.func.grad(lambda x: ops.softmax(x).sum())(x[0].detach())
    with pytest.raises(Exception, match="no gradient under `torch.func`"):
        torch.func.jvp(ops.softmax, (x[0].detach(),), (x[0].detach(),))
    cache, page = torch.randn(1, 4, 2, 16, device=device), torch.zeros(1, 1, dtype=torch.int32, device=device)
    out = ops.paged_attention(x, cache, cache, page, page[0] + 3)
    with pytest.raises(wave_rs.Error, match="`wave_rs.torch.paged_attention` has no gradient"):
        out.sum().backward()


def test_a_bundled_gradient_is_an_operator(device, tmp_path):
    target = "gfx942" if device == "cpu" or torch.version.hip else "sm_80"
    rows = "name,kernel,dtype,forward,backward\nnorm_forward,rms_norm,f32,x,\nnorm_backward,rms_norm,f32,,x\n"
    (tmp_path / "list.csv").write_text(rows)
    line = ["compile", "--configs", "list.csv", "--target", target, "--bundle", "mine.wave"]
    subprocess.run([sys.executable, "-m", "wave_rs", *line], cwd=tmp_path, check=True)
    norm = ops.differentiable(wave_rs.Bundle(tmp_path / "mine.wave"), "norm")

    x, weight = normals([(5, 77), (77,)], torch.float32, device)
    (expected,) = gradients(lambda x: F.rms_norm(x, [77], weight.double(), 0.5), [x.double()])
    for function in [norm, torch.compile(norm, fullgraph=True, backend="aot_eager")]:
        assert error(gradients(lambda x, function=function: function(x, weight, epsilon=0.5), [x])[0], expected) < 1e-6
    assert error(norm(x, weight, 0.5), F.rms_norm(x.double(), [77], weight.double(), 0.5)) < 1e-6
    with pytest.raises(wave_rs.Error, match="no gradient for `weight`"):
        norm(x, weight.requires_grad_(), 0.5).sum().backward()
    with pytest.raises(TypeError, match="takes x, weight, epsilon"):
        norm(x, weight)
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(wave_rs.Error, match="no `norm_backward_deterministic`"):
            norm(x, weight, 0.5)
    finally:
        torch.use_deterministic_algorithms(False)
