"""The default adapter: test for a shift, and widen the sets as far as rehearsal says that it needs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coverset.core.adaptation import ADAPTERS, Adaptation, Adapter
from coverset.core.calibration import Calibration
from coverset.core.errors import warn
from coverset.core.outputs import Outputs
from coverset.core.shift_result import Shift, Verdict
from coverset.core.threshold import Cells
from coverset.shift import rehearsal
from coverset.shift.baselines.qtc import qtc_calibration
from coverset.shift.detection import detect
from coverset.shift.rehearsal import Batch
from coverset.shift.signals import SharedSignals, shared_signals

# A large batch is judged on a random sample of this many outputs, drawn from all of it.
_SAMPLED_VALUES = 1 << 21
_FEWEST_SAMPLED = 200
# Below the first displacement, only the class mix has changed; above the second, the images have.
_MIX_ONLY = 0.1
_CHANGED = 0.15
# Forecasts are moved this share of their error towards wider sets; twice that from a simulation alone.
_MARGIN = 0.25
# Past this displacement, a loss of confidence under `_UNNOTICED` means that the model has missed the shift.
_FAR = 0.5
_UNNOTICED = 0.02
_MANY_CLASSES = 50
_FLOOR_MASS = 0.003
_MOST_GROUPS_FORECAST = 20


class _Forecast(NamedTuple):
    """The probabilities (n, classes) as rehearsal tempers them, and whether the batch is beyond rehearsal."""

    probabilities: np.ndarray
    beyond: bool


@ADAPTERS.register("auto")
class Default(Adapter):
    """Without a shift the sets stay as they are. With one they only grow, so a false alarm costs no coverage."""

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        shared = shared_signals(calibration, new)
        shift = detect(calibration, shared)
        if shift.found:
            return _widened(calibration, new, shared, shift)
        # A tuned model was not the one calibrated, so even unchanged thresholds are only an estimate.
        return Adaptation("auto", changes_sets=_is_tuned(new), shift=shift)


def _is_tuned(outputs: Outputs) -> bool:
    return outputs.model is not None and outputs.model.tuned_by is not None


def _widened(calibration: Calibration, new: Outputs, shared: SharedSignals, shift: Shift) -> Adaptation:
    sample = sampled(calibration, new)
    clean = rehearsal.clean_batch(calibration)
    batch = Batch.of(calibration, sample.logits)
    moved = displacement(calibration, sample, clean, batch)
    # Rehearsal is the better guide to a real change, and QTC to a slight one or to a new class mix.
    trust = 0.0 if has_floor(clean) else float(np.clip((moved - _MIX_ONLY) / (_CHANGED - _MIX_ONLY), 0, 1))
    forecast = _forecast(calibration, clean, batch, _is_tuned(new), far=_FAR < moved < np.inf)
    rehearsed = _expected_thresholds(calibration, batch, forecast.probabilities)
    # With many classes QTC can overshoot by hundreds of them, so it never goes past the rehearsal.
    thresholds = np.minimum(qtc_calibration(calibration, shared.after).thresholds, rehearsed)
    if trust > 0:
        with np.errstate(invalid="ignore"):
            thresholds = np.where(np.isinf(rehearsed), np.inf, thresholds + trust * (rehearsed - thresholds))

    verdict = Verdict.SHIFT if moved > _MIX_ONLY else Verdict.SLIGHT
    if forecast.beyond and trust > 0:
        verdict = Verdict.BEYOND_REHEARSAL
        warn(
            "The shift is unlike any that was rehearsed, so the sets were widened further and their coverage "
            "is unknown. Labels are needed: draw images to label with coverset sample."
        )
    by_confidence = _share_as_confident(calibration, shared)
    by_rehearsal = _expected_coverage(calibration, batch, forecast.probabilities)
    shift = replace(
        shift,
        verdict=verdict,
        displacement=moved,
        plain_coverage=by_confidence + trust * (by_rehearsal - by_confidence),
        severity=_severity(shared),
        rehearsed_on="images" if calibration.rehearsal else "logits",
    )
    return Adaptation("auto", thresholds=np.maximum(thresholds, calibration.thresholds), shift=shift)


def sampled(calibration: Calibration, new: Outputs) -> Outputs:
    most = max(_FEWEST_SAMPLED, _SAMPLED_VALUES // len(calibration.classes))
    rng = np.random.default_rng(calibration.seed)
    return new if len(new) <= most else new[np.sort(rng.choice(len(new), most, replace=False))]


def displacement(calibration: Calibration, new: Outputs, clean: Batch, batch: Batch) -> float:
    """How far the images lie from calibration images of the same predicted class, in within-class spreads.

    A batch of one class and a batch that is all mistaken for one class have much the same logits. This
    tells them apart.
    """
    before, after = shared_signals(calibration, new)
    if before.embedding is not None:
        return _displacement(
            before.embedding.astype(np.float32), before["top"], after["embedding"], after["top"]
        )
    return _displacement(clean.logits, before["top"][calibration.sample_rows], batch.logits, after["top"])


def _displacement(old: np.ndarray, old_top: np.ndarray, new: np.ndarray, new_top: np.ndarray) -> float:
    classes, member, counts = np.unique(old_top, return_inverse=True, return_counts=True)
    order = np.argsort(member, kind="stable")
    centres = np.add.reduceat(old[order], np.cumsum(counts) - counts) / counts[:, None]
    known = np.isin(new_top, classes)
    if len(old) == len(classes) or known.sum() < 2:
        return np.inf
    within = np.square(old - centres[member]).sum() / (len(old) - len(classes))
    own = np.searchsorted(classes, new_top[known])
    residuals = new[known] - centres[own].astype(np.float32)
    # The squared distance that sampling alone would give: of the new images, and of the centres.
    chance = residuals.var(axis=0).sum() / len(own)
    chance += within * np.sum(np.bincount(own, minlength=len(classes)) ** 2 / counts) / len(own) ** 2
    return float(np.sqrt(max(np.square(residuals.mean(axis=0)).sum() - chance, 0) / max(within, 1e-12)))


def has_floor(clean: Batch) -> bool:
    """Whether a confident model spreads some probability over very many classes, as label smoothing teaches.

    The slightest error in a rehearsed temperature would then add hundreds of classes to every set.
    """
    width = clean.logits.shape[1]
    if width < _MANY_CLASSES:
        return False
    ranked = np.sort(clean.probabilities(), axis=1)
    confident = np.median(ranked[:, -1]) > 0.5
    return bool(confident and np.median(ranked[:, : width // 2].sum(axis=1)) > _FLOOR_MASS)


def _forecast(calibration: Calibration, clean: Batch, batch: Batch, tuned: bool, far: bool) -> _Forecast:
    simulation = rehearsal.summarise(calibration, clean, rehearsal.simulated(calibration, clean))
    on_images = calibration.rehearsal.aligned if calibration.rehearsal and tuned else calibration.rehearsal
    descriptors = batch.descriptors(clean)
    sharpness, error = rehearsal.forecast(simulation, on_images, descriptors)
    beyond = rehearsal.is_beyond([each for each in (simulation, on_images) if each], descriptors)
    margin = _MARGIN if on_images else 2 * _MARGIN
    sharpness -= error * (1 if beyond else margin)
    if far and descriptors[0] > simulation.descriptors[0, 0] - _UNNOTICED:
        beyond = True
        sharpness = min(sharpness, np.quantile(simulation.sharpness, 0.25))
    return _Forecast(batch.probabilities(rehearsal.inverse_temperature(sharpness)), beyond)


def _expected_thresholds(calibration: Calibration, batch: Batch, probabilities: np.ndarray) -> np.ndarray:
    """The thresholds (1, classes or 1) at which these probabilities expect a coverage of 1 - alpha."""
    width = calibration.thresholds.shape[1]
    columns = np.broadcast_to(np.arange(width), probabilities.shape).ravel() if width > 1 else None
    cells = Cells(batch.scores.ravel(), columns, probabilities.ravel().astype(np.float64))
    return np.array([[float(cells.threshold(column, calibration.alpha, 0.0)) for column in range(width)]])


def _expected_coverage(calibration: Calibration, batch: Batch, probabilities: np.ndarray) -> float:
    """The coverage that these probabilities expect of the plain sets."""
    by_group = [
        np.sum(probabilities * (batch.scores <= thresholds)) / len(probabilities)
        for thresholds in calibration.thresholds[:_MOST_GROUPS_FORECAST]
    ]
    return float(np.mean(by_group))


def _share_as_confident(calibration: Calibration, shared: SharedSignals) -> float:
    """The share of new images that are as confident as 1 - alpha of the calibration images are."""
    limit = np.quantile(shared.before["top_neg_log_prob"], 1 - calibration.alpha, method="higher")
    return float(np.mean(shared.after["top_neg_log_prob"] <= limit))


def _severity(shared: SharedSignals) -> float | None:
    if shared.before.reconstruction is None:
        return None
    return float(shared.after["reconstruction"].mean() / shared.before.reconstruction.mean())
