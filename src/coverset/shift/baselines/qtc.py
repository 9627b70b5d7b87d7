"""Quantile thresholded confidence (Yilmaz and Heckel 2022)."""

from dataclasses import replace

import numpy as np

from coverset.core.adaptation import ADAPTERS, Adaptation, Adapter
from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.signals import Signals


def qtc_calibration(calibration: Calibration, new: Signals) -> Calibration:
    """Recalibrate at the share of calibration images that are less confident than the batch's alpha quantile."""
    quantile = np.quantile(new["top_neg_log_prob"], 1 - calibration.alpha)
    share = np.mean(calibration.signals["top_neg_log_prob"] > quantile)
    least = 1 / (calibration.image_count + 1)
    return replace(calibration, alpha=float(np.clip(share, least, calibration.image_count * least)))


@ADAPTERS.register("qtc")
class Qtc(Adapter):
    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        moved = qtc_calibration(calibration, calibration.signals_of(new))
        return Adaptation("qtc", thresholds=moved.thresholds, figures={"alpha": moved.alpha})
