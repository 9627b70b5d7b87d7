"""The gradient step on the pinball loss, in a form that is stable for any number of labels."""

import numpy as np

# A class or group has few labels, so its own step is smaller than the one that all share.
_CELL_SHARE = 0.5


def stepped(
    widening: np.ndarray, needed: np.ndarray, owners: np.ndarray, steps: np.ndarray | float, alpha: float
) -> np.ndarray:
    """Move several widenings, each by `step * (missed - alpha)` for each of its labels.

    A lone label counts as missed if the present widening misses it. Several count as missed if the *new*
    widening does, which is the implicit step. It cannot pass their own quantile, however many they are.

    Args:
        widening: (m,).
        needed: (labels,), the least widening that covers each label.
        owners: (labels,), which widening each label moves.
        steps: one number, or (m,).
        alpha: the share of misses to aim at.

    >>> stepped(np.zeros(1), np.array([5.0]), np.zeros(1, int), 1.0, 0.1)
    array([0.9])
    >>> stepped(np.zeros(1), np.linspace(0, 1, 1001), np.zeros(1001, int), 1.0, 0.1)
    array([0.9])
    """
    steps = steps * np.ones_like(widening)
    counts = np.bincount(owners, minlength=len(widening))
    without_misses = widening - steps * counts * alpha
    lone = counts[owners] == 1
    missed_now = np.bincount(owners, needed > widening[owners], len(widening))
    explicit = without_misses + steps * missed_now
    if lone.all():
        return explicit

    # To miss no more than the k hardest labels takes a widening that covers the next, and k steps up.
    hardest_first = np.lexsort((-needed, owners))
    owners = owners[hardest_first]
    harder = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    candidates = np.maximum(without_misses[owners] + steps[owners] * harder, needed[hardest_first])
    implicit = without_misses + steps * counts
    np.minimum.at(implicit, owners, candidates)
    return np.where(counts == 1, explicit, implicit)


def stepped_offsets(
    offsets: np.ndarray, needed: np.ndarray, cells: np.ndarray, step: float, alpha: float, least: float
) -> np.ndarray:
    """Move what each cell adds to the shared widening, so that a drift in one class or group is followed there.

    `needed` and `least` are counted from the shared widening.
    """
    if len(offsets) == 1:
        return offsets
    return np.maximum(stepped(offsets, needed, cells, _CELL_SHARE * step, alpha), least)
