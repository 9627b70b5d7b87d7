"""Keep some labelled images back from training, to calibrate on."""

import math
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.polygons import equal_weights
from coverset.data.parts import Part
from coverset.data.sources import Source
from coverset.execution.inference import infer
from coverset.models.model import Model
from coverset.models.training_summary import HeldOut

if TYPE_CHECKING:
    from coverset.data.labelled_windows import LabelledWindows

# A block holds about this many points, and is at least this many windows wide, so that few lie at its edge.
_POINTS_A_BLOCK = 4
_WINDOWS_A_BLOCK = 6


class Split(NamedTuple):
    """The images to train on, and those that are kept back by "image", "polygon" or "block"."""

    training: Source
    held_out: Source | None
    by: str


def check_holdout(share: float) -> None:
    if not (isinstance(share, Real) and 0 <= share < 1):
        raise CoversetError(
            f"`holdout=` is the share of the labels to keep back, such as 0.4, not {share!r}."
        )


def split_images(source: Source, share: float, seed: int) -> Split:
    if not share:
        return Split(source, None, "image")
    held = _drawn(np.arange(len(source)), share, seed, "images")
    return Split(Part(source, np.flatnonzero(~held)), Part(source, np.flatnonzero(held)), "image")


def split_places(windows: LabelledWindows, share: float, seed: int) -> Split:
    """By polygon, or for points by block, since neighbours are too alike to test each other."""
    by = "block" if windows.polygons is None else "polygon"
    if not share:
        return Split(windows, None, by)
    held = _drawn(_blocks(windows) if windows.polygons is None else windows.polygons, share, seed, f"{by}s")
    training = windows.only(~held)
    apart = held & ~training.footprint().overlaps(windows.imagery.grid, windows.bounds())
    if not apart.any():
        raise CoversetError(
            "Every window that would be kept back overlaps a training window. Use a smaller `window=`."
        )
    return Split(training, windows.only(apart), by)


def _blocks(windows: LabelledWindows) -> np.ndarray:
    rows, columns, _ = windows.pixels
    area = (np.ptp(rows) + 1) * (np.ptp(columns) + 1)
    side = max(
        _WINDOWS_A_BLOCK * max(windows.window), math.ceil(math.sqrt(_POINTS_A_BLOCK * area / len(rows)))
    )
    return rows // side * windows.size[1] + columns // side


def _drawn(units: np.ndarray, share: float, seed: int, what: str) -> np.ndarray:
    """Which rows are of a random `share` of the units. Looking at their classes would spoil the guarantee."""
    distinct = np.unique(units)
    count = round(share * len(distinct))
    if not 0 < count < len(distinct):
        raise CoversetError(f"{len(distinct)} {what} are too few to keep {share:g} of them back. Add labels.")
    return np.isin(units, np.random.default_rng([seed, 2]).choice(distinct, count, replace=False))


def scored(model: Model, split: Split) -> HeldOut | None:
    """The model's accuracy on the images that were kept back. Each polygon counts once."""
    if split.held_out is None:
        return None
    outputs = infer(model, split.held_out)
    outputs = (
        outputs[~outputs.signals["trained_on"]] if len(outputs) and not split.held_out.per_pixel else outputs
    )
    if not len(outputs):
        return None
    right = outputs.logits.argmax(axis=1) == outputs.true_classes()
    polygons = outputs.signals.polygon
    weights = np.ones(len(right)) if polygons is None else equal_weights(polygons)
    return HeldOut(
        by=split.by, count=round(weights.sum()), accuracy=float(np.average(right, weights=weights))
    )
