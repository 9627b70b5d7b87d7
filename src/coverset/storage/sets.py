"""Write prediction sets as a table."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.p_values import PValues
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets, Record
from coverset.storage.atomic import replacing


def check_sets_path(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".csv", ".jsonl", ".parquet"):
        raise CoversetError(
            f"The sets' file must end in .csv, .jsonl or .parquet (or .tif for a map), not {path}."
        )
    return suffix


def write_sets(sets: PredictionSets, path: PathLike) -> None:
    """Write one row an image, skipped ones included, as CSV, JSON Lines or Parquet. See docs/formats.md."""
    suffix = check_sets_path(path)
    with replacing(path) as partial:
        if suffix == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet

            types = (pa.string(), pa.list_(pa.string()), pa.int32(), pa.string(), pa.string(), pa.string())
            schema = pa.schema(zip(Record._fields, types, strict=True), {"guarantee": str(sets.guarantee)})
            pyarrow.parquet.write_table(
                pa.Table.from_pylist([row._asdict() for row in sets.records()], schema), partial
            )
            return
        with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            if suffix == ".csv":
                write_csv(sets, file)
            else:
                file.writelines(
                    json.dumps(row._asdict(), ensure_ascii=False) + "\n" for row in sets.records()
                )


def write_csv(sets: PredictionSets, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(Record._fields)
    escaped = Classes(name.replace("\\", "\\\\").replace("|", "\\|") for name in sets.classes)
    for row in replace(sets, classes=escaped).records():
        names = "|".join(row.classes or ())
        writer.writerow([inert(row.id), inert(names), row.size, row.guarantee, inert(row.note), row.shift])


def write_p_values(found: PValues, ids: np.ndarray, path: PathLike) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["id", "confidence", "credibility", *(f"p_{name}" for name in found.classes)])
        for name, *values, row in zip(
            ids.tolist(), found.confidence, found.credibility, found.values, strict=True
        ):
            writer.writerow([inert(name), *(f"{value:.6g}" for value in (*values, *row))])


def inert(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if re.match(r"\s*[=+@-]|[\t\r]", text) and not re.fullmatch(r"-\d+", text) else text
