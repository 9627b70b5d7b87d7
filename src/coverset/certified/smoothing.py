"""Scores of noisy copies of images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from coverset.certified.faults import Fault, own_bands
from coverset.certified.rules import Draw
from coverset.certified.threat import Noise
from coverset.core.errors import CoversetError
from coverset.core.inputs import to_numpy
from coverset.core.rows import Rows
from coverset.execution.engines import Chunk, Engine
from coverset.execution.inference import band_statistics, chunk_size, stacks_of
from coverset.execution.loop import chunked, distribute
from coverset.execution.reading import Loaded, Reader
from coverset.execution.seeds import Seeds
from coverset.models.devices import to_device
from coverset.models.model import Model
from coverset.models.preprocessing import as_float
from coverset.models.runner import logits_of

# A chunk's images wait at their own size until their votes are in.
_HELD_VALUES = 1 << 26
# Late rounds of a vote hold few images, so a chunk of several batches keeps those rounds worth a pass.
_BATCHES_A_CHUNK = 4


class Draws(NamedTuple):
    """Noisy copies of some labelled images, and what those images are like.

    Attributes:
        of_label: (n, copies), the true class's score.
        of_all: (n, kept copies, classes), every class's score on the last few copies.
        band_statistics, sizes: of the clean images, at their own size.
    """

    of_label: np.ndarray
    of_all: np.ndarray
    band_statistics: np.ndarray
    sizes: np.ndarray


class Smoother:
    """Runs `model` on noisy copies of the images of `reader`. `kind` is what the model outputs."""

    def __init__(
        self, model: Model, reader: Reader, noise: Noise, band_count: int, kind: str, seeds: Seeds
    ) -> None:
        self.model = model
        self.reader = reader
        self.kind = kind
        self.fault = Fault(noise, model.bands, band_count)
        self._levels = noise.levels(len(self.fault.bands))
        self._band_count = band_count
        self._seeds = seeds

    def chunk_size(self, copies: int) -> int:
        """Images in a chunk, if each gets this many copies at once."""
        first = self.reader.first
        held = _HELD_VALUES // (first.values.size if first else 1)
        return max(1, min(held, _BATCHES_A_CHUNK * chunk_size(self.model, self.reader) // copies))

    def read(self, chunk: Chunk) -> list[Loaded]:
        images = list(self.reader.read(chunk))
        for image in images:
            if len(image.values) != self._band_count:
                raise CoversetError(
                    f"Image {self.reader.source.ids[image.index]} has {len(image.values)} bands, but the "
                    f"calibration images have {self._band_count}."
                )
        return images

    def generator(self, purpose: str, images: list[Loaded]) -> torch.Generator:
        """The source of these images' noise."""
        pixels = (image.values for image in images)
        return self._seeds.generator(purpose, images[0].index, self.model.device, pixels)

    def noisy(self, stack: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """What the model gets of a stack of images with their `own_bands`."""
        return self.fault.for_model(self.fault.add_noise(stack, self._levels, generator))

    def drawer(self, images: list[Loaded], generator: torch.Generator) -> Draw:
        """Noise is drawn, and scores stay, on the model's device."""
        pixels = [own_bands(image) for image in images]
        if self.model.on_gpu:
            pixels = _on_device(pixels, self.model.device)

        def draw(chosen: np.ndarray, copies: int) -> Any:
            logits = self.model.run_changed(
                [pixels[place] for place in chosen.tolist() for _ in range(copies)],
                lambda stack, _: self.noisy(stack, generator),
            )
            rows = Rows(logits if self.model.device.type == "cuda" else logits.cpu().numpy(), self.kind)
            return rows.neg_log_prob(rows.values).reshape(len(chosen), copies, -1)

        return draw

    def draws(
        self,
        indices: np.ndarray,
        labels: np.ndarray,
        copies: int,
        kept_copies: int,
        purpose: str,
        engine: Engine | None = None,
    ) -> Draws:
        """Draw `copies` of the images at `indices`. Every class's score is kept for `kept_copies` of them."""

        def work(places: Chunk) -> Draws:
            images = self.read(indices[list(places)].tolist())
            if len(images) < len(places):
                raise CoversetError(
                    f"An image changed while it was in use: {self.reader.skipped}. Run again."
                )
            everyone = np.arange(len(images))
            scores = self.drawer(images, self.generator(purpose, images))(everyone, copies)
            return Draws(
                to_numpy(scores[everyone, :, labels[list(places)]], "scores"),
                to_numpy(scores[:, copies - kept_copies :], "scores").copy(),
                own_statistics(images),
                np.array([image.size for image in images]),
            )

        chunks = chunked(len(indices), self.chunk_size(copies))
        parts = dict(distribute(work, chunks, purpose, engine))
        return Draws(*map(np.concatenate, zip(*(parts[number] for number in sorted(parts)), strict=True)))


def own_statistics(images: list[Loaded]) -> np.ndarray:
    """The band statistics (n, bands, 3) of images at their own size."""
    return np.concatenate([band_statistics(stack) for stack in stacks_of([image.values for image in images])])


def _on_device(images: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """Images that are alike travel in one copy."""
    alike = len({(image.shape, image.dtype) for image in images}) == 1
    stacks = [torch.stack(list(images))] if alike else [image[None] for image in images]
    return [image for stack in stacks for image in to_device(stack, device)]


def check_certifiable(model: Model, image: torch.Tensor) -> None:
    """Refuse a model that is not one fixed function of each image."""
    if model.was_training:
        raise CoversetError(
            "The module is in training mode, where dropout and batch norm make an image's output vary. "
            "Call module.eval() before cs.Model(module)."
        )
    first = model.preprocessing.normalise(model.preprocessing.resize(as_float(image[None].clone())))
    spread = first.std().nan_to_num() + first.abs().mean() + 1e-3
    others = first + spread * torch.randn(2, *first.shape[1:], generator=torch.Generator().manual_seed(0))

    def output_between(neighbours: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return logits_of(model.module(torch.cat([neighbours[:1], first, neighbours[1:]])))[1]

    beside_itself = output_between(first.expand_as(others))
    tolerance = 1e-4 * float(beside_itself.nan_to_num(neginf=0).abs().max())
    if not torch.allclose(beside_itself, output_between(others), atol=tolerance):
        raise CoversetError(
            "The model's output for an image depends on the rest of its batch, or on chance, so it cannot be "
            "certified. Look for batch norm without running statistics, or dropout that is always on."
        )
