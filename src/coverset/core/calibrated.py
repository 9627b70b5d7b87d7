"""What the three kinds of calibration have in common: plain, multi-label and certified."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from coverset.core.classes import Classes
from coverset.core.guarantee import Guarantee
from coverset.core.image_record import ImageRecord
from coverset.core.outputs import Outputs
from coverset.core.provenance import ModelRecord
from coverset.core.signals import Signals


class CellCounts(NamedTuple):
    """For each threshold that some new images meet: how many do, and how many calibration images set it."""

    new: np.ndarray
    calibration: np.ndarray


class Calibrated(Protocol):
    """A `Calibration`, a `MultiLabelCalibration` or a `Certificate`."""

    @property
    def alpha(self) -> float:
        """The share of misses that it allows."""

    @property
    def classes(self) -> Classes:
        """The model's classes."""

    @property
    def guarantee(self) -> Guarantee:
        """What its sets promise."""

    @property
    def image_count(self) -> int:
        """How many images calibrated it."""

    @property
    def signals(self) -> Signals:
        """Those images' signals, against which new images are tested."""

    @property
    def image_record(self) -> ImageRecord | None:
        """What those images were like, unless it was made from bare outputs."""

    @property
    def model(self) -> ModelRecord | None:
        """The classifier, unless it was made from bare outputs."""

    @property
    def vae(self) -> ModelRecord | None:
        """The VAE that gave the reconstruction loss, if one did."""

    def with_alpha(self, alpha: float) -> Self:
        """The same calibration at another miss rate."""

    def signals_of(self, outputs: Outputs) -> Signals:
        """The signals of new images, with the top class and its confidence."""

    def cell_counts(self, labels: np.ndarray, groups: np.ndarray | None) -> CellCounts:
        """How new images with these true classes and groups are spread over the thresholds."""
