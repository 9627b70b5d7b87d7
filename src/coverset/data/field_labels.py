"""Labelled points and polygons, and the pixels of a scene that they stand for."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine
from rasterio.features import geometry_mask

from coverset.core.class_names import folded
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, naming, warn
from coverset.core.paths import PathLike, existing_file
from coverset.core.provenance import Assumption
from coverset.core.tables import roles
from coverset.core.tables.cells import unescaped
from coverset.core.tables.columns import Column, Table
from coverset.data.draws import not_random, read_draws, why_not_random
from coverset.data.grids import Grid
from coverset.data.label_names import LabelNames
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

    def some(self, chosen: np.ndarray) -> Pixels:
        return Pixels(*(each[chosen] for each in self))


@dataclass(frozen=True, kw_only=True)
class FieldLabels:
    """Features with a label each.

    Attributes:
        shapes: in columns and rows of a scene. One without a label, or that repeats another, is None.
        names: each one's label, as text.
        stratified: they were drawn by `sample`, at a rate for each class of a map.
        fault: how they are known to differ from the sample that was drawn.
    """

    path: str
    shapes: np.ndarray
    names: np.ndarray
    other_names: LabelNames
    stratified: bool
    fault: str | None

    @property
    def present(self) -> np.ndarray:
        """The features that have a shape."""
        return np.flatnonzero(~shapely.is_missing(self.shapes))

    @property
    def clustered(self) -> bool:
        """Whether some feature is more than a point."""
        return bool((shapely.get_num_coordinates(self.shapes) > 1).any())

    def assumption(self) -> Assumption | None:
        """What the labels' draw means for a calibration or a test. A stratified one is refused."""
        if self.stratified:
            raise CoversetError(
                f"The points in {self.path} were drawn at a rate for each class of a map, so they serve assess and "
                "train only. Draw a simple sample."
            )
        return not_random(self.fault) if self.fault else None

    def indices(self, classes: Classes, features: np.ndarray) -> np.ndarray:
        """These features' classes."""
        with naming(self.path):
            return self.other_names.indices(classes, self.names[features].tolist())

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
        records = read_draws(table) or []
        labelled = [record for record, text in zip(records, column.texts(), strict=False) if text]
        labels = FieldLabels(
            path=str(path),
            shapes=checked_shapes(grid.in_pixels(places)),
            names=np.array([unescaped(text) for text in column.texts()], dtype=object),
            other_names=LabelNames.of(table, column),
            stratified=any(row and row.stratum is not None for row in records),
            fault=why_not_random(labelled) if labelled else None,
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
    kept = filled[~repeats(labels.shapes[filled], labels.names[filled], filled)]
    labels.warn_left_out(everyone, filled, "are blank or have no place")
    labels.warn_left_out(filled, kept, "repeat or mostly overlap an earlier one")
    shapes = labels.shapes.copy()
    shapes[np.setdiff1d(everyone, kept)] = None
    return replace(labels, shapes=shapes)


def repeats(shapes: np.ndarray, names: Sequence[str] | np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Which shapes are an earlier one again, or mostly overlap one. `numbers` are those of their features.

    Raises:
        CoversetError: two such have different labels.
    """
    shapes = shapely.make_valid(shapes)
    later, earlier = shapely.STRtree(shapes).query(shapes, "intersects")
    later, earlier = later[later > earlier], earlier[later > earlier]
    smaller = np.minimum(shapely.area(shapes[later]), shapely.area(shapes[earlier]))
    shared = shapely.area(shapely.intersection(shapes[later], shapes[earlier]))
    same = (shared > smaller / 2) | shapely.equals(shapes[later], shapes[earlier])
    for one, other in zip(earlier[same].tolist(), later[same].tolist(), strict=True):
        if folded(names[one]) != folded(names[other]):
            raise CoversetError(
                f"Features {numbers[one] + 1} and {numbers[other] + 1} are mostly the same place, labelled "
                f"{names[one]} and {names[other]}. Keep one, or cut one out of the other."
            )
    return np.isin(np.arange(len(shapes)), later[same])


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
