"""`Shift`: what the test of new images against the calibration's found."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum

from coverset.core.estimate import Estimate

FALSE_ALARM_RATE = 0.01


class Verdict(StrEnum):
    """The outcome of the test for a shift."""

    NOT_TESTED = "not tested"
    # With so few calibration images, no batch of this size could raise an alarm.
    TOO_FEW_IMAGES = "too few images"
    NO_SHIFT = "no shift"
    SLIGHT = "class mix or slight shift"
    SHIFT = "shift"
    # The model has probably lost most of its accuracy.
    BEYOND_REHEARSAL = "beyond rehearsal"
    # For a certificate: more has changed than its threat allows, though a new class mix would explain that.
    CLASS_MIX = "class mix, or beyond the threat"
    BEYOND_THREAT = "beyond the threat"


@dataclass(frozen=True)
class Shift:
    """Whether new images are drawn as the calibration images were, as far as can be told without labels.

    Attributes:
        verdict: a `Verdict`.
        p_value: the test's p-value. An alarm is a p-value of at most 0.01.
        moved: each signal that moved, farthest first, with its change in spreads of the calibration.
        tested: the kinds of signal that were compared.
        images: how many new images were compared.
        bands: how many bands they have, if their statistics were compared.
        sharpness: their fine detail for each unit of contrast, over the calibration images'.
        accuracy: an `Estimate` of how often the top class is right on the new images.
        calibration_accuracy: how often it was right on the calibration images.
        group_accuracy: after a shift, that estimate for each group of the calibration with enough new images.
        witness_share: how far the forecast rests on the witness, from 0 to 1.
        displacement: how far the images lie from calibration images of their predicted class.
        plain_coverage: a forecast of what the sets would cover if they were not adapted.
        severity: the mean reconstruction loss over the calibration's.
        rehearsed_on: "images" if the calibration was rehearsed, and otherwise "logits".
    """

    verdict: Verdict = Verdict.NOT_TESTED
    p_value: float | None = None
    moved: dict[str, float] = field(default_factory=dict)
    tested: tuple[str, ...] = ()
    images: int = 0
    bands: int = 0
    sharpness: float | None = None
    accuracy: Estimate | None = None
    calibration_accuracy: float | None = None
    group_accuracy: dict[str, float] = field(default_factory=dict)
    witness_share: float | None = None
    displacement: float | None = None
    plain_coverage: float | None = None
    severity: float | None = None
    rehearsed_on: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "verdict", Verdict(self.verdict))  # a file holds its text

    @property
    def found(self) -> bool:
        return self.p_value is not None and self.p_value <= FALSE_ALARM_RATE

    @property
    def may_be_collapse(self) -> bool:
        """Whether the mix of predicted classes moved, with no embedding to tell a new mix from a model's failure."""
        return "class mix" in self.moved and "embedding" not in self.tested

    def to_dict(self) -> dict[str, object]:
        """The verdict, and the figures that were worked out."""
        figures = {name: value for name, value in vars(self).items() if value or isinstance(value, float)}
        figures["verdict"] = str(self.verdict)
        if self.accuracy:
            figures["accuracy"] = asdict(self.accuracy)
        if self.p_value is not None:
            figures["false_alarm_rate"] = FALSE_ALARM_RATE
        return figures

    def __str__(self) -> str:
        if self.verdict is Verdict.TOO_FEW_IMAGES:
            return "not tested: too few images"
        if self.p_value is None:
            return "not tested"
        tested = f"; tested {', '.join(self.tested)}; n = {self.images}" if self.tested else ""
        return f"{self.verdict} (p = {self.p_value:.3f}{tested}{self._harm})"

    @property
    def _harm(self) -> str:
        if not (self.found and self.accuracy):
            return ""
        return f"; accuracy about {self.accuracy.value:.2f}, {'with a' if self.witness_share else 'with no'} witness"


NOT_TESTED = Shift()
