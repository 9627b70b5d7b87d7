"""What `calibrate` and `certify` understood of the data."""

from collections.abc import Callable
from dataclasses import dataclass

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, warn
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.workflows.predictor import AnyCalibration

# The mean set size that is reported comes from at most this many outputs.
_SIZE_SAMPLE_VALUES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The result of `calibrate` or `certify`, with what was understood of the data.

    Attributes:
        images_read: those that had outputs. Some may have been left out or set aside for tuning.
        accuracy: how often the top class is a true one, on the calibration images.
        mean_size: of the sets on the calibration images.
    """

    calibration: AnyCalibration
    images_read: int
    accuracy: float
    mean_size: float
    skipped: dict[str, str]


def chance_handler(allowed: bool) -> Callable[[str | None], None]:
    def stop(message: str | None) -> None:
        if message:
            raise CoversetError(f"{message} To go on regardless, give `allow_chance=True`.")

    return warn if allowed else stop


def understood(calibration: Calibration | MultiLabelCalibration, outputs: Outputs) -> Fitted:
    if isinstance(calibration, Calibration) and calibration.learner:
        # It has learnt these images' labels, so they are judged by their leave-one-out logits.
        groups = calibration.partition.groups
        own = None if groups is None else groups[calibration.cells[calibration.sample_rows]]
        signals = calibration.signals.rows(calibration.sample_rows)
        some = Outputs(calibration.sample, groups=own, signals=signals, learnt_by=calibration.learner.key)
    else:
        some = outputs[:: 1 + outputs.logits.size // _SIZE_SAMPLE_VALUES]
    sets = calibration.predict(some)
    if isinstance(calibration, Calibration):
        accuracy = calibration.accuracy
    else:
        accuracy = float(sets.top_is_right(some.true_classes()).mean())
    return Fitted(
        calibration=calibration,
        images_read=len(outputs),
        accuracy=accuracy,
        mean_size=float(sets.sizes.mean()),
        skipped=outputs.skipped,
    )
