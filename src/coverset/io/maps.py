"""Prediction sets as a GeoTIFF: of a scene's windows, or of each pixel of a raster of probabilities."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.windows import Window

from coverset.core.calibration import Calibration
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_count
from coverset.core.outputs import Outputs, as_outputs
from coverset.core.provenance import Assumption
from coverset.core.sets import Guarantee, PredictionSets
from coverset.io.atomic import PathLike, replacing
from coverset.io.pictures import RasterBands
from coverset.io.scenes import CACHE_BYTES, Scene, open_scene

SUFFIXES = (".tif", ".tiff")
# A TIFF holds at most 65,535 bands, and two are not classes.
MOST_CLASSES = 65_533
_BLOCK, _BLOCK_VALUES = 256, 1 << 23
_PIXEL_VALUES = 1 << 25
_PIXELS = Assumption(
    "Here an image is a pixel: the labelled pixels must be a random sample of those that are mapped, which "
    "pixels from a few polygons are not. Neighbouring pixels fail together, so the rate holds for a pixel "
    "picked at random and not within each field."
)


@contextmanager
def _creating(
    path: PathLike,
    shape: tuple[int, ...],
    classes: Classes,
    guarantee: Guarantee,
    like: Any,
    stride: list[int],
) -> Iterator[Any]:
    if Path(path).suffix.lower() not in SUFFIXES or len(classes) > MOST_CLASSES:
        raise CoversetError(f"A map's name must end in .tif, and it holds at most {MOST_CLASSES:,} classes.")
    dtype = "uint8" if len(classes) < 255 else "uint16"
    points, points_crs = like.control_points if isinstance(like, Scene) else like.gcps
    place = {"crs": like.crs, "transform": like.transform * rasterio.Affine.scale(stride[1], stride[0])}
    if points:
        moved = [GroundControlPoint(p.row / stride[0], p.col / stride[1], p.x, p.y, p.z) for p in points]
        place = {"crs": points_crs, "gcps": moved}
    layout = {
        "tiled": True,
        "compress": "deflate",
        "interleave": "band",
        "photometric": "minisblack",
        "bigtiff": "if_safer",
    }
    with replacing(path) as partial:
        with rasterio.open(
            partial,
            "w",
            "GTiff",
            shape[1],
            shape[0],
            2 + len(classes),
            dtype=dtype,
            nodata=np.iinfo(dtype).max,
            **place,
            **layout,
        ) as raster:
            raster.descriptions = ("set size", "top class", *classes)
            raster.update_tags(guarantee=guarantee.kind, guarantee_text=str(guarantee), coverset_format=1)
            yield raster
        # GDAL only logs a write that fails as the file closes, so read it back before it replaces another.
        with rasterio.open(partial) as written:
            for band in written.indexes:
                written.checksum(band)


def _write(raster: Any, window: Window, places: np.ndarray, sets: PredictionSets) -> None:
    """Write `sets` at the flat `places` of `window`, and nodata elsewhere."""
    for band, values in enumerate((sets.sizes, sets.top, *sets.mask.T), start=1):
        plane = np.full((window.height, window.width), raster.nodata, dtype=raster.dtypes[0])
        plane.ravel()[places] = values
        raster.write(plane, band, window=window)


def cells_of(sets: PredictionSets, scene: Scene) -> np.ndarray:
    """Each set's place in the scene's grid, counted along the rows."""
    if len(sets) + len(sets.skipped) != len(scene):
        raise CoversetError("These sets are not this scene's. Give the Scene that they were predicted on.")
    return scene.places(sets.ids)


def write_map(sets: PredictionSets, scene: Scene, path: PathLike) -> None:
    """Write a scene's sets with one pixel for each cell: set size, top class, and 0 or 1 for each class."""
    places = cells_of(sets, scene)
    with _creating(path, scene.shape, sets.classes, sets.guarantee, scene, scene.stride) as raster:
        _write(raster, Window(0, 0, scene.shape[1], scene.shape[0]), places, sets)


def _pixel_blocks(raster: Any) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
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


def _class_names(raster: Any) -> Any:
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
        names, most = _class_names(raster), _PIXEL_VALUES // max(raster.count, 32)
        kept: tuple[np.ndarray, ...] = (
            np.empty(0),
            np.empty((0, raster.count), dtype=np.float32),
            np.empty(0, dtype=truth.dtypes[0]),
        )
        cutoff = 1.0
        for window, places, values in _pixel_blocks(raster):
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


def map_pixels(calibration: Calibration, probabilities: PathLike, path: PathLike) -> tuple[int, float]:
    """Write each pixel's set, block by block. Returns the number of pixels and their mean set size."""
    pixels = total = 0
    with open_scene(probabilities) as source:
        names = Classes(_class_names(source) if not calibration.classes.numbered else ())
        with _creating(
            path, source.shape, calibration.classes, calibration.guarantee, source, [1, 1]
        ) as raster:
            for window, places, values in _pixel_blocks(source):
                sets = calibration.predict(
                    Outputs(values, classes=names, kind=calibration.kind if pixels else None)
                )
                _write(raster, window, places, sets)
                pixels, total = pixels + len(sets), total + int(sets.mask.sum())
    return pixels, total / max(pixels, 1)
