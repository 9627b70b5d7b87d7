"""`PValues`: a conformal p-value for each class of each image."""

from dataclasses import dataclass

import numpy as np

from coverset.core.classes import Classes

# Far enough above alpha to stay above it when it is written with six digits.
_JUST_ABOVE = 1 + 2e-5


@dataclass(frozen=True, eq=False)
class PValues:
    """`values` (n, classes): under exchangeability, the true class's is at most a with probability at most a."""

    values: np.ndarray
    classes: Classes

    @property
    def credibility(self) -> np.ndarray:
        """The largest p-value (n,). It is low for an image unlike any calibration image."""
        return self.values.max(axis=1)

    @property
    def confidence(self) -> np.ndarray:
        """1 less the second largest p-value (n,): the highest level at which the set has one class."""
        return 1 - np.partition(self.values, -2, axis=1)[:, -2]

    def agreeing_with(self, mask: np.ndarray, alpha: float) -> PValues:
        """These p-values, each moved the least that puts it on the side of `alpha` that `mask` says."""
        kept = np.maximum(self.values, min(1.0, alpha * _JUST_ABOVE))
        dropped = np.minimum(self.values, alpha)
        return PValues(np.where(mask, kept, dropped), self.classes)
