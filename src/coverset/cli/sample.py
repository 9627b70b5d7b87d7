from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import print_json, print_table, say


def run(
    data: o.Data,
    output: o.Output,
    count: Annotated[
        int | None, Option("--count", "-n", help="How many images to draw: 100 by default.")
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
    """Draw images at random to label. Calibrating on them makes the sets exact again."""
    drawn, ranges = cs.workflows.sample(
        data,
        output=output,
        count=count,
        precision=precision,
        alpha=alpha,
        seed=seed,
        id_column=id_column,
        kind=kind,
        classes=parsing.class_names(classes),
    )
    if json:
        print_json({"images": drawn, "coverage_ranges": ranges})
        return
    say(
        f"Wrote {drawn} images to {output}. Fill in every label, skipping none, and calibrate on that file.",
        "",
    )
    say(
        f"Any number of labels gives at least {1 - alpha:.0%} coverage on average. In nine calibrations of ten, it is:"
    )
    print_table(["labels", "from", "to"], [(n, *ends) for n, ends in ranges.items()])
