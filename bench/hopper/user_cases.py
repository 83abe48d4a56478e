"""For each kernel of `bench/kernels`: its tensors, its float64 reference and its peers.

A case's arguments are the lengths of its dims. Its tensors are on PyTorch's default device.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from user_problem import Arguments, Problem

FP8 = torch.float8_e4m3fn
GROUP = 128
BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "fa2": SDPBackend.FLASH_ATTENTION}


def randn(*shape: int, dtype: torch.dtype = bfloat16, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).to(dtype)


def output(*shape: int, dtype: torch.dtype = bfloat16) -> Tensor:
    return torch.empty(shape, dtype=dtype)


def random_int8(*shape: int) -> Tensor:
    return torch.randint(-127, 128, shape, dtype=torch.int8)


def doubles(*tensors: Tensor) -> list[Tensor]:
    return [tensor.double() for tensor in tensors]


def first_and_last(batch: Tensor) -> Tensor:
    return torch.stack([batch[0], batch[-1]])


def compiled(function: Callable[..., Tensor], *arguments: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Even making the wrapper imports much, so that waits for the first call."""
    wrappers: list[Callable[..., Tensor]] = []

    def launch() -> Tensor:
        if not wrappers:
            wrappers.append(torch.compile(function, dynamic=False))
        return wrappers[0](*arguments)

    return {"compiled": launch}


def copy_of(moved_bytes: int) -> Callable[[], Tensor]:
    """A copy that reads half of so many bytes, and writes the other half."""
    source = random_int8(moved_bytes // 2)
    return partial(torch.empty_like(source).copy_, source)


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]


def bias_gelu(M: int = 4096, N: int = 4096, K: int = 4096) -> Problem:
    x, w, bias = randn(M, K), randn(N, K, scale=K**-0.5), randn(N)
    return Problem(
        2 * M * N * K,
        {"bias_gelu": {"x": x, "w": w, "bias": bias, "out": output(M, N)}},
        lambda: {"out": functional.gelu(x.double() @ w.double().T + bias, approximate="tanh")},
        {"cublas": lambda: torch._addmm_activation(bias, x, w.T, use_gelu=True)},
    )


def gated_mlp(M: int = 4096, N: int = 4096, K: int = 4096) -> Problem:
    x, w = randn(M, K), randn(2 * N, K, scale=K**-0.5)

    def plain(x: Tensor, w: Tensor) -> Tensor:
        both = x @ w.T
        return functional.silu(both[:, :N]) * both[:, N:]

    return Problem(
        4 * M * N * K,
        {"gated_mlp": {"x": x, "w1": w[:N], "w2": w[N:], "out": output(M, N)}},
        lambda: {"out": plain(*doubles(x, w))},
        {"unfused": partial(plain, x, w)},
        compiled(plain, x, w),
    )


def normed_linear(M: int = 4096, N: int = 4096, K: int = 4096) -> Problem:
    x, gain, w = randn(M, K), randn(K), randn(N, K)

    def plain(x: Tensor, gain: Tensor, w: Tensor) -> Tensor:
        return functional.rms_norm(x, [K], gain, 1e-5) @ w.T

    return Problem(
        2 * M * N * K,
        {"normed_linear": {"x": x, "gain": gain, "w": w, "out": output(M, N)}},
        lambda: {"out": plain(*doubles(x, gain, w))},
        {"unfused": partial(plain, x, gain, w)},
    )


def tf32_gemm(M: int = 4096, N: int = 4096, K: int = 4096) -> Problem:
    x, w = randn(M, K, dtype=float32), randn(N, K, dtype=float32)
    # No other case multiplies float32 matrices.
    torch.backends.cuda.matmul.allow_tf32 = True
    return Problem(
        2 * M * N * K,
        {"tf32_gemm": {"x": x, "w": w, "out": output(M, N, dtype=float32)}},
        lambda: {"out": x.double() @ w.double().T},
        {"cublas": lambda: x @ w.T},
        rounding=torch.float16,
    )


