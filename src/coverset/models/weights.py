"""Read the safetensors files that `train` and `train_vae` write. training/saving.py writes them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import nn

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.steps import Steps
from coverset.data.footprints import TrainedScene
from coverset.models import architectures
from coverset.models.model import Model
from coverset.models.settings import Settings, first_line, overridden
from coverset.models.vae import BetaVAE

VERSION = 2
# The header's key in the file's metadata, and the tensor of the training images' digests.
HEADER_KEY = "coverset"
TRAINED_ON = "coverset.trained_on"


@dataclass(frozen=True, kw_only=True)
class Header:
    """All that is needed to build a trained network again.

    Attributes:
        role: "classifier" or "vae".
        architecture: a timm name, "small", "pixel", or a VAE's encoder.
        classes: a classifier's classes.
        noise: the arguments of the `Noise` that a classifier was trained with.
        tile, beta: the side of a VAE's tiles, and the weight of its KL divergence.
        scene: the scene that a classifier was trained on, and where.
    """

    role: str
    architecture: str
    preprocessing: Steps
    classes: Classes | None = None
    noise: dict[str, Any] | None = None
    tile: int = 0
    beta: float | None = None
    scene: TrainedScene | None = None

    def to_json(self) -> str:
        fields = {
            "version": VERSION,
            "role": self.role,
            "architecture": self.architecture,
            "preprocessing": asdict(self.preprocessing),
            "classes": self.classes
            and {
                "names": list(self.classes),
                "numbered": self.classes.numbered,
                "aliases": self.classes.aliases,
            },
            "noise": self.noise,
            "tile": self.tile,
            "beta": self.beta,
            "scene": self.scene and self.scene.to_fields(),
        }
        return json.dumps(fields)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Header:
        """The header that a file of the present format holds."""
        classes = fields["classes"]
        return cls(
            role=fields["role"],
            architecture=fields["architecture"],
            preprocessing=Steps(**fields["preprocessing"]),
            classes=classes and Classes(classes["names"], classes.get("aliases") or (), classes["numbered"]),
            noise=fields["noise"],
            tile=fields["tile"],
            beta=fields["beta"],
            scene=TrainedScene.from_fields(fields["scene"]) if fields.get("scene") else None,
        )

    def new_module(self, pretrained: bool = False) -> nn.Module:
        """The network, with random weights or with those that timm publishes."""
        steps = self.preprocessing
        bands = len(steps.mean)
        if self.role == "vae":
            return BetaVAE(self.architecture, bands, self.tile)
        class_count = len(self.classes or ())
        size: Any = steps.size or (self.scene and self.scene.record.window)
        return architectures.classifier(self.architecture, bands, class_count, size, pretrained)

    def model_of(self, module: nn.Module, trained_on: np.ndarray, options: Settings) -> Model:
        """The trained `module` as a model, with `options` over the header's settings."""
        own = {"classes": self.classes} | asdict(self.preprocessing)
        model = Model(module.eval(), **overridden(own, options))
        model.role = self.role
        model.trained_on = trained_on
        model.trained_noise = self.noise
        model.trained_scene = self.scene
        return model


def _to_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    # Format 1 was trained without reading scale and offset tags, and keeps those units.
    preprocessing = fields["preprocessing"] | {"use_tags": False}
    classes = {"names": fields["classes"], "numbered": fields["numbered"]} if "classes" in fields else None
    absent = {"noise": None, "tile": 0, "beta": None}
    return absent | fields | {"preprocessing": preprocessing, "classes": classes}


def load_weights(path: Path, options: Settings) -> Model:
    """The model in a file of this or an earlier format.

    Raises:
        CoversetError: the file is damaged, newer, or was not made by `train` or `train_vae`.
    """
    text, tensors = _read(path)
    try:
        fields = json.loads(text)
        version = fields["version"]
        if version <= VERSION:
            header = Header.from_fields(_to_format_2(fields) if version == 1 else fields)
            trained_on = tensors.pop(TRAINED_ON).numpy()
            module = _with_tensors(header, tensors)
    except (KeyError, TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise CoversetError(
            f"{path} is damaged ({first_line(error)}). Copy it again, or train anew."
        ) from None
    if version > VERSION:
        raise CoversetError(f"{path} was written by a newer coverset. Upgrade coverset.")
    return header.model_of(module, trained_on, options)


def _read(path: Path) -> tuple[str, dict[str, torch.Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if HEADER_KEY in metadata:
            return metadata[HEADER_KEY], safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise CoversetError(
            f"{path} is truncated, or is not a safetensors file ({error}). "
            f"For a checkpoint, write timm:ARCHITECTURE@{path}."
        ) from None
    raise CoversetError(
        f"{path} was not made by coverset train, so its architecture is unknown. "
        f"Name that too, as timm:ARCHITECTURE@{path}."
    )


def _with_tensors(header: Header, tensors: dict[str, torch.Tensor]) -> nn.Module:
    module = _without_memory(header)
    if module is not None:
        module.load_state_dict(tensors, assign=True)
    # Some buffers are computed at construction, and not saved.
    if module is None or any(buffer.is_meta for buffer in module.buffers()):
        module = header.new_module()
        module.load_state_dict(tensors)
    return module


def _without_memory(header: Header) -> nn.Module | None:
    """The network's shapes alone, so that the file's tensors bound the memory whatever its header claims."""
    try:
        with torch.device("meta"):
            return header.new_module()
    except RuntimeError:  # some of timm's architectures compute their shapes with tensors
        return None
