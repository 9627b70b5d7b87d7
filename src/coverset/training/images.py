"""Training images: their normalisation, their record, and batches of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from coverset.core.errors import CoversetError
from coverset.data.sources import open_source
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.reading import Reader
from coverset.models.devices import to_device
from coverset.models.preprocessing import Preprocessing, as_float, by_shape

_LARGEST_DEFAULT_SIZE = 224
_CACHE_BYTES = 2 << 30
_STACK_PIXELS = 1 << 23


class TrainingSet:
    """Images that were read once for their statistics, and are kept in memory as far as they fit."""

    def __init__(
        self,
        images: Any,
        labels: Any,
        bands: Any,
        image_bands: Any,
        scale: float,
        size: Any,
        device: torch.device,
    ) -> None:
        self.source, self.device = open_source(images, labels, image_bands=image_bands), device
        steps = Preprocessing(bands=bands, scale=scale, fit="squash")
        probe = Reader(self.source, steps, steps.band_count)
        if (first := probe.first) is None:
            raise CoversetError("There is no image to train on that can be read.")
        count, *sides = first.pixels.shape
        shrink = min(1.0, _LARGEST_DEFAULT_SIZE / max(sides))
        self.steps = replace(
            steps,
            bands=steps.bands or probe.found_bands,
            size=[max(1, round(side * shrink)) for side in sides] if size is None else size,
            mean=[0] * count,
        )
        self._reader = Reader(self.source, self.steps, count, digests=True)
        self._cache: dict[int, torch.Tensor] = {}

    def survey(self) -> None:
        """Read every image, for the normalisation and the record of what was trained on."""

        def work(chunk: Sequence[int]) -> list[Any]:
            found = []
            for image in self._reader.read(chunk):
                values = as_float(self.steps.resize(image.pixels[None]))[0].flatten(1).double()
                found.append((image, torch.stack([values.mean(1), values.square().mean(1)])))
            return found

        room, facts, moments = _CACHE_BYTES, [], torch.zeros(())
        for part in map_chunks(work, chunked(len(self.source), 16), "Reading"):
            for image, own in part:
                facts.append((image.index, image.digest, image.nodata))
                moments = moments + own
                if (room := room - image.pixels.nbytes) >= 0:
                    self._cache[image.index] = image.pixels
        self.rows, self.digests, nodata = map(np.array, zip(*facts, strict=True))
        self._reader.finish(nodata)
        self.skipped = self._reader.skipped
        mean, square = moments / len(facts)
        std = (square - mean.square()).clamp(min=0).sqrt()
        std[std <= 1e-6 * mean.abs()] = 1  # a constant band
        self.steps = replace(self.steps, mean=mean, std=std, value_range=self._reader.value_range)

    def batch(self, rows: np.ndarray, change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """The network's input for these images, each changed at its own size first, on the device."""
        fresh = {
            image.index: image.pixels
            for image in self._reader.read([r for r in rows if r not in self._cache])
        }
        images = [self._cache[row] if row in self._cache else fresh[row] for row in rows]
        (resized,) = by_shape(
            images,
            lambda stack, _: (as_float(self.steps.resize(change(to_device(stack, self.device)))),),
            _STACK_PIXELS,
        )
        return self.steps.normalise(resized)
