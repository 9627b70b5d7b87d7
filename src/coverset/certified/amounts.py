"""A radius or a noise level: one number, one for each band, or either of those for each class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, rounded

Amount = Any


def checked_amount(value: Amount, what: str) -> Amount:
    """`value` in plain Python types."""
    if isinstance(value, Mapping):
        return {str(name): checked_amount(each, f"{what} of {name}") for name, each in value.items()}
    try:
        array = np.asarray(value, dtype=np.float64)
    except TypeError, ValueError:
        array = np.array(np.nan)
    if array.ndim > 1 or array.size == 0 or not (np.isfinite(array) & (array >= 0)).all():
        raise CoversetError(
            f"The {what} must be a finite number that is not negative, or one for each band, not {value!r}."
        )
    return array.tolist()


def amount_table(amount: Amount, what: str, classes: Classes | None, bands: int) -> np.ndarray:
    """An amount as (classes or 1, bands). Classes that a mapping leaves out get 0."""
    if not isinstance(amount, dict):
        return np.broadcast_to(_for_each_band(amount, what, bands), (len(classes) if classes else 1, bands))
    if classes is None:
        raise CoversetError(f"The {what} cannot differ by class here. Give one, or one for each band.")
    table = np.zeros((len(classes), bands))
    named = set()
    for name, each in amount.items():
        index = classes.find(name)
        if index is None:
            raise CoversetError(f"Unknown class {name!r}. The model's classes are {listing(classes, 12)}.")
        if index in named:
            raise CoversetError(f"Class {classes[index]!r} is given a {what} twice.")
        named.add(index)
        table[index] = _for_each_band(each, what, bands)
    return table


def _for_each_band(amount: float | list[float], what: str, bands: int) -> np.ndarray:
    if np.size(amount) not in (1, bands):
        raise CoversetError(f"Got {np.size(amount)} values of {what} for {bands} bands. Give one for each.")
    return np.broadcast_to(np.asarray(amount, dtype=np.float64), bands)


def each_amount(amount: Amount) -> list[float | list[float]]:
    """The amount of each class, or the one that they share."""
    return list(amount.values()) if isinstance(amount, dict) else [amount]


def amount_text(amount: Amount) -> str:
    if isinstance(amount, dict):
        by_class = listing(f"{amount_text(each)} for {name}" for name, each in amount.items())
        return f"({by_class}; 0 for any other class)"
    return "/".join(rounded(value, 4) for value in np.ravel(amount))
