"""A large raster as a source of windows."""

import copy
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from coverset.core.errors import CoversetError, check_count, naming
from coverset.core.paths import PathLike, existing_file
from coverset.data.file_names import file_stamp, is_unicode, printable
from coverset.data.pictures import MOST_VALUES, Picture, UnreadableError, Wanted
from coverset.data.raster_bands import RasterBands
from coverset.data.rasters import Raster, limited_cache, open_raster
from coverset.data.source import Source
from coverset.data.sources import refuse_remote

MOST_WINDOWS = 4_000_000
_DRIVERS = {".vrt": "VRT", ".jp2": "JP2OpenJPEG"}
_ARCHIVE_PREFIX = re.compile(r"^(/vsi(zip|tar|gzip|7z)/)+")


def open_scene(path: PathLike) -> Raster:
    """Open a GeoTIFF, COG or VRT. The caller closes it."""
    refuse_remote(path)
    file = existing_file(path).absolute()
    if not is_unicode(file):
        raise CoversetError(
            f"{printable(str(path))} has a name that is no UTF-8, which GDAL needs. Rename it."
        )
    try:
        return open_raster(file, _DRIVERS.get(file.suffix.lower(), "GTiff"))
    except RasterioError as error:
        raise CoversetError(f"{path} is no GeoTIFF or VRT that can be read ({error}).") from None


def raster_files(path: PathLike) -> list[Path]:
    """The files that reading a raster opens: itself, its side files, and a VRT's sources at any depth."""
    found = [existing_file(path).resolve()]
    seen = set(found)
    for file in found:  # it grows as VRTs are opened
        if file is not found[0] and file.suffix.lower() != ".vrt":
            continue
        with suppress(CoversetError), open_scene(file) as raster:  # reported when it is read
            new = [each for each in dict.fromkeys(map(_on_disk, raster.files)) if each not in seen]
            seen.update(new)
            found += new
    return found


def _on_disk(name: str) -> Path:
    """The file that GDAL calls `name`, or the archive that holds it."""
    path = Path(_ARCHIVE_PREFIX.sub("", name))
    return next((each for each in (path, *path.parents) if each.is_file()), path).resolve()


class Scene(Source):
    """A GeoTIFF, COG or VRT of any size, cut into a grid of cells.

    Each cell is judged by the window centred on it. At the scene's edge the window moves inwards, so that it
    stays whole. Pass a Scene wherever images go, and then its sets to `write_map`. It holds no file open.

    Args:
        path: the raster.
        window: one side in pixels, or height and width.
        stride: the pixels from one cell to the next. By default, the window.

    Attributes:
        shape: the rows and columns of cells. `size` is those of pixels.
        crs, transform, control_points, rpcs: the raster's place on the Earth, as rasterio gives it.

    Raises:
        CoversetError: the raster cannot be opened, is smaller than a window, or passes a limit.
    """

    def __init__(self, path: PathLike, window: Any, stride: Any = None) -> None:
        self.window = _sides(window)
        self.stride = self.window if stride is None else _sides(stride)
        with open_scene(path) as raster, naming(path):
            RasterBands(raster, Wanted())  # refuses a kind of raster that has no windows to give
            self.size = raster.shape
            self.crs = raster.crs
            self.transform = raster.transform
            self.control_points = raster.gcps
            self.rpcs = raster.rpcs
            bands = raster.count
        self.path = existing_file(path).absolute()
        if any(np.greater(self.window, self.size)):
            raise CoversetError(
                f"{path} is {self.size[0]} x {self.size[1]} pixels, smaller than one window of {self.window}."
            )
        self.shape = tuple(math.ceil(side / step) for side, step in zip(self.size, self.stride, strict=True))
        if math.prod(self.shape) > MOST_WINDOWS or math.prod(self.window) * bands > MOST_VALUES:
            raise CoversetError(
                f"{math.prod(self.shape):,} windows of {self.window} pass the limits of {MOST_WINDOWS:,} windows "
                f"and {MOST_VALUES:,} values in each. Change the window or the stride, or map the scene in parts."
            )
        self.ids = [f"{row}_{column}" for row in range(self.shape[0]) for column in range(self.shape[1])]
        self._job: _SceneJob | None = None

    def name_of(self, index: int) -> str:
        return f"{self.path.name}, window {self.ids[index]}"

    def read(self, index: int, wanted: Wanted) -> Picture:
        job = self._job or _SceneJob(self.path)
        try:
            with limited_cache, job.bands(wanted) as bands:
                return bands.read(self._window_of(index))
        except RasterioError as error:
            raise UnreadableError(f"{self.path.name}: {error.__cause__ or error}") from None
        finally:
            if job is not self._job:
                job.close()

    def _window_of(self, index: int) -> Window:
        row, column = divmod(index, self.shape[1])
        return Window(self._start(column, 1), self._start(row, 0), self.window[1], self.window[0])

    def _start(self, cell: int, axis: int) -> int:
        centred = cell * self.stride[axis] + (self.stride[axis] - self.window[axis]) // 2
        return min(max(0, centred), self.size[axis] - self.window[axis])

    def files(self) -> list[Path]:
        return raster_files(self.path)

    def stamp(self, indices: Sequence[int]) -> str:
        return str(((self._job or _SceneJob(self.path)).stamp(), self.window, self.stride))

    def for_job(self) -> Self:
        scene = copy.copy(self)
        scene._job = _SceneJob(self.path)
        return scene

    def close(self) -> None:
        if self._job:
            self._job.close()


class _SceneJob:
    """What one job keeps of a scene: an open raster for each of its threads, since one cannot serve two."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: dict[tuple[int, Wanted], RasterBands] = {}
        self._stamp: int | None = None

    @contextmanager
    def bands(self, wanted: Wanted) -> Iterator[RasterBands]:
        key = (threading.get_ident(), wanted)
        # While it is in use it is not idle, so that `close` cannot take it from under its thread.
        bands = self._idle.pop(key, None) or RasterBands(open_scene(self._path), wanted)
        try:
            yield bands
        finally:
            self._idle[key] = bands

    def close(self) -> None:
        for key in list(self._idle):
            if bands := self._idle.pop(key, None):
                bands.raster.close()

    def stamp(self) -> int:
        """A mosaic may have thousands of files, so they are looked at once."""
        if self._stamp is None:
            self._stamp = hash(tuple(file_stamp(file) or () for file in raster_files(self._path)))
        return self._stamp

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return _SceneJob, (self._path,)


def _sides(given: Any) -> list[int]:
    sides = np.ravel(given).tolist()
    if len(sides) not in (1, 2):
        raise CoversetError(f"A window or a stride is one side, or a height and a width, not {given!r}.")
    for side in sides:
        check_count("Each side of the window and the stride", side)
    return sides if len(sides) == 2 else sides * 2
