"""APS and its relatives. The docstring of `Score` names their papers."""

from typing import ClassVar

import numpy as np

from coverset.core.rows import MASS_UNITS, Ranking, Rows
from coverset.core.scores.by_rank import ByRank
from coverset.core.scores.score import SCORES


@SCORES.register("aps")
class Aps(ByRank):
    defaults: ClassVar[dict[str, object]] = {"randomize": True}
    uses_place = False

    def of_ranking(self, rows: Rows, ranking: Ranking, share: np.ndarray) -> np.ndarray:
        scores = share * ranking.own
        scores += ranking.above
        scores *= 1 / MASS_UNITS
        return scores


@SCORES.register("raps")
class Raps(Aps):
    defaults: ClassVar = {"randomize": True, "penalty": 0.01, "free_ranks": 5}
    uses_place = True

    def of_ranking(self, rows: Rows, ranking: Ranking, share: np.ndarray) -> np.ndarray:
        penalised_ranks = np.maximum(0, ranking.place + 1 - self.options.free_ranks)
        return super().of_ranking(rows, ranking, share) + self.options.penalty * penalised_ranks


@SCORES.register("naive")
class Naive(Aps):
    """The mass of the likelier classes alone, so that classes are added until they reach 1 - alpha."""

    defaults: ClassVar = {}
    calibrated = False

    def share(self, rows: Rows, seed: int) -> np.ndarray:
        return np.zeros(rows.peak.shape)


@SCORES.register("saps")
class Saps(ByRank):
    defaults: ClassVar = {"randomize": True, "penalty": 0.2}

    def of_ranking(self, rows: Rows, ranking: Ranking, share: np.ndarray) -> np.ndarray:
        best = rows.probability(rows.peak)
        further = best + self.options.penalty * (ranking.place - 1 + share)
        return np.where(ranking.place == 0, share * best, further)


@SCORES.register("topk")
class TopK(ByRank):
    defaults: ClassVar = {"randomize": False}

    def of_ranking(self, rows: Rows, ranking: Ranking, share: np.ndarray) -> np.ndarray:
        return ranking.place + share
