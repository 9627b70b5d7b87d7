"""Decode one image into bands of values, at its full depth."""

import hashlib
import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from coverset.core.bands import RGB, find_band
from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import as_array

# Pixels times bands: 100 megapixels in colour.
MOST_VALUES = 300_000_000
_PHOTO_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


class UnreadableError(Exception):
    """One image cannot be used. The others in its job still can."""


@dataclass(frozen=True)
class Picture:
    """`pixels` (bands, h, w) are uint8, or float32 with NaN for nodata. A `photo` is grey or RGB."""

    pixels: np.ndarray
    names: tuple[str, ...] | None = None
    photo: bool = False
    # Floats that came from 8 bits are already in 0..1, and must not be scaled again.
    eight_bit: bool = False
    # Its height and width in the file, if it was decoded smaller.
    full_size: tuple[int, ...] | None = None

    def digest(self) -> int:
        """64 bits that tell this image from others, under any file name."""
        data = np.ascontiguousarray(self.pixels).data
        return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def read_picture(path: Path, count: int | None, enough: int | None = None) -> Picture:
    """Decode a file. `count` is the number of bands wanted, which tells a fourth band from alpha.

    A large JPEG is decoded at a half, a quarter or an eighth, if its sides then still have `enough` pixels.
    """
    try:
        if path.suffix.lower() == ".npy":
            return from_array(np.load(path, mmap_mode="r", allow_pickle=False), count)
        if path.suffix.lower() in (".tif", ".tiff"):
            return _read_raster(path, "GTiff", count)
        with path.open("rb") as file, Image.open(file, formats=_PHOTO_FORMATS) as image:
            if image.format == "PNG" and ";16" in str(image.tile[0][3]):  # Pillow would keep 8 of 16 bits
                return _read_raster(path, "PNG", count)
            _check_size(*(sides := image.size), 3)
            if enough and min(sides) >= 2 * enough and image.draft(None, (enough, enough)):
                picture = from_photo(image, count)
                upright = sorted(sides, reverse=picture.pixels.shape[1] > picture.pixels.shape[2])
                return replace(picture, full_size=tuple(upright))
            return from_photo(image, count)
    except UnidentifiedImageError:
        raise UnreadableError("it is damaged, or is not an image") from None
    except Exception as error:  # decoders raise errors of every kind on damaged files
        raise UnreadableError(" ".join(str(error.__cause__ or error).split())) from error


def from_photo(image: Image.Image, count: int | None) -> Picture:
    """A Pillow image as a viewer shows it: upright, in colour, on white."""
    _check_size(image.width, image.height, 3)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")) or (image.mode == "RGBA" and count == 4):
        return replace(
            from_array(np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0), None), photo=count != 4
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return Picture(pixels.transpose(2, 0, 1), photo=True)


def from_array(values: Any, count: int | None) -> Picture:
    """An array (bands, h, w) or (h, w). Bands may come last where `count` shows that they do."""
    masked = np.ma.getmask(values)
    pixels = as_array(values.data if isinstance(values, np.ma.MaskedArray) else values, "pixels")
    if pixels.ndim not in (2, 3) or pixels.size == 0:
        raise CoversetError(f"An image must have shape (bands, height, width), not {pixels.shape}.")
    _check_size(*pixels.shape)
    eight_bit, fractional = pixels.dtype == np.uint8, pixels.dtype.kind == "f"
    pixels = np.array(pixels, dtype=np.uint8 if eight_bit else np.float32)
    if masked.any():
        pixels = np.where(masked, np.float32("nan"), pixels / np.float32(255 if eight_bit else 1))
    if fractional:
        pixels[np.isinf(pixels)] = np.nan
    if pixels.ndim == 2:
        pixels = pixels[None]
    elif pixels.shape[0] != count == pixels.shape[2]:
        pixels = pixels.transpose(2, 0, 1)
    return Picture(pixels, eight_bit=eight_bit)


