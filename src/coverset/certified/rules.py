"""The vote certificate and the published baselines, as recipes over the same noisy draws.

Scores are -log p. With rho = radius / sigma, an event of probability p on a clean image has probability
at least down(p) on a faulty one.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverset.certified import votes
from coverset.certified.votes import Draw
from coverset.core.errors import CoversetError, check_choice, check_count
from coverset.core.inputs import to_numpy
from coverset.core.partition import Partition
from coverset.core.threshold import images_needed, threshold

MOST_DRAWS, _MOST_DEFAULT_DRAWS = 4096, 1024
_DEFAULTS: dict[str, dict[str, Any]] = {
    "votes": {"draws": 32, "max_passes": 15, "lead": 2},
    "rscp": {"draws": 256},
    "rscp-global": {"draws": 256},
    "rscp+": {"draws": 256},
    "bincp": {"draws": 512, "quantile": 0.5},
    "rcp1": {},
}
# The shares of alpha that RSCP+ (twice) and BinCP spend on confidence bounds.
_RSCP_PLUS_SHARE, _BINCP_SHARE = 0.01, 0.1
_PTT_STEEPNESS = 400


def down(p: Any, rho: Any) -> Any:
    from scipy.special import ndtr, ndtri

    return ndtr(ndtri(p) - rho)


def up(p: Any, rho: Any) -> Any:
    """The inverse of `down`, and +inf from p = 1 on."""
    return np.where(p < 1, down(np.minimum(p, 1), -rho), np.inf)


@dataclass(frozen=True, eq=False)
class Rule:
    """A method with its options and, once fitted, its tables (groups + 1, classes).

    draws: noisy copies of each calibration image, and of each new image for the baselines.
    max_passes, lead: when votes stop.
    quantile: BinCP's p.
    reference: RSCP+'s held-out scores.
    """

    method: str
    draws: int = 1
    max_passes: int = 0
    lead: int = 0
    quantile: float = 0.0
    reference: np.ndarray | None = None
    alpha: float = 0.0
    limits: np.ndarray | None = None
    votes_needed: np.ndarray | None = None

    @classmethod
    def named(cls, method: str, **options: Any) -> "Rule":
        check_choice("method", method, _DEFAULTS)
        given = {name: value for name, value in options.items() if value is not None}
        if unused := given.keys() - _DEFAULTS[method].keys():
            raise CoversetError(f"The {method} method takes no {', '.join(sorted(unused))}.")
        for name in given.keys() - {"quantile"}:
            check_count(name, given[name], least=2 if method == "rscp+" else 1, most=MOST_DRAWS)
        if not 0 < given.get("quantile", 0.5) <= 1:
            raise CoversetError(f"quantile must be above 0 and at most 1, not {given['quantile']}.")
        return cls(method, **_DEFAULTS[method] | given)

    @property
    def proved(self) -> bool:
        """RSCP ignores the Monte Carlo error of its means, so its certificate is not proved."""
        return self.method not in ("rscp", "rscp-global")

    @property
    def passes(self) -> int:
        """The most passes that a new image can take."""
        return self.max_passes or self.draws

    def with_enough_draws(self, rho: float, alpha: float) -> "Rule":
        """Double the draws until a unanimous image costs little. Far past rho = 2, few draws prove nothing."""
        rule = self
        while rule.draws < _MOST_DEFAULT_DRAWS and rule._table(rho)[-1] > alpha / 20:
            rule = replace(rule, draws=2 * rule.draws)
        return rule if rule._table(rho)[-1] < alpha else self

    def images_needed(self, rho: np.ndarray, alpha: float) -> np.ndarray:
        """For each rho, the fewest images that can give a finite threshold."""
        if self.method == "votes":
            return np.array([votes.images_needed(self._table(each), alpha) for each in rho])
        return np.array([images_needed(self._level(alpha, each)) for each in rho], dtype=float)

    def _table(self, rho: float) -> np.ndarray:
        return votes.loss_table(rho, self.draws, self.max_passes, self.lead)

    def _level(self, alpha: float, rho: float) -> float:
        """The miss rate that a baseline calibrates at."""
        if self.method == "rcp1":
            return max(float(down(alpha, rho)), 1e-15)
        return alpha * (1 - {"rscp+": 2 * _RSCP_PLUS_SHARE, "bincp": _BINCP_SHARE}.get(self.method, 0))

    def fit(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        partition: Partition,
        cells: np.ndarray,
        rho: np.ndarray,
        alpha: float,
    ) -> "Rule":
        """Set the thresholds from the true class's `scores` (n, draws) and each class's `rho`."""
        rule = replace(self, alpha=alpha)
        shape = (partition.shape[0] + 1, len(rho))
        limits, needed = np.full(shape, np.inf), np.zeros(shape, dtype=np.int64)
        order = np.argsort(cells, kind="stable")
        present, starts = np.unique(cells[order], return_index=True)
        for cell, members in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            row, column = divmod(cell, partition.shape[1])
            columns = slice(column, column + 1) if partition.by_class else slice(None)
            own = labels[members] - column
            limits[row, columns], needed[row, columns] = rule._fit_cell(scores[members], own, rho[columns])
        return replace(rule, limits=limits, votes_needed=needed if self.method == "bincp" else None)

    def _fit_cell(self, scores: np.ndarray, labels: np.ndarray, rho: np.ndarray) -> tuple[Any, Any]:
        level = self._level(self.alpha, rho.max())
        if self.method == "votes":
            distinct, which = np.unique(rho, return_inverse=True)
            tables = np.array([self._table(each) for each in distinct])
            return votes.vote_threshold(scores, tables[which[labels]], tables[:, 0].max(), self.alpha), 0
        if self.method == "rcp1":  # Zargarbashi, Akhondzadeh and Bojchevski 2025
            return threshold(scores[:, 0], level), 0
        if self.method == "bincp":  # Zargarbashi and Bojchevski 2025
            from scipy.special import betaincinv

            m, k = self.draws, math.ceil(self.quantile * self.draws - 1e-9)
            risk = self.alpha * _BINCP_SHARE / (len(scores) + len(rho))
            counts = np.arange(m)
            upper_bounds = betaincinv(counts + 1, m - counts, 1 - risk)
            needed = np.searchsorted(upper_bounds, down(betaincinv(k, m - k + 1, risk), rho))
            return threshold(np.partition(scores, k - 1, axis=1)[:, k - 1], level), needed
        # RSCP (Gendler et al. 2022), and RSCP+ (Yan, Romano and Weng 2024) with its Hoeffding term.
        beta = self.alpha * _RSCP_PLUS_SHARE
        slack = math.sqrt(-math.log(beta) / (2 * self.draws)) if self.method == "rscp+" else 0
        return up(threshold(self._bounded(scores).mean(axis=1), level) + slack, rho), 0

    def _bounded(self, scores: np.ndarray) -> np.ndarray:
        """Scores in 0..1: 1 - p, or for RSCP+ a steep sigmoid of the rank among held-out scores (PTT)."""
        if self.reference is None:
            return -np.expm1(-scores.astype(np.float64))
        share = np.searchsorted(self.reference, scores) / len(self.reference)
        return (1 + np.tanh((share - 1 + self.alpha) * _PTT_STEEPNESS / 2)) / 2

    def decide(self, draw: Draw, table_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mask, top class and passes of images that take these rows of the tables."""
        assert self.limits is not None
        limits = self.limits[table_rows]
        if self.method == "votes":
            return votes.vote(draw, limits, self.max_passes, self.lead)
        scores = to_numpy(draw(np.arange(len(limits)), self.draws), "scores")
        if self.method == "rcp1":
            mask = scores[:, 0] <= limits
        elif self.votes_needed is not None:
            mask = (scores <= limits[:, None]).sum(axis=1) >= self.votes_needed[table_rows]
        else:
            bounded = self._bounded(scores)
            mean = bounded.mean(axis=1)
            if self.method == "rscp+":  # the empirical Bernstein bound
                term = math.log(2 / (self.alpha * _RSCP_PLUS_SHARE))
                mean -= np.sqrt(2 * bounded.var(axis=1, ddof=1) * term / self.draws)
                mean -= 7 * term / (3 * (self.draws - 1))
            mask = mean <= limits
        return mask, np.exp(-scores).sum(axis=1).argmax(axis=1), np.full(len(limits), self.draws)


def replay(scores: np.ndarray) -> Draw:
    """Hand out stored `scores` (n, copies, classes) as if they were fresh, from the last copy backwards."""
    left = scores.shape[1]

    def draw(images: np.ndarray, copies: int) -> np.ndarray:
        nonlocal left
        left -= copies
        return scores[images, left : left + copies]

    return draw
