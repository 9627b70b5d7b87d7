"""Tell damage to the images from a new mix of classes.

A batch of one class and a batch that is all mistaken for one class have much the same predictions. Only in the
second do the images lie away from the calibration images of that class.
"""

import math
from typing import NamedTuple

import numpy as np

from coverset.shift import constants
from coverset.shift.samples import Sample

_TINY = 1e-12


class Diagnosis(NamedTuple):
    """What kind of shift it is.

    Attributes:
        displacement: how far the new images lie, on average, from old ones of their predicted class, in
            within-class spreads. It is +inf if too few share a class to tell.
        damage: the share of the move of their mean that is put down to damage.
    """

    displacement: float
    damage: float


def diagnose(old: Sample, new: Sample) -> Diagnosis:
    # A new class mix changes which mistakes are made, and most of those are among the unsure images.
    old_margins = _margins(old)
    least_margin = np.quantile(old_margins, constants.UNSURE_SHARE)
    sure = _distances(old[old_margins >= least_margin], new[_margins(new) >= least_margin])
    found = sure or _distances(old, new)
    if found is None:
        return Diagnosis(np.inf, 1.0)
    displacement, move = found
    # One class in a new region is displaced too, but most of its move is that of being one class.
    by_size = np.interp(displacement, constants.DAMAGE, (0, 1))
    shares = constants.UNEXPLAINED_IN_LOGITS if new.embedding is None else constants.UNEXPLAINED
    by_share = np.interp(displacement / max(move, _TINY), shares, (0, 1))
    by_distance = np.interp(displacement, constants.FAR, (0, 1))
    return Diagnosis(displacement, float(max(min(by_size, by_share), by_distance)))


def _distances(old: Sample, new: Sample) -> tuple[float, float] | None:
    """The displacement, and the whole move of the mean, in within-class spreads."""
    classes, member, counts = np.unique(old.top, return_inverse=True, return_counts=True)
    new_top = new.top
    known = np.isin(new_top, classes)
    if len(old) == len(classes) or known.sum() < 2:
        return None
    by_class = old.features[np.argsort(member, kind="stable")]
    centres = np.add.reduceat(by_class, np.cumsum(counts) - counts) / counts[:, None].astype(np.float32)
    within = max(np.square(old.features - centres[member]).sum() / (len(old) - len(classes)), _TINY)
    own = np.searchsorted(classes, new_top[known])
    residuals = new.features[known] - centres[own]
    # The squared distance that sampling alone would give: of the new images, and of the centres.
    chance = residuals.var(axis=0).sum() / len(own)
    chance += within * np.sum(np.bincount(own, minlength=len(classes)) ** 2 / counts) / len(own) ** 2
    displaced = max(np.square(residuals.mean(axis=0)).sum() - chance, 0)
    moved = max(np.square(new.features[known].mean(axis=0) - old.features.mean(axis=0)).sum() - chance, 0)
    return math.sqrt(displaced / within), math.sqrt(moved / within)


def _margins(images: Sample) -> np.ndarray:
    second, first = np.partition(images.logits, -2, axis=1)[:, -2:].T
    return first - second


def without_damage(old: np.ndarray, new: np.ndarray, share: float) -> np.ndarray:
    """`new` (n, features), with that share of the move of their mean taken back."""
    return new - np.float32(share) * (new.mean(axis=0) - old.mean(axis=0))


def without_inflation(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`new` centred logits, shrunk if their peaks stand higher than those of old images of the same top class.

    Noise has no common direction, so it leaves no displacement. But it can make a model more confident.
    """
    classes = old.shape[1]
    old_top = old.argmax(axis=1)
    peaks = old.max(axis=1)
    # One more image with the mean peak serves the classes that were never predicted.
    totals = np.bincount(old_top, peaks, classes) + peaks.mean()
    usual = totals / (np.bincount(old_top, minlength=classes) + 1)
    inflation = new.max(axis=1).mean() / max(usual[new.argmax(axis=1)].mean(), _TINY)
    believed = len(new) / (len(new) + constants.HALF_BELIEVED)
    return new / np.float32(max(1, inflation) ** believed)
