"""Draw images at random for labelling, as a table that `calibrate` reads once its labels are filled in.

A sheet of saved outputs ends in columns of coverset's own, which a spreadsheet leaves alone. One holds each
image's id and group as they were, and the others the model. Every row has them, so rows may be sorted.
"""

import base64
import csv
import json
import os
import zlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coverset.core.class_names import folded
from coverset.core.errors import CoversetError, check_count
from coverset.core.inputs import text_array
from coverset.core.kinds import likely_kind
from coverset.core.outputs import Outputs
from coverset.core.paths import check_writable
from coverset.core.signals import NO_SIGNALS
from coverset.core.tables import roles
from coverset.core.tables.columns import ArrayColumn, Column, Table
from coverset.core.tables.options import TableOptions
from coverset.core.tables.reading import table_outputs
from coverset.data.file_names import printable
from coverset.storage.archive import from_bytes, to_bytes
from coverset.storage.atomic import replacing
from coverset.storage.sets import inert

if TYPE_CHECKING:
    from coverset.data.sources import Source

_IMAGE_COLUMN = f"{roles.OWN_PREFIX}image"
_MODEL_COLUMN = f"{roles.OWN_PREFIX}model"
# Excel cuts a cell at 32,767 characters.
_CELL_LENGTH = 30_000
_MOST_MODEL_BYTES = 1 << 28
# A spreadsheet runs "-inf" as a formula. This number is -inf again in float32.
_MINUS_INFINITY = -1e39
_REDRAW = "Restore it, or draw the sample again."


class _Image(NamedTuple):
    """What a row keeps of its image, as JSON. `signals` are those that are one number."""

    id: str
    group: str | None
    signals: dict[str, float]


def write_sample(data: "Outputs | Path | Source", count: int, path: Path, seed: int | None = None) -> int:
    """Write a table of images to label.

    Args:
        data: saved outputs, or images in files.
        count: how many to draw. If there are fewer, all are written.
        path: a new .csv file.
        seed: repeats a draw.

    Returns:
        How many were written.

    Raises:
        CoversetError: `path` exists, or the images are not in files.
    """
    check_count("The number of images", count)
    if path.suffix.lower() != ".csv" or check_writable(path).exists():
        raise CoversetError(f"{path} must be a new file that ends in .csv: an old one may hold labels.")
    if isinstance(data, Outputs):
        rows = _output_rows(data, _draw(len(data), count, seed))
    else:
        rows = _image_rows(data, count, seed, path.resolve().parent)
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(rows)
    return len(rows) - 1


def _draw(total: int, count: int, seed: int | None) -> list[int]:
    return np.random.default_rng(seed).permutation(total)[:count].tolist()


def _image_rows(images: "Path | Source", count: int, seed: int | None, folder: Path) -> list[list[Any]]:
    from coverset.data.sources import Files, open_source

    source = open_source(images)
    if not isinstance(source, Files):
        raise CoversetError(
            f"{images} is an array, whose images have no files to label. Give its saved outputs."
        )
    groups = source.groups
    rows = [["path", "label", *([] if groups is None else ["group"])]]
    for index in _draw(len(source), count, seed):
        group = [] if groups is None else [inert(str(groups[index]))]
        rows.append([_path_from(folder, source.path(index)), "", *group])
    return rows


def _path_from(folder: Path, image: Path) -> str:
    try:
        # The "./" keeps a name such as "=1.jpg" text in a spreadsheet, and still a path.
        text = f"./{os.path.relpath(image, folder)}"
    except ValueError:  # on another Windows drive
        text = str(image)
    return printable(text)


def _output_rows(outputs: Outputs, drawn: list[int]) -> list[list[Any]]:
    names = outputs.classes if outputs.logits.shape[1] > 1 else [outputs.column_name or ""]
    model = _model_cells(outputs)
    header = ["id", "label", *(f"score_{name}" for name in names)]
    header += [] if outputs.groups is None else ["group"]
    header += [_IMAGE_COLUMN, *(f"{_MODEL_COLUMN}_{part + 1}" for part in range(len(model)))]
    scalars = {name: signal for name, signal in outputs.signals.items() if signal.ndim == 1}
    rows = [header]
    for index in drawn:
        name = str(index if outputs.ids is None else outputs.ids[index])
        group = None if outputs.groups is None else str(outputs.groups[index])
        values = np.maximum(outputs.logits[index].astype(np.float64), _MINUS_INFINITY).tolist()
        image = _Image(name, group, {key: signal[index].item() for key, signal in scalars.items()})
        shown_group = [] if group is None else [inert(group)]
        rows.append([inert(name), "", *values, *shown_group, json.dumps(image._asdict()), *model])
    return rows


