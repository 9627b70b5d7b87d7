"""Run a pixel model over the blocks of a scene."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from coverset.core.inputs import text_array
from coverset.core.outputs import Outputs
from coverset.core.sets import NO_DATA
from coverset.core.signals import Signals
from coverset.data.scene_blocks import Blocks
from coverset.execution.engines import Chunk, Engine
from coverset.execution.job import Job
from coverset.execution.journal import Journal
from coverset.execution.reading import Loaded, Reader
from coverset.execution.spool import Columns, joined
from coverset.models.network import Network
from coverset.models.pixel_classifier import PixelClassifier
from coverset.models.pixelwise import PixelModel

if TYPE_CHECKING:
    from coverset.data.labelled_windows import LabelledWindows

# Where a block has more of its pixels to judge than this share, one pass over all of it is the quicker.
_DENSE_SHARE = 0.1


@dataclass(frozen=True)
class Block:
    """One block in a model's units. A pixel's `place` counts along the rows of its core.

    Attributes:
        values: (bands, h, w) as float32, with NaN for nodata.
        core: its rows and columns in `values`.
        unit: what 1 in a radius or a noise level is among `values`.
    """

    image: Loaded
    values: np.ndarray
    core: tuple[slice, slice]
    unit: float

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.core
        return rows.stop - rows.start, columns.stop - columns.start

    @cached_property
    def valid(self) -> np.ndarray:
        """Whether each pixel of the core has all its bands, as a flat array."""
        if not self.image.nodata:
            return np.ones(self.shape[0] * self.shape[1], dtype=bool)
        return ~np.isnan(self.values[:, *self.core]).any(axis=0).ravel()

    def cells(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of these pixels in `values`."""
        rows, columns = np.divmod(places, self.shape[1])
        return rows + self.core[0].start, columns + self.core[1].start

    def patches(self, places: np.ndarray, reach: int) -> np.ndarray:
        """The window (n, bands, side, side) around each of these pixels."""
        rows, columns = self.cells(places)
        windows = sliding_window_view(self.values, (2 * reach + 1, 2 * reach + 1), axis=(1, 2))
        return windows.transpose(1, 2, 0, 3, 4)[rows - reach, columns - reach]

    def statistics(self, places: np.ndarray) -> np.ndarray:
        """The band statistics (n, bands, 3) of single pixels, which have a brightness and no contrast."""
        found = np.zeros((len(places), len(self.values), 3), dtype=np.float32)
        found[:, :, 0] = self.values[:, *self.cells(places)].T / self.unit
        return found


class PixelPass:
    """A pixel model at work on `blocks`."""

    def __init__(self, network: Network, blocks: Blocks) -> None:
        self.model = PixelModel(network, blocks.scene_record)
        self.blocks = blocks
        self.reader = Reader(blocks, network.preprocessing, network.likely_band_count)

    def read(self, chunk: Chunk) -> Block | None:
        """A chunk's one block, if it holds data."""
        image = next(self.reader.read(chunk), None)
        if image is None:
            return None
        core = self.blocks.core_of(image.index)
        window = self.blocks.window_of(image.index)
        top, left = core.row_off - window.row_off, core.col_off - window.col_off
        values = image.values / np.float32(255) if image.values.dtype == np.uint8 else image.values
        # A scikit-learn model was fitted on what rasterio reads, and so on 8 bits as they are stored.
        as_stored = image.storage.depth == "8-bit" and isinstance(self.model.network, PixelClassifier)
        values = np.rint(255 * values) if as_stored else values
        slices = (slice(top, top + core.height), slice(left, left + core.width))
        return Block(image, values, slices, 255.0 if as_stored else 1.0)

    def outputs(self, block: Block, places: np.ndarray) -> np.ndarray:
        """The model's outputs (n, classes) for these valid pixels, of which there is at least one."""
        reach = self.model.reach
        if self.model.local and not (reach and len(places) > _DENSE_SHARE * block.valid.size):
            return self.model.of_patches(block.patches(places, reach))
        rows, columns = block.cells(places)
        every = self.model.outputs(block.values[None])[0]
        return every.reshape(-1, every.shape[2]).take(
            (rows - reach) * every.shape[1] + columns - reach, axis=0
        )

    def run(
        self,
        work: Callable[[Block], Columns],
        description: str,
        engine: Engine | None,
        journal: Journal | None = None,
    ) -> Iterator[Columns]:
        """`work` on each block in turn. One without data gives no columns."""
        job = Job(
            description=description,
            reader=self.reader,
            read=self.read,
            run=work,
            chunk_size=1,
            on_gpu=self.model.network.on_gpu,
        )
        try:
            _ = self.reader.first  # refuses other bands or units before any work is sent away
            yield from job.in_order(engine, journal)
        finally:
            self.reader.source.close()
        self.reader.finish(np.empty(0))

    @property
    def failed(self) -> dict[str, str]:
        """The blocks that could not be read, each with the reason."""
        return {f"block {name}": why for name, why in self.reader.skipped.items() if why != NO_DATA}


