"""How well prediction sets did on labelled images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.calibrated import CellCounts
from coverset.core.errors import CoversetError, check_choice, warn
from coverset.core.exclusions import calibration_rows
from coverset.core.guarantee import Guarantee
from coverset.core.inputs import as_array, as_column, as_names, by_id
from coverset.core.outputs import Outputs
from coverset.core.polygons import equal_weights, one_of_each
from coverset.core.sets import PredictionSets
from coverset.core.slab import worst_slab_coverage
from coverset.core.verdict import CoverageVerdict, judge_coverage

_SIZE_BINS = {"0": 0, "1": 1, "2-3": 2, "4-10": 4, "11-100": 11, "over 100": 101}
_SEVERITY_BINS = 4
_SHORT_RISK = 0.05


@dataclass(frozen=True)
class Summary:
    """Coverage and set size over some images."""

    images: int
    coverage: float
    mean_size: float

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% Clopper-Pearson interval for the coverage of these very thresholds."""
        return self.bounds(0.025)

    def bounds(self, risk: float) -> tuple[float, float]:
        """The coverage lies below the first, or above the second, each with a chance of at most `risk`."""
        from scipy.special import betaincinv

        hits = self.images * self.coverage
        misses = self.images * (1 - self.coverage)
        low, high = betaincinv([hits, hits + 1], [misses + 1, misses], [risk, 1 - risk])
        return float(low) if hits else 0.0, float(high) if misses else 1.0


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Summary):
    """The result of `evaluate`. Classes, groups and strata without a labelled image are left out.

    Attributes:
        unit: "image"; or "polygon", where `images` counts polygons and each has the same weight in a figure.
        accuracy: how often the top class is a true one.
        accepted_rate, accepted_error: the share of answers that were accepted, and the share of those that were wrong.
        class_gap: the mean over classes of |coverage - target|.
        by_size: the images grouped by the size of their set.
        by_severity: the images in quarters by shift severity, mildest first, if that is known.
        in_sample: all the images are the calibration's own, so the figures test nothing.
    """

    unit: str
    accuracy: float
    accepted_rate: float | None
    accepted_error: float | None
    empty_rate: float
    singleton_rate: float
    worst_class_coverage: float
    class_gap: float
    per_class: dict[str, Summary]
    per_group: dict[str, Summary]
    by_size: dict[str, Summary]
    by_severity: dict[str, Summary]
    guarantee: Guarantee
    in_sample: bool
    _covered: np.ndarray = field(compare=False)
    _features: np.ndarray | None = field(compare=False)
    _cells: CellCounts | None = field(compare=False)

    def short(self, by: str = "class") -> list[str]:
        """Each "class" or "group" that is covered below the target, worst first, at 5% risk for all together."""
        check_choice("division", by, ("class", "group"))
        summaries = self.per_class if by == "class" else self.per_group
        level = self.guarantee.level
        names = [
            name
            for name, summary in summaries.items()
            if summary.coverage < level and summary.bounds(_SHORT_RISK / len(summaries))[1] < level
        ]
        return sorted(names, key=lambda name: summaries[name].coverage)

    @cached_property
    def verdict(self) -> CoverageVerdict:
        """Whether the coverage is "below target", "on target" or "above target", at 1% risk on each side."""
        if self.in_sample:
            return CoverageVerdict.IN_SAMPLE
        return judge_coverage(
            round(self.coverage * self.images, 9), self.images, self.guarantee.level, self._cells
        )

    @cached_property
    def worst_slab_coverage(self) -> float | None:
        """Coverage in the worst fifth of feature space. None for under 200 images."""
        return None if self._features is None else worst_slab_coverage(self._features, self._covered)

    def to_dict(self) -> dict[str, Any]:
        figures = {each.name: getattr(self, each.name) for each in fields(self) if each.name[0] != "_"}
        for name in ("per_class", "per_group", "by_size", "by_severity"):
            figures[name] = {key: asdict(summary) for key, summary in figures[name].items()}
        return figures | {
            "guarantee": self.guarantee.to_dict(),
            "interval": self.interval,
            "verdict": str(self.verdict),
            "worst_slab_coverage": self.worst_slab_coverage,
        }

    def __repr__(self) -> str:
        return (
            f"<Evaluation: {self.images} {self.unit}s, coverage {self.coverage:.3f} for a target of "
            f"{self.guarantee.level:g} ({self.guarantee.kind}), mean size {self.mean_size:.2f}>"
        )


