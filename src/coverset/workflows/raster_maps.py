"""Sets for each pixel of a raster of class probabilities. They are tested for a shift, and never adapted."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, naming
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.data.pixels import PixelBlock, map_blocks
from coverset.data.raster_files import open_scene, raster_files
from coverset.shift.default import examine
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.map_layout import MapLayout
from coverset.storage.maps import placement
from coverset.workflows.inputs import PixelRaster
from coverset.workflows.pixel_maps import Piece, PixelMapper, Tally, counts_of, write_pixel_map

MOST_PIXELS_IN_MEMORY = 4_000_000

OutputCalibration = Calibration | MultiLabelCalibration


class RasterMapper(PixelMapper):
    def __init__(self, calibration: OutputCalibration, raster: PixelRaster) -> None:
        if not isinstance(calibration, OutputCalibration):
            raise CoversetError("A certificate needs a scene and its model, not a raster of probabilities.")
        if isinstance(calibration, Calibration) and calibration.learner:
            raise CoversetError(
                "A recalibration cannot map a raster of probabilities. Calibrate on the labels alone."
            )
        self.calibration = calibration
        self._raster = raster
        decides = isinstance(calibration, Calibration) and calibration.acceptance is not None
        self.layout = MapLayout(calibration.classes, "accepted" if decides else None)
        with open_scene(raster.path) as source:
            self.shape = source.shape
            self.place = placement(source)

    def each[Result](self, work: Callable[[PixelBlock, PredictionSets], Result]) -> Iterator[Result]:
        """`work` on each block and its sets."""
        raster = self._raster

        def with_sets(block: PixelBlock) -> Result:
            with naming(raster.path):
                return work(block, self.calibration.predict(block.outputs))

        return map_blocks(
            raster.path, with_sets, classes=self.calibration.classes, kind=raster.kind, nodata=raster.nodata
        )

    def pieces(self) -> Iterator[Piece]:
        return self.each(self._piece)

    def _piece(self, block: PixelBlock, sets: PredictionSets) -> Piece:
        assert sets.outputs is not None
        window = block.window
        planes = self.layout.planes((window.height, window.width), block.places, sets, sets.accepted)
        sample = {"logits": sets.outputs.logits[self.sampled(len(sets), window)]}
        return Piece(window, planes, np.array(counts_of(sets)), sample)

    def judged(self, tally: Tally) -> PredictionSets:
        sample = tally.sample("logits")
        return (
            self.no_sets().tested(examine(self.calibration, Outputs(sample)).shift)
            if len(sample)
            else self.no_sets()
        )


def pixel_sets(calibration: OutputCalibration, raster: PixelRaster) -> PredictionSets:
    """The sets of the valid pixels along the rows, each with the id ROW_COLUMN."""
    mapper = RasterMapper(calibration, raster)
    height, width = mapper.shape
    if height * width > MOST_PIXELS_IN_MEMORY:
        raise CoversetError(
            f"{raster.path} has over {MOST_PIXELS_IN_MEMORY:,} pixels, too many for a table of sets. "
            "Write a map, by giving `output=` a name that ends in .tif."
        )

    def placed(block: PixelBlock, sets: PredictionSets) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert sets.outputs is not None
        rows, columns = np.divmod(block.places, block.window.width)
        values = sets.outputs.logits
        flat = (rows + block.window.row_off) * width + columns + block.window.col_off
        return flat, values, values[mapper.sampled(len(values), block.window)]

    flat, values, sample = map(np.concatenate, zip(*mapper.each(placed), strict=True))
    order = np.argsort(flat)
    ids = [f"{place // width}_{place % width}" for place in flat[order].tolist()]
    outputs = Outputs(values[order], kind=calibration.kind)
    shift = mapper.judged(Tally(samples=[{"logits": sample}])).shift
    return calibration.predict(replace(outputs, ids=np.array(ids, dtype=str))).tested(shift)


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
    raster = PixelRaster(Path(probabilities).expanduser(), kind, nodata)
    check_destinations([(path, Kind.MAP)], lambda: raster_files(raster.path))
    written = write_pixel_map(RasterMapper(calibration, raster), path)
    return written.pixels, written.mean_size
