"""Read a raster's bands by what it says of them: names, colours, masks and units."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.core.bands import RGB
from coverset.core.errors import CoversetError
from coverset.data.ground import Ground
from coverset.data.pictures import Picture, Units, Wanted, as_pixels, at_depth, digest_of, either
from coverset.data.raster_masks import RasterMasks

_GREY = ("gray",)
_PALETTE = ("palette",)
_NAMELESS_ROLES = ("gray", "undefined", "palette", "alpha")
_MASK_NAMES = re.compile(r"alpha|mask|opacity|transparency|^a$", re.IGNORECASE)
_COUNTING_NAME = re.compile(r"(?:band|layer)[\s_.#-]*(\d+)", re.IGNORECASE)
_PILLOW_COMPRESSIONS = ("NONE", "LZW", "DEFLATE", "PACKBITS", "JPEG", "YCbCr JPEG", "CCITT", "ZSTD", "LZMA")


class RasterBands:
    """Which of a raster's bands are data, what they are called, and where they hold nothing.

    Attributes:
        indexes: the bands that are data, from 1.
        descriptions: theirs, with a blank for each that tells nothing.
        dtype, bits, tags, zero_may_be_fill: as in a `Picture`.
        suits_pillow: whether it is a photo. Pillow also turns those upright, and puts them on white.
    """

    def __init__(self, raster: DatasetReader, wanted: Wanted) -> None:
        _check_one_page(raster)
        roles = [role.name for role in raster.colorinterp]
        descriptions = _telling(raster.descriptions)
        structure = raster.tags(ns="IMAGE_STRUCTURE")
        self.raster = raster
        self.dtype = _common_type(raster)
        self._wanted_count = wanted.band_count
        alpha = _find_alpha(raster, roles, descriptions, wanted)
        self.indexes = [index for index in raster.indexes if index != alpha]
        self.descriptions = [descriptions[index - 1] for index in self.indexes]
        self._masks = RasterMasks(raster, self.indexes, alpha)
        self._roles = tuple(roles[index - 1] for index in self.indexes)
        # GDAL gives such a band of 8 bits a palette that inverts it, and a deeper one a palette that loses bits.
        inverting_palette = self._roles == _PALETTE and self.dtype == np.uint8
        self._inverted = "MINISWHITE" in structure and len(self.indexes) == 1 and not inverting_palette
        if self._inverted:
            self._roles = _GREY
        colours = _distinct(["" if role in _NAMELESS_ROLES else role for role in self._roles])
        self._names = tuple(text or colour for text, colour in zip(self.descriptions, colours, strict=True))
        self._described = all(self.descriptions)
        self._photo = self._roles in (RGB, _GREY, _PALETTE) and not self._described
        self._ground = Ground(raster.crs, raster.transform)
        self.bits = _bits_of(raster, self.indexes[0], self.dtype)
        self.tags = None if self._roles == _PALETTE else _tags_of(raster, self.indexes)
        placed = _is_placed(raster)
        self.zero_may_be_fill = not self._masks.exist and (placed or not self._photo)
        self.suits_pillow = (
            self._photo and _is_plain_tiff(raster, structure) and not (placed and self._masks.exist)
        )

    def stored(self, window: Window | None) -> np.ndarray:
        """The values (bands, h, w) of the bands that are data."""
        if len(set(self.raster.dtypes)) == 1:
            return self.raster.read(self.indexes, window=window)
        return np.stack(
            [self.raster.read(index, window=window, out_dtype=self.dtype) for index in self.indexes]
        )

    def missing(self, stored: np.ndarray, window: Window | None) -> np.ndarray | None:
        """Which of the `stored` values hold no data, if any."""
        return either(self._masks.marked(stored, window), self._masks.transparent(stored, window))

    def read(
        self, window: Window | None = None, lock: AbstractContextManager[object] | None = None
    ) -> Picture:
        """`lock` is held while GDAL reads, for threads that share the raster."""
        with lock or nullcontext():
            stored = self.stored(window)
            marked = self._masks.marked(stored, window)
            missing = either(marked, self._masks.transparent(stored, window))
        if self._roles == _PALETTE:
            return self._in_colour(stored[0], missing, window)
        pixels = as_pixels(stored)
        digest = self._digest(pixels, marked, missing)
        if self._inverted and self.dtype.kind == "u":
            pixels = 2 ** (self.bits or 8 * self.dtype.itemsize) - 1 - pixels
        return Picture(
            pixels=pixels,
            dtype=self.dtype,
            digest=digest,
            names=self._names,
            bits=self.bits,
            missing=missing,
            zero_may_be_fill=self.zero_may_be_fill,
            described=self._described,
            photo=self._photo,
            grey=len(pixels) == 1,
            tags=self.tags,
            resolution=self._resolution(window),
        )

    def _in_colour(self, entries: np.ndarray, missing: np.ndarray | None, window: Window | None) -> Picture:
        palette = self.raster.colormap(self.indexes[0])
        colours = np.array([colour[:3] for colour in palette.values()], dtype=np.uint8).T
        pixels = colours.take(entries, axis=1, mode="clip")
        missing = None if missing is None else np.broadcast_to(missing, pixels.shape)
        picture = Picture(
            pixels=pixels,
            dtype=pixels.dtype,
            digest=digest_of(pixels, missing),
            names=RGB,
            missing=missing,
            zero_may_be_fill=self.zero_may_be_fill,
            photo=True,
            grey=bool((colours == colours[0]).all()),
            resolution=self._resolution(window),
        )
        black_and_white = self.bits == 1 and picture.grey and set(colours[0].tolist()) == {0, 255}
        return at_depth(picture, 1) if black_and_white else picture

    def _digest(self, pixels: np.ndarray, marked: np.ndarray | None, missing: np.ndarray | None) -> int:
        """The hash goes by the alpha tag alone, as did those of the training images in existing weights files."""
        heeded = self._masks.gdal_heeds_alpha
        if self._roles[-1] != "alpha":
            return digest_of(pixels, missing if heeded else marked)
        if len(pixels) in (1, self._wanted_count):
            return digest_of(pixels, None if self.raster.nodata is None else marked)
        mask = np.broadcast_to(pixels[-1] == 0, pixels.shape) if heeded else marked
        return digest_of(pixels[:-1], None if mask is None else either(None, mask[:-1]))

    def _resolution(self, window: Window | None) -> float | None:
        if window is None:
            return self._ground.resolution(self.raster.width / 2, self.raster.height / 2)
        return self._ground.resolution(window.col_off + window.width / 2, window.row_off + window.height / 2)


def _find_alpha(
    raster: DatasetReader, roles: list[str], descriptions: list[str], wanted: Wanted
) -> int | None:
    """The band, from 1, that holds transparency and no data."""
    all_wanted = wanted.band_count == raster.count
    if "alpha" not in roles or raster.count == 1 or (all_wanted and wanted.named):
        return None
    index = len(roles) - roles[::-1].index("alpha")
    if description := descriptions[index - 1]:
        return index if _MASK_NAMES.search(description) else None
    # GDAL tags a fourth band of 8 bits as alpha unless it is told not to, and PNG has no other fourth band.
    by_default = raster.count == 4 and (raster.dtypes[0] == "uint8" or raster.driver == "PNG")
    return None if by_default and all_wanted else index


def _tags_of(raster: DatasetReader, indexes: list[int]) -> tuple[Units, ...] | None:
    """The units that the scale and offset tags give. GDAL's value is stored * scale + offset."""
    scales = [raster.scales[index - 1] for index in indexes]
    offsets = [raster.offsets[index - 1] for index in indexes]
    if set(scales) == {1} and not any(offsets):
        return None
    if not (all(scales) and np.isfinite([scales, offsets]).all()):
        raise CoversetError("its scale tags are 0, or its scale or offset tags are no numbers. Correct them.")
    return tuple(Units(1 / scale, offset / scale) for scale, offset in zip(scales, offsets, strict=True))


