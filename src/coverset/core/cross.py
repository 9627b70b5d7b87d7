"""Cross-conformal sets: every labelled row trains, and every row calibrates the model of the other folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.classes import Classes
from coverset.core.guarantee import Guarantee
from coverset.core.outputs import Outputs
from coverset.core.sets import PredictionSets, fill_empty

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class CrossCalibration:
    """A calibration for each of K folds, of the model that was fitted without that fold.

    A class is kept if (1 + the rows of all folds that score at least as high) / (n + 1) is above alpha.
    It is then dropped only if the mean of the folds' own p-values, weighted by their sizes plus one, is at most
    (alpha (n + 1) + K - 1) / (n + K). Twice such a mean is a p-value, so the miss rate is at most twice that.
    """

    folds: Sequence[Calibration]

    @property
    def classes(self) -> Classes:
        return self.folds[0].classes

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The rows (folds, classes or 1) that set each threshold."""
        return np.array([np.bincount(fold.cells, minlength=fold.partition.shape[1]) for fold in self.folds])

    @cached_property
    def guarantee(self) -> Guarantee:
        first = self.folds[0]
        rows = self._sizes.sum(axis=0)
        count = len(self.folds)
        # With too few rows a class is always kept, and is never missed.
        can_miss = first.alpha * (rows + 1) >= 1 - _ROUNDING
        miss_rate = np.max(
            2 * (first.alpha * (rows + 1) + count - 1) / (rows + count), where=can_miss, initial=0
        )
        usual = f"That is the proved rate of cross-conformal sets. They usually cover about {1 - first.alpha:.0%}."
        level = float(np.floor(1000 * max(0, 1 - max(miss_rate, 2 * first.alpha))) / 1000)
        return replace(
            first.guarantee, level=level, assumes=f"{first.guarantee.assumes.rstrip('.')}. {usual}"
        )

    def predict(self, outputs: Sequence[Outputs], top: np.ndarray) -> PredictionSets:
        """The sets, from each fold's model's `outputs` and the likeliest classes."""
        at_least = np.zeros((len(top), len(self.classes)))
        for fold, own, size in zip(self.folds, outputs, self._sizes, strict=True):
            at_least += fold.p_values(own).values * (size + 1) - 1
        first = self.folds[0]
        mask = 1 + at_least > first.alpha * (self._sizes.sum(axis=0) + 1) * (1 + _ROUNDING)
        if not first.allow_empty:
            fill_empty(mask, top)
        return PredictionSets(mask, self.classes, self.guarantee, top)
