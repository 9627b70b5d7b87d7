"""Turn the arrays that callers have into NumPy, and check them once."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError

# Text may be padded to this many times its length, and to this many characters in any case.
_MOST_PADDING = 4
_FREE_WIDTH = 32


def library_of(array: Any) -> Any:
    """torch for a tensor, and otherwise NumPy. Code that keeps to what both have can run on a GPU."""
    return sys.modules["torch"] if hasattr(array, "detach") else np


def frame_headers(values: Any) -> list[Any]:
    """The column names of a data frame, an Arrow table or a structured array. Anything else has none."""
    if isinstance(values, np.ndarray):
        return list(values.dtype.names or ())
    names = getattr(values, "column_names" if hasattr(type(values), "column_names") else "columns", ())
    return names.tolist() if hasattr(names, "tolist") else list(names)


def column_header(values: Any) -> str | None:
    """The name of a series, or of a frame's only column."""
    names = frame_headers(values) or [getattr(values, "name", None)]
    return names[0] if len(names) == 1 and isinstance(names[0], str) else None


def to_numpy(values: Any, what: str) -> np.ndarray:
    """View a list, frame, tensor or array as an array, without a copy where none is needed."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_numpy(row, what) for row in values]
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.ma.filled(values.astype(np.float32), np.nan)
    try:
        return np.asarray(values)
    except ValueError:
        raise CoversetError(f"The rows of the {what} differ in length.") from None


def as_array(values: Any, what: str) -> np.ndarray:
    """As `to_numpy`, for values that must be real numbers."""
    array = to_numpy(values, what)
    if array.dtype.kind in "fiub":
        return array
    try:
        if array.dtype.kind in "OV":  # nullable pandas columns, or another library's bfloat16
            return array.astype(np.float64)
    except TypeError, ValueError:
        pass
    raise CoversetError(f"The {what} must be numbers, with none missing. Leave out any id or label column.")


def as_column(values: Any, n: int, what: str) -> np.ndarray:
    """One value for each of `n` images. Nothing is broadcast."""
    texts = isinstance(values, list | tuple) and values and all(isinstance(value, str) for value in values)
    column = text_array(values) if texts else to_numpy(values, what)
    if column.ndim == 0 or column.shape[1:] == (1,):
        column = column.reshape(-1)
    if column.ndim != 1:
        hint = " If they are one-hot, pass labels.argmax(1)." if what == "labels" else ""
        raise CoversetError(f"The {what} must be one value an image, not shape {column.shape}.{hint}")
    if len(column) != n:
        raise CoversetError(f"Got {len(column)} {what} for {n} images. Give one for each image.")
    return column


def counts_rows(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2, ..."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def has_own_index(frame: Any) -> bool:
    """Whether a pandas frame's index says more than its rows' positions."""
    if not hasattr(frame, "iloc"):
        return False
    index = frame.index
    return any(index.names) or index.dtype.kind not in "iu" or (index.is_unique and not counts_rows(index))


def series_names(row: Any) -> list[Any] | None:
    """The class names of one row of a pandas frame."""
    return row.index.tolist() if hasattr(row, "iloc") else None


def by_id[Given](values: Given, ids: np.ndarray | None) -> Given:
    """A pandas series or frame in the order of `ids`, if its index holds just those. Anything else is as it was."""
    series: Any = values
    if ids is None or not hasattr(series, "iloc") or len(series) != len(ids) or series.index.nlevels > 1:
        return values
    place_of = {str(name): place for place, name in enumerate(series.index.tolist())}
    places = [place_of.get(name) for name in ids.tolist()]
    if None in places or len(set(places)) < len(ids) or places == list(range(len(ids))):
        return values
    if counts_rows(series.index):
        raise CoversetError(
            "The outputs' index is in another order than that of the series beside them, which could go by index or "
            "by position. Give series.loc[outputs.index] for the first, or series.to_numpy() for the second."
        )
    return series.iloc[places]


def as_weights(values: Any, n: int) -> np.ndarray:
    weights = as_array(as_column(values, n, "weights"), "weights").astype(np.float64)
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if bad.size:
        raise CoversetError(f"Weights must be finite and at least 0, but row {bad[0]} has {weights[bad[0]]}.")
    return weights


def as_names(values: Any, n: int, what: str) -> np.ndarray:
    """Groups or ids as text, so that 3, 3.0 and "3" are one name."""
    column = as_column(values, n, what)
    if column.dtype.kind not in "fOST":
        return column.astype(str)
    cells = column.tolist()
    if set(map(type, cells)) != {str}:
        cells = [_name(cell, row, what) for row, cell in enumerate(cells)]
    return text_array(cells)


def text_array(texts: Sequence[str]) -> np.ndarray:
    """An array of fixed width, or of objects if one long text would make every row as long."""
    lengths = np.fromiter(map(len, texts), dtype=np.int64, count=len(texts))
    width = lengths.max(initial=0)
    cheap = width * len(texts) <= _MOST_PADDING * lengths.sum() + _FREE_WIDTH * len(texts)
    return np.array(texts, dtype=f"U{max(1, width)}" if cheap else object)


def _name(value: object, row: int, what: str) -> str:
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT"):
        raise CoversetError(f"The {what} have no value in row {row}. Fill it in, or leave the row out.")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else text


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only copy, for results that must not change with the caller's arrays."""
    return sealed(np.array(array))


def sealed(array: np.ndarray) -> np.ndarray:
    """The array itself made read-only, for one that nobody else holds."""
    array.flags.writeable = False
    return array
