"""Cells as text and as numbers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NUMBER = re.compile(r"[+\u2212-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?|nan)\s?%?", re.IGNORECASE)
FRACTION = re.compile(r"[+\u2212-]?(\d*[.,]0*[1-9]\d*(e-?\d+|e\+0+)?|\d+([.,]0*)?e-\d+)\s?%?", re.IGNORECASE)
IMAGE_FILE = re.compile(r".+\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|npy|avif|hei[cf]|jp2)", re.IGNORECASE)
# Accountants' negatives and grouped thousands are not read, but are not mistaken for remarks either.
_FORMATTED = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-|-?\d{1,3}([.,'\s]\d{3})+[.,]\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
# An apostrophe that keeps a spreadsheet from running the text as a formula.
_ESCAPE = re.compile(r"^'(?=\s*[=+@-]|[\t\r])")


class Numbers(NamedTuple):
    """A column's values, with NaN where a cell is no number. `fault` describes the first such cell."""

    values: np.ndarray
    fault: str | None = None


def cell_text(cell: object) -> str:
    """A cell of a frame or a workbook as a CSV file would hold it. Several labels are joined by "|"."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return "|".join(map(cell_text, cell))
    if isinstance(cell, float | np.floating) and float(cell).is_integer() and abs(float(cell)) < 1e18:
        return str(int(cell))
    text = str(cell)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text


def unescaped(text: str) -> str:
    """Text as it was before coverset wrote it to a CSV file."""
    return _ESCAPE.sub("", text) if text.startswith("'") else text


def mostly_numbers(texts: Sequence[str]) -> bool:
    """Whether filled cells are meant as numbers, though some may be faulty."""
    numbers = [text for text in texts if NUMBER.fullmatch(text) or _FORMATTED.fullmatch(text)]
    return 2 * len(numbers) > len(texts) or sum(bool(FRACTION.fullmatch(text)) for text in numbers) > 1


def parse_numbers(texts: Sequence[str], both_marks: bool = False) -> Numbers:
    """Read numbers with a decimal point or comma, and perhaps a percent sign.

    `both_marks` says that the table has points and commas in its numbers, so that one may group thousands.

    >>> parse_numbers(["0,5", "25 %", "n/a"])
    Numbers(values=array([0.5 , 0.25,  nan]), fault="data row 3 holds 'n/a'")
    """
    parsed = [_number(text) for text in texts]
    values = np.array(parsed, dtype=np.float64)
    if None in parsed:
        row = parsed.index(None)
        fault = f"holds {texts[row][:40]!r}" if texts[row] else "is blank"
        return Numbers(values, f"data row {row + 1} {fault}")
    return Numbers(values, _thousands_fault(texts, both_marks))


def _number(text: str) -> float | None:
    if not NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", ".").replace("\u2212", "-").removesuffix("%"))
    return value / 100 if text.endswith("%") else value


def _thousands_fault(texts: Sequence[str], both_marks: bool) -> str | None:
    marked = [[text for text in texts if mark in text] for mark in ".,"]
    if not (both_marks or all(marked)):
        return None
    for cells in marked:
        if cells and all(map(_THOUSANDS.fullmatch, cells)):
            row = texts.index(cells[0])
            return f"data row {row + 1} holds {cells[0]!r}, whose mark may be for decimals or for thousands"
    return None
