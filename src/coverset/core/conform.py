"""From what a caller gives to `Outputs` that a calibration can judge."""

from dataclasses import replace
from typing import Any

from coverset.core.calibrated import Calibrated
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.inputs import as_array
from coverset.core.kinds import ENOUGH_TO_TELL, guess_kind
from coverset.core.outputs import Outputs, unnamed_classes
from coverset.core.rows import Rows


def as_outputs(values: Any, classes: Any = None) -> Outputs:
    """Wrap bare outputs or a data frame, or name the classes of outputs that have no names yet."""
    if not isinstance(values, Outputs):
        if classes is None and _columns_name_classes(values):
            classes = values.columns
        return Outputs(values, classes=unnamed_classes(0) if classes is None else classes)
    if classes is None:
        return values
    check_same_classes(Classes.of(classes), values.classes)
    return values if values.classes.named else replace(values, classes=classes)


def _columns_name_classes(frame: Any) -> bool:
    names = list(getattr(frame, "columns", ()))
    return len(names) > 1 and len(set(names)) == len(names) and all(isinstance(n, str) for n in names)


def conform(given: Any, calibration: Calibrated, columns: int) -> Outputs:
    """`given` as `Outputs` of the calibration's classes, model and kind of image, with `columns` values a row."""
    outputs = given
    if not isinstance(given, Outputs):
        values = as_array(given, "outputs")
        if values.ndim == 1 and len(values) in (0, columns):  # no rows, or one given alone
            values = values.reshape(-1, columns)
        outputs = as_outputs(values, given.columns if _columns_name_classes(given) else None)
    check_same_classes(calibration.classes, outputs.classes)
    if calibration.model and outputs.model:
        calibration.model.check_same(outputs.model)
    if calibration.image_record and outputs.image_record:
        calibration.image_record.check_like(outputs.image_record)
    if outputs.logits.shape[1] != columns:
        raise CoversetError(
            f"The calibration had {columns} outputs an image, but these have "
            f"{outputs.logits.shape[1]}. Give them in the same form."
        )
    return outputs


def as_kind(outputs: Outputs, kind: str) -> Outputs:
    """`outputs`, if they are the "logits" or "probabilities" that were calibrated."""
    found = outputs.kind or guess_kind(outputs.logits)
    binary = outputs.logits.shape[1] == 1
    undecided = not outputs.kind and binary and kind == "logits" and len(outputs) < ENOUGH_TO_TELL
    if found != kind and len(outputs) and not undecided:
        Rows(outputs.logits[:64], "logits")  # a NaN would be the real cause
        raise CoversetError(
            f"The calibration was made on {kind}, but these outputs look like {found}. Give "
            f"{kind}; if that is what they are, pass cs.Outputs(values, kind={kind!r})."
        )
    return outputs


def check_same_classes(expected: Classes, found: Classes) -> None:
    if len(found) != len(expected):
        raise CoversetError(
            f"The calibration has {len(expected)} classes, but these outputs have {len(found)}. "
            "Use the model that was calibrated."
        )
    if found.named and expected.named and found != expected:
        for place, name in enumerate(found):
            if expected.find(name) != place:
                fault = "differ" if expected.find(name) is None else "are in another order"
                raise CoversetError(
                    f"The classes {fault}: class {place} is {expected[place]!r} in the calibration "
                    f"and {name!r} here. Give the same classes in the same order."
                )
