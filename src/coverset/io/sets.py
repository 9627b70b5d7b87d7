"""Write prediction sets as a table."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from coverset.core.errors import CoversetError
from coverset.core.sets import PredictionSets
from coverset.io.atomic import PathLike, replacing

COLUMNS = ("id", "classes", "size", "guarantee", "note")


def check_sets_path(path: PathLike) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise CoversetError(f"Sets are written as CSV, so the file name must end in .csv, not {path}.")


def write_sets(sets: PredictionSets, path: PathLike) -> None:
    """Write one CSV row an image, skipped ones included. Class names are joined by "|"."""
    check_sets_path(path)
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        write_csv(sets, file)


def write_csv(sets: PredictionSets, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for row in _rows(sets):
        names = "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in row["classes"] or ())
        row |= {"id": _inert(row["id"]), "classes": _inert(names), "note": _inert(row["note"])}
        writer.writerow(row.values())


def _rows(sets: PredictionSets) -> Iterator[dict[str, Any]]:
    for row, (name, kept) in enumerate(zip(sets.ids.tolist(), sets, strict=True)):
        missing = 0 if sets.nodata is None else sets.nodata[row]
        note = f"{100 * missing:.3g}% of the values were nodata and were filled in" if missing else ""
        yield dict(zip(COLUMNS, (name, kept, len(kept), sets.guarantee.kind, note), strict=True))
    for name, reason in sets.skipped.items():
        yield dict(zip(COLUMNS, (name, None, None, None, f"no set: {reason}"), strict=True))


def _inert(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if re.match(r"\s*[=+@-]|[\t\r]", text) and not re.fullmatch(r"-\d+", text) else text
