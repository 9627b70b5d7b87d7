"""`Monitor`: watch for drift across calls, without labels, with the state in a file."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.core.calibrated import Calibrated
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, check_count, listing
from coverset.core.estimate import Estimate
from coverset.core.given import ModelOutputs
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.shift_result import Shift
from coverset.core.threshold import check_alpha
from coverset.online import martingale, ranks
from coverset.online.format_1 import migrate_monitor
from coverset.online.identity import fingerprint, other_calibration
from coverset.online.monitor_records import MonitorSetup, MonitorState, Progress
from coverset.online.recent import Pool, RecentImages
from coverset.online.repeats import record_images
from coverset.shift.default import Look, examine
from coverset.shift.detection import shift_of
from coverset.shift.signals import scalar_signals, shared_signals
from coverset.storage.state import StateFile
from coverset.storage.state_records import pack, unpack
from coverset.storage.state_tables import Tables

_DEFAULT_RATE = 0.01
# Images times signals that are worked on at a time.
_VALUES_AT_ONCE = 1 << 12


@dataclass(frozen=True)
class MonitorStatus:
    """What a monitor has found so far.

    Attributes:
        alarm: whether drift was found. It then stays.
        alarm_after: how many images that took.
        evidence: log10 of the strongest signal's martingale, over the number of signals.
        needed: the evidence at which the alarm comes.
        recent: from the alarm on, what the recent images show: what moved, and the harm to the accuracy.
    """

    alarm: bool
    alarm_after: int | None
    images: int
    evidence: float
    needed: float
    false_alarm_rate: float
    strongest_signal: str
    recent: Shift | None = None

    @property
    def estimated_accuracy(self) -> Estimate | None:
        """How often the model is probably right on the recent images, once the alarm has come."""
        return self.recent.accuracy if self.recent else None


class Monitor:
    """An alarm for drift. Threads may share one, and processes may share its file.

    If every image is drawn as the calibration images were, the chance of ever raising the alarm is at most
    `false_alarm_rate`.

    Args:
        calibration: a calibration, with one label an image or several, or a certificate.
        path: the state file, made at the first `observe`. Without one, the state lives in memory.
        false_alarm_rate: 0.01, or that of the state file.
        seed: repeats a run.

    Raises:
        CoversetError: the calibration is weighted, or the file is damaged or follows another calibration or rate.
    """

    def __init__(
        self,
        calibration: Calibrated,
        path: PathLike | None = None,
        *,
        false_alarm_rate: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.calibration = _reference_of(calibration)
        self._rate = (
            None if false_alarm_rate is None else check_alpha(false_alarm_rate, "`false_alarm_rate=`")
        )
        if seed is not None:
            check_count("`seed=`", seed, least=0)
        self._seed = seed
        migrate = partial(migrate_monitor, self.calibration, np.random.default_rng(seed))
        self._file = StateFile(path, "monitor", migrate)
        self._recent = None
        if isinstance(self.calibration, Calibration):
            self._recent = RecentImages(self.calibration, in_memory=path is None)
        if self._file.exists:  # refuse a bad file before any image is read
            with self._file.changing() as tables:
                self._checked_setup(tables)

    def observe(self, outputs: ModelOutputs, *, look: Look | None = None) -> MonitorStatus:
        """Take in a batch. An image that was met before counts once, if its pixels or its id tell.

        Args:
            outputs: (n, classes), a data frame, or `Outputs`.
            look: gives the witness's view of these images. It is called only from the alarm on.

        Returns:
            The status after these images.

        Raises:
            CoversetError: the outputs do not fit the calibration, or lack a signal that the first ones had.
        """
        new = self.calibration.accept(outputs)
        shared = shared_signals(self.calibration, new)
        signals = scalar_signals(shared.after, self.calibration.model)
        with self._file.changing(partial(self._start, list(signals), self._rate or _DEFAULT_RATE)) as tables:
            setup = self._checked_setup(tables)
            state = MonitorState.read(tables.facts)
            if not len(new):
                return _status(setup, state)
            if not state.progress.images and setup.signals != list(signals):  # it began with an empty batch
                self._start(list(signals), setup.false_alarm_rate, tables)
                setup = self._checked_setup(tables)
                state = MonitorState.read(tables.facts)
            values = _watched(setup, signals)
            unmet = record_images(tables.entries, new, self.calibration.kind)
            state = _played(state, values[unmet], setup, self._generator(1 + state.progress.images))
            state.write(tables.facts)
        status = _status(setup, state)
        if not (status.alarm and self._recent):
            return status
        if look:
            new = replace(new, witness=look())
        return replace(status, recent=self._harm(self._recent, new, unmet, status.images))

    def _harm(self, recent: RecentImages, new: Outputs, unmet: np.ndarray, images: int) -> Shift:
        own = shift_of(self.calibration, new)
        fresh = new[unmet]
        with self._file.changing() as tables:
            pool = Pool.read(tables.facts)
            pooled = recent.add(tables.facts, pool, fresh, own, images - len(fresh))
            pool.write(tables.facts)
        return (pooled or examine(self.calibration, new, shift=own)).shift

    @cached_property
    def _fingerprint(self) -> dict[str, str]:
        return fingerprint(self.calibration)

    def _generator(self, stage: int) -> np.random.Generator:
        """One seed, given to call after call, must not repeat its numbers."""
        return np.random.default_rng(None if self._seed is None else [self._seed, stage])

    def _start(self, names: list[str], rate: float, tables: Tables) -> None:
        setup = MonitorSetup(self._fingerprint, rate, names)
        reference = _watched(setup, scalar_signals(self.calibration.signals, self.calibration.model))
        bins = ranks.first_bins(reference, self._generator(0))
        tables.facts.put("setup", pack(setup))
        MonitorState(Progress(), bins, martingale.first_wealth(len(names))).write(tables.facts)

    def _checked_setup(self, tables: Tables) -> MonitorSetup:
        setup = unpack(MonitorSetup, tables.facts.get("setup"))
        if fault := other_calibration(setup.fingerprint, self._fingerprint):
            raise CoversetError(f"{self._file.name} {fault}")
        if self._rate not in (None, setup.false_alarm_rate):
            raise CoversetError(
                f"{self._file.name} was started with `false_alarm_rate={setup.false_alarm_rate:g}`. "
                "Keep that, or start a new state file."
            )
        return setup


def _reference_of(calibration: Calibrated) -> Calibration | MultiLabelCalibration:
    reference = calibration.plain if isinstance(calibration, Certificate) else calibration
    if not isinstance(reference, Calibration | MultiLabelCalibration):
        raise CoversetError(
            f"A monitor needs a calibration or a certificate, not {type(calibration).__name__}."
        )
    if isinstance(reference, Calibration) and reference.weights is not None:
        raise CoversetError(
            "A weighted calibration expects new images to differ from its own, so a monitor would raise a false "
            "alarm. Monitor with a calibration without weights, made on images like the new ones."
        )
    if isinstance(reference, Calibration) and reference.by_top:
        raise CoversetError(
            "A stratified sample has another mix of classes than new images, so a monitor would raise a false alarm. "
            "Monitor with a calibration from a simple sample."
        )
    if reference.signals.top_neg_log_prob is None:
        raise CoversetError("This calibration keeps nothing of its images to compare with. Calibrate again.")
    return reference


def _watched(setup: MonitorSetup, signals: dict[str, np.ndarray]) -> np.ndarray:
    """The values (images, signals) of the signals that the monitor watches."""
    if missing := [name for name in setup.signals if name not in signals]:
        raise CoversetError(
            f"This monitor watches {listing(missing, 3)}, which these outputs lack. Give the images."
        )
    return np.column_stack([signals[name] for name in setup.signals])


def _played(
    state: MonitorState, values: np.ndarray, setup: MonitorSetup, rng: np.random.Generator
) -> MonitorState:
    # A folder lists its images by class or by place, and that order would look like drift.
    values = rng.permutation(values)
    # Each signal's martingale holds for that signal alone, so each gets its share of the false alarm rate.
    log_needed = math.log(len(setup.signals) / setup.false_alarm_rate)
    step = max(1, _VALUES_AT_ONCE // len(setup.signals))
    for start in range(0, len(values), step):
        earlier = state.progress.images
        spans, bins = ranks.place(state.bins, values[start : start + step], rng)
        log_totals, wealth = martingale.play(state.wealth, spans, earlier)
        passed = np.flatnonzero(log_totals.max(axis=1) >= log_needed)
        alarm_after = state.progress.alarm_after
        if alarm_after is None and passed.size:
            alarm_after = earlier + int(passed[0]) + 1
        state = MonitorState(Progress(earlier + len(log_totals), alarm_after), bins, wealth)
    return state


def _status(setup: MonitorSetup, state: MonitorState) -> MonitorStatus:
    log_totals = state.wealth.log_total
    return MonitorStatus(
        alarm=state.progress.alarm_after is not None,
        alarm_after=state.progress.alarm_after,
        images=state.progress.images,
        evidence=(float(log_totals.max()) - math.log(len(log_totals))) / math.log(10),
        needed=-math.log10(setup.false_alarm_rate),
        false_alarm_rate=setup.false_alarm_rate,
        strongest_signal=setup.signals[log_totals.argmax()],
    )
