"""Quantile tracking (Angelopoulos, Candès and Tibshirani 2023)."""

from functools import cached_property
from typing import ClassVar

from coverset.online.trackers.long_run import LongRunTracker
from coverset.online.trackers.scales import Scale, ScoreScale
from coverset.online.trackers.tracker import TRACKERS


@TRACKERS.register("quantile")
class Quantile(LongRunTracker):
    """Each label moves the thresholds by `step * (missed - alpha)` spreads of the calibration scores."""

    defaults: ClassVar = {"step": 0.2}

    @property
    def step(self) -> float:
        assert self.options.step is not None
        return self.options.step * self._scale.spread

    def scale(self, delay: int) -> Scale:
        return self._scale

    @cached_property
    def _scale(self) -> Scale:
        return ScoreScale(self.calibration)
