"""`Stream`: sets that follow labels as they come in, with their state in a file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverset.core.adaptation import Adaptation
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import as_names
from coverset.core.paths import PathLike, existing_file
from coverset.core.sets import PredictionSets
from coverset.online.trackers import Tracker
from coverset.storage import archive
from coverset.storage.state import Facts, StateFile

_VALUES_AT_ONCE = 1 << 18
_TABLE = (
    "CREATE TABLE images (id TEXT PRIMARY KEY, number INTEGER, digest BLOB, outputs BLOB, mask BLOB, "
    "table_row INTEGER, ticket TEXT, label INTEGER)"
)


@dataclass(frozen=True)
class StreamStatus:
    """The stream so far. `coverage` is that of the sets that were issued, over the labelled images."""

    method: str
    issued: int
    labelled: int
    coverage: float | None


class Stream:
    """Issue sets, and feed their labels back whenever they come: late, out of order or never.

    calibration: a plain calibration. Leave it out to open the stream at `path`.
    path: the state file, made if it does not exist. Without one, the state lives in memory.
    method: "aci" (the default) and "quantile" hold the rate in the long run under any drift; "dtaci" and
        "recency" react more smoothly but prove nothing. `step` and `half_life` are as for `Tracker`.
    """

    def __init__(
        self,
        calibration: Calibration | None = None,
        path: PathLike | None = None,
        *,
        method: str | None = None,
        step: float | None = None,
        half_life: float | None = None,
        score: Any = None,
    ) -> None:
        given = {"method": method, "step": step, "half_life": half_life}
        asked: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        self._file = StateFile(path if calibration else existing_file(path or ""), "stream", _TABLE)
        if calibration and not (self._file.path and self._file.path.exists()):
            Tracker(calibration, **asked)  # refuse bad options before a file is made
        with self._file.changing() as facts:
            if facts.get("calibration") is None:
                if calibration is None:
                    raise CoversetError(f"{path} holds no stream yet. Start one by predicting with it.")
                tracker = Tracker(calibration, **asked)
                options = {name: getattr(tracker, name) for name in given}
                facts.put(
                    calibration=archive.to_bytes(calibration),
                    options=options,
                    state=tracker.start(),
                    issued=0,
                    labelled=0,
                    missed=0,
                )
            stored, options = archive.from_bytes(facts.get("calibration"), path, score), facts.get("options")
        if calibration and (
            calibration.alpha != stored.alpha or not np.array_equal(calibration.scores, stored.scores)
        ):
            raise CoversetError(
                f"{path} follows another calibration or alpha. Use that one, or start a new state file."
            )
        if other := [name for name in asked if asked[name] != options[name]]:
            raise CoversetError(
                f"{path} was started with {other[0]}={options[other[0]]}. Keep that, or start a new state file."
            )
        self._tracker = Tracker(calibration or stored, **options)

    @property
    def calibration(self) -> Calibration:
        return self._tracker.calibration

    @property
    def status(self) -> StreamStatus:
        with self._file.changing() as facts:
            return self._status(facts)

    def _status(self, facts: Facts) -> StreamStatus:
        issued, labelled, missed = (facts.get(name) for name in ("issued", "labelled", "missed"))
        return StreamStatus(
            self._tracker.method, issued, labelled, 1 - missed / labelled if labelled else None
        )

    def predict(self, outputs: Any, *, ids: Any = None, groups: Any = None) -> PredictionSets:
        """Issue sets at the present thresholds. Without `ids` or the outputs' own, images are numbered on.

        An image that was issued before gets the same set again.
        """
        plain, tracker = self.calibration, self._tracker
        new = plain.accept(outputs)
        values, rows = new.logits.astype("<f4"), plain.partition.rows_for(groups, new.groups, len(new))
        with self._file.changing() as facts:
            state, issued = facts.get("state"), facts.get("issued")
            names = (
                ids
                if ids is not None
                else new.ids
                if new.ids is not None
                else range(issued, issued + len(new))
            )
            new = replace(new, ids=as_names(names, len(new), "ids"))
            moved = Adaptation(tracker.method, thresholds=tracker.thresholds(state, issued))
            sets = replace(
                replace(plain, adaptation=moved).predict(new, groups=groups),
                guarantee=tracker.guarantee,
            )
            ticket = json.dumps(tracker.ticket(state))
            for row, name in enumerate(sets.ids.tolist()):
                digest = archive.digest(values[row].tobytes())
                earlier = facts.database.execute(
                    "SELECT digest, mask FROM images WHERE id = ?", (name,)
                ).fetchone()
                if earlier is None:
                    issued += 1
                    entry = (
                        name,
                        issued,
                        digest,
                        values[row].tobytes(),
                        np.packbits(sets.mask[row]).tobytes(),
                        0 if rows is None else int(rows[row]),
                        ticket,
                    )
                    facts.database.execute("INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", entry)
                elif earlier[0] == digest:
                    sets.mask[row] = self._unpacked(earlier[1])
                else:
                    raise CoversetError(
                        f"The id {name!r} was already used for another image. Ids must be unique in a stream."
                    )
            facts.put(issued=issued)
        return sets

    def _unpacked(self, mask: bytes) -> np.ndarray:
        return np.unpackbits(np.frombuffer(mask, np.uint8), count=len(self.calibration.classes))

    def _scores(self, facts: Facts, names: list[str], labels: list[int]) -> Iterator[float]:
        """The score of each image's label, or NaN if it has had one. They are worked out many at a time."""
        plain, query = self.calibration, "SELECT outputs FROM images WHERE id = ?"
        step = max(1, _VALUES_AT_ONCE // plain.columns)
        for part in (slice(start, start + step) for start in range(0, len(names), step)):
            stored = [facts.database.execute(query, (name,)).fetchone()[0] for name in names[part]]
            waiting, scores = np.array([each is not None for each in stored]), np.full(len(stored), np.nan)
            if waiting.any():
                values = np.frombuffer(b"".join(filter(None, stored)), "<f4").reshape(-1, plain.columns)
                rows = plain.score.rows(values, plain.kind)
                scores[waiting] = plain.score.formula.of_labels(
                    rows, np.array(labels[part])[waiting], plain.seed
                )
            yield from scores.tolist()

    def update(self, ids: Any, labels: Any) -> StreamStatus:
        """Feed in true labels. One that was fed before counts once. After an error, none of them count."""
        plain, names = self.calibration, as_names(ids, np.size(ids), "ids").tolist()
        truth = plain.classes.encode(labels, len(names)).tolist()
        with self._file.changing() as facts:
            state, labelled, missed = (facts.get(name) for name in ("state", "labelled", "missed"))
            query = "SELECT number, mask, table_row, ticket, label FROM images WHERE id = ?"
            if unknown := [
                repr(name) for name in names if not facts.database.execute(query, (name,)).fetchone()
            ]:
                raise CoversetError(
                    f"No set was issued for {listing(unknown)}. Nothing was changed; check the ids."
                )
            for name, label, score in zip(names, truth, self._scores(facts, names, truth), strict=True):
                number, mask, row, ticket, earlier = facts.database.execute(query, (name,)).fetchone()
                if earlier is None:
                    miss, partition = not self._unpacked(mask)[label], plain.partition
                    cell = row * partition.shape[1] + int(partition.columns[label * partition.by_class])
                    state = self._tracker.update(state, miss, score, cell, number, json.loads(ticket))
                    labelled, missed = labelled + 1, missed + miss
                    facts.database.execute(
                        "UPDATE images SET label = ?, outputs = NULL, ticket = NULL WHERE id = ?",
                        (label, name),
                    )
                elif earlier != label:
                    raise CoversetError(
                        f"Image {name!r} was labelled {plain.classes[earlier]} before and {plain.classes[label]} now. "
                        "Nothing was changed; remove that row."
                    )
            facts.put(state=self._tracker.trimmed(state), labelled=labelled, missed=missed)
            return self._status(facts)
