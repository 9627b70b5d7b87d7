"""The signals that calibration images and new images both have, under the names that users see."""

from typing import NamedTuple

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.outputs import Outputs
from coverset.core.provenance import ModelRecord
from coverset.core.signals import Signals

BAND_STATISTICS = ("brightness", "contrast", "detail")
_COMPARED = ("top", "top_neg_log_prob", "embedding", "reconstruction", "bands", "nodata")
_TINY = 1e-6


class SharedSignals(NamedTuple):
    """The same signals, of the calibration images and of the new ones."""

    before: Signals
    after: Signals


def shared_signals(calibration: Calibrated, new: Outputs) -> SharedSignals:
    before = calibration.signals
    after = calibration.signals_of(new)
    names = [name for name in _COMPARED if before.comparable(name, after)]
    if calibration.vae and new.vae and calibration.vae.fingerprint != new.vae.fingerprint:
        names.remove("reconstruction")
    return SharedSignals(
        Signals.of({name: before[name] for name in names}), Signals.of({name: after[name] for name in names})
    )


def scalar_signals(
    signals: Signals, model: ModelRecord | None, with_zeros: bool = False
) -> dict[str, np.ndarray]:
    """The signals that are one number an image. `with_zeros` keeps the share of nodata even if none has any."""
    found = {}
    if signals.top_neg_log_prob is not None:
        found["confidence"] = np.exp(-signals.top_neg_log_prob.astype(np.float64))
    if signals.reconstruction is not None:
        found["reconstruction loss"] = signals.reconstruction
    if signals.nodata is not None and (with_zeros or signals.nodata.any()):
        found["share of nodata"] = signals.nodata
    if signals.bands is not None:
        names = band_signal_names(model, signals.bands.shape[1])
        found |= zip(names, signals.bands.reshape(len(signals.bands), len(names)).T, strict=True)
    return found


def sharpness(signals: Signals) -> float | None:
    """The images' fine detail for each unit of contrast, if their band statistics are known."""
    if signals.bands is None:
        return None
    _, contrast, detail = signals.bands.mean(axis=(0, 1), dtype=np.float64) + _TINY
    return float(detail / contrast)


def band_signal_names(model: ModelRecord | None, bands: int) -> list[str]:
    """The names of the band statistics (bands, 3), row by row."""
    names = (model.preprocessing.bands if model else None) or range(bands)
    return [f"{statistic} of band {name}" for name in names for statistic in BAND_STATISTICS]
