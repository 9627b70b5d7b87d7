"""What an adapter hands back to the one rule that makes sets."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError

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
                f"This method needs each image's {missing[0]}. Give Outputs from cs.infer, not bare logits."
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

    thresholds: (groups or 1, classes or 1), in place of the calibration's.
    offset: added to every threshold.
    weights, own_weight: the masses of the calibration images (n,), and of each new image.
    scale: multiplies each new image's thresholds.
    diagnostics: figures that explain the change.
    """

    method: str
    _: KW_ONLY
    thresholds: np.ndarray | None = None
    offset: float = 0.0
    weights: np.ndarray | None = None
    own_weight: PerImage | None = None
    scale: PerImage | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @property
    def changes_sets(self) -> bool:
        """False only where the default found nothing to adapt to."""
        return self.method != "auto" or self.thresholds is not None


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """What spoiled copies of the calibration images taught, one row a batch. Row 0 is the clean batch.

    descriptors: (batches, 3), which need no labels.
    sharpness: (batches,), how far the model's probabilities could be trusted.
    images: (batches,), each batch's size.
    aligned: the same batches through a model whose norm layers were aligned with each.
    gains: (batches,), the log of the set size with that model over the size without, at equal coverage.
    norm_statistics: what the alignment restores.
    """

    descriptors: np.ndarray
    sharpness: np.ndarray
    images: np.ndarray
    aligned: "Rehearsal | None" = None
    gains: np.ndarray | None = None
    norm_statistics: list[np.ndarray] = field(default_factory=list)
