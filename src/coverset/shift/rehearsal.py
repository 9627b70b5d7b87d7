"""Learn, from spoiled batches with labels, how far to trust a model's probabilities on a new batch.

A batch's *sharpness* is the power of the probabilities at which they expect 1 - alpha coverage at the
threshold that really gives it. It is regressed on three descriptors that need no labels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.adaptation import Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.rows import Rows

# Sharpness is kept as log(power + _FLOOR), which spreads the small powers of severe shifts but admits 0.
_FLOOR, _SHARPEST = 0.15, 4.0
_LEAST_LOG_P = -80.0
_SIMULATED_BATCHES, _SIMULATED_IMAGES = 120, 125
_EVEN_STEPS = np.array([0.7548776662, 0.5698402910])  # the R2 low-discrepancy sequence
_CLEAN_REMIXES = 8
# A batch of this size has noise variance 1, in units of the kernel's.
_NOISE_IMAGES, _MOST_WEIGHT_IMAGES = 12.5, 625


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def power_of(sharpness: float) -> float:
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
        rows, score = Rows(values, kind), calibration.score
        logits = np.maximum(-rows.surprise(rows.values), _LEAST_LOG_P)
        scores = score.of_all(score.rows(values, kind), calibration.seed)
        return cls(
            logits - logits.mean(axis=1, keepdims=True),
            scores,
            np.empty(0, dtype=int) if labels is None else labels,
        )

    def __getitem__(self, rows: np.ndarray) -> "Batch":
        return Batch(self.logits[rows], self.scores[rows], self.labels[rows])

    @cached_property
    def mean(self) -> np.ndarray:
        return self.logits.mean(axis=0)

    def descriptors(self, clean: "Batch") -> np.ndarray:
        """Confidence, confidence once the batch's common bias is removed, and the spread of the logits.

        A spoiled batch is often confidently wrong, all in one way. The last two see through that.
        """
        confidence = [
            softmax(logits).max(axis=1).mean()
            for logits in (self.logits, self.logits - self.mean + clean.mean)
        ]
        return np.array([*confidence, np.log(self.logits.var(axis=0).sum() + 1e-6)], dtype=np.float64)

    def oracle_sets(self, alpha: float) -> np.ndarray:
        """The mask at the threshold that covers 1 - alpha of this batch."""
        own = self.scores[np.arange(len(self.labels)), self.labels]
        return self.scores <= np.quantile(own, 1 - alpha, method="closest_observation")

    def sharpness(self, alpha: float) -> float:
        mask, (low, high) = self.oracle_sets(alpha), np.log([_FLOOR, _FLOOR + _SHARPEST])
        for _ in range(9):
            middle = (low + high) / 2
            expected = np.sum(softmax(power_of(middle) * self.logits) * mask) / len(mask)
            low, high = (low, middle) if expected > 1 - alpha else (middle, high)
        return float(low + high) / 2


def clean_batch(calibration: Calibration) -> Batch:
    return Batch.of(calibration, calibration.sample, calibration.labels[calibration.sample_rows])


def simulated(calibration: Calibration, clean: Batch) -> Iterator[Batch]:
    """Shifts made in logit space: each image loses part of its signal, and gains noise and a common bias."""
    rng, signal = np.random.default_rng(calibration.seed), clean.logits - clean.mean

    def blends(count: int) -> Any:
        parts = signal[rng.integers(len(signal), size=(3, count))] * rng.standard_normal(
            (3, count, 1), np.float32
        )
        return parts.sum(axis=0) / np.sqrt(3)

    usual = np.sqrt(np.square(signal).sum(axis=1).mean())
    for number in range(_SIMULATED_BATCHES):
        # Strength, noise and bias are spread evenly, not drawn, which steadies the forecast.
        strength, (noise, bias) = (number + 0.5) / _SIMULATED_BATCHES, number * _EVEN_STEPS % 1
        rows, direction = rng.permutation(len(signal))[:_SIMULATED_IMAGES], blends(1)
        lost = np.minimum(1, strength * rng.uniform(0.3, 1.7, (len(rows), 1)))
        direction *= usual / (np.linalg.norm(direction) + 1e-9)
        gained = lost * (0.2 + 1.4 * bias) * direction
        if number % 2:  # the logits fade
            gained += lost * (0.2 + 0.4 * noise) * blends(len(rows))
        else:  # they keep their spread, as noise takes the signal's place
            diffuse = (
                rng.standard_normal((len(rows), len(rows)), np.float32) @ signal[rows] / np.sqrt(len(rows))
            )
            gained = (
                np.square(bias) * gained + (0.7 + 0.4 * noise) * np.sqrt(1 - np.square(1 - lost)) * diffuse
            )
        yield Batch.of(
            calibration, clean.mean + (1 - lost) * signal[rows] + gained, clean.labels[rows], "logits"
        )


def with_remixes(clean: Batch, spoiled: Iterator[Batch] | Sequence[Batch], seed: int) -> Iterator[Batch]:
    """The batches, and halves of each with another class mix, so that a new mix is not taken for damage."""
    rng = np.random.default_rng(seed)

    def remixed(batch: Batch) -> Batch:
        appeal = np.take(rng.gamma(0.4, size=batch.logits.shape[1]), batch.labels) + 1e-9
        return batch[np.argsort(rng.exponential(size=len(appeal)) / appeal)[: max(1, len(appeal) // 2)]]

    yield clean
    yield from (remixed(clean) for _ in range(_CLEAN_REMIXES))
    for batch in spoiled:
        yield from (batch, remixed(batch))


def summarise(
    calibration: Calibration, clean: Batch, spoiled: Iterator[Batch] | Sequence[Batch]
) -> Rehearsal:
    rows = [
        (batch.descriptors(clean), batch.sharpness(calibration.alpha), len(batch.labels))
        for batch in with_remixes(clean, spoiled, calibration.seed)
    ]
    descriptors, sharpness, images = map(np.array, zip(*rows, strict=True))
    return Rehearsal(descriptors, sharpness, images)


def regress(known: np.ndarray, values: np.ndarray, images: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A Gaussian process, linear plus smooth, from row 0: the values at `new` (m, descriptors)."""
    spread = known.std(axis=0) + 1e-9
    points = (np.vstack([known, new]) - known[0]) / spread / np.sqrt(known.shape[1])
    kernel = points @ points.T + np.exp(-np.square(points[:, None] - points).sum(axis=2) / 2)
    noise = np.diag(_NOISE_IMAGES / np.minimum(images, _MOST_WEIGHT_IMAGES))
    n = len(known)
    return values[0] + kernel[n:, :n] @ np.linalg.solve(kernel[:n, :n] + noise, values - values[0])


