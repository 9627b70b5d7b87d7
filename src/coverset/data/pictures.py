"""`Picture`: one image's stored values at their full depth, with what its file says of them."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from coverset.core.bands import RGB
from coverset.core.errors import CoversetError
from coverset.core.inputs import as_array
from coverset.core.sets import NO_DATA

# Pixels times bands: 100 megapixels in colour.
MOST_VALUES = 300_000_000
# A drawing may be mostly transparent, but a photo with less than this share of visible pixels is empty.
_LEAST_VISIBLE_SHARE = 0.01
_GREY_MODES = ("1", "L", "LA", "La")
# GDAL allows this much between a float and the mark for nodata, which a file holds as text.
_NODATA_TOLERANCE = 5e-7
# An image with fewer corners is so plain that another may equal it by chance.
_FEWEST_CORNERS = 8
_GLANCE_SIDE = 8


class UnreadableError(Exception):
    """One image cannot be used. The others in its job still can."""


class Wanted(NamedTuple):
    """What the reader of an image expects.

    Attributes:
        band_count: it tells a fourth band from alpha, and which axis the bands of an array are on.
        named: whether the user named that many, so that each of them is data.
        enough: a large JPEG may be decoded smaller, down to this side.
    """

    band_count: int | None = None
    named: bool = False
    enough: int | None = None


class Units(NamedTuple):
    """A band's value is (stored + offset) / scale."""

    scale: float = 1.0
    offset: float = 0.0


@dataclass(kw_only=True, slots=True)
class Picture:
    """An image as its file stores it.

    Attributes:
        pixels: (bands, h, w), as uint8 or float32.
        dtype: the type in the file. `bits` is given if the file uses fewer than that type has.
        digest: 64 bits that tell this image from others, under any file name.
        missing: True where `pixels` hold no data, if they do anywhere. NaN says the same.
        zero_may_be_fill: it is a raster that has no way to mark nodata.
        names: each band's description, or else its colour tag, or else a blank.
        described: whether all the names are descriptions.
        photo: whether it is grey or RGB, and says no more of its bands.
        grey: whether the file has one band. `pixels` may still have three.
        tags: each band's units, by the file's scale and offset tags, if it has any.
        resolution: the side of a pixel on the ground, in metres.
        full_size: its height and width in the file, if it was decoded smaller.
    """

    pixels: np.ndarray
    dtype: np.dtype
    digest: int
    names: tuple[str, ...]
    bits: int | None = None
    missing: np.ndarray | None = None
    zero_may_be_fill: bool = False
    described: bool = False
    photo: bool = False
    grey: bool = False
    tags: tuple[Units, ...] | None = None
    resolution: float | None = None
    full_size: tuple[int, int] | None = None


def from_photo(image: Image.Image, count: int | None) -> Picture:
    """A Pillow image as a viewer shows it: upright, in colour, on white."""
    check_size(image.width, image.height, 3)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return replace(from_array(np.asarray(image), None), photo=True, grey=True)
    if image.mode == "RGBA" and count == 4:
        return replace(from_array(np.asarray(image).transpose(2, 0, 1), None), names=(*RGB, ""))
    mode = image.mode
    if image.has_transparency_data:
        image = _on_white(image.convert("RGBA"))
    pixels = np.array(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1)
    grey = mode in _GREY_MODES
    picture = Picture(
        pixels=pixels, dtype=pixels.dtype, digest=digest_of(pixels), names=RGB, photo=True, grey=grey
    )
    return at_depth(picture, 1) if mode == "1" else picture


