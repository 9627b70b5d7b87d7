"""`Steps` on torch tensors, on any device and with gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from coverset.core.steps import Steps, centre
from coverset.models.devices import to_device


class Preprocessing(Steps):
    def resize(self, images: torch.Tensor) -> torch.Tensor:
        """Images (n, bands, h, w), as uint8 or float32, at the network's size and with nodata filled in."""
        if images.is_floating_point() and images.sum().isnan():
            # Filling after the noise keeps the network a fixed function of the noisy image.
            fill = images.nanmean(dim=(2, 3), keepdim=True)
            fill = torch.where(fill.isnan(), self._per_band(self.mean or (0,), images), fill)
            images = torch.where(images.isnan(), fill, images)
        if self.size is None:
            return images
        (height, width), (images, target) = self.size, self.plan(images)
        if target != list(images.shape[2:]):
            if images.shape[1] != 3 or images.device.type != "cpu":  # 8 bits are only quick for photos
                images = as_float(images)
            images = functional.interpolate(images, target, mode=self.interpolation, antialias=True)
        if self.fit == "border":
            rows, columns = max(0, height - target[0]), max(0, width - target[1])
            mean = self._per_band(self.mean or (0,), images)
            sides = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
            images = functional.pad(as_float(images) - mean, sides) + mean
        return centre(images, height, width)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        result = float_copy(images)
        if self.mean is not None:
            result -= self._row(self.mean, result)
        if self.std is not None:
            result /= self._row(self.std, result)
        return result

    def _row(self, values: Sequence[float], like: torch.Tensor) -> torch.Tensor:
        """A whole row, laid out as the images are. With bands last, three values would not fill a vector."""
        return torch.empty_like(like[:1, :, :1]).copy_(self._per_band(values, like))

    @staticmethod
    def _per_band(values: Sequence[float], like: torch.Tensor) -> torch.Tensor:
        return to_device(torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1), like.device)


def as_float(images: torch.Tensor) -> torch.Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images


def float_copy(images: torch.Tensor) -> torch.Tensor:
    """As `as_float`, but never the images themselves, so that it can be changed in place."""
    return as_float(images) if images.dtype == torch.uint8 else images.clone()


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
