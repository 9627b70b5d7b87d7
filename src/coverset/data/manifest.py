"""A table that lists images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverset.core.class_names import OUTPUT_WORD, split_mark, whole_number
from coverset.core.errors import CoversetError, naming
from coverset.core.inputs import text_array
from coverset.core.kinds import likely_kind
from coverset.core.tables import roles
from coverset.core.tables.cells import IMAGE_FILE
from coverset.core.tables.columns import Column, Table, headers, sample_of
from coverset.core.tables.options import TableOptions
from coverset.core.tables.output_columns import LabelValues, marked_families
from coverset.core.tables.resemblance import columns_that_sum
from coverset.data.sheets import read_sheet


@dataclass(frozen=True)
class Manifest:
    """The images that a table lists.

    Attributes:
        paths: as the table spells them, and relative to it.
        groups: None without such a column.
        labels: each image's label as text, or None with the reason in `why_unlabelled`.
    """

    paths: list[str]
    groups: np.ndarray | None
    labels: np.ndarray | None
    why_unlabelled: str | None = None

    def label_texts(self) -> np.ndarray:
        """Each image's label as text, for `encode_text_labels`.

        Raises:
            CoversetError: there are none, or two columns could hold them.
        """
        if self.labels is None:
            raise CoversetError(self.why_unlabelled)
        return self.labels


def read_manifest(path: Path, *, label_column: str | None = None, id_column: str | None = None) -> Manifest:
    """Read a table of images, perhaps with their labels and groups. Other columns are passed over.

    Args:
        path: the table.
        label_column: the header of the labels, where the usual names do not settle it.
        id_column: the header of the paths, likewise.

    Returns:
        The manifest.

    Raises:
        CoversetError: no column holds paths, or one that was named is missing.
    """
    with naming(path):
        table = read_sheet(path)
        column = _path_column(table, id_column)
        if column is None:
            raise CoversetError(
                "No column is called path, so the table lists no images. Name their column with `id_column=`. "
                "If it holds outputs, name no model."
            )
        paths = column.filled_texts()
        groups = roles.group_names(table.columns)
        try:
            labels = roles.labels_of(table, label_column)
        except CoversetError as error:
            if label_column is not None:
                raise
            return Manifest(paths, groups, None, f"{path}: {error}")
    return Manifest(paths, groups, text_array(labels.texts()))


def _path_column(table: Table, name: str | None) -> Column | None:
    if name is not None:
        return table.called(name, "id_column")
    texts = [column for column in table.columns if not column.has_fractions]
    files = [column for column in texts if _names_image_files(column)]
    found = roles.find_column(files, roles.PATHS) or (
        None if files else roles.find_column(texts, roles.PATHS)
    )
    if found is None and len(files) > 1:
        raise CoversetError(
            f"The columns {headers(files)} could each hold the paths. Name one with `id_column=`."
        )
    return found or next(iter(files), None)


def _names_image_files(column: Column) -> bool:
    cells = [] if column.is_numeric else column.sample_texts
    return 2 * sum(bool(IMAGE_FILE.fullmatch(cell)) for cell in cells) > len(cells)


def lists_images(table: Table, options: TableOptions) -> bool:
    """Whether a table is a manifest, perhaps with further numbers, and not outputs with paths for ids."""
    if options.kind is not None:
        return False
    named = roles.find_column([column for column in table.columns if not column.has_fractions], roles.PATHS)
    if named is None and options.id_column is None and not any(map(_names_image_files, table.columns)):
        return False
    return not _has_outputs(table, options, called_path=named is not None)


def _has_outputs(table: Table, options: TableOptions, called_path: bool) -> bool:
    numeric = [
        column
        for column in table.columns
        if column.is_numeric
        and not roles.is_never_output(column)
        and column.header not in (options.label_column, options.id_column)
    ]
    # Columns of 0 and 1 that are named after classes are labels.
    graded = [
        column for column in numeric if column.has_fractions or not np.isin(column.sample, (0, 1)).all()
    ]
    if not graded:
        return False
    if marked_families(graded) or _named_as_outputs(graded, table, options):
        return True
    plain = [column for column in graded if not roles.is_seldom_output(column)]
    expected = options.known
    if not plain or (expected and expected.named and called_path):
        return False
    sample = sample_of(plain)
    if len(plain) == 1:
        return not called_path and not table.headed
    signed = (sample < 0).any(axis=0).sum() > len(plain) / 2 and (not expected or len(plain) >= len(expected))
    shares = columns_that_sum(sample, np.zeros(len(plain), dtype=bool)) is not None
    return bool(signed or shares or likely_kind(sample) == "probabilities" or not called_path)


def _named_as_outputs(columns: list[Column], table: Table, options: TableOptions) -> bool:
    """Whether they are named after classes, or one is as a binary problem's output is."""
    classes = options.expected
    labels = LabelValues.of(roles.label_candidates(table.columns, classes))
    two_classes = len(classes) == 2 if classes else len(labels.texts) <= 2

    def names_a_class(column: Column) -> bool:
        name = split_mark(column.header).name
        if labels.name(column.header) or labels.name(name) or whole_number(name) is not None:
            return True
        return bool(classes and classes.match([column.header]))

    if two_classes:
        return any(names_a_class(column) or OUTPUT_WORD.fullmatch(column.key) for column in columns)
    return sum(map(names_a_class, columns)) > 1
