"""Outputs that were saved as NumPy arrays."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import as_column, frame_headers
from coverset.core.outputs import Outputs
from coverset.core.tables import roles
from coverset.core.tables.columns import ArrayColumn, Column, Table, header_key
from coverset.core.tables.frames import frame_table
from coverset.core.tables.labels import encode_text_labels
from coverset.core.tables.options import TableOptions
from coverset.core.tables.reading import finished, table_outputs, with_side_columns

SUFFIXES = (".npy", ".npz")
_OUTPUT_KEYS = ("logits", "probs", "probabilities", "outputs")
_CLASS_KEYS = ("classes", "class_names")
_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError)


def holds_images(path: Path) -> bool:
    """Whether a .npy file holds one image or a stack of them."""
    with suppress(*_DAMAGE):
        return getattr(np.load(path, mmap_mode="r", allow_pickle=False), "ndim", 0) > 2
    return False


def array_outputs(path: Path, options: TableOptions) -> Outputs:
    """The outputs in a .npy file, or in a .npz file with the arrays beside them.

    Raises:
        CoversetError: it is damaged or has no outputs. The caller adds the file's name.
    """
    arrays = _load(path)
    values = arrays.pop(_output_key(arrays, options.kind))
    if frame_headers(values):
        return table_outputs(frame_table(values), options)
    if not arrays and (options.label_column or options.id_column):
        raise CoversetError(
            "It holds one array, all of which is outputs. Save labels beside them in an .npz or a CSV."
        )
    names = [arrays.pop(key) for key in _CLASS_KEYS if key in arrays]
    outputs = Outputs(values, kind=options.kind, classes=Classes(np.atleast_1d(names[0])) if names else None)
    table = Table(_side_columns(arrays, len(outputs)))
    ids = None if options.id_column is None else table.called(options.id_column, "id_column")
    masks = [
        key
        for key in ([options.label_column] if options.label_column else roles.LABELS)
        if _is_mask(arrays, key)
    ]
    given = (
        None if masks or options.label_column is None else table.called(options.label_column, "label_column")
    )

    def read_labels(named: Outputs) -> np.ndarray:
        if masks:
            return named.classes.encode_many(arrays[masks[0]], len(named))
        column = given or roles.true_labels(roles.label_candidates(table.columns), table.columns, named)
        if column.is_numeric and arrays[column.header].dtype.kind in "fiu":
            return named.classes.encode(arrays[column.header], len(named))
        return encode_text_labels(named.classes, column.texts())

    candidates = [given] if given else roles.label_candidates(table.columns)
    rest = [column for column in table.columns if column not in candidates]
    numbers = bool(masks) or (bool(candidates) and all(column.is_numeric for column in candidates))
    return finished(with_side_columns(outputs, rest, ids), read_labels, numbers, options)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"outputs": loaded}
        with loaded:
            return {key: array for key, array in loaded.items() if isinstance(array, np.ndarray)}
    except _DAMAGE as error:
        raise CoversetError(
            f"The file is damaged or holds Python objects ({error}). Save plain arrays."
        ) from None


def _output_key(arrays: dict[str, np.ndarray], kind: str | None) -> str:
    keys = [key for key in _OUTPUT_KEYS if key in arrays]
    if not keys:
        raise CoversetError(
            f"The file holds {listing(arrays)}. Name the outputs one of {listing(_OUTPUT_KEYS)}."
        )
    return next((key for key in keys if kind and key.startswith(kind[:4])), keys[0])


def _is_mask(arrays: dict[str, np.ndarray], key: str) -> bool:
    return key in arrays and arrays[key].ndim == 2 and arrays[key].shape[1] > 1


def _side_columns(arrays: dict[str, np.ndarray], n: int) -> list[Column]:
    """The arrays with a value for each image. One that is called as if it had must have."""
    claimed = (*roles.LABELS, "id", "ids", *roles.GROUPS, *roles.WEIGHTS)
    return [
        ArrayColumn(key, as_column(array, n, key))
        for key, array in arrays.items()
        if array.shape in ((n,), (n, 1)) or (header_key(key) in claimed and not _is_mask(arrays, key))
    ]
