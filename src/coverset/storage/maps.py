"""Prediction sets as a GeoTIFF. See docs/formats.md."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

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
from coverset.data.scenes import Scene, open_scene
from coverset.storage.atomic import replacing
from coverset.storage.destinations import Kind, check_destination

Mark = Literal["certified", "accepted"]

VERSION = 2
# A TIFF holds at most 65,535 bands, and up to three are not classes.
MOST_CLASSES = 65_532
_LAYOUT = {
    "tiled": True,
    "compress": "deflate",
    "interleave": "band",
    "photometric": "minisblack",
    "bigtiff": "if_safer",
}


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
    """An open map. Its last band is the `mark`, if it has one."""

    raster: DatasetWriter
    mark: Mark | None

    def write(self, window: Window, places: np.ndarray, sets: PredictionSets) -> None:
        """Write `sets` at the flat `places` of `window`, and nodata elsewhere."""
        layers = [sets.sizes, sets.top, *sets.mask.T]
        if self.mark:
            layers.append(sets.guarantees == "certified" if self.mark == "certified" else sets.accepted)
        for band, values in enumerate(layers, start=1):
            plane = np.full((window.height, window.width), self.raster.nodata, dtype=self.raster.dtypes[0])
            plane.ravel()[places] = values
            self.raster.write(plane, band, window=window)

    def accept_none(self) -> None:
        """Take back what was accepted, since a shift was found once all was written."""
        band = self.raster.count
        for _, window in self.raster.block_windows(band):
            plane = self.raster.read(band, window=window)
            self.raster.write(plane * (plane != 1), band, window=window)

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
    """What a map says of itself."""

    classes: tuple[str, ...]
    kind: str
    promise: str
    shift: Shift
    adapted: bool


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
    classes = raster.descriptions[2:][: int(tags.get("classes", raster.count))]
    return MapTags(classes, tags["guarantee"], tags["guarantee_text"], shift, tags.get("adapted") == "1")


@contextmanager
def creating_map(
    path: PathLike, shape: Sequence[int], classes: Classes, place: dict[str, Any], mark: Mark | None = None
) -> Iterator[MapWriter]:
    check_destination(path, Kind.MAP)
    if len(classes) > MOST_CLASSES:
        raise CoversetError(f"A map holds at most {MOST_CLASSES:,} classes.")
    dtype = "uint8" if len(classes) < 255 else "uint16"
    bands = ["set size", "top class", *classes, *([mark] if mark else [])]
    profile = {"height": shape[0], "width": shape[1], "count": len(bands), "dtype": dtype}
    with replacing(path) as partial:
        with rasterio.open(
            partial, "w+", "GTiff", nodata=np.iinfo(dtype).max, **profile, **place, **_LAYOUT
        ) as raster:
            raster.descriptions = bands
            raster.update_tags(coverset_format=VERSION, classes=len(classes))
            yield MapWriter(raster, mark)
        # GDAL only logs a write that fails as the file closes, so read it back before it replaces another.
        with open_scene(partial) as written:
            for band in written.indexes:
                written.checksum(band)
    # A GIS would show the overviews and statistics of the map that was replaced.
    for suffix in (".ovr", ".aux.xml", ".msk"):
        Path(f"{Path(path).expanduser()}{suffix}").unlink(missing_ok=True)


def cells_of(sets: PredictionSets, scene: Scene) -> np.ndarray:
    """Each set's place in the scene's grid, counted along the rows."""
    if len(sets) + len(sets.skipped) != len(scene):
        raise CoversetError("These sets are not this scene's. Give the Scene that they were predicted on.")
    return scene.places(sets.ids)


def write_map(sets: PredictionSets, scene: Scene, path: PathLike) -> None:
    """Write a scene's sets with one pixel for each cell: set size, top class, and 0 or 1 for each class.

    Where only some cells are certified, a last band marks them. With a `max_error`, it marks the accepted.

    Args:
        sets: what was predicted on `scene`.
        scene: the `Scene`.
        path: a name that ends in .tif.

    Raises:
        CoversetError: the sets are of another scene, or `path` is a file that is not a map.
    """
    places = cells_of(sets, scene)
    with open_scene(scene.path) as raster:
        place = placement(raster, scene.stride)
    mark: Mark | None = "certified" if sets.unproved else None if sets.accepted is None else "accepted"
    with creating_map(path, scene.shape, sets.classes, place, mark) as writer:
        writer.write(Window(0, 0, scene.shape[1], scene.shape[0]), places, sets)
        writer.promise(sets)
