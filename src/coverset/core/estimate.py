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
    def of_share(cls, value: float, standard_error: float) -> Estimate:
        """A number from 0 to 1 whose error is about normal."""
        margin = Z_95 * standard_error
        return cls(value, max(0.0, value - margin), min(1.0, value + margin), standard_error)

    def times(self, factor: float) -> Estimate:
        return Estimate(
            factor * self.value, factor * self.low, factor * self.high, factor * self.standard_error
        )

    def __format__(self, form: str) -> str:
        """The figure and its range, each in that form.

        >>> f"{Estimate(0.5, 0.4, 0.6, 0.05):.0%}"
        '50% (40% to 60%)'
        """
        form = form or ".2f"
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"

    def __str__(self) -> str:
        return format(self)
