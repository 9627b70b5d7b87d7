from pathlib import Path
from typing import Annotated

from typer import Argument

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.printing import print_json, say


def run(
    stream: Annotated[Path, Argument(help="The state file of predict --stream.")],
    labels: Annotated[Path, Argument(help="A table of id and label.")],
    score: o.OwnScore = None,
    json: o.Json = False,
) -> None:
    """Feed true labels to a stream, in any order. A label that is fed twice counts once."""
    from coverset.data.tables import read_labels

    following = cs.Stream(path=stream, score=jobs.own_score(score))
    before = following.status.labelled
    status = following.update(*read_labels(labels, following.calibration.classes))
    if json:
        print_json(vars(status) | {"new_labels": status.labelled - before})
        return
    coverage = "" if status.coverage is None else f", and their sets covered {status.coverage:.3f}"
    say(
        f"Took {status.labelled - before} new labels. {status.labelled} of {status.issued} images have one{coverage}."
    )
