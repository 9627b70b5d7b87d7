"""A table in text: its delimiter, its quotes and its first rows."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from coverset.core.tables.cells import FRACTION, NUMBER

_HEAD_ROWS = 40
# A comma may be a decimal mark, so the delimiters that go with those come first.
_DELIMITERS = "\t;,|"
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


class Row(NamedTuple):
    """The cells of a row, and where in the text it starts and ends."""

    cells: list[str]
    start: int
    end: int

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def used_width(self) -> int:
        return max((place + 1 for place, cell in enumerate(self.cells) if cell), default=0)


def find_delimiter(text: str) -> str:
    """The delimiter that splits most of the first rows, the header among them, into as many cells."""

    def regular_rows(delimiter: str) -> int:
        widths = Counter(len(row.cells) for row in head_rows(text, delimiter) if row.filled)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count if width > 1 else 0

    counts = {delimiter: regular_rows(delimiter) for delimiter in _DELIMITERS if delimiter in text}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    last = [row for row in head_rows(text, " ") if row.filled][-1]
    # Names hold spaces too, so spaces separate cells only where there are outputs.
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in last.cells)
    outputs = numbers == last.filled or any(map(FRACTION.fullmatch, last.cells))
    return " " if outputs and last.filled > 1 and last.cells[-1] != "%" else ","


def with_single_spaces(text: str) -> str:
    """Columns that are lined up with spaces, with one space between them."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(re.sub("^# ", "#", line) for line in lines)


def with_plain_quotes(text: str, delimiter: str) -> str:
    """`text` in which a quote that does not enclose its cell is part of the cell, and swallows no rows."""
    inside = f"[^{delimiter}\\r\\n]"
    cell = f'(?:{_QUOTED}|[^" {delimiter}\\r\\n]{inside}*|)'
    # Arrow's regular expressions read a large table many times as fast as Python's.
    well_formed = f"^{cell}(?:[{delimiter}\\r\\n]{cell})*$"
    if '"' not in text or pc.match_substring_regex(pa.scalar(text, pa.large_string()), well_formed).as_py():
        return text
    blank = "" if delimiter == " " else " *"
    quoted_cell = f"(?<!{inside}){blank}(?P<quoted>{_QUOTED}){blank}(?!{inside})"
    stray_cell = f'(?<!{inside}){blank}(?P<stray>"{inside}*)'

    def mend(found: re.Match[str]) -> str:
        return found["quoted"] or '"' + found["stray"].replace('"', '""') + '"'

    return re.sub(f"{quoted_cell}|{stray_cell}", mend, text)


def head_rows(text: str, delimiter: str) -> list[Row]:
    """The first rows, blank ones included."""
    rows = []
    filled = 0
    for row in _rows(text, delimiter):
        rows.append(row)
        filled += any(row.cells)
        if filled == _HEAD_ROWS:
            break
    return rows


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    # The csv module would do, but it refuses long cells unless a process-wide limit is raised.
    line_pattern = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
    cell_pattern = re.compile(
        f"(?:({_QUOTED})|([^{delimiter}\\r\\n]*))({re.escape(delimiter)}|\\r\\n?|\\n|\\Z)"
    )
    start = 0
    while start < len(text):
        last = next(line_pattern.finditer(text, start))
        cells = last[1].split(delimiter)
        if '"' in last[1]:
            cells = []
            for last in cell_pattern.finditer(text, start):
                cells.append(last[1][1:-1].replace('""', '"') if last[1] else last[2])
                if last[3] != delimiter:
                    break
        yield Row(list(map(str.strip, cells)), start, last.end())
        start = last.end()
