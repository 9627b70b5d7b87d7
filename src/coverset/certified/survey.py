"""The first pass of `certify` and `sweep`: check the job, and run the model on the clean images."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverset.certified.faults import Fault, Seeds
from coverset.certified.smoothing import Smoother, check_certifiable
from coverset.certified.threat import Threat
from coverset.certified.tuning import Trials
from coverset.core.errors import CoversetError
from coverset.core.fitting import labels_for
from coverset.core.outputs import Outputs, unseen_rows
from coverset.core.partition import read_by
from coverset.core.rows import guess_kind
from coverset.data.sources import Source
from coverset.execution.inference import check_labelled, reader_for, run_source
from coverset.execution.reading import Reader
from coverset.models.model import Model
from coverset.models.network import Network, check_model


@dataclass(frozen=True)
class Survey:
    """Labelled images after one clean pass. `indices` are the places in the source of the outputs' rows."""

    model: Model
    reader: Reader
    threat: Threat
    outputs: Outputs
    indices: np.ndarray
    by_class: bool
    band_count: int
    threatened: int
    seeds: Seeds
    skipped: dict[str, str]

    @property
    def labels(self) -> np.ndarray:
        return labels_for(self.outputs, None)

    def smoother(self, sigma: Any) -> Smoother:
        kind = self.outputs.kind or "logits"
        return Smoother(self.model, self.reader, self.threat.noise(sigma), self.band_count, kind, self.seeds)

    def trials(self, rows: np.ndarray, alpha: float, cell_size: float) -> Trials:
        rounds = itertools.count(1)

        def draw(sigma: Any, copies: int) -> np.ndarray:
            return self.smoother(sigma).scores(self.indices[rows], copies, f"Trial {next(rounds)}")

        return Trials(
            draw, self.labels[rows], self.outputs.classes, self.threatened, alpha, self.by_class, cell_size
        )


def check_threat(threat: object) -> None:
    if not isinstance(threat, Threat):
        raise CoversetError(f"Expected a cs.Threat, not {type(threat).__name__}.")


def survey(
    model: Network,
    source: Source,
    threat: Threat,
    sigmas: Sequence[Any],
    by: Any,
    groups: Any,
    image_bands: Any,
    seed: int | None,
) -> Survey:
    """Check the whole job on its first image, and then run the clean pass."""
    model = check_model(model).in_torch()
    seeds = Seeds(seed)
    check_labelled(model, source)
    by_class, members = read_by(by, groups, source.groups, len(source))
    reader = reader_for(model, source, image_bands)
    if (first := reader.first) is None:
        raise CoversetError("There is no image to certify on that can be read.")
    fault = Fault(threat, model.bands, len(first.pixels))
    fault.parameter_shape(first.pixels[None])
    width = model.run_changed([first.pixels], lambda stack, _: stack).shape[1]
    classes = Outputs(np.empty((0, width)), classes=model.classes).classes
    threat.radii(len(fault.bands), classes)
    for sigma in sigmas:
        threat.rho(threat.noise(sigma), len(fault.bands), classes)
    check_certifiable(model, first.pixels)

    outputs = run_source(model, source, None, image_bands)
    labels_for(outputs, None)
    skipped = outputs.skipped
    indices = np.flatnonzero([name not in skipped for name in source.ids])
    outputs = replace(
        outputs, kind=guess_kind(outputs.logits), groups=None if members is None else members[indices]
    )
    if (unseen := unseen_rows(outputs)) is not None:
        outputs, indices = outputs[unseen], indices[unseen]
    return Survey(
        model,
        reader,
        threat,
        outputs,
        indices,
        bool(by_class),
        len(first.pixels),
        len(fault.bands),
        seeds,
        skipped,
    )
