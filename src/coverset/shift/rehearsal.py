"""Learn, from corrupted batches with labels, how far to trust a model's probabilities on a new batch.

For each batch there is a temperature at which the probabilities expect a coverage of 1 - alpha at the
threshold that really gives it. Its transform, the *sharpness*, is regressed on three descriptors that need
no labels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset.core.adaptation import Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.rows import centred_logits

# Sharpness is log(1 / temperature + _FLOOR), which spreads the values of severe shifts but admits 0.
_FLOOR = 0.15
_SHARPEST = 4.0
_SHARPNESS_TOLERANCE = 0.005
_CLEAN_REMIXES = 8
# A batch of this size has noise variance 1, in units of the kernel's.
_NOISE_IMAGES = 12.5
_MOST_WEIGHT_IMAGES = 625


def inverse_temperature(sharpness: float) -> float:
    return float(np.clip(np.exp(sharpness) - _FLOOR, 0, _SHARPEST))


@dataclass(frozen=True, eq=False)
class Batch:
    """Logits (n, classes) with each row's mean removed, the score of every class, and labels if known."""

    logits: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, calibration: Calibration, values: np.ndarray, labels: np.ndarray | None = None) -> Batch:
        score = calibration.score
        return cls(
            centred_logits(values, calibration.kind),
            score.formula.of_all(score.rows(values, calibration.kind), calibration.seed),
            np.empty(0, dtype=int) if labels is None else labels,
        )

    def __getitem__(self, rows: np.ndarray) -> Batch:
        return Batch(self.logits[rows], self.scores[rows], self.labels[rows])

    @cached_property
    def mean(self) -> np.ndarray:
        return self.logits.mean(axis=0)

    def probabilities(self, inverse_temperature: float = 1.0, bias: np.ndarray | float = 0.0) -> np.ndarray:
        from scipy.special import softmax

        return softmax(inverse_temperature * self.logits + bias, axis=1)

    def descriptors(self, clean: Batch) -> np.ndarray:
        """Confidence, confidence once the batch's common bias is removed, and the spread of the logits.

        A corrupted batch is often confidently wrong, all in one way. The last two see through that.
        """
        confidence = self.probabilities().max(axis=1).mean()
        unbiased_confidence = self.probabilities(bias=clean.mean - self.mean).max(axis=1).mean()
        log_variance = np.log(self.logits.var(axis=0).sum() + 1e-6)
        return np.array([confidence, unbiased_confidence, log_variance], dtype=np.float64)

    def oracle_sets(self, alpha: float) -> np.ndarray:
        """The mask at the threshold that covers 1 - alpha of this batch."""
        own = self.scores[np.arange(len(self.labels)), self.labels]
        return self.scores <= np.quantile(own, 1 - alpha, method="closest_observation")

    def sharpness(self, alpha: float) -> float:
        from scipy.optimize import brentq

        mask = self.oracle_sets(alpha)

        def excess_coverage(sharpness: float) -> float:
            return np.sum(self.probabilities(inverse_temperature(sharpness)) * mask) / len(mask) - (1 - alpha)

        flattest = float(np.log(_FLOOR))
        sharpest = float(np.log(_FLOOR + _SHARPEST))
        try:
            return brentq(excess_coverage, flattest, sharpest, xtol=_SHARPNESS_TOLERANCE)
        except ValueError:  # no temperature in the range gives it
            return flattest if excess_coverage(flattest) > 0 else sharpest


def clean_batch(calibration: Calibration) -> Batch:
    return Batch.of(calibration, calibration.sample, calibration.labels[calibration.sample_rows])


def with_remixes(clean: Batch, corrupted: Iterable[Batch], seed: int) -> Iterator[Batch]:
    """The batches, and halves of each with another class mix, so that a new mix is not taken for damage."""
    rng = np.random.default_rng(seed)

    def remixed(batch: Batch) -> Batch:
        weights = np.take(rng.gamma(0.4, size=batch.logits.shape[1]), batch.labels) + 1e-9
        order = np.argsort(rng.exponential(size=len(weights)) / weights)
        return batch[order[: max(1, len(order) // 2)]]

    yield clean
    yield from (remixed(clean) for _ in range(_CLEAN_REMIXES))
    for batch in corrupted:
        yield from (batch, remixed(batch))


def summarise(calibration: Calibration, clean: Batch, corrupted: Iterable[Batch]) -> Rehearsal:
    descriptors = []
    sharpness = []
    images = []
    for batch in with_remixes(clean, corrupted, calibration.seed):
        descriptors.append(batch.descriptors(clean))
        sharpness.append(batch.sharpness(calibration.alpha))
        images.append(len(batch.labels))
    return Rehearsal(np.array(descriptors), np.array(sharpness), np.array(images))


def regress(known: np.ndarray, values: np.ndarray, images: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A Gaussian process, linear plus smooth, about row 0: the values at `new` (m, descriptors)."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, DotProduct

    unit = (known.std(axis=0) + 1e-9) * np.sqrt(known.shape[1])
    noise = _NOISE_IMAGES / np.minimum(images, _MOST_WEIGHT_IMAGES)
    process = GaussianProcessRegressor(DotProduct(0, "fixed") + RBF(1, "fixed"), alpha=noise)
    process.fit((known - known[0]) / unit, values - values[0])
    return values[0] + process.predict((np.atleast_2d(new) - known[0]) / unit)


def rehearsed_probabilities(calibration: Calibration, values: np.ndarray, tuned: bool) -> np.ndarray | None:
    """New outputs' probabilities at the temperature that rehearsal forecasts. None without a rehearsal."""
    rehearsal = calibration.rehearsal and (calibration.rehearsal.aligned if tuned else calibration.rehearsal)
    if rehearsal is None:
        return None
    batch = Batch.of(calibration, values)
    descriptors = batch.descriptors(clean_batch(calibration))
    (sharpness,) = regress(rehearsal.descriptors, rehearsal.sharpness, rehearsal.images, descriptors)
    return batch.probabilities(inverse_temperature(sharpness))
