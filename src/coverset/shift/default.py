"""The default adapter: detect a shift, diagnose it, forecast the true classes, and widen the sets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from coverset.core.adaptation import ADAPTERS, Adaptation, Adapter
from coverset.core.calibrated import Calibrated
from coverset.core.calibration import Calibration
from coverset.core.errors import warn
from coverset.core.outputs import Outputs
from coverset.core.shift_result import Shift, Verdict
from coverset.core.witness_view import WitnessView
from coverset.shift import constants
from coverset.shift.detection import shift_of, stratum_ratios
from coverset.shift.forecast import Forecast, Forecaster, is_severe, shifted_accuracy, unshifted_accuracy
from coverset.shift.rehearsal import rehearsed_probabilities
from coverset.shift.samples import Sample, samples_of
from coverset.shift.signals import shared_signals
from coverset.shift.widening import plain_coverage, widened

# Runs the witness on the new images. It is called only once a shift is found.
type Look = Callable[[], WitnessView | None]

# A group with fewer images than this, new or old, is judged with the others.
_FEWEST_IN_GROUP = 10
_TINY = 1e-9
# A stream forecasts again and again with one calibration, with a witness or without.
_FORECASTERS: WeakKeyDictionary[Calibration, dict[bool, Forecaster]] = WeakKeyDictionary()


class Examined(NamedTuple):
    """What was found of new images, and the thresholds that they need if they have shifted."""

    shift: Shift
    thresholds: np.ndarray | None = None


@ADAPTERS.register("auto")
@dataclass(frozen=True)
class Default(Adapter):
    """Without a shift the sets stay as they are. With one they only grow, so a false alarm costs no coverage."""

    look: Look | None = None

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        shift, thresholds = examine(calibration, new, self.look)
        warn_if_severe(shift)
        # A tuned model was not the one calibrated, so even unchanged thresholds are only an estimate.
        return Adaptation(
            "auto", thresholds=thresholds, changes_sets=shift.found or _is_tuned(new), shift=shift
        )


def examine(
    calibration: Calibrated, new: Outputs, look: Look | None = None, shift: Shift | None = None
) -> Examined:
    """Test new outputs, unless `shift` is their test. Where each image has one label, also forecast the harm."""
    shift = shift or shift_of(calibration, new)
    if not isinstance(calibration, Calibration) or calibration.weights is not None or not len(new):
        return Examined(shift)
    before, images = _accuracy_before(calibration, new)
    shift = replace(shift, calibration_accuracy=before)
    if not shift.found:
        accuracy = unshifted_accuracy(before, images, len(new))
        return Examined(replace(shift, accuracy=accuracy))
    if look is not None:
        new = replace(new, witness=look())
    return _after_shift(calibration, new, shift)


def _accuracy_before(calibration: Calibration, new: Outputs) -> tuple[float, float]:
    """The calibration's accuracy and its number of images. A stratified one is weighted to the new images' mix."""
    if not calibration.by_top:
        return calibration.accuracy, calibration.image_count
    old_top = calibration.signals["top"]
    ratios = stratum_ratios(old_top, calibration.signals_of(new)["top"], len(calibration.classes))
    rows, right = calibration.hits
    weights = ratios[old_top[rows]] + _TINY
    return float(np.average(right, weights=weights)), float(weights.sum() ** 2 / np.square(weights).sum())


def warn_if_severe(shift: Shift) -> None:
    remedy = "Labels are needed: draw images to label with coverset sample."
    if shift.may_be_collapse and shift.moved["class mix"] > constants.LARGE_NEW_MIX:
        warn(
            "Most images were put in a few classes. From logits alone, that may be a new mix of classes or a model "
            f"that has failed, so the accuracy and the coverage are unsure. {remedy}"
        )
    elif shift.verdict is Verdict.BEYOND_REHEARSAL:
        warn(
            "The model has probably lost most of its accuracy on these images, so the sets are wide and their "
            f"coverage is unsure. {remedy}"
        )


def _is_tuned(outputs: Outputs) -> bool:
    return outputs.model is not None and outputs.model.tuned_by is not None


def _after_shift(calibration: Calibration, new: Outputs, shift: Shift) -> Examined:
    old, sample = samples_of(calibration, new)
    scores = calibration.all_scores(Outputs(sample.outputs))
    forecast, thresholds = _by_group(
        calibration, _forecaster(calibration, old), sample, scores, _is_tuned(new)
    )
    accuracy = shifted_accuracy(forecast, sample.top, calibration.accuracy, len(new))
    if shift.may_be_collapse and not forecast.witness_share:
        # If the true mix is as it was, the images that swell some classes are all mistaken. If not, none need be.
        lowest = calibration.accuracy * (1 - shift.moved["class mix"])
        accuracy = replace(
            accuracy, low=min(accuracy.low, lowest), high=max(accuracy.high, calibration.accuracy)
        )
    displacement, damage = forecast.diagnosis
    shift = replace(
        shift,
        verdict=_verdict(calibration, accuracy.value, damage),
        accuracy=accuracy,
        displacement=displacement,
        group_accuracy=_group_accuracy(calibration, forecast, sample),
        plain_coverage=plain_coverage(
            calibration, scores, forecast.probabilities, sample.table_rows, sample.top
        ),
        severity=_severity(calibration, new),
        rehearsed_on="images" if calibration.rehearsal else "logits",
        witness_share=forecast.witness_share,
    )
    return Examined(shift, thresholds)


def _forecaster(calibration: Calibration, old: Sample) -> Forecaster:
    known = _FORECASTERS.setdefault(calibration, {})
    witnessed = old.witness is not None
    if witnessed not in known:
        known[witnessed] = Forecaster.fitted(old)
    return replace(known[witnessed], old=old)


def _by_group(
    calibration: Calibration, forecaster: Forecaster, new: Sample, scores: np.ndarray, tuned: bool
) -> tuple[Forecast, np.ndarray]:
    """The forecast and the thresholds. Each group has its own, since one may drift while the others do not."""
    plain = calibration.thresholds
    mix = np.bincount(calibration.labels, minlength=len(calibration.classes)) / calibration.image_count
    all_old = np.arange(len(forecaster.old))

    def forecast_of(images: Sample, peers: np.ndarray) -> Forecast:
        return forecaster.forecast(images, peers, rehearsed_probabilities(calibration, images.outputs, tuned))

    forecast = forecast_of(new, all_old)
    pooled = widened(scores, forecast.probabilities, plain.min(axis=0), calibration.alpha, mix)
    thresholds = np.maximum(plain, pooled)
    for row in np.unique(new.table_rows[new.table_rows < len(plain)]):
        members = np.flatnonzero(new.table_rows == row)
        if _FEWEST_IN_GROUP <= len(members) < len(new) and not calibration.by_top:
            peers = np.flatnonzero(forecaster.old.table_rows == row)
            own = forecast_of(new[members], peers if len(peers) >= _FEWEST_IN_GROUP else all_old)
            forecast.probabilities[members] = own.probabilities
            thresholds[row] = widened(scores[members], own.probabilities, plain[row], calibration.alpha, mix)
    return forecast, thresholds


def _group_accuracy(calibration: Calibration, forecast: Forecast, new: Sample) -> dict[str, float]:
    names = calibration.partition.groups
    if names is None or calibration.by_top:
        return {}
    counts = np.bincount(new.table_rows)[: len(names)]
    totals = np.bincount(new.table_rows, forecast.probabilities[np.arange(len(new)), new.top])
    rows = np.flatnonzero(counts >= _FEWEST_IN_GROUP)
    return {str(names[row]): float(totals[row] / counts[row]) for row in rows}


def _verdict(calibration: Calibration, accuracy: float, damage: float) -> Verdict:
    if is_severe(calibration.accuracy, accuracy, len(calibration.classes)):
        return Verdict.BEYOND_REHEARSAL
    harmless = calibration.accuracy - accuracy < constants.SLIGHT_FALL
    return Verdict.SLIGHT if harmless and damage < 1 else Verdict.SHIFT


def _severity(calibration: Calibration, new: Outputs) -> float | None:
    before, after = shared_signals(calibration, new)
    if before.reconstruction is None:
        return None
    return float(after["reconstruction"].mean() / before.reconstruction.mean())
