from pathlib import Path
from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import note, print_json, print_table, say


def run(
    output: Annotated[Path, Option("--output", "-o", help="The figure to write.")] = Path(
        "coverset-demo.png"
    ),
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """See plain, adapted and certified sets on a real scene, offline."""
    from coverset.workflows.demonstration import ALPHA, CREDIT, LEGEND

    result = cs.workflows.demo(output=output, seed=seed, announce=note)
    if json:
        print_json({"fault": result.fault, "methods": result.rows, "figure": str(output), "data": CREDIT})
        return
    say("", f"The fault: {result.fault}. The target: {1 - ALPHA:.0%} coverage.", "")
    print_table(
        ["sets", "guarantee", "clean: coverage", "size", "faulty: coverage", "size"],
        [vars(row).values() for row in result.rows],
    )
    say("", *LEGEND, "", f"Wrote {output}. Data: {CREDIT}")
