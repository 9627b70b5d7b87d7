"""Sets for each pixel of a raster of class probabilities. They are tested for a shift, and never adapted."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, naming
from coverset.core.guarantee import Guarantee
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike, existing_file
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import NOT_TESTED, Shift
from coverset.data.pixels import PixelBlock, pixel_blocks
from coverset.data.scenes import open_scene, raster_files
from coverset.shift.default import examine
from coverset.shift.detection import MOST_TESTED
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.maps import creating_map, placement
from coverset.workflows.inputs import PixelRaster

MOST_PIXELS_IN_MEMORY = 4_000_000
_MOST_TESTED_VALUES = 1 << 23

OutputCalibration = Calibration | MultiLabelCalibration


class PixelMap(NamedTuple):
    """What a map of pixels holds and promises."""

    pixels: int
    mean_size: float
    guarantee: Guarantee
    shift: Shift
    accepted_share: float | None


class _Scan:
    """One pass over a raster, which also draws a random sample of its pixels to test."""

    def __init__(self, calibration: OutputCalibration, raster: PixelRaster) -> None:
        if not isinstance(calibration, OutputCalibration):
            raise CoversetError("A certificate needs a scene and its model, not a raster of probabilities.")
        if isinstance(calibration, Calibration) and calibration.learner:
            raise CoversetError(
                "A recalibration cannot map a raster of probabilities. Calibrate on the labels alone."
            )
        self._calibration = calibration
        self._raster = raster
        self._rng = np.random.default_rng(0)
        self._sample: list[np.ndarray] = []

    def blocks(self) -> Iterator[tuple[PixelBlock, PredictionSets]]:
        with open_scene(self._raster.path) as source:
            share = min(1.0, min(MOST_TESTED, _MOST_TESTED_VALUES / source.count) / np.prod(source.shape))
            classes = self._calibration.classes
            for block in pixel_blocks(
                source, classes=classes, kind=self._raster.kind, nodata=self._raster.nodata
            ):
                with naming(self._raster.path):
                    sets = self._calibration.predict(block.outputs)
                assert sets.outputs is not None
                chosen = self._rng.choice(len(sets), self._rng.binomial(len(sets), share), replace=False)
                self._sample.append(sets.outputs.logits[chosen])
                yield block, sets

    def shift(self) -> Shift:
        sample = np.concatenate(self._sample)
        return examine(self._calibration, Outputs(sample)).shift if len(sample) else NOT_TESTED


def write_pixel_map(calibration: OutputCalibration, raster: PixelRaster, path: PathLike) -> PixelMap:
    scan = _Scan(calibration, raster)
    pixels = 0
    kept = 0
    with open_scene(raster.path) as source:
        shape = source.shape
        place = placement(source)
    accepted = 0
    decides = isinstance(calibration, Calibration) and calibration.acceptance is not None
    with creating_map(path, shape, calibration.classes, place, "accepted" if decides else None) as writer:
        for block, sets in scan.blocks():
            writer.write(block.window, block.places, sets)
            pixels += len(sets)
            kept += int(np.count_nonzero(sets.mask))
            accepted += 0 if sets.accepted is None else int(np.count_nonzero(sets.accepted))
        tested = sets.tested(scan.shift())
        if accepted and tested.shift.found:
            writer.accept_none()
            accepted = 0
        writer.promise(tested)
    return PixelMap(
        pixels,
        kept / max(pixels, 1),
        tested.guarantee,
        tested.shift,
        accepted / max(pixels, 1) if decides else None,
    )


def pixel_sets(calibration: OutputCalibration, raster: PixelRaster) -> PredictionSets:
    """The sets of the valid pixels along the rows, each with the id ROW_COLUMN."""
    with open_scene(raster.path) as source:
        height, width = source.shape
    if height * width > MOST_PIXELS_IN_MEMORY:
        raise CoversetError(
            f"{raster.path} has over {MOST_PIXELS_IN_MEMORY:,} pixels, too many for a table of sets. "
            "Write a map, by giving `output=` a name that ends in .tif."
        )
    scan = _Scan(calibration, raster)
    places = []
    parts = []
    for block, sets in scan.blocks():
        rows, columns = np.divmod(block.places, block.window.width)
        places.append((rows + block.window.row_off) * width + columns + block.window.col_off)
        assert sets.outputs is not None
        parts.append(sets.outputs.logits)
    flat = np.concatenate(places)
    order = np.argsort(flat)
    ids = [f"{place // width}_{place % width}" for place in flat[order].tolist()]
    outputs = Outputs(np.concatenate(parts)[order], kind=calibration.kind)
    return calibration.predict(replace(outputs, ids=np.array(ids, dtype=str))).tested(scan.shift())


def map_pixels(
    calibration: OutputCalibration,
    probabilities: PathLike,
    path: PathLike,
    *,
    kind: str | None = None,
    nodata: float | None = None,
) -> tuple[int, float]:
    """Write each pixel's set as a map, block by block. Its tags say what the test for a shift found.

    Args:
        calibration: one made from `read_pixels`, or from a table of the same model's outputs.
        probabilities: a raster with a band for each class.
        path: the map, a name that ends in .tif.
        kind, nodata: as for `read_pixels`.

    Returns:
        The number of pixels that got a set, and their mean set size.

    Raises:
        CoversetError: the raster's bands are not the calibration's classes, or `path` is not a map.
    """
    raster = PixelRaster(existing_file(probabilities), kind, nodata)
    check_destinations([(path, Kind.MAP)], lambda: raster_files(raster.path))
    written = write_pixel_map(calibration, raster, path)
    return written.pixels, written.mean_size