def forecast(simulation: Rehearsal, on_images: Rehearsal | None, new: np.ndarray) -> tuple[float, float]:
    """The sharpness at the descriptors `new`, and its typical error.

    The simulation counts for as much as it has earned on the spoiled images.
    """
    judge = on_images or simulation
    points = np.vstack([judge.descriptors, new])
    fits = np.array(
        [regress(each.descriptors, each.sharpness, each.images, points) for each in (judge, simulation)]
    )
    errors = np.square(fits[:, :-1] - judge.sharpness).mean(axis=1) + 1e-9
    (learnt, guessed), weight = fits[:, -1], errors[0] / errors.sum()
    # A miss costs more than a wider set, so the simulation counts for more where it is the warier.
    weight = min(0.75, 2 * weight) if guessed < learnt else weight / 2
    return float(learnt + weight * (guessed - learnt)), float(np.sqrt(errors[0]))


def is_beyond(rehearsals: Sequence[Rehearsal], new: np.ndarray) -> bool:
    """Whether `new` is farther from every rehearsed batch than any of those is from its nearest neighbour."""
    known = np.vstack([rehearsal.descriptors for rehearsal in rehearsals])
    points = np.vstack([known, new]) / (known.std(axis=0) + 1e-9)
    distances = np.linalg.norm(points[:, None] - points[:-1], axis=2)
    np.fill_diagonal(distances, np.inf)
    nearest = distances.min(axis=1)
    return bool(nearest[-1] > nearest[:-1].max())
