"""Class names, and the matching of other names and of labels to them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from coverset.core.class_names import folded, spellings, unmarked, whole_number
from coverset.core.errors import CoversetError, listing
from coverset.core.given import Labels
from coverset.core.inputs import as_column, as_names, frame_headers, to_numpy


class Classes(tuple[str, ...]):
    """The class names in the model's order.

    Attributes:
        aliases: further names for each class, such as its wnid.
        numbered: the classes were given as numbers, so a label 3 means the class called 3 and not the fourth.
    """

    aliases: Sequence[Sequence[str]]
    numbered: bool

    def __new__(
        cls, names: Iterable[Any], aliases: Sequence[Sequence[str]] = (), numbered: bool = False
    ) -> Self:
        if isinstance(names, str | set | frozenset | dict) or not isinstance(names, Iterable):
            raise CoversetError("`classes=` must be a list of names in the order of the model's outputs.")
        given = names.tolist() if hasattr(names, "tolist") else names
        plain = [_plain(name) for name in given]
        self = super().__new__(cls, map(str, plain))
        if len(set(self)) < len(self):
            twice = [name for name, count in Counter(self).items() if count > 1]
            raise CoversetError(f"Class names must differ, but these come twice: {listing(twice)}.")
        self.aliases = aliases
        self.numbered = numbered or all(isinstance(name, Integral) for name in plain)
        return self

    @classmethod
    def of(cls, names: Any) -> Classes:
        return names if isinstance(names, cls) else cls(names)

    @cached_property
    def named(self) -> bool:
        """False for the stand-in names 0, 1, 2, ..."""
        return self != tuple(map(str, range(len(self))))

    @cached_property
    def by_number(self) -> dict[int, int]:
        """The index of each class whose name is a whole number, by that number."""
        numbers = (whole_number(name) for name in self)
        return {number: index for index, number in enumerate(numbers) if number is not None}

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self)}

    @cached_property
    def _lookups(self) -> list[dict[str, set[int]]]:
        """Folded names, then aliases, then names without a mark such as p_."""
        # Among "class_1" and "class_2", a label 1 may well be a position.
        words = [[name] if whole_number(name) is None else [] for name in unmarked(self)]
        return [_lookup([[name] for name in self]), _lookup(self.aliases), _lookup(words)]

    def find(self, name: str) -> int | None:
        """The index of the class called `name`, or None.

        Raises:
            CoversetError: the name fits several classes.
        """
        if name in self._exact:
            return self._exact[name]
        key = folded(name)
        for lookup in self._lookups:
            matches = sorted(lookup.get(key, ()))
            if len(matches) > 1:
                raise CoversetError(f"{name!r} could be any of {listing(self[i] for i in matches)}. Use one.")
            if matches:
                return matches[0]
        return None

    def match(self, names: Sequence[str]) -> list[int] | None:
        """The index of the class that each of some columns or bands is named after.

        Returns:
            None unless each names a class of its own.

        >>> Classes(["Forest", "River", "Urban"]).match(["p_urban", "p_forest"])
        [2, 0]
        """
        for spelling in spellings(names):
            found = [index for index in map(self.find, spelling) if index is not None]
            if len(set(found)) == len(names):
                return found
        return None

    def encode(self, labels: Labels, n: int) -> np.ndarray:
        """Labels to indices (n,): from names, indices, or a frame with a column of 0 and 1 for each class.

        Raises:
            CoversetError: there are not `n` labels, or one is of no class.
        """
        if len(frame_headers(labels)) > 1:
            return _only_class(self.encode_many(labels, n))
        column = as_column(labels, n, "labels")
        if column.dtype.kind == "O":
            column = _without_objects(column)
        if column.dtype.kind == "b":
            return self._from_truth_values(column)
        if column.dtype.kind in "fiu":
            return self._from_numbers(column)
        if column.dtype.kind == "U":
            names, inverse = np.unique(column, return_inverse=True)
            return self._from_names(names.tolist())[inverse]
        return self._from_names(as_names(column, n, "labels").tolist())

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Labels from a table to indices (n,). They are names if all are, and otherwise perhaps positions."""
        distinct = set(texts)
        if all(self.find(text) is not None for text in distinct):
            return self._from_names(texts)
        if {text.casefold() for text in distinct} <= {"true", "false"}:
            return self._from_truth_values(np.array([text.casefold() == "true" for text in texts]))
        numbers = {text: whole_number(text) for text in distinct}
        if None in numbers.values():
            return self._from_names(texts)
        return self._from_numbers(np.array([numbers[text] for text in texts], dtype=np.float64))

    def encode_many(self, labels: Labels, n: int) -> np.ndarray:
        """Several labels an image to a mask (n, classes): from 0s and 1s, lists, or names joined by "|".

        Raises:
            CoversetError: there are not labels for `n` images, or one is of no class.
        """
        headers = frame_headers(labels)
        if len(headers) > 1:
            return self._from_frame(to_numpy(labels, "labels"), Classes(headers), n)
        if not isinstance(labels, list | tuple):
            labels = to_numpy(labels, "labels")
            if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind not in "US":
                return _as_mask(labels, (n, len(self)))
            labels = np.atleast_1d(labels).tolist()
        if len(labels) != n:
            raise CoversetError(f"Got labels for {len(labels)} images, not {n}. Give a list for each image.")
        rows = [self._labels_in(row) for row in labels]
        if all(len(row) == len(self) and set(row) <= {0, 1} for row in rows):
            return np.array(rows, dtype=bool).reshape(n, len(self))
        flat = [label for row in rows for label in row]
        texts = all(isinstance(label, str) for label in flat)
        indices = self.encode_texts(flat) if texts else self.encode(flat, len(flat))
        mask = np.zeros((n, len(self)), dtype=bool)
        mask[np.repeat(np.arange(n), [len(row) for row in rows]), indices] = True
        return mask

    def _labels_in(self, row: Any) -> list[Any]:
        if isinstance(row, str):
            return [row] if row in self._exact else [name.strip() for name in row.split("|") if name.strip()]
        if isinstance(row, set | frozenset):
            return list(row)
        return to_numpy(row, "labels").ravel().tolist()

    def _from_frame(self, values: np.ndarray, headers: Classes, n: int) -> np.ndarray:
        columns = self.match(headers)
        if columns is None and not headers.named:
            return _as_mask(values, (n, len(self)))
        if columns is None:
            raise CoversetError(
                f"The labels' columns are {listing(headers, 12)}, which do not name classes. {self._remedy}"
            )
        mask = np.zeros((n, len(self)), dtype=bool)
        mask[:, columns] = _as_mask(values, (n, len(headers)))
        return mask

    @property
    def _remedy(self) -> str:
        if self.named:
            return f"The classes are {listing(self, 12)}."
        return "Give the class names in the model's order, with `classes=`."

    def _from_names(self, names: Sequence[str]) -> np.ndarray:
        index_of = {name: self.find(name) for name in set(names)}
        unknown = sorted(repr(name[:80]) for name, index in index_of.items() if index is None)
        if unknown:
            raise CoversetError(f"These labels match no class: {listing(unknown)}. {self._remedy}")
        return np.fromiter(map(index_of.get, names), dtype=np.int64, count=len(names))

    def _from_truth_values(self, column: np.ndarray) -> np.ndarray:
        if self.find("true") is not None and self.find("false") is not None:
            return self._from_names(column.astype(str).tolist())
        if len(self) > 2:
            raise CoversetError(f"Labels of True and False fit two classes, not {len(self)}. {self._remedy}")
        return self._from_numbers(column.astype(np.int64))

    def _from_numbers(self, column: np.ndarray) -> np.ndarray:
        if column.dtype.kind == "f":
            bad = np.flatnonzero((column != np.round(column)) | (np.abs(column) >= np.float64(2**63)))
            if bad.size:
                raise CoversetError(f"Labels must be whole numbers, but row {bad[0]} has {column[bad[0]]}.")
        numbers = column.astype(np.int64)
        outside = np.flatnonzero((numbers < 0) | (numbers >= len(self)))
        if self.named and self.by_number:
            by_name = self._called(numbers, could_be_positions=not outside.size)
            if by_name is not None:
                return by_name
        if outside.size:
            row = outside[0]
            if numbers.min() >= 1 and numbers.max() == len(self):
                rename = "" if self.named else f", or give 1 to {len(self)} as `classes=`"
                cause = f"They seem to count from 1: subtract 1{rename}."
            else:
                cause = "If it marks an unlabelled image, leave those images out."
            raise CoversetError(
                f"Labels run from 0 to {len(self) - 1}, but row {row} has {numbers[row]}. {cause}"
            )
        return numbers

    def _called(self, numbers: np.ndarray, could_be_positions: bool) -> np.ndarray | None:
        """The classes that have these numbers for names, or None if the numbers are positions."""
        distinct, inverse = np.unique(numbers, return_inverse=True)
        found = np.array([self.by_number.get(number, -1) for number in distinct.tolist()], dtype=np.int64)
        if (found < 0).any():
            if self.numbered:
                raise CoversetError(f"Label {distinct[found < 0][0]} is none of {listing(self, 12)}.")
            return None
        if could_be_positions and not self.numbered and (found != distinct).any():
            raise CoversetError(
                "The class names are numerals, so number labels could be names or positions. "
                "Give the labels as text."
            )
        return found[inverse]


