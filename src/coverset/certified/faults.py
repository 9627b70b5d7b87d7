"""Apply a fault, or noise of its shape, to images in their own units."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from coverset.certified.threat import Noise, Threat
from coverset.core.errors import CoversetError, check_count
from coverset.data.sources import Source
from coverset.execution.reading import Loaded
from coverset.models.devices import to_device
from coverset.models.network import Network
from coverset.models.preprocessing import float_copy


class Fault:
    """The shape of a threat or of noise, for a model's bands."""

    def __init__(self, shape: Threat | Noise, names: Sequence[str] | None, count: int) -> None:
        self.kind, self.region = shape.kind, shape.region
        self.bands = shape.indices(names, count)

    def _window(self, images: torch.Tensor) -> tuple[slice, slice]:
        if self.region is None:
            return slice(None), slice(None)
        top, left, height, width = self.region
        if top + height > images.shape[2] or left + width > images.shape[3]:
            raise CoversetError(
                f"The region {tuple(self.region)} (top, left, height, width) does not fit in an image of "
                f"{images.shape[2]} x {images.shape[3]} pixels."
            )
        return slice(top, top + height), slice(left, left + width)

    def parameter_shape(self, images: torch.Tensor) -> tuple[int, ...]:
        rows, columns = self._window(images)
        height, width = images[:, :, rows, columns].shape[2:]
        sides = {"offset": (1, 1), "gain": (1, 1), "stripes": (1, width)}.get(self.kind, (height, width))
        return len(images), len(self.bands), *sides

    def apply(self, images: torch.Tensor, parameters: torch.Tensor) -> torch.Tensor:
        """A faulty float32 copy of `images` (n, bands, h, w). Values are not clipped."""
        result = float_copy(images)
        everywhere = self.bands == list(range(images.shape[1]))
        place = (slice(None), slice(None) if everywhere else self.bands, *self._window(images))
        part = result[place]
        result[place] = part.clone() * parameters.exp() if self.kind == "gain" else part + parameters
        return result

    def add_noise(self, images: torch.Tensor, levels: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        """A noisy copy of `images`. `levels` is sigma, as (n or 1, chosen bands)."""
        noise = torch.randn(self.parameter_shape(images), generator=generator, device=images.device)
        noise *= to_device(torch.tensor(levels, dtype=torch.float32), images.device)[:, :, None, None]
        return self.apply(images, noise)


class Seeds:
    """Independent generators for the parts of a job. Without a seed, nobody can foresee them."""

    def __init__(self, seed: int | None) -> None:
        if seed is not None:
            check_count("seed", seed, least=0)
        self._entropy = np.random.SeedSequence(seed).entropy

    def rng(self, purpose: str, part: int = 0) -> np.random.Generator:
        return np.random.default_rng(
            np.random.SeedSequence(self._entropy, spawn_key=(*purpose.encode(), part))
        )

    def generator(self, purpose: str, part: int, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(int(self.rng(purpose, part).integers(2**63)))


def adding(noise: Noise, model: Network, source: Source, seed: int | None) -> Callable[[Loaded], np.ndarray]:
    """A function that adds `noise` to an image of `source`, at its class's level."""
    by_class, seeds = isinstance(noise.sigma, dict), Seeds(seed)
    if by_class and not model.classes:
        raise CoversetError("Noise by class needs the model's class names. Give cs.Model its classes.")
    rows = source.labels(model.classes) if by_class else np.zeros(len(source), dtype=np.int64)

    def change(image: Loaded) -> np.ndarray:
        fault = Fault(noise, model.bands, len(image.values))
        levels = noise.levels(len(fault.bands), model.classes if by_class else None)[rows[[image.index]]]
        generator = seeds.generator("matched", image.index, torch.device("cpu"))
        return fault.add_noise(image.pixels[None], levels, generator)[0].numpy()

    return change
