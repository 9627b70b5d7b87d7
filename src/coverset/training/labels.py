"""The classes that some labels name, when no model names them yet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from numbers import Real

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.inputs import as_names
from coverset.data.sources import natural_order

# As a spreadsheet writes a whole number from a column of floats.
_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")


def classes_of(labels: Sequence[object]) -> tuple[Classes, np.ndarray]:
    """The classes in natural order, and each label's index (n,).

    Labels that differ only in letter case are one class, under its commonest spelling. So are 1 and 1.0.

    Raises:
        CoversetError: an image has no label or several, a label is a fraction, or there is only one class.
    """
    _check_single(labels)
    names = as_names(np.array(labels, dtype=object), len(labels), "labels").tolist()
    names = _without_decimals([name.strip() for name in names])
    keys = [unicodedata.normalize("NFC", name).casefold() for name in names]
    spelling: dict[str, str] = {}
    for (key, name), _ in Counter(zip(keys, names, strict=True)).most_common():
        spelling.setdefault(key, name)
    ordered = sorted(spelling, key=lambda key: natural_order(spelling[key]))
    numbered = all(isinstance(label, Real) for label in labels)
    classes = Classes([spelling[key] for key in ordered], numbered=numbered)
    if len(classes) < 2:
        raise CoversetError(f"Training needs two classes or more, but all images are of {classes[0]!r}.")
    index_of = {key: index for index, key in enumerate(ordered)}
    return classes, np.array([index_of[key] for key in keys], dtype=np.int64)


def _check_single(labels: Sequence[object]) -> None:
    for row, label in enumerate(labels):
        if isinstance(label, list) or (isinstance(label, str) and (not label.strip() or "|" in label)):
            raise CoversetError(f"Training needs one label for each image, but row {row} has {label!r:.60}.")
        if isinstance(label, float) and label % 1 > 0:
            raise CoversetError(f"Labels must be names or whole numbers, but row {row} has {label}.")


def _without_decimals(names: list[str]) -> list[str]:
    """Among other classes, such as 1.5, a name like 1.0 is kept as it is."""
    whole = [match[1] if (match := _WHOLE_FLOAT.fullmatch(name)) else name for name in names]
    return whole if all(name.removeprefix("-").isdecimal() for name in whole) else names
