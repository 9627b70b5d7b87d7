from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import print_json, print_table, say

if TYPE_CHECKING:
    from coverset.assessment.estimates import Assessment

_LABELS_HELP = (
    "The sheet from sample, or a table of labels with ids, or for a map with places, or a GIS file."
)
_MOST_IN_MATRIX = 12


def run(
    context: Context,
    predictions: Annotated[Path, Argument(help="A file of sets, saved outputs, or a map.")],
    labels: Annotated[Path | None, Option(help=_LABELS_HELP)] = None,
    label_column: o.LabelColumn = None,
    id_column: o.IdColumn = None,
    id_prefix: o.TablePrefix = "",
    layer: o.Layer = None,
    labels_crs: o.LabelsCrs = None,
    kind: o.OutputsKind = None,
    classes: o.ClassNames = None,
    nodata: o.Nodata = None,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Estimate the accuracy, and each class's share or area, from labels that were drawn at random."""
    result = cs.workflows.assess(
        predictions,
        labels,
        label_column=label_column,
        id_column=id_column,
        id_prefix=id_prefix,
        layer=layer,
        labels_crs=labels_crs,
        kind=kind,
        classes=parsing.class_names(classes),
        nodata=nodata,
        report=report,
        command=context.obj,
    )
    if json:
        print_json(result)
        return
    trust = ", which are taken to be drawn at random" if result.design == "unrecorded" else ""
    say(f"Accuracy {_cell(result.accuracy)}, from {result.labels} labels{trust}. Intervals are at 95%.", "")
    _print_classes(result)
    if len(result.classes) <= _MOST_IN_MATRIX:
        say("", "Labels by predicted class (rows) and true class (columns):")
        print_table(
            ["", *result.classes],
            [[name, *row] for name, row in zip(result.classes, result.counts, strict=True)],
        )


def _cell(found: cs.Estimate | None, form: str = ".3f") -> str:
    return "" if found is None else format(found, form)


def _print_classes(result: Assessment) -> None:
    names = sorted(result.classes, key=lambda name: -result.shares[name].value)
    areas = result.hectares
    rows = [
        [
            name,
            _cell(result.shares[name]),
            result.predicted_shares[name],
            *([_cell(areas[name], ",.0f")] if areas else []),
        ]
        for name in names
    ]
    print_table(["class", "true share", "as predicted", *(["hectares"] if areas else [])], rows)
    say("")
    rows = [
        [name, _cell(result.users_accuracy.get(name)), _cell(result.producers_accuracy.get(name))]
        for name in names
    ]
    print_table(["class", "user's accuracy", "producer's accuracy"], rows)
