"""What a job has seen of its images, and whether they can be taken together."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from coverset.core.bands import band_listing
from coverset.core.errors import CoversetError
from coverset.core.image_record import (
    OTHER_UNITS,
    Depth,
    ImageRecord,
    TagUse,
    in_same_order,
    is_about,
    is_too_faint,
)

# It takes this many images to say that a far brighter one is in other units, and not merely of a cloud.
_CROWD = 10


class Facts(NamedTuple):
    """What is kept of each image.

    Attributes:
        low, high: its least and greatest value, in the model's units.
        resolution: in metres, or 0 if it is not georeferenced.
        zero_filled: it is a raster that marks no nodata, and many of its pixels are 0 in every band.
    """

    low: float
    high: float
    height: int
    width: int
    resolution: float
    zero_filled: bool


class Storage(NamedTuple):
    """How some of the images are stored. The fields are those of an `ImageRecord`."""

    bands: tuple[str, ...]
    depth: Depth
    tags: TagUse
    scale_given: bool
    file_bands: tuple[str, ...]
    named_as: tuple[str, ...]


_FACTS = list(zip(Facts._fields, ("f8", "f8", "i4", "i4", "f4", "?"), strict=True))
_ROW = np.dtype([*_FACTS, ("fractions", "?")])


class Survey:
    """A few bytes on each image of a source. Threads may add different images at once."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids
        self._rows = np.zeros(len(ids), dtype=_ROW)  # a height of 0 marks an image that was not seen
        self._examples: dict[Storage, int] = {}
        self._last_record: tuple[int, ImageRecord | None] = (0, None)

    def add(self, index: int, facts: Facts, storage: Storage) -> None:
        self._add_storage(storage, index)  # first, so that `count` never runs ahead of it
        self._rows[index] = (*facts, storage.depth == "floats" or storage.tags == "applied")

    def _add_storage(self, storage: Storage, index: int) -> None:
        if storage in self._examples:
            return
        self._examples[storage] = index
        for other, example in list(self._examples.items()):
            _check_together(storage, self._ids[index], other, self._ids[example])

    def notes(self, chunk: Sequence[int]) -> dict[str, Any]:
        """What it knows of `chunk`, as plain values for `restore`."""
        examples = [(storage, index) for storage, index in list(self._examples.items()) if index in chunk]
        return {"rows": self._rows[list(chunk)].tolist(), "examples": examples}

    def restore(self, chunk: Sequence[int], notes: dict[str, Any]) -> None:
        for fields, index in notes["examples"]:
            self._add_storage(
                Storage._make(tuple(each) if isinstance(each, list) else each for each in fields), index
            )
        self._rows[list(chunk)] = list(map(tuple, notes["rows"]))

    @property
    def _seen(self) -> np.ndarray:
        return self._rows[self._rows["height"] > 0]

    @property
    def count(self) -> int:
        """How many images it has seen. What it knows changes only with that."""
        return int(np.count_nonzero(self._rows["height"]))

    @property
    def value_range(self) -> tuple[float, float] | None:
        seen = self._seen
        return _range_of(seen) if len(seen) else None

    @property
    def extents(self) -> np.ndarray:
        """Each image's greatest absolute value, which is 0 for one that was not seen."""
        return np.maximum(np.abs(self._rows["low"]), np.abs(self._rows["high"]))

    @property
    def zero_filled(self) -> list[str]:
        return [self._ids[index] for index in np.flatnonzero(self._rows["zero_filled"]).tolist()]

    @property
    def record(self) -> ImageRecord | None:
        if self._last_record[0] != (count := self.count):
            self._last_record = (count, self._record_of(self._seen))
        return self._last_record[1]

    def _record_of(self, seen: np.ndarray) -> ImageRecord:
        sizes = self._sizes(seen)
        size = max(sizes, key=sizes.__getitem__)
        resolutions = seen["resolution"][seen["resolution"] > 0].astype(np.float64)
        storages = sorted(self._examples)
        depths = {storage.depth for storage in storages}
        tags = {storage.tags for storage in storages}
        bands = min((storage.bands for storage in storages), key=lambda names: names.count(""))
        layouts = {(storage.file_bands, storage.named_as) for storage in storages}
        file_bands, named_as = layouts.pop() if len(layouts) == 1 else (None, None)
        return ImageRecord(
            value_range=_range_of(seen),
            size=size,
            tiled=2 * sum(count for other, count in sizes.items() if is_about(other, size)) > len(seen),
            resolution=(float(resolutions.min()), float(resolutions.max())) if len(resolutions) else None,
            bands=bands if any(bands) else None,
            file_bands=file_bands,
            named_as=named_as or None,
            depth=min(depths),  # floats come last, as they may stand beside either of the others
            scale_given=all(storage.scale_given for storage in storages),
            tags=min(tags),  # "none" comes last
        )

    @staticmethod
    def _sizes(rows: np.ndarray) -> dict[tuple[int, int], int]:
        """How many images have each height and width."""
        counts = Counter(zip(rows["height"].tolist(), rows["width"].tolist(), strict=True))
        return dict(sorted(counts.items()))

    def unlike_in_size(self, expected: ImageRecord) -> list[str]:
        """The georeferenced tiles that have another size than those of `expected`."""
        places = np.flatnonzero(self._rows["resolution"] > 0)
        rows = self._rows[places]
        odd = {size for size in self._sizes(rows) if not expected.takes_size(size)}
        sizes = rows[["height", "width"]].tolist() if odd else []
        return [self._ids[place] for place, size in zip(places.tolist(), sizes, strict=False) if size in odd]

    def check_one_unit(self) -> None:
        """Refuse images that fall into two groups, with values so far apart that their units must differ."""
        extents = self.extents
        order = np.argsort(extents)[np.count_nonzero(extents == 0) :]
        if len(order) < 2 or all(storage.depth == "8-bit" for storage in self._examples):
            return
        ratios = extents[order[1:]] / extents[order[:-1]]
        dim, bright = np.split(order, [ratios.argmax() + 1])
        if ratios.max() <= OTHER_UNITS:
            return
        # Counts may be that faint by nature, but fractions beside counts are another unit.
        faint = self._rows["fractions"][dim[-1]] and is_too_faint(
            extents[dim[-1]], np.median(extents[bright])
        )
        if faint or len(dim) >= max(len(bright), _CROWD):
            odd, usual = sorted((bright, dim), key=len)
            others = f", as do {len(odd) - 1} more" if len(odd) > 1 else ""
            raise CoversetError(
                f"Image {self._ids[int(odd.min())]} holds values {self._span(odd)}{others}, but the others hold "
                f"{self._span(usual)}. Convert them to one unit, or give a value that stands for no data as "
                "`nodata=`."
            )

    def _span(self, places: np.ndarray) -> str:
        return f"from {self._rows['low'][places].min():.4g} to {self._rows['high'][places].max():.4g}"


def _range_of(rows: np.ndarray) -> tuple[float, float]:
    return float(rows["low"].min()), float(rows["high"].max())


def _check_together(storage: Storage, name: str, other: Storage, other_name: str) -> None:
    if {storage.depth, other.depth} == {"8-bit", "counts"}:
        shallow, deep = (name, other_name) if storage.depth == "8-bit" else (other_name, name)
        raise CoversetError(
            f"Image {deep} holds counts, but {shallow} has 8 bits that are read as 0 to 1. "
            "Convert the images to one depth, or give each kind by itself."
        )
    if not in_same_order(storage.bands, other.bands):
        raise CoversetError(
            f"Image {name} has the bands {band_listing(storage.bands)}, but {other_name} has "
            f"{band_listing(other.bands)}. Give the model its `bands=`, so that they are matched by name."
        )
