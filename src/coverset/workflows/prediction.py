"""`Prediction`: what `predict` returns."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.guarantee import Guarantee
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import Shift
from coverset.data.sources import Source


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The result of `predict` at one alpha.

    Attributes:
        sets: None for a map of pixels, which is written block by block.
        array: the map as an xarray DataArray, if the scene was an xarray object.
    """

    count: int
    mean_size: float
    guarantee: Guarantee
    shift: Shift
    calibration: Calibrated | None
    accepted_share: float | None
    sets: PredictionSets | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    output: Path | None = None
    preview: Path | None = None
    array: Any = None

    @classmethod
    def of(cls, sets: PredictionSets, output: Path | None) -> Prediction:
        return cls(
            count=len(sets),
            mean_size=float(sets.sizes.mean()) if len(sets) else 0.0,
            guarantee=sets.guarantee,
            shift=sets.shift,
            calibration=sets.calibration,
            accepted_share=None if sets.accepted is None else float(sets.accepted.sum() / max(1, len(sets))),
            sets=sets,
            skipped=sets.skipped,
            output=output,
        )


def with_own_ids(sets: PredictionSets, source: Source) -> PredictionSets:
    """A stream may have given the images other ids than their source knows them by."""
    return replace(
        sets, given_ids=np.array([name for name in source.ids if name not in sets.skipped], dtype=object)
    )
