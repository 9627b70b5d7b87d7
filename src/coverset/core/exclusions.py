"""Images that must not count: those that trained a network, repeats, and in a test the calibration's own."""

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.errors import CoversetError, warn
from coverset.core.outputs import Outputs
from coverset.core.sets import PredictionSets
from coverset.core.signals import Signals

# Two runs of a model on one image differ by rounding alone, relative to the row's largest output.
_RERUN_TOLERANCE = 0.01
_CHANCE_MATCH_RISK = 1e-4


def usable_rows(outputs: Outputs) -> np.ndarray | None:
    """A mask of the images that may calibrate, or None if all may. A warning counts the others.

    A network does better on its training images, so thresholds set on them would miss new images. A repeated
    image would claim the precision of two.
    """
    trained_on = outputs.signals.trained_on
    if trained_on is None and outputs.ids is None and outputs.signals.digest is None:
        return None
    usable = ~repeated_rows(outputs)
    if not usable.all():
        warn(f"Left out {np.count_nonzero(~usable)} of {len(usable)} images that repeat an earlier one.")
    if trained_on is not None and trained_on.any():
        if trained_on.all():
            raise CoversetError(
                "The model or the VAE was trained on all of these images, so they say nothing about new ones. "
                "Calibrate on images that were kept out of training."
            )
        warn(f"Left out {trained_on.sum()} of {len(usable)} images that the model or the VAE was trained on.")
        usable &= ~trained_on
    return None if usable.all() else usable


def repeated_rows(outputs: Outputs) -> np.ndarray:
    """Which images have the pixels of an earlier one, or both its id and its outputs.

    Equal outputs alone prove nothing: a forest of trees, or rounding, gives them to different images.
    """
    repeated = np.zeros(len(outputs), dtype=bool)
    digest = outputs.signals.digest
    if digest is not None:
        repeated[_later_and_first(digest)[0]] = True
        repeated &= digest != 0
    if outputs.ids is not None and len(set(outputs.ids.tolist())) < len(outputs):
        later, first = _later_and_first(outputs.ids)
        values = np.nan_to_num(outputs.logits[later], neginf=0)
        earlier = np.nan_to_num(outputs.logits[first], neginf=0)
        alike = np.abs(values - earlier).max(axis=1) <= _RERUN_TOLERANCE * np.abs(earlier).max(axis=1)
        repeated[later[alike]] = True
    return repeated


def _later_and_first(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose key came before, and for each the row where it first did."""
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[which] != np.arange(len(keys)))
    return later, firsts[which[later]]


def calibration_rows(sets: PredictionSets) -> np.ndarray:
    """Which of the sets are of images, or of polygons, that calibrated them. Those are covered by construction."""
    own = _own_rows(sets)
    return own if sets.polygons is None else np.isin(sets.polygons, sets.polygons[own])


def _own_rows(sets: PredictionSets) -> np.ndarray:
    calibration = sets.calibration
    none = np.zeros(len(sets), dtype=bool)
    if calibration is None:
        return none
    if sets.outputs is not None:
        return calibration_repeats(calibration, sets.outputs)
    known = calibration.signals.digest
    return none if known is None or sets.digests is None else _same_pixels(sets.digests, known)


def calibration_repeats(calibration: Calibrated, outputs: Outputs) -> np.ndarray:
    """Which of these images are among the calibration's."""
    known = calibration.signals
    if known.digest is not None and outputs.signals.digest is not None:
        return _same_pixels(outputs.signals.digest, known.digest)
    if known.top is None or not len(outputs):
        return np.zeros(len(outputs), dtype=bool)
    keys = _keys(calibration.signals_of(outputs))
    learner = getattr(calibration, "learner", None)
    if learner and learner.labelled.ids is not None:
        # A few labelled images among very many are too few for chance alone to tell.
        ids = np.arange(len(outputs)).astype(str) if outputs.ids is None else outputs.ids
        return np.isin(keys, _keys(known)) & np.isin(ids, learner.labelled.ids)
    return _matched_beyond_chance(_keys(known), keys)


def _same_pixels(digests: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.isin(digests, known) & (digests != 0)


def _keys(signals: Signals) -> np.ndarray:
    """Each image's top class and the bits of its confidence, as one number."""
    bits = signals["top_neg_log_prob"].astype(np.float32).view(np.uint32)
    return signals["top"].astype(np.int64) << 32 | bits


def _matched_beyond_chance(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which `new` keys are among the `known`, unless ties explain that many matches."""
    from scipy.special import bdtrc, betaincinv

    _, counts = np.unique(known, return_counts=True)
    if len(counts) > max(2, len(known) // 10) and np.array_equal(np.sort(known), np.sort(new)):
        return np.ones(len(new), dtype=bool)
    matched = np.isin(new, known)
    # A fresh image matches about as often as a calibration image matches another. Ties come in pairs.
    tied_pairs = counts[counts > 1].sum() / 2
    chance = betaincinv(tied_pairs + 1, max(len(known) / 2 - tied_pairs, 1e-9), 1 - _CHANCE_MATCH_RISK)
    return matched & (bdtrc(matched.sum() - 1, len(new), chance) < _CHANCE_MATCH_RISK)
