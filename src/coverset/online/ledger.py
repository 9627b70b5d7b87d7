"""The record of which set each image of a stream was given, and of its label."""

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, listing
from coverset.core.sets import PredictionSets
from coverset.online.format_1 import exact_identity
from coverset.online.identity import id_keys, identities, rows_as_bytes, same_image
from coverset.online.stream_records import NO_LABEL, Counts, Issued, pending_name, pending_type
from coverset.online.trackers import Feedback
from coverset.storage.archive import digest
from coverset.storage.state_tables import Entries, Facts, Tables

_VALUES_AT_ONCE = 1 << 18


def _parts(count: int, calibration: Calibration) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // calibration.columns)
    return [slice(start, start + step) for start in range(0, count, step)]


def unissued(entries: Entries, ids: np.ndarray) -> np.ndarray:
    """Which of these images (n,) have no set yet."""
    keys = id_keys(ids)
    known = entries.find(keys)
    return np.array([key not in known for key in keys], dtype=bool)


def record_sets(tables: Tables, counts: Counts, calibration: Calibration, sets: PredictionSets) -> None:
    """Record the new images, and add them to `counts`. The others get their earlier sets back, in place."""
    assert sets.outputs is not None
    new_rows = _newly_issued(tables.entries, counts.issued, calibration.kind, sets)
    numbers = range(counts.issued + 1, counts.issued + 1 + len(new_rows))
    counts.issued += len(new_rows)
    table_rows = calibration.partition.rows_of(sets.groups, len(sets))
    for part in _parts(len(new_rows), calibration):
        rows = new_rows[part]
        pending = np.empty(len(rows), pending_type(calibration.columns))
        pending["time"] = counts.issued
        pending["labels_before"] = counts.labelled
        pending["table_row"] = table_rows[rows]
        pending["outputs"] = sets.outputs.logits[rows]
        tables.facts.put_all(zip(map(pending_name, numbers[part]), rows_as_bytes(pending), strict=True))


def _newly_issued(entries: Entries, issued: int, kind: str, sets: PredictionSets) -> np.ndarray:
    assert sets.outputs is not None
    keys = id_keys(sets.ids)
    known = entries.find(keys)
    masks = rows_as_bytes(np.packbits(sets.mask, axis=1))
    added: dict[bytes, bytes] = {}
    new_rows = []
    for row, (key, identity) in enumerate(zip(keys, identities(sets.outputs, kind), strict=True)):
        entry = known.get(key) or added.get(key)
        if entry is None:
            new_rows.append(row)
            added[key] = Issued(issued + len(new_rows), NO_LABEL, identity, masks[row]).to_bytes()
            continue
        earlier = Issued.from_bytes(entry)
        if not _is_same(earlier.identity, identity, sets.outputs.logits[row], kind):
            raise CoversetError(
                f"The id {str(sets.ids[row])!r} was already used for another image. Ids must be unique in a stream."
            )
        sets.mask[row] = np.unpackbits(np.frombuffer(earlier.mask, np.uint8), count=len(sets.classes))
    entries.put(added)
    return np.array(new_rows, dtype=np.int64)


def _is_same(earlier: bytes, identity: bytes, values: np.ndarray, kind: str) -> bool:
    if len(earlier) == len(identity):
        return same_image(earlier, identity, kind)
    return earlier == exact_identity(digest(values.astype("<f4").tobytes()))


def record_labels(
    tables: Tables, counts: Counts, calibration: Calibration, ids: np.ndarray, labels: np.ndarray
) -> Feedback | None:
    """Record the labels, and add the new ones to `counts`. Returns what a tracker can learn from those."""
    labelled = _newly_labelled(tables.entries, calibration, ids, labels)
    parts = []
    for part in _parts(len(labelled), calibration):
        images = labelled[part]
        counts.labelled += len(images)
        feedback = _feedback(tables.facts, calibration, images, counts.labelled)
        counts.missed += int(np.count_nonzero(feedback.missed))
        parts.append(feedback)
    return Feedback.joined(parts) if parts else None


def _newly_labelled(
    entries: Entries, calibration: Calibration, ids: np.ndarray, labels: np.ndarray
) -> list[Issued]:
    keys = id_keys(ids)
    known = entries.find(keys)
    if unknown := [repr(name) for name, key in zip(ids.tolist(), keys, strict=True) if key not in known]:
        raise CoversetError(f"No set was issued for {listing(unknown)}. Nothing was changed; check the ids.")
    labelled: dict[bytes, Issued] = {}
    for name, key, label in zip(ids.tolist(), keys, labels.tolist(), strict=True):
        image = labelled.get(key) or Issued.from_bytes(known[key])
        if image.label == NO_LABEL:
            image.label = label
            labelled[key] = image
        elif image.label != label:
            classes = calibration.classes
            raise CoversetError(
                f"Image {name!r} was labelled {classes[image.label]} before and {classes[label]} now. "
                "Nothing was changed; remove that row."
            )
    entries.put({key: image.to_bytes() for key, image in labelled.items()})
    return list(labelled.values())


def _feedback(facts: Facts, calibration: Calibration, images: list[Issued], labels_so_far: int) -> Feedback:
    stored = facts.take([pending_name(image.number) for image in images])
    pending = np.frombuffer(b"".join(stored), pending_type(calibration.columns))
    rows = calibration.score.rows(pending["outputs"], calibration.kind)
    labels = np.array([image.label for image in images])
    packed = np.frombuffer(b"".join(image.mask for image in images), np.uint8).reshape(len(images), -1)
    covered = np.unpackbits(packed, axis=1).view(bool)[rows.index, labels]
    top_alone = covered & (rows.top == labels) & (np.bitwise_count(packed).sum(axis=1) == 1)
    return Feedback(
        scores=calibration.score.formula.of_labels(rows, labels, calibration.seed).astype(np.float64),
        cells=calibration.partition.cells_of(labels, pending["table_row"]),
        missed=~covered,
        filled=top_alone & (not calibration.allow_empty),
        times=pending["time"].copy(),
        delays=labels_so_far - pending["labels_before"],
    )
