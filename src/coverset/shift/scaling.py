"""One scale for the statistics of a test, so that the largest of them can stand for all."""

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.shift_result import FALSE_ALARM_RATE


def median_and_reach(table: np.ndarray, otherwise: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The median of each column, and how far its upper tail lies from that, or `otherwise` if it has no tail.

    Unlike a standard deviation, quantiles are not swamped by one row far out.
    """
    median, high, higher = np.quantile(table, [0.5, 0.9, 1 - FALSE_ALARM_RATE], axis=0)
    # A rare event, such as nodata, moves no quantile. One that is rarer than an alarm should raise one.
    return median, np.select([high > median, higher > median], [high - median, higher - median], otherwise)