def _model_cells(outputs: Outputs) -> list[str]:
    """All that is known of the outputs except their rows, as an archive in text."""
    # A few values of one column do not tell their kind.
    kind = outputs.kind or (likely_kind(outputs.logits) if outputs.logits.shape[1] == 1 else None)
    empty = replace(outputs[:0], kind=kind, ids=None, labels=None, groups=None, why_unlabelled=None)
    text = base64.b64encode(zlib.compress(to_bytes(empty), 9)).decode()
    return [f"v{text[start : start + _CELL_LENGTH]}" for start in range(0, len(text), _CELL_LENGTH)]


def is_sample(table: Table) -> bool:
    """Whether `write_sample` made this table of saved outputs."""
    return any(column.key.startswith(_MODEL_COLUMN) for column in table.columns)


def sample_outputs(table: Table, options: TableOptions) -> Outputs:
    """The outputs in a sheet that `write_sample` made, with their model, kind, ids and groups.

    Raises:
        CoversetError: coverset's own columns were changed, or the rows are of several models.
    """
    source = _read_model([column for column in table.columns if column.key.startswith(_MODEL_COLUMN)])
    images = _read_images(roles.find_column(table.columns, [_IMAGE_COLUMN]))
    columns = [
        _restored(column, images) for column in table.columns if not column.key.startswith(roles.OWN_PREFIX)
    ]
    own = replace(options, classes=options.classes or source.classes, kind=options.kind or source.kind)
    outputs = table_outputs(Table(columns), own)
    signals = {
        name: np.array([image.signals[name] for image in images], dtype=empty.dtype)
        for name, empty in source.signals.items()
        if all(name in image.signals for image in images)
    }
    return replace(
        outputs,
        signals=NO_SIGNALS | signals | outputs.signals,
        model=source.model,
        vae=source.vae if "reconstruction" in signals else None,
        image_record=source.image_record,
        assumption=source.assumption,
    )


def _read_model(columns: list[Column]) -> Outputs:
    rows = dict.fromkeys(zip(*(column.filled_texts() for column in columns), strict=True))
    if not rows:
        raise CoversetError("The sheet has no rows. Draw the sample again.")
    first, *others = (_decoded("".join(cell[1:] for cell in row)) for row in rows)
    for other in others:
        if other.model != first.model or other.classes != first.classes:
            raise CoversetError("The rows were drawn from the outputs of several models. Keep those of one.")
    return first


def _decoded(text: str) -> Outputs:
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_MODEL_BYTES)
        outputs = from_bytes(content, "it", None)
    except (ValueError, zlib.error):
        outputs = None
    if not isinstance(outputs, Outputs):
        raise CoversetError(f"The column {_MODEL_COLUMN}_1 was changed, or is of a newer coverset. {_REDRAW}")
    return outputs


def _read_images(column: Column | None) -> list[_Image]:
    if column is None:
        raise CoversetError(f"The column {_IMAGE_COLUMN} is missing. {_REDRAW}")
    images = []
    for row, text in enumerate(column.texts()):
        try:
            images.append(_Image(**json.loads(text)))
        except (ValueError, TypeError):
            raise CoversetError(
                f"The column {_IMAGE_COLUMN} was changed in data row {row + 1}. {_REDRAW}"
            ) from None
    return images


def _restored(column: Column, images: list[_Image]) -> Column:
    """The ids or groups as they were written, where a spreadsheet may have taken them for numbers or dates."""
    if column.key not in ("id", "group"):
        return column
    written = [image.id if column.key == "id" else image.group for image in images]
    cells = list(map(_original, column.texts(), written))
    return ArrayColumn(column.header, text_array(cells))


def _original(cell: str, written: str | None) -> str:
    if written is None:
        return cell
    edited = cell[:1].isalpha() and written[:1].isalpha() and folded(cell) != folded(written)
    return cell if edited and "?" not in cell else written
