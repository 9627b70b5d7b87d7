"""How many labels to draw, and from which predicted classes."""

import math

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.estimate import Z_95
from coverset.core.threshold import check_alpha

# A stratum needs two labels for its variance.
_FEWEST_IN_STRATUM = 2


def allocation(count: int, shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The labels (classes,) for each predicted class: by the square root of its share, so that rare ones get some.

    >>> allocation(100, np.array([0.9, 0.1, 0]), np.array([9000, 1000, 0]))
    array([75, 25,  0])
    """
    counts = np.minimum(sizes, _FEWEST_IN_STRATUM)
    if counts.sum() > count:
        raise CoversetError(
            f"{np.count_nonzero(sizes):,} classes are predicted, and a stratified sample needs two labels of each. "
            f"Draw at least {counts.sum():,}, or leave `stratify=True` out."
        )
    # Each label goes where the rate is lowest for its aim, as seats do in Webster's method.
    for _ in range(min(count, sizes.sum()) - counts.sum()):
        counts[np.where(counts < sizes, np.sqrt(shares) / (counts + 0.5), -1).argmax()] += 1
    return counts


def labels_for(margin: float, accuracy: float, shares: np.ndarray | None = None) -> int:
    """The labels for a 95% interval of +/- `margin` on an accuracy of about this. `shares` are of the strata.

    >>> labels_for(0.05, 0.5)
    385
    """
    margin = check_alpha(margin, "`margin=`")
    accuracy = check_alpha(accuracy, "`expected_accuracy=`")
    # Drawing by the square root costs the large classes some precision.
    cost = 1.0 if shares is None else float(np.sqrt(shares).sum() * (shares**1.5).sum())
    return math.ceil(cost * accuracy * (1 - accuracy) * (Z_95 / margin) ** 2)
