"""The margin score."""

import numpy as np

from coverset.core.rows import Rows
from coverset.core.scores.score import SCORES, Formula


@SCORES.register("margin")
class Margin(Formula):
    """The likeliest other class's probability less the class's own."""

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        p = rows.probability(rows.values)
        top_two = np.partition(p, -2, axis=1)
        best = top_two[:, -1:]
        second = top_two[:, -2:-1]
        return np.where(p == best, second, best) - p
