"""From what a caller gives to `Outputs` that a calibration can judge."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.class_names import OUTPUT_WORD
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.given import ClassNames, ModelOutputs
from coverset.core.inputs import as_array, column_header, frame_headers, has_own_index, series_names
from coverset.core.kinds import ENOUGH_TO_TELL, are_percentages, likely_kind, why_not_logits
from coverset.core.matching import check_same_classes as check_same_classes
from coverset.core.matching import (
    class_of_column,
    from_percentages,
    in_order_of,
    in_plain_form,
    named_as,
    with_both_columns,
)
from coverset.core.outputs import Outputs
from coverset.core.rows import Rows


class _OfOutputs(Calibrated, Protocol):
    """A calibration that judges outputs, and not images."""

    @property
    def kind(self) -> str:
        """Whether it was made on "logits" or "probabilities"."""


def as_outputs(values: Any, classes: ClassNames | None = None, *, multilabel: bool = False) -> Outputs:
    """What a caller gives to calibrate on, as `Outputs`.

    Args:
        values: an array, a data frame, which is read as the same table in a file is, or `Outputs`.
        classes: the class names. They name outputs that have none, and put named ones in this order.
        multilabel: the rows need not sum to 1.

    Raises:
        CoversetError: a frame has two readings, or the outputs are of other classes.
    """
    names = None if classes is None else Classes.of(classes)
    if isinstance(values, Outputs):
        _check_not_learnt(values)
        return in_plain_form(named_as(values, names) if names else values)
    if frame_headers(values):
        return _from_frame(values, classes=names, multilabel=multilabel)
    return in_plain_form(Outputs(values, classes=names))


def conform(given: Any, calibration: _OfOutputs, columns: int, column_name: str | None = None) -> Outputs:
    """`given` as `Outputs` with the calibration's classes in its order, and `columns` values a row.

    `column_name` is what the calibration's one column was called, if it had one.

    Raises:
        CoversetError: they are of other classes, another model or another kind of image.
    """
    outputs = given if isinstance(given, Outputs) else _wrapped(given, calibration.classes, columns)
    _check_not_learnt(outputs)
    if calibration.model and outputs.model:
        calibration.model.check_same(outputs.model)
    if calibration.image_record and outputs.image_record:
        calibration.image_record.check_like(outputs.image_record)
    outputs = in_order_of(outputs, calibration.classes)
    own = class_of_column(outputs, calibration.classes)
    if own is None and column_name and outputs.column_name:
        _check_same_column(column_name, outputs.column_name, calibration.classes)
    if own is not None and (own == 0 or columns == 2) and not calibration.guarantee.multilabel:
        outputs = with_both_columns(as_kind(outputs, calibration.kind), own, calibration.kind)
        if columns == 1:
            outputs = _second_column(outputs)
    if columns == len(calibration.classes) == 2 and outputs.logits.shape[1] == 1:
        raise CoversetError(
            "The calibration had both classes' outputs, or the first's, and this one column does not say whose it "
            f"is. Give both, or name it after its class, such as p_{calibration.classes[0]}."
        )
    if outputs.logits.shape[1] != columns:
        raise CoversetError(
            f"The calibration had {columns} outputs an image, but these have "
            f"{outputs.logits.shape[1]}. Give them in the same form."
        )
    return outputs


def _check_not_learnt(outputs: Outputs) -> None:
    if outputs.learnt_by is not None:
        raise CoversetError("These are the logits that a recalibration learnt. Give the model's own outputs.")


def _check_same_column(calibrated: str, found: str, classes: Classes) -> None:
    """A column that was named after its class may not give way to one of another name."""
    plain = OUTPUT_WORD.fullmatch(found.casefold()) or found == "0"
    if classes.named and classes.match([calibrated]) and not plain:
        raise CoversetError(
            f"The calibration's column was {calibrated!r}, and {found!r} names neither of its classes, "
            f"{classes[0]} and {classes[1]}. Name the column after the class whose output it holds."
        )


def _from_frame(frame: ModelOutputs, **options: Any) -> Outputs:
    from coverset.core.tables.frames import frame_table  # arrays need not pay for importing these
    from coverset.core.tables.options import TableOptions
    from coverset.core.tables.reading import table_outputs

    try:
        outputs = table_outputs(frame_table(frame), TableOptions(**options))
    except CoversetError as error:
        raise CoversetError(_with_frame_remedy(str(error))) from None
    reason = outputs.why_unlabelled and _with_frame_remedy(outputs.why_unlabelled)
    return outputs if reason == outputs.why_unlabelled else replace(outputs, why_unlabelled=reason)


def _with_frame_remedy(message: str) -> str:
    return (
        f"{message} For a data frame, that is an option of cs.read_outputs."
        if "_column=`" in message
        else message
    )


def _wrapped(given: Any, classes: Classes, columns: int) -> Outputs:
    headers = frame_headers(given)
    if tuple(headers) == classes and not has_own_index(given):
        return Outputs(as_array(given, "outputs"), classes=classes)
    if headers:
        return _from_frame(given, known=classes)
    values = as_array(given, "outputs")
    if values.ndim != 1:
        return Outputs(values)
    name = column_header(given)
    of_one_class = columns == 1 or (name is not None and len(classes) == 2 and classes.match([name]))
    if len(values) == 0 or (len(values) == columns and not of_one_class):  # no rows, or one given alone
        return Outputs(values.reshape(-1, columns), classes=series_names(given))
    return Outputs(values, column_name=name)


def _second_column(outputs: Outputs) -> Outputs:
    first, second = outputs.logits.T
    return replace(outputs, logits=second - first if outputs.kind == "logits" else second)


def as_kind(outputs: Outputs, kind: str, calibrated_on: np.ndarray | None = None) -> Outputs:
    """`outputs`, if they are the "logits" or "probabilities" that were calibrated. Percentages are divided.

    `calibrated_on` are some of the calibration's outputs. New ones may look as odd as those did.

    Raises:
        CoversetError: they are of the other kind.
    """
    values = outputs.logits
    found = outputs.kind or likely_kind(values)
    if kind == "probabilities":
        if outputs.kind != "logits" and (found != kind or outputs.kind) and are_percentages(values, True):
            return from_percentages(outputs)
        if found != kind and len(outputs):
            _refuse_kind(outputs, kind, None if outputs.kind else why_not_logits(values))
    elif found != kind:
        undecided = not outputs.kind and values.shape[1] == 1 and len(outputs) < ENOUGH_TO_TELL
        if len(outputs) and not undecided:
            _refuse_kind(outputs, kind, None)
    elif not outputs.kind:
        doubt = why_not_logits(values)
        if doubt and (calibrated_on is None or not why_not_logits(calibrated_on)):
            _refuse_kind(outputs, kind, None)
    return outputs


def _refuse_kind(outputs: Outputs, kind: str, cause: str | None) -> None:
    Rows(outputs.logits[:64], "logits")  # a NaN would be the real cause
    if cause:
        raise CoversetError(f"The calibration was made on {kind}. {cause}")
    other = "probabilities" if kind == "logits" else "logits"
    raise CoversetError(
        f"The calibration was made on {kind}, but these outputs look like {other}. Give {kind}. If that is "
        f'what they are, say so with `kind="{kind}"`, which cs.Outputs takes too.'
    )
