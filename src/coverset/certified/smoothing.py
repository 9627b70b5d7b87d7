"""Scores of noisy copies of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from coverset.certified.faults import Fault, Seeds
from coverset.certified.threat import Noise
from coverset.certified.votes import Draw
from coverset.core.errors import CoversetError
from coverset.core.inputs import to_numpy
from coverset.core.rows import Rows
from coverset.execution.inference import chunk_size
from coverset.execution.loop import chunked, distribute, map_chunks
from coverset.execution.reading import Loaded, Reader
from coverset.models.devices import to_device
from coverset.models.model import Model
from coverset.models.preprocessing import as_float
from coverset.models.runner import logits_of

# A chunk's images wait at their own size until their votes are in.
_HELD_VALUES = 1 << 26
# Late rounds of a vote hold few images, so a chunk of several batches keeps those rounds worth a pass.
_BATCHES_A_CHUNK = 4


class Smoother:
    """Runs `model` on noisy copies of the images of `reader`. `kind` is what the model outputs."""

    def __init__(
        self, model: Model, reader: Reader, noise: Noise, band_count: int, kind: str, seeds: Seeds
    ) -> None:
        self.model, self.reader, self.kind, self._seeds = model, reader, kind, seeds
        self.fault = Fault(noise, model.bands, band_count)
        self.levels = noise.levels(len(self.fault.bands))
        self._band_count = band_count

    def chunk_size(self, copies: int) -> int:
        """Images in a chunk, if each gets this many copies at once."""
        first = self.reader.first
        held = _HELD_VALUES // (first.pixels.numel() if first else 1)
        return max(1, min(held, _BATCHES_A_CHUNK * chunk_size(self.model, self.reader) // copies))

    def read(self, chunk: Sequence[int]) -> list[Loaded]:
        images = list(self.reader.read(chunk))
        for image in images:
            if len(image.pixels) != self._band_count:
                raise CoversetError(
                    f"Image {self.reader.source.ids[image.index]} has {len(image.pixels)} bands, but the "
                    f"calibration images have {self._band_count}."
                )
        return images

    def generator(self, purpose: str, part: int) -> torch.Generator:
        return self._seeds.generator(purpose, part, self.model.device)

    def drawer(self, pixels: Sequence[torch.Tensor], generator: torch.Generator) -> Draw:
        """Noise is drawn, and scores stay, on the model's device."""
        alike = len({(image.shape, image.dtype) for image in pixels}) == 1
        stacks = [torch.stack(list(pixels))] if alike and self.model.on_gpu else [x[None] for x in pixels]
        on_device = [image for stack in stacks for image in to_device(stack, self.model.device)]

        def draw(images: np.ndarray, copies: int) -> Any:
            logits = self.model.run_changed(
                [on_device[place] for place in images.tolist() for _ in range(copies)],
                lambda stack, _: self.fault.add_noise(stack, self.levels, generator),
            )
            rows = Rows(logits if self.model.device.type == "cuda" else logits.cpu().numpy(), self.kind)
            return rows.surprise(rows.values).reshape(len(images), copies, -1)

        return draw

    def scores(
        self, indices: np.ndarray, copies: int, purpose: str, labels: np.ndarray | None = None
    ) -> np.ndarray:
        """Scores (n, copies, classes) of the images at `indices`, or (n, copies) of their `labels`."""

        def work(places: Sequence[int]) -> np.ndarray:
            images = self.read(indices[list(places)].tolist())
            if len(images) < len(places):
                raise CoversetError(
                    f"An image changed while it was in use: {self.reader.skipped}. Run again."
                )
            draw = self.drawer([image.pixels for image in images], self.generator(purpose, places[0]))
            scores = draw(np.arange(len(images)), copies)
            if labels is not None:
                scores = scores[np.arange(len(images)), :, labels[list(places)]]
            return to_numpy(scores, "scores")

        chunks = chunked(len(indices), self.chunk_size(copies))
        # Trials on a few images, which keep every class's score, are not worth starting workers for.
        results = (
            enumerate(map_chunks(work, chunks, purpose))
            if labels is None
            else distribute(work, chunks, purpose)
        )
        return np.concatenate([scores for _, scores in sorted(dict(results).items())])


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
    with torch.no_grad():
        beside_itself, beside_others = (
            logits_of(model.module(torch.cat([rest[:1], first, rest[1:]])))[1]
            for rest in (first.expand_as(others), others)
        )
    tolerance = 1e-4 * float(beside_itself.nan_to_num(neginf=0).abs().max())
    if not torch.allclose(beside_itself, beside_others, atol=tolerance):
        raise CoversetError(
            "The model's output for an image depends on the rest of its batch, or on chance, so it cannot be "
            "certified. Look for batch norm without running statistics, or dropout that is always on."
        )
