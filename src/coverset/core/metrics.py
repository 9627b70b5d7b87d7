"""How well prediction sets did on labelled images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.inputs import as_names
from coverset.core.outputs import Outputs
from coverset.core.sets import Guarantee, PredictionSets


@dataclass(frozen=True)
class Summary:
    """Coverage and set size over some images."""

    images: int
    coverage: float
    mean_size: float


@dataclass(frozen=True, repr=False)
class Evaluation(Summary):
    """The result of `evaluate`. Classes and groups without a labelled image are left out."""

    empty_rate: float
    singleton_rate: float
    worst_class_coverage: float
    per_class: dict[str, Summary]
    per_group: dict[str, Summary]
    guarantee: Guarantee

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return (
            f"<Evaluation: {self.images} images, coverage {self.coverage:.3f} for a target of "
            f"{self.guarantee.level:g} ({self.guarantee.kind}), mean size {self.mean_size:.2f}>"
        )


def evaluate(sets: PredictionSets, labels: Any = None, *, groups: Any = None) -> Evaluation:
    """Score `sets` against `labels` (n,): indices, names or `Outputs`. By default, those that came along."""
    if not isinstance(sets, PredictionSets):
        raise CoversetError("evaluate takes the sets that predict returns, and then the labels.")
    n = len(sets)
    if n == 0:
        raise CoversetError("There are no sets to evaluate.")
    if labels is None or labels is sets.labels or isinstance(labels, Outputs):
        truth = labels.labels if isinstance(labels, Outputs) else sets.labels
        if truth is None or len(truth) != n:
            raise CoversetError("Labels are needed: give each image's true class.")
    else:
        truth = sets.classes.encode(labels, n)
    covered, sizes = sets.mask[np.arange(n), truth], sets.sizes
    per_class = _summaries(sets.classes, truth, covered, sizes)
    per_group = {}
    if (members := sets.groups if groups is None else as_names(groups, n, "groups")) is not None:
        names, codes = np.unique(members, return_inverse=True)
        per_group = _summaries(names.tolist(), codes, covered, sizes)
    return Evaluation(
        images=n,
        coverage=float(covered.mean()),
        mean_size=float(sizes.mean()),
        empty_rate=float(np.mean(sizes == 0)),
        singleton_rate=float(np.mean(sizes == 1)),
        worst_class_coverage=min(summary.coverage for summary in per_class.values()),
        per_class=per_class,
        per_group=per_group,
        guarantee=sets.guarantee,
    )


def _summaries(
    names: Sequence[str], codes: np.ndarray, covered: np.ndarray, sizes: np.ndarray
) -> dict[str, Summary]:
    counts, hits, totals = (np.bincount(codes, values).tolist() for values in (None, covered, sizes))
    return {
        names[code]: Summary(count, hits[code] / count, totals[code] / count)
        for code, count in enumerate(counts)
        if count
    }
