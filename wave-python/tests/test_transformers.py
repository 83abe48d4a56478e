"""Models with random weights give the logits with our attention that they give with PyTorch's."""

import copy
import itertools
import math
from typing import Any

import pytest

pytest.importorskip("transformers")

import torch
import torch.nn.functional as F
import wave_rs
from small_inputs import inputs_for
from small_models import small_model
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    masking_utils,
)
from wave_rs.transformers import ATTENTION

SIZES = {"vocab_size": 101, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "pad_token_id": 0}
GROUPED = {"num_key_value_heads": 2, "head_dim": 32, "intermediate_size": 96}
MODELS: dict[str, dict[str, Any]] = {
    "llama": GROUPED,
    "gpt2": {"bos_token_id": 1, "eos_token_id": 2},
    "gemma2": GROUPED | {"sliding_window": 9, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 32},
    "gpt_oss": GROUPED | {"sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 2},
    "bert": {"intermediate_size": 96},
}


def make(kind: str, device: str, dtype: torch.dtype) -> Any:
    """The weights are large enough that each query prefers some keys."""
    config = AutoConfig.for_model(kind, initializer_range=0.15, **SIZES, **MODELS[kind])
    family = AutoModelForMaskedLM if kind == "bert" else AutoModelForCausalLM
    model = family.from_config(config, attn_implementation=ATTENTION, experts_implementation="eager")
    return model.to(device, dtype).eval().requires_grad_(False)


def with_attention(model: Any, name: str) -> Any:
    other = copy.deepcopy(model)
    other.set_attn_implementation(name)
    assert other.config._attn_implementation == name and model.config._attn_implementation == ATTENTION
    return other


@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize(
    ("kind", "dtype"), [("llama", "bfloat16"), ("llama", "float32"), *((kind, "float16") for kind in MODELS)]
)
def test_the_logits_are_as_precise_as_pytorchs(device: str, kind: str, dtype: str, padding: int) -> None:
    model, tokens = make(kind, device, getattr(torch, dtype)), torch.randint(3, 101, (2, 37), device=device)
    mask = torch.ones_like(tokens)
    mask[0, :padding] = 0
    # PyTorch's fused attention has no soft cap and no sinks.
    peer = with_attention(model, "eager" if kind in ("gemma2", "gpt_oss") else "sdpa")
    exact = copy.deepcopy(peer).to(torch.float64 if dtype == "float32" else torch.float32)

    def logits(model: Any) -> torch.Tensor:
        return model(tokens, attention_mask=mask).logits[mask.bool()].double()

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        ours = logits(model)
    assert any(event.name == "wave_rs::attention" for event in profile.events())
    truth = logits(exact)
    assert (ours - truth).norm() <= 2 * (logits(peer) - truth).norm()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(("kind", "padding"), [("llama", 0), ("llama", 4), ("gpt_oss", 4)])
def test_decoding_gives_eagers_logits(device: str, cache: str, kind: str, padding: int) -> None:
    model, prompt = make(kind, device, torch.float32), torch.randint(3, 101, (2, 14), device=device)
    mask = torch.ones_like(prompt)
    mask[0, :padding] = 0
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "cache_implementation": cache, "disable_compile": True}
    options |= {"attention_mask": mask, "output_logits": True, "return_dict_in_generate": True}
    ours, eager = (it.generate(prompt, **options) for it in (model, with_attention(model, "eager")))
    assert torch.equal(ours.sequences, eager.sequences)
    torch.testing.assert_close(ours.logits, eager.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("local_size", [None, 5, 40])
@pytest.mark.parametrize("is_causal", [True, False])
def test_a_mask_has_eagers_values_and_attends_as_they_do(device: str, is_causal: bool, local_size: int | None) -> None:
    function = masking_utils.causal_mask_function if is_causal else masking_utils.bidirectional_mask_function
    if local_size:
        function = masking_utils.and_masks(function, masking_utils.sliding_window_bidirectional_overlay(local_size - 1))
    options = {"mask_function": function, "local_size": local_size, "device": device}
    options |= {"allow_is_causal_skip": is_causal, "allow_is_bidirectional_skip": not is_causal}
    # A prompt, a later part of one, one step, the same three in a static cache, and a cache that slides.
    places = [(9, 9, 0, 0), (4, 9, 5, 0), (1, 9, 8, 0), (4, 9, 0, 0), (4, 9, 2, 0), (1, 9, 3, 0), (4, 9, 7, 2)]
    for (queries, keys, first_query, first_key), padded in itertools.product(places, [False, True]):
        is_token = torch.ones(2, first_query + queries, dtype=torch.bool, device=device)
        is_token[0, 2] = False
        sizes, options["attention_mask"] = (2, queries, keys, first_query, first_key), is_token if padded else None
        expected = masking_utils.eager_mask(*sizes, **options | {"allow_is_bidirectional_skip": False})
        mask = AttentionMaskInterface()[ATTENTION](*sizes, **options)
        q, k, v = (torch.randn(2, 2, length, 16, device=device) for length in (queries, keys, keys))
        for is_changed in [False, True]:
            if is_changed:
                mask[..., -1] = expected[..., -1] = 0
            out, _ = AttentionInterface()[ATTENTION](torch.nn.Identity(), q, k, v, mask)
            exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), expected.double())
            torch.testing.assert_close(out.double(), exact.transpose(1, 2), atol=1e-5, rtol=0)
        assert torch.equal(mask, expected)


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_a_padded_causal_batch_skips_the_tiles_above_the_diagonal(device: str, kind: str) -> None:
    """A tile that is computed spreads the last token's NaN to its queries, even with a weight of zero."""
    model, embeddings = make(kind, device, torch.float32), torch.randn(2, 600, 64, device=device)
    mask = torch.ones(2, 600, dtype=torch.long, device=device)
    mask[0, :11] = 0
    expected = with_attention(model, "eager")(inputs_embeds=embeddings, attention_mask=mask).logits
    embeddings[:, -1] = math.nan
    actual = model(inputs_embeds=embeddings, attention_mask=mask).logits
    torch.testing.assert_close(actual[:, 11:256], expected[:, 11:256], atol=1e-4, rtol=0)


