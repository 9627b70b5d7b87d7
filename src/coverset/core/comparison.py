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
from coverset.core.outputs import Outputs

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
    def of(cls, method: str, splits: Sequence[Evaluation]) -> "Comparison":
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
    """Calibrate on a random half and test on the other, with the same halves for every method.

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
    if len(data) < 2:
        raise CoversetError("Comparing needs at least two labelled images.")
    if not isinstance(methods, Mapping):
        methods = {name: dict(zip(("score", "by"), name.split("/", 1), strict=False)) for name in methods}
    shared = {"alpha": alpha, "allow_empty": allow_empty}
    return [
        _over_splits(name, {**shared, **options}, data, splits, seed) for name, options in methods.items()
    ]


def _over_splits(name: str, options: dict[str, Any], data: Outputs, splits: int, seed: int) -> Comparison:
    results = []
    shortfall = None
    for split in range(splits):
        old, new = np.array_split(np.random.default_rng([seed, split]).permutation(len(data)), 2)
        calibration = Recipe(**{"seed": split, **options}).fit(data[old])
        shortfall = calibration.shortfall or shortfall
        # Without its sources, an evaluation looks for no overlap, and does not keep each half alive.
        sets = replace(calibration.predict(data[new]), outputs=None, calibration=None)
        results.append(evaluate(sets))
    warn(shortfall and f"{name}: {shortfall}")
    return Comparison.of(name, results)
