"""The report's figures. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.comparison import Comparison
from coverset.core.errors import CoversetError, check_choice, rounded
from coverset.core.metrics import Evaluation
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.report.maps import draw_layer, layers_of
from coverset.report.style import BLUE, DARK_GREY, VERMILION, literal
from coverset.shift.signals import scalar_signals, shared_signals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from coverset.certified.stress import Stress
    from coverset.certified.sweep import SweepPoint

__all__ = ["comparison", "coverage", "map", "radius", "shift", "sizes", "stress"]

MOST_CLASSES = 25
_MOST_BARS = 12
MEASURES = {
    "coverage": ("coverage", "coverage_spread"),
    "mean size": ("mean_size", "size_spread"),
    "worst class's coverage": ("worst_class_coverage", None),
    "share of sets with one class": ("singleton_rate", None),
}


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _named_rows(ax: Axes, names: Sequence[str], target: float | None) -> None:
    ax.set_yticks(range(len(names)), [literal(name, 22) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    if target is not None:
        ax.axvline(target, color=DARK_GREY, linestyle="--", linewidth=1, label=f"target {target:g}", zorder=0)


def _legend(ax: Axes) -> None:
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=3,
        frameon=False,
        columnspacing=1,
        handletextpad=0.4,
        borderaxespad=0.1,
        fontsize="small",
    )


def coverage(evaluation: Evaluation, *, by: str = "class", ax: Axes | None = None) -> Axes:
    """Coverage of each "class" or "group" with its 95% interval. Of many, the 25 whose intervals end lowest."""
    check_choice("division", by, ("class", "group"))
    summaries = evaluation.per_class if by == "class" else evaluation.per_group
    if not summaries:
        raise CoversetError("These images have no groups. Give evaluate their groups=.")
    ax = _axes(ax)
    target = evaluation.guarantee.level
    names = sorted(summaries, key=lambda name: summaries[name].interval[1])[:MOST_CLASSES]
    names.sort(key=lambda name: summaries[name].coverage)
    middle, low, high = np.transpose(
        [(summaries[name].coverage, *summaries[name].interval) for name in names]
    )
    short = np.isin(names, evaluation.short(by))
    for chosen, colour, marker, label in ((~short, BLUE, "o", None), (short, VERMILION, "v", "falls short")):
        if chosen.any():
            spread = [(middle - low)[chosen], (high - middle)[chosen]]
            ax.errorbar(
                middle[chosen], np.flatnonzero(chosen), xerr=spread, fmt=marker, color=colour, label=label
            )
    _named_rows(ax, names, target)
    ax.set_xlabel("coverage, with its 95% interval")
    _legend(ax)
    return ax


def sizes(sets: PredictionSets | np.ndarray, *, ax: Axes | None = None) -> Axes:
    """The share of sets of each size. Large sizes are pooled."""
    ax = _axes(ax)
    values = sets.sizes if isinstance(sets, PredictionSets) else sets
    largest = int(values.max(initial=1))
    edges = np.arange(int(values.min(initial=1)), largest + 2)
    if largest > _MOST_BARS:
        edges = np.unique([*edges[edges <= 3], *np.geomspace(3, largest + 1, 7).round().astype(int)])
    names = [str(a) if b == a + 1 else f"{a}\nto\n{b - 1}" for a, b in pairwise(edges)]
    shares = 100 * np.histogram(values, edges)[0] / max(1, len(values))
    bars = ax.bar(names, shares, color=BLUE)
    ax.bar_label(bars, ["" if share == 0 else "<1" if share < 1 else f"{share:.0f}" for share in shares])
    ax.set(xlabel="classes in the set", ylabel="% of sets")
    return ax


def signals_of(sets: PredictionSets) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each signal's values on the calibration images and on the new ones."""
    if sets.calibration is None or sets.outputs is None:
        return {}
    shared = shared_signals(sets.calibration, sets.outputs)
    before = scalar_signals(shared.before, sets.calibration.model)
    after = scalar_signals(shared.after, sets.calibration.model)
    return {name: (before[name], after[name]) for name in before}


