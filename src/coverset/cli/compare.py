from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import print_json, print_table, say
from coverset.core.comparison import DEFAULT_METHODS


def run(
    data: Annotated[Path, Argument(help="Saved outputs with labels. For images, run infer first.")],
    methods: Annotated[
        str, Option(help="Comma-separated, each SCORE or SCORE/BY, such as aps/cluster.")
    ] = ",".join(DEFAULT_METHODS),
    alpha: o.Alpha = 0.1,
    splits: Annotated[int, Option(help="Random splits into halves.")] = 20,
    allow_empty: o.AllowEmpty = False,
    classes: o.ClassNames = None,
    label_column: o.LabelColumn = None,
    id_column: o.IdColumn = None,
    kind: o.OutputsKind = None,
    seed: o.Seed = 0,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Put ways to calibrate side by side, over repeated splits of your own data."""
    rows = cs.workflows.compare(
        data,
        methods=[name.strip() for name in methods.split(",")],
        alpha=alpha,
        splits=splits,
        allow_empty=allow_empty,
        classes=parsing.class_names(classes),
        label_column=label_column,
        id_column=id_column,
        kind=kind,
        seed=seed,
        report=report,
    )
    if json:
        print_json({"methods": rows})
        return
    print_table(rows[0].HEADER, [row.cells for row in rows])
    say(
        "", "+/- is the spread from split to split. If you choose from this table, calibrate on other images."
    )
