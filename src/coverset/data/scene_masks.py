"""What hides the ground: clouds and their shadows by a product's quality band, or the user's own mask."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio import Affine
from rasterio.enums import Resampling
from rasterio.features import geometry_mask
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.core.errors import CoversetError, naming
from coverset.core.paths import PathLike, existing_file
from coverset.data import vectors
from coverset.data.grids import Grid
from coverset.data.products.product import Band
from coverset.data.products.stack import on_grid
from coverset.data.raster_files import gdal_name, open_scene

# No data, defective, cloud shadow, cloud of medium and of high probability, and thin cirrus.
_HIDDEN_SCL = (0, 1, 3, 8, 9, 10)
# Fill, dilated cloud, cirrus, cloud and cloud shadow.
_HIDDEN_QA_BITS = 0b11111
_GLANCE = 2000
_ELSEWHERE = "The mask lies outside the scene. Give this scene's."


@dataclass(frozen=True)
class RasterMask:
    """A band of codes on the scene's grid. `kind` is SCL, QA_PIXEL, or blank where all but 0 is hidden."""

    xml: str
    kind: str
    file: str
    # The value that stands for clear ground, beside 0.
    clear: float = 0

    @classmethod
    def of(cls, band: Band, grid: Grid, clear: float = 0) -> RasterMask:
        # A pixel is hidden if any part of it is. The greatest of a quality band's codes means nothing.
        resampling = Resampling.nearest if band.name or clear else Resampling.max
        return cls(on_grid(band, grid, resampling), band.name.upper(), band.file, clear)

    def hidden(self, raster: DatasetReader, window: Window) -> np.ndarray:
        """Which pixels (h, w) are left out. `raster` is `xml`, opened."""
        codes = np.nan_to_num(raster.read(1, window=window))
        if self.kind == "SCL":
            return np.isin(codes, _HIDDEN_SCL, kind="table" if codes.dtype.kind in "iu" else None)
        if self.kind == "QA_PIXEL":
            return codes.astype(np.uint16) & _HIDDEN_QA_BITS != 0
        return (codes != 0) & (codes != self.clear)


class ShapeMask:
    """Polygons, in the scene's pixels, within which all is hidden."""

    def __init__(self, path: Path, grid: Grid) -> None:
        import shapely

        self.file = str(path.absolute())
        self._tree = shapely.STRtree(grid.in_pixels(vectors.read_features(path)[1]))
        if len(self._tree) and not self._tree.query(shapely.box(0, 0, *grid.shape[::-1])).size:
            raise CoversetError(_ELSEWHERE)

    def hidden(self, window: Window) -> np.ndarray:
        import shapely

        (top, bottom), (left, right) = window.toranges()
        near = self._tree.geometries[self._tree.query(shapely.box(left, top, right, bottom))]
        shape = (window.height, window.width)
        return (
            geometry_mask(near, shape, Affine.translation(left, top), invert=True)
            if len(near)
            else np.zeros(shape, bool)
        )


def own_mask(path: PathLike, grid: Grid) -> RasterMask | ShapeMask:
    """A raster on any grid, or polygons. A file that is called as SCL or QA_PIXEL is read as that band is."""
    with naming(path):
        if Path(path).suffix.lower() in vectors.SUFFIXES:
            return ShapeMask(existing_file(path), grid)
        with open_scene(path) as raster:
            if raster.count != 1:
                raise CoversetError(f"A mask has one band, not {raster.count}.")
            if not Grid.of(raster).share_of(grid):
                raise CoversetError(_ELSEWHERE)
            # In a mask without zeros, nodata is all that can stand for clear ground.
            glance = raster.read(1, out_shape=tuple(min(side, _GLANCE) for side in raster.shape))
            clear = np.nan_to_num(raster.nodata or 0) if glance.all() else 0
        words = f"_{Path(path).stem.upper()}_".replace("-", "_").replace(".", "_")
        kind = next((name for name in ("SCL", "QA_PIXEL") if f"_{name}_" in words), "")
        return RasterMask.of(Band(kind, gdal_name(path)), grid, float(clear))
