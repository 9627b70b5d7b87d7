from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.printing import print_json, print_table, say


def run(
    data: Annotated[Path, Argument(help="Saved outputs with labels. For images, run infer first.")],
    methods: Annotated[
        str, Option(help="Comma-separated, each SCORE or SCORE/BY, such as aps/cluster.")
    ] = "lac,aps,raps,saps,lac/class",
    alpha: o.Alpha = 0.1,
    splits: Annotated[int, Option(help="Random splits into halves.")] = 20,
    allow_empty: o.AllowEmpty = False,
    classes: o.ClassNames = None,
    seed: o.Seed = 0,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Put ways to calibrate side by side, over repeated splits of your own data."""
    o.check_report(report, data)
    outputs, names = (
        cs.read_outputs(data, classes=jobs.class_names(classes)),
        [name.strip() for name in methods.split(",")],
    )
    rows = cs.compare(outputs, methods=names, alpha=alpha, splits=splits, allow_empty=allow_empty, seed=seed)
    if report:
        cs.write_report(rows, report)
    if json:
        print_json({"methods": rows})
        return
    print_table(rows[0].HEADER, [row.cells for row in rows])
    say(
        "", "+/- is the spread from split to split. If you choose from this table, calibrate on other images."
    )
