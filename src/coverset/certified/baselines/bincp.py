"""BinCP (Zargarbashi and Bojchevski 2025): a quantile of each image's scores, with binomial bounds."""

import math
from typing import ClassVar

import numpy as np

from coverset.certified.baselines.fixed_draws import FixedDraws
from coverset.certified.rules import METHODS, CellFit, down
from coverset.core.threshold import threshold

# The share of alpha that is spent on confidence bounds.
_BOUNDS_SHARE = 0.1


@METHODS.register("bincp")
class BinCp(FixedDraws):
    defaults: ClassVar = {"draws": 512, "quantile": 0.5}

    def miss_rate(self, alpha: float, rho: float) -> float:
        return alpha * (1 - _BOUNDS_SHARE)

    def fit_cell(self, scores: np.ndarray, labels: np.ndarray, rho: np.ndarray) -> CellFit:
        from scipy.special import betaincinv

        draws = self.rule.draws
        rank = math.ceil(self.rule.quantile * draws - 1e-9)
        risk = self.rule.alpha * _BOUNDS_SHARE / (len(scores) + len(rho))
        counts = np.arange(draws)
        upper_bounds = betaincinv(counts + 1, draws - counts, 1 - risk)
        lower_bound = betaincinv(rank, draws - rank + 1, risk)
        quantiles = np.partition(scores, rank - 1, axis=1)[:, rank - 1]
        return CellFit(
            threshold(quantiles, self.miss_rate(self.rule.alpha, rho.max())),
            np.searchsorted(upper_bounds, down(lower_bound, rho)),
        )

    def keep(self, scores: np.ndarray, limits: np.ndarray, votes_needed: np.ndarray | None) -> np.ndarray:
        assert votes_needed is not None
        return (scores <= limits[:, None]).sum(axis=1) >= votes_needed
