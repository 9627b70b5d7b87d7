"""Scales on which one number, the widening, says how much larger the sets are than the calibration's."""

import math
from abc import ABC, abstractmethod

import numpy as np

from coverset.core.calibration import Calibration
from coverset.online.trackers.tracker import Feedback

# A threshold this high keeps every class: -log p is 200 for a probability far below what float32 holds.
_LARGEST_SCORE = 200.0
# (n + 1) * alpha must reach a whole number that it misses by rounding alone.
_ROUNDING = 1e-9
# A widening that just covers a label must still cover it after rounding.
_MARGIN = 1e-6


class Scale(ABC):
    """A widening of 0 gives the calibration's thresholds, and one of `most` keeps every class.

    Attributes:
        least: the lowest widening that a tracker may take. Sets that are never empty cannot miss more than
            the model errs, so an easy stretch would push the widening down without end, and the sets would
            be slow to grow afterwards.
        spread: the standard deviation of the calibration scores.
    """

    least: float
    most: float

    def __init__(self, calibration: Calibration) -> None:
        self._alpha = calibration.alpha
        self._loosest_alpha = 1.0 if calibration.allow_empty else min(1.0, 2 * calibration.alpha)
        partition = calibration.partition
        plain = np.empty(partition.shape)
        plain[:, partition.columns] = calibration.thresholds
        self._plain = plain.ravel()
        self._ceiling = max(_LARGEST_SCORE, 2 * self._plain[np.isfinite(self._plain)].max(initial=0))
        ordinary = calibration.scores[np.abs(calibration.scores) < self._ceiling]
        self.spread = float(ordinary.std() if len(ordinary) else 0) or 1.0

    @abstractmethod
    def thresholds(self, widening: np.ndarray) -> np.ndarray:
        """The thresholds (cells,) at each cell's widening."""

    @abstractmethod
    def _reaching(self, scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The least widening at which each cell's threshold reaches the score."""

    def needed(self, feedback: Feedback) -> np.ndarray:
        """The least widening at which each labelled image is covered."""
        return np.where(feedback.filled, -np.inf, self._reaching(feedback.scores, feedback.cells))


class ScoreScale(Scale):
    """The widening is added to the thresholds."""

    def __init__(self, calibration: Calibration) -> None:
        super().__init__(calibration)
        capped = np.clip(calibration.scores, -self._ceiling, self._ceiling)
        loosest, usual = np.quantile(capped, [1 - self._loosest_alpha, 1 - self._alpha])
        self.least = float(loosest - usual)
        self.most = self._ceiling - float(self._plain.clip(-self._ceiling, self._ceiling).min())

    def thresholds(self, widening: np.ndarray) -> np.ndarray:
        moved = self._plain + widening
        return np.where(moved >= self._ceiling, np.inf, moved)

    def _reaching(self, scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.minimum(scores, self._ceiling) - self._plain[cells] + _MARGIN * self.spread


class AlphaScale(Scale):
    """The widening is taken from alpha, and the thresholds are the conformal ones of what is left.

    Below an alpha of 1 / (n + 1) those keep every class. With `extended`, they instead rise smoothly from the
    largest calibration score to +inf at 0, so that a strong drift does not get a whole batch of full sets.
    """

    def __init__(self, calibration: Calibration, *, extended: bool) -> None:
        super().__init__(calibration)
        self.least = self._alpha - self._loosest_alpha
        self.most = self._alpha
        self._sorted = np.sort(_by_cell_then_score(calibration.cells, calibration.scores))
        self._counts = np.bincount(calibration.cells, minlength=math.prod(calibration.partition.shape))
        self._ends = np.cumsum(self._counts)
        self._largest = self._sorted.imag[self._ends - 1]
        # A cell with too few images has no largest score to trust.
        self._extended = extended & np.isfinite(self._plain) & np.isfinite(self._largest)

    def thresholds(self, widening: np.ndarray) -> np.ndarray:
        # The conformal threshold is the k-th largest score, where k is the whole part of this.
        place = (self._counts + 1) * (self._alpha - widening)
        whole = np.floor(place + _ROUNDING).astype(np.int64)
        thresholds = self._sorted.imag.take(self._ends - whole, mode="clip")
        thresholds[whole > self._counts] = -np.inf
        thresholds[whole < 1] = np.inf
        beyond = self._extended & (whole < 1) & (place > _ROUNDING)
        thresholds[beyond] = self._largest[beyond] + self.spread * (1 / place[beyond] - 1)
        return thresholds

    def _reaching(self, scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
        at_least = self._ends[cells] - np.searchsorted(self._sorted, _by_cell_then_score(cells, scores))
        place = at_least + 1.0
        beyond = self._extended[cells] & (at_least == 0)
        place[beyond] = 1 / (1 + (scores[beyond] - self._largest[cells[beyond]]) / self.spread)
        return self._alpha - place * (1 - _MARGIN) / (self._counts[cells] + 1)


def _by_cell_then_score(cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Keys for sorting and searching: NumPy orders complex numbers by real part, then by imaginary part."""
    keys = cells.astype(np.complex128)
    keys.imag = scores
    return keys
