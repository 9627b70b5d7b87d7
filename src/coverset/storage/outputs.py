"""Open a file of saved outputs, whether coverset wrote it or a user did."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike, existing_file
from coverset.data.sheets import SUFFIXES, read_sheet
from coverset.data.tables import _OUTPUT_PREFIX, PATHS, _output_columns, from_arrays, from_sheet
from coverset.storage.archive import is_archive, load


def read_outputs(path: PathLike, *, classes: Any = None) -> Outputs:
    """Read saved outputs: a coverset file, CSV, TSV, Parquet, .npy or .npz. See docs/formats.md."""
    return _read_file(existing_file(path), classes, None)


def _read_file(path: Path, classes: Any, known: Classes | None) -> Outputs:
    if is_archive(path):
        outputs = load(path)
        if not isinstance(outputs, Outputs):
            raise CoversetError(
                f"{path} holds a calibration, not a model's outputs. Check the order of paths."
            )
        return as_outputs(outputs, classes)
    if path.suffix.lower() in (".npy", ".npz"):
        return from_arrays(path, classes, known)
    if path.suffix.lower() not in SUFFIXES:
        raise CoversetError(
            f"{path} is no kind of file that holds outputs. Give a file made by infer, or one ending in "
            f"{', '.join(SUFFIXES)}, .npy or .npz."
        )
    return from_sheet(read_sheet(path), classes, known)


def saved_outputs(path: Path, known: Classes | None, classes: Any = None) -> Outputs | None:
    """The outputs in `path`, or None if it holds images or lists them. `known` are a calibration's classes."""
    suffix = path.suffix.lower()
    if path.is_dir() or (not is_archive(existing_file(path)) and suffix not in (*SUFFIXES, ".npy", ".npz")):
        return None
    if suffix not in SUFFIXES or is_archive(path):
        return None if suffix == ".npy" and _holds_images(path) else _read_file(path, classes, known)
    sheet = read_sheet(path)
    if sheet.find(PATHS) is not None:
        named = sum(
            bool(_OUTPUT_PREFIX.match(h) or (known and known.find(h) is not None)) for h in sheet.headers
        )
        if (known and not named) or not _output_columns(sheet, set()):
            return None
    return from_sheet(sheet, classes, known)


def _holds_images(path: Path) -> bool:
    with suppress(ValueError, EOFError):
        return np.load(path, mmap_mode="r", allow_pickle=False).ndim > 2
    return False
