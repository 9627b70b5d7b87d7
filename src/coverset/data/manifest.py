"""A table that lists images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverset.core.errors import CoversetError
from coverset.data import tables
from coverset.data.sheets import Sheet, read_sheet


@dataclass(frozen=True)
class Manifest:
    """`paths` are as the table spells them, and relative to it. `groups` are None without such a column."""

    paths: list[str]
    groups: np.ndarray | None
    sheet: Sheet
    label_column: str | None

    def label_texts(self) -> np.ndarray:
        """Each image's label as text, for `encode_text_labels`."""
        column = self.sheet.find((self.label_column.casefold(),) if self.label_column else tables.LABELS)
        if column is None:
            raise CoversetError(f"{self.sheet.path} has no labels. Add a column called label.")
        return self.sheet.text(column)


def read_manifest(path: Path, *, label_column: str | None = None, id_column: str | None = None) -> Manifest:
    """Read a table of images. `id_column` names the column of their paths."""
    sheet = read_sheet(path)
    column = sheet.find((id_column.casefold(),) if id_column else tables.PATHS)
    if column is None:
        raise CoversetError(
            f"{path} has no column called path, so it lists no images. If it holds outputs, name no model."
        )
    group_column = sheet.find(tables.GROUPS)
    groups = None if group_column is None else tables.group_names(sheet, group_column)
    return Manifest(tables.filled_text(sheet, column).tolist(), groups, sheet, label_column)
