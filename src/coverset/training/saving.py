"""Write a trained network. models/weights.py reads it."""

import safetensors.torch
import torch

from coverset.core.paths import PathLike
from coverset.models.model import Model
from coverset.models.weights import HEADER_KEY, TRAINED_ON, Header
from coverset.storage.atomic import replacing
from coverset.storage.destinations import Kind, check_destination


def save_weights(model: Model, header: Header, path: PathLike) -> None:
    """Save `model`, which then names `path` as its source."""
    target = check_destination(path, Kind.VAE if header.role == "vae" else Kind.WEIGHTS)
    # safetensors refuses tensors that share memory, as the layers of a few architectures do.
    tensors = {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for name, tensor in model.module.state_dict().items()
    }
    tensors[TRAINED_ON] = torch.from_numpy(model.trained_on)
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {HEADER_KEY: header.to_json()}))
    model.source = str(target)
