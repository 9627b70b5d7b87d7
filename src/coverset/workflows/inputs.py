"""Tell what a user's data is: saved outputs, images, a scene or a raster of probabilities."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, cast

from coverset.core.calibrated import Calibrated
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import Images, Labels, ModelOutputs
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.data.data_arrays import is_data_array
from coverset.data.file_names import is_remote
from coverset.data.sources import Source, open_source
from coverset.models.network import Network
from coverset.storage.outputs import saved_outputs
from coverset.workflows.options import (
    DataOptions,
    ImageOptions,
    PredictOptions,
    SceneOptions,
    TableOptions,
    given,
)

_RASTERS = (".tif", ".tiff", ".vrt", ".jp2")
_IMAGE_DIMENSIONS = 3
_PRODUCT_FILES = ("MTD_MSIL*.xml", "*.SAFE/MTD_MSIL*.xml", "*_MTL.txt")
_PRODUCT_SUFFIXES = (".safe", ".xml", ".zip", ".tar", ".tgz", ".gz")
_NO_SCENES = (".csv", ".parquet", ".jpg", ".jpeg", ".png", ".npy", ".npz")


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


type OpenedData = BareOutputs | Source | PixelRaster


def as_path(data: object) -> Path | None:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else None


def is_raster(path: Path | None) -> bool:
    if path is None or path.is_dir():
        return False
    return Path(str(path).partition("?")[0] if is_remote(str(path)) else path).suffix.lower() in _RASTERS


def is_scene(opened: OpenedData) -> bool:
    return isinstance(opened, Source) and opened.scene_record is not None


def names_one_scene(data: object) -> bool:
    """Whether `data` can only be a scene. A plain folder or one raster may as well be tiles."""
    path = as_path(data)
    if path is None:
        return is_data_array(data)
    if path.is_dir():
        return any(next(path.glob(pattern), None) for pattern in _PRODUCT_FILES)
    if is_remote(str(path)):
        return not str(path).lower().endswith(_NO_SCENES)
    return path.suffix.lower() in _PRODUCT_SUFFIXES or ("*" in path.name and not path.exists())


def of_pixels(opened: OpenedData) -> bool:
    """Whether the data is, or was read from, a raster of probabilities."""
    return not isinstance(opened, Source) and is_raster(opened.path)


def files_of(data: object) -> Iterator[PathLike]:
    """Every file that reading `data` opens."""
    if isinstance(data, Source):
        yield from data.files()
    elif (path := as_path(getattr(data, "path", data))) is not None:
        yield path
        if is_raster(path) and "*" not in path.name:
            from coverset.data.raster_files import raster_files

            yield from raster_files(path)


def own_labels(labels: Labels | PathLike | None) -> Labels | None:
    """Labels that are given one by one. A path is for a scene or a raster alone."""
    if isinstance(labels, str | os.PathLike):
        raise CoversetError(
            "`labels=` names the labels of a scene or of a raster of probabilities, which this is not."
        )
    return labels


def open_images(
    images: Images | ModelOutputs, options: DataOptions, labels: Labels | PathLike | None = None
) -> Source:
    refuse_unused("on images", kind=options.get("kind"), classes=options.get("classes"))
    refuse_unused("unless the data is a scene, with `labels=` or for a map", **given(options, SceneOptions))
    if names_one_scene(images):
        raise CoversetError(
            f"{as_path(images) or 'The array'} is taken for a scene. Give its points or polygons with `labels=` to "
            "train, calibrate, certify or evaluate, or map it with predict."
        )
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
    from coverset.data.pixel_labels import read_pixels

    refuse_unused("on rasters", id_column=options.get("id_column"))
    of_labels: dict[str, Any] = {name: options.get(name) for name in ("label_column", "layer", "labels_crs")}
    classes = options.get("classes") or (known if known and known.named else None)
    return read_pixels(
        path,
        labels,
        classes=classes,
        kind=options.get("kind"),
        nodata=options.get("nodata"),
        seed=seed,
        **of_labels,
    )


def open_labelled_images(
    images: Images | ModelOutputs, labels: Labels | PathLike | None, network: Network, options: DataOptions
) -> Source:
    """Images with their own `labels` or the given ones; or a scene, if `labels` is the file of its places."""
    if not isinstance(labels, str | os.PathLike):
        return open_images(images, options, labels)
    from coverset.workflows.scenes import open_labelled

    return open_labelled(images, labels, network, options)


def open_data(
    data: Images | ModelOutputs,
    calibration: Calibrated,
    options: PredictOptions,
    network: Callable[[], Network] | None,
    as_map: bool = False,
) -> OpenedData:
    """`network` gives the model, if there is one. With `as_map`, a small raster or a folder is a scene too."""
    path = as_path(data)
    labels = options.get("labels")
    label_file = as_path(labels)
    if (
        path is not None
        and is_raster(path)
        and "*" not in path.name
        and (network is None or options.get("kind"))
    ):
        if label_file is None:
            return PixelRaster(path, options.get("kind"), options.get("nodata"))
        return BareOutputs(open_outputs(path, options, label_file, calibration.classes), path)
    if network and is_raster(label_file):
        raise CoversetError(
            f"This calibration is for images, so {path} is taken for a scene, whose `labels=` are points or "
            "polygons. A raster of labels is for a raster of a model's outputs: for that, give their `kind=`."
        )
    if network and (label_file or names_one_scene(data) or _is_for_a_map(path, calibration, options, as_map)):
        from coverset.workflows import scenes

        if label_file:
            return scenes.open_labelled(data, label_file, network(), options, calibration)
        scene = scenes.open_to_map(data, network, options, calibration)
        return scene if labels is None else scene.labelled(cast(Labels, labels))
    if network is None and names_one_scene(data):
        raise CoversetError(
            "The calibration was made from saved outputs, and names no model to run on a scene. Give `model=`."
        )
    if path is None:
        return open_images(data, options, labels) if holds_images(data) else BareOutputs(data)
    if as_map and not path.exists():
        raise CoversetError(f"{path} does not exist. Check the path.")
    if as_map:
        raise CoversetError(
            f"A map is made of a scene or a raster of probabilities, and {path} is neither. Write a .csv."
        )
    labels = own_labels(labels)
    outputs = open_outputs(path, options, None, calibration.classes)
    return open_images(path, options, labels) if outputs is None else BareOutputs(outputs, path)


def _is_for_a_map(path: Path | None, calibration: Calibrated, options: PredictOptions, as_map: bool) -> bool:
    """Whether a raster or a folder is a scene, and not a tile or tiles."""
    if path is None or not (is_raster(path) or path.is_dir()):
        return False
    record = calibration.image_record
    if (
        as_map
        or options.get("stride")
        or given(options, SceneOptions)
        or (record and record.scene and record.scene.per_pixel)
    ):
        return True
    if path.is_dir():
        return False
    from coverset.data.raster_files import open_scene

    with open_scene(path) as raster:
        return raster.driver == "VRT" or bool(
            record and record.size and min(raster.shape) >= 2 * max(record.size)
        )


def holds_images(data: object) -> bool:
    """Outputs are a table, or one row of it. Anything else must be one image or several."""
    return not (isinstance(data, Outputs) or hasattr(data, "columns")) and _dimensions(data) > 2


def _dimensions(data: object) -> int:
    if hasattr(data, "ndim"):
        return data.ndim
    if isinstance(data, list | tuple):
        return 1 + (_dimensions(data[0]) if data else 0)
    return 0 if isinstance(data, Real) else _IMAGE_DIMENSIONS
