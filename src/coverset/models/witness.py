"""The witness: a frozen network that embeds images, and was not trained with the classifier."""

from typing import Any

import numpy as np
import torch
from torch import nn

from coverset.core.errors import CoversetError
from coverset.models.model import Model
from coverset.models.timm_models import pretrained_timm, size_option, timm_config

# A quarter of the usual 224 pixels' work, which loses little on the images' classes.
_SIDE = 112


class _Embedder(nn.Module):
    """A transformer's class token beside its mean patch token, or any other network's pooled features."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.backbone.forward_features(images)
        pooled = self.backbone.forward_head(features, pre_logits=True)
        prefix = getattr(self.backbone, "num_prefix_tokens", 0)
        if features.ndim != 3 or not prefix:
            return pooled
        return torch.cat([pooled, features[:, prefix:].mean(dim=1)], dim=1)


def timm_name(name: str) -> str:
    """The name in timm's registry of the witness `timm:NAME`."""
    if not name.startswith("timm:"):
        raise CoversetError(f'The witness must be "timm:NAME" or "none", not {name!r}.')
    timm_config(name.removeprefix("timm:"))
    return name.removeprefix("timm:")


def load_witness(name: str, device: str | None = None) -> Model:
    """A model whose outputs are the embeddings of colour images.

    Raises:
        CoversetError: timm has no such model, or its weights cannot be had.
    """
    architecture = timm_name(name)
    config = timm_config(architecture)
    backbone = pretrained_timm(architecture, num_classes=0, **size_option(architecture, (_SIDE, _SIDE)))
    model = Model(
        _Embedder(backbone).eval(),
        size=_SIDE,
        interpolation="bicubic",
        mean=config.mean,
        std=config.std,
        device=device,
    )
    model.source = name
    return model


def as_photo(pixels: np.ndarray, bands: tuple[int, ...]) -> np.ndarray:
    """Three `bands` of an image (bands, h, w) in 8 bits. Values in other units are stretched by their own range."""
    colours = pixels[list(bands)]
    if colours.dtype == np.uint8:
        return colours
    valid = colours[np.isfinite(colours)]
    if not valid.size:
        return np.zeros(colours.shape, dtype=np.uint8)
    # A few bright pixels, such as a cloud, must not darken the rest.
    low, high = np.quantile(valid, [0.005, 0.995])
    black = min(low, 0)
    stretched = (np.nan_to_num(colours, nan=valid.mean()) - black) / ((high - black) or 1)
    return (255 * stretched.clip(0, 1)).round().astype(np.uint8)
