"""Small pictures of images with any number of bands."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from coverset.core.bands import RGB, find_band
from coverset.core.errors import CoversetError
from coverset.data.pictures import UnreadableError
from coverset.data.sources import Source

_SIDE = 160
_TRUE_COLOURS = (RGB, ("B04", "B03", "B02"))


def thumbnail(source: Source, index: int, count: int | None, names: Sequence[str] | None) -> bytes | None:
    """A JPEG, in true colour where the bands' names allow and otherwise of the first bands. None if unreadable.

    count, names: the bands that the image is expected to have.
    """
    try:
        picture = source.read_reduced(index, count, _SIDE)
    except (UnreadableError, CoversetError):  # it has changed since its set was made
        return None
    pixels = picture.pixels
    own = names if names and len(names) == len(pixels) else picture.names
    choices = [[find_band(name, own or ()) for name in colours] for colours in _TRUE_COLOURS]
    bands = next((each for each in choices if None not in each), [0, 1, 2] if len(pixels) > 2 else [0, 0, 0])
    step = max(1, max(pixels.shape[1:]) // (4 * _SIDE))
    pixels = pixels[:, ::step, ::step][np.array(bands)]
    if pixels.dtype != np.uint8:
        valid = pixels[np.isfinite(pixels)]
        low, high = (0, 1) if picture.eight_bit or not valid.size else np.quantile(valid, [0.01, 0.99])
        pixels = (
            np.nan_to_num(255 * (pixels - low) / ((high - low) or 1), nan=255).clip(0, 255).astype(np.uint8)
        )
    image, file = Image.fromarray(pixels.transpose(1, 2, 0)), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
