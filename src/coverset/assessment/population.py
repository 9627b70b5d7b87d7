"""The whole that is assessed: the rows of sets or outputs here, and a map's pixels in `pixels.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.kinds import guess_kind
from coverset.core.outputs import Outputs
from coverset.core.rows import Rows, top_signals
from coverset.core.sets import PredictionSets
from coverset.data.vectors import Places

_VALUES_AT_ONCE = 1 << 22


class Described(NamedTuple):
    """What is known of some images without labels.

    Attributes:
        top: (n,), the predicted class.
        covariates: (n, kinds, classes), each of which speaks for a class. The first kind is of the image alone.
    """

    top: np.ndarray
    covariates: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        """(n, 1), how strongly the image speaks for its top class."""
        return self.covariates[np.arange(len(self.top)), :1, self.top]


@dataclass(frozen=True, eq=False)
class Totals:
    """The whole, by area for a map.

    Attributes:
        count: its images or pixels.
        shares, counts: (classes,), of each predicted class.
        covariates, confidence: their means, as (kinds, classes) and (1,).
        hectares: its area, if that is known.
    """

    count: int
    shares: np.ndarray
    counts: np.ndarray
    covariates: np.ndarray
    confidence: np.ndarray
    hectares: float | None = None


class Population(ABC):
    """Images with predictions, each known by a number and an id."""

    classes: Classes
    # Whether there may be more classes than those that it names.
    open_ended = False
    # A map's coordinate system.
    crs: str | None = None
    # Which images a recalibration has learnt the labels of.
    learnt_from: np.ndarray | None = None
    # The ids of images that got no prediction, and so are no part of the whole.
    skipped: Collection[str] = ()

    @property
    @abstractmethod
    def totals(self) -> Totals:
        """What the whole is like."""

    @abstractmethod
    def find(self, ids: list[str]) -> np.ndarray:
        """The number of each image, or -1."""

    @abstractmethod
    def describe(self, numbers: np.ndarray) -> Described:
        """These images."""

    @abstractmethod
    def places(self, numbers: np.ndarray) -> dict[str, list[object]]:
        """What tells a labeller which images these are, as columns of a sheet. The first is "id"."""

    @abstractmethod
    def draw(self, counts: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
        """The numbers of this many random images, or of this many (classes,) of each predicted class."""


class Found(NamedTuple):
    """The number of each feature's pixel, or -1; its shape; whether it was trained on; and if any is a polygon."""

    numbers: np.ndarray
    shapes: np.ndarray
    trained_on: np.ndarray
    polygons: bool


class Mapped(Population):
    """Pixels, which can also be found by their place."""

    @abstractmethod
    def find_places(self, places: Places, drawn: bool) -> Found:
        """The pixel that stands for each point or polygon. `drawn` says that `sample` drew them."""


class Listed(Population):
    """Rows of a table. `evidence` gives the covariates (n, kinds, classes) of some rows."""

    def __init__(
        self,
        classes: Classes,
        ids: np.ndarray | None,
        top: np.ndarray,
        evidence: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        if not len(top):
            raise CoversetError("There are no predictions.")
        self.classes = classes
        self.ids = np.arange(len(top)).astype(str) if ids is None else ids
        self.top = top
        self._evidence = evidence

    @classmethod
    def of_outputs(cls, outputs: Outputs) -> Listed:
        kind = outputs.kind or guess_kind(outputs.logits)

        def probabilities(chosen: np.ndarray) -> np.ndarray:
            rows = Rows(outputs.logits[chosen], kind)
            return rows.probability(rows.values)[:, None]

        listed = cls(outputs.classes, outputs.ids, top_signals(outputs.logits, kind)["top"], probabilities)
        listed.skipped = outputs.skipped
        return listed

    @classmethod
    def of_sets(cls, sets: PredictionSets) -> Listed:
        if sets.guarantee.multilabel:
            raise CoversetError("Only sets with one true class an image can be assessed.")
        return cls.of_masks(
            sets.classes,
            sets.given_ids,
            sets.top,
            sets.mask,
            sets.probabilities,
            sets.learnt_from,
            sets.skipped,
        )

    @classmethod
    def of_masks(
        cls,
        classes: Classes,
        ids: np.ndarray | None,
        top: np.ndarray,
        mask: np.ndarray,
        sure: np.ndarray | None,
        learnt_from: np.ndarray,
        skipped: Collection[str],
    ) -> Listed:
        """`sure` is the probability of each top class."""

        def evidence(chosen: np.ndarray) -> np.ndarray:
            kept = mask[chosen]
            shared = kept / np.maximum(kept.sum(axis=1, keepdims=True), 1)
            if sure is None:
                return shared[:, None]
            of_top = (top[chosen, None] == np.arange(len(classes))) * sure[chosen, None]
            return np.stack([of_top, shared], axis=1)

        listed = cls(classes, ids, top, evidence)
        listed.learnt_from = learnt_from
        listed.skipped = skipped
        return listed

    @cached_property
    def totals(self) -> Totals:
        count = len(self.top)
        step = max(1, _VALUES_AT_ONCE // len(self.classes))
        sums = []
        confidence = np.zeros(1)
        for rows in np.split(np.arange(count), range(step, count, step)):
            part = self.describe(rows)
            sums.append(part.covariates.sum(axis=0, dtype=np.float64))
            confidence += part.confidence.sum(dtype=np.float64)
        counts = np.bincount(self.top, minlength=len(self.classes))
        return Totals(count, counts / count, counts, np.sum(sums, axis=0) / count, confidence / count)

    def find(self, ids: list[str]) -> np.ndarray:
        names = self.ids.tolist()
        place_of = {name: place for place, name in enumerate(names)}
        if len(place_of) < len(names):
            wanted = set(ids)
            if twice := {
                name for place, name in enumerate(names) if place_of[name] != place and name in wanted
            }:
                raise CoversetError(
                    f"Among the predictions, several images have the id {listing(sorted(twice))}. Give each its own."
                )
        return np.array([_place(name, place_of) for name in ids], dtype=np.int64)

    def describe(self, numbers: np.ndarray) -> Described:
        return Described(self.top[numbers], self._evidence(numbers))

    def places(self, numbers: np.ndarray) -> dict[str, list[object]]:
        return {"id": self.ids[numbers].tolist()}

    def draw(self, counts: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
        order = rng.permutation(len(self.top))
        if isinstance(counts, int):
            return order[:counts]
        return np.concatenate(
            [order[self.top[order] == top][: counts[top]] for top in np.flatnonzero(counts)]
        )


def _place(name: str, place_of: dict[str, int]) -> int:
    """An id is a path within a folder, so a path that ends in it names that image too."""
    parts = name.replace("\\", "/").split("/")
    spellings = (name, *("/".join(parts[start:]) for start in range(len(parts))))
    return next((place_of[each] for each in spellings if each in place_of), -1)