def _plain(name: object) -> object:
    """Codes that went through a float array, such as 3.0, as the whole numbers that they were."""
    if isinstance(name, float | np.floating) and float(name).is_integer():
        return int(name)
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _lookup(names_by_class: Sequence[Sequence[str]]) -> dict[str, set[int]]:
    lookup: dict[str, set[int]] = {}
    for index, names in enumerate(names_by_class):
        for name in names:
            lookup.setdefault(folded(name), set()).add(index)
    return lookup


def _without_objects(column: np.ndarray) -> np.ndarray:
    """Numbers that are held as objects, as an array of numbers. Text stays as it is."""
    labels = column.tolist()
    kinds = set(map(type, labels))
    if kinds & {list, tuple, set, frozenset, np.ndarray}:
        raise CoversetError("These images have several labels each. Use calibrate_multilabel.")
    return column if any(issubclass(kind, str) for kind in kinds) else np.array(labels)


def _as_mask(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    fits = (
        set(values.ravel().tolist()) <= {0, 1} if values.dtype.kind == "O" else np.isin(values, (0, 1)).all()
    )
    if values.shape != shape or not fits:
        raise CoversetError(f"A table of labels must hold only 0 and 1, in shape {shape}.")
    return values.astype(bool)


def _only_class(mask: np.ndarray) -> np.ndarray:
    counts = mask.sum(axis=1)
    bad = np.flatnonzero(counts != 1)
    if bad.size:
        raise CoversetError(
            f"One-hot labels mark one class in each row, but row {bad[0]} marks {counts[bad[0]]}. "
            "For several labels an image, use calibrate_multilabel."
        )
    return mask.argmax(axis=1)
