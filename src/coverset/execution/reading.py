"""Read a source's images for one model: its bands, its units, and a record of what went wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, listing, warn
from coverset.core.image_record import check_same_units
from coverset.core.sets import NO_DATA
from coverset.core.steps import Steps
from coverset.data.encoding import EIGHT_BITS, Encoding
from coverset.data.pictures import UnreadableError, select_bands
from coverset.data.sources import Source

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Loaded:
    """One image in its own units and at its own size. `index` is its place in the source."""

    index: int
    values: np.ndarray
    nodata: float
    span: tuple[float, float]
    digest: int
    size: tuple[int, ...]
    encoding: Encoding
    # The file has one band, which `values` repeats for a model of three.
    grey: bool

    @property
    def pixels(self) -> "torch.Tensor":
        import torch

        return torch.from_numpy(self.values)


class Reader:
    """Reads a source for one model, and remembers what it had to skip and the range of values it saw."""

    def __init__(
        self,
        source: Source,
        preprocessing: Steps,
        likely_bands: int | None,
        digests: bool = False,
    ) -> None:
        self.source, self._steps, self._likely_bands = source, preprocessing, likely_bands
        self._image_bands, self._digests = source.description.image_bands, digests
        self._skipped: dict[int, str] = {}
        self._spans: dict[int, tuple[float, float]] = {}
        # If set, photos may be decoded smaller, down to this side.
        self.enough: int | None = None
        self.found_bands: tuple[str, ...] | None = None

    @property
    def skipped(self) -> dict[str, str]:
        return {self.source.ids[index]: reason for index, reason in sorted(self._skipped.items())}

    @property
    def value_range(self) -> tuple[float, float] | None:
        spans = list(self._spans.values())
        return (min(span[0] for span in spans), max(span[1] for span in spans)) if spans else None

    def notes(self, chunk: Sequence[int]) -> dict[str, Any]:
        """What reading `chunk` added to the record, for `restore`."""
        skipped = [(index, self._skipped[index]) for index in chunk if index in self._skipped]
        return {"skipped": skipped, "span": self._spans.get(chunk[0])}

    def restore(self, chunk: Sequence[int], notes: dict[str, Any]) -> None:
        self._skipped.update(notes["skipped"])
        if notes["span"]:
            self._spans[chunk[0]] = notes["span"]

    def read(self, indices: Sequence[int]) -> Iterator[Loaded]:
        """The images that can be used, one at a time, so that a caller may shrink each before the next."""
        low, high = np.inf, -np.inf
        for index in indices:
            try:
                image = self._load(index)
            except UnreadableError as error:
                self._skipped[index] = str(error)
                continue
            low, high = min(low, image.span[0]), max(high, image.span[1])
            yield image
        if low <= high:
            self._spans[indices[0]] = (low, high)

    def _load(self, index: int) -> Loaded:
        steps = self._steps
        count = len(self._image_bands) if self._image_bands else self._likely_bands
        try:
            picture = self.source.read_reduced(index, count, self.enough)
            wanted = steps.band_count or (self._likely_bands if picture.photo else None)
            pixels = select_bands(picture, steps.bands, wanted, self._image_bands)
        except CoversetError as error:
            raise CoversetError(f"Image {self.source.ids[index]}: {error}") from None
        self.found_bands = self.found_bands or self._image_bands or picture.names or _photo_bands(picture)
        nodata = 0.0
        if pixels.dtype == np.uint8:
            span = (pixels.min() / 255, pixels.max() / 255)
        else:
            if steps.scale != 1 and not picture.eight_bit:
                pixels = pixels / np.float32(steps.scale)
            span = (pixels.min(), pixels.max())
            if np.isnan(span[0]):
                if (nodata := float(np.isnan(pixels).mean())) == 1:
                    raise UnreadableError(NO_DATA)
                span = (np.nanmin(pixels), np.nanmax(pixels))
        span = (float(span[0]), float(span[1]))
        if steps.value_range and max(map(abs, span)) > max(map(abs, steps.value_range)):
            check_same_units(steps.value_range, span, "the model takes")
        return Loaded(
            index,
            pixels,
            nodata,
            span,
            picture.digest() if self._digests else 0,
            picture.full_size or pixels.shape[1:],
            EIGHT_BITS if pixels.dtype == np.uint8 else Encoding(pixels.dtype, 1 / steps.scale),
            False,
        )

    @cached_property
    def first(self) -> Loaded | None:
        return next(self.read(range(len(self.source))), None)

    def finish(self, nodata: np.ndarray) -> None:
        """Check the job as a whole, and tell the caller of every image that was skipped or filled in."""
        failed = [f"{name} ({why})" for name, why in self.skipped.items() if why != NO_DATA]
        if failed and len(failed) == len(self.source):
            raise CoversetError(f"No image could be read: {listing(failed, 3)}.")
        if failed:
            warn(f"Could not read {len(failed)} of {len(self.source)} images: {listing(failed)}.")
        if empty := [name for name, why in self.skipped.items() if why == NO_DATA]:
            warn(f"Skipped {len(empty)} images with no valid pixels: {listing(empty)}.")
        if nodata.any():
            warn(f"{np.count_nonzero(nodata)} images have nodata, which was filled with each band's mean.")
        if self._steps.value_range and self.value_range:
            check_same_units(self._steps.value_range, self.value_range, "the model takes")
            low, high = self._steps.value_range
            if self.value_range[0] < low - 1.5 * (high - low):
                warn(
                    f"The images hold values down to {self.value_range[0]:.3g}, but the model takes {low:.4g} "
                    f"to {high:.4g}. If they are already normalised, give them without: the model does that."
                )


def _photo_bands(picture: Any) -> tuple[str, ...] | None:
    return band_names("rgb") if picture.photo and len(picture.pixels) == 3 else None
