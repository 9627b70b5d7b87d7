"""Decode an image file, or its bytes, by what it holds and whatever it is called."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from coverset.data.pictures import (
    Picture,
    UnreadableError,
    Wanted,
    at_depth,
    check_size,
    from_array,
    from_photo,
)

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".jp2", ".npy"),
)
# Pictures that cannot be decoded. They are listed as failed, so that none is left out unnoticed.
UNREAD_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".j2k", ".jpx", ".jpf", ".psd", ".svg", ".tga", ".pcx", ".exr"),
    *(".dcm", ".fits", ".ecw", ".sid", ".ntf", ".img", ".svs", ".ndpi", ".czi", ".nd2"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"),
)
_PHOTO_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", *(["AVIF"] if find_spec("PIL._avif") else []))
_NUMPY_MAGIC = b"\x93NUM"
_DRIVERS = {
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "GTiff"),
    **dict.fromkeys((b"\0\0\0\x0c", b"\xff\x4f\xff\x51"), "JP2OpenJPEG"),
}


def read_picture(image: Path | bytes, wanted: Wanted) -> Picture:
    """Decode a file, or the bytes of one.

    Raises:
        UnreadableError: for whatever reason it cannot be decoded.
    """
    if isinstance(image, Path) and image.name.lower().endswith(UNREAD_SUFFIXES):
        raise UnreadableError(f"{image.suffix} files are not read; convert it to JPEG, PNG or TIFF")
    with decoding(), image.open("rb") if isinstance(image, Path) else io.BytesIO(image) as file:
        magic = file.read(4)
        file.seek(0)
        if magic == _NUMPY_MAGIC:
            return from_array(_load_array(image), wanted.band_count)
        if magic in _DRIVERS:
            return _read_raster(image, file, _DRIVERS[magic], wanted)
        with Image.open(file, formats=_PHOTO_FORMATS) as photo:
            driver = _driver_for_depth(photo)
            return _read_raster(image, file, driver, wanted) if driver else _read_photo(photo, wanted)


@contextmanager
def decoding() -> Iterator[None]:
    """Turn what a decoder raises into an `UnreadableError`."""
    try:
        yield
    except UnreadableError:
        raise
    except UnidentifiedImageError:
        raise UnreadableError("it is damaged, or is not an image of a kind that is read") from None
    except Exception as error:  # decoders raise errors of every kind on damaged files
        raise UnreadableError(" ".join(str(error.__cause__ or error).split()).rstrip(".")) from error


def _load_array(image: Path | bytes) -> np.ndarray:
    if isinstance(image, Path):
        return np.load(image, mmap_mode="r", allow_pickle=False)
    return np.load(io.BytesIO(image), allow_pickle=False)


def _driver_for_depth(photo: ImageFile.ImageFile) -> str | None:
    """GDAL's driver for a photo of 16 bits, of which Pillow would keep 8."""
    if photo.format not in ("PNG", "PPM"):
        return None
    layout = photo.tile[0][3]
    if photo.format == "PNG":
        return "PNG" if ";16" in str(layout) else None
    greatest = layout[-1] if isinstance(layout, tuple) else None
    return "PNM" if isinstance(greatest, int) and greatest > 255 else None


def _read_photo(photo: Image.Image, wanted: Wanted) -> Picture:
    sides = photo.size
    check_size(*sides, 3)
    enough = wanted.enough
    if not (enough and min(sides) >= 2 * enough and photo.draft(None, (enough, enough))):
        return from_photo(photo, wanted.band_count)
    picture = from_photo(photo, wanted.band_count)
    short, long = sorted(sides)
    tall = picture.pixels.shape[1] > picture.pixels.shape[2]
    return replace(picture, full_size=(long, short) if tall else (short, long))


def _read_raster(image: Path | bytes, file: BinaryIO, driver: str, wanted: Wanted) -> Picture:
    # Photos need no GDAL, which is slow to load.
    from coverset.data.raster_bands import RasterBands
    from coverset.data.rasters import opened_tile

    with opened_tile(image, driver) as raster:
        check_size(raster.width, raster.height, raster.count)
        bands = RasterBands(raster, wanted)
        if not bands.suits_pillow:
            return bands.read()
        with Image.open(file, formats=("TIFF",)) as photo:
            picture = from_photo(photo, wanted.band_count)
        if picture.grey and bands.bits in (2, 4):
            picture = at_depth(picture, bands.bits)
        tags = bands.tags and bands.tags * (len(picture.pixels) // len(bands.tags))
        return replace(picture, tags=tags, zero_may_be_fill=bands.zero_may_be_fill)
