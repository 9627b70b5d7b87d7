"""Gather a long job's results without holding them in memory."""

from collections.abc import Iterable
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

import numpy as np

from coverset.core.errors import CoversetError

type Columns = dict[str, np.ndarray]
# A longer column moves to a temporary file, and comes back mapped.
MOST_IN_MEMORY = 16 << 20


def joined(parts: Iterable[Columns]) -> Columns:
    """The parts' arrays end to end, name by name. Empty parts are passed over."""
    first: Columns = {}
    files: dict[str, IO[bytes]] = {}
    with ExitStack() as stack:
        for part in filter(None, parts):
            if not first:
                first = part
                files = {name: stack.enter_context(SpooledTemporaryFile(MOST_IN_MEMORY)) for name in part}
            if _row_shapes(part) != _row_shapes(first):
                raise CoversetError(
                    "The images differ in their bands, or in what the model makes of them. Give alike ones."
                )
            for name, file in files.items():
                _append(file, part[name].astype(first[name].dtype, copy=False))
        return {name: _read_back(file, first[name]) for name, file in files.items()}


def _row_shapes(part: Columns) -> dict[str, tuple[int, ...]]:
    return {name: column.shape[1:] for name, column in part.items()}


def _append(file: IO[bytes], rows: np.ndarray) -> None:
    try:
        file.write(rows.tobytes())
    except OSError as error:
        raise CoversetError(
            f"The results so far cannot be kept in {gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
        ) from None


def _read_back(file: IO[bytes], like: np.ndarray) -> np.ndarray:
    on_disk = file.tell() > MOST_IN_MEMORY
    file.seek(0)
    values = (
        np.memmap(file, like.dtype, "c") if on_disk else np.frombuffer(bytearray(file.read()), like.dtype)
    )
    return np.asarray(values).reshape(-1, *like.shape[1:])
