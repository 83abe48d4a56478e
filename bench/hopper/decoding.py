"""Times a decoding step of the example `generate`, host included, with random weights in the shape of Llama 3.2 1B.

A step reads each weight once, and its rate is held against that of a copy of as many bytes. Transformers is timed too
if it is installed: compiled, with a static cache, and with a graph for each step.
"""

import argparse
import importlib.util
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from timing import time_in_turn
from user_cases import copy_of

WIDTH, INNER, KEYS, LAYERS, VOCABULARY = 2048, 8192, 512, 16, 128256
CONTEXT, STEPS = 512, 64
SCALING = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
CONFIG = {
    **{"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": VOCABULARY, "tie_word_embeddings": True},
    **{"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **SCALING}, "max_position_embeddings": 131072},
    **{"dtype": "bfloat16", "eos_token_id": None},
}


def save_model(folder: Path) -> int:
    """Gives the bytes of its weights. The tokenizer's words are the tokens' numbers."""
    in_layer = {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH], "mlp.down_proj": [WIDTH, INNER]}
    in_layer |= {f"self_attn.{name}_proj": [KEYS if name in "kv" else WIDTH, WIDTH] for name in "qkvo"}
    in_layer |= {f"mlp.{name}_proj": [INNER, WIDTH] for name in ("gate", "up")}
    shapes = {f"layers.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in in_layer.items()}
    shapes |= {"embed_tokens": [VOCABULARY, WIDTH], "norm": [WIDTH]}
    weights = {f"model.{name}.weight": torch.randn(shape, device="cuda") for name, shape in shapes.items()}
    weights = {name: (x / x.shape[1] ** 0.5 if x.dim() > 1 else 1 + x / 9).bfloat16() for name, x in weights.items()}
    importlib.import_module("safetensors.torch").save_file(weights, folder / "model.safetensors")
    words = {"type": "WordLevel", "vocab": {str(token): token for token in range(VOCABULARY)}, "unk_token": "0"}
    (folder / "tokenizer.json").write_text(json.dumps({"model": words, "pre_tokenizer": {"type": "Whitespace"}}))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return sum(x.nbytes for x in weights.values())


def our_step(program: str, folder: Path, prompts: list[list[int]]) -> float:
    texts = [" ".join(map(str, prompt)) for prompt in prompts]
    command = [program, "--folder", str(folder), "--device", "cuda", "--raw", "--tokens", str(STEPS), *texts]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    if not (found := re.search(r"each later step took ([\d.]+) ms", said)):
        raise RuntimeError(said)
    return float(found[1])


def their_step(model: Any, prompts: list[list[int]]) -> float:
    """The difference between a long run and a short one, with the same cache, leaves out the prompts."""

    def seconds(steps: int) -> float:
        ids, start = torch.tensor(prompts, device="cuda"), time.perf_counter()
        model.generate(ids, max_new_tokens=steps, do_sample=False, cache_implementation="static").cpu()
        return time.perf_counter() - start

    *_, long, short = (min(seconds(steps) for _ in range(3)) for steps in (STEPS, STEPS, 2))
    return 1e3 * (long - short) / (STEPS - 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built `generate`")
    parser.add_argument("--folder", type=Path, help="where to keep the model")
    parser.add_argument("--no-peer", action="store_true", help="leave out Transformers, which takes minutes to compile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        size = save_model(folder)
        with torch.device("cuda"):
            copy = time_in_turn([copy_of(size)], 100)[0] / 1e3
        print(f"{torch.cuda.get_device_name()}: a copy moves the weights' {size / 1e9:.2f} GB in {copy:.3f} ms")
        batches = [torch.randint(VOCABULARY, [count, CONTEXT]).tolist() for count in (1, 16)]
        for prompts in batches:
            step = our_step(arguments.program, folder, prompts)
            print(f"wave, {len(prompts)} sequences: {step:.3f} ms, {copy / step:.0%} of a copy's rate", flush=True)
        if not arguments.no_peer and importlib.util.find_spec("transformers"):
            model = importlib.import_module("transformers").AutoModelForCausalLM.from_pretrained(folder).cuda()
            for prompts in batches:
                print(f"Transformers, {len(prompts)} sequences: {their_step(model, prompts):.3f} ms", flush=True)


if __name__ == "__main__":
    main()