def shift(sets: PredictionSets, *, signal: str = "confidence", ax: Axes | None = None) -> Axes:
    """One signal on the new images against the calibration's, such as "reconstruction loss"."""
    if not (signals := signals_of(sets)):
        raise CoversetError("Only the sets of a plain calibration carry signals of shift.")
    check_choice("signal", signal, signals)
    ax = _axes(ax)
    draw_signal(ax, signal, *signals[signal])
    return ax


def draw_signal(ax: Axes, name: str, before: np.ndarray, after: np.ndarray) -> None:
    # A few wild values must not squeeze the rest into one bar, so they join the outer bars.
    ends = np.concatenate([np.quantile(side, [0.005, 0.995]) for side in (before, after) if len(side)])
    edges = np.histogram_bin_edges(ends.astype(np.float64), 24)
    styles: list[dict[str, Any]] = [
        {"label": "calibration", "color": "#BBBBBB", "fill": True},
        {"label": "new", "color": BLUE, "linewidth": 2},
    ]
    for side, style in zip((before, after), styles, strict=True):
        counts = np.histogram(np.clip(side, edges[0], edges[-1]), edges)[0]
        ax.stairs(100 * counts / max(1, len(side)), edges, **style)
    _axes(ax).set(xlabel=literal(name), ylabel="% of images")
    _legend(ax)


def radius(points: Sequence[SweepPoint], *, chosen: float | None = None, ax: Axes | None = None) -> Axes:
    """Mean set size against radius, from `sweep` or `size_by_radius`, with a line for each sigma."""
    ax = _axes(ax)
    for number, sigma in enumerate(dict.fromkeys(point.sigma for point in points)):
        line = sorted((point.radius, point.mean_size) for point in points if point.sigma == sigma)
        style = ("-o", "--s", ":^", "-.D")[number % 4]
        ax.plot(*zip(*line, strict=True), style, color=BLUE, label=f"sigma {rounded(sigma)}")
    if chosen is not None:
        ax.axvline(chosen, color=DARK_GREY, linestyle="--", linewidth=1, label="certified radius")
    ax.set(
        xlabel="largest radius", ylabel="mean set size", ylim=(0, 1.1 * max(p.mean_size for p in points) or 1)
    )
    _legend(ax)
    return ax


def comparison(rows: Sequence[Comparison], *, measure: str = "mean size", ax: Axes | None = None) -> Axes:
    """One measure of `compare`'s methods, with its spread from split to split where that is known."""
    check_choice("measure", measure, MEASURES)
    ax = _axes(ax)
    mean, spread = MEASURES[measure]
    values = [getattr(row, mean) for row in rows]
    errors = [getattr(row, spread) if spread else 0 for row in rows]
    ax.errorbar(values, range(len(rows)), xerr=errors, fmt="o", color=BLUE, clip_on=False)
    _named_rows(ax, [row.method for row in rows], rows[0].target if "coverage" in measure else None)
    ax.set_xlabel(measure + " ± its spread" * bool(spread))
    if "coverage" in measure:
        _legend(ax)
    else:
        ax.set_xlim(left=0)
    return ax


def stress(result: Stress, *, ax: Axes | None = None) -> Axes:
    """Plain and certified coverage under each condition of `stress`, with 95% intervals."""
    ax = _axes(ax)
    for label, shift, marker, colour in (("plain", -0.15, "s", VERMILION), ("certified", 0.15, "o", BLUE)):
        middle, low, high = np.transpose([(e.coverage, *e.interval) for e in getattr(result, label).values()])
        spread = [middle - low, high - middle]
        ax.errorbar(
            middle, np.arange(len(middle)) + shift, xerr=spread, fmt=marker, color=colour, label=label
        )
    _named_rows(ax, list(result.plain), result.certified["clean"].guarantee.level)
    ax.set_xlabel("coverage, with its 95% interval")
    _legend(ax)
    return ax


def map(
    sets: PredictionSets | PathLike, scene: object = None, *, layer: str = "size", ax: Axes | None = None
) -> Axes:
    """The set "size" or "top" class over a scene: of sets and their `Scene`, or of a map's file."""
    check_choice("layer", layer, ("size", "top"))
    ax = _axes(ax)
    draw_layer(ax, layers_of(sets, scene), layer)
    return ax
