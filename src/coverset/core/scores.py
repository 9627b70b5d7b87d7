"""Nonconformity scores: larger is less plausible.

A score has one formula. It is applied to the true class at calibration and to every class at prediction.
"""

import math
from dataclasses import dataclass

import numpy as np

from coverset.core.errors import CoversetError, check_choice, check_count
from coverset.core.rows import Rows

_DEFAULTS: dict[str, dict[str, float]] = {
    "lac": {},
    "aps": {"randomize": True},
    "raps": {"randomize": True, "penalty": 0.01, "free_ranks": 5},
    "naive": {},
}

# Probability mass is summed in whole units, so that the order of a sum cannot change a score.
_UNITS = 2**30


@dataclass(frozen=True)
class Score:
    """A score and its options. A bare name, such as "aps", stands for the defaults.

    lac: -log p (Sadinle, Lei and Wasserman 2019).
    aps: the mass of likelier classes plus U times p (Romano, Sesia and Candès 2020).
    raps: aps plus `penalty` (0.01) for each rank past `free_ranks` (5) (Angelopoulos et al. 2021).
    naive: classes are added until their mass reaches 1 - alpha, without calibration.

    `randomize=False` sets U to 1. Classes with equal outputs share a score.
    """

    name: str = "lac"
    randomize: bool | None = None
    penalty: float | None = None
    free_ranks: int | None = None

    def __post_init__(self) -> None:
        check_choice("score", self.name, _DEFAULTS)
        defaults = _DEFAULTS[self.name]
        for option in ("randomize", "penalty", "free_ranks"):
            if getattr(self, option) is None:
                object.__setattr__(self, option, defaults.get(option))
            elif option not in defaults:
                raise CoversetError(f"The {self.name} score takes no {option}.")
        if self.penalty is not None:
            check_count("free_ranks", self.free_ranks, least=0)
            if not 0 <= self.penalty < math.inf:
                raise CoversetError(f"penalty must be at least 0, not {self.penalty}.")

    def of_labels(self, rows: Rows, labels: np.ndarray, seed: int) -> np.ndarray:
        """Each row's score (r,) for one class."""
        own = rows.of_class(labels)
        if self.name == "lac":
            return rows.surprise(own)[:, 0]
        likelier = rows.values > own
        mass = _units(rows, rows.values)
        mass *= likelier
        above = mass.sum(axis=1, keepdims=True, dtype=np.int32)
        place = likelier.view(np.uint8).sum(axis=1, keepdims=True, dtype=np.int32) if self.penalty else 0
        return self._ranked(above, _units(rows, own), place, self._share(rows, seed))[:, 0]

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        """Each row's score for every class (r, classes)."""
        if self.name == "lac":
            return rows.surprise(rows.values)
        width = rows.values.shape[1]
        order = np.argsort(-rows.values, axis=1) + rows.index[:, None] * width
        ranked = rows.values.take(order)
        mass = _units(rows, ranked)
        above = np.cumsum(mass, axis=1, dtype=np.int32) - mass
        place = np.arange(width, dtype=np.int32)
        if (tied := ranked[:, 1:] == ranked[:, :-1]).any():
            first_of_tie = np.insert(~tied, 0, True, axis=1)
            above = np.maximum.accumulate(above * first_of_tie, axis=1)
            place = np.maximum.accumulate(place * first_of_tie, axis=1)
        scores = np.empty(order.size)
        scores[order] = self._ranked(above, mass, place, self._share(rows, seed))
        return scores.reshape(order.shape)

    def within(self, rows: Rows, limits: np.ndarray, seed: int, out: np.ndarray) -> None:
        """Write `score <= limits` to `out`. `limits` is (r or 1, classes or 1)."""
        if self.name == "lac":
            np.less_equal(self.of_all(rows, seed), limits.astype(np.float32), out=out)
        elif limits.shape[1] > 1:
            np.less_equal(self.of_all(rows, seed), limits, out=out)
        else:
            np.greater_equal(rows.values, self._least_kept(rows, limits, seed), out=out)

    def _least_kept(self, rows: Rows, limits: np.ndarray, seed: int) -> np.ndarray:
        """The lowest output (r, 1) that one limit a row admits.

        Scores rise with rank, so it is found by scoring every `step`-th rank and then one stretch of ranks.
        """
        ranked = -rows.values
        ranked.sort(axis=1)
        np.negative(ranked, out=ranked)
        mass, share, width = _units(rows, ranked), self._share(rows, seed), ranked.shape[1]
        step = math.isqrt(width)

        starts = np.arange(0, width, step)
        stretches = np.add.reduceat(mass, starts, axis=1, dtype=np.int32)
        before = np.cumsum(stretches, axis=1) - stretches
        passed = self._ranked(before, mass[:, starts], starts, share) <= limits
        stretch = passed[:, 1:].sum(axis=1)

        places = (stretch * step)[:, None] + np.arange(step)
        own = mass.take(np.minimum(places, width - 1) + rows.index[:, None] * width)
        above = before[rows.index, stretch][:, None] + np.cumsum(own, axis=1) - own
        kept = ((self._ranked(above, own, places, share) <= limits) & (places < width)).sum(axis=1)
        return np.where(kept > 0, ranked[rows.index, places[:, 0] + kept - 1], np.inf)[:, None]

    def _share(self, rows: Rows, seed: int) -> np.ndarray | float:
        """How much of its own mass counts against a class."""
        return rows.uniform(seed) if self.randomize else float(self.name != "naive")

    def _ranked(
        self, above: np.ndarray, own: np.ndarray, place: np.ndarray | int, share: np.ndarray | float
    ) -> np.ndarray:
        """The formula of the scores that rank classes. `place` counts from 0."""
        score = (above + share * own) / _UNITS
        if self.penalty:
            score += self.penalty * np.maximum(0, place + 1 - (self.free_ranks or 0))
        return score


def _units(rows: Rows, values: np.ndarray) -> np.ndarray:
    return rows.probability(values, _UNITS).astype(np.int32)
