"""`Guarantee`: what prediction sets promise."""

from dataclasses import asdict, dataclass, replace
from typing import Literal

type Kind = Literal["exact", "certified", "long-run", "estimated"]

DRAWN_ALIKE = "This assumes that new images are drawn in the same way as the calibration images"


@dataclass(frozen=True)
class Guarantee:
    """What the sets promise. It prints as a sentence.

    Attributes:
        kind: "exact", "certified" and "long-run" are theorems. Nothing is proved of "estimated" sets.
        level: the coverage, 1 - alpha.
        scope: for which images it holds.
        assumes: the theorem's conditions, or why there is none.
        delta: if given, the level holds in all but this share of calibrations, and not merely on average.
        multilabel: the level is a share of each image's true classes.
        divisions: "class" and "group", if it holds for each of those by itself.
    """

    kind: Kind
    level: float
    scope: str
    assumes: str
    delta: float | None = None
    multilabel: bool = False
    divisions: tuple[str, ...] = ()

    def as_estimate(self, reason: str) -> Guarantee:
        """The same aim without a proof."""
        return replace(self, kind="estimated", assumes=reason, delta=None)

    def to_dict(self) -> dict[str, object]:
        return asdict(self) | {"text": str(self)}

    def __str__(self) -> str:
        rate = f"{self.level * 100:.6g}%"
        held = f"the true class for {'' if self.kind == 'estimated' else 'at least '}{rate} of {self.scope}"
        if self.multilabel:
            held = f"at least {rate} of an image's true classes, averaged over {self.scope}"
        if self.kind == "estimated":
            return f"Estimated, not guaranteed: the sets aim to hold {held}. {self.assumes}"
        return f"{self.kind.capitalize()}: the set holds {held}, {self._when}. {self.assumes}"

    @property
    def _when(self) -> str:
        if self.kind == "long-run":
            return "as the stream grows long"
        if self.delta is None:
            return "on average over calibrations"
        chance = f"with probability {100 - 100 * self.delta:.6g}% over the draw of the calibration images"
        return chance if self.scope == "images" else f"{chance}, taken one at a time"
