"""Weighted conformal prediction in which older labels weigh less (Barber et al. 2023)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from coverset.core.threshold import Cells
from coverset.online.trackers.tracker import TRACKERS, Feedback, Tracker

# Labels that weigh less are dropped.
_LEAST_WEIGHT = 2.0**-20
# A weight halves no faster than its cell gathers this many expected misses. With few labels a cell, the new
# image's own mass would otherwise pass alpha, and every class would be kept.
_MISSES_A_HALF_LIFE = 4


@dataclass(frozen=True, eq=False)
class RecencyState:
    """The labelled images that still weigh something: when each was issued, its score and its cell."""

    times: np.ndarray
    scores: np.ndarray
    cells: np.ndarray


@TRACKERS.register("recency")
class Recency(Tracker[RecencyState]):
    """Labelled images join the calibration, and their weight halves every `half_life` images."""

    defaults: ClassVar = {"half_life": 300}

    def start(self) -> RecencyState:
        return RecencyState(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))

    def update(self, state: RecencyState, feedback: Feedback) -> RecencyState:
        times = np.append(state.times, feedback.times)
        scores = np.append(state.scores, feedback.scores)
        cells = np.append(state.cells, feedback.cells)
        kept = self._weights(times, cells) > _LEAST_WEIGHT
        return RecencyState(times[kept], scores[kept], cells[kept])

    def thresholds(self, state: RecencyState) -> np.ndarray:
        plain = self.calibration
        times = np.append(np.zeros(plain.image_count, np.int64), state.times)
        cells = np.append(plain.cells, state.cells)
        pool = Cells(np.append(plain.scores, state.scores), cells, self._weights(times, cells))
        return np.array([pool.threshold(cell, plain.alpha) for cell in range(self.cell_count)], dtype=float)

    def _weights(self, times: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The new image's weight is 1: that of the newest labelled one, however late its label came."""
        half_life = self.options.half_life
        assert half_life is not None
        by_age = np.exp2((times - times.max()) / half_life)
        # A batch's images are of one age, and together weigh no more than if they had come one at a time.
        _, batch, sizes = np.unique(times, return_inverse=True, return_counts=True)
        shares = np.minimum(1, 1 / (1 - 0.5 ** (1 / half_life)) / sizes)
        by_age *= np.where(times > 0, shares[batch], 1)
        labels_a_half_life = min(half_life, _MISSES_A_HALF_LIFE / self.calibration.alpha)
        return np.maximum(by_age, np.exp2(-_newer_in_cell(times, cells) / labels_a_half_life))


def _newer_in_cell(times: np.ndarray, cells: np.ndarray) -> np.ndarray:
    keys = cells * (times.max() + 1) + times
    cell_ends = np.cumsum(np.bincount(cells))
    return cell_ends[cells] - np.searchsorted(np.sort(keys), keys, side="right")
