"""Scores that are the negative log of a class's probability."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from coverset.core.rows import Rows
from coverset.core.scores.score import SCORES, Formula


@SCORES.register("lac")
class Lac(Formula):
    """-log p. It gives the sets of 1 - p, which would saturate under shift."""

    any_layout = True

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        return rows.neg_log_prob(rows.values)

    def of_labels(self, rows: Rows, labels: np.ndarray, seed: int) -> np.ndarray:
        return rows.neg_log_prob(rows.of_class(labels))[:, 0]

    def within(self, rows: Rows, limits: np.ndarray, seed: int, out: np.ndarray) -> None:
        rows.neg_log_prob_within(limits, out)


@SCORES.register("prior")
class Prior(Formula):
    """-log(p / prior)."""

    defaults: ClassVar = {"prior": "auto"}
    any_layout = True

    @cached_property
    def _log_prior(self) -> np.ndarray:
        prior = self.options.prior
        return np.log(np.divide(prior, sum(prior))).astype(np.float32)

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        return rows.neg_log_prob(rows.values) + self._log_prior
