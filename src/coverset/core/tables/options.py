"""What a caller says of a table."""

from dataclasses import dataclass

from coverset.core.classes import Classes
from coverset.core.errors import check_choice
from coverset.core.kinds import KINDS


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What settles a table that has two readings.

    Attributes:
        classes: the classes that the user gave. They pick the output columns, whatever else is there.
        known: a calibration's classes. A further column that looks like outputs is then another model's.
        label_column, id_column: the headers of those columns.
        kind: "logits" or "probabilities".
        multilabel: the rows need not sum to 1.
    """

    classes: Classes | None = None
    known: Classes | None = None
    label_column: str | None = None
    id_column: str | None = None
    kind: str | None = None
    multilabel: bool = False

    def __post_init__(self) -> None:
        if self.kind is not None:
            check_choice("kind of outputs", self.kind, KINDS)

    @property
    def expected(self) -> Classes | None:
        return self.classes or self.known
