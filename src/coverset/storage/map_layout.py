"""The bands of a map. See docs/formats.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.sets import PredictionSets
from coverset.storage.legends import Legend

type Mark = Literal["certified", "accepted"]

CLASS_CODE = "class code"
VALID_SHARE = "valid share"
# A TIFF holds at most 65,535 bands, and up to five are not classes.
MOST_CLASSES = 65_530


@dataclass(frozen=True)
class MapLayout:
    """Set size, top class and a band for each class; and then any `mark`, the top class's code and the valid share."""

    classes: Classes
    mark: Mark | None = None
    has_valid_share: bool = False

    def __post_init__(self) -> None:
        if len(self.classes) > MOST_CLASSES:
            raise CoversetError(f"A map holds at most {MOST_CLASSES:,} classes.")

    @cached_property
    def legend(self) -> Legend:
        return Legend.of(self.classes)

    @cached_property
    def extras(self) -> list[str]:
        """The bands after the classes'."""
        present = (self.mark, self.legend.codes and CLASS_CODE, self.has_valid_share and VALID_SHARE)
        return [name for name in present if isinstance(name, str)]

    @property
    def bands(self) -> list[str]:
        return ["set size", "top class", *self.classes, *self.extras]

    def place_of(self, extra: str) -> int:
        """From 0. A class may be called as an extra band is."""
        return 2 + len(self.classes) + self.extras.index(extra)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if max([len(self.classes), *(self.legend.codes or ())]) < 255 else np.uint16)

    @property
    def nodata(self) -> int:
        return int(np.iinfo(self.dtype).max)

    def planes(
        self,
        shape: tuple[int, int],
        places: np.ndarray,
        sets: PredictionSets | None,
        marks: np.ndarray | None = None,
        valid_shares: np.ndarray | None = None,
    ) -> np.ndarray:
        """The bands (bands, h, w) with `sets` at the flat `places`, and nodata elsewhere.

        `valid_shares` (h * w,) are from 0 to 1. By default a cell is valid if it has a set.
        """
        planes = np.empty((len(self.bands), shape[0] * shape[1]), dtype=self.dtype)
        whole = len(places) == planes.shape[1] and bool((places[1:] > places[:-1]).all())
        if not whole:
            planes.fill(self.nodata)
        cells = slice(None) if whole else places
        for plane, values in zip(planes, self._layers(sets, marks) if sets else (), strict=False):
            plane[cells] = values
        if self.has_valid_share:
            planes[-1] = (
                100 * (planes[0] != self.nodata)
                if valid_shares is None
                else np.floor(100 * valid_shares + 1e-6)
            )
        return planes.reshape(-1, *shape)

    def _layers(self, sets: PredictionSets, marks: np.ndarray | None) -> list[np.ndarray | None]:
        layers = [sets.sizes, sets.top, *sets.mask.T]
        if self.mark:
            layers.append(marks)
        if self.legend.codes:
            layers.append(np.array(self.legend.codes, dtype=self.dtype).take(sets.top))
        return layers
