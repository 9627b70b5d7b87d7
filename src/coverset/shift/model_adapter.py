"""The base of adapters that also fit a copy of the model to the new images."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from coverset.core.adaptation import Adapter
from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs

if TYPE_CHECKING:
    from coverset.data.sources import Source
    from coverset.models.network import Network


class ModelAdapter(Adapter):
    """It needs the images, and makes the outputs that `adapt` then gets."""

    @abstractmethod
    def infer(self, calibration: Calibration, model: Network, images: Source) -> Outputs:
        """The outputs of the fitted copy. `model` is not changed."""
