"""Images with several true classes: conformal risk control of the false-negative rate.

See Angelopoulos et al. 2024. The loss of an image is the share of its true classes that its set misses.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, warn
from coverset.core.inputs import frozen
from coverset.core.outputs import Outputs, as_outputs, unseen_rows
from coverset.core.provenance import ModelRecord
from coverset.core.rows import ENOUGH_TO_TELL
from coverset.core.sets import DRAWN_ALIKE, Guarantee, PredictionSets, fill_empty
from coverset.core.threshold import check_alpha, images_needed, threshold


def _values(outputs: Outputs) -> tuple[np.ndarray, str]:
    values = outputs.logits.astype(np.float32, copy=False)
    if values.shape[1] < 2:
        raise CoversetError("Multi-label outputs need a column for each class.")
    if (bad := np.flatnonzero(~(values.max(axis=1, initial=-np.inf) < np.inf))).size:
        raise CoversetError(f"Row {bad[0]} of the outputs holds NaN or +inf. Fix it or leave it out.")
    within = values.min(initial=0) >= 0 and values.max(initial=0) <= 1
    return values, outputs.kind or ("probabilities" if within else "logits")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiLabelCalibration:
    """The result of `calibrate_multilabel`. `scores` and `weights` have an entry for each true label."""

    alpha: float
    scores: np.ndarray
    weights: np.ndarray
    images: int
    classes: Classes
    kind: str
    allow_empty: bool
    model: ModelRecord | None
    value_range: tuple[float, float] | None
    image_size: tuple[int, int] | None

    @cached_property
    def threshold(self) -> float:
        """A class is kept if its output is at least this."""
        # Each image's labels share one unit of mass, so the mass that is missed is the summed loss.
        return -threshold(self.scores, self.alpha, weights=self.weights)

    @property
    def guarantee(self) -> Guarantee:
        assumes = f"{DRAWN_ALIKE}."
        return Guarantee("exact", 1 - self.alpha, "the images that have any", assumes, multilabel=True)

    def with_alpha(self, alpha: float) -> "MultiLabelCalibration":
        changed = replace(self, alpha=check_alpha(alpha))
        if self.images < (needed := images_needed(changed.alpha)):
            warn(
                f"Too few images for alpha={alpha:g}: {self.images} have labels and {needed} must. Every class is kept."
            )
        return changed

    def predict(self, outputs: Any) -> PredictionSets:
        new = as_outputs(outputs)
        new.check_made_like(self.classes, self.model, self.value_range)
        values, kind = _values(new)
        if kind != self.kind and (kind == "logits" or values.size >= ENOUGH_TO_TELL):
            raise CoversetError(
                f"The calibration was made on {self.kind}, but these outputs look like {kind}."
            )
        mask, top = values >= np.float32(self.threshold), values.argmax(axis=1)
        if not self.allow_empty:
            fill_empty(mask, top)
        return new.as_sets(mask, self.classes, self.guarantee, top, calibration_images=self.images)

    def __repr__(self) -> str:
        return f"<MultiLabelCalibration: {self.images} images, {len(self.classes)} classes. {self.guarantee}>"


def calibrate_multilabel(
    outputs: Any, labels: Any = None, *, alpha: float = 0.1, classes: Any = None, allow_empty: bool = False
) -> MultiLabelCalibration:
    """Calibrate sets that miss, on average, at most `alpha` of each image's true classes.

    outputs: (n, classes), a logit or a probability for each class by itself.
    labels: (n, classes) of 0 and 1, or each image's class names as a list or joined by "|".
    """
    data = as_outputs(outputs, classes)
    if labels is None and data.labels is None:
        raise CoversetError(data.why_unlabelled or "Labels are needed: give each image's true classes.")
    truth = data.classes.encode_many(labels, len(data)) if labels is not None else np.asarray(data.labels)
    truth = truth[:, None] == np.arange(len(data.classes)) if truth.ndim == 1 else truth
    values, kind = _values(data)
    if (unseen := unseen_rows(data)) is not None:
        truth = truth & unseen[:, None]
    if not (counts := truth.sum(axis=1)).any():
        raise CoversetError("No image has a true class, so there is nothing to calibrate on.")
    return MultiLabelCalibration(
        alpha=check_alpha(alpha),
        scores=frozen(-values[truth]),
        weights=frozen(1 / np.repeat(counts, counts)),
        images=int(np.count_nonzero(counts)),
        classes=data.classes,
        kind=kind,
        allow_empty=bool(allow_empty),
        model=data.model,
        value_range=data.value_range,
        image_size=data.image_size,
    ).with_alpha(alpha)
