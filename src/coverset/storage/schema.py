"""The records that a file may hold, and the names that they have there.

A file names a record and its fields as this table does, whatever the code calls them.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

from coverset.certified.certificate import Certificate, Trial, Tuning
from coverset.certified.rules import Rule
from coverset.certified.threat import Noise, Threat
from coverset.certified.tile_sizes import TileSizes
from coverset.core.adaptation import Adaptation, PerImage, Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.image_record import ImageRecord
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.partition import Partition
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.scores import Score
from coverset.core.shift_result import Shift
from coverset.core.signals import Signals
from coverset.core.steps import Steps


@dataclass
class Stored:
    """A record as a file holds it."""

    record: str
    fields: dict[str, Any]


_RECORDS = {
    record.__name__: record
    for record in (
        *(Calibration, Certificate, MultiLabelCalibration, Outputs, Adaptation, Assumption, ImageRecord),
        *(ModelRecord, Noise, Partition, PerImage, Rehearsal, Rule, Score, Shift, Signals, Steps, Threat),
        *(TileSizes, Trial, Tuning),
    )
}


def to_stored(record: Any) -> Stored:
    saved = [field.name for field in dataclasses.fields(record) if field.metadata.get("saved", True)]
    return Stored(type(record).__name__, {name: getattr(record, name) for name in saved})


def from_stored(stored: Stored) -> Any:
    return _RECORDS[stored.record](**stored.fields)
