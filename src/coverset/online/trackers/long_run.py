"""What the trackers with a long-run guarantee share. docs/streams.md has the proof.

The widening follows the labels' scores, and takes no account of which sets were really issued. So late labels
cannot make it swing, but it proves nothing. The proof rests on the debt, which counts the real misses.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from coverset.core.guarantee import Guarantee
from coverset.online.trackers.scales import Scale
from coverset.online.trackers.steps import stepped, stepped_offsets
from coverset.online.trackers.tracker import Feedback, Tracker

# Misses that the debt may hold beside those of one delay, so that chance alone does not bring full sets.
_SPARE_MISSES = 20


@dataclass(frozen=True, eq=False)
class LongRunState:
    """The state of a tracker with a long-run guarantee.

    Attributes:
        widening: that of all cells.
        offsets: (cells,), what each cell adds to it.
        debt: at least the misses so far, less alpha for each label.
        delay: the longest delay that many labels have had, counted in labels.
    """

    widening: float
    offsets: np.ndarray
    debt: float
    delay: int


class LongRunTracker(Tracker[LongRunState]):
    """A gradient step on some scale. For one image at a time, the debt never comes into play."""

    @property
    @abstractmethod
    def step(self) -> float:
        """How far a miss and a hit move the widening apart."""

    @abstractmethod
    def scale(self, delay: int) -> Scale:
        """What a widening means."""

    @property
    def guarantee(self) -> Guarantee:
        assumes = (
            "This holds under any drift, if labels have a bounded delay. Any one stretch may fall short."
        )
        level = 1 - self.calibration.alpha
        return Guarantee("long-run", level, "the images whose labels are fed back", assumes)

    def start(self) -> LongRunState:
        return LongRunState(widening=0.0, offsets=np.zeros(self.cell_count), debt=0.0, delay=1)

    def update(self, state: LongRunState, feedback: Feedback) -> LongRunState:
        alpha = self.calibration.alpha
        delay = _longest_delay(state.delay, feedback.delays)
        limit = delay + _SPARE_MISSES
        debt = state.debt + int(feedback.missed.sum()) - alpha * len(feedback)
        # The widening answers for its own steps and the coming one. Aiming below alpha pays off the rest.
        unanswered = debt - state.widening / self.step - 1
        aim = alpha * (1 - min(max(unanswered / limit, 0), 1))

        scale = self.scale(delay)
        cells = feedback.cells
        needed = scale.needed(feedback)
        [widening] = stepped(
            np.array([state.widening]), needed - state.offsets[cells], np.zeros_like(cells), self.step, aim
        ).tolist()
        widening = min(max(widening, scale.least), scale.most + self.step)
        offsets = stepped_offsets(
            state.offsets, needed - widening, cells, self.step, aim, scale.least - widening
        )
        # An easy stretch must not earn a credit that excuses a long bad one.
        debt = max(debt, widening / self.step - limit)
        return LongRunState(widening, offsets, debt, delay)

    def thresholds(self, state: LongRunState) -> np.ndarray:
        if state.debt - state.widening / self.step >= state.delay + _SPARE_MISSES:
            return np.full(self.cell_count, np.inf)
        return self.scale(state.delay).thresholds(state.widening + state.offsets)


def _longest_delay(so_far: int, delays: np.ndarray) -> int:
    """Each later label adds at most 1, so that a few stragglers do not loosen the limit on the debt."""
    later = np.count_nonzero(delays > so_far)
    return int(max(so_far, min(delays.max(), so_far + later)))
