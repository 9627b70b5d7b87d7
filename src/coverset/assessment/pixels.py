"""A map's pixels as the whole that is assessed. They are read block by block, and weighted by their area."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy.ndimage import uniform_filter
from scipy.special import bdtrc

from coverset.assessment.population import Described, Found, Mapped, Totals
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, naming
from coverset.core.kinds import guess_kind
from coverset.core.rows import Rows
from coverset.data.grids import Grid
from coverset.data.ground import pixel_areas, transformed
from coverset.data.label_rasters import category_names
from coverset.data.pixels import pixel_blocks
from coverset.data.raster_files import open_scene
from coverset.data.vectors import Places
from coverset.storage.maps import read_tags

# A pixel's class shows in its neighbours too. These are the sides of the squares that are averaged.
_NEIGHBOURHOODS = (1, 5, 15)
_MARGIN = max(_NEIGHBOURHOODS) // 2
_BLOCK_VALUES = 1 << 23
_MOST_CODES = 1000
_POLYGON_PIXELS = 256
# In pixels. A label this near to a training label is that label.
_SAME_PLACE = 0.01
_BEYOND_CHANCE = 0.001
_SQUARE_METRES = 10_000
_ID = re.compile(r"(\d{1,9})_(\d{1,9})")


class _Block(NamedTuple):
    """Pixels (h, w): which have a prediction, its class, and what speaks for each class (classes, h, w)."""

    valid: np.ndarray
    top: np.ndarray
    evidence: np.ndarray


class Pixels(Mapped):
    """A map of sets, a raster of class codes, or a raster of probabilities. A pixel's id is ROW_COLUMN.

    Args:
        path: the raster.
        classes, kind, nodata: as for `read_pixels`.
    """

    def __init__(
        self, path: Path, classes: Classes | None = None, kind: str | None = None, nodata: float | None = None
    ) -> None:
        self._path = path
        self._given = classes
        self._kind = kind
        self._nodata = nodata
        self._codes: np.ndarray | None = None
        self._training_labels = np.empty((0, 2))
        self._training_fields: str | None = None
        with open_scene(path) as raster, naming(path):
            self.shape = raster.shape
            self._crs = raster.crs
            self.crs = raster.crs.to_wkt() if raster.crs else None
            self.transform = raster.transform
            self._of_sets = "coverset_format" in raster.tags()
            if self._of_sets:
                tags = read_tags(raster)
                self.classes = tags.classes
                self._training_labels = tags.training_labels
                self._training_fields = tags.training_fields
            elif raster.count == 1 and kind is None and np.dtype(raster.dtypes[0]).kind in "iu":
                self._read_codes(raster)
            else:
                self.classes = next(
                    pixel_blocks(raster, classes=classes, kind=kind, nodata=nodata)
                ).outputs.classes

    def _read_codes(self, raster: DatasetReader) -> None:
        codes: set[int] = set()
        for _, window in raster.block_windows(1):
            codes.update(np.unique(raster.read(1, window=window, masked=True).compressed()).tolist())
            if len(codes) > _MOST_CODES:
                raise CoversetError(f"It has over {_MOST_CODES:,} values, so it is no map of classes.")
        found = sorted(codes - {self._nodata})
        names = category_names(raster)
        self._codes = np.array(found)
        self.open_ended = True
        if all(code in names for code in found):
            self.classes = Classes([names[code] for code in found], [[str(code)] for code in found])
        else:
            self.classes = Classes(found)

    def _read(self, raster: DatasetReader, window: Window) -> _Block:
        if self._of_sets:
            sizes, top, *kept = raster.read(range(1, len(self.classes) + 3), window=window)
            valid = sizes != raster.nodata
            # Half of a pixel speaks for its top class, and the other half for its set.
            evidence = np.array(kept) / np.maximum(sizes, 1).astype(np.float32)
            evidence += top == np.arange(len(self.classes))[:, None, None]
            return _Block(valid, top * valid, evidence * valid / 2)
        if self._codes is not None:
            codes = raster.read(1, window=window, masked=True)
            evidence = (codes.data == self._codes[:, None, None]) & ~np.ma.getmaskarray(codes)
        else:
            evidence = self._probabilities(raster, window)
        return _Block(evidence.any(axis=0), evidence.argmax(axis=0), evidence.astype(np.float32))

    def _probabilities(self, raster: DatasetReader, window: Window) -> np.ndarray:
        (block,) = pixel_blocks(
            raster, classes=self._given, kind=self._kind, nodata=self._nodata, windows=[window]
        )
        planes = np.zeros((window.height * window.width, len(self.classes)), dtype=np.float32)
        if len(block.outputs):
            rows = Rows(block.outputs.logits, block.outputs.kind or guess_kind(block.outputs.logits))
            planes[block.places] = rows.probability(rows.values)
        return planes.T.reshape(-1, window.height, window.width)

    def _around(self, raster: DatasetReader, window: Window) -> tuple[_Block, tuple[slice, slice], Window]:
        """The window with its neighbourhood, where the window lies in that, and where that lies in the map."""
        padded = Window(
            window.col_off - _MARGIN,
            window.row_off - _MARGIN,
            window.width + 2 * _MARGIN,
            window.height + 2 * _MARGIN,
        ).crop(*self.shape)
        inner = Window(
            window.col_off - padded.col_off, window.row_off - padded.row_off, window.width, window.height
        )
        return self._read(raster, padded), inner.toslices(), padded

    def _windows(self) -> Iterator[Window]:
        side = int(np.clip(np.sqrt(_BLOCK_VALUES / len(self.classes)), 64, 1024))
        for top in range(0, self.shape[0], side):
            for left in range(0, self.shape[1], side):
                yield Window(left, top, side, side).crop(*self.shape)

    def _areas(self, window: Window) -> np.ndarray:
        """Each row's area (h, 1) for a pixel: in square metres, or 1 if the map has no place."""
        areas = pixel_areas(self._crs, self.transform, window)
        return np.ones((window.height, 1)) if areas is None else areas[:, None]

    @cached_property
    def totals(self) -> Totals:
        width = len(self.classes)
        counts = np.zeros(width, dtype=np.int64)
        areas = np.zeros(width)
        sums = np.zeros((len(_NEIGHBOURHOODS), width))
        reach = np.zeros((len(_NEIGHBOURHOODS), 1))
        confidence = np.zeros(1)
        with open_scene(self._path) as raster:
            for window in self._windows():
                block, inner, padded = self._around(raster, window)
                area = block.valid * self._areas(padded)
                valid, top, evidence = block.valid[inner], block.top[inner], block.evidence[:, *inner]
                counts += np.bincount(top[valid], minlength=width)
                areas += np.bincount(top[valid], area[inner][valid], width)
                confidence += np.sum(np.take_along_axis(evidence, top[None].astype(int), 0) * area[inner])
                # A pixel counts in each neighbour's mean, so one filter of the areas serves every class.
                for kind, side in enumerate(_NEIGHBOURHOODS):
                    spread = uniform_filter(area, side, mode="constant")[inner] * valid
                    sums[kind] += np.tensordot(evidence, spread.astype(np.float32), 2)
                    reach[kind] += spread.sum()
        total = areas.sum()
        if not total:
            raise CoversetError(f"{self._path} has no valid pixel.")
        # Neighbours without a prediction count as the whole map's mean.
        means = (sums + (total - reach) * sums[0] / total) / total
        placed = pixel_areas(self._crs, self.transform, Window(0, 0, 1, 1)) is not None
        hectares = total / _SQUARE_METRES if placed else None
        return Totals(int(counts.sum()), areas / total, counts, means, confidence / total, hectares)

    def find(self, ids: list[str]) -> np.ndarray:
        cells = [
            tuple(map(int, match.groups())) if (match := _ID.fullmatch(name)) else (-1, -1) for name in ids
        ]
        return self._numbers(*np.array(cells, dtype=np.int64).reshape(-1, 2).T)

    def find_places(self, places: Places, drawn: bool) -> Found:
        """For a polygon, a pixel of the class that the map gives most of it."""
        import shapely

        from coverset.data.field_labels import checked_shapes, pixels_of

        grid = Grid(self._crs, self.transform, self.shape)
        shapes = checked_shapes(grid.in_pixels(places))
        pixels = pixels_of(shapes, grid, _POLYGON_PIXELS)
        numbers = self._numbers(pixels.rows, pixels.columns)
        features, numbers = pixels.features[numbers >= 0], numbers[numbers >= 0]
        polygons = bool((shapely.get_num_coordinates(shapes) > 1).any())
        order = self._commonest_last(features, numbers) if polygons else slice(None)
        found = np.full(len(shapes), -1)
        found[features[order]] = numbers[order]
        return Found(found, shapes, self._trained_on(shapely.centroid(shapes), drawn), polygons)

    def _trained_on(self, centres: np.ndarray, drawn: bool) -> np.ndarray:
        """The training labels themselves; and those in training fields, if chance cannot have put so many there.

        A random sample has some there, and needs them to be of the whole map.
        """
        import shapely

        trained_on = np.zeros(len(centres), dtype=bool)
        labels = shapely.STRtree(shapely.points(self._training_labels))
        trained_on[labels.query(centres, "dwithin", distance=_SAME_PLACE)[0]] = True
        if drawn or self._training_fields is None:
            return trained_on
        fields = shapely.get_parts(shapely.from_wkb(self._training_fields))
        within = np.unique(shapely.STRtree(fields).query(centres, "intersects")[0])
        share = min(1, shapely.area(fields).sum() / self.totals.count)
        if bdtrc(len(within) - 1, len(centres), share) < _BEYOND_CHANCE:
            trained_on[within] = True
        return trained_on

    def _commonest_last(self, features: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        top = np.empty(len(numbers), dtype=np.int64)
        for places, block, cells in self._holding(numbers):
            top[places] = block.top[cells]
        _, which, counts = np.unique(
            features * len(self.classes) + top, return_inverse=True, return_counts=True
        )
        return np.argsort(counts[which], kind="stable")

    def _numbers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        numbers = np.where(inside, rows * self.shape[1] + columns, -1)
        for places, block, cells in self._holding(numbers):
            numbers[places[~block.valid[cells]]] = -1
        return numbers

    def _holding(
        self, numbers: np.ndarray
    ) -> Iterator[tuple[np.ndarray, _Block, tuple[np.ndarray, np.ndarray]]]:
        """Each block that holds some of these pixels: their places in `numbers`, the block, and their cells in it."""
        rows, columns = np.divmod(numbers, self.shape[1])
        with open_scene(self._path) as raster:
            for window in self._windows():
                (top, bottom), (left, right) = window.toranges()
                places = np.flatnonzero(
                    (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
                )
                if places.size:
                    block, _, padded = self._around(raster, window)
                    yield places, block, (rows[places] - padded.row_off, columns[places] - padded.col_off)

    def describe(self, numbers: np.ndarray) -> Described:
        usual = self.totals.covariates[0]
        top = np.empty(len(numbers), dtype=np.int64)
        covariates = np.empty((len(numbers), len(_NEIGHBOURHOODS), len(self.classes)))
        for places, block, cells in self._holding(numbers):
            top[places] = block.top[cells]
            for place, row, column in zip(places, *cells, strict=True):
                for kind, side in enumerate(_NEIGHBOURHOODS):
                    square = tuple(
                        slice(max(0, each - side // 2), each + side // 2 + 1) for each in (row, column)
                    )
                    missing = side**2 - block.valid[square].sum()
                    covariates[place, kind] = (
                        block.evidence[:, *square].sum(axis=(1, 2)) + missing * usual
                    ) / side**2
        return Described(top, covariates)

    def draw(self, counts: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
        """Each pixel gets a random key, smaller for a larger area, and the smallest keys are drawn."""
        wanted = np.atleast_1d(counts)
        keys, numbers, strata = np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64)
        highest = np.where(wanted > 0, np.inf, -np.inf)
        with open_scene(self._path) as raster:
            for window in self._windows():
                block = self._read(raster, window)
                own = block.top.astype(np.int64) * (not isinstance(counts, int))
                drawn = rng.exponential(size=own.shape) / self._areas(window)
                rows, columns = np.nonzero(block.valid & (drawn < highest[own]))
                keys = np.append(keys, drawn[rows, columns])
                numbers = np.append(
                    numbers, (rows + window.row_off) * self.shape[1] + columns + window.col_off
                )
                strata = np.append(strata, own[rows, columns])
                order = np.lexsort((keys, strata))
                place = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
                last = order[place == wanted[strata[order]] - 1]
                highest[strata[last]] = keys[last]
                kept = order[place < wanted[strata[order]]]
                keys, numbers, strata = keys[kept], numbers[kept], strata[kept]
        return numbers

    def places(self, numbers: np.ndarray) -> dict[str, list[object]]:
        """With the coordinates of each pixel's centre."""
        rows, columns = np.divmod(numbers, self.shape[1])
        x, y = self.transform @ (columns + 0.5, rows + 0.5)
        found: dict[str, list[object]] = {
            "id": [f"{row}_{column}" for row, column in zip(rows, columns, strict=True)]
        }
        found |= {"x": x.tolist(), "y": y.tolist()}
        if self._crs and (self._crs.is_projected or self._crs.is_geographic):
            found["lon"], found["lat"] = np.round(transformed(self._crs, "EPSG:4326", x, y), 7).tolist()
        return found
