"""The columns beside the outputs: ids, labels, groups and weights."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from coverset.core.class_names import folded
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.inputs import text_array
from coverset.core.outputs import Outputs
from coverset.core.tables.cells import unescaped
from coverset.core.tables.columns import Column, Table, headers

PATHS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
IDS = ("id", "ids", "image_id", *PATHS, "name")
ROW_NUMBERS = ("", "unnamed:_0", "index", "#", "__index_level_0__")
LABELS = (
    *("label", "labels", "true_label", "true_labels", "y_true", "truth", "target", "targets", "class", "y"),
    *("ground_truth", "groundtruth", "gt", "true_class", "actual", "class_name", "label_name"),
    *("class_id", "label_id"),
)
GROUPS = ("group", "groups")
WEIGHTS = ("weight", "weights")
# coverset's own columns in a sheet to be labelled begin so.
OWN_PREFIX = "coverset_"

_ID_LIKE = re.compile(r"(.+_|f|file|image|img|photo|sample|tile|uu|gu|u)?(id|name|path|file|url|uri)s?|img")
_PREDICTION = re.compile(r"(.+_)?(pred|predicted|predictions?|argmax|guess|top_?\d)(_?(label|class).*|_.+)?")
_REMARK = re.compile(r"(.+_)?(notes?|remarks?|comments?|description|caption|date|time|datetime|timestamp)")
_MEASURE = re.compile(
    r"lat(itude)?|lon(gitude)?|lng|easting|northing|pred(iction|icted)?(_?(label|class))?|y_pred|argmax|"
    r"conf(idence)?|max_prob|entropy|timestamp"
)
# People keep these beside outputs, but a class may be called so too.
_MEASURE_OR_CLASS = (
    "long",
    "correct",
    "fold",
    "split",
    "year",
    "month",
    "width",
    "height",
    *GROUPS,
    *WEIGHTS,
)
_OTHER_ROLES = frozenset((*ROW_NUMBERS, *LABELS, *_MEASURE_OR_CLASS))
_FEWEST_TO_COMPARE = 10
_LEAST_KAPPA = 0.3


def is_never_output(column: Column) -> bool:
    """Whether a numeric column's header says that it holds something else."""
    key = column.key
    if key == "id" or _MEASURE.fullmatch(key):
        return True
    if key in IDS or _ID_LIKE.fullmatch(key):
        # ImageNet has a class called "file", whose probabilities may all be rounded to 0.
        return not column.has_fractions and (column.length < 2 or bool(column.sample.any()))
    return key in _OTHER_ROLES and not column.has_fractions


def is_seldom_output(column: Column) -> bool:
    return column.key in _MEASURE_OR_CLASS


def find_column(columns: Sequence[Column], keys: Sequence[str]) -> Column | None:
    """The column with the first of these headers."""
    for key in keys:
        found = [column for column in columns if column.key == key]
        if len(found) > 1:
            raise CoversetError(f"Two columns are called {key!r}. Remove or rename one.")
        if found:
            return found[0]
    return None


def label_candidates(columns: Sequence[Column], classes: Classes | None = None) -> list[Column]:
    """The columns that are called as labels are, except those that hold a class's outputs."""
    found = [column for column in columns if column.key in LABELS and not column.has_fractions]
    if len(found) > 1 and any(column.key == "x" for column in columns):
        found = [column for column in found if column.key != "y"]
    return [column for column in found if not _holds_a_class(column, columns, found, classes)]


def _holds_a_class(
    column: Column, columns: Sequence[Column], candidates: Sequence[Column], classes: Classes | None
) -> bool:
    if not column.is_numeric or sum(other.key == column.key for other in columns) > 1:
        return False
    if classes and classes.find(column.header) is not None:
        return True
    return any(column.header in other.sample_texts for other in candidates if other is not column)


def labels_of(table: Table, name: str | None, classes: Classes | None = None) -> Column:
    """The column of labels in a table without outputs. `name` is its header, if the user gave that.

    Raises:
        CoversetError: there is none, or two disagree.
    """
    if name is not None:
        return table.called(name, "label_column")
    return _only_labels(label_candidates(table.columns, classes), table.columns, classes, None)


def true_labels(candidates: Sequence[Column], others: Sequence[Column], outputs: Outputs) -> Column:
    """The one column of true labels beside `outputs`. `others` may hold the truth under another name.

    Raises:
        CoversetError: there is none, or two disagree.
    """
    predicted = None
    if candidates and others:
        sample = outputs.logits[:: candidates[0].sample_step]
        if sample.shape[1] == 1:
            middle = 0 if sample.min(initial=0) < 0 else 0.5
            sample = np.hstack([np.full(sample.shape, middle), sample])
        predicted = [outputs.classes[index] for index in sample.argmax(axis=1).tolist()]
    return _only_labels(candidates, others, outputs.classes, predicted)


