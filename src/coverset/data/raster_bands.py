"""Read a raster's bands by what it says of them: names, colours, masks and units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.core.bands import RGB
from coverset.core.errors import CoversetError
from coverset.data.ground import ground_resolution
from coverset.data.pictures import Picture, Units, Wanted, as_pixels, at_depth, digest_of, either, is_nodata

_NAMELESS_ROLES = ("gray", "undefined", "palette", "alpha")
_MASK_NAMES = re.compile(r"alpha|mask|opacity|transparency|^a$", re.IGNORECASE)
_COUNTING_NAME = re.compile(r"(?:band|layer)[\s_.#-]*(\d+)", re.IGNORECASE)
_PILLOW_COMPRESSIONS = ("NONE", "LZW", "DEFLATE", "PACKBITS", "JPEG", "YCbCr JPEG", "CCITT", "ZSTD", "LZMA")


class RasterBands:
    """Which of a raster's bands are data, what they are called, and where they hold nothing.

    Attributes:
        indexes: the bands that are data, from 1.
        descriptions: theirs, with a blank for each that tells nothing.
    """

    def __init__(self, raster: DatasetReader, wanted: Wanted) -> None:
        _check_one_page(raster)
        self.raster = raster
        self.dtype = _common_type(raster)
        self._count = wanted.band_count
        self._roles = dict(zip(raster.indexes, (role.name for role in raster.colorinterp), strict=True))
        self._mask_flags = raster.mask_flag_enums
        self._structure = raster.tags(ns="IMAGE_STRUCTURE")
        descriptions = _telling(raster.descriptions)
        self._alpha = self._find_alpha(descriptions, wanted)
        self.indexes = [index for index in raster.indexes if index != self._alpha]
        self.descriptions = [descriptions[index - 1] for index in self.indexes]
        self._described = all(self.descriptions)
        self._data_roles = tuple(self._roles[index] for index in self.indexes)
        # GDAL gives such a band of 8 bits a palette that inverts it, and a deeper one a palette that loses bits.
        has_palette = self._data_roles == ("palette",) and self.dtype == np.uint8
        self._inverted = "MINISWHITE" in self._structure and len(self.indexes) == 1 and not has_palette
        if self._inverted:
            self._data_roles = ("gray",)
        self._photo = self._data_roles in (RGB, ("gray",), ("palette",)) and not self._described
        self._placed = bool(raster.crs or not raster.transform.is_identity or raster.gcps[0] or raster.rpcs)

    def _find_alpha(self, descriptions: list[str], wanted: Wanted) -> int | None:
        raster = self.raster
        index = next((index for index, role in reversed(self._roles.items()) if role == "alpha"), None)
        all_wanted = wanted.band_count == raster.count
        if index is None or raster.count == 1 or (all_wanted and wanted.named):
            return None
        if description := descriptions[index - 1]:
            return index if _MASK_NAMES.search(description) else None
        # GDAL tags a fourth band of 8 bits as alpha unless it is told not to, and PNG has no other fourth band.
        by_default = raster.count == 4 and (self.dtype == np.uint8 or raster.driver == "PNG")
        return None if by_default and all_wanted else index

    @property
    def _has_mask(self) -> bool:
        """Whether the raster marks nodata in any way."""
        marked = any(
            MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags for flags in self._mask_flags
        )
        return marked or self._alpha is not None

    @property
    def zero_may_be_fill(self) -> bool:
        return not self._has_mask and (self._placed or not self._photo)

    @property
    def suits_pillow(self) -> bool:
        """Whether it is a photo. Pillow also turns those upright, and puts them on white."""
        raster = self.raster
        return (
            self._photo
            and raster.driver == "GTiff"
            and self.dtype == np.uint8
            and raster.crs is None
            and raster.nodata is None
            and not (self._placed and self._has_mask)
            and self._structure.get("COMPRESSION", "NONE").startswith(_PILLOW_COMPRESSIONS)
        )

    @property
    def tags(self) -> tuple[Units, ...] | None:
        """The units that the scale and offset tags give. GDAL's value is stored * scale + offset."""
        scales = [self.raster.scales[index - 1] for index in self.indexes]
        offsets = [self.raster.offsets[index - 1] for index in self.indexes]
        if self._data_roles == ("palette",) or (set(scales) == {1} and not any(offsets)):
            return None
        if not (all(scales) and np.isfinite([scales, offsets]).all()):
            raise CoversetError(
                "its scale tags are 0, or its scale or offset tags are no numbers. Correct them."
            )
        return tuple(Units(1 / scale, offset / scale) for scale, offset in zip(scales, offsets, strict=True))

    def stored(self, window: Window | None) -> np.ndarray:
        """The values (bands, h, w) of the bands that are data."""
        if len(set(self.raster.dtypes)) == 1:
            return self.raster.read(self.indexes, window=window)
        return np.stack(
            [self.raster.read(index, window=window, out_dtype=self.dtype) for index in self.indexes]
        )

    def marked(self, stored: np.ndarray, window: Window | None) -> np.ndarray | None:
        """Which values the nodata tag or a mask leaves out, if any."""
        masks = [
            self._marked_in(index, band, window) for index, band in zip(self.indexes, stored, strict=True)
        ]
        if all(mask is None for mask in masks):
            return None
        none = np.zeros(stored.shape[1:], dtype=bool)
        return either(None, np.stack([none if mask is None else mask for mask in masks]))

    def _marked_in(self, index: int, band: np.ndarray, window: Window | None) -> np.ndarray | None:
        flags = self._mask_flags[index - 1]
        if MaskFlags.all_valid in flags or MaskFlags.alpha in flags:
            return None
        if list(flags) == [MaskFlags.nodata]:  # GDAL would read the band again
            return is_nodata(band, self.raster.nodatavals[index - 1])
        return self.raster.read_masks(index, window=window) == 0

    def transparent(self, stored: np.ndarray, window: Window | None) -> np.ndarray | None:
        """Which values the alpha band leaves out. GDAL itself heeds one only after one or three others."""
        if self._alpha is None:
            return None
        return np.broadcast_to(self.raster.read(self._alpha, window=window) == 0, stored.shape)

    @property
    def bits(self) -> int | None:
        """The bits that each value uses, if the file says that they are fewer than its type has."""
        stated = self.raster.tags(self.indexes[0], ns="IMAGE_STRUCTURE").get("NBITS", "")
        fewer = self.dtype.kind == "u" and stated.isdecimal() and 0 < int(stated) < 8 * self.dtype.itemsize
        return int(stated) if fewer else None

    def read(self, window: Window | None = None) -> Picture:
        stored = self.stored(window)
        marked = self.marked(stored, window)
        missing = either(marked, self.transparent(stored, window))
        if self._data_roles == ("palette",):
            picture = self._in_colour(stored[0], missing)
        else:
            picture = self._in_bands(as_pixels(stored), marked, missing)
        return replace(picture, zero_may_be_fill=self.zero_may_be_fill, resolution=self._resolution(window))

    def _in_bands(self, pixels: np.ndarray, marked: np.ndarray | None, missing: np.ndarray | None) -> Picture:
        digest = self._digest(pixels, marked, missing)
        bits = self.bits
        if self._inverted and self.dtype.kind == "u":
            pixels = 2 ** (bits or 8 * self.dtype.itemsize) - 1 - pixels
        roles = _distinct(["" if role in _NAMELESS_ROLES else role for role in self._data_roles])
        return Picture(
            pixels=pixels,
            dtype=self.dtype,
            digest=digest,
            names=tuple(text or role for text, role in zip(self.descriptions, roles, strict=True)),
            bits=bits,
            missing=missing,
            described=self._described,
            photo=self._photo,
            grey=len(pixels) == 1,
            tags=self.tags,
        )

    def _in_colour(self, entries: np.ndarray, missing: np.ndarray | None) -> Picture:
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
            photo=True,
            grey=bool((colours == colours[0]).all()),
        )
        black_and_white = self.bits == 1 and picture.grey and set(colours[0].tolist()) == {0, 255}
        return at_depth(picture, 1) if black_and_white else picture

    def _digest(self, pixels: np.ndarray, marked: np.ndarray | None, missing: np.ndarray | None) -> int:
        """The hash takes alpha as GDAL does, since weights files hold those of their training images."""
        heeded = MaskFlags.alpha in self._mask_flags[0]
        if self._alpha is not None:
            return digest_of(pixels, missing if heeded else marked)
        if self._data_roles[-1] != "alpha" or len(pixels) in (1, self._count):
            return digest_of(pixels, marked)
        mask = np.broadcast_to(pixels[-1] == 0, pixels.shape) if heeded else marked
        return digest_of(pixels[:-1], None if mask is None else either(None, mask[:-1]))

    def _resolution(self, window: Window | None) -> float | None:
        raster = self.raster
        window = window or Window(0, 0, raster.width, raster.height)
        column = window.col_off + window.width / 2
        row = window.row_off + window.height / 2
        return ground_resolution(raster.crs, raster.transform, column, row)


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
    counted = [_COUNTING_NAME.fullmatch(text) for text in texts]
    starts = {int(match[1]) - place for place, match in enumerate(counted) if match}
    if starts in ({0}, {1}):
        texts = ["" if match else text for text, match in zip(texts, counted, strict=True)]
    return _distinct(texts)


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else "" for name in names]
