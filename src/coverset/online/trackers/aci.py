"""Adaptive conformal inference (Gibbs and Candès 2021)."""

from functools import cached_property
from typing import ClassVar

from coverset.online.trackers.long_run import LongRunTracker
from coverset.online.trackers.scales import AlphaScale, Scale
from coverset.online.trackers.tracker import TRACKERS


@TRACKERS.register("aci")
class Aci(LongRunTracker):
    """Each label moves alpha by `step * (alpha - missed)`."""

    defaults: ClassVar = {"step": 0.005}

    @property
    def step(self) -> float:
        assert self.options.step is not None
        return self.options.step

    def scale(self, delay: int) -> Scale:
        # With one threshold, and each label before the next image, this is the published method exactly.
        return self._published if delay == 1 and self.cell_count == 1 else self._extended

    @cached_property
    def _published(self) -> Scale:
        return AlphaScale(self.calibration, extended=False)

    @cached_property
    def _extended(self) -> Scale:
        return AlphaScale(self.calibration, extended=True)
