"""Choose sigma and the draws, and find a radius that gives useful sets, from trial draws."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from coverset.certified.amounts import Amount
from coverset.certified.certificate import Trial
from coverset.certified.rules import Rule, replay
from coverset.certified.threat import Threat
from coverset.core.classes import Classes
from coverset.core.partition import divide

# Radius over sigma, tried outwards from 1. Small ratios blur the image; large ones widen the thresholds.
_SMALLER_RATIOS = (0.5, 0.25, 0.125)
_LARGER_RATIOS = (1.5, 2.0)
_MOST_TUNED_DRAWS = 128
# Twice the draws must shrink the sets by this share.
_WORTH_DRAWS = 0.03
_ENOUGH_FOR_A_CLASS = 20
_HALVINGS = 8


def true_scores(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The true class's scores (n, copies) among `scores` (n, copies, classes)."""
    return scores[np.arange(len(labels)), :, labels]


def mean_size(rule: Rule, scores: np.ndarray, table_rows: np.ndarray) -> float:
    sizes = rule.decide(replay(scores), table_rows).mask.sum(axis=1)
    return float(np.maximum(1, sizes).mean())


class Candidate(NamedTuple):
    """A threat, a sigma and a rule, with their trial scores and the mean set size that those gave."""

    threat: Threat
    sigma: Amount
    rule: Rule
    scores: np.ndarray
    size: float


@dataclass
class Trials:
    """Forecasts of set size from a few labelled images.

    Attributes:
        draw: scores (n, copies, classes) of those images at a sigma.
        cell_size: the images that each threshold of the real calibration will have.
        tried: every forecast so far.
    """

    draw: Callable[[Amount, int], np.ndarray]
    labels: np.ndarray
    classes: Classes
    bands: int
    alpha: float
    by_class: bool
    cell_size: float
    tried: list[Trial] = field(default_factory=list)

    def attempt(
        self, threat: Threat, sigma: Amount, rule: Rule, scores: np.ndarray | None = None
    ) -> Candidate:
        scores = self.draw(sigma, max(rule.draws, rule.passes)) if scores is None else scores
        n = len(self.labels)
        fewest = np.bincount(self.labels, minlength=len(self.classes)).min().item()
        by_class = self.by_class and fewest >= _ENOUGH_FOR_A_CLASS
        here = n / len(self.classes) if by_class else n
        # The alpha at which these few images may miss as often as the real calibration's will.
        allowed = max(self.alpha - (1 - self.alpha) / self.cell_size, self.alpha / 4)
        alpha = (allowed * here + 1) / (here + 1)
        partition, cells = divide(self.classes, self.labels, by_class, None)
        own = true_scores(scores, self.labels)
        rho = threat.rho(threat.noise(sigma), self.bands, self.classes)
        fitted = rule.formula.with_held_out(own).fit(own, self.labels, partition, cells, rho, alpha)
        size = mean_size(fitted, scores, np.zeros(n, dtype=np.int64))
        self.tried.append(Trial(sigma, rule.draws, size))
        return Candidate(threat, sigma, rule, scores, size)

    def _sigma_at(self, threat: Threat, ratio: float) -> Amount:
        """The sigma at which the largest radius is `ratio` standard deviations, on every band alike."""
        shape = threat.radii(self.bands, self.classes).max(axis=0)
        sigma = shape * threat.rho(threat.noise(shape), self.bands, self.classes).max() / ratio
        return float(sigma[0]) if np.ptp(sigma) == 0 else sigma.tolist()

    def choose(self, rule: Rule, threat: Threat, trained_sigma: Amount | None) -> Candidate:
        """The sigma and the draws with the smallest sets."""
        best = self.attempt(threat, self._sigma_at(threat, 1.0), rule)
        for ratios in (_SMALLER_RATIOS, _LARGER_RATIOS):
            for ratio in ratios:
                candidate = self.attempt(threat, self._sigma_at(threat, ratio), rule)
                # While every class is kept, no step looks better than another, so the search goes on.
                keeps_all = best.size >= len(self.classes) - 0.5
                if candidate.size < best.size:
                    best = candidate
                elif not keeps_all:
                    break
        if trained_sigma is not None and not any(np.allclose(t.sigma, trained_sigma) for t in self.tried):
            best = min(best, self.attempt(threat, trained_sigma, rule), key=lambda each: each.size)
        return self._with_more_draws(best) if rule.formula.tunes_draws and not rule.fixed_draws else best

    def _with_more_draws(self, best: Candidate) -> Candidate:
        while best.rule.draws < _MOST_TUNED_DRAWS:
            scores = np.concatenate([best.scores, self.draw(best.sigma, best.rule.draws)], axis=1)
            doubled = self.attempt(
                best.threat, best.sigma, replace(best.rule, draws=2 * best.rule.draws), scores
            )
            if doubled.size >= best.size * (1 - _WORTH_DRAWS):
                break
            best = doubled
        return best

    def useful_threat(
        self, rule: Rule, threat: Threat, sigma: Amount, scores: np.ndarray, useful_size: float
    ) -> Candidate | None:
        """Halve the radius until the sets are useful, with this sigma or with one to match."""
        for _ in range(_HALVINGS):
            threat = threat.scaled(0.5)
            candidate = self.attempt(threat, sigma, rule, scores)
            if candidate.size > useful_size:
                candidate = self.attempt(threat, self._sigma_at(threat, 1.0), rule)
            if candidate.size <= useful_size:
                return candidate
        return None
