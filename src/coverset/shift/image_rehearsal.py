"""Run a model on spoiled copies of its calibration images, to learn how it fails."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, check_count
from coverset.core.outputs import Outputs
from coverset.core.rows import Rows
from coverset.data.sources import open_source
from coverset.execution.inference import infer, reader_for
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.reading import Reader
from coverset.execution.seeds import Seeds
from coverset.models.model import Model
from coverset.models.network import Network, check_model
from coverset.models.preprocessing import as_float, by_shape
from coverset.shift import norm_layers, payoff
from coverset.shift.corruptions import FAMILIES, Corruption, corrupt
from coverset.shift.default import Default

MOST_PASSES, FEWEST_PASSES = 5000, 800
_POOL_IMAGES, _POOL_BYTES = 600, 1 << 29
_FIRST_STRENGTH, _WEAKER, _STRONGER = 0.5, 0.2, 0.9
# If the first strength keeps this share of the accuracy, the second is stronger; otherwise it is weaker.
_MILD = 0.7


def read_pool(
    model: Model, reader: Reader, indices: Sequence[int], labels: np.ndarray
) -> tuple[list[torch.Tensor], np.ndarray]:
    """The first of these images that the model was not trained on, resized, with their labels."""
    pool, rows, room = [], [], _POOL_BYTES
    for image in reader.read(indices):
        if image.digest not in model.trained_on:
            pool.append(model.preprocessing.resize(image.pixels[None])[0].clone())
            rows.append(image.index)
            if (room := room - pool[-1].nbytes) < 0 or len(pool) == _POOL_IMAGES:
                break
    return pool, labels[rows]


def run_scenes(
    model: Model,
    pool: list[torch.Tensor],
    labels: np.ndarray,
    accuracy: float,
    kind: str,
    passes: int,
    seeds: Seeds,
    statistics: Sequence[np.ndarray] = (),
) -> list[tuple[str, list[Outputs]]]:
    """Two batches for each corruption: its family, and the outputs on it.

    With `statistics`, each batch also has the outputs of a model that was aligned with it.
    """
    plan = [(family, how) for family, members in FAMILIES.items() for how in members]
    size = min(len(pool), passes // (2 * len(plan)))
    values = torch.cat([as_float(image.flatten()[::97].clone()) for image in pool[:100]]).numpy()
    span = tuple(np.quantile(values, [0.001, 0.999]).tolist())

    def scene(how: Corruption, strength: float, number: int) -> list[Outputs]:
        rows = seeds.rng("scene", number).permutation(len(pool))[:size]
        generator = seeds.generator("scene", number, torch.device("cpu"))
        spoiled: dict[int, torch.Tensor] = {}

        def spoil(stack: torch.Tensor, places: list[int]) -> tuple[()]:
            spoiled.update(zip(places, corrupt(as_float(stack), how, strength, span, generator), strict=True))
            return ()

        by_shape([pool[row] for row in rows], spoil, model.batch_pixels)
        images = [spoiled[place] for place in range(size)]
        models = [model, norm_layers.align(model, images, statistics)] if statistics else [model]
        return [Outputs(each.run(images)[0].cpu().numpy(), labels=labels[rows]) for each in models]

    def work(chunk: Sequence[int]) -> list[tuple[str, list[Outputs]]]:
        family, how = plan[chunk[0]]
        first = scene(how, _FIRST_STRENGTH, 2 * chunk[0])
        mild = np.mean(Rows(first[0].logits, kind).top == first[0].labels) > _MILD * accuracy
        return [(family, first), (family, scene(how, _STRONGER if mild else _WEAKER, 2 * chunk[0] + 1))]

    return [each for pair in map_chunks(work, chunked(len(plan), 1), "Rehearsing") for each in pair]


def rehearse(
    calibration: Calibration,
    model: Network,
    images: Any,
    *,
    labels: Any = None,
    passes: int = MOST_PASSES,
    adapt_model: bool = False,
    image_bands: Any = None,
) -> Calibration:
    """The calibration, with a record of how `model` fails on spoiled copies of its labelled `images`.

    `adapt` then judges shifts better. Plain sets and their guarantee do not change.

    passes: the most images that the model is run on.
    adapt_model: also rehearse for `cs.adapt_model`. That takes three times the passes.
    """
    check_count("passes", passes, least=FEWEST_PASSES)
    Default().check(calibration)
    network, source = _as_calibrated(calibration, model), open_source(images, labels, image_bands=image_bands)
    truth, seeds = source.labels(calibration.classes), Seeds(calibration.seed)
    reader, order = reader_for(network, source), seeds.rng("pool").permutation(len(source))
    pool, rows = read_pool(network, reader, order.tolist(), truth)
    if not pool:
        raise CoversetError("There is no image to rehearse on that can be read and was kept out of training.")
    accuracy = float(np.mean(calibration.signals["top"] == calibration.labels))
    statistics = norm_layers.norm_statistics(network, pool) if adapt_model else []
    scenes = run_scenes(network, pool, rows, accuracy, calibration.kind, passes, seeds, statistics)
    plain, *aligned = zip(*(outputs for _, outputs in scenes), strict=True)
    return payoff.rehearsed(calibration, plain, aligned[0] if aligned else (), statistics)


def _as_calibrated(calibration: Calibration, model: Network) -> Model:
    network = check_model(model).in_torch()
    return network.as_recorded(calibration.model) if calibration.model else network


def adapt_model(calibration: Calibration, model: Network, images: Any, *, image_bands: Any = None) -> Outputs:
    """Outputs on new `images`, from a copy of `model` aligned with them where rehearsal says that this pays.

    Otherwise they are the model's own; `outputs.model.tuned_by` tells which. Pass them to `adapt`, and then
    to `predict`. The calibration must have been rehearsed with adapt_model=True.
    """
    lesson = calibration.rehearsal
    if lesson is None or lesson.aligned is None:
        raise CoversetError(
            "This calibration has not rehearsed adapting the model. Use rehearse(..., adapt_model=True), or "
            "calibrate with --adapt-model."
        )
    network, source = _as_calibrated(calibration, model), open_source(images, image_bands=image_bands)
    plain = calibration.accept(infer(network, source))
    if not payoff.images_changed(calibration, plain):
        return plain
    sample = norm_layers.read_sample(network, reader_for(network, source), norm_layers.ALIGNED_IMAGES)
    aligned = infer(norm_layers.align(network, sample, lesson.norm_statistics), source)
    return aligned if payoff.pays(calibration, lesson, plain, aligned) else plain
