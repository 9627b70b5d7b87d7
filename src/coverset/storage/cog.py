"""Write a raster of codes as a cloud-optimised GeoTIFF."""

import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from coverset.core.blocks import thread_count
from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, check_writable
from coverset.data.rasters import limited_cache, open_raster
from coverset.storage.atomic import replacing

_TILE = 256
_DRAFT = {"tiled": True, "interleave": "band", "photometric": "minisblack", "bigtiff": "if_safer"}
# The quickest level of deflate takes a fifth of the usual one's time.
_FINAL = {"compress": "deflate", "level": 1, "blocksize": _TILE, "interleave": "band", "bigtiff": "if_safer"}
_VALUES_AT_ONCE = 1 << 22


@contextmanager
def creating_cog(path: PathLike, **profile: Any) -> Iterator[DatasetWriter]:
    """An uncompressed draft beside `path`, which is copied there once the block has ended well.

    A COG can only be made from a whole raster. `profile` is as for `rasterio.open`.
    """
    target = check_writable(path)
    prefix = f".draft-{zlib.crc32(os.fsencode(target.name)):08x}-"
    for stale in target.parent.glob(f"{prefix}*"):  # a job that was killed leaves gigabytes
        shutil.rmtree(stale, ignore_errors=True)
    with (
        replacing(path) as partial,
        tempfile.TemporaryDirectory(prefix=prefix, dir=partial.parent) as folder,
        limited_cache(),
    ):
        draft = Path(folder, "draft.tif")
        with rasterio.open(draft, "w+", "GTiff", **profile, **_DRAFT) as raster:
            yield raster
        try:
            _check_whole(draft)
            _add_overviews(draft)
            rasterio.shutil.copy(draft, partial, driver="COG", num_threads=thread_count(), **_FINAL)
            _check_whole(partial)
        except Exception as error:  # rasterio does not export the errors of GDAL
            raise CoversetError(
                f"{path} could not be written ({error}). Check that its disk has room."
            ) from None


def _add_overviews(file: Path) -> None:
    """Every second pixel of each level, in the side file where GDAL looks for it. Its own way is far slower."""
    with open_raster(file, "GTiff") as fine:
        if max(fine.shape) <= _TILE:
            return
        height, width = (math.ceil(side / 2) for side in fine.shape)
        layout = {
            "height": height,
            "width": width,
            "count": fine.count,
            "dtype": fine.dtypes[0],
            "nodata": fine.nodata,
        }
        coarser = Path(f"{file}.ovr")
        step = 2 * _TILE * max(1, _VALUES_AT_ONCE // (4 * _TILE**2 * fine.count))
        with rasterio.open(
            coarser, "w", "GTiff", transform=rasterio.Affine.scale(2), **layout, **_DRAFT
        ) as coarse:
            for top in range(0, fine.height, 2 * _TILE):
                for left in range(0, fine.width, step):
                    values = fine.read(window=Window(left, top, step, 2 * _TILE).crop(*fine.shape))[
                        :, ::2, ::2
                    ]
                    coarse.write(values, window=Window(left // 2, top // 2, values.shape[2], values.shape[1]))
    _check_whole(coarser)
    _add_overviews(coarser)


def _check_whole(file: Path) -> None:
    """GDAL only logs a write that fails as a file closes. That leaves a tile without its bytes."""
    size = file.stat().st_size
    with open_raster(file, "GTiff") as raster:
        for band in raster.indexes:
            for (row, column), _ in raster.block_windows(band):
                start, length = (
                    int(raster.get_tag_item(f"BLOCK_{what}_{column}_{row}", "TIFF", bidx=band) or 0)
                    for what in ("OFFSET", "SIZE")
                )
                if not 0 < start < start + length <= size:
                    raise OSError("it was cut short")
