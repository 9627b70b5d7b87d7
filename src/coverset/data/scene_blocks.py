"""A scene in the blocks that a pixel model runs on."""

import copy
import math
from typing import Self

import numpy as np
from rasterio.windows import Window

from coverset.core.errors import CoversetError
from coverset.core.image_record import SceneRecord
from coverset.data.imagery import Imagery
from coverset.data.scenes import Windows

MOST_PIXELS = 4_000_000_000
# A block's outputs stay within a few megabytes, and two by two fill a tile of the map.
_SIDE = 256


class Blocks(Windows):
    """Windows that overlap by their margins, and whose cores cover the scene once.

    Labelled pixels are judged in the same blocks as a map's are, so that both get the very same outputs.

    Attributes:
        cells: each block's place in the grid of `shape`, counted along the rows.
    """

    def __init__(self, imagery: Imagery, record: SceneRecord) -> None:
        super().__init__(imagery, record)
        if math.prod(self.size) > MOST_PIXELS:
            raise CoversetError(
                f"{imagery.label} passes the limit of {MOST_PIXELS:,} pixels. Map it in parts."
            )
        if record.margin is None:  # the model sees each pixel's own window alone
            self._margin = self.window[0] // 2
            self._step = (_SIDE, _SIDE)
        else:
            self._margin = record.margin
            self._step = (self.window[0] - 2 * record.margin, self.window[1] - 2 * record.margin)
        self.shape = tuple(math.ceil(side / step) for side, step in zip(self.size, self._step, strict=True))
        self._keep(np.arange(math.prod(self.shape)))

    def _keep(self, cells: np.ndarray) -> None:
        self.cells = cells
        self.ids = [
            f"at row {core.row_off}, column {core.col_off}" for core in map(self.core_of, range(len(cells)))
        ]

    def cells_of(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return rows // self._step[0] * self.shape[1] + columns // self._step[1]

    def only(self, cells: np.ndarray) -> Self:
        blocks = copy.copy(self)
        blocks._keep(cells)
        return blocks

    def warn_of_empty(self, empty: np.ndarray) -> None:
        """A map shows where it has no sets."""

    def core_of(self, index: int) -> Window:
        """The pixels that take their outputs from this block."""
        row, column = divmod(int(self.cells[index]), self.shape[1])
        height, width = self._step
        top, left = row * height, column * width
        return Window(left, top, min(width, self.size[1] - left), min(height, self.size[0] - top))

    def window_of(self, index: int) -> Window:
        core = self.core_of(index)
        top, left = core.row_off - self._margin, core.col_off - self._margin
        if self.scene_record.margin is not None:
            return self.inward(top, left)
        return Window(left, top, core.width + 2 * self._margin, core.height + 2 * self._margin)
