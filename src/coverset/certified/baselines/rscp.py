"""RSCP (Gendler et al. 2022), by class as in docs/papers.md or global, and RSCP+ (Yan, Romano and Weng 2024)."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from coverset.certified.baselines.fixed_draws import FixedDraws
from coverset.certified.rules import METHODS, CellFit, Rule, up
from coverset.certified.threat import Threat
from coverset.core.threshold import threshold

# The share of alpha that RSCP+ spends on each of its two confidence bounds.
_BOUND_SHARE = 0.01
_PTT_STEEPNESS = 400


@METHODS.register("rscp")
class Rscp(FixedDraws):
    """The mean of a bounded score over the copies, against a threshold that is raised by the radius."""

    defaults: ClassVar = {"draws": 256}
    unproved: ClassVar[str | None] = "RSCP ignores its Monte Carlo error."

    def miss_rate(self, alpha: float, rho: float) -> float:
        return alpha

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        """1 - p."""
        return -np.expm1(-scores.astype(np.float64))

    def calibration_slack(self) -> float:
        return 0.0

    def fit_cell(self, scores: np.ndarray, labels: np.ndarray, rho: np.ndarray) -> CellFit:
        limit = threshold(self.bounded(scores).mean(axis=1), self.miss_rate(self.rule.alpha, rho.max()))
        return CellFit(up(limit + self.calibration_slack(), rho))

    def keep(self, scores: np.ndarray, limits: np.ndarray, votes_needed: np.ndarray | None) -> np.ndarray:
        return self.bounded(scores).mean(axis=1) <= limits


@METHODS.register("rscp-global")
class GlobalRscp(Rscp):
    by_class = False

    def threat_for(self, threat: Threat) -> Threat:
        """The largest radius on every band, pixel and class: all that a global method can express."""
        kind = "l2" if threat.formula.needs_region else threat.kind
        return replace(threat, kind=kind, bands=None, region=None, radius=threat.largest)


@METHODS.register("rscp+")
class RscpPlus(Rscp):
    """RSCP with Hoeffding's bound at calibration and the empirical Bernstein bound at prediction."""

    unproved = None
    fewest_draws = 2
    needs_held_out = True

    def miss_rate(self, alpha: float, rho: float) -> float:
        return alpha * (1 - 2 * _BOUND_SHARE)

    def with_held_out(self, scores: np.ndarray) -> Rule:
        return replace(self.rule, reference=np.sort(scores, axis=None))

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        """A steep sigmoid of the rank among held-out scores (PTT), without which every class is kept."""
        assert self.rule.reference is not None
        share = np.searchsorted(self.rule.reference, scores) / len(self.rule.reference)
        return (1 + np.tanh((share - 1 + self.rule.alpha) * _PTT_STEEPNESS / 2)) / 2

    def calibration_slack(self) -> float:
        return math.sqrt(-math.log(self.rule.alpha * _BOUND_SHARE) / (2 * self.rule.draws))

    def keep(self, scores: np.ndarray, limits: np.ndarray, votes_needed: np.ndarray | None) -> np.ndarray:
        bounded = self.bounded(scores)
        draws = self.rule.draws
        log_term = math.log(2 / (self.rule.alpha * _BOUND_SHARE))
        slack = np.sqrt(2 * bounded.var(axis=1, ddof=1) * log_term / draws) + 7 * log_term / (3 * (draws - 1))
        return bounded.mean(axis=1) - slack <= limits
