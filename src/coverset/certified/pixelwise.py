"""Certified sets for each pixel, against an offset or a gain on whole bands.

Such a fault is one number for a band, so it is the same fault in every pixel's window. Each pixel is then an
image like any other, and the proof of the votes holds for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.ndimage import maximum_filter

from coverset.certified.amounts import Amount
from coverset.certified.certificate import Certificate
from coverset.certified.clean_pass import CleanPass, check_threat_fits
from coverset.certified.excess import excess_shift
from coverset.certified.faults import Fault
from coverset.certified.prediction import check_units, tested
from coverset.certified.proof_gaps import Gap, with_gaps
from coverset.certified.rules import Decision, Draw
from coverset.certified.smoothing import Draws
from coverset.certified.threat import Noise, Threat
from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import By
from coverset.core.partition import read_by
from coverset.core.rows import Rows
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.shift_result import Shift
from coverset.data.labelled_windows import LabelledWindows
from coverset.execution.engines import Engine
from coverset.execution.pixelwise import Block, LabelledPass, PixelPass
from coverset.execution.seeds import Seeds
from coverset.execution.spool import Columns
from coverset.models.network import Network

_KINDS = ("offset", "gain")
# The noisy windows of one batch stay in the processor's cache.
_VALUES_AT_ONCE = 1 << 20
_CPU = torch.device("cpu")


class PixelSmoother:
    """Runs a pixel model on noisy copies of blocks. `kind` is what the model outputs."""

    def __init__(self, run: PixelPass, noise: Noise, band_count: int, kind: str, seeds: Seeds) -> None:
        self._model = run.model
        self._fault = Fault(noise, run.model.network.bands, band_count)
        self._levels = noise.levels(len(self._fault.bands))
        self._additive = noise.kind == "offset"
        self._kind = kind
        self._seeds = seeds

    def drawer(self, block: Block, places: np.ndarray, purpose: str, apart: bool) -> Draw:
        """Noisy scores of these pixels. A segmentation network's share their noise, unless each must be `apart`."""
        cell = int(block.image.index)
        generator = self._seeds.generator(purpose, cell, _CPU, [block.values])
        levels = self._levels * (block.unit if self._additive else 1)

        def noisy(images: np.ndarray) -> np.ndarray:
            return self._fault.add_noise(torch.from_numpy(images), levels, generator).numpy()

        def of_patches(chosen: np.ndarray) -> np.ndarray:
            step = max(1, _VALUES_AT_ONCE // (len(block.values) * (2 * self._model.reach + 1) ** 2))
            parts = (chosen[start : start + step] for start in range(0, len(chosen), step))
            return np.concatenate(
                [self._model.of_patches(noisy(block.patches(part, self._model.reach))) for part in parts]
            )

        def of_window(chosen: np.ndarray) -> np.ndarray:
            parts = chosen[:, None] if apart else chosen[None]
            return np.concatenate(
                [self._model.outputs(noisy(block.values[None]))[0][block.cells(part)] for part in parts]
            )

        def draw(chosen: np.ndarray, copies: int) -> np.ndarray:
            if self._model.local:
                outputs = of_patches(places[chosen].repeat(copies))
            else:
                outputs = np.stack([of_window(places[chosen]) for _ in range(copies)], axis=1)
            rows = Rows(outputs.reshape(len(chosen) * copies, -1), self._kind)
            return rows.neg_log_prob(rows.values).reshape(len(chosen), copies, -1)

        return draw


@dataclass(frozen=True, kw_only=True)
class PixelCleanPass(CleanPass):
    """Labelled pixels after one clean pass."""

    windows: LabelledWindows

    def draws(
        self,
        rows: np.ndarray,
        sigma: Amount,
        copies: int,
        kept: int,
        purpose: str,
        engine: Engine | None = None,
    ) -> Draws:
        run = LabelledPass(self.model, self.windows.only(self.indices[rows]))
        noise = self.threat.noise(sigma)
        smoother = PixelSmoother(run, noise, self.band_count, self.outputs.kind or "logits", self.seeds)
        labels = self.labels[rows]

        def work(block: Block, places: np.ndarray, indices: np.ndarray) -> Columns:
            # The proof needs each calibration pixel's noise to be independent of the others'.
            everyone = np.arange(len(places))
            scores = smoother.drawer(block, places, purpose, apart=True)(everyone, copies)
            return {"own": scores[everyone, :, labels[indices]], "all": scores[:, copies - max(kept, 1) :]}

        found = run.collect(work, purpose, engine)
        if len(found.get("index", ())) < len(rows):
            raise CoversetError("The scene changed while it was in use. Run again.")
        sizes = np.ones((len(rows), 2), dtype=np.int64)
        return Draws(found["own"], found["all"][:, :kept], self.outputs.signals["bands"][rows], sizes)


def run_pixel_pass(
    network: Network,
    windows: LabelledWindows,
    threat: Threat,
    sigmas: Sequence[Amount],
    *,
    by: By | None,
    groups: ArrayLike | None,
    seed: int | None,
    engine: Engine | None,
) -> PixelCleanPass:
    """As `run_clean_pass`, for a pixel model."""
    refuse_unused("on pixels", groups=groups)
    if threat.kind not in _KINDS or threat.region:
        raise CoversetError(
            "A pixel model is certified against faults of whole bands. Give `threat=offset` or `threat=gain`."
        )
    division = read_by(by, None, None, len(windows))
    run = LabelledPass(network, windows)
    if run.reader.first:
        threat.indices(network.bands, len(run.reader.first.values))
    outputs = run.infer(engine)
    band_count = outputs.signals["bands"].shape[1]
    check_threat_fits(threat, sigmas, len(threat.indices(network.bands, band_count)), outputs.classes)
    clean = CleanPass.of(network, run.reader, windows, threat, outputs, division, band_count, Seeds(seed))
    return PixelCleanPass(**vars(clean), windows=windows)


class PixelVoter:
    """A certificate at work on the blocks of one pass."""

    def __init__(self, certificate: Certificate, run: PixelPass, seed: int | None) -> None:
        self._certificate = certificate
        self._run = run
        self._smoother = PixelSmoother(
            run, certificate.noise, certificate.band_count, certificate.plain.kind, Seeds(seed)
        )

    def vote(self, block: Block, places: np.ndarray) -> tuple[Decision, np.ndarray]:
        """The sets of these valid pixels, and the `Gap` of each."""
        draw = self._smoother.drawer(block, places, "Voting", apart=False)
        decision = self._certificate.rule.decide(draw, np.zeros(len(places), dtype=np.int64))
        if not self._certificate.plain.allow_empty:
            fill_empty(decision.mask, decision.top)
        return decision, self._gaps(block)[block.cells(places)]

    def _gaps(self, block: Block) -> np.ndarray:
        """A pixel has a gap if any that the model sees with it may have been clipped or lost by the fault."""
        gaps = Gap.SATURATED * self._saturated(block).astype(np.int8)
        if block.image.nodata:
            missing = np.isnan(block.values)
            lost = missing.any(axis=0)
            # A fault on some bands cannot have removed them all. That is the scene's edge, or its mask.
            if len(self._certificate.threatened) < len(missing):
                lost &= ~missing.all(axis=0)
            gaps[lost] = Gap.NODATA
        model = self._run.model
        return (
            maximum_filter(gaps, 2 * model.reach + 1)
            if model.local and gaps.any()
            else np.full_like(gaps, gaps.max())
        )

    def _saturated(self, block: Block) -> np.ndarray:
        """Nothing passes a value at which a band was clipped, so only a block's own ends can be such values."""
        values = block.values
        flat = values.reshape(len(values), -1)
        ends = np.stack([np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1)], axis=1)
        in_units = ends / block.unit
        spoilt = block.image.encoding.saturated(
            in_units
        ) & self._certificate.threat.formula.spoilt_by_clipping(in_units)
        found = np.zeros(values.shape[1:], dtype=bool)
        for band in self._certificate.threatened:
            for end in ends[band, spoilt[band]]:
                found |= values[band] == end
        return found

    def excess(self, statistics: np.ndarray, mask: np.ndarray, gaps: np.ndarray) -> Shift:
        """Once the pass is over, test some of its pixels for more change than the threat allows."""
        check_units(self._certificate, self._run.reader)
        return excess_shift(
            self._certificate, statistics, np.ones((len(mask), 2), np.int64), mask, gaps == Gap.NONE
        )


def predict_labelled(
    certificate: Certificate,
    network: Network,
    windows: LabelledWindows,
    seed: int | None,
    engine: Engine | None,
) -> PredictionSets:
    """The sets of labelled pixels, as a map would give them."""
    run = LabelledPass(network, windows)
    voter = PixelVoter(certificate, run, seed)

    def work(block: Block, places: np.ndarray, _: np.ndarray) -> Columns:
        decision, gaps = voter.vote(block, places)
        clean = {"logits": run.outputs(block, places), "bands": block.statistics(places)}
        return {**decision._asdict(), **clean, "gap": gaps}

    voted = run.collect(work, "Voting", engine)
    outputs = run.outputs_of(voted)
    sets = PredictionSets.of(outputs, certificate, voted["mask"], voted["top"])
    sets = with_gaps(replace(sets, outputs=None, passes=voted["passes"]), voted["gap"])
    return tested(sets, certificate, voter.excess(voted["bands"], sets.mask, voted["gap"]))
