"""Draw images at random for labelling, as a table that `calibrate` reads once its labels are filled in."""

import csv
import os
from pathlib import Path

import numpy as np

from coverset.core.errors import CoversetError, check_count
from coverset.core.outputs import Outputs
from coverset.core.paths import check_writable
from coverset.storage.atomic import replacing
from coverset.storage.sets import inert


def write_sample(data: Outputs | Path, count: int, path: Path, seed: int | None = None) -> int:
    """Write `count` of the images, or all if there are fewer, with a blank label. Returns how many."""
    check_count("The number of images", count)
    if path.suffix.lower() != ".csv" or check_writable(path).exists():
        raise CoversetError(f"{path} must be a new file that ends in .csv: an old one may hold labels.")
    if isinstance(data, Outputs):
        total, groups = len(data), data.groups
    else:
        from coverset.data.sources import Files, open_source

        if not isinstance(source := open_source(data), Files):
            raise CoversetError(
                f"{data} is an array, whose images have no files to label. Give its saved outputs."
            )
        total, groups, path_of = len(source), source.groups, source.path
    rows = np.random.default_rng(seed).permutation(total)[:count].tolist()
    table: list[list[object]]
    if isinstance(data, Outputs):
        names = data.classes if data.logits.shape[1] > 1 else [""]
        header = ["id", "label", *(f"score_{name}" for name in names)]
        table = [
            [inert(str(row if data.ids is None else data.ids[row])), "", *data.logits[row].tolist()]
            for row in rows
        ]
    else:
        # The "./" keeps a name such as "=1.jpg" text in a spreadsheet, and still a path.
        header, table = (
            ["path", "label"],
            [[f"./{os.path.relpath(path_of(row), path.resolve().parent)}", ""] for row in rows],
        )
    if groups is not None:
        header, table = (
            [*header, "group"],
            [[*cells, inert(str(groups[row]))] for cells, row in zip(table, rows, strict=True)],
        )
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *table])
    return len(rows)
