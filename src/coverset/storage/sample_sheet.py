"""The sheet that `sample` writes: a row for each image, with a blank label. It does not show the model's answer.

It ends in columns of coverset's own, which a spreadsheet leaves alone. One records the draw. In a sheet of saved
outputs, the others hold each image's outputs as an archive. Every row stands by itself, so rows may be sorted.
"""

import base64
import csv
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError
from coverset.core.kinds import guess_kind
from coverset.core.outputs import Outputs, joined
from coverset.core.paths import check_writable
from coverset.core.tables import roles
from coverset.core.tables.columns import Table
from coverset.core.tables.labels import encode_text_labels
from coverset.core.tables.options import TableOptions
from coverset.data import draws
from coverset.data.draws import Drawn
from coverset.data.vectors import write_points
from coverset.storage.archive import from_bytes, to_bytes
from coverset.storage.atomic import replacing
from coverset.storage.sets import inert

_OUTPUTS_COLUMN = f"{roles.OWN_PREFIX}outputs"
# Excel cuts a cell at 32,767 characters.
_CELL_LENGTH = 30_000
_MOST_ROW_BYTES = 1 << 24


def check_new_sheet(path: Path, of_map: bool) -> None:
    suffixes = (".csv", ".gpkg") if of_map else (".csv",)
    if path.suffix.lower() not in suffixes or check_writable(path).exists():
        raise CoversetError(
            f"{path} must be a new file that ends in {' or '.join(suffixes)}: an old one may hold labels."
        )


def write_sheet(
    path: Path,
    shown: Mapping[str, Sequence[object]],
    records: Sequence[Drawn],
    outputs: Outputs | None = None,
    crs: str | None = None,
) -> None:
    """Write a sheet. `shown` are the columns that name each image: the first goes before the label.

    A map's sheet may be a GeoPackage, with its x and y in `crs`.
    """
    first, *others = shown
    columns = {first: shown[first], "label": [""] * len(records), **{name: shown[name] for name in others}}
    columns[draws.COLUMN] = [record.to_cell() for record in records]
    if path.suffix.lower() == ".gpkg":
        with replacing(path) as partial:
            write_points(partial, columns, crs)
        return
    if outputs is not None:
        columns |= _output_cells(outputs)
    rows = [
        [inert(cell) if isinstance(cell, str) else cell for cell in row]
        for row in zip(*columns.values(), strict=True)
    ]
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows([list(columns), *rows])


def with_stated_kind(outputs: Outputs) -> Outputs:
    """A few rows may not tell their kind, so it is taken from all before they are drawn."""
    return replace(outputs, kind=outputs.kind or guess_kind(outputs.logits))


def _output_cells(outputs: Outputs) -> dict[str, list[str]]:
    unlabelled = replace(outputs, labels=None, why_unlabelled=None)
    texts = [
        base64.b64encode(zlib.compress(to_bytes(unlabelled[row]))).decode() for row in range(len(outputs))
    ]
    starts = range(0, max(map(len, texts)), _CELL_LENGTH)
    return {
        f"{_OUTPUTS_COLUMN}_{part + 1}": [f"v{text[start : start + _CELL_LENGTH]}" for text in texts]
        for part, start in enumerate(starts)
    }


def is_sample(table: Table) -> bool:
    """Whether this is a sheet of saved outputs."""
    return any(column.key.startswith(_OUTPUTS_COLUMN) for column in table.columns)


def check_has_images_or_outputs(table: Table) -> None:
    keys = {column.key for column in table.columns}
    if draws.COLUMN in keys and keys.isdisjoint(roles.PATHS) and not is_sample(table):
        raise CoversetError(
            "This sheet was drawn from sets or a map, so it serves assess and update only. To calibrate, draw from "
            "the images or their saved outputs."
        )


def sample_outputs(table: Table, options: TableOptions) -> Outputs:
    """The outputs in a sheet, with their labels if all are filled in.

    Raises:
        CoversetError: coverset's own columns were changed, or the rows are of several models.
    """
    columns = [column.texts() for column in table.columns if column.key.startswith(_OUTPUTS_COLUMN)]
    parts = [_decoded(cells, row) for row, cells in enumerate(zip(*columns, strict=True))]
    if not parts:
        raise CoversetError("The sheet has no rows. Draw the sample again.")
    first = parts[0]
    if any(part.model != first.model or part.classes != first.classes for part in parts):
        raise CoversetError("The rows were drawn from the outputs of several models. Keep those of one.")
    outputs = as_outputs(joined(parts), options.classes)
    if outputs.groups is None:
        outputs = replace(outputs, groups=roles.group_names(table.columns))
    classes = outputs.classes if outputs.classes.named else options.known or outputs.classes
    try:
        texts = roles.labels_of(table, options.label_column, classes).texts()
        check_filled_in(texts)
        outputs = replace(outputs, labels=encode_text_labels(classes, texts))
    except CoversetError as error:
        return replace(outputs, why_unlabelled=str(error))
    return as_drawn(outputs, table)


def check_filled_in(labels: Sequence[str]) -> None:
    if blank := [row + 1 for row, label in enumerate(labels) if not label]:
        raise CoversetError(
            f"{len(blank)} of the {len(labels)} labels are blank, first in data row {blank[0]}. Fill them in. If you "
            "delete those rows instead, the sample is no longer random, and the sets are not exact."
        )


def as_drawn(outputs: Outputs, table: Table) -> Outputs:
    """The outputs of a sheet's images, with what its record of the draw means for a calibration."""
    rows = draws.read_draws(table)
    if not rows:
        return outputs
    outputs = replace(outputs, stratified=any(row and row.stratum is not None for row in rows))
    fault = draws.why_not_random(rows)
    return outputs if fault is None else replace(outputs, assumption=draws.not_random(fault))


def _decoded(cells: Sequence[str], row: int) -> Outputs:
    if not any(cells):
        raise CoversetError(
            f"Data row {row + 1} was added to the sheet, so it has no outputs and was not drawn at random. Remove it."
        )
    try:
        packed = base64.b64decode("".join(cell[1:] for cell in cells))
        outputs = from_bytes(zlib.decompressobj().decompress(packed, _MOST_ROW_BYTES), "it", None)
    except ValueError, zlib.error:
        outputs = None
    if not isinstance(outputs, Outputs) or len(outputs) != 1:
        raise CoversetError(
            f"The column {_OUTPUTS_COLUMN}_1 was changed in data row {row + 1}, or is of a newer coverset. "
            "Restore it, or draw the sample again."
        )
    return outputs
