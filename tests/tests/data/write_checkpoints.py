"""Writes the small checkpoints of the tests and the examples with Python's `safetensors`. Run it in the root."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

TYPES = ["bool", "uint8", "int8", "int16", "uint16", "float16", "bfloat16", "int32", "uint32", "float32", "complex64",
         "float64", "int64", "uint64", "float8_e4m3fn", "float8_e5m2"]

tensors = {name: np.arange(15).reshape(3, 5).astype(name) for name in TYPES}
tensors |= {"scalar": np.array(2.5, "float32"), "empty": np.zeros((4, 0, 2), "float32"), "größe 名": np.ones(1, "uint8")}
save_file(tensors, "tests/tests/data/every_type.safetensors", metadata={"note": 'a "quoted" value'})

folder = Path("cuda-attr/tests/data/model")
shards = {
    "first.safetensors": {"weight": np.arange(8, dtype="float32").reshape(2, 4)},
    "second.safetensors": {"bias": np.array([0.5, -1], ml_dtypes.bfloat16), "steps": np.array(7, "int64")},
}
for name, shard in shards.items():
    save_file(shard, folder / name, metadata={"format": "pt"})
index = {"metadata": {"total_size": 44}, "weight_map": {key: name for name in shards for key in shards[name]}}
(folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
