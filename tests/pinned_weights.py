"""Weights files of released formats. The header and the tensors' shapes are pinned, and a seed gives the numbers."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

FORMATS = Path(__file__).parent / "storage/formats"


def read_pinned(name):
    return json.loads((FORMATS / f"{name}.json").read_text())


def write_pinned(pinned, path):
    rng = np.random.RandomState(0)  # its stream is frozen, unlike a Generator's
    tensors = {}
    for name, (dtype, shape) in pinned["tensors"].items():
        if len(shape) > 1:
            values = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        elif name.endswith(("weight", "running_var")):
            values = rng.uniform(0.5, 1.5, shape)
        else:
            values = rng.normal(0, 0.1, shape)
        tensors[name] = np.array(values, dtype=dtype)
    tensors["coverset.trained_on"] = np.array(pinned["trained_on"], dtype=np.int64)
    safetensors.numpy.save_file(tensors, path, {"coverset": pinned["header"]})
    return path
