"""The safetensors files that `train` and `train_vae` write."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike
from coverset.models import architectures
from coverset.models.model import Model
from coverset.storage.atomic import replacing

VERSION = 1
_TRAINED_ON = "coverset.trained_on"


def load_weights(path: Path, options: dict[str, Any]) -> Model:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get("coverset")
        tensors = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise CoversetError(
            f"{path} is truncated, or is not a safetensors file ({error}). "
            f"For a checkpoint, write timm:ARCHITECTURE@{path}."
        ) from None
    if header is None:
        raise CoversetError(
            f"{path} was not made by coverset train, so its architecture is unknown. "
            f"Name that too, as timm:ARCHITECTURE@{path}."
        )
    try:
        about = json.loads(header)
        if about["version"] > VERSION:
            raise CoversetError(f"{path} was written by a newer coverset. Upgrade coverset.")
        trained_on = tensors.pop(_TRAINED_ON).numpy()
        with torch.device("meta"):  # the file's tensors bound the memory, whatever its header claims
            module = build(about)
        module.load_state_dict(tensors, assign=True)
        if any(buffer.is_meta for buffer in module.buffers()):  # computed at construction, and not saved
            module = build(about)
            module.load_state_dict(tensors)
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise CoversetError(
            f"{path} is damaged ({str(error)[:100]}). Copy it again, or train anew."
        ) from None
    return assemble(module, about, trained_on, options)


def build(about: dict[str, Any], pretrained: bool = False) -> torch.nn.Module:
    """The network that a weights file's header describes."""
    steps = about["preprocessing"]
    if about["role"] == "vae":
        return architectures.BetaVAE(about["architecture"], len(steps["mean"]), about["tile"])
    return architectures.classifier(
        about["architecture"], len(steps["mean"]), len(about["classes"]), steps["size"], pretrained
    )


def assemble(
    module: torch.nn.Module, about: dict[str, Any], trained_on: Any, options: dict[str, Any]
) -> Model:
    classes = Classes(about["classes"], numbered=about["numbered"]) if "classes" in about else None
    model = Model(module.eval(), **{"classes": classes} | about["preprocessing"] | options)
    model.role, model.trained_on = about["role"], trained_on
    model.trained_noise = about.get("noise")
    return model


def save_weights(model: Model, about: dict[str, Any], path: PathLike) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in model.module.state_dict().items()}
    tensors[_TRAINED_ON] = torch.from_numpy(model.trained_on)
    header = json.dumps({"version": VERSION, **about})
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {"coverset": header}))
    model.source = str(Path(path).expanduser().resolve())
