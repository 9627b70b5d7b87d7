"""The conformal threshold. Every method picks its rank here."""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.errors import CoversetError
from coverset.core.inputs import as_array, as_weights

# Weights such as 0.1 are not exact in binary. A sum that misses its target by rounding alone reaches it.
_ROUNDING = 1 - 8 * np.finfo(np.float64).eps


def check_alpha(alpha: Any, name: str = "alpha") -> float:
    try:
        value = float(Fraction(str(alpha)))  # by way of text, a float32 0.1 stays 0.1
    except ValueError, ZeroDivisionError:
        value = float("nan")
    if not 0 < value < 1:
        hint = " It is the share of misses to allow: for 90% coverage, use 0.1." * (name == "alpha")
        raise CoversetError(f"{name} must lie between 0 and 1, not {alpha!r}.{hint}")
    return value


@lru_cache(maxsize=256)
def _as_typed(alpha: float) -> tuple[int, int]:
    """The fraction that the user meant by 0.7, 1 / 3 or 1 - 0.9."""
    written = Fraction(str(alpha))
    simple = written.limit_denominator(10**6)
    meant = simple if 0 < simple < 1 and abs(simple - written) < 2e-16 else written
    return meant.numerator, meant.denominator


def rank(n: int, alpha: float, delta: float | None = None) -> int:
    """ceil((n + 1)(1 - alpha)) in whole numbers, since floats make it 4 for n = 9 and alpha = 0.7.

    With `delta`, the least rank whose coverage is 1 - alpha in all but that share of calibrations.

    >>> rank(9, 0.7)
    3
    """
    if delta is not None:
        from scipy.special import bdtrc

        return 1 + bisect_left(range(n), True, key=lambda below: bdtrc(below, n, 1 - alpha) <= delta)
    misses, whole = _as_typed(alpha)
    return n + 1 - (n + 1) * misses // whole


def images_needed(alpha: float, delta: float | None = None) -> int:
    """The fewest calibration images that give a finite threshold."""
    if delta is not None:
        return math.ceil(math.log(delta) / math.log1p(-alpha))
    misses, whole = _as_typed(alpha)
    return -(-whole // misses) - 1


class Cells:
    """Calibration scores, cell by cell. A cell is all images, a class, a group, or both."""

    def __init__(
        self, scores: np.ndarray, cells: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> None:
        self.spans = {0: slice(0, len(scores))}
        self._mass = None
        order: np.ndarray | slice = slice(None) if weights is None else np.argsort(scores)
        if cells is not None:
            narrow = cells.astype(np.min_scalar_type(cells.max(initial=0)))  # 16 bits get a radix sort
            by_cell = np.argsort(narrow[order], kind="stable")
            order = by_cell if isinstance(order, slice) else order[by_cell]
            counts = np.bincount(cells)
            present = np.flatnonzero(counts)
            edges = [0, *np.cumsum(counts[present]).tolist()]
            self.spans = dict(
                zip(present.tolist(), map(slice, edges[:-1], edges[1:], strict=True), strict=True)
            )
        # Without weights a threshold needs no sort, so that is left until there are p-values to give.
        self._scores = scores[order]
        if weights is not None:
            self._unit = weights.max(initial=0) or 1.0  # equal weights become exactly 1
            shares = weights[order].astype(np.longdouble) / self._unit
            self._mass = np.empty(len(scores))
            for span in self.spans.values():
                self._mass[span] = np.cumsum(shares[span])

    def threshold(self, cell: int, alpha: float, test_weights: Any = 1.0, delta: float | None = None) -> Any:
        """The smallest score in `cell` whose share reaches 1 - alpha, with the test image's mass at +inf."""
        span = self.spans.get(cell, slice(0, 0))
        n = span.stop - span.start
        if self._mass is None or n == 0:
            place = rank(n, alpha, delta)
            return np.partition(self._scores[span], place - 1)[place - 1] if place <= n else np.inf
        mass = self._mass[span]
        misses, whole = _as_typed(alpha)
        needed = (mass[-1] + test_weights / self._unit) * ((whole - misses) / whole * _ROUNDING)
        index = np.searchsorted(mass, needed)
        return np.where((index < n) & (needed > 0), self._scores[span].take(index, mode="clip"), np.inf)

    @cached_property
    def _sorted(self) -> np.ndarray:
        scores = self._scores.copy()
        for span in self.spans.values():
            scores[span].sort()
        return scores

    def p_values(self, cell: int, scores: np.ndarray, test_weights: Any = 1.0) -> np.ndarray:
        """The share of `cell`'s mass, the test image's included, whose scores are at least `scores`."""
        span = self.spans.get(cell, slice(0, 0))
        below = np.searchsorted(self._sorted[span], scores)
        if self._mass is None:
            images = span.stop - span.start + 1
            return (images - below) / images
        mass = np.append(0, self._mass[span])
        return 1 - mass[below] / np.maximum(mass[-1] + test_weights / self._unit, 1e-300)


def threshold(
    scores: ArrayLike,
    alpha: float = 0.1,
    *,
    weights: ArrayLike | None = None,
    test_weight: float | None = None,
) -> float:
    """The conformal threshold of `scores` (n,): +inf when there are too few for `alpha`.

    Args:
        scores: the calibration images' scores. Larger is less plausible.
        alpha: the share of misses to allow.
        weights: (n,), the mass of each calibration image.
        test_weight: the test image's mass (1), which stands at +inf.

    Returns:
        The threshold. A class is kept if its score is at most this.

    Raises:
        CoversetError: a score is NaN, or a weight is negative.

    >>> threshold(range(1, 20), 0.1)
    18.0
    >>> threshold([0.1, 0.2, 0.3], 0.3, weights=[8, 1, 1])
    0.1
    """
    values = as_array(scores, "scores").astype(np.float64)
    if values.ndim != 1 or np.isnan(values).any():
        raise CoversetError("scores must be one number an image, with no NaN.")
    if weights is None and test_weight is not None:
        raise CoversetError("test_weight needs weights for the calibration scores too.")
    masses = None if weights is None else as_weights(weights, len(values))
    own = as_weights(1.0 if test_weight is None else test_weight, 1)[0]
    return float(Cells(values, None, masses).threshold(0, check_alpha(alpha), own))
