"""How large a raster's pixels are on the ground."""

import math

import rasterio
from rasterio.crs import CRS
from rasterio.errors import CRSError

_EARTH_RADIUS = 6_378_137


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


def _unit_of(crs: CRS | None) -> float | None:
    """The unit of the coordinates in metres, or for an angle in radians."""
    if not (crs and (crs.is_projected or crs.is_geographic)):
        return None
    try:
        return crs.units_factor[1]
    except CRSError:
        return None
