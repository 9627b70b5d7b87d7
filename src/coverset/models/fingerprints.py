"""The hash by which a calibration knows a torch module again."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from coverset.core.inputs import to_numpy

# The unsaved tensors of these libraries' layers follow from the architecture, and change with the version.
_LIBRARIES = ("torch", "torchvision", "timm", "transformers")

type Named = tuple[str, torch.Tensor | np.ndarray]


def fingerprint_of(module: nn.Module) -> str:
    """A hash of the state dict, and after a "+" one of any weights that the state dict leaves out."""
    state = module.state_dict()
    saved = [(name, value) for name, value in state.items() if isinstance(value, torch.Tensor)]
    # Quantised layers save their weights in tuples.
    others = [
        named for name, value in state.items() if isinstance(value, tuple) for named in _tensors(name, value)
    ]
    others += [named for named in _unsaved_tensors(module) if named[0] not in state]
    return f"{_digest(saved)}+{_digest(others)}" if others else _digest(saved)


def _unsaved_tensors(module: nn.Module) -> Iterator[Named]:
    """The buffers and plain tensors of the user's own layers."""
    for path, layer in module.named_modules():
        if type(layer).__module__.partition(".")[0] not in _LIBRARIES:
            for name, value in (*layer.named_buffers(recurse=False), *vars(layer).items()):
                yield from _tensors(f"{path}.{name}".lstrip("."), value)


def _tensors(name: str, value: object) -> Iterator[Named]:
    if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiub"):
        yield name, value
    elif isinstance(value, tuple | list):
        for place, item in enumerate(value):
            yield from _tensors(f"{name}.{place}", item)


def _digest(tensors: Sequence[Named]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors, key=lambda named: named[0]):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(_values(tensor).tobytes())
    return digest.hexdigest()


def _values(tensor: torch.Tensor | np.ndarray) -> np.ndarray:
    if isinstance(tensor, np.ndarray):
        return tensor
    return to_numpy(tensor.dequantize() if tensor.is_quantized else tensor.to_dense(), "weights")
