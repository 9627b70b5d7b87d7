"""Small pictures of images with any number of bands."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from coverset.core.bands import true_colours
from coverset.core.errors import CoversetError
from coverset.data.pictures import Picture, UnreadableError, Wanted
from coverset.data.sources import Source

_SIDE = 160


def thumbnail(source: Source, index: int, count: int | None, names: Sequence[str] | None) -> bytes | None:
    """A JPEG, in true colour where the bands' names allow and otherwise of the first bands. None if unreadable.

    `count` and `names` are the bands that the image is expected to have, where it does not say.
    """
    given = source.description.image_bands
    try:
        picture = source.read(index, Wanted(len(given) if given else count, bool(given), _SIDE))
    except UnreadableError, CoversetError:  # it has changed since its set was made
        return None
    own = picture.names if picture.described else None
    bands = _colour_bands(len(picture.pixels), [given, own, names, picture.names])
    image = Image.fromarray(_as_bytes(picture, bands).transpose(1, 2, 0))
    image.thumbnail((_SIDE, _SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def _colour_bands(count: int, namings: list[Sequence[str] | None]) -> list[int]:
    """The bands to show as red, green and blue, by the first naming that fits."""
    names = next((naming for naming in namings if naming and len(naming) == count), ())
    return list(true_colours(names) or ((0, 1, 2) if count > 2 else (0, 0, 0)))


def _as_bytes(picture: Picture, bands: list[int]) -> np.ndarray:
    """Deep values are stretched, and nodata is white."""
    step = max(1, max(picture.pixels.shape[1:]) // (4 * _SIDE))
    values = picture.pixels[bands, ::step, ::step].astype(np.float32)
    if picture.missing is not None:
        values[picture.missing[bands, ::step, ::step]] = np.nan
    valid = values[np.isfinite(values)]
    if picture.dtype == np.uint8 or not valid.size:
        values *= 255 / (2 ** (picture.bits or 8) - 1)
    else:
        low, high = np.quantile(valid, [0.01, 0.99])
        values = 255 * (values - low) / ((high - low) or 1)
    return np.nan_to_num(values, nan=255).clip(0, 255).astype(np.uint8)
