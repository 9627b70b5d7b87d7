"""`write_report`: one offline page for sets, a map, a comparison or a stress test."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from coverset.assessment.estimates import MOST_CLASSES, estimate
from coverset.assessment.population import Described
from coverset.assessment.survey import Survey
from coverset.certified.certificate import Certificate
from coverset.core.comparison import Comparison
from coverset.core.errors import CoversetError, explaining_imports
from coverset.core.exclusions import calibration_rows
from coverset.core.given import BandNames, Images
from coverset.core.metrics import evaluate
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.data.sources import Source, open_source
from coverset.models.network import Network
from coverset.report import answers, assessment, plot, sections
from coverset.report.maps import layers_of
from coverset.report.page import Chart, Page, Section, Table, provenance, write_page
from coverset.report.thumbnails import thumbnail
from coverset.shift.default import examine
from coverset.storage.destinations import Kind, check_destination

if TYPE_CHECKING:
    from coverset.certified.stress import Stress

_ATTACKED = ", certified and under attack"


@explaining_imports()
def write_report(
    result: PredictionSets | Stress | list[Comparison] | PathLike,
    path: PathLike,
    *,
    labels: ArrayLike | None = None,
    images: Images | None = None,
    model: Network | None = None,
    image_bands: BandNames | None = None,
    made_from: Mapping[str, object] | None = None,
) -> None:
    """Write one HTML file that needs no network, and says first whether the sets can be trusted.

    Args:
        result: prediction sets, the result of `compare` or `stress`, or the path of a map.
        path: a name that ends in .html.
        labels: the sets' true classes, to show coverage and misses. By default, those that came along.
        images, image_bands: what the sets were made from, for thumbnails and a `Scene`'s map. The file then
            holds small copies of some images.
        model: with `images`, to show certified sets' size against the radius. That takes 1,000 more passes.
        made_from: facts to list beside the model and the date, such as the data and the command.

    Raises:
        CoversetError: an argument does not apply to `result`, or `path` is a file that is not a report.
    """
    check_destination(path, Kind.REPORT)
    sets = getattr(result, "attacked", result)
    if model is not None and (
        images is None or not isinstance(getattr(sets, "calibration", None), Certificate)
    ):
        raise CoversetError("model is for certified sets, and needs their images too.")
    if labels is not None and not isinstance(result, PredictionSets):
        raise CoversetError("Only prediction sets take labels.")
    if not isinstance(sets, PredictionSets):
        if images is not None or image_bands is not None:
            raise CoversetError("Only prediction sets and stress tests take images.")
        page = _of_other(result)
        page.sections.append(provenance(made_from or {}))
        write_page(page, path)
        return
    if labels is not None:
        sets = replace(sets, labels=sets.true_classes(labels))
    stressed = hasattr(result, "attacked")
    page = _of_stress(result) if stressed else _of_sets(sets)  # type: ignore[arg-type]
    source = None if images is None else open_source(images, image_bands=image_bands)
    page.sections.extend(_of_images(sets, source, model, _ATTACKED if stressed else ""))
    page.sections.extend(sections.skipped(sets.skipped))
    record = sets.calibration and sets.calibration.model
    page.sections.append(provenance({"model": record and record.short_name, **(made_from or {})}))
    write_page(page, path)


def _of_other(result: object) -> Page:
    if isinstance(result, str | os.PathLike):
        return _of_map(result)
    if isinstance(result, list) and result and isinstance(result[0], Comparison):
        return _of_methods(result)
    raise CoversetError(
        "A report is of prediction sets, a map's path, or the result of compare or stress, "
        f"not {type(result).__name__}."
    )


def _facts(sets: PredictionSets) -> dict[str, str]:
    facts = {
        "guarantee": sets.guarantee.kind,
        "target": f"{100 * sets.guarantee.level:g}%",
        "images": f"{len(sets):,}",
    }
    facts["classes"] = f"{len(sets.classes):,}"
    if len(sets):
        facts["mean set size"] = f"{sets.sizes.mean():.2f}"
    if sets.estimated_accuracy and sets.labels is None:
        facts["estimated accuracy"] = str(sets.estimated_accuracy)
    if sets.accepted is not None and len(sets):
        facts["to review"] = f"{np.mean(~sets.accepted):.0%}"
    if sets.calibration:
        facts["calibration images"] = f"{sets.calibration.image_count:,}"
    return facts


def _of_sets(sets: PredictionSets) -> Page:
    if not len(sets):
        answer = answers.Answer("no", "There are no sets.", "No image could be used.")
        return Page(answer, str(sets.guarantee), _facts(sets))
    calibration = sets.calibration
    if not sets.shift.images and calibration and sets.outputs:  # `Calibration.predict` tests nothing
        sets = sets.tested(examine(calibration, sets.outputs).shift)
    found = None if sets.labels is None else evaluate(sets)
    if found:
        trained_on = sets.outputs.signals.trained_on if sets.outputs else None
        answer = answers.with_labels(found, 0 if trained_on is None else int(np.sum(trained_on)))
    else:
        partly_certified = 0 < len(sets.unproved) < len(sets)
        answer = answers.without_labels(sets.guarantee.kind, sets.shift, sets.adapted, partly_certified)
    parts = [
        *(sections.coverage(found) if found else []),
        sections.sizes(sets.sizes, found),
        *sections.review(sets, found),
        *(_assessed(sets) if found and not found.in_sample else sections.predicted_shares(sets)),
        *sections.shift(sets),
    ]
    facts = _facts(sets) | ({"accuracy": f"{found.accuracy:.1%}"} if found else {})
    return Page(answer, str(sets.guarantee), facts, parts)


def _assessed(sets: PredictionSets) -> list[Section]:
    if sets.labels is None or sets.guarantee.multilabel or len(sets) < 2 or len(sets.classes) > MOST_CLASSES:
        return []
    rows = np.flatnonzero(~calibration_rows(sets))
    seen = Described(sets.top[rows], np.empty((len(rows), 0, 0)))
    result = estimate(sets.classes, seen, sets.labels[rows], Survey.simple(len(rows)), None, "unrecorded")
    return [*assessment.accuracies(result), assessment.shares(result)]


def _of_stress(result: Stress) -> Page:
    rows = [
        [
            condition,
            plain.coverage,
            certified.coverage,
            f"{plain.mean_size:.2f}",
            f"{certified.mean_size:.2f}",
        ]
        for (condition, plain), certified in zip(result.plain.items(), result.certified.values(), strict=True)
    ]
    overview = Section(
        "Plain and certified sets",
        [
            "Each image got a fault of its class's full radius: once at random, and once chosen to do most harm."
        ],
        [
            Chart(
                "Coverage on clean, randomly faulty and attacked images",
                partial(plot.stress, result),
                2.4,
            )
        ],
        [Table(["images", "plain coverage", "certified coverage", "plain size", "certified size"], rows)],
    )
    sets = result.attacked
    found = result.certified["attack"]
    parts = [overview, *sections.coverage(found, _ATTACKED), sections.sizes(sets.sizes, found, _ATTACKED)]
    return Page(answers.under_stress(result), str(sets.guarantee), _facts(sets), parts)


def _of_images(
    sets: PredictionSets, source: Source | None, model: Network | None, when: str
) -> list[Section]:
    if not len(sets):
        return []
    if source is None:
        return sections.examples(sets, lambda _: None, when)
    from coverset.data.scenes import Scene

    parts = []
    places = source.places(sets.ids)
    calibration = sets.calibration
    if model is not None and isinstance(calibration, Certificate) and calibration.threat.largest:
        from coverset.certified.sweep import size_by_radius

        parts.append(sections.radius(size_by_radius(sets, model, source), calibration.threat.largest))
    if isinstance(source, Scene):
        parts.append(sections.scene(layers_of(sets, source)))
    record = calibration.model if calibration else None
    names = source.description.image_bands or (record.preprocessing.bands if record else None)
    statistics = calibration.signals.bands if calibration else None
    count = len(names) if names else None if statistics is None else statistics.shape[1]
    return parts + sections.examples(
        sets, lambda row: thumbnail(source, int(places[row]), count, names), when
    )


def _of_map(path: PathLike) -> Page:
    layers = layers_of(path)
    shown = layers.size.compressed()
    parts = [sections.sizes(shown, when=", at the map's resolution here")] if shown.size else []
    answer = answers.without_labels(layers.kind, layers.shift, layers.adapted, layers.certified is not None)
    facts = {"guarantee": layers.kind, "classes": f"{len(layers.classes):,}"}
    return Page(answer, layers.promise, facts, [*parts, sections.scene(layers)])


def _of_methods(rows: list[Comparison]) -> Page:
    charts = [
        Chart(
            f"Each method's {measure}",
            partial(plot.comparison, rows, measure=measure),
            sections.rows_height(len(rows)),
        )
        for measure in plot.MEASURES
    ]
    target = f"{100 * rows[0].target:g}%"
    text = [
        "Each method was calibrated on a random half of the images and tested on the other, many times over."
    ]
    return Page(
        answers.of_methods(rows),
        f"An exact method's sets hold the true class for at least {target} of images, on average over calibrations.",
        {"target": target, "methods": str(len(rows))},
        [Section("The methods", text, charts, [Table(Comparison.HEADER, [row.cells for row in rows])])],
    )
