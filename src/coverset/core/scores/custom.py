"""A user's own function as a score."""

from typing import ClassVar

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.rows import Rows
from coverset.core.scores.score import SCORES, Formula


@SCORES.register("custom")
class Custom(Formula):
    defaults: ClassVar = {"function": None}

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        self.options.check_has_function()
        assert self.options.function is not None
        probabilities = rows.probability(rows.values)
        scores = np.asarray(self.options.function(probabilities), dtype=np.float64)
        if scores.shape != probabilities.shape or np.isnan(scores).any():
            raise CoversetError(
                f"The score function must give a number for each class, in shape {probabilities.shape} and "
                f"without NaN, but it gave shape {scores.shape}."
            )
        return scores
