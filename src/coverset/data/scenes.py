"""A large raster as a source of windows."""

import copy
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from rasterio.windows import Window

from coverset.core.errors import CoversetError, check_count
from coverset.core.given import BandNames
from coverset.core.image_record import SceneRecord
from coverset.core.paths import PathLike
from coverset.data.imagery import Imagery, OpenImagery
from coverset.data.pictures import MOST_VALUES, Picture, UnreadableError, Wanted, either
from coverset.data.source import Description, Source

MOST_WINDOWS = 4_000_000
# Under a mask, what is missing is mostly cloud, and a window must show more of the ground than otherwise.
_MIN_VALID_IF_MASKED = 0.75


class Windows(Source):
    """Parts of a scene, each of the size `window`. `record` says how a model takes them."""

    scene_record: SceneRecord

    def __init__(self, imagery: Imagery, record: SceneRecord, min_valid: float | None = None) -> None:
        if min_valid is not None and not (isinstance(min_valid, Real) and 0 <= min_valid <= 1):
            raise CoversetError(f"`min_valid=` is a share from 0 to 1, such as 0.8, not {min_valid!r}.")
        assert record.window is not None
        self.imagery = imagery
        self.scene_record = record
        self.window = list(record.window)
        self.size = imagery.grid.shape
        self.description = Description(image_bands=imagery.image_bands)
        if record.per_pixel:
            self.min_valid = 0.0
        elif min_valid is not None or imagery.masks:
            self.min_valid = _MIN_VALID_IF_MASKED if min_valid is None else min_valid
        if not record.per_pixel and any(np.greater(self.window, self.size)):
            raise CoversetError(
                f"{imagery.label} is {self.size[0]} x {self.size[1]} pixels, smaller than one window of {self.window}."
            )
        if math.prod(self.window) * imagery.band_count > MOST_VALUES:
            raise CoversetError(
                f"A window of {self.window} passes the limits of {MOST_VALUES:,} values. Change it."
            )
        self._open: OpenImagery | None = None

    def window_of(self, index: int) -> Window:
        raise NotImplementedError

    def inward(self, top: int, left: int) -> Window:
        """The window that starts there, moved into the scene as far as it needs to be whole."""
        row, column = (
            max(0, min(start, side - length))
            for start, side, length in zip((top, left), self.size, self.window, strict=True)
        )
        return Window(column, row, self.window[1], self.window[0])

    def name_of(self, index: int) -> str:
        return f"{Path(self.imagery.label).name}, window {self.ids[index]}"

    def read(self, index: int, wanted: Wanted) -> Picture:
        opened = self._open or OpenImagery(self.imagery)
        try:
            picture = opened.read(self.window_of(index), wanted)
        finally:
            if opened is not self._open:
                opened.close()
        if (self.per_pixel or self.imagery.masks) and picture.zero_may_be_fill and len(picture.pixels) > 1:
            # As a tile of nothing but zeros gets no set, so does such a pixel.
            empty = np.broadcast_to(~picture.pixels.any(axis=0), picture.pixels.shape)
            return replace(picture, missing=either(picture.missing, empty), zero_may_be_fill=False)
        return picture

    def files(self) -> list[Path]:
        return self.imagery.files()

    def stamp(self, indices: Sequence[int]) -> str:
        files = (self._open or OpenImagery(self.imagery)).stamp()
        return str((files, self.scene_record, self.min_valid, self.window_of(indices[-1])))

    def for_job(self) -> Self:
        windows = copy.copy(self)
        windows._open = OpenImagery(self.imagery)
        return windows

    def close(self) -> None:
        if self._open:
            self._open.close()


class Scene(Windows):
    """A scene of any size, cut into a grid of cells.

    Each cell is judged by the window centred on it. At the scene's edge the window moves inwards, so that it
    stays whole. Pass a Scene wherever images go, and then its sets to `write_map`. It holds no file open.

    Args:
        path: a GeoTIFF, JPEG 2000 or VRT, also as a URL or a GDAL path; a Sentinel-2 or Landsat product; a folder,
            an archive or a pattern of band files; or an xarray DataArray.
        window: one side in pixels, or height and width.
        stride: the pixels from one cell to the next. By default, the window.
        bands: those of a product to read. By default, all.
        resolution: the metres to resample a product to. By default, those of its finest band.
        mask: a raster that is not 0, or polygons, where the ground is hidden. "none" does without a product's own.
        min_valid: the share of a window that must be valid for it to get a set: 0.75 with a mask, or else 0.25.

    Attributes:
        shape: the rows and columns of cells. `size` is those of pixels.
        crs, transform, control_points, rpcs: the raster's place on the Earth, as rasterio gives it.

    Raises:
        CoversetError: the raster cannot be opened, is smaller than a window, or passes a limit.
    """

    def __init__(
        self,
        path: Any,
        window: Any,
        stride: Any = None,
        *,
        bands: BandNames | None = None,
        resolution: float | None = None,
        mask: PathLike | None = None,
        min_valid: float | None = None,
    ) -> None:
        sides = window_sides(window)
        self.stride = list(sides if stride is None else window_sides(stride))
        imagery = (
            path
            if isinstance(path, Imagery)
            else Imagery(path, bands=bands, resolution=resolution, mask=mask)
        )
        super().__init__(imagery, replace(imagery.record, window=sides), min_valid)
        self.path = Path(imagery.label).expanduser().absolute()
        self.crs = imagery.grid.crs
        self.transform = imagery.grid.transform
        self.control_points = imagery.control_points
        self.rpcs = imagery.rpcs
        self.shape = tuple(math.ceil(side / step) for side, step in zip(self.size, self.stride, strict=True))
        if math.prod(self.shape) > MOST_WINDOWS:
            raise CoversetError(
                f"{math.prod(self.shape):,} windows of {self.window} pass the limits of {MOST_WINDOWS:,} windows. "
                "Change the window or the stride, or map the scene in parts."
            )
        self.ids = [f"{row}_{column}" for row in range(self.shape[0]) for column in range(self.shape[1])]
        self.is_masked = bool(imagery.masks or imagery.product) or min_valid is not None

    def valid_shares(self, places: np.ndarray, nodata: np.ndarray | None) -> np.ndarray:
        """Each cell's share of valid values, given the share of `nodata` in those at `places`, which have sets."""
        shares = np.zeros(len(self))
        shares[places] = 1 if nodata is None else 1 - nodata
        with closing(OpenImagery(self.imagery)) as opened:
            for index in np.setdiff1d(np.arange(len(self)), places).tolist():
                with suppress(UnreadableError):
                    shares[index] = opened.valid_share(self.window_of(index))
        return shares

    def window_of(self, index: int) -> Window:
        cell = divmod(index, self.shape[1])
        top, left = (
            place * step + (step - side) // 2
            for place, step, side in zip(cell, self.stride, self.window, strict=True)
        )
        return self.inward(top, left)


def window_sides(given: Any) -> tuple[int, int]:
    sides = np.ravel(given).tolist()
    if len(sides) not in (1, 2):
        raise CoversetError(f"A window or a stride is one side, or a height and a width, not {given!r}.")
    for side in sides:
        check_count("Each side of the window and the stride", side)
    return sides[0], sides[-1]
