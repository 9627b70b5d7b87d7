"""The score of a recalibration's learnt logits."""

import numpy as np

from coverset.core.rows import Rows
from coverset.core.scores.score import SCORES, Formula


@SCORES.register("logit")
class Logit(Formula):
    """The class's own output, negated, with no softmax."""

    any_layout = True

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        return -rows.values
