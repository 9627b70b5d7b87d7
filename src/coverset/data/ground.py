"""How large a raster's pixels are on the ground."""

import math

import numpy as np
import rasterio
import rasterio.warp
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.windows import Window

from coverset.core.errors import CoversetError

_EARTH_RADIUS = 6_378_137
# A cylindrical projection of the WGS 84 ellipsoid that keeps areas, and its width in metres.
_EQUAL_AREA = "EPSG:6933"
_EQUAL_AREA_WIDTH = 34_735_060.89
_CORNERS = ((0, 0), (1, 0), (1, 1), (0, 1))
_NEARLY_TRUE = 0.01


class Ground:
    """The ground under a raster with this coordinate system and transform."""

    def __init__(self, crs: CRS | None, transform: rasterio.Affine) -> None:
        self._transform = transform
        self._unit = None if transform.is_identity else _unit_of(crs)
        self._geographic = bool(crs and crs.is_geographic)
        # Other projections in use keep lengths within a few percent, but this one doubles them at 60 degrees.
        self._mercator = bool(crs and 'PROJECTION["Mercator' in crs.to_wkt())

    def resolution(self, column: float, row: float) -> float | None:
        """The side in metres of a square with the area of the pixel at this place. None if that is not known."""
        if self._unit is None:
            return None
        transform = self._transform
        side = math.sqrt(abs(transform.determinant)) * self._unit
        northing = (transform.d * column + transform.e * row + transform.f) * self._unit
        if self._geographic:
            on_earth = abs(northing) < math.pi / 2
            return _EARTH_RADIUS * side * math.sqrt(math.cos(northing)) if on_earth else None
        if self._mercator and abs(northing) < 10 * _EARTH_RADIUS:
            return side / math.cosh(northing / _EARTH_RADIUS)
        return side


def pixel_areas(crs: CRS | None, transform: rasterio.Affine, window: Window) -> np.ndarray | None:
    """The square metres of a pixel in each row of the window, on the ellipsoid. None if the raster has no place."""
    unit = None if transform.is_identity else _unit_of(crs)
    if crs is None or unit is None:
        return None
    rows = window.row_off + np.arange(window.height)
    corners = [
        transform @ (window.col_off + window.width // 2 + across + 0 * rows, rows + down)
        for across, down in _CORNERS
    ]
    x, y = transformed(crs, _EQUAL_AREA, *np.hstack(corners)).reshape(2, len(_CORNERS), -1)
    # Half the cross product of the diagonals. A pixel may straddle the 180th meridian.
    across = (x[2:] - x[:2] + _EQUAL_AREA_WIDTH / 2) % _EQUAL_AREA_WIDTH - _EQUAL_AREA_WIDTH / 2
    down = y[2:] - y[:2]
    areas = np.abs(across[0] * down[1] - across[1] * down[0]) / 2
    nominal = abs(transform.determinant) * unit**2
    # In a projection that is made for the place, such as UTM, a 30 m pixel is 0.09 ha by custom.
    if crs.is_projected and not (np.abs(areas / nominal - 1) > _NEARLY_TRUE).any():
        return np.full(len(rows), nominal)
    return np.nan_to_num(areas, posinf=0)


def transformed(source: CRS | str, target: CRS | str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Points' coordinates (2, n) in another system.

    Raises:
        CoversetError: one is no number, or lies where that system does not reach.
    """
    try:
        return np.array(rasterio.warp.transform(source, target, x, y))
    except Exception as error:  # rasterio does not export the errors of GDAL
        raise CoversetError(
            f"The coordinates cannot be converted ({error}). Check them, and their system."
        ) from None


def _unit_of(crs: CRS | None) -> float | None:
    """The unit of the coordinates in metres, or for an angle in radians."""
    if not (crs and (crs.is_projected or crs.is_geographic)):
        return None
    try:
        return crs.units_factor[1]
    except CRSError:
        return None
