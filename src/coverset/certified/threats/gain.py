"""A factor on each band. Its logarithm is the parameter, so that two gains add."""

from typing import TYPE_CHECKING

import numpy as np

from coverset.certified.threats.kind import THREAT_KINDS, ThreatKind

if TYPE_CHECKING:
    from torch import Tensor


@THREAT_KINDS.register("gain")
class Gain(ThreatKind):
    phrase = "a log-gain of"
    per_band = True
    caveat = "Rounding the faulty values to whole numbers is outside the proof."

    def parameter_sides(self, height: int, width: int) -> tuple[int, int]:
        return 1, 1

    def apply(self, pixels: Tensor, parameters: Tensor) -> Tensor:
        return pixels * parameters.exp()

    def spoilt_by_clipping(self, ends: np.ndarray) -> np.ndarray:
        """No gain takes a value across 0."""
        return ends != 0

    def clean_range(
        self, statistics: np.ndarray, radii: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shrunk = statistics * np.exp(-radii)
        grown = statistics * np.exp(radii)
        return np.minimum(shrunk, grown), np.maximum(shrunk, grown)
