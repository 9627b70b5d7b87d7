"""Which columns of a table hold the outputs.

Names decide first: the expected classes, then a mark such as p_, then the labels. Values decide next, since
probabilities sum to 1. A column that could still be either is refused.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from coverset.core.class_names import OUTPUT_WORD, folded, spellings, split_mark, unmarked, whole_number
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.kinds import SUM_TOLERANCE, are_percentages, likely_kind, why_not_logits
from coverset.core.tables import resemblance, roles
from coverset.core.tables.columns import Column, headers, sample_of
from coverset.core.tables.options import TableOptions

_SETTLE = "Name the columns of outputs with `classes=`, or remove the others."


@dataclass(frozen=True)
class LabelValues:
    """The distinct labels in a table, which tell of its classes."""

    texts: frozenset[str]

    @classmethod
    def of(cls, columns: Sequence[Column]) -> LabelValues:
        cells = set[str]().union(*(column.texts() for column in columns))
        texts = frozenset(filter(None, (part.strip() for cell in cells for part in cell.split("|"))))
        longest = max((cell.count("|") + 1 for cell in cells), default=0)
        marks_each_class = texts <= {"0", "1"} and longest > 2
        return cls(frozenset(map(str, range(longest))) if marks_each_class else texts)

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(folded, self.texts))

    @cached_property
    def least_class_count(self) -> int | None:
        """How many classes there must be, if the labels could be indices."""
        numbers = [number for number in map(whole_number, self.texts) if number is not None]
        return max(numbers) + 1 if numbers and len(numbers) == len(self.texts) else None

    def name(self, header: str) -> bool:
        return bool(self.texts) and (header in self.texts or folded(header) in self._folded)


def output_columns(columns: Sequence[Column], labels: LabelValues, options: TableOptions) -> list[Column]:
    """The columns of outputs, in the table's order. `columns` are all but those of labels and given ids.

    Raises:
        CoversetError: a column could be a class or not.
    """
    numeric = [column for column in columns if column.is_numeric]
    families = marked_families(numeric)
    found = _expected_columns(columns, families, options)
    if found:
        return found
    if families and not any(labels.name(column.header) for column in numeric if column.has_fractions):
        family = _only_family(families, options.kind)
        if family is not None and _stands_alone(family, numeric, labels):
            return family
    # A class whose cells are all blank or faulty must be refused, not passed over.
    candidates = [
        column
        for column in columns
        if (column.is_numeric and not roles.is_never_output(column))
        or (labels.name(column.header) and column.key not in roles.IDS)
    ]
    return _unmarked_columns(candidates, labels, options)


def marked_families(numeric: Sequence[Column]) -> dict[str, list[Column]]:
    """The columns that share a mark such as p_, by that mark."""
    families = defaultdict(list)
    for column in numeric:
        mark = split_mark(column.header).mark
        if mark and not roles.is_never_output(column):
            families[mark].append(column)
    return {mark: family for mark, family in families.items() if len(family) > 1}


def class_names(columns: Sequence[Column], labels: LabelValues, expected: Classes | None) -> list[str]:
    """The classes that the columns of outputs are named after."""
    names = [column.header for column in columns]
    if "" in names:
        raise CoversetError("A column of numbers has no name. Name it after its class, or remove it.")
    if expected and expected.named and all(expected.find(name) is not None for name in names):
        return unmarked(names) if set(unmarked(names)) <= set(expected) else names
    if labels.texts and labels.least_class_count is None:
        for spelling in spellings(names):
            if any(map(labels.name, spelling)):
                return spelling
    return unmarked(names)


def _expected_columns(
    columns: Sequence[Column], families: dict[str, list[Column]], options: TableOptions
) -> list[Column] | None:
    """The columns that are named after the expected classes, if each class has one."""
    classes = options.expected
    if not classes or not classes.named:
        return None
    exact = set(classes)
    if options.classes and sum(column.header in exact for column in columns) == len(classes):
        given = [column for column in columns if column.header in exact]
        if any(column.has_fractions for column in given):
            return given
    complete = {mark: _named_after(family, classes) for mark, family in families.items()}
    complete = {mark: family for mark, family in complete.items() if family}
    found = _only_family(complete, options.kind)
    if found:
        # Under a calibration, a further marked column is a further class, which is refused later.
        return found if options.classes else families[split_mark(found[0].header).mark]
    found = _named_after([column for column in columns if column.is_numeric], classes)
    found = found or _named_after(columns, classes)
    if found and not options.classes:
        _check_no_further_class(found, columns)
    return found


def _named_after(columns: Sequence[Column], classes: Classes) -> list[Column]:
    for spelling in spellings([column.header for column in columns]):
        places = [classes.find(name) for name in spelling]
        named = [place is not None for place in places]
        if sum(named) == len(set(compress(places, named))) == len(classes):
            return list(compress(columns, named))
    return []


def _check_no_further_class(found: Sequence[Column], columns: Sequence[Column]) -> None:
    taken = set(found)
    rest = [
        column
        for column in columns
        if column not in taken
        and column.is_numeric
        and not (roles.is_never_output(column) or roles.is_seldom_output(column))
    ]
    if not rest or _sum_to_one(sample_of(found)):
        return
    further = list(compress(rest, resemblance.resemble(sample_of(rest), sample_of(found))))
    if _sum_to_one(sample_of([*found, *rest])):
        further = rest
    if further:
        raise CoversetError(
            f"The calibration has {len(found)} classes, but {headers(further)} could be of further ones. "
            "Use the model that was calibrated. If it is, name its columns with `classes=`."
        )


def _only_family(families: dict[str, list[Column]], kind: str | None) -> list[Column] | None:
    """The one family of outputs. A model's logits and its probabilities say the same, so either will do."""
    found = [family for family in families.values() if any(column.has_fractions for column in family)]
    found = found or list(families.values())
    if len(found) < 2:
        return found[0] if found else None
    samples = [sample_of(family) for family in found]
    kinds = [likely_kind(sample) for sample in samples]
    if kind is not None and kinds.count(kind) == 1:
        return found[kinds.index(kind)]
    if len(set(kinds)) == len(found) and np.array_equal(*(sample.argmax(axis=1) for sample in samples)):
        return found[0]
    firsts = headers([family[0] for family in found])
    raise CoversetError(f"There are several sets of outputs, which begin with {firsts}. {_SETTLE}")


