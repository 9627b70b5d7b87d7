"""`Score`, which users choose, and `Formula`, which each score implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.errors import CoversetError, check_count, check_positive
from coverset.core.registry import Registry
from coverset.core.rows import Rows

type ScoreFunction = Callable[[np.ndarray], ArrayLike]

_OPTIONS = ("randomize", "penalty", "free_ranks", "prior", "function")
_BY_CLASS = ("prior", "rank_caps")
# Added past a class's rank cap. Being finite, it lets a threshold pass the cap when coverage needs that.
_PAST_CAP = 1e6


class Formula(ABC):
    """One score. It is applied to the true class at calibration, and to every class at prediction.

    Only `of_all` must be written. The other two methods are shortcuts, and must agree with it to the bit.
    """

    # The options of `Score` that it takes, with their defaults.
    defaults: ClassVar[Mapping[str, object]] = {}
    # False if its threshold is 1 - alpha itself, whatever the calibration images say.
    calibrated: ClassVar[bool] = True
    # True if it takes no rounded sum along a row, so that `Rows` may choose the quicker layout.
    any_layout: ClassVar[bool] = False

    def __init__(self, options: Score) -> None:
        self.options = options

    @abstractmethod
    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        """Each row's score for every class (r, classes). It may depend on that row alone."""

    def of_labels(self, rows: Rows, labels: np.ndarray, seed: int) -> np.ndarray:
        """Each row's score (r,) for one class."""
        return self.of_all(rows, seed)[rows.index, labels]

    def within(self, rows: Rows, limits: np.ndarray, seed: int, out: np.ndarray) -> None:
        """Write `score <= limits` to `out`. `limits` is (r or 1, classes or 1)."""
        scores = self.of_all(rows, seed)
        np.less_equal(scores, limits.astype(scores.dtype, copy=False), out=out)


SCORES = Registry[type[Formula]]("score")


@dataclass(frozen=True)
class Score:
    """A score and its options. A bare name, such as "aps", or a bare function stands for the defaults.

    Args:
        name: one of these.
            lac: -log p (Sadinle, Lei and Wasserman 2019).
            aps: the mass of likelier classes plus U times p (Romano, Sesia and Candès 2020).
            raps: aps plus `penalty` (0.01) for each rank past `free_ranks` (5) (Angelopoulos et al. 2021).
            saps: the top probability plus `penalty` (0.2) for each further rank (Huang et al. 2024).
            topk: the rank.
            margin: the likeliest other class's probability less p.
            prior: -log(p / prior), which favours rare classes (Ding, Fermanian and Salmon 2025).
            logit: the class's own output, negated.
            naive: classes are added until their mass reaches 1 - alpha, without calibration.
            custom: `function` maps probabilities (n, classes) to scores (n, classes), each row by itself.
        temperature: divides the logits first.
        randomize: False sets U to 1. Classes with equal outputs share a score.
        rank_caps: the worst rank at which each class is still considered, as in RC3P (Shi et al. 2024).

    `temperature`, `prior` and `rank_caps` may be "auto": they are then fitted on images that are set aside.

    Raises:
        CoversetError: the name is unknown, or an option does not belong to that score.
    """

    name: str = "lac"
    _: KW_ONLY
    temperature: float | str = 1.0
    randomize: bool | None = None
    penalty: float | None = None
    free_ranks: int | None = None
    prior: Any = None
    rank_caps: Any = None
    function: ScoreFunction | None = None

    def __post_init__(self) -> None:
        defaults = SCORES.named(self.name).defaults
        for option in _OPTIONS:
            if getattr(self, option) is None:
                object.__setattr__(self, option, defaults.get(option))
            elif option not in defaults:
                raise CoversetError(f"The {self.name} score takes no {option}.")
        for option in _BY_CLASS:
            object.__setattr__(self, option, _for_each_class(getattr(self, option), option))
        if self.temperature != "auto":
            check_positive("temperature", self.temperature)
        if self.free_ranks is not None:
            check_count("free_ranks", self.free_ranks, least=0)
        if self.penalty is not None and not 0 <= self.penalty < math.inf:
            raise CoversetError(f"penalty must be at least 0, not {self.penalty}.")

    @classmethod
    def of(cls, score: Score | str | ScoreFunction) -> Score:
        if isinstance(score, Score):
            return score
        if isinstance(score, str):
            return _with_defaults(score)
        return cls("custom", function=score) if callable(score) else cls(score)

    @cached_property
    def formula(self) -> Formula:
        formula = SCORES[self.name](self)
        return formula if self.rank_caps is None else _RankCapped(formula)

    @property
    def calibrated(self) -> bool:
        return SCORES[self.name].calibrated

    @property
    def takes_function(self) -> bool:
        """Whether the score is the user's own code, which no file holds."""
        return "function" in SCORES[self.name].defaults

    @property
    def needs_tuning(self) -> bool:
        return "auto" in (self.temperature, self.prior, self.rank_caps)

    def check_has_function(self) -> None:
        if self.takes_function and self.function is None:
            raise CoversetError(
                "This calibration uses your own score, and a file never holds code. Give the function again "
                "with `score=`; on the command line, as py:FILE.py:FUNCTION."
            )

    def check_width(self, classes: int) -> None:
        for option in _BY_CLASS:
            values = getattr(self, option)
            if isinstance(values, tuple) and len(values) != classes:
                raise CoversetError(f"{option} has {len(values)} values, but there are {classes} classes.")

    def rows(self, values: np.ndarray, kind: str, first: int = 0) -> Rows:
        """Outputs at this score's temperature."""
        any_layout = SCORES[self.name].any_layout
        rows = Rows(values, kind, first, any_layout=any_layout)
        if self.temperature == 1:
            return rows
        logits = rows.neg_log_prob(rows.values) / np.float32(-float(self.temperature))
        return Rows(logits, "logits", first, any_layout=any_layout)


@cache
def _with_defaults(name: str) -> Score:
    return Score(name)


def _for_each_class(values: ArrayLike | None, option: str) -> tuple[float, ...] | str | None:
    if values is None or (isinstance(values, str) and values == "auto"):
        return values
    numbers = tuple(np.ravel(values).tolist())
    for number in numbers:
        check_positive(f"Each class's {option}", number)
    return numbers


class _RankCapped(Formula):
    """Another score, with each class ruled out past its worst rank."""

    def __init__(self, inner: Formula) -> None:
        super().__init__(inner.options)
        self._inner = inner

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        past_cap = rows.ranking().place >= np.array(self.options.rank_caps)
        return self._inner.of_all(rows, seed) + _PAST_CAP * past_cap
