"""A raster's pixels and their place, and other rasters as GDAL resamples them to that."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio.shutil
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.io import DatasetReader, MemoryFile
from rasterio.vrt import WarpedVRT

from coverset.core.errors import CoversetError
from coverset.data.ground import Ground, transformed
from coverset.data.vectors import Places


@dataclass(frozen=True)
class Grid:
    crs: CRS | None
    transform: Affine
    shape: tuple[int, int]

    @classmethod
    def of(cls, raster: DatasetReader) -> Grid:
        return cls(raster.crs, raster.transform, raster.shape)

    @property
    def resolution(self) -> float | None:
        """The side in metres of the middle pixel."""
        return Ground(self.crs, self.transform).resolution(self.shape[1] / 2, self.shape[0] / 2)

    def coarser(self, factor: float) -> Grid:
        """The same ground in pixels whose sides are `factor` times as long."""
        height, width = (max(1, math.floor(side / factor + 1e-6)) for side in self.shape)
        return Grid(self.crs, self.transform @ Affine.scale(factor), (height, width))

    def share_of(self, other: Grid) -> float:
        """About how much of `other` this grid covers."""
        height, width = self.shape
        x, y = self.transform @ (np.array([0, width, width, 0]), np.array([0, 0, height, height]))
        if self.crs and other.crs:
            x, y = transformed(self.crs, other.crs, x, y)
        columns, rows = ~other.transform @ (x, y)
        return float(
            np.ptp(columns.clip(0, other.shape[1]))
            * np.ptp(rows.clip(0, other.shape[0]))
            / math.prod(other.shape)
        )

    def in_pixels(self, places: Places) -> np.ndarray:
        """The shapes in columns and rows of this grid.

        Raises:
            CoversetError: they have a coordinate system and the grid has none, or they lie outside theirs.
        """
        import shapely

        if places.crs and not self.crs:
            raise CoversetError("The raster has no coordinate system, so nothing can be placed on it.")

        def to_pixels(points: np.ndarray) -> np.ndarray:
            x, y = transformed(places.crs, self.crs, *points.T) if places.crs else points.T
            return np.column_stack(~self.transform @ (x, y))

        return shapely.transform(places.shapes, to_pixels)

    def on_ground(self, shapes: Any) -> Any:
        """Shapes in columns and rows, in the coordinates of this grid."""
        import shapely

        return shapely.transform(shapes, lambda points: np.column_stack(self.transform @ tuple(points.T)))


def warped(raster: DatasetReader, grid: Grid, resampling: Resampling) -> str:
    """The XML of a VRT that shows `raster` on `grid`."""
    if not (raster.crs and grid.crs):
        raise CoversetError("It is on another grid than the scene, and one of them has no coordinate system.")
    height, width = grid.shape
    place = {"crs": grid.crs, "transform": grid.transform, "height": height, "width": width}
    with WarpedVRT(raster, resampling=resampling, **place) as view, MemoryFile(ext=".vrt") as file:
        rasterio.shutil.copy(view, file.name, driver="VRT")
        return file.read().decode()
