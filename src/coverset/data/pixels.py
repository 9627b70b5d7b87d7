"""Rasters with a band of probabilities for each class, as a segmentation model writes them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, check_count, naming
from coverset.core.given import ClassNames
from coverset.core.matching import named_as
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.provenance import Assumption
from coverset.data.label_rasters import category_names, encode_codes
from coverset.data.pictures import Wanted, either, is_nodata
from coverset.data.pixel_values import PixelValues
from coverset.data.raster_bands import RasterBands
from coverset.data.rasters import limited_cache
from coverset.data.scenes import open_scene
from coverset.data.source import check_nodata

_BLOCK_SIDE = 256
_BLOCK_VALUES = 1 << 23
_SAMPLE_VALUES = 1 << 25
_PIXELS = Assumption(
    "Here an image is a pixel: the labelled pixels must be a random sample of those that are mapped, which "
    "pixels from a few polygons are not. Neighbouring pixels fail together, so the rate holds for a pixel "
    "picked at random and not within each field."
)


class PixelBlock(NamedTuple):
    """A `window` of a raster, the flat `places` in it of its valid pixels, and their `outputs`."""

    window: Window
    places: np.ndarray
    outputs: Outputs


def pixel_blocks(
    raster: DatasetReader,
    *,
    classes: ClassNames | None = None,
    kind: str | None = None,
    nodata: float | None = None,
    windows: Iterable[Window] | None = None,
) -> Iterator[PixelBlock]:
    """The raster's pixels, block by block or in these `windows`. See `read_pixels` for the options.

    `kind` must be the user's word on this raster, and never a calibration's: it lets an image pass for outputs.
    """
    if kind is not None:
        check_choice("kind of outputs", kind, ("logits", "probabilities"))
    check_nodata(nodata)
    known = None if classes is None else Classes.of(classes)
    with _reading(raster):
        bands = _class_bands(raster, known)
        converter = PixelValues(bands.dtype, bands.tags, kind)
        names = _own_classes(bands, known)
    # The one band of a binary problem may say which class it is of.
    only_name = (bands.descriptions[0] or None) if len(bands.indexes) == 1 else None
    for window in windows or _windows(raster):
        with _reading(raster):
            places, values = _valid_pixels(bands, converter, window, nodata)
            outputs = Outputs(
                converter.convert(values), kind=converter.kind, classes=names, column_name=only_name
            )
            if known and not names.aliases:
                outputs = named_as(outputs, known, "the class list")
        yield PixelBlock(window, places, outputs)


def class_names(raster: DatasetReader, classes: Classes | None = None) -> tuple[str, ...]:
    """The names that the raster's bands give their classes, or none. `classes` tell a fourth band from alpha."""
    return _descriptions(_class_bands(raster, classes))


