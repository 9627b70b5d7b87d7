"""Rasters with a band of probabilities for each class, as a segmentation model writes them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.core.blocks import thread_count
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, naming
from coverset.core.given import ClassNames
from coverset.core.matching import named_as
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.data.pictures import Wanted, either, is_nodata
from coverset.data.pixel_values import PixelValues
from coverset.data.raster_bands import RasterBands
from coverset.data.raster_files import open_scene
from coverset.data.rasters import limited_cache
from coverset.data.source import check_nodata

_BLOCK_SIDE = 256
_BLOCK_VALUES = 1 << 20
_MOST_BLOCK_VALUES = 1 << 25


class PixelBlock(NamedTuple):
    """A `window` of a raster, the flat `places` in it of its valid pixels, and their `outputs`."""

    window: Window
    places: np.ndarray
    outputs: Outputs


class _BlockReader:
    """Reads blocks of one raster, through any handle on it. See `read_pixels` for the options.

    `kind` must be the user's word on this raster, and never a calibration's: it lets an image pass for outputs.
    """

    def __init__(
        self, raster: DatasetReader, classes: ClassNames | None, kind: str | None, nodata: float | None
    ) -> None:
        if kind is not None:
            check_choice("kind of outputs", kind, ("logits", "probabilities"))
        check_nodata(nodata)
        self._nodata = nodata
        self._known = None if classes is None else Classes.of(classes)
        with reading(raster):
            bands = self.bands_of(raster)
            self._converter = PixelValues(bands.dtype, bands.tags, kind, raster.height * raster.width)
            self._names = _own_classes(bands, self._known)
        # The one band of a binary problem may say which class it is of.
        self._only_name = (bands.descriptions[0] or None) if len(bands.indexes) == 1 else None

    def bands_of(self, raster: DatasetReader) -> RasterBands:
        return _class_bands(raster, self._known)

    def read(self, bands: RasterBands, window: Window) -> PixelBlock:
        converter = self._converter
        with reading(bands.raster):
            places, values = _valid_pixels(bands, converter, window, self._nodata)
            outputs = Outputs(
                converter.convert(values),
                kind=converter.kind,
                classes=self._names,
                column_name=self._only_name,
            )
            if self._known and not self._names.aliases:
                outputs = named_as(outputs, self._known, "the class list")
        return PixelBlock(window, places, outputs)


def pixel_blocks(
    raster: DatasetReader,
    *,
    classes: ClassNames | None = None,
    kind: str | None = None,
    nodata: float | None = None,
    windows: Iterable[Window] | None = None,
) -> Iterator[PixelBlock]:
    """The raster's pixels, block by block or in these `windows`."""
    reader = _BlockReader(raster, classes, kind, nodata)
    bands = reader.bands_of(raster)
    for window in windows or _windows(raster):
        yield reader.read(bands, window)


def map_blocks[Result](
    path: PathLike,
    work: Callable[[PixelBlock], Result],
    *,
    classes: ClassNames | None,
    kind: str | None,
    nodata: float | None,
) -> Iterator[Result]:
    """`work` on each block in turn. Each thread reads its own blocks, through a handle of its own."""
    own = threading.local()
    with ExitStack() as stack:
        stack.enter_context(limited_cache())
        raster = stack.enter_context(open_scene(path))
        reader = _BlockReader(raster, classes, kind, nodata)

        def run(window: Window) -> Result:
            if not hasattr(own, "bands"):
                own.bands = reader.bands_of(open_scene(path))
                stack.callback(own.bands.raster.close)
            return work(reader.read(own.bands, window))

        with ThreadPoolExecutor(thread_count()) as pool:
            yield from pool.map(run, _windows(raster), buffersize=2 * thread_count())


def class_names(raster: DatasetReader, classes: Classes | None = None) -> tuple[str, ...]:
    """The names that the raster's bands give their classes, or none. `classes` tell a fourth band from alpha."""
    return _descriptions(_class_bands(raster, classes))


@contextmanager
def reading(raster: DatasetReader) -> Iterator[None]:
    with naming(raster.name), limited_cache():
        try:
            yield
        except RasterioError as error:
            raise CoversetError(f"it is damaged or cut short ({error.__cause__ or error}).") from None


def _class_bands(raster: DatasetReader, classes: Classes | None) -> RasterBands:
    return RasterBands(raster, Wanted(len(classes) if classes else raster.count))


def _descriptions(bands: RasterBands) -> tuple[str, ...]:
    names = tuple(bands.descriptions)
    return names if len(names) > 1 and all(names) else ()


def _own_classes(bands: RasterBands, known: Classes | None) -> Classes:
    """The bands' classes. Codes that are given for bands with names keep those names, for later rasters."""
    names = _descriptions(bands)
    codes = known and known.numbered and known.named and not known.aliases and len(known) == len(names)
    if known and codes and not any(code in name for code in known for name in names):
        return Classes(known, [[name] for name in names], numbered=True)
    return Classes(names)


def _windows(raster: DatasetReader) -> Iterator[Window]:
    """Whole blocks of the file where those are not too large, so that none is decoded twice."""
    own_height, own_width = raster.block_shapes[0]
    if own_height * own_width * raster.count > _MOST_BLOCK_VALUES:
        own_height = own_width = 1
    pixels = max(1, _BLOCK_VALUES // raster.count)
    width = min(raster.width, own_width * max(1, pixels // (max(_BLOCK_SIDE, own_height) * own_width)))
    height = own_height * max(1, min(pixels // width, _BLOCK_SIDE) // own_height)
    for top in range(0, raster.height, height):
        for left in range(0, raster.width, width):
            yield Window(left, top, min(width, raster.width - left), min(height, raster.height - top))


def _valid_pixels(
    bands: RasterBands, converter: PixelValues, window: Window, nodata: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The flat places of the window's pixels that hold data, and their values (n, bands), bands first in memory."""
    stored = bands.stored(window)
    marked = bands.missing(stored, window)
    if nodata is not None:
        marked = either(marked, is_nodata(stored, nodata))
    planes = stored.reshape(len(stored), -1)
    greatest = planes.max(axis=0)  # it is NaN if any band is
    missing = np.isnan(greatest) if marked is None else np.isnan(greatest) | _left_out(stored, marked).ravel()
    if len(stored) > 1 and not greatest.all():
        missing |= ~planes.any(axis=0)
    if not missing.any():
        return np.arange(len(missing)), converter.in_units(planes.T)
    places = np.flatnonzero(~missing)
    return places, converter.in_units(planes.take(places, axis=1).T)


def _left_out(stored: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The pixels with nodata. A mark such as 0 or 255 may also be the share of an absent or a certain class."""
    could_be_share = (stored == 0) | ((stored > 0) & (np.count_nonzero(stored, axis=0) == 1))
    return marked.all(axis=0) | (marked & ~could_be_share).any(axis=0)