def at_depth(picture: Picture, bits: int) -> Picture:
    """A picture that a decoder widened to 8 bits, with the 1, 2 or 4 that its file has."""
    return replace(picture, pixels=picture.pixels // (255 // (2**bits - 1)), bits=bits)


def _on_white(image: Image.Image) -> Image.Image:
    transparent = image.getchannel("A").histogram()[0] / (image.width * image.height)
    if 1 - transparent < _LEAST_VISIBLE_SHARE:
        raise UnreadableError(NO_DATA)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def from_array(values: Any, count: int | None) -> Picture:
    """An array (bands, h, w) or (h, w). Bands may come last where `count` shows that they do."""
    masked = isinstance(values, np.ma.MaskedArray)
    stored = as_array(values.data if masked else values, "pixels")
    if stored.ndim not in (2, 3) or stored.size == 0:
        raise CoversetError(f"An image must have shape (bands, height, width), not {stored.shape}.")
    check_size(*stored.shape)
    pixels = as_pixels(_bands_first(stored, count))
    missing = _bands_first(values.mask, count) if masked and values.mask.any() else None
    return Picture(
        pixels=pixels,
        dtype=stored.dtype,
        digest=digest_of(pixels, missing),
        names=("",) * len(pixels),
        missing=missing,
    )


def _bands_first(array: np.ndarray, count: int | None) -> np.ndarray:
    if array.ndim == 2:
        return array[None]
    return array.transpose(2, 0, 1) if array.shape[0] != count == array.shape[2] else array


def as_pixels(stored: np.ndarray) -> np.ndarray:
    """A copy as uint8 or float32, with NaN for what is not finite."""
    if stored.dtype.kind != "f":
        return np.array(stored, dtype=np.uint8 if stored.dtype == np.uint8 else np.float32)
    with np.errstate(over="ignore"):
        pixels = np.array(stored, dtype=np.float32)
    pixels[np.isinf(pixels)] = np.nan
    return pixels


def is_nodata(stored: np.ndarray, nodata: float) -> np.ndarray:
    """Which values are the mark for nodata."""
    if math.isnan(nodata):
        return np.isnan(stored)
    if math.isinf(nodata) or nodata == 0 or stored.dtype.kind != "f":
        # Beside a float, whole numbers would all be converted first.
        return stored == (int(nodata) if float(nodata).is_integer() else nodata)
    slack = _NODATA_TOLERANCE * abs(nodata)
    with np.errstate(over="ignore"):
        return (stored >= nodata - slack) & (stored <= nodata + slack)


def either(mask: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    """The union of two masks of missing values. None stands for one that is False everywhere."""
    if other is None or not other.any():
        return mask
    return other if mask is None else mask | other


def digest_of(pixels: np.ndarray, missing: np.ndarray | None = None) -> int:
    """A hash of stored values. Weights files hold those of their training images, so it must never change."""
    if missing is not None:
        full_scale = np.float32(255 if pixels.dtype == np.uint8 else 1)
        pixels = np.where(missing, np.float32("nan"), pixels / full_scale)
    content = hashlib.sha256(np.ascontiguousarray(pixels).data)
    return int.from_bytes(content.digest()[:8], signed=True)


def is_plain(pixels: np.ndarray) -> bool:
    """Whether another image could equal this one by chance, as a flat, striped or tiny one could."""
    height, width = pixels.shape[1:]
    glance = pixels[0, :: max(1, height // _GLANCE_SIDE), :: max(1, width // _GLANCE_SIDE)]
    if np.count_nonzero(_corners(glance)) >= _FEWEST_CORNERS:  # this settles most images
        return False
    return bool(np.count_nonzero(_corners(pixels).any(axis=0)) < _FEWEST_CORNERS)


def _corners(pixels: np.ndarray) -> np.ndarray:
    """Which values differ both from the one above and from the one to their left."""
    bits = pixels if pixels.dtype == np.uint8 else pixels.view(np.uint32)  # so that NaN equals NaN
    inner = bits[..., 1:, 1:]
    return (inner != bits[..., :-1, 1:]) & (inner != bits[..., 1:, :-1])


def check_size(*sides: int) -> None:
    if math.prod(sides) > MOST_VALUES:
        shape = " x ".join(map(str, sides))
        raise CoversetError(
            f"An image of {shape} values passes the limit of {MOST_VALUES:,}. Cut it into tiles."
        )
