"""Run a model on spoiled copies of its calibration images, to learn how it fails."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from coverset.core.outputs import Outputs
from coverset.vision.corruptions import FAMILIES, Corruption, corrupt
from coverset.vision.faults import Seeds
from coverset.vision.inference import as_stored
from coverset.vision.loop import map_chunks
from coverset.vision.model import Model
from coverset.vision.preprocessing import as_float, by_shape
from coverset.vision.reading import Reader

MOST_PASSES = 5000
_POOL_IMAGES, _POOL_BYTES = 600, 1 << 29
_FIRST_STRENGTH, _WEAKER, _STRONGER = 0.5, 0.2, 0.9
# If the first strength keeps this share of the accuracy, the second is stronger; otherwise it is weaker.
_MILD = 0.7


def read_pool(model: Model, reader: Reader, indices: Sequence[int]) -> list[torch.Tensor]:
    """The first of these images, resized, as far as they fit in memory."""
    pool, room = [], _POOL_BYTES
    for image in reader.read(indices[:_POOL_IMAGES]):
        pool.append(model.preprocessing.resize(image.pixels[None])[0].clone())
        if (room := room - pool[-1].nbytes) < 0:
            break
    return pool


def run_scenes(
    model: Model,
    pool: list[torch.Tensor],
    labels: np.ndarray,
    accuracy: float,
    passes: int,
    seeds: Seeds,
    model_for: Callable[[list[torch.Tensor]], Model] | None = None,
) -> list[tuple[str, Outputs]]:
    """Outputs on two batches for each corruption, with its family. `model_for` may fit a model to each batch."""
    plan = [(family, how) for family, members in FAMILIES.items() for how in members]
    size = min(len(pool), passes // (2 * len(plan)))
    values = torch.cat([as_float(image.flatten()[::97].clone()) for image in pool[:100]]).numpy()
    span = tuple(np.quantile(values, [0.001, 0.999]).tolist())

    def scene(how: Corruption, strength: float, number: int) -> Outputs:
        rows = seeds.rng("scene", number).permutation(len(pool))[:size]
        generator = seeds.generator("scene", number, torch.device("cpu"))
        spoiled: dict[int, torch.Tensor] = {}

        def spoil(stack: torch.Tensor, places: list[int]) -> tuple[()]:
            spoiled.update(zip(places, corrupt(as_float(stack), how, strength, span, generator), strict=True))
            return ()

        by_shape([pool[row] for row in rows], spoil, model.batch_pixels)
        images = [spoiled[place] for place in range(size)]
        logits, embedding = (model_for(images) if model_for else model).run(images)
        signals = {"embedding": as_stored(embedding.cpu().numpy())} if embedding.shape[1] else {}
        return Outputs(logits.cpu().numpy(), labels=labels[rows], signals=signals)

    def work(chunk: Sequence[int]) -> list[tuple[str, Outputs]]:
        family, how = plan[chunk[0]]
        first = scene(how, _FIRST_STRENGTH, 2 * chunk[0])
        guesses = first.logits.argmax(axis=1) if first.logits.shape[1] > 1 else None
        mild = guesses is not None and np.mean(guesses == first.labels) > _MILD * accuracy
        return [(family, first), (family, scene(how, _STRONGER if mild else _WEAKER, 2 * chunk[0] + 1))]

    return [each for pair in map_chunks(work, range(len(plan)), 1, "Rehearsing") for each in pair]
