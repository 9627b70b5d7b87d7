"""Write prediction sets, and their p-values, as tables."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from coverset.core.classes import Classes
from coverset.core.p_values import PValues
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets, Record
from coverset.storage.atomic import replacing
from coverset.storage.destinations import Kind, check_destination

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_sets(sets: PredictionSets, path: PathLike) -> None:
    """Write one row an image, skipped ones included. See docs/formats.md.

    Args:
        sets: what `predict` returned.
        path: a name that ends in .csv, .jsonl or .parquet.

    Raises:
        CoversetError: `path` is write-protected, or is a file that holds something else than sets.
    """
    check_destination(path, Kind.SETS)
    suffix = Path(path).suffix.lower()
    with replacing(path) as partial:
        if suffix == ".parquet":
            _write_parquet(sets, partial)
            return
        with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            if suffix == ".csv":
                write_csv(sets, file)
            else:
                file.writelines(
                    json.dumps(row._asdict(), ensure_ascii=False) + "\n" for row in sets.records()
                )


def _write_parquet(sets: PredictionSets, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    types = {
        "classes": pa.list_(pa.string()),
        "size": pa.int32(),
        "probability": pa.float64(),
        "unusual": pa.bool_(),
    }
    columns = [(name, types.get(name, pa.string())) for name in Record._fields]
    schema = pa.schema(columns, {"guarantee": str(sets.guarantee)})
    pyarrow.parquet.write_table(pa.Table.from_pylist([row._asdict() for row in sets.records()], schema), path)


def write_csv(sets: PredictionSets, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(Record._fields)
    file.writelines(f"{line}\r\n" for line in map(",".join, zip(*_csv_columns(sets), strict=True)))
    writer.writerows(row._replace(id=inert(row.id)) for row in sets.skipped_records())


def _csv_columns(sets: PredictionSets) -> Iterator[Iterable[str]]:
    """The cells as the csv module would write them. It is slow, since it looks at every character."""
    escaped = Classes(name.replace("\\", "\\\\").replace("|", "\\|") for name in sets.classes)
    tops = dict(zip(escaped, map(_csv_cell, sets.classes), strict=True))
    plain = not any(_NEEDS_QUOTES.search(name) or _FORMULA.match(name) for name in escaped)
    for name, column in replace(sets, classes=escaped).record_columns().items():
        if name == "classes":
            joined = map("|".join, column)
            yield joined if plain else map(_csv_cell, joined)
        elif name == "id":
            yield map(_csv_cell, column)
        elif name == "probability":
            yield ("" if value is None else repr(value) for value in column)
        else:  # few distinct values
            cells = tops if name == "top" else {value: _csv_cell(value) for value in set(column)}
            yield map(cells.__getitem__, column)


def _csv_cell(value: str | int | None) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(int(value))
    text = inert(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write_p_values(found: PValues, ids: np.ndarray, path: PathLike) -> None:
    check_destination(path, Kind.P_VALUES)
    table = np.column_stack([found.confidence, found.credibility, found.values])
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["id", "confidence", "credibility", *(f"p_{name}" for name in found.classes)])
        for name, row in zip(ids.tolist(), table, strict=True):
            writer.writerow([inert(name), *(f"{value:.6g}" for value in row.tolist())])


def inert(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not re.fullmatch(r"-\d+", text) else text
