"""What a stream keeps in its state file, and under which names."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from coverset.core.calibration import Calibration
from coverset.online.identity import fingerprint
from coverset.online.trackers import Tracker, TrackerOptions
from coverset.storage.state_records import pack
from coverset.storage.state_tables import Facts

NO_LABEL = -1
_ISSUED = struct.Struct("<qiB")


@dataclass(frozen=True)
class Setup:
    """The fact "setup": what the stream was started with."""

    fingerprint: dict[str, str]
    method: str
    step: float | None
    half_life: float | None

    @classmethod
    def of(cls, calibration: Calibration, options: TrackerOptions) -> Setup:
        parts = fingerprint(calibration) | {"alpha": str(calibration.alpha)}
        return cls(parts, options.method, options.step, options.half_life)

    @property
    def options(self) -> TrackerOptions:
        return TrackerOptions(self.method, self.step, self.half_life)


@dataclass
class Counts:
    """The fact "counts". `waiting` is the number of updates whose feedback the tracker has yet to take."""

    issued: int = 0
    labelled: int = 0
    missed: int = 0
    waiting: int = 0


@dataclass(slots=True)
class Issued:
    """The entry of an image that has a set.

    Attributes:
        number: its place in the stream, from 1.
        identity: what it is known by.
        mask: its set, in packed bits.
    """

    number: int
    label: int
    identity: bytes
    mask: bytes

    def to_bytes(self) -> bytes:
        return _ISSUED.pack(self.number, self.label, len(self.identity)) + self.identity + self.mask

    @classmethod
    def from_bytes(cls, packed: bytes) -> Issued:
        number, label, identity_length = _ISSUED.unpack_from(packed)
        identity_end = _ISSUED.size + identity_length
        return cls(number, label, packed[_ISSUED.size : identity_end], packed[identity_end:])


@cache
def pending_type(columns: int) -> np.dtype:
    """The fact that is kept of an image until its label comes."""
    return np.dtype(
        [
            ("time", "<i8"),  # the number of the last image of its batch
            ("labels_before", "<i8"),  # how many labels had arrived when it was issued
            ("table_row", "<i8"),  # its group's row of the thresholds
            ("outputs", "<f4", (columns,)),
        ]
    )


def pending_name(number: int) -> str:
    return f"pending {number}"


def feedback_name(place: int) -> str:
    return f"feedback {place}"


def put_tracker_state(facts: Facts, tracker: Tracker[Any], state: object) -> None:
    """The thresholds are kept beside the state, so that most calls need read nothing else."""
    facts.put("tracker", pack(state))
    facts.put("thresholds", np.asarray(tracker.thresholds(state), "<f8").tobytes())
