"""Run a model on corrupted copies of its calibration images, to learn how it fails."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, check_count
from coverset.core.given import BandNames, Images, Labels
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

MOST_PASSES = 5000
FEWEST_PASSES = 800
_POOL_IMAGES = 600
_POOL_BYTES = 1 << 29
_FIRST_STRENGTH = 0.5
_WEAKER = 0.2
_STRONGER = 0.9
# If the first strength keeps this share of the accuracy, the second is stronger; otherwise it is weaker.
_MILD = 0.7
# Names the random stream of the corrupted batches. Another word would give other draws for a seed.
_STREAM = "scene"


class Pool(NamedTuple):
    """Resized clean images (bands, h, w), and their labels."""

    images: list[torch.Tensor]
    labels: np.ndarray


class CorruptedBatch(NamedTuple):
    """A corruption's family, and the outputs on it: the model's own, and then any of an aligned copy."""

    family: str
    outputs: list[Outputs]


def read_pool(model: Model, reader: Reader, indices: Sequence[int], labels: np.ndarray) -> Pool:
    """The first of these images that the model was not trained on."""
    images = []
    rows = []
    room = _POOL_BYTES
    for image in reader.read(indices):
        if image.digest in model.trained_on:
            continue
        images.append(model.preprocessing.resize(image.pixels[None])[0].clone())
        rows.append(image.index)
        room -= images[-1].nbytes
        if room < 0 or len(images) == _POOL_IMAGES:
            break
    return Pool(images, labels[rows])


def run_corrupted_batches(
    model: Model,
    pool: Pool,
    accuracy: float,
    kind: str,
    passes: int,
    seeds: Seeds,
    statistics: Sequence[np.ndarray] = (),
) -> list[CorruptedBatch]:
    """Two batches for each corruption, at two strengths.

    With `statistics`, each batch also has the outputs of a model that was aligned with it.
    """
    plan = [(family, corruption) for family, members in FAMILIES.items() for corruption in members]
    batch_size = min(len(pool.images), passes // (2 * len(plan)))
    span = _usual_span(pool.images)

    def run_batch(corruption: Corruption, strength: float, number: int) -> list[Outputs]:
        rows = seeds.rng(_STREAM, number).permutation(len(pool.images))[:batch_size]
        generator = seeds.generator(_STREAM, number, torch.device("cpu"))
        by_place: dict[int, torch.Tensor] = {}

        def corrupt_stack(stack: torch.Tensor, places: list[int]) -> tuple[()]:
            corrupted = corrupt(as_float(stack), corruption, strength, span, generator)
            by_place.update(zip(places, corrupted, strict=True))
            return ()

        by_shape([pool.images[row] for row in rows], corrupt_stack, model.batch_pixels)
        images = [by_place[place] for place in range(batch_size)]
        models = [model, norm_layers.align(model, images, statistics)] if statistics else [model]
        return [Outputs(each.run(images)[0].cpu().numpy(), labels=pool.labels[rows]) for each in models]

    def run_pair(chunk: Sequence[int]) -> list[CorruptedBatch]:
        (number,) = chunk
        family, corruption = plan[number]
        first = run_batch(corruption, _FIRST_STRENGTH, 2 * number)
        mild = np.mean(Rows(first[0].logits, kind).top == first[0].labels) > _MILD * accuracy
        second = run_batch(corruption, _STRONGER if mild else _WEAKER, 2 * number + 1)
        return [CorruptedBatch(family, first), CorruptedBatch(family, second)]

    return [batch for pair in map_chunks(run_pair, chunked(len(plan), 1), "Rehearsing") for batch in pair]


def _usual_span(images: list[torch.Tensor]) -> tuple[float, float]:
    """The range of all but the most extreme values, from a sample of the pixels."""
    values = torch.cat([as_float(image.flatten()[::97].clone()) for image in images[:100]]).numpy()
    low, high = np.quantile(values, [0.001, 0.999]).tolist()
    return low, high


def rehearse(
    calibration: Calibration,
    model: Network,
    images: Images,
    *,
    labels: Labels | None = None,
    passes: int = MOST_PASSES,
    adapt_model: bool = False,
    image_bands: BandNames | None = None,
) -> Calibration:
    """Record how `model` fails on corrupted copies of its labelled `images`, so that `adapt` does better.

    Args:
        calibration: one that was made with `model`.
        model: a `cs.Model`, or what `load_model` returns.
        images, labels, image_bands: the calibration's images, as for `infer`.
        passes: the most images that the model is run on.
        adapt_model: also rehearse for `cs.adapt_model`. That takes three times the passes.

    Returns:
        The calibration with that record. Plain sets and their guarantee do not change.

    Raises:
        CoversetError: the calibration cannot be adapted or is of another model, or no image can be used.
    """
    check_count("passes", passes, least=FEWEST_PASSES)
    Default().check(calibration)
    network = _as_calibrated(calibration, model)
    source = open_source(images, labels, image_bands=image_bands)
    truth = source.labels(calibration.classes)
    seeds = Seeds(calibration.seed)
    order = seeds.rng("pool").permutation(len(source))
    pool = read_pool(network, reader_for(network, source), order.tolist(), truth)
    if not pool.images:
        raise CoversetError("There is no image to rehearse on that can be read and was kept out of training.")
    accuracy = float(np.mean(calibration.signals["top"] == calibration.labels))
    statistics = norm_layers.norm_statistics(network, pool.images) if adapt_model else []
    batches = run_corrupted_batches(network, pool, accuracy, calibration.kind, passes, seeds, statistics)
    plain = [batch.outputs[0] for batch in batches]
    aligned = [batch.outputs[1] for batch in batches] if adapt_model else []
    return payoff.rehearsed(calibration, plain, aligned, statistics)


def _as_calibrated(calibration: Calibration, model: Network) -> Model:
    network = check_model(model).in_torch()
    return network.as_recorded(calibration.model) if calibration.model else network


def adapt_model(
    calibration: Calibration, model: Network, images: Images, *, image_bands: BandNames | None = None
) -> Outputs:
    """Run a copy of `model` that is aligned with new `images`, where rehearsal says that this gives smaller sets.

    Args:
        calibration: one that was rehearsed with adapt_model=True.
        model: the calibration's model. It is not changed.
        images, image_bands: the new images, as for `infer`.

    Returns:
        The outputs of the copy, or else of the model itself; `outputs.model.tuned_by` tells which. Pass them
        to `adapt`, and then to `predict`.

    Raises:
        CoversetError: the calibration was not rehearsed so, or is of another model.
    """
    rehearsal = payoff.rehearsed_alignment(calibration)
    network = _as_calibrated(calibration, model)
    source = open_source(images, image_bands=image_bands)
    plain = calibration.accept(infer(network, source))
    if not payoff.images_changed(calibration, plain):
        return plain
    sample = norm_layers.read_sample(network, reader_for(network, source), norm_layers.ALIGNED_IMAGES)
    aligned = infer(norm_layers.align(network, sample, rehearsal.norm_statistics), source)
    return aligned if payoff.pays(calibration, rehearsal, plain, aligned) else plain
