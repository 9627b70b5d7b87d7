"""`assess`: accuracy, class shares and areas, from predictions and a random sample of labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from coverset.assessment.estimates import Assessment, estimate
from coverset.assessment.labels import Labelled, Reading, all_classes, labels_of
from coverset.assessment.population import Described, Listed, Population, Totals
from coverset.assessment.survey import Survey
from coverset.core.classes import Classes
from coverset.core.conform import as_outputs
from coverset.core.errors import (
    CoversetError,
    check_positive,
    explaining_imports,
    listing,
    refuse_unused,
    warn,
)
from coverset.core.given import ClassNames
from coverset.core.inputs import as_names, frame_headers, to_numpy
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.storage.destinations import Kind, check_destinations
from coverset.workflows.inputs import as_path, files_of
from coverset.workflows.populations import open_predictions

# Where one class is nearly all, a good model is no better than chance either.
_LOPSIDED = 0.8
_OF_POLYGONS = (
    "Each polygon counts once, with the class that the map gives most of it. So the figures are of polygons like "
    "these, and not of the map, and there are no areas. For those, label points from coverset sample."
)


@explaining_imports()
def assess(
    predictions: Any,
    labels: Any = None,
    *,
    strata: Mapping[Any, float] | None = None,
    pixel_hectares: float | None = None,
    report: PathLike | None = None,
    command: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    id_prefix: str = "",
    layer: str | None = None,
    labels_crs: str | None = None,
    classes: ClassNames | None = None,
    kind: str | None = None,
    nodata: float | None = None,
) -> Assessment:
    """Estimate the accuracy, and each class's true share or area, from labels that were drawn at random.

    Args:
        predictions: all of them: sets, outputs, or the path of a file of those or of a map. Or just the predicted
            class (n,) of each labelled image.
        labels: the sheet from `sample`, or any table of labels with ids, or for a map with x and y or lon and lat;
            a GIS file of points or polygons;
            a dict or a series by id; or one for each prediction, with None where there is none. By default, those
            that came along.
        strata: with predicted classes alone, how many images or pixels of each class the whole has.
        pixel_hectares: with `strata`, the area of one of those.
        report, command: an HTML page to write, and the command line to show in it.
        label_column, id_column: those headers in the table of labels, where the usual names do not settle it.
        id_prefix: what `predict` put before each id, if that table's ids lack it.
        layer, labels_crs: the labels' layer and coordinate system, where their file does not settle those.
        classes, kind, nodata: what the predictions' file does not say, as for `read_outputs` and `read_pixels`.

    Returns:
        The figures, each with a 95% interval.

    Raises:
        CoversetError: a label is of no class or of no image, or there are under two.

    >>> predicted = ["Forest"] * 4 + ["Water"] * 4
    >>> result = assess(predicted, ["Forest"] * 3 + ["Water"] * 5, strata={"Forest": 80, "Water": 20})
    >>> round(result.accuracy.value, 2), round(result.shares["Water"].value, 2)
    (0.8, 0.4)
    """
    check_destinations([(report, Kind.REPORT)], lambda: (*files_of(predictions), *files_of(labels)))
    whole = _open(predictions, classes, kind, nodata, label_column if labels is None else None)
    if isinstance(whole, np.ndarray):
        refuse_unused(
            "on predicted classes",
            label_column=label_column,
            id_column=id_column,
            kind=kind,
            layer=layer,
            labels_crs=labels_crs,
        )
        result = _of_classes(whole, labels, strata, pixel_hectares, classes)
    else:
        refuse_unused("where all the predictions are given", strata=strata, pixel_hectares=pixel_hectares)
        if labels is None:
            labels = _own_labels(whole)
            label_column = None
        population = _population(whole)
        labelled = labels_of(
            population, labels, Reading(label_column, id_column, id_prefix, layer, labels_crs)
        )
        result = _of_sample(population, labelled, classes is not None)
    for doubt in result.doubts:
        warn(doubt)
    if report:
        from coverset.report.assessment import write_assessment

        write_assessment(result, report, as_path(predictions), as_path(labels), command)
    return result


def _open(
    predictions: Any,
    classes: ClassNames | None,
    kind: str | None,
    nodata: float | None,
    label_column: str | None,
) -> Population | PredictionSets | Outputs | np.ndarray:
    if path := as_path(predictions):
        names = None if classes is None else Classes.of(classes)
        found = open_predictions(path, {"classes": names, "kind": kind, "label_column": label_column}, nodata)
        if found is None:
            raise CoversetError(
                f"{path} holds images. Give their sets from predict, or their outputs from infer."
            )
        return found
    refuse_unused("unless the predictions are a raster", nodata=nodata)
    if isinstance(predictions, PredictionSets):
        refuse_unused("on sets", classes=classes, kind=kind)
        return predictions
    if frame_headers(predictions)[:2] == ["id", "classes"]:
        raise CoversetError("This frame holds sets. Give the sets themselves, or the path of their file.")
    if not isinstance(predictions, Outputs) and not frame_headers(predictions):
        values = to_numpy(predictions, "predictions")
        if values.ndim == 1 and (values.dtype.kind != "f" or np.array_equal(values, values.round())):
            return values
    outputs = as_outputs(predictions, classes)
    return replace(outputs, kind=kind) if kind else outputs


def _population(whole: Population | PredictionSets | Outputs) -> Population:
    if isinstance(whole, PredictionSets):
        return Listed.of_sets(whole)
    return Listed.of_outputs(whole) if isinstance(whole, Outputs) else whole


def _own_labels(whole: Population | PredictionSets | Outputs) -> np.ndarray:
    if isinstance(whole, Population) or whole.labels is None or whole.labels.ndim > 1:
        raise CoversetError("Give the labels with `labels=`. coverset sample draws a sheet to fill in.")
    return np.array(whole.classes, dtype=object)[whole.labels]


def _of_sample(population: Population, labelled: Labelled, named: bool) -> Assessment:
    _check_enough(len(labelled.numbers))
    if population.learnt_from is not None and (learnt := population.learnt_from[labelled.numbers].sum()):
        raise CoversetError(
            f"These sets were recalibrated on {learnt} of these labels, so they would look too good. Draw a new "
            "sample from other images, or assess the sets of the old calibration."
        )
    totals = population.totals
    seen = population.describe(labelled.numbers)
    classes, truth = all_classes(population.classes, labelled.names, population.open_ended)
    if labelled.of_polygons:
        return replace(
            estimate(classes, seen, truth, Survey.simple(len(truth)), None, "polygons"), doubts=[_OF_POLYGONS]
        )
    records = [record for record in labelled.records or () if record]
    faults = [labelled.fault]
    if any(record.population != totals.count for record in records):
        faults.append(
            f"the sample was drawn from {records[0].population:,} images, and these are {totals.count:,}"
        )
    design = "simple" if records else "unrecorded"
    survey = Survey(seen.top, totals.shares)
    if len(records) == len(truth) and all(record.stratum is not None for record in records):
        # The sheet's strata hold even if it was drawn from another model's predictions.
        _, first, members = np.unique([str(record.stratum) for record in records], True, True)
        shares = np.array([records[row].share for row in first])
        design = "stratified"
        survey = Survey(members, np.append(shares, max(0, 1 - shares.sum())))
    elif len(truth) == totals.count:
        # With every image labelled, the intervals are for the source that they all came from.
        survey = Survey.simple(len(truth))
        totals = replace(totals, covariates=np.empty((0, 0)))
    result = estimate(classes, seen, truth, survey, totals, design)
    if not (named or population.open_ended):
        _check_above_chance(result)
    doubts = [
        f"The estimates may be biased, and their intervals need not hold, since {each}."
        for each in faults
        if each
    ]
    return replace(result, doubts=doubts)


def _of_classes(
    predicted: np.ndarray,
    labels: Any,
    strata: Mapping[Any, float] | None,
    pixel_hectares: float | None,
    names: ClassNames | None,
) -> Assessment:
    if labels is None or as_path(labels):
        raise CoversetError("Beside predicted classes, give the true class of each, in the same order.")
    _check_enough(len(predicted))
    texts = as_names(predicted, len(predicted), "predictions").tolist()
    sizes = (
        dict(zip(as_names(list(strata), len(strata), "strata"), strata.values(), strict=True))
        if strata
        else {}
    )
    known = Classes.of(names) if names is not None else Classes(map(str, sizes or sorted(set(texts))))
    top = all_classes(known, texts, open_ended=False)[1]
    classes, truth = all_classes(known, as_names(labels, len(predicted), "labels").tolist(), names is None)
    seen = Described(top, np.empty((len(top), 0, 0)))
    if not sizes:
        refuse_unused("without `strata=`", pixel_hectares=pixel_hectares)
        return estimate(classes, seen, truth, Survey.simple(len(top)), None, "unrecorded")
    counts = np.bincount(all_classes(known, list(sizes), False)[1], list(sizes.values()), len(known))
    if not np.isfinite(counts).all() or (counts < 0).any() or not counts[top].all():
        empty = sorted({known[index] for index in top if not counts[index] > 0})
        raise CoversetError(
            f"`strata=` needs a size of at least 0 for each class, and above 0 for {listing(empty)}."
        )
    if pixel_hectares is not None:
        check_positive("`pixel_hectares=`", pixel_hectares)
    area = pixel_hectares and pixel_hectares * counts.sum()
    totals = Totals(int(counts.sum()), counts / counts.sum(), counts, np.empty((0, 0)), np.empty(0), area)
    return estimate(classes, seen, truth, Survey(top, counts), totals, "stratified")


def _check_above_chance(result: Assessment) -> None:
    """Classes without names are matched to labels by position, which a coding from 1 would silently upset."""
    chance = result.confusion.sum(axis=0) @ result.confusion.sum(axis=1)
    if (
        not result.classes.named
        and result.accuracy.value <= chance + result.accuracy.standard_error
        and chance < _LOPSIDED
    ):
        raise CoversetError(
            f"The predictions are right {result.accuracy.value:.0%} of the time, which is no better than chance. Their "
            "classes have no names, so the labels were taken to count from 0. Give each class's label, in order, "
            "with `classes=`."
        )


def _check_enough(labels: int) -> None:
    if labels < 2:
        raise CoversetError(f"An assessment needs two labels at the very least, and there are {labels}.")
