"""The page of an assessment, and its sections that other reports share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coverset.assessment.estimates import Assessment
from coverset.core.estimate import Estimate
from coverset.core.paths import PathLike
from coverset.report.answers import Answer
from coverset.report.page import Chart, Page, Section, Table, provenance, write_page
from coverset.report.sections import rows_height
from coverset.report.style import BLUE, VERMILION, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES = 25
_LONGEST_NAME = 22
_DESIGNS = {
    "simple": "The labels are a simple random sample.",
    "stratified": "The labels are a random sample of each predicted class.",
    "unrecorded": "This assumes that the labels were drawn at random, from the whole or from each predicted class.",
}


def write_assessment(
    result: Assessment, path: PathLike, predictions: Path | None, labels: Path | None, command: str | None
) -> None:
    accuracy = result.accuracy
    reason = f"The 95% interval is {accuracy.low:.1%} to {accuracy.high:.1%}, from {result.labels:,} labels."
    answer = Answer(
        "no" if result.doubts else "yes", f"About {accuracy.value:.1%} of them are right.", reason
    )
    facts = {
        "accuracy": f"{accuracy.value:.1%}",
        "labels": f"{result.labels:,}",
        "classes": f"{len(result.classes):,}",
    }
    if result.hectares:
        facts["hectares"] = f"{sum(area.value for area in result.hectares.values()):,.0f}"
    made = provenance({"predictions": predictions, "labels": labels, "command": command})
    sections = [shares(result), *accuracies(result), made]
    promise = " ".join(result.doubts) or _DESIGNS[result.design]
    write_page(Page(answer, promise, facts, sections, "How good are these predictions?"), path)


def _cell(found: Estimate | None, form: str = ".1%") -> str:
    return "" if found is None else format(found, form)


def _largest(result: Assessment) -> list[str]:
    return sorted(
        result.classes, key=lambda name: -max(result.shares[name].value, result.predicted_shares[name])
    )


def shares(result: Assessment) -> Section:
    names = _largest(result)
    if result.hectares:
        header = ["class", "hectares", "true share"]
        rows = [[name, _cell(result.hectares[name], ",.0f"), _cell(result.shares[name])] for name in names]
    else:
        header = ["class", "true share", "as predicted"]
        rows = [[name, _cell(result.shares[name]), f"{result.predicted_shares[name]:.1%}"] for name in names]
    text = [
        "Counting the predictions gives biased shares. These are corrected by the labels, with 95% intervals."
    ]
    shown = names[:_MOST_CLASSES]
    chart = Chart(
        "Each class's share, with its interval", partial(_draw_shares, result, shown), rows_height(len(shown))
    )
    return Section("Areas" if result.hectares else "Class shares", text, [chart], [Table(header, rows)])


def _draw_shares(result: Assessment, names: list[str], ax: Axes) -> None:
    value, low, high = (
        100
        * np.array([[each.value, each.low, each.high] for each in map(result.shares.get, names) if each]).T
    )
    places = np.arange(len(names))
    ax.errorbar(value, places, xerr=[value - low, high - value], fmt="o", color=BLUE, label="true")
    counted = [100 * result.predicted_shares[name] for name in names]
    ax.plot(counted, places, "x", color=VERMILION, label="as predicted", zorder=3)
    ax.set_yticks(places, [literal(name, _LONGEST_NAME) for name in names])
    ax.set(xlabel="% of the whole", xlim=(0, None), ylim=(len(names) - 0.5, -0.5))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower right")


def accuracies(result: Assessment) -> list[Section]:
    """Each class's accuracies, and the confusion matrix."""
    names = [
        name
        for name in _largest(result)
        if name in result.users_accuracy or name in result.producers_accuracy
    ]
    rows = [
        [name, _cell(result.users_accuracy.get(name)), _cell(result.producers_accuracy.get(name))]
        for name in names
    ]
    text = [
        f"The top class is right {_cell(result.accuracy)} of the time. User's accuracy (precision) is how often a "
        "predicted class is right. Producer's accuracy (recall) is how often a true class is found."
    ]
    shown = [result.classes.index(name) for name in names[:_MOST_CLASSES]]
    matrix = [[result.classes[row], *result.counts[row, shown].tolist()] for row in shown]
    legend = ["The number of labels with each predicted class (a row) and each true class (a column)."]
    if len(names) > len(shown):
        legend.append(f"These are the {len(shown)} commonest of {len(names):,} classes.")
    return [
        Section("Accuracy", text, tables=[Table(["class", "user's accuracy", "producer's accuracy"], rows)]),
        Section("Confusion matrix", legend, tables=[Table(["predicted", *names[:_MOST_CLASSES]], matrix)]),
    ]
