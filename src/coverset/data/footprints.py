"""The ground that a model was trained on, which must neither calibrate nor test it."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.image_record import SceneRecord

if TYPE_CHECKING:
    from coverset.data.grids import Grid

# Windows that merely touch share no pixel.
_SLACK = 0.01


@dataclass(frozen=True)
class TrainedScene:
    """How a model's scene was read. `ground` is its training windows and `labels` their features' centres.

    Both are WKB in hexadecimal, in `crs`.
    """

    record: SceneRecord
    crs: str | None
    ground: str
    labels: str

    @classmethod
    def of(cls, record: SceneRecord, grid: Grid, windows: np.ndarray, features: np.ndarray) -> TrainedScene:
        """From the `windows` (n, 4) around points, and all the labelled `features`, both in pixels of `grid`."""
        import shapely

        assert record.window is not None
        polygons = shapely.make_valid(features[shapely.get_dimensions(features) == 2])
        grown = shapely.buffer(polygons, max(record.window) // 2, join_style="mitre", mitre_limit=2)
        ground = shapely.GeometryCollection([*shapely.box(*windows.T), *grown])
        centres = shapely.multipoints(shapely.centroid(features))
        texts = (shapely.to_wkb(grid.on_ground(each), hex=True) for each in (ground, centres))
        return cls(record, grid.crs.to_wkt() if grid.crs else None, *texts)

    def to_fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> TrainedScene:
        record = SceneRecord(**fields["record"] | {"window": tuple(fields["record"]["window"])})
        return cls(record, fields["crs"], fields["ground"], fields["labels"])

    def overlaps(self, grid: Grid, windows: np.ndarray) -> np.ndarray:
        """Which `windows` (n, 4), as left, top, right and bottom in `grid`, show some of that ground."""
        import shapely

        boxes = shapely.box(*(windows + np.array([1, 1, -1, -1]) * _SLACK).T)
        found, _ = shapely.STRtree(self._in_pixels(self.ground, grid)).query(boxes, predicate="intersects")
        return np.isin(np.arange(len(windows)), found)

    def labels_in(self, grid: Grid) -> np.ndarray:
        """The column and the row (n, 2) of the centre of each training label that lies in `grid`."""
        import shapely

        points = shapely.get_coordinates(self._in_pixels(self.labels, grid))
        return points[((points >= 0) & (points <= grid.shape[::-1])).all(axis=1)]

    def fields_in(self, grid: Grid) -> str:
        """The ground in `grid` that is more than a point's window, in columns and rows, as WKB in hexadecimal."""
        import shapely

        assert self.record.window is not None
        shapes = self._in_pixels(self.ground, grid)
        in_training_pixels = ((self.record.resolution or 1) / (grid.resolution or 1)) ** 2
        large = shapely.area(shapes) > 1.5 * np.prod(self.record.window) * in_training_pixels
        inside = shapely.intersects(shapes, shapely.box(0, 0, *grid.shape[::-1]))
        return shapely.to_wkb(shapely.GeometryCollection(list(shapes[large & inside])), hex=True)

    def _in_pixels(self, text: str, grid: Grid) -> np.ndarray:
        import shapely

        from coverset.data.vectors import Places

        shapes = shapely.get_parts(shapely.from_wkb(text))
        try:
            # Where either has no coordinate system, equal coordinates may well be the same ground.
            return grid.in_pixels(Places(shapes, self.crs if grid.crs else None))
        except CoversetError:  # the training ground is so far away that this grid's system does not reach it
            return shapes[:0]
