"""Labelled points and polygons, and the pixels of a scene that they stand for."""

import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine
from rasterio.features import geometry_mask

from coverset.core.class_names import folded, whole_number
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, naming, warn
from coverset.core.paths import PathLike, existing_file
from coverset.core.tables import roles
from coverset.core.tables.cells import unescaped
from coverset.core.tables.columns import Column, Table
from coverset.data.draws import read_draws
from coverset.data.grids import Grid
from coverset.data.vectors import places_in, read_placed


class Pixels(NamedTuple):
    """Labelled pixels: the row and the column of each, and the number of its feature."""

    rows: np.ndarray
    columns: np.ndarray
    features: np.ndarray

    @property
    def ids(self) -> list[str]:
        """The number of each one's feature, from 1, and its row and column."""
        return [f"{feature + 1}:{row}_{column}" for row, column, feature in np.transpose(self).tolist()]

    def some(self, chosen: np.ndarray) -> "Pixels":
        return Pixels(*(each[chosen] for each in self))


@dataclass(frozen=True, kw_only=True)
class FieldLabels:
    """Features with a label each.

    Attributes:
        shapes: in columns and rows of a scene. One without a label, or that repeats another, is None.
        names: each one's label, as text.
        others: what a second column calls each label: the code for a name, or the name for a code.
        stratified: they were drawn by `sample`, at a rate for each class of a map.
    """

    path: str
    shapes: np.ndarray
    names: np.ndarray
    others: dict[str, str]
    stratified: bool

    @property
    def present(self) -> np.ndarray:
        """The features that have a shape."""
        return np.flatnonzero(~shapely.is_missing(self.shapes))

    @property
    def clustered(self) -> bool:
        """Whether some feature is more than a point."""
        return bool((shapely.get_num_coordinates(self.shapes) > 1).any())

    def check_not_stratified(self) -> None:
        if self.stratified:
            raise CoversetError(
                f"The points in {self.path} were drawn at a rate for each class of a map, so they serve assess and "
                "train only. Draw a simple sample."
            )

    def indices(self, classes: Classes, features: np.ndarray) -> np.ndarray:
        """These features' classes. A code is never taken for a position among named classes."""
        names = self.names[features].tolist()
        with naming(self.path):
            if not classes.named:
                return classes.encode_texts(self._as_numbers(names))
            spelt = {
                name: name if classes.find(name) is not None else self.others.get(name, name)
                for name in names
            }
            return classes.encode([spelt[name] for name in names], len(names))

    def _as_numbers(self, names: list[str]) -> list[str]:
        return [name if whole_number(name) is not None else self.others.get(name, name) for name in names]

    def with_other_names(self, classes: Classes) -> Classes:
        """The classes with their codes, or with their names if they are codes, where the labels give all."""
        pairs = {folded(one): other for pair in self.others.items() for one, other in (pair, pair[::-1])}
        if classes.aliases or not all(folded(name) in pairs for name in classes):
            return classes
        return Classes(classes, [[pairs[folded(name)]] for name in classes], classes.numbered)

    def warn_left_out(self, before: np.ndarray, after: np.ndarray, reason: str) -> None:
        """Count and name the features that are among `before` and not among `after`."""
        lost = np.setdiff1d(before, after)
        if lost.size:
            warn(
                f"Left out {lost.size} of the {len(self.names)} labels in {self.path} that {reason}: "
                f"number {listing(lost + 1)}."
            )


def read_field_labels(
    path: PathLike, grid: Grid, label_column: str | None, layer: str | None, crs: str | None
) -> FieldLabels:
    """From a GIS file, or a table with coordinates.

    Raises:
        CoversetError: it has no places, labels or coordinate system, holds lines, or contradicts itself.
    """
    file = existing_file(path)
    with naming(path):
        table, places = read_placed(file, layer, crs)
        places = places or places_in(table, crs)
        if places is None:
            raise CoversetError("It has no places. Call its columns lon and lat, or x and y.")
        if not len(places.shapes):
            raise CoversetError("It holds no labels.")
        column = label_column_of(table, label_column)
        labels = FieldLabels(
            path=str(path),
            shapes=checked_shapes(grid.in_pixels(places)),
            names=np.array([unescaped(text) for text in column.texts()], dtype=object),
            others=_other_names(table, column),
            stratified=any(row and row.stratum is not None for row in read_draws(table) or ()),
        )
        return _usable(labels)


