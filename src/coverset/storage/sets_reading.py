"""Read back a file that `write_sets` wrote."""

import json
import re
from collections.abc import Collection
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coverset.core.class_names import folded
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, naming
from coverset.core.inputs import text_array
from coverset.core.sets import LEARNT_FROM
from coverset.core.tables.cells import unescaped
from coverset.storage.destinations import Kind, kind_of

HEADERS = {"classes", "size", "guarantee"}
_USED = ("id", "classes", "guarantee", "note", "top", "probability")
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
    skipped: frozenset[str]


def read_sets(path: Path) -> SavedSets:
    """The sets in a .csv, .jsonl or .parquet file.

    Raises:
        CoversetError: it has no top classes, as files of the first release do not.
    """
    try:
        return _sets(_columns(path))
    except (KeyError, TypeError, ValueError) as error:
        cause = error if isinstance(error, CoversetError) else f"It is not as predict wrote it ({error})."
        raise CoversetError(f"{path}: {cause}") from None


def _sets(columns: dict[str, list[Any]]) -> SavedSets:
    has_set = columns["guarantee"]
    skipped = frozenset(name for name, kind in zip(columns["id"], has_set, strict=True) if not kind)
    if skipped:
        columns = {name: list(compress(cells, has_set)) for name, cells in columns.items()}
    if "top" not in columns:
        raise CoversetError("It has no column of top classes. Run predict again, or give the saved outputs.")
    # Few sets are distinct, so each is turned into a row of the mask once.
    distinct = {names: place for place, names in enumerate(dict.fromkeys(columns["classes"]))}
    classes = Classes(sorted(set(columns["top"]).union(*distinct)))
    index_of = {name: index for index, name in enumerate(classes)}
    masks = np.zeros((len(distinct), len(classes)), dtype=bool)
    for names, place in distinct.items():
        masks[place, [index_of[name] for name in names]] = True
    notes = columns.get("note", [""] * len(columns["id"]))
    return SavedSets(
        classes,
        ids=text_array(columns["id"]),
        top=np.array([index_of[name] for name in columns["top"]], dtype=np.int64),
        mask=masks[[distinct[names] for names in columns["classes"]]],
        probabilities=_probabilities(columns.get("probability", [None])),
        learnt_from=np.array([LEARNT_FROM in (note or "") for note in notes], dtype=bool),
        skipped=skipped,
    )


def _probabilities(cells: list[Any]) -> np.ndarray | None:
    if None in cells or "" in cells:
        return None
    values = np.array(cells, dtype=np.float64)
    if not np.all((values >= 0) & (values <= 1)):
        raise CoversetError("Its probabilities must lie from 0 to 1. Run predict again.")
    return values


def _columns(path: Path) -> dict[str, list[Any]]:
    """The cells by their column's name, with each set as a tuple of names."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(path)
        columns = {name: table[name].to_pylist() for name in _USED if name in table.column_names}
    elif suffix == ".jsonl":
        with path.open("rb") as file:
            rows = [json.loads(line) for line in file if line.strip()]
        names = [name for name in _USED if not rows or name in rows[0]]
        columns = {name: [row[name] for row in rows] for name in names}
    else:
        return _sheet_columns(path)
    return columns | {"classes": [tuple(names or ()) for names in columns["classes"]]}


def _sheet_columns(path: Path) -> dict[str, list[Any]]:
    from coverset.data.sheets import read_sheet

    used = [column for column in read_sheet(path).columns if column.key in _USED]
    columns: dict[str, list[Any]] = {column.key: list(map(unescaped, column.texts())) for column in used}
    names_in = {cell: _split_names(cell) for cell in set(columns["classes"])}
    tops = set(columns.get("top", ()))
    spelt = _first_spellings(names_in.values(), tops)
    names_in = {cell: tuple(spelt[name] for name in names) for cell, names in names_in.items()}
    columns["classes"] = [names_in[cell] for cell in columns["classes"]]
    if tops:
        columns["top"] = [spelt[name] for name in columns["top"]]
    if "probability" in columns:  # a spreadsheet may have saved it with commas
        columns["probability"] = [cell.replace(",", ".") for cell in columns["probability"]]
    return columns


def _first_spellings(sets: Collection[tuple[str, ...]], tops: set[str]) -> dict[str, str]:
    """Each name as predict wrote it. A spreadsheet or pandas turns a lone 05 into 5 or 5.0, but leaves 05|07."""
    joined = {name for names in sets if len(names) > 1 for name in names}
    alone = {names[0] for names in sets if len(names) == 1}
    by_number = {folded(name): name for name in (*sorted(alone), *sorted(joined)) if folded(name).isdecimal()}
    respelt = {name: by_number.get(folded(name), name) for name in alone | tops}
    return respelt | {name: name for name in joined}


def _split_names(joined: str) -> tuple[str, ...]:
    return tuple(re.sub(r"\\(.)", r"\1", name) for name in _JOINED_NAME.findall(joined))


def holds_sets(path: Path) -> bool:
    """Whether the file is one of sets, perhaps saved again by a spreadsheet."""
    if not path.is_file():
        return False
    if path.suffix.lower() == ".xlsx":
        from coverset.data.sheets import read_sheet

        with naming(path):
            return {column.key for column in read_sheet(path).columns} >= HEADERS
    with path.open("rb") as file:
        start = file.read(_START_BYTES).replace(b"\0", b"").lower()
    return {word.decode() for word in re.findall(rb"\w+", start)} >= HEADERS or kind_of(path) is Kind.SETS
