"""Choose sigma and the draws, and find a radius that gives useful sets, from trial draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverset.certified.rules import Rule, replay
from coverset.certified.threat import Threat
from coverset.core.classes import Classes
from coverset.core.partition import divide

# Radius over sigma. Small ratios blur the image; large ones widen the thresholds.
_RATIOS = (0.125, 0.25, 0.5, 1.0, 1.5, 2.0)
_MOST_TUNED_DRAWS = 128
# Twice the draws must shrink the sets by this share.
_WORTH_DRAWS = 0.03
_ENOUGH_FOR_A_CLASS = 20
_HALVINGS = 8


def true_scores(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The true class's scores (n, copies) among `scores` (n, copies, classes)."""
    return scores[np.arange(len(labels)), :, labels]


def with_reference(rule: Rule, scores: np.ndarray, labels: np.ndarray) -> Rule:
    """Give RSCP+ its held-out scores."""
    if rule.method != "rscp+":
        return rule
    return replace(rule, reference=np.sort(true_scores(scores, labels), axis=None))


def mean_size(rule: Rule, scores: np.ndarray, table_rows: np.ndarray) -> float:
    return float(np.maximum(1, rule.decide(replay(scores), table_rows)[0].sum(axis=1)).mean())


@dataclass
class Trials:
    """Forecasts of set size from a few labelled images.

    draw: scores (n, copies, classes) of those images at a sigma.
    cell_size: the images that each threshold of the real calibration will have.
    """

    draw: Callable[[Any, int], np.ndarray]
    labels: np.ndarray
    classes: Classes
    bands: int
    alpha: float
    by_class: bool
    cell_size: float

    def size(self, rule: Rule, threat: Threat, sigma: Any, scores: np.ndarray) -> float:
        n = len(self.labels)
        by_class = (
            self.by_class
            and np.bincount(self.labels, minlength=len(self.classes)).min() >= _ENOUGH_FOR_A_CLASS
        )
        here = n / len(self.classes) if by_class else n
        # The alpha at which these few images may miss as often as the real calibration's will.
        allowed = max(self.alpha - (1 - self.alpha) / self.cell_size, self.alpha / 4)
        partition, cells = divide(self.classes, self.labels, by_class, None)
        fitted = with_reference(rule, scores, self.labels).fit(
            true_scores(scores, self.labels)[:, : rule.draws],
            self.labels,
            partition,
            cells,
            threat.rho(threat.noise(sigma), self.bands, self.classes),
            (allowed * here + 1) / (here + 1),
        )
        return mean_size(fitted, scores, np.zeros(n, dtype=np.int64))

    def _sigma_at(self, threat: Threat, ratio: float) -> Any:
        """The sigma at which the largest radius is `ratio` standard deviations, on every band alike."""
        shape = threat.radii(self.bands, self.classes).max(axis=0)
        sigma = shape * threat.rho(threat.noise(shape), self.bands, self.classes).max() / ratio
        return float(sigma[0]) if np.ptp(sigma) == 0 else sigma.tolist()

    def choose(
        self, rule: Rule, threat: Threat, trained_sigma: Any, free_draws: bool
    ) -> tuple[Any, Rule, np.ndarray, list[dict[str, Any]]]:
        """The sigma and rule with the smallest sets, their trial scores, and all that was tried."""
        tried: list[dict[str, Any]] = []
        best: tuple[float, Any, Rule, np.ndarray] | None = None

        def attempt(sigma: Any, rule: Rule, scores: np.ndarray | None = None, margin: float = 0) -> bool:
            nonlocal best
            scores = self.draw(sigma, max(rule.draws, rule.passes)) if scores is None else scores
            size = self.size(rule, threat, sigma, scores)
            tried.append({"sigma": sigma, "draws": rule.draws, "mean_size": size})
            # While every class is kept, no step looks better than another, so the search goes on.
            stuck = best is not None and margin == 0 and best[0] >= len(self.classes) - 0.5
            if better := best is None or size < best[0] * (1 - margin):
                best = (size, sigma, rule, scores)
            return better or stuck

        start = _RATIOS.index(1.0)
        attempt(self._sigma_at(threat, 1.0), rule)
        for ratios in (_RATIOS[start - 1 :: -1], _RATIOS[start + 1 :]):
            for ratio in ratios:
                if not attempt(self._sigma_at(threat, ratio), rule):
                    break
        if trained_sigma is not None and not any(np.allclose(t["sigma"], trained_sigma) for t in tried):
            attempt(trained_sigma, rule)
        assert best is not None
        while free_draws and best[2].draws < _MOST_TUNED_DRAWS:
            _, sigma, fewer, scores = best
            more = np.concatenate([scores, self.draw(sigma, fewer.draws)], axis=1)
            if not attempt(sigma, replace(fewer, draws=2 * fewer.draws), more, _WORTH_DRAWS):
                break
        return *best[1:], tried

    def useful_threat(
        self, rule: Rule, threat: Threat, sigma: Any, scores: np.ndarray, useful_size: float
    ) -> tuple[Threat, Any, float] | None:
        """Halve the radius until the sets are useful: that threat, its sigma and its size."""
        for _ in range(_HALVINGS):
            threat = threat.scaled(0.5)
            if (size := self.size(rule, threat, sigma, scores)) <= useful_size:
                return threat, sigma, size
            weaker = self._sigma_at(threat, 1.0)
            if (size := self.size(rule, threat, weaker, self.draw(weaker, scores.shape[1]))) <= useful_size:
                return threat, weaker, size
        return None
