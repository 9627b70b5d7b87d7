"""Forecast each new image's true class, as probabilities that allow for the shift.

The model's opinion is flattened as far as its confidence has fallen. That cannot show a model that is
confidently wrong. A witness can: the two then agree less often than they did on the calibration images.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverset.core.estimate import Estimate
from coverset.shift import constants
from coverset.shift.diagnosis import Diagnosis, diagnose, without_damage, without_inflation
from coverset.shift.opinions import ModelOpinion, WitnessOpinion, fit_weights
from coverset.shift.samples import Sample

_TINY = 1e-3


class Forecast(NamedTuple):
    """The probabilities (n, classes), the share of them that rests on the witness, and the diagnosis behind them."""

    probabilities: np.ndarray
    witness_share: float
    diagnosis: Diagnosis


class _Witnessed(NamedTuple):
    """The witness's opinion, the weights of the model's and of its own beside each other, and how far it counts."""

    opinion: WitnessOpinion
    weights: np.ndarray
    share: float


@dataclass(frozen=True, eq=False)
class Forecaster:
    """What the labelled calibration images, `old`, teach of the model and of the witness."""

    old: Sample
    model: ModelOpinion
    witness: _Witnessed | None

    @classmethod
    def fitted(cls, old: Sample) -> Forecaster:
        assert old.labels is not None
        model = ModelOpinion.fitted(old.logits, old.labels)
        if old.witness is None:
            return cls(old, model, None)
        classes = old.logits.shape[1]
        witness = WitnessOpinion.fitted(old.witness, old.labels, classes)
        share = earned_share(witness, old.logits, old.labels)
        if not share:
            return cls(old, model, None)
        weights = fit_weights(np.stack([model(old.logits), witness.left_out]), old.labels)
        return cls(old, model, _Witnessed(witness, weights, share))

    def forecast(self, new: Sample, peers: np.ndarray, rehearsed: np.ndarray | None = None) -> Forecast:
        """The forecast for `new`.

        Args:
            new: images that shifted alike.
            peers: the rows of the old images that they should resemble.
            rehearsed: probabilities from a rehearsal, which count as much as the model's own.
        """
        from scipy.special import softmax

        old = self.old[peers]
        diagnosis = diagnose(old, new)
        model_before = self.model(old.logits)
        repaired = without_inflation(old.logits, without_damage(old.logits, new.logits, diagnosis.damage))
        model_after = self.model(repaired)
        alone = softmax(_by_confidence(model_before, model_after) * model_after, axis=1)
        if rehearsed is not None:
            # Rehearsal alone is far too hopeful of a shift unlike those that it met.
            alone = (alone + rehearsed) / 2
        if self.witness is None or old.witness is None or new.witness is None:
            return Forecast(alone, 0.0, diagnosis)

        opinion, (model_weight, witness_weight), share = self.witness
        witness_before = opinion.left_out[peers]
        witness_after = opinion(without_damage(old.witness, new.witness, diagnosis.damage))
        agreed_before = _agreement(model_before, witness_before.argmax(axis=1))
        agreed_after = _agreement(model_after, witness_after.argmax(axis=1))
        model_weight *= _share_left(agreed_before, agreed_after) ** constants.AGREEMENT_POWER
        witness_weight *= _by_confidence(witness_before, witness_after)
        together = softmax(
            constants.SHARPENING * (model_weight * model_after + witness_weight * witness_after), axis=1
        )
        return Forecast(share * together + (1 - share) * alone, share, diagnosis)


def earned_share(witness: WitnessOpinion, logits: np.ndarray, labels: np.ndarray) -> float:
    """How far the witness counts, by its accuracy on the calibration images beside the model's."""
    earned = _agreement(witness.left_out, labels) / max(_agreement(logits, labels), _TINY)
    return float(np.interp(earned, constants.EARNED, (0, 1)))


def _above_chance(rate: float, classes: int) -> float:
    return (rate * classes - 1) / (classes - 1)


def _agreement(logits: np.ndarray, answers: np.ndarray) -> float:
    """How often the top class is the given one: 1 if always, and 0 if by chance alone."""
    return _above_chance(float(np.mean(logits.argmax(axis=1) == answers)), logits.shape[1])


def _confidence(logits: np.ndarray) -> float:
    from scipy.special import softmax

    return _above_chance(float(softmax(logits, axis=1).max(axis=1).mean()), logits.shape[1])


def _share_left(before: float, after: float) -> float:
    return min(1.0, max(after, _TINY) / max(before, _TINY))


def _by_confidence(before: np.ndarray, after: np.ndarray) -> float:
    """The factor that flattens an opinion. A network loses accuracy faster than it loses confidence."""
    power = np.interp(math.log(after.shape[1]), np.log(constants.CLASS_COUNTS), constants.CONFIDENCE_POWERS)
    return _share_left(_confidence(before), _confidence(after)) ** float(power)


def is_severe(before: float, after: float, classes: int) -> bool:
    """Whether little is left of the accuracy above chance."""
    return _above_chance(after, classes) < constants.SEVERE * _above_chance(before, classes)


def unshifted_accuracy(accuracy: float, old_images: float, new_images: int) -> Estimate:
    """The accuracy on new images that are drawn as the calibration images were."""
    # Two more hits and two more misses keep the range open where the calibration has no error.
    rate = (accuracy * old_images + 2) / (old_images + 4)
    return Estimate.of_share(accuracy, math.sqrt(rate * (1 - rate) * (1 / old_images + 1 / new_images)))


def shifted_accuracy(forecast: Forecast, top: np.ndarray, before: float, new_images: int) -> Estimate:
    """The mean probability of the model's top class. Its error grows with the fall from the accuracy `before`."""
    right = forecast.probabilities[np.arange(len(top)), top].astype(np.float64)
    value = float(right.mean())
    per_point = np.interp(
        forecast.witness_share, (0, 1), (constants.ERROR_ALONE, constants.ERROR_WITH_WITNESS)
    )
    least = np.interp(forecast.witness_share, (0, 1), (constants.LEAST_ALONE, constants.LEAST_WITH_WITNESS))
    of_method = least + per_point * abs(before - value)
    # The labels are unknown, and the images may be a sample of the batch.
    of_chance = np.mean(right * (1 - right)) / new_images + right.var() * max(
        0, 1 / len(top) - 1 / new_images
    )
    return Estimate.of_share(value, math.sqrt(of_method**2 + of_chance))
