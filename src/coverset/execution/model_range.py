"""Whether images are in the units that a model's settings take for granted."""

import numpy as np

from coverset.core.errors import CoversetError, warn
from coverset.core.image_record import check_same_units, extent_of, is_too_faint
from coverset.core.steps import Steps
from coverset.execution.loading import Loaded
from coverset.execution.survey import Survey

# Values that stand for 0..1 do not pass the first of these, and no mean of theirs comes near the second.
_LARGEST_FRACTION = 2
_SMALLEST_COUNT = 10
# A typical image that reaches this many times past the mean and the std is in other units than they are.
_FAR_ABOVE = 100


def check_one_fits(steps: Steps, image: Loaded) -> None:
    """Refuse what one image shows to be wrong. One alone may be dark, unless its 8 bits fix its range."""
    if steps.value_range and extent_of(image.span) > extent_of(steps.value_range):
        check_same_units(steps.value_range, image.span, "the model takes")
    if image.storage.depth != "8-bit":
        return
    if steps.value_range and is_too_faint(1, extent_of(steps.value_range)):
        low, high = steps.value_range
        raise CoversetError(
            f"it has 8 bits, which are read as 0 to 1, but the model takes {low:.4g} to {high:.4g}. "
            "For a model that takes 0 to 255, set `std=0.003921569`, which is 1/255, in place of that range."
        )
    if steps.mean and extent_of(steps.mean) > _LARGEST_FRACTION:
        raise CoversetError(
            f"it has 8 bits, which are read as 0 to 1, but the model's mean is {extent_of(steps.mean):.4g}. "
            "Divide its `mean=` and its `std=` by 255."
        )


def check_all_fit(steps: Steps, survey: Survey) -> None:
    """Refuse images that are, as a whole, on another scale than the model's range or its mean."""
    found = survey.value_range
    if found is None:
        return
    if steps.value_range:
        check_same_units(steps.value_range, found, "the model takes")
        _check_mean(steps, steps.value_range, np.empty(0))
    else:
        _check_mean(steps, found, survey.extents)


def warn_if_normalised(steps: Steps, found: tuple[float, float] | None) -> None:
    if not (steps.value_range and found):
        return
    low, high = steps.value_range
    if found[0] < low - 1.5 * (high - low):
        warn(
            f"The images hold values down to {found[0]:.3g}, but the model takes {low:.4g} to {high:.4g}. "
            "If they are already normalised, give them without: the model does that."
        )


def _check_mean(steps: Steps, found: tuple[float, float], extents: np.ndarray) -> None:
    mean = extent_of(steps.mean or (0,))
    if mean == 0:
        return
    seen = extent_of(found)
    below = (mean > _SMALLEST_COUNT and 0 < seen <= _LARGEST_FRACTION) or is_too_faint(seen, mean)
    extents = extents[extents > 0]
    above = steps.std and len(extents) and np.median(extents) > _FAR_ABOVE * (mean + max(steps.std))
    if below or above:
        raise CoversetError(
            f"The images hold values from {found[0]:.4g} to {found[1]:.4g}, but the model's mean is {mean:.4g}. "
            "Give its `mean=` and `std=` in the images' units, or the number to divide the images by as `scale=`."
        )
