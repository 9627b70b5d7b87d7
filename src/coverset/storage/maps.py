"""Prediction sets as a GeoTIFF."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.windows import Window

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.guarantee import Guarantee
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.data.scenes import Scene
from coverset.storage.atomic import replacing

SUFFIXES = (".tif", ".tiff")
# A TIFF holds at most 65,535 bands, and two are not classes.
MOST_CLASSES = 65_533


@contextmanager
def creating_map(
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


def write_window(raster: Any, window: Window, places: np.ndarray, sets: PredictionSets) -> None:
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
    with creating_map(path, scene.shape, sets.classes, sets.guarantee, scene, scene.stride) as raster:
        write_window(raster, Window(0, 0, scene.shape[1], scene.shape[0]), places, sets)
