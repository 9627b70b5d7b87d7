"""The windows of a scene around its labels."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import shapely
from rasterio.windows import Window

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.image_record import SceneRecord
from coverset.core.provenance import Assumption
from coverset.data.field_labels import FieldLabels, Pixels, pixels_of
from coverset.data.footprints import TrainedScene
from coverset.data.imagery import Imagery
from coverset.data.scenes import MOST_WINDOWS, Windows

_OF_PIXELS = Assumption("An image is a pixel here.")
_OF_WINDOWS = Assumption("An image is a window here, and its class is that of its middle pixel.")
_AWAY_FROM_TRAINING = Assumption(
    "Labels on the model's training ground were left out, so the rate is for ground like that of the others."
)
# Windows are read in the order of blocks of this side, so that each of the file's is decoded once.
_ORDER_SIDE = 512


class LabelledWindows(Windows):
    """A window around each labelled point, and around up to `per_polygon` pixels of each polygon.

    Raises:
        CoversetError: no label lies in the scene.
    """

    def __init__(
        self,
        imagery: Imagery,
        record: SceneRecord,
        labels: FieldLabels,
        per_polygon: int,
        min_valid: float | None,
    ) -> None:
        super().__init__(imagery, record, min_valid)
        self.field_labels = labels
        self._some_trained_on = False
        self.needs_centre = record.per_pixel
        self.assumption = _OF_PIXELS if record.per_pixel else _OF_WINDOWS
        pixels = pixels_of(labels.shapes, imagery.grid, per_polygon)
        if not len(pixels.rows):
            raise CoversetError(
                f"No label of {labels.path} lies in {imagery.label}. Check that both are of one place, and the "
                "labels' coordinate system: `labels_crs=` corrects it."
            )
        if len(pixels.rows) > MOST_WINDOWS:
            raise CoversetError(
                f"The labels pass the limit of {MOST_WINDOWS:,} windows. Give a sample of them."
            )
        labels.warn_left_out(labels.present, pixels.features, "lie outside the scene")
        self._keep(pixels.some(np.lexsort((pixels.columns // _ORDER_SIDE, pixels.rows // _ORDER_SIDE))))

    def _keep(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self.polygons = pixels.features if self.field_labels.clustered else None
        self.ids = pixels.ids

    def only(self, chosen: np.ndarray) -> Self:
        windows = copy.copy(self)
        windows._keep(self.pixels.some(chosen))
        return windows

    def bounds(self) -> np.ndarray:
        """Each window's left, top, right and bottom (n, 4). A segmentation network's is its pixel alone."""
        sides = np.array((1, 1) if self.scene_record.margin is not None else self.window[::-1])
        starts = np.column_stack([self.pixels.columns, self.pixels.rows]) - sides // 2
        if not self.scene_record.per_pixel:
            starts = starts.clip(0, np.array(self.size[::-1]) - sides)
        return np.hstack([starts, starts + sides])

    def window_of(self, index: int) -> Window:
        height, width = self.window
        top = int(self.pixels.rows[index]) - height // 2
        left = int(self.pixels.columns[index]) - width // 2
        return Window(left, top, width, height) if self.scene_record.per_pixel else self.inward(top, left)

    def footprint(self) -> TrainedScene:
        """The ground of these windows, for a model that is trained on them."""
        shapes = self.field_labels.shapes
        of_points = shapely.get_dimensions(shapes[self.pixels.features]) == 0
        features = shapes[np.unique(self.pixels.features)]
        return TrainedScene.of(self.scene_record, self.imagery.grid, self.bounds()[of_points], features)

    def away_from(self, trained: TrainedScene | None) -> Self:
        """Without the windows that overlap a model's training windows. A warning counts the labels that go."""
        if trained is None or not (seen := trained.overlaps(self.imagery.grid, self.bounds())).any():
            return self
        if seen.all():
            raise CoversetError(
                f"The model was trained on the ground of all the labels in {self.field_labels.path}, so they say "
                "nothing of other ground. Give other labels, or train with `holdout=0.4` to keep some back."
            )
        windows = self.only(~seen)
        windows._some_trained_on = True
        windows.assumption = self.assumption and self.assumption.with_other(_AWAY_FROM_TRAINING)
        self.field_labels.warn_left_out(
            self.pixels.features, windows.pixels.features, "the model was trained on or beside"
        )
        return windows

    def warn_of_empty(self, empty: np.ndarray) -> None:
        """Count the labels that have nothing but these windows, which hold too little data."""
        features = self.pixels.features
        if len(empty) == len(self):
            trained = "on the model's training ground, or " * self._some_trained_on
            raise CoversetError(
                f"Every label of {self.field_labels.path} lies {trained}where {self.imagery.label} has no data or is "
                "masked. Give other labels."
            )
        self.field_labels.warn_left_out(
            features, np.delete(features, empty), "lie on no data or under the mask"
        )

    def _own_labels(self) -> Sequence[Any]:
        return self.field_labels.names[self.pixels.features].tolist()

    def _own_indices(self, classes: Classes) -> np.ndarray:
        return self.field_labels.indices(classes, self.pixels.features)