def _stands_alone(family: Sequence[Column], numeric: Sequence[Column], labels: LabelValues) -> bool:
    """Whether the other columns are no outputs. "Class A" and "P1" may be names, beside "Other"."""
    marked = split_mark(family[0].header)
    if marked.mark.endswith("_*") or not re.match(r"class|[pz][.*]|\*", marked.mark):
        return True
    names = [split_mark(column.header).name for column in family]
    if labels.least_class_count is None and any(map(labels.name, names)):
        return True
    return sum(not roles.is_never_output(column) for column in numeric) == len(family)


def _unmarked_columns(candidates: list[Column], labels: LabelValues, options: TableOptions) -> list[Column]:
    labelled = [column for column in candidates if labels.name(column.header)]
    certain = set(labelled)
    usual = [column for column in candidates if column in certain or not roles.is_seldom_output(column)]
    if not usual or len(candidates) == 1:
        return usual
    if options.kind != "logits" and not options.multilabel:
        shares = _probability_columns(candidates, usual, certain)
        if shares:
            return shares
    if len(usual) < len(candidates) and not certain:
        usual = _with_seldom_outputs(candidates, usual, labels, options.expected)
    if len(usual) > 1:
        _check_all_are_classes(usual, certain, labels, options)
    return usual


def _sum_to_one(sample: np.ndarray) -> bool:
    if sample.size == 0 or sample.shape[1] < 2:
        return False
    return likely_kind(sample) == "probabilities" or are_percentages(sample)


def _probability_columns(
    candidates: list[Column], usual: list[Column], certain: set[Column]
) -> list[Column] | None:
    """The columns that sum to 1 or to 100, if some do."""
    sample = sample_of(candidates)
    usual_columns = set(usual)
    best = np.array([column in usual_columns for column in candidates])
    least_error = resemblance.sum_error(sample[:, best])
    if least_error < resemblance.EXACT_SUM:
        return usual
    everything = np.ones(len(candidates), dtype=bool)
    summing = resemblance.columns_that_sum(sample, np.array([column in certain for column in candidates]))
    for other in (everything, summing):
        error = np.inf if other is None else resemblance.sum_error(sample[:, other])
        if other is not None and error <= SUM_TOLERANCE and error < least_error / 3:
            best = other
            least_error = error
    return list(compress(candidates, best)) if _sum_to_one(sample[:, best]) else None


def _with_seldom_outputs(
    candidates: list[Column], usual: list[Column], labels: LabelValues, expected: Classes | None
) -> list[Column]:
    """`usual`, with columns such as "long" or "group" where those must be classes."""
    if len(usual) == 1 and OUTPUT_WORD.fullmatch(usual[0].key):
        return usual
    seldom = [column for column in candidates if roles.is_seldom_output(column)]
    alike = list(compress(seldom, resemblance.resemble(sample_of(seldom), sample_of(usual))))
    count = len(expected) if expected else labels.least_class_count
    if not alike or count == len(usual):
        return usual
    if count == len(usual) + len(alike):
        return [column for column in candidates if column in alike or column not in seldom]
    raise CoversetError(f"{headers(alike)} could be a class or something else. {_SETTLE}")


def _check_all_are_classes(
    columns: list[Column], certain: set[Column], labels: LabelValues, options: TableOptions
) -> None:
    sample = sample_of(columns)
    count = labels.least_class_count
    numerals = all(whole_number(column.header) is not None for column in columns)
    if len(sample) < resemblance.FEWEST_ROWS or count == len(columns) or len(certain) == len(columns):
        return
    if why_not_logits(sample):  # what is missing from them is the better message
        return
    labelled = np.array([column in certain for column in columns])
    odd = resemblance.unlike_the_rest(sample) & ~labelled
    settled = numerals or (options.expected and len(options.expected) == len(columns))
    # A label that names no column is the likelier fault, and is reported as that.
    misspelt = sum(whole_number(text) is None for text in labels.texts) > len(certain) > 0
    if not (settled or misspelt or odd.any()):
        if not certain and count is not None:
            labelled = np.arange(len(columns)) < count
        if labelled.any():
            odd = resemblance.unlike_unlabelled_classes(sample, labelled)
    if odd.any():
        raise CoversetError(
            f"It is not clear whether {headers(list(compress(columns, odd)))} holds a class's outputs. "
            f"{_SETTLE} Name a column of labels with `label_column=`, and one of ids with `id_column=`."
        )
