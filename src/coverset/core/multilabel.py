"""Images with several true classes: conformal risk control of the false-negative rate.

See Angelopoulos et al. 2024. The loss of an image is the share of its true classes that its set misses.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverset.core.calibrated import CellCounts
from coverset.core.classes import Classes
from coverset.core.conform import as_outputs, conform
from coverset.core.errors import CoversetError, warn
from coverset.core.exclusions import usable_rows
from coverset.core.given import ClassNames, Labels, ModelOutputs
from coverset.core.guarantee import DRAWN_ALIKE, Guarantee
from coverset.core.image_record import ImageRecord
from coverset.core.inputs import by_id, frozen
from coverset.core.kinds import ENOUGH_TO_TELL
from coverset.core.outputs import Outputs
from coverset.core.provenance import ModelRecord
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.signals import NO_SIGNALS, Signals
from coverset.core.threshold import check_alpha, images_needed, threshold


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiLabelCalibration:
    """The result of `calibrate_multilabel`.

    Attributes:
        scores, weights: those of each true label.
        image_count: the images that have a true label.
        signals: those of all the images, with or without one.
    """

    alpha: float
    scores: np.ndarray
    weights: np.ndarray
    image_count: int
    classes: Classes
    kind: str
    allow_empty: bool
    signals: Signals = NO_SIGNALS
    model: ModelRecord | None = None
    vae: ModelRecord | None = None
    image_record: ImageRecord | None = None

    @cached_property
    def threshold(self) -> float:
        """A class is kept if its output is at least this."""
        # Each image's labels share one unit of mass, so the mass that is missed is the summed loss.
        return -threshold(self.scores, self.alpha, weights=self.weights)

    @property
    def guarantee(self) -> Guarantee:
        assumes = f"{DRAWN_ALIKE}."
        return Guarantee("exact", 1 - self.alpha, "the images that have any", assumes, multilabel=True)

    def with_alpha(self, alpha: float) -> MultiLabelCalibration:
        """The same calibration at another miss rate."""
        changed = replace(self, alpha=check_alpha(alpha))
        needed = images_needed(changed.alpha)
        if self.image_count < needed:
            warn(
                f"Too few images for an alpha of {alpha:g}: {self.image_count} have labels and {needed} must. "
                "Every class is kept."
            )
        return changed

    def accept(self, outputs: ModelOutputs) -> Outputs:
        """`outputs` as `Outputs`, if they are of the model, classes and kind that were calibrated."""
        new = conform(outputs, self, len(self.classes))
        kind = _kind_of(new)
        if kind != self.kind and (kind == "logits" or new.logits.size >= ENOUGH_TO_TELL):
            raise CoversetError(
                f"The calibration was made on {self.kind}, but these outputs look like {kind}."
            )
        return new

    def predict(self, outputs: ModelOutputs) -> PredictionSets:
        """Sets for new `outputs` (n, classes). Each depends on its own row alone."""
        new = self.accept(outputs)
        values = new.logits.astype(np.float32, copy=False)
        mask = values >= np.float32(self.threshold)
        top = values.argmax(axis=1)
        if not self.allow_empty:
            fill_empty(mask, top)
        return PredictionSets.of(new, self, mask, top)

    def signals_of(self, outputs: Outputs) -> Signals:
        values = outputs.logits.astype(np.float32, copy=False)
        peak = values.max(axis=1)
        with np.errstate(divide="ignore"):
            neg_log_prob = np.logaddexp(0, -peak) if self.kind == "logits" else -np.log(peak)
        return outputs.signals | Signals(top=values.argmax(axis=1), top_neg_log_prob=neg_log_prob)

    def cell_counts(self, labels: np.ndarray, groups: np.ndarray | None) -> CellCounts:
        return CellCounts(np.array([len(labels)]), np.array([self.image_count]))

    def __repr__(self) -> str:
        return f"<MultiLabelCalibration: {self.image_count} images, {len(self.classes)} classes. {self.guarantee}>"


def _kind_of(outputs: Outputs) -> str:
    """Each class has its own logit or probability, so the rows need not sum to 1."""
    values = outputs.logits
    if values.shape[1] < 2:
        raise CoversetError("Multi-label outputs need a column for each class.")
    bad = np.flatnonzero(~(values.max(axis=1) < np.inf))
    if bad.size:
        raise CoversetError(f"Row {bad[0]} of the outputs holds NaN or +inf. Fix it or leave it out.")
    within = values.min(initial=0) >= 0 and values.max(initial=0) <= 1
    if outputs.kind == "probabilities" and not within:
        raise CoversetError("Probabilities lie between 0 and 1, but these do not. Divide percentages by 100.")
    return outputs.kind or ("probabilities" if within else "logits")


def calibrate_multilabel(
    outputs: ModelOutputs,
    labels: Labels | None = None,
    *,
    alpha: float = 0.1,
    classes: ClassNames | None = None,
    allow_empty: bool = False,
) -> MultiLabelCalibration:
    """Calibrate sets that miss, on average, at most `alpha` of each image's true classes.

    Args:
        outputs: (n, classes), a logit or a probability for each class by itself; or a data frame or `Outputs`.
        labels: (n, classes) of 0 and 1, or each image's class names as a list or joined by "|". The columns
            of a data frame are matched to the classes by name.
        alpha: the share of true classes that may be missed.
        classes: the class names, in the order of the outputs.
        allow_empty: otherwise an empty set gets the top class.

    Returns:
        The calibration.

    Raises:
        CoversetError: the labels do not fit the outputs, or no image has one.
    """
    data = as_outputs(outputs, classes, multilabel=True)
    truth = (
        data.true_classes()
        if labels is None
        else data.classes.encode_many(by_id(labels, data.ids), len(data))
    )
    if truth.ndim == 1:
        truth = truth[:, None] == np.arange(len(data.classes))
    kind = _kind_of(data)
    usable = usable_rows(data)
    if usable is not None:
        data = data[usable]
        truth = truth[usable]
    counts = truth.sum(axis=1)
    if not counts.any():
        raise CoversetError("No image has a true class, so there is nothing to calibrate on.")
    calibration = MultiLabelCalibration(
        alpha=check_alpha(alpha),
        scores=frozen(-data.logits[truth].astype(np.float32)),
        weights=frozen(1 / np.repeat(counts, counts)),
        image_count=int(np.count_nonzero(counts)),
        classes=data.classes,
        kind=kind,
        allow_empty=bool(allow_empty),
        model=data.model,
        image_record=data.image_record,
    )
    return replace(calibration, signals=calibration.signals_of(data).map(frozen)).with_alpha(alpha)
