"""Rasters with a band of probabilities for each class, as a segmentation model writes them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from coverset.core.classes import Classes
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, check_count
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.provenance import Assumption
from coverset.data.pictures import RasterBands
from coverset.data.scenes import CACHE_BYTES, open_scene

_BLOCK, _BLOCK_VALUES = 256, 1 << 23
_PIXEL_VALUES = 1 << 25
_PIXELS = Assumption(
    "Here an image is a pixel: the labelled pixels must be a random sample of those that are mapped, which "
    "pixels from a few polygons are not. Neighbouring pixels fail together, so the rate holds for a pixel "
    "picked at random and not within each field."
)


def pixel_blocks(raster: Any) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
    """Each block's window, the flat places of its valid pixels, and their values (n, bands)."""
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    width = _BLOCK * max(1, _BLOCK_VALUES // (_BLOCK * _BLOCK * raster.count))
    height = min(_BLOCK, max(1, 4 * _BLOCK_VALUES // (width * raster.count)))
    for top in range(0, raster.height, height):
        for left in range(0, raster.width, width):
            window = Window(left, top, min(width, raster.width - left), min(height, raster.height - top))
            block = raster.read(window=window, masked=raster.colorinterp[-1].name != "alpha")
            values = np.ma.getdata(block).reshape(raster.count, -1).T
            # With nodata = 0, one class of probability 0 does not make the pixel nodata.
            missing = (
                np.ma.getmaskarray(block).all(axis=0).ravel()
                | np.isnan(values).any(axis=1)
                | ~values.any(axis=1)
            )
            places = np.flatnonzero(~missing)
            values = values[places].astype(np.float32)
            if block.dtype.kind in "iu":  # percentages, or counts out of 255 or 10,000
                if raster.count == 1 or values.min(initial=0) < 0:
                    raise CoversetError(
                        f"{raster.name} holds whole numbers that are not shares of classes. Save floats."
                    )
                values /= values.sum(axis=1, keepdims=True)
            yield window, places, values


def class_names(raster: Any) -> Any:
    return (raster.count > 1 and RasterBands(raster, raster.count).names) or ()


def read_pixels(probabilities: PathLike, labels: PathLike, *, classes: Any = None, seed: int = 0) -> Outputs:
    """The labelled pixels of a raster with a band for each class, to calibrate or evaluate on.

    `labels` has the same grid and holds class indices, or numbers that `classes` lists, and nodata where
    there is no label. Past 33 million values, a random sample of the pixels is taken.
    """
    check_count("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    with open_scene(probabilities) as raster, open_scene(labels) as truth:
        same_place = raster.crs == truth.crs and np.allclose(
            (~raster.transform * truth.transform)[:6], [1, 0, 0, 0, 1, 0], atol=1e-3
        )
        if truth.count != 1 or truth.shape != raster.shape or not same_place:
            raise CoversetError(
                f"{labels} must be one band on the same grid as {probabilities}. Reproject it first."
            )
        names, most = class_names(raster), _PIXEL_VALUES // max(raster.count, 32)
        kept: tuple[np.ndarray, ...] = (
            np.empty(0),
            np.empty((0, raster.count), dtype=np.float32),
            np.empty(0, dtype=truth.dtypes[0]),
        )
        cutoff = 1.0
        for window, places, values in pixel_blocks(raster):
            marks = truth.read(1, window=window, masked=True).ravel()[places]
            keys = rng.random(len(places))
            chosen = ~np.ma.getmaskarray(marks) & ~np.isnan(marks.data) & (keys < cutoff)
            kept = tuple(
                np.concatenate([old, new[chosen]])
                for old, new in zip(kept, (keys, values, marks.data), strict=True)
            )
            if len(kept[0]) > most:
                cutoff = np.partition(kept[0], most)[most]
                kept = tuple(column[kept[0] < cutoff] for column in kept)
    if not len(kept[0]):
        raise CoversetError(f"No pixel has both a label in {labels} and values in {probabilities}.")
    outputs = as_outputs(Outputs(kept[1], classes=Classes(names if classes is None else ())), classes)
    try:
        return replace(outputs, labels=outputs.classes.encode(kept[2], len(outputs)), assumption=_PIXELS)
    except CoversetError as error:
        raise CoversetError(
            f"{labels}: {error} Unlabelled pixels must have the raster's nodata value."
        ) from None
