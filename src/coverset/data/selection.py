"""Choose the bands of a picture that a model takes, in its order."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from coverset.core.bands import RGB, band_listing, find_band, in_colours, match_bands
from coverset.core.errors import CoversetError
from coverset.data.pictures import Picture


class Selection(NamedTuple):
    """The `places` of the chosen bands in the picture, and their `names`, with a blank for one that has none.

    `grey` says that the file's one band is repeated. `given` are the user's names for all the picture's bands.
    """

    places: tuple[int, ...]
    names: tuple[str, ...]
    grey: bool = False
    given: tuple[str, ...] = ()

    def of(self, bands: np.ndarray) -> np.ndarray:
        """The chosen bands. If those are all, in order, no copy is made."""
        return bands if self.places == tuple(range(len(bands))) else bands[list(self.places)]


def select_bands(
    picture: Picture, names: tuple[str, ...] | None, count: int | None, given: tuple[str, ...] | None
) -> Selection:
    """Match the picture's bands to a model's `names`, or to its `count` if it names none.

    Args:
        picture: the image.
        names: the bands that the model takes, if they are known.
        count: how many it takes, if that is known.
        given: the user's names for the image's bands.

    Raises:
        CoversetError: the bands cannot be matched without a guess.
    """
    own = _as_shown(picture, names, count) if given is None else _as_given(picture, given)
    if names is None:
        if count not in (None, len(own.places)):
            raise _other_count(len(own.places), count, names)
        return own
    if names == own.names:
        return own
    places = match_bands(names, own.names, loosely=given is None and not picture.described)
    if places is None and len(own.places) != len(names) and not (given or picture.described):
        raise _other_count(len(own.places), len(names), names)
    if places is None:
        raise CoversetError(
            f"its bands are {band_listing(own.names)}, and the model needs {band_listing(names)}. "
            "If those are there under other names, give the image's bands in order as `image_bands=`."
        )
    known = tuple(name or own.names[place] for name, place in zip(names, places, strict=True))
    return Selection(
        tuple(own.places[place] for place in places), known, own.grey and len(places) > 1, own.given
    )


def _as_shown(picture: Picture, names: tuple[str, ...] | None, count: int | None) -> Selection:
    """The bands that a picture offers. A grey one can stand for red, green and blue, and for nothing else."""
    pixels = picture.pixels
    every = tuple(range(len(pixels)))
    if picture.photo and count == 1 and (picture.grey or _is_colourless(pixels)):
        return Selection((0,), ("",))
    if not (picture.photo and picture.grey):
        return Selection(every, picture.names)
    if len(pixels) == 1 and count != 3:
        return Selection(every, ("",))
    if names and any(names) and not in_colours(names):
        return Selection((0,), ("",))
    return Selection(every if len(pixels) == 3 else (0, 0, 0), RGB, grey=True)


def _is_colourless(pixels: np.ndarray) -> bool:
    return all(np.array_equal(band, pixels[0], equal_nan=True) for band in pixels[1:])


def _as_given(picture: Picture, given: tuple[str, ...]) -> Selection:
    count = len(picture.pixels)
    if picture.grey and len(given) == 1:
        return Selection((0,), given, given=given)
    if len(given) != count:
        raise CoversetError(f"it has {count} bands, but `image_bands=` names {len(given)}.")
    if picture.described and _is_reordering(given, picture.names):
        raise CoversetError(
            f"it describes its bands as {band_listing(picture.names)}, but `image_bands=` has them in another "
            "order. Leave that out, or correct the file's descriptions."
        )
    return Selection(tuple(range(count)), given, picture.grey, given)


@lru_cache(maxsize=64)
def _is_reordering(given: tuple[str, ...], described: tuple[str, ...]) -> bool:
    places = [find_band(name, described) for name in given]
    return None not in places and places != list(range(len(given)))


def _other_count(found: int, count: int | None, names: tuple[str, ...] | None) -> CoversetError:
    if count and found < count:
        named = f" ({band_listing(names)})" if names and all(names) else ""
        return CoversetError(
            f"it has {found} bands, but the model takes {count}{named}. Stack them in one file."
        )
    if names and all(names):
        return CoversetError(
            f"it has {found} bands, but the model takes {count} ({band_listing(names)}). "
            "Give the image's bands in order as `image_bands=`, so that they can be matched."
        )
    return CoversetError(
        f"it has {found} bands, but the model takes {count}. Give the model its `bands=` and the images their "
        "`image_bands=`, so that they can be matched."
    )
