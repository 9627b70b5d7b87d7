"""`estimate_noise`: measure each band of clean and of new images, and compare them."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from coverset.certified.estimation import FEWEST_IMAGES, NoiseEstimate, estimate
from coverset.core.errors import CoversetError
from coverset.core.image_record import check_same_units
from coverset.data.sources import Source, open_source
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.reading import Reader
from coverset.models.preprocessing import Preprocessing, as_float

_SMALLEST_SIDE = 8


def _statistics(pixels: np.ndarray) -> np.ndarray:
    """Each band's mean, variance, noise variance and stripe variance (bands, 4)."""
    from skimage.restoration import estimate_sigma

    noise = np.nan_to_num(estimate_sigma(pixels, channel_axis=0)) ** 2
    height, width = pixels.shape[1:]
    # Scenes vary alike across rows and across columns. Stripes add to the columns alone.
    across, along = (np.mean(np.diff(pixels.mean(axis=axis)) ** 2, axis=1) / 2 for axis in (1, 2))
    stripes = (across - noise / height) - (along - noise / width)
    return np.stack([pixels.mean(axis=(1, 2)), pixels.var(axis=(1, 2)), noise, stripes], axis=1)


def _measure(reader: Reader) -> tuple[np.ndarray, np.ndarray, int]:
    """The images without nodata: their places, their statistics and their greatest width."""

    def work(chunk: Sequence[int]) -> list[tuple[int, np.ndarray, int]]:
        return [
            (
                image.index,
                _statistics(as_float(image.pixels).numpy().astype(np.float64)),
                image.pixels.shape[2],
            )
            for image in reader.read(chunk)
            if not image.nodata and min(image.pixels.shape[1:]) >= _SMALLEST_SIDE
        ]

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # flat bands have no detail
        found = [
            each for part in map_chunks(work, chunked(len(reader.source), 32), "Measuring") for each in part
        ]
    reader.finish(np.zeros(0))
    if not found:
        raise CoversetError(f"No image is free of nodata and at least {_SMALLEST_SIDE} pixels on each side.")
    places, statistics, widths = zip(*found, strict=True)
    return np.array(places), np.array(statistics), max(widths)


def _labels(source: Source, places: np.ndarray) -> np.ndarray:
    return np.array([str(label) for label in source.raw_labels()])[places]


def estimate_noise(
    clean: Any,
    new: Any,
    *,
    labels: Any = None,
    new_labels: Any = None,
    by_class: bool | None = None,
    paired: bool = False,
    image_bands: Any = None,
    scale: float = 1.0,
) -> NoiseEstimate:
    """Compare `new` images with `clean` ones of the same kind of scene, band by band.

    by_class: compare each class with itself. By default, if both sides have labels of the same classes and
        enough images of each.
    paired: the two sides show the same scenes in the same order, which makes the estimates much sharper.

    A change of scene, such as the season, cannot be told from a fault. Images with nodata are left out.
    """
    sources = (
        open_source(clean, labels, image_bands=image_bands),
        open_source(new, new_labels, image_bands=image_bands),
    )
    probe = Reader(sources[0], Preprocessing(scale=scale), None)
    if (first := probe.first) is None:
        raise CoversetError("There is no clean image that can be read.")
    steps = Preprocessing(bands=probe.found_bands, scale=scale, mean=[0] * len(first.pixels))
    readers = [Reader(source, steps, len(first.pixels)) for source in sources]
    (clean_places, before, _), (new_places, after, width) = map(_measure, readers)
    check_same_units(
        readers[0].value_range or (0, 0), readers[1].value_range or (0, 0), "the clean ones hold"
    )
    if paired and not np.array_equal(clean_places, new_places):
        raise CoversetError(
            f"Paired images must match one to one, but {len(before)} and {len(after)} are usable."
        )

    parts: dict[Any, tuple[np.ndarray, np.ndarray]] = {None: (before, after)}
    insisted = by_class or (by_class is None and labels is not None and new_labels is not None)
    if by_class is not False:
        with suppress(*() if insisted else (CoversetError,)):
            ours, theirs = _labels(sources[0], clean_places), _labels(sources[1], new_places)
            split = {
                name: (before[ours == name], after[theirs == name])
                for name in np.unique([*ours, *theirs]).tolist()
            }
            if few := [name for name, part in split.items() if min(map(len, part)) < FEWEST_IMAGES]:
                raise CoversetError(
                    f"Class {few[0]} needs {FEWEST_IMAGES} images on each side. Compare without classes."
                )
            parts = split
    return estimate(parts, probe.found_bands, width, paired)
