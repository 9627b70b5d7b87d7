"""Learn, from corrupted batches with labels, how far to trust a model's probabilities on a new batch.

For each batch there is a temperature at which the probabilities expect a coverage of 1 - alpha at the
threshold that really gives it. Its transform, the *sharpness*, is regressed on three descriptors that need
no labels.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset.core.adaptation import Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.rows import Rows

# Sharpness is log(1 / temperature + _FLOOR), which spreads the values of severe shifts but admits 0.
_FLOOR = 0.15
_SHARPEST = 4.0
_SHARPNESS_TOLERANCE = 0.005
_LEAST_LOG_P = -80.0
_SIMULATED_BATCHES = 120
_SIMULATED_IMAGES = 125
_EVEN_STEPS = np.array([0.7548776662, 0.5698402910])  # the R2 low-discrepancy sequence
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
    def of(
        cls,
        calibration: Calibration,
        values: np.ndarray,
        labels: np.ndarray | None = None,
        kind: str | None = None,
    ) -> "Batch":
        kind = kind or calibration.kind
        rows = Rows(values, kind)
        logits = np.maximum(-rows.neg_log_prob(rows.values), _LEAST_LOG_P)
        score = calibration.score
        return cls(
            logits - logits.mean(axis=1, keepdims=True),
            score.formula.of_all(score.rows(values, kind), calibration.seed),
            np.empty(0, dtype=int) if labels is None else labels,
        )

    def __getitem__(self, rows: np.ndarray) -> "Batch":
        return Batch(self.logits[rows], self.scores[rows], self.labels[rows])

    @cached_property
    def mean(self) -> np.ndarray:
        return self.logits.mean(axis=0)

    def probabilities(self, inverse_temperature: float = 1.0, bias: np.ndarray | float = 0.0) -> np.ndarray:
        from scipy.special import softmax

        return softmax(inverse_temperature * self.logits + bias, axis=1)

    def descriptors(self, clean: "Batch") -> np.ndarray:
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


def simulated(calibration: Calibration, clean: Batch) -> Iterator[Batch]:
    """Shifts made in logit space: each image loses part of its signal, and gains noise and a common bias."""
    rng = np.random.default_rng(calibration.seed)
    signal = clean.logits - clean.mean

    def blends(count: int) -> np.ndarray:
        parts = signal[rng.integers(len(signal), size=(3, count))]
        return (parts * rng.standard_normal((3, count, 1), np.float32)).sum(axis=0) / np.sqrt(3)

    usual_length = np.sqrt(np.square(signal).sum(axis=1).mean())
    for number in range(_SIMULATED_BATCHES):
        # Strength, noise and bias are spread evenly, not drawn, which steadies the forecast.
        strength = (number + 0.5) / _SIMULATED_BATCHES
        noise, bias = number * _EVEN_STEPS % 1
        rows = rng.permutation(len(signal))[:_SIMULATED_IMAGES]
        direction = blends(1)
        direction *= usual_length / (np.linalg.norm(direction) + 1e-9)
        lost = np.minimum(1, strength * rng.uniform(0.3, 1.7, (len(rows), 1)))
        gained = lost * (0.2 + 1.4 * bias) * direction
        if number % 2:  # the logits fade
            gained += lost * (0.2 + 0.4 * noise) * blends(len(rows))
        else:  # they keep their spread, as noise takes the signal's place
            mixing = rng.standard_normal((len(rows), len(rows)), np.float32)
            diffuse = mixing @ signal[rows] / np.sqrt(len(rows))
            gained *= np.square(bias)
            gained += (0.7 + 0.4 * noise) * np.sqrt(1 - np.square(1 - lost)) * diffuse
        logits = clean.mean + (1 - lost) * signal[rows] + gained
        yield Batch.of(calibration, logits, clean.labels[rows], "logits")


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


def forecast(simulation: Rehearsal, on_images: Rehearsal | None, new: np.ndarray) -> tuple[float, float]:
    """The sharpness at the descriptors `new`, and its typical error.

    The simulation counts for as much as it has earned on the corrupted images.
    """
    reference = on_images or simulation
    points = np.vstack([reference.descriptors, new])

    def fit(rehearsal: Rehearsal) -> tuple[float, float]:
        """Its forecast, and its mean squared error on the reference."""
        fitted = regress(rehearsal.descriptors, rehearsal.sharpness, rehearsal.images, points)
        return fitted[-1], np.square(fitted[:-1] - reference.sharpness).mean() + 1e-9

    learnt, learnt_error = fit(reference)
    simulated, simulated_error = fit(simulation)
    weight = learnt_error / (learnt_error + simulated_error)
    # A miss costs more than a wider set, so the simulation counts for more where it asks for wider sets.
    weight = min(0.75, 2 * weight) if simulated < learnt else weight / 2
    return float(learnt + weight * (simulated - learnt)), float(np.sqrt(learnt_error))


def is_beyond(rehearsals: Sequence[Rehearsal], new: np.ndarray) -> bool:
    """Whether `new` is farther from every rehearsed batch than any of those is from its nearest neighbour."""
    known = np.vstack([rehearsal.descriptors for rehearsal in rehearsals])
    points = np.vstack([known, new]) / (known.std(axis=0) + 1e-9)
    distances = np.linalg.norm(points[:, None] - points[:-1], axis=2)
    np.fill_diagonal(distances, np.inf)
    nearest = distances.min(axis=1)
    return bool(nearest[-1] > nearest[:-1].max())
