"""`compare`: ways to calibrate, side by side over repeated splits of labelled outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, check_count, warn
from coverset.core.exclusions import usable_rows
from coverset.core.fitting import Recipe
from coverset.core.given import ClassNames, ModelOutputs
from coverset.core.metrics import Evaluation, evaluate

DEFAULT_METHODS = ("lac", "aps", "raps", "saps", "lac/class")


@dataclass(frozen=True)
class Comparison:
    """One method's means over the splits. A spread is the standard deviation from split to split."""

    method: str
    guarantee: str
    coverage: float
    coverage_spread: float
    mean_size: float
    size_spread: float
    singleton_rate: float
    class_gap: float
    worst_class_coverage: float
    target: float

    HEADER: ClassVar = (
        "method",
        "guarantee",
        "coverage",
        "+/-",
        "mean size",
        "+/-",
        "singletons",
        "class gap",
        "worst class",
    )

    @classmethod
    def of(cls, method: str, splits: Sequence[Evaluation]) -> Comparison:
        coverages = [each.coverage for each in splits]
        sizes = [each.mean_size for each in splits]
        return cls(
            method=method,
            guarantee=splits[0].guarantee.kind,
            coverage=float(np.mean(coverages)),
            coverage_spread=float(np.std(coverages)),
            mean_size=float(np.mean(sizes)),
            size_spread=float(np.std(sizes)),
            singleton_rate=float(np.mean([each.singleton_rate for each in splits])),
            class_gap=float(np.mean([each.class_gap for each in splits])),
            worst_class_coverage=float(np.mean([each.worst_class_coverage for each in splits])),
            target=splits[0].guarantee.level,
        )

    @property
    def cells(self) -> tuple[object, ...]:
        """Its row of a table under `HEADER`."""
        return astuple(self)[: len(self.HEADER)]


def compare(
    outputs: ModelOutputs,
    labels: ArrayLike | None = None,
    *,
    methods: Sequence[str] | Mapping[str, Mapping[str, Any]] = DEFAULT_METHODS,
    alpha: float = 0.1,
    splits: int = 20,
    allow_empty: bool = False,
    classes: ClassNames | None = None,
    seed: int = 0,
) -> list[Comparison]:
    """Calibrate on a random half and test on the other, with the same halves for every method. Polygons stay whole.

    A method chosen from this table has seen these labels. Calibrate it on other images, or use
    score="auto", which sets its own aside.

    Args:
        outputs, labels, alpha, allow_empty, classes: as for `calibrate`.
        methods: "SCORE" or "SCORE/BY", such as "aps/cluster"; or names mapped to options of `calibrate`.
        splits: how many times the images are halved.
        seed: fixes the splits.

    Returns:
        A row for each method.

    Raises:
        CoversetError: a method is unknown, or there are under two labelled images.
    """
    check_count("splits", splits)
    check_count("seed", seed, least=0)
    data = as_outputs(outputs, classes)
    data = replace(data, labels=data.true_classes(labels))
    usable = usable_rows(data)
    if usable is not None:
        data = data[usable]
    data = replace(data, ids=None)  # or each split would look for repeats again
    polygons = data.signals.polygon
    units = np.arange(len(data)) if polygons is None else np.unique(polygons, return_inverse=True)[1]
    if not units.any():
        raise CoversetError("Comparing needs at least two labelled images, or polygons.")
    if not isinstance(methods, Mapping):
        methods = {name: dict(zip(("score", "by"), name.split("/", 1), strict=False)) for name in methods}
    shared = {"alpha": alpha, "allow_empty": allow_empty}
    results: dict[str, list[Evaluation]] = {name: [] for name in methods}
    shortfalls = {}
    for split in range(splits):
        old, new = (data[rows] for rows in _halves(units, np.random.default_rng([seed, split])))
        for name, options in methods.items():
            calibration = Recipe(**{"seed": split, **shared, **options}).fit(old)
            if calibration.shortfall:
                shortfalls[name] = calibration.shortfall
            # Without its sources, an evaluation looks for no overlap, and does not keep each half alive.
            results[name].append(evaluate(replace(calibration.predict(new), outputs=None, calibration=None)))
    for name, shortfall in shortfalls.items():
        warn(f"{name}: {shortfall}")
    return [Comparison.of(name, evaluations) for name, evaluations in results.items()]


def _halves(units: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each half. `units` number the images, or the polygons, whose pixels must stay on one side."""
    halves = np.array_split(rng.permutation(units.max() + 1), 2)
    if units.max() + 1 == len(units):
        return halves
    return [np.flatnonzero(np.isin(units, half)) for half in halves]
