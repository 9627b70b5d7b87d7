"""Faults that are added to the pixels: anywhere, in a region, to a whole band, or to each column."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from coverset.certified.threats.kind import THREAT_KINDS, ThreatKind

if TYPE_CHECKING:
    from torch import Tensor

# A change of root mean square 1 moves the mean and the spread by at most 1, and a step by twice that.
_ANY_CHANGE = np.array([1, 1, 2])


class Additive(ThreatKind):
    def apply(self, pixels: Tensor, parameters: Tensor) -> Tensor:
        return pixels + parameters

    @abstractmethod
    def reach(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How far a fault of radius 1 can move each statistic."""

    def clean_range(
        self, statistics: np.ndarray, radii: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        reach = radii * self.reach(rows, columns)
        return statistics - reach, statistics + reach


@THREAT_KINDS.register("l2")
class L2(Additive):
    phrase = "a change of l2 norm"

    def parameter_sides(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def spoilt_by_clipping(self, ends: np.ndarray) -> np.ndarray:
        """Clipping moves each value back towards the clean one, which leaves a smaller fault of this kind."""
        return np.zeros(ends.shape, dtype=bool)

    def reach(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return _ANY_CHANGE / np.sqrt(rows * columns)


@THREAT_KINDS.register("region")
class Region(L2):
    needs_region = True


@THREAT_KINDS.register("offset")
class Offset(Additive):
    phrase = "an offset of"
    per_band = True

    def parameter_sides(self, height: int, width: int) -> tuple[int, int]:
        return 1, 1

    def reach(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.array([1, 0, 0])


@THREAT_KINDS.register("stripes")
class Stripes(Additive):
    phrase = "column offsets of l2 norm"

    def parameter_sides(self, height: int, width: int) -> tuple[int, int]:
        return 1, width

    def reach(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return _ANY_CHANGE / np.sqrt(columns)
