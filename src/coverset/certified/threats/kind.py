"""`ThreatKind`: the shape of a fault."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from coverset.core.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor


class ThreatKind(ABC):
    """A fault is a vector of parameters, and the radius bounds its l2 norm.

    The proof needs faults that add: applying a fault and then noise must equal applying their sum.
    The methods that have a default are safe as they are, and can only be made sharper.
    """

    # Whether each band has the radius to itself by default, instead of sharing it.
    per_band: ClassVar[bool] = False
    needs_region: ClassVar[bool] = False

    @property
    @abstractmethod
    def phrase(self) -> str:
        """What the radius bounds, to stand before "up to 0.5"."""

    @abstractmethod
    def parameter_sides(self, height: int, width: int) -> tuple[int, int]:
        """The height and width of one band's parameters."""

    @abstractmethod
    def apply(self, pixels: Tensor, parameters: Tensor) -> Tensor:
        """Faulty `pixels` (n, bands, h, w). It must not change them in place."""

    @property
    def caveat(self) -> str:
        """A sentence that the guarantee must add for this kind."""
        return ""

    def spoilt_by_clipping(self, ends: np.ndarray) -> np.ndarray:
        """Whether clipping at each of these values may have turned the fault into one of another kind."""
        return np.ones(ends.shape, dtype=bool)

    def clean_range(
        self, statistics: np.ndarray, radii: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that a faulty image's statistics can have been before the fault.

        Args:
            statistics: (n, bands, 3), the mean, the standard deviation and the mean step between neighbours.
            radii: (bands, 1).
            rows, columns: (n, 1, 1), the size of the part of each image that the statistics are of.
        """
        return np.full(statistics.shape, -np.inf), np.full(statistics.shape, np.inf)


THREAT_KINDS = Registry[type[ThreatKind]]("kind of threat")
