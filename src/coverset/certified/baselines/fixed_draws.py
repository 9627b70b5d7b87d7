"""The base of the methods that draw the same number of copies of every image."""

from abc import abstractmethod

import numpy as np

from coverset.certified.rules import Decision, Draw, Method
from coverset.core.inputs import to_numpy
from coverset.core.threshold import images_needed


class FixedDraws(Method):
    @abstractmethod
    def miss_rate(self, alpha: float, rho: float) -> float:
        """The miss rate that it calibrates at."""

    @abstractmethod
    def keep(self, scores: np.ndarray, limits: np.ndarray, votes_needed: np.ndarray | None) -> np.ndarray:
        """The mask (n, classes) of `scores` (n, draws, classes)."""

    def images_needed(self, rho: float, alpha: float) -> float:
        return images_needed(self.miss_rate(alpha, rho))

    def decide(self, draw: Draw, limits: np.ndarray, votes_needed: np.ndarray | None) -> Decision:
        scores = to_numpy(draw(np.arange(len(limits)), self.rule.draws), "scores")
        top = np.exp(-scores).sum(axis=1).argmax(axis=1)
        return Decision(self.keep(scores, limits, votes_needed), top, np.full(len(limits), self.rule.draws))
