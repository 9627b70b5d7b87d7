"""RCP1 (Zargarbashi, Akhondzadeh and Bojchevski 2025): one draw at both stages."""

import numpy as np

from coverset.certified.baselines.fixed_draws import FixedDraws
from coverset.certified.rules import METHODS, CellFit, down
from coverset.core.threshold import threshold


@METHODS.register("rcp1")
class Rcp1(FixedDraws):
    def miss_rate(self, alpha: float, rho: float) -> float:
        return max(float(down(alpha, rho)), 1e-15)

    def fit_cell(self, scores: np.ndarray, labels: np.ndarray, rho: np.ndarray) -> CellFit:
        return CellFit(threshold(scores[:, 0], self.miss_rate(self.rule.alpha, rho.max())))

    def keep(self, scores: np.ndarray, limits: np.ndarray, votes_needed: np.ndarray | None) -> np.ndarray:
        return scores[:, 0] <= limits
