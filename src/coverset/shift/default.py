"""The default adapter: test for a shift, and widen the sets as far as rehearsal says that it needs."""

from dataclasses import replace

import numpy as np

from coverset.core.adaptation import Adaptation
from coverset.core.calibration import Calibration
from coverset.core.errors import warn
from coverset.core.outputs import Outputs
from coverset.core.threshold import Cells
from coverset.shift import rehearsal
from coverset.shift.confidence import qtc_thresholds
from coverset.shift.detection import detect, shared_signals
from coverset.shift.rehearsal import Batch

# A large batch is judged on a random sample of this many outputs, drawn from all of it.
_SAMPLED_VALUES, _FEWEST_SAMPLED = 1 << 21, 200
# Below the first displacement, only the class mix has changed; above the second, the images have.
_MIX_ONLY, _CHANGED = 0.1, 0.15
# Forecasts are moved this share of their error towards wider sets; twice that from a simulation alone.
_MARGIN = 0.25
_FAR, _UNNOTICED = 0.5, 0.02
_MANY_CLASSES, _FLOOR_MASS = 50, 0.003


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
    features, top, theirs = clean.logits, before["top"][calibration.sample_rows], batch.logits
    if "embedding" in before:
        features, top, theirs = before["embedding"].astype(np.float32), before["top"], after["embedding"]
    classes, member, counts = np.unique(top, return_inverse=True, return_counts=True)
    order = np.argsort(member, kind="stable")
    centres = np.add.reduceat(features[order], np.cumsum(counts) - counts) / counts[:, None]
    known = np.isin(after["top"], classes)
    if len(top) == len(classes) or known.sum() < 2:
        return np.inf
    within = np.square(features - centres[member]).sum() / (len(top) - len(classes))
    own = np.searchsorted(classes, after["top"][known])
    residuals = theirs[known] - centres[own].astype(np.float32)
    chance = (
        residuals.var(axis=0).sum() / len(own)
        + within * np.sum(np.bincount(own, minlength=len(classes)) ** 2 / counts) / len(own) ** 2
    )
    return float(np.sqrt(max(np.square(residuals.mean(axis=0)).sum() - chance, 0) / max(within, 1e-12)))


def has_floor(clean: Batch) -> bool:
    """Whether a confident model spreads some probability over very many classes, as label smoothing teaches.

    The slightest error in a rehearsed power would then add hundreds of classes to every set.
    """
    if (width := clean.logits.shape[1]) < _MANY_CLASSES:
        return False
    ranked = np.sort(rehearsal.softmax(clean.logits), axis=1)
    return bool(
        np.median(ranked[:, -1]) > 0.5 and np.median(ranked[:, : width // 2].sum(axis=1)) > _FLOOR_MASS
    )


def auto(calibration: Calibration, new: Outputs) -> Adaptation:
    tuned = new.model is not None and new.model.tuned_by is not None
    # A tuned model was not the one calibrated, so even unchanged thresholds are only an estimate.
    unchanged = Adaptation("auto", thresholds=calibration.thresholds if tuned else None)
    before, after = shared_signals(calibration, new)
    if "moved" not in (facts := detect(calibration, before, after)):
        return replace(unchanged, diagnostics=facts)

    part, alpha, plain = sampled(calibration, new), calibration.alpha, calibration.thresholds
    clean, batch = rehearsal.clean_batch(calibration), Batch.of(calibration, part.logits)
    moved = displacement(calibration, part, clean, batch)
    # Rehearsal is the better guide to a real change, and QTC to a slight one or to a new class mix.
    share = 0.0 if has_floor(clean) else float(np.clip((moved - _MIX_ONLY) / (_CHANGED - _MIX_ONLY), 0, 1))
    calm = float(np.mean(after["doubt"] <= np.quantile(before["doubt"], 1 - alpha, method="higher")))
    belief, beyond = _belief(calibration, clean, batch, tuned, _FAR < moved < np.inf)
    beyond, width = beyond and share > 0, plain.shape[1]
    columns = np.broadcast_to(np.arange(width), belief.shape).ravel() if width > 1 else None
    cells = Cells(batch.scores.ravel(), columns, belief.ravel().astype(np.float64))
    rehearsed = np.array([[float(cells.threshold(column, alpha, 0.0)) for column in range(width)]])
    # With many classes QTC can overshoot by hundreds of them, so it never goes past the rehearsal.
    thresholds = np.minimum(qtc_thresholds(calibration, after["doubt"])[0], rehearsed)
    if share > 0:
        with np.errstate(invalid="ignore"):
            thresholds = np.where(np.isinf(rehearsed), np.inf, thresholds + share * (rehearsed - thresholds))
    expected = np.mean([np.sum(belief * (batch.scores <= row)) / len(belief) for row in plain[:20]])
    if beyond:
        warn(
            "The shift is unlike any that was rehearsed, so the sets were widened further and their coverage "
            "is unknown. Labels are needed: draw images to label with coverset sample."
        )
    verdict = "shift" if moved > _MIX_ONLY else "class mix or slight shift"
    facts |= {
        "verdict": "beyond rehearsal" if beyond else verdict,
        "displacement": moved,
        "plain_coverage": calm + share * (float(expected) - calm),
        "rehearsed_on": "images" if calibration.rehearsal else "logits",
    }
    if "reconstruction" in before:
        facts["severity"] = float(after["reconstruction"].mean() / before["reconstruction"].mean())
    return Adaptation("auto", thresholds=np.maximum(thresholds, plain), diagnostics=facts)


def _belief(
    calibration: Calibration, clean: Batch, batch: Batch, tuned: bool, far: bool
) -> tuple[np.ndarray, bool]:
    """The probabilities, tempered as rehearsal advises, and whether the batch is beyond the rehearsals."""
    simulation = rehearsal.summarise(calibration, clean, rehearsal.simulated(calibration, clean))
    on_images = calibration.rehearsal.aligned if calibration.rehearsal and tuned else calibration.rehearsal
    descriptors = batch.descriptors(clean)
    sharpness, error = rehearsal.forecast(simulation, on_images, descriptors)
    beyond = rehearsal.is_beyond([each for each in (simulation, on_images) if each], descriptors)
    sharpness -= error * (1 if beyond else _MARGIN if on_images else 2 * _MARGIN)
    # Images far from any of their predicted class, with no loss of confidence: the model has not noticed.
    if far and descriptors[0] > simulation.descriptors[0, 0] - _UNNOTICED:
        beyond, sharpness = True, min(sharpness, np.quantile(simulation.sharpness, 0.25))
    return rehearsal.softmax(rehearsal.power_of(sharpness) * batch.logits), beyond
