"""Read a file into a table of named columns, as spreadsheets and people save it."""

import csv
import io
import itertools
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import python_calamine

from coverset.core.errors import CoversetError, listing
from coverset.core.tables import roles
from coverset.core.tables.cells import NUMBER, Numbers, cell_text, parse_numbers
from coverset.core.tables.columns import Column, Table, header_key
from coverset.core.tables.frames import frame_table
from coverset.data import delimited
from coverset.data.header_row import find_layout

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_MOST_BYTES = 4 * 10**9
_BLOCK_BYTES = 1 << 25
_SHEET_HEAD_ROWS = 40


class _TextColumn(Column):
    """A column of a text file. Its cells stay with Arrow, which turns them into numbers quickly."""

    def __init__(self, header: str, cells: pa.ChunkedArray, both_marks: bool) -> None:
        super().__init__(header, len(cells))
        self._cells = cells
        self._both_marks = both_marks

    def _texts(self, step: int) -> list[str]:
        cells = self._cells if step == 1 else self._cells.take(np.arange(0, self.length, step))
        return list(map(str.strip, cells.to_pylist()))

    def _plain_numbers(self) -> np.ndarray | None:
        if self._both_marks or not self.length or not NUMBER.fullmatch(self._cells[0].as_py().strip()):
            return None
        cells = self._cells
        if not cells[0].as_py().strip("0123456789.eE+-"):  # no spaces or comma to remove first
            numbers = _cast(cells)
            if numbers is not None:
                return numbers
        cells = pc.utf8_trim_whitespace(cells)
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            cells = pc.replace_substring(cells, ",", ".")
        return _cast(cells)

    def _parsed(self) -> Numbers:
        return parse_numbers(self.texts(), self._both_marks)


def _cast(cells: pa.ChunkedArray) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def read_sheet(path: Path) -> Table:
    """The table in a file of text, a workbook or a Parquet file.

    Raises:
        CoversetError: it is too large, damaged or ambiguous. The caller adds the file's name.
    """
    if path.stat().st_size > _MOST_BYTES:
        raise CoversetError("The file passes the limit of 4 GB for a table. Save the outputs as .npy.")
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return _parquet_table(path)
        if suffix == ".xlsx":
            return _text_table(_workbook_text(path), ",")
        return _file_table(path)
    except (pa.ArrowException, python_calamine.CalamineError, OSError) as error:
        cause = " ".join(str(error).split())[:200]
        raise CoversetError(
            f"The file cannot be read as a table: {cause}. Fix that, or export it again."
        ) from None


def _parquet_table(path: Path) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        if file.metadata.num_rows * file.metadata.num_columns > _MOST_BYTES // 4:
            raise CoversetError(f"The table has over {_MOST_BYTES // 4:,} cells. Save the outputs as .npy.")
        # Data sets keep the images themselves in such columns.
        wanted = [each.name for each in file.schema_arrow if not _holds_files(each)]
        table = file.read(wanted).flatten()
    return frame_table(
        table.select([place for place, each in enumerate(table.schema) if not _holds_files(each)])
    )


def _holds_files(field: pa.Field) -> bool:
    binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
    return binary and header_key(field.name).rpartition("_")[2] in (
        "bytes",
        "image",
        "img",
        "data",
        "jpg",
        "png",
    )


def _workbook_text(path: Path) -> str:
    """The one sheet that holds a table as CSV, so that it is then read as any other table is."""
    with python_calamine.CalamineWorkbook.from_path(str(path)) as book:
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
        filled = [sheet for sheet in sheets if sheet.height]
        tables = filled if len(filled) == 1 else list(filter(_holds_a_table, filled))
        if len(tables) != 1:
            names = listing(sheet.name for sheet in tables or filled) or "none"
            raise CoversetError(
                f"The workbook must have one sheet with data, but has {names}. Save that sheet alone."
            )
        text = io.StringIO()
        csv.writer(text).writerows(
            [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
            for row in tables[0].iter_rows()
        )
    return text.getvalue()


def _holds_a_table(sheet: python_calamine.CalamineSheet) -> bool:
    """False for a sheet of notes, which has neither a table's headers nor rows of numbers."""
    number_rows = 0
    for row in itertools.islice(sheet.iter_rows(), _SHEET_HEAD_ROWS):
        cells = list(filter(None, map(cell_text, row)))
        keys = set(map(header_key, cells))
        if keys == {"path"} or (keys & set(roles.IDS) and keys & {*roles.LABELS, *roles.GROUPS}):
            return True
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        number_rows += numbers > 1 or 0 < numbers == len(cells)
    return number_rows > 1


def _decoded(data: bytes) -> str:
    """The text in `data`, or nothing if it holds none."""
    if data.isascii() and b"\0" not in data:
        return data.decode("ascii")
    # With one character to judge, the first of these that decodes the whole file wins. Given more, the library
    # finds a table of numbers so unlike prose that it may take valid UTF-8 for Windows-1252.
    decoded = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    return "" if decoded is None else str(decoded).lstrip("\ufeff")


def _file_table(path: Path) -> Table:
    text = _decoded(path.read_bytes())
    if not text or text.isspace() or "\0" in text[:4]:
        raise CoversetError("The file is empty or is not text. Save the table as UTF-8 CSV.")
    delimiter = delimited.find_delimiter(text)
    if delimiter == " ":
        text = delimited.with_single_spaces(text)
    return _text_table(delimited.with_plain_quotes(text, delimiter), delimiter, check_quotes='"' in text)


def _text_table(text: str, delimiter: str, check_quotes: bool = False) -> Table:
    layout = find_layout(delimited.head_rows(text, delimiter))
    names = [f"column {place + 1}" for place in range(layout.width)]
    # Arrow's threads let go of Python's objects late, which can abort a short command as it exits.
    threaded = len(text) > _BLOCK_BYTES
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text[layout.body :].encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=threaded),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values='"' in text,
            invalid_row_handler=lambda row: "error" if row.text.replace(delimiter, "").strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if check_quotes and len(table) < _line_count(text, layout.body):
        _check_no_rows_in_cells(table, delimiter)
    columns = [
        _TextColumn(header, cells, layout.both_marks)
        for header, cells in zip(layout.headers or names, _without_blank_rows(table).columns, strict=True)
        if (header and layout.headers) or not _is_blank(cells).all()
    ]
    return Table(columns, headed=layout.headers is not None)


def _line_count(text: str, start: int) -> int:
    return (text.count("\n", start) or text.count("\r", start)) + (text[-1] not in "\r\n")


def _check_no_rows_in_cells(table: pa.Table, delimiter: str) -> None:
    """Two stray quotes enclose the rows between them, and look like a cell of several lines."""
    for cells in table.columns:
        for row in np.flatnonzero(pc.match_substring_regex(cells, "[\r\n]").to_numpy()).tolist():
            lines = cells[row].as_py().replace("\r", "\n").split("\n")
            if lines[0].count(delimiter) + lines[-1].count(delimiter) >= table.num_columns - 1:
                raise CoversetError(
                    f"A quote in data row {row + 1} is not closed until a later row, so the rows between would be "
                    "lost. Remove the quote, or close it."
                )


def _without_blank_rows(table: pa.Table) -> pa.Table:
    blank = np.ones(len(table), dtype=bool)
    for cells in table.columns:
        blank &= _is_blank(cells)
        if not blank.any():
            return table
    return table.filter(~blank)


def _is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(cells), "").to_numpy()
