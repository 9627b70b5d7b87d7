"""The calls behind `sample` and `update`: draw images to label, and feed labels to a stream."""

from pathlib import Path
from typing import NamedTuple, Unpack

from coverset.core.errors import refuse_unused
from coverset.core.paths import PathLike
from coverset.core.planning import coverage_range, images_for
from coverset.core.scores import ScoreFunction
from coverset.data.tables import read_labels
from coverset.online.stream import Stream, StreamStatus
from coverset.storage.outputs import saved_outputs
from coverset.storage.sample_sheet import write_sample
from coverset.workflows.networks import own_score
from coverset.workflows.options import TableOptions, check_known, given

_DEFAULT_COUNT = 100
_USUAL_COUNTS = (30, 100, 300)


class Sampled(NamedTuple):
    """The result of `sample`: how many images were drawn, and the `coverage_range` of a few counts."""

    images: int
    coverage_ranges: dict[int, tuple[float, float]]


class Updated(NamedTuple):
    """The result of `update`: the stream's status, and how many of the labels it had not had before."""

    status: StreamStatus
    new_labels: int


def sample(
    data: PathLike,
    *,
    output: PathLike,
    count: int | None = None,
    precision: float | None = None,
    alpha: float = 0.1,
    seed: int | None = None,
    **options: Unpack[TableOptions],
) -> Sampled:
    """Draw images at random, and write a sheet with a blank label for each. `calibrate` reads it once filled in.

    Args:
        data: a folder, a manifest, or saved outputs.
        output: a new CSV file.
        count: how many to draw (100), or all if there are fewer.
        precision, alpha: or draw enough for a coverage within `precision` of 1 - alpha.
        seed: repeats a draw.
        options: see `TableOptions`.

    Returns:
        The number drawn, and what a few numbers of labels would buy.

    Raises:
        CoversetError: `output` exists, since it may hold labels.
    """
    check_known(options, TableOptions)
    if precision is not None:
        refuse_unused("with `precision=`", count=count)
        count = images_for(precision, alpha)
    ranges = {n: coverage_range(n, alpha) for n in _USUAL_COUNTS}
    path = Path(data).expanduser()
    outputs = saved_outputs(path, None, **given(options, TableOptions))
    wanted = _DEFAULT_COUNT if count is None else count
    drawn = write_sample(path if outputs is None else outputs, wanted, Path(output), seed)
    if drawn:
        ranges[drawn] = coverage_range(drawn, alpha)
    return Sampled(drawn, dict(sorted(ranges.items())))


def update(
    stream: PathLike,
    labels: PathLike,
    *,
    score: ScoreFunction | str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> Updated:
    """Feed a table of ids and true labels to a stream. Rows whose label is still blank are passed over.

    Args:
        stream: the state file.
        labels: the table.
        score: your own score function, if the stream's calibration was made with one.
        label_column, id_column: the headers, if the table is ambiguous.

    Returns:
        The stream's status.

    Raises:
        CoversetError: an id is unknown, or a label contradicts an earlier one. No label then counts.
    """
    following = Stream(path=stream, score=own_score(score))
    before = following.status.labelled
    classes = following.calibration.classes
    ids, names = read_labels(Path(labels), classes, label_column=label_column, id_column=id_column)
    status = following.update(ids, names)
    return Updated(status, status.labelled - before)
