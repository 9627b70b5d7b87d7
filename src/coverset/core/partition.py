"""How calibration images are divided into cells: by class or cluster of classes, by group, both or neither."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, warn
from coverset.core.given import By
from coverset.core.inputs import as_names, by_id

MOST_CELLS = 50_000_000
_MOST_NAMED = 6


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
        if self.clusters is not None:
            return self.clusters
        return np.arange(len(self.classes) if self.by_class else 1)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return 1 if self.groups is None else len(self.groups), int(self.columns.max()) + 1

    @property
    def divisions(self) -> tuple[str, ...]:
        """What a guarantee holds for, each by itself."""
        found = []
        if self.by_class:
            found.append("class" if self.clusters is None else "cluster of similar classes")
        if self.groups is not None:
            found.append("group")
        return tuple(found)

    @property
    def scope(self) -> str:
        """Whom a guarantee is for."""
        return f"the images of each {' in each '.join(self.divisions)}" if self.divisions else "images"

    def name(self, cell: int) -> str:
        row, column = divmod(cell, self.shape[1])
        names = (self.classes[index] for index in np.flatnonzero(self.columns == column))
        parts = [f"class {listing(names, 3)}"] if self.by_class else []
        if self.groups is not None:
            parts.append(f"group {self.groups[row]}")
        return " in ".join(parts) or "the calibration"

    def cells_of(self, labels: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
        """The cells of images with these true classes, in these rows of the table."""
        cells = self.columns[labels] if self.by_class else np.zeros(labels.shape, dtype=np.int64)
        return cells if self.groups is None else rows * self.shape[1] + cells

    def rows_of(self, groups: np.ndarray | None, n: int) -> np.ndarray:
        """The row of the table for each of `n` images. A group that was never calibrated is past the last."""
        if self.groups is None or groups is None:
            return np.zeros(n, dtype=np.int64)
        rows = np.searchsorted(self.groups, groups)
        rows[self.groups.take(rows, mode="clip") != groups] = len(self.groups)
        return rows

    def rows_for(self, given: ArrayLike | None, carried: np.ndarray | None, n: int) -> np.ndarray | None:
        """`rows_of` for the groups that a caller gave, or else that the images carry. None without groups."""
        if self.groups is None:
            if given is not None:
                raise CoversetError("This calibration has no groups. Calibrate by group to use them.")
            return None
        groups = carried if given is None else given
        if groups is None and n:
            raise CoversetError(
                "This calibration is per group, so give each new image's group: in a column called group, "
                "or in Python as groups=."
            )
        names = as_names([] if groups is None else groups, n, "groups")
        rows = self.rows_of(names, n)
        unseen = rows == len(self.groups)
        if unseen.any():
            warn(
                f"No calibration image was in group {listing(np.unique(names[unseen]))}, so those images "
                f"keep every class. The calibrated groups are {listing(self.groups)}."
            )
        return rows

    def shortfall(self, cells: np.ndarray, needed: ArrayLike, purpose: str) -> str | None:
        """A warning that names the cells with fewer images than `needed`: a number, or one for each column."""
        count = self.shape[0] * self.shape[1]
        counts = np.bincount(cells, minlength=count) if count > 1 else np.array([len(cells)])
        least = np.broadcast_to(needed, self.shape).ravel()
        short = np.flatnonzero(counts < least)
        if not short.size:
            return None
        named = [
            f"{self.name(c)} has {counts[c]} and needs {least[c]:.0f}" for c in short[:_MOST_NAMED].tolist()
        ]
        rest = f", and {len(short) - len(named)} more are short" if len(short) > len(named) else ""
        effect = "Such a class is always kept" if self.by_class else "Those sets hold every class"
        return f"Too few images for {purpose}: {', '.join(named)}{rest}. {effect}."


class Division(NamedTuple):
    """What `by` asks for: the way to divide the classes, if any, and each image's group, if by group."""

    way: str | None
    groups: np.ndarray | None


def read_by(
    by: By | None,
    groups: ArrayLike | None,
    carried: np.ndarray | None,
    n: int,
    ways: tuple[str, ...] = ("class",),
    ids: np.ndarray | None = None,
) -> Division:
    """Read the `by` argument: one of `ways`, "group", each image's group, or a pair of a way and groups."""
    pair = isinstance(by, tuple | list) and len(by) == 2 and isinstance(by[0], str) and by[0] in ways
    way = None
    parts = cast(tuple[ArrayLike, ...], by if pair else (by,))
    for part in parts:
        if part is None:
            continue
        if not isinstance(part, str):
            if groups is not None:
                raise CoversetError("The groups were given twice, in `by=` and as groups. Give them once.")
            groups = part
        elif part in ways:
            way = part
        elif part != "group":
            raise CoversetError(
                f"`by=` takes {', '.join(ways)}, group, or a class and a group, not {part!r}."
            )
        elif groups is None:
            if carried is None:
                raise CoversetError("Calibrating by group needs each image's group, and these have none.")
            groups = carried
    return Division(way, None if groups is None else as_names(by_id(groups, ids), n, "groups"))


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
    return partition, partition.cells_of(labels, rows)
