"""Labels that come in polygons. A polygon's pixels fail together, so the polygon is the unit of sampling.

One random pixel stands for each polygon wherever images must be independent. The threshold also takes the
others, with a mass of 1 for each polygon and for the new one (hierarchical conformal prediction).
"""

import numpy as np

from coverset.core.provenance import Assumption

# The pixels of a polygon that set a threshold. More would change it little.
POOLED_PIXELS = 32


def by_polygon() -> Assumption:
    """What a guarantee must add for labels from polygons."""
    return Assumption(
        "Here the unit is the polygon: the rate is for a random pixel of a new polygon that is drawn as the "
        "labelled ones were. Nothing is proved of other pixels, such as the mixed ones between fields."
    )


def one_of_each(polygons: np.ndarray, seed: int) -> np.ndarray:
    """A random row of each polygon, in the order of the rows."""
    order = np.random.default_rng(seed).permutation(len(polygons))
    _, firsts = np.unique(polygons[order], return_index=True)
    return np.sort(order[firsts])


def pooled_rows(keys: np.ndarray, chosen: np.ndarray, seed: int) -> np.ndarray:
    """For each `chosen` key, rows (chosen, POOLED_PIXELS) that have it. Each is as likely to be any of those.

    >>> rows = pooled_rows(np.array([7, 3, 7]), np.array([3, 7]), 0)
    >>> [np.bincount(each).tolist() for each in rows]
    [[0, 32], [16, 0, 16]]
    """
    order = np.lexsort((np.random.default_rng(seed).random(len(keys)), keys))
    starts = np.searchsorted(keys[order], chosen)
    counts = np.searchsorted(keys[order], chosen, side="right") - starts
    return order[starts[:, None] + np.arange(POOLED_PIXELS) % counts[:, None]]


def equal_weights(polygons: np.ndarray) -> np.ndarray:
    """Each row's share of its polygon."""
    _, which, counts = np.unique(polygons, return_inverse=True, return_counts=True)
    return 1 / counts[which]
