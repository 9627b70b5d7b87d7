"""Images in memory: an array, a list or a Dataset."""

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import to_numpy
from coverset.data.dataset_classes import label_names
from coverset.data.decoding import decoding, read_picture
from coverset.data.pictures import Picture, UnreadableError, Wanted, check_size, from_array, from_photo
from coverset.data.source import Source

BYTES = (bytes, bytearray, memoryview)
_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels")
_ONE_AT_A_TIME = threading.RLock()  # Datasets are written for processes, not threads


class Items(Source):
    """Its items are images, (image, label) pairs or dicts. `path` is the file that they are from, if any."""

    def __init__(self, items: Any, label_column: str | None = None, path: Path | None = None) -> None:
        self.ids = [str(index) for index in range(len(items))]
        self._items = items
        self._path = path
        self._is_array = hasattr(items, "dtype")
        self.labels_known = self._is_array
        self._label_keys = (label_column,) if label_column else _LABEL_KEYS
        # Copies of this source share what reading the items has shown.
        self._labels: dict[int, Any] = {}
        self._unreadable: set[int] = set()
        self._found_keys: set[str] = set()

    def read(self, index: int, wanted: Wanted) -> Picture:
        image = self._image(index)
        if isinstance(image, Image.Image):
            with decoding():  # Pillow decodes a file only now
                check_size(image.width, image.height, 3)
                return from_photo(image.copy(), wanted.band_count)
        if isinstance(image, BYTES):
            return read_picture(bytes(image), wanted)
        if isinstance(image, str | os.PathLike):
            return read_picture(Path(image), wanted)
        return from_array(image, wanted.band_count)

    def files(self) -> list[Path]:
        return [self._path.absolute()] if self._path else []

    def stamp(self, indices: Sequence[int]) -> str:
        return str([self._digest(index) for index in indices])

    def _digest(self, index: int) -> int | None:
        try:
            return self.read(index, Wanted()).digest
        except UnreadableError:
            return None

    def _image(self, index: int) -> Any:
        """An item's image. Its label is kept, since a Dataset gives none without decoding the image."""
        try:
            with _ONE_AT_A_TIME:
                item = self._items[index]
        except OSError as error:
            self._unreadable.add(index)
            raise UnreadableError(str(error)) from error
        image, label = self._parts_of(item)
        self._labels[index] = label if label is None else to_numpy(label, "labels").squeeze().tolist()
        return image

    def _parts_of(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, tuple):
            return item[0], item[1] if len(item) > 1 else None
        if not isinstance(item, Mapping):
            return item, None
        image_key = next((key for key in _IMAGE_KEYS if key in item), None)
        if image_key is None:
            raise CoversetError(f'A Dataset\'s items need an "image", but they have {listing(item)}.')
        label_keys = [key for key in self._label_keys if key in item]
        self._found_keys.update(label_keys)
        return item[image_key], item[label_keys[0]] if label_keys else None

    def _given_by_items(self) -> list[Any]:
        """Each item's label. One that cannot be read gets no row, so it may borrow another's."""
        for index in () if self._is_array else range(len(self)):
            if index not in self._labels and index not in self._unreadable:
                with suppress(UnreadableError):
                    self._image(index)
        labels = [self._labels.get(row) for row in self._label_rows().tolist()]
        if not labels or None in labels:
            raise CoversetError(
                "These images have no labels. Give `labels=`, or the key of a Dataset's labels as `label_column=`."
            )
        if len(self._found_keys) > 1:
            raise CoversetError('The Dataset has both "label" and "labels". Choose one with `label_column=`.')
        return labels

    def _label_rows(self) -> np.ndarray:
        rows = np.arange(len(self))
        rows[list(self._unreadable)] = next(iter(self._labels), 0)
        return rows

    def _own_labels(self) -> Sequence[Any]:
        labels = self._given_by_items()
        if not all(isinstance(label, int | float) and float(label).is_integer() for label in labels):
            return labels
        key = min(self._found_keys, default=_LABEL_KEYS[0])
        return label_names(self._items, self._label_rows(), np.array(labels, dtype=np.int64), key) or labels

    def _own_indices(self, classes: Classes) -> np.ndarray:
        labels = self._own_labels()
        if not classes.named and not all(str(label).isdecimal() for label in labels):
            # Only one side has names, so the Dataset's numbers are all there is to go by.
            labels = self._given_by_items()
        return classes.encode(labels, len(self))
