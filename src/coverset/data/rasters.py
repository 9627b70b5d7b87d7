"""Open rasters with GDAL, and leave its settings as they were."""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.io import DatasetReader, MemoryFile

from coverset.data.file_names import is_unicode

# GDAL would otherwise cache up to a twentieth of the machine's memory.
CACHE_BYTES = 256 << 20
_MOST_CACHE_BYTES = 640 << 20


class Raster(DatasetReader):
    """A raster that needs no place on the Earth."""

    def _has_gcps_or_rpcs(self) -> bool:
        # rasterio asks this only to warn of a raster without a place. A filter would be process-wide.
        return True


def open_raster(path: Path | str, driver: str) -> Raster:
    """A fixed driver keeps a VRT that is disguised as a tile from opening other files."""
    # Each side file that GDAL looks for beside a URL would cost a request.
    alone = str(path).startswith("/vsicurl/") and driver != "SENTINEL2"
    with rasterio.Env(**{"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"} if alone else {}):
        return Raster(str(path), driver=driver)


@contextmanager
def opened_tile(image: Path | bytes, driver: str) -> Iterator[Raster]:
    with ExitStack() as stack:
        # Listing the folder for side files at each open would make a job quadratic in its number of tiles.
        stack.enter_context(rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"))
        if isinstance(image, Path) and is_unicode(image):
            name = str(image.absolute())
        else:
            content = image if isinstance(image, bytes) else image.read_bytes()
            name = stack.enter_context(MemoryFile(content)).name
        yield stack.enter_context(Raster(name, driver=driver))


class _CacheLimit:
    """GDAL has one cache for the process. It is as large as its users need, and the last to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before = 0
        self._limit = 0

    @contextmanager
    def __call__(self, needed: int = 0) -> Iterator[None]:
        """`needed` are the bytes without which blocks would be decoded again and again."""
        with self._lock:
            if self._users == 0:
                self._before = get_gdal_config("GDAL_CACHEMAX")
                self._limit = 0
            limit = max(min(self._before, CACHE_BYTES), min(needed, _MOST_CACHE_BYTES))
            if limit > self._limit:
                self._limit = limit
                set_gdal_config("GDAL_CACHEMAX", limit)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    set_gdal_config("GDAL_CACHEMAX", self._before)


limited_cache = _CacheLimit()


def block_row_bytes(raster: DatasetReader, index: int) -> int:
    """What one row of a band's blocks takes when it is decoded."""
    height, width = raster.block_shapes[index - 1]
    return height * width * math.ceil(raster.width / width) * np.dtype(raster.dtypes[index - 1]).itemsize
