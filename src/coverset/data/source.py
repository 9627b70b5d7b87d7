"""`Source`: what every kind of input that holds images has in common."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_positive, listing, warn
from coverset.core.given import Labels
from coverset.core.image_record import ImageRecord, SceneRecord
from coverset.core.inputs import as_column
from coverset.core.provenance import Assumption
from coverset.data.pictures import Picture, Wanted


@dataclass(frozen=True, kw_only=True)
class Description:
    """What the user says of some images. It goes before what the model assumes of its files.

    A value is (stored + `offset`) / `scale`. `expected` is the record of the calibration that they are for.
    """

    image_bands: tuple[str, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None
    expected: ImageRecord | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            check_positive("`scale=`", self.scale)
        if self.offset is not None and not (isinstance(self.offset, Real) and math.isfinite(self.offset)):
            raise CoversetError(f"`offset=` must be a finite number, not {self.offset!r}.")
        check_nodata(self.nodata)


def check_nodata(nodata: object) -> None:
    if nodata is not None and not isinstance(nodata, Real):
        raise CoversetError(f"`nodata=` must be one number, not {nodata!r}.")


class Source:
    """Images that are read one at a time, by position."""

    ids: list[str]
    groups: np.ndarray | None = None
    description = Description()
    # For the parts of a scene: how it is read, each part's labelled polygon, and what a guarantee must add.
    scene_record: SceneRecord | None = None
    polygons: np.ndarray | None = None
    assumption: Assumption | None = None
    # An image with a smaller share of valid values gets no set: the model would see little but the filling.
    min_valid = 0.25
    # Whether an image is of its middle pixel, which must then hold data.
    needs_centre = False
    # Whether the labels can be had before any image is read.
    labels_known = True
    # Whether each image is a file of its own, which any process can open.
    in_files = False
    _given_labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def per_pixel(self) -> bool:
        """Whether these are parts of a scene for a pixel model."""
        return bool(self.scene_record and self.scene_record.per_pixel)

    def places(self, ids: np.ndarray) -> np.ndarray:
        """The positions of the images that some sets are of."""
        place_of = {name: place for place, name in enumerate(self.ids)}
        names = ids.tolist()
        if not place_of.keys() >= set(names):
            raise CoversetError("These sets are not of these images. Give those that they were predicted on.")
        return np.array([place_of[name] for name in names], dtype=np.int64)

    def name_of(self, index: int) -> str:
        """What a message calls an image."""
        return f"Image {self.ids[index]}"

    def read(self, index: int, wanted: Wanted) -> Picture:
        """Decode one image, or raise an `UnreadableError`."""
        raise NotImplementedError

    def files(self) -> list[Path]:
        """Every file that it reads, none of which a result may replace."""
        return []

    def stamp(self, indices: Sequence[int]) -> str:
        """Text that changes if these images do."""
        raise NotImplementedError

    def warn_of_empty(self, empty: np.ndarray) -> None:
        """Tell the caller that the images at these positions held too little data."""
        warn(
            f"Skipped {len(empty)} images with few or no valid pixels: {listing(self.ids[i] for i in empty)}."
        )

    def for_job(self) -> Self:
        """These images for one job, which may keep files open until it calls `close`."""
        return self

    def close(self) -> None:
        """Close the files that are open. The images can still be read."""

    def described(self, **facts: Any) -> Self:
        """A copy with these fields of its `Description` changed."""
        source = copy.copy(self)
        source.description = replace(self.description, **facts)
        return source

    def expecting(self, record: ImageRecord | None) -> Self:
        """A copy that is read as a calibration's images were, and is refused early if it is unlike them."""
        return self if record is None else self.described(expected=record)

    def labelled(self, labels: Labels) -> Self:
        """A copy with the caller's labels in place of its own."""
        source = copy.copy(self)
        source._given_labels = as_column(labels, len(self), "labels")
        source.labels_known = True
        return source

    def raw_labels(self) -> Sequence[Any]:
        """Each image's label, as given."""
        return self._own_labels() if self._given_labels is None else self._given_labels.tolist()

    def labels(self, classes: Classes) -> np.ndarray:
        """Each image's label, as an index into `classes`."""
        if self._given_labels is None:
            return self._own_indices(classes)
        return classes.encode(self._given_labels, len(self))

    def _own_labels(self) -> Sequence[Any]:
        raise CoversetError(
            "These images have no labels. Put them in a folder for each class, list them with their labels in a "
            "table, or in Python pass the labels along."
        )

    def _own_indices(self, classes: Classes) -> np.ndarray:
        return classes.encode(self._own_labels(), len(self))
