"""The call behind `inspect`: what a file holds and promises."""

from typing import Any

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.core.calibration import Calibration
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.witness_view import WitnessView
from coverset.storage.archive import Saveable, load

type Facts = dict[str, Any]


def inspect(file: Saveable | PathLike) -> Facts:
    """The facts of a calibration, a certificate or outputs, or of the file that holds one.

    Returns:
        A dict, as `coverset inspect --json` prints it. "thresholds" has a row for each class and group.

    Raises:
        CoversetError: as `cs.load` does.
    """
    item = file if isinstance(file, Saveable) else load(file)
    facts = {
        "type": "multi-label calibration"
        if isinstance(item, MultiLabelCalibration)
        else type(item).__name__.lower(),
        "images": len(item) if isinstance(item, Outputs) else item.image_count,
        "classes": list(item.classes),
        "model": item.model,
        "preprocessing": item.model and str(item.model.preprocessing),
        "precision": item.model and item.model.precision,
        "vae": item.vae,
    }
    if isinstance(item, Outputs):
        return facts | {
            "labelled": item.labels is not None,
            "signals": list(item.signals),
            "witness": _witness(item.witness),
            "skipped": item.skipped,
        }
    facts["alpha"] = item.alpha
    if isinstance(item, MultiLabelCalibration):
        return facts | {
            "allow_empty": item.allow_empty,
            "threshold": item.threshold,
            "guarantee": item.guarantee,
        }
    plain = item.plain if isinstance(item, Certificate) else item
    facts |= _of_calibration(plain)
    if isinstance(item, Certificate):
        facts |= _of_certificate(item)
    return facts | {"guarantee": item.guarantee, "thresholds": _thresholds(item, plain)}


def _of_calibration(calibration: Calibration) -> Facts:
    score = calibration.score
    return {
        "outputs": calibration.kind,
        "accuracy": calibration.accuracy,
        "score": score.name,
        "allow_empty": calibration.allow_empty,
        "temperature": score.temperature,
        "penalty": score.penalty,
        "free_ranks": score.free_ranks,
        "randomize": score.randomize,
        "delta": calibration.delta,
        "tile_size": calibration.image_record and calibration.image_record.size,
        "rehearsed": calibration.rehearsal is not None,
        "witness": _witness(calibration.witness),
        "recalibrated": calibration.learner is not None,
        "acceptance": calibration.acceptance,
    }


def _witness(view: WitnessView | None) -> str | None:
    return None if view is None else str(view)


def _of_certificate(certificate: Certificate) -> Facts:
    return {
        "method": certificate.rule.method,
        "threat": certificate.threat,
        "sigma": certificate.sigma,
        "draws": certificate.rule.draws,
        "tuning": certificate.tuning or {},
    }


def _thresholds(item: Calibration | Certificate, plain: Calibration) -> list[Facts]:
    thresholds = item.thresholds
    partition = plain.partition
    by_class = thresholds.shape[1] > 1
    radii = item.radii if isinstance(item, Certificate) else None
    counts = np.zeros(thresholds.shape, dtype=int)
    np.add.at(counts, (plain.cells // partition.shape[1], plain.labels * by_class), 1)
    rows = []
    for row, column in np.ndindex(thresholds.shape):
        facts: Facts = {"class": item.classes[column] if by_class else "all"}
        if partition.clusters is not None:
            facts["cluster"] = int(partition.clusters[column])
        if partition.groups is not None:
            facts["group"] = str(partition.groups[row])
        if radii is not None:
            facts["radius"] = radii[column].tolist() if np.ptp(radii[column]) else float(radii[column, 0])
        rows.append(facts | {"images": int(counts[row, column]), "threshold": float(thresholds[row, column])})
    return rows
