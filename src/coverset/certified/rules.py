"""`Rule`, a method of certification with its options and thresholds, and `Method`, which each one implements.

Scores are -log p. With rho = radius / sigma, an event of probability p on a clean image has probability
at least down(p) on a faulty one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.threat import Threat
from coverset.core.errors import CoversetError, check_count
from coverset.core.partition import Partition
from coverset.core.registry import Registry

MOST_DRAWS = 4096

# Scores (len(images), copies, classes) of fresh noisy copies of the images at these positions: an array, or
# a tensor on any device.
type Draw = Callable[[np.ndarray, int], Any]


class Decision(NamedTuple):
    """For each image: the classes that are kept, the likeliest one, and the model passes that it took."""

    mask: np.ndarray
    top: np.ndarray
    passes: np.ndarray


class CellFit(NamedTuple):
    """One cell's thresholds, and the votes that each class needs where a method counts them."""

    limits: ArrayLike
    votes_needed: ArrayLike = 0


def down(p: ArrayLike, rho: ArrayLike) -> np.ndarray:
    from scipy.special import ndtr, ndtri

    return ndtr(ndtri(p) - rho)


def up(p: float, rho: np.ndarray) -> np.ndarray:
    """The inverse of `down`, and +inf from p = 1 on."""
    return np.where(p < 1, down(min(p, 1), -rho), np.inf)


class Method(ABC):
    """One way to make sets from noisy copies. It reads its options from `rule`."""

    # The options of `Rule` that it takes, with their defaults.
    defaults: ClassVar[Mapping[str, float]] = {}
    fewest_draws: ClassVar[int] = 1
    # Why its sets are only estimates, if they are.
    unproved: ClassVar[str | None] = None
    by_class: ClassVar[bool] = True
    # Whether `with_held_out` must be given the scores of images that are set aside.
    needs_held_out: ClassVar[bool] = False
    # Whether more draws are worth trying on the images that are set aside.
    tunes_draws: ClassVar[bool] = False

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    @abstractmethod
    def images_needed(self, rho: float, alpha: float) -> float:
        """The fewest images that can give a finite threshold; inf if no number can."""

    @abstractmethod
    def fit_cell(self, scores: np.ndarray, labels: np.ndarray, rho: np.ndarray) -> CellFit:
        """From the true class's `scores` (n, draws). `labels` index `rho`, which has the cell's classes."""

    @abstractmethod
    def decide(self, draw: Draw, limits: np.ndarray, votes_needed: np.ndarray | None) -> Decision:
        """The sets of images with these thresholds (n, classes)."""

    def threat_for(self, threat: Threat) -> Threat:
        """The threat that it certifies when asked for this one."""
        return threat

    def with_held_out(self, scores: np.ndarray) -> Rule:
        """The rule, having seen the true class's scores of images that do not calibrate."""
        return self.rule

    def enough_draws(self, rho: float, alpha: float) -> int:
        """The draws to take when the user names no number."""
        return self.rule.draws


# Filled by votes.py and by baselines/.
METHODS = Registry[type[Method]]("method")


@dataclass(frozen=True, eq=False)
class Rule:
    """A method with its options and, once fitted, its tables (groups + 1, classes).

    Attributes:
        draws: noisy copies of each calibration image, and of each new image for the baselines.
        fixed_draws: the user chose that number, so it is never raised.
        max_passes, lead: when votes stop.
        quantile: BinCP's p.
        reference: RSCP+'s held-out scores.
    """

    method: str
    draws: int = 1
    max_passes: int = 0
    lead: int = 0
    quantile: float = 0.0
    fixed_draws: bool = True
    reference: np.ndarray | None = None
    alpha: float = 0.0
    limits: np.ndarray | None = None
    votes_needed: np.ndarray | None = None

    def __post_init__(self) -> None:
        METHODS.named(self.method)

    @classmethod
    def named(cls, method: str, **options: float | None) -> Rule:
        formula = METHODS.named(method)
        given = {name: value for name, value in options.items() if value is not None}
        if unused := given.keys() - formula.defaults.keys():
            raise CoversetError(f"The {method} method takes no {', '.join(sorted(unused))}.")
        for name in given.keys() - {"quantile"}:
            check_count(name, given[name], least=formula.fewest_draws, most=MOST_DRAWS)
        if not 0 < given.get("quantile", 0.5) <= 1:
            raise CoversetError(f"quantile must be above 0 and at most 1, not {given['quantile']}.")
        chosen: dict[str, Any] = {**formula.defaults, **given}
        return cls(method, fixed_draws="draws" in given, **chosen)

    @property
    def formula(self) -> Method:
        return METHODS[self.method](self)

    @property
    def passes(self) -> int:
        """The most passes that a new image can take."""
        return self.max_passes or self.draws

    def for_radius(self, rho: np.ndarray, alpha: float) -> Rule:
        """The rule with as many draws as each class's `rho` needs."""
        if self.fixed_draws:
            return self
        return replace(self, draws=self.formula.enough_draws(float(rho.max()), alpha))

    def fit(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        partition: Partition,
        cells: np.ndarray,
        rho: np.ndarray,
        alpha: float,
    ) -> Rule:
        """Set the thresholds from the true class's `scores` (n, at least the draws) and each class's `rho`."""
        rule = replace(self, alpha=alpha)
        shape = (partition.shape[0] + 1, len(rho))
        limits = np.full(shape, np.inf)
        votes_needed = np.zeros(shape, dtype=np.int64)
        order = np.argsort(cells, kind="stable")
        present, starts = np.unique(cells[order], return_index=True)
        for cell, members in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            row, column = divmod(cell, partition.shape[1])
            columns = slice(column, column + 1) if partition.by_class else slice(None)
            fit = rule.formula.fit_cell(scores[members, : self.draws], labels[members] - column, rho[columns])
            limits[row, columns] = fit.limits
            votes_needed[row, columns] = fit.votes_needed
        return replace(rule, limits=limits, votes_needed=votes_needed)

    def decide(self, draw: Draw, table_rows: np.ndarray) -> Decision:
        """The sets of images that take these rows of the tables."""
        assert self.limits is not None
        votes_needed = None if self.votes_needed is None else self.votes_needed[table_rows]
        return self.formula.decide(draw, self.limits[table_rows], votes_needed)


def replay(scores: np.ndarray) -> Draw:
    """Hand out stored `scores` (n, copies, classes) as if they were fresh, from the last copy backwards."""
    left = scores.shape[1]

    def draw(images: np.ndarray, copies: int) -> np.ndarray:
        nonlocal left
        left -= copies
        return scores[images, left : left + copies]

    return draw