def evaluate(
    sets: PredictionSets,
    labels: ArrayLike | Outputs | None = None,
    *,
    groups: ArrayLike | None = None,
    features: ArrayLike | None = None,
    severity: ArrayLike | None = None,
) -> Evaluation:
    """Score sets against their true classes. Images that calibrated them are left out, with a warning.

    For multi-label sets, coverage is the mean share of an image's true classes that its set holds.

    Args:
        sets: what `predict` returned.
        labels: (n,) indices or names, or `Outputs`. By default, those that came along.
        groups: (n,), to give each group's coverage. By default, those that came along.
        features: (n, any), for the worst slab. By default the embeddings, or else the outputs.
        severity: (n,). By default the reconstruction loss over the calibration's mean, if there is a VAE.

    Returns:
        The figures. If all the images are the calibration's own, the verdict says that they test nothing.

    Raises:
        CoversetError: there are no sets or no labels, or the labels match no class.
    """
    if not isinstance(sets, PredictionSets):
        raise CoversetError("evaluate takes the sets that predict returns, and then the labels.")
    n = len(sets)
    if n == 0:
        raise CoversetError("There are no sets to evaluate.")
    truth = sets.true_classes(labels)
    left_out, in_sample = _left_out(sets)
    images, classes = _true_pairs(sets, truth, left_out)
    hits = sets.mask[images, classes]
    all_sizes = sets.sizes
    per_class = _summaries(sets.classes, classes, hits, all_sizes[images], _chosen(sets.polygons, images))
    class_coverage = np.array([summary.coverage for summary in per_class.values()])

    label_counts = np.bincount(images, minlength=n)
    rows = np.flatnonzero(label_counts)  # an image with no true class can be neither covered nor missed
    covered = np.bincount(images, hits, n)[rows] / label_counts[rows]
    sizes = all_sizes[rows]
    members = sets.groups if groups is None else as_names(by_id(groups, sets.given_ids), n, "groups")
    size_bins = np.digitize(sizes, list(_SIZE_BINS.values())) - 1
    right = sets.top_is_right(truth)[rows]
    accepted = _chosen(sets.accepted, rows)
    polygons = _chosen(sets.polygons, rows)
    weights = None if polygons is None else equal_weights(polygons)
    # Where images must be independent, one stands for each polygon.
    apart = slice(None) if polygons is None else one_of_each(polygons, 0)
    features = _chosen(_features(sets, features), rows)
    return Evaluation(
        images=len(rows[apart]),
        unit="image" if polygons is None else "polygon",
        coverage=_mean(covered, weights),
        mean_size=_mean(sizes, weights),
        accuracy=_mean(right, weights),
        accepted_rate=None if accepted is None else float(accepted.mean()),
        accepted_error=float(np.mean(~right[accepted])) if accepted is not None and accepted.any() else None,
        empty_rate=_mean(sizes == 0, weights),
        singleton_rate=_mean(sizes == 1, weights),
        worst_class_coverage=float(class_coverage.min()),
        class_gap=float(np.abs(class_coverage - sets.guarantee.level).mean()),
        per_class=per_class,
        per_group=_by_group(_chosen(members, rows), covered, sizes, polygons),
        by_size=_summaries(list(_SIZE_BINS), size_bins, covered, sizes, polygons),
        by_severity=_by_severity(_chosen(_severity(sets, severity), rows), covered, sizes),
        guarantee=sets.guarantee,
        in_sample=in_sample,
        _covered=covered[apart],
        _features=None if features is None else features[apart],
        _cells=_cells(sets, truth, rows[apart]),
    )


def _mean(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.average(values, weights=weights))


