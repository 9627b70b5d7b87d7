"""Adapters, and what they hand back to the one rule that makes sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.registry import Registry
from coverset.core.shift_result import Shift

if TYPE_CHECKING:
    from coverset.core.calibration import Calibration

_LARGEST_LOG = 30


@dataclass(frozen=True, eq=False)
class PerImage:
    """A positive number for each image: a signal itself, or exp of a linear function of signals."""

    signals: tuple[str, ...]
    coefficients: np.ndarray | None = None
    intercept: float = 0.0

    def features(self, signals: Mapping[str, np.ndarray]) -> np.ndarray:
        if missing := [name for name in self.signals if name not in signals]:
            raise CoversetError(
                f"This method needs each image's {missing[0]}. Give images, or the outputs that infer makes."
            )
        return np.column_stack([signals[name].astype(np.float32) for name in self.signals])

    def __call__(self, signals: Mapping[str, np.ndarray]) -> np.ndarray:
        features = self.features(signals)
        if self.coefficients is None:
            return signals[self.signals[0]]
        return np.exp(np.clip(features @ self.coefficients + self.intercept, -_LARGEST_LOG, _LARGEST_LOG))


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A change to the thresholds, chosen from unlabelled images.

    Attributes:
        method: the adapter's name, for the guarantee's sentence.
        thresholds: (groups or 1, classes or 1), in place of the calibration's.
        offset: added to every threshold.
        weights, own_weight: the masses of the calibration images (n,), and of each new image.
        scale: multiplies each new image's thresholds.
        changes_sets: False if the adapter found nothing to adapt to, so that the guarantee stands.
        shift: what the adapter's own test for a shift found, if it has one.
        batch: the checksum of the outputs that it was chosen from.
        figures: numbers that explain the change.
    """

    method: str
    _: KW_ONLY
    thresholds: np.ndarray | None = None
    offset: float = 0.0
    weights: np.ndarray | None = None
    own_weight: PerImage | None = None
    scale: PerImage | None = None
    changes_sets: bool = True
    shift: Shift | None = None
    batch: int | None = None
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def is_void(self) -> bool:
        """Whether it leaves the thresholds and the guarantee as they are."""
        return not (self.changes_sets or self.offset) and self.thresholds is None and self.weights is None

    @property
    def diagnostics(self) -> dict[str, Any]:
        """`shift` and `figures` in one dict."""
        return {**(self.shift.to_dict() if self.shift else {}), **self.figures}


type AdapterFunction = Callable[["Calibration", Outputs], Adaptation]


class Adapter(ABC):
    """A way to adapt a calibration to new images without labels."""

    def check(self, calibration: Calibration) -> None:
        """Refuse a calibration that this method cannot adapt. It is called before any image is read."""
        if calibration.weights is not None:
            raise CoversetError(
                "This calibration's weights already describe the shift, so it cannot be adapted."
            )
        if not calibration.score.calibrated:
            raise CoversetError(
                f"The {calibration.score.name} score is not calibrated, so it cannot be adapted. Use another."
            )

    @abstractmethod
    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        """The change for these outputs. `calibration` is not yet adapted."""


# Filled by the package `shift`.
ADAPTERS = Registry[type[Adapter]]("method of adaptation")


@dataclass(frozen=True)
class _OwnAdapter(Adapter):
    function: AdapterFunction

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        adaptation = self.function(calibration, new)
        if not isinstance(adaptation, Adaptation):
            raise CoversetError(f"An adapter must return a cs.Adaptation, not {type(adaptation).__name__}.")
        return adaptation


def adapter_of(method: str | Adapter | AdapterFunction) -> Adapter:
    if isinstance(method, Adapter):
        return method
    return _OwnAdapter(method) if callable(method) else ADAPTERS.named(method)()


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """What corrupted copies of the calibration images showed, one row a batch. Row 0 is the clean batch.

    Attributes:
        descriptors: (batches, 3), which need no labels.
        sharpness: (batches,), the log of the inverse temperature at which the model predicts its own coverage.
        images: (batches,), each batch's size.
        aligned: the same batches through a model whose norm layers were aligned with each.
        gains: (batches,), the log of the set size with that model over the size without, at equal coverage.
        norm_statistics: what the alignment restores.
    """

    descriptors: np.ndarray
    sharpness: np.ndarray
    images: np.ndarray
    aligned: Rehearsal | None = None
    gains: np.ndarray | None = None
    norm_statistics: list[np.ndarray] = field(default_factory=list)
