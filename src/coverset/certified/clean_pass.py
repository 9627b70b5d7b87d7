"""The first pass of `certify` and `sweep`: check the job, and run the model on the clean images."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.amounts import Amount
from coverset.certified.faults import Fault
from coverset.certified.smoothing import Draws, Smoother, check_certifiable
from coverset.certified.threat import Threat
from coverset.certified.tuning import Trials
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.exclusions import usable_rows
from coverset.core.given import By
from coverset.core.kinds import guess_kind
from coverset.core.outputs import Outputs
from coverset.core.partition import Division, read_by
from coverset.core.polygons import one_of_each
from coverset.data.sources import Source
from coverset.execution.engines import Engine
from coverset.execution.inference import check_labelled, reader_for, run_source
from coverset.execution.reading import Reader
from coverset.execution.seeds import Seeds
from coverset.models.model import Model
from coverset.models.network import Network, check_model


@dataclass(frozen=True, kw_only=True)
class CleanPass:
    """Labelled images after one clean pass. `indices` are the places in the source of the outputs' rows."""

    model: Network
    reader: Reader
    threat: Threat
    outputs: Outputs
    indices: np.ndarray
    by_class: bool
    band_count: int
    seeds: Seeds
    skipped: dict[str, str]

    @staticmethod
    def of(
        model: Network,
        reader: Reader,
        source: Source,
        threat: Threat,
        outputs: Outputs,
        division: Division,
        band_count: int,
        seeds: Seeds,
    ) -> CleanPass:
        """From the `outputs` of `source`, keeping those that may calibrate."""
        outputs.true_classes()
        skipped = outputs.skipped
        indices = np.flatnonzero([name not in skipped for name in source.ids])
        members = None if division.groups is None else division.groups[indices]
        outputs = replace(outputs, kind=guess_kind(outputs.logits), groups=members)
        if outputs.signals.polygon is not None:
            rows = one_of_each(outputs.signals.polygon, int(seeds.rng("polygons").integers(2**63)))
            outputs, indices = outputs[rows], indices[rows]
        usable = usable_rows(outputs)
        return CleanPass(
            model=model,
            reader=reader,
            threat=threat,
            outputs=outputs if usable is None else outputs[usable],
            indices=indices if usable is None else indices[usable],
            by_class=bool(division.way),
            band_count=band_count,
            seeds=seeds,
            skipped=skipped,
        )

    @property
    def labels(self) -> np.ndarray:
        return self.outputs.true_classes()

    @property
    def threatened(self) -> int:
        return len(self.threat.indices(self.model.bands, self.band_count))

    def rho(self, threat: Threat, sigma: Amount) -> np.ndarray:
        return threat.rho(threat.noise(sigma), self.threatened, self.outputs.classes)

    def draws(
        self,
        rows: np.ndarray,
        sigma: Amount,
        copies: int,
        kept: int,
        purpose: str,
        engine: Engine | None = None,
    ) -> Draws:
        """Noisy copies of some rows. See `Smoother.draws`."""
        noise = self.threat.noise(sigma)
        kind = self.outputs.kind or "logits"
        smoother = Smoother(self.model.in_torch(), self.reader, noise, self.band_count, kind, self.seeds)
        return smoother.draws(self.indices[rows], self.labels[rows], copies, kept, purpose, engine)

    def trials(self, rows: np.ndarray, alpha: float, cell_size: float) -> Trials:
        rounds = itertools.count(1)

        def draw(sigma: Amount, copies: int) -> np.ndarray:
            return self.draws(rows, sigma, copies, copies, f"Trial {next(rounds)}").of_all

        classes = self.outputs.classes
        return Trials(draw, self.labels[rows], classes, self.threatened, alpha, self.by_class, cell_size)


def checked_threat(threat: Threat, model: Network, source: Source) -> Threat:
    """The threat, by the places of its bands if the images name them and the model does not."""
    if not isinstance(threat, Threat):
        raise CoversetError(f"Expected a cs.Threat, not {type(threat).__name__}.")
    if not threat.bands or check_model(model).bands:
        return threat
    reader = reader_for(model, source)
    names = reader.found_bands if reader.first else None
    return replace(threat, bands=threat.indices(names, len(names))) if names else threat


def run_clean_pass(
    network: Network,
    source: Source,
    threat: Threat,
    sigmas: Sequence[Amount],
    *,
    by: By | None,
    groups: ArrayLike | None,
    seed: int | None,
    engine: Engine | None,
) -> CleanPass:
    """Check the whole job on its first image, and then run the model on all."""
    model = check_model(network).in_torch()
    seeds = Seeds(seed)
    check_labelled(model, source)
    division = read_by(by, groups, source.groups, len(source))
    reader = reader_for(model, source)
    if reader.first is None:
        raise CoversetError("There is no image to certify on that can be read.")
    _check_job(model, reader, threat, sigmas)

    outputs = run_source(model, source, engine=engine)
    return CleanPass.of(model, reader, source, threat, outputs, division, len(reader.first.values), seeds)


def _check_job(model: Model, reader: Reader, threat: Threat, sigmas: Sequence[Amount]) -> None:
    assert reader.first is not None
    image = reader.first.pixels
    fault = Fault(threat, model.bands, len(image))
    fault.parameter_shape(image[None])
    width = model.run_changed([image], lambda stack, _: stack).shape[1]
    classes = Outputs(np.empty((0, width)), classes=model.classes).classes
    check_threat_fits(threat, sigmas, len(fault.bands), classes)
    check_certifiable(model, image)


def check_threat_fits(threat: Threat, sigmas: Sequence[Amount], bands: int, classes: Classes) -> None:
    threat.radii(bands, classes)
    for sigma in sigmas:
        threat.rho(threat.noise(sigma), bands, classes)
