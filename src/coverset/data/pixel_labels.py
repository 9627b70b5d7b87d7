"""The labelled pixels of a raster of probabilities, to calibrate or evaluate on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_count, refuse_unused
from coverset.core.given import ClassNames
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.polygons import POOLED_PIXELS
from coverset.core.provenance import Assumption
from coverset.core.signals import Signals
from coverset.data.grids import Grid
from coverset.data.label_rasters import category_names, drawn_patches, encode_codes
from coverset.data.pictures import Wanted, is_nodata
from coverset.data.pixels import PixelBlock, pixel_blocks, reading
from coverset.data.products.listing import RASTER_SUFFIXES
from coverset.data.raster_bands import RasterBands
from coverset.data.raster_files import open_scene, suffix_of

_SAMPLE_VALUES = 1 << 25
_PIXELS = Assumption(
    "Here an image is a pixel: the labelled pixels must be a random sample of those that are mapped, which "
    "pixels from a few polygons are not. Neighbouring pixels fail together, so the rate holds for a pixel "
    "picked at random and not within each field."
)


class _Sample(NamedTuple):
    """Labelled pixels, each with a random key. Those with the smallest keys are a random sample."""

    keys: np.ndarray
    values: np.ndarray
    codes: np.ndarray
    cells: np.ndarray

    def rows(self, chosen: np.ndarray) -> _Sample:
        return _Sample(*(column[chosen] for column in self))

    def joined(self, other: _Sample) -> _Sample:
        return _Sample(*map(np.concatenate, zip(self, other, strict=True)))


def read_pixels(
    probabilities: PathLike,
    labels: PathLike,
    *,
    classes: ClassNames | None = None,
    kind: str | None = None,
    nodata: float | None = None,
    label_column: str | None = None,
    layer: str | None = None,
    labels_crs: str | None = None,
    seed: int = 0,
) -> Outputs:
    """The labelled pixels of a raster with a band for each class, to calibrate or evaluate on.

    Args:
        probabilities: a GeoTIFF or VRT. Its bands sum to 1, or to a total such as 100 or 255.
        labels: a file of points or polygons. Or one band on the same grid, with nodata where there is no label.
            That holds class indices, codes that `classes` lists, or codes that its category names or attribute
            table name. Patches that stand apart in it count as polygons.
        classes: the class names or codes. Bands that have names are matched to them by name.
        kind: "logits", or "probabilities" that need not sum to one total.
        nodata: a value that stands for no data in either raster.
        label_column, layer, labels_crs: what a file of points or polygons does not settle.
        seed: fixes the random sample of pixels that is taken past 33 million values.

    Returns:
        Labelled outputs, with a row for each pixel.

    Raises:
        CoversetError: the grids differ, the values are no probabilities, or a label is of no class.
    """
    check_count("seed", seed, least=0)
    with open_scene(probabilities) as raster:
        blocks = pixel_blocks(raster, classes=classes, kind=kind, nodata=nodata)
        if suffix_of(str(labels)) not in RASTER_SUFFIXES:
            return _at_places(blocks, Grid.of(raster), labels, label_column, layer, labels_crs)
        refuse_unused("on a raster of labels", label_column=label_column, layer=layer, labels_crs=labels_crs)
        with open_scene(labels) as truth:
            with reading(truth):
                label_band = _label_band(truth, raster)
                names = category_names(truth)
            outputs, codes = _sample(blocks, label_band, nodata, np.random.default_rng(seed))
    if not len(outputs):
        raise CoversetError(f"No pixel has both a label in {labels} and values in {probabilities}.")
    if nodata is not None and _is_a_class(nodata, names, outputs.classes):
        raise CoversetError(
            f"`nodata=` is {nodata:g}, which in {labels} is also a class. Give that raster's codes as `classes=`, "
            "or set the nodata tag of the raster that it is meant for."
        )
    try:
        return replace(outputs, labels=encode_codes(codes, names, outputs.classes))
    except CoversetError as error:
        raise CoversetError(
            f"{labels}: {error} Unlabelled pixels must have the raster's nodata value, or that of `nodata=`."
        ) from None


def _at_places(
    blocks: Iterator[PixelBlock],
    grid: Grid,
    path: PathLike,
    column: str | None,
    layer: str | None,
    crs: str | None,
) -> Outputs:
    from coverset.data.field_labels import pixels_of, read_field_labels

    labels = read_field_labels(path, grid, column, layer, crs)
    drawn = labels.assumption()
    pixels = pixels_of(labels.shapes, grid, POOLED_PIXELS)
    found = []
    for window, places, outputs in blocks:
        rows, columns = pixels.rows - window.row_off, pixels.columns - window.col_off
        inside = np.flatnonzero(
            (rows >= 0) & (rows < window.height) & (columns >= 0) & (columns < window.width)
        )
        wanted = rows[inside] * window.width + columns[inside]
        valid = np.isin(wanted, places)
        found.append((inside[valid], outputs.logits[np.searchsorted(places, wanted[valid])]))
    chosen, values = map(np.concatenate, zip(*found, strict=True))
    if not chosen.size:
        raise CoversetError(
            f"No label of {path} lies on the raster's data. Check their place and coordinate system."
        )
    pixels = pixels.some(chosen)
    labels.warn_left_out(labels.present, pixels.features, "lie off the data")
    classes = labels.other_names.added_to(outputs.classes)
    return replace(
        outputs,
        logits=values,
        ids=np.array(pixels.ids),
        classes=classes,
        assumption=drawn,
        labels=labels.indices(classes, pixels.features),
        signals=Signals(polygon=pixels.features if labels.clustered else None),
    )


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
    valid = 0
    for window, places, outputs in blocks:
        codes, labelled = _codes_in(label_band, window, nodata)
        cells = np.column_stack(np.divmod(places, window.width)) + np.array([window.row_off, window.col_off])
        valid += len(places)
        new = _Sample(rng.random(len(places)), outputs.logits, codes[places], cells)
        new = new.rows(labelled[places] & (new.keys < cutoff))
        kept = new if kept is None else kept.joined(new)
        most = _SAMPLE_VALUES // max(outputs.logits.shape[1], 32)
        if len(kept.keys) > most:
            cutoff = np.partition(kept.keys, most)[most]
            kept = kept.rows(kept.keys < cutoff)
    assert kept is not None  # a raster has at least one block
    patches = drawn_patches(kept.cells, valid, cutoff)
    assumption = _PIXELS if patches is None else None
    return replace(
        outputs, logits=kept.values, signals=Signals(polygon=patches), assumption=assumption
    ), kept.codes


def _codes_in(band: RasterBands, window: Window, nodata: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's code, and whether it is a label, as flat arrays."""
    with reading(band.raster):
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
