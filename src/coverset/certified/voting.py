"""Prediction with a certificate."""

from typing import Any

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.certified.faults import Seeds
from coverset.certified.smoothing import Smoother
from coverset.core.errors import CoversetError
from coverset.core.inputs import as_names
from coverset.core.outputs import check_same_classes
from coverset.core.provenance import check_same_units
from coverset.core.sets import PredictionSets
from coverset.data.sources import Source, open_source
from coverset.execution.journal import Journal
from coverset.execution.loop import collect
from coverset.execution.reading import Loaded, Reader
from coverset.execution.spool import Columns
from coverset.models.network import Network, check_model


def smoother_for(
    cert: Certificate, model: Network, source: Source, image_bands: Any, seed: int | None
) -> Smoother:
    """A smoother as at calibration."""
    model = check_model(model).in_torch().as_recorded(cert.model)
    if model.classes:
        check_same_classes(cert.classes, model.classes)
    reader = Reader(source, model.preprocessing, model.likely_band_count, image_bands)
    return Smoother(model, reader, cert.noise, cert.band_count, cert.plain.kind, Seeds(seed))


def groups_of(cert: Certificate, source: Source, groups: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Each image's row of the thresholds, and its group."""
    table_rows = cert.plain.partition.rows_for(groups, source.groups, len(source))
    return (
        np.zeros(len(source), dtype=np.int64) if table_rows is None else table_rows,
        source.groups if groups is None else as_names(groups, len(source), "groups"),
    )


def predict(
    cert: Certificate,
    model: Network,
    images: Any,
    groups: Any,
    image_bands: Any,
    seed: int | None,
    journal: Journal | None,
) -> PredictionSets:
    source = open_source(images)
    smoother = smoother_for(cert, model, source, image_bands, seed)
    table_rows, members = groups_of(cert, source, groups)
    reader, rule = smoother.reader, cert.rule
    if journal:
        tables = (
            cert.noise,
            rule.method,
            rule.passes,
            rule.lead,
            rule.alpha,
            cert.thresholds.tolist(),
            table_rows.tolist(),
        )
        journal.begin(
            model=smoother.model.identity,
            images=source.ids,
            image_bands=image_bands,
            certificate=tables,
            seed=seed,
        )

    def judge(loaded: list[Loaded]) -> Columns:
        rows = np.array([image.index for image in loaded])
        draw = smoother.drawer(
            [image.pixels for image in loaded], smoother.generator("Voting", loaded[0].index)
        )
        decided = dict(zip(("mask", "top", "passes"), rule.decide(draw, table_rows[rows]), strict=True))
        return decided | {"index": rows, "nodata": np.array([image.nodata for image in loaded])}

    size = smoother.chunk_size(rule.lead or rule.draws)
    found = collect(smoother.read, judge, reader, size, smoother.model.on_gpu, "Voting", journal)
    done, top, passes, nodata = (
        found.get(name, np.zeros(0, dtype=int)) for name in ("index", "top", "passes", "nodata")
    )
    mask = found.get("mask", np.zeros((0, len(cert.classes)), dtype=bool))
    reader.finish(nodata)
    if cert.plain.value_range and reader.value_range:
        # A fault within the threat may move the values far, and must not be taken for other units.
        low, high = cert.plain.value_range
        reach = cert.threat.largest * (cert.threat.kind != "gain")
        if not max(map(abs, (low, high))) < max(map(abs, reader.value_range)) <= max(-low, high) + reach:
            check_same_units((low, high), reader.value_range, "the calibration images held")
    try:
        labels = source.labels(cert.classes)[done]
    except CoversetError:  # new images need no labels
        labels = None
    return cert.as_sets(
        mask,
        top,
        given_ids=np.array(source.ids, dtype=str)[done],
        labels=labels,
        groups=None if members is None else members[done],
        passes=passes,
        nodata=nodata,
        skipped=reader.skipped,
    )
