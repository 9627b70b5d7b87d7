"""Write the sets of every pixel as a map, piece by piece, and test a random sample of them for a shift."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from rasterio.windows import Window

from coverset.core.calibrated import Calibrated
from coverset.core.guarantee import Guarantee
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import Shift, Verdict
from coverset.data.footprints import TrainedScene
from coverset.execution.spool import Columns
from coverset.shift.detection import MOST_TESTED
from coverset.storage.map_layout import MapLayout
from coverset.storage.maps import MapWriter, creating_map

_MOST_TESTED_VALUES = 1 << 23


class PixelMap(NamedTuple):
    """What a map of pixels holds and promises. `skipped` are the blocks that could not be read."""

    pixels: int
    mean_size: float
    guarantee: Guarantee
    shift: Shift
    accepted_share: float | None
    calibration: Calibrated | None
    skipped: dict[str, str]


class Piece(NamedTuple):
    """A window of the map with its bands, the counts of `Tally`, and the columns of its sampled pixels."""

    window: Window
    planes: np.ndarray
    counts: np.ndarray
    sample: Columns


@dataclass
class Tally:
    """What one pass over a map's pixels found. `counts` are those of `counts_of`, and then the mapper's own."""

    counts: Any = 0
    samples: list[Columns] = field(default_factory=list)

    def sample(self, name: str) -> np.ndarray:
        return np.concatenate([each[name] for each in self.samples if each])


class PixelMapper(ABC):
    """Makes the pieces of one map.

    Attributes:
        shape, place: the map's rows and columns, and its georeferencing.
        trained: where its model was trained.
    """

    calibration: Any
    layout: MapLayout
    shape: tuple[int, int]
    place: dict[str, Any]
    trained: TrainedScene | None = None

    @abstractmethod
    def pieces(self) -> Iterator[Piece]:
        """All of them, by the present `calibration`."""

    @abstractmethod
    def judged(self, tally: Tally) -> PredictionSets:
        """Sets, of any pixels or none, that carry the map's guarantee and test.

        Their calibration is another than the mapper's if it was adapted, and the map is then made again.
        """

    @property
    def skipped(self) -> dict[str, str]:
        return {}

    def sampled(self, count: int, window: Window) -> np.ndarray:
        """Which of a window's `count` valid pixels join the sample. A resumed job draws the same."""
        most = min(MOST_TESTED, _MOST_TESTED_VALUES / len(self.layout.classes))
        rng = np.random.default_rng([window.row_off, window.col_off])
        drawn = rng.binomial(count, min(1.0, most / (self.shape[0] * self.shape[1])))
        return np.sort(rng.choice(count, drawn, replace=False))

    def no_sets(self) -> PredictionSets:
        classes = self.layout.classes
        empty = np.zeros((0, len(classes)), dtype=bool)
        return PredictionSets(
            empty, classes, self.calibration.guarantee, np.zeros(0, np.int64), calibration=self.calibration
        )


def counts_of(sets: PredictionSets) -> list[int]:
    """The pixels, the classes that their sets hold, and those that were accepted."""
    accepted = 0 if sets.accepted is None else np.count_nonzero(sets.accepted)
    return [len(sets), int(np.count_nonzero(sets.mask)), int(accepted)]


def write_pixel_map(mapper: PixelMapper, path: PathLike) -> PixelMap:
    with creating_map(path, mapper.shape, mapper.layout, mapper.place) as writer:
        tally = _write_pieces(mapper, writer)
        judged = mapper.judged(tally)
        if judged.adapted and judged.calibration is not mapper.calibration:
            mapper.calibration = judged.calibration
            tally = _write_pieces(mapper, writer)
        pixels, kept, accepted = (int(count) for count in tally.counts[:3])
        if judged.shift.found and mapper.layout.mark == "accepted":
            writer.unmark()
            accepted = 0
        if judged.shift.verdict is Verdict.BEYOND_THREAT:
            writer.unmark()
        writer.note_training(mapper.trained)
        writer.promise(judged)
    share = accepted / max(pixels, 1) if mapper.layout.mark == "accepted" else None
    return PixelMap(
        pixels,
        kept / max(pixels, 1),
        judged.guarantee,
        judged.shift,
        share,
        judged.calibration,
        mapper.skipped,
    )


def _write_pieces(mapper: PixelMapper, writer: MapWriter) -> Tally:
    tally = Tally()
    for piece in mapper.pieces():
        writer.write(piece.window, piece.planes)
        tally.counts = tally.counts + piece.counts
        # Small arrays that stay in a worker's heap would keep it from reusing the large gaps between them.
        tally.samples.append({name: column.copy() for name, column in piece.sample.items()})
    return tally
