"""Some of a source's images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.data.pictures import Picture, Wanted
from coverset.data.source import Source


class Part(Source):
    """The images of `whole` at the positions `chosen`."""

    def __init__(self, whole: Source, chosen: np.ndarray) -> None:
        self._whole = whole
        self._chosen = chosen
        self.ids = [whole.ids[index] for index in chosen.tolist()]
        self.description = whole.description

    def name_of(self, index: int) -> str:
        return self._whole.name_of(int(self._chosen[index]))

    def read(self, index: int, wanted: Wanted) -> Picture:
        return self._whole.read(int(self._chosen[index]), wanted)

    def _own_labels(self) -> Sequence[Any]:
        labels = self._whole.raw_labels()
        return [labels[index] for index in self._chosen.tolist()]

    def _own_indices(self, classes: Classes) -> np.ndarray:
        return self._whole.labels(classes)[self._chosen]
