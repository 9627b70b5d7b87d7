"""Adapt a calibration to shifted images, without labels."""

from dataclasses import replace

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, check_choice
from coverset.core.outputs import Outputs
from coverset.shift import confidence, default, reconstruction, weighting

ADAPTERS = {
    "auto": default.auto,
    "rlscp": reconstruction.rlscp,
    "wqlcp": reconstruction.wqlcp,
    "wcp": weighting.wcp,
    "sscp": weighting.sscp,
    "ecp": confidence.ecp,
    "eacp": confidence.eacp,
    "qtc": confidence.qtc,
    "label-shift": weighting.label_shift,
}


def check_adaptable(calibration: Calibration, method: str) -> None:
    check_choice("method of adaptation", method, ADAPTERS)
    if calibration.weights is not None:
        raise CoversetError("This calibration's weights already describe the shift, so it cannot be adapted.")
    if calibration.score.name == "naive":
        raise CoversetError(
            "The naive score is not calibrated, so it cannot be adapted. Use lac, aps or raps."
        )


def adapt(calibration: Calibration, new: Outputs, method: str) -> Calibration:
    check_adaptable(calibration, method)
    if len(new) == 0:
        raise CoversetError("There are no images to adapt to.")
    plain = replace(calibration, adaptation=None)
    return replace(plain, adaptation=ADAPTERS[method](plain, new))
