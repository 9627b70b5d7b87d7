"""Which model made some outputs, so that a calibration is applied to that model alone."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from coverset.core.errors import CoversetError
from coverset.core.steps import Steps


@dataclass(frozen=True)
class ModelRecord:
    """A network as it was run.

    Attributes:
        fingerprint: a hash of its weights.
        source: what `load_model` was given, or None for a module.
        settings: what `load_model` was told beside the source.
        tuned_by: how a copy of the network was fitted to the images that it then ran on, if it was.
    """

    fingerprint: str
    source: str | None
    precision: str
    preprocessing: Steps
    settings: dict[str, Any] = field(default_factory=dict)
    tuned_by: str | None = None

    def __str__(self) -> str:
        return f"{self.source or 'a torch module'} (fingerprint {self.fingerprint[:12]})"

    @property
    def short_name(self) -> str:
        """As it prints, without the folders of its file."""
        return str(
            replace(self, source=self.source and re.sub(r"(?:[A-Za-z]:)?[/\\][^@]*[/\\]", "", self.source))
        )

    def check_same(self, other: ModelRecord, what: str = "model") -> None:
        # After a "+" comes the hash of weights outside the state dict, which format 1 did not record.
        if self.fingerprint not in (other.fingerprint, other.fingerprint.partition("+")[0]):
            raise CoversetError(
                f"The calibration was made with another {what}: {self}, not {other}. "
                f"Use that {what}, or calibrate again."
            )
        self.preprocessing.check_same(other.preprocessing)
        if other.precision != self.precision:
            raise CoversetError(
                f"The calibration ran the {what} in {self.precision}, but it now runs in {other.precision}. "
                f'Load it, or run infer again, with `precision="{self.precision}"`.'
            )


@dataclass(frozen=True)
class Assumption:
    """A sentence that a guarantee must add, because of how its calibration images came about.

    `estimated` says that nothing is then proved.
    """

    text: str
    estimated: bool = False

    def with_other(self, other: Assumption | None) -> Assumption:
        if other is None:
            return self
        return Assumption(f"{self.text} {other.text}", self.estimated or other.estimated)
