"""Data frames as tables: those of pandas, pyarrow and polars, and structured arrays. None is imported."""

from typing import Any

import numpy as np

from coverset.core.class_names import whole_number
from coverset.core.inputs import frame_headers, has_own_index
from coverset.core.tables.cells import cell_text
from coverset.core.tables.columns import ArrayColumn, Column, Table


def frame_table(frame: Any) -> Table:
    """The table that `frame` would be in a file. A pandas index counts unless it is just 0, 1, 2, ..."""
    names = frame_headers(frame)
    block = _float_block(frame)
    if block is not None:
        arrays = list(block.T)
    elif hasattr(frame, "iloc"):
        arrays = [_cells(series) for _, series in frame.items()]
    elif hasattr(frame, "column_names"):
        arrays = [_cells(column) for column in frame.columns]
    else:
        arrays = [_cells(frame[name]) for name in names]
    columns = [ArrayColumn(_header(name), cells) for name, cells in zip(names, arrays, strict=True)]
    numerals = [
        name for name, column in zip(names, columns, strict=True) if whole_number(column.header) is not None
    ]
    numbered = bool(numerals) and not any(isinstance(name, str) for name in numerals)
    return Table([*_index_columns(frame), *columns], numbered=numbered, block=block)


def _header(name: object) -> str:
    return cell_text(name[-1] if isinstance(name, tuple) else name)  # the lowest level of several


def _index_columns(frame: Any) -> list[Column]:
    if not has_own_index(frame):
        return []
    return [
        ArrayColumn(cell_text(name), _cells(frame.index.get_level_values(level)))
        for level, name in enumerate(frame.index.names)
    ]


def _float_block(frame: Any) -> np.ndarray | None:
    """A pandas frame of floats alone as one array, which spares a copy."""
    if not hasattr(frame, "iloc"):
        return None
    floats = all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in set(frame.dtypes))
    return frame.to_numpy() if floats else None


def _cells(column: Any) -> np.ndarray:
    if hasattr(column, "to_pylist") and not str(column.type).startswith(("float", "double", "halffloat")):
        # NumPy would turn whole numbers with gaps into floats, and so change long ids.
        return np.fromiter(column.to_pylist(), dtype=object, count=len(column))
    cells = np.asarray(column)
    return cells if cells.ndim == 1 else np.fromiter(cells, dtype=object, count=len(cells))
