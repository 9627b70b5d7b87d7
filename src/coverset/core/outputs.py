"""`Outputs`: all that crosses from inference to statistics."""

import zlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.class_names import unmarked
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, listing
from coverset.core.image_record import ImageRecord
from coverset.core.inputs import as_array, as_names, by_id, column_header, frame_headers, to_numpy
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.signals import NO_SIGNALS, Signals
from coverset.core.witness_view import WitnessView

MOST_CLASSES = 1_000_000
MOST_VALUES = 10**10
_CHECKSUM_ROWS = 16
_NO_CLASSES = Classes(())


@lru_cache(maxsize=8)
def unnamed_classes(count: int) -> Classes:
    return Classes(range(count))


@dataclass(frozen=True, eq=False, repr=False)
class Outputs:
    """A model's outputs for n images. `cs.infer` makes them; so does `Outputs(array, ids=...)`.

    Attributes:
        logits: (n, classes) logits or probabilities, or (n,) for a binary problem.
        kind: "logits" or "probabilities"; None lets the values tell.
        labels: (n,) class indices, or a mask (n, classes) if images have several. Class names will do.
        classes: the name of each column. Where a calibration has another order, the names decide.
        column_name: the name of a binary problem's one column. It holds the second class's output, unless
            this is the name of the first.
        signals: arrays with one row an image, such as "embedding" and "reconstruction". A dict will do.
        witness: how a second network sees a sample of the images.
        skipped: the images that have no row, with the reason for each.
        why_unlabelled: what kept the labels from being read. It matters only to a job that needs them.
        stratified: the images were drawn by the model's top class, at different rates.
        learnt_by: marks the logits as those that a recalibration made of the model's.

    Raises:
        CoversetError: the parts do not fit together, or pass a limit.
    """

    logits: np.ndarray
    _: KW_ONLY
    kind: str | None = None
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    classes: Any = _NO_CLASSES  # names as given, and `Classes` from then on
    groups: np.ndarray | None = None
    signals: Signals = NO_SIGNALS
    witness: WitnessView | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    model: ModelRecord | None = None
    vae: ModelRecord | None = None
    image_record: ImageRecord | None = None
    assumption: Assumption | None = None
    why_unlabelled: str | None = None
    column_name: str | None = None
    stratified: bool = False
    learnt_by: int | None = None

    def __post_init__(self) -> None:
        values = _checked_values(self.logits)
        headers = frame_headers(self.logits)
        if self.kind is not None:
            check_choice("kind of outputs", self.kind, ("logits", "probabilities"))
        n = len(values)
        count = max(values.shape[1], 2)
        classes = Classes.of(() if self.classes is None else self.classes)
        if len(headers) > 1:
            classes = _classes_of_frame(headers, classes)
        classes = classes or unnamed_classes(count)
        if len(classes) != count:
            raise CoversetError(f"Got {len(classes)} class names for outputs with {count} classes.")
        checked = vars(self)  # the record is frozen
        if values.shape[1] == 1:
            checked["column_name"] = self.column_name or column_header(self.logits)
        checked["logits"] = values
        checked["classes"] = classes
        if self.labels is not None:
            checked["labels"] = _checked_labels(self.labels, n, classes)
        if self.ids is not None:
            checked["ids"] = as_names(self.ids, n, "ids")
        if self.groups is not None:
            checked["groups"] = as_names(self.groups, n, "groups")
        if self.signals is not NO_SIGNALS:
            checked["signals"] = _checked_signals(self.signals, n)

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: Any) -> Outputs:
        """The outputs of some images, chosen by a slice, indices or a mask."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(
            self,
            logits=self.logits[rows],
            ids=None if self.ids is None else self.ids[rows],
            labels=None if self.labels is None else self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            signals=self.signals.rows(rows),
            witness=self.witness.of_images(np.arange(len(self))[rows]) if self.witness else self.witness,
            skipped={},
        )

    def true_classes(self, labels: ArrayLike | None = None) -> np.ndarray:
        """The class indices of `labels`, or of the labels that these outputs carry."""
        if labels is not None and labels is not self.labels:
            return self.classes.encode(by_id(labels, self.ids), len(self))
        if self.labels is None:
            raise CoversetError(self.why_unlabelled or "Labels are needed: give each image's true class.")
        return self.labels

    def checksum(self) -> int:
        """A quick way to tell this batch from another."""
        spaced = self.logits[:: 1 + len(self) // _CHECKSUM_ROWS]
        return zlib.crc32(spaced.tobytes(), len(self))

    def __repr__(self) -> str:
        labelled = "unlabelled" if self.labels is None else "labelled"
        return f"<Outputs: {len(self)} {labelled} images, {len(self.classes)} classes>"


def joined(parts: Sequence[Outputs]) -> Outputs:
    """One model's outputs, one part after another, with the ids, labels, groups and signals that all parts have."""

    def whole(arrays: list[np.ndarray | None]) -> np.ndarray | None:
        present = [array for array in arrays if array is not None]
        alike = len(present) == len(parts) and len({array.shape[1:] for array in present}) == 1
        return np.concatenate(present) if alike else None

    last = parts[-1]
    signals = {name: whole([part.signals.get(name) for part in parts]) for name in last.signals}
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    views = [(start, part.witness) for start, part in zip(starts, parts, strict=False) if part.witness]
    return replace(
        last,
        logits=np.concatenate([part.logits for part in parts]),
        ids=whole([part.ids for part in parts]),
        labels=whole([part.labels for part in parts]),
        groups=whole([part.groups for part in parts]),
        signals=Signals.of({name: array for name, array in signals.items() if array is not None}),
        witness=WitnessView.joined(views) if views else None,
    )


