"""Bring a stream's or a monitor's state file of format 1 up to the present one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.online import martingale, ranks
from coverset.online.identity import NO_DIGEST, fingerprint, id_keys, identities
from coverset.online.monitor_records import MonitorSetup, MonitorState, Progress, outputs_key
from coverset.online.stream_records import (
    NO_LABEL,
    Counts,
    Issued,
    Setup,
    pending_name,
    pending_type,
    put_tracker_state,
)
from coverset.online.trackers import TRACKERS, TrackerOptions
from coverset.online.trackers.dtaci import Dtaci, DtaciState
from coverset.online.trackers.long_run import LongRunState, LongRunTracker
from coverset.online.trackers.recency import Recency, RecencyState
from coverset.storage import archive
from coverset.storage.state import Format1
from coverset.storage.state_records import pack
from coverset.storage.state_tables import DamageError, Entries, Tables

_JUMPERS = 3


def exact_identity(outputs_digest: bytes) -> bytes:
    """Of a labelled image, format 1 kept only the digest of its outputs. This is shorter than other identities."""
    return outputs_digest[: len(NO_DIGEST)]


def migrate_stream(old: Format1, tables: Tables) -> None:
    calibration = archive.from_bytes(old.facts["calibration"], old.name, None)
    options = TrackerOptions(**old.facts["options"])
    counts = Counts(old.facts["issued"], old.facts["labelled"], old.facts["missed"])
    convert = _TRACKER_STATES[options.method]
    tracker = TRACKERS[options.method](calibration, options)
    tables.facts.put("calibration", old.facts["calibration"])
    tables.facts.put("setup", pack(Setup.of(calibration, options)))
    tables.facts.put("counts", pack(counts))
    put_tracker_state(tables.facts, tracker, convert(tracker, old.facts["state"], counts))
    _migrate_images(old, tables, calibration, counts)


def _migrate_images(old: Format1, tables: Tables, calibration: Calibration, counts: Counts) -> None:
    images = {}
    for name, number, digest, outputs, mask, table_row, _ticket, label in old.rows:
        if label is None:
            values = np.frombuffer(outputs, "<f4").reshape(1, calibration.columns)
            pending = np.array(
                (number, counts.labelled, table_row, values[0]), pending_type(calibration.columns)
            )
            tables.facts.put(pending_name(number), pending.tobytes())
            [identity] = identities(Outputs(values), calibration.kind)
            image = Issued(number, NO_LABEL, identity, mask)
        else:
            image = Issued(number, label, exact_identity(digest), mask)
        [key] = id_keys(np.array([name]))
        images[key] = image.to_bytes()
    if len(images) != counts.issued:
        raise DamageError
    _add(tables.entries, images)


def _add(entries: Entries, values: dict[bytes, bytes]) -> None:
    entries.find(values)
    entries.put(values)


def _long_run(tracker: LongRunTracker, widening: float, counts: Counts) -> LongRunState:
    debt = max(widening / tracker.step, counts.missed - tracker.calibration.alpha * counts.labelled)
    return LongRunState(widening, np.zeros(tracker.cell_count), debt, delay=1)


def _aci(tracker: LongRunTracker, state: dict[str, float], counts: Counts) -> LongRunState:
    return _long_run(tracker, tracker.calibration.alpha - state["alpha"], counts)


def _quantile(tracker: LongRunTracker, state: dict[str, float], counts: Counts) -> LongRunState:
    return _long_run(tracker, state["offset"], counts)


def _dtaci(tracker: Dtaci, state: dict[str, list[float]], counts: Counts) -> DtaciState:
    start = tracker.start()
    widenings = tracker.calibration.alpha - np.array(state["alphas"])
    return DtaciState(widenings, start.carried, np.array(state["weights"]), start.offsets)


def _recency(tracker: Recency, state: dict[str, list[list[float]]], counts: Counts) -> RecencyState:
    labelled = np.reshape(state["labelled"], (-1, 3))
    times, scores, cells = labelled[labelled[:, 2] < tracker.cell_count].T
    return RecencyState(times.astype(np.int64), scores, cells.astype(np.int64))


_TRACKER_STATES: dict[str, Callable[[Any, Any, Counts], object]] = {
    "aci": _aci,
    "quantile": _quantile,
    "dtaci": _dtaci,
    "recency": _recency,
}


def migrate_monitor(
    calibration: Calibration | MultiLabelCalibration, rng: np.random.Generator, old: Format1, tables: Tables
) -> None:
    """Each signal's martingale goes on from the wealth that it had."""
    if old.facts["calibration"] != archive.digest(calibration.scores.tobytes()):
        raise CoversetError(
            f"{old.name} follows another calibration. Use that one, or start a new state file."
        )
    names = old.facts["signals"]
    pools = np.frombuffer(old.facts["pools"], "<f8").reshape(len(names), -1)
    if pools.shape[1] != calibration.image_count + old.facts["images"]:
        raise DamageError
    # Each signal had its share of a wealth of 1, on low p-values, on none and on high ones.
    jumpers = np.reshape(old.facts["wealth"], (len(names), _JUMPERS, 3)) + np.log(len(names))
    on_low, on_none, on_high = np.logaddexp.reduce(jumpers, axis=1).T
    stakes = np.full((len(names), len(martingale.BETS)), -np.inf)
    stakes[:, 0] = on_low
    stakes[:, 1] = on_high
    progress = Progress(old.facts["images"], old.facts["alarm_after"])
    wealth = martingale.Wealth(stakes, on_none)
    MonitorState(progress, ranks.first_bins(pools.T, rng), wealth).write(tables.facts)
    tables.facts.put("setup", pack(MonitorSetup(fingerprint(calibration), float(old.facts["rate"]), names)))
    _add(tables.entries, {outputs_key(digest): NO_DIGEST for (digest,) in old.rows})
