"""Band names: presets, and matching by name."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from coverset.core.errors import CoversetError, listing

RGB = ("red", "green", "blue")
_NUMBERED = tuple(f"B{number:02}" for number in range(1, 13))
_L1C = (*_NUMBERED[:8], "B8A", *_NUMBERED[8:])
PRESETS = {
    "rgb": RGB,
    "eurosat": (*_NUMBERED, "B8A"),
    "sentinel2-l1c": _L1C,
    "sentinel2-l2a": tuple(name for name in _L1C if name != "B10"),
}
# Other sensors number their colours differently, so these hold only beside Sentinel-2's own B8A.
_SENTINEL_COLOURS = {"red": "b4", "green": "b3", "blue": "b2", "nir": "b8"}
# The usual colours of these bands. That confirms or contradicts an order, but is too little to change one.
_USUAL_COLOURS = {"b04": "red", "b03": "green", "b02": "blue"}


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    name = re.sub(r"^b0+(?=\d)", "b", name.strip().casefold())
    return {"r": "red", "g": "green", "b": "blue"}.get(name, name)


def band_names(names: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """Names from a preset, a comma-separated string or a list."""
    if names is None:
        return None
    if isinstance(names, str):
        names = PRESETS.get(names.casefold()) or names.split(",")
    if not isinstance(names, Iterable):
        raise CoversetError(f"Bands must be a list of names, or one of {listing(PRESETS)}, not {names!r}.")
    names = tuple(str(name).strip() for name in names)
    if len({_folded(name) for name in names} - {""}) < len(names) or not names:
        raise CoversetError(f"Band names must differ and none may be blank, but they are {list(names)}.")
    return names


def find_band(name: str, names: Sequence[str]) -> int | None:
    """The position of the band called `name`. Letter case and leading zeros do not count."""
    folded = [_folded(other) for other in names]
    key = _folded(name)
    if key not in folded and "b8a" in folded:
        key = _SENTINEL_COLOURS.get(key, key)
    return folded.index(key) if key in folded else None


def true_colours(names: Sequence[str]) -> tuple[int, ...] | None:
    """The positions of the bands that show red, green and blue, if their names tell.

    >>> true_colours(["B02", "B03", "B04", "B08"]), true_colours(["VV", "VH"])
    ((2, 1, 0), None)
    """
    for colours in (RGB, _USUAL_COLOURS):
        places = tuple(place for colour in colours if (place := find_band(colour, names)) is not None)
        if len(places) == len(RGB):
            return places
    return None


@lru_cache(maxsize=256)
def match_bands(
    wanted: tuple[str, ...], own: tuple[str, ...], loosely: bool = False
) -> tuple[int, ...] | None:
    """The position among `own` of each `wanted` band, or None if they cannot be matched.

    A blank stands for a band without a name. Unless all are found by name, the bands keep their order, and only
    if no name speaks against it. `loosely` is for colour tags, which a file has whatever its bands show.

    >>> match_bands(("red", "green"), ("B", "G", "R")), match_bands(("VV", "VH"), ("", ""))
    ((2, 1), (0, 1))
    >>> match_bands(("nir", "red", "green"), RGB, loosely=True) is None
    True
    """
    found = [find_band(name, own) for name in wanted if name]
    places = tuple(place for place in found if place is not None)
    if len(places) == len(wanted):
        return places
    if len(own) == len(wanted) and all(_may_be(wanted, own, place, loosely) for place in range(len(own))):
        return tuple(range(len(own)))
    return None


def _may_be(wanted: tuple[str, ...], own: tuple[str, ...], place: int, loosely: bool) -> bool:
    colours = [_colour(name) for name in wanted]
    ours = colours[place]
    theirs = _colour(own[place])
    if not theirs or ours == theirs:
        return True
    if theirs in colours:
        return False
    return not ours or (loosely and ours not in _SENTINEL_COLOURS)


def _colour(name: str) -> str:
    return _USUAL_COLOURS.get(name.casefold()) or _folded(name)


def in_colours(names: Sequence[str]) -> bool:
    """Whether the bands are called red, green or blue, and nothing else."""
    return all(_folded(name) in RGB for name in names)


def band_listing(names: Sequence[str]) -> str:
    return listing((name or "unnamed" for name in names), 16)


def band_indices(chosen: Sequence[str | int] | None, names: Sequence[str] | None, count: int) -> list[int]:
    """The positions of bands chosen by name, or by index from 0. None chooses all."""
    if chosen is None:
        return list(range(count))
    indices = []
    for band in chosen:
        index = find_band(band, names or ()) if isinstance(band, str) else band
        if index is None and str(band).isdecimal():
            index = int(band)
        if index is None or not 0 <= index < count:
            known = f"are {listing(names, 16)}" if names else "have no names"
            raise CoversetError(
                f"Unknown band {band!r}. The model's bands {known}; their indices run from 0 to {count - 1}."
            )
        indices.append(int(index))
    if len(set(indices)) < len(indices):
        raise CoversetError(f"A band is named twice in {list(chosen)}.")
    return indices
