"""`write_report`: one offline page for sets, a map, a comparison or a stress test."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import coverset as cs
from coverset.core.bands import band_names
from coverset.core.comparison import Comparison
from coverset.core.errors import CoversetError, explaining_imports
from coverset.core.metrics import evaluate
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.report import answers, plot, sections
from coverset.report.maps import layers_of
from coverset.report.page import Chart, Page, Section, Table, write_page
from coverset.report.style import check_report_path
from coverset.shift.detection import detect
from coverset.shift.signals import shared_signals

_ATTACKED = ", certified and under attack"


@explaining_imports()
def write_report(
    result: Any,
    path: PathLike,
    *,
    labels: Any = None,
    images: Any = None,
    model: Any = None,
    image_bands: Any = None,
) -> None:
    """Write one HTML file that needs no network, and says first whether the sets can be trusted.

    result: prediction sets, the result of `compare` or `stress`, or the path of a map.
    labels: the sets' true classes, to show coverage and misses. By default, those that came along.
    images: what the sets were made from, for thumbnails and a `Scene`'s map. The file then holds small
        copies of some images.
    model: with `images`, to show certified sets' size against the radius. That takes 1,000 more passes.
    """
    check_report_path(Path(path))
    sets = getattr(result, "attacked", result)
    if model is not None and (
        images is None or not isinstance(getattr(sets, "calibration", None), cs.Certificate)
    ):
        raise CoversetError("model is for certified sets, and needs their images too.")
    if labels is not None and not isinstance(result, PredictionSets):
        raise CoversetError("Only prediction sets take labels.")
    if isinstance(sets, PredictionSets):
        if labels is not None:
            sets = replace(sets, labels=sets.true_classes(labels))
        page, when = (
            (_of_sets(sets), "") if isinstance(result, PredictionSets) else (_of_stress(result), _ATTACKED)
        )
        page.sections.extend(
            [*_of_images(sets, images, model, image_bands, when), *sections.skipped(sets.skipped)]
        )
    elif images is not None or image_bands is not None:
        raise CoversetError("Only prediction sets and stress tests take images.")
    elif isinstance(result, str | os.PathLike):
        page = _of_map(result)
    elif isinstance(result, list) and result and isinstance(result[0], Comparison):
        page = _of_methods(result)
    else:
        raise CoversetError(
            "A report is of prediction sets, a map's path, or the result of compare or stress, "
            f"not {type(result).__name__}."
        )
    write_page(page, path)


def _facts(sets: PredictionSets) -> dict[str, str]:
    facts = {
        "guarantee": sets.guarantee.kind,
        "target": f"{100 * sets.guarantee.level:g}%",
        "images": f"{len(sets):,}",
    }
    facts["classes"] = f"{len(sets.classes):,}"
    if len(sets):
        facts["mean set size"] = f"{sets.sizes.mean():.2f}"
    if sets.calibration:
        facts["calibration images"] = f"{sets.calibration.image_count:,}"
    return facts


def _shift_found(sets: PredictionSets) -> dict[str, Any]:
    """What the adapter found, or else what its test finds now. Weights already allow for a shift."""
    calibration = sets.calibration
    if not isinstance(calibration, cs.Calibration) or sets.outputs is None or calibration.weights is not None:
        return {}
    noted = calibration.adaptation.diagnostics if calibration.adaptation else {}
    # An adapter that changed nothing may have looked at other images than these.
    if "verdict" in noted and calibration.adaptation and calibration.adaptation.changes_sets:
        return noted
    return detect(calibration, shared_signals(calibration, sets.outputs)).to_dict() | {
        name: noted[name] for name in noted.keys() & {"severity"}
    }


def _of_sets(sets: PredictionSets) -> Page:
    promise = str(sets.guarantee)
    if not len(sets):
        return Page(
            answers.Answer("no", "There are no sets.", "No image could be used."), promise, _facts(sets)
        )
    shift, found = _shift_found(sets), None
    answer, parts = answers.without_labels(sets.guarantee.kind, shift), []
    if sets.labels is not None:
        found, signals = evaluate(sets), dict(sets.outputs.signals) if sets.outputs else {}
        answer = answers.with_labels(found, int(np.sum(signals.get("trained_on", 0))))
        parts = sections.coverage(found)
    return Page(
        answer,
        promise,
        _facts(sets),
        [*parts, sections.sizes(sets.sizes, found), *sections.shift(sets, shift)],
    )


def _of_stress(result: Any) -> Page:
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
                lambda ax: plot.stress(result, ax=ax),
                2.4,
            )
        ],
        [Table(["images", "plain coverage", "certified coverage", "plain size", "certified size"], rows)],
    )
    sets, found = result.attacked, result.certified["attack"]
    parts = [overview, *sections.coverage(found, _ATTACKED), sections.sizes(sets.sizes, found, _ATTACKED)]
    return Page(answers.under_stress(result), str(sets.guarantee), _facts(sets), parts)


def _of_images(sets: PredictionSets, images: Any, model: Any, image_bands: Any, when: str) -> list[Section]:
    if not len(sets):
        return []
    if images is None:
        return sections.examples(sets, lambda _: None, when)
    from coverset.data.scenes import Scene
    from coverset.data.sources import open_source
    from coverset.report.thumbnails import thumbnail

    source, parts = open_source(images), []
    places = source.places(sets.ids)
    if model is not None and isinstance(sets.calibration, cs.Certificate) and sets.calibration.threat.largest:
        points = cs.size_by_radius(sets, model, source, image_bands=image_bands)
        parts.append(sections.radius(points, sets.calibration.threat.largest))
    if isinstance(source, Scene):
        parts.append(sections.scene(layers_of(sets, source)))
    plain = sets.calibration
    names = band_names(image_bands) or (plain.model.preprocessing.bands if plain and plain.model else None)
    count = plain.signals["bands"].shape[1] if plain and "bands" in plain.signals else None
    count = len(names) if names else count
    return parts + sections.examples(
        sets, lambda row: thumbnail(source, int(places[row]), count, names), when
    )


def _of_map(path: PathLike) -> Page:
    layers = layers_of(path)
    shown, facts = layers.size.compressed(), {"guarantee": layers.kind, "classes": f"{len(layers.classes):,}"}
    parts = [sections.sizes(shown, when=", at the map's resolution here")] if shown.size else []
    return Page(
        answers.without_labels(layers.kind, {}), layers.promise, facts, [*parts, sections.scene(layers)]
    )


def _of_methods(rows: list[Comparison]) -> Page:
    charts = [
        Chart(
            f"Each method's {measure}",
            lambda ax, measure=measure: plot.comparison(rows, measure=measure, ax=ax),  # type: ignore[misc]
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