def _only_labels(
    candidates: Sequence[Column],
    others: Sequence[Column],
    classes: Classes | None,
    predicted: list[str] | None,
) -> Column:
    if not candidates:
        raise CoversetError("There are no labels. Call their column label, or name it with `label_column=`.")
    filled = [column for column in candidates if any(column.sample_texts)] or candidates[:1]
    # Names say more than indices do.
    chosen = min(filled, key=lambda column: (column.is_numeric, LABELS.index(column.key)))
    rivals = [column for column in filled if column is not chosen and not _say_the_same(chosen, column)]
    for column in others:
        if column in candidates or column.key in GROUPS or _PREDICTION.fullmatch(column.key):
            continue
        if not column.has_fractions:
            names = _sampled_classes(column, classes)
            if names != predicted and _mostly_agree(_sampled_classes(chosen, classes), names):
                rivals.append(column)
    if rivals:
        raise CoversetError(
            f"The columns {headers([chosen, *rivals])} could each hold the labels, and they differ. "
            "Name the true one with `label_column=`."
        )
    return chosen


def _sampled_classes(column: Column, classes: Classes | None) -> list[str]:
    """Some cells, as the classes' own names if they are labels."""
    if classes:
        with suppress(CoversetError):
            return [classes[index] for index in classes.encode_texts(column.sample_texts).tolist()]
    return column.sample_texts


def _say_the_same(first: Column, second: Column) -> bool:
    """Whether two columns hold the same labels, perhaps one by name and one by number."""
    pairs = set(zip(first.texts(), second.texts(), strict=True))
    if first.is_numeric == second.is_numeric:
        return all(folded(one) == folded(other) for one, other in pairs)
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def _mostly_agree(first: list[str], second: list[str]) -> bool:
    """Whether two columns differ, but agree as often as labels and predictions do, by Cohen's kappa."""
    n = len(first)
    if n < _FEWEST_TO_COMPARE or first == second:
        return False
    agreement = sum(one == other for one, other in zip(first, second, strict=True)) / n
    counts = Counter(second)
    chance = sum(counts[name] for name in first) / n**2
    beyond_noise = 3 * np.sqrt(chance * (1 - chance) / n)
    return agreement - chance > max(_LEAST_KAPPA * (1 - chance), beyond_noise)


def id_column(columns: Sequence[Column]) -> Column | None:
    """The column of ids, among those that have no other role.

    Raises:
        CoversetError: several could be.
    """
    usable = [column for column in columns if column.key == "id" or not column.has_fractions]
    named = find_column(usable, IDS)
    if named is not None:
        return named
    distinct = [column for column in usable if _could_be_ids(column)]
    texts = [column for column in distinct if not column.is_numeric]
    for found in (
        [column for column in texts if column.key in ROW_NUMBERS],
        [column for column in distinct if _ID_LIKE.fullmatch(column.key)],
        texts,
        [column for column in distinct if _numbers_the_rows(column, columns)][:1],
    ):
        if len(found) > 1:
            raise CoversetError(
                f"The columns {headers(found)} could each hold the ids. Name one with `id_column=`."
            )
        if found:
            return found[0]
    return None


def _could_be_ids(column: Column) -> bool:
    key = column.key
    if key in (*LABELS, *_MEASURE_OR_CLASS) or key.startswith(OWN_PREFIX):
        return False
    if _PREDICTION.fullmatch(key) or _REMARK.fullmatch(key) or _MEASURE.fullmatch(key):
        return False
    cells = column.sample_texts
    least_share = 0.5 if _ID_LIKE.fullmatch(key) else 0.9
    return len(set(filter(None, cells))) > least_share * len(cells)


def _numbers_the_rows(column: Column, columns: Sequence[Column]) -> bool:
    leads = column is columns[0] and column.length >= _FEWEST_TO_COMPARE
    return (column.key in ROW_NUMBERS or leads) and len(set(column.texts())) == column.length


def group_names(columns: Sequence[Column]) -> np.ndarray | None:
    """Each image's group, if there is such a column.

    Raises:
        CoversetError: a cell is blank, or a group seems to be spelt in two ways.
    """
    column = find_column(columns, GROUPS)
    if column is None:
        return None
    cells = column.filled_texts()
    names = {cell: unicodedata.normalize("NFC", unescaped(cell)) for cell in set(cells)}
    spellings: dict[str, str] = {}
    for name in sorted(names.values()):
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            raise CoversetError(
                f"There are groups {other!r} and {name!r}. If they are one, spell it one way."
            )
    return text_array([names[cell] for cell in cells])
