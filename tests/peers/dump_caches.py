"""Saves the keys and values that two small models compute for a text, as bf16, for the benchmark's packed cases.

Usage: python3 dump_caches.py TEXT FOLDER. It needs torch and transformers, and downloads both models.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# Each file's name, its model, and how many tokens make about 3 MB.
MODELS: list[tuple[str, str, int]] = [
    ("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", 128),
    ("gpt2", "openai-community/gpt2", 64),
]


def cache_of(name: str, text: str, tokens: int) -> bytes:
    """Each layer gives its keys and then its values, token by token."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", truncation=True, max_length=tokens).input_ids
    with torch.no_grad():
        layers = model(ids, use_cache=True).past_key_values.layers
    tensors = [tensor[0].transpose(0, 1).flatten() for layer in layers for tensor in (layer.keys, layer.values)]
    return torch.cat(tensors).view(torch.int16).numpy().tobytes()


def main() -> None:
    text, folder = " ".join(Path(sys.argv[1]).read_text(encoding="utf-8").split()), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for file, name, tokens in MODELS:
        (folder / f"{file}.bf16").write_bytes(cache_of(name, text, tokens))


main()