def test_the_mask_of_a_long_padded_prompt_is_never_written_out(device: str) -> None:
    """It would take 32 TiB."""
    tokens = 1 << 21
    is_token = (torch.arange(tokens, device=device) >= 3).expand(2, -1)
    mask = AttentionMaskInterface()[ATTENTION](2, tokens, tokens, attention_mask=is_token, device=device)
    assert mask.shape == (2, 1, tokens, tokens)


@pytest.mark.parametrize("kind", ["bloom", "mpnet", "gptj"])
def test_a_model_with_its_own_attention_says_that_it_runs_eager(device: str, kind: str) -> None:
    eager = small_model(kind, "eager", device)
    with pytest.warns(match=f"`{type(eager).__name__}` has its own attention code"):
        model = small_model(kind, ATTENTION, device)
    inputs = inputs_for(model, padded=True)
    assert torch.equal(model(**inputs).last_hidden_state, eager(**inputs).last_hidden_state)


@pytest.mark.parametrize("name", ["head_weights", "output_attentions"])
def test_an_argument_that_is_not_implemented_is_refused(device: str, name: str) -> None:
    model, tokens = make("llama", device, torch.float32), torch.ones(1, 3, dtype=torch.long, device=device)
    with pytest.raises(wave_rs.Error, match=f"`LlamaAttention` .* `{name}`"):
        model(tokens, **{name: True})
    assert torch.equal(model(tokens, **{name: None}).logits, model(tokens).logits)


def test_an_argument_for_another_part_of_the_model_is_let_by(device: str) -> None:
    pictures = {"pixel_values": torch.randn(2, 3, 32, 32, device=device), "image_sizes": torch.full((2, 2), 32)}
    ours, eager = (small_model("llava", it, device).vision_tower(**pictures) for it in (ATTENTION, "eager"))
    torch.testing.assert_close(ours.last_hidden_state, eager.last_hidden_state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("part", ["layers", "forward"])
def test_compiled_code_takes_a_mask_that_was_made_outside_it(device: str, part: str) -> None:
    model, prompt = make("llama", device, torch.float32), torch.randint(3, 101, (2, 14), device=device)
    mask = torch.ones_like(prompt)
    mask[0, :4] = 0
    options = {"attention_mask": mask, "max_new_tokens": 2, "cache_implementation": "static", "disable_compile": True}
    expected = with_attention(model, "eager").generate(prompt, **options)
    for module in model.model.layers if part == "layers" else [model]:
        module.forward = torch.compile(module.forward, fullgraph=True, backend="aot_eager")
    assert torch.equal(model.generate(prompt, **options), expected)


def test_a_model_compiles_as_one_graph(device: str) -> None:
    model, tokens = make("llama", device, torch.float16), torch.randint(3, 101, (2, 37), device=device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(tokens, use_cache=False).logits, model(tokens).logits, atol=2e-2, rtol=0)


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_has_the_gradients_of_its_eager_attention(device: str, kind: str) -> None:
    model, tokens = make(kind, device, torch.float32).requires_grad_(), torch.randint(3, 101, (2, 23), device=device)
    is_token = torch.arange(23, device=device) < torch.tensor([[23], [15]], device=device)
    found = []
    for attention in (ATTENTION, "eager"):
        model.set_attn_implementation(attention)
        loss = model(tokens, attention_mask=is_token, labels=tokens.masked_fill(~is_token, -100)).loss
        found.append(torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.parameters()))]))
    assert (found[0] - found[1]).norm() < 1e-4 * found[1].norm()


def test_a_model_in_training_drops_weights(device: str) -> None:
    model, tokens = make("llama", device, torch.float16), torch.randint(3, 101, (1, 9), device=device)
    for layer in model.model.layers:
        layer.self_attn.attention_dropout = 0.5
    assert not torch.equal(model(tokens).logits, model.train()(tokens).logits)
