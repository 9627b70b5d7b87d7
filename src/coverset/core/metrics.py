"""How well prediction sets did on labelled images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError, check_choice, warn
from coverset.core.inputs import as_array, as_column, as_names
from coverset.core.sets import Guarantee, PredictionSets
from coverset.core.threshold import rank

# A verdict other than "on target" is wrong by chance this often, on each side.
_VERDICT_RISK = 0.01
_SIZE_EDGES = (0, 1, 2, 4, 11, 101)
_SEVERITY_BINS = 4
_SLAB_DIRECTIONS, _SLAB_SHARE, _SLAB_EDGES, _FEWEST_FOR_SLAB, _MOST_FOR_SLAB = 200, 0.2, 20, 200, 10_000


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

        hits, misses = self.images * self.coverage, self.images * (1 - self.coverage)
        low, high = betaincinv([hits, hits + 1], [misses + 1, misses], [risk, 1 - risk])
        return float(low) if hits else 0.0, float(high) if misses else 1.0


@dataclass(frozen=True, repr=False)
class Evaluation(Summary):
    """The result of `evaluate`. Classes, groups and strata without a labelled image are left out.

    class_gap: the mean over classes of |coverage - target|.
    by_size: the images grouped by the size of their set.
    by_severity: the images in quarters by shift severity, mildest first, if that is known.
    """

    empty_rate: float
    singleton_rate: float
    worst_class_coverage: float
    class_gap: float
    per_class: dict[str, Summary]
    per_group: dict[str, Summary]
    by_size: dict[str, Summary]
    by_severity: dict[str, Summary]
    guarantee: Guarantee
    _covered: np.ndarray = field(compare=False)
    _features: np.ndarray | None = field(compare=False)
    _calibration_images: int | None

    def short(self, by: str = "class") -> list[str]:
        """Each "class" or "group" that is covered below the target, worst first, at 5% risk for all together."""
        check_choice("division", by, ("class", "group"))
        summaries, level = self.per_class if by == "class" else self.per_group, self.guarantee.level
        names = [
            n
            for n, s in summaries.items()
            if s.coverage < level and s.bounds(0.05 / len(summaries))[1] < level
        ]
        return sorted(names, key=lambda name: summaries[name].coverage)

    @cached_property
    def verdict(self) -> str:
        """ "below target", "on target" or "above target", allowing for chance in both sets of images."""
        from scipy.stats import betabinom, binom

        level, n, hits = self.guarantee.level, self._calibration_images, round(self._covered.sum())
        law = binom(self.images, level)
        if n and self.guarantee.delta is None and (place := rank(n, round(1 - level, 12))) <= n:
            law = betabinom(self.images, place, n + 1 - place)
        if law.cdf(hits) < _VERDICT_RISK and self.coverage < level:
            return "below target"
        return "above target" if law.sf(hits - 1) < _VERDICT_RISK else "on target"

    @cached_property
    def worst_slab_coverage(self) -> float | None:
        """Coverage in the worst slab of feature space that holds a fifth of the images (Cauchois et al. 2021).

        The slab is found on half of the images and scored on the others. None for under 200 images.
        """
        if self._features is None or self.images < _FEWEST_FOR_SLAB:
            return None
        rng = np.random.default_rng(0)
        rows = rng.permutation(self.images)[:_MOST_FOR_SLAB]
        features = np.nan_to_num(self._features[rows].astype(np.float32), neginf=0).reshape(len(rows), -1)
        places = features @ rng.standard_normal((features.shape[1], _SLAB_DIRECTIONS), np.float32)
        (search, test), (found, scored) = (np.array_split(each, 2) for each in (places, self._covered[rows]))
        order, edges = np.argsort(search, axis=0), np.linspace(0, len(search), _SLAB_EDGES + 1).astype(int)
        totals = np.insert(np.cumsum(found[order], axis=0), 0, 0, axis=0)[edges]
        first, last = np.triu_indices(len(edges), round(_SLAB_SHARE * _SLAB_EDGES))
        rates = (totals[last] - totals[first]) / (edges[last] - edges[first])[:, None]
        span, direction = np.unravel_index(rates.argmin(), rates.shape)
        low, high = search[order[[edges[first[span]], edges[last[span]] - 1], direction], direction]
        inside = (test[:, direction] >= low) & (test[:, direction] <= high)
        return float(scored[inside].mean()) if inside.any() else None

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        for name in ("per_class", "per_group", "by_size", "by_severity"):
            figures[name] = {key: asdict(summary) for key, summary in figures[name].items()}
        figures["guarantee"] = self.guarantee.to_dict()
        return figures | {
            name: getattr(self, name) for name in ("interval", "verdict", "worst_slab_coverage")
        }

    def __repr__(self) -> str:
        return (
            f"<Evaluation: {self.images} images, coverage {self.coverage:.3f} for a target of "
            f"{self.guarantee.level:g} ({self.guarantee.kind}), mean size {self.mean_size:.2f}>"
        )


def evaluate(
    sets: PredictionSets,
    labels: Any = None,
    *,
    groups: Any = None,
    features: Any = None,
    severity: Any = None,
) -> Evaluation:
    """Score `sets` against `labels` (n,): indices, names or `Outputs`. By default, those that came along.

    features: (n, any), for the worst slab. By default the embeddings, or else the outputs.
    severity: (n,). By default the reconstruction loss over the calibration's mean, if there is a VAE.

    For multi-label sets, coverage is the mean share of an image's true classes that its set holds.
    """
    if not isinstance(sets, PredictionSets):
        raise CoversetError("evaluate takes the sets that predict returns, and then the labels.")
    if (n := len(sets)) == 0:
        raise CoversetError("There are no sets to evaluate.")
    images, classes = _true_pairs(sets, labels)
    hits, sizes, counts = sets.mask[images, classes], sets.sizes, np.bincount(images, minlength=n)
    rows = np.flatnonzero(counts)  # an image with no true class can be neither covered nor missed
    covered, per_class = (
        np.bincount(images, hits, n)[rows] / counts[rows],
        _summaries(sets.classes, classes, hits, sizes[images]),
    )
    sizes, per_group, by_severity = sizes[rows], {}, {}

    if (members := sets.groups if groups is None else as_names(groups, n, "groups")) is not None:
        names, codes = np.unique(members[rows], return_inverse=True)
        per_group = _summaries(names.tolist(), codes, covered, sizes)
    signals, before = (each.signals if each is not None else {} for each in (sets.outputs, sets.calibration))
    if seen := int(np.sum(signals.get("trained_on", 0))):
        warn(f"The model or the VAE was trained on {seen} of these images, so the figures are too good.")
    if severity is None and "reconstruction" in signals.keys() & before.keys():
        severity = signals["reconstruction"] / before["reconstruction"].mean()
    if severity is not None:
        severity = as_array(as_column(severity, n, "severities"), "severities")[rows]
        edges = np.unique(np.quantile(severity, np.arange(_SEVERITY_BINS) / _SEVERITY_BINS))
        by_severity = _summaries(
            [f"from {edge:.4g}" for edge in edges], np.digitize(severity, edges) - 1, covered, sizes
        )
    if features is None and sets.outputs is not None:
        features = signals.get("embedding", sets.outputs.logits)
    if features is not None and len(features := as_array(features, "features")) != n:
        raise CoversetError(f"Got {len(features)} rows of features for {n} images.")

    by_class = np.array([summary.coverage for summary in per_class.values()])
    return Evaluation(
        images=len(rows),
        coverage=float(covered.mean()),
        mean_size=float(sizes.mean()),
        empty_rate=float(np.mean(sizes == 0)),
        singleton_rate=float(np.mean(sizes == 1)),
        worst_class_coverage=float(by_class.min()),
        class_gap=float(np.abs(by_class - sets.guarantee.level).mean()),
        per_class=per_class,
        per_group=per_group,
        by_size=_summaries(
            ("0", "1", "2-3", "4-10", "11-100", "over 100"),
            np.digitize(sizes, _SIZE_EDGES) - 1,
            covered,
            sizes,
        ),
        by_severity=by_severity,
        guarantee=sets.guarantee,
        _covered=covered,
        _features=features if features is None or len(rows) == n else features[rows],
        _calibration_images=sets.calibration_images,
    )


def _true_pairs(sets: PredictionSets, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The image and the class of every true label."""
    truth = sets.true_classes(labels)
    if truth.ndim == 1:
        return np.arange(len(sets)), truth
    if not sets.guarantee.multilabel or not truth.any():
        raise CoversetError("Several labels an image need multi-label sets, and at least one true label.")
    images, classes = np.nonzero(truth)
    return images, classes


def _summaries(
    names: Sequence[str], codes: np.ndarray, covered: np.ndarray, sizes: np.ndarray
) -> dict[str, Summary]:
    counts, hits, totals = (np.bincount(codes, values).tolist() for values in (None, covered, sizes))
    return {
        names[code]: Summary(count, hits[code] / count, totals[code] / count)
        for code, count in enumerate(counts)
        if count
    }
