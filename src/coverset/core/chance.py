"""Notice a model that does no better than chance on its calibration images.

Its sets are valid but useless, and nearly always come from labels or pixels that were misread.
"""

import math

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.rows import Rows

# With fewer images, a useful model may look like chance.
_FEWEST_IMAGES = 30
_STANDARD_ERRORS = 3
_FIRST_LOOK = 2000
_MOST_MULTILABEL_ROWS = 5000
_IMAGE_CAUSES = "the order of the model's classes, its bands, and its mean, std and scale"
_TABLE_CAUSES = (
    "that labels count from 0, that the classes are in the model's order, and the rows in the labels'"
)
_BINARY_CAUSES = "that the one output is that of the second class, and that each label is in its own row"


def at_chance(calibration: Calibration) -> str | None:
    """Say so, with the likely causes, if the outputs tell nothing of the labels."""
    labels = calibration.labels
    if len(labels) < _FEWEST_IMAGES:
        return None
    count = len(calibration.classes)
    top = calibration.signals["top"]
    # Most models are far above chance, which a few of the images are enough to show.
    some = slice(None, None, 1 + len(labels) // _FIRST_LOOK)
    chance, error = _chance(top[some], labels[some], count)
    if not calibration.learner and np.mean(top[some] == labels[some]) > chance + 2 * _STANDARD_ERRORS * error:
        return None
    chance, error = _chance(top, labels, count)
    accuracy = calibration.accuracy
    if accuracy > chance + _STANDARD_ERRORS * error or (labels == labels[0]).all():
        return None
    # A model of a rare class may never put that class on top, and still know a great deal.
    rows = Rows(calibration.sample, calibration.kind)
    truth = labels[calibration.sample_rows, None] == np.arange(count)
    if _correlated(rows.probability(rows.values), truth):
        return None
    table_causes = _BINARY_CAUSES if calibration.columns == 1 else _TABLE_CAUSES
    return (
        f"The model does no better than chance on these images: its top class is right for {accuracy:.0%} of "
        f"them, and guessing gives {chance:.0%}. Check {_IMAGE_CAUSES if calibration.model else table_causes}."
    )


def _chance(top: np.ndarray, labels: np.ndarray, count: int) -> tuple[float, float]:
    """The accuracy of guessing each class as often as `top` does, and its standard error."""
    n = len(labels)
    chance = float(np.bincount(top, minlength=count) @ np.bincount(labels, minlength=count)) / n**2
    return chance, math.sqrt(max(chance * (1 - chance), 1 / n) / n)


def multilabel_at_chance(outputs: Outputs) -> str | None:
    """As `at_chance`, for outputs whose labels are a mask."""
    some = outputs[:: 1 + len(outputs) // _MOST_MULTILABEL_ROWS]
    truth = some.true_classes()
    truth = truth if truth.ndim > 1 else truth[:, None] == np.arange(len(outputs.classes))
    if len(some) < _FEWEST_IMAGES or _correlated(np.nan_to_num(some.logits, neginf=-100), truth):
        return None
    causes = _IMAGE_CAUSES if outputs.model else _TABLE_CAUSES
    return f"The model does no better than chance on these images. Check {causes}."


def _correlated(values: np.ndarray, truth: np.ndarray) -> bool:
    """Whether images give their own classes higher `values` (n, classes) than other images give those."""
    standard = (values - values.mean(axis=0, dtype=np.float64)) / (
        values.std(axis=0, dtype=np.float64) + 1e-30
    )
    evidence = (standard * (truth - truth.mean(axis=0))).sum(axis=1)
    return bool(evidence.sum() > _STANDARD_ERRORS * np.linalg.norm(evidence - evidence.mean()))
