"""Write prediction sets, and their p-values, as tables."""

import csv
import json
import re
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
    escaped = Classes(name.replace("\\", "\\\\").replace("|", "\\|") for name in sets.classes)
    plain: dict[str | None, str] = dict(zip(escaped, map(inert, sets.classes), strict=True))
    for row in replace(sets, classes=escaped).records():
        names = inert("|".join(row.classes or ()))
        top = plain.get(row.top)
        unusual = None if row.unusual is None else int(row.unusual)
        first = (inert(row.id), names, row.size, row.guarantee, inert(row.note), row.shift)
        writer.writerow((*first, top, row.probability, unusual, row.decision))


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
