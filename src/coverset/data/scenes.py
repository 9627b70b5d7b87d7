"""A large raster as a source of windows."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from coverset.core.errors import CoversetError, check_count
from coverset.core.paths import PathLike, existing_file
from coverset.data.pictures import MOST_VALUES, Picture, RasterBands, UnreadableError, open_raster
from coverset.data.sources import Source, file_stamp

MOST_WINDOWS = 4_000_000
# GDAL would otherwise cache up to a twentieth of the machine's memory.
CACHE_BYTES = 256 << 20


def open_scene(path: PathLike) -> Any:
    try:
        return open_raster(existing_file(path))
    except rasterio.errors.RasterioError as error:
        raise CoversetError(f"{path} is no GeoTIFF or VRT that can be read ({error}).") from None


class Scene(Source):
    """A GeoTIFF, COG or VRT of any size, cut into a grid of cells that are `stride` pixels apart.

    Each cell is judged by the `window` (one side, or height and width) centred on it. At the scene's edge
    the window moves inwards, so that it stays whole. `stride` defaults to the window. Pass a Scene wherever
    images go, and then its sets to `write_map`.
    """

    def __init__(self, path: PathLike, window: Any, stride: Any = None) -> None:
        self.path = existing_file(path).absolute()
        self.window, self.stride = (
            np.broadcast_to(sides, 2).tolist() for sides in (window, window if stride is None else stride)
        )
        for side in (*self.window, *self.stride):
            check_count("Each side of the window and the stride", side)
        with open_scene(path) as raster:
            self.size, self.crs, self.transform = raster.shape, raster.crs, raster.transform
            self.control_points, bands = raster.gcps, raster.count
        if any(np.greater(self.window, self.size)):
            raise CoversetError(
                f"{path} is {self.size[0]} x {self.size[1]} pixels, smaller than one window of {self.window}."
            )
        self.shape = tuple(-(-side // step) for side, step in zip(self.size, self.stride, strict=True))
        if math.prod(self.shape) > MOST_WINDOWS or math.prod(self.window) * bands > MOST_VALUES:
            raise CoversetError(
                f"{math.prod(self.shape):,} windows of {self.window} pass the limits of {MOST_WINDOWS:,} windows "
                f"and {MOST_VALUES:,} values in each. Change the window or the stride, or map the scene in parts."
            )
        self.ids = [f"{row}_{column}" for row in range(self.shape[0]) for column in range(self.shape[1])]
        self._local = threading.local()  # an open raster serves one thread

    def read(self, index: int, count: int | None) -> Picture:
        top, left = (
            min(max(0, cell * step + (step - side) // 2), whole - side)
            for cell, step, side, whole in zip(
                divmod(index, self.shape[1]), self.stride, self.window, self.size, strict=True
            )
        )
        if getattr(self._local, "count", ()) != count:
            rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
            self._local.bands, self._local.count = RasterBands(open_scene(self.path), count), count
        try:
            return self._local.bands.read(Window(left, top, self.window[1], self.window[0]))
        except rasterio.errors.RasterioError as error:
            raise UnreadableError(str(error.__cause__ or error)) from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_local": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def stamp(self, indices: Sequence[int]) -> str:
        return str((file_stamp(self.path), self.window, self.stride))
