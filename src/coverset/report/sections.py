"""The sections that reports are made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from coverset.core.errors import listing, rounded
from coverset.core.metrics import Evaluation, Summary
from coverset.core.sets import PredictionSets
from coverset.report import plot
from coverset.report.answers import explain_measured_review, explain_shift
from coverset.report.changes import band_changes
from coverset.report.maps import Layers, draw_layer
from coverset.report.page import Card, Chart, Section, Table

if TYPE_CHECKING:
    from coverset.certified.sweep import SweepPoint

_MOST_SIGNALS = 4
_MOST_CARDS = 12
_MOST_NAMES = 5
_FEW_IMAGES = 10
_COUNTED = (
    "Errors bias these counts. For true shares, areas and accuracy, label a random sample (coverset sample), and "
    "give it to coverset assess."
)


def rows_height(rows: int) -> float:
    return 1.0 + 0.24 * max(rows, 4)


def _table(what: str, summaries: Mapping[str, Summary], sized: bool = True) -> Table:
    rows = [
        [name, s.images, s.coverage, "{:.2f} to {:.2f}".format(*s.interval), *[f"{s.mean_size:.2f}"] * sized]
        for name, s in summaries.items()
    ]
    return Table([what, "images", "coverage", "95% interval", *["size"] * sized], rows)


def coverage(found: Evaluation, when: str = "") -> list[Section]:
    sections = []
    for by, summaries in (("class", found.per_class), ("group", found.per_group)):
        if not summaries:
            continue
        short = found.short(by)
        none = f"No {by} falls short by more than chance explains."
        text = [f"Coverage falls short, beyond chance, for {listing(short)}." if short else none]
        if np.median([summary.images for summary in summaries.values()]) < _FEW_IMAGES:
            text.append(f"Most have under {_FEW_IMAGES} labelled images, which says little of any one.")
        if len(summaries) > plot.MOST_CLASSES:
            text.append(
                f"The figure shows the {plot.MOST_CLASSES} of {len(summaries):,} whose intervals end lowest."
            )
        if by not in found.guarantee.divisions:
            text.append(f"The promise is not made for each {by}: calibrate by {by} for that.")
        chart = Chart(
            f"Coverage of each {by} against the target",
            partial(plot.coverage, found, by=by),
            rows_height(min(len(summaries), plot.MOST_CLASSES)),
        )
        worst_first = dict(sorted(summaries.items(), key=lambda item: (item[1].coverage, -item[1].images)))
        sections.append(Section(f"Coverage by {by}{when}", text, [chart], [_table(by, worst_first)]))
    return sections


def sizes(values: np.ndarray, found: Evaluation | None = None, when: str = "") -> Section:
    text = [f"{np.mean(values == 1):.0%} of the sets have one class, and the largest has {values.max():,}."]
    text.append("A larger set says that the model cannot tell its classes apart on that image.")
    return Section(
        f"Set sizes{when}",
        text,
        [Chart("The share of sets of each size", partial(plot.sizes, values))],
        [_table("set size", found.by_size, sized=False)] if found else [],
    )


def review(sets: PredictionSets, found: Evaluation | None) -> list[Section]:
    text = explain_measured_review(sets, found)
    if sets.unusual is not None and sets.unusual.any():
        text.append(
            f"{sets.unusual.sum():,} images are unlike any calibration image: {listing(sets.ids[sets.unusual])}."
        )
    return [Section("What needs a person", text)] if text else []


def predicted_shares(sets: PredictionSets) -> list[Section]:
    if sets.guarantee.multilabel:
        return []
    counts = np.bincount(sets.top, minlength=len(sets.classes))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    rows = [
        [sets.classes[index], f"{counts[index]:,}", f"{counts[index] / len(sets):.1%}"] for index in order
    ]
    return [Section("Predicted classes", [_COUNTED], tables=[Table(["top class", "images", "share"], rows)])]


def shift(sets: PredictionSets) -> list[Section]:
    signals = plot.signals_of(sets)
    if not signals and not sets.shift.images:
        return []
    # Bands mostly move together, so one chart stands for each thing that happened to them.
    of_bands = [change.signal for change in band_changes(sets.shift)]
    order = dict.fromkeys(["confidence", *of_bands, "share of nodata", "reconstruction loss"])
    charts = [
        Chart(
            f"The {name} of the new images and of the calibration images",
            partial(plot.draw_signal, name=name, before=signals[name][0], after=signals[name][1]),
            2.3,
        )
        for name in [name for name in order if name in signals][:_MOST_SIGNALS]
    ]
    return [Section("These images against the calibration's", explain_shift(sets.shift), charts)]


def radius(points: Sequence[SweepPoint], chosen: float) -> Section:
    text = [
        "What another radius would cost, with the same noise and calibration images.",
        "It is measured on a sample of these images, as they were given.",
        "If you choose a radius from it, certify again.",
    ]
    table = Table(["radius", "mean size"], [[rounded(p.radius), f"{p.mean_size:.2f}"] for p in points])
    chart = Chart("Mean set size against the radius", partial(plot.radius, points, chosen=chosen))
    return Section("Size against radius", text, [chart], [table])


def scene(layers: Layers) -> Section:
    height = 1.6 + 4.3 * float(np.clip(layers.top.shape[0] / layers.top.shape[1], 0.2, 1.3))
    charts = [
        Chart(f"A map of the {what}", partial(draw_layer, layers=layers, layer=layer), height)
        for layer, what in (("top", "top class"), ("size", "set size"))
    ]
    text = ["The promise is for the sets, not for the top class. Areas need labels: see coverset assess."]
    if layers.certified is not None:
        draw = partial(draw_layer, layers=layers, layer="certified")
        charts.append(Chart("A map of the cells that are certified", draw, height))
    return Section("The map", [*text, "White is nodata."], charts)


def examples(
    sets: PredictionSets, picture_of: Callable[[int], bytes | None], when: str = ""
) -> list[Section]:
    """The least certain images, and the misses. `picture_of` gives a JPEG or None for a row."""
    counts = sets.sizes
    ids = sets.ids
    truth = sets.labels
    uncertainty = np.zeros(len(sets))
    if sets.outputs is not None and sets.calibration is not None:
        uncertainty = sets.calibration.signals_of(sets.outputs)["top_neg_log_prob"]

    def names(indices: Iterable[int]) -> str:
        return listing((sets.classes[index] for index in indices), _MOST_NAMES) or "empty"

    def card(row: int) -> Card:
        likelihood = np.arange(len(sets.classes)) == sets.top[row]
        if sets.outputs is not None and sets.outputs.logits.shape[1] > 1:
            likelihood = sets.outputs.logits[row]
        kept = sorted(np.flatnonzero(sets.mask[row]).tolist(), key=lambda index: -float(likelihood[index]))
        true = (
            None if truth is None else names(np.flatnonzero(truth[row]) if truth.ndim > 1 else [truth[row]])
        )
        return Card(ids[row], names(kept), true, picture_of(row))

    def cards(rows: np.ndarray) -> list[Card]:
        return [card(row) for row in rows[:_MOST_CARDS]]

    order = np.lexsort((uncertainty, np.where(counts == 0, len(sets.classes), counts)))
    text = ["The largest sets, each with its likeliest class first. Look at these images first."]
    if when:
        text.append("The pictures show the images before the attack.")
    sections = [Section(f"The least certain images{when}", text, cards=cards(order[::-1]))]
    if truth is not None:
        missed = (
            ~sets.mask[np.arange(len(sets)), truth] if truth.ndim == 1 else (truth & ~sets.mask).any(axis=1)
        )
        text = [f"{missed.sum():,} of {len(sets):,} sets lack a true class."]
        if missed.any():
            text.append("The surest come first. A sure miss may be a wrong label.")
        sections.append(Section(f"The misses{when}", text, cards=cards(order[missed[order]])))
    return sections


def skipped(reasons: Mapping[str, str]) -> list[Section]:
    if not reasons:
        return []
    table = Table(["image", "reason"], list(reasons.items()))
    return [Section("Images without a set", [f"{len(reasons):,} could not be used."], tables=[table])]
