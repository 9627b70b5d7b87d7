"""`Tracker`, which each tracker implements, and the `Feedback` that it learns from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import check_positive, refuse_unused
from coverset.core.guarantee import Guarantee
from coverset.core.registry import Registry


@dataclass(frozen=True, eq=False)
class Feedback:
    """Labelled images, with one value an image in each array.

    Attributes:
        scores: the true class's score.
        cells: the threshold that applies to it, as `Partition` numbers them.
        missed: whether the set that was issued lacked the true class.
        filled: whether that set was the top class alone and right, so that a lower threshold changes nothing.
        times: how many images the stream had issued by the end of this one's batch.
        delays: how many labels have arrived since its set was issued, its own included.
    """

    scores: np.ndarray
    cells: np.ndarray
    missed: np.ndarray
    filled: np.ndarray
    times: np.ndarray
    delays: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def rows(self, chosen: np.ndarray) -> Feedback:
        return Feedback(**{name: values[chosen] for name, values in vars(self).items()})

    @classmethod
    def joined(cls, parts: Sequence[Feedback]) -> Feedback:
        """Feedback that came in this order. Each part's delays grow by the labels that came after it."""
        if len(parts) == 1:
            return parts[0]
        whole = {name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
        lengths = np.array([len(part) for part in parts])
        whole["delays"] += (lengths.sum() - lengths.cumsum()).repeat(lengths)
        return cls(**whole)


@dataclass(frozen=True)
class TrackerOptions:
    """A tracker's name and its options. An option is None where the tracker does not take it."""

    method: str
    step: float | None = None
    half_life: float | None = None

    def completed(self) -> TrackerOptions:
        """These options with the tracker's defaults. One that it does not take raises `CoversetError`."""
        defaults = TRACKERS.named(self.method).defaults
        given = {name: value for name, value in vars(self).items() if name != "method" and value is not None}
        unused = {name: value for name, value in given.items() if name not in defaults}
        refuse_unused(f"on the {self.method} tracker", **unused)
        for name, value in given.items():
            check_positive(f"`{name}=`", value)
        chosen = {name: float(value) for name, value in {**defaults, **given}.items()}
        return TrackerOptions(self.method, **chosen)


class Tracker[State](ABC):
    """One way to move the thresholds. It changes nothing itself: its state goes in and comes out.

    `State` is a dataclass of numbers and arrays. A state file holds its fields in their order.
    """

    # The options that it takes, with their defaults.
    defaults: ClassVar[Mapping[str, float]] = {}

    def __init__(self, calibration: Calibration, options: TrackerOptions) -> None:
        self.calibration = calibration
        self.options = options
        self.cell_count = math.prod(calibration.partition.shape)

    @property
    def guarantee(self) -> Guarantee:
        reason = f"They follow the labels that are fed back, by {self.options.method}."
        return Guarantee("estimated", 1 - self.calibration.alpha, "images", reason)

    @abstractmethod
    def start(self) -> State:
        """The state before any label."""

    @abstractmethod
    def update(self, state: State, feedback: Feedback) -> State:
        """The state after all the labels, one or more, that arrived between two calls of `predict`."""

    @abstractmethod
    def thresholds(self, state: State) -> np.ndarray:
        """The threshold of each cell (cells,)."""


TRACKERS = Registry[type[Tracker]]("tracker")
