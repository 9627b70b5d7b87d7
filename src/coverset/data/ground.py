"""How large a raster's pixels are on the ground."""

import math

import rasterio
from rasterio.crs import CRS
from rasterio.errors import CRSError

_EARTH_RADIUS = 6_378_137


def ground_resolution(crs: CRS | None, transform: rasterio.Affine, column: float, row: float) -> float | None:
    """The side in metres of a square with the area of the pixel at this place. None if the raster does not say."""
    if not crs or transform.is_identity:
        return None
    try:
        unit = crs.units_factor[1]  # in metres, or for an angle in radians
    except CRSError:
        return None
    side = math.sqrt(abs(transform.determinant)) * unit
    northing = (transform.d * column + transform.e * row + transform.f) * unit
    if crs.is_geographic:
        return _EARTH_RADIUS * side * math.sqrt(math.cos(northing)) if abs(northing) < math.pi / 2 else None
    if not crs.is_projected:
        return None
    # Other projections in use keep areas within a few percent, but this one doubles lengths at 60 degrees.
    if 'PROJECTION["Mercator' in crs.to_wkt() and abs(northing) < 10 * _EARTH_RADIUS:
        return side / math.cosh(northing / _EARTH_RADIUS)
    return side