def _bits_of(raster: DatasetReader, index: int, dtype: np.dtype) -> int | None:
    stated = raster.tags(index, ns="IMAGE_STRUCTURE").get("NBITS", "")
    fewer = dtype.kind == "u" and stated.isdecimal() and 0 < int(stated) < 8 * dtype.itemsize
    return int(stated) if fewer else None


def _is_placed(raster: DatasetReader) -> bool:
    return bool(raster.crs or not raster.transform.is_identity or raster.gcps[0] or raster.rpcs)


def _is_plain_tiff(raster: DatasetReader, structure: dict[str, str]) -> bool:
    return (
        raster.driver == "GTiff"
        and raster.dtypes[0] == "uint8"
        and raster.crs is None
        and raster.nodata is None
        and structure.get("COMPRESSION", "NONE").startswith(_PILLOW_COMPRESSIONS)
    )


def _check_one_page(raster: DatasetReader) -> None:
    if pages := len(raster.subdatasets):
        raise CoversetError(
            f"it has {pages} pages, which may be bands or separate images. Save them as the bands of one page, "
            "or as a file each."
        )


def _common_type(raster: DatasetReader) -> np.dtype:
    if any(name.startswith("complex") for name in raster.dtypes):
        raise CoversetError("it holds complex numbers. Save their amplitude, or each part as a band.")
    return np.result_type(*set(raster.dtypes))


def _telling(descriptions: Sequence[str | None]) -> list[str]:
    """The descriptions, with a blank for each that is repeated or merely counts the bands."""
    texts = [(text or "").strip() for text in descriptions]
    if not any(texts):
        return texts
    counted = [_COUNTING_NAME.fullmatch(text) for text in texts]
    starts = {int(match[1]) - place for place, match in enumerate(counted) if match}
    if starts in ({0}, {1}):
        texts = ["" if match else text for text, match in zip(texts, counted, strict=True)]
    return _distinct(texts)


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else "" for name in names]
