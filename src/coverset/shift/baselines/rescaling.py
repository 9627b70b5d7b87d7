"""The base of the published methods that multiply probabilities by a factor."""

from coverset.core.adaptation import Adapter
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.scores.lac import Lac


class Rescaling(Adapter):
    """A factor on p is an offset to the threshold of -log p, and of no other score."""

    def check(self, calibration: Calibration) -> None:
        super().check(calibration)
        if not isinstance(calibration.score.formula, Lac):
            raise CoversetError(
                f"This method rescales probabilities, so it needs the lac score, not {calibration.score.name}."
            )
