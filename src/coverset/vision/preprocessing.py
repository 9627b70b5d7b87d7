"""From an image in its own units to a network's input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, check_choice, check_count, check_positive


@dataclass(frozen=True)
class Preprocessing:
    """Select `bands`, divide by `scale`, resize and crop to `size`, subtract `mean`, divide by `std`.

    Noise goes in before the resizing, since a radius is measured on the image's own pixels.
    """

    bands: Any = None
    scale: float = 1.0
    size: Any = None
    crop: float = 1.0
    fit: str = "center"
    interpolation: str = "bilinear"
    mean: Any = None
    std: Any = None
    value_range: Any = None

    def __post_init__(self) -> None:
        check_positive("scale", self.scale)
        check_choice("fit", self.fit, ("center", "squash", "border"))
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        if not 0 < self.crop <= 1:
            raise CoversetError(f"crop is the share of each side that is kept, up to 1, not {self.crop}.")
        plain: dict[str, Any] = {"bands": band_names(self.bands), "scale": float(self.scale)}
        if self.size is not None:
            sides = np.broadcast_to(self.size, 2).tolist()
            for side in sides:
                check_count("size", side, most=16_384)
            plain["size"] = tuple(sides)
        for name in ("mean", "std", "value_range"):
            if (values := getattr(self, name)) is not None:
                plain[name] = tuple(np.asarray(values, dtype=np.float64).ravel().tolist())
        self.__dict__.update(plain)
        if min(self.std or [1]) <= 0:
            raise CoversetError(f"std must be above 0 in every band, not {self.std}.")
        if len(self._counts) > 1:
            raise CoversetError(
                f"bands, mean and std disagree on the number of bands: {sorted(self._counts)}."
            )

    @property
    def _counts(self) -> set[int]:
        counts = {len(each) for each in (self.mean, self.std) if each and len(each) > 1}
        return counts | {len(self.bands)} if self.bands else counts

    @property
    def band_count(self) -> int | None:
        return min(self._counts, default=None)

    def resize(self, images: torch.Tensor) -> torch.Tensor:
        """Images (n, bands, h, w), as uint8 or float32, at the network's size and with nodata filled in."""
        if images.is_floating_point() and images.sum().isnan():
            # Filling after the noise keeps the network a fixed function of the noisy image.
            fill = images.nanmean(dim=(2, 3), keepdim=True)
            fill = torch.where(fill.isnan(), self._per_band(self.mean or (0,), images), fill)
            images = torch.where(images.isnan(), fill, images)
        if self.size is None:
            return images
        (height, width), (h, w) = self.size, images.shape[2:]
        target = [math.floor(side / self.crop) for side in self.size]
        if self.fit == "center":
            ratio = max(target[0] / h, target[1] / w)
            if max(h, w) > 16 * min(h, w):  # a thin strip would be enlarged, only to be cropped away
                images = _centre(images, min(h, 16 * w), min(w, 16 * h))
                h, w = images.shape[2:]
            target = [max(target[0], int(h * ratio)), max(target[1], int(w * ratio))]
        elif self.fit == "border":
            ratio = min(target[0] / h, target[1] / w)
            target = [max(1, round(h * ratio)), max(1, round(w * ratio))]
        if target != [h, w]:
            if images.shape[1] != 3 or images.device.type != "cpu":  # 8 bits are only quick for photos
                images = as_float(images)
            images = functional.interpolate(images, target, mode=self.interpolation, antialias=True)
        if self.fit == "border":
            rows, columns = max(0, height - target[0]), max(0, width - target[1])
            mean = self._per_band(self.mean or (0,), images)
            sides = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
            images = functional.pad(as_float(images) - mean, sides) + mean
        return _centre(images, height, width)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        images = as_float(images)
        if self.mean is not None:
            images = images - self._per_band(self.mean, images)
        return images if self.std is None else images / self._per_band(self.std, images)

    @staticmethod
    def _per_band(values: Sequence[float], like: torch.Tensor) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=like.device).view(1, -1, 1, 1)


def _centre(images: torch.Tensor, height: int, width: int) -> torch.Tensor:
    top, left = round((images.shape[2] - height) / 2), round((images.shape[3] - width) / 2)
    return images[:, :, top : top + height, left : left + width]


def as_float(images: torch.Tensor) -> torch.Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images


def by_shape(
    images: Sequence[torch.Tensor],
    work: Callable[[torch.Tensor, list[int]], tuple[torch.Tensor, ...]],
    budget: int,
) -> tuple[torch.Tensor, ...]:
    """Stack images (bands, h, w) that are alike, call `work(stack, their positions)`, and restore the order.

    A stack holds at most `budget` pixels, or one image.
    """
    alike: dict[Any, list[int]] = {}
    for place, image in enumerate(images):
        alike.setdefault((image.shape, image.dtype), []).append(place)
    results, order = [], []
    for (shape, _), places in alike.items():
        step = max(1, budget // (shape[1] * shape[2]))
        for start in range(0, len(places), step):
            part = places[start : start + step]
            results.append(work(torch.stack([images[place] for place in part]), part))
            order += part
    if len(results) == 1:
        return results[0]
    back = torch.tensor(order).argsort()
    return tuple(torch.cat(column)[back] for column in zip(*results, strict=True))