def weight_gradient(M: int = 8192, N: int = 4096, K: int = 4096) -> Problem:
    x, dy = randn(M, K), randn(M, N)

    def unfused() -> Tensor:
        dy.sum(0, dtype=float32)
        return x.T @ dy

    return Problem(
        2 * M * N * K,
        {"weight_gradient": {"x": x, "dy": dy, "dw": output(K, N), "dbias": output(N, dtype=float32)}},
        lambda: {"dw": x.double().T @ dy.double(), "dbias": dy.double().sum(0)},
        {"unfused": unfused},
    )


def lora_linear(M: int = 4096, N: int = 4096, K: int = 4096, Rank: int = 32) -> Problem:
    x, w, down, up, scale = randn(M, K), randn(N, K), randn(Rank, K), randn(N, Rank, scale=Rank**-0.5), 0.5

    def unfused(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Tensor:
        return (x @ w.T).addmm_(x @ down.T, up.T, alpha=scale)

    return Problem(
        2 * (M * N * K + M * Rank * (K + N)),
        {"lora_linear": {"x": x, "w": w, "down": down, "up": up, "scale": scale, "out": output(M, N)}},
        lambda: {"out": unfused(*doubles(x, w, down, up))},
        {"unfused": partial(unfused, x, w, down, up), "merged": lambda: x @ torch.addmm(w, up, down, alpha=scale).T},
    )


def linear_logsumexp(M: int = 16384, N: int = 16384, K: int = 2048) -> Problem:
    x, w = randn(M, K), randn(N, K, scale=K**-0.5)

    def plain(x: Tensor, w: Tensor) -> Tensor:
        return (x @ w.T).float().logsumexp(-1)

    return Problem(
        2 * M * N * K,
        {"linear_logsumexp": {"x": x, "w": w, "out": output(M, dtype=float32)}},
        lambda: {"out": (x.double() @ w.double().T).logsumexp(-1)},
        compiled_peers=compiled(plain, x, w),
        # The softmax reads the logits once and writes them once, which is the least that uncompiled PyTorch can do.
        stand_ins={"log_softmax": lambda: (x @ w.T).log_softmax(-1)},
    )


def two_layer_mlp(M: int = 65536, N: int = 256, K: int = 256, Hidden: int = 1024) -> Problem:
    x, w1, bias, w2 = randn(M, K), randn(Hidden, K, scale=K**-0.5), randn(Hidden), randn(N, Hidden)
    return Problem(
        2 * M * Hidden * (K + N),
        {"two_layer_mlp": {"x": x, "w1": w1, "bias": bias, "w2": w2, "out": output(M, N)}},
        lambda: {"out": (x.double() @ w1.double().T + bias).relu() @ w2.double().T},
        {"cublas": lambda: torch._addmm_activation(bias, x, w1.T) @ w2.T},
    )


def int8_weights(name: str, M: int, N: int, K: int = 4096) -> Problem:
    x, w, scale = randn(M, K), random_int8(N, K), randn(N, dtype=float32)
    wide = (w * scale[:, None]).bfloat16()
    problem = Problem(
        2 * M * N * K,
        {name: {"x": x, "w": w, "scale": scale, "out": output(M, N)}},
        lambda: {"out": x.double() @ w.double().T * scale},
        {"cublas_bf16": lambda: x @ wide.T},
    )
    if M <= 16:
        problem.work, problem.unit, problem.stand_ins = w.nbytes, "TB/s", {"copy": copy_of(w.nbytes)}
    return problem


def int4_weights(M: int = 16, N: int = 14336, K: int = 4096, Words: int = 512, Groups: int = 32) -> Problem:
    x, nibbles, scale = randn(M, K), torch.randint(16, (N, K)), randn(N, Groups)
    words = (nibbles.view(N, Words, 8) << torch.arange(0, 32, 4)).sum(-1).int()
    weights = (nibbles - 8).float() * scale.repeat_interleave(GROUP, 1)
    wide = weights.bfloat16()
    problem = Problem(
        words.nbytes,
        {"int4_weights": {"x": x, "w": words, "scale": scale, "out": output(M, N)}},
        lambda: {"out": x.double() @ weights.double().T},
        {"cublas_bf16": lambda: x @ wide.T},
        stand_ins={"copy": copy_of(words.nbytes)},
        unit="TB/s",
    )
    if x.is_cuda:
        packed = torch._convert_weight_to_int4pack((nibbles[:, ::2] << 4 | nibbles[:, 1::2]).to(torch.uint8), 8)
        scales_and_zeros = torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous()
        problem.peers["tinygemm"] = lambda: torch._weight_int4pack_mm(x, packed, GROUP, scales_and_zeros)
    return problem


def block_scaled(M: int = 4096, N: int = 4096, K: int = 4096, Groups: int = 32, NB: int = 32) -> Problem:
    x, w = randn(M, K, dtype=FP8), randn(N, K, dtype=FP8)
    x_scale, w_scale = torch.rand(M, Groups) + 0.5, torch.rand(NB, Groups) + 0.5
    by_column = x_scale.T.contiguous().T

    def reference() -> dict[str, Tensor]:
        scaled_w = w.double() * w_scale.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
        return {"out": (x.double() * x_scale.repeat_interleave(GROUP, 1)) @ scaled_w.T}

    return Problem(
        2 * M * N * K,
        {"block_scaled": {"x": x, "w": w, "x_scale": x_scale, "w_scale": w_scale, "out": output(M, N)}},
        reference,
        {"cublas": lambda: torch._scaled_mm(x, w.T, by_column, w_scale.T, out_dtype=bfloat16)},
    )


def int8_gemm(M: int = 4096, N: int = 4096, K: int = 4096) -> Problem:
    x, w, x_scale, w_scale = random_int8(M, K), random_int8(N, K), torch.rand(M) + 0.5, torch.rand(N) + 0.5
    x8, w8 = x.float().to(FP8), w.float().to(FP8)
    return Problem(
        2 * M * N * K,
        {"int8_gemm": {"x": x, "w": w, "x_scale": x_scale, "w_scale": w_scale, "out": output(M, N)}},
        lambda: {"out": x.double() @ w.double().T * x_scale[:, None] * w_scale},
        # PyTorch has no scaled product of integers. Hopper multiplies fp8 at the same rate.
        stand_ins={
            "cublas_unscaled": lambda: torch._int_mm(x, w.T),
            "fp8_scaled": lambda: torch._scaled_mm(x8, w8.T, x_scale[:, None], w_scale[None], out_dtype=bfloat16),
        },
    )


def fp8_weights(M: int = 2048, N: int = 8192, K: int = 4096, Groups: int = 32) -> Problem:
    x, w, scale = randn(M, K), randn(N, K, dtype=FP8), randn(N, Groups)
    wide = w.bfloat16() * scale.repeat_interleave(GROUP, 1)
    return Problem(
        2 * M * N * K,
        {"fp8_weights": {"x": x, "w": w, "scale": scale, "out": output(M, N)}},
        lambda: {"out": x.double() @ (w.double() * scale.repeat_interleave(GROUP, 1)).T},
        {"cublas_bf16": lambda: x @ wide.T},
    )


def experts(name: str, E: int = 64, N: int = 2048, K: int = 2048, Tokens: int = 32768) -> Problem:
    """Each row of the source is eight of the tokens, and some experts are four times as busy as others."""
    choices, expert = 8, torch.multinomial(torch.rand(E) + 0.3, Tokens, True)
    offsets = functional.pad(torch.bincount(expert, minlength=E).cumsum(0), (1, 0)).int()
    source, order, gates = randn(Tokens // choices, K), torch.randperm(Tokens), torch.rand(Tokens)
    rows, w, ends = (order // choices).int(), randn(E, N, K), offsets[1:].clone()
    x = source[rows]

    def products() -> Tensor:
        parts = x.split(offsets.diff().tolist())
        return torch.cat([part.double() @ own.double().T for part, own in zip(parts, w, strict=True)])

    def grouped() -> Tensor:
        return torch._grouped_mm(x if name == "experts" else source.index_select(0, rows), w.mT, ends)

    arguments: Arguments = {"x": x} if name == "experts" else {"x": source, "rows": rows}
    arguments |= {"w": w, "offsets": offsets, "out": output(Tokens, N)}
    problem = Problem(2 * Tokens * N * K, {name: arguments}, lambda: {"out": products()}, {"grouped_mm": grouped})
    if name == "scattered_experts":
        # The peer is given each row's tokens, so that it can gather their results in place of scattering them.
        tokens = order.argsort().view(-1, choices)
        weights, out = gates[tokens].bfloat16(), output(len(source), N, dtype=float32)
        arguments |= {"gates": gates, "out": out}
        problem.zeroed = out
        problem.reference = lambda: {"out": (products() * gates[:, None])[tokens].sum(1)}
        combine = partial(functional.embedding_bag, tokens, mode="sum", per_sample_weights=weights)
        problem.peers = {"grouped_mm": lambda: combine(grouped())}
        problem.compiled_peers = compiled(lambda: (grouped()[tokens] * weights[..., None]).sum(1))
    return problem


def attention_backward(B: int = 64, M: int = 4096, N: int = 4096, D: int = 128) -> Problem:
    q, k, v, dout, scale = randn(B, M, D), randn(B, N, D), randn(B, N, D), randn(B, M, D), D**-0.5
    lse, mean = output(B, M, dtype=float32), output(B, M, dtype=float32)
    for head in range(B):
        scores = q[head].double() @ k[head].double().T * scale
        lse[head] = scores.logsumexp(-1)
        mean[head] = (scores.softmax(-1) @ v[head].double() * dout[head]).sum(-1)

    def reference() -> dict[str, Tensor]:
        own_q, own_k, own_v = own = [first_and_last(x).double().requires_grad_() for x in (q, k, v)]
        out = (own_q @ own_k.mT * scale).softmax(-1) @ own_v
        return dict(zip(["dq", "dk", "dv"], torch.autograd.grad(out, own, first_and_last(dout).double()), strict=True))

    def backward(backend: SDPBackend) -> Callable[[], Tensor]:
        """The first call also runs the forward pass. The tensors keep their shape, so that no copy is timed."""
        leaves = [x[None].detach().requires_grad_() for x in (q, k, v)]
        outs: list[Tensor] = []

        def launch() -> Tensor:
            if not outs:
                with sdpa_kernel(backend):
                    outs.append(functional.scaled_dot_product_attention(*leaves))
            return torch.autograd.grad(outs, leaves, [dout[None]], retain_graph=True)[0][0]

        return launch

    inputs: Arguments = {"q": q, "k": k, "v": v, "dout": dout, "lse": lse, "mean": mean, "scale": scale}
    kernels = {
        "backward_keys": inputs | {"dk": output(B, N, D), "dv": output(B, N, D)},
        "backward_queries": inputs | {"dq": output(B, M, D)},
    }
    peers = {who: backward(backend) for who, backend in BACKENDS.items()}
    return Problem(10 * B * M * N * D, kernels, reference, peers, sample=first_and_last)


def latent_decode(B: int = 64, H: int = 128, N: int = 4096, D: int = 512, DV: int = 512, Rope: int = 64) -> Problem:
    q, cache, scale = randn(B, H, D + Rope), randn(B, N, D + Rope), (D + Rope) ** -0.5
    arguments: Arguments = {"q": q[..., :D], "q_rope": q[..., D:], "cache": cache[..., :D], "k_rope": cache[..., D:]}

    def plain(q: Tensor, cache: Tensor) -> Tensor:
        return (q @ cache.mT * scale).softmax(-1) @ cache[..., :DV]

    return Problem(
        2 * B * H * N * (D + Rope + DV),
        {"latent_decode": arguments | {"scale": scale, "out": output(B, H, DV)}},
        lambda: {"out": plain(*doubles(q, cache))},
        {"unfused": partial(plain, q, cache)},
        compiled(plain, q, cache),
    )


def sigmoid_attention(B: int = 64, M: int = 4096, N: int = 4096, D: int = 128, DV: int = 128) -> Problem:
    q, k, v, scale, shift = randn(B, M, D), randn(B, N, D), randn(B, N, DV), D**-0.5, math.log(N)

    def reference() -> dict[str, Tensor]:
        own_q, own_k, own_v = (first_and_last(x).double() for x in (q, k, v))
        return {"out": (own_q @ own_k.mT * scale - shift).sigmoid().tril() @ own_v}

    return Problem(
        B * M * N * (D + DV),
        {"sigmoid_attention": {"q": q, "k": k, "v": v, "scale": scale, "shift": shift, "out": output(B, M, DV)}},
        reference,
        stand_ins={"cudnn_softmax": partial(sdpa, BACKENDS["cudnn"], q, k, v, causal=True)},
        sample=first_and_last,
    )


def linear_attention(name: str, B: int = 128, M: int = 4096, D: int = 128, DV: int = 128) -> Problem:
    q, k, v, out = randn(B, M, D, scale=0.3), randn(B, M, D, scale=0.3), randn(B, M, DV, scale=0.3), output(B, M, DV)
    arguments: Arguments = {"q": q, "k": k, "v": v, "out": out}
    rate = torch.zeros(B)
    if name == "decayed_attention":
        rate = arguments["rate"] = torch.logspace(-1.5, -3.5, B)

    def reference() -> dict[str, Tensor]:
        own_q, own_k, own_v, own_rate = (first_and_last(x).double() for x in (q, k, v, rate))
        distance = (torch.arange(M)[:, None] - torch.arange(M)).abs()
        return {"out": (own_q @ own_k.mT * (-own_rate[:, None, None] * distance).exp()).tril() @ own_v}

    moved = sum(x.nbytes for x in (q, k, v, out))
    copy = {"copy": copy_of(moved)}
    return Problem(moved, {name: arguments}, reference, stand_ins=copy, sample=first_and_last, unit="TB/s")


def _convolve(image: Tensor, filters: Tensor, stride: int, padding: tuple[int, int]) -> Tensor:
    """All three have their channels last."""
    result = functional.conv2d(image.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2), None, stride, padding)
    return result.permute(0, 2, 3, 1)


def _convolve_exactly(image: Tensor, filters: Tensor, stride: int, padding: tuple[int, int]) -> Tensor:
    """The same for the first and last image, without cuDNN, which would time its float64 kernels first."""
    padded = functional.pad(first_and_last(image).double(), (0, 0, padding[1], padding[1], padding[0], padding[0]))
    patches = padded.unfold(1, filters.shape[1], stride).unfold(2, filters.shape[2], stride)
    return torch.einsum("bhwcij,fijc->bhwf", patches, filters.double())


def convolution(B: int = 32, H: int = 56, W: int = 56, C: int = 256, F: int = 256, **others: int) -> Problem:
    image, filters = randn(B, H, W, C), randn(F, others.get("KH", 3), others.get("KW", 3), C)
    out = output(B, others.get("OH", H), others.get("OW", W), F)
    return Problem(
        2 * out.numel() * filters[0].numel(),
        {"convolution": {"image": image, "filters": filters, "out": out}},
        lambda: {"out": _convolve_exactly(image, filters, 1, (1, 1))},
        {"cudnn": partial(_convolve, image, filters, 1, (1, 1))},
        sample=first_and_last,
    )


def strided_conv1d(B: int = 16, W: int = 3000, OW: int = 1500, C: int = 1280, F: int = 1280, KW: int = 3) -> Problem:
    signal, filters = randn(B, W, C), randn(F, KW, C)
    as_images = (signal.view(B, 1, W, C), filters.view(F, 1, KW, C), 2, (0, 1))
    return Problem(
        2 * B * OW * F * KW * C,
        {"strided_conv1d": {"signal": signal, "filters": filters, "out": output(B, OW, F)}},
        lambda: {"out": _convolve_exactly(*as_images)[:, 0]},
        {"cudnn": lambda: _convolve(*as_images)[:, 0]},
        sample=first_and_last,
    )


def cross_entropy(R: int = 4096, C: int = 151936) -> Problem:
    logits, labels = randn(R, C), torch.randint(C, (R,))
    loss = partial(functional.cross_entropy, reduction="none")
    return Problem(
        logits.nbytes,
        {"cross_entropy": {"logits": logits, "labels": labels.int(), "loss": output(R, dtype=float32)}},
        lambda: {"loss": loss(logits.double(), labels)},
        {"torch": partial(loss, logits, labels)},
        compiled(lambda logits, labels: loss(logits.float(), labels), logits, labels),
        unit="TB/s",
    )


def quantise(R: int = 16384, C: int = 8192) -> Problem:
    x, out = randn(R, C), output(R, C, dtype=FP8)

    def plain(x: Tensor) -> dict[str, Tensor]:
        step = x.abs().amax(-1) / 448
        return {"out": x / step[:, None], "scale": step}

    return Problem(
        x.nbytes + out.nbytes,
        {"quantise": {"x": x, "out": out, "scale": output(R, dtype=float32)}},
        lambda: plain(x.double()),
        compiled_peers=compiled(lambda x: plain(x.float())["out"].to(FP8), x),
        stand_ins={"copy": copy_of(x.nbytes + out.nbytes)},
        unit="TB/s",
    )


def _of_one_input(name: str, x: Tensor, out: Tensor, plain: Callable[[Tensor, torch.dtype], Tensor]) -> Problem:
    return Problem(
        x.nbytes + out.nbytes,
        {name: {"x": x, "out": out}},
        lambda: {"out": plain(x, torch.float64)},
        {"torch": partial(plain, x, out.dtype)},
        compiled(lambda x: plain(x, out.dtype), x),
        unit="TB/s",
    )


def column_sums(R: int = 16384, C: int = 8192) -> Problem:
    return _of_one_input("column_sums", randn(R, C), output(C, dtype=float32), lambda x, to: x.sum(0, dtype=to))


def total(R: int = 16384, C: int = 8192) -> Problem:
    problem = _of_one_input("total", randn(R, C), output(dtype=float32), lambda x, to: x.sum(dtype=to))
    # The one result may by chance be far smaller than its partial sums.
    return replace(problem, rounding=torch.float16)


def transpose(R: int = 16384, C: int = 8192) -> Problem:
    return _of_one_input("transpose", randn(R, C), output(C, R), lambda x, to: x.to(to).T.contiguous())


def running_sum(R: int = 256, C: int = 131072) -> Problem:
    x = randn(R, C, dtype=float32)
    return _of_one_input("running_sum", x, torch.empty_like(x), lambda x, to: x.cumsum(-1, dtype=to))


def rms_norm_backward(R: int = 16384, C: int = 4096) -> Problem:
    x, weight, dy, dx = randn(R, C), randn(C), randn(R, C), output(R, C)

    def plain(x: Tensor, weight: Tensor, dy: Tensor) -> dict[str, Tensor]:
        scale = (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        normed, pulled = x * scale, dy * weight
        dx = (pulled - normed * (pulled * normed).mean(-1, keepdim=True)) * scale
        return {"dx": dx, "dweight": (dy * normed).sum(0)}

    return Problem(
        3 * x.nbytes,
        {"rms_norm_backward": {"x": x, "weight": weight, "dy": dy, "dx": dx, "dweight": output(C, dtype=float32)}},
        lambda: plain(*doubles(x, weight, dy)),
        stand_ins={"copy": copy_of(3 * x.nbytes)},
        unit="TB/s",
    )


Maker = Callable[..., Problem]

# The cases that the geometric mean covers.
PRODUCTS: dict[str, Maker] = {
    "bias_gelu": bias_gelu,
    "gated_mlp": gated_mlp,
    "normed_linear": normed_linear,
    "tf32_gemm": tf32_gemm,
    "weight_gradient": weight_gradient,
    "lora_linear": lora_linear,
    "linear_logsumexp": linear_logsumexp,
    "two_layer_mlp": two_layer_mlp,
    "int8_weights": partial(int8_weights, "int8_weights", M=16, N=14336),
    "int8_weights_large": partial(int8_weights, "int8_weights_large", M=4096, N=4096),
    "block_scaled": block_scaled,
    "int8_gemm": int8_gemm,
    "fp8_weights": fp8_weights,
    "experts": partial(experts, "experts"),
    "gathered_experts": partial(experts, "gathered_experts"),
    "scattered_experts": partial(experts, "scattered_experts"),
    "attention_backward": attention_backward,
    "latent_decode": latent_decode,
    "sigmoid_attention": sigmoid_attention,
    "linear_attention": partial(linear_attention, "linear_attention"),
    "decayed_attention": partial(linear_attention, "decayed_attention"),
    "convolution": convolution,
    "strided_conv1d": strided_conv1d,
}
OTHERS: dict[str, Maker] = {
    "int4_weights": int4_weights,
    "cross_entropy": cross_entropy,
    "quantise": quantise,
    "column_sums": column_sums,
    "total": total,
    "transpose": transpose,
    "running_sum": running_sum,
    "rms_norm_backward": rms_norm_backward,
}
# The kernels that are only a part of a case.
CASE_OF = {"backward_keys": "attention_backward", "backward_queries": "attention_backward"}