@contextmanager
def _reading(raster: DatasetReader) -> Iterator[None]:
    with naming(raster.name), limited_cache:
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
    width = _BLOCK_SIDE * max(1, _BLOCK_VALUES // (_BLOCK_SIDE**2 * raster.count))
    height = min(_BLOCK_SIDE, max(1, 4 * _BLOCK_VALUES // (width * raster.count)))
    for top in range(0, raster.height, height):
        for left in range(0, raster.width, width):
            yield Window(left, top, min(width, raster.width - left), min(height, raster.height - top))


def _valid_pixels(
    bands: RasterBands, converter: PixelValues, window: Window, nodata: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The flat places of the window's pixels that hold data, and their values (n, bands)."""
    stored = bands.stored(window)
    marked = bands.missing(stored, window)
    if nodata is not None:
        marked = either(marked, is_nodata(stored, nodata))
    missing = np.zeros(stored.shape[1:], dtype=bool) if marked is None else _left_out(stored, marked)
    if stored.dtype.kind == "f":
        missing |= np.isnan(stored).any(axis=0)
    if len(stored) > 1:
        missing |= ~stored.any(axis=0)
    places = np.flatnonzero(~missing)
    return places, converter.in_units(stored.reshape(len(stored), -1).T[places])


def _left_out(stored: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The pixels with nodata. A mark such as 0 or 255 may also be the share of an absent or a certain class."""
    could_be_share = (stored == 0) | ((stored > 0) & (np.count_nonzero(stored, axis=0) == 1))
    return marked.all(axis=0) | (marked & ~could_be_share).any(axis=0)


class _Sample(NamedTuple):
    """Labelled pixels, each with a random key. Those with the smallest keys are a random sample."""

    keys: np.ndarray
    values: np.ndarray
    codes: np.ndarray

    def rows(self, chosen: np.ndarray) -> "_Sample":
        return _Sample(*(column[chosen] for column in self))

    def joined(self, other: "_Sample") -> "_Sample":
        return _Sample(*map(np.concatenate, zip(self, other, strict=True)))


def read_pixels(
    probabilities: PathLike,
    labels: PathLike,
    *,
    classes: ClassNames | None = None,
    kind: str | None = None,
    nodata: float | None = None,
    seed: int = 0,
) -> Outputs:
    """The labelled pixels of a raster with a band for each class, to calibrate or evaluate on.

    Args:
        probabilities: a GeoTIFF or VRT. Its bands sum to 1, or to a total such as 100 or 255.
        labels: one band on the same grid, with nodata where there is no label. It holds class indices, codes
            that `classes` lists, or codes that its category names or attribute table name.
        classes: the class names or codes. Bands that have names are matched to them by name.
        kind: "logits", or "probabilities" that need not sum to one total.
        nodata: a value that stands for no data in either raster.
        seed: fixes the random sample of pixels that is taken past 33 million values.

    Returns:
        Labelled outputs, with a row for each pixel.

    Raises:
        CoversetError: the grids differ, the values are no probabilities, or a label is of no class.
    """
    check_count("seed", seed, least=0)
    with open_scene(probabilities) as raster, open_scene(labels) as truth:
        with _reading(truth):
            label_band = _label_band(truth, raster)
            names = category_names(truth)
        blocks = pixel_blocks(raster, classes=classes, kind=kind, nodata=nodata)
        outputs, codes = _sample(blocks, label_band, nodata, np.random.default_rng(seed))
    if not len(outputs):
        raise CoversetError(f"No pixel has both a label in {labels} and values in {probabilities}.")
    if nodata is not None and _is_a_class(nodata, names, outputs.classes):
        raise CoversetError(
            f"`nodata=` is {nodata:g}, which in {labels} is also a class. Give that raster's codes as `classes=`, "
            "or set the nodata tag of the raster that it is meant for."
        )
    try:
        return replace(outputs, labels=encode_codes(codes, names, outputs.classes), assumption=_PIXELS)
    except CoversetError as error:
        raise CoversetError(
            f"{labels}: {error} Unlabelled pixels must have the raster's nodata value, or that of `nodata=`."
        ) from None


def _label_band(truth: DatasetReader, raster: DatasetReader) -> RasterBands:
    band = RasterBands(truth, Wanted(1))
    grid = np.reshape(raster.transform[:9], (3, 3))
    in_pixels = np.linalg.pinv(grid[:2, :2]) @ (np.reshape(truth.transform[:9], (3, 3)) - grid)[:2]
    same_place = raster.crs == truth.crs and np.abs(in_pixels).max() <= 1e-3
    if len(band.indexes) != 1 or truth.shape != raster.shape or not same_place:
        raise CoversetError(f"it must be one band on the same grid as {raster.name}. Reproject it first.")
    return band


def _sample(
    blocks: Iterator[PixelBlock], label_band: RasterBands, nodata: float | None, rng: np.random.Generator
) -> tuple[Outputs, np.ndarray]:
    """The outputs of some of the labelled pixels, and their codes."""
    kept: _Sample | None = None
    cutoff = 1.0
    for window, places, outputs in blocks:
        codes, labelled = _codes_in(label_band, window, nodata)
        new = _Sample(rng.random(len(places)), outputs.logits, codes[places])
        new = new.rows(labelled[places] & (new.keys < cutoff))
        kept = new if kept is None else kept.joined(new)
        most = _SAMPLE_VALUES // max(outputs.logits.shape[1], 32)
        if len(kept.keys) > most:
            cutoff = np.partition(kept.keys, most)[most]
            kept = kept.rows(kept.keys < cutoff)
    assert kept is not None  # a raster has at least one block
    return replace(outputs, logits=kept.values), kept.codes


def _codes_in(band: RasterBands, window: Window, nodata: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's code, and whether it is a label, as flat arrays."""
    with _reading(band.raster):
        codes = band.stored(window)
        missing = band.missing(codes, window)
    unlabelled = np.isnan(codes) if missing is None else np.isnan(codes) | missing
    if nodata is not None:
        unlabelled |= is_nodata(codes, nodata)
    return codes.ravel(), ~unlabelled.ravel()


def _is_a_class(code: float, names: dict[int, str], classes: Classes) -> bool:
    try:
        encode_codes(np.array([code]), names, classes)
    except CoversetError:
        return False
    return True
