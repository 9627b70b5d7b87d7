"""`Monitor`: watch for drift across calls, without labels, with the state in a file."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, listing
from coverset.core.paths import PathLike
from coverset.core.threshold import check_alpha
from coverset.online import martingale
from coverset.shift.signals import scalar_signals, shared_signals
from coverset.storage.archive import digest
from coverset.storage.state import StateFile


@dataclass(frozen=True)
class MonitorStatus:
    """`evidence` is log10 of the martingale; the alarm comes when it reaches `needed`, and then stays."""

    alarm: bool
    alarm_after: int | None
    images: int
    evidence: float
    needed: float
    false_alarm_rate: float
    strongest_signal: str


class Monitor:
    """If nothing drifts, the chance of ever raising the alarm is at most `false_alarm_rate` (0.01).

    That assumes that every image is drawn as the calibration images were. `path` is the state file; without
    one, the state lives in memory. `seed` repeats a run.
    """

    def __init__(
        self,
        calibration: Calibration,
        path: PathLike | None = None,
        *,
        false_alarm_rate: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.calibration, self._rng = getattr(calibration, "plain", calibration), np.random.default_rng(seed)
        if not isinstance(self.calibration, Calibration):
            raise CoversetError("A monitor needs a calibration with one label an image, or a certificate.")
        self._rate = (
            None if false_alarm_rate is None else check_alpha(false_alarm_rate, "The false alarm rate")
        )
        self._file = StateFile(path, "monitor", "CREATE TABLE seen (digest BLOB PRIMARY KEY)")

    def observe(self, outputs: Any) -> MonitorStatus:
        """Take in a batch. An image with the same id and outputs as an earlier one counts once."""
        plain = self.calibration
        new = plain.accept(outputs)
        before, after = (scalar_signals(side, plain.model) for side in shared_signals(plain, new))
        identity = digest(plain.scores.tobytes())
        with self._file.changing() as facts:
            if facts.get("calibration") is None:
                pools = np.sort(np.array(list(before.values()), dtype="<f8"), axis=1)
                facts.put(
                    calibration=identity, signals=list(before), pools=pools.tobytes(), rate=self._rate or 0.01
                )
                facts.put(wealth=martingale.fresh_wealth(len(before)).tolist(), images=0, alarm_after=None)
            names, rate, images, alarm = (
                facts.get(name) for name in ("signals", "rate", "images", "alarm_after")
            )
            if facts.get("calibration") != identity or self._rate not in (None, rate):
                raise CoversetError(
                    f"{self._file.path} follows another calibration or false alarm rate. Start a new state file."
                )
            if missing := [name for name in names if name not in after]:
                raise CoversetError(
                    f"This monitor watches {listing(missing, 3)}, which these outputs lack. Give the images."
                )

            # A folder lists its images by class or by place, and that order would look like drift.
            rows = self._rng.permutation(len(new)).tolist()
            if new.ids is not None:
                keys = [
                    digest(new.ids[row].encode(errors="replace") + new.logits[row].astype("<f4").tobytes())
                    for row in rows
                ]
                insert = "INSERT OR IGNORE INTO seen VALUES (?)"
                rows = [
                    row
                    for row, key in zip(rows, keys, strict=True)
                    if facts.database.execute(insert, (key,)).rowcount
                ]
            pools = np.frombuffer(facts.get("pools"), "<f8").reshape(len(names), -1)
            played = [
                martingale.p_values(pool, after[name][rows], self._rng)
                for name, pool in zip(names, pools, strict=True)
            ]
            p, pools = (np.array(each, dtype="<f8") for each in zip(*played, strict=True))
            wealth, totals = martingale.bet(np.array(facts.get("wealth")), p.T)
            if alarm is None and (passed := np.flatnonzero(totals >= -math.log(rate))).size:
                alarm = images + int(passed[0]) + 1
            facts.put(
                pools=pools.tobytes(), wealth=wealth.tolist(), images=images + len(rows), alarm_after=alarm
            )
        by_signal = np.logaddexp.reduce(wealth.reshape(len(names), -1), axis=1)
        evidence = float(np.logaddexp.reduce(by_signal)) / math.log(10)
        return MonitorStatus(
            alarm is not None,
            alarm,
            images + len(rows),
            evidence,
            -math.log10(rate),
            rate,
            names[by_signal.argmax()],
        )
