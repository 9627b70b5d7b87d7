"""Read a table into named columns, as spreadsheets and people save it."""

import csv
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import python_calamine

from coverset.core.errors import CoversetError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_NUMBER = re.compile(r"[+\u2212-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf)", re.IGNORECASE)
_MOST_BYTES = 4 * 10**9
_SAMPLE_LINES = 40
_SAMPLE_WIDTH = 400


@dataclass(frozen=True)
class Sheet:
    """Columns with their headers. Columns from text files are text until they are asked for as numbers."""

    path: Path
    headers: list[str]
    columns: list[pa.ChunkedArray]

    def find(self, names: tuple[str, ...]) -> int | None:
        """The column with the first of these headers, in any letter case."""
        folded = [re.sub(r"[\s-]+", "_", header.casefold()) for header in self.headers]
        for name in names:
            if folded.count(name) > 1:
                raise CoversetError(f"{self.path} has two columns called {name!r}. Remove or rename one.")
            if name in folded:
                return folded.index(name)
        return None

    def text(self, column: int) -> np.ndarray:
        cells = pc.utf8_trim_whitespace(self.columns[column].cast(pa.string())).fill_null("")
        return np.array(cells.to_pylist(), dtype=str)

    def _top(self, column: int) -> list[str]:
        return [str(cell).strip() for cell in self.columns[column][:_SAMPLE_LINES].to_pylist()]

    def has_fractions(self, column: int) -> bool:
        cells = self._top(column)
        return all(map(_NUMBER.fullmatch, cells)) and any(re.search(r"[.,]0*[1-9]", cell) for cell in cells)

    def has_numbers(self, column: int) -> bool:
        """False for a column of remarks, which has text and no number near its top."""
        cells = self._top(column)
        return not cells or any(_NUMBER.fullmatch(cell) or cell.lower() == "nan" for cell in cells)

    def numbers(self, column: int) -> np.ndarray:
        cells = self.columns[column]
        try:
            return cells.cast(pa.float64()).to_numpy()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        cells = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
        try:
            plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
            return plain.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            row, cell = next((r, c) for r, c in enumerate(cells.to_pylist()) if not _NUMBER.fullmatch(c))
            fault = f"holds {cell!r}" if cell else "is blank"
            raise CoversetError(
                f"{self.path}: column {self.headers[column]!r} should hold numbers, but data row {row + 1} "
                f"{fault}. Fix that cell, or remove the column."
            ) from None


def read_sheet(path: Path) -> Sheet:
    if path.stat().st_size > _MOST_BYTES:
        raise CoversetError(f"{path} passes the limit of 4 GB for a table. Save the outputs as .npy.")
    try:
        if path.suffix.lower() == ".parquet":
            about = pyarrow.parquet.read_metadata(path)
            if about.num_rows * about.num_columns > _MOST_BYTES // 4:
                raise CoversetError(f"{path} has over {_MOST_BYTES // 4:,} cells. Save the outputs as .npy.")
            table = pyarrow.parquet.read_table(path)
            return Sheet(path, table.column_names, table.columns)
        return _parse(path, *(_workbook_text(path) if path.suffix.lower() == ".xlsx" else _file_text(path)))
    except (pa.ArrowException, csv.Error, python_calamine.CalamineError) as error:
        cause = " ".join(str(error).split())[:200]
        raise CoversetError(
            f"{path} cannot be read as a table: {cause}. Fix that, or export it again."
        ) from None


def _workbook_text(path: Path) -> tuple[str, str]:
    """The one sheet that has anything in it as CSV, so that it is then read as any other table is."""
    with python_calamine.CalamineWorkbook.from_path(path) as book:
        filled = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.height]
        if len(filled) != 1:
            names = ", ".join(sheet.name for sheet in filled) or "none"
            raise CoversetError(
                f"{path} must have one sheet with data, but has {names}. Save that sheet alone."
            )
        text = io.StringIO()
        for row in filled[0].iter_rows():
            csv.writer(text).writerow(
                int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row
            )
    return text.getvalue(), ","


def _first_lines(text: str) -> list[str]:
    return [line.group() for line in itertools.islice(re.finditer(r"[^\r\n]+", text), _SAMPLE_LINES)]


def _file_text(path: Path) -> tuple[str, str]:
    """A file's text and its delimiter."""
    decoded = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    if decoded is None or not str(decoded).strip():
        raise CoversetError(f"{path} is empty or is not text. Save the table as UTF-8 CSV.")
    text = str(decoded).lstrip("\ufeff")
    lines = _first_lines(text)
    # The later half has no title in it, and short lines keep the detector quick on wide tables.
    sample = "\n".join(line[:_SAMPLE_WIDTH] for line in lines[len(lines) // 2 :])
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    return text, (dialect and dialect.delimiter) or ","


def _parse(path: Path, text: str, delimiter: str) -> Sheet:
    lines = _first_lines(text)
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    filled = [sum(map(bool, row)) for row in rows]
    start = next((place for place, count in enumerate(filled) if count > max(filled) // 2), 0)
    first = rows[start]
    headed = not all(_NUMBER.fullmatch(cell) for cell in first) or (
        len(first) > 1 and first == [str(place) for place in range(len(first))]
    )
    body = text.index(lines[start], sum(map(len, lines[:start]))) + headed * len(lines[start])
    names = [str(place) for place in range(len(first))]
    table = pyarrow.csv.read_csv(
        io.BytesIO(text[body:].encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 25),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.replace(delimiter, "").strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    blank = np.ones(len(table), dtype=bool)
    for column in table.columns:
        if blank.any():
            blank &= _is_blank(column)
    table = table.filter(~blank) if blank.any() else table
    headers = first if headed else names
    kept = [place for place, name in enumerate(headers) if name or not _is_blank(table[place]).all()]
    return Sheet(path, [headers[place] for place in kept], [table[place] for place in kept])


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
