"""Tell what a user's data is: saved outputs, images, a scene or a raster of probabilities."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, cast

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import Images, Labels, ModelOutputs
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.data.sources import Source, open_source
from coverset.storage.outputs import saved_outputs
from coverset.workflows.options import DataOptions, ImageOptions, PredictOptions, TableOptions, given

_RASTERS = (".tif", ".tiff", ".vrt")
_IMAGE_DIMENSIONS = 3


@dataclass(frozen=True)
class PixelRaster:
    """A raster with a band of outputs for each class, which is read block by block."""

    path: Path
    kind: str | None = None
    nodata: float | None = None


@dataclass(frozen=True)
class BareOutputs:
    """Outputs in memory, or from a file, that the calibration has yet to accept."""

    values: Any
    path: Path | None = None


OpenedData = BareOutputs | Source | PixelRaster


def as_path(data: object) -> Path | None:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else None


def is_raster(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _RASTERS and not path.is_dir()


def is_scene(opened: OpenedData) -> bool:
    return hasattr(opened, "stride")  # naming the class would need rasterio


def of_pixels(opened: OpenedData) -> bool:
    """Whether the data is, or was read from, a raster of probabilities."""
    return not isinstance(opened, Source) and is_raster(opened.path)


def files_of(data: object) -> Iterator[PathLike]:
    """Every file that reading `data` opens."""
    if isinstance(data, Source):
        yield from data.files()
    elif (path := as_path(getattr(data, "path", data))) is not None:
        yield path
        if is_raster(path):
            from coverset.data.scenes import raster_files

            yield from raster_files(path)


def own_labels(labels: Labels | PathLike | None) -> Labels | None:
    """Labels that are given one by one. A path is for a raster of labels alone."""
    if isinstance(labels, str | os.PathLike):
        raise CoversetError(
            "`labels=` names the raster of labels for a raster of probabilities, which this is not."
        )
    return labels


def open_images(
    images: Images | ModelOutputs, options: DataOptions, labels: Labels | PathLike | None = None
) -> Source:
    refuse_unused("on images", kind=options.get("kind"), classes=options.get("classes"))
    return open_source(
        cast(Images, images),  # it refuses outputs
        own_labels(labels),
        label_column=options.get("label_column"),
        id_column=options.get("id_column"),
        **given(options, ImageOptions),
    )


def open_outputs(
    path: Path, options: DataOptions, labels: PathLike | None, known: Classes | None, seed: int = 0
) -> Outputs | None:
    """The outputs in a file, or None if it holds images or lists them. `known` are a calibration's classes."""
    if labels is None:
        return saved_outputs(path, known, **given(options, TableOptions))
    from coverset.data.pixels import read_pixels

    refuse_unused("on rasters", label_column=options.get("label_column"), id_column=options.get("id_column"))
    classes = options.get("classes") or (known if known and known.named else None)
    return read_pixels(
        path, labels, classes=classes, kind=options.get("kind"), nodata=options.get("nodata"), seed=seed
    )


def open_data(
    data: Images | ModelOutputs,
    calibration: Calibrated,
    options: PredictOptions,
    has_model: bool,
    as_map: bool = False,
) -> OpenedData:
    """`has_model` says that images can be run. With `as_map`, even a small raster is cut into windows."""
    path = as_path(data)
    labels = options.get("labels")
    if path is None:
        return open_images(data, options, labels) if holds_images(data) else BareOutputs(data)
    if is_raster(path):
        return _open_raster(path, calibration, options, has_model, as_map)
    if as_map:
        raise CoversetError(f"A map is made of one GeoTIFF or VRT, and {path} is neither. Write a .csv.")
    labels = own_labels(labels)
    outputs = open_outputs(path, options, None, calibration.classes)
    return open_images(path, options, labels) if outputs is None else BareOutputs(outputs, path)


def _open_raster(
    path: Path, calibration: Calibrated, options: PredictOptions, has_model: bool, as_map: bool
) -> OpenedData:
    from coverset.data.scenes import Scene, open_scene

    label_raster = as_path(options.get("labels"))
    if not has_model or options.get("kind"):
        if label_raster is None:
            return PixelRaster(path, options.get("kind"), options.get("nodata"))
        return BareOutputs(open_outputs(path, options, label_raster, calibration.classes), path)
    if label_raster:
        raise CoversetError(
            f"This calibration is for images, so {path} is taken for a scene, and `labels=` is only for a raster "
            "of a model's outputs. Evaluate on labelled tiles; or, if it does hold outputs, give their `kind=`."
        )
    tile = calibration.image_record.size if calibration.image_record else None
    window = options.get("window") or tile
    with open_scene(path) as raster:
        large = window is not None and min(raster.shape) >= 2 * np.max(window)
        asked = as_map or options.get("window") or options.get("stride") or raster.driver == "VRT"
    if not (large or asked):
        return open_images(path, options, options.get("labels"))
    if window is None:
        raise CoversetError("The calibration does not know the size of its tiles. Give it with `window=`.")
    return open_images(Scene(path, window, options.get("stride")), options, options.get("labels"))


def holds_images(data: object) -> bool:
    """Outputs are a table, or one row of it. Anything else must be one image or several."""
    return not (isinstance(data, Outputs) or hasattr(data, "columns")) and _dimensions(data) > 2


def _dimensions(data: object) -> int:
    if hasattr(data, "ndim"):
        return data.ndim
    if isinstance(data, list | tuple):
        return 1 + (_dimensions(data[0]) if data else 0)
    return 0 if isinstance(data, Real) else _IMAGE_DIMENSIONS
