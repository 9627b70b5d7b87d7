"""Prediction sets as a cloud-optimised GeoTIFF. See docs/formats.md."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.io import DatasetReader, DatasetWriter
from rasterio.rpc import RPC
from rasterio.windows import Window

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import Shift, Verdict
from coverset.data.footprints import TrainedScene
from coverset.data.grids import Grid
from coverset.data.scenes import Scene
from coverset.storage.cog import creating_cog
from coverset.storage.destinations import Kind, check_destination
from coverset.storage.legends import write_style
from coverset.storage.map_layout import CLASS_CODE, MapLayout, Mark

VERSION = 2


def placement(raster: DatasetReader, stride: Sequence[int] = (1, 1)) -> dict[str, Any]:
    """The georeferencing, as options of `rasterio.open`, of a map with one pixel for each `stride` of `raster`."""
    down, across = stride
    points, points_crs = raster.gcps
    place = {"crs": raster.crs, "transform": raster.transform @ rasterio.Affine.scale(across, down)}
    if points:
        moved = [GroundControlPoint(p.row / down, p.col / across, p.x, p.y, p.z) for p in points]
        place = {"crs": points_crs, "gcps": moved}
    if raster.rpcs:
        rpcs = raster.rpcs
        # RPCs count from the centre of the first pixel, not from its corner.
        scaled = {
            "line_off": (rpcs.line_off + 0.5) / down - 0.5,
            "line_scale": rpcs.line_scale / down,
            "samp_off": (rpcs.samp_off + 0.5) / across - 0.5,
            "samp_scale": rpcs.samp_scale / across,
        }
        place["rpcs"] = RPC(**rpcs.to_dict() | scaled)
        if raster.transform.is_identity:  # a scaled identity would be taken for a place
            place.pop("transform", None)
    return place


@dataclass(frozen=True)
class MapWriter:
    """An open map."""

    raster: DatasetWriter
    layout: MapLayout

    def write(self, window: Window, planes: np.ndarray) -> None:
        self.raster.write(planes, window=window)

    def unmark(self) -> None:
        """Take back what was accepted or certified, since a shift was found once all was written."""
        if self.layout.mark is None:
            return
        band = 1 + self.layout.place_of(self.layout.mark)
        for _, window in self.raster.block_windows(band):
            plane = self.raster.read(band, window=window)
            self.raster.write(plane * (plane != 1), band, window=window)

    def note_training(self, trained: TrainedScene | None) -> None:
        """Record the model's training labels, so that `assess` does not judge the map by them."""
        grid = Grid.of(self.raster)
        if trained and len(points := trained.labels_in(grid)):
            centres = json.dumps(points.round(3).tolist(), separators=(",", ":"))
            self.raster.update_tags(training_labels=centres, training_fields=trained.fields_in(grid))

    def promise(self, sets: PredictionSets) -> None:
        """Tag the map with what holds for `sets`, and so for all that was written."""
        shift = sets.shift
        tags = {
            "guarantee": sets.guarantee.kind,
            "guarantee_text": str(sets.guarantee),
            "adapted": int(sets.adapted),
            "shift": str(shift),
            "shift_verdict": str(shift.verdict),
            "shift_images": shift.images,
            "shift_p_value": shift.p_value,
            "estimated_accuracy": shift.accuracy and f"{shift.accuracy.value:.3f}",
            "estimated_accuracy_range": shift.accuracy
            and f"{shift.accuracy.low:.3f} {shift.accuracy.high:.3f}",
        }
        self.raster.update_tags(**{name: value for name, value in tags.items() if value is not None})


class MapTags(NamedTuple):
    """What a map says of itself. `extras` are the numbers of the bands after the classes', by their names."""

    classes: Classes
    kind: str
    promise: str
    shift: Shift
    adapted: bool
    extras: dict[str, int]
    training_labels: np.ndarray
    training_fields: str | None


