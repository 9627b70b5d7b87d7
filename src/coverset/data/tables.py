"""Tables of labels, as they are fed to a stream."""

from pathlib import Path

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, naming
from coverset.core.inputs import text_array
from coverset.core.paths import existing_file
from coverset.core.tables import roles
from coverset.core.tables.cells import unescaped
from coverset.core.tables.columns import Column, Table
from coverset.core.tables.labels import encode_text_labels as encode_text_labels
from coverset.data.draws import read_draws
from coverset.data.sheets import read_sheet


def read_labels(
    path: Path, classes: Classes, *, label_column: str | None = None, id_column: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Read a table of ids and labels. Rows whose label is still blank are passed over.

    Args:
        path: the table.
        classes: the calibration's classes.
        label_column, id_column: the headers of those columns, where the usual names do not settle it.

    Returns:
        The ids, and the name of each one's class.

    Raises:
        CoversetError: a column is missing or ambiguous, or a label is not one class.
    """
    file = existing_file(path)
    with naming(path):
        table = read_sheet(file)
        labels = roles.labels_of(table, label_column, classes)
        ids = ids_of(table, labels, id_column)
        filled = [(name, label) for name, label in zip(ids, labels.texts(), strict=True) if label]
        indices = encode_text_labels(classes, [label for _, label in filled])
        if indices.ndim > 1:
            raise CoversetError('Some images have several labels, joined by "|". Give each one label.')
    return text_array([name for name, _ in filled]), text_array([classes[i] for i in indices.tolist()])


def ids_of(table: Table, labels: Column, id_column: str | None) -> list[str]:
    """Each row's id. In a sheet from `sample`, that is the one that it recorded, whatever the row now shows."""
    if id_column is not None:
        return list(map(unescaped, table.called(id_column, "id_column").texts()))
    others = [
        column
        for column in table.columns
        if column is not labels and not column.key.startswith(roles.OWN_PREFIX)
    ]
    column = others[0] if len(others) == 1 else roles.id_column(others)
    records = read_draws(table) or [None] * labels.length
    if column is None and not all(records):
        raise CoversetError("There are no ids. Call their column id, or name it with `id_column=`.")
    shown = column.texts() if column else [""] * labels.length
    return [record.id if record else unescaped(text) for record, text in zip(records, shown, strict=True)]
