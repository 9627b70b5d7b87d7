"""`Stream`: sets that follow labels as they come in, with their state in a file."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.adaptation import Adaptation
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.given import ModelOutputs
from coverset.core.inputs import as_names, to_numpy
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike, existing_file
from coverset.core.scores import ScoreFunction
from coverset.core.sets import PredictionSets
from coverset.online.format_1 import migrate_stream
from coverset.online.identity import other_calibration
from coverset.online.ledger import record_labels, record_sets, unissued
from coverset.online.recent import Pool, RecentImages
from coverset.online.stream_records import Counts, Setup, feedback_name, put_tracker_state
from coverset.online.trackers import TRACKERS, Feedback, TrackerOptions
from coverset.shift.default import Look, examine, warn_if_severe
from coverset.shift.detection import shift_of
from coverset.storage import archive
from coverset.storage.state import StateFile
from coverset.storage.state_records import pack, unpack
from coverset.storage.state_tables import Facts, Tables

_DEFAULT_TRACKER = "aci"
# With this many labels since the images last changed, the tracker needs no help from the forecast.
_ENOUGH_LABELS = 200
# The images over which a label's weight in that count halves.
_LABEL_HALF_LIFE = 1000


@dataclass(frozen=True)
class StreamStatus:
    """The stream so far. `coverage` is that of the sets that were issued, over the labelled images."""

    method: str
    issued: int
    labelled: int
    coverage: float | None


@dataclass(frozen=True)
class _Request:
    """What the caller asked for. None leaves the choice to the state file, or to the defaults."""

    calibration: Calibration | None
    method: str | None
    step: float | None
    half_life: float | None

    def new_setup(self) -> Setup:
        assert self.calibration is not None
        options = TrackerOptions(self.method or _DEFAULT_TRACKER, self.step, self.half_life)
        return Setup.of(self.calibration, options.completed())

    def conflict_with(self, stored: Setup) -> str | None:
        """The end of a message that says how the state file differs from this request, if it does."""
        if self.calibration is not None:
            given = Setup.of(self.calibration, stored.options)
            if fault := other_calibration(stored.fingerprint, given.fingerprint):
                return fault
        remedy = "Keep that, or start a new state file."
        if self.method not in (None, stored.method):
            return f"was started with the {stored.method} tracker. {remedy}"
        for name in ("step", "half_life"):
            kept = getattr(stored, name)
            if getattr(self, name) in (None, kept):
                continue
            if kept is None:
                return (
                    f"was started with the {stored.method} tracker, which takes no `{name}=`. Leave that out."
                )
            return f"was started with `{name}={kept:g}`. {remedy}"
        return None


class Stream:
    """Issue sets, and feed their labels back whenever they come: late, out of order or never.

    Threads may share one, and processes may share its file.

    Args:
        calibration: a plain calibration. Leave it out to open the stream at `path`.
        path: the state file, made if it does not exist. Without one, the state lives in memory.
        method: the tracker. "aci" (the default) and "quantile" hold the rate in the long run under any drift;
            "dtaci" and "recency" prove nothing.
        step: how far a label moves alpha for "aci" (0.005), or the thresholds for "quantile", in spreads of
            the calibration scores (0.2).
        half_life: the number of images over which a label's weight halves, for "recency" (300).
        score: your own score function, to open a stream that was started with one.

    Raises:
        CoversetError: the file is damaged, or has issued sets with another calibration or other options.
    """

    def __init__(
        self,
        calibration: Calibration | None = None,
        path: PathLike | None = None,
        *,
        method: str | None = None,
        step: float | None = None,
        half_life: float | None = None,
        score: ScoreFunction | None = None,
    ) -> None:
        if calibration is not None:
            _check_plain(calibration)
        elif path is None:
            raise CoversetError("A stream needs a calibration, or the path of a stream to open.")
        else:
            existing_file(path)
        if method is not None:
            TRACKERS.named(method)
        self._request = _Request(calibration, method, step, half_life)
        self._file = StateFile(path, "stream", migrate_stream)
        with self._file.changing(self._start if calibration else None) as tables:
            setup = self._agreed_setup(tables)
            self._packed_setup = tables.facts.get("setup")
            plain = calibration or archive.from_bytes(tables.facts.get("calibration"), path, score)
        self._tracker = TRACKERS.named(setup.method)(plain, setup.options)
        self._guarantee = self._tracker.guarantee
        self._thresholds = b""
        self._adapted = plain
        self._recent = RecentImages(plain, in_memory=path is None)

    def _start(self, tables: Tables) -> None:
        setup = self._request.new_setup()
        calibration = self._request.calibration
        assert calibration is not None
        tracker = TRACKERS[setup.method](calibration, setup.options)
        if self._file.path:
            tables.facts.put("calibration", archive.to_bytes(calibration))
        tables.facts.put("setup", pack(setup))
        tables.facts.put("counts", pack(Counts()))
        put_tracker_state(tables.facts, tracker, tracker.start())

    def _agreed_setup(self, tables: Tables) -> Setup:
        stored = unpack(Setup, tables.facts.get("setup"))
        conflict = self._request.conflict_with(stored)
        if conflict is None:
            return stored
        if self._request.calibration is None or unpack(Counts, tables.facts.get("counts")).issued:
            raise CoversetError(f"{self._file.name} {conflict}")
        # Nothing was issued, as after a first call that failed. So nothing is lost by starting again.
        self._start(tables)
        return self._request.new_setup()

    @property
    def calibration(self) -> Calibration:
        """The calibration that the stream started from."""
        return self._tracker.calibration

    @property
    def status(self) -> StreamStatus:
        with self._file.changing() as tables:
            return self._status(self._counts(tables.facts))

    def predict(
        self, outputs: ModelOutputs, *, ids: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> PredictionSets:
        """Issue sets at the present thresholds. An image that was issued before gets the same set again.

        Args:
            outputs: (n, classes), a data frame, or `Outputs`.
            ids: what `update` will know each image by. Without these or the outputs' own, images are numbered on.
            groups: each image's, if the calibration has them and the outputs do not carry them.

        Returns:
            The sets. Their `calibration` has the thresholds that are in force.

        Raises:
            CoversetError: an id was used for another image, or the outputs do not fit the calibration.
        """
        new = self.calibration.accept(outputs)
        with self._file.changing() as tables:
            counts = self._counts_after_feedback(tables.facts)
            new = _with_ids(new, ids, counts.issued)
            return self._issue(tables, counts, self._in_force(tables.facts), new, groups)

    def predict_pooled(
        self, new: Outputs, ids: ArrayLike | None, groups: ArrayLike | None, look: Look | None, widen: bool
    ) -> PredictionSets:
        """`predict` as a `Predictor` does it: test these images and the recent ones, and `widen` if those shifted."""
        own = shift_of(self.calibration, new)
        # The witness runs before the file is locked.
        if look and (own.found or self._pool().shifted):
            new = replace(new, witness=look())
        with self._file.changing() as tables:
            counts = self._counts_after_feedback(tables.facts)
            new = _with_ids(new, ids, counts.issued)
            assert new.ids is not None
            fresh = new[unissued(tables.entries, new.ids)]
            pool = Pool.read(tables.facts)
            pooled = self._recent.add(tables.facts, pool, fresh, own, counts.issued)
            calibration = self._in_force(tables.facts)
            if widen and pooled and pooled.thresholds is not None:
                calibration = _widened(calibration, pooled.thresholds, pool.labels)
            pool.labels *= 0.5 ** (len(fresh) / _LABEL_HALF_LIFE)
            pool.write(tables.facts)
            sets = self._issue(tables, counts, calibration, new, groups)
        # One odd image may show a shift that the pool does not.
        speaks = pooled and (pooled.shift.found or not own.found)
        shift = (pooled if pooled and speaks else examine(self.calibration, new, shift=own)).shift
        if not counts.labelled:
            text = f"{sets.guarantee.assumes} No label has come yet, so nothing is promised so far."
            sets = replace(sets, guarantee=replace(sets.guarantee, assumes=text))
        warn_if_severe(shift)
        return sets.tested(shift)

    def _pool(self) -> Pool:
        with self._file.changing() as tables:
            return Pool.read(tables.facts)

    def _issue(
        self, tables: Tables, counts: Counts, calibration: Calibration, new: Outputs, groups: ArrayLike | None
    ) -> PredictionSets:
        sets = calibration.predict(new, groups=groups)
        record_sets(tables, counts, self.calibration, sets)
        tables.facts.put("counts", pack(counts))
        return replace(sets, guarantee=self._guarantee)

    def update(self, ids: ArrayLike, labels: ArrayLike) -> StreamStatus:
        """Feed in true labels. One that was fed before counts once. After an error, none of them count.

        Args:
            ids: images that have had a set, in any order.
            labels: the true class of each, by name or index.

        Returns:
            The stream's status.

        Raises:
            CoversetError: an id is unknown, or a label is no class or contradicts an earlier one.
        """
        names = as_names(ids, np.size(ids), "ids")
        if to_numpy(labels, "labels").shape[1:] > (1,):
            raise CoversetError(
                "A stream takes one label an image, not several or one-hot. Give each its one class."
            )
        truth = self.calibration.classes.encode(labels, len(names))
        with self._file.changing() as tables:
            counts = self._counts(tables.facts)
            feedback = record_labels(tables, counts, self.calibration, names, truth)
            if feedback is not None:
                tables.facts.put(feedback_name(counts.waiting), pack(feedback))
                counts.waiting += 1
                tables.facts.put("counts", pack(counts))
        return self._status(counts)

    def _counts(self, facts: Facts) -> Counts:
        if facts.get("setup") != self._packed_setup:
            raise CoversetError(f"{self._file.name} now holds another stream. Open it again.")
        return unpack(Counts, facts.get("counts"))

    def _counts_after_feedback(self, facts: Facts) -> Counts:
        counts = self._counts(facts)
        if counts.waiting:
            self._take_feedback(facts, counts)
        return counts

    def _status(self, counts: Counts) -> StreamStatus:
        coverage = 1 - counts.missed / counts.labelled if counts.labelled else None
        return StreamStatus(self._tracker.options.method, counts.issued, counts.labelled, coverage)

    def _take_feedback(self, facts: Facts, counts: Counts) -> None:
        """The tracker takes all new labels at once, so their order and their split into calls do not matter."""
        names = [feedback_name(place) for place in range(counts.waiting)]
        counts.waiting = 0
        feedback = Feedback.joined([unpack(Feedback, part) for part in facts.take(names)])
        # A group that was never calibrated has no threshold to move: its sets hold every class.
        feedback = feedback.rows(feedback.cells < self._tracker.cell_count)
        if len(feedback):
            state = unpack(type(self._tracker.start()), facts.get("tracker"))
            put_tracker_state(facts, self._tracker, self._tracker.update(state, feedback))
        pool = Pool.read(facts)
        if pool.parts:
            ages = counts.issued - feedback.times[feedback.times > pool.since]
            pool.labels += float(np.sum(0.5 ** (ages / _LABEL_HALF_LIFE)))
            pool.write(facts)

    def _in_force(self, facts: Facts) -> Calibration:
        thresholds = facts.get("thresholds")
        if thresholds != self._thresholds:
            partition = self.calibration.partition
            table = np.frombuffer(thresholds, "<f8").reshape(partition.shape)[:, partition.columns]
            adaptation = Adaptation(self._tracker.options.method, thresholds=table)
            self._adapted = self.calibration.with_adaptation(adaptation)
            self._thresholds = thresholds
        return self._adapted


def _with_ids(new: Outputs, ids: ArrayLike | None, issued: int) -> Outputs:
    if ids is not None:
        return replace(new, ids=as_names(ids, len(new), "ids"))
    return new if new.ids is not None else replace(new, ids=issued + np.arange(len(new)))


def _widened(tracked: Calibration, forecast: np.ndarray, labels: float) -> Calibration:
    """Raise the tracker's thresholds towards the forecast ones. They never fall, so its guarantee stands."""
    assert tracked.adaptation is not None
    weight = max(0.0, 1 - labels / _ENOUGH_LABELS)
    with np.errstate(invalid="ignore"):  # an infinite threshold with no weight
        thresholds = np.fmax(tracked.thresholds, weight * forecast + (1 - weight) * tracked.thresholds)
    return tracked.with_adaptation(replace(tracked.adaptation, thresholds=thresholds))


def _check_plain(calibration: object) -> None:
    if (
        not isinstance(calibration, Calibration)
        or not calibration.score.calibrated
        or calibration.adaptation
        or calibration.delta
        or calibration.weights is not None
    ):
        raise CoversetError(
            "A stream starts from a plain calibration: not naive, weighted, adapted, certified, multi-label "
            "or with delta."
        )
