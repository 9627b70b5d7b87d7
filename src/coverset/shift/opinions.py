"""Two opinions of each image's class, the model's and the witness's, as logits that the calibration bears out."""

from dataclasses import dataclass

import numpy as np

from coverset.core.learning import Ridge, directions, with_intercept
from coverset.shift.constants import RIDGE

# The prior spread of a weight on evidence of unit spread. It keeps weights finite if no image is misclassified.
_PRIOR_SPREAD = 20.0
_TINY = 1e-6


def fit_weights(evidence: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights of at least 0 under which a sum of `evidence` (kinds, n, classes) best predicts `labels`."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    evidence = evidence - evidence.mean(axis=2, keepdims=True)
    spread = evidence.std(axis=(1, 2)) + _TINY
    evidence /= spread[:, None, None]
    images = np.arange(len(labels))
    of_labels = evidence[:, images, labels].sum(axis=1)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(np.tensordot(weights.astype(np.float32), evidence, 1), axis=1)
        loss = -log_p[images, labels].sum(dtype=np.float64) + weights @ weights / (2 * _PRIOR_SPREAD**2)
        gradient = np.tensordot(evidence, np.exp(log_p), 2) - of_labels + weights / _PRIOR_SPREAD**2
        return loss / len(labels), gradient / len(labels)

    start = np.ones(len(evidence))
    found = minimize(loss_and_gradient, start, jac=True, bounds=[(0, None)] * len(start), tol=1e-5)
    return (found.x / spread).astype(np.float32)


@dataclass(frozen=True, eq=False)
class ModelOpinion:
    """A weighted sum of each class's logit and of the log of its rank.

    A model that was trained with label smoothing gives all unlikely classes nearly one logit. Their ranks still
    tell them apart, so the probability that a shift takes from the top class is not spread over them all.
    """

    weights: np.ndarray

    @classmethod
    def fitted(cls, logits: np.ndarray, labels: np.ndarray) -> ModelOpinion:
        return cls(fit_weights(_with_ranks(logits), labels))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, _with_ranks(logits), 1)


def _with_ranks(logits: np.ndarray) -> np.ndarray:
    by_rank = -np.log1p(np.arange(logits.shape[1], dtype=np.float32))
    ranks = np.empty_like(logits)
    np.put_along_axis(ranks, np.argsort(-logits, axis=1), by_rank, axis=1)
    return np.stack([logits, ranks])


@dataclass(frozen=True, eq=False)
class WitnessOpinion:
    """Ridge regression from the witness's embeddings to one-hot labels, with a temperature.

    Attributes:
        left_out: its opinion of each calibration image, had it been fitted without that image.
    """

    centre: np.ndarray
    coefficients: np.ndarray
    left_out: np.ndarray

    @classmethod
    def fitted(cls, embedding: np.ndarray, labels: np.ndarray, classes: int) -> WitnessOpinion:
        centre = embedding.mean(axis=0)
        features = with_intercept(directions(embedding, centre))
        targets = (labels[:, None] == np.arange(classes)).astype(np.float32)
        ridge = Ridge.fitted(features, targets, RIDGE)
        left_out = targets - ridge.left_out_errors
        (sharpness,) = fit_weights(left_out[None], labels)
        return cls(centre, sharpness * features.T @ ridge.dual, sharpness * left_out)

    def __call__(self, embedding: np.ndarray) -> np.ndarray:
        return with_intercept(directions(embedding, self.centre)) @ self.coefficients
