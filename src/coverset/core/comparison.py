"""`compare`: ways to calibrate, side by side over repeated splits of labelled outputs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError, CoversetWarning, check_count, warn
from coverset.core.fitting import calibrate, labels_for
from coverset.core.metrics import evaluate
from coverset.core.outputs import as_outputs, unseen_rows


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

    HEADER = (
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

    @property
    def cells(self) -> tuple[Any, ...]:
        """Its row of a table under `HEADER`."""
        return astuple(self)[: len(self.HEADER)]


def compare(
    outputs: Any,
    labels: Any = None,
    *,
    methods: Sequence[str] | Mapping[str, Mapping[str, Any]] = ("lac", "aps", "raps", "saps", "lac/class"),
    alpha: float = 0.1,
    splits: int = 20,
    allow_empty: bool = False,
    classes: Any = None,
    seed: int = 0,
) -> list[Comparison]:
    """Calibrate on a random half and test on the other, with the same halves for every method.

    methods: "SCORE" or "SCORE/BY", such as "aps/cluster"; or names mapped to options of `calibrate`.

    A method chosen from this table has seen these labels. Calibrate it on other images, or use
    score="auto", which sets its own aside.
    """
    check_count("splits", splits)
    check_count("seed", seed, least=0)
    data = as_outputs(outputs, classes)
    data = replace(data, labels=labels_for(data, labels))
    data = data if (unseen := unseen_rows(data)) is None else data[unseen]
    if len(data) < 2:
        raise CoversetError("Comparing needs at least two labelled images.")
    if not isinstance(methods, Mapping):
        methods = {name: dict(zip(("score", "by"), name.split("/", 1), strict=False)) for name in methods}
    results: dict[str, list[Any]] = {name: [] for name in methods}
    promises = {}
    notes: dict[str, Any] = {}
    for split in range(splits):
        old, new = (
            data[rows]
            for rows in np.array_split(np.random.default_rng([seed, split]).permutation(len(data)), 2)
        )
        for name, options in methods.items():
            with warnings.catch_warnings(record=True, action="always", category=CoversetWarning) as caught:
                sets = calibrate(
                    old, **{"alpha": alpha, "allow_empty": allow_empty, "seed": split, **options}
                ).predict(new)
            notes |= {name: caught[-1].message} if caught else {}
            found, promises[name] = evaluate(sets), sets.guarantee
            results[name].append(
                (
                    found.coverage,
                    found.mean_size,
                    found.singleton_rate,
                    found.class_gap,
                    found.worst_class_coverage,
                )
            )
    for name, message in notes.items():
        warn(f"{name}: {message}")
    rows = []
    for name, table in results.items():
        (coverage, size, singletons, gap, worst), spread = (
            np.mean(table, axis=0).tolist(),
            np.std(table, axis=0).tolist(),
        )
        kind, level = promises[name].kind, promises[name].level
        rows.append(
            Comparison(name, kind, coverage, spread[0], size, spread[1], singletons, gap, worst, level)
        )
    return rows