class LabelledPass(PixelPass):
    """A pixel model at work on the blocks that hold the pixels of `windows`."""

    def __init__(self, network: Network, windows: LabelledWindows) -> None:
        whole = Blocks(windows.imagery, windows.scene_record)
        whole.description = windows.description
        self.windows = windows
        cells = whole.cells_of(windows.pixels.rows, windows.pixels.columns)
        present, counts = np.unique(cells, return_counts=True)
        self._members = np.split(np.argsort(cells, kind="stable"), np.cumsum(counts)[:-1])
        super().__init__(network, whole.only(present))

    def collect(
        self,
        work: Callable[[Block, np.ndarray, np.ndarray], Columns],
        description: str,
        engine: Engine | None,
    ) -> Columns:
        """The columns of `work(block, places, indices)` for the valid pixels, and each one's "index" in `windows`."""
        pixels = self.windows.pixels

        def on_block(block: Block) -> Columns:
            indices = self._members[block.image.index]
            core = self.blocks.core_of(block.image.index)
            places = (
                (pixels.rows[indices] - core.row_off) * core.width + pixels.columns[indices] - core.col_off
            )
            valid = block.valid[places]
            return (
                {"index": indices[valid], **work(block, places[valid], indices[valid])} if valid.any() else {}
            )

        columns = joined(self.run(on_block, description, engine))
        order = np.argsort(columns.get("index", []))
        return {name: column[order] for name, column in columns.items()}

    def outputs_of(self, columns: Columns) -> Outputs:
        """`Outputs` from the "logits" and the "bands" that were collected. A warning counts the labels without."""
        windows = self.windows
        network = self.model.network
        rows = columns.get("index", np.empty(0, dtype=np.int64))
        empty = np.setdiff1d(np.arange(len(windows)), rows)
        windows.warn_of_empty(empty)
        classes = Outputs(columns["logits"][:0], classes=network.classes).classes
        classes = windows.field_labels.other_names.added_to(classes)
        return Outputs(
            columns["logits"],
            ids=text_array(windows.ids)[rows],
            labels=windows.labels(classes)[rows],
            classes=classes,
            signals=Signals(
                bands=columns["bands"],
                digest=_digests(windows.pixels.rows[rows], windows.pixels.columns[rows], columns["bands"]),
                polygon=None if windows.polygons is None else windows.polygons[rows],
            ),
            skipped={windows.ids[index]: NO_DATA for index in empty.tolist()} | self.failed,
            model=network.record,
            image_record=self.reader.image_record,
            assumption=windows.assumption,
        )

    def infer(self, engine: Engine | None) -> Outputs:
        def work(block: Block, places: np.ndarray, _: np.ndarray) -> Columns:
            return {"logits": self.outputs(block, places), "bands": block.statistics(places)}

        return self.outputs_of(self.collect(work, "Running the model", engine))


def _digests(rows: np.ndarray, columns: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """64 bits of each pixel's place and values. Its values alone may well be another's."""
    words = np.column_stack([rows, columns, statistics[:, :, 0].view(np.uint32)]).astype(np.uint64)
    factors = np.random.SeedSequence(0).generate_state(words.shape[1], np.uint64) | np.uint64(1)
    return (words @ factors).view(np.int64)
