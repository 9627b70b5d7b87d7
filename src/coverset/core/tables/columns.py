"""A table as named columns, wherever it came from."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import text_array
from coverset.core.tables.cells import Numbers, cell_text, mostly_numbers, parse_numbers

_SAMPLE_ROWS = 200


def header_key(header: str) -> str:
    """A header in lower case, with underscores between its words.

    >>> header_key("ImageID"), header_key("True label")
    ('image_id', 'true_label')
    """
    if header.isalnum() and (header.islower() or header.istitle()):
        return header.casefold()
    return re.sub(r"[\s.-]+|(?<=[a-z])(?=[A-Z])", "_", header.strip()).casefold()


class Column(ABC):
    """A header and its cells."""

    def __init__(self, header: str, length: int) -> None:
        self.header = header
        self.key = header_key(header)
        self.length = length
        self.sample_step = max(1, length // _SAMPLE_ROWS)

    @abstractmethod
    def _texts(self, step: int) -> list[str]:
        """Every `step`th cell as text, without spaces around it."""

    @abstractmethod
    def _plain_numbers(self) -> np.ndarray | None:
        """The cells as numbers, if that takes no look at each."""

    def _parsed(self) -> Numbers:
        return parse_numbers(self.texts())

    def texts(self) -> list[str]:
        """The cells as text, without spaces around it."""
        return self._all_texts

    @cached_property
    def _all_texts(self) -> list[str]:
        return self._texts(1)

    def as_text_array(self) -> np.ndarray:
        return text_array(self.texts())

    def last_text(self) -> str:
        return self._texts(max(1, self.length - 1))[-1]

    @cached_property
    def sample_texts(self) -> list[str]:
        return self._texts(self.sample_step)

    @cached_property
    def _numbers(self) -> Numbers | None:
        """None for a column of text."""
        plain = self._plain_numbers()
        if plain is not None:
            return Numbers(plain)
        filled = list(filter(None, self.sample_texts)) or list(filter(None, self.texts()))
        return self._parsed() if mostly_numbers(filled[:_SAMPLE_ROWS]) else None

    @cached_property
    def is_numeric(self) -> bool:
        """Whether it is meant to hold numbers, and holds some. Without rows, any column may."""
        if self._numbers is None or self.length == 0:
            return self.length == 0
        values, fault = self._numbers
        return bool(fault) or values[0] == values[0] or not np.isnan(values).all()

    @cached_property
    def has_fractions(self) -> bool:
        return self._numbers is not None and any(
            (np.abs(values - np.round(values)) > 0).any()
            for values in map(_finite, (self.sample, self._numbers.values))
        )

    @property
    def sample(self) -> np.ndarray:
        """Evenly spaced values of a numeric column, with NaN for faulty cells."""
        return (self._numbers or self._parsed()).values[:: self.sample_step]

    def numbers(self) -> np.ndarray:
        """The cells as numbers.

        Raises:
            CoversetError: one is blank or is no number.
        """
        values, fault = self._numbers or self._parsed()
        if fault is None:
            return values
        remedy = "Fix that cell, or remove the column."
        if fault.endswith("is blank"):
            remedy = "Fill it in. If only the top classes were saved, the rest are missing: save them all."
        raise CoversetError(f"Column {self.header!r} should hold numbers, but {fault}. {remedy}")

    def filled_texts(self) -> list[str]:
        """`texts`, of a column that must have no blank cell."""
        texts = self.texts()
        if "" in texts:
            raise CoversetError(
                f"Column {self.header!r} is blank in data row {texts.index('') + 1}. Fill it in."
            )
        return texts


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


class ArrayColumn(Column):
    """A column that is held as an array of numbers, text or objects."""

    def __init__(self, header: str, cells: np.ndarray) -> None:
        super().__init__(header, len(cells))
        self.cells = cells

    def _texts(self, step: int) -> list[str]:
        chosen = self.cells[::step]
        cells = (chosen.astype(str) if chosen.dtype.kind in "mM" else chosen).tolist()
        kinds = set(map(type, cells))
        return list(map(str.strip if kinds == {str} else str if kinds == {int} else cell_text, cells))

    def as_text_array(self) -> np.ndarray:
        return np.strings.strip(self.cells) if self.cells.dtype.kind == "U" else super().as_text_array()

    def _plain_numbers(self) -> np.ndarray | None:
        return self.cells if self.cells.dtype.kind in "fiu" else None


@dataclass(frozen=True)
class Table:
    """Columns of one length.

    Attributes:
        headed: False if the table has no header, and its columns are called "column 1", "column 2", ...
        numbered: the headers are numbers, and not text that spells numbers.
        block: the last columns as one array, if the table holds them so.
    """

    columns: Sequence[Column]
    headed: bool = True
    numbered: bool = False
    block: np.ndarray | None = None

    def called(self, name: str, option: str) -> Column:
        """The column that the user named with `option`. Without a header, its number from 1 will do."""
        name = str(name)
        keys = {header_key(name)} if self.headed else {header_key(name), f"column_{name}"}
        found = [column for column in self.columns if column.header == name]
        found = found or [column for column in self.columns if column.key in keys]
        if len(found) > 1:
            raise CoversetError(f"Two columns are called {name!r}. Remove or rename one.")
        if not found:
            raise CoversetError(
                f"No column is called {name!r}, as `{option}=` says. The columns are {headers(self.columns)}."
            )
        return found[0]

    def values(self, columns: Sequence[Column]) -> np.ndarray:
        """Some columns as numbers (rows, columns)."""
        if self.block is not None and list(columns) == list(self.columns[-self.block.shape[1] :]):
            return self.block
        values = np.empty((len(columns), columns[0].length), dtype=np.float32)
        with np.errstate(over="ignore"):
            for place, column in enumerate(columns):
                values[place] = column.numbers()
        return values.T


def headers(columns: Sequence[Column]) -> str:
    """Some columns, for a message."""
    return listing((repr(column.header) for column in columns), 12)


def sample_of(columns: Sequence[Column]) -> np.ndarray:
    """The same few rows (rows, columns) of some numeric columns, without those that have a faulty cell."""
    sample = np.array([column.sample for column in columns], dtype=np.float64).T
    return sample[~np.isnan(sample).any(axis=1)]
