from pathlib import Path
from typing import Annotated

from typer import Argument

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import print_json, print_table, say


def run(
    file: Annotated[Path, Argument(help="A file made by calibrate, certify or infer.")], json: o.Json = False
) -> None:
    """Show what a calibration holds and promises."""
    facts = cs.workflows.inspect(file)
    if json:
        print_json(facts)
        return
    cells = facts.pop("thresholds", [])
    facts["classes"] = len(facts["classes"])
    say(
        *(
            f"{name.replace('_', ' ')}: {value}"
            for name, value in facts.items()
            if value not in (None, {}, []) and name != "tuning"
        )
    )
    if cells:
        say("")
        print_table(list(cells[0]), [cell.values() for cell in cells])
