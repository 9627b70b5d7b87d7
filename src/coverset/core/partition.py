"""How calibration images are divided into cells: by class or cluster of classes, by group, both or neither."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, warn
from coverset.core.inputs import as_names

MOST_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Partition:
    """Thresholds form a table with a row for each group and a column for each class.

    An axis that is not used has length 1. Cell numbers run along the rows.
    """

    classes: Classes
    by_class: bool
    groups: np.ndarray | None
    # Each class's column, where classes share columns.
    clusters: np.ndarray | None = None

    @cached_property
    def columns(self) -> np.ndarray:
        """The column of each class, or one 0 for all."""
        return (
            np.arange(len(self.classes) if self.by_class else 1) if self.clusters is None else self.clusters
        )

    @cached_property
    def shape(self) -> tuple[int, int]:
        return 1 if self.groups is None else len(self.groups), int(self.columns.max()) + 1

    @property
    def scope(self) -> str:
        """Whom a guarantee is for."""
        cells = ["each class" if self.clusters is None else "each cluster of similar classes"] * self.by_class
        cells += ["each group"] * (self.groups is not None)
        return f"the images of {' in '.join(cells)}" if cells else "images"

    def name(self, cell: int) -> str:
        row, column = divmod(cell, self.shape[1])
        names = (self.classes[index] for index in np.flatnonzero(self.columns == column))
        parts = [f"class {listing(names, 3)}"] if self.by_class else []
        if self.groups is not None:
            parts.append(f"group {self.groups[row]}")
        return " in ".join(parts) or "the calibration"

    def rows_for(self, given: Any, carried: np.ndarray | None, n: int) -> np.ndarray | None:
        """Each new image's row of the table. A group that was never calibrated gets the row past the last."""
        if self.groups is None:
            if given is not None:
                raise CoversetError("This calibration has no groups. Calibrate with by=groups to use them.")
            return None
        if given is None and carried is None and n:
            raise CoversetError("This calibration is per group, so give each new image's group as groups=.")
        names = as_names(given if given is not None else [] if carried is None else carried, n, "groups")
        rows = np.searchsorted(self.groups, names)
        if (unseen := self.groups.take(rows, mode="clip") != names).any():
            warn(
                f"No calibration image was in group {listing(np.unique(names[unseen]))}, so those images "
                f"keep every class. The calibrated groups are {listing(self.groups)}."
            )
            rows[unseen] = len(self.groups)
        return rows

    def warn_if_short(self, cells: np.ndarray, needed: Any, purpose: str) -> None:
        """Name the cells that have fewer images than `needed`: a number, or one for each column."""
        counts = np.bincount(cells, minlength=self.shape[0] * self.shape[1])
        needed = np.broadcast_to(needed, self.shape).ravel()
        if (short := np.flatnonzero(counts < needed)).size:
            named = [f"{self.name(c)} has {counts[c]} and needs {needed[c]:.0f}" for c in short[:6]]
            rest = f", and {len(short) - 6} more are short" if len(short) > 6 else ""
            effect = "Such a class is always kept" if self.by_class else "Those sets hold every class"
            warn(f"Too few images for {purpose}: {', '.join(named)}{rest}. {effect}.")


def read_by(
    by: Any, groups: Any, carried: np.ndarray | None, n: int, ways: tuple[str, ...] = ("class",)
) -> tuple[str | None, np.ndarray | None]:
    """Read the `by` argument: which of `ways` divides the classes, and each image's group if by group."""
    pair = isinstance(by, tuple | list) and len(by) == 2 and isinstance(by[0], str) and by[0] in ways
    way = None
    for part in by if pair else [by]:
        if part is None:
            continue
        if not isinstance(part, str):
            if groups is not None:
                raise CoversetError("The groups were given twice, as by= and as groups=. Give them once.")
            groups = part
        elif part in ways:
            way = part
        elif part != "group":
            raise CoversetError(
                f"by must be None, {', '.join(map(repr, ways))}, 'group', each image's group, or a pair such as "
                f"('class', groups), not {part!r}."
            )
        elif groups is None:
            if carried is None:
                raise CoversetError("Calibrating by group needs each image's group, and these have none.")
            groups = carried
    return way, None if groups is None else as_names(groups, n, "groups")


def divide(
    classes: Classes,
    labels: np.ndarray,
    by_class: bool,
    groups: np.ndarray | None,
    clusters: np.ndarray | None = None,
) -> tuple[Partition, np.ndarray]:
    """The partition, and each calibration image's cell."""
    names, rows = (None, 0) if groups is None else np.unique(groups, return_inverse=True)
    partition = Partition(classes, by_class, names, clusters)
    height, width = partition.shape
    if height * width > MOST_CELLS:
        raise CoversetError(f"{height:,} groups of {width:,} classes pass the limit of {MOST_CELLS:,} cells.")
    return partition, rows * width + partition.columns[labels * by_class]
