"""What is done to an image on its way to a network, whichever library then does it."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, check_choice, check_count, check_positive

_THINNEST = 16
# These describe the files, or check them. Other files may need other values to give the same pixels.
_NOT_COMPARED = ("offset", "nodata", "use_tags", "value_range")


@dataclass(frozen=True)
class Steps:
    """Select `bands`, divide by `scale`, resize and crop to `size`, subtract `mean`, divide by `std`.

    Noise goes in before the resizing, since a radius is measured on the image's own pixels.
    """

    bands: Any = None
    scale: float = 1.0
    size: Any = None
    crop: float = 1.0
    fit: str = "center"
    interpolation: str = "bilinear"
    mean: Any = None
    std: Any = None
    value_range: Any = None
    offset: float = 0.0
    nodata: float | None = None
    use_tags: bool = True

    def __post_init__(self) -> None:
        check_positive("scale", self.scale)
        check_choice("fit", self.fit, ("center", "squash", "border"))
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        check_positive("crop", self.crop)
        if self.crop > 1:
            raise CoversetError(f"crop is the share of each side that is kept, up to 1, not {self.crop}.")
        plain: dict[str, Any] = {"bands": band_names(self.bands), "scale": float(self.scale)}
        for name, counts in (("size", (1, 2)), ("mean", ()), ("std", ()), ("value_range", (2,))):
            if (given := getattr(self, name)) is not None:
                plain[name] = _numbers(given, name, counts)
        if self.size is not None:
            plain["size"] = tuple(
                int(side) if side.is_integer() else side for side in (plain["size"] * 2)[:2]
            )
            for side in plain["size"]:
                check_count("size", side, most=16_384)
        self.__dict__.update(plain)
        if min(self.std or [1]) <= 0:
            raise CoversetError(f"std must be above 0 in every band, not {self.std}.")
        if len(self._counts) > 1:
            raise CoversetError(
                f"bands, mean and std disagree on the number of bands: {sorted(self._counts)}."
            )

    @property
    def _counts(self) -> set[int]:
        counts = {len(each) for each in (self.mean, self.std) if each and len(each) > 1}
        return counts | {len(self.bands)} if self.bands else counts

    @property
    def band_count(self) -> int | None:
        return min(self._counts, default=None)

    def check_same(self, other: "Steps") -> None:
        """Refuse `other` steps, if they would give the network other pixels than these do."""
        for step in fields(Steps):
            ours = getattr(self, step.name)
            theirs = getattr(other, step.name)
            if step.name not in _NOT_COMPARED and ours != theirs:
                raise CoversetError(
                    f"The preprocessing differs: {step.name} was {ours} at calibration and is {theirs} now. "
                    "Use the same, or calibrate again."
                )

    def plan(self, images: Any) -> tuple[Any, list[int]]:
        """The part of `images` (..., h, w) to resize, and the size to give it before the crop."""
        (h, w), target = images.shape[-2:], [math.floor(side / self.crop) for side in self.size]
        if self.fit == "center":
            # A thin strip would be enlarged, only to be cropped away.
            h, w = min(h, _THINNEST * w), min(w, _THINNEST * h)
            ratio = max(target[0] / h, target[1] / w)
            return centre(images, h, w), [max(target[0], int(h * ratio)), max(target[1], int(w * ratio))]
        if self.fit == "border":
            ratio = min(target[0] / h, target[1] / w)
            return images, [max(1, round(h * ratio)), max(1, round(w * ratio))]
        return images, target


def _numbers(given: Any, name: str, counts: tuple[int, ...]) -> tuple[float, ...]:
    try:
        values = np.asarray(given, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if not values.size or not np.isfinite(values).all() or (counts and values.size not in counts):
        raise CoversetError(
            f"{name} must be {' or '.join(map(str, counts)) or 'some'} finite numbers, not {given!r}."
        )
    return tuple(values.tolist())


def centre(images: Any, height: int, width: int) -> Any:
    top, left = round((images.shape[-2] - height) / 2), round((images.shape[-1] - width) / 2)
    return images[..., top : top + height, left : left + width]


def in_own_units(pixels: np.ndarray) -> np.ndarray:
    """Pixels as float32, with 8-bit values as 0..1."""
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
