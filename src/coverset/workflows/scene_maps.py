"""Sets for each pixel of a scene, from a pixel model. The work streams, resumes, and can run on an engine."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.core.adaptation import Adapter
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.core.signals import Signals
from coverset.data.scene_blocks import Blocks
from coverset.execution.engines import Engine
from coverset.execution.journal import Journal
from coverset.execution.pixelwise import Block, PixelPass
from coverset.execution.spool import Columns
from coverset.models.network import Network
from coverset.shift.default import examine
from coverset.storage.map_layout import MapLayout, Mark
from coverset.storage.maps import placement
from coverset.workflows.pixel_maps import Piece, PixelMap, PixelMapper, Tally, counts_of, write_pixel_map


class _SceneMapper(PixelMapper):
    """`journals` gives the progress file of each pass."""

    def __init__(
        self,
        calibration: Any,
        network: Network,
        blocks: Blocks,
        mark: Mark | None,
        engine: Engine | None,
        journals: Iterator[Journal | None],
    ) -> None:
        self.calibration = calibration
        self.layout = MapLayout(calibration.classes, mark, has_valid_share=True)
        self.shape = blocks.size
        with blocks.imagery.open() as raster:
            self.place = placement(raster)
        self.trained = network.trained_scene
        self.run = PixelPass(network, blocks)
        self._engine = engine
        self._journals = journals

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs to make a piece."""
        return vars(self) | {"_engine": None, "_journals": None, "place": None, "trained": None}

    @property
    def skipped(self) -> dict[str, str]:
        return self.run.failed

    @abstractmethod
    def _sets(self, block: Block, places: np.ndarray, drawn: np.ndarray) -> tuple[PredictionSets, Columns]:
        """The sets of the valid pixels. Also their "marks", any "counts", and columns of those that were `drawn`."""

    @abstractmethod
    def _identity(self) -> object:
        """All that decides the sets, beside the model and the scene."""

    def pieces(self) -> Iterator[Piece]:
        blocks = self.run.blocks
        journal = next(self._journals)
        if journal:
            model = self.run.model.network.identity
            journal.begin(
                model=model, images=blocks.ids, reading=blocks.description, calibration=self._identity()
            )
        found = False
        for index, columns in enumerate(self.run.run(self._columns, "Mapping", self._engine, journal)):
            core = blocks.core_of(index)
            shape = (core.height, core.width)
            if not columns:
                yield Piece(core, self.layout.planes(shape, np.empty(0, np.int64), None), np.array(0), {})
                continue
            found = True
            planes = np.frombuffer(zlib.decompress(columns.pop("planes").data), self.layout.dtype)
            yield Piece(core, planes.reshape(-1, *shape), columns.pop("counts"), columns)
        if not found:
            raise CoversetError(
                f"No pixel of {blocks.imagery.label} has data in all bands and is clear of the mask."
            )

    def _columns(self, block: Block) -> Columns:
        places = np.flatnonzero(block.valid)
        if not places.size:
            return {}
        drawn = self.sampled(len(places), self.run.blocks.core_of(block.image.index))
        sets, columns = self._sets(block, places, drawn)
        planes = self.layout.planes(block.shape, places, sets, columns.pop("marks", None))
        return columns | {
            # They wait in the progress file, or travel from a worker.
            "planes": np.frombuffer(zlib.compress(planes.data, 1), np.uint8),
            "counts": np.array([*counts_of(sets), *columns.get("counts", ())]),
            "bands": block.statistics(places[drawn]),
        }


class _PlainMapper(_SceneMapper):
    """If the sample shows a shift, the map is made once more, with the thresholds that `adapter` gives."""

    adapter: Adapter | None = None

    def _identity(self) -> object:
        calibration = self.calibration
        return (
            calibration.thresholds.tolist(),
            zlib.crc32(calibration.scores.tobytes()),
            calibration.allow_empty,
            calibration.acceptance,
        )

    def _sets(self, block: Block, places: np.ndarray, drawn: np.ndarray) -> tuple[PredictionSets, Columns]:
        logits = self.run.outputs(block, places)
        sets = self.calibration.predict(self._outputs(logits))
        marks = {} if sets.accepted is None else {"marks": sets.accepted}
        return sets, {"logits": logits[drawn], **marks}

    def _outputs(self, logits: np.ndarray, **fields: Any) -> Outputs:
        kind = self.calibration.unlearnt.kind
        return Outputs(logits, kind=kind, classes=self.run.model.network.classes, **fields)

    def judged(self, tally: Tally) -> PredictionSets:
        calibration: Calibration = self.calibration
        sample = self._outputs(
            tally.sample("logits"),
            signals=Signals(bands=tally.sample("bands")),
            image_record=self.run.reader.image_record,
        )
        sample = calibration.accept(sample)
        adapted = (
            calibration.adapt(sample, method=self.adapter) if self.adapter and len(sample) else calibration
        )
        sets = adapted.predict(sample)
        return sets if sets.shift.images else sets.tested(examine(calibration, sample).shift)


class _CertifiedMapper(_SceneMapper):
    def __init__(self, certificate: Certificate, seed: int | None, *arguments: Any) -> None:
        from coverset.certified.pixelwise import PixelVoter

        super().__init__(certificate, *arguments)
        self._seed = seed
        self._voter = PixelVoter(certificate, self.run, seed)

    def _identity(self) -> object:
        certificate = self.calibration
        rule = certificate.rule
        return (
            certificate.noise,
            rule.method,
            rule.passes,
            rule.lead,
            certificate.thresholds.tolist(),
            self._seed,
        )

    def _sets(self, block: Block, places: np.ndarray, drawn: np.ndarray) -> tuple[PredictionSets, Columns]:
        from coverset.certified.proof_gaps import Gap

        decision, gaps = self._voter.vote(block, places)
        sets = replace(self.no_sets(), mask=decision.mask, top=decision.top)
        counts = np.bincount(gaps, minlength=len(Gap))
        return sets, {
            "marks": gaps == Gap.NONE,
            "counts": counts,
            "mask": decision.mask[drawn],
            "gap": gaps[drawn],
        }

    def judged(self, tally: Tally) -> PredictionSets:
        from coverset.certified.prediction import tested
        from coverset.certified.proof_gaps import partly_certified

        shift = self._voter.excess(tally.sample("bands"), tally.sample("mask"), tally.sample("gap"))
        guarantee = partly_certified(self.calibration.guarantee, tally.counts[3:])
        return tested(replace(self.no_sets(), guarantee=guarantee), self.calibration, shift)


def map_scene(
    calibration: Calibration | Certificate,
    network: Network,
    blocks: Blocks,
    path: PathLike,
    *,
    adapter: Adapter | None,
    seed: int | None,
    engine: Engine | None,
) -> PixelMap:
    """Write the map. Progress is kept beside it until it is written."""
    with ExitStack() as stack:
        journals = (stack.enter_context(Journal(f"{path}{suffix}.progress")) for suffix in ("", ".adapted"))
        if isinstance(calibration, Certificate):
            mark: Mark | None = "certified" if calibration.guarantee.kind == "certified" else None
            return write_pixel_map(
                _CertifiedMapper(calibration, seed, network, blocks, mark, engine, journals), path
            )
        mapper = _PlainMapper(
            calibration, network, blocks, "accepted" if calibration.acceptance else None, engine, journals
        )
        mapper.adapter = adapter
        return write_pixel_map(mapper, path)