def label_column_of(table: Table, name: str | None) -> Column:
    places = ("x", "y") if {"x", "y"} <= {column.key for column in table.columns} else ()
    others = [column for column in table.columns if column.key not in places]
    try:
        return roles.labels_of(Table(others), name)
    except CoversetError as error:
        known = (
            "" if name else f" Its columns are {listing((column.header for column in others), 12) or 'none'}."
        )
        raise CoversetError(f"{error}{known}") from None


def checked_shapes(shapes: np.ndarray) -> np.ndarray:
    if (lines := np.flatnonzero(shapely.get_dimensions(shapes) == 1)).size:
        raise CoversetError(
            f"Feature {lines[0] + 1} is a line. Give points or polygons: a buffer makes it one."
        )
    return shapes


def _usable(labels: FieldLabels) -> FieldLabels:
    """Without the features that have no label or no place, or that come again."""
    everyone = np.arange(len(labels.names))
    filled = np.flatnonzero((labels.names != "") & (shapely.get_num_coordinates(labels.shapes) > 0))
    if not filled.size:
        raise CoversetError("No feature has both a label and a place. Fill them in.")
    first_of: dict[bytes, int] = {}
    for feature, shape in zip(filled.tolist(), shapely.to_wkb(labels.shapes[filled]), strict=True):
        first = first_of.setdefault(shape, feature)
        if folded(labels.names[first]) != folded(labels.names[feature]):
            raise CoversetError(
                f"Features {first + 1} and {feature + 1} are the same place, labelled {labels.names[first]} and "
                f"{labels.names[feature]}. Keep one."
            )
    kept = np.array(list(first_of.values()))
    labels.warn_left_out(everyone, filled, "are blank or have no place")
    labels.warn_left_out(filled, kept, "repeat an earlier one")
    shapes = labels.shapes.copy()
    shapes[np.setdiff1d(everyone, kept)] = None
    return replace(labels, shapes=shapes)


def _other_names(table: Table, labels: Column) -> dict[str, str]:
    """From the one column that pairs each label with a code, or each code with a name."""
    found = []
    for column in table.columns:
        pairs = {pair for pair in zip(labels.texts(), column.texts(), strict=True) if pair[0]}
        names, others = {name for name, _ in pairs}, {other for _, other in pairs}
        codes = names if labels.is_numeric else others
        # With a feature for each class, its id would pair with the labels too.
        paired = len(pairs) == len(names) == len(others) < labels.length and "" not in others
        if paired and column.is_numeric != labels.is_numeric and None not in map(whole_number, codes):
            found.append(dict(pairs))
    return found[0] if len(found) == 1 else {}


def pixels_of(shapes: np.ndarray, grid: Grid, most: int) -> Pixels:
    """Each point's pixel, and up to `most` random ones of each polygon. Those outside the grid get none."""
    points = np.flatnonzero(shapely.get_num_coordinates(shapes) == 1)
    parts = [np.column_stack([shapely.get_coordinates(shapes[points]), points])]
    for feature in np.flatnonzero(shapely.get_num_coordinates(shapes) > 1).tolist():
        inside = _pixels_in(shapes[feature], grid.shape, most)
        parts.append(np.column_stack([inside, np.full(len(inside), feature)]))
    columns, rows, features = np.nan_to_num(np.concatenate(parts), nan=-1).T
    within = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    return Pixels(*(each[within].astype(np.int64) for each in (rows, columns, features)))


def _pixels_in(shape: shapely.Geometry, size: tuple[int, int], most: int) -> np.ndarray:
    """The columns and rows (n, 2) of up to `most` random pixels whose centres lie in a shape.

    The shape itself seeds the choice, so every command takes the same. One that holds no centre gets one pixel.
    """
    points = shapely.get_coordinates(shape)
    if not np.isfinite(points).all():
        return np.empty((0, 2))
    if shapely.get_dimensions(shape) == 2:
        left, top = np.floor(points.min(axis=0)).clip(0, size[::-1]).astype(int)
        right, bottom = np.ceil(points.max(axis=0)).clip(0, size[::-1]).astype(int)
        if left == right or top == bottom:
            return np.empty((0, 2))
        inside = geometry_mask(
            [shape], (bottom - top, right - left), Affine.translation(left, top), invert=True
        )
        flat = np.flatnonzero(inside)
        if not flat.size:
            return shapely.get_coordinates(shapely.point_on_surface(shapely.make_valid(shape)))
        rows, columns = np.divmod(flat[_some(len(flat), most, points)], right - left)
        return np.column_stack([columns + left, rows + top])
    return points[_some(len(points), most, points)]


def _some(count: int, most: int, points: np.ndarray) -> np.ndarray:
    seed = zlib.crc32(points.round(1).tobytes())
    return np.random.default_rng(seed).choice(count, min(count, most), replace=False)
