"""Put outputs in the order of a calibration's or a model's classes, by name."""

import string
from dataclasses import replace

import numpy as np

from coverset.core.class_names import whole_number
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.kinds import are_percentages, guess_kind
from coverset.core.outputs import Outputs

CALIBRATION = "the calibration"
OPTION = "`classes=`"


def class_order(expected: Classes, found: Classes, whose: str = CALIBRATION) -> list[int] | None:
    """For each expected class, its place among the `found`. None if they already stand in that order.

    Positions count only where one side has no names. `whose` says, in messages, where the expected come from.

    Raises:
        CoversetError: they are not the same classes.
    """
    if len(found) != len(expected):
        raise CoversetError(
            f"{whose[0].upper()}{whose[1:]} has {len(expected)} classes, but these outputs have {len(found)}."
            f"{_difference(expected, found, whose)} Use the same model and classes."
        )
    if not found.named or found == expected:
        return None
    order = _order_by_name(expected, found)
    if order is None and not _only_positions(expected, found):
        raise CoversetError(
            f"The classes differ.{_difference(expected, found, whose)} Give the same classes the same names."
        )
    return None if order is None or order == sorted(order) else order


def _order_by_name(expected: Classes, found: Classes) -> list[int] | None:
    places = expected.match(found)
    if places is not None:
        return np.argsort(places).tolist()
    # The marks or the aliases may be on the other side.
    order = found.match(expected)
    if order is None and not expected.by_number and sorted(found.by_number) == list(range(len(found))):
        return [found.by_number[place] for place in range(len(found))]
    return order


def _only_positions(expected: Classes, found: Classes) -> bool:
    """Whether one side has no names that could contradict the other's order."""
    numbers = list(found.by_number) if len(found.by_number) == len(found) else []
    if not expected.named:
        # V0, V1, V10, V2 may be in the model's order or in the alphabet's.
        stem = found[0].rstrip(string.digits)
        numbers = [number for name in found if (number := whole_number(name.removeprefix(stem))) is not None]
        return len(numbers) < len(found) or numbers == sorted(numbers)
    return not expected.by_number and numbers == list(range(1, len(found) + 1))


def _difference(expected: Classes, found: Classes, whose: str) -> str:
    if not found.named:
        return ""
    if not expected.named:
        return f" These are {listing(found)}."
    missing = [name for name in expected if found.find(name) is None]
    extra = [name for name in found if expected.find(name) is None]
    said = f" Only {whose} has {listing(missing)}." if missing else ""
    return said + (f" Only these outputs have {listing(extra)}." if extra else "")


def check_same_classes(expected: Classes, found: Classes) -> None:
    """Refuse classes that are not the calibration's, in its order. This is for what cannot be reordered."""
    order = class_order(expected, found)
    if order is not None:
        place = next(place for place, own in enumerate(order) if own != place)
        raise CoversetError(
            f"The classes are in another order: class {place} is {expected[place]!r} in the calibration "
            f"and {found[place]!r} here. Give the same classes in the same order."
        )


def in_order_of(outputs: Outputs, classes: Classes, whose: str = CALIBRATION) -> Outputs:
    """`outputs` with their columns and labels in the order of `classes`.

    Raises:
        CoversetError: they are not the same classes.
    """
    order = class_order(classes, outputs.classes, whose)
    if order is None:
        return outputs
    labels = outputs.labels
    if labels is not None:
        labels = labels[:, order] if labels.ndim == 2 else np.argsort(order)[labels]
    if outputs.logits.shape[1] == 1:
        # The values stay, so the column must say whose they are.
        own = class_of_column(outputs, outputs.classes)
        name = classes[order.index(1 if own is None else own)]
        return replace(outputs, classes=classes, labels=labels, column_name=name)
    return replace(outputs, logits=outputs.logits[:, order], classes=classes, labels=labels)


def class_of_column(outputs: Outputs, classes: Classes) -> int | None:
    """The class that a binary problem's one column is named after, if it is."""
    name = outputs.column_name
    # pandas calls a column without a name 0.
    if name is None or outputs.logits.shape[1] > 1 or (name == "0" and classes.find(name) == 0):
        return None
    places = classes.match([name]) if classes.named else None
    return None if places is None else places[0]


def with_both_columns(outputs: Outputs, own: int, kind: str) -> Outputs:
    """A binary problem's outputs with a column for each class. They now hold that of the class `own`."""
    values = outputs.logits.astype(np.float32)
    other = np.zeros_like(values) if kind == "logits" else 1 - values
    columns = [other, values] if own else [values, other]
    return replace(outputs, logits=np.hstack(columns), kind=kind, column_name=None)


def named_as(outputs: Outputs, classes: Classes, whose: str = OPTION) -> Outputs:
    """`outputs` in the order of `classes`, and under those names."""
    ordered = in_order_of(outputs, classes, whose)
    return replace(ordered, classes=classes) if classes.named else ordered


def in_plain_form(outputs: Outputs) -> Outputs:
    """Percentages as probabilities, and both columns in place of the first class's alone.

    A calibration on both columns refuses one bare column later, which it could only misread.
    """
    if class_of_column(outputs, outputs.classes) == 0:
        return with_both_columns(outputs, 0, outputs.kind or guess_kind(outputs.logits))
    if outputs.kind != "logits" and are_percentages(outputs.logits, expected=outputs.kind is not None):
        return from_percentages(outputs)
    return outputs


def from_percentages(outputs: Outputs) -> Outputs:
    return replace(outputs, logits=outputs.logits / np.float32(100), kind="probabilities")
