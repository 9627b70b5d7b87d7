"""Find a table's header among its first rows, or that it has none."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from coverset.core.errors import CoversetError
from coverset.core.tables import roles
from coverset.core.tables.cells import FRACTION, IMAGE_FILE, NUMBER, mostly_numbers
from coverset.core.tables.columns import header_key
from coverset.data.delimited import Row

_SURE_HEADERS = ("id", "label", "path")
_CODE = re.compile(r"\d+([.,]0)?")


class Layout(NamedTuple):
    """Where the data starts, and what its columns are called.

    Attributes:
        headers: None if there is no header.
        both_marks: its numbers have both points and commas.
    """

    headers: list[str] | None
    width: int
    body: int
    both_marks: bool = False


def find_layout(rows: Sequence[Row]) -> Layout:
    """The layout of a table with these first rows.

    Raises:
        CoversetError: the first row could be a header or data, or the header does not fit the rows.
    """
    if not any(row.filled for row in rows):
        raise CoversetError("The table is empty. Export it again.")
    place = _first_row(rows)
    first = rows[place]
    below = [row for row in rows[place + 1 :] if row.filled]
    if _lacks_row_names(first, below):
        first = first._replace(cells=["", *first.cells])
    width = _width(first, below)
    cells = (first.cells + [""] * width)[:width]
    both_marks = _has_both_marks([first, *below])
    headed = _is_header(cells, [row.cells for row in below if len(row.cells) == width])
    if headed:
        cells[0] = cells[0].removeprefix("#").strip() or cells[0]  # as numpy.savetxt writes a header
        return Layout(cells, width, first.end, both_marks)
    above = [row for row in rows[:place] if row.filled and not row.cells[0].startswith(("#", "sep="))]
    if above:
        raise CoversetError(
            f"The line that begins {next(filter(None, above[-1].cells))[:40]!r} names {above[-1].filled} of the "
            f"{width} columns below it. Give each column a header, and put cells that hold the delimiter in quotes."
        )
    if headed is None:
        raise CoversetError(
            f"The first row, {' '.join(cells[:6])}, could name the classes or be an image's outputs. "
            "Give the table a header with a column called id, or with p_ before each class."
        )
    return Layout(None, width, first.start, both_marks)


def _first_row(rows: Sequence[Row]) -> int:
    """The place of the table's first row. Titles above it fill few cells, or end in a blank row."""
    most = max(row.filled for row in rows)
    full = [place for place, row in enumerate(rows) if row.filled > most // 2 or _has_sure_header(row.cells)]
    for place in full:
        if _has_sure_header(rows[place].cells) and 2 * rows[place].filled >= min(most, 4):
            if place == full[0] or not rows[place - 1].filled:
                return place
            break
    widths = Counter(len(rows[place].cells) for place in full)
    width = widths.most_common(1)[0][0]
    used = max(rows[place].used_width for place in full if len(rows[place].cells) == width)
    fitting = (place for place in full if len(rows[place].cells) == width or rows[place].used_width == used)
    return next(fitting)


def _lacks_row_names(first: Row, below: Sequence[Row]) -> bool:
    """R's write.table numbers the rows from 1, and gives that column no cell in the header."""
    numbered = all(row.cells[0] == str(number) for number, row in enumerate(below, start=1))
    wider = all(row.used_width == len(first.cells) + 1 for row in below)
    return len(below) > 2 and numbered and wider and header_key(first.cells[0]) not in (*roles.IDS, "")


def _width(first: Row, below: Sequence[Row]) -> int:
    """The number of cells in a row. A header and its rows may differ in blank cells at their ends."""
    if not below:
        return len(first.cells)
    width = Counter(len(row.cells) for row in below).most_common(1)[0][0]
    used = max(row.used_width for row in below)
    return width if used <= first.used_width <= width else len(first.cells)


def _has_sure_header(cells: Sequence[str]) -> bool:
    return any(cell.casefold() in _SURE_HEADERS for cell in cells) and (
        not any(map(FRACTION.fullmatch, cells))
        or sum(header_key(cell) in _SURE_HEADERS for cell in cells) > 1
    )


def _is_header(first: list[str], below: list[list[str]]) -> bool | None:
    """Whether the first row is a header, which has text above the numbers. None if it could be either."""
    if _has_sure_header(first):
        return True
    if any(map(IMAGE_FILE.fullmatch, first)):
        return False
    if not below:
        return not any(map(FRACTION.fullmatch, first))
    columns = list(zip(*below[:10], strict=True))
    numeric = [place for place, column in enumerate(columns) if mostly_numbers(list(filter(None, column)))]
    cells = [first[place] for place in numeric]
    if any(map(FRACTION.fullmatch, cells)):
        return False
    if not cells or not all(map(NUMBER.fullmatch, cells)):
        return True
    if any(header_key(cell) in (*roles.IDS, *roles.LABELS) and len(cell) > 1 for cell in first):
        return not any(cell in column for cell, column in zip(first, columns, strict=True) if cell.isalpha())
    return _are_class_codes(cells, [[row[place] for place in numeric] for row in below])


def _are_class_codes(first: list[str], below: list[list[str]]) -> bool | None:
    """Whether a first row of whole numbers names the classes, as 10,20,30 may. None if it is not clear."""
    codes = list(map(_value, first))
    if len(set(codes)) < len(first) or not all(code >= 0 and code.is_integer() for code in codes):
        return False
    if not all(map(_CODE.fullmatch, first)):  # a spreadsheet may have formatted the header as it did the rest
        return None if len(codes) > 1 and codes == sorted(codes) and sum(codes) not in (1, 100) else False
    if not any(FRACTION.fullmatch(cell) for row in below for cell in row) and len(first) == 1:
        return False
    positions = first == [str(place) for place in range(len(first))]
    written_alike = any(_decimals(row) == _decimals(first) for row in below)
    sums_alike = abs(sum(codes) - sum(map(_value, below[0]))) <= 0.03 * sum(codes) and sum(codes) in (1, 100)
    if len(first) == 1:
        could_be_data = True
    elif positions:
        could_be_data = len(first) == 2 and written_alike
    else:
        could_be_data = written_alike or sums_alike
    if could_be_data and codes == sorted(codes) and (written_alike or _decimals(first) == 0):
        return None
    return not could_be_data


def _value(cell: str) -> float:
    plain = cell.replace(",", ".").replace("\u2212", "-").removesuffix("%")
    return float(plain) if NUMBER.fullmatch(cell) else 0.0


def _decimals(cells: Sequence[str]) -> int:
    return max(len(cell.replace(",", ".").partition(".")[2]) for cell in cells)


def _has_both_marks(rows: Sequence[Row]) -> bool:
    def used(mark: str) -> bool:
        cells = itertools.chain.from_iterable(row.cells for row in rows)
        return any(mark in cell and NUMBER.fullmatch(cell) for cell in cells)

    return used(",") and used(".")
