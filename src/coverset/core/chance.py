"""Notice a model that does no better than chance on its calibration images."""

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.rows import Rows

# With fewer images, a useful model may look like chance.
_FEWEST_IMAGES = 30
_STANDARD_ERRORS = 3


def at_chance(calibration: Calibration) -> str | None:
    """Say so, with the likely causes, if the outputs tell nothing of the labels.

    Such sets are valid but useless, and nearly always come from labels or pixels that were misread.
    """
    labels = calibration.labels
    if len(labels) < _FEWEST_IMAGES or labels.min() == labels.max():
        return None
    count = len(calibration.classes)
    predicted = np.bincount(calibration.signals["top"], minlength=count) / len(labels)
    chance = float(predicted @ np.bincount(labels, minlength=count)) / len(labels)
    error = np.sqrt(max(chance * (1 - chance), 1 / len(labels)) / len(labels))
    accuracy = calibration.accuracy
    if accuracy > chance + _STANDARD_ERRORS * error or _ranks_true_classes_high(calibration):
        return None
    if calibration.model:
        causes = "the order of the model's classes, its bands, and its mean, std and scale"
    elif calibration.columns == 1:
        causes = "that the one output is that of the second class, and that each label is in its own row"
    else:
        causes = (
            "that labels count from 0, that the classes are in the model's order, and the rows in the labels'"
        )
    return (
        f"The model does no better than chance on these images: its top class is right for {accuracy:.0%} of "
        f"them, and guessing gives {chance:.0%}. Check {causes}."
    )


def _ranks_true_classes_high(calibration: Calibration) -> bool:
    """Whether images give their own class more probability than other images give it.

    A model of a rare class may never put that class on top, and still know a great deal.
    """
    rows = Rows(calibration.sample, calibration.kind)
    labels = calibration.labels[calibration.sample_rows]
    probability = rows.probability(rows.values).astype(np.float64)
    standard = (probability - probability.mean(axis=0)) / (probability.std(axis=0) + 1e-30)
    # Without a relation, each class's sum has this variance. Two classes' sums are the same evidence twice.
    shares = np.bincount(labels) / len(labels)
    spread = np.sqrt(len(labels) * np.sum(shares * (1 - shares)) * len(shares) / (len(shares) - 1 or 1))
    return bool(standard[rows.index, labels].sum() > _STANDARD_ERRORS * spread)
