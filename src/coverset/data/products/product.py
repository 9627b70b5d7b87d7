"""`Product`: where a scene's bands are, and what their values mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from coverset.core.bands import band_listing, find_band
from coverset.core.errors import CoversetError

SENTINEL_COLOURS = {"blue": "B02", "green": "B03", "red": "B04", "nir": "B08", "swir1": "B11", "swir2": "B12"}
_STAC_NAMES = {"swir16": "swir1", "swir22": "swir2"}


def colours_of(names: Sequence[str]) -> dict[str, str]:
    """The band of each colour, where the names can only be Sentinel-2's."""
    return SENTINEL_COLOURS if any(re.fullmatch(r"B0\d|B8A", name.upper()) for name in names) else {}


def _colour(name: str, colours: dict[str, str]) -> str | None:
    word = _STAC_NAMES.get(name.casefold(), name.casefold())
    return (
        word
        if word in SENTINEL_COLOURS
        else {band: colour for colour, band in colours.items()}.get(name.upper())
    )


@dataclass(frozen=True)
class Band:
    """Band `index` of the raster that GDAL calls `file`. What is None is left to the file's own tags.

    A value is stored * `scale` + `offset`, as in GDAL.
    """

    name: str
    file: str
    index: int = 1
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None


@dataclass(frozen=True, kw_only=True)
class Product:
    """The bands of one scene.

    Attributes:
        bands: those that hold measurements, in their usual order.
        quality: the band that marks clouds, such as SCL or QA_PIXEL. `lacks` names one that should be there.
        level: its mission and processing level, if it says.
        colours: the band that shows each colour, such as "red", where their names do not tell.
        left_out: rasters beside the bands that were not taken for bands.
    """

    bands: tuple[Band, ...]
    quality: Band | None = None
    lacks: str | None = None
    level: str | None = None
    colours: dict[str, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(band.name for band in self.bands)

    def renamed(self, names: dict[str, str]) -> Product:
        bands = tuple(replace(band, name=names.get(band.name, band.name)) for band in self.bands)
        return replace(self, bands=bands)

    def find(self, name: str, among: Sequence[str] = ()) -> Band | None:
        """The band of this name, or of the same colour. `among` are the names that it comes with."""
        place = find_band(name, self.names)
        if place is not None:
            return self.bands[place]
        colours = self.colours or colours_of(self.names)
        wanted = _colour(name, colours_of(among))
        return next((band for band in self.bands if wanted and _colour(band.name, colours) == wanted), None)

    def chosen(self, names: tuple[str, ...] | None) -> tuple[Band, ...]:
        """The bands that a model takes, under its names. All of them where either side has no names."""
        if not (names and all(names) and all(self.names)):
            return self.bands
        found = {name: self.find(name, names) for name in names}
        if missing := [name for name, band in found.items() if band is None]:
            remedy = (
                "" if self.level else " If they have other names here, give those in order as `image_bands=`."
            )
            raise CoversetError(
                f"It lacks the band {band_listing(missing)}, which the model needs. It has "
                f"{band_listing(self.names)}.{remedy}"
            )
        return tuple(replace(band, name=name) for name, band in found.items() if band)
