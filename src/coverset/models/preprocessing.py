"""`Steps` on torch tensors, on any device and with gradients."""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from coverset.core.steps import Steps
from coverset.models.devices import to_device

_LANCZOS_LOBES = 3


class Preprocessing(Steps):
    def resize(self, images: torch.Tensor) -> torch.Tensor:
        """Images (n, bands, h, w), as uint8 or float32, at the network's size and with nodata filled in."""
        if images.is_floating_point() and images.sum().isnan():
            # Filling after the noise keeps the network a fixed function of the noisy image.
            fill = images.nanmean(dim=(2, 3), keepdim=True)
            fill = torch.where(fill.isnan(), _per_band(self.mean or (0,), images), fill)
            images = torch.where(images.isnan(), fill, images)
        if self.size is None:
            return images
        images, target = self.plan(images)
        if target != list(images.shape[2:]):
            images = _interpolate(images, target, self.interpolation)
        padding = self.padding(images)
        if self.fit == "border":
            mean = _per_band(self.mean or (0,), images)
            images = functional.pad(as_float(images) - mean, padding) + mean
        elif any(padding):
            images = functional.pad(images, padding)
        return self.centre(images, *self.size)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        """The network's input for resized images."""
        result = float_copy(images)
        if self.mean is not None:
            result -= _row(self.mean, result)
        if self.std is not None:
            result /= _row(self.std, result)
        return result.flip(1) if self.reverse_bands else result


def _interpolate(images: torch.Tensor, size: list[int], interpolation: str) -> torch.Tensor:
    if interpolation == "nearest":
        return functional.interpolate(images, size, mode="nearest-exact")
    if interpolation == "lanczos":
        return _lanczos_rows(_lanczos_rows(images, size[1]).mT, size[0]).mT
    if images.shape[1] != 3 or images.device.type != "cpu":  # 8 bits are only quick for photos
        images = as_float(images)
    return functional.interpolate(images, size, mode=interpolation, antialias=True)


def _lanczos_rows(images: torch.Tensor, width: int) -> torch.Tensor:
    """Resample each row as Pillow does. torch has this filter only in new versions, and on a CPU."""
    step = images.shape[-1] / width
    old = torch.arange(images.shape[-1], device=images.device) + 0.5
    new = (torch.arange(width, device=images.device) + 0.5) * step
    distance = (old[:, None] - new) / max(step, 1)
    weights = distance.sinc() * (distance / _LANCZOS_LOBES).sinc() * (distance.abs() < _LANCZOS_LOBES)
    resampled = images.float() @ (weights / weights.sum(dim=0))
    return resampled.round().clamp(0, 255).byte() if images.dtype == torch.uint8 else resampled


def _row(values: Sequence[float], like: torch.Tensor) -> torch.Tensor:
    """A whole row, laid out as the images are. With bands last, three values would not fill a vector."""
    return torch.empty_like(like[:1, :, :1]).copy_(_per_band(values, like))


def _per_band(values: Sequence[float], like: torch.Tensor) -> torch.Tensor:
    return to_device(torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1), like.device)


def as_float(images: torch.Tensor) -> torch.Tensor:
    """Images as float32, with 8-bit values as 0..1."""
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
    alike: dict[tuple[torch.Size, torch.dtype], list[int]] = {}
    for place, image in enumerate(images):
        alike.setdefault((image.shape, image.dtype), []).append(place)
    results = []
    order = []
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
