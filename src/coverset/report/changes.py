"""What moved in a shift, in everyday words."""

from typing import NamedTuple

from coverset.core.errors import listing
from coverset.core.shift_result import Shift

# What a fall and a rise of each band statistic look like.
_WORDS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "detail": ("blurrier", "noisier or sharper"),
}
# A change of fewer spreads than this is not worth a word.
_NOTABLE = 0.3
# Fine detail that moved within this factor of the contrast has only followed it.
_SHARPER = 1.1


class Change(NamedTuple):
    """Words that follow "the images are", and the signal that shows it best."""

    words: str
    signal: str


def band_changes(shift: Shift) -> list[Change]:
    """Each thing that happened to the bands, once. Darker images also lose contrast and detail, which goes unsaid."""
    statistics = ["brightness", "detail", "contrast"]
    own_detail = not 1 / _SHARPER < (shift.sharpness or 1) < _SHARPER
    if not own_detail:
        statistics = ["brightness", "contrast", "detail"]
    changes = []
    explained: set[tuple[str, bool]] = set()
    for statistic in statistics:
        bands = _of_bands(shift, statistic)
        for rose in (False, True):
            moved = [band for band, change in bands.items() if (change > 0) == rose]
            said = set() if statistic == "detail" and own_detail else explained
            if any(abs(bands[band]) >= _NOTABLE and (band, rose) not in said for band in moved):
                where = "" if 2 * len(moved) > shift.bands else f" in band {listing(moved, 4)}"
                changes.append(Change(_WORDS[statistic][rose] + where, f"{statistic} of band {moved[0]}"))
                explained |= {(band, rose) for band in moved}
    return changes


def _of_bands(shift: Shift, statistic: str) -> dict[str, float]:
    prefix = f"{statistic} of band "
    return {
        name.removeprefix(prefix): change for name, change in shift.moved.items() if name.startswith(prefix)
    }


def what_changed(shift: Shift) -> str:
    """A clause such as "the images are darker"."""
    if shift.moved.get("share of nodata", 0) > 0:
        return "the images have more nodata"
    if changes := band_changes(shift):
        return f"the images are {' and '.join(change.words for change in changes[:2])}"
    if shift.moved.get("confidence", 0) < 0:
        return "the model is less sure of the images"
    if set(shift.moved) == {"class mix"}:
        return "the model predicts another mix of classes"
    return "the images differ from the calibration images"
