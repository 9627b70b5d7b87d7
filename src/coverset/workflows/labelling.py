"""The call behind `update`: feed labels to a stream."""

from pathlib import Path
from typing import NamedTuple

from coverset.core.paths import PathLike
from coverset.core.scores import ScoreFunction
from coverset.data.tables import read_labels
from coverset.online.stream import Stream, StreamStatus
from coverset.workflows.networks import own_score


class Updated(NamedTuple):
    """The result of `update`: the stream's status, and how many of the labels it had not had before."""

    status: StreamStatus
    new_labels: int


def update(
    stream: PathLike,
    labels: PathLike,
    *,
    score: ScoreFunction | str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    id_prefix: str = "",
) -> Updated:
    """Feed a table of ids and true labels to a stream. Rows whose label is still blank are passed over.

    Args:
        stream: the state file.
        labels: the table.
        score: your own score function, if the stream's calibration was made with one.
        label_column, id_column: the headers, if the table is ambiguous.
        id_prefix: what `predict` put before each id, if the table's ids lack it.

    Returns:
        The stream's status.

    Raises:
        CoversetError: an id is unknown, or a label contradicts an earlier one. No label then counts.
    """
    following = Stream(path=stream, score=own_score(score))
    before = following.status.labelled
    classes = following.calibration.classes
    ids, names = read_labels(Path(labels), classes, label_column=label_column, id_column=id_column)
    status = following.update([id_prefix + name for name in ids.tolist()], names)
    return Updated(status, status.labelled - before)