def _checked_values(given: ArrayLike) -> np.ndarray:
    values = as_array(given, "outputs")
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or not 1 <= values.shape[1] <= MOST_CLASSES:
        raise CoversetError(
            f"Outputs must have shape (images, classes), with at most {MOST_CLASSES:,} classes, "
            f"not {values.shape}. For images, call cs.infer(model, images) first."
        )
    if values.size > MOST_VALUES:
        raise CoversetError(
            f"Outputs of shape {values.shape} pass the limit of {MOST_VALUES:,} values. Give them in parts."
        )
    return values


def _classes_of_frame(headers: list[Any], given: Classes) -> Classes:
    """The name of each column of a frame, as `given` spells it."""
    own = Classes(headers)
    if {"id", "label"} & {name.casefold() for name in own}:
        raise CoversetError(
            "Outputs takes a frame of outputs alone. Give its ids and labels as `ids=` and `labels=`."
        )
    if not given:
        return Classes(unmarked(own), numbered=own.numbered)
    places = given.match(own) if len(own) == len(given) else None
    if places is None and own.named:
        raise CoversetError(
            f"The frame's columns are {listing(own)}, but `classes=` has {listing(given)}. Rename the columns."
        )
    if places is None or places == sorted(places) or not own.named:
        return given
    return Classes([given[place] for place in places], numbered=given.numbered)


def _checked_labels(labels: ArrayLike, n: int, classes: Classes) -> np.ndarray:
    if len(frame_headers(labels)) > 1:
        mask = classes.encode_many(labels, n)
        return mask.argmax(axis=1) if (mask.sum(axis=1) == 1).all() else mask
    array = to_numpy(labels, "labels")
    if array.shape[1:] == (len(classes),):
        return classes.encode_many(array, n)
    names = array.size and isinstance(array.flat[0], str | bytes)
    return (classes if names else unnamed_classes(len(classes))).encode(array, n)


def _checked_signals(given: Signals, n: int) -> Signals:
    arrays = {name: as_array(signal, name) for name, signal in given.items()}
    for name, array in arrays.items():
        if array.shape[:1] != (n,):
            raise CoversetError(f"The signal {name!r} has shape {array.shape}, not one row an image.")
    return Signals.of(arrays)
