"""The default adapter, after aligning a copy of the model with the new images where that pays."""

from typing import TYPE_CHECKING

from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.shift import payoff
from coverset.shift.default import Default
from coverset.shift.model_adapter import ModelAdapter

if TYPE_CHECKING:
    from coverset.data.sources import Source
    from coverset.models.network import Network


class DefaultWithAlignment(Default, ModelAdapter):
    def check(self, calibration: Calibration) -> None:
        super().check(calibration)
        payoff.rehearsed_alignment(calibration)

    def infer(self, calibration: Calibration, model: Network, images: Source) -> Outputs:
        from coverset.shift.image_rehearsal import adapt_model

        return adapt_model(calibration, model, images)
