"""Compares the logits of the example `generate` with Transformers', on a tiny model of each family with random weights.

Both run in float32. A quantised model is packed here from its format's definition, and Transformers gets the weights
that the packed ones stand for.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

LIMIT = 1e-4
GROUP = 32
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 101}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
SCALING = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# Each model's family, its own settings, and how it is quantised.
MODELS: list[tuple[str, dict[str, Any], str | None]] = [
    ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **SCALING}}, None),
    ("mistral", {"sliding_window": 9}, None),
    ("qwen2", {"tie_word_embeddings": True}, None),
    ("qwen3", {}, None),
    ("qwen3_moe", EXPERTS, None),
    ("llama", {}, "gptq"),
    ("qwen2", {}, "awq"),
    ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, "gptq"),
]
PROMPTS = [" ".join(str(token * 7 % 101) for token in range(61)), "3 1 4"]
# It uses what the templates of these families use.
TEMPLATE = """{% if messages[0].role != 'user' %}{{ raise_exception('a user speaks first') }}{% endif %}
{{ strftime_now('%Y') | length }} {% for word in messages[0].content.strip().split(' ') %}
{% if word.startswith('10') %}{% continue %}{% endif %}{{ word | int | tojson }} {% endfor %}"""


def words(codes: Tensor, order: list[int]) -> Tensor:
    """Eight codes along the last axis in each word, of which the lowest bits hold the first in `order`."""
    eights = codes.unflatten(-1, (-1, 8))[..., order]
    return (eights << 4 * torch.arange(8)).sum(-1).int()


def quantise(saved: dict[str, Tensor], method: str) -> dict[str, Tensor]:
    """Gives a checkpoint with random codes in place of the projections, and leaves what they stand for in `saved`."""
    packed = {}
    for name, weight in saved.items():
        if not name.endswith("_proj.weight"):
            packed[name] = weight
            continue
        rows, depth = weight.shape
        codes, zeros = torch.randint(16, [depth, rows]), torch.randint(6, 11, [depth // GROUP, rows])
        scales = ((torch.rand(depth // GROUP, rows) + 0.5) / 5 / depth**0.5).half()
        weight.copy_(((codes - zeros.repeat_interleave(GROUP, 0)) * scales.float().repeat_interleave(GROUP, 0)).T)
        if method == "gptq":
            parts = words(codes.T, [*range(8)]).T, words(zeros - 1, [*range(8)])
        else:
            parts = words(codes, [0, 2, 4, 6, 1, 3, 5, 7]), words(zeros, [0, 2, 4, 6, 1, 3, 5, 7])
        for kind, part in zip(["qweight", "qzeros", "scales"], [*parts, scales], strict=True):
            packed[name.removesuffix("weight") + kind] = part.contiguous()
    return packed


def save_model(folder: Path, family: str, settings: dict[str, Any], method: str | None) -> Any:
    """Gives the same model in Transformers."""
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, eos_token_id=None, **SIZES, **HEADS, **settings)
    )
    for weight in model.parameters():
        weight.normal_(*((1, 0.25) if weight.dim() == 1 else (0, weight.shape[-1] ** -0.5)))
    model.save_pretrained(folder)
    if method:
        file, config = folder / "model.safetensors", folder / "config.json"
        saved = {name: weight.clone() for name, weight in load_file(file).items()}
        packed = quantise(saved, method)
        save_file(saved, file)
        model = AutoModelForCausalLM.from_pretrained(folder)
        file.unlink()
        save_file(packed, file)
        quantisation = {"quant_method": method, "bits": 4, "group_size": GROUP}
        config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": quantisation}))
    return model


def save_tokenizer(folder: Path) -> Any:
    """Its words are the tokens' numbers."""
    plain = Tokenizer(models.WordLevel({str(token): token for token in range(SIZES["vocab_size"])}, "0"))
    plain.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=plain, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    return tokenizer


def worst_error(program: str, folder: Path, model: Any) -> float:
    tokenizer, record, errors = save_tokenizer(folder), folder / "record", []
    command = [program, "--folder", str(folder), "--dtype", "f32", "--tokens", "6", "--record", str(record), *PROMPTS]
    if (ran := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        sys.exit(ran.stderr)
    ours = load_file(record)
    for i, text in enumerate(PROMPTS):
        prompt = tokenizer.apply_chat_template([{"role": "user", "content": text}])["input_ids"]
        theirs = model(torch.tensor([prompt + ours[f"tokens.{i}"].tolist()[:-1]])).logits[0, len(prompt) - 1 :]
        errors.append((ours[f"logits.{i}"] - theirs).norm(dim=1) / theirs.norm(dim=1))
    return float(torch.cat(errors).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built `generate`")
    program, verdicts = parser.parse_args().program, []
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    for family, settings, method in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            error = worst_error(program, Path(folder), save_model(Path(folder), family, settings, method))
        verdicts.append(error < LIMIT)
        print(f"{'ok  ' if verdicts[-1] else 'FAIL'} {family}, {method or 'plain'}: the logits are off by {error:.1e}")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
