"""Torch modules that return a map of outputs for an image."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from coverset.core.errors import CoversetError
from coverset.models.model import Model
from coverset.models.runner import Runner
from coverset.models.settings import first_line


def _map_of(result: Any) -> Any:
    """torchvision calls it "out", and transformers "logits"."""
    if isinstance(result, Mapping):
        result = result.get("out", result.get("logits"))
    return result[0] if isinstance(result, tuple | list) else result


def segments(model: Model, shape: tuple[int, ...]) -> bool:
    try:
        with torch.no_grad():
            result = _map_of(model.module(torch.zeros(1, *shape)))
    except Exception:  # the module is the user's code. As a classifier it may get images of another size.
        return False
    return isinstance(result, torch.Tensor) and result.ndim == 4 and result.shape[2:].numel() > 1


class _InRows(nn.Module):
    """`module` with an image's map as one row, pixel by pixel, since that is what a `Runner` takes."""

    def __init__(self, module: nn.Module, reach: int) -> None:
        super().__init__()
        self.module = module
        self.reach = reach

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        result = _map_of(self.module(images))
        size = tuple(side - 2 * self.reach for side in images.shape[2:])
        if result.shape[2:] != size:  # a transformer's map is coarser than its image
            _check_coarser(result.shape[2:], size)
            result = functional.interpolate(result, size, mode="bilinear")
        return result.permute(0, 2, 3, 1).flatten(1)


def _check_coarser(found: tuple[int, ...], size: tuple[int, ...]) -> None:
    if any(2 * own > whole + 1 for own, whole in zip(found, size, strict=True)):
        raise CoversetError(
            f"The model returns {found[0]} x {found[1]} pixels for a window of {size[0]} x {size[1]}, so they cannot "
            "be placed. Pad its convolutions, or give a `window=` that it keeps."
        )


class TorchPixels:
    """A `PixelFunction`. The module's map is smaller than its image by `reach` on each side."""

    def __init__(self, model: Model, reach: int) -> None:
        if model.precision not in ("float32", "bfloat16"):
            raise CoversetError(f"A pixel model cannot run in {model.precision}. Leave `precision=` out.")
        self._model = model
        self._reach = reach
        self._runner: Runner | None = None
        self._lock = threading.Lock()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        batch = torch.from_numpy(images if min(images.strides) >= 0 else images.copy()).to(self._model.device)
        try:
            with torch.no_grad():
                runner = self._prepared(batch)
                with self._lock if self._model.on_gpu else nullcontext():
                    rows, _ = runner(batch)
        except (RuntimeError, ValueError) as error:
            raise CoversetError(
                f"The model failed on windows of shape {images.shape[1:]}: {first_line(error)}. Check its number "
                "of bands, and give `window=` if it needs one size."
            ) from error
        height, width = (side - 2 * self._reach for side in images.shape[2:])
        return rows.cpu().numpy().reshape(len(images), height, width, -1)

    def _prepared(self, batch: torch.Tensor) -> Runner:
        with self._lock:
            if self._runner is None:
                module = _InRows(self._model.module, self._reach)
                self._runner = Runner(module, batch[:2], self._model.precision == "bfloat16")
            return self._runner

    def __reduce__(self) -> tuple[type, tuple[Model, int]]:
        return TorchPixels, (self._model, self._reach)
