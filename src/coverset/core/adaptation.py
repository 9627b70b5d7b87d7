"""What an adapter hands back to the one rule that makes sets."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A change to the thresholds, chosen from unlabelled images.

    offset: added to every threshold.
    weights: (n,) masses of the calibration images.
    weight_signal: the signal that gives each new image's own mass.
    diagnostics: figures that explain the change.
    """

    method: str
    _: KW_ONLY
    offset: float = 0.0
    weights: np.ndarray | None = None
    weight_signal: str | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
