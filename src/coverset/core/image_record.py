"""What some images were like, so that a calibration is applied only to images of that kind."""

from dataclasses import dataclass

from coverset.core.errors import CoversetError


@dataclass(frozen=True, kw_only=True)
class ImageRecord:
    """The images behind some outputs. What is not known is None.

    Attributes:
        value_range: their least and greatest value, in the model's units.
        size: their commonest height and width in pixels.
    """

    value_range: tuple[float, float] | None = None
    size: tuple[int, int] | None = None

    def check_like(self, new: "ImageRecord") -> None:
        """Refuse `new` images that a calibration on these cannot judge."""
        if self.value_range and new.value_range:
            check_same_units(self.value_range, new.value_range, "the calibration images held")


def check_same_units(expected: tuple[float, float], found: tuple[float, float], what: str) -> None:
    """Refuse pixel values on another scale, such as 16-bit counts for 0..1. Mere darkness passes."""
    usual = max(map(abs, expected))
    seen = max(map(abs, found))
    if seen > 20 * usual > 0 or 0 < seen < usual / 1000 or (usual > 40 and 0 < seen <= 2):
        raise CoversetError(
            f"The images hold values from {found[0]:.4g} to {found[1]:.4g}, but {what} "
            f"{expected[0]:.4g} to {expected[1]:.4g}. Convert them, or give the number to divide them by "
            "as the scale."
        )
