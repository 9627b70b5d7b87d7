"""How much the coverage of one calibration varies, and how many images hold it within bounds."""

from bisect import bisect_left

from coverset.core.errors import CoversetError, check_count
from coverset.core.threshold import check_alpha, images_needed, rank

_MOST_IMAGES = 10**9


def coverage_range(n: int, alpha: float = 0.1, *, confidence: float = 0.9) -> tuple[float, float]:
    """The range that holds the true coverage of this share of calibrations on `n` images.

    Args:
        n: the number of calibration images.
        alpha: the share of misses to allow.
        confidence: the share of calibrations that the range holds.

    Returns:
        The lowest and the highest coverage.

    >>> [round(end, 3) for end in coverage_range(100)]
    [0.848, 0.945]
    """
    from scipy.special import betaincinv

    check_count("n", n)
    tail = (1 - check_alpha(confidence, "confidence")) / 2
    place = rank(n, check_alpha(alpha))
    if place > n:
        return 1.0, 1.0
    low, high = betaincinv(place, n + 1 - place, [tail, 1 - tail])
    return float(low), float(high)


def images_for(precision: float, alpha: float = 0.1, *, confidence: float = 0.9) -> int:
    """About the fewest calibration images whose coverage lies within `precision` of 1 - alpha.

    Args:
        precision: how far the coverage may lie from its target, such as 0.02.
        alpha: the share of misses to allow.
        confidence: the share of calibrations that must be that near.

    Returns:
        The number of images. Calibration by class needs that many in each class.

    Raises:
        CoversetError: it would take over a billion images.
    """
    precision = check_alpha(precision, "precision")
    alpha = check_alpha(alpha)

    def enough(n: int) -> bool:
        low, high = coverage_range(n, alpha, confidence=confidence)
        return max(1 - alpha - low, high - 1 + alpha) <= precision

    if not enough(_MOST_IMAGES):
        raise CoversetError(f"A precision of {precision:g} needs more than {_MOST_IMAGES:,} images.")
    return bisect_left(range(_MOST_IMAGES), True, lo=images_needed(alpha), key=enough)
