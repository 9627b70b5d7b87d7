"""Dynamically tuned adaptive conformal inference (Gibbs and Candès 2024)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset.online.trackers.scales import AlphaScale
from coverset.online.trackers.steps import stepped, stepped_offsets
from coverset.online.trackers.tracker import TRACKERS, Feedback, Tracker

_EXPERT_STEPS = 0.001 * 2.0 ** np.arange(8)
_EXPERTS = len(_EXPERT_STEPS)
# It competes with the best expert over stretches of this many labels.
_HORIZON = 500
# What classes and groups move their own offsets by, as in ACI.
_OFFSET_STEP = 0.005


@dataclass(frozen=True, eq=False)
class DtaciState:
    """The state of the experts.

    Attributes:
        widenings, weights: (experts,).
        carried: (experts,), the part of a miss that each has yet to step for.
        offsets: (cells,), what each cell adds to the experts' mean.
    """

    widenings: np.ndarray
    carried: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray


@TRACKERS.register("dtaci")
class Dtaci(Tracker[DtaciState]):
    """ACI with eight steps at once, mixed by exponential weights on the pinball loss."""

    @cached_property
    def _scale(self) -> AlphaScale:
        return AlphaScale(self.calibration, extended=True)

    def start(self) -> DtaciState:
        return DtaciState(
            widenings=np.zeros(_EXPERTS),
            carried=np.zeros(_EXPERTS),
            weights=np.full(_EXPERTS, 1 / _EXPERTS),
            offsets=np.zeros(self.cell_count),
        )

    def update(self, state: DtaciState, feedback: Feedback) -> DtaciState:
        alpha = self.calibration.alpha
        least = self._scale.least
        needed = self._scale.needed(feedback)
        # An image that is always covered has a p-value of 1.
        shared = np.maximum(needed - state.offsets[feedback.cells], alpha - 1)
        weights = self._reweighted(state, shared)
        experts = np.arange(_EXPERTS).repeat(len(feedback))
        before = state.widenings + _EXPERT_STEPS * state.carried
        widenings = stepped(before, np.tile(shared, _EXPERTS), experts, _EXPERT_STEPS, alpha)
        # A step that ends on a label counts it as part of a miss. Dropping the rest would lower the coverage.
        misses = (widenings - before) / _EXPERT_STEPS + alpha * len(feedback)
        carried = np.ceil(misses.round(6)) - misses
        widenings = np.maximum(widenings, least)
        mean = widenings @ weights
        offsets = stepped_offsets(
            state.offsets, needed - mean, feedback.cells, _OFFSET_STEP, alpha, least - mean
        )
        return DtaciState(widenings, carried, weights, offsets)

    def _reweighted(self, state: DtaciState, needed: np.ndarray) -> np.ndarray:
        alpha = self.calibration.alpha
        surplus = state.widenings - needed[:, None]
        losses = (alpha * surplus - np.minimum(surplus, 0)).sum(axis=0)
        rate = math.sqrt(3 / _HORIZON * (math.log(_EXPERTS * _HORIZON) + 2)) / (alpha * (1 - alpha))
        weights = state.weights * np.exp(-rate * (losses - losses.min()))
        kept = (1 - 0.5 / _HORIZON) ** len(needed)
        return kept * weights / weights.sum() + (1 - kept) / _EXPERTS

    def thresholds(self, state: DtaciState) -> np.ndarray:
        return self._scale.thresholds(state.widenings @ state.weights + state.offsets)
