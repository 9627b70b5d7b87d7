"""What is done to an image on its way to a network, whichever library then does it."""

import math
from collections.abc import Collection, KeysView, Mapping, Set
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, check_choice, check_count, listing

# An array or a tensor whose last two axes are height and width.

FITS = ("center", "squash", "border", "square")
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")
_LONGEST_SIDE = 16_384
_THINNEST = 16
# These describe the files, or check them. Other files may need other values to give the same pixels.
_NOT_COMPARED = ("offset", "nodata", "use_tags", "value_range")


class Padding(NamedTuple):
    """The pixels to add on each side, in the order that torch takes them."""

    left: int
    right: int
    top: int
    bottom: int


@dataclass(frozen=True)
class Steps:
    """Select `bands`, convert their units, resize and crop to `size`, subtract `mean`, divide by `std`.

    The fields are those of `Model`, which describes them. They take what a user writes, and hold tuples
    and floats. Noise goes in before the resizing, since a radius is measured on the image's own pixels.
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
    resize_to: Any = None
    crop_rounding: str = "nearest"
    reverse_bands: bool = False

    def __post_init__(self) -> None:
        for name, convert in _CONVERTERS.items():
            given = getattr(self, name)
            if given is not None or name in ("scale", "crop", "offset"):
                object.__setattr__(self, name, convert(given, name))
        for name in ("use_tags", "reverse_bands"):
            check_flag(name, getattr(self, name))
        check_choice("fit", self.fit, FITS)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_choice("crop_rounding", self.crop_rounding, ("nearest", "down"))
        self._check_values()
        self._check_sizes()

    def _check_values(self) -> None:
        if self.scale <= 0:
            raise CoversetError(f"scale must be a number above 0, not {self.scale:g}.")
        if self.std and min(self.std) <= 0:
            raise CoversetError(f"std must be above 0 in every band, not {self.std}.")
        if self.value_range and self.value_range[0] > self.value_range[1]:
            raise CoversetError(f"value_range is the low end and then the high end, not {self.value_range}.")
        if len(self._band_counts) > 1:
            raise CoversetError(
                f"bands, mean and std disagree on the number of bands: {sorted(self._band_counts)}."
            )

    def _check_sizes(self) -> None:
        if not 0 < self.crop <= 1:
            raise CoversetError(f"crop is the share of each side that is kept, up to 1, not {self.crop:g}.")
        if self.resize_to:
            if not self.size or self.fit == "square":
                raise CoversetError('resize_to needs a size to crop to, and another fit than "square".')
            crop = kept_share(self.size, self.resize_to)
            if self.crop not in (1, crop):
                raise CoversetError("crop and resize_to both say how far images are resized. Give only one.")
            object.__setattr__(self, "crop", crop)
        if self.size and max(self.size) > _LONGEST_SIDE * self.crop:
            raise CoversetError(
                f"A crop of {self.crop:g} would enlarge images past {_LONGEST_SIDE:,} pixels. Keep more."
            )

    @property
    def _band_counts(self) -> set[int]:
        counts = {len(each) for each in (self.mean, self.std) if each and len(each) > 1}
        return counts | {len(self.bands)} if self.bands else counts

    @property
    def band_count(self) -> int | None:
        return min(self._band_counts, default=None)

    @property
    def size_before_crop(self) -> tuple[int, int]:
        if self.fit == "square":
            return self.size
        height, width = self.size
        return self.resize_to or (math.floor(height / self.crop), math.floor(width / self.crop))

    def check_same(self, other: Steps) -> None:
        """Refuse `other` steps, if they would give the network other pixels than these do."""
        for step in fields(Steps):
            ours = getattr(self, step.name)
            theirs = getattr(other, step.name)
            if step.name in _NOT_COMPARED or ours == theirs:
                continue
            # A mean or std that was measured on an image processor has float32's rounding.
            measured = step.name in ("mean", "std") and ours and theirs and len(ours) == len(theirs)
            if not (measured and np.allclose(ours, theirs, rtol=1e-5, atol=0)):
                raise CoversetError(
                    f"The preprocessing differs: {step.name} was {ours} at calibration and is {theirs} now. "
                    "Use the same, or calibrate again."
                )

    def plan[Images: Any](self, images: Images) -> tuple[Images, list[int]]:
        """The part of `images` to resize, and the size to give it before the crop."""
        height, width = images.shape[-2:]
        new_height, new_width = self.size_before_crop
        if self.fit == "center":
            # A thin strip would be enlarged, only to be cropped away.
            images = self.centre(images, min(height, _THINNEST * width), min(width, _THINNEST * height))
            height, width = images.shape[-2:]
            return images, [
                max(new_height, new_width * height // width),
                max(new_width, new_height * width // height),
            ]
        if self.fit == "border":
            ratio = min(new_height / height, new_width / width)
            return images, [max(1, round(height * ratio)), max(1, round(width * ratio))]
        if self.fit == "square":
            side = max(1, int(self.crop * min(height, width)))
            images = self.centre(images, side, side)
        return images, [new_height, new_width]

    def padding[Images: Any](self, resized: Images) -> Padding:
        """What `resized` images lack of `size`."""
        rows = max(0, self.size[0] - resized.shape[-2])
        columns = max(0, self.size[1] - resized.shape[-1])
        return Padding(columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)

    def centre[Images: Any](self, images: Images, height: int, width: int) -> Images:
        to_pixel = round if self.crop_rounding == "nearest" else math.floor
        top = to_pixel((images.shape[-2] - height) / 2)
        left = to_pixel((images.shape[-1] - width) / 2)
        return images[..., top : top + height, left : left + width]

    def __str__(self) -> str:
        """The steps in one line.

        >>> print(Steps(bands="B04,B03", scale=10000, offset=-1000, use_tags=False, mean=[0.1, 0.2]))
        bands B04, B03; values (stored - 1000) / 10000, or 8-bit / 255; not resized; mean 0.1, 0.2
        """
        parts = (self._bands_text(), self._units_text(), self._size_text(), self._normalisation_text())
        return "; ".join(parts)

    def _bands_text(self) -> str:
        text = f"bands {listing(self.bands, 16)}" if self.bands else "bands in the images' order"
        return f"{text}, given in reverse" if self.reverse_bands else text

    def _units_text(self) -> str:
        stored = "stored"
        if self.offset:
            stored = f"(stored {'-' if self.offset < 0 else '+'} {abs(self.offset):g})"
        formula = stored if self.scale == 1 else f"{stored} / {self.scale:g}"
        parts = ["values as stored" if formula == "stored" else f"values {formula}", "or 8-bit / 255"]
        if self.use_tags:
            parts.append("or by the file's scale and offset tags")
        if self.nodata is not None:
            parts.append(f"with nodata {self.nodata:g}")
        return ", ".join(parts)

    def _size_text(self) -> str:
        if self.size is None:
            return "not resized"
        final = "{} x {}".format(*self.size)
        resized = "{} x {}".format(*self.size_before_crop)
        texts = {
            "center": f"resized to cover {resized} and cropped to {final}",
            "border": f"resized to fit in {resized} and padded to {final}",
            "square": f"cropped to a square of {self.crop:.0%} of the shorter side and resized to {final}",
            "squash": f"resized to {resized}" + (f" and cropped to {final}" if resized != final else ""),
        }
        return f"{texts[self.fit]} ({self.interpolation})"

    def _normalisation_text(self) -> str:
        parts = [
            f"{name} {listing((f'{value:.4g}' for value in values), 4)}"
            for name, values in (("mean", self.mean), ("std", self.std))
            if values
        ]
        return " and ".join(parts) or "not normalised"


def kept_share(size: tuple[int, int], resized: tuple[int, int]) -> float:
    """The `crop` that cuts `size` from `resized`, on the side that loses more."""
    return min(1.0, size[0] / resized[0], size[1] / resized[1])


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise CoversetError(f"{name} must be true or false, not {value!r}.")


def check_names(name: str, value: object) -> None:
    """Refuse what is not a list, in a fixed order, of names or whole numbers."""
    items = value.tolist() if hasattr(value, "tolist") else value
    if (
        not isinstance(items, Collection)
        or isinstance(items, str | bytes)
        or (isinstance(items, Mapping | Set) and not isinstance(items, KeysView))
        or any(item is None or isinstance(item, list | tuple | Mapping) for item in items)
    ):
        raise CoversetError(f"{name} must be a list of names, in order, not {value!r:.80}.")


def _bands(given: Any, name: str) -> tuple[str, ...] | None:
    if not isinstance(given, str):
        check_names(name, given)
    return band_names(given)


def _floats(given: Any) -> np.ndarray:
    """The numbers in `given`, or none if it holds anything else."""
    try:
        if np.asarray(given).dtype != bool:
            return np.asarray(given, dtype=np.float64).ravel()
    except TypeError, ValueError, OverflowError:
        pass
    return np.empty(0)


def _numbers(given: Any, name: str, counts: tuple[int, ...] = ()) -> tuple[float, ...]:
    values = _floats(given)
    if not values.size or not np.isfinite(values).all() or (counts and values.size not in counts):
        wanted = {(): "one finite number, or one for each band", (1,): "a finite number"}
        default = f"{' or '.join(map(str, counts))} finite numbers"
        raise CoversetError(f"{name} must be {wanted.get(counts, default)}, not {given!r:.80}.")
    return tuple(values.tolist())


def _number(given: Any, name: str) -> float:
    return _numbers(given, name, (1,))[0]


def _range(given: Any, name: str) -> tuple[float, ...]:
    return _numbers(given, name, (2,))


def _nodata(given: Any, name: str) -> float | None:
    # NaN is nodata in any case, and would make equal steps unequal.
    return None if isinstance(given, float) and math.isnan(given) else _number(given, name)


def _size(given: Any, name: str) -> tuple[int, int]:
    sides = _numbers(given, name, (1, 2))
    for side in sides:
        check_count(name, int(side) if side.is_integer() else side, most=_LONGEST_SIDE)
    return int(sides[0]), int(sides[-1])


_CONVERTERS = {
    "bands": _bands,
    "scale": _number,
    "offset": _number,
    "nodata": _nodata,
    "value_range": _range,
    "size": _size,
    "resize_to": _size,
    "crop": _number,
    "mean": _numbers,
    "std": _numbers,
}


def in_own_units(pixels: np.ndarray) -> np.ndarray:
    """Pixels as float32, with 8-bit values as 0..1."""
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
