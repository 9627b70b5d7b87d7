"""`estimate_noise`: measure each band of clean and of new images, and compare them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from coverset.certified.estimation import FEWEST_IMAGES, NoiseEstimate, estimate
from coverset.core.errors import CoversetError
from coverset.core.given import BandNames, Images, Labels
from coverset.core.image_record import check_same_units
from coverset.core.steps import Steps, in_own_units
from coverset.data.sources import open_source
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.reading import Reader

_SMALLEST_SIDE = 8
_CHUNK_IMAGES = 32


class _Measured(NamedTuple):
    """A reader's images without nodata: their places, their statistics (n, bands, 4) and their greatest width."""

    reader: Reader
    places: np.ndarray
    statistics: np.ndarray
    width: int

    def labels(self) -> np.ndarray:
        return np.array([str(label) for label in self.reader.source.raw_labels()])[self.places]


def estimate_noise(
    clean: Images,
    new: Any,
    *,
    labels: Labels | None = None,
    new_labels: Labels | None = None,
    by_class: bool | None = None,
    paired: bool = False,
    image_bands: BandNames | None = None,
    scale: float = 1.0,
    offset: float = 0.0,
    nodata: float | None = None,
    use_tags: bool = True,
) -> NoiseEstimate:
    """Compare `new` images with `clean` ones of the same kind of scene, band by band.

    A change of scene, such as the season, cannot be told from a fault. Images with nodata are left out.

    Args:
        clean, new: images, as `infer` takes them.
        labels, new_labels: their classes. By default, the folders' names.
        by_class: compare each class with itself. By default, if both sides have labels of the same classes and
            enough images of each.
        paired: the two sides show the same scenes in the same order, which makes the estimates much sharper.
        image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
        scale, offset: on both sides, a value is (stored + offset) / scale.
        nodata: a stored value that stands for no data.
        use_tags: apply the files' scale and offset tags.

    Returns:
        The faults that were found, and a threat or a noise that would cover them.

    Raises:
        CoversetError: the two sides differ in their bands or units, or have too few usable images.
    """
    clean_source = open_source(clean, labels, image_bands=image_bands)
    new_source = open_source(new, new_labels, image_bands=image_bands)
    steps = Steps(scale=scale, offset=offset, nodata=nodata, use_tags=use_tags)
    reader = Reader(clean_source, steps, None)
    if reader.first is None:
        raise CoversetError("There is no clean image that can be read.")
    band_count = len(reader.first.values)
    before = _measure(reader)
    same_bands = replace(steps, bands=reader.found_bands, mean=[0] * band_count)
    after = _measure(Reader(new_source, same_bands, band_count))
    check_same_units(reader.value_range or (0, 0), after.reader.value_range or (0, 0), "the clean ones hold")
    if paired and not np.array_equal(before.places, after.places):
        raise CoversetError(
            f"Paired images must match one to one, but {len(before.places)} and {len(after.places)} are usable."
        )
    parts: dict[Any, tuple[np.ndarray, np.ndarray]] = {None: (before.statistics, after.statistics)}
    if by_class is not False:
        try:
            parts = _by_class(before, after)
        except CoversetError:
            if by_class or (labels is not None and new_labels is not None):
                raise
    return estimate(parts, reader.found_bands, after.width, paired)


def _by_class(before: _Measured, after: _Measured) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    ours = before.labels()
    theirs = after.labels()
    parts = {
        name: (before.statistics[ours == name], after.statistics[theirs == name])
        for name in np.union1d(ours, theirs).tolist()
    }
    if few := [name for name, part in parts.items() if min(map(len, part)) < FEWEST_IMAGES]:
        raise CoversetError(
            f"Class {few[0]} needs {FEWEST_IMAGES} images on each side. Compare without classes."
        )
    return parts


def _measure(reader: Reader) -> _Measured:
    def work(chunk: Sequence[int]) -> list[tuple[int, np.ndarray, int]]:
        return [
            (image.index, _statistics(in_own_units(image.values).astype(np.float64)), image.size[1])
            for image in reader.read(chunk)
            if not image.nodata and min(image.size) >= _SMALLEST_SIDE
        ]

    parts = map_chunks(work, chunked(len(reader.source), _CHUNK_IMAGES), "Measuring")
    found = [each for part in parts for each in part]
    reader.finish(np.zeros(0))
    if not found:
        raise CoversetError(f"No image is free of nodata and at least {_SMALLEST_SIDE} pixels on each side.")
    places, statistics, widths = zip(*found, strict=True)
    return _Measured(reader, np.array(places), np.array(statistics), max(widths))


def _statistics(pixels: np.ndarray) -> np.ndarray:
    """Each band's mean, variance, noise variance and stripe variance (bands, 4)."""
    noise = np.array([_noise_variance(band) for band in pixels])
    height, width = pixels.shape[1:]
    # Scenes vary alike across rows and across columns. Stripes add to the columns alone.
    across = _half_square_steps(pixels.mean(axis=1)) - noise / height
    along = _half_square_steps(pixels.mean(axis=2)) - noise / width
    return np.stack([pixels.mean(axis=(1, 2)), pixels.var(axis=(1, 2)), noise, across - along], axis=1)


def _noise_variance(band: np.ndarray) -> float:
    from skimage.restoration import estimate_sigma

    # The estimate is a median of the diagonal detail, and NumPy warns if there is none.
    has_detail = np.diff(np.diff(band, axis=0), axis=1).any()
    return float(np.nan_to_num(estimate_sigma(band))) ** 2 if has_detail else 0.0


def _half_square_steps(profiles: np.ndarray) -> np.ndarray:
    return np.mean(np.diff(profiles) ** 2, axis=1) / 2
