"""Nonconformity scores: larger is less plausible.

A score has one formula. It is applied to the true class at calibration and to every class at prediction.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError, check_choice, check_count, check_positive
from coverset.core.rows import Rows

_DEFAULTS: dict[str, dict[str, Any]] = {
    "lac": {},
    "aps": {"randomize": True},
    "raps": {"randomize": True, "penalty": 0.01, "free_ranks": 5},
    "saps": {"randomize": True, "penalty": 0.2},
    "topk": {"randomize": False},
    "margin": {},
    "prior": {"prior": "auto"},
    "naive": {},
    "custom": {"function": None},
}
_BY_RANK = ("aps", "raps", "saps", "topk", "naive")

# Probability mass is summed in whole units, which float64 holds exactly, so that the order of a sum
# cannot change a score.
_UNITS = 2.0**52
# Added past a class's rank cap. Being finite, it lets a threshold pass the cap when coverage needs that.
_PAST_CAP = 1e6
_FEWEST_RANKS = 128


@dataclass(frozen=True)
class Score:
    """A score and its options. A bare name, such as "aps", or a bare function stands for the defaults.

    lac: -log p (Sadinle, Lei and Wasserman 2019).
    aps: the mass of likelier classes plus U times p (Romano, Sesia and Candès 2020).
    raps: aps plus `penalty` (0.01) for each rank past `free_ranks` (5) (Angelopoulos et al. 2021).
    saps: the top probability plus `penalty` (0.2) for each further rank (Huang et al. 2024).
    topk: the rank.
    margin: the likeliest other class's probability less p.
    prior: -log(p / prior), which favours rare classes (Ding, Fermanian and Salmon 2025).
    naive: classes are added until their mass reaches 1 - alpha, without calibration.
    custom: `function` maps probabilities (n, classes) to scores (n, classes), each row by itself.

    temperature: divides the logits first.
    randomize: False sets U to 1. Classes with equal outputs share a score.
    rank_caps: the worst rank at which each class is still considered, as in RC3P (Shi et al. 2024).

    temperature, prior and rank_caps may be "auto": they are then fitted on images that are set aside.
    """

    name: str = "lac"
    _: KW_ONLY
    temperature: float | str = 1.0
    randomize: bool | None = None
    penalty: float | None = None
    free_ranks: int | None = None
    prior: Any = None
    rank_caps: Any = None
    function: Callable[[np.ndarray], Any] | None = field(default=None, metadata={"saved": False})

    def __post_init__(self) -> None:
        check_choice("score", self.name, _DEFAULTS)
        defaults = _DEFAULTS[self.name]
        for option in ("randomize", "penalty", "free_ranks", "prior", "function"):
            if getattr(self, option) is None:
                self.__dict__[option] = defaults.get(option)
            elif option not in defaults:
                raise CoversetError(f"The {self.name} score takes no {option}.")
        if self.temperature != "auto":
            check_positive("temperature", self.temperature)
        if self.free_ranks is not None:
            check_count("free_ranks", self.free_ranks, least=0)
        if self.penalty is not None and not 0 <= self.penalty < math.inf:
            raise CoversetError(f"penalty must be at least 0, not {self.penalty}.")
        for option in ("prior", "rank_caps"):
            if (values := getattr(self, option)) is not None and not (
                isinstance(values, str) and values == "auto"
            ):
                self.__dict__[option] = tuple(np.ravel(values).tolist())
                for value in self.__dict__[option]:
                    check_positive(f"Each class's {option}", value)

    @classmethod
    def of(cls, score: Any) -> "Score":
        if isinstance(score, cls):
            return score
        return cls("custom", function=score) if callable(score) else cls(score)

    @property
    def needs_tuning(self) -> bool:
        return "auto" in (self.temperature, self.prior, self.rank_caps)

    def check_width(self, classes: int) -> None:
        for option in ("prior", "rank_caps"):
            if isinstance(values := getattr(self, option), tuple) and len(values) != classes:
                raise CoversetError(f"{option} has {len(values)} values, but there are {classes} classes.")

    def rows(self, values: np.ndarray, kind: str, first: int = 0) -> Rows:
        """Outputs at this score's temperature."""
        rows = Rows(values, kind, first)
        if self.temperature == 1:
            return rows
        return Rows(rows.surprise(rows.values) / np.float32(-float(self.temperature)), "logits", first)

    @cached_property
    def _quick(self) -> bool:
        """Whether scores rise with rank, so that a set is the likeliest few classes."""
        return self.name in _BY_RANK and self.rank_caps is None

    @cached_property
    def _is_surprise(self) -> bool:
        """Whether the score is -log p and nothing more."""
        return self.name == "lac" and self.rank_caps is None

    def of_labels(self, rows: Rows, labels: np.ndarray, seed: int) -> np.ndarray:
        """Each row's score (r,) for one class."""
        own = rows.of_class(labels)
        if self._is_surprise:
            return rows.surprise(own)[:, 0]
        if not self._quick:
            return self.of_all(rows, seed)[rows.index, labels]
        likelier = rows.values > own
        mass = _units(rows, rows.values)
        mass *= likelier
        above = np.einsum("ij->i", mass, dtype=np.float64)[:, None]
        place = (
            likelier.view(np.uint8).sum(axis=1, keepdims=True, dtype=np.int32) if self.name != "aps" else 0
        )
        return self._ranked(rows, above, _units(rows, own), place, self._share(rows, seed))[:, 0]

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        """Each row's score for every class (r, classes)."""
        if self.name in _BY_RANK:
            scores = self._ranked(rows, *_ranking(rows), self._share(rows, seed))
        elif self.name == "margin":
            p = rows.probability(rows.values)
            second, best = np.partition(p, -2, axis=1)[:, -2:].T[:, :, None]
            scores = np.where(p == best, second, best) - p
        elif self.name == "custom":
            scores = self._custom(rows.probability(rows.values))
        else:
            scores = rows.surprise(rows.values)
            if self.prior:
                scores += self._log_prior
        if self.rank_caps is None:
            return scores
        return scores + _PAST_CAP * (_ranking(rows)[2] >= np.array(self.rank_caps))

    @cached_property
    def _log_prior(self) -> np.ndarray:
        return np.log(np.divide(self.prior, sum(self.prior))).astype(np.float32)

    def _custom(self, probabilities: np.ndarray) -> np.ndarray:
        if self.function is None:
            raise CoversetError(
                "This calibration uses your own score, and a file never holds code. Give it again: "
                "cs.load(path, score=function), or --score py:FILE.py:FUNCTION."
            )
        scores = np.asarray(self.function(probabilities), dtype=np.float64)
        if scores.shape != probabilities.shape or np.isnan(scores).any():
            raise CoversetError(
                f"The score function must give a number for each class, in shape {probabilities.shape} and "
                f"without NaN, but it gave shape {scores.shape}."
            )
        return scores

    def within(self, rows: Rows, limits: np.ndarray, seed: int, out: np.ndarray) -> None:
        """Write `score <= limits` to `out`. `limits` is (r or 1, classes or 1)."""
        if self._quick and limits.shape[1] == 1:
            np.greater_equal(rows.values, self._least_kept(rows, limits, seed), out=out)
        elif self._is_surprise:
            rows.surprise_within(limits, out)
        else:
            scores = self.of_all(rows, seed)
            np.less_equal(scores, limits.astype(scores.dtype, copy=False), out=out)

    def _least_kept(self, rows: Rows, limits: np.ndarray, seed: int) -> np.ndarray:
        """The lowest output (r, 1) that one limit a row admits."""
        reach = rows.values.shape[1]
        if self.penalty:  # past some rank, the penalty alone passes every limit
            reach = int(min(reach, (self.free_ranks or 0) + 2 + max(0, limits.max()) / self.penalty))
        # Most sets end early, and only the others need the whole row sorted.
        depth = reach if reach < 2 * _FEWEST_RANKS else max(_FEWEST_RANKS, reach // 8)
        least, kept = self._last_passing(rows, rows.likeliest(depth), limits, seed)
        if depth < reach and (long := np.flatnonzero(kept == depth)).size:
            some, limits = rows[long], np.broadcast_to(limits, least.shape)[long]
            least[long] = self._last_passing(some, some.likeliest(reach), limits, seed)[0]
        return least

    def _last_passing(
        self, rows: Rows, ranked: np.ndarray, limits: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last (r, 1) of each row's `ranked` outputs that passes, and how many do (r,).

        Scores rise with rank, so it is found by scoring every `step`-th rank and then one stretch of ranks.
        """
        mass, share, width = _units(rows, ranked), self._share(rows, seed), ranked.shape[1]
        step = math.isqrt(width)

        starts = np.arange(0, width, step)
        stretches = np.add.reduceat(mass, starts, axis=1, dtype=np.float64)
        before = np.cumsum(stretches, axis=1) - stretches
        passed = self._ranked(rows, before, mass[:, starts], starts, share) <= limits
        stretch = passed[:, 1:].sum(axis=1)

        places = (stretch * step)[:, None] + np.arange(step)
        own = mass.take(np.minimum(places, width - 1) + rows.index[:, None] * width)
        above = before[rows.index, stretch][:, None] + np.cumsum(own, axis=1, dtype=np.float64) - own
        passed = (self._ranked(rows, above, own, places, share) <= limits) & (places < width)
        kept = places[:, 0] + passed.sum(axis=1)
        return np.where(kept > 0, ranked[rows.index, kept - 1], np.inf)[:, None], kept

    def _share(self, rows: Rows, seed: int) -> np.ndarray:
        """U (r, 1): how much of its own mass or rank counts against a class."""
        return rows.uniform(seed) if self.randomize else np.full(rows.peak.shape, float(self.name != "naive"))

    def _ranked(
        self, rows: Rows, above: np.ndarray, own: np.ndarray, place: Any, share: np.ndarray
    ) -> np.ndarray:
        """The formulas of the scores that rank classes. `place` counts from 0."""
        if self.name == "topk":
            return place + share
        if self.name == "saps":
            best = rows.probability(rows.peak)
            return np.where(place == 0, share * best, best + self.penalty * (place - 1 + share))
        score = (above + share * own) / _UNITS
        if self.penalty:
            score += self.penalty * np.maximum(0, place + 1 - (self.free_ranks or 0))
        return score


def _units(rows: Rows, values: np.ndarray) -> np.ndarray:
    mass = rows.probability(values, _UNITS)
    return np.floor(mass, out=mass)


def _ranking(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For every class: the mass of likelier classes, its own mass, and the number of likelier classes."""
    width = rows.values.shape[1]
    order = np.argsort(-rows.values, axis=1) + rows.index[:, None] * width
    ranked, own = rows.values.take(order), _units(rows, rows.values)
    mass = own.take(order)
    above, place = np.cumsum(mass, axis=1, dtype=np.float64) - mass, np.arange(width, dtype=np.int32)
    if (tied := ranked[:, 1:] == ranked[:, :-1]).any():
        first_of_tie = np.insert(~tied, 0, True, axis=1)
        above, place = (np.maximum.accumulate(each * first_of_tie, axis=1) for each in (above, place))
    unsorted = np.empty(order.size), np.empty(order.size, dtype=np.int32)
    unsorted[0][order], unsorted[1][order] = above, place
    return unsorted[0].reshape(order.shape), own, unsorted[1].reshape(order.shape)
