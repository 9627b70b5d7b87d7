"""`Assessment`: accuracy, class shares and areas, each with an interval."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from coverset.assessment.population import Described, Totals
from coverset.assessment.survey import Survey
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.estimate import Estimate

MOST_CLASSES = 5000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment:
    """The result of `assess`. Each `Estimate` has a 95% interval.

    Attributes:
        labels: how many it rests on.
        design: "simple" or "stratified"; "unrecorded", where the labels are taken on trust to be random; or
            "polygons", where the figures are of polygons like the labelled ones.
        accuracy: how often the predicted class is right.
        shares: each class's true share of the images, or of a map's area.
        hectares: each class's true area. None if the area is not known.
        predicted_shares: the shares by counting predictions, which errors bias.
        users_accuracy: how often each class is right where it is predicted.
        producers_accuracy: how often each class is predicted where it is true.
        confusion: (classes, classes), the estimated share of the whole with each predicted class (a row) and
            each true class (a column). `counts` has the numbers of labels.
        doubts: why the intervals may not hold, if the sample was not as it was drawn.

    A class that no label can speak for is left out of the two accuracies.
    """

    classes: Classes
    labels: int
    design: str
    accuracy: Estimate
    shares: dict[str, Estimate]
    hectares: dict[str, Estimate] | None
    predicted_shares: dict[str, float]
    users_accuracy: dict[str, Estimate]
    producers_accuracy: dict[str, Estimate]
    confusion: np.ndarray
    counts: np.ndarray
    doubts: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "classes": list(self.classes),
            "confusion": self.confusion.tolist(),
            "counts": self.counts.tolist(),
        }

    def __repr__(self) -> str:
        return f"<Assessment: {self.labels} labels, {len(self.classes)} classes, accuracy {self.accuracy}>"


def estimate(
    classes: Classes, seen: Described, truth: np.ndarray, survey: Survey, totals: Totals | None, design: str
) -> Assessment:
    """The figures from labelled images. `totals` are of the whole; their covariates may lack the last classes."""
    if len(classes) > MOST_CLASSES:
        raise CoversetError(f"An assessment takes at most {MOST_CLASSES:,} classes, not {len(classes):,}.")
    right = seen.top == truth
    helped = 0 if totals is None else totals.covariates.shape[1]
    shares = {}
    users = {}
    producers = {}
    for index, name in enumerate(classes):
        predicted = seen.top == index
        true = truth == index
        helpers = (
            (seen.covariates[:, :, index], totals.covariates[:, index]) if totals and index < helped else ()
        )
        shares[name] = survey.share(true, *helpers)
        if predicted.any():
            users[name] = survey.ratio(right, predicted, anywhere=False)
        if true.any():
            producers[name] = survey.ratio(right, true, anywhere=True)
    shares = _summing_to_one(shares)
    cells = seen.top * len(classes) + truth
    confusion = np.bincount(cells, survey.weights, len(classes) ** 2).reshape(len(classes), -1)
    counted = (
        confusion.sum(axis=1)
        if totals is None
        else np.pad(totals.shares, (0, len(classes) - len(totals.shares)))
    )
    area = totals and totals.hectares
    return Assessment(
        classes=classes,
        labels=len(truth),
        design=design,
        accuracy=survey.share(right, seen.confidence, totals.confidence)
        if totals and helped
        else survey.share(right),
        shares=shares,
        hectares={name: share.times(area) for name, share in shares.items()} if area else None,
        predicted_shares=dict(zip(classes, counted.tolist(), strict=True)),
        users_accuracy=users,
        producers_accuracy=producers,
        confusion=confusion,
        counts=np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1),
    )


def _summing_to_one(shares: dict[str, Estimate]) -> dict[str, Estimate]:
    """Each class has its own regression, so their sum strays a little. The least certain take up the most of that."""
    values = np.array([share.value for share in shares.values()])
    variances = np.array([share.standard_error**2 for share in shares.values()])
    if variances.any():
        values = (values + (1 - values.sum()) * variances / variances.sum()).clip(0, 1)
    return {
        name: Estimate(value, min(share.low, value), max(share.high, value), share.standard_error)
        for (name, share), value in zip(shares.items(), (values / values.sum()).tolist(), strict=True)
    }
