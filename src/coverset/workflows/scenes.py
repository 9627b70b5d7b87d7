"""Open a scene for a model: the windows around its labels, or all of it for a map."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from coverset.core.calibrated import Calibrated
from coverset.core.errors import naming, refuse_unused
from coverset.core.image_record import SceneRecord
from coverset.core.paths import PathLike
from coverset.core.polygons import POOLED_PIXELS
from coverset.data.field_labels import read_field_labels
from coverset.data.imagery import Imagery
from coverset.data.scene_blocks import Blocks
from coverset.data.scenes import Scene, Windows, window_sides
from coverset.data.sources import Source, open_source
from coverset.models.network import Network
from coverset.models.pixelwise import reading_for
from coverset.workflows.options import DataOptions, PredictOptions


def open_labelled(
    scene: Any,
    labels: PathLike,
    network: Network,
    options: DataOptions,
    calibration: Calibrated | None = None,
) -> Source:
    """The windows around the points or polygons in `labels`, but for those on the model's training ground."""
    from coverset.data.labelled_windows import LabelledWindows

    refuse_unused(
        "on a scene",
        id_column=options.get("id_column"),
        kind=options.get("kind"),
        classes=options.get("classes"),
    )
    imagery, record = _opened(scene, lambda: network, options, calibration)
    fields = read_field_labels(
        labels, imagery.grid, options.get("label_column"), options.get("layer"), options.get("labels_crs")
    )
    drawn = fields.assumption()
    min_valid = scene.min_valid if isinstance(scene, Scene) else options.get("min_valid")
    windows = LabelledWindows(imagery, record, fields, POOLED_PIXELS, min_valid)
    windows.assumption = drawn.with_other(windows.assumption) if drawn else windows.assumption
    if network.classes:
        windows.labels(network.classes)  # a label of no class is refused before any work
    return _described(windows.away_from(network.trained_scene), options)


def open_to_map(
    scene: Any, network: Callable[[], Network], options: PredictOptions, calibration: Calibrated
) -> Source:
    """A pixel model's blocks, or else the grid of a tile classifier's windows."""
    unused = {
        name: options.get(name) for name in ("layer", "labels_crs", "label_column", "id_column", "classes")
    }
    refuse_unused("on a scene without `labels=`", **unused)
    imagery, record = _opened(scene, network, options, calibration)
    if not record.per_pixel:
        return _described(
            Scene(imagery, record.window, options.get("stride"), min_valid=options.get("min_valid")), options
        )
    refuse_unused(
        "on a pixel model, which judges every pixel",
        stride=options.get("stride"),
        groups=options.get("groups"),
    )
    return _described(Blocks(imagery, record), options)


def _described(windows: Windows, options: DataOptions) -> Source:
    return open_source(
        windows, scale=options.get("scale"), offset=options.get("offset"), nodata=options.get("nodata")
    )


def _opened(
    scene: Any, network: Callable[[], Network], options: DataOptions, calibration: Calibrated | None
) -> tuple[Imagery, SceneRecord]:
    """The scene in the model's bands and resolution, and how the model takes it."""
    like, bands = _as_before(network, calibration)
    window = None if options.get("window") is None else window_sides(options["window"])
    if isinstance(scene, Scene):
        given = {name: options.get(name) for name in ("window", "resolution", "mask", "min_valid")}
        refuse_unused("on a cs.Scene, which has its own", image_bands=options.get("image_bands"), **given)
        imagery, window = scene.imagery, scene.scene_record.window
    else:
        said: dict[str, Any] = {name: options.get(name) for name in ("image_bands", "resolution", "mask")}
        imagery = Imagery(scene, bands=bands, like=like, **said)
    with naming(imagery.label):
        like.check_product(imagery.record.product, "the model is for")
        if calibration is None:  # a calibration's own record checks it, window by window
            like.check_resolution(imagery.record.resolution)
    if calibration is None or like.window is None:
        record = reading_for(network(), imagery.record, imagery.band_count, window, options.get("margin"))
    else:
        refuse_unused("once the model is calibrated", margin=options.get("margin") not in (None, like.margin))
        if like.per_pixel:
            refuse_unused("once a pixel model is calibrated", window=window not in (None, like.window))
        record = replace(
            imagery.record, window=window or like.window, per_pixel=like.per_pixel, margin=like.margin
        )
    if record.per_pixel:
        refuse_unused(
            "on a pixel model, where each pixel is valid or not", min_valid=options.get("min_valid")
        )
    return imagery, record


def _as_before(
    network: Callable[[], Network], calibration: Calibrated | None
) -> tuple[SceneRecord, tuple[str, ...] | None]:
    """How the calibration's images were read, or else the model's; and the bands that the model takes."""
    images = calibration and calibration.image_record
    if not (calibration and images and calibration.model):
        model = network()
        return (model.trained_scene.record if model.trained_scene else SceneRecord()), model.bands
    bands = calibration.model.preprocessing.bands or images.bands
    if images.scene:
        return images.scene, bands
    typical = images.resolution and math.sqrt(math.prod(images.resolution))
    return SceneRecord(resolution=typical, window=images.size), bands
