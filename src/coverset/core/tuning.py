"""Choices that are fitted on images set aside from calibration: the score, its options, and clusters."""

from dataclasses import replace

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.scores import Score
from coverset.core.threshold import images_needed, threshold

_SHARE = 0.25
_FEWEST = 10
_MOST_VALUES = 1 << 22
_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
# Each cluster should get about this many times the least number of images that alpha needs.
_CLUSTER_IMAGES = 15
# Another score must beat plain LAC by this share, or its lead may be luck.
_WORTH_SWITCHING = 0.02


def set_aside(n: int, classes: int, by_class: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random rows for tuning, and the rest. What is fitted for each class needs a full quarter."""
    count = round(_SHARE * n) if by_class else min(round(_SHARE * n), max(500, _MOST_VALUES // classes))
    if count < _FEWEST:
        raise CoversetError(
            f"{n} images are too few to set some aside for tuning. Give the options, or add images."
        )
    order = np.random.default_rng(seed).permutation(n)
    return np.sort(order[:count]), np.sort(order[count:])


def fit_score(score: Score, values: np.ndarray, kind: str, labels: np.ndarray, alpha: float) -> Score:
    """Fill in the options that are "auto"."""
    if score.temperature == "auto":
        score = replace(score, temperature=_likeliest_temperature(values, kind, labels))
    if score.prior == "auto":
        # Mean probabilities estimate the prior even for a class that has no image here.
        rows = score.rows(values, kind)
        score = replace(score, prior=rows.probability(rows.values).mean(axis=0, dtype=np.float64) + 1e-9)
    if score.rank_caps == "auto":
        rows = score.rows(values, kind)
        ranks = Score("topk").formula.of_labels(rows, labels, 0)
        caps = np.full(rows.values.shape[1], np.quantile(ranks, 1 - alpha / 4, method="higher"))
        np.maximum.at(caps, labels, ranks)
        score = replace(score, rank_caps=caps)
    return score


def _likeliest_temperature(values: np.ndarray, kind: str, labels: np.ndarray) -> float:
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        score = Score(temperature=float(np.exp(log_temperature)))
        neg_log_prob = score.formula.of_labels(score.rows(values, kind), labels, 0)
        return float(neg_log_prob[np.isfinite(neg_log_prob)].sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 0.01}).x))


def best_score(
    values: np.ndarray, kind: str, labels: np.ndarray, alpha: float, allow_empty: bool, seed: int
) -> Score:
    """The score, temperature and penalty with the smallest sets on these images."""
    alpha = max(alpha, 2 / (len(labels) + 1))

    def size(score: Score) -> float:
        rows = score.rows(values, kind)
        mask = np.empty(rows.values.shape, dtype=bool)
        limit = threshold(score.formula.of_labels(rows, labels, seed), alpha)
        score.formula.within(rows, np.array([[limit]]), seed, mask)
        return float(np.maximum(mask.sum(axis=1), not allow_empty).mean())

    fitted = _likeliest_temperature(values, kind, labels)
    rivals = []
    for temperature in (fitted, fitted / 2, 2 * fitted):
        rivals += [Score(name, temperature=temperature) for name in ("lac", "aps", "margin")]
        rivals += [
            Score("raps", temperature=temperature, penalty=p, free_ranks=1) for p in (0.001, 0.01, 0.1)
        ]
        rivals += [Score("saps", temperature=temperature, penalty=p) for p in (0.02, 0.2)]
    best = min(rivals, key=size)
    return best if size(best) < (1 - _WORTH_SWITCHING) * size(Score()) else Score()


def cluster_classes(
    scores: np.ndarray, labels: np.ndarray, classes: int, left: int, alpha: float, seed: int
) -> np.ndarray:
    """A cluster for each class, by k-means on quantiles of its scores (Ding et al. 2023).

    `left` images will calibrate. Classes with under two images here form a cluster of their own.
    """
    from sklearn.cluster import KMeans

    counts = np.bincount(labels, minlength=classes)
    known = counts >= 2
    clusters = np.zeros(classes, dtype=np.int64)
    ranks = np.searchsorted(np.sort(scores), scores) / len(scores)  # every score on one scale
    members = np.split(ranks[np.argsort(labels, kind="stable")], np.cumsum(counts)[:-1])
    shapes = np.array([np.quantile(members[index], _QUANTILES) for index in np.flatnonzero(known)])
    count = min(left // (_CLUSTER_IMAGES * images_needed(alpha)), len(np.unique(shapes, axis=0)) // 2)
    if count > 1:
        found = KMeans(count, n_init=3, random_state=seed % 2**32).fit_predict(
            shapes, sample_weight=np.sqrt(counts[known])
        )
        # The rare classes join the first cluster if they could not fill one.
        enough = counts[~known].sum() * left / len(labels) >= 3 * images_needed(alpha)
        clusters[known] = found + enough
    return np.unique(clusters, return_inverse=True)[1]
