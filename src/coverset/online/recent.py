"""The recent images of a stream or a monitor, pooled so that small batches are judged as one large one."""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs, joined
from coverset.core.shift_result import Shift
from coverset.shift.default import Examined, examine
from coverset.shift.detection import detect
from coverset.shift.signals import SharedSignals, shared_signals
from coverset.storage import archive
from coverset.storage.state_records import pack, unpack
from coverset.storage.state_tables import Facts

MOST_POOLED = 300
_MOST_POOLED_VALUES = 1 << 20
# The pool is examined again after this many new images, so that a single request seldom pays for it.
_BETWEEN_LOOKS = 10
# The pool starts afresh where its newest images, or this many, differ from the others at this p-value.
_LONGER_TAIL = 40
_CHANGE_P_VALUE = 0.005


@dataclass
class Pool:
    """The fact "recent".

    Attributes:
        parts: the facts that hold its images. The first has been examined, and the others not.
        waiting: the images in those others.
        looks: how often it has been examined.
        shifted: whether a shift was then found.
        since: how many images had come before it last started afresh.
        labels: the labels that have come for images since then, each weighted by how recent its image is.
        checksum: that of the examined part, which spares reading it for each request.
    """

    parts: int = 0
    waiting: int = 0
    looks: int = 0
    shifted: bool = False
    since: int = 0
    labels: float = 0.0
    checksum: int = 0

    @property
    def version(self) -> tuple[int, int]:
        """What tells the examined part from any other."""
        return self.looks, self.checksum

    @classmethod
    def read(cls, facts: Facts) -> Pool:
        packed = facts.find("recent")
        return cls() if packed is None else unpack(cls, packed)

    def write(self, facts: Facts) -> None:
        facts.put("recent", pack(self))


class _ArchivedParts:
    """Parts of the pool as facts that hold their images, for any process to read."""

    def write(self, images: Outputs) -> bytes:
        return archive.to_bytes(images)

    def read(self, fact: bytes) -> Outputs:
        return archive.from_bytes(fact, "The pool of recent images", None)

    def take(self, facts: list[bytes]) -> list[Outputs]:
        return list(map(self.read, facts))


class _HeldParts:
    """Parts of a pool in memory. A fact only names its images, since an archive would be a third of a request."""

    def __init__(self) -> None:
        self._held: dict[bytes, Outputs] = {}
        self._numbers = itertools.count()

    def write(self, images: Outputs) -> bytes:
        fact = b"%d" % next(self._numbers)
        self._held[fact] = images
        return fact

    def read(self, fact: bytes) -> Outputs:
        return self._held[fact]

    def take(self, facts: list[bytes]) -> list[Outputs]:
        """All the parts that are in use. They stay until the next call, in case this transaction fails."""
        self._held = {fact: self._held[fact] for fact in facts}
        return list(self._held.values())


class RecentImages:
    """Keeps a pool in a state's facts. Its methods are called within one transaction."""

    def __init__(self, calibration: Calibration, in_memory: bool) -> None:
        self._calibration = calibration
        self._most = int(np.clip(_MOST_POOLED_VALUES // calibration.columns, _LONGER_TAIL, MOST_POOLED))
        # What the examined part showed, under `Pool.version`. Another process may have changed the part.
        self._found: dict[tuple[int, int], Examined] = {}
        self._parts = _HeldParts() if in_memory else _ArchivedParts()

    def add(self, facts: Facts, pool: Pool, new: Outputs, own: Shift, earlier: int) -> Examined | None:
        """Add `new`, and change `pool` to match.

        Args:
            facts, pool: the state.
            new: images that were not met before.
            own: the test of their batch by itself.
            earlier: how many images came before them.

        Returns:
            What the pool shows, or None if it has not been examined yet.
        """
        if pool.waiting + len(new) >= _BETWEEN_LOOKS or (len(new) and own.found and not pool.shifted):
            self._look_again(facts, pool, new, own, earlier)
        elif len(new):
            facts.put(_name(pool.parts), self._parts.write(_essentials(new)))
            pool.parts += 1
            pool.waiting += len(new)
        if not pool.looks:
            return None
        if pool.version not in self._found:
            examined = self._parts.read(facts.get(_name(0)))
            self._found = {pool.version: examine(self._calibration, examined)}
        return self._found[pool.version]

    def _look_again(self, facts: Facts, pool: Pool, new: Outputs, own: Shift, earlier: int) -> None:
        parts = self._parts.take(facts.take([_name(place) for place in range(pool.parts)]))
        alone = len(new) >= self._most
        images = joined([*parts, _essentials(_bounded(new, self._most))])
        newest = min(len(new), self._most) + pool.waiting
        tail = self._changed_tail(images, newest)
        if tail:
            pool.since = earlier + len(new) - max(tail, len(new))
            pool.labels = 0.0
        images = images[-min(tail or self._most, self._most) :]
        found = examine(self._calibration, new, shift=own) if alone else examine(self._calibration, images)
        packed = self._parts.write(images)
        facts.put(_name(0), packed)
        pool.checksum = zlib.crc32(packed)
        pool.parts = 1
        pool.waiting = 0
        pool.looks += 1
        pool.shifted = found.shift.found
        self._found = {pool.version: found}

    def _changed_tail(self, images: Outputs, newest: int) -> int | None:
        """The number of last images that differ from those before them, as when a shift starts or ends."""
        signals = shared_signals(self._calibration, images).after
        for tail in sorted({newest, max(newest, _LONGER_TAIL)}):
            if len(images) - tail >= _BETWEEN_LOOKS:
                sides = SharedSignals(signals.rows(slice(-tail)), signals.rows(slice(-tail, None)))
                if (detect(self._calibration, sides).p_value or 1) <= _CHANGE_P_VALUE:
                    return tail
        return None


def _name(place: int) -> str:
    return f"recent {place}"


def _bounded(outputs: Outputs, most: int) -> Outputs:
    """A random sample, of the images that the witness saw if those are enough."""
    if len(outputs) <= most:
        return outputs
    among = outputs.witness.rows if outputs.witness and len(outputs.witness) >= most else len(outputs)
    return outputs[np.random.default_rng(0).choice(among, most, replace=False)]


def _essentials(outputs: Outputs) -> Outputs:
    """What the test and the forecast need."""
    return Outputs(
        outputs.logits.astype(np.float32),
        groups=outputs.groups,
        signals=outputs.signals,
        witness=outputs.witness,
    )
