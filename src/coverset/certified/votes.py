"""The vote certificate. docs/certified.md has the proof.

Each noisy copy of an image votes for a class if its score is within the class's threshold. A class is
settled once one side leads by `lead`; after `most` copies it is kept unless the noes lead.
"""

import math
from functools import lru_cache
from typing import ClassVar

import numpy as np

from coverset.certified.rules import METHODS, CellFit, Decision, Draw, Method
from coverset.core.inputs import library_of, to_numpy
from coverset.core.threshold import threshold

_GRID_STEP = 0.01
# The table is tightest where this normal prior on the probit of the vote probability has its mass.
_PRIOR_MEAN = 2.5
_PRIOR_SD = 2.0
# Beyond this, no affordable number of draws certifies anything.
_HOPELESS_RHO = 8.0
_MOST_DEFAULT_DRAWS = 1024
# With enough draws, an image whose copies all agree costs at most this share of alpha.
_UNANIMOUS_SHARE = 0.05


def drop_probability(p: np.ndarray, most: int, lead: int) -> np.ndarray:
    """The chance that a class whose votes are yes with probability `p` is dropped.

    >>> float(drop_probability(np.array([0.5]), 15, 2)[0])
    0.5
    """
    walk = np.zeros((2 * lead + 1, len(p)))  # by yes - no, from -lead to lead
    walk[lead] = 1
    for _ in range(most):
        unsettled = walk[1:-1].copy()
        walk[1:-1] = 0
        walk[2:] += unsettled * p
        walk[:-2] += unsettled * (1 - p)
    return walk[:lead].sum(axis=0)


def loss_table(rho: float, draws: int, most: int, lead: int) -> np.ndarray:
    """h[0..draws]: non-increasing, and with E h[Binomial(draws, p)] at least the worst miss rate at any p."""
    # Rounding rho up is safe, and lets a thousand radii share few tables.
    return _loss_table(math.ceil(rho / _GRID_STEP) * _GRID_STEP, draws, most, lead)


@lru_cache(maxsize=1024)
def _loss_table(rho: float, draws: int, most: int, lead: int) -> np.ndarray:
    from scipy.optimize import linprog
    from scipy.special import bdtr, ndtr

    if rho > _HOPELESS_RHO:
        return np.ones(draws + 1)
    probit = np.concatenate([[-np.inf], np.arange(-6, -3, 0.1), np.arange(-3, rho + 4, _GRID_STEP), [np.inf]])
    worst_miss = drop_probability(ndtr(probit - rho), most, lead)
    # h is a sum of steps that each fall to 0 after j votes, so any steps >= 0 make it non-increasing.
    step_means = bdtr(np.arange(draws + 1), draws, ndtr(probit)[:, None])
    prior = np.diff(ndtr((probit - _PRIOR_MEAN) / _PRIOR_SD))
    # Both sides fall as p grows, so comparing each with its neighbour covers every p between them.
    left = step_means[1:]
    right = worst_miss[:-1]
    solution = linprog(prior @ left, np.vstack([-left, np.ones(draws + 1)]), np.append(-right, 1))
    if not solution.success:
        return np.ones(draws + 1)
    steps = np.maximum(solution.x, 0)
    steps[-1] += max(0, np.max(right - left @ steps)) + 1e-12  # add back the solver's tolerance
    return np.cumsum(steps[::-1])[::-1]


def vote_threshold(scores: np.ndarray, tables: np.ndarray, bound: float, alpha: float) -> float:
    """The smallest threshold at which (sum of h[votes] + bound) / (n + 1) <= alpha.

    scores: (n, draws) of the true class. tables: (n, draws + 1), each image's h. bound: the largest h[0]
    that a new image could have.

    Each vote that is gained lowers the sum by a step of h. That makes it a weighted threshold, with those
    steps as masses and what can never be removed as the mass at +inf.
    """
    total = tables[:, 0].sum() + bound
    return threshold(
        np.sort(scores, axis=1).ravel(),
        alpha * (len(scores) + 1) / total,
        weights=-np.diff(tables, axis=1).ravel(),
        test_weight=tables[:, -1].sum() + bound,
    )


def images_needed(table: np.ndarray, alpha: float) -> float:
    """The fewest images that can give a finite threshold; inf if no number can."""
    return math.ceil((table[0] - alpha) / (alpha - table[-1])) if table[-1] < alpha else math.inf


def vote(draw: Draw, limits: np.ndarray, most: int, lead: int) -> Decision:
    """Vote on `limits` (n, classes).

    Votes are counted where the scores are. From a GPU, one number an image comes back each round.
    """
    active = np.arange(len(limits))
    passes = np.zeros(len(limits), dtype=np.int64)
    drawn = 0
    copies = min(lead, most)
    scores = draw(active, copies)
    xp = library_of(scores)
    limits = xp.asarray(limits, device=scores.device)
    margin = xp.where(limits == np.inf, lead, 0)
    total_probability = xp.zeros_like(scores[:, 0])
    while True:
        rows = xp.asarray(active, device=scores.device)
        current = margin[rows]
        agreed = scores <= limits[rows, None]
        for copy in range(copies):
            current += xp.where(agreed[:, copy], 1, -1) * (abs(current) < lead)
        margin[rows] = current
        total_probability[rows] += xp.exp(-scores).sum(axis=1)
        drawn += copies
        passes[active] = drawn
        # The copies that an image is sure to need still. Drawing them at once wastes none.
        needed = np.minimum(lead - to_numpy(xp.amin(abs(current), 1), "votes"), most - drawn)
        active = active[needed > 0]
        if not active.size:
            top = total_probability.argmax(axis=1)
            return Decision(to_numpy(margin >= 0, "votes"), to_numpy(top, "votes"), passes)
        copies = int(needed[needed > 0].min())
        scores = draw(active, copies)


@METHODS.register("votes")
class Votes(Method):
    defaults: ClassVar = {"draws": 32, "max_passes": 15, "lead": 2}
    tunes_draws = True

    def _table(self, rho: float, draws: int | None = None) -> np.ndarray:
        return loss_table(rho, draws or self.rule.draws, self.rule.max_passes, self.rule.lead)

    def images_needed(self, rho: float, alpha: float) -> float:
        return images_needed(self._table(rho), alpha)

    def enough_draws(self, rho: float, alpha: float) -> int:
        """Double the draws until a unanimous image costs little. Far past rho = 2, few draws prove nothing."""
        draws = self.rule.draws
        while draws < _MOST_DEFAULT_DRAWS and self._table(rho, draws)[-1] > _UNANIMOUS_SHARE * alpha:
            draws *= 2
        return draws if self._table(rho, draws)[-1] < alpha else self.rule.draws

    def fit_cell(self, scores: np.ndarray, labels: np.ndarray, rho: np.ndarray) -> CellFit:
        distinct, which = np.unique(rho, return_inverse=True)
        tables = np.array([self._table(each) for each in distinct])
        return CellFit(vote_threshold(scores, tables[which[labels]], tables[:, 0].max(), self.rule.alpha))

    def decide(self, draw: Draw, limits: np.ndarray, votes_needed: np.ndarray | None) -> Decision:
        return vote(draw, limits, self.rule.max_passes, self.rule.lead)
