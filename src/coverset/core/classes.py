"""Class names, and the matching of labels to them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import as_column, as_names, to_numpy


def _folded(name: str) -> str:
    """A name as people vary it: letter case, composed accents, spaces, underscores and hyphens."""
    return re.sub(r"(?<=\S)[\s_-]+", "", unicodedata.normalize("NFKC", name).strip()).casefold()


class Classes(tuple[str, ...]):
    """The class names in the model's order.

    `aliases` gives further names for each class, such as its wnid. `numbered` says that the classes
    were given as numbers, so that a label 3 means the class called 3 and not the fourth.
    """

    aliases: Sequence[Sequence[str]]
    numbered: bool

    def __new__(
        cls, names: Iterable[Any], aliases: Sequence[Sequence[str]] = (), numbered: bool = False
    ) -> Self:
        if isinstance(names, str | set | frozenset | dict) or not isinstance(names, Iterable):
            raise CoversetError("classes must be a list of names in the order of the model's outputs.")
        names = names.tolist() if hasattr(names, "tolist") else list(names)
        self = super().__new__(cls, map(str, names))
        if len(set(self)) < len(self):
            twice = [name for name, count in Counter(self).items() if count > 1]
            raise CoversetError(f"Class names must differ, but these come twice: {listing(twice)}.")
        self.aliases = aliases
        self.numbered = numbered or all(isinstance(name, Integral) for name in names)
        return self

    @classmethod
    def of(cls, names: Any) -> "Classes":
        return names if isinstance(names, cls) else cls(names)

    @cached_property
    def named(self) -> bool:
        """False for the stand-in names 0, 1, 2, ..."""
        return self != tuple(map(str, range(len(self))))

    @cached_property
    def _lookups(self) -> list[dict[str, set[int]]]:
        names: dict[str, set[int]] = {}
        aliases: dict[str, set[int]] = {}
        for index, name in enumerate(self):
            names.setdefault(_folded(name), set()).add(index)
        for index, others in enumerate(self.aliases):
            for other in others:
                aliases.setdefault(_folded(other), set()).add(index)
        return [names, aliases]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self)}

    def find(self, name: str) -> int | None:
        """The index of the class called `name`, or None."""
        if name in self._exact:
            return self._exact[name]
        for lookup in self._lookups:
            matches = sorted(lookup.get(_folded(name), ()))
            if len(matches) > 1:
                raise CoversetError(f"{name!r} could be any of {listing(self[i] for i in matches)}. Use one.")
            if matches:
                return matches[0]
        return None

    def encode(self, labels: Any, n: int) -> np.ndarray:
        """Labels, given as names or as indices, to indices (n,)."""
        column = as_column(labels, n, "labels")
        if column.dtype.kind == "O" and not any(isinstance(label, str) for label in column):
            column = np.array(column.tolist())
        if column.dtype.kind in "fiub":
            return self._from_numbers(column)
        names, inverse = np.unique(as_names(column, n, "labels"), return_inverse=True)
        found = [self.find(name) for name in names.tolist()]
        if unknown := [repr(name) for name, i in zip(names.tolist(), found, strict=True) if i is None]:
            remedy = (
                f"The classes are {listing(self, 12)}."
                if self.named
                else "Give the class names in the model's order, with classes=[...]."
            )
            raise CoversetError(f"These labels match no class: {listing(unknown)}. {remedy}")
        return np.array(found, dtype=np.int64)[inverse]

    def encode_many(self, labels: Any, n: int) -> np.ndarray:
        """Several labels an image to a mask (n, classes): from 0s and 1s, lists, or names joined by "|"."""
        lists = isinstance(labels, list | tuple) and any(
            isinstance(row, str | set | frozenset)
            or np.size(row) != len(self)
            or np.asarray(row).dtype.kind in "US"
            for row in labels
        )
        table = labels if lists else to_numpy(labels, "labels")
        if not lists and table.ndim == 2:
            if table.shape != (n, len(self)) or not np.isin(table, (0, 1)).all():
                raise CoversetError(f"A table of labels must hold only 0 and 1, in shape {(n, len(self))}.")
            return table.astype(bool)
        rows = [
            [name for name in row.split("|") if name.strip()]
            if isinstance(row, str)
            else np.ravel(list(row) if isinstance(row, set | frozenset) else row).tolist()
            for row in table
        ]
        if len(rows) != n:
            raise CoversetError(f"Got labels for {len(rows)} images, not {n}. Give a list for each image.")
        mask, flat = np.zeros((n, len(self)), dtype=bool), [label for row in rows for label in row]
        mask[np.repeat(np.arange(n), [len(row) for row in rows]), self.encode(flat, len(flat))] = True
        return mask

    def _from_numbers(self, column: np.ndarray) -> np.ndarray:
        if column.dtype.kind == "f" and (bad := np.flatnonzero(column != np.round(column))).size:
            raise CoversetError(f"Labels must be whole numbers, but row {bad[0]} has {column[bad[0]]}.")
        numbers = column.astype(np.int64)
        outside = np.flatnonzero((numbers < 0) | (numbers >= len(self)))
        if self.named and all(name.lstrip("-").isdecimal() for name in self):
            by_name = np.array([self._exact.get(str(number), -1) for number in numbers.tolist()], np.int64)
            if (by_name >= 0).all() and (self.numbered or outside.size):
                return by_name
            if self.numbered:
                raise CoversetError(f"Label {numbers[by_name < 0][0]} is none of {listing(self, 12)}.")
            if (by_name >= 0).all() and (by_name != numbers).any():
                raise CoversetError(
                    "The class names are numerals, so number labels could be names or positions. "
                    "Give the labels as text."
                )
        if outside.size:
            row = outside[0]
            if numbers.min() >= 1 and numbers.max() == len(self):
                cause = f"They seem to count from 1: subtract 1, or pass classes=range(1, {len(self) + 1})."
            else:
                cause = "If it marks an unlabelled image, leave those images out."
            raise CoversetError(
                f"Labels run from 0 to {len(self) - 1}, but row {row} has {numbers[row]}. {cause}"
            )
        return numbers
