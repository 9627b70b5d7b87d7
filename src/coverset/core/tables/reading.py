"""From a table to `Outputs`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from coverset.core.class_names import folded, spellings, whole_number
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.matching import CALIBRATION, class_order, in_plain_form, named_as
from coverset.core.outputs import Outputs
from coverset.core.signals import NO_SIGNALS, Signals
from coverset.core.tables import roles
from coverset.core.tables.columns import Column, Table, headers
from coverset.core.tables.labels import encode_text_labels
from coverset.core.tables.options import TableOptions
from coverset.core.tables.output_columns import LabelValues, class_names, output_columns
from coverset.core.tables.resemblance import FEWEST_ROWS

_RANK = re.compile(r"(?<!\d)[012](?!\d)")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|summe|gesamt|mittelwert|moyenne):?", re.I)


def table_outputs(table: Table, options: TableOptions) -> Outputs:
    """The outputs in a table, with the ids, labels, groups and weights beside them.

    Raises:
        CoversetError: it has no outputs, has two readings, or is of other classes than the expected ones.
    """
    ids = None if options.id_column is None else table.called(options.id_column, "id_column")
    columns = [column for column in table.columns if column is not ids]
    if options.label_column is None:
        candidates = roles.label_candidates(columns, options.expected)
    else:
        candidates = [table.called(options.label_column, "label_column")]
    columns = [column for column in columns if column not in candidates]
    labels = LabelValues.of(candidates)
    chosen = output_columns(columns, labels, options)
    if not chosen:
        raise CoversetError(
            f"There are no columns of outputs among {headers(table.columns)}. Give a column of numbers for each "
            "class, or for two classes one that is called score. If the table lists images, name a model too."
        )
    taken = set(chosen)
    rest = [column for column in columns if column not in taken]
    values = table.values(chosen)
    _check_not_ranked(values, chosen, rest)
    _check_no_totals(values, rest)
    own = _own_classes(table, chosen, labels, options.expected)
    outputs = with_side_columns(
        Outputs(
            values,
            kind=options.kind,
            classes=own,
            column_name=chosen[0].header if len(chosen) == 1 and table.headed else None,
        ),
        rest,
        ids,
    )

    def read_labels(named: Outputs) -> np.ndarray:
        column = roles.true_labels(candidates, rest, named) if options.label_column is None else candidates[0]
        return encode_text_labels(named.classes, column.texts())

    return finished(outputs, read_labels, labels.least_class_count is not None, options)


def with_side_columns(outputs: Outputs, columns: Sequence[Column], ids: Column | None) -> Outputs:
    """`outputs` with the ids, groups and weights that are among `columns`."""
    if not columns and ids is None:
        return outputs
    ids = roles.id_column(columns) if ids is None else ids
    weights = roles.find_column(columns, roles.WEIGHTS)
    return replace(
        outputs,
        ids=None if ids is None else ids.as_text_array(),
        groups=roles.group_names(columns),
        signals=NO_SIGNALS if weights is None else Signals(weight=weights.numbers()),
    )


def finished(
    outputs: Outputs, read_labels: Callable[[Outputs], np.ndarray], numbers: bool, options: TableOptions
) -> Outputs:
    """`outputs` under the expected classes, with their labels. `numbers` says that those are numbers.

    Faulty labels matter only to a job that needs labels, so the reason is kept and nothing is raised.
    """
    own = outputs.classes
    if options.classes:
        outputs = named_as(outputs, options.classes)
    if options.known:
        outputs = named_as(outputs, options.known, CALIBRATION)
    try:
        if (
            numbers
            and not outputs.classes.by_number
            and not own.by_number
            and class_order(outputs.classes, own)
        ):
            raise CoversetError(
                "The labels are indices, but the columns are not in the order of the classes, so the indices "
                "could count either. Give class names as labels, or put the columns in that order."
            )
        outputs = replace(outputs, labels=read_labels(outputs))
    except CoversetError as error:
        outputs = replace(outputs, why_unlabelled=str(error))
    # A calibration knows the kind, so it reads percentages and single columns better.
    return outputs if options.known else in_plain_form(outputs)


def _own_classes(
    table: Table, chosen: Sequence[Column], labels: LabelValues, expected: Classes | None
) -> Classes | None:
    if not table.headed:
        return None
    if len(chosen) == 1:
        return None if expected else _binary_classes(chosen[0].header, labels)
    names = class_names(chosen, labels, expected)
    numbers = [whole_number(name) for name in names]
    if None in numbers:
        return Classes(names)
    by_name = bool(labels.texts) and set(map(whole_number, labels.texts)) <= set(numbers)
    plain = [re.sub(r"[.,]0*$", "", name) for name in names]
    classes = Classes(plain, numbered=by_name or (table.numbered and not labels.texts))
    if expected and expected.named and not classes.named and expected.match(classes):
        raise CoversetError(
            "The columns are called 0, 1, 2 and so on, which could be positions or the classes of those names. "
            "Name and order them as the classes are."
        )
    return classes


def _binary_classes(header: str, labels: LabelValues) -> Classes | None:
    """The two classes that the labels name, if the one column is named after one of them."""
    names = {folded(text): text for text in sorted(labels.texts)}
    named = any(labels.name(spelling[0]) for spelling in spellings([header]))
    return Classes(names.values()) if named and len(names) == 2 and not labels.least_class_count else None


def _check_not_ranked(values: np.ndarray, chosen: Sequence[Column], rest: Sequence[Column]) -> None:
    """Refuse a table of top1, p1, top2, p2, ..., whose columns are ranks and not classes."""
    ranks = [column for column in rest if _RANK.search(column.header)]
    numbered = sum(bool(_RANK.search(column.header)) for column in chosen[:3]) > 1
    if len(ranks) > 1 and numbered and len(values) and (values[:, :-1] >= values[:, 1:]).all():
        raise CoversetError(
            f"The table lists each image's top classes, as in {headers(ranks[:2])}, so the other classes' "
            "outputs are missing. Save a column for every class."
        )


def _check_no_totals(values: np.ndarray, rest: Sequence[Column]) -> None:
    if len(values) < 3:
        return
    last = rest[0].last_text() if rest else ""
    called_so = _TOTAL.fullmatch(last) and rest[0].texts().count(last) == 1
    if called_so or _sums_the_rest(values):
        raise CoversetError(f"Data row {len(values)} seems to hold totals, and no image. Remove it.")


def _sums_the_rest(values: np.ndarray) -> bool:
    if len(values) < FEWEST_ROWS or values.shape[1] < 2:
        return False
    leading = values[:, :8]
    with np.errstate(invalid="ignore"):
        totals = leading[:-1].sum(axis=0, dtype=np.float64)
        return bool(totals.any() and (np.abs(leading[-1] - totals) < 1e-3 * np.abs(totals) + 1e-9).all())
