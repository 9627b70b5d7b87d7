"""Read back a file that `write_sets` wrote."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.inputs import text_array
from coverset.core.sets import LEARNT_FROM
from coverset.core.tables.cells import unescaped
from coverset.storage.destinations import Kind, kind_of

_HEADERS = {b"classes", b"size", b"guarantee", b"note"}
_START_BYTES = 2000
_JOINED_NAME = re.compile(r"(?:\\.|[^|\\])+")


class SavedSets(NamedTuple):
    """The rows that have a set. `classes` are those that occur, and `probabilities` those of the top classes."""

    classes: Classes
    ids: np.ndarray
    top: np.ndarray
    mask: np.ndarray
    probabilities: np.ndarray | None
    learnt_from: np.ndarray


def read_sets(path: Path) -> SavedSets:
    """The sets in a .csv, .jsonl or .parquet file.

    Raises:
        CoversetError: it has no top classes, as files of the first release do not.
    """
    try:
        rows = [row for row in _rows(path) if row["guarantee"]]
        if any("top" not in row for row in rows):
            raise CoversetError(
                "It has no column of top classes. Run predict again, or give the saved outputs."
            )
        classes = Classes(sorted({name for row in rows for name in (row["top"], *row["classes"])}))
        sure = [row["probability"] for row in rows]
        probabilities = None if {None, ""} & set(sure) else np.array(sure, dtype=np.float64)
        if probabilities is not None and not np.all((probabilities >= 0) & (probabilities <= 1)):
            raise CoversetError("Its probabilities must lie from 0 to 1. Run predict again.")
    except (KeyError, TypeError, ValueError) as error:
        cause = error if isinstance(error, CoversetError) else f"It is not as predict wrote it ({error})."
        raise CoversetError(f"{path}: {cause}") from None
    index_of = {name: index for index, name in enumerate(classes)}
    mask = np.zeros((len(rows), len(classes)), dtype=bool)
    for place, row in enumerate(rows):
        mask[place, [index_of[name] for name in row["classes"]]] = True
    top = np.array([index_of[row["top"]] for row in rows], dtype=np.int64)
    learnt_from = np.array([LEARNT_FROM in (row.get("note") or "") for row in rows], dtype=bool)
    return SavedSets(classes, text_array([row["id"] for row in rows]), top, mask, probabilities, learnt_from)


def _rows(path: Path) -> list[dict[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path).to_pylist()
    if suffix == ".jsonl":
        with path.open("rb") as file:
            return [json.loads(line) for line in file if line.strip()]
    from coverset.data.sheets import read_sheet

    columns = {column.key: list(map(unescaped, column.texts())) for column in read_sheet(path).columns}
    rows: list[dict[str, Any]] = [
        dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
    ]
    for row in rows:
        row["classes"] = [re.sub(r"\\(.)", r"\1", name) for name in _JOINED_NAME.findall(row["classes"])]
        row["probability"] = row.get("probability", "").replace(",", ".")  # a spreadsheet may have saved it
    return rows


def holds_sets(path: Path) -> bool:
    """Whether the file is one of sets, perhaps saved again by a spreadsheet."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START_BYTES).replace(b"\0", b"").lower()
    return set(re.findall(rb"\w+", start)) >= _HEADERS or kind_of(path) is Kind.SETS
