"""Apply a fault, or noise of its shape, to images in their own units."""

from collections.abc import Sequence

import numpy as np
import torch

from coverset.certified.threat import FaultShape, Noise
from coverset.core.errors import CoversetError
from coverset.data.sources import Source
from coverset.execution.inference import Change
from coverset.execution.reading import Loaded
from coverset.execution.seeds import Seeds
from coverset.models.devices import to_device
from coverset.models.network import Network
from coverset.models.preprocessing import float_copy


class Fault:
    """A threat's or a noise's shape, for a model of `count` bands with these `names`.

    Images are (n, bands, h, w). A grey photo comes with its one band, which stands for all of the model's.
    So it has one set of parameters, whichever bands were chosen, and gets the largest of their amounts.
    """

    def __init__(self, shape: FaultShape, names: Sequence[str] | None, count: int) -> None:
        self.bands = shape.indices(names, count)
        self._shape = shape
        self._formula = shape.formula
        self._count = count

    def _is_grey(self, images: torch.Tensor) -> bool:
        return images.shape[1] < self._count

    def amounts_for(self, images: torch.Tensor, amounts: np.ndarray) -> torch.Tensor:
        """Radii or levels (n or 1, chosen bands), as a factor on these images' parameters."""
        own = amounts.max(axis=1, keepdims=True) if self._is_grey(images) else amounts
        return to_device(torch.tensor(own, dtype=torch.float32), images.device)[:, :, None, None]

    def parameter_shape(self, images: torch.Tensor) -> tuple[int, ...]:
        rows, columns = self._shape.window(*images.shape[2:])
        sides = self._formula.parameter_sides(rows.stop - rows.start, columns.stop - columns.start)
        return len(images), 1 if self._is_grey(images) else len(self.bands), *sides

    def apply(self, images: torch.Tensor, parameters: torch.Tensor) -> torch.Tensor:
        """A faulty float32 copy of `images`. Values are not clipped."""
        result = float_copy(images)
        every_band = self._is_grey(images) or self.bands == list(range(self._count))
        place = (
            slice(None),
            slice(None) if every_band else self.bands,
            *self._shape.window(*images.shape[2:]),
        )
        # A gradient needs the clean values, which the assignment would overwrite.
        clean = result[place].clone() if parameters.requires_grad else result[place]
        result[place] = self._formula.apply(clean, parameters)
        return result

    def add_noise(self, images: torch.Tensor, levels: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        """A noisy copy of `images`. `levels` is sigma, as (n or 1, chosen bands)."""
        noise = torch.randn(self.parameter_shape(images), generator=generator, device=images.device)
        noise *= self.amounts_for(images, levels)
        return self.apply(images, noise)

    def for_model(self, images: torch.Tensor) -> torch.Tensor:
        """The images with all of the model's bands."""
        return images.repeat(1, self._count, 1, 1) if self._is_grey(images) else images


def own_bands(image: Loaded) -> torch.Tensor:
    """The image (bands, h, w) with the bands that its file has, on which a radius is measured."""
    return image.pixels[:1] if image.grey else image.pixels


def as_stored(image: Loaded, changed: np.ndarray) -> np.ndarray:
    """Float values of `own_bands`, as they would be read back from a file like the image's."""
    stored = np.broadcast_to(image.encoding.as_stored(changed), image.values.shape)
    return np.rint(255 * stored).astype(np.uint8) if image.values.dtype == np.uint8 else stored.copy()


def matched_noise(noise: Noise, model: Network, source: Source, seed: int | None) -> Change:
    """A function that adds `noise` to an image of `source`, at its class's level, as its file would hold it."""
    by_class = isinstance(noise.sigma, dict)
    if by_class and not model.classes:
        raise CoversetError("Noise by class needs the model's class names. Give the model its classes.")
    rows = source.labels(model.classes) if by_class else np.zeros(len(source), dtype=np.int64)
    seeds = Seeds(seed)

    def change(image: Loaded) -> np.ndarray:
        fault = Fault(noise, model.bands, len(image.values))
        levels = noise.levels(len(fault.bands), model.classes if by_class else None)[rows[[image.index]]]
        generator = seeds.generator("matched", image.index, torch.device("cpu"), [image.values])
        return as_stored(image, fault.add_noise(own_bands(image)[None], levels, generator)[0].numpy())

    return change
