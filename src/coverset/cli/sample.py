from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import print_json, print_table, say


def run(
    data: Annotated[
        Path, Argument(help="A folder of images, a manifest, saved outputs, a file of sets or a map.")
    ],
    output: o.Output,
    count: Annotated[
        int | None, Option("--count", "-n", help="How many images to draw: 100 by default.")
    ] = None,
    stratify: Annotated[
        bool, Option("--stratify", help="Draw from each predicted class, so that rare ones get labels.")
    ] = False,
    margin: Annotated[
        float | None, Option(help="Draw enough for assess to give the accuracy within this, such as 0.03.")
    ] = None,
    expected_accuracy: Annotated[
        float | None, Option(help="With --margin: 0.5, the default, is enough for any.")
    ] = None,
    precision: Annotated[
        float | None, Option(help="Draw enough for a coverage within this of the target, such as 0.02.")
    ] = None,
    alpha: o.Alpha = 0.1,
    seed: Annotated[int | None, Option(min=0, help="Repeat a draw.")] = None,
    id_column: o.IdColumn = None,
    kind: o.OutputsKind = None,
    classes: o.ClassNames = None,
    json: o.Json = False,
) -> None:
    """Draw images or pixels at random to label, for calibrate, update and assess."""
    drawn, ranges, strata = cs.workflows.sample(
        data,
        output=output,
        count=count,
        stratify=stratify,
        margin=margin,
        expected_accuracy=expected_accuracy,
        precision=precision,
        alpha=alpha,
        seed=seed,
        id_column=id_column,
        kind=kind,
        classes=parsing.class_names(classes),
    )
    if json:
        print_json({"images": drawn, "coverage_ranges": ranges, "strata": strata})
        return
    say(
        f"Wrote {drawn} images to {output}. Fill in every label, skipping none.",
        "",
    )
    if strata:
        print_table(["predicted class", "drawn"], strata.items())
        return
    say(
        f"Any number of labels gives at least {1 - alpha:.0%} coverage on average. In nine calibrations of ten, it is:"
    )
    print_table(["labels", "from", "to"], [(n, *ends) for n, ends in ranges.items()])
