"""Tell damage to the images from a new mix of classes.

A batch of one class and a batch that is all mistaken for one class have much the same predictions. Only in the
second do the images lie away from the calibration images of that class.
"""

import numpy as np

from coverset.shift import constants
from coverset.shift.samples import Sample

_TINY = 1e-12


def displacement(old: Sample, new: Sample) -> float:
    """How far new images lie, on average, from old ones of their predicted class, in within-class spreads.

    It is +inf if too few share a class to tell.
    """
    classes, member, counts = np.unique(old.top, return_inverse=True, return_counts=True)
    new_top = new.top
    known = np.isin(new_top, classes)
    if len(old) == len(classes) or known.sum() < 2:
        return np.inf
    by_class = old.features[np.argsort(member, kind="stable")]
    centres = np.add.reduceat(by_class, np.cumsum(counts) - counts) / counts[:, None].astype(np.float32)
    within = np.square(old.features - centres[member]).sum() / (len(old) - len(classes))
    own = np.searchsorted(classes, new_top[known])
    residuals = new.features[known] - centres[own]
    # The squared distance that sampling alone would give: of the new images, and of the centres.
    chance = residuals.var(axis=0).sum() / len(own)
    chance += within * np.sum(np.bincount(own, minlength=len(classes)) ** 2 / counts) / len(own) ** 2
    return float(np.sqrt(max(np.square(residuals.mean(axis=0)).sum() - chance, 0) / max(within, _TINY)))


def damage_share(displacement: float) -> float:
    """The share of the move of a batch's mean that is put down to damage.

    >>> damage_share(0), damage_share(constants.FULL_DAMAGE / 2), damage_share(np.inf)
    (0.0, 0.25, 1.0)
    """
    return min(1.0, (displacement / constants.FULL_DAMAGE) ** 2)


def without_damage(old: np.ndarray, new: np.ndarray, share: float) -> np.ndarray:
    """`new` (n, features), with that share of the move of their mean taken back."""
    return new - np.float32(share) * (new.mean(axis=0) - old.mean(axis=0))
