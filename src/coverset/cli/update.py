from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import print_json, say


def run(
    stream: Annotated[Path, Argument(help="The state file of predict --stream.")],
    labels: Annotated[Path, Argument(help="A table of id and label, or the sheet from sample.")],
    score: o.OwnScore = None,
    label_column: o.LabelColumn = None,
    id_column: o.IdColumn = None,
    id_prefix: o.TablePrefix = "",
    json: o.Json = False,
) -> None:
    """Feed true labels to a stream, in any order. A label that is fed twice counts once."""
    status, new = cs.workflows.update(
        stream, labels, score=score, label_column=label_column, id_column=id_column, id_prefix=id_prefix
    )
    if json:
        print_json(asdict(status) | {"new_labels": new})
        return
    coverage = "" if status.coverage is None else f", and their sets covered {status.coverage:.3f}"
    say(f"Took {new} new labels. {status.labelled} of {status.issued} images have one{coverage}.")
