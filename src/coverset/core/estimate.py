"""`Estimate`: a figure with its uncertainty."""

from dataclasses import dataclass

# A normal variable lies within this many standard errors of its mean 95% of the time.
Z_95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A figure, and a range that is meant to hold the truth 95% of the time."""

    value: float
    low: float
    high: float
    standard_error: float

    @classmethod
    def of_share(cls, value: float, standard_error: float) -> "Estimate":
        """A number from 0 to 1 whose error is about normal."""
        margin = Z_95 * standard_error
        return cls(value, max(0.0, value - margin), min(1.0, value + margin), standard_error)

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"