def _left_out(sets: PredictionSets) -> tuple[np.ndarray, bool]:
    """Which images cannot test the sets, and whether they must be kept as there are no others."""
    trained_on = sets.outputs.signals.trained_on if sets.outputs else None
    if trained_on is not None and trained_on.any():
        warn(
            f"The model or the VAE was trained on {trained_on.sum()} of these images, so the figures are too good."
        )
    if sets.outputs is not None and sets.outputs.stratified:
        raise CoversetError(
            "These images were drawn at different rates for each predicted class, so their plain figures would be "
            "biased. Use assess, or evaluate on a simple sample."
        )
    own = calibration_rows(sets)
    if own.all():
        warn("These are the calibration's own images, which it covers by construction. Evaluate on others.")
        return ~own, True
    if own.any():
        warn(f"Left out {own.sum()} of {len(own)} images that are the calibration's own.")
    return own, False


def _true_pairs(
    sets: PredictionSets, truth: np.ndarray, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The image and the class of every true label."""
    if truth.ndim == 1:
        return np.flatnonzero(~left_out), truth[~left_out]
    images, classes = np.nonzero(truth & ~left_out[:, None])
    if not sets.guarantee.multilabel or not images.size:
        raise CoversetError("Several labels an image need multi-label sets, and at least one true label.")
    return images, classes


def _chosen(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return values if values is None or len(values) == len(rows) else values[rows]


def _cells(sets: PredictionSets, truth: np.ndarray, rows: np.ndarray) -> CellCounts | None:
    """A stream's thresholds follow its labels, and with delta the level itself is promised."""
    if sets.calibration is None or sets.guarantee.kind == "long-run" or sets.guarantee.delta is not None:
        return None
    return sets.calibration.cell_counts(truth[rows], _chosen(sets.groups, rows))


def _features(sets: PredictionSets, given: ArrayLike | None) -> np.ndarray | None:
    if given is None:
        return None if sets.outputs is None else sets.outputs.signals.get("embedding", sets.outputs.logits)
    features = as_array(given, "features")
    if len(features) != len(sets):
        raise CoversetError(f"Got {len(features)} rows of features for {len(sets)} images.")
    return features


def _severity(sets: PredictionSets, given: ArrayLike | None) -> np.ndarray | None:
    if given is not None:
        return as_array(as_column(given, len(sets), "severities"), "severities")
    losses = sets.outputs.signals.reconstruction if sets.outputs else None
    usual = sets.calibration.signals.reconstruction if sets.calibration else None
    return None if losses is None or usual is None else losses / usual.mean()


def _by_group(
    groups: np.ndarray | None, covered: np.ndarray, sizes: np.ndarray, polygons: np.ndarray | None
) -> dict[str, Summary]:
    if groups is None:
        return {}
    names, codes = np.unique(groups, return_inverse=True)
    return _summaries(names.tolist(), codes, covered, sizes, polygons)


def _by_severity(severity: np.ndarray | None, covered: np.ndarray, sizes: np.ndarray) -> dict[str, Summary]:
    if severity is None:
        return {}
    edges = np.unique(np.quantile(severity, np.arange(_SEVERITY_BINS) / _SEVERITY_BINS))
    return _summaries(
        [f"from {edge:.4g}" for edge in edges], np.digitize(severity, edges) - 1, covered, sizes
    )


def _summaries(
    names: Sequence[str],
    codes: np.ndarray,
    covered: np.ndarray,
    sizes: np.ndarray,
    polygons: np.ndarray | None = None,
) -> dict[str, Summary]:
    if polygons is not None:  # a polygon's pixels of one kind count as one image
        _, first, which = np.unique(polygons * len(names) + codes, return_index=True, return_inverse=True)
        covered, sizes = (np.bincount(which, each) / np.bincount(which) for each in (covered, sizes))
        codes = codes[first]
    counts = np.bincount(codes).tolist()
    hits = np.bincount(codes, covered).tolist()
    totals = np.bincount(codes, sizes).tolist()
    return {
        names[code]: Summary(count, hits[code] / count, totals[code] / count)
        for code, count in enumerate(counts)
        if count
    }
