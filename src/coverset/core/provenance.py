"""Which model made some outputs, so that a calibration is applied to that model alone."""

from dataclasses import dataclass, field
from typing import Any

from coverset.core.errors import CoversetError


@dataclass(frozen=True)
class ModelRecord:
    """A network as it was run. `source` is a timm name or a weights file, or None for a module."""

    fingerprint: str
    source: str | None
    precision: str
    preprocessing: dict[str, Any]
    # What the user told `load_model` beside the source.
    settings: dict[str, Any] = field(default_factory=dict)
    # How a copy of the network was fitted to the images that it then ran on, if it was.
    tuned_by: str | None = None

    def __str__(self) -> str:
        return f"{self.source or 'a torch module'} (fingerprint {self.fingerprint[:12]})"

    def check_same(self, other: "ModelRecord", what: str = "model") -> None:
        if other.fingerprint != self.fingerprint:
            raise CoversetError(
                f"The calibration was made with another {what}: {self}, not {other}. "
                f"Use that {what}, or calibrate again."
            )
        for step, value in self.preprocessing.items():
            if (theirs := other.preprocessing.get(step)) != value:
                raise CoversetError(
                    f"The preprocessing differs: {step} was {value} at calibration and is {theirs} now. "
                    "Use the same, or calibrate again."
                )
        if other.precision != self.precision:
            raise CoversetError(
                f"The calibration ran the {what} in {self.precision}, but it now runs in {other.precision}. "
                f"Load it with precision={self.precision!r}."
            )


@dataclass(frozen=True)
class Assumption:
    """A sentence that a guarantee must add, because of how its calibration images came about."""

    text: str
    estimated: bool = False


def check_same_units(expected: tuple[float, float], found: tuple[float, float], what: str) -> None:
    """Refuse pixel values on another scale, such as 16-bit counts for 0..1. Mere darkness passes."""
    usual, seen = max(map(abs, expected)), max(map(abs, found))
    if seen > 20 * usual > 0 or 0 < seen < usual / 1000 or (usual > 40 and 0 < seen <= 2):
        raise CoversetError(
            f"The images hold values from {found[0]:.4g} to {found[1]:.4g}, but {what} "
            f"{expected[0]:.4g} to {expected[1]:.4g}. Convert them, or give the number to divide them by "
            "as the scale."
        )
