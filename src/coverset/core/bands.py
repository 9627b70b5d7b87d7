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
    names = tuple(str(name).strip() for name in names)
    if len({_folded(name) for name in names} - {""}) < len(names) or not names:
        raise CoversetError(f"Band names must differ and none may be blank, but they are {list(names)}.")
    return names


def find_band(name: str, names: Sequence[str]) -> int | None:
    folded = [_folded(other) for other in names]
    key = _folded(name)
    if key not in folded and "b8a" in folded:
        key = _SENTINEL_COLOURS.get(key, key)
    return folded.index(key) if key in folded else None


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
