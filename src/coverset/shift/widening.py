"""From a forecast of the true classes to thresholds."""

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.sets import fill_empty
from coverset.core.threshold import Cells
from coverset.shift import constants

_TINY = 1e-12


def widened(
    scores: np.ndarray, probabilities: np.ndarray, plain: np.ndarray, alpha: float, usual_mix: np.ndarray
) -> np.ndarray:
    """The thresholds (classes or 1,) at which the forecast expects a coverage of 1 - alpha, or the `plain` ones.

    `usual_mix` is each class's share of the calibration images.

    >>> widened(np.array([[0.0, 1, 2]]), np.array([[0.5, 0.3, 0.2]]), np.array([0.5]), 0.25, np.ones(3) / 3)
    array([1.])
    """
    columns = np.broadcast_to(np.arange(len(plain)), scores.shape).ravel() if len(plain) > 1 else None
    cells = Cells(scores.ravel(), columns, probabilities.ravel().astype(np.float64))
    needed = np.maximum([float(cells.threshold(column, alpha, 0.0)) for column in range(len(plain))], plain)
    if columns is None:
        return needed
    # The little probability of a class that is absent lies on other classes' images, and asks for too much.
    present = probabilities.mean(axis=0) / np.maximum(constants.PRESENT * usual_mix, _TINY)
    with np.errstate(invalid="ignore"):  # an infinite threshold stays so
        return np.fmax(plain, plain + np.minimum(present, 1) ** 2 * (needed - plain))


def plain_coverage(
    calibration: Calibration,
    scores: np.ndarray,
    probabilities: np.ndarray,
    table_rows: np.ndarray,
    top: np.ndarray,
) -> float:
    """The coverage that the forecast expects of the sets if they are not widened."""
    never_calibrated = np.full_like(calibration.thresholds[:1], np.inf)
    mask = scores <= np.vstack([calibration.thresholds, never_calibrated])[table_rows]
    if not calibration.allow_empty:
        fill_empty(mask, top)
    return float(np.sum(probabilities, where=mask, dtype=np.float64) / len(mask))
