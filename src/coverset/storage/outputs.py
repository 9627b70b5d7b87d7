"""Open a file of saved outputs, whether coverset wrote it or a user did."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from coverset.core.classes import Classes
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, naming, refuse_unused
from coverset.core.given import ClassNames, ModelOutputs
from coverset.core.inputs import frame_headers
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike, existing_file
from coverset.core.tables.columns import Table
from coverset.core.tables.frames import frame_table
from coverset.core.tables.options import TableOptions
from coverset.core.tables.reading import table_outputs
from coverset.data import arrays, sheets
from coverset.data.manifest import lists_images
from coverset.storage import sets_reading
from coverset.storage.archive import is_archive, load
from coverset.storage.sample_sheet import check_has_images_or_outputs, is_sample, sample_outputs


def read_outputs(
    path: PathLike | ModelOutputs,
    *,
    classes: ClassNames | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    kind: str | None = None,
) -> Outputs:
    """Read a model's saved outputs. See docs/tables.md.

    Args:
        path: a file made by `infer`, or CSV, TSV, text, xlsx, Parquet, .npy or .npz; or a data frame.
        classes: the class names. They pick the columns of outputs and their order, or name unnamed ones.
        label_column, id_column: the headers of those columns, where the usual names do not settle it.
        kind: "logits" or "probabilities", where the values do not tell.

    Returns:
        The outputs, with the ids, labels, groups and weights that the file holds. If the labels are faulty,
        `why_unlabelled` says how, and only a job that needs them fails.

    Raises:
        CoversetError: the file holds no outputs, or has two readings.
    """
    options = _options(None, classes, label_column, id_column, kind)
    if frame_headers(path):
        return table_outputs(frame_table(path), options)
    return _read(existing_file(cast(PathLike, path)), options)


def saved_outputs(
    path: Path,
    known: Classes | None,
    classes: ClassNames | None = None,
    *,
    label_column: str | None = None,
    id_column: str | None = None,
    kind: str | None = None,
) -> Outputs | None:
    """As `read_outputs`, but None if `path` holds images or lists them. `known` are a calibration's classes."""
    if path.is_dir():
        return None
    file = existing_file(path)
    options = _options(known, classes, label_column, id_column, kind)
    suffix = file.suffix.lower()
    if is_archive(file) or (suffix in arrays.SUFFIXES and not arrays.holds_images(file)):
        return _read(file, options)
    if suffix not in sheets.SUFFIXES:
        return None
    with naming(file):
        table = sheets.read_sheet(file)
        check_has_images_or_outputs(table)
        if not is_sample(table) and lists_images(table, options):
            return None
        return _with_file_name(_table_outputs(table, options), file)


def _options(
    known: Classes | None,
    classes: ClassNames | None,
    label_column: str | None,
    id_column: str | None,
    kind: str | None,
) -> TableOptions:
    names = None if classes is None else Classes.of(classes)
    return TableOptions(classes=names, known=known, label_column=label_column, id_column=id_column, kind=kind)


def _read(path: Path, options: TableOptions) -> Outputs:
    suffix = path.suffix.lower()
    with naming(path):
        if is_archive(path):
            return _archived_outputs(path, options)
        if suffix in arrays.SUFFIXES:
            return _with_file_name(arrays.array_outputs(path, options), path)
        if suffix in sheets.SUFFIXES:
            return _with_file_name(_table_outputs(sheets.read_sheet(path), options), path)
    raise CoversetError(
        f"{path} is no kind of file that holds outputs. Give a file made by infer, or one ending in "
        f"{', '.join((*sheets.SUFFIXES, *arrays.SUFFIXES))}."
    )


def _table_outputs(table: Table, options: TableOptions) -> Outputs:
    if is_sample(table):
        return sample_outputs(table, options)
    if options.classes is None and {column.key for column in table.columns} >= sets_reading.HEADERS | {"top"}:
        raise CoversetError(
            "It holds prediction sets, and this needs a model's outputs, as infer saves them."
        )
    return table_outputs(table, options)


def _archived_outputs(path: Path, options: TableOptions) -> Outputs:
    outputs = load(path)
    if not isinstance(outputs, Outputs):
        raise CoversetError(f"{path} holds a calibration, not a model's outputs. Check the order of paths.")
    refuse_unused("on a file made by infer", label_column=options.label_column, id_column=options.id_column)
    if options.kind and outputs.kind not in (None, options.kind):
        raise CoversetError(f"{path} holds {outputs.kind}. Leave `kind=` out.")
    return as_outputs(replace(outputs, kind=options.kind) if options.kind else outputs, options.classes)


def _with_file_name(outputs: Outputs, path: Path) -> Outputs:
    reason = outputs.why_unlabelled
    return outputs if reason is None else replace(outputs, why_unlabelled=f"{path}: {reason}")