def read_tags(raster: DatasetReader) -> MapTags:
    """The tags of an open map. Format 1 has no band but the classes', and records no test."""
    tags = raster.tags()
    if "coverset_format" not in tags:
        raise CoversetError(f"{raster.name} is no map that coverset wrote. Make one with predict.")
    if int(tags["coverset_format"]) > VERSION:
        raise CoversetError(f"{raster.name} was written by a newer coverset. Upgrade coverset.")
    shift = Shift(
        Verdict(tags.get("shift_verdict", Verdict.NOT_TESTED)),
        p_value=float(tags["shift_p_value"]) if "shift_p_value" in tags else None,
        images=int(tags.get("shift_images", 0)),
    )
    names = raster.descriptions[2:][: int(tags.get("classes", raster.count))]
    codes = json.loads(tags.get("class_codes", "[]"))
    aliases = [
        [other for other in (str(code), own) if other != name]
        for name, code, own in zip(names, codes, json.loads(tags.get("class_names", "[]")), strict=False)
    ]
    return MapTags(
        Classes(names, aliases, numbered=tuple(map(str, codes)) == names),
        tags["guarantee"],
        tags["guarantee_text"],
        shift,
        tags.get("adapted") == "1",
        {name: band for band, name in enumerate(raster.descriptions, start=1) if band > 2 + len(names)},
        np.array(json.loads(tags.get("training_labels", "[]"))).reshape(-1, 2),
        tags.get("training_fields"),
    )


@contextmanager
def creating_map(
    path: PathLike, shape: Sequence[int], layout: MapLayout, place: dict[str, Any]
) -> Iterator[MapWriter]:
    target = check_destination(path, Kind.MAP)
    legend = layout.legend
    profile = {"height": shape[0], "width": shape[1], "count": len(layout.bands), "dtype": layout.dtype}
    with creating_cog(path, nodata=layout.nodata, **profile, **place) as raster:
        raster.descriptions = layout.bands
        raster.update_tags(coverset_format=VERSION, classes=len(layout.classes))
        if legend.codes:
            names = json.dumps(legend.names, ensure_ascii=False)
            raster.update_tags(class_codes=json.dumps(legend.codes), class_names=names)
        yield MapWriter(raster, layout)
    # A GIS would show the overviews and statistics of the map that was replaced.
    for suffix in (".ovr", ".aux.xml", ".msk"):
        Path(f"{Path(path).expanduser()}{suffix}").unlink(missing_ok=True)
    write_style(target, legend, 1 + (layout.place_of(CLASS_CODE) if legend.codes else 1))


def cells_of(sets: PredictionSets, scene: Scene) -> np.ndarray:
    """Each set's place in the scene's grid, counted along the rows."""
    if len(sets) + len(sets.skipped) != len(scene):
        raise CoversetError("These sets are not this scene's. Give the Scene that they were predicted on.")
    return scene.places(sets.ids)


def write_map(
    sets: PredictionSets, scene: Scene, path: PathLike, *, trained: TrainedScene | None = None
) -> None:
    """Write a scene's sets with one pixel for each cell: set size, top class, and 0 or 1 for each class.

    Where only some cells are certified, the next band marks them. With a `max_error`, it marks the accepted.
    A scene with masks or a `min_valid` also gets each cell's valid share. A QGIS style goes beside the map.

    Args:
        sets: what was predicted on `scene`.
        scene: the `Scene`.
        path: a name that ends in .tif.
        trained: the model's `trained_scene`, whose labels `assess` then leaves out.

    Raises:
        CoversetError: the sets are of another scene, or `path` is a file that is not a map.
    """
    places = cells_of(sets, scene)
    with scene.imagery.open() as raster:
        place = placement(raster, scene.stride)
    mark: Mark | None = "certified" if sets.unproved else None if sets.accepted is None else "accepted"
    marks = sets.guarantees == "certified" if sets.unproved else sets.accepted
    layout = MapLayout(sets.classes, mark, scene.is_masked)
    shares = scene.valid_shares(places, sets.nodata) if scene.is_masked else None
    height, width = scene.shape
    planes = layout.planes((height, width), places, sets, marks, shares)
    with creating_map(path, scene.shape, layout, place) as writer:
        writer.write(Window(0, 0, width, height), planes)
        writer.note_training(trained)
        writer.promise(sets)