def open_raster(path: Path, driver: str | None = None) -> Any:
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    # A fixed driver keeps a VRT that is disguised as a tile from opening other files. Listing the folder
    # for side files at each open would make a job quadratic in its number of tiles.
    driver = driver or ("VRT" if path.suffix.lower() == ".vrt" else "GTiff")
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        return rasterio.open(path.absolute(), driver=driver)


class RasterBands:
    """Which of a raster's bands are data, and what they are called. `count` is as for `read_picture`."""

    def __init__(self, raster: Any, count: int | None) -> None:
        self._raster, roles = raster, tuple(role.name for role in raster.colorinterp)
        has_alpha = roles[-1] == "alpha" and raster.count != count
        self._roles = roles[: len(roles) - has_alpha]
        self.names = _described_bands(raster.descriptions[: len(self._roles)])
        self.photo = self._roles in (RGB, ("gray",), ("palette",)) and not self.names
        # GDAL takes a fourth 8-bit band for alpha. To a model of four bands it is data, not a mask.
        self._masked = has_alpha or roles[-1] != "alpha" or raster.nodata is not None

    def read(self, window: Any = None) -> Picture:
        raster = self._raster
        values = raster.read(raster.indexes[: len(self._roles)], window=window, masked=self._masked)
        if self._roles == ("palette",):
            colours = np.array([colour[:3] for colour in raster.colormap(1).values()], dtype=np.uint8)
            values = np.ma.array(colours.T[:, values.data[0]], mask=np.ma.getmaskarray(values).repeat(3, 0))
        return replace(from_array(values, None), names=self.names, photo=self.photo)


def _read_raster(path: Path, driver: str, count: int | None) -> Picture:
    with open_raster(path, driver) as raster:
        _check_size(raster.width, raster.height, raster.count)
        bands = RasterBands(raster, count)
        if bands.photo and raster.crs is None and raster.nodata is None and raster.dtypes[0] == "uint8":
            with Image.open(path, formats=_PHOTO_FORMATS) as image:
                return from_photo(image, count)
        return bands.read()


def _described_bands(descriptions: tuple[str | None, ...]) -> tuple[str, ...] | None:
    """Band names, unless they are missing or merely count the bands."""
    names = [name for name in descriptions if name and not name.casefold().startswith(("band", "layer"))]
    return tuple(names) if len(set(names)) == len(descriptions) else None


def _check_size(*sides: int) -> None:
    if math.prod(sides) > MOST_VALUES:
        shape = " x ".join(map(str, sides))
        raise CoversetError(
            f"An image of {shape} values passes the limit of {MOST_VALUES:,}. Cut it into tiles."
        )


def select_bands(
    picture: Picture, names: tuple[str, ...] | None, count: int | None, given: tuple[str, ...] | None
) -> np.ndarray:
    """The bands that a model takes, in its order. `given` are the user's names for the image's bands."""
    pixels = picture.pixels
    if given and len(given) != len(pixels):
        raise CoversetError(f"it has {len(pixels)} bands, but {len(given)} band names were given.")
    own = given or picture.names
    if picture.photo and not own:
        if len(pixels) == 1 and count == 3:
            pixels = pixels.repeat(3, axis=0)
        elif count == 1 and all(np.array_equal(band, pixels[0], equal_nan=True) for band in pixels[1:]):
            pixels = pixels[:1]
        if len(pixels) == 3 and all(find_band(name, RGB) is not None for name in names or ()):
            own = RGB
    if own and names and own != names:
        places = [find_band(name, own) for name in names]
        if missing := [name for name, place in zip(names, places, strict=True) if place is None]:
            raise CoversetError(
                f"its bands are {listing(own, 16)}, and the model needs {listing(missing, 16)}. "
                "If those are there under other names, give the images' band names."
            )
        return pixels[np.array(places)]
    if count is not None and len(pixels) != count:
        wanted = f" ({listing(names, 16)})" if names else ""
        remedy = "Give the images' band names" if names else "Name the model's bands and the images' bands"
        raise CoversetError(
            f"it has {len(pixels)} bands, but the model takes {count}{wanted}. "
            f"{remedy}, so that they can be matched."
        )
    return pixels
