"""The windows of a scene that a classifier is trained on."""

from dataclasses import replace
from typing import Any

from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import BandNames
from coverset.core.paths import PathLike
from coverset.data.field_labels import read_field_labels
from coverset.data.imagery import Imagery
from coverset.data.labelled_windows import LabelledWindows
from coverset.data.scenes import Scene, window_sides

_PIXEL_WINDOW = 3
_WIDEST_PIXEL_WINDOW = 31
# About this many windows are cut from polygons in all, for a pixel model and for others.
_PIXELS = 20_000
_TILES = 4_000
_FEWEST_A_POLYGON = 4


def training_windows(
    scene: Any,
    labels: PathLike,
    *,
    per_pixel: bool,
    window: int | None,
    bands: BandNames | None,
    image_bands: BandNames | None,
    resolution: float | None,
    mask: PathLike | None,
    min_valid: float | None,
    label_column: str | None,
    layer: str | None,
    labels_crs: str | None,
) -> LabelledWindows:
    """The options are those of `train`."""
    if isinstance(scene, Scene):
        raise CoversetError("Give the scene itself, and not a cs.Scene: `window=` sets the windows.")
    if window is None and not per_pixel:
        raise CoversetError("Give the side of the tiles to cut around the labels, such as `window=32`.")
    sides = window_sides(_PIXEL_WINDOW if window is None else window)
    if per_pixel:
        refuse_unused("on a pixel model, where each pixel is valid or not", min_valid=min_valid)
    if per_pixel and (sides[0] != sides[1] or sides[0] % 2 == 0 or sides[0] > _WIDEST_PIXEL_WINDOW):
        raise CoversetError(
            f"A pixel model's `window=` is an odd number up to {_WIDEST_PIXEL_WINDOW}, not {window}."
        )
    imagery = Imagery(scene, bands=bands, image_bands=image_bands, resolution=resolution, mask=mask)
    fields = read_field_labels(labels, imagery.grid, label_column, layer, labels_crs)
    per_polygon = max(_FEWEST_A_POLYGON, (_PIXELS if per_pixel else _TILES) // len(fields.names))
    record = replace(imagery.record, window=sides, per_pixel=per_pixel)
    return LabelledWindows(imagery, record, fields, per_polygon, min_valid)
