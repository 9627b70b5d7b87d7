"""The record that a sheet keeps of how its images were drawn, and what is lost if the sheet no longer fits it."""

import base64
import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from coverset.core.errors import CoversetError, warn
from coverset.core.provenance import Assumption
from coverset.core.tables import roles
from coverset.core.tables.columns import Table

COLUMN = f"{roles.OWN_PREFIX}draw"
VERSION = 1


@dataclass(frozen=True)
class Drawn:
    """One row's record. It is not shown as plain text, since the stratum is the model's answer.

    Attributes:
        id: the image's, as `predict` knows it.
        draw: a random name for the sheet.
        count, population: how many images were drawn, and from how many.
        stratum, share: in a stratified sample, the image's predicted class and that class's share of the whole.
    """

    id: str
    draw: str
    count: int
    population: int
    stratum: str | None = None
    share: float = 1.0

    def to_cell(self) -> str:
        return f"v{VERSION}" + base64.b64encode(json.dumps(astuple(self)).encode()).decode()


def read_draws(table: Table) -> list[Drawn | None] | None:
    """Each row's record, or None for a row that was added. None if the table has no such column.

    Raises:
        CoversetError: a record was changed.
    """
    column = roles.find_column(table.columns, [COLUMN])
    return None if column is None else [_read(text, row) for row, text in enumerate(column.texts())]


def _read(text: str, row: int) -> Drawn | None:
    if not text:
        return None
    try:
        match json.loads(base64.b64decode(text.removeprefix(f"v{VERSION}"), validate=True)):
            case [str(name), str(draw), int(count), int(population), str() | None as stratum, float(share)]:
                return Drawn(name, draw, count, population, stratum, share)
    except ValueError:
        pass
    raise CoversetError(
        f"The column {COLUMN} was changed in data row {row + 1}, or is of a newer coverset. "
        "Restore it, or draw the sample again."
    )


def why_not_random(rows: Sequence[Drawn | None]) -> str | None:
    """How these labelled rows differ from the sample that was drawn, if they do."""
    drawn = [row for row in rows if row]
    if len(drawn) < len(rows):
        return f"{len(rows) - len(drawn)} of the labelled images were added to the sheet, and not drawn at random"
    if len({(row.population, row.stratum is None) for row in drawn}) > 1:
        return "the sheet joins samples of different images or designs"
    wanted = sum({row.draw: row.count for row in drawn}.values())
    missing = wanted - len({(row.draw, row.id) for row in drawn})
    if missing > 0:
        return f"{missing} of the {wanted} images that were drawn have no label, and may be the hard ones"
    return None


def not_random(fault: str) -> Assumption:
    """What a calibration on a sample with this fault must say. The caller is warned."""
    warn(f"The sets are estimated, not exact, since {fault}.")
    return Assumption(f"Nothing is proved, since {fault}.", estimated=True)
