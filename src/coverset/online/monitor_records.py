"""What a monitor keeps in its state file, and under which names."""

from dataclasses import dataclass
from typing import NamedTuple

from coverset.online.martingale import Wealth
from coverset.online.ranks import Bins
from coverset.storage.state_records import pack, unpack
from coverset.storage.state_tables import Facts


@dataclass(frozen=True)
class MonitorSetup:
    """The fact "setup": what the monitor was started with, and the names of the signals that it watches."""

    fingerprint: dict[str, str]
    false_alarm_rate: float
    signals: list[str]


@dataclass(frozen=True)
class Progress:
    images: int = 0
    alarm_after: int | None = None


class MonitorState(NamedTuple):
    """The facts that change with each image."""

    progress: Progress
    bins: Bins
    wealth: Wealth

    @classmethod
    def read(cls, facts: Facts) -> MonitorState:
        return cls(
            unpack(Progress, facts.get("progress")),
            unpack(Bins, facts.get("bins")),
            unpack(Wealth, facts.get("wealth")),
        )

    def write(self, facts: Facts) -> None:
        facts.put("progress", pack(self.progress))
        facts.put("bins", pack(self.bins))
        facts.put("wealth", pack(self.wealth))


def pixels_key(digest: bytes) -> bytes:
    """The entry of an image that is known by its pixels."""
    return b"p" + digest


def outputs_key(digest: bytes) -> bytes:
    """The entry of an image that is known by the digest of its id and its exact outputs."""
    return b"o" + digest
