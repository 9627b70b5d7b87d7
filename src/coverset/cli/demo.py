from pathlib import Path
from typing import Annotated

from typer import Option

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
    from coverset.report.style import check_figure_path

    o.check_output(output)
    check_figure_path(output)
    from coverset import demo

    result = demo.run(output, seed=seed, announce=note)
    if json:
        print_json(
            {"fault": result.fault, "methods": result.rows, "figure": str(output), "data": demo.CREDIT}
        )
        return
    say("", f"The fault: {result.fault}. The target: {1 - demo.ALPHA:.0%} coverage.", "")
    print_table(
        ["sets", "guarantee", "clean: coverage", "size", "faulty: coverage", "size"],
        [vars(row).values() for row in result.rows],
    )
    say("", *demo.LEGEND, "", f"Wrote {output}. Data: {demo.CREDIT}")
