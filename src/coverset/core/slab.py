"""Worst-slab coverage (Cauchois, Gupta and Duchi 2021): the hardest fifth of feature space."""

import numpy as np

_DIRECTIONS = 200
_SHARE = 0.2
_EDGES = 20
_FEWEST_IMAGES = 200
_MOST_IMAGES = 10_000


def worst_slab_coverage(features: np.ndarray, covered: np.ndarray) -> float | None:
    """The slab is found on half of the images and scored on the others. None for under 200 images."""
    if len(covered) < _FEWEST_IMAGES:
        return None
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(covered))[:_MOST_IMAGES]
    points = np.nan_to_num(features[rows].astype(np.float32), neginf=0).reshape(len(rows), -1)
    projected = points @ rng.standard_normal((points.shape[1], _DIRECTIONS), np.float32)
    search, test = np.array_split(projected, 2)
    search_covered, test_covered = np.array_split(covered[rows], 2)
    direction, low, high = _worst_slab(search, search_covered)
    inside = (test[:, direction] >= low) & (test[:, direction] <= high)
    return float(test_covered[inside].mean()) if inside.any() else None


def _worst_slab(projected: np.ndarray, covered: np.ndarray) -> tuple[int, float, float]:
    """The direction and the two ends of the slab with the lowest coverage."""
    order = np.argsort(projected, axis=0)
    edges = np.linspace(0, len(projected), _EDGES + 1).astype(int)
    totals = np.insert(np.cumsum(covered[order], axis=0), 0, 0, axis=0)[edges]
    first, last = np.triu_indices(len(edges), round(_SHARE * _EDGES))
    rates = (totals[last] - totals[first]) / (edges[last] - edges[first])[:, None]
    slab, direction = np.unravel_index(rates.argmin(), rates.shape)
    low = projected[order[edges[first[slab]], direction], direction]
    high = projected[order[edges[last[slab]] - 1, direction], direction]
    return int(direction), low, high
