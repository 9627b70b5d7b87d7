"""Training images: their normalisation, their record, and batches of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from coverset.core.errors import CoversetError
from coverset.data.sources import Source
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.reading import Loaded, Reader
from coverset.models.devices import to_device
from coverset.models.preprocessing import Preprocessing, as_float, by_shape

AUGMENTATIONS = ("flip", "overhead", "none")
_LARGEST_DEFAULT_SIZE = 224
_CACHE_BYTES = 2 << 30
_STACK_PIXELS = 1 << 23
_CHUNK_IMAGES = 16


class _Measured(NamedTuple):
    """An image, and each band's mean and mean square (2, bands) at the network's size."""

    image: Loaded
    moments: torch.Tensor


class TrainingSet:
    """Images that are read once for their statistics, and are kept in memory as far as they fit.

    Attributes:
        steps: the given `steps`, with the bands, size and normalisation that the images call for.
        rows: the positions in the source of the images that can be used.
        digests: what tells those images from others.
        skipped: the other images, each with the reason.
    """

    def __init__(self, source: Source, steps: Preprocessing, device: torch.device) -> None:
        self.device = device
        self.steps = _fitted_to_first_image(source, steps)
        self._reader = Reader(source, self.steps, len(self.steps.mean))
        self._cache: dict[int, torch.Tensor] = {}

    def survey(self) -> None:
        """Read every image, for the normalisation and the record of what was trained on."""
        rows = []
        digests = []
        nodata = []
        total = torch.zeros(())
        room = _CACHE_BYTES
        chunks = chunked(len(self._reader.source), _CHUNK_IMAGES)
        for part in map_chunks(self._measure, chunks, "Reading"):
            for image, moments in part:
                rows.append(image.index)
                digests.append(image.digest)
                nodata.append(image.nodata)
                total = total + moments
                room -= image.pixels.nbytes
                if room >= 0:
                    self._cache[image.index] = image.pixels
        self._reader.finish(np.array(nodata))
        if len(rows) < 2:
            raise CoversetError("Training needs at least two images.")
        self.rows = np.array(rows)
        self.digests = np.unique(digests)
        self.skipped = self._reader.skipped
        mean, mean_square = total / len(rows)
        std = (mean_square - mean.square()).clamp(min=0).sqrt()
        std[std <= 1e-6 * mean.abs()] = 1  # a constant band
        self.steps = replace(self.steps, mean=mean, std=std, value_range=self._reader.value_range)

    def _measure(self, chunk: Sequence[int]) -> list[_Measured]:
        found = []
        for image in self._reader.read(chunk):
            values = as_float(self.steps.resize(image.pixels[None]))[0].flatten(1).double()
            found.append(_Measured(image, torch.stack([values.mean(1), values.square().mean(1)])))
        return found

    def batch(self, rows: np.ndarray, change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """The network's input for these images, each changed at its own size first, on the device."""
        uncached = [row for row in rows if row not in self._cache]
        fresh = {image.index: image.pixels for image in self._reader.read(uncached)}
        if len(fresh) < len(uncached):
            raise CoversetError(f"An image changed while it was in use: {self._reader.skipped}. Run again.")
        images = [self._cache[row] if row in self._cache else fresh[row] for row in rows]

        def prepare(stack: torch.Tensor, _: list[int]) -> tuple[torch.Tensor]:
            changed = change(to_device(stack, self.device))
            return (as_float(self.steps.resize(changed)),)

        (resized,) = by_shape(images, prepare, _STACK_PIXELS)
        return self.steps.normalise(resized)


def _fitted_to_first_image(source: Source, steps: Preprocessing) -> Preprocessing:
    reader = Reader(source, steps, steps.band_count)
    if reader.first is None:
        raise CoversetError("There is no image to train on that can be read.")
    band_count, *sides = reader.first.pixels.shape
    shrink = min(1.0, _LARGEST_DEFAULT_SIZE / max(sides))
    return replace(
        steps,
        bands=steps.bands or reader.found_bands,
        size=steps.size or [max(1, round(side * shrink)) for side in sides],
        mean=[0] * band_count,
    )


def augmented(stack: torch.Tensor, augment: str, generator: torch.Generator) -> torch.Tensor:
    """`stack`, with a random half of its images mirrored in each way that `augment` allows."""
    mirrors: list[Callable[[torch.Tensor], torch.Tensor]] = []
    if augment != "none":
        mirrors.append(lambda images: images.flip(3))
    if augment == "overhead":
        mirrors.append(lambda images: images.flip(2))
        if stack.shape[2] == stack.shape[3]:
            mirrors.append(lambda images: images.mT)
    for mirror in mirrors:
        chosen = torch.rand(len(stack), generator=generator, device=stack.device) < 0.5
        stack[chosen] = mirror(stack[chosen])
    return stack
